"""`vlmuq train` and `vlmuq predict`, and the study behind them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from people import COLOURS, NAMED, confirm, fill, patches, read, save
from torch import nn

from vlmuq import Belief, SecondOpinion, Triage, ZeroShotClassifier, load
from vlmuq.cli import main
from vlmuq.data.context_set import ContextSet
from vlmuq.experiments.run import run
from vlmuq.function_space.prior_mean import BeliefPenalty
from vlmuq.function_space.training import Trainer
from vlmuq.small_model.context import belief_context
from vlmuq.small_model.folder import train_folder
from vlmuq.small_model.lesson import Lesson, prepare_lesson
from vlmuq.small_model.predict import predict_folder
from vlmuq.small_model.teaching import train

LABELS = NAMED * 10
IMAGES, POOL = patches(LABELS, 0), patches([*COLOURS] * 12, 1)  # blue is of no class
QUICK = {"network": "compact", "image_size": 16, "epochs": 1}


@pytest.fixture(autouse=True)
def tiny_network(monkeypatch):
    def coarse(channels, n_classes):
        hidden = nn.Linear(channels, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, n_classes)
        return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), *hidden)

    monkeypatch.setattr("vlmuq.function_space.modern_networks._compact", coarse)


@pytest.fixture
def encoder(tiny_clip, tiny_second):
    return str(tiny_clip)


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill(tmp_path / "labelled", LABELS, 0, in_class_folders=True)
    return fill(tmp_path / "pool", [*COLOURS] * 12, 1)


def lesson_of(encoder, images=IMAGES, labels=LABELS, pool=POOL, **options):
    belief = Belief(encoder=encoder)
    return prepare_lesson(images, labels, pool, image_size=8, belief=belief, **options)[0]


def train_command(encoder, *words):
    return main(["train", *words, "--encoder", encoder, "--network=compact", "--image-size=16"])


def test_from_folders_to_a_table_that_doubts_strays(encoder, photos, capsys):
    for folder, cut in {"pool": 60, "labelled/red": 70}.items():  # the header is whole
        Path(folder, "broken.png").write_bytes(Path("pool/0.png").read_bytes()[:cut])
    assert train_command(encoder, "labelled", "--unlabelled=pool", "--epochs=60") == 0
    assert "Held-out accuracy: 100.0%, where the belief has 100.0%" in capsys.readouterr().out
    assert main(["predict", "model.safetensors", "pool", "-o", "out.csv"]) == 0
    rows = {row["path"]: row for row in read("out.csv")}
    assert rows.pop("broken.png")["note"].startswith("unreadable")
    known, strays = ([r for p, r in rows.items() if (photos[p] in NAMED) == k] for k in (1, 0))
    assert all(row["label"].lstrip("'") == photos[row["path"]] for row in known)
    assert not any(row["label"].startswith("=") for row in rows.values())
    assert max(float(r["doubt"]) for r in known) < min(float(r["doubt"]) for r in strays)
    assert {row["review"] for row in strays} == {"true"}
    (alone,) = predict_folder(load("model.safetensors"), "pool/3.png").answers
    assert alone.doubt == pytest.approx(float(rows["3.png"]["doubt"]), abs=1e-4)


def test_onnx_agrees_with_torch(encoder, photos):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = train_folder("labelled", onnx="model.onnx", encoder=encoder, **QUICK).model
    session = onnxruntime.InferenceSession("model.onnx")
    images = np.random.default_rng(0).integers(256, size=(5, 16, 16, 3), dtype=np.uint8)
    probabilities, doubt = session.run(None, {"images": images})
    assert probabilities == pytest.approx(model.predict_proba(images), abs=1e-5)
    assert doubt == pytest.approx(model.doubt(images), abs=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == sorted(NAMED)
    assert b"site-packages" not in Path("model.onnx").read_bytes()


def test_a_killed_run_resumes_to_the_same_model(encoder, monkeypatch):
    def trained():
        options = QUICK | {"epochs": 40, "belief": Belief(encoder=encoder)}
        return train(IMAGES, LABELS, POOL, **options).model.predict_proba(POOL)

    whole, run_epoch, epochs = trained(), Trainer.run_epoch, []

    def killed_once(self, number):
        epochs.append(number)
        if epochs == [0, 1]:
            raise KeyboardInterrupt
        return run_epoch(self, number)

    monkeypatch.setattr(Trainer, "run_epoch", killed_once)
    with pytest.raises(KeyboardInterrupt):
        trained()
    assert (trained() == whole).all()
    assert epochs == [0, 1, 1]


def test_no_held_out_image_or_copy_of_one_is_trained_on(encoder, tmp_path):
    lesson = lesson_of(encoder, pool=np.concatenate([POOL, IMAGES]))
    lesson.save(tmp_path / "lesson")
    lesson = Lesson.load(tmp_path / "lesson")
    taught = {image.tobytes() for image in (*lesson.images, *lesson.context.images)}
    assert (len(lesson.held), len(lesson.checks)) == (4, 7)
    assert not taught & {image.tobytes() for image in lesson.checks}


def test_labels_are_read_as_typed_and_in_any_order(encoder):
    typed = [*(f" {name.upper()}" if i < 4 else name for i, name in enumerate(LABELS)), "none", "?"]
    images = np.concatenate([IMAGES, patches(NAMED, 2)])
    lesson, backwards = (
        lesson_of(encoder, images, typed),
        lesson_of(encoder, images[::-1], typed[::-1]),
    )
    assert lesson.classes == sorted(NAMED)
    assert (lesson.context.images[0] == images[-2]).all() and lesson.context.familiarity[0] == 0
    assert (lesson.context.images == backwards.context.images).all()
    numbered = lesson_of(encoder, labels=[10, 2] * 10, pool=None)
    assert (numbered.classes, numbered.belief_accuracy) == ([2, 10], 1)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["red"] * 20, "two classes or more"),
        (LABELS[:6] + [""] * 14, "need at least 10 labelled images, and there are 6"),
        (None, "needs labels"),
    ],
)
def test_too_few_labels_get_a_message(encoder, labels, message):
    with pytest.raises(ValueError, match=message):
        lesson_of(encoder, labels=labels)


def test_of_a_sheet_only_a_persons_answers_are_labels(encoder, photos, capsys):
    assert main(["triage", "pool", "--classes", ",".join(COLOURS), "--encoder", encoder]) == 0
    assert train_command(encoder, "triage.csv", "--folder=pool") == 2
    assert "only a person's answers count" in capsys.readouterr().err
    rows = sorted(read("triage.csv"), key=lambda row: int(Path(row["path"]).stem))
    confirm(rows[:15], photos)
    save(rows, "triage.csv", ";")
    summary = train_folder("triage.csv", folder="pool", encoder=encoder, **QUICK).summary
    assert "from 12 labelled images and 19 unlabelled" in summary[1]


def test_a_test_split_is_left_alone_and_validation_is_held_out(encoder, photos):
    for seed, (split, n) in enumerate({"train": 10, "val": 3, "test": 4}.items()):
        fill(Path("set", split), NAMED * n, seed + 5, in_class_folders=True)
    summary = train_folder("set", unlabelled="set", encoder=encoder, **QUICK).summary
    assert "With 6 held-out" in summary[0]
    assert "from 20 labelled images and 0 unlabelled" in summary[1]


def test_no_file_of_the_users_is_overwritten(encoder, photos, capsys):
    Belief(NAMED, encoder=encoder).save("belief.safetensors")
    Path("labels.csv").write_text("path,label\n0.png,red\n")
    assert train_command(encoder, "labelled", "-o", "belief.safetensors") == 2
    assert train_command(encoder, "labelled", "--onnx", "labels.csv") == 2
    assert main(["predict", "belief.safetensors", "pool", "-o", "labels.csv"]) == 2
    assert main(["predict", "labels.csv", "pool"]) == 2
    assert Path("labels.csv").read_text() == "path,label\n0.png,red\n"
    assert main(["predict", "belief.safetensors", "pool"]) == 0
    save([row | {"mine": "x"} for row in read("predictions.csv")], "predictions.csv")
    assert main(["predict", "belief.safetensors", "pool"]) == 0
    assert read("predictions.csv.1.bak")[0]["mine"] == "x"


@pytest.mark.parametrize("kind", [Belief, Triage, SecondOpinion, ZeroShotClassifier])
def test_predict_takes_every_saved_model(kind, encoder, photos):
    kind(NAMED, encoder=encoder).fit("labelled").save("model.safetensors")
    answers = predict_folder(model := load("model.safetensors", encoder=encoder), "pool").answers
    assert all(a.label in NAMED and 0 <= a.probability <= 1 for a in answers)
    if kind is not SecondOpinion:
        assert [a.label for a in answers] == model.predict("pool").tolist()
    if kind in (Belief, Triage):
        assert all(a.review for a in answers if photos[a.path] == "blue")


def test_predict_takes_a_classifier_of_release_0_3(photos):
    stored = next((Path(__file__).with_name("released") / "training/out/models").iterdir())
    model = load(shutil.copy(stored, "old.safetensors"))
    assert all(a.review == (a.probability <= 0.95) for a in predict_folder(model, "pool").answers)


def test_the_penalty_teaches_a_loop_of_ones_own(encoder, tmp_path):
    belief = Belief(NAMED, encoder=encoder).fit(IMAGES, LABELS)
    belief_context(belief, POOL).save(tmp_path / "context.npz")
    penalty = BeliefPenalty(ContextSet.load(tmp_path / "context.npz"))
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))
    optimiser = torch.optim.Adam(network.parameters(), 0.1)
    for _ in range(60):
        images, rows = penalty.draw()
        optimiser.zero_grad()
        penalty(network(images), rows).backward()
        optimiser.step()
    guesses = network(torch.tensor(IMAGES).permute(0, 3, 1, 2) / 255).argmax(1)
    assert [sorted(NAMED)[guess] for guess in guesses] == LABELS


def test_every_arm_of_the_study_runs(tiny, tiny_second):
    options = {k: v for k, v in tiny.items() if k != "context_size"}
    report = run(study="belief", labels=50, general=tiny["ood"], **options | {"epochs": 1})
    scores = {r.method: {m[:2]: m.value for m in r.measures} for r in report.records}
    assert len(scores) == 10
    assert scores["belief"]["auroc", "inverted"] == scores["belief"]["auroc_energy", "inverted"]
    assert scores["ensemble"]["auroc", "inverted"] >= scores["ensemble"]["auroc_msp", "inverted"]
    assert len({found["nll", ""] for found in scores.values()}) == 10
