"""How far the quicker precisions move the answers of float32. Usage: python -m benchmarks.agreement

The images are development sets. They need `$VLMUQ_DATA`.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vlmuq.belief.embedder import Embedder, as_truth, class_texts, seen
from vlmuq.belief.posterior import Learner
from vlmuq.data.datasets import load_dataset
from vlmuq.data.layouts import Split
from vlmuq.data.storage import write_text
from vlmuq.encoders import DEFAULT_ENCODER, SECOND_ENCODER
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.prompts import prompts, zero_shot_logits

RESULTS = Path(__file__).parents[1] / "figures" / "agreement.csv"
SETS = ("clothing", "flowers102", "eurosat", "cifar10")
IMAGES, BELIEF_IMAGES, FOLDS, SEEDS = 1000, 500, 5, 4


def sample(name: str) -> tuple[Split, list[str]]:
    dataset = load_dataset(name)
    split = dataset.splits.get("train") or next(iter(dataset.splits.values()))
    kept = [i for i, class_name in enumerate(dataset.class_names) if class_name != "Other"]
    split = split.take(np.isin(split.labels, kept))
    split = split.take(np.random.default_rng(0).permutation(len(split))[:IMAGES])
    names = [dataset.class_names[i] for i in kept]
    return Split(split.images, np.searchsorted(kept, split.labels)), names


def zero_shot(split: Split, names: list[str], fast: bool | None) -> tuple[Tensor, Tensor]:
    """Unit embeddings, and logits."""
    clip = ClipEncoder(device="cpu", fast=fast)
    unit, texts = clip.encode_images(split.images).unit, clip.encode_texts(prompts(names)).unit
    return unit, zero_shot_logits(unit, texts, clip.logit_scale)


def belief_accuracy(split: Split, names: list[str], fast: bool | None) -> float:
    embedder = Embedder(DEFAULT_ENCODER, SECOND_ENCODER, "cpu", fast)
    split = split.take(slice(BELIEF_IMAGES))
    images = seen(embedder.encode_all(split.images), class_texts(embedder.clip, names))
    labels, right = torch.from_numpy(split.labels).long(), []
    for seed in range(SEEDS):
        folds = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed)) % FOLDS
        for test in folds == torch.arange(FOLDS)[:, None]:
            belief = Learner(images.take(~test), as_truth(labels[~test], len(names))).posterior
            right.append(belief.logits(images.take(test)).argmax(1) == labels[test])
    return share(torch.cat(right))


def share(mask: Tensor) -> float:
    return round(float(mask.double().mean()), 4)


def rows_of(name: str) -> list[dict[str, object]]:
    (split, names), rows = sample(name), []
    exact, exact_logits = zero_shot(split, names, False)
    top, labels = exact_logits.softmax(1).topk(2), torch.from_numpy(split.labels)
    for fast in (False, True, None):
        unit, logits = zero_shot(split, names, fast)
        same = logits.argmax(1) == top.indices[:, 0]
        row = {
            "dataset": name,
            "precision": ClipEncoder(device="cpu", fast=fast).precision,
            "images": len(split),
            "cosine": round(float((unit * exact).sum(1).mean()), 4),
            "labels_unchanged": share(same),
            "largest_lead_lost": round(float((-top.values.diff()[:, 0] * ~same).max()), 3),
            "zero_shot_accuracy": share(logits.argmax(1) == labels),
        }
        rows.append(row if fast else row | {"belief_accuracy": belief_accuracy(split, names, fast)})
        print(*rows[-1].values(), sep=" | ", flush=True)
    return rows


if __name__ == "__main__":
    table = pd.DataFrame(row for name in SETS for row in rows_of(name))
    write_text(RESULTS, table.to_csv(index=False, lineterminator="\n"))
