"""What other encoders answer on a development set, beside the float32 ones."""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vlmuq.belief.embedder import SECOND_SIDE, as_truth, class_texts, seen
from vlmuq.belief.posterior import Learner
from vlmuq.data.datasets import load_dataset
from vlmuq.data.storage import digest
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.dino import DinoEncoder
from vlmuq.encoders.images import VitEncoder
from vlmuq.encoders.prompts import prompts
from vlmuq.encoders.vit import Network, Vit

SETS, FOLDS, SEEDS = ("clothing", "eurosat", "cifar10"), 5, 2


def clip() -> ClipEncoder:
    return ClipEncoder(device="cpu", fast=False)


def dino(side: int = SECOND_SIDE) -> DinoEncoder:
    return DinoEncoder(device="cpu", fast=False, side=side)


def altered(encoder: VitEncoder, build: Callable[[Network], Vit], *how: Any) -> VitEncoder:
    """The encoder on another transformer, with a place of its own in the cache."""
    encoder._vit, encoder.fingerprint = build(encoder.network()), digest(encoder.fingerprint, *how)
    return encoder


def share(mask: Tensor) -> float:
    return round(float(mask.double().mean()), 4)


class Sample:
    """The first images of a training split, or random ones of a set that has no splits."""

    def __init__(self, name: str, count: int) -> None:
        dataset = load_dataset(name)
        if (split := dataset.splits.get("train")) is None:
            (split,) = dataset.splits.values()
            split = split.take(np.random.default_rng(0).permutation(len(split)))
        kept = [i for i, class_name in enumerate(dataset.class_names) if class_name != "Other"]
        split = split.take(np.flatnonzero(np.isin(split.labels, kept))[:count])
        self.name, self.images, self.clip = name, split.images, clip()
        self.labels = torch.from_numpy(np.searchsorted(kept, split.labels))
        self.class_names = [dataset.class_names[i] for i in kept]

    def zero_shot(self, encoder: VitEncoder) -> Tensor:
        texts = self.clip.encode_texts(prompts(self.class_names)).unit
        return self.clip.logit_scale * encoder.encode_images(self.images).unit @ texts.T

    def lead_error(self, encoder: VitEncoder) -> float:
        """The RMS change in the best class's lead, in logits. It is steadier than a few flips."""
        exact = self.zero_shot(self.clip)
        changes = (self.zero_shot(encoder) - exact).gather(1, exact.topk(2).indices).diff()
        return round(float(changes.square().mean().sqrt()), 3)

    def belief(self, encoders: Sequence[VitEncoder]) -> Tensor:
        """Cross-validated probabilities, (seeds, images, classes)."""
        embeddings = [encoder.encode_images(self.images).embeddings for encoder in encoders]
        images = seen(embeddings, class_texts(self.clip, self.class_names))
        truth = as_truth(self.labels, len(self.class_names))
        found = torch.empty(SEEDS, *truth.shape)
        for seed in range(SEEDS):
            folds = torch.randperm(len(truth), generator=torch.Generator().manual_seed(seed))
            for test in folds % FOLDS == torch.arange(FOLDS)[:, None]:
                posterior = Learner(images.take(~test), truth[~test]).posterior
                found[seed, test] = posterior.logits(images.take(test)).softmax(1).float()
        return found

    @cached_property
    def exact_belief(self) -> Tensor:
        return self.belief([self.clip, dino()])

    def zero_shot_scores(self, encoder: VitEncoder) -> dict[str, Any]:
        answers = self.zero_shot(encoder).argmax(1)
        return {
            "dataset": self.name,
            "images": len(answers),
            "labels_unchanged": share(answers == self.zero_shot(self.clip).argmax(1)),
            "zero_shot_accuracy": share(answers == self.labels),
        }

    def belief_scores(self, probabilities: Tensor) -> dict[str, float]:
        answers = probabilities.argmax(2)
        return {
            "belief_unchanged": share(answers == self.exact_belief.argmax(2)),
            "belief_accuracy": share(answers == self.labels),
        }


def samples(description: str | None) -> Iterator[Sample]:
    """Those that the command line asks for."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sets", nargs="*", default=SETS)
    parser.add_argument("--images", type=int, default=1000)
    asked = parser.parse_args()
    return (Sample(name, asked.images) for name in asked.sets)
