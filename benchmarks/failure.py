"""The second opinion, the mixture's EM and a stream, on synthetic embeddings of CLIP's size."""

import time
import warnings

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.case import Case, seconds
from vlmuq.failure.cases import Cases
from vlmuq.failure.evidence_gate import EvidenceGate
from vlmuq.failure.heads import Effort
from vlmuq.failure.learnt_baselines import Vilu
from vlmuq.failure.mixture import Mixture, Moments, expectation_maximisation
from vlmuq.failure.second_opinion import SecondOpinion
from vlmuq.failure.streams import Stream

CLASSES, PASSES, STREAMED = 100, 3, 3200


def cases(n: int) -> Cases:
    torch.manual_seed(0)
    labels = torch.arange(n) % CLASSES
    centres, second = torch.randn(CLASSES, 512), torch.randn(CLASSES, 768)
    images = centres[labels] + 4 * torch.randn(n, 512)
    texts = centres + 1.5 * torch.randn_like(centres)
    return Cases(images, texts, labels, second[labels] + 6 * torch.randn(n, 768))


def vilu_fit() -> float:
    labelled = cases(10_000)
    return seconds(lambda: Vilu().fit(labelled.without_second()))


def second_opinion_fit() -> float:
    labelled = cases(10_000)
    return seconds(lambda: SecondOpinion().fit(labelled))


def started() -> tuple[Cases, Mixture]:
    data = cases(2000)
    return data, Mixture(Moments.of(data.images, F.one_hot(data.labels)), len(data))


def sklearn_em() -> float:
    from sklearn.mixture import GaussianMixture

    data, start = started()
    model = GaussianMixture(
        CLASSES,
        covariance_type="tied",
        max_iter=PASSES,
        tol=0,
        init_params="random_from_data",
        weights_init=np.full(CLASSES, 1 / CLASSES),
        means_init=start.means.numpy(),
        precisions_init=np.linalg.inv(start.covariance.numpy()),
    )
    with warnings.catch_warnings(action="ignore"):  # it is stopped before it converges
        return seconds(lambda: model.fit(data.images.double().numpy()))


def our_em() -> float:
    data, start = started()
    return seconds(
        lambda: expectation_maximisation(start, data.images, passes=PASSES).discriminants(
            data.images
        )  # scikit-learn ends with an E step too
    )


def one_at_a_time(refresh_every: int, count: int) -> float:
    data = cases(STREAMED).without_second()
    gate = EvidenceGate(blend=(0.1, 1), effort=Effort((1e-3,), steps=40, jitter=0)).fit(data)
    stream, start = Stream(gate, refresh_every, confidence=0), time.perf_counter()
    for row in range(count):
        stream.risk(Cases(data.images[row : row + 1], data.texts))
    return (time.perf_counter() - start) / count * 1000


def refreshing_always() -> float:
    return one_at_a_time(1, 200)


def our_stream() -> float:
    return one_at_a_time(32, STREAMED)


CASES = {
    "second_opinion_fit": Case(
        "our ViLU, same 10,000 labels", vilu_fit, second_opinion_fit, rounds=1
    ),
    "mixture_em": Case("scikit-learn, tied GaussianMixture", sklearn_em, our_em),
    "stream_1000_singly": Case("refactorising at every image", refreshing_always, our_stream),
}
