"""Time and memory of whole commands on very many images, whose embeddings are synthetic, so that no
encoder runs. Usage: python -m benchmarks.scale [IMAGES ...]

Up to 100,000, the images and the cache are real files. Beyond, reading them is stood in for.
"""

import io
import os
import subprocess
import sys
import tempfile
from itertools import batched
from pathlib import Path
from unittest.mock import patch

import torch
from PIL import Image

from benchmarks.case import FIGURES, VLMUQ, hardware, store_row, use_cache
from vlmuq import cli
from vlmuq.belief.embedder import SECOND_SIDE
from vlmuq.data.images import Listing, Look
from vlmuq.data.storage import digest
from vlmuq.data.survey import Surveyed
from vlmuq.encoders.cache import FeatureCache, Features
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.dino import DinoEncoder

CLASSES, LABELS, MOST_FILES, SHARD = 10, 1000, 100_000, 256
WIDTHS = (512, 768), (768, 0)  # each encoder's embeddings and activations
LISTERS = {"triage": "triage.sources", "check": "check.folder"}
STEPS = {
    "triage, first round": ("triage", "photos", "--labels", "labels.csv"),
    "triage, sheet handed back": ("triage", "photos", "--labels", "triage.csv"),
    "check": ("check", "photos", "--labels", "all.csv"),
}


def name_of(n: int) -> str:
    return f"{n // 5000}/photo_{n:07}.png"


def caches() -> list[FeatureCache]:
    encoders = ClipEncoder(device="cpu"), DinoEncoder(device="cpu", side=SECOND_SIDE)
    return [encoder.image_cache for encoder in encoders]


def features(images: range | tuple[int, ...], width: int, activations: int) -> Features:
    means = torch.randn(CLASSES, width, generator=torch.Generator().manual_seed(0))
    noise = torch.randn(len(images), width, generator=torch.Generator().manual_seed(1 + images[0]))
    embeddings = means[torch.tensor(images) % CLASSES] + 8 * noise
    return Features(embeddings, torch.ones(len(images), activations))


def write_labels(path: Path, count: int) -> None:
    rows = (f"{name_of(n)},kind {n % CLASSES}\n" for n in range(count))
    path.write_text("path,label\n" + "".join(rows))


def cached_photos(home: Path, count: int) -> None:
    """Makes `photos`, `cache`, `labels.csv` for the first thousand, and `all.csv`."""
    use_cache(home / "cache")
    Image.new("RGB", (32, 32)).save(png := io.BytesIO(), "png")
    both = caches()
    for some in batched(range(count), SHARD, strict=False):
        contents = [png.getvalue() + b"%d" % n for n in some]  # readers ignore what follows a PNG
        for n, content in zip(some, contents, strict=True):
            (path := home / "photos" / name_of(n)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        for cache, widths in zip(both, WIDTHS, strict=True):
            cache.write([*map(digest, contents)], features(some, *widths))
    write_labels(home / "labels.csv", LABELS)
    write_labels(home / "all.csv", count)


def without_files(count: int) -> None:
    """Runs the command in `sys.argv`. Listing, hashing and loading a shard are stood in for."""
    Path("photos").mkdir(exist_ok=True)
    write_labels(Path("labels.csv"), LABELS)
    write_labels(Path("all.csv"), count)
    widths = {cache.folder: pair for cache, pair in zip(caches(), WIDTHS, strict=True)}
    for folder in widths:
        folder.mkdir(parents=True, exist_ok=True)
        for start in range(0, count, SHARD):
            (folder / f"{start}.safetensors").touch()
    look, load = Look(1.0), FeatureCache._load

    def key(n: int) -> str:
        return digest(b"%d" % n)

    def listing(folder: Path) -> Listing:
        return Listing([Path(str(folder), name_of(n)) for n in range(count)], [])

    def surveyed(_: object, path: str) -> Surveyed:
        return Surveyed(sys.intern(key(int(path[-11:-4]))), look)

    def shard(cache: FeatureCache, name: str, only: str | None = None) -> dict[str, torch.Tensor]:
        if cache.folder not in widths:
            return load(cache, name, only)
        images = range(start := int(Path(name).stem), min(start + SHARD, count))
        keys = torch.frombuffer(bytearray.fromhex("".join(map(key, images))), dtype=torch.uint8)
        rest = {} if only else features(images, *widths[cache.folder])._asdict()
        return {"keys": keys.view(len(images), -1), **rest}

    with (
        patch(f"vlmuq.{LISTERS[sys.argv[1]]}.list_files", listing),
        patch("vlmuq.data.survey._Record.survey", surveyed),
        patch.object(FeatureCache, "_load", shard),
    ):
        sys.exit(cli.main())


def cost(home: Path, *words: str | Path) -> dict[str, float]:
    child = subprocess.Popen([*words, "--device=cpu"], cwd=home, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, words
    return {
        "processor_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
    }


def measure(home: Path, count: int) -> None:
    use_cache(home / "cache")
    if is_real := count <= MOST_FILES:
        cached_photos(home, count)
    found = f"import sys; sys.path.insert(0, {str(FIGURES.parent)!r})"
    script = f"{found}; from benchmarks.scale import without_files; without_files({count})"
    for step, words in STEPS.items():
        row = {"step": step, "images": count, "files": "real" if is_real else "stood in for"}
        row |= cost(home, *([VLMUQ] if is_real else [sys.executable, "-c", script]), *words)
        store_row(
            FIGURES / "scale.csv", row | {"hardware": hardware()}, "step", "images", "hardware"
        )


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["100000", "1000000"]):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder), count)
