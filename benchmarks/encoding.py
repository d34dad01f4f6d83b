"""CLIP from files and prompts, beside the loop in open_clip's README. Nothing is cached."""

import json
import os
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import open_clip
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks.case import Case, scratch, seconds
from vlmuq.data.datasets import load_dataset
from vlmuq.data.storage import ASSETS, write_text
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.prompts import prompts

SIZES, COUNTS, TIMED_TEXTS = (
    {"small": (32, 32), "large": (4000, 3000)},
    {"small": 64, "large": 16},
    64,
)


def empty_cache() -> None:
    os.environ["VLMUQ_CACHE"] = tempfile.mkdtemp(dir=scratch())


@cache
def ours(fast: bool = False) -> ClipEncoder:
    return ClipEncoder(device="cpu", fast=fast)


@cache
def theirs() -> tuple:
    model, preprocess = open_clip.create_model_from_pretrained("ViT-B-32-quickgelu", "openai")
    return model.eval(), preprocess, open_clip.get_tokenizer("ViT-B-32")


@cache
def files(size: str) -> list[Path]:
    """Enlarged garments with grain, so that a JPEG is as dense as a photograph's."""
    made, (width, height) = [], SIZES[size]
    grain = np.random.default_rng(0).integers(12, size=(height, width, 3), dtype=np.uint8)
    for index, image in enumerate(load_dataset("demo").splits["test"].images[: COUNTS[size]]):
        enlarged = Image.fromarray(image[..., 0] // 4 * 3).resize((width, height)).convert("RGB")
        made.append(scratch() / f"{size}-{index}.jpg")
        Image.fromarray(np.asarray(enlarged) + grain).save(made[-1], quality=90)
    return made


@torch.no_grad()
def their_embeddings(paths: list[Path]) -> torch.Tensor:
    model, preprocess, _ = theirs()
    batches = (
        [preprocess(Image.open(path)) for path in paths[i : i + 32]]
        for i in range(0, len(paths), 32)
    )
    return torch.cat([model.encode_image(torch.stack(batch)) for batch in batches])


def their_images(size: str) -> float:
    paths = files(size)
    cosines = F.cosine_similarity(
        their_embeddings(paths[:2]), ours().encode_images(paths[:2]).embeddings
    )
    assert cosines.min() > 0.999
    return seconds(lambda: their_embeddings(paths))


def our_images(size: str, fast: bool = False) -> float:
    encoder, paths = ours(fast), files(size)
    empty_cache()
    return seconds(lambda: encoder.encode_images(paths))


def class_prompts() -> list[str]:
    things = (ASSETS / "everyday_things.txt").read_text().split()
    return prompts(
        [f"{kind} {thing}" for thing in things for kind in ("", "red", "wild", "old", "toy")]
    )[:1000]


@torch.no_grad()
def their_texts() -> float:
    """Every prompt is padded to the same length, so one batch is timed."""
    (model, _, tokenizer), texts = theirs(), class_prompts()[:TIMED_TEXTS]
    torch.testing.assert_close(
        model.encode_text(tokenizer(texts[:4])),
        ours().encode_texts(texts[:4]).embeddings,
        atol=1e-4,
        rtol=0,
    )
    return seconds(lambda: model.encode_text(tokenizer(texts))) * 1000 / TIMED_TEXTS


def our_texts() -> float:
    encoder, texts = ours(), class_prompts()
    empty_cache()
    return seconds(lambda: encoder.encode_texts(texts))


LOOP = "open_clip's loop"
CASES = {
    **{
        f"encode_images_{size}": Case(LOOP, partial(their_images, size), partial(our_images, size))
        for size in SIZES
    },
    "encode_fast": Case(LOOP, partial(their_images, "small"), partial(our_images, "small", True)),
    "encode_texts": Case(f"{LOOP}, scaled from 64 prompts", their_texts, our_texts),
}

if __name__ == "__main__":  # how far the fast option moves the answers
    data = load_dataset("cifar10")
    images, texts = (
        data.splits["train"].images[:500],
        ours().encode_texts(prompts(data.class_names)).unit,
    )
    exact, fast = (ours(option).encode_images(images).unit for option in (False, True))
    found = {
        "images": "the first 500 of CIFAR-10's training split",
        "labels_unchanged": round(
            float(((exact @ texts.T).argmax(1) == (fast @ texts.T).argmax(1)).float().mean()), 3
        ),
        "mean_cosine": round(float((exact * fast).sum(1).mean()), 4),
    }
    print(found)
    write_text(Path(__file__).parents[1] / "figures" / "encode_fast.json", json.dumps(found) + "\n")
