"""Write the front page's headline figures from the stored results: `python -m docs.headlines`."""

import json
from collections.abc import Iterator

import pandas as pd

from docs.pages import NOTEBOOKS

FRONT_PAGE, ROOT = NOTEBOOKS / "index.ipynb", NOTEBOOKS.parent
HEADER = "| Job | vlmuq | Its rivals |\n| --- | --- | --- |\n"
NOT_RUN = "not run"
NAMES = {"cifar100": "CIFAR-100", "demo_mnist": "MNIST", "svhn": "SVHN"}
NAMES |= {"mnist": "MNIST", "flickr8k": "Flickr8k", "flowers102": "Flowers102"}
type Row = tuple[str, str, str]


def mean(rows: pd.DataFrame, method: str, metric: str, against: str = "", digits: int = 3) -> str:
    found = rows.query("method == @method and metric == @metric and against == @against")
    return f"{found['value'].mean():,.{digits}f}" if len(found) else NOT_RUN


def seeds(rows: pd.DataFrame, method: str) -> str:
    n = rows.query("method == @method")["seed"].nunique()
    return "one seed" if n == 1 else f"{n} seeds"


def labelling(rows: pd.DataFrame) -> Iterator[Row]:
    rows = rows.query("study == 'triage' and variant == ''")
    sets = [rows[rows["dataset"] == name] for name in ("cifar10", "eurosat", "clothing")]

    def looks(method: str) -> str:
        return " / ".join(mean(one, method, "looks", digits=0) for one in sets)

    yield (
        "[Label a folder](results/triage.ipynb), to a guaranteed 5% error: the images that a person"
        " sees, of 2,000 from CIFAR-10 / 2,000 from EuroSAT / 1,200 of clothing",
        looks("triage"),
        f"PAC labels, tuned in hindsight: {looks('pac_labels')}",
    )


def wrong_labels(rows: pd.DataFrame) -> Iterator[Row]:
    rows = rows.query("study == 'wrong_labels' and variant.str.endswith('labels=single')")
    scores = rows.pivot_table("value", "metric", "method").reindex(["average_precision", "f1"])
    if "check" in scores:
        yield (
            "[Find wrong labels](results/wrong_labels.ipynb), among 3,000 that people gave to "
            f"CIFAR-10: average precision / F1, {seeds(rows, 'check')}",
            " / ".join(f"{score:.3f}" for score in scores["check"]),
            "cleanlab at its best, on the same embeddings: "
            + " / ".join(f"{score:.3f}" for score in scores.filter(like="cleanlab").max(axis=1)),
        )


def small_model(rows: pd.DataFrame) -> Iterator[Row]:
    rows = rows.query("study == 'belief' and variant == ''")
    rivals = {"outlier_exposure": "Outlier exposure", "distillation": "Plain distillation"}
    rivals |= {"labels_only": "Labels alone"}
    tasks = {"cifar10": "1,000 labels of CIFAR-10", "clothing": "20 labels a class of clothing"}

    def scores(cell: pd.DataFrame, method: str, strangers: list[str]) -> str:
        found = [mean(cell, method, "auroc", name) for name in strangers]
        accuracy = mean(cell, method, "accuracy")
        return accuracy if accuracy == NOT_RUN else " / ".join([accuracy, *found])

    for dataset, task in tasks.items():
        budgets = [cell for _, cell in rows[rows["dataset"] == dataset].groupby("budget")]
        if budgets := [cell for cell in budgets if "belief" in set(cell["method"])]:
            # The budget at which most rivals were run; of those, the largest.
            cell = max(
                budgets, key=lambda c: (len(rivals.keys() & {*c["method"]}), c["budget"].max())
            )
            strangers = sorted({*cell.query("metric == 'auroc'")["against"]})
            named = " / ".join(NAMES.get(name, name) for name in strangers)
            yield (
                f"[Train a small model](results/small_model.ipynb) on {task} and unlabelled images:"
                f" accuracy / AUROC against {named}; `{cell['budget'].max()}` budget, "
                + seeds(cell, "belief"),
                scores(cell, "belief", strangers),
                ". ".join(f"{name}: {scores(cell, m, strangers)}" for m, name in rivals.items()),
            )


