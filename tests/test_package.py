"""The built package, installed outside the checkout, with only its dependencies borrowed."""

import configparser
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from PIL import Image

ROOT = Path(__file__).parents[1]
# Runs the installed command, and fails if it reaches for the checkout or a notebook tool.
COMMAND = """
import sys
sys.modules.update(dict.fromkeys(["nbdev", "fastcore", "papermill", "IPython"]))
import vlmuq.cli
assert "installed" in vlmuq.cli.__file__
sys.exit(vlmuq.cli.main())
"""


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], check=True, text=True, stdout=subprocess.PIPE, **options
    ).stdout


def test_help_imports_nothing_heavy():
    assert (
        python(
            "-c",
            "import sys, vlmuq.cli as c; c._parser(); print({'torch', 'numpy'} & set(sys.modules))",
        )
        == "set()\n"
    )


@pytest.mark.parametrize(
    ("section", "key", "name", "too_old"),
    [
        ("requirements", "install", "huggingface_hub", "0.30"),
        ("extras", "slurm", "submitit", "1.5.3"),  # its jobs import pkg_resources
        ("extras", "diffusers", "accelerate", "0.30"),  # diffusers refuses some models without it
    ],
)
def test_what_we_rely_on_is_declared(section, key, name, too_old):
    (settings := configparser.ConfigParser()).read(ROOT / "settings.ini")
    declared = {r.name: r.specifier for r in map(Requirement, settings[section][key].split())}
    assert too_old not in declared[name]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_works(source, demo, tmp_path):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        python("-m", "build", "--outdir", tmp_path / "dist", ROOT)
        python("-m", "twine", "check", "--strict", *(tmp_path / "dist").iterdir())
        (package,) = (tmp_path / "dist").glob("*.whl")
        wanted = "py.typed", "assets/demo.npz", "assets/clip_vit_b32_factors.safetensors"
        assert {f"vlmuq/{name}" for name in wanted} <= set(zipfile.ZipFile(package).namelist())
    python("-m", "pip", "install", "--no-deps", "--target", tmp_path / "installed", package)
    (tmp_path / "photos").mkdir()
    Image.fromarray(demo.splits["test"].images[0, ..., 0]).save(tmp_path / "photos" / "0.png")

    def vlmuq(line):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
        return python("-c", COMMAND, *line.split(), cwd=tmp_path, env=environment)

    small = "--epochs 1 --train-fraction 0.05 --context-size 32 --image-size 12"
    assert "auroc_msp vs demo_mnist" in vlmuq(f"run --dataset demo --budget quick {small}")
    assert "1 images" in vlmuq("triage photos --classes shoe,shirt --report out.html")
