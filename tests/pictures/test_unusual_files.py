"""Damage that decoders pass over, orientations in unusual places, and the rarer kinds of TIFF."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from pictures.test_decoding import as_shown, error_for, pixels
from support import jpegs
from support.pictures import saved

NOISE = np.random.default_rng(0).integers(0, 256, (18, 21, 3), np.uint8)
GREY = NOISE[..., 0]


@pytest.mark.parametrize("file", jpegs.WITH_LEFTOVER.values(), ids=jpegs.WITH_LEFTOVER)
def test_a_jpeg_with_data_after_its_last_block_is_refused(ask, file):
    assert "damaged" in error_for(ask, file)


@pytest.mark.parametrize("whole", jpegs.WHOLE.values(), ids=jpegs.WHOLE)
def test_a_cameras_padding_changes_nothing(ask, whole):
    for file in jpegs.padded(whole):
        assert ask(file) == ask(whole)


def exif(tag=0x0112, kind=3) -> bytes:
    """One field whose value is 6, as a SHORT or a LONG."""
    return b"MM\0*" + struct.pack(">IHHHI" + {3: "H2x", 4: "I"}[kind] + "I", 8, 1, tag, kind, 1, 6, 0)


def jpeg_with(*notes: bytes) -> bytes:
    file = saved(GREY, "JPEG")
    segments = b"".join(b"\xff\xe1" + struct.pack(">H", len(note) + 2) + note for note in notes)
    return file[:2] + segments + file[2:]


def png_ending_with(chunk: bytes) -> bytes:
    file = saved(GREY)
    return file[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + zlib.crc32(chunk).to_bytes(4) + file[-12:]


def png_with_xmp(xmp: bytes) -> bytes:
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", xmp.decode())
    return saved(GREY, pnginfo=texts)


PREFIX = b"Exif\0\0"
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
TURNED = {
    # Pillow takes one prefix off as it saves.
    "WebP with a prefix": saved(GREY, "WEBP", lossless=True, exif=2 * PREFIX + exif()),
    "PNG with EXIF last": png_ending_with(b"eXIf" + exif()),
    "two segments": jpeg_with(PREFIX + exif(), PREFIX + exif(tag=0x0128)),
    "a LONG": jpeg_with(PREFIX + exif(kind=4)),
    "XMP in a JPEG": saved(GREY, "JPEG", xmp=XMP, exif=PREFIX + exif(tag=0x0128)),
    "XMP in a WebP": saved(GREY, "WEBP", lossless=True, xmp=XMP),
    "XMP in a PNG": png_with_xmp(b"<tiff:Orientation>6</tiff:Orientation>"),
    "XMP in a TIFF": saved(GREY, "TIFF", tiffinfo={700: XMP}),
    "BigTIFF": saved(GREY, "TIFF", big_tiff=True, tiffinfo={0x0112: 6}),
}


@pytest.mark.parametrize("file", TURNED.values(), ids=TURNED)
def test_an_orientation_is_found_wherever_it_is_stated(ask, file):
    upright = np.dstack([np.rot90(GREY, -1)] * 3)
    if file.startswith(b"\xff\xd8"):
        upright = as_shown(file)
    assert upright.shape == (21, 18, 3)
    np.testing.assert_allclose(pixels(ask, file), upright, atol=1)


def test_exif_overrules_xmp(ask):
    upright = Image.Exif()
    upright[0x0112] = 1
    assert pixels(ask, saved(GREY, "JPEG", xmp=XMP, exif=upright)).shape == (18, 21, 3)


@pytest.mark.parametrize(
    "file",
    [
        saved(NOISE, "TIFF", big_tiff=True),
        saved(NOISE[..., :2], "TIFF"),
        saved(NOISE[..., :2], "TIFF", compression="tiff_lzw", tiffinfo={317: 2}),
    ],
    ids=["BigTIFF", "grey with alpha", "the same, compressed"],
)
def test_rarer_tiffs_are_decoded(ask, file):
    np.testing.assert_allclose(pixels(ask, file), as_shown(file), atol=0.001)


def tiff_of_planar_tiles() -> bytes:
    fields = {256: 21, 257: 18, 258: 8, 259: 1, 262: 2, 277: 3, 284: 2, 322: 32, 323: 32}
    tables = struct.pack("<6I", 32, 1056, 2080, 1024, 1024, 1024)
    directory = [struct.pack("<HHII", tag, 3, 1, value) for tag, value in fields.items()]
    directory += [struct.pack("<HHII", 324, 4, 3, 8), struct.pack("<HHII", 325, 4, 3, 20)]
    start = b"II*\0" + struct.pack("<I", 32 + 3072) + tables + bytes(3072)
    return start + struct.pack("<H", len(directory)) + b"".join(directory) + bytes(4)


def compression(number: int) -> bytes:
    return struct.pack("<HHIH", 259, 3, 1, number)


JPEG_TIFF = saved(NOISE, "TIFF", compression="jpeg")
UNREADABLE = {
    "JPEG": (JPEG_TIFF, "TIFF with JPEG compression"),
    "old JPEG": (JPEG_TIFF.replace(compression(7), compression(6)), "TIFF with JPEG compression"),
    "signed": (saved(GREY.astype(np.uint16), "TIFF", tiffinfo={339: 2}), "samples are signed"),
    "planar tiles": (tiff_of_planar_tiles(), "separate tiles for each channel"),
}


@pytest.mark.parametrize(("file", "words"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_tiff_that_cannot_be_read_is_told_why(ask, file, words):
    assert words in error_for(ask, file)
