"""The second opinion and its rivals, on the same encoders and labels. It needs `$VLMUQ_DATA`.

The images are the first 3,000 of CIFAR-10's training split, in three folds: a predictor learns from
two, and scores the third. The networks, which are slow to fit, score only the first fold.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from vlmuq.belief.embedder import SECOND_SIDE
from vlmuq.data.datasets import load_dataset
from vlmuq.data.storage import write_text
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.dino import DinoEncoder
from vlmuq.experiments.studies.failure_methods import predictor_for
from vlmuq.failure.cases import Cases, encode_cases
from vlmuq.stats.metrics import Floats, auroc, fpr95

RESULTS = Path(__file__).parents[1] / "figures" / "rivals.csv"
FOLD, RESAMPLES = 1000, 1000
RIVALS = {1: ("mcm", "dda_static", "vilu", "probe"), 3: ("mcm", "probe")}  # by the folds scored


def first_images() -> Cases:
    dataset = load_dataset("cifar10")
    split, names = dataset.splits["train"].take(slice(3 * FOLD)), dataset.class_names
    clip, dino = ClipEncoder(fast=False), DinoEncoder(fast=False, side=SECOND_SIDE)
    return encode_cases(split.images, names, [names[c] for c in split.labels], clip, dino)


def compare(cases: Cases) -> pd.DataFrame:
    """Each method's scores, and a paired 95% bootstrap interval for our lead over it in AUROC."""
    folds = torch.arange(len(cases)) // FOLD

    @cache
    def risk(method: str, fold: int) -> Floats:
        predictor = predictor_for(method, 0, {}).fit(cases.take(folds != fold))
        return predictor.risk(cases.take(folds == fold))

    rows = []
    for count, rivals in RIVALS.items():
        wrong = cases.wrong[folds < count].numpy()
        draws = np.random.default_rng(0).integers(len(wrong), size=(RESAMPLES, len(wrong)))
        resampled: dict[str, Floats] = {}
        for method in ("second_opinion", *rivals):
            risks = np.concatenate([risk(method, fold) for fold in range(count)])
            resampled[method] = np.array([auroc(risks[draw], wrong[draw]) for draw in draws])
            lead = np.quantile(resampled["second_opinion"] - resampled[method], (0.025, 0.975))
            scores = auroc(risks, wrong), fpr95(risks, wrong), *lead
            rows.append((len(wrong), int(wrong.sum()), method, *scores))
    columns = ["images", "errors", "method", "auroc", "fpr95", "lead_from", "lead_to"]
    return pd.DataFrame(rows, columns=columns)


def main() -> None:
    cases = first_images()
    tables = {"CLIP": compare(cases.without_second()), "CLIP and DINOv2": compare(cases)}
    found = pd.concat(tables, names=["encoders"]).droplevel(1).round(4)
    write_text(RESULTS, found.to_csv(lineterminator="\n"))


if __name__ == "__main__":
    main()
