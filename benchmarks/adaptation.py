"""Rules for DDA-UQ's test-time adaptation, on development streams. It needs `$VLMUQ_DATA`.

The images are CIFAR-10's training split and EuroSAT. Each gate learns from clean images, and each
stream is other images: clean, sorted by class, damaged, or clean until half-way and then noisy.
Name sets to run only those; the stored rows of the others stay.
"""

import math
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vlmuq.data.corruptions import corrupt, sketch
from vlmuq.data.datasets import load_dataset
from vlmuq.data.images import CENTRE
from vlmuq.data.partition import at_most
from vlmuq.data.storage import write_text
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.prompts import prompts
from vlmuq.experiments.studies.failure_scenarios import shuffled
from vlmuq.failure.cases import Cases
from vlmuq.failure.evidence_gate import EvidenceGate
from vlmuq.failure.streams import Stream
from vlmuq.stats.metrics import Floats, auroc
from vlmuq.stats.pooling import odds_against

RESULTS = Path(__file__).parents[1] / "figures" / "adaptation.csv"
LABELS, MEMORY = 2000, 300


class Source(NamedTuple):
    dataset: str
    split: str
    length: int  # of a stream
    side: int  # at which images are damaged
    first: int | None = None  # only these images of the split are drawn from


SETS = {
    "cifar10": Source("cifar10", "train", 1000, 32),
    "eurosat": Source("eurosat", "all", 600, 64),
    "cifar10_again": Source(
        "cifar10", "train", 500, 32, first=2000
    ),  # 1,500 labels; it chose no rule
}


@dataclass(eq=False)
class Trial(Stream):
    """A stream with a short memory, in which a strange image teaches too."""

    memory: float | None = MEMORY
    shares: Literal["none", "mixture", "clip", "pooled", "labels"] = "pooled"
    least_confidence: float = 0.0  # of CLIP, in an image that teaches
    fixed_strangeness: bool = False  # from the trained mixture, so that only ambiguity adapts
    restandardise: bool = False  # by the stream's own running mean and variance
    disagreement: bool = False  # the risk is the pooled odds against CLIP's guess, with no head

    def __post_init__(self) -> None:
        super().__post_init__()
        self._mean, self._square = torch.zeros(2), torch.ones(2)

    def _evidence(self, f: Tensor, cases: Cases) -> Tensor:
        evidence = self.gate.evidence(f, cases)
        if self.fixed_strangeness:
            trained = self.gate.mixture_.discriminants(cases.images)
            evidence[:, 0] = self.gate.evidence(trained, cases)[:, 0]
        if not self.restandardise:
            return evidence
        mean, square, share = self._mean, self._square, -math.expm1(-len(cases) / MEMORY)
        self._mean = mean.lerp(evidence.mean(0), share)
        self._square = square.lerp(evidence.square().mean(0), share)
        return (evidence - mean) / (square - mean**2).sqrt()

    def read(self, cases: Cases) -> tuple[Floats, Tensor]:
        f = self.mixture.discriminants(cases.images)
        pooled = 0.1 * f + cases.logits
        risk = (
            odds_against(pooled, cases.guess)
            if self.disagreement
            else self.gate.risk_given(cases, self._evidence(f, cases))
        )
        truth = cases.known_truth.double().log()
        logits = {"clip": cases.logits, "pooled": pooled, "labels": truth}.get(self.shares, f)
        teaches = (cases.probabilities.amax(1) >= self.least_confidence) & (self.shares != "none")
        return risk, torch.cat([cases.images, logits.softmax(1)], 1)[teaches]


