"""InfoNCE curvature at d = 512: the closed form beside the per-sample formula."""

import json
import resource
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import Case
from vlmuq.data.storage import write_text
from vlmuq.encoders.cache import Features
from vlmuq.laplace.curvature import infonce_curvature
from vlmuq.laplace.factors import fit_factors

PAIRS, TIMED_ROWS, SCALE = 2048, 256, 100.0


def embeddings(n: int) -> tuple[Tensor, Tensor]:
    torch.manual_seed(0)
    source = torch.randn(n, 512)
    return source, 0.15 * source + torch.randn(n, 512)


def per_sample(source: Tensor, target: Tensor) -> Tensor:
    y, total = F.normalize(target), source.new_zeros(512, 512)
    for g in source:
        u = g / g.norm()
        p = (SCALE * y @ u).softmax(0)
        jacobian, mean = (torch.eye(512) - u.outer(u)) / g.norm(), y.T @ p
        total += SCALE**2 * jacobian @ ((y.T * p) @ y - mean.outer(mean)) @ jacobian
    return total


def baseline() -> float:
    """Every row costs the same, so an eighth of them is timed."""
    source, target = embeddings(PAIRS)
    per_sample(source[:4], target)
    start = time.perf_counter()
    slow = per_sample(source[:TIMED_ROWS], target)
    seconds = time.perf_counter() - start
    fast = infonce_curvature(source[:TIMED_ROWS], target, SCALE)
    assert (fast - slow).norm() < 1e-5 * slow.norm()
    return seconds * PAIRS / TIMED_ROWS


def ours() -> float:
    source, target = embeddings(PAIRS)
    infonce_curvature(source, target, SCALE)
    start = time.perf_counter()
    for _ in range(10):
        infonce_curvature(source, target, SCALE)
    return (time.perf_counter() - start) / 10


CASES = {"laplace_curvature": Case("per-sample formula, scaled from 256 rows", baseline, ours)}

if __name__ == "__main__":  # one block of the authors' size; there is no baseline that ends in time
    n = 32_768
    towers = [
        Features(g, torch.randn(n, k)) for g, k in zip(embeddings(n), (768, 512), strict=True)
    ]
    start = time.perf_counter()
    for source, target in (towers, towers[::-1]):
        fit_factors(source, target, [torch.arange(n)], source.activations.shape[1], SCALE)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in KiB
    found = {"pairs": n, "seconds": round(time.perf_counter() - start), "peak_gib": round(peak, 2)}
    print(found)
    write_text(
        Path(__file__).parents[1] / "figures" / "laplace_block.json", json.dumps(found) + "\n"
    )
