"""Time the label reader on a million rows that name a million files."""

import json
import os
import platform
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vlmuq.data.label_files import read_labels
from vlmuq.data.sheets import ImageFinder
from vlmuq.data.storage import write_text

PER_FOLDER = 1000
# Each row of a file names image `n`, which is photos/batch{n // 1000}/img_{n}.jpg.
KINDS = {
    "paths": "batch{batch}/img_{n}.jpg",
    "label_studio_uploads": "/data/upload/3/{n:08x}-img_{n}.jpg",
}


def make_files(photos: Path, count: int) -> None:
    """Empty files, since matching opens none."""
    for first in range(0, count, PER_FOLDER):
        (folder := photos / f"batch{first // PER_FOLDER}").mkdir(parents=True)
        (original := folder / f"img_{first}.jpg").touch()
        for n in range(first + 1, first + PER_FOLDER):
            os.link(original, f"{folder}/img_{n}.jpg")


@contextmanager
def timed(name: str, results: dict[str, object]) -> Iterator[None]:
    clock, processor = time.perf_counter(), time.process_time()
    yield
    results[name] = {
        "seconds": round(time.perf_counter() - clock, 1),
        "processor_seconds": round(time.process_time() - processor, 1),
    }
    print(name, results[name], flush=True)


def measure(count: int) -> dict[str, object]:
    results: dict[str, object] = {"rows": count, "files": count, "cores": os.process_cpu_count()}
    results |= {"machine": platform.machine(), "python": platform.python_version()}
    with tempfile.TemporaryDirectory() as scratch:
        photos, file = Path(scratch, "photos"), Path(scratch, "labels.csv")
        make_files(photos, count)
        with timed("listing_the_folder", results):
            find = ImageFinder(photos)
        for kind, pattern in KINDS.items():
            names = (pattern.format(n=n, batch=n // PER_FOLDER) for n in range(count))
            rows = (f"{n},{name},class {n % 10}\n" for n, name in enumerate(names))
            file.write_text("id,image,choice\n" + "".join(rows))
            with timed(kind, results):
                labels = read_labels(file, find)
            assert len(labels) == count
            assert all(labels[n].path.name == f"img_{n}.jpg" for n in range(0, count, 997))
            del labels
    return results | {"load_average": round(os.getloadavg()[0], 1)}


if __name__ == "__main__":
    if sys.argv[1:]:  # a trial with fewer rows, which is not stored
        measure(int(sys.argv[1]))
    else:
        stored = Path(__file__).parents[1] / "figures" / "label_files.json"
        write_text(stored, json.dumps(measure(1_000_000), indent=1) + "\n")
