"""Write the front page's headline figures from the stored results: `python -m docs.headlines`."""

import json
from collections.abc import Iterator

import pandas as pd

from docs.pages import NOTEBOOKS

FRONT_PAGE, ROOT = NOTEBOOKS / "index.ipynb", NOTEBOOKS.parent
HEADER = "| Job | vlmuq | Its rivals |\n| --- | --- | --- |\n"
NOT_RUN = "not run"
type Row = tuple[str, str, str]


def mean(rows: pd.DataFrame, method: str, metric: str, against: str = "", digits: int = 3) -> str:
    found = rows.query("method == @method and metric == @metric and against == @against")
    return f"{found['value'].mean():,.{digits}f}" if len(found) else NOT_RUN


def seeds(rows: pd.DataFrame, method: str) -> str:
    n = rows.query("method == @method")["seed"].nunique()
    return "one seed" if n == 1 else f"{n} seeds"


def labelling(rows: pd.DataFrame) -> Iterator[Row]:
    sets = [rows[rows["dataset"] == name] for name in ("cifar10", "eurosat", "clothing")]

    def looks(method: str) -> str:
        return " / ".join(mean(one, method, "looks", digits=0) for one in sets)

    yield (
        "[Label a folder](results/triage.ipynb), to a guaranteed 5% error: the images that a person"
        " sees, of 2,000 from CIFAR-10 / 2,000 from EuroSAT / 1,200 of clothing",
        looks("triage"),
        f"PAC labels, tuned in hindsight: {looks('pac_labels')}",
    )


def no_labels(rows: pd.DataFrame) -> Iterator[Row]:
    yield (
        "[Classify a batch with no labels](results/belief.ipynb): mean accuracy on "
        f"{rows['dataset'].nunique()} sets",
        f"{mean(rows, 'transductive', 'accuracy')}; "
        f"with CLIP alone {mean(rows, 'transductive_clip', 'accuracy')}",
        f"Plain CLIP: {mean(rows, 'clip', 'accuracy')}. TransCLIP: {NOT_RUN}",
    )


def failure(rows: pd.DataFrame) -> Iterator[Row]:
    rows = rows.query("dataset == 'cifar10'")
    published = pd.read_csv(ROOT / "vlmuq/assets/published.csv", keep_default_na=False)
    published = published.query("study == 'failure' and dataset == 'cifar10'")
    yield (
        "[Spot CLIP's errors](results/failure.ipynb) on CIFAR-10, given 10,000 labels: AUROC, "
        + seeds(rows, "second_opinion_dino"),
        f"{mean(rows, 'second_opinion_dino', 'auroc')}; "
        f"with CLIP alone {mean(rows, 'second_opinion', 'auroc')}",
        f"ViLU, with CLIP alone: {mean(rows, 'vilu', 'auroc')}; "
        f"as published, with 50,000 labels, {mean(published, 'vilu', 'auroc')}",
    )


def prior(rows: pd.DataFrame) -> Iterator[Row]:
    names = {"fs_eb": "FS-EB", "gfsvi": "GFSVI", "dropout": "MC dropout"}
    names |= {"mfvi": "MFVI", "map": "MAP"}
    for dataset, ood, page, title, stranger in [
        ("fmnist", "mnist", "", "Fashion-MNIST", "digits"),
        ("cifar10", "svhn", "#cifar-10-a-quarter-of-the-training-data", "CIFAR-10", "SVHN"),
    ]:
        cell = rows[rows["dataset"] == dataset].query("train_fraction == 0.25")
        scores = cell.query("metric == 'auroc_msp' and against == @ood and method in @names")
        best = scores.groupby("method")["value"].mean().idxmax()
        yield (
            f"[Notice {stranger}](results/function_space.ipynb{page}) under VLM-FS-EB's prior, "
            f"trained on a quarter of {title}: AUROC, {seeds(cell, 'vlm_fs_eb')}",
            mean(cell, "vlm_fs_eb", "auroc_msp", ood),
            f"Outlier exposure: {mean(cell, 'outlier_exposure', 'auroc_msp', ood)}. "
            f"{names[best]}: {mean(cell, best, 'auroc_msp', ood)}",
        )


def table() -> str:
    results = pd.read_csv(ROOT / "figures/results.csv", keep_default_na=False)
    studies = {"triage": labelling, "calibration": no_labels, "failure": failure}
    studies |= {"function_space": prior}
    lines = (
        f"| {' | '.join(row)} |"
        for study, rows_of in studies.items()
        for row in rows_of(results[results["study"] == study].query("variant == ''"))
    )
    return HEADER + "\n".join(lines)


def front_page() -> str:
    notebook = json.loads(FRONT_PAGE.read_bytes())
    (cell,) = (cell for cell in notebook["cells"] if "".join(cell["source"]).startswith(HEADER))
    cell["source"] = table().splitlines(keepends=True)
    return json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False) + "\n"


if __name__ == "__main__":
    FRONT_PAGE.write_text(front_page(), encoding="utf-8")
