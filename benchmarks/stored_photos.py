"""A folder of the shipped photos that needs no encoding, and `vlmuq review` in another process."""

import io
import multiprocessing
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache
from itertools import batched
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image
from torch import Tensor

from vlmuq.cli import main
from vlmuq.data.clothes import load_clothes
from vlmuq.data.images import image_digest
from vlmuq.encoders.cache import Features
from vlmuq.encoders.images import NetworkEncoder
from vlmuq.encoders.prompts import WORDINGS, prompts

CLOTHES = load_clothes()
CLASSES = CLOTHES.class_names
WIDTHS = {"clip": 512, "dino": 384}


@cache
def _widening(name: str) -> Tensor:
    """Restores an encoder's full width, so that a refit costs what it would with that encoder."""
    shape = WIDTHS[name], getattr(CLOTHES, name).shape[1]
    return torch.linalg.qr(torch.randn(shape, generator=torch.Generator().manual_seed(0))).Q.T


class StoredEncoder(NetworkEncoder):
    """Knows the images that `fill` has cached, and the names of their classes."""

    logit_scale, device = 100.0, "cpu"

    def __init__(self, name: str) -> None:
        super().__init__(torch.nn.Flatten(), WIDTHS[name], 3, name)

    def encode_texts(self, texts: Iterable[str]) -> Features:
        """Any other text is as far from every photo as can be."""
        known = {text: i for w in WORDINGS for i, text in enumerate(prompts(CLASSES, w))}
        choices = torch.cat([CLOTHES.texts, -CLOTHES.texts.mean(0, keepdim=True)])
        found = choices[[known.get(text, -1) for text in texts]] @ _widening("clip")
        return Features(found, found[:, :0])


@contextmanager
def stored_encoders() -> Iterator[None]:
    with (
        patch("vlmuq.belief.embedder.ClipEncoder", lambda *_: StoredEncoder("clip")),
        patch("vlmuq.belief.embedder.DinoEncoder", lambda *_: StoredEncoder("dino")),
    ):
        yield


def embeddings(name: str, count: int) -> Tensor:
    """Past the real photos come blends of two of a class, with that class's mean and spread."""
    real, labels, seeded = getattr(CLOTHES, name), CLOTHES.labels, torch.Generator().manual_seed(0)
    first = torch.arange(count) % len(real)
    second = torch.empty_like(first)
    for label in labels.unique():
        members, rows = (labels == label).nonzero()[:, 0], labels[first] == label
        second[rows] = members[torch.randint(len(members), (int(rows.sum()),), generator=seeded)]
    angle = torch.rand(count, 1, generator=seeded) * torch.pi / 2
    angle[: len(real)] = 0
    mean = torch.stack([real[labels == label].mean(0) for label in labels.unique()])[labels[first]]
    blends = mean + angle.cos() * (real[first] - mean) + angle.sin() * (real[second] - mean)
    return blends @ _widening(name)


def fill(folder: Path, count: int, side: int = 36) -> dict[str, str]:
    """Write that many distinct files, and cache their embeddings. Returns each one's class."""

    @cache
    def jpeg(photo: int) -> bytes:
        image = Image.fromarray(CLOTHES.pixels[photo]).resize((side, side))
        image.save(data := io.BytesIO(), "jpeg")
        return data.getvalue()

    folder.mkdir(parents=True)
    truth, keys = {}, []
    for number in range(count):
        photo, path = number % len(CLOTHES.labels), folder / f"{number}.jpg"
        path.write_bytes(jpeg(photo) + str(number).encode())
        truth[path.name] = CLASSES[CLOTHES.labels[photo]]
        keys.append(image_digest(path))
    for name in WIDTHS:
        parts = embeddings(name, count).split(256)
        for shard, part in zip(batched(keys, 256, strict=False), parts, strict=True):
            StoredEncoder(name).image_cache.write([*shard], Features(part, part[:, :0]))
    return truth


def _review(arguments: Sequence[str], environment: dict[str, str], printed: Connection) -> None:
    os.environ.update(environment)
    with stored_encoders(), os.fdopen(printed.fileno(), "w") as pipe, redirect_stdout(pipe):
        raise SystemExit(main(["review", *arguments, "--no-browser"]))


@contextmanager
def review_command(*arguments: object) -> Iterator[tuple[str, BaseProcess]]:
    """The address that it prints, and its process. That is stopped as by Ctrl+C."""
    context = multiprocessing.get_context("forkserver")
    # So a restart is quick. Not this module: a fork after torch has used its threads hangs.
    context.set_forkserver_preload(["vlmuq.review.folder"])
    ours, theirs = context.Pipe(duplex=False)
    given = [*map(str, arguments)], dict(os.environ), theirs
    (process := context.Process(target=_review, args=given)).start()
    theirs.close()
    try:
        yield os.read(ours.fileno(), 1000).decode().split()[1], process
    finally:
        process.terminate()
        process.join()
        ours.close()
