"""Records, a classifier, a checkpoint and a context set that release 0.3.1 wrote."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn

from vlmuq.data.context_set import ContextSet
from vlmuq.experiments.run import run
from vlmuq.experiments.runs.records import Records, _read
from vlmuq.function_space.classifier import Classifier
from vlmuq.function_space.methods import VlmFsEb
from vlmuq.function_space.prediction import sample_probabilities
from vlmuq.function_space.training import Protocol, Trainer

TESTS = Path(__file__).parent
RUN = {
    "dataset": "clothes.npz",
    "context": "context.npz",
    "methods": "vlm_fs_eb",
    "budget": "standard",
    "seeds": 1,
    "epochs": 2,
    "out_dir": "out",
    "device": "cpu",
}


@pytest.fixture
def clothes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(TESTS / "released" / "training", tmp_path / "copy"))
    return dict(np.load("clothes.npz"))


def test_records_trials_and_models_are_reused(clothes, monkeypatch):
    monkeypatch.setattr(Trainer, "run_epoch", Mock(side_effect=AssertionError("trained")))
    stored = [json.loads(path.read_text()) for path in Path("out/records").iterdir()]
    (old,) = (record for record in stored if record["setting"])
    report = run(**RUN)
    (record,) = report.records
    assert "1 of 1 runs" in report.reused and record.finished == old["finished"]
    assert [*map(list, record.measures)] == old["measures"] and record.details == old["details"]
    (rescored,) = run(**RUN, ood="corrupted1").records
    assert rescored.details["model"] == old["details"]["model"]


def test_they_are_not_taken_for_runs_with_other_defaults(clothes, monkeypatch):
    monkeypatch.setattr(Protocol.__init__, "__defaults__", (100, 10, 128, 1e-3, 4, False))
    report = run(**RUN)
    assert not report.reused and len(list(Path("out/models").iterdir())) == 2


def test_every_stored_record_is_found_under_its_name():
    folder = TESTS.parent / "figures"
    for path in (folder / "records").glob("*.json"):
        record = _read(path)
        assert (
            Records(folder)._path(record.setting, record.method, record.seed, record.inputs) == path
        )


def test_a_classifier_opens(clothes):
    model = Classifier.load(*Path("out/models").iterdir(), device="cpu")
    plain = sample_probabilities(model.network_, torch.from_numpy(clothes["test_images"][:4]), None)
    np.testing.assert_allclose(plain[0], np.load("probabilities.npy"), atol=1e-5)
    assert model.method.name == "vlm_fs_eb" and len(model.history_) == 2
    assert model.predict(clothes["test_images"][0]).shape == (1,)


def test_a_checkpoint_resumes_with_its_context_set(clothes):
    context = ContextSet.load("context.npz")
    assert context.provenance == {"generator": "inverted", "encoder": "none"}

    def fitted(checkpoint):
        torch.manual_seed(0)
        network = nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, 10))
        model = Classifier(VlmFsEb(context), network, protocol=Protocol(epochs=3), device="cpu")
        return model.fit(clothes["train_images"], clothes["train_labels"], checkpoint=checkpoint)

    resumed, straight = fitted("checkpoint.safetensors"), fitted(None)
    torch.testing.assert_close(resumed.network_.state_dict(), straight.network_.state_dict())
