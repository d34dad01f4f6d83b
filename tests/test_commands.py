"""Every command in the manual, and every table's parameter file, run on miniature data."""

import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import metadata
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from docs.pages import NOTEBOOKS, notebooks, prose
from docs.reference import commands
from vlmuq.cli import main
from vlmuq.experiments.runs.parameters import read_file

ROOT = NOTEBOOKS.parent
GREY, COLOUR = ("mnist", "fmnist", "notmnist"), ("cifar10", "cifar100", "svhn", "colon28", "pbc28")
BLOCK = re.compile(r"```sh\n(.*?)```", re.DOTALL)


def shell_blocks(*patterns, holding=""):
    return [
        pytest.param(block.splitlines(), id=f"{page.stem}-{number}")
        for page in notebooks(*patterns)
        for number, block in enumerate(BLOCK.findall(prose(page)))
        if holding in block
    ]


def flags_of(command):
    return commands()[command]._option_string_actions


@pytest.fixture
def miniature(tmp_path, monkeypatch, demo, tiny_clip, tiny_second):
    """Works in a folder with all that the manual names; gives the options that shrink a run."""
    parts = {s: demo.splits[s].take(slice(n)) for s, n in [("train", 240), ("test", 30)]}
    for name in GREY + COLOUR:
        arrays = {
            f"{split}_{kind}": getattr(part.resized(8, 1 if name in GREY else 3), kind)
            for split, part in parts.items()
            for kind in ("images", "labels")
        }
        np.savez(tmp_path / f"{name}.npz", class_names=demo.class_names, **arrays)
    for n, image in enumerate(parts["train"].images[:90, ..., 0]):
        (folder := tmp_path / ("photos/cat", "photos/dog", "other_photos")[n % 3]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(folder / f"{n}.png")
    for name, like in [("labelled", "photos"), ("new_photos", "other_photos")]:
        for file in [*shutil.copytree(tmp_path / like, tmp_path / name).rglob("*.png")]:
            file.rename(file.with_stem(f"copy_{file.stem}"))  # or a sheet would fit both folders
    for name in ("nbs", "params"):
        (tmp_path / name).symlink_to(ROOT / name)
    # `vlmuq review` serves until its user presses Ctrl+C.
    monkeypatch.setattr(
        "vlmuq.commands.review.time", Mock(**{"sleep.side_effect": KeyboardInterrupt})
    )
    monkeypatch.setattr("vlmuq.commands.review.signal", Mock())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLMUQ_DATA", str(tmp_path))
    return {"encoder": str(tiny_clip), "budget": "quick", "out_dir": "out", "device": "cpu"}


def shrunk(words, options):
    """The options that make this command take a moment."""
    if words[:2] == ["vlmuq", "predict"]:
        return {}
    if words[0] == "vlmuq" and words[1] != "run":
        small = {"encoder": options["encoder"], "epochs": "1", "port": "0", "network": "compact"}
        small |= {"image-size": "16"} if words[1] == "train" else {}
        return {name: value for name, value in small.items() if f"--{name}" in flags_of(words[1])}
    if "calibration" in words:  # the shipped factors fit only the real CLIP
        return options | {"methods": "clip,transductive"}
    return options | {"epochs": "1"} | ({} if "--context" in words else {"context_size": "8"})


def as_vlmuq_run(words):
    """What a papermill command passes to its notebook, without the seconds that a kernel takes."""
    assert words[1] == "nbs/run_experiment.ipynb" and "out.ipynb" in words
    given = " ".join(word for word in words[2:] if word not in (">", "out.ipynb"))
    return ["vlmuq", "run", *given.replace("-p ", "--").split()]


def execute(line, options):
    words = shlex.split(line, comments=True)
    if words[0] == "papermill":
        words = as_vlmuq_run(words)
    match words:
        case ["make", *_]:
            subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
        case [".", ".venv/bin/activate"] | ["ssh", "-L", _, "HOST"]:
            pass
        case ["pip", "install", what]:  # test_package.py installs for real
            extras = metadata("vlmuq").get_all("Provides-Extra")
            assert what in [".", *(f".[{extra}]" for extra in extras)]
        case ["vlmuq", command, *_]:
            added = [f"--{name}={value}" for name, value in shrunk(words, options).items()]
            added += {"context": ["-n", "40"], "review": ["--no-browser"]}.get(command, [])
            assert main(words[1:] + added) == 0
        case _:
            pytest.fail(f"No test runs `{line}`.")


@pytest.mark.parametrize("lines", shell_blocks("*", "guide/*"))
def test_the_commands_of_the_manual_run(lines, miniature):
    if "--labels suspects.csv" in lines[0]:
        execute("vlmuq check photos -o suspects.csv", miniature)
    elif "job.csv" in lines[0] + lines[-1] and "--classes" not in "".join(lines):
        execute("vlmuq triage photos --classes cat,dog -o job.csv", miniature)
    for line in lines:
        execute(line, miniature)


@pytest.mark.slow
@pytest.mark.parametrize("lines", shell_blocks("*", "guide/*", holding="papermill nbs"))
def test_its_papermill_commands_run_in_a_kernel(lines, miniature):
    tools = shlex.quote(str(Path(sys.executable).parent))
    for line in (line for line in lines if line.startswith("papermill")):
        small = shrunk(shlex.split(line), miniature)
        added = shlex.join(word for pair in small.items() for word in ("-p", *pair))
        subprocess.run(f"{tools}/{line} {added}", shell=True, check=True, stdin=subprocess.DEVNULL)
        assert "| accuracy" in Path("out.ipynb").read_text()


def test_papermill_is_installed_by_the_line_above_it():
    for page in notebooks("**/*"):
        text = prose(page)
        for command in re.finditer(r"papermill nbs/", text):
            above = re.findall(
                r'\.venv/bin/activate|pip install "?\.[\w\[\]]*', text[: command.start()]
            )
            assert above and above[-1].endswith(("activate", "[notebooks]")), page


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted(ROOT.glob("params/table_[135]*")), ids=lambda f: f.stem)
def test_every_table_runs_at_the_quick_budget(file, miniature):
    named = read_file(file)
    six = "vlm_fs_eb,fs_eb,gfsvi,dropout,mfvi,map"
    five = "vlm_fs_eb,vlm_rand,rand_vlm,identity,vlm_mean"
    methods = named.get("methods", five if named["study"] == "ablation" else six)
    execute(f"vlmuq run -f params/{file.name} --methods {methods} --train-fraction 1", miniature)
    assert set(pd.read_csv("out/results.csv")["method"]) == set(methods.split(","))
