"""Models that decode their own picture files. Every level must be TensorFlow's."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image

from . import Array, Case, between, ints, served, texts


def scene(width: int = 21, height: int = 19, channels: int = 3) -> Array:
    """Has slopes, noise and hard edges, and a size that fills no block."""
    levels = np.add.outer(np.arange(height) * 5, np.arange(width) * 3)[..., None] + between(
        0, 60, height, width, channels
    )
    levels[: height // 2, : width // 3] = between(0, 2, height // 2, width // 3, channels) * 255
    return np.asarray(levels, np.uint8)


def saved(picture: Image.Image, kind: str = "JPEG", **options: Any) -> bytes:
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def without_segments(jpeg: bytes, marker: bytes) -> bytes:
    while (at := jpeg.find(marker)) >= 0:
        jpeg = jpeg[:at] + jpeg[at + 2 + int.from_bytes(jpeg[at + 2 : at + 4]) :]
    return jpeg


def jpegs() -> list[bytes]:
    picture, exif = Image.fromarray(scene()), Image.Exif()
    exif[0x0112] = 6
    inks = saved(Image.frombytes("CMYK", picture.size, scene(channels=4).tobytes()))
    # A square picture has as many units whether its colours are halved across or down.
    square = saved(Image.fromarray(scene(16, 16)), subsampling=1)
    return [
        *(
            saved(picture, quality=quality, subsampling=halving)
            for quality in (30, 100)
            for halving in (0, 1, 2)
        ),
        *(saved(picture, quality=90, progressive=True, subsampling=halving) for halving in (0, 2)),
        saved(picture, restart_marker_blocks=1, optimize=True),
        saved(picture, restart_marker_blocks=2, progressive=True),
        saved(picture, exif=exif) + b"after the end",
        saved(picture, keep_rgb=True),
        saved(picture.convert("L"), progressive=True),
        *(saved(Image.fromarray(scene(*size))) for size in [(1, 1), (4, 3), (5, 2), (32, 16)]),
        square.replace(b"\x03\x01\x21\x00", b"\x03\x01\x12\x00"),
        without_segments(saved(picture, quality=100), b"\xff\xc4"),
        inks,
        inks.replace(b"Adobe\0\x64\0\0\0\0\0", b"Adobe\0\x64\0\0\0\0\2"),
        without_segments(inks, b"\xff\xee"),
    ]


def with_chunk(png: bytes, chunk: bytes) -> bytes:
    return (
        png[:33] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]
    )


def pngs() -> list[bytes]:
    picture = Image.fromarray(scene(7, 5, 4))
    colour = picture.convert("RGB")
    deep = (between(0, 65536, 3, 4, channels).astype(np.uint16) for channels in (1, 3, 4))
    return [
        *(saved(picture.convert(mode), "PNG") for mode in ("1", "L", "LA", "RGB", "RGBA")),
        *(saved(colour.quantize(count), "PNG") for count in (4, 30)),
        saved(colour.quantize(30), "PNG", transparency=2),
        saved(colour, "PNG", transparency=colour.getpixel((0, 0))),
        *(
            with_chunk(saved(colour, "PNG"), chunk)
            for chunk in (b"sRGB\0", b"gAMA" + struct.pack(">I", 60_000))
        ),
        *(tf.io.encode_png(levels).numpy() for levels in deep),
    ]


def classifier(files: Any) -> Any:
    def prepare(text: Any) -> Any:
        picture = tf.io.decode_image(tf.io.decode_base64(text), 3, expand_animations=False)
        return tf.image.resize(tf.image.convert_image_dtype(picture, tf.float32), [4, 4])

    return tf.map_fn(prepare, files, fn_output_signature=tf.float32)


def cases() -> Iterator[Case]:
    jpeg, png = jpegs(), pngs()
    bmp = saved(Image.fromarray(scene(5, 3)), "BMP")
    bad = [
        b"",
        b"1",
        jpeg[0][:100],
        jpeg[0][:-40],
        jpeg[6][:-40],
        png[3][:-30],
        saved(Image.fromarray(scene()), "TIFF"),
    ]
    functions = {
        "jpeg": (lambda x: [tf.io.decode_jpeg(x), tf.io.decode_jpeg(x, 3)], [*jpeg, png[1], *bad]),
        "jpeg_grey": (lambda x: [tf.io.decode_jpeg(x, 1), tf.io.extract_jpeg_shape(x)], jpeg),
        "jpeg_options": (
            lambda x: tf.io.decode_jpeg(x, fancy_upscaling=False, dct_method="INTEGER_ACCURATE"),
            jpeg[:8],
        ),
        "png": (
            lambda x: [
                tf.io.decode_png(x, n, dtype) for n in (0, 1, 3, 4) for dtype in (tf.uint8, tf.uint16)
            ],
            [*png, jpeg[0]],
        ),
        "any_picture": (
            lambda x: [tf.io.decode_image(x, 3, dtype) for dtype in (tf.uint8, tf.uint16, tf.float32)],
            [jpeg[-6], png[4], png[-1], bmp],
        ),
        "bmp": (tf.io.decode_bmp, [bmp, bmp[:-9]]),
        "still_gif": (tf.io.decode_gif, [png[3]]),
    }
    for name, (function, files) in functions.items():
        yield served(name, function, *map(texts, files), forms=["v2"])
    windows = [
        [0, 0, 19, 21],
        [3, 5, 9, 7],
        [16, 16, 3, 4],
        [1, 17, 4, 4],
        [0, 0, 20, 1],
        [-1, 0, 1, 1],
        [0, 0, 0, 1],
    ]
    calls = [(texts(file), ints(window)) for file in (jpeg[4], jpeg[5]) for window in windows]
    yield served("jpeg_cropped", tf.io.decode_and_crop_jpeg, *calls, forms=["v2"])
    batches = [[jpeg[2], png[4], jpeg[12]], [jpeg[0]], [jpeg[0], b"1"]]
    yield served("pictures_mapped", classifier, *(tf.io.encode_base64(files).numpy() for files in batches))
