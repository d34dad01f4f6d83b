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
from typing import Any, NamedTuple

import pandas as pd
import torch

from vlmuq.data.storage import write_text
from vlmuq.encoders.precision import has_bfloat16

FIGURES = Path(__file__).parents[1] / "figures"
SUFFIX = "" if has_bfloat16() else "_avx2"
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


def store_row(path: Path, row: dict[str, Any], *key: str) -> None:
    """Prints the row, and puts it in place of the one with the same values in the key's columns."""
    print(*row.values(), sep=" | ", flush=True)
    rows = [*(pd.read_csv(path).to_dict("records") if path.exists() else ()), row]
    table = pd.DataFrame({tuple(map(r.get, key)): r for r in rows}.values())
    write_text(path, table.to_csv(index=False, lineterminator="\n"))
