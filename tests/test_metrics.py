import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from vlmuq.stats.metrics import accuracy, aurc, auroc, ece, fpr95, nll, reliability

cases = st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=1, max_size=4)


@given(cases)
def test_rank_metrics_with_ties(pairs):
    risk, bad = map(np.array, zip(*pairs, (1, True), (2, False), strict=True))
    assert auroc(1000 + risk, bad) == pytest.approx(roc_auc_score(bad, risk))
    orders = [
        list(o)
        for o in itertools.permutations(range(len(risk)))
        if (np.diff(risk[list(o)]) >= 0).all()
    ]
    by_order = [np.mean(bad[order].cumsum() / np.arange(1, len(bad) + 1)) for order in orders]
    assert aurc(risk, bad) == pytest.approx(np.mean(by_order))


@pytest.mark.parametrize("positive", ["good", "bad"])
def test_fpr95_of_perfect_useless_and_reversed_scores(positive):
    bad = np.arange(40) >= 20
    found = [fpr95(risk, bad, positive) for risk in (np.arange(40), np.zeros(40), -np.arange(40))]
    assert found == pytest.approx([0, 0.95, 1])


def test_full_confidence_joins_the_last_bin():
    probabilities = np.float32([[1, 0], [0.96, 0.04]])
    assert reliability(probabilities, [1, 0]).share == [1]
    assert ece(probabilities, [1, 0]) == pytest.approx(0.48)
    assert np.isfinite(nll(probabilities, [1, 0]))


def test_column_labels_do_not_broadcast():
    assert accuracy(np.eye(3), [[0], [1], [2]]) == 1


@pytest.mark.parametrize(
    ("metric", "arguments", "cause"),
    [
        (nll, ([[2.0, -1.0]], [0]), "logits"),
        (ece, ([[np.nan, 1.0]], [0]), "NaN"),
        (accuracy, ([[0.5, 0.5]], [2]), "from 0 to 1"),
        (accuracy, (np.zeros((0, 2)), []), "shapes"),
        (auroc, ([1, 2], [True, True]), "both good and bad"),
        (aurc, ([1, np.nan], [True, False]), "NaN"),
    ],
)
def test_bad_input(metric, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        metric(*arguments)
