"""Every loader, on small files of its official layout from a loopback server."""

import gzip
import hashlib
import io
import pickle
import runpy
import struct
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler
from importlib.metadata import distribution
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision import datasets

from vlmuq.data import downloads
from vlmuq.data.datasets import load_dataset
from vlmuq.data.downloads import _fetch, _OfficialFile
from vlmuq.data.storage import cache_dir

GREY = np.random.default_rng(0).integers(256, size=(4, 28, 28), dtype=np.uint8)
COLOUR = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
LABELS = np.uint8([0, 1, 1, 0])
MNIST_C = """brightness canny_edges dotted_line fog glass_blur impulse_noise motion_blur rotate
    scale shear shot_noise spatter stripe translate zigzag"""
CIFAR10_C = """brightness contrast defocus_blur elastic_transform fog frost gaussian_noise
    glass_blur impulse_noise jpeg_compression motion_blur pixelate shot_noise snow zoom_blur"""


@pytest.fixture
def host(tmp_path, serve, monkeypatch):
    url = serve(partial(SimpleHTTPRequestHandler, directory=tmp_path))
    monkeypatch.setattr(downloads, "_ZENODO", url)

    def publish(name, data):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
        return hashlib.md5(data).hexdigest()

    def on_zenodo(name, data):
        monkeypatch.setitem(
            downloads._ZENODO_FILES, name, (1, publish(f"records/1/files/{name}", data))
        )

    return SimpleNamespace(url=url, publish=publish, on_zenodo=on_zenodo)


def written(write, *args, **kwargs):
    write(buffer := io.BytesIO(), *args, **kwargs)
    return buffer.getvalue()


def as_zip(buffer, files):
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)


def as_tar(buffer, files, mode):
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))


def check(name, images, labels=LABELS):
    test = (dataset := load_dataset(name)).splits["test"]
    assert np.array_equal(test.images.squeeze(), images)
    assert np.array_equal(test.labels, labels)
    return dataset


@pytest.mark.parametrize(
    ("name", "source", "second"),
    [("mnist", datasets.MNIST, "1"), ("fmnist", datasets.FashionMNIST, "Trouser")],
)
def test_idx_sets_from_the_second_mirror(host, monkeypatch, name, source, second):
    images = gzip.compress(struct.pack(">4i", 2051, 4, 28, 28) + GREY.tobytes())
    labels = gzip.compress(struct.pack(">2i", 2049, 4) + LABELS.tobytes())
    resources = [
        (f, host.publish(f, images if "images" in f else labels)) for f, _ in source.resources
    ]
    monkeypatch.setattr(source, "resources", resources)
    monkeypatch.setattr(source, "mirrors", [f"{host.url}/dead/", f"{host.url}/"])
    assert check(name, GREY).class_names[1] == second


@pytest.mark.parametrize(
    ("name", "source", "key"),
    [("cifar10", datasets.CIFAR10, "labels"), ("cifar100", datasets.CIFAR100, "fine_labels")],
)
def test_cifar(host, monkeypatch, name, source, key):
    batch = {"data": COLOUR.transpose(0, 3, 1, 2).reshape(4, -1), key: LABELS.tolist()}
    members = {file: batch for file, _ in source.train_list + source.test_list}
    members[source.meta["filename"]] = {source.meta["key"]: ["ant", "bee"]}
    files = {f"{source.base_folder}/{file}": pickle.dumps(value) for file, value in members.items()}
    monkeypatch.setattr(source, "tgz_md5", host.publish("c.tar.gz", written(as_tar, files, "w:gz")))
    monkeypatch.setattr(source, "url", f"{host.url}/c.tar.gz")
    dataset = check(name, COLOUR)
    assert (dataset.class_names, len(dataset.splits["train"])) == (
        ["ant", "bee"],
        4 * len(source.train_list),
    )


def test_svhn_calls_ten_zero(host, monkeypatch):
    md5 = host.publish(
        "s.mat", written(savemat, {"X": COLOUR.transpose(1, 2, 3, 0), "y": [[10], [1], [1], [10]]})
    )
    listed = {
        split: [f"{host.url}/s.mat", f"{split}_32x32.mat", md5] for split in ("train", "test")
    }
    monkeypatch.setattr(datasets.SVHN, "split_list", listed)
    check("svhn", COLOUR)


def test_medmnist(host):
    arrays = {
        f"{s}_{k}": v
        for s in ("train", "val", "test")
        for k, v in [("images", GREY), ("labels", LABELS[:, None])]
    }
    host.on_zenodo("pneumoniamnist.npz", written(np.savez, **arrays))
    assert check("PneumoniaMNIST", GREY).class_names == ["normal", "pneumonia"]


@pytest.mark.skipif(sys.version_info >= (3, 15), reason="medmnist does not install there")
def test_medmnist_facts_are_the_publishers():
    # Read as a file: importing the package makes a folder in the user's home.
    official = runpy.run_path(distribution("medmnist").locate_file("medmnist/info.py"))["INFO"]
    assert {
        name: {"md5": facts["MD5"], "class_names": list(facts["label"].values())}
        for name, facts in official.items()
        if not name.endswith("3d") and "multi-label" not in facts["task"]
    } == downloads.MEDMNIST


def test_notmnist_skips_and_counts_broken_files(host, capfd):
    files = {
        f"notMNIST_small/{'AACJ'[i]}/{i}.png": written(Image.fromarray(GREY[i]).save, "PNG")
        for i in range(4)
    }
    host.on_zenodo("notMNIST_small.zip", written(as_zip, files | {"notMNIST_small/B/bad.png": b""}))
    check("notMNIST", GREY, [0, 0, 2, 9])
    assert "1 unreadable" in capfd.readouterr().err