def no_labels(rows: pd.DataFrame) -> Iterator[Row]:
    rows = rows.query("study == 'calibration' and variant == ''")
    yield (
        "[Classify a batch with no labels](results/belief.ipynb): mean accuracy on "
        f"{rows['dataset'].nunique()} sets",
        f"{mean(rows, 'transductive', 'accuracy')}; "
        f"with CLIP alone {mean(rows, 'transductive_clip', 'accuracy')}",
        f"Plain CLIP: {mean(rows, 'clip', 'accuracy')}. TransCLIP: {NOT_RUN}",
    )


def failure(_: pd.DataFrame) -> Iterator[Row]:
    like_for_like = pd.read_csv(ROOT / "figures/rivals.csv").query("images == images.max()")
    auroc = like_for_like.set_index(["method", "encoders"])["auroc"]
    published = pd.read_csv(ROOT / "vlmuq/assets/published.csv", keep_default_na=False)
    published = published.query("study == 'failure' and dataset == 'cifar10'")

    def both(method: str) -> str:
        return (
            f"{auroc[method, 'CLIP and DINOv2']:.3f}; with CLIP alone {auroc[method, 'CLIP']:.3f}"
        )

    yield (
        "[Spot CLIP's errors](results/failure.ipynb#like-for-like) on CIFAR-10, "
        "given 2,000 labels: AUROC",
        both("second_opinion"),
        f"Logistic probe: {both('probe')}. ViLU as published, with CLIP alone and 50,000 labels: "
        + mean(published, "vilu", "auroc"),
    )


def _recipe(dataset: str, fraction: float) -> str:
    """Says so if the newest run's context images are not those that vlmuq makes today."""
    records = [json.loads(f.read_bytes()) for f in ROOT.glob("figures/records/vlm_fs_eb-*.json")]
    wanted = {"study": "function_space", "dataset": dataset, "train_fraction": fraction}
    runs = [run for run in records if wanted.items() <= (run["setting"] or {}).items()]
    context = max(runs, key=lambda run: run["finished"])["inputs"]["context"]
    return ", with release 0.3's context images" * (context["generator_revision"] == 1)


def prior(rows: pd.DataFrame) -> Iterator[Row]:
    rows = rows.query("study == 'function_space' and variant == ''")
    baselines = {"fs_eb": "FS-EB", "gfsvi": "GFSVI", "dropout": "MC dropout"}
    baselines |= {"mfvi": "MFVI", "map": "MAP"}

    def cell_of(dataset: str, fraction: float) -> pd.DataFrame:
        return rows[(rows["dataset"] == dataset) & (rows["train_fraction"] == fraction)]

    garments = "fmnist", 0.25, "a quarter of Fashion-MNIST", "mnist", ""
    if "outlier_exposure" not in set(cell_of("fmnist", 0.25)["method"]):  # the rival that matters
        garments = "demo", 1, "a tenth of Fashion-MNIST", "demo_mnist", "#beside-outlier-exposure"
    photos = "cifar10", 0.25, "a quarter of CIFAR-10", "svhn"
    for dataset, fraction, task, ood, section in [
        garments,
        (*photos, "#cifar-10-a-quarter-of-the-training-data"),
    ]:
        cell = cell_of(dataset, fraction)
        scores = cell.query("metric == 'auroc_msp' and against == @ood and method in @baselines")
        best = scores.groupby("method")["value"].mean().idxmax()
        yield (
            f"[Notice {NAMES[ood]}](results/function_space.ipynb{section}) under VLM-FS-EB's prior,"
            f" trained on {task}{_recipe(dataset, fraction)}: AUROC, {seeds(cell, 'vlm_fs_eb')}",
            mean(cell, "vlm_fs_eb", "auroc_msp", ood),
            f"Outlier exposure: {mean(cell, 'outlier_exposure', 'auroc_msp', ood)}. "
            f"{baselines[best]}: {mean(cell, best, 'auroc_msp', ood)}",
        )


def table() -> str:
    results = pd.read_csv(ROOT / "figures/results.csv", keep_default_na=False)
    jobs = labelling, wrong_labels, small_model, no_labels, failure, prior
    return HEADER + "\n".join(f"| {' | '.join(row)} |" for job in jobs for row in job(results))


def front_page() -> str:
    notebook = json.loads(FRONT_PAGE.read_bytes())
    (cell,) = (cell for cell in notebook["cells"] if "".join(cell["source"]).startswith(HEADER))
    cell["source"] = table().splitlines(keepends=True)
    return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    FRONT_PAGE.write_text(front_page(), encoding="utf-8")
