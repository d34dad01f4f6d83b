"""Whole commands, as users call them."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.case import Case, scratch, seconds
from benchmarks.encoding import empty_cache
from vlmuq.belief.embedder import SECOND_SIDE
from vlmuq.data.images import image_digest, read_image
from vlmuq.encoders.cache import Features
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.dino import DinoEncoder
from vlmuq.triage.estimator import Triage

VLMUQ, CLASSES = Path(sys.executable).with_name("vlmuq"), 10


def command(*words: str | Path) -> float:
    return seconds(lambda: subprocess.run(words, check=True, capture_output=True, cwd=scratch()))


@cache
def model() -> Triage:
    return Triage([f"kind {n}" for n in range(CLASSES)], device="cpu")


def encoders() -> tuple[ClipEncoder, DinoEncoder]:
    return ClipEncoder(device="cpu"), DinoEncoder(device="cpu", side=SECOND_SIDE)


@cache
def photos() -> list[Path]:
    (folder := scratch() / "photos").mkdir()
    for n, pixels in enumerate(
        np.random.default_rng(0).integers(256, size=(10_000, 32, 32, 3), dtype=np.uint8)
    ):
        Image.fromarray(pixels).save(folder / f"{n}.png")
    rows = "".join(f"{n}.png,kind {n % CLASSES}\n" for n in range(1000))
    (scratch() / "labels.csv").write_text(f"path,label\n{rows}")
    return [folder / f"{n}.png" for n in range(10_000)]


@cache
def full_cache() -> str:
    """Synthetic embeddings under the photos' keys: real ones would take ten minutes to make."""
    empty_cache()
    keys, labels = [*map(image_digest, photos())], torch.arange(10_000) % CLASSES
    for encoder, width, activations in zip(encoders(), (512, 768), (768, 0), strict=True):
        embeddings = torch.randn(CLASSES, width)[labels] + 4 * torch.randn(10_000, width)
        for start in range(0, 10_000, 128):
            some = embeddings[start : start + 128]
            encoder.image_cache.write(
                keys[start : start + 128], Features(some, torch.zeros(len(some), activations))
            )
    return os.environ["VLMUQ_CACHE"]


def triage_cached() -> float:
    os.environ["VLMUQ_CACHE"] = full_cache()
    (scratch() / "triage.csv").unlink(missing_ok=True)
    return command(VLMUQ, "triage", "photos", "--labels", "labels.csv", "--device", "cpu")


def load_clip() -> float:
    script = (
        "import open_clip; open_clip.create_model_from_pretrained('ViT-B-32-quickgelu', 'openai')"
    )
    return command(sys.executable, "-c", script)


@cache
def fitted() -> Triage:
    os.environ["VLMUQ_CACHE"] = full_cache()
    return model().fit(photos()[:1000], [f"kind {n % CLASSES}" for n in range(1000)])


def encoders_alone() -> float:
    both, images = encoders(), [*map(read_image, photos()[-96:])]
    for encoder in both:
        encoder.forward([encoder.prepare(images[0])])  # loads it
    return seconds(
        lambda: [
            e.forward([*map(e.prepare, images[i : i + 8])]) for e in both for i in range(0, 96, 8)
        ]
    )


def triage_uncached() -> float:
    empty_cache()
    fitted().review(photos()[:1])  # the everyday words are encoded once, not for each image
    return seconds(lambda: fitted().review(photos()[-96:]))


def start_python() -> float:
    return command(sys.executable, "-c", "pass")


CASES = {
    "triage_cached_cli": Case("a script that only loads CLIP", load_clip, triage_cached),
    "triage_uncached": Case("the two encoders alone", encoders_alone, triage_uncached),
    "start_help": Case("starting Python", start_python, lambda: command(VLMUQ, "--help")),
    "start_import": Case(
        "starting Python", start_python, lambda: command(sys.executable, "-c", "import vlmuq")
    ),
}
