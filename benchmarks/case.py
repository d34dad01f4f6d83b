"""The shape of a benchmark."""

import time
from collections.abc import Callable
from typing import NamedTuple

# Sets the work up, warms it, and returns the seconds that one unit of it takes.
Timing = Callable[[], float]


class Case(NamedTuple):
    baseline_name: str
    baseline: Timing
    ours: Timing


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start
