"""Convolutions, pools and normalisation."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from . import Case, case, normal, uniform

raw = tf.raw_ops
PADDINGS = ("SAME", "VALID")
EXPLICIT = [[0, 0], [1, 2], [0, 1], [0, 0]]


def convolutions() -> Iterator[Case]:
    x, volume = normal(2, 8, 7, 4), normal(1, 4, 5, 6, 2)
    kernel, grouped, depthwise, cube = (
        normal(3, 2, 4, 3),
        normal(3, 3, 2, 6),
        normal(3, 2, 4, 2),
        normal(2, 3, 2, 2, 3),
    )
    yield case(
        "conv",
        lambda x: [tf.nn.conv2d(x, kernel, s, p) for s in (1, 2, [3, 1], 4) for p in (*PADDINGS, EXPLICIT)],
        x,
    )
    yield case(
        "conv_dilated",
        lambda x: [tf.nn.conv2d(x, kernel, s, p, dilations=[2, 3]) for s in (1, 2) for p in PADDINGS],
        x,
    )
    yield case("conv_grouped", lambda x: tf.nn.conv2d(x, grouped, 1, "SAME"), x, open_axes=3)
    yield case("conv_given_kernel", lambda x, k: tf.nn.conv2d(x, k, 2, "SAME"), x, kernel, open_axes=0)
    yield case(
        "conv_of_any_rank",
        lambda x: tf.nn.conv2d(x / 2 - [1, 2, 3, 4], kernel, 1, "VALID"),
        x,
        open_axes=None,
        forms=["v1"],
    )
    yield case("conv_1d", lambda x: [tf.nn.conv1d(x, kernel[:, 0], 2, p) for p in PADDINGS], x[:, 0])
    yield case("conv_3d", lambda x: [tf.nn.conv3d(x, cube, [1, 2, 1, 2, 1], p) for p in PADDINGS], volume)
    yield case(
        "conv_atrous",
        lambda x: [tf.nn.atrous_conv2d(x, kernel, 2, "SAME"), tf.nn.convolution(x, kernel, dilations=2)],
        x,
    )
    yield case(
        "depthwise",
        lambda x: [
            tf.nn.depthwise_conv2d(x, depthwise, [1, s, s, 1], p)
            for s in (1, 2)
            for p in (*PADDINGS, EXPLICIT)
        ],
        x,
    )

    def transposed(x: Any, height: int, width: int, stride: int, padding: Any) -> Any:
        return tf.nn.conv2d_transpose(x, kernel, [tf.shape(x)[0], height, width, 4], stride, padding)

    small = normal(2, 3, 4, 3)
    sizes = [(6, 8, 2, "SAME"), (5, 7, 2, "SAME"), (7, 8, 2, "VALID"), (8, 9, 2, "VALID"), (3, 4, 1, "SAME")]
    sizes += [(12, 16, 4, "SAME"), (10, 13, 4, "SAME")]
    yield case("conv_transposed", lambda x: [transposed(x, *size) for size in sizes], small)
    yield case("conv_transposed_explicit", lambda x: transposed(x, 4, 7, 2, EXPLICIT), small)
    yield case(
        "conv_transposed_doubling",
        lambda x: transposed(x, 2 * tf.shape(x)[1], 2 * tf.shape(x)[2], 2, "SAME"),
        small,
    )
    yield case(
        "conv_transposed_3d",
        lambda x: tf.nn.conv3d_transpose(x, cube, [1, 4, 6, 4, 2], 2),
        normal(1, 2, 3, 2, 3),
    )
    bias, scale = normal(3), uniform(3) + 0.5
    yield case(
        "conv_fused",
        lambda x: tf.nn.relu6(
            tf.compat.v1.nn.fused_batch_norm(
                tf.nn.bias_add(tf.nn.conv2d(x, kernel, 2, "SAME"), bias),
                scale,
                bias,
                -bias,
                scale,
                is_training=False,
            )[0]
        ),
        x,
    )


def pools() -> Iterator[Case]:
    x, volume = normal(2, 8, 7, 3) - 1, normal(1, 4, 5, 6, 2)
    windows = [(k, s, p) for k, s in ((3, 2), (2, 1), ([2, 3], [3, 1]), (1, 2)) for p in PADDINGS]
    yield case("max_pool", lambda x: [tf.nn.max_pool2d(x, *w) for w in (*windows, (3, 2, EXPLICIT))], x)
    yield case(
        "max_pool_v2",
        lambda x: raw.MaxPoolV2(input=x, ksize=[1, 3, 2, 1], strides=[1, 2, 2, 1], padding="SAME"),
        x,
    )
    yield case("avg_pool", lambda x: [tf.nn.avg_pool2d(x, *w) for w in windows], x)
    yield case(
        "pool_3d",
        lambda x: [f(x, 3, 2, p) for f in (tf.nn.max_pool3d, tf.nn.avg_pool3d) for p in PADDINGS],
        volume,
    )
    yield case(
        "patches",
        lambda x: [
            tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 1, 1], [1, r, 1, 1], p)
            for r in (1, 2)
            for p in PADDINGS
        ],
        x,
        open_axes=3,
    )


def normalisation() -> Iterator[Case]:
    x = normal(2, 3, 3, 3)
    moments = {"scale": normal(3), "offset": normal(3), "mean": normal(3), "variance": uniform(3) / 100}
    norms = (raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3)
    yield case(
        "batch_norm",
        lambda x: (
            [f(x=x, **moments, is_training=False)[0] for f in norms]
            + [raw.FusedBatchNormV3(x=x, **moments, epsilon=0.1, data_format="NCHW", is_training=False)[0]]
        ),
        x,
    )
    yield case(
        "batch_norm_of_the_batch",
        lambda x: [
            raw.FusedBatchNormV3(x=x, **moments, data_format=layout, exponential_avg_factor=factor)[:3]
            for layout, factor in (("NHWC", 1), ("NCHW", 0.25))
        ],
        x,
    )
    yield case("lrn", lambda x: [tf.nn.lrn(x), tf.nn.lrn(x, 1, 2.0, 0.3, 0.75)], normal(1, 2, 3, 14))


def channels_first() -> Iterator[Case]:
    kernel, depthwise = normal(3, 2, 4, 4), normal(3, 2, 4, 2)

    def windows(x: Any, layout: str) -> list[Any]:
        def arranged(n: Any, h: Any, w: Any, c: Any) -> list[Any]:
            return [n, c, h, w] if layout == "NCHW" else [n, h, w, c]

        return [
            tf.nn.conv2d(x, kernel, arranged(1, 2, 1, 1), arranged(*EXPLICIT), layout),
            tf.nn.depthwise_conv2d(x, depthwise, arranged(1, 2, 2, 1), "SAME", layout),
            tf.nn.conv2d_transpose(x, kernel, arranged(2, 8, 6, 4), arranged(1, 2, 1, 1), "SAME", layout),
            *(
                f(x, arranged(1, 3, 2, 1), arranged(1, 1, 2, 1), "SAME", layout)
                for f in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
            ),
            *(f(x, 2, data_format=layout) for f in (tf.nn.depth_to_space, tf.nn.space_to_depth)),
        ]

    def stand_in(x: Any) -> list[Any]:
        return [tf.transpose(y, [0, 3, 1, 2]) for y in windows(tf.transpose(x, [0, 2, 3, 1]), "NHWC")]

    yield case("channels_first", lambda x: windows(x, "NCHW"), normal(2, 4, 4, 6), stand_in=stand_in)


def cases() -> Iterator[Case]:
    yield from convolutions()
    yield from pools()
    yield from normalisation()
    yield from channels_first()
