import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from vlmuq.data.captions import read_captioned
from vlmuq.experiments.run import run
from vlmuq.experiments.studies import failure_methods
from vlmuq.experiments.studies.failure_methods import Probe
from vlmuq.failure.cases import Cases, caption_cases, toy_cases
from vlmuq.failure.evidence_gate import EvidenceGate
from vlmuq.failure.heads import Effort
from vlmuq.failure.learnt_baselines import ProbVlm, Vilu
from vlmuq.failure.rel_u import RelU
from vlmuq.failure.scores import Doctor, Entropy, Mcm, ScaledMcm
from vlmuq.failure.second_opinion import SecondOpinion
from vlmuq.failure.streams import Stream, risk_offline
from vlmuq.stats.metrics import auroc

BRIEF = Effort((1e-3,), steps=40)
CLOSED_FORM = [Mcm, ScaledMcm, Entropy, Doctor, RelU, SecondOpinion]
LEARNT = [Vilu, ProbVlm, EvidenceGate]
TRAIN, TEST = toy_cases(1500), toy_cases(3000, seed=1)


def made(kind):
    return kind(effort=BRIEF) if kind in LEARNT else kind()


@pytest.fixture(scope="module")
def gate():
    return EvidenceGate(effort=Effort((1e-3,), steps=400)).fit(TRAIN.without_second())


