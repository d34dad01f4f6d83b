"""`vlmuq check` and `vlmuq export`, whole, on 1,000 and 10,000 images that are encoded already."""

import shutil
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks.case import VLMUQ, Case, scratch, use_cache
from benchmarks.commands import command
from benchmarks.scale import cached_photos
from vlmuq.belief.embedder import Embedder
from vlmuq.data.images import list_images
from vlmuq.encoders import DEFAULT_ENCODER, SECOND_ENCODER

CLEANLAB = """
import sys, numpy, pandas
from cleanlab import Datalab
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
home = sys.argv[1]
x, table = numpy.load(f"{home}/x.npy"), pandas.read_csv(f"{home}/all.csv")
p = cross_val_predict(LogisticRegression(), x, table.label, method="predict_proba")
lab = Datalab(table, label_name="label", verbosity=0)
kinds = {"label": {}, "near_duplicate": {}, "outlier": {}}
lab.find_issues(features=x, pred_probs=p, issue_types=kinds)
lab.get_issues().to_csv(f"{home}/issues.csv")
"""
COPY = """
import csv, pathlib, shutil, sys
home = pathlib.Path(sys.argv[1])
for row in csv.DictReader(open(home / "all.csv")):
    (folder := home / "out" / row["label"]).mkdir(parents=True, exist_ok=True)
    shutil.copy(home / "photos" / row["path"], folder)
"""


@cache
def prepared(count: int) -> Path:
    cached_photos(home := scratch() / f"labelled_{count}", count)
    embedder = Embedder(DEFAULT_ENCODER, SECOND_ENCODER, "cpu", None)
    paths = sorted(list_images(home / "photos"), key=lambda path: path.name)
    np.save(home / "x.npy", embedder.encode(paths).unit(range(count)).numpy())
    triage = ("triage", home / "photos", "--labels", home / "all.csv", "-o", home / "sheet.csv")
    command(VLMUQ, *triage, "--device=cpu")  # it also caches the class names' embeddings
    return home


def afresh(count: int) -> Path:
    use_cache((home := prepared(count)) / "cache")
    shutil.rmtree(home / "out", ignore_errors=True)
    return home


def script(text: str, count: int) -> float:
    return command(sys.executable, "-c", text, afresh(count))


def check(count: int) -> float:
    home = afresh(count)
    given = ("--labels", home / "all.csv", "-o", home / "out" / "suspects.csv", "--device=cpu")
    return command(VLMUQ, "check", home / "photos", *given)


def export(count: int) -> float:
    home = afresh(count)
    given = ("--to=folders", "--folder", home / "photos", "-o", home / "out")
    return command(VLMUQ, "export", home / "sheet.csv", *given)


CASES = {
    f"{ours.__name__}_{size}": Case(
        rival, partial(script, text, count), partial(ours, count), rounds=1
    )
    for ours, rival, text in (
        (check, "cleanlab's Datalab, from an array of the embeddings", CLEANLAB),
        (export, "a script that only copies the files", COPY),
    )
    for size, count in (("small", 1000), ("large", 10_000))
}
