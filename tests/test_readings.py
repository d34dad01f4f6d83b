"""How encoders read odd images, and what they keep in the cache."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from vlmuq.data import survey
from vlmuq.data.images import CENTRE, RELEASE_0_3, WHOLE, image_digest, list_images, stored_reading
from vlmuq.data.storage import load_tensors, save_tensors
from vlmuq.encoders.images import NetworkEncoder
from vlmuq.encoders.together import encode_together
from vlmuq.encoders.windows import windows
from vlmuq.function_space.classifier import Classifier
from vlmuq.function_space.training import Protocol

RELEASED = Path(__file__).parent / "released"
FILES = list_images(RELEASED / "images")  # release 0.3.1 encoded these into features.safetensors


def pixels_encoder(reading=WHOLE):
    return NetworkEncoder(torch.nn.Flatten(), 8, 3, reading=reading)


def released_features():
    return load_tensors(RELEASED / "features.safetensors", kind="features", version=1)[0]


def test_old_models_see_what_they_saw():
    assert stored_reading({}) == RELEASE_0_3
    for reading in (WHOLE, CENTRE):  # these fill the cache first, and must not be taken for it
        pixels_encoder(reading).encode_images(FILES)
    found = pixels_encoder(RELEASE_0_3).encode_images(FILES).embeddings
    assert torch.equal(found, released_features()["embeddings"])


@pytest.mark.parametrize(
    ("reading", "changed"),
    [(CENTRE, {"artwork", "dim", "no_data"}), (WHOLE, {"artwork", "dim", "no_data", "wide"})],
)
def test_keys_change_only_where_pixels_do(reading, changed):
    old, encoder = released_features(), pixels_encoder(reading)
    new = encoder.encode_images(FILES).embeddings
    rows = list(zip(FILES, old["keys"].numpy(), old["embeddings"], new, strict=True))
    known = encoder.image_cache.known()
    assert {file.stem for file, key, *_ in rows if key.tobytes().hex() not in known} == changed
    assert {file.stem for file, _, was, now in rows if not torch.equal(was, now)} == changed


def test_a_released_cache_is_used_unless_part_of_it_is_blank(monkeypatch):
    encoder, whole = pixels_encoder(RELEASE_0_3), (RELEASED / "features.safetensors").read_bytes()
    encoder.image_cache.known()
    (shard := encoder.image_cache.folder / "old.safetensors").write_bytes(whole)
    with monkeypatch.context() as patched:
        patched.setattr(encoder, "forward", None)
        expected = encoder.encode_images(FILES).embeddings
    shard.write_bytes(whole[:2000] + bytes(1024) + whole[3024:])
    assert torch.equal(encoder.encode_images(FILES).embeddings, expected)


def test_a_fitted_reading_gives_the_same_answer_alone_and_after_storing():
    encoded = encode_together([pixels_encoder()], FILES)
    reading = stored_reading(json.loads(json.dumps({"reading": encoded.reading})))
    alone = torch.cat([pixels_encoder(reading).encode_images(file).embeddings for file in FILES])
    assert torch.equal(alone, encoded.embeddings[0])
    assert encoded.reading == survey.fit_reading(FILES)
    assert encoded.keys == [*map(image_digest, FILES)]


@pytest.mark.parametrize("tall", [False, True])
@pytest.mark.parametrize("start", [0, 8, 16])
def test_a_subject_anywhere_along_a_strip_is_seen(tall, start):
    subject = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    strip = np.full((8, 24, 3), 90, np.uint8)
    strip[:, start : start + 8] = subject
    given = [image.swapaxes(0, 1) if tall else image for image in (strip, subject)]
    assert torch.equal(*pixels_encoder().encode_images(given).embeddings)
    assert torch.equal(*pixels_encoder(CENTRE).encode_images(given).embeddings) == (start == 8)


@pytest.mark.parametrize("width", [17, 35, 36, 75, 3000])
def test_windows_leave_no_gap(width):
    for column in range(0, width, width // 17):
        strip = Image.new("L", (width, 10))
        strip.paste(255, (column, 0, column + 1, 5))
        assert all(np.any(window) for window, _ in windows(strip))


def test_notes_name_stacks_and_images_that_the_scale_hides(tmp_path):
    ramp = np.tile(np.arange(0, 4000, 250, dtype=np.uint16), (16, 1))
    frames = [Image.fromarray(values) for values in (ramp, ramp // 100, ramp * 16)]
    frames[0].save(stack := tmp_path / "stack.tif", append_images=frames[1:])
    reading = survey.fit_reading(frames[:1])
    notes = encode_together([pixels_encoder(reading)], [*frames, stack]).notes
    assert notes == {
        1: "nearly blank on the scale of its set, 0 to 4095",
        2: "mostly outside the scale of its set, 0 to 4095",
        3: "a stack of 3 frames, of which only the first was read",
    }


@pytest.mark.skipif(os.name != "posix", reason="elsewhere every file is hashed")
def test_only_changed_files_are_hashed_again(tmp_path, monkeypatch):
    files = [Path(shutil.copy(FILES[row % 7], tmp_path / f"{row}.png")) for row in range(32)]
    hashed = []
    monkeypatch.setattr(survey, "image_digest", lambda f: hashed.append(f) or image_digest(f))
    monkeypatch.setattr(survey, "_SETTLED_NS", 10**12)
    assert survey.survey(files) == survey.survey(files)
    assert len(hashed) == 64  # too fresh to be trusted

    monkeypatch.setattr(survey, "_SETTLED_NS", 0)
    before = survey.survey(files)
    written, content = files[5].stat(), files[5].read_bytes()
    files[5].write_bytes(content[:-1] + b"?")
    os.utime(files[5], ns=(written.st_atime_ns, written.st_mtime_ns))
    hashed.clear()
    after = survey.survey(files)
    assert hashed == [files[5]]
    assert after[5].digest != before[5].digest
    assert after[:5] == before[:5]


def test_a_classifier_keeps_its_reading(tmp_path):
    by_name = {file.stem: file for file in FILES}
    bright, dim = by_name["bright"], by_name["dim"]
    model = Classifier(protocol=Protocol(epochs=1), image_size=8, device="cpu")
    together = model.fit([bright, dim] * 10, [0, 1] * 10).predict_proba([bright, dim])
    model.save(path := tmp_path / "model.safetensors")
    assert np.allclose(Classifier.load(path).predict_proba(dim), together[1:])

    weights, header = load_tensors(path, kind="classifier", version=1)
    del header["reading"]
    save_tensors(path, weights, header, kind="classifier", version=1)
    assert Classifier.load(path).reading_ == RELEASE_0_3
