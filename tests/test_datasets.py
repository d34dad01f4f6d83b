import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vlmuq.data.context_set import ContextSet
from vlmuq.data.datasets import dataset_name, load_dataset, load_ood
from vlmuq.data.layouts import Dataset, Split
from vlmuq.data.partition import partition
from vlmuq.data.storage import ASSETS, load_tensors, replacing, save_tensors

RANDOM = np.random.default_rng(0)


def make_folder(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(RANDOM.integers(256, size=(10, 10, 3), dtype=np.uint8)).save(root / name)
    return root


def blank(n):
    return np.zeros((n, 8, 8), np.uint8)


def test_demo_is_small():
    assert sum(path.stat().st_size for path in ASSETS.glob("demo*")) < 5e6


def test_strays_are_left_out_and_named(tmp_path, capfd):
    make_folder(tmp_path, "cat/1.png", "dog/deep/2.JPG", "loose.png", ".ipynb_checkpoints/3.png")
    (tmp_path / "cat" / "broken.jpg").touch()
    (tmp_path / "empty").mkdir()
    dataset = load_dataset(tmp_path)
    assert (dataset.class_names, dataset.channels, dataset.side) == (["cat", "dog"], 3, 10)
    assert dataset.splits["all"].labels.tolist() == [0, 1]
    said = capfd.readouterr().err
    assert "broken.jpg" in said and "loose.png" in said


def test_classes_match_across_splits_by_name(tmp_path):
    decomposed = unicodedata.normalize("NFD", "CAFÉ")
    make_folder(tmp_path, "Train/bar/1.png", "Train/café/2.png", f"Valid/{decomposed}/3.png")
    assert load_dataset(tmp_path).splits["val"].labels.tolist() == [1]


def test_a_class_may_be_called_train(tmp_path):
    assert load_dataset(make_folder(tmp_path, "train/1.png", "bus/2.png")).class_names == [
        "bus",
        "train",
    ]


def test_splits_beside_classes_are_ambiguous(tmp_path):
    with pytest.raises(ValueError, match="splits or classes"):
        load_dataset(make_folder(tmp_path, "train/cat/1.png", "dog/2.png"))


def test_splits_with_longer_names(tmp_path):
    dataset = load_dataset(make_folder(tmp_path, "training_set/cat/1.png", "seg_test/cat/2.png"))
    assert (dataset.class_names, set(dataset.splits)) == (["cat"], {"train", "test"})


def test_a_copy_cannot_land_on_both_sides_of_a_split(tmp_path):
    make_folder(tmp_path, "cat/1.png", "cat/2.png")
    (tmp_path / "cat" / "1 (1).png").write_bytes((tmp_path / "cat" / "1.png").read_bytes())
    assert len(load_dataset(tmp_path).splits["all"]) == 2


def test_official_medmnist_files_get_their_class_names(tmp_path):
    np.savez(tmp_path / "pneumoniamnist_64.npz", test_images=blank(2), test_labels=[0, 1])
    assert load_dataset(tmp_path / "pneumoniamnist_64.npz").class_names == ["normal", "pneumonia"]


def test_ood_needs_no_labels(tmp_path):
    np.savez(tmp_path / "a.npz", test_images=blank(3))
    flat = make_folder(tmp_path / "flat", "1.png", "2.png")
    assert (len(load_ood(tmp_path / "a.npz")), len(load_ood(flat))) == (3, 2)
    with pytest.raises(ValueError, match="class folders"):
        load_dataset(flat)


def test_npz_labels_are_flat_indices(tmp_path):
    arrays = {"train_labels": [[7], [3]], "test_labels": [[7]]}
    np.savez(tmp_path / "a.npz", train_images=blank(2), test_images=blank(1), **arrays)
    dataset = load_dataset(tmp_path / "a.npz")
    assert dataset.class_names == ["3", "7"]
    assert dataset.splits["test"].labels.tolist() == [1]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"train_labels": np.zeros((2, 14))}, "Multi-label"),
        ({"train_labels": [0]}, "one label for each of 2"),
        ({"train_labels": [0.5, 1]}, "whole numbers"),
        ({"train_images": np.zeros((2, 8, 8))}, "uint8"),
        ({"train_images": np.zeros((2, 3, 8, 8), np.uint8)}, r"\(2, 3, 8, 8\)"),
        ({"train_images": blank(0)}, "no train_images"),
        ({"class_names": ["a"]}, "from 0 to 0"),
        ({"class_names": np.array([{}, {}])}, "plain arrays"),
    ],
)
def test_bad_npz_names_its_cause(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **{"train_images": blank(2), "train_labels": [0, 1]} | arrays)
    with pytest.raises(ValueError, match=cause):
        load_dataset(tmp_path / "a.npz")


def test_names_are_looked_up_locally_first(tmp_path, monkeypatch):
    np.savez(tmp_path / "fmnist.npz", test_images=blank(3), test_labels=[0, 1, 1])
    make_folder(tmp_path, "pets/cat/1.png")
    monkeypatch.setenv("VLMUQ_DATA", str(tmp_path))
    assert len(load_dataset("Fashion-MNIST").splits["test"]) == 3
    assert load_dataset("pets").name == dataset_name(f"{tmp_path}/pets/") == "pets"
    for wrong, hint in [("cifr10", "Did you mean cifar10"), ("", "not a file")]:
        with pytest.raises(ValueError, match=hint):
            load_dataset(wrong)


@given(st.lists(st.integers(10, 40), min_size=2, max_size=5), st.floats(0.3, 1), st.integers(0, 9))
def test_partition_is_disjoint_and_keeps_every_class(counts, fraction, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    dataset = Dataset("d", list("abcde"), {"all": Split(np.arange(len(labels)), labels)}, 1, 8)
    parts = partition(dataset, fraction, seed)
    assert len({i for part in parts for i in part.images}) == sum(map(len, parts))
    assert all(set(part.labels) == set(labels) for part in parts)
    assert np.array_equal(parts.test.images, partition(dataset, 1, seed).test.images)


def test_a_test_class_without_training_images_is_named(tmp_path):
    names = [f"train/{c}/{i}.png" for c in "ab" for i in range(3)]
    with pytest.raises(ValueError, match="no training image of these classes: zebra"):
        partition(load_dataset(make_folder(tmp_path, *names, "test/zebra/1.png")))


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_foreign_files_are_refused(tmp_path):
    save_tensors(tmp_path / "a", {}, {}, kind="classifier", version=2)
    (tmp_path / "b").write_text("hello")
    for name, kind, cause in [
        ("a", "classifier", "upgrade"),
        ("a", "other", "not a"),
        ("b", "x", "damaged"),
    ]:
        with pytest.raises(ValueError, match=cause):
            load_tensors(tmp_path / name, kind=kind, version=1)
    with pytest.raises(ValueError, match="one embedding for each"):
        ContextSet(blank(2), np.zeros((3, 4)))
