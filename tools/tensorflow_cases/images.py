"""Resizing, block rearrangement, detection and spectra."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from . import Array, Case, between, case, floats, ints, normal, uniform

raw = tf.raw_ops
GRIDS: list[dict[str, bool]] = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
SIZES = ([7, 9], [3, 2], [8, 10], [1, 5])


def boxes(*shape: int) -> Array:
    corners = uniform(*shape, 2) / 2
    return np.concatenate([corners, corners + 0.3 + uniform(*shape, 2) / 5], -1)


def resizing() -> Iterator[Case]:
    x = normal(2, 4, 5, 2)
    yield case(
        "resize_bilinear",
        lambda x: [raw.ResizeBilinear(images=x, size=s, **g) for s in SIZES for g in GRIDS],
        x,
    )
    yield case(
        "resize_nearest",
        lambda x: [raw.ResizeNearestNeighbor(images=x, size=s, **g) for s in SIZES for g in GRIDS],
        x,
    )
    yield case(
        "resize_bicubic", lambda x: [raw.ResizeBicubic(images=x, size=[8, 10], **g) for g in GRIDS[::2]], x
    )
    yield case(
        "resize_given",
        lambda x, size: [tf.image.resize(x, size, method) for method in ("bilinear", "nearest")],
        *(between(0, 256, 1, 4, 5, 3).astype(np.uint8), ints([6, 7])),
    )
    regions = floats([[0.1, 0.2, 0.8, 0.9], [-0.2, 0.3, 0.7, 1.3], [0.9, 0.85, 0.2, 0.1], [0, 0, 1, 1]])
    yield case(
        "crop_and_resize",
        lambda x, regions, i: [
            tf.image.crop_and_resize(x, regions, i, [3, 4]),
            tf.image.crop_and_resize(x, regions, i, [1, 3], extrapolation_value=-2),
            tf.image.crop_and_resize(x, regions, i, [4, 3], "nearest"),
        ],
        *(x, regions, ints([1, 0, 1, 0])),
    )
    yield case(
        "depth_to_space",
        lambda x: [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2)],
        normal(2, 2, 4, 8),
    )
    yield case(
        "space_to_batch",
        lambda x: [tf.space_to_batch(x, [2, 3], [[1, 1], [0, 1]]), tf.space_to_batch(x, [2], [[0, 0]])],
        x,
    )
    yield case(
        "batch_to_space",
        lambda x: [tf.batch_to_space(x, [2, 3], [[1, 0], [0, 2]]), tf.batch_to_space(x, [2], [[0, 0]])],
        normal(12, 2, 3, 2),
    )


def square_blocks(x: Any) -> list[Any]:
    blocks = raw.SpaceToBatch(input=x, paddings=[[1, 1], [0, 1]], block_size=2)
    return [blocks, raw.BatchToSpace(input=blocks, crops=[[0, 1], [2, 0]], block_size=2)]


def suppressed(regions: Any, scores: Any) -> list[Any]:
    common = {"boxes": regions, "scores": scores, "max_output_size": 9, "iou_threshold": 0.3}
    return [
        raw.NonMaxSuppression(**common),
        raw.NonMaxSuppressionV2(**{**common, "max_output_size": 2}),
        raw.NonMaxSuppressionV3(**common, score_threshold=0.25),
        *raw.NonMaxSuppressionV4(**common, score_threshold=-0.5, pad_to_max_output_size=True),
        *raw.NonMaxSuppressionV5(**common, score_threshold=0.0, soft_nms_sigma=0.0),
        *raw.NonMaxSuppressionV5(
            **common, score_threshold=0.0, soft_nms_sigma=0.0, pad_to_max_output_size=True
        ),
    ]


def detection() -> Iterator[Case]:
    yield case("suppression", suppressed, boxes(12), normal(12), later_calls=[[boxes(12), normal(12) - 9]])
    combined = tf.image.combined_non_max_suppression
    yield case(
        "combined_suppression",
        lambda regions, scores: [
            *combined(regions, scores, 3, 7, 0.3, 0.6),
            *combined(regions[:, :, :1], scores, 2, 9, 0.4, pad_per_class=True, clip_boxes=False),
        ],
        *(1.3 * boxes(2, 8, 3), uniform(2, 8, 3)),
        open_axes=2,
    )


def spectrum(x: Any) -> list[Any]:
    spectra = [tf.signal.rfft(x, [length]) for length in (16, 8, 21)]
    parts = [f(z) for z in spectra for f in (tf.math.real, tf.math.imag, tf.abs)]
    return [*parts, tf.signal.irfft(spectra[0]), *(f(tf.complex(x, x + 1)) for f in (tf.abs, tf.math.angle))]


def planar_spectrum(x: Any) -> list[Any]:
    z = tf.signal.rfft2d(x, [4, 8])
    z = tf.squeeze(tf.transpose(tf.slice(z, [0, 1, 0], [-1, 2, -1]))[1:, :, :1], [2])
    z = tf.pad(tf.reshape(tf.expand_dims(z, 0), [-1]), [[1, 0]])
    return [tf.math.real(z), tf.math.imag(z)]


def speech_features(x: Any) -> list[Any]:
    power = raw.AudioSpectrogram(input=x, window_size=100, stride=60, magnitude_squared=True)
    bands = {"filterbank_channel_count": 9, "dct_coefficient_count": 5, "lower_frequency_limit": 100}
    return [
        raw.AudioSpectrogram(input=x, window_size=32, stride=90),
        *(raw.Mfcc(spectrogram=power, sample_rate=8000, **options) for options in ({}, bands)),
    ]


def log_mel(x: Any) -> Any:
    magnitudes = tf.abs(tf.signal.stft(x, 25, 10, 32))
    return tf.math.log(magnitudes @ tf.signal.linear_to_mel_weight_matrix(5, 17) + 0.01)


def cases() -> Iterator[Case]:
    yield from resizing()
    yield case("square_blocks", square_blocks, normal(2, 4, 5, 2))
    yield from detection()
    yield case("spectrum", spectrum, normal(2, 12), open_axes=1)
    yield case("log_mel", log_mel, normal(120))
    yield case("spectrum_planar", planar_spectrum, normal(2, 4, 6), open_axes=1)
    yield case("speech_features", speech_features, normal(230, 1))
