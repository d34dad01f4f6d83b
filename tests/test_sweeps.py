"""The baselines, the ablation, and jobs in other processes and on Slurm."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.colors import to_hex
from sklearn.metrics import roc_auc_score

from vlmuq.data import devices
from vlmuq.data.corruptions import KINDS, corrupt
from vlmuq.experiments.run import run
from vlmuq.experiments.runs import jobs
from vlmuq.experiments.runs.parameters import parse
from vlmuq.experiments.studies.ablation import AblationStudy
from vlmuq.experiments.training.report import by_corruption, figures, notes
from vlmuq.function_space.classifier import Classifier
from vlmuq.function_space.gfsvi import Gfsvi
from vlmuq.function_space.mean_field import FsEb, Mfvi
from vlmuq.function_space.training import DivergedError, Protocol, Trainer
from vlmuq.stats.plots import COLOURS


@pytest.mark.parametrize("fast", [False, True])
@pytest.mark.parametrize("name", ["mfvi", "fs_eb", "gfsvi"])
def test_a_baseline_learns_resumes_and_reloads(name, fast, context, demo, tmp_path):
    method = {"mfvi": Mfvi(), "fs_eb": FsEb(context), "gfsvi": Gfsvi(context_batch=4)}[name]
    train = (
        demo.splits["train"].take(demo.splits["train"].labels < 2).take(slice(200)).resized(8, 1)
    )

    def fitted(epochs, checkpoint=None):
        model = Classifier(
            method, protocol=Protocol(epochs, batch_size=32, learning_rate=0.003, fast=fast)
        )
        return model.fit(train.images, train.labels, checkpoint=checkpoint)

    fitted(1, tmp_path / "checkpoint")
    fitted(3, tmp_path / "checkpoint").save(tmp_path / "model")
    samples = Classifier.load(tmp_path / "model").sample_proba(train.images)
    torch.testing.assert_close(samples, fitted(3).sample_proba(train.images))
    assert (samples.mean(0).argmax(1).numpy() == train.labels).mean() > 0.85
    assert not torch.equal(samples[0], samples[1])


def test_all_six_methods_make_three_tables(tiny):
    report = run(
        **tiny | {"ood": "corrupted2", "epochs": 1},
        methods="vlm_fs_eb,fs_eb,gfsvi,dropout,mfvi,map",
        seeds=2,
    )
    assert "auroc_msp vs corrupted2" in report.table and "in place of MNIST-C" in report.table
    assert "not run" not in report.table and "| **" in report.table
    files = {path.suffix: path.read_text() for path in report.files if path.stem == "table"}
    assert r"\textbf{" in files[".tex"] and r"vlm\_fs\_eb" in files[".tex"]
    assert len(files[".csv"].splitlines()) == 1 + 6 * 7


def test_the_arms_of_the_ablation_differ(tiny, demo):
    np.savez(tiny["dataset"], **np.load(tiny["dataset"]), class_names=demo.class_names)
    arms = "vlm_fs_eb,vlm_rand,rand_vlm,identity,vlm_mixed,vlm_mean"
    report = run(**tiny, study="ablation", methods=arms)
    nlls = [m.value for record in report.records for m in record.measures if m.metric == "nll"]
    assert len(set(nlls[:5])) == 5 and np.isfinite(nlls).all()


def test_the_mixed_context_adds_a_training_image_for_every_31(tiny):
    study = AblationStudy(parse(tiny | {"context_size": 620}))
    images = study.handed_in("vlm_mixed")["context"].images
    assert np.array_equal(images[:620], study.bench.context.images)
    assert len(images) - 620 == pytest.approx(20, abs=2)  # each class is rounded
    assert set(map(bytes, images[620:])) <= set(map(bytes, study.bench.train.images))
    assert "vlm_mixed" not in AblationStudy(parse({"budget": "standard"})).methods


def test_resources(tiny):
    report = run(
        dataset=tiny["dataset"], out_dir=tiny["out_dir"], study="resources", methods="mfvi,map"
    )
    (_, mfvi), (_, plain) = ([m.value for m in record.measures] for record in report.records)
    assert mfvi > plain > 0


def test_a_diverged_seed_is_named(tiny, monkeypatch):
    run_epoch = Trainer.run_epoch

    def fragile(self, number):
        if self.seed == 0:
            raise DivergedError("diverged")
        return run_epoch(self, number)

    monkeypatch.setattr(Trainer, "run_epoch", fragile)
    report = run(**tiny, methods="map", seeds=2)
    assert "map, seed 0, diverged" in report.table
    assert "(map 1), without 1 that diverged" in report.files[2].read_text()


def test_a_rerun_that_diverges_leaves_no_earlier_rows(tiny, monkeypatch):
    run(**tiny, methods="map", seeds=2)
    monkeypatch.setattr(Trainer, "run_epoch", Mock(side_effect=DivergedError("diverged")))
    report = run(**tiny | {"ood": "corrupted1"}, methods="map", seeds=1, force=True)
    assert set(pd.read_csv(report.files[0])["seed"]) == {1}


def test_corruptions_are_scored_kind_by_kind(tiny):
    report = run(**tiny | {"ood": f"corrupted5,{tiny['ood']}"}, methods="map")
    (record,) = report.records
    rows = by_corruption(report.records)
    assert list(rows["kind"]) == list(KINDS) and set(rows["against"]) == {"corrupted5"}
    model = Classifier.load(Path(tiny["out_dir"], record.details["model"]))
    with np.load(tiny["dataset"]) as data:
        clean, labels = data["test_images"], data["test_labels"]
    for turn, row in enumerate(rows.itertuples()):
        damaged = corrupt(clean[turn::6], row.kind, 5)
        doubt = [model.ood_scores(images)["msp"] for images in (clean, damaged)]
        expected = roc_auc_score(np.arange(70) >= 60, np.concatenate(doubt))
        assert row.auroc_msp == pytest.approx(expected, abs=0.005)  # rounding can break a tie
        assert row.accuracy == (model.predict(damaged).astype(int) == labels[turn::6]).mean()
    assert "corruptions.png" in [path.name for path in report.figures]


def test_a_record_without_kinds_is_named_and_shifts_no_colour(tiny):
    old, new = run(**tiny | {"ood": "corrupted1,corrupted5"}, methods="dropout,map").records
    del old.details["by_corruption"]
    assert any(line.endswith("corruption: dropout seed 0.") for line in notes([old, new]))
    assert "corruptions" not in figures([old])
    for axis in figures([old, new])["corruptions"].axes:
        drawn = [dots for dots in axis.collections if len(dots.get_offsets())]
        assert {to_hex(dots.get_facecolor()[0]) for dots in drawn} == {COLOURS[1].lower()}


def test_every_gpu_gets_jobs(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert jobs.local_devices("cuda", None) == ["cuda:0", "cuda:1"]
    assert jobs.local_devices("cuda", 3) == ["cuda:0", "cuda:1", "cuda:0"]
    assert jobs.local_devices("cuda:1", None) == ["cuda:1"]


def killed_once(mark, device):
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return device


def timed_out_once(mark, device):
    if not mark.exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGUSR2)  # what Slurm sends as the time runs out
        time.sleep(60)
    return device


def test_a_killed_job_is_started_again(tmp_path):
    assert jobs.run_jobs({"a": partial(killed_once, tmp_path / "a")}, "cpu", workers=2) == {
        "a": "cpu"
    }


def test_a_job_that_always_dies_is_named(monkeypatch):
    monkeypatch.setattr(jobs, "_in_processes", lambda *_: {"a": 1})
    with pytest.raises(OSError, match=r"5 times: b\."):
        jobs.run_jobs({"a": len, "b": len}, "cpu", workers=2)


def test_a_script_without_the_main_guard_is_told_so(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from vlmuq.experiments.runs.jobs import run_jobs\nrun_jobs({'a': len}, 'cpu', workers=2)"
    )
    said = subprocess.run([sys.executable, script], capture_output=True, text=True).stderr
    assert "__main__" in said.splitlines()[-1] and "Starting again" not in said


@pytest.mark.parametrize(
    ("time", "minutes"),
    [("90", 90), ("1:30", 2), ("02:00:00", 120), ("1-12", 2160), ("1-0:5", 1445), ("0-1:1:1", 62)],
)
def test_slurm_settings(time, minutes):
    settings = jobs._slurm_settings(f"slurm:partition=gpu,long, time={time},exclude=n[1,3]", "cpu")
    assert settings == {
        "job_name": "vlmuq",
        "partition": "gpu,long",
        "time": minutes,
        "exclude": "n[1,3]",
        "cpus_per_task": 4,
        "srun_args": ["--cpus-per-task=4"],
    }


@pytest.mark.parametrize("settings", ["gpu", "time=2h", "time="])
def test_unreadable_slurm_settings(settings):
    with pytest.raises(ValueError, match="Slurm's"):
        jobs._slurm_settings(f"slurm:{settings}", "cpu")


def test_a_gpu_that_cannot_compute_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("no kernel image\nmore")))
    monkeypatch.setattr(devices, "say", said := Mock())
    assert devices._default_device.__wrapped__() == "cpu"
    assert said.call_args[0][0].endswith("no kernel image")
    with pytest.raises(ValueError, match="no kernel image"):
        devices.present_device("cuda")
    with pytest.raises(ValueError, match="Macs use cpu"):
        devices.best_device("mps")


@pytest.mark.slow
def test_a_sweep_gives_one_table_wherever_it_runs(tiny, slurm, tmp_path):
    values = tiny | {"budget": "standard", "seeds": 2, "methods": "vlm_fs_eb"}
    here = run(**values).table
    assert (
        run(
            **values | {"out_dir": tmp_path / "on_slurm"},
            cluster="slurm:time=00:05:00,cpus_per_task=1",
        ).table
        == here
    )
    assert run(**values, force=True, workers=2).table == here
    cut_off = {
        "a": partial(killed_once, tmp_path / "a"),
        "b": partial(timed_out_once, tmp_path / "b"),
    }
    assert jobs.run_jobs(
        cut_off, "cpu", "slurm:time=1,cpus_per_task=1,signal_delay_s=1", logs=tmp_path / "logs"
    ) == {"a": "cpu", "b": "cpu"}
