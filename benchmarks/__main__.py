"""Usage: python -m benchmarks [CASE ...]. Run it on a quiet machine."""

import argparse
import platform
import statistics
from pathlib import Path

import pandas as pd
import torch

from benchmarks import commands, encoding, failure, interfaces, laplace, training
from benchmarks.case import Case, in_fresh_process
from vlmuq.data.storage import write_text

CASES = {
    name: case
    for part in (training, encoding, laplace, failure, commands, interfaces)
    for name, case in part.CASES.items()
}
RESULTS = Path(__file__).parents[1] / "figures" / "benchmarks.csv"


def measure(name: str, case: Case) -> dict[str, str | float]:
    rounds = [
        [in_fresh_process(side) if case.apart else side() for side in (case.baseline, case.ours)]
        for _ in range(case.rounds)
    ]
    baseline, ours = map(statistics.median, zip(*rounds, strict=True))
    capability, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return {
        "case": name,
        "baseline": case.baseline_name,
        "hardware": f"{processor} {capability}, {threads} threads",
        "baseline_seconds": round(baseline, 5),
        "seconds": round(ours, 5),
        "ratio": round(baseline / ours, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    rows = (
        {row["case"]: row for row in pd.read_csv(RESULTS).to_dict("records")}
        if RESULTS.exists()
        else {}
    )
    for name in names:
        rows[name] = measure(name, CASES[name])
        print(*rows[name].values(), sep=" | ", flush=True)
        table = pd.DataFrame(rows[case] for case in CASES if case in rows)
        write_text(RESULTS, table.to_csv(index=False, lineterminator="\n"))


if __name__ == "__main__":
    main()
