"""A model of `vlmuq train`'s, beside the encoders that it does without."""

from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.case import VLMUQ, Case, scratch, seconds
from benchmarks.commands import command, load_clip
from benchmarks.encoding import empty_cache
from vlmuq import Belief, Classifier, load
from vlmuq.data.clothes import load_clothes
from vlmuq.data.images import to_pixels
from vlmuq.function_space.methods import Map
from vlmuq.function_space.training import OneCycle
from vlmuq.small_model import BACKBONE, PHOTO_SIDE
from vlmuq.small_model.predict import predict_folder

CLOTHES, PHOTOS = load_clothes(), 64


@cache
def photos() -> Path:
    (folder := scratch() / "clothes").mkdir()
    for number, pixels in enumerate(CLOTHES.pixels[:PHOTOS]):
        Image.fromarray(pixels).resize((400, 300)).save(folder / f"{number}.jpg")
    return folder


@cache
def model_file() -> Path:
    """One step of training: the weights' values do not change the time."""
    model = Classifier(Map(), BACKBONE, protocol=OneCycle(1, steps=1), device="cpu")
    model.fit(to_pixels(CLOTHES.pixels[:20], PHOTO_SIDE, 3), np.arange(20) % 2)
    model.save(path := scratch() / "model.safetensors")
    return path


@cache
def belief() -> Belief:
    return Belief(device="cpu").fit(CLOTHES.pixels[-4:], ["hat", "shirt"] * 2)


def predict_all(model: Belief | Classifier) -> float:
    empty_cache()
    predict_folder(model, photos() / "0.jpg")
    return seconds(lambda: predict_folder(model, photos()))


CASES = {
    "predict_one_cli": Case(
        "a script that only loads CLIP",
        load_clip,
        lambda: command(VLMUQ, "predict", model_file(), photos() / "0.jpg", "--device", "cpu"),
    ),
    "predict_photos": Case(
        "the belief, with its encoders",
        lambda: predict_all(belief()),
        lambda: predict_all(load(model_file(), device="cpu")),
    ),
}
