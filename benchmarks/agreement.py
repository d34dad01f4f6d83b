"""How far the quicker precisions move the answers of float32, on development sets in $VLMUQ_DATA.
Where the processor lacks their instructions, the same rounded numbers are multiplied in float32."""

from functools import cache, partial
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.case import FIGURES, SUFFIX, store_row
from benchmarks.comparison import Sample, altered, clip, dino, samples
from vlmuq.encoders import vit
from vlmuq.encoders.images import VitEncoder
from vlmuq.encoders.precision import Activation, Precision, Product

ARITHMETIC = "simulated" if SUFFIX else "real"
PAIRS = [("float32", "float32"), ("float32", "int8"), ("bfloat16", "int8")]


class SimulatedProduct:
    def __init__(self, weight: Tensor, bias: Tensor, activation: Activation = "none") -> None:
        self.dtype = weight.dtype
        self.product = Product(weight.float(), bias.to(weight), activation)

    def __call__(self, x: Tensor) -> Tensor:
        return self.product(x.to(self.dtype)).to(self.dtype)


class SimulatedInt8Product:
    def __init__(self, weight: Tensor, steps: Tensor, bias: Tensor, activation: Activation) -> None:
        self.product = Product(weight * steps[:, None], bias, activation)

    def __call__(self, codes: Tensor, step: float, dtype: torch.dtype) -> Tensor:
        return self.product(codes.float().sub_(128).mul_(step)).to(dtype)


def simulated_matmul(a: Tensor, b: Tensor) -> Tensor:
    """Attention's products: torch's own bfloat16 ones are very slow without the instructions."""
    if a.dtype != torch.bfloat16 or ARITHMETIC == "real":
        return torch.matmul(a, b)
    return torch.matmul(a.float(), b.float()).to(a.dtype)


def in_precision(precision: Precision, network: vit.Network) -> vit.Vit:
    if ARITHMETIC == "real":
        return vit.Vit.of(network, precision, "cpu")
    stand_ins = {"Product": SimulatedProduct, "Int8Product": SimulatedInt8Product}
    with patch.multiple(vit, float_type=lambda _: torch.bfloat16, **stand_ins):
        return vit.Vit.of(network, precision, "cpu")


@cache
def encoder(place: int, precision: Precision) -> VitEncoder:
    exact, build = (clip, dino)[place](), partial(in_precision, precision)
    return exact if precision == "float32" else altered(exact, build, precision, ARITHMETIC)


def measure(sample: Sample) -> None:
    for pair in PAIRS:
        encoders = [encoder(*choice) for choice in enumerate(pair)]
        row = {"clip": pair[0], "dinov2": pair[1], **sample.zero_shot_scores(encoders[0])}
        row |= {"lead_error": sample.lead_error(encoders[0])}
        row |= sample.belief_scores(sample.belief(encoders))
        row |= {"arithmetic": "real" if pair == PAIRS[0] else ARITHMETIC}
        store_row(FIGURES / "agreement.csv", row, "dataset", "clip", "dinov2")


if __name__ == "__main__":
    with patch.object(Tensor, "__matmul__", simulated_matmul):
        for sample in samples(__doc__):
            measure(sample)