def recentred(gate: EvidenceGate, cases: Cases, fixed_strangeness: bool) -> Floats:
    """The mixture keeps its shape, and moves as a whole by the running mean of what it misses."""
    mixture, offset, risks = gate.mixture_, torch.zeros(cases.images.shape[1]), []
    for batch in map(cases.take, torch.arange(len(cases)).split(32)):
        f = mixture.discriminants(batch.images - offset)
        evidence = gate.evidence(f, batch)
        if fixed_strangeness:
            evidence[:, 0] = gate.evidence(mixture.discriminants(batch.images), batch)[:, 0]
        risks.append(gate.risk_given(batch, evidence))
        missed = (batch.images - f.softmax(1) @ mixture.means).mean(0).float()
        offset = offset.lerp(missed, -math.expm1(-len(batch) / MEMORY))
    return np.concatenate(risks)


RULES: dict[str, dict[str, Any]] = {
    "the paper's, unguarded": {"shares": "mixture", "anchor": 0},
    "CLIP's shares": {"shares": "clip"},
    "pooled shares": {},
    "pooled shares, fixed strangeness": {"fixed_strangeness": True},
    "confident CLIP's shares, fixed strangeness": {
        "shares": "clip",
        "least_confidence": 0.7,
        "fixed_strangeness": True,
    },
    "confident CLIP's shares": {"shares": "clip", "least_confidence": 0.7},
    "only restandardised": {"shares": "none", "restandardise": True},
    "true labels": {"shares": "labels"},
    "true labels, fixed strangeness": {"shares": "labels", "fixed_strangeness": True},
    "disagreement, held still": {"shares": "none", "disagreement": True},
    "disagreement, pooled shares": {"disagreement": True},
}


def gate_and_streams(source: Source, clip: ClipEncoder) -> tuple[EvidenceGate, dict[str, Cases]]:
    name, split, length, side, first = source
    dataset = load_dataset(name)
    whole = shuffled(at_most(dataset.splits[split].take(slice(first)), LABELS + length), 0)
    test, train = whole.take(slice(length)), whole.take(slice(length, None))
    texts = clip.encode_texts(prompts(dataset.class_names)).embeddings
    pixels, labels = test.resized(side, 3).images, torch.from_numpy(test.labels)
    kinds = {"clean": test.images, "noise": corrupt(pixels, "noise"), "sketch": sketch(pixels)}
    seen = {kind: clip.encode_images(images).embeddings for kind, images in kinds.items()}
    seen["turning"] = torch.cat([seen["clean"][: length // 2], seen["noise"][length // 2 :]])
    streams = {kind: Cases(images, texts, labels) for kind, images in seen.items()}
    streams["sorted"] = streams["clean"].take(labels.argsort(stable=True))
    labelled = clip.encode_images(train.images).embeddings
    return EvidenceGate().fit(Cases(labelled, texts, torch.from_numpy(train.labels))), streams


def main(names: list[str]) -> None:
    if unknown := set(names) - set(SETS):
        sys.exit(f"There is no set {min(unknown)}: choose among {', '.join(SETS)}.")
    clip, rows = ClipEncoder(device="cpu", fast=True, reading=CENTRE), []
    for name in names:
        gate, streams = gate_and_streams(SETS[name], clip)
        for kind, cases in streams.items():
            risks = {
                "held still": gate.risk(cases),
                "the paper's, guarded": Stream(gate, confidence=0).risk(cases),
                "confident and agreeing": Stream(gate).risk(cases),
                "confident at 0.7 and agreeing": Stream(gate, confidence=0.7).risk(cases),
            }
            risks |= {rule: Trial(gate, **own).risk(cases) for rule, own in RULES.items()}
            risks["recentred"] = recentred(gate, cases, False)
            risks["recentred, fixed strangeness"] = recentred(gate, cases, True)
            rows += [(name, kind, rule, auroc(risk, cases.wrong)) for rule, risk in risks.items()]
    found = pd.DataFrame(rows, columns=["dataset", "stream", "rule", "auroc"]).round(4)
    if RESULTS.exists():
        stored = pd.read_csv(RESULTS)
        found = pd.concat([stored[~stored["dataset"].isin(names)], found])
    write_text(RESULTS, found.to_csv(index=False, lineterminator="\n"))


if __name__ == "__main__":
    main(sys.argv[1:] or [*SETS])
