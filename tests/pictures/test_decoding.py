"""Picture files as they really come, held to what Pillow makes of them."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from support import pictures
from support.pictures import saved

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())


def pixels(ask, file: bytes) -> np.ndarray:
    return np.array(ask(file)["seen"][0])


def as_shown(file: bytes) -> np.ndarray:
    picture = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    # Pillow's own conversion clips these.
    if picture.mode == "I;16":
        return np.dstack([np.asarray(picture) / 257] * 3)
    return np.asarray(picture.convert("RGB"))


def error_for(ask, file: bytes) -> str:
    reply = ask.server.ask("/models/m", file)
    assert reply.status == 400, reply.body[:200]
    return reply.json["error"]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_each_kind_of_file_gives_the_pixels_that_a_viewer_shows(ask, sample):
    is_lossy = sample.suffix == ".jpg" or sample.name in ("lossy.webp", "turned.webp")
    file = sample.read_bytes()
    np.testing.assert_allclose(pixels(ask, file), as_shown(file), atol=3 if is_lossy else 0.001)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_is_applied(ask, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = saved(np.random.default_rng(0).integers(0, 256, (18, 21), np.uint8), "JPEG", exif=exif)
    np.testing.assert_allclose(pixels(ask, file), as_shown(file), atol=1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_twelve_bit_camera_keeps_all_its_levels(ask, kind):
    levels = np.linspace(0, 4095, 18 * 21).reshape(18, 21).astype(np.uint16)
    np.testing.assert_allclose(pixels(ask, saved(levels, kind))[..., 0] * 257, levels, atol=0.01)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_cut_file_is_refused(ask, sample):
    file = sample.read_bytes()
    for length in len(file) // 2, len(file) - 12:
        assert "cut short or damaged" in error_for(ask, file[:length])


def test_a_png_with_a_changed_byte_is_refused(ask):
    file = bytearray(saved(np.zeros((18, 21), np.uint8), compress_level=0))
    file[len(file) // 2] ^= 1
    assert "damaged" in error_for(ask, bytes(file))


def test_a_jpeg_that_lost_a_piece_is_refused(ask):
    file = saved(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8), "JPEG")
    assert "damaged" in error_for(ask, file[:1000] + file[1500:])


def claiming(kind: str, width: int, height: int) -> bytes:
    """A tiny file whose header states this size."""
    file = bytearray(pictures.encoded(size=(8, 8), kind=kind))
    if kind == "PNG":
        struct.pack_into(">II", file, 16, width, height)
        struct.pack_into(">I", file, 29, zlib.crc32(file[12:29]))
    elif kind == "JPEG":
        struct.pack_into(">HH", file, file.index(b"\xff\xc0") + 5, height, width)
    elif kind == "WEBP":
        struct.pack_into("<HH", file, 26, width, height)
    else:
        struct.pack_into("<II", file, 18, width, height)
    return bytes(file)


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "WEBP"])
def test_too_many_pixels_are_refused_from_the_header(ask, kind):
    assert "16000 x 10001 pixels, and the limit is 160 million" in error_for(
        ask, claiming(kind, 16000, 10001)
    )


def test_what_is_no_picture_is_refused_with_the_formats(ask):
    for file in pictures.encoded(kind="GIF"), b"\x00\x01 no picture":
        assert "JPEG, PNG, BMP, TIFF or WebP" in error_for(ask, file)
    assert "save it as a PNG" in error_for(ask, saved(np.zeros((18, 21), np.float32), "TIFF"))
