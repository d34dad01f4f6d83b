"""Usage: python -m benchmarks [CASE ...], where a case may be a pattern such as 'encode_*'. Run it
on a quiet machine. The rows of the other cases are kept."""

import argparse
import statistics
from fnmatch import fnmatchcase

from benchmarks import (
    checking,
    commands,
    encoding,
    failure,
    interfaces,
    laplace,
    small_model,
    training,
)
from benchmarks.case import FIGURES, SUFFIX, Case, hardware, in_fresh_process, store_row
from vlmuq import __version__

CASES = {
    name: case
    for part in (training, encoding, laplace, failure, commands, checking, small_model, interfaces)
    for name, case in part.CASES.items()
}


def measure(name: str, case: Case) -> dict[str, str | float]:
    rounds = [
        [in_fresh_process(side) if case.apart else side() for side in (case.baseline, case.ours)]
        for _ in range(case.rounds)
    ]
    baseline, ours = map(statistics.median, zip(*rounds, strict=True))
    return {
        "case": name + SUFFIX,
        "baseline": case.baseline_name,
        "hardware": hardware(),
        "baseline_seconds": round(baseline, 5),
        "seconds": round(ours, 5),
        "ratio": round(baseline / ours, 2),
        "release": __version__,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    patterns = parser.parse_args().cases or ["*"]
    found = {pattern: [n for n in CASES if fnmatchcase(n, pattern)] for pattern in patterns}
    if unknown := [pattern for pattern, names in found.items() if not names]:
        parser.error(f"unknown cases: {', '.join(unknown)}")
    for name in dict.fromkeys(name for names in found.values() for name in names):
        store_row(FIGURES / "benchmarks.csv", measure(name, CASES[name]), "case")


if __name__ == "__main__":
    main()
