import functools
import http.server
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from vlmuq.data.context_set import ContextSet
from vlmuq.data.datasets import load_dataset

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("VLMUQ_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.delenv("VLMUQ_DATA", raising=False)
    torch.manual_seed(0)  # so that no test depends on those before it


@pytest.fixture(scope="session")
def demo():
    return load_dataset("demo")


@pytest.fixture
def context():
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(40, 8, 8), dtype=np.uint8)
    return ContextSet(images, rng.normal(size=(40, 16)), {"generator": "noise", "encoder": "none"})


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """A folder with a very small open_clip model in it."""
    import open_clip
    from safetensors.torch import save_file

    config = {
        "embed_dim": 16,
        "quick_gelu": False,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 64, "layers": 1},
        "text_cfg": {"width": 32, "heads": 2, "layers": 1},
    }
    folder = tmp_path_factory.mktemp("models") / "tiny_clip"
    folder.mkdir()
    torch.manual_seed(0)
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    return folder


@pytest.fixture
def serve():
    """Starts a loopback server with the given handler, and returns its address."""
    servers = []

    def start(handler):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
        threading.Thread(target=functools.partial(server.serve_forever, 0.01), daemon=True).start()
        servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def tiny_second(monkeypatch):
    """Coarse pixels, in place of DINOv2."""
    from vlmuq.encoders.images import NetworkEncoder

    for module in (
        "belief.embedder",
        "experiments.studies.zero_shot",
        "experiments.encode_command",
    ):
        monkeypatch.setattr(
            f"vlmuq.{module}.DinoEncoder",
            lambda *_, **__: NetworkEncoder(torch.nn.Flatten(), 4, 3, "pixels"),
        )


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def tiny(tmp_path, tiny_clip, demo):
    """Parameters of an experiment that takes a moment."""
    parts = {
        s: demo.splits[s].take(slice(n)).resized(8, 1) for s, n in [("train", 200), ("test", 60)]
    }
    arrays = {
        f"{s}_{k}": getattr(part, k) for s, part in parts.items() for k in ("images", "labels")
    }
    np.savez(tmp_path / "clothes.npz", **arrays)
    np.savez(tmp_path / "inverted.npz", test_images=255 - arrays["test_images"])
    return {
        "dataset": str(tmp_path / "clothes.npz"),
        "ood": str(tmp_path / "inverted.npz"),
        "out_dir": str(tmp_path / "out"),
        "encoder": str(tiny_clip),
        "context_size": 40,
        "epochs": 2,
        "device": "cpu",
    }


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """A real one-node Slurm on loopback."""
    if os.geteuid() or not shutil.which("slurmctld"):
        pytest.skip("Needs root, and Debian's slurmctld, slurmd, slurm-client and munge.")
    (home := tmp_path / "slurm").mkdir()
    (key := home / "key").write_bytes(os.urandom(64))
    key.chmod(0o600)
    host = socket.gethostname().partition(".")[0]
    (home / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost={host}(127.0.0.1)
        SlurmctldPort={free_port()}
        SlurmdPort={free_port()}
        SlurmUser=root
        AuthInfo=socket={home}/socket
        CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        MpiDefault=none
        StateSaveLocation={home}/state
        SlurmdSpoolDir={home}/spool
        SlurmctldPidFile={home}/controller.pid
        SlurmdPidFile={home}/node.pid
        SlurmdParameters=config_overrides
        SchedulerParameters=batch_sched_delay=0,sched_interval=1
        NodeName={host} NodeAddr=127.0.0.1 CPUs={os.cpu_count()}
        PartitionName=all Nodes=ALL Default=YES
    """)
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    files = [f"--{name}-file={home}/{name}" for name in ("key", "pid", "seed")]
    daemons = []
    for command in (
        ["munged", "-F", "-f", f"--socket={home}/socket", *files],
        ["slurmctld", "-D"],
        ["slurmd", "-D"],
    ):
        daemons.append(subprocess.Popen(command))
        time.sleep(1)
    yield
    for daemon in reversed(daemons):
        daemon.terminate()
        daemon.wait()
