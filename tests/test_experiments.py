import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

from vlmuq.cli import main
from vlmuq.data.images import to_pixels
from vlmuq.experiments.run import redraw, run
from vlmuq.experiments.runs.parameters import command_for, parse
from vlmuq.experiments.training import search
from vlmuq.experiments.training.budgets import BUDGETS
from vlmuq.experiments.training.workbench import Workbench
from vlmuq.function_space.classifier import METHODS
from vlmuq.function_space.training import DivergedError, Trainer


@pytest.fixture
def epochs_run(monkeypatch):
    """The method of each epoch that is trained. Set `stop_at` to simulate a kill."""

    class Log(list):
        stop_at = None

    log, run_epoch = Log(), Trainer.run_epoch

    def counted(self, number):
        if len(log) == log.stop_at:
            log.stop_at = None
            raise KeyboardInterrupt
        log.append(self.method.name)
        return run_epoch(self, number)

    monkeypatch.setattr(Trainer, "run_epoch", counted)
    return log


def results(values):
    return pd.read_csv(Path(values["out_dir"], "results.csv"), keep_default_na=False)


def test_a_run_writes_everything_once(tiny, epochs_run, tmp_path):
    report = run(**tiny)
    assert list(results(tiny)) == [
        "study",
        "dataset",
        "budget",
        "train_fraction",
        "variant",
        "method",
        "seed",
        "metric",
        "against",
        "value",
    ]
    assert len(results(tiny)) == 2 * 7
    assert set(results(tiny)["against"]) == {"", "inverted"}
    assert "generator 'recombined'" in report.table and "--budget=standard" in str(report)
    assert [path.stem for path in report.figures] == [
        "reliability",
        "ood_scores",
        "context_samples",
    ]
    texts = [
        p.read_text()
        for p in Path(tiny["out_dir"]).rglob("*")
        if p.suffix in (".json", ".csv", ".md")
    ]
    assert not any(str(tmp_path.parent) in text for text in texts)

    assert run(**tiny).table == report.table
    run(**tiny | {"ood": "none"})
    assert len(epochs_run) == 4
    assert run(**tiny, force=True).table == report.table
    assert len(epochs_run) == 8


def test_a_killed_search_goes_on_to_the_same_table(tiny, epochs_run, tmp_path):
    values = tiny | {"budget": "standard", "seeds": 2, "methods": "vlm_fs_eb,map"}
    undisturbed, needed = run(**values | {"out_dir": tmp_path / "other"}), len(epochs_run)
    assert needed == 2 * (4 * 2 + 2)  # the winning trial is seed 0
    epochs_run.clear()
    for epochs_run.stop_at in (3, 9):
        with pytest.raises(KeyboardInterrupt):
            run(**values)
    assert run(**values).table == undisturbed.table
    assert len(epochs_run) == needed
    assert not list(Path(values["out_dir"], "checkpoints").iterdir())


def test_a_diverged_trial_is_reported(tiny, monkeypatch):
    run_epoch = Trainer.run_epoch

    def fragile(self, number):
        if self.method.weight_decay == 10:
            raise DivergedError("diverged")
        return run_epoch(self, number)

    monkeypatch.setattr(Trainer, "run_epoch", fragile)
    assert (
        "1 of the trials diverged" in run(**tiny, budget="standard", methods="map", seeds=1).table
    )


def test_the_papers_search_draws_its_variances(tiny, monkeypatch):
    every = search.candidates
    monkeypatch.setattr(search, "candidates", lambda *args: every(*args)[:3])
    report = run(**tiny, budget="paper", methods="vlm_fs_eb", seeds=1, selection="nll")
    assert "taus" in report.table and "3 trials by the rule 'nll'" in report.table


def test_new_data_under_an_old_name_replaces_every_row(tiny):
    run(**tiny, methods="map", seeds=2)
    arrays = dict(np.load(tiny["dataset"]))
    np.savez(tiny["dataset"], **arrays | {"test_images": arrays["test_images"][::-1]})
    run(**tiny, methods="map", seeds=1)
    assert set(results(tiny)["seed"]) == {0}


def test_redrawing_needs_no_data_and_drops_old_revisions(tiny, tmp_path, monkeypatch):
    report = run(**tiny)
    (file := tmp_path / "params.yaml").write_text(yaml.safe_dump(tiny))
    Path(tiny["dataset"]).unlink()
    assert redraw([file])[0].table == report.table
    monkeypatch.setattr(METHODS["dropout"], "revision", 99)
    assert "not run" in redraw([file])[0].table
    assert set(results(tiny)["method"]) == {"vlm_fs_eb"}


def test_context_comes_from_the_training_subset_alone(tiny):
    values = tiny | {"train_fraction": 0.5}
    before = Workbench(parse(values), BUDGETS["quick"], "cpu")
    arrays, used = dict(np.load(tiny["dataset"])), set(map(bytes, before.train.images))
    for images in (arrays["train_images"], arrays["test_images"]):
        images[[bytes(image) not in used for image in images]] = 0
    np.savez(tiny["dataset"], **arrays)
    after = Workbench(parse(values), BUDGETS["quick"], "cpu")
    assert not after.val.images.any()
    assert np.array_equal(before.context.images, after.context.images)


