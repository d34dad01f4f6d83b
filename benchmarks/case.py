"""The shape of a benchmark."""

import atexit
import shutil
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

# Sets the work up, warms it, and returns the seconds that one unit of it takes.
Timing = Callable[[], float]


class Case(NamedTuple):
    baseline_name: str
    baseline: Timing
    ours: Timing
    apart: bool = False  # each side in a fresh process, where one would leave settings to the other


@cache
def scratch() -> Path:
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return Path(folder)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
