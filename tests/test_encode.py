"""`vlmuq encode`: here, in processes and on Slurm."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from vlmuq.cli import main
from vlmuq.data.storage import cache_dir
from vlmuq.encoders.clip import ClipEncoder
from vlmuq.experiments import encode_command
from vlmuq.experiments.encode_command import encode_folder


@pytest.fixture
def folder(tmp_path, demo):
    """Twelve images, a copy, a file that does not open and one that is cut short."""
    (folder := tmp_path / "photos").mkdir()
    for n, image in enumerate(demo.splits["test"].images[:13, ..., 0]):
        Image.fromarray(image).save(folder / f"{n:02}.png")
    (folder / "12.png").write_bytes((folder / "12.png").read_bytes()[:100])
    (folder / "copy.png").write_bytes((folder / "00.png").read_bytes())
    (folder / "empty.jpg").touch()
    return folder


@pytest.fixture
def never_encodes(monkeypatch):
    return lambda: monkeypatch.setattr(ClipEncoder, "forward", lambda *_: pytest.fail("Encoded."))


def test_triage_finds_all_that_was_encoded(folder, tiny_clip, tmp_path, capsys, never_encodes):
    options = [str(folder), f"--encoder={tiny_clip}", "--second=none"]
    assert main(["encode", *options]) == 0
    said = capsys.readouterr().out
    assert "13 images are cached" in said and "12 were encoded" in said and "2 unreadable" in said
    never_encodes()
    assert "0 were encoded" in encode_folder(folder, str(tiny_clip), None)[0]
    assert main(["triage", *options, "--classes=a,b", f"-o{tmp_path / 'sheet.csv'}"]) == 0


def test_shards_share_the_scale_of_the_whole_set(tiny_clip, tmp_path, monkeypatch, never_encodes):
    for n in range(4):
        pixels = np.random.default_rng(n).integers(300 * 4**n, size=(16, 16), dtype=np.uint16)
        Image.fromarray(pixels).save(tmp_path / f"{n}.png")
    sizes = []

    def in_turn(jobs, device, *_):
        sizes.append(len(jobs))
        return {name: job(device) for name, job in jobs.items()}

    monkeypatch.setattr(encode_command, "run_jobs", in_turn)
    encode_folder(tmp_path, str(tiny_clip), None, workers=2, shard_size=1)
    never_encodes()
    assert sizes == [4] and len(ClipEncoder(str(tiny_clip)).encode_images(tmp_path).unit) == 4


def test_a_node_whose_features_would_not_be_used_is_refused(folder, tiny_clip, monkeypatch):
    def elsewhere(jobs, device, *_):
        monkeypatch.setattr("vlmuq.encoders.clip.precision_for", lambda *_, **__: "bfloat16")
        return {name: job(device) for name, job in jobs.items()}

    monkeypatch.setattr(encode_command, "run_jobs", elsewhere)
    with pytest.raises(ValueError, match="another kind of processor"):
        encode_folder(folder, str(tiny_clip), None, fast=False, cluster="slurm")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent"], "not a folder"),
        ([".", "--shard-size=0"], "at least 1"),
        ([".", "--workers=0"], "workers"),
    ],
)
def test_bad_input(words, message, capsys):
    assert main(["encode", *words]) == 2 and message in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("where", ["processes", "slurm"])
def test_shards_give_what_one_process_does(
    where, folder, tiny_clip, request, monkeypatch, never_encodes
):
    files, encoder = sorted(folder.glob("0*.png")), ClipEncoder(str(tiny_clip), fast=False)
    expected = encoder.encode_images(files)
    monkeypatch.setenv("VLMUQ_CACHE", str(folder.parent / "shared"))
    options = {"workers": 2}
    if where == "slurm":
        request.getfixturevalue("slurm")
        options = {"cluster": "slurm:time=10,cpus_per_task=1", "shard_size": 7}
    said = encode_folder(folder, str(tiny_clip), None, fast=False, **options)
    assert "12 were encoded" in said[0] and "2 unreadable" in said[1]
    assert len([*encoder.image_cache.folder.iterdir()]) == 2
    never_encodes()
    torch.testing.assert_close(encoder.encode_images(files), expected)


@pytest.mark.slow
def test_a_killed_command_resumes(tiny_clip, tmp_path):
    for n, pixels in enumerate(np.random.default_rng(0).integers(256, size=(3000, 8, 8))):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{n}.png")
    words = "encode", tmp_path, f"--encoder={tiny_clip}", "--second=none"
    with subprocess.Popen([Path(sys.executable).with_name("vlmuq"), *words]) as child:
        while child.poll() is None and not any(cache_dir().glob("features/*/*/*.safetensors")):
            time.sleep(0.01)
        child.kill()
    stored = len(ClipEncoder(str(tiny_clip)).image_cache.known())
    assert 0 < stored < 3000
    assert f" {3000 - stored:,} were" in encode_folder(tmp_path, str(tiny_clip), None)[0]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_gpu_that_is_not_here(folder, tiny_clip):
    with pytest.raises(ValueError, match="no device cuda"):
        encode_folder(folder, str(tiny_clip), None, device="cuda")
