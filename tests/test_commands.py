"""Every command in the manual, and every table's parameter file, run on miniature data."""

import json
import re
import shlex
import subprocess
import sys
from importlib.metadata import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from vlmuq.cli import main
from vlmuq.experiments.runs.parameters import read_file

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("nbs/*.ipynb"), *ROOT.glob("nbs/guide/*.ipynb")]
GREY, COLOUR = ("mnist", "fmnist", "notmnist"), ("cifar10", "svhn", "colon28", "pbc28")


def shell_blocks():
    for page in sorted(PAGES):
        prose = "\n".join("".join(c["source"]) for c in json.loads(page.read_bytes())["cells"])
        for number, block in enumerate(re.findall(r"```sh\n(.*?)```", prose, re.DOTALL)):
            yield pytest.param(block.splitlines(), id=f"{page.stem}-{number}")


@pytest.fixture
def miniature(tmp_path, monkeypatch, demo, tiny_clip):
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
    for name in ("nbs", "params"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VLMUQ_DATA", str(tmp_path))
    return {"encoder": str(tiny_clip), "budget": "quick", "out_dir": "out", "device": "cpu"}


def shrunk(words, options):
    if "calibration" in words:  # the shipped factors belong to the real CLIP
        return {name: value for name, value in options.items() if name != "encoder"}
    if words[1] in ("triage", "context"):
        return {"encoder": options["encoder"]}
    return options | {"epochs": "1"} | ({} if "--context" in words else {"context_size": "8"})


def execute(line, options):
    words = shlex.split(line, comments=True)
    if words[0] == "make":
        subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
    elif words[:2] == ["pip", "install"]:  # test_package.py installs for real
        extras = metadata("vlmuq").get_all("Provides-Extra")
        assert words[2:] in [["."], *([f".[{extra}]"] for extra in extras)]
    elif words[0] == "vlmuq":
        added = [f"--{name}={value}" for name, value in shrunk(words, options).items()]
        assert main(words[1:] + added + ["-n", "40"] * (words[1] == "context")) == 0
    else:
        assert words[0] == "papermill"
        added = shlex.join(w for pair in shrunk(words, options).items() for w in ("-p", *pair))
        tools = shlex.quote(str(Path(sys.executable).parent))
        subprocess.run(f"{tools}/{line} {added}", shell=True, check=True, stdin=subprocess.DEVNULL)
        assert "accuracy" in Path("out.ipynb").read_text()


@pytest.mark.parametrize("lines", list(shell_blocks()))
def test_the_commands_of_the_manual_run(lines, miniature):
    for line in lines:
        execute(line, miniature)


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted(ROOT.glob("params/table_[135]*")), ids=lambda f: f.stem)
def test_every_table_runs_at_the_quick_budget(file, miniature):
    named = read_file(file)
    six = "vlm_fs_eb,fs_eb,gfsvi,dropout,mfvi,map"
    five = "vlm_fs_eb,vlm_rand,rand_vlm,identity,vlm_mean"
    methods = named.get("methods", five if named["study"] == "ablation" else six)
    execute(f"vlmuq run -f params/{file.name} --methods {methods} --train-fraction 1", miniature)
    assert set(pd.read_csv("out/results.csv")["method"]) == set(methods.split(","))
