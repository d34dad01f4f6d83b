"""Make clothes.zip from the whole set's class folders: `python -m demo.pack FOLDER`."""

import io
import random
import sys
from pathlib import Path
from zipfile import ZipFile, ZipInfo

from PIL import Image

from demo import ARCHIVE

# The set's other classes overlap with these, so their labels could not stand in for a person.
CLASSES = ["Dress", "Hat", "Pants", "Shirt", "Shoes", "Shorts", "Skirt", "T-Shirt"]
PLACES = ["photos"] * 640 + ["new_photos"] * 100


def pack(whole: Path) -> None:
    files = sorted(file for name in CLASSES for file in (whole / name).iterdir())
    drawn, rows = random.Random(0).sample(files, len(PLACES)), ["path,label"]
    with ZipFile(ARCHIVE, "w") as archive:
        for number, (place, file) in enumerate(zip(PLACES, drawn, strict=True)):
            (photo := Image.open(file)).thumbnail((208, 208))
            photo.save(small := io.BytesIO(), "avif", quality=35, speed=8)
            archive.writestr(ZipInfo(f"{place}/{number:03}.avif"), small.getvalue())
            rows.append(f"{number:03}.avif,{file.parent.name.lower()}")
        archive.writestr(ZipInfo("truth.csv"), "\n".join(rows))


if __name__ == "__main__":
    pack(Path(sys.argv[1]))
