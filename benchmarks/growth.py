"""Time and memory at a usual size and at ten times that.
Usage: python -m benchmarks.growth [WORD ...], for the features that have one of the words."""

import os
import resource
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.case import FIGURES, in_fresh_process, seconds, store_row
from benchmarks.failure import cases
from vlmuq.belief.batch import adapt
from vlmuq.belief.posterior import Learner
from vlmuq.belief.process import Seen
from vlmuq.context.recombine import recombine
from vlmuq.data.context_set import ContextSet
from vlmuq.data.storage import digest
from vlmuq.encoders.cache import FeatureCache, Features
from vlmuq.failure.cases import caption_cases
from vlmuq.failure.second_opinion import SecondOpinion
from vlmuq.function_space.classifier import Classifier
from vlmuq.function_space.methods import VlmFsEb
from vlmuq.function_space.training import Protocol
from vlmuq.laplace.curvature import infonce_curvature
from vlmuq.triage.outlook import judge

Work = Callable[[], object]


def pixels(n: int) -> np.ndarray:
    return np.random.default_rng(0).integers(256, size=(n, 28, 28, 1), dtype=np.uint8)


def one_epoch(n: int) -> Classifier:
    context = ContextSet(pixels(1000), np.random.default_rng(0).normal(size=(1000, 512)))
    model = Classifier(VlmFsEb(context), protocol=Protocol(epochs=1), device="cpu")
    return model.fit(pixels(n), np.arange(n) % 10)


def training(n: int) -> Work:
    one_epoch(40)  # the optimiser's first use imports much of torch
    return partial(one_epoch, n)


def prediction(n: int) -> Work:
    return partial(one_epoch(40).predict_proba, pixels(n))


def cached_features(n: int) -> Work:
    folder, keys = tempfile.TemporaryDirectory(), [*map(digest, range(n))]

    def fetch() -> Features:
        return FeatureCache(Path(folder.name)).fetch(
            keys, lambda rows: Features(torch.ones(len(rows), 512), torch.ones(len(rows), 768))
        )

    return lambda: [fetch(), fetch()][-1]


def review(n: int) -> Work:
    both = cases(1000 + n)
    images = Seen(torch.cat(both.views, 1), both.logits.float())
    labelled, batch = images.take(slice(1000)), images.take(slice(1000, None))
    belief = Learner(labelled, both.known_truth[:1000], adapt(batch)).posterior
    return lambda: judge(belief, batch, [""] * n)


def belief(n: int) -> Work:
    images, labels = Seen(torch.randn(n, 1280) / 36, torch.randn(n, 1000)), torch.arange(n) % 1000
    return lambda: Learner(images, labels[:, None] == torch.arange(1000)).posterior


def captions(n: int) -> Work:
    return lambda: caption_cases(*torch.randn(2, n, 512)).guess


# Each takes a size, sets its work up, and returns it.
FEATURES: dict[str, tuple[Callable[[int], Work], int, str]] = {
    "one epoch of vlm_fs_eb": (training, 2500, "images"),
    "ten MC passes": (prediction, 500, "images"),
    "recombining": (lambda n: partial(recombine, pixels(500), n), 2000, "context images"),
    "filling and reading the cache": (cached_features, 10_000, "images"),
    "curvature, 2,048 targets": (
        lambda n: partial(infonce_curvature, torch.randn(n, 512), torch.randn(2048, 512), 100.0),
        2048,
        "pairs",
    ),
    "fitting the second opinion": (
        lambda n: partial(SecondOpinion().fit, cases(n)),
        2500,
        "labels",
    ),
    "matching captions": (captions, 5000, "pairs"),
    "the belief, 1,000 classes": (belief, 10_000, "labels"),
    "triage's review, from embeddings": (review, 5000, "images"),
}


def measure(name: str, size: int) -> tuple[float, float]:
    """Seconds, and the MiB by which the process has grown since its imports, inputs included."""
    before = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    spent = seconds(FEATURES[name][0](size))
    return spent, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 - before / 2**20


def main() -> None:
    for name, (_, size, unit) in FEATURES.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            usual, tenfold = (
                in_fresh_process(partial(measure, name, n)) for n in (size, 10 * size)
            )
            row = {"feature": name, "size": f"{size:,} {unit}"}
            row |= {"seconds": round(usual[0], 2), "seconds_tenfold": round(tenfold[0], 2)}
            row |= {"mib": round(usual[1]), "mib_tenfold": round(tenfold[1])}
            store_row(FIGURES / "growth.csv", row, "feature")


if __name__ == "__main__":
    main()
