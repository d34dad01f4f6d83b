import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, transforms

from vlmuq.context.embed import make_context
from vlmuq.data.inputs import as_examples, as_images, as_pixels
from vlmuq.data.layouts import Split
from vlmuq.encoders.images import NetworkEncoder

PIXELS = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
FLOATS = torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 255
LABELS = np.arange(6) // 3
NAMES = ["cat"] * 3 + ["dog"] * 3
PAIRS = data.TensorDataset(FLOATS, torch.from_numpy(LABELS))


@pytest.fixture
def folder(tmp_path):
    for row, name in enumerate(NAMES):
        (tmp_path / name).mkdir(exist_ok=True)
        Image.fromarray(PIXELS[row]).save(tmp_path / name / f"{row}.png")
    return tmp_path


@pytest.mark.parametrize(
    "given",
    [
        PIXELS,
        PIXELS / 255,
        FLOATS,
        FLOATS.numpy(),
        list(FLOATS),
        [*map(Image.fromarray, PIXELS)],
        pd.Series(list(PIXELS), index=range(6, 0, -1)),
        np.concatenate([PIXELS, np.full((6, 8, 8, 1), 255, np.uint8)], axis=3),
        data.TensorDataset(FLOATS),
    ],
)
def test_every_form_gives_the_same_pixels(given):
    assert np.array_equal(as_pixels(given), PIXELS)
    assert as_examples(given)[1] is None


@pytest.mark.parametrize(
    "given",
    [
        PAIRS,
        data.DataLoader(PAIRS, batch_size=4, shuffle=True, drop_last=True),
        data.DataLoader(PAIRS, sampler=data.WeightedRandomSampler([1] * 6, 6)),
        Split(PIXELS, LABELS),
        [{"image": image, "label": label} for image, label in PAIRS],
    ],
)
def test_labels_stay_with_their_images(given):
    images, labels = as_examples(given)
    assert np.array_equal(as_pixels(images), PIXELS)
    assert np.array_equal(labels, LABELS)


@pytest.mark.parametrize("one", [PIXELS[0], FLOATS[0], Image.fromarray(PIXELS[0])])
def test_one_image_is_a_set_of_one(one):
    assert np.array_equal(as_pixels(one), PIXELS[:1])


def test_folders_name_their_classes(folder):
    torch_folder = datasets.ImageFolder(folder, transforms.ToTensor())
    for given in (folder, str(folder), torch_folder, data.DataLoader(torch_folder, shuffle=True)):
        images, labels = as_examples(given)
        assert np.array_equal(as_pixels(images), PIXELS)
        assert labels.tolist() == NAMES
    assert as_examples(folder / "cat")[1] is None
    assert as_images(folder / "cat" / "0.png") == [folder / "cat" / "0.png"]
    assert as_examples(folder, LABELS)[1].tolist() == LABELS.tolist()


def test_a_part_of_a_data_set_brings_in_none_of_the_rest(folder):
    whole = datasets.ImageFolder(folder)
    for part in (
        data.Subset(whole, [1, 4]),
        data.DataLoader(whole, sampler=data.SubsetRandomSampler([4, 1])),
        data.DataLoader(whole, batch_sampler=[[1], [4]]),
    ):
        images, labels = as_examples(part)
        assert np.array_equal(as_pixels(images), PIXELS[[1, 4]])
        assert labels.tolist() == ["cat", "dog"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (2 * FLOATS - 1, "Normalize"),
        (PIXELS.astype(float), "255"),
        (FLOATS * torch.nan, "nan"),
        (PIXELS.astype(int), "uint8"),
        ([], "at least one"),
        ([1, 2], "not int"),
        (None, "NoneType"),
        ("no such folder", "No such"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(given, cause):
    with pytest.raises((ValueError, TypeError, OSError), match=cause):
        as_images(given)


def test_random_transforms_do_not_poison_the_cache(folder):
    encoder = NetworkEncoder(torch.nn.Flatten(), 8, 3)
    encoder.encode_images(datasets.ImageFolder(folder, transforms.RandomHorizontalFlip()))
    for pixels in (PIXELS, PIXELS[:, :, ::-1]):
        expected = pixels.transpose(0, 3, 1, 2).reshape(6, -1) / 255
        assert np.allclose(encoder.encode_images(pixels).embeddings, expected)


def test_a_context_set_is_made_from_a_data_set():
    encoder = NetworkEncoder(torch.nn.Flatten(), 8, 3)
    made, expected = (make_context(given, 4, encoder) for given in (PAIRS, PIXELS))
    assert np.array_equal(made.images, expected.images)
