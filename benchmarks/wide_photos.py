"""Usage: python -m benchmarks.wide_photos. $VLMUQ_DATA needs clothing, flowers102 and eurosat.

CLIP's zero-shot accuracy on photos as they are, and padded to 3:1 with the photo at one end.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from vlmuq.data.datasets import locate
from vlmuq.data.images import CENTRE, WHOLE, list_images, read_image
from vlmuq.data.storage import write_text
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.encoders.prompts import prompts

RESULTS = Path(__file__).parents[1] / "figures" / "wide_photos.csv"
SETS, SEED = ("clothing", "flowers102"), 0
SCORED = slice(80, 230)  # of each shuffled set; the design was chosen on the first 80


def plain(size: tuple[int, int], turn: int) -> Image.Image:
    return Image.new("RGB", size, ("white", "black", "grey")[turn % 3])


def cluttered(size: tuple[int, int], tiles: list[Path], turn: int) -> Image.Image:
    """A mosaic of satellite pictures: as sharp as the photo, and of no class."""
    ground, rng = Image.new("RGB", size), np.random.default_rng([SEED, turn])
    for left in range(0, size[0], 64):
        for top in range(0, size[1], 64):
            ground.paste(read_image(tiles[rng.integers(len(tiles))]), (left, top))
    return ground


def at_one_end(photo: Image.Image, ground: Image.Image, turn: int) -> Image.Image:
    ground.paste(photo, (turn % 2 * (ground.width - photo.width), 0))
    return ground


def main() -> None:
    clip, tiles, rows = ClipEncoder(fast=True), list_images(locate("eurosat")()), []
    for name in SETS:
        files = [file for file in list_images(locate(name)()) if file.parent.name != "Other"]
        classes = sorted({file.parent.name for file in files})
        files = [files[i] for i in np.random.default_rng(SEED).permutation(len(files))[SCORED]]
        labels = np.array([classes.index(file.parent.name) for file in files])
        photos = [(turn, read_image(file)) for turn, file in enumerate(files)]
        versions = {
            "none": files,
            "plain": [at_one_end(p, plain((3 * p.height, p.height), t), t) for t, p in photos],
            "cluttered": [
                at_one_end(p, cluttered((3 * p.height, p.height), tiles, t), t) for t, p in photos
            ],
        }
        texts = clip.encode_texts(prompts(classes)).unit
        for padding, images in versions.items():
            for reading in (CENTRE, WHOLE):
                guesses = (clip.encode_images(images, reading=reading).unit @ texts.T).argmax(1)
                right = int((guesses.numpy() == labels).sum())
                rows.append((name, padding, reading.rules, len(files), right))
    table = pd.DataFrame(rows, columns=["dataset", "padding", "reading", "photos", "right"])
    table = table.assign(encoder=clip.name, bfloat16=clip.fast, seed=SEED)
    print(table.to_string(index=False))
    write_text(RESULTS, table.to_csv(index=False, lineterminator="\n"))


if __name__ == "__main__":
    main()
