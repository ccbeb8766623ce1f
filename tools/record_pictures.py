"""Writes tests/pictures/samples, a small file of each kind, and what OpenCV makes of tests' pictures.

Usage: tools/venv tasks python tools/record_pictures.py
"""

import io
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL import Image

FOLDER = Path(__file__).resolve().parents[1] / "tests" / "pictures"
OPENCV_FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
}
# Heights and widths: larger than the target, twice the target, smaller, and smaller on one side only.
SOURCES = [(67, 90), (24, 32), (7, 9), (31, 11)]
TARGET = (16, 12)


def scene() -> Image.Image:
    """Smooth colours, since decoders may differ in how they fill in a lossy file's colour at an edge."""
    y, x = np.mgrid[:18, :21]
    return Image.fromarray(np.dstack([40 + 7 * x, 220 - 8 * y, 60 + 3 * x + 4 * y]).astype(np.uint8))


def saved(picture: Image.Image, kind: str, **options: Any) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def without_huffman_tables(jpeg: bytes) -> bytes:
    """A frame as USB cameras send it, which relies on the standard's own tables."""
    return jpeg[: jpeg.index(b"\xff\xc4")] + jpeg[jpeg.index(b"\xff\xda") :]


def header_first(picture: Image.Image, **options: Any) -> bytes:
    """A compressed TIFF whose header survives a cut. Pillow puts it at the end."""
    file = io.BytesIO()
    tifffile.imwrite(file, np.asarray(picture), compression="zlib", **options)
    return file.getvalue()


def samples() -> dict[str, bytes]:
    rgb = scene()
    grey = rgb.convert("L")
    rgba = Image.merge("RGBA", [*rgb.split(), grey])
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    deep_bgr = np.asarray(rgb)[..., ::-1].astype(np.uint16) * 257
    turned = Image.Exif()
    turned[0x0112] = 6
    return {
        "baseline.jpg": saved(rgb, "JPEG", quality=90),
        "progressive.jpg": saved(rgb, "JPEG", quality=90, progressive=True),
        "restarts.jpg": saved(rgb, "JPEG", quality=90, subsampling=1, restart_marker_blocks=1),
        "grey.jpg": saved(grey, "JPEG", quality=90),
        "cmyk.jpg": saved(rgb.convert("CMYK"), "JPEG", quality=90),
        "turned.jpg": saved(rgb, "JPEG", quality=90, exif=turned),
        "webcam.jpg": without_huffman_tables(saved(rgb, "JPEG", quality=90, subsampling=1)),
        "padded.jpg": saved(rgb, "JPEG", quality=90).replace(b"\xff\xdb", bytes(8) + b"\xff\xdb", 1),
        "rgb.png": saved(rgb, "PNG"),
        "alpha.png": saved(rgba, "PNG"),
        "grey-alpha.png": saved(rgba.convert("LA"), "PNG"),
        "palette.png": saved(rgb.quantize(16), "PNG", transparency=3),
        "one-bit.png": saved(rgb.convert("1"), "PNG"),
        "grey16.png": saved(deep, "PNG"),
        "rgb16.png": cv2.imencode(".png", deep_bgr)[1].tobytes(),
        "turned.png": saved(rgb, "PNG", exif=turned),
        "rgb.bmp": saved(rgb, "BMP"),
        "grey.bmp": saved(grey, "BMP"),
        "rgb.tiff": saved(rgb, "TIFF"),
        "lzw.tiff": saved(rgba, "TIFF", compression="tiff_lzw"),
        "cmyk.tiff": saved(rgb.convert("CMYK"), "TIFF", compression="packbits"),
        "grey16.tiff": saved(deep, "TIFF", compression="tiff_adobe_deflate"),
        "strips.tiff": header_first(rgb, rowsperstrip=8, predictor=True),
        "tiles.tiff": header_first(grey, tile=(16, 16), byteorder=">"),
        "turned.tiff": saved(grey, "TIFF", exif=turned),
        "lossy.webp": saved(rgb, "WEBP", quality=90),
        "lossless.webp": saved(rgba, "WEBP", lossless=True, exact=True),
        "turned.webp": saved(rgba, "WEBP", quality=90, exif=turned),
    }


def opencv_resizes() -> dict[str, Any]:
    arrays = {}
    for number, size in enumerate(SOURCES):
        # Black and white noise is the hardest case for a filter, and packs small.
        source = np.random.default_rng(number).integers(0, 2, (*size, 3), np.uint8) * np.uint8(255)
        arrays[f"source{number}"] = source
        for name, flag in OPENCV_FILTERS.items():
            arrays[f"{name}{number}"] = cv2.resize(source, TARGET, interpolation=flag)
    return arrays


def main() -> None:
    (FOLDER / "samples").mkdir(parents=True, exist_ok=True)
    for name, content in samples().items():
        (FOLDER / "samples" / name).write_bytes(content)
    np.savez_compressed(FOLDER / "opencv.npz", **opencv_resizes())


if __name__ == "__main__":
    main()
