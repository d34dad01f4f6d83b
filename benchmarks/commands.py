"""Whole commands, as users call them."""

import compileall
import subprocess
import sys
from functools import cache
from pathlib import Path

import pandas as pd

import vlmuq
from benchmarks.case import VLMUQ, Case, scratch, seconds, use_cache
from benchmarks.encoding import empty_cache
from benchmarks.scale import CLASSES, cached_photos
from vlmuq.belief.embedder import SECOND_SIDE
from vlmuq.data.images import list_images, read_image
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.dino import DinoEncoder
from vlmuq.triage.estimator import Triage


def command(*words: str | Path) -> float:
    compileall.compile_dir(Path(vlmuq.__file__).parent, quiet=1)  # as installing it does
    return seconds(lambda: subprocess.run(words, check=True, capture_output=True, cwd=scratch()))


def encoders() -> tuple[ClipEncoder, DinoEncoder]:
    return ClipEncoder(device="cpu"), DinoEncoder(device="cpu", side=SECOND_SIDE)


@cache
def photos() -> list[Path]:
    cached_photos(scratch(), 10_000)
    return list_images(scratch() / "photos")


def triage(labels: str) -> float:
    photos()
    use_cache(scratch() / "cache")
    (scratch() / "triage.csv").unlink(missing_ok=True)
    return command(VLMUQ, "triage", "photos", "--labels", labels, "--device", "cpu")


@cache
def answered_sheet() -> str:
    """The first round's, with the labels that it asked for."""
    triage("labels.csv")
    sheet = pd.read_csv(scratch() / "triage.csv", dtype=str, keep_default_na=False)
    truth, asked = pd.read_csv(scratch() / "all.csv", index_col="path").label, sheet.label_next
    sheet.loc[asked == "true", "label"] = sheet.path.map(truth)
    sheet.loc[asked == "true", "confirmed"] = "true"
    sheet.to_csv(scratch() / "answered.csv", index=False)
    return "answered.csv"


def load_clip() -> float:
    script = (
        "import open_clip; open_clip.create_model_from_pretrained('ViT-B-32-quickgelu', 'openai')"
    )
    return command(sys.executable, "-c", script)


@cache
def fitted() -> Triage:
    labelled, names = photos()[:1000], [f"kind {n}" for n in range(CLASSES)]
    use_cache(scratch() / "cache")
    return Triage(names, device="cpu").fit(labelled, names * (1000 // CLASSES))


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
    model = fitted()
    empty_cache()
    model.review(photos()[:1])  # the everyday words are encoded once, not for each image
    return seconds(lambda: model.review(photos()[-96:]))


def start_python() -> float:
    return command(sys.executable, "-c", "pass")


CASES = {
    "triage_cached_cli": Case(
        "a script that only loads CLIP", load_clip, lambda: triage(answered_sheet())
    ),
    "triage_uncached": Case("the two encoders alone", encoders_alone, triage_uncached),
    "start_help": Case("starting Python", start_python, lambda: command(VLMUQ, "--help")),
    "start_import": Case(
        "starting Python", start_python, lambda: command(sys.executable, "-c", "import vlmuq")
    ),
}
