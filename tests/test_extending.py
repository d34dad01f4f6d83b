"""Methods and studies in a user's own file or package, and what decides when a run is redone."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from vlmuq.cli import main
from vlmuq.experiments.run import STUDIES, redraw, run
from vlmuq.experiments.runs.records import Measure
from vlmuq.experiments.study import Study
from vlmuq.function_space.classifier import METHODS, Classifier
from vlmuq.function_space.methods import Map

METHOD = """
from dataclasses import dataclass
from vlmuq.data.context_set import ContextSet
from vlmuq.function_space.methods import Method, as_inputs, resident

@dataclass(frozen=True)
class Flat(Method):
    name = "flat"
    search = {"pull": (0.1, 1.0)}
    context: ContextSet | None = None
    pull: float = 0.5

    def objective(self, task):
        misfit = super().objective(task)(0)
        images = as_inputs(resident(self.context.images, task.images.device))
        def loss(network, step, rows):
            return misfit(network, step, rows) + self.pull * network(images).square().mean()
        return lambda steps: loss

class Nameless(Flat): pass
class Taken(Flat): name = "dropout"
"""
STUDY = """
import os
from vlmuq.experiments.runs.records import Measure
from vlmuq.experiments.study import Study

class Ink(Study):
    name, revisions, own_parameters = "ink", {"bright": 1}, {"grey_level": 128}

    def measure(self, method, seed):
        share = (self.dataset.splits["test"].images > self.own["grey_level"]).mean()
        return [Measure("share", "", share)], {"process": os.getpid()}
"""


@pytest.fixture
def mine(tiny, context, tmp_path, monkeypatch):
    """Works in a folder with the two files above; gives the parameters of a training run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("flat.py").write_text(METHOD)
    Path("ink.py").write_text(STUDY)
    context.save("noise.npz")
    return tiny | {"context": "noise.npz", "context_size": None, "ood": "none", "epochs": 1}


def results():
    return pd.read_csv("out/results.csv", keep_default_na=False)


def test_a_method_gets_its_context_and_keeps_its_place_in_the_table(mine):
    report = run(**mine, methods="flat.py:Flat")
    model = Classifier.load(Path("out", report.records[0].details["model"]))
    assert model.sample_proba(np.zeros((8, 8), np.uint8)).shape == (10, 1, 10)
    assert "flat" not in METHODS
    Path("flat.py").unlink()
    header = run(**mine, methods="map").table.splitlines()[2]
    assert header.replace("|", "").split() == ["metric", "map", "flat"]
    assert set(results()["method"]) == {"flat", "map"}


def test_a_method_is_searched_and_timed(mine):
    assert "from 2 trials" in run(**mine, methods="flat:Flat", budget="standard", seeds=1).table
    timed = run(dataset=mine["dataset"], out_dir="out", study="resources", methods="flat.py:Flat")
    assert timed.records[0].method == "flat"


def test_a_changed_default_is_a_new_run_and_drops_the_old_seeds(mine):
    first = run(**mine, methods="flat.py:Flat", seeds=2)
    Path("flat.py").write_text(METHOD.replace("= 0.5", "= 5.0"))
    second = run(**mine, methods="flat.py:Flat")
    assert not second.reused and second.records[0].measures != first.records[0].measures
    assert set(results()["seed"]) == {0}
    Path("flat.py").write_text(METHOD)
    assert run(**mine, methods="flat.py:Flat").table == first.table


def test_reuse_is_announced_and_force_gives_the_same_numbers(mine):
    first, again = (run(**mine, methods="dropout", seeds=n) for n in (1, 2))
    assert "Reused" not in str(first) and "records of 1 of 2 runs" in str(again)
    forced = run(**mine, methods="dropout", force=True)
    assert "--force" in again.reused and not forced.reused
    (old,), (new,) = first.records, forced.records
    assert old.machine == new.machine and old.measures == new.measures
    assert old.machine["processor"] and old.machine["threads"] and old.machine["versions"]["torch"]


def test_a_narrower_request_keeps_the_stored_table_and_its_published_baselines(tmp_path):
    figures = Path(__file__).parents[1] / "figures"
    shutil.copytree(figures / "records", tmp_path / "records")
    asked = {"dataset": "fmnist", "budget": "standard", "methods": "dropout", "fast": True}
    (file := tmp_path / "params.yaml").write_text(yaml.dump(asked | {"out_dir": str(tmp_path)}))
    stored = figures / "function_space-fmnist-standard" / "table.md"
    assert redraw([file])[0].table == stored.read_text()


def test_a_study_takes_its_own_parameters_from_the_command_line(mine, capsys):
    words = ["run", "--study", "ink.py:Ink", "--dataset", mine["dataset"], "--out-dir", "out"]
    assert main(words) == main([*words, "--grey-level", "20"]) == 0
    usual, low = results().itertuples()
    assert (usual.variant, low.variant) == ("", "grey_level=20") and usual.value < low.value
    assert main([*words, "--gray-level=2"]) == main([*words, "--grey-level", "dark"]) == 2
    said = capsys.readouterr().err
    assert "Did you mean --grey-level" in said and "Wrong grey_level" in said


def test_both_run_in_worker_processes(mine):
    here = run(**mine, methods="flat.py:Flat").records[0]
    there = run(**mine, methods="flat.py:Flat", workers=2, force=True).records[0]
    assert there.measures[1].value == pytest.approx(here.measures[1].value, rel=1e-4)
    values = {"dataset": mine["dataset"], "out_dir": "out", "grey_level": 255}
    (record,) = run(**values, study="ink.py:Ink", workers=2).records
    assert record.measures[0].value == 0 and record.details["process"] != os.getpid()


class Plain(Map):
    name = "plain"


class Counting(Study):
    revisions, options = {"count": 1}, ()

    def run(self):
        return self.obtain_all(lambda _: {"data": ""}, lambda *_: ([Measure("n", "", 1)], {}))

    def draw(self, records):
        return "drawn", []


def test_classes_may_be_given_or_added_to_the_registries(mine, monkeypatch):
    run(**mine, methods=Plain)
    monkeypatch.setitem(METHODS, "plain", Plain)
    monkeypatch.setitem(STUDIES, "counting", Counting)
    assert run(**mine, methods="plain").reused
    assert "drawn" in run(study="counting", out_dir="out").table


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"methods": "flat.py"}, "flat.py:Class"),
        ({"methods": "flat.py:Falt"}, "no subclass of Method called Falt"),
        ({"methods": "flat.py:Nameless"}, "needs a name"),
        ({"methods": "flat.py:Taken"}, "dropout is taken"),
        ({"study": "flat.py:Flat"}, "no subclass of Study"),
        ({"study": "ink.py:Ink", "epochs": 3}, "does not use epochs"),
        ({"study": "ink.py:Ink", "methods": "flat.py:Flat"}, "no method from outside"),
        ({"grey_level": 3}, "Unknown parameter"),
    ],
)
def test_mistakes(mine, values, cause):
    with pytest.raises(ValueError, match=cause):
        run(**values)
