import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from vlmuq.data import images
from vlmuq.data.images import UnreadableImageError, image_digest, list_images, read_image, to_pixels
from vlmuq.data.storage import digest


def through_file(path, image, **options):
    image.save(path, **options)
    return np.asarray(read_image(path))


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_deep_grey_is_scaled_by_its_bit_depth(tmp_path, suffix, bits):
    ramp = (np.arange(256)[None] * (2**bits - 1) / 255).round().astype(np.uint16)
    assert through_file(tmp_path / f"a.{suffix}", Image.fromarray(ramp)).tolist() == [[*range(256)]]


@pytest.mark.parametrize(
    "values",
    [
        np.float32([[0, 0.2, 1]]),
        np.int32([[-1000, -600, 1000]]),
        np.array([[0, 13107, 65535]], ">u2"),
    ],
)
def test_float_signed_and_big_endian_tiffs(tmp_path, values):
    assert through_file(tmp_path / "a.tif", Image.fromarray(values)).tolist() == [[0, 51, 255]]


@pytest.mark.parametrize(
    ("mode", "suffix"), [("P", "png"), ("CMYK", "jpg"), ("CMYK", "tif"), ("RGBA", "webp")]
)
def test_colour_modes_keep_their_colour(tmp_path, mode, suffix):
    pixels = through_file(tmp_path / f"a.{suffix}", Image.new("RGB", (8, 8), "red").convert(mode))
    assert np.abs(pixels.astype(int) - [255, 0, 0]).max() <= 3


def test_transparency_is_laid_on_white(tmp_path):
    assert (through_file(tmp_path / "a.png", Image.new("RGBA", (2, 2), (9, 9, 9, 0))) == 255).all()
    assert (through_file(tmp_path / "b.png", Image.new("LA", (2, 2), (0, 0))) == 255).all()
    assert (through_file(tmp_path / "c.gif", Image.new("P", (2, 2)), transparency=0) == 255).all()


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_is_applied_once(tmp_path, suffix):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = Image.fromarray(np.rot90(upright)).convert("RGB")
    assert np.array_equal(
        through_file(tmp_path / f"a.{suffix}", stored, exif=exif)[..., 0] > 128, upright > 128
    )


@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from(["1", "L", "RGB"]),
    st.sampled_from([1, 3]),
)
def test_any_size_comes_to_the_tasks(width, height, mode, channels):
    pixels = to_pixels([Image.new(mode, (width, height), "white")], 12, channels)
    assert pixels.shape == (1, 12, 12, channels)
    assert (pixels == 255).all()


def test_unreadable_files_give_a_reason(tmp_path, monkeypatch):
    Image.effect_noise((64, 64), 50).save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:900])
    (tmp_path / "text.png").write_text("hello")
    for name, reason in [("cut.jpg", "truncated"), ("text.png", "format"), ("gone.png", "No such")]:
        with pytest.raises(UnreadableImageError, match=f"{name}.*{reason}"):
            read_image(tmp_path / name)
    monkeypatch.setattr(images, "MAX_PIXELS", 100)
    with pytest.raises(UnreadableImageError, match="limit of 100 pixels"):
        read_image(tmp_path / "whole.jpg")


def test_listing_ignores_strays_and_survives_a_loop(tmp_path):
    for name in ["a.JPG", "b/c.Png", "b/notes.txt", "b/._c.png", ".git/d.png", "__MACOSX/e.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / "a.JPG", tmp_path / "b" / "c.Png"]


def test_digest_follows_content():
    pixels = np.zeros((4, 6), np.uint8)
    assert (
        image_digest(pixels)
        == image_digest(Image.fromarray(pixels))
        == image_digest(pixels[..., None])
    )
    assert image_digest(pixels) != image_digest(pixels.T)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_every_orientation_is_turned_as_pillow_turns_it(orientation, suffix, tmp_path):
    (exif := Image.Exif())[0x0112] = orientation
    Image.fromarray(np.arange(6, dtype=np.uint8).reshape(2, 3)).save(
        path := tmp_path / f"a.{suffix}", exif=exif
    )
    with Image.open(path) as image:
        assert np.array_equal(read_image(path), ImageOps.exif_transpose(image))
    assert image_digest(path) == digest(path.read_bytes())


def test_odd_files_are_unreadable_and_no_crash(tmp_path):
    Image.new("L", (1, 20_000)).save(tmp_path / "strip.png")
    Image.new("RGB", (64, 64), "red").save(path := tmp_path / "a.avif")
    head, mark, payload = path.read_bytes().partition(b"mdat")
    path.write_bytes(head + mark + bytes(len(payload)))
    for file in tmp_path.iterdir():
        with pytest.raises(UnreadableImageError):
            read_image(file)