def test_a_context_file_needs_no_encoder(tiny, context, tmp_path):
    context.save(tmp_path / "mine.npz")
    report = run(
        **tiny | {"context": tmp_path / "mine.npz", "context_size": None, "encoder": "absent"}
    )
    assert "generator 'noise'" in report.table
    assert "context=mine" in results(tiny)["variant"][0]


def test_folders_with_awkward_names_stay_text(tiny, demo, tmp_path):
    folder, train = tmp_path / "=SUM(1)|$x^$", demo.splits["train"].take(slice(60))
    for index, (image, label) in enumerate(
        zip(to_pixels(train.images, 40, 3), train.labels, strict=True)
    ):
        (path := folder / ["é", "b"][label % 2] / f"{index}.JPG").parent.mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(path)
    report = run(**tiny | {"dataset": folder, "ood": folder, "methods": "map", "image_size": 12})
    assert set(results(tiny)["dataset"]) == {"'=SUM(1)|$x^$"}
    assert r"=SUM(1)\|\$x^\$" in report.table


@pytest.mark.parametrize(
    ("given", "seeds"),
    [(3, (0, 1, 2)), ("2", (0, 1)), (0, (0,)), ("[7]", (7,)), ("4, 5,4", (4, 5)), ([9], (9,))],
)
def test_seeds_as_people_write_them(given, seeds):
    assert parse({"seeds": given}).seeds == seeds


def test_the_printed_command_means_the_same(monkeypatch):
    values = {
        "dataset": "my photos; $x",
        "seeds": [7],
        "ood": "none",
        "methods": "MAP",
        "force": True,
    }
    monkeypatch.setattr("vlmuq.experiments.run.run", lambda **found: seen.append(parse(found)))
    seen = []
    assert main(shlex.split(command_for(parse(values)))[1:]) == 0
    assert seen == [parse(values)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--datset mnist", "Did you mean --dataset"),
        ("--dataset mnst", "Did you mean mnist"),
        ("--ood nowhere", "'nowhere' is not a file"),
        ("--methods dropuot", "Did you mean dropout"),
        ("--study other", "Unknown study"),
        ("--budget huge", "Wrong budget"),
        ("--train-fraction 25", "Wrong train_fraction"),
        ("--train-fraction nan", "Wrong train_fraction"),
        ("--seeds 42", "write [N] for seed N"),
        ("--seeds two", "Wrong seeds"),
        ("--epochs 1.5", "Wrong epochs"),
        ("--device cuda:99", "no device cuda:99"),
        ("--encoder ViT-B-32", "no trained weights"),
        ("--context gone.npz", "gone.npz"),
        ("-f gone.yaml", "gone.yaml"),
    ],
)
def test_mistakes_stop_the_command_with_one_line(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["run", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_yaml_booleans_are_not_numbers():
    with pytest.raises(ValueError, match="Wrong train_fraction"):
        parse(yaml.safe_load("train_fraction: yes"))


def test_records_of_a_later_format_are_refused(tiny):
    run(**tiny, methods="map")
    (path,) = Path(tiny["out_dir"], "records").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    with pytest.raises(ValueError, match="upgrade vlmuq"):
        run(**tiny, methods="map")


def test_a_file_of_the_default_context_set_shares_its_records(tiny, tmp_path, monkeypatch):
    monkeypatch.setitem(BUDGETS, "quick", BUDGETS["quick"]._replace(context_size=40))
    tiny |= {"encoder": "random", "context_size": None, "methods": "vlm_fs_eb"}
    Workbench(parse(tiny), BUDGETS["quick"], "cpu").context.save(tmp_path / "context.npz")
    assert run(**tiny).records == run(**tiny, context=tmp_path / "context.npz").records


def test_a_search_keeps_the_checkpoint_of_a_longer_run(tiny, epochs_run, monkeypatch):
    monkeypatch.setitem(BUDGETS, "standard", BUDGETS["standard"]._replace(trial_epochs=1))
    tiny |= {"budget": "standard", "methods": "dropout", "epochs": 4}
    epochs_run.stop_at = 6  # four trials, and two more epochs of seed 0
    with pytest.raises(KeyboardInterrupt):
        run(**tiny, seeds=1)
    run(**tiny, seeds=[1])
    epochs_run.clear()
    run(**tiny, seeds=1)
    assert len(epochs_run) == 1


def test_fast_runs_have_records_of_their_own_and_say_so(tiny, monkeypatch):
    monkeypatch.setattr("vlmuq.experiments.training.search.can_be_fast", lambda device: True)
    plain, fast = (run(**tiny, methods="dropout", fast=fast) for fast in (False, True))
    assert "bfloat16" in fast.table and "bfloat16" not in plain.table
    nll, fast_nll = (report.records[0].measures[1].value for report in (plain, fast))
    assert nll != fast_nll == pytest.approx(nll, abs=0.02)


def test_a_shorter_search_leaves_a_longer_checkpoint_for_seed_0(tiny, epochs_run, monkeypatch):
    tiny |= {"budget": "standard", "methods": "dropout", "epochs": 4, "seeds": 1}
    epochs_run.stop_at = 3
    with pytest.raises(KeyboardInterrupt):
        run(**tiny)
    monkeypatch.setitem(BUDGETS, "standard", BUDGETS["standard"]._replace(trial_epochs=1))
    assert run(**tiny).records[0].details["trials"] == 4
