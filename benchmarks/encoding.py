"""CLIP from files and prompts, beside the loop in open_clip's README. Nothing is cached."""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import open_clip
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks.case import Case, scratch, seconds, use_cache
from vlmuq.data.datasets import load_dataset
from vlmuq.data.storage import ASSETS
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.prompts import prompts

SIZES, COUNTS, TIMED_TEXTS = (
    {"small": (32, 32), "large": (4000, 3000)},
    {"small": 64, "large": 16},
    64,
)


def empty_cache() -> None:
    use_cache(tempfile.mkdtemp(dir=scratch()))


@cache
def ours(fast: bool | None) -> ClipEncoder:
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
        their_embeddings(paths[:2]), ours(None).encode_images(paths[:2]).embeddings
    )
    assert cosines.min() > 0.999
    return seconds(lambda: their_embeddings(paths))


def our_images(size: str, fast: bool | None = None) -> float:
    encoder, paths = ours(fast), files(size)
    encoder.load()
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
        ours(None).encode_texts(texts[:4]).embeddings,
        atol=1e-4,
        rtol=0,
    )
    return seconds(lambda: model.encode_text(tokenizer(texts))) * 1000 / TIMED_TEXTS


def our_texts() -> float:
    encoder, texts = ours(None), class_prompts()
    empty_cache()
    return seconds(lambda: encoder.encode_texts(texts))


LOOP = "open_clip's loop"
CASES = {
    **{
        f"encode_images_{size}": Case(LOOP, partial(their_images, size), partial(our_images, size))
        for size in SIZES
    },
    "encode_float32": Case(
        LOOP, partial(their_images, "small"), partial(our_images, "small", False)
    ),
    "encode_texts": Case(f"{LOOP}, scaled from 64 prompts", their_texts, our_texts),
}
