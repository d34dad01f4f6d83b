"""Ways to encode with fewer operations, for processors that have no quicker precision: what each
saves, and what it costs on development sets in $VLMUQ_DATA."""

import time
from functools import cache, partial

from torch import Tensor

from benchmarks.case import FIGURES, hardware, store_row
from benchmarks.comparison import Sample, altered, clip, dino, samples
from benchmarks.merging import MergingVit
from vlmuq.data.images import read_image
from vlmuq.data.memory import reusing_memory
from vlmuq.encoders.images import VitEncoder
from vlmuq.encoders.vit import Network

# Tokens that each block takes away. Merging in the first blocks moved the embeddings most.
CLIP_COUNTS = [0, 0, 0, 0, 12, 10, 8, 5, 3, 2, 0, 0]
DINO_COUNTS = [0, 0, 0, 64, 48, 32, 24, 16, 8, 8, 0, 0]
TIMED = 16


def merging(counts: list[int], network: Network) -> MergingVit:
    vit = MergingVit.of(network, "float32", "cpu")
    vit.counts = counts
    return vit


@cache
def ways() -> dict[str, list[VitEncoder]]:
    first, second, small = clip(), dino(), dino(140)
    merged_first, merged_second = (
        altered(encoder, partial(merging, counts), counts)
        for encoder, counts in ((clip(), CLIP_COUNTS), (dino(), DINO_COUNTS))
    )
    return {
        "the default": [first, second],
        "CLIP alone": [first],
        "DINOv2 at 140 pixels": [first, small],
        "DINOv2's tokens merged": [first, merged_second],
        "CLIP's tokens merged": [merged_first, second],
        "CLIP's tokens merged, DINOv2 at 140 pixels": [merged_first, small],
    }


@cache
def processor_seconds(encoder: VitEncoder, sample: Sample) -> float:
    views = [encoder.views(read_image(image), False) for image in sample.images[:TIMED]]
    with reusing_memory():
        encoder.encode_views(views[:1])
        start = time.process_time()
        encoder.encode_views(views)
        return (time.process_time() - start) / len(views)


def measure(sample: Sample, timed: Sample) -> None:
    def store(way: str, first: VitEncoder, belief: Tensor, cost: float) -> None:
        row = {"way": way, **sample.zero_shot_scores(first), **sample.belief_scores(belief)}
        row |= {"processor_seconds": round(cost, 3), "hardware": hardware()}
        store_row(FIGURES / "less_work.csv", row, "dataset", "way")

    beliefs = {way: sample.belief(encoders) for way, encoders in ways().items()}
    costs = {way: sum(processor_seconds(e, timed) for e in ways()[way]) for way in beliefs}
    for way, belief in beliefs.items():
        store(way, ways()[way][0], belief, costs[way])
    alone, both = beliefs["CLIP alone"], beliefs["the default"]
    confidence = alone.amax(2, keepdim=True)
    mixed = alone.where(confidence > confidence.median(), both)
    cost = (costs["CLIP alone"] + costs["the default"]) / 2
    store("DINOv2 for the doubtful half", sample.clip, mixed, cost)


if __name__ == "__main__":
    timed = None  # the cost is the same on any set
    for sample in samples(__doc__):
        measure(sample, timed := timed or sample)