@pytest.mark.parametrize("kind", CLOSED_FORM + LEARNT)
def test_a_score_depends_on_neither_order_nor_batch(kind):
    predictor, few = made(kind).fit(TRAIN.take(slice(400))), TEST.take(slice(20))
    singly = [predictor.risk(few.take(slice(i, i + 1)))[0] for i in range(20)]
    np.testing.assert_allclose(predictor.risk(few), singly, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("kind", CLOSED_FORM + LEARNT)
def test_few_samples_and_missing_classes_give_finite_scores(kind):
    wide = toy_cases(150, d=256)
    keep = wide.labels > 1
    keep[(wide.labels == 1).nonzero()[0]] = True  # class 0 has no example, and class 1 has one
    risk = made(kind).fit(wide.take(keep)).risk(toy_cases(200, d=256, seed=1))
    assert np.isfinite(risk).all() and np.ptp(risk) > 0


@pytest.mark.parametrize("kind", CLOSED_FORM + LEARNT)
def test_training_without_errors(kind):
    right = TRAIN.take(~TRAIN.wrong)
    if kind in LEARNT:
        with pytest.raises(ValueError, match="at least six wrong"):
            made(kind).fit(right)
    else:
        assert auroc(kind().fit(right).risk(TEST), TEST.wrong) > 0.6


@pytest.mark.parametrize(("batch_size", "confidence"), [(1, 0.9), (32, 0)])
@pytest.mark.parametrize("stream", ["sorted", "one class", "half outliers"])
def test_untidy_streams_do_no_harm(gate, stream, batch_size, confidence):
    cases = {
        "sorted": TEST.take(TEST.labels.argsort(stable=True)),
        "one class": TEST.take(TEST.labels == TEST.labels[TEST.wrong].mode().values),
        "half outliers": TEST,
    }[stream]
    counted = np.ones(len(cases), bool)
    if stream == "half outliers":
        counted[::2], images = False, cases.images.clone()
        images[::2] = 1 + 0.3 * torch.randn(1500, 32, generator=torch.Generator().manual_seed(0))
        cases = Cases(images, cases.texts, cases.truth, scale=cases.scale)
    static, *adapted = (
        auroc(risk[counted], cases.wrong.numpy()[counted])
        for risk in (
            gate.risk(cases),
            Stream(gate, batch_size, confidence=confidence).risk(cases),
            risk_offline(gate, cases),
        )
    )
    assert min(adapted) > static - 0.01


def test_a_stream_does_not_depend_on_how_it_is_cut(gate):
    cases, stream = TEST.take(slice(100)), Stream(gate)
    pieces = [
        stream.risk(cases.take(slice(a, b))) for a, b in [(0, 1), (1, 40), (40, 40), (40, 100)]
    ]
    np.testing.assert_allclose(np.concatenate(pieces), Stream(gate).risk(cases), atol=1e-6)
    assert not torch.equal(stream.mixture.means, gate.mixture_.means)


def captions(n, seed):
    draws = torch.Generator().manual_seed(seed)
    meaning, noise = torch.randn(2, n, 16, generator=draws)
    return caption_cases(meaning + 0.5 * meaning.roll(1, 1) + 0.5 * noise, meaning, 100, scale=20)


@pytest.mark.parametrize(("train", "test"), [(TRAIN, TEST), (captions(1000, 0), captions(1000, 1))])
def test_the_second_opinion_beats_mcm_and_reloads(train, test, tmp_path):
    (model := SecondOpinion().fit(train)).save(tmp_path / "model")
    risk = SecondOpinion.load(tmp_path / "model").risk(test)
    np.testing.assert_allclose(risk, model.risk(test), rtol=1e-9)
    assert auroc(risk, test.wrong) > auroc(Mcm().risk(test), test.wrong)
    assert abs(risk.mean() - test.wrong.float().mean()) < 0.04


def test_a_class_without_labels_keeps_clips_odds():
    risk, named = (
        SecondOpinion().fit(TRAIN.take(TRAIN.labels > 0)).risk(TEST),
        TEST.guess.numpy() == 0,
    )
    np.testing.assert_allclose(risk[named], Mcm().risk(TEST)[named], atol=1e-9)


def test_other_prompts_or_encoders_are_refused():
    model = SecondOpinion().fit(TRAIN.take(slice(100)))
    with pytest.raises(ValueError, match="same encoders"):
        model.risk(TEST.without_second())
    with pytest.raises(ValueError, match="another order"):
        model.risk(Cases(TEST.images, TEST.texts.flip(0), second=TEST.second))
    with pytest.raises(ValueError, match="finite"):
        Cases(TEST.images * torch.nan, TEST.texts)


@pytest.fixture
def study(tmp_path, tiny_clip, tiny_second, demo, monkeypatch):
    for name in ("EvidenceGate", "Vilu", "ProbVlm"):
        kind = getattr(failure_methods, name)
        fit = kind.fit
        monkeypatch.setattr(
            kind,
            "fit",
            lambda self, cases, fit=fit: (
                setattr(self, "effort", BRIEF._replace(jitter=0)) or fit(self, cases)
            ),
        )
    parts = {s: demo.splits[s].take(demo.splits[s].labels < 3).take(slice(90)) for s in demo.splits}
    arrays = {f"{s}_{k}": getattr(p, k) for s, p in parts.items() for k in ("images", "labels")}
    np.savez(tmp_path / "clothes.npz", **arrays, class_names=demo.class_names[:3])
    return {
        "study": "failure",
        "dataset": tmp_path / "clothes.npz",
        "encoder": str(tiny_clip),
        "out_dir": tmp_path / "out",
        "device": "cpu",
        "seeds": 1,
    }


@pytest.mark.parametrize(
    ("scenario", "row"),
    [
        ("standard", "second_opinion_dino"),
        ("shift", "auroc, shift=sketch"),
        ("adaptation", "auroc, stream=half_demo_mnist"),
        ("multi_label", "Constructed"),
        ("ood", "auroc_outliers_by_density vs demo_mnist"),
        ("ablation", "fpr95, step=e_updates"),
        ("share", "Not scored, vilu labels=4"),
        ("components", "auroc, components=12"),
    ],
)
def test_every_scenario_runs(study, scenario, row):
    ood = "demo_mnist" if scenario in ("ood", "adaptation") else None
    report = run(**study, scenario=scenario, ood=ood, budget="standard")
    assert row in report.table and "not run" not in report.table
    assert pd.read_csv(study["out_dir"] / "results.csv")["value"].between(0, 1).all()


def test_captions_are_cross_fitted_or_split(study, demo, tmp_path):
    (folder := tmp_path / "pairs").mkdir()
    for index, image in enumerate(demo.splits["test"].images[:60]):
        Image.fromarray(image[..., 0]).save(folder / f"{index}.png")
    rows = "".join(f"{i}.png;garment {i % 4}\n{i}.png;later\n" for i in range(60))
    (folder / "captions.csv").write_text(f"Image;Caption\n{rows}")
    report = run(**study | {"dataset": folder}, methods="mcm,dda_adapt,second_opinion")
    assert "48 captions from the other four of five folds" in report.table
    with pytest.raises(ValueError, match="Image-caption data has the scenarios"):
        run(**study | {"dataset": folder}, scenario="shift")
    (folder / "splits.csv").write_text(
        "image,split\n" + "".join(f"{i}.png,{'Test' if i < 9 else 'train'}\n" for i in range(60))
    )
    data = read_captioned(folder, "pairs")
    assert len(data.splits["test"]) == 9 and "later" not in data.class_names


def test_captions_in_blocks_give_the_dense_logits():
    images, captions = torch.randn(2, 2500, 8, generator=torch.Generator().manual_seed(0))
    cases = caption_cases(images, captions, batch=300)
    dense = 100 * cases.images.double() @ cases.texts.double().T
    torch.testing.assert_close(cases.logits, dense.gather(1, cases.offered))
    weights = cases.probabilities.float()
    mixed = (weights[..., None] * cases.texts[cases.offered]).sum(1)
    torch.testing.assert_close(cases.mean_text(weights), mixed)
    assert cases.take(slice(0)).logits.shape == (0, 300)


@pytest.mark.parametrize("kind", [Vilu, EvidenceGate, Probe])
def test_a_rival_reads_the_second_encoder_only_if_it_was_fitted_with_it(kind):
    train, test = TRAIN.take(slice(300)), TEST.take(slice(50))
    scrambled = test.with_views([test.images, test.second.flip(0)])
    both, alone = (made(kind).fit(cases) for cases in (train, train.without_second()))
    assert not np.allclose(both.risk(test), both.risk(scrambled))
    np.testing.assert_allclose(alone.risk(scrambled), alone.risk(test.without_second()), atol=1e-6)
    with pytest.raises(ValueError, match="same encoders"):
        both.risk(test.without_second())


def test_another_second_encoder_is_a_variant_that_names_it(study):
    larger = study | {"second": "facebook/dinov2-base"}
    run(**larger, methods="probe_dino,second_opinion_dino")
    variants = pd.read_csv(study["out_dir"] / "results.csv")["variant"]
    assert variants.str.contains("second=facebook/dinov2-base").all()
    with pytest.raises(ValueError, match="end in _dino"):
        run(**larger, methods="mcm")


def test_a_stream_saved_in_the_middle_of_a_batch_goes_on_as_it_would_have(gate, tmp_path):
    (stream := Stream(gate)).risk(TEST.take(slice(50)))
    stream.save(tmp_path / "stream")
    more = TEST.take(slice(50, 200))
    np.testing.assert_array_equal(Stream.load(tmp_path / "stream").risk(more), stream.risk(more))


def test_labels_can_be_kept_to_the_first_images(study):
    (record,) = run(**study, methods="ts_mcm", first=40).records
    assert record.details["labels"] == 40 and record.setting.variant.endswith("first=40")


def test_a_stream_learns_only_where_clip_is_sure_and_the_mixture_agrees(gate):
    sure = TEST.probabilities.amax(1) >= 0.9
    agreed = gate.mixture_.discriminants(gate.seen(TEST)).argmax(1) == TEST.guess
    assert (sure & ~agreed).any()
    for rows, learns in ((~(sure & agreed), False), (sure & agreed, True)):
        (stream := Stream(gate, batch_size=8)).risk(TEST.take(rows))
        assert torch.equal(stream.mixture.means, gate.mixture_.means) != learns
