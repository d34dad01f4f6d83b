"""The audit and the planner, on made-up jobs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vlmuq.experiments.run import run
from vlmuq.triage.job import CANNOT_TELL, OPEN, Audit, Job, Limits, Look
from vlmuq.triage.plan import Outlook, plan

EDITS = ("obey", "easy", "errors", "skip", "cannot", "delete", "take back", "retry", "slip")


def edit(kind, job, wrong, rng):
    some = rng.random(len(wrong)) < 0.15
    rows = {
        "easy": job.accepted & ~wrong & some,
        "errors": job.accepted & wrong & some,
        "skip": job.asked & ~wrong,
    }.get(kind, job.asked)
    said = wrong.astype(int)
    if kind == "cannot":
        said[wrong] = CANNOT_TELL
    if kind == "slip":
        said[some & job.asked & (job.look == Look.FIRST) & job.freeze.drawn] = 1
    if kind == "delete":
        job.present &= ~(job.asked & wrong)
    elif kind == "take back":
        job.hear(np.flatnonzero((job.answer == 1) & job.present), OPEN)
    elif kind == "retry":
        job.freeze, job.distrust = None, 1.0
    else:
        job.hear(rows := np.flatnonzero(rows), said[rows])


def is_ever_false(edits, seed, n=600):
    rng = np.random.default_rng(seed)
    wrong, job = rng.permutation(n) < 0.105 * n, Job.start(n, 2, Limits(0.1), str(seed))
    outlook = Outlook(np.zeros(n, int), np.ones(n, int), np.full(n, 0.01), wrong & False, None)
    for kind in (*edits, "obey"):
        if (
            plan(job, outlook).kind == "guaranteed"
            and wrong[job.accepted].sum() > 0.1 * job.accepted.sum()
        ):
            return True
        edit(kind if job.freeze else "obey", job, wrong, rng)
    return False


@settings(max_examples=4)
@given(st.lists(st.lists(st.sampled_from(EDITS), min_size=3, max_size=6), min_size=60, max_size=60))
def test_no_sequence_of_edits_gives_too_many_false_guarantees(people):
    assert np.mean([is_ever_false(edits, seed) for seed, edits in enumerate(people)]) <= 0.065


@pytest.mark.parametrize("per_class", [False, True])
@pytest.mark.parametrize("claimed", [0.001, 0.03, 0.3])
@pytest.mark.parametrize("error", [0, 0.03, 0.06, 0.5])
def test_advice_is_possible_and_a_job_ends_within_twelve_hand_backs(error, claimed, per_class):
    rng, n = np.random.default_rng(0), 1500
    label = np.arange(n) % 3
    truth = np.where(rng.random(n) < error, (label + 1) % 3, label)
    outlook = Outlook(
        label,
        (label + 1) % 3,
        np.full(n, claimed),
        label < 0,
        lambda free, k: np.flatnonzero(free)[:k],
    )
    job, hand_backs = Job.start(n, 3, Limits(0.05, 0.04, per_class=per_class)), 0
    while (step := plan(job, outlook)).kind != "guaranteed" or step.looks:
        rows = np.flatnonzero(job.open & ~job.accepted if step.kind == "guaranteed" else job.asked)
        assert 0 < len(rows) <= step.looks <= job.open.sum() + (job.look == Look.ASKED_AGAIN).sum()
        job.hear(rows, truth[rows])
        assert (hand_backs := hand_backs + 1) <= 12
    assert plan(job, outlook) == step and not job.asked.any()


def test_a_bad_class_hides_in_an_overall_limit_but_not_in_a_limit_by_class():
    n = 3000
    label = (np.arange(n) < 150).astype(int)
    truth = np.where(np.arange(n) < 45, 0, label)
    outlook = Outlook(label, 1 - label, np.full(n, 0.01), label < 0, None)
    for per_class in (False, True):
        job = Job.start(n, 2, Limits(0.05, per_class=per_class))
        while plan(job, outlook).kind != "guaranteed":
            job.hear(rows := np.flatnonzero(job.asked), truth[rows])
        rare = job.accepted & (label == 1)
        assert ((truth != label)[rare].sum() <= 0.05 * rare.sum()) == per_class


def test_unknown_answers_are_bet_as_errors_and_not_subtracted():
    def bound(answer, look):
        job = Job.start(500, 2, Limits(0.05))
        freeze = job.freeze_labels(np.zeros(500, int))
        freeze.issued[0] = 100
        job.hear(np.flatnonzero(freeze.drawn), 0)
        job.hear(row := np.flatnonzero(freeze.position == 1), answer)
        job.look[row] = look
        return Audit(job, freeze).bounds()[0][0]

    settled = bound(1, Look.SETTLED)
    assert (
        bound(CANNOT_TELL, Look.FIRST)
        == bound(0, Look.ASKED_AGAIN)
        == bound(1, Look.FIRST)
        == settled + 1
    )
    assert bound(0, Look.FIRST) < settled < bound(OPEN, Look.FIRST) == 400


def test_all_the_freezes_of_a_job_share_one_confidence():
    job = Job.start(1, 2, Limits(0.05, confidence=0.9))
    assert sum(map(job.delta, range(1, 60))) == pytest.approx(0.1)


def test_the_simulation(tmp_path):
    report = run(study="guarantee", dataset="simulated", budget="quick", out_dir=tmp_path)
    found = {(r.method, m.metric, m.variant): m.value for r in report.records for m in r.measures}
    assert max(value for key, value in found.items() if key[1:] == ("broken", "")) <= 0.1
    assert found["slips", "reached", "error=0.01"] == 1
