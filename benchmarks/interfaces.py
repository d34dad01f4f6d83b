"""A whole job through each interface, from a cold start, beside a plain script."""

import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import plain
from benchmarks.case import VLMUQ, Case, scratch
from benchmarks.commands import command
from benchmarks.encoding import empty_cache
from vlmuq.data.clothes import load_clothes
from vlmuq.data.datasets import load_dataset
from vlmuq.data.storage import ASSETS

NOTEBOOK = Path(__file__).parents[1] / "nbs" / "run_experiment.ipynb"
EPOCHS, IMAGES = {"small": 1, "large": 10}, {"small": 32, "large": 320}
PHOTOS = 400
CLASSES = "shirt,trouser,dress,coat,sandal,sneaker,bag,boot"


def script(*words: str | Path) -> float:
    return command(sys.executable, plain.__file__, *words)


@cache  # one timing serves the three interfaces
def plain_run(size: str) -> float:
    return script("train", ASSETS / "demo.npz", ASSETS / "demo_mnist.npz", str(EPOCHS[size]))


def our_run(interface: str, size: str) -> float:
    values = {"methods": "dropout", "epochs": str(EPOCHS[size]), "budget": "quick", "device": "cpu"}
    values["out_dir"] = tempfile.mkdtemp(dir=scratch())
    if interface == "python":
        return command(
            sys.executable, "-c", f"from vlmuq.experiments.run import run; run(**{values})"
        )
    if interface == "cli":
        return command(VLMUQ, "run", *(f"--{name}={value}" for name, value in values.items()))
    options = (word for pair in values.items() for word in ("-p", *pair))
    return command(VLMUQ.with_name("papermill"), NOTEBOOK, "out.ipynb", *options)


@cache
def garments(size: str) -> Path:
    (folder := scratch() / f"garments-{size}").mkdir()
    for n, image in enumerate(load_dataset("demo").splits["test"].images[: IMAGES[size]]):
        Image.fromarray(image[..., 0]).save(folder / f"{n}.png")
    return folder


def plain_clip(job: str, size: str) -> float:
    return script("embed", garments(size), CLASSES if job == "zero_shot" else "")


def our_clip(job: str, size: str) -> float:
    empty_cache()
    if job == "context":
        return command(VLMUQ, "context", garments(size), f"-n{IMAGES[size]}", "--device=cpu")
    return our_triage(garments(size), "--second=none")


def our_triage(folder: Path, *options: str) -> float:
    empty_cache()
    sheet = Path(tempfile.mkdtemp(dir=scratch()), "out.csv")
    return command(
        VLMUQ, "triage", folder, "--classes", CLASSES, "--device=cpu", "-o", sheet, *options
    )


@cache
def photos() -> Path:
    """Shipped thumbnails, enlarged, with grain."""
    (folder := scratch() / "clothes").mkdir()
    grain = np.random.default_rng(0).integers(12, size=(400, 300, 3), dtype=np.uint8)
    for n, pixels in enumerate(load_clothes().pixels[:PHOTOS]):
        enlarged = Image.fromarray(pixels // 4 * 3).resize((300, 400))
        Image.fromarray(np.asarray(enlarged) + grain).save(folder / f"{n}.jpg", quality=85)
    return folder


@cache  # one timing serves two cases
def plain_photos(job: str) -> float:
    return script(job, photos(), CLASSES)


@cache
def our_photos(*options: str) -> float:
    return our_triage(photos(), *options)


CASES = (
    {
        f"run_{interface}_{size}": Case(
            "a plain PyTorch script",
            partial(plain_run, size),
            partial(our_run, interface, size),
            rounds=1,
        )
        for interface in ("python", "cli", "papermill")
        for size in EPOCHS
    }
    | {
        f"{job}_cli_{size}": Case(
            "a script of open_clip's loop",
            partial(plain_clip, job, size),
            partial(our_clip, job, size),
            rounds=1,
        )
        for job in ("zero_shot", "context")
        for size in IMAGES
    }
    | {
        f"triage_photos_{name}": Case(
            f"a script of open_clip's loop, {rival}",
            partial(plain_photos, job),
            partial(our_photos, *options),
            rounds=1,
        )
        for name, rival, job, options in (
            ("clip", "CLIP alone", "embed", ["--second=none"]),
            ("default", "CLIP alone", "embed", []),
            ("same_encoders", "then transformers' DINOv2", "embed_twice", []),
        )
    }
)
