import base64
import io
import os
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from vlmuq.data import images
from vlmuq.data.images import (
    RELEASE_0_3,
    WHOLE,
    UnreadableImageError,
    data_url,
    image_digest,
    list_files,
    list_images,
    look_at,
    passed_over,
    read_image,
    to_pixels,
)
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


RAMP = np.tile(np.linspace(0, 1, 32, dtype=np.float32), (32, 1))


def is_ramp(pixels, top=255):
    "Whether all but the first rows, where tests put their strays, show RAMP."
    return np.abs(np.atleast_3d(pixels)[12:] - top * RAMP[12:, :, None]).max() <= 1.5


def write_deep_png(path, values):
    "Pillow cannot write 16-bit colour."
    height, width, channels = values.shape
    head = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = [b"IHDR" + head, b"IDAT" + rows, b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def test_heic_is_read_upright(tmp_path):
    upright = np.zeros((128, 64, 3), np.uint8)
    upright[:32] = 255
    (exif := Image.Exif())[0x0112] = 6
    stored = pillow_heif.from_pillow(Image.fromarray(np.rot90(upright)))
    stored.save(path := tmp_path / "IMG_1.HEIC", exif=exif.tobytes())
    assert list_images(tmp_path) == [path]
    assert np.array_equal(np.asarray(read_image(path)) > 128, upright > 128)


@pytest.mark.parametrize(
    ("dtype", "white"), [(np.uint16, 4095), (np.uint16, 65535), (np.float32, 1), (np.float32, 1e-3)]
)
def test_a_set_shares_one_scale(tmp_path, dtype, white):
    paths = [tmp_path / "bright.tif", tmp_path / "dim.tif"]
    for path, share in zip(paths, (1, 1 / 8), strict=True):
        Image.fromarray((RAMP * white * share).astype(dtype)).save(path)
    bright, dim = to_pixels(paths, 32, 1)
    assert is_ramp(bright) and is_ramp(dim, 255 / 8)
    fixed = WHOLE.fitted(map(look_at, paths))
    assert np.array_equal(to_pixels(paths[1:], 32, 1, fixed)[0], dim)


@pytest.mark.parametrize(
    ("stray", "extent"),
    [(1.02, 1), (50, 1), (-9999, 1), (-9999, 12), (-3.4e38, 12), (3.4e38, 12), (np.nan, 12)],
)
def test_stray_values_do_not_set_the_scale(tmp_path, stray, extent):
    values = RAMP.copy()
    values[:extent, : extent**2] = stray
    assert is_ramp(through_file(tmp_path / "a.tif", Image.fromarray(values)))


def test_specks_on_black_and_narrow_ranges_are_still_seen():
    specks = np.zeros((100, 100), np.uint16)
    specks[5, 5:7] = 1000, 4095
    assert np.asarray(read_image(Image.fromarray(specks)))[5, 5:7].tolist() == [62, 255]
    thermal = Image.fromarray((29_000 + 1000 * RAMP).astype(np.uint16))
    assert is_ramp(np.asarray(read_image(thermal)))


@pytest.mark.parametrize("channels", [2, 3, 4])
@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_colour_uses_the_full_range(tmp_path, channels, white):
    values = np.dstack([RAMP * white] * channels).round()
    if channels != 3:
        values[..., -1] = 65535
    write_deep_png(path := tmp_path / "a.png", values)
    assert is_ramp(np.asarray(read_image(path)))
    assert np.max(read_image(path, reading=RELEASE_0_3)) == white // 256


@pytest.mark.parametrize(
    ("inks", "ground"), [(["white"], 0), (["navy"], 255), (["white", "black"], 128)]
)
def test_artwork_shows_against_its_ground(tmp_path, inks, ground):
    image = Image.new("RGBA", (40, 20), (255, 255, 255, 0))
    for place, ink in enumerate(inks):
        image.paste(ink, (5 + 20 * place, 5, 15 + 20 * place, 15))
    pixels = through_file(tmp_path / "a.png", image)
    assert (pixels[0, 0] == ground).all()
    assert tuple(pixels[10, 10]) == image.getpixel((10, 10))[:3]


@pytest.mark.parametrize(
    ("suffix", "frames"), [("tif", 12), ("gif", 12), ("webp", 12), ("png", 12), ("mpo", 1)]
)
def test_frames_are_counted_but_not_a_cameras_previews(tmp_path, suffix, frames):
    first, *rest = (Image.new("RGB", (8, 8), (20 * i, 0, 0)) for i in range(12))
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=rest)
    assert look_at(path).frames == frames


def test_deep_colour_in_planes(tmp_path):
    tifffile = pytest.importorskip("tifffile")
    planes = np.stack([(RAMP * 4095).round().astype(np.uint16)] * 3)
    tifffile.imwrite(path := tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    assert is_ramp(np.asarray(read_image(path)))


def test_a_tiffs_thumbnail_is_no_frame(tmp_path):
    preview = Image.new("L", (4, 4))
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    Image.new("L", (8, 8)).save(path := tmp_path / "a.tif", append_images=[preview])
    assert look_at(path).frames == 1


@pytest.mark.parametrize(
    ("size", "shown"), [((300, 1), (112, 1)), ((1, 999), (1, 112)), ((3, 2), (3, 2))]
)
def test_any_shape_has_a_thumbnail(tmp_path, size, shown):
    Image.new("P", size).save(path := tmp_path / "a.gif", comment="a secret")
    data = base64.b64decode(data_url(path, 112).removeprefix("data:image/jpeg;base64,"))
    assert Image.open(io.BytesIO(data)).size == shown
    assert b"secret" not in data


def test_every_file_is_an_image_or_is_counted(tmp_path):
    found = {
        "a.tga": "tga",
        "photo": "jpeg",
        "scan": "tiff",
        "scan.001": "tiff",
        "b.jpg_large": "jpeg",
    }
    others = {"raw.dng": "tiff", "raw.CR2": "tiff", ".hidden.jpg": "jpeg", "drawing.eps": "eps"}
    for name, kind in (found | others).items():
        Image.new("RGB", (8, 8), "red").save(tmp_path / name, kind)
    for name in ("a.dcm", "b.dcm", "README"):
        (tmp_path / name).write_text("BM is how a bitmap starts")
    listing = list_files(tmp_path)
    assert {path.name for path in listing.images} == set(found)
    assert all(read_image(path).size == (8, 8) for path in listing.images)
    assert passed_over(listing.others).startswith("Passed over 7 other files: 2 .dcm, 1 hidden")
    assert passed_over([]) == ""


@pytest.mark.skipif(os.name != "posix", reason="needs a named pipe")
def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert list_files(tmp_path) == ([], [tmp_path / "pipe"])


def test_images_that_some_reading_tells_apart_differ_in_digest():
    deep = [Image.fromarray((RAMP * white).astype(np.uint16)) for white in (1023, 4095)]
    assert image_digest(deep[0]) != image_digest(deep[1])