def publish_mnist_c(host, kinds):
    files = {}
    for shade, kind in enumerate(["identity", *kinds]):
        images = np.full((16, 28, 28, 1), shade, np.uint8)
        files[f"mnist_c/{kind}/test_images.npy"] = written(np.save, images)
        files[f"mnist_c/{kind}/test_labels.npy"] = written(np.save, np.tile(LABELS, 4))
    host.on_zenodo("mnist_c.zip", written(as_zip, files))


@pytest.mark.parametrize("stale", [False, True])
def test_mnist_c_rotates_all_its_corruptions(host, stale):
    if stale:  # where 0.3.1 kept its copy, which had no spatter
        (cache_dir() / "datasets").mkdir()
        np.savez(cache_dir() / "datasets/mnistc.npz", test_images=GREY, test_labels=LABELS)
    publish_mnist_c(host, MNIST_C.split())
    dataset = load_dataset("MNIST-C")
    assert dataset.name == "mnistc"
    assert dataset.splits["test"].images[:, 0, 0, 0].tolist() == [*range(1, 16), 1]


def test_a_corrupted_set_with_a_kind_missing_is_refused(host):
    publish_mnist_c(host, MNIST_C.split()[1:])
    with pytest.raises(ValueError, match="15 corruptions"):
        load_dataset("mnistc")


@pytest.mark.parametrize(("name", "severities"), [("cifar10c3", (3, 3)), ("CIFAR-10-C", (1, 2))])
def test_cifar10_c_severities(host, name, severities):
    shades = np.uint8(np.arange(150) // 30 + 1)[:, None, None, None]
    images = np.ones((150, 32, 32, 3), np.uint8) * shades
    arrays = {kind: images + 10 * i for i, kind in enumerate(CIFAR10_C.split())}
    arrays |= {"spatter": 0 * images, "labels": np.arange(150) % 10}
    files = {f"CIFAR-10-C/{kind}.npy": written(np.save, array) for kind, array in arrays.items()}
    host.on_zenodo("CIFAR-10-C.tar", written(as_tar, files, "w"))
    test = load_dataset(name).splits["test"]
    assert test.images[:, 0, 0, 0].tolist() == [10 * i + s for s in severities for i in range(15)]
    assert test.labels.tolist() == [*range(10)] * 3


@pytest.fixture
def unsteady(serve, monkeypatch):
    """A host of one file. `script` lists its next faults: a status, or a way to misbehave."""
    data = np.random.default_rng(0).bytes(1000)
    host = SimpleNamespace(data=data, script=[], starts=[], pauses=[])
    monkeypatch.setattr("time.sleep", lambda pause: pause >= 1 and host.pauses.append(pause))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            fault = host.script.pop(0) if host.script else None
            if not self.headers["User-Agent"].startswith("vlmuq/"):
                return self.send_error(403)
            if isinstance(fault, int) or start >= len(data):
                return self.send_error(fault or 416)
            start *= fault != "whole"
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(data) - start))
            self.end_headers()
            self.wfile.write(data[start:][: 100 if fault == "break" else None])

        def log_message(self, *_):
            pass

    host.file = _OfficialFile("a.zip", hashlib.md5(data).hexdigest(), (serve(Handler),))
    return host


@pytest.mark.parametrize(
    ("script", "starts"),
    [
        ([], [0]),
        ([503, 429, "break"], [0, 0, 0, 100]),
        (["break"] * 6, [0, 100, 200, 300, 400, 500, 600]),
        (["break", "whole"], [0, 100]),
    ],
)
def test_a_download_waits_out_faults_and_asks_only_for_the_rest(unsteady, script, starts):
    unsteady.script += script
    assert _fetch(unsteady.file).read_bytes() == unsteady.data
    assert unsteady.starts == starts and len(unsteady.pauses) == len(script) - ("whole" in script)


def test_the_next_run_goes_on_with_a_download(unsteady):
    unsteady.script += ["break", 503, 503, 503]
    with pytest.raises(OSError, match="503"):
        _fetch(unsteady.file)
    assert _fetch(unsteady.file).read_bytes() == unsteady.data and unsteady.starts[-1] == 100


@pytest.mark.parametrize(("size", "sound"), [(300, False), (2000, False), (1000, True)])
def test_a_partial_file_may_be_wrong_or_already_whole(unsteady, size, sound):
    (cache_dir() / "downloads").mkdir()
    (cache_dir() / "downloads/a.zip.partial").write_bytes(unsteady.data if sound else bytes(size))
    assert _fetch(unsteady.file).read_bytes() == unsteady.data
    assert unsteady.starts == ([size] if sound else [size, 0])


def test_workers_share_one_download(unsteady):
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(_fetch, [unsteady.file] * 4))
    assert path.read_bytes() == unsteady.data and unsteady.starts == [0]


def test_a_failed_download_says_what_to_do_and_that_works(host):
    host.publish("wrong", b"an error page")
    md5 = hashlib.md5(b"real").hexdigest()
    file, place = (
        _OfficialFile("set/a.zip", md5, (f"{host.url}/gone", f"{host.url}/wrong")),
        cache_dir() / "downloads/set/a.zip",
    )
    with pytest.raises(OSError, match=f"a.zip.*404.*wrong MD5.*{md5}") as error:
        _fetch(file)
    assert str(error.value).endswith(str(place))
    assert not list(place.parent.glob("a.zip*"))
    place.write_bytes(b"real")
    assert _fetch(file) == place
