"""The shape of a benchmark."""

import atexit
import multiprocessing
import os
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

VLMUQ = Path(sys.executable).with_name("vlmuq")

# Sets the work up, warms it, and returns the seconds that one unit of it takes.
Timing = Callable[[], float]


class Case(NamedTuple):
    baseline_name: str
    baseline: Timing
    ours: Timing
    apart: bool = False  # each side in a fresh process, where one would leave settings to the other
    rounds: int = 3  # the median is kept


@cache
def scratch() -> Path:
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return Path(folder)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_fresh_process[Result](work: Callable[[], Result]) -> Result:
    """The work inherits no caches or allocator settings, and leaves none."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work).result()


def use_cache(folder: Path | str) -> None:
    os.environ["VLMUQ_CACHE"] = str(folder)


def hardware() -> str:
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    capability, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    return f"{processor} {capability}, {threads} threads"
