"""A stored file gives back what was put in it, or is refused."""

import numpy as np
import pytest
import torch

from vlmuq.data.context_set import ContextSet
from vlmuq.data.storage import digest, load_tensors, save_tensors
from vlmuq.encoders.cache import FeatureCache, Features

TENSORS = {
    "weight": torch.arange(1.0, 7).view(2, 3).T,
    "half": torch.ones(2, dtype=torch.bfloat16),
    "count": torch.tensor(3),
    "mask": torch.tensor([False]),
    "none": torch.ones(2, 0),
}


def flips(path):
    "Changes one bit of the file at each turn."
    whole = path.read_bytes()
    for place in range(len(whole)):
        flipped = whole[place] ^ 1 << place % 8
        path.write_bytes(whole[:place] + bytes([flipped]) + whole[place + 1 :])
        yield


def test_any_changed_bit_of_a_tensor_file_is_noticed(tmp_path):
    header = {"threshold": 0.25, "by_class": {10: "a", 2: float("inf")}}
    save_tensors(path := tmp_path / "a", TENSORS, header, kind="model", version=1)
    torch.testing.assert_close(load_tensors(path, kind="model", version=1)[0], TENSORS)
    for _ in flips(path):
        with pytest.raises(ValueError, match=r"damaged|not a vlmuq"):
            load_tensors(path, kind="model", version=1)


def test_loaded_tensors_do_not_depend_on_their_file(tmp_path):
    save_tensors(path := tmp_path / "a", TENSORS, {}, kind="model", version=1)
    loaded, _ = load_tensors(path, kind="model", version=1)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    torch.testing.assert_close(loaded, TENSORS)


def test_a_damaged_cache_entry_is_computed_again_once(tmp_path):
    keys, computed = [digest(row) for row in range(64)], []

    def compute(rows):
        computed.extend(rows)
        return Features(torch.ones(len(rows), 512), torch.ones(len(rows), 0))

    FeatureCache(tmp_path).fetch(keys, compute)
    (shard,) = tmp_path.iterdir()
    with shard.open("r+b") as file:
        file.seek(8192)
        file.write(bytes(65536))
    for _ in range(2):
        assert FeatureCache(tmp_path).fetch(keys[:60], compute).embeddings.all()
        assert len(computed) == 64 + 60


def test_a_damaged_context_set_is_refused(tmp_path):
    context = ContextSet(np.arange(128, dtype=np.uint8).reshape(2, 8, 8), np.eye(2), {"n": 2})
    context.save(path := tmp_path / "context.npz")
    for _ in flips(path):
        try:
            loaded = ContextSet.load(path)  # some bytes, such as dates, are never read
        except ValueError:
            continue
        assert np.array_equal(loaded.images, context.images)
        assert np.array_equal(loaded.embeddings, context.embeddings)
        assert loaded.provenance == context.provenance
