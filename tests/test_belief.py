"""The belief, the front door, and the models that release 0.3.1 saved."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from people import COLOURS, NAMED, fill, patches
from PIL import Image
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from vlmuq import Belief, SecondOpinion, Triage, ZeroShotClassifier, load
from vlmuq.belief.batch import adapt
from vlmuq.belief.embedder import as_truth
from vlmuq.belief.posterior import Learner
from vlmuq.belief.sparse import Sparse
from vlmuq.belief.toy import toy_images
from vlmuq.experiments.run import run
from vlmuq.failure.cases import caption_cases, toy_cases
from vlmuq.failure.streams import Stream

RELEASED = Path(__file__).with_name("released")
ANSWERS = json.loads((RELEASED / "answers.json").read_bytes())
NAMES = sorted(COLOURS)
LABELS = NAMES * 12
IMAGES = patches(LABELS, 0)


@pytest.fixture
def encoder(tiny_clip, tiny_second):
    return str(tiny_clip)


def test_importing_vlmuq_loads_no_torch():
    code = "import sys, vlmuq; assert 'torch' not in sys.modules and 'Belief' in dir(vlmuq)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("kind", [Belief, Triage, SecondOpinion, ZeroShotClassifier])
def test_every_estimator_has_one_shape(kind, encoder, tmp_path):
    model = kind(NAMES, encoder=encoder)
    assert cross_val_predict(model, IMAGES, LABELS, cv=2).shape == (36,)
    by_fold = cross_val_predict(model, IMAGES, LABELS, cv=2, method="predict_proba")
    assert np.allclose(by_fold.sum(1), 1)
    if kind in (Belief, Triage):
        assert np.array(NAMES)[by_fold.argmax(1)].tolist() == LABELS

    fill(tmp_path / "set", LABELS, 0, in_class_folders=True)
    dataset, new = ImageFolder(tmp_path / "set", ToTensor()), patches(NAMES, 1)
    expected = clone(model).fit(IMAGES, LABELS).predict_proba(new)
    for given in (tmp_path / "set", dataset, DataLoader(dataset, 5, shuffle=True)):
        assert np.allclose(model.fit(given).predict_proba(new), expected, atol=2e-3)
    model.save(tmp_path / "model")
    loaded = load(tmp_path / "model", encoder=encoder)
    assert type(loaded) is kind
    assert np.allclose(
        loaded.predict_proba(Image.fromarray(new[1])), model.predict_proba(new)[1:2], atol=1e-4
    )


def test_a_belief_learns_from_whatever_there_is(encoder, tmp_path):
    belief = Belief(NAMES, encoder=encoder)
    assert belief.predict_proba(IMAGES).shape == (36, 3) and (belief.familiarity(IMAGES) == 1).all()
    belief.fit(IMAGES)
    assert np.allclose(
        belief.predict_proba(IMAGES[:1]), belief.predict_proba(IMAGES)[:1], atol=1e-4
    )
    chosen = belief.next_labels(IMAGES, 9)
    belief.partial_fit(IMAGES[chosen], np.array(LABELS)[chosen]).save(tmp_path / "belief")
    belief = load(tmp_path / "belief")
    more = belief.next_labels(IMAGES, 99)
    assert sorted([*chosen, *more]) == [*range(36)]
    belief.partial_fit(IMAGES[more], np.array(LABELS)[more])
    assert belief.predict(patches(NAMES, 1)).tolist() == NAMES
    assert (
        belief.classes_[belief.leave_one_out().argmax(1)] == np.array(LABELS)[[*chosen, *more]]
    ).all()


def test_labels_alone_name_the_classes_and_strangers_are_unfamiliar(encoder):
    labels = [*NAMED * 20, "", "?", "none of these"]
    belief = Belief(encoder=encoder).fit(patches([*NAMED * 21, "red"], 0), labels)
    assert sorted(belief.classes_) == sorted(NAMED) and len(belief.leave_one_out()) == 41
    assert (
        belief.familiarity(patches(["blue"] * 5, 1)).max()
        < 0.1
        < belief.familiarity(patches(NAMED * 5, 1)).mean()
    )
    assert Belief(encoder=encoder).fit(IMAGES, [5, 7, 9] * 12).predict(IMAGES[:3]).tolist() == [
        5,
        7,
        9,
    ]


def test_mistakes_are_named(encoder, tmp_path):
    (tmp_path / "text").write_text("no model")
    for mistake, cause in [
        (lambda: Belief(encoder=encoder).predict(IMAGES), "class names, or labels"),
        (lambda: Belief(encoder=encoder).fit(IMAGES[:2], ["a", "a"]), "at least two"),
        (lambda: Belief(NAMES[::-1], encoder=encoder).fit(IMAGES[:3], [0, 1, 2]), "sort the class"),
        (lambda: Belief(NAMES, encoder=encoder).fit(IMAGES[:1], ["reds"]), "Did you mean 'red'"),
        (lambda: Belief(NAMES, encoder=encoder).leave_one_out(), "fitted with labels"),
        (lambda: Belief([f"c{n}" for n in range(2001)]).fit(IMAGES), "limit is 2,000"),
        (lambda: load(tmp_path / "text"), "not a saved vlmuq model"),
    ]:
        with pytest.raises(ValueError, match=cause):
            mistake()


def test_the_triage_estimator_only_estimates(encoder):
    model = Triage(encoder=encoder).fit(patches(NAMED * 60, 0), NAMED * 60, random=[True] * 120)
    verdicts = model.review(patches([*NAMED * 15, "blue"], 1))
    assert (
        verdicts.finding.status == "estimated" and "0 of the 120 random" in verdicts.finding.message
    )
    assert (
        verdicts.finding.message.startswith("Estimated")
        and verdicts.review[-1] > verdicts.review[:-1].mean()
    )
    alone = model.review(patches(["blue"], 1))
    assert alone.finding.status == "estimated" and alone.review.all()
    assert model.review(patches(["blue"] * 30, 1)).finding.status == "shifted"
    shuffled = np.random.default_rng(0).permutation(NAMED * 60)
    assert model.fit(patches(NAMED * 60, 0), shuffled).review(patches(NAMED * 15, 1)).review.all()


@pytest.mark.parametrize("with_batch", [False, True])
@pytest.mark.parametrize("count", [1, 3, 30, 300])
@pytest.mark.parametrize("labelled_classes", [1, 5, 7])
def test_labels_never_do_harm(labelled_classes, count, with_batch):
    (pool, labels), (test, answers) = toy_images(2600, 8), toy_images(600, 8, seed=1)
    prior = adapt(test if with_batch else test.take(slice(1)))
    rows = (labels < labelled_classes).nonzero()[:count, 0]
    logits = Learner(pool.take(rows), as_truth(labels[rows], 8), prior).posterior.logits(test)
    before, after = ((z.argmax(1) == answers).float().mean() for z in (prior(test), logits))
    assert after > before - 0.02


def test_many_labels_and_copies_fit_in_landmarks(monkeypatch):
    monkeypatch.setattr("vlmuq.belief.sparse.LANDMARKS", 100)
    images, labels = toy_images(200)
    images, labels = images.joined(images), labels.repeat(2)
    learner = Learner(images, as_truth(labels, 6))
    assert isinstance(learner.process, Sparse)
    learner.add(images.take(slice(2)), as_truth(labels[:2], 6))
    assert learner.left_out().shape == (402, 6)
    test, answers = toy_images(500, seed=1)
    assert (learner.posterior.logits(test).argmax(1) == answers).float().mean() > 0.85


def test_a_small_batch_leaves_clip_alone():
    images = toy_images(19)[0]
    assert torch.equal(adapt(images)(images), images.names)


def test_models_of_release_0_3_answer_as_they_did(demo):
    train = demo.splits["train"]
    images = train.images[
        np.isin(np.array(demo.class_names)[train.labels], ["Sandal", "Sneaker", "Bag"])
    ][12:15]
    for name in ("triage", "zero_shot"):
        model = load(RELEASED / f"{name}.safetensors")
        assert np.allclose(model.predict_proba(images), ANSWERS[name], atol=1e-3)
        assert len(model.knowledge_.labelled) == 12 if name == "triage" else model.n_labels_ == 12


def test_failure_predictors_of_release_0_3_answer_as_they_did():
    pairs = toy_cases(40, d=8)
    for name, cases in {
        "second_opinion": toy_cases(5, d=8, seed=1),
        "captions": caption_cases(pairs.images, pairs.images + pairs.second, 8),
        "stream": toy_cases(5, d=8, seed=2),
    }.items():
        model = (Stream.load if name == "stream" else load)(RELEASED / f"{name}.safetensors")
        assert np.allclose(model.risk(cases)[:5], ANSWERS[name], atol=1e-3)


def test_the_studies(tmp_path, encoder):
    labels = np.where(np.arange(480) < 12, 2, np.arange(480) % 2)
    images = patches(np.array([*COLOURS])[labels], 0)
    np.savez(
        tmp_path / "colours.npz", test_images=images, test_labels=labels, class_names=[*COLOURS]
    )

    def measured(study, **more):
        report = run(
            study=study,
            dataset=tmp_path / "colours.npz",
            encoder=encoder,
            no_class="blue",
            out_dir=tmp_path,
            device="cpu",
            **more,
        )
        return {
            (r.method, m.metric, m.variant): m.value for r in report.records for m in r.measures
        }

    found = measured("triage", strays=True)
    assert all(
        60 < found[m, "looks", ""] < 300 and not found[m, "broken", ""]
        for m in ("triage", "review", "pac_labels", "fixed_audit")
    )
    found = measured("few_labels")
    assert min(value for key, value in found.items() if key[1:] == ("accuracy", "shots=16")) == 1
    found = measured("next_label", methods="belief,epig")
    assert found["belief", "errors", "labels=100"] == found["epig", "errors", "labels=100"] == 0
