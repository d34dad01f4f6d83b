"""The shape of a benchmark."""

from collections.abc import Callable
from typing import NamedTuple

# Sets the work up, warms it, and returns the seconds that one unit of it takes.
Timing = Callable[[], float]


class Case(NamedTuple):
    baseline_name: str
    baseline: Timing
    ours: Timing
