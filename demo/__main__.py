"""Label a folder, check labels and predict, on real photos: `python -m demo`."""

import io
import shlex
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd

from demo import ARCHIVE
from vlmuq.cli import main


def shell(command: str) -> None:
    print(f"\n$ {command}", flush=True)
    if status := main(shlex.split(command)[1:]):
        raise SystemExit(status)


def quietly(command: str) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(said := io.StringIO()):
        status = main(shlex.split(command)[1:])
    if status:
        raise SystemExit(said.getvalue())


def read(table: str) -> pd.DataFrame:
    return pd.read_csv(table, keep_default_na=False, index_col="path")


def answer(truth: pd.Series) -> int:
    """Answers what the sheet asks, as a person would, and counts the answers."""
    sheet = read("job.csv")
    asked = (sheet["audit"] | sheet["label_next"]) & ~sheet["confirmed"]
    if not asked.any():
        asked = sheet["review"] & ~sheet["confirmed"]
    sheet["label"] = sheet["label"].mask(asked, truth)
    sheet["confirmed"] |= asked
    sheet.to_csv("job.csv")
    return asked.sum()


def wrong(table: str, truth: pd.Series) -> pd.Series:
    labels = read(table)["label"]
    return labels != truth[labels.index]


def label(truth: pd.Series, classes: str) -> None:
    print("1. Label a folder, from its class names alone.")
    shell(f"vlmuq triage photos --classes {classes} --max-overall-error 0.05 -o job.csv")
    first, looks = wrong("job.csv", truth), 0
    print("\nThe data set's own labels now answer in place of a person.")
    while answered := answer(truth):
        quietly("vlmuq triage photos -o job.csv")
        looks += answered
        print(f"  {looks} answers", flush=True)
    shell("vlmuq triage photos -o job.csv --report job.html --save-model model.safetensors")
    print(
        f"\n=> After {looks} answers, {wrong('job.csv', truth).sum()} of the {len(first)} labels "
        f"are unlike the data set's. At first {first.sum()} were."
    )


def check(truth: pd.Series, classes: str) -> None:
    print("\n2. Check labels. One in twenty has been changed to another class, at random.")
    rng, labels = np.random.default_rng(0), truth[read("job.csv").index].sort_index()
    changed = rng.choice(labels.index, len(labels) // 20, replace=False)
    for path in changed:
        labels[path] = rng.choice([name for name in classes.split(",") if name != truth[path]])
    labels.to_csv("noisy.csv")
    shell("vlmuq check photos --labels noisy.csv -o suspects.csv")
    suspect = read("suspects.csv")["suspect"]
    print(f"\n=> Its {suspect.sum()} suspects hold {suspect[changed].sum()} of the {len(changed)}.")


def predict(truth: pd.Series) -> None:
    print("\n3. Label new photos with the model of step 1.")
    shell("vlmuq predict model.safetensors new_photos -o predictions.csv")
    errors, review = wrong("predictions.csv", truth), read("predictions.csv")["review"]
    print(
        f"\n=> Wrong: {errors.sum()} of {len(errors)}. "
        f"Of those, {errors[review].sum()} are marked for review."
    )


def show(home: Path, archive: Path = ARCHIVE) -> None:
    home.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="demo-", dir=home))  # an earlier one may hold answers
    with ZipFile(archive) as photos:
        photos.extractall(folder)
    with chdir(folder):
        truth = read("truth.csv")["label"]
        classes = ",".join(sorted(set(truth)))
        label(truth, classes)
        check(truth, classes)
        predict(truth)
    print(
        f"\nOpen {(folder / 'job.html').resolve().as_uri()} to see the photos and their labels.",
        "Then take the person's place, in your browser:",
        f"  . .venv/bin/activate && cd {shlex.quote(str(home / folder.name))}",
        f"  vlmuq review photos --classes {classes} -o mine.csv",
        sep="\n",
    )


if __name__ == "__main__":
    print("Three or four minutes on two cores. The first run also downloads 700 MB of weights.\n")
    show(Path("runs"))
