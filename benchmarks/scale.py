"""Usage: python -m benchmarks.scale [IMAGES ...]. Time and memory of whole commands on very many
real files. Their embeddings are synthetic and cached beforehand, so no encoder runs."""

import io
import os
import subprocess
import sys
import tempfile
from itertools import batched
from pathlib import Path

import torch
from PIL import Image

from benchmarks.case import FIGURES, VLMUQ, hardware, store_row, use_cache
from vlmuq.belief.embedder import SECOND_SIDE
from vlmuq.data.storage import digest
from vlmuq.encoders.cache import Features
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.dino import DinoEncoder

CLASSES, LABELS = 10, 1000


def cached_photos(home: Path, count: int) -> None:
    """Makes `photos`, `cache`, `labels.csv` for the first thousand, and `all.csv`."""
    use_cache(home / "cache")
    Image.new("RGB", (32, 32)).save(png := io.BytesIO(), "png")
    names = [f"{n // 5000}/photo_{n:07}.png" for n in range(count)]
    for folder in range(-(-count // 5000)):
        (home / "photos" / str(folder)).mkdir(parents=True)
    torch.manual_seed(0)
    encoders = ClipEncoder(device="cpu"), DinoEncoder(device="cpu", side=SECOND_SIDE)
    means = torch.randn(CLASSES, 512), torch.randn(CLASSES, 768)
    for some in batched(range(count), 256, strict=False):
        contents = [png.getvalue() + b"%d" % n for n in some]  # readers ignore what follows a PNG
        for n, content in zip(some, contents, strict=True):
            (home / "photos" / names[n]).write_bytes(content)
        for encoder, mean, activations in zip(encoders, means, (768, 0), strict=True):
            embeddings = mean[torch.tensor(some) % CLASSES]
            embeddings += 8 * torch.randn_like(embeddings)
            features = Features(embeddings, torch.ones(len(some), activations))
            encoder.image_cache.write([*map(digest, contents)], features)
    rows = [f"{name},kind {n % CLASSES}\n" for n, name in enumerate(names)]
    (home / "labels.csv").write_text("path,label\n" + "".join(rows[:LABELS]))
    (home / "all.csv").write_text("path,label\n" + "".join(rows))


def cost(home: Path, *words: str) -> dict[str, float]:
    child = subprocess.Popen([VLMUQ, *words, "--device=cpu"], cwd=home, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, words
    return {
        "processor_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_gb": round(usage.ru_maxrss * 1024 / 1e9, 2),
    }


STEPS = {
    "triage, first round": ("triage", "photos", "--labels", "labels.csv"),
    "triage, sheet handed back": ("triage", "photos", "--labels", "triage.csv"),
    "check": ("check", "photos", "--labels", "all.csv"),
}

if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or ["100000", "1000000"]):
        with tempfile.TemporaryDirectory() as folder:
            cached_photos(Path(folder), count)
            for step, words in STEPS.items():
                row = {"step": step, "images": count, **cost(Path(folder), *words)}
                store_row(FIGURES / "scale.csv", row | {"hardware": hardware()}, "step", "images")
