"""The belief's accuracy and encoding speed with no second encoder, and with DINOv2 at two sizes.

The images are development sets, which the belief's tables do not score. They need `$VLMUQ_DATA`.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.case import seconds
from vlmuq.belief.embedder import as_truth, class_texts, seen
from vlmuq.belief.posterior import Learner
from vlmuq.data.datasets import load_dataset
from vlmuq.data.images import CENTRE, read_image
from vlmuq.data.layouts import Split
from vlmuq.data.partition import at_most, draw_by_class
from vlmuq.data.storage import write_text
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.dino import DinoEncoder
from vlmuq.encoders.images import CachedEncoder

RESULTS, LABELS, SEEDS = Path(__file__).parents[1] / "figures" / "second_encoder.csv", 300, 5


def development(name: str, scored: int) -> tuple[Split, list[str]]:
    dataset = load_dataset(name)
    if "train" in dataset.splits:
        return at_most(dataset.splits["train"], scored), dataset.class_names
    (split,), names = dataset.splits.values(), list(dataset.class_names)
    if "Other" in names:
        split = split.take(split.labels != (other := names.index("Other")))
        split, _ = Split(split.images, split.labels - (split.labels > other)), names.pop(other)
    return split.take(~draw_by_class(split.labels, scored / len(split), seed=0)), names


def accuracy(encoders: list[CachedEncoder], split: Split, texts: torch.Tensor) -> float:
    images = seen([encoder.encode_images(split.images).embeddings for encoder in encoders], texts)
    labels, found = torch.from_numpy(split.labels).long(), []
    for seed in range(SEEDS):
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
        train, test = order[:LABELS], order[LABELS:]
        belief = Learner(images.take(train), as_truth(labels[train], len(texts))).posterior
        found.append((belief.logits(images.take(test)).argmax(1) == labels[test]).float().mean())
    return round(float(np.mean(found)), 3)


def seconds_an_image(encoder: CachedEncoder, split: Split) -> float:
    batch = [encoder.prepare(read_image(image)) for image in split.images[: encoder.batch_size]]
    return min(seconds(partial(encoder.forward, batch)) for _ in range(4)) / len(batch)


def main() -> None:
    clip, rows = ClipEncoder(device="cpu", fast=True, reading=CENTRE), []
    scored = {"cifar10": 2000, "clothing": 1200, "eurosat": 2000}
    sets = {name: development(name, count) for name, count in scored.items()}
    for side in (None, 140, 224):
        second = [DinoEncoder(device="cpu", fast=True, side=side, reading=CENTRE)] if side else []
        encoders = [clip, *second]
        row = {"encoders": f"CLIP and DINOv2-small at {side}" if side else "CLIP alone"}
        row |= {
            n: accuracy(encoders, s, class_texts(clip, names)) for n, (s, names) in sets.items()
        }
        spent = sum(seconds_an_image(encoder, sets["clothing"][0]) for encoder in encoders)
        rows.append(row | {"images_a_second": round(1 / spent, 1), "bfloat16": clip.fast})
    write_text(RESULTS, pd.DataFrame(rows).to_csv(index=False, lineterminator="\n"))


if __name__ == "__main__":
    main()
