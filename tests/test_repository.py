"""The notebooks, their exports and the stored results agree with one another."""

import json
import os
import pty
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import jupytext
import nbformat
import pandas as pd
import pytest

from vlmuq.experiments.run import redraw
from vlmuq.experiments.runs.parameters import Parameters

ROOT = Path(__file__).parents[1]
NOTEBOOK = ROOT / "nbs" / "run_experiment.ipynb"
TOOLS = Path(sys.executable).parent


@pytest.fixture
def copy(tmp_path):
    for name in ("nbs", "vlmuq"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    return tmp_path


def contents(folder, pattern):
    return {path.relative_to(folder): path.read_text() for path in folder.rglob(pattern)}


def test_the_export_is_current(copy):
    for module in (copy / "vlmuq").rglob("*.py"):
        if module.name != "__init__.py":
            module.unlink()
    subprocess.run([TOOLS / "nbdev-export"], cwd=copy, check=True)
    assert contents(copy / "vlmuq", "*.py") == contents(ROOT / "vlmuq", "*.py"), (
        "Run `make export`."
    )


def test_the_readme_is_the_front_page():
    readme = runpy.run_path(ROOT / "docs" / "finish.py")["readme"]()
    assert readme == (ROOT / "README.md").read_text(), "Run `make export`."


def test_notebooks_are_valid():
    for path in (ROOT / "nbs").rglob("[!.]*.ipynb"):
        assert nbformat.validator.isvalid(json.loads(path.read_bytes())), (
            f"Run `make export`: {path}"
        )


def test_the_site_loses_no_prose():
    for path in (ROOT / "nbs").rglob("[!.]*.ipynb"):
        first = json.loads(path.read_bytes())["cells"][0]["source"]
        assert all(line[0] in "#>\n" for line in first), f"Split the first cell of {path}."


def test_an_edit_to_a_paired_script_reaches_its_notebook(copy):
    sync = [TOOLS / "jupytext", "--sync", "nbs/run_experiment.ipynb"]
    subprocess.run(sync, cwd=copy, check=True)
    script = copy / "paired" / "run_experiment.py"
    script.write_text(script.read_text().replace('dataset = "demo"', 'dataset = "mnist"'))
    subprocess.run(sync, cwd=copy, check=True)
    before, after = jupytext.read(NOTEBOOK).cells, jupytext.read(copy / sync[-1]).cells
    assert [cell.id for cell in before] == [cell.id for cell in after]
    (tagged,) = (cell for cell in after if "parameters" in cell.metadata.get("tags", ()))
    assert tagged.source.startswith('dataset = "mnist"')


def test_the_notebook_declares_every_parameter():
    cells, declared = nbformat.read(NOTEBOOK, 4).cells, {}
    exec(
        next(cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ())),
        {},
        declared,
    )
    assert declared == Parameters().model_dump() | {"out_dir": None}


def test_stored_tables_are_what_the_records_give(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "figures" / "records", tmp_path / "figures" / "records")
    monkeypatch.chdir(tmp_path)
    # The plots are made, but turning them into pixels would take most of the time.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    redraw(sorted((ROOT / "params").glob("*.yaml")))
    for pattern in ("table.md", "results.csv"):
        assert contents(tmp_path / "figures", pattern) == contents(ROOT / "figures", pattern), (
            "Run `make figures`."
        )


def papermill_in_a_terminal(folder, **parameters):
    options = [str(word) for pair in parameters.items() for word in ("-p", *pair)]
    screen, terminal = pty.openpty()
    # Under pytest, ipykernel leaves the error stream alone; users do not run it so.
    environment = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    with (folder / "out.ipynb").open("w") as notebook, (folder / "log").open("w") as log:
        command = [TOOLS / "papermill", NOTEBOOK, *options]
        finished = subprocess.run(
            command,
            cwd=folder,
            env=environment,
            stdin=terminal,
            stdout=notebook,
            stderr=log,
            timeout=600,
        )
    os.close(screen)
    os.close(terminal)
    return finished.returncode, (folder / "log").read_text()


def test_papermill_runs_real_clip_and_shows_progress(tmp_path):
    status, shown = papermill_in_a_terminal(
        tmp_path,
        out_dir="out",
        budget="quick",
        train_fraction=0.05,
        epochs=1,
        context_size=32,
        methods="vlm_fs_eb",
        ood="none",
    )
    assert status == 0, shown
    assert "budget quick" in shown and "Time: roughly" in shown and "| accuracy" in shown
    assert set(pd.read_csv(tmp_path / "out" / "results.csv")["metric"]) == {
        "accuracy",
        "nll",
        "ece",
    }
    outputs = nbformat.read(tmp_path / "out.ipynb", 4).cells[-1].outputs
    assert sum("image/png" in output.data for output in outputs) == 3


def test_papermill_stops_at_a_misspelt_parameter(tmp_path):
    status, shown = papermill_in_a_terminal(tmp_path, datset="mnist")
    assert status != 0 and "Did you mean dataset?" in shown
