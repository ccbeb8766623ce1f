"""Operators that make, reshape, cut and join tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from . import Case, between, case, floats, ints, longs, normal

raw = tf.raw_ops


def strided_slices(x: Any) -> list[Any]:
    return [
        *(x[1], x[-1, 1:, -2], x[:, ::2], x[..., 1], x[1, ..., None, 2:], x[None, :, None, -1], x[...]),
        *(x[::-1], x[:, 2::-1, :0:-2], x[:, -2:-5:-1], x[-99:99, 99:-99:-1], x[2:1], x[0, 1, 2], x[:, :-1]),
        x[:, -99::-1],
        tf.strided_slice(x, [2], [3], [1], begin_mask=1, shrink_axis_mask=1),
        tf.strided_slice(x, [1, 9], [9, 3], [1, 1], begin_mask=2, end_mask=1),
        tf.strided_slice(x, [0, 1], [0, 0], [1, 1], new_axis_mask=1, shrink_axis_mask=3),
        tf.strided_slice(x, longs([0, 1]), longs([2, 4]), longs([1, 2])),
    ]


def passed_on(x: Any) -> list[Any]:
    with tf.control_dependencies([tf.debugging.Assert(tf.size(x) > 0, [x]), tf.no_op(), tf.print("")]):
        x = tf.ensure_shape(tf.stop_gradient(x), [None, 3, 4])
    x = raw.Print(input=x, data=[0], first_n=0)
    x = raw.PreventGradient(input=raw.Snapshot(input=tf.debugging.check_numerics(x, "x")))
    return [*tf.identity_n([x, -x]), x + tf.compat.v1.placeholder_with_default(2.0, [])]


def constants(x: Any) -> list[Any]:
    kinds = (np.uint8, np.int8, np.int16, np.uint16, np.int64, np.uint32, np.float16, np.float64, np.bool_)
    listed = [tf.constant(3, tf.as_dtype(kind), [2]) for kind in kinds[:-1]]
    packed = [tf.constant(np.array([0, 5], kind)) for kind in kinds]
    return [x + tf.cast(value, tf.float32) for value in (*listed, *packed)] + [tf.constant(["a", "bc"])]


def cases() -> Iterator[Case]:
    x = normal(3, 4, 5)
    yield case("identities", passed_on, normal(2, 3, 4))
    yield case("constants", constants, normal(2))
    yield case("constant_empty", lambda x: tf.concat([tf.constant(1.0, shape=[0, 2]), x], 0), normal(1, 2))
    yield case("constant_large", lambda i: tf.gather(tf.constant(3.0, shape=[300, 300]), i)[:2], ints(299))
    yield case(
        "shapes",
        lambda x: [
            raw.Shape(input=x),
            raw.Shape(input=x, out_type=tf.int64),
            *tf.shape_n([x, x[0]]),
            raw.Size(input=x),
            raw.Rank(input=x),
            tf.broadcast_dynamic_shape(tf.shape(x[:, :1]), [2, 1, 7, 1]),
        ],
        x,
    )
    yield case(
        "reshape",
        lambda x: [
            *(tf.reshape(x, shape) for shape in ([-1], [2, -1, 3], [tf.shape(x)[0], -1])),
            tf.reshape(x[:1, :1, :1], []),
            tf.reshape(x[:0], [5, 0]),
        ],
        x,
    )
    yield case("reshape_given", tf.reshape, x, ints([6, -1]), open_axes=0)
    yield case("squeeze", lambda x: [tf.squeeze(x), tf.squeeze(x, [-2])], normal(1, 3, 1, 2), open_axes=0)
    yield case(
        "squeeze_open",
        lambda x: tf.reshape(tf.nn.softmax(tf.squeeze(x)), [-1, 3]),
        normal(1, 1, 3),
        later_calls=[[normal(2, 1, 3)]],
        forms=["v1"],
    )
    yield case("expand_dims", lambda x: [tf.expand_dims(x, axis) for axis in (0, -1, 2)], x)
    yield case("transpose", lambda x: [tf.transpose(x), tf.transpose(x, [1, 2, 0])], x)
    yield case("invert_permutation", tf.math.invert_permutation, ints([2, 0, 3, 1]))
    yield case(
        "concat",
        lambda x: [
            tf.concat([x, -x, x[:0]], 0),
            tf.concat([x, x], -1),
            raw.Concat(concat_dim=1, values=[x, -x]),
        ],
        x,
    )
    yield case("pack", lambda x: [tf.stack([x, -x], axis) for axis in (0, 2, -1)], x)
    yield case("unpack", lambda x: [tf.unstack(x, 3), tf.unstack(x, 5, -1)], x)
    yield case(
        "split",
        lambda x: [tf.split(x, 2, 1), tf.split(x, [1, -1, 2], -1), tf.split(x, [1, 2]), tf.split(x, 1)],
        x,
    )
    yield case("split_given", lambda x, n: tf.split(x, [n, -1], 2), x, ints(2))
    yield case("slice", lambda x: [tf.slice(x, [1, 0, 2], [2, -1, 1]), tf.slice(x, [0, 4, 0], [1, 0, -1])], x)
    yield case(
        "slice_given",
        lambda x, i, n: tf.slice(x, [0, i, 1], [-1, n, 2]),
        x,
        ints(1),
        ints(2),
        later_calls=[[x, ints(1), ints(-1)]],
    )
    yield case("strided_slice", strided_slices, x)
    yield case(
        "strided_slice_given",
        lambda x, i, j: [x[i], x[:, i:j], x[..., j::-1], x[:, j, None, :i], x[:, :, i::2]],
        *(x, ints(1), ints(3)),
        later_calls=[[x, ints(-1), ints(-2)]],
    )
    yield case(
        "backwards_from", lambda x, i: x[i::-1], normal(3), ints(-2), later_calls=[[normal(3), ints(-4)]]
    )
    yield case("tile", lambda x: [tf.tile(x, [2, 1, 3]), tf.tile(x[:1], [tf.shape(x)[1], 1, 1])], x)
    margins = [[0, 0], [2, 1], [1, 3]]
    yield case(
        "pad",
        lambda x: (
            [tf.pad(x, margins, mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")]
            + [tf.pad(x, margins, constant_values=-1.5)]
        ),
        x,
    )
    yield case("pad_given", lambda x, n: tf.pad(x, [[0, n], [1, 0]]), between(1, 9, 2, 3), ints(2))
    yield case(
        "fill",
        lambda x, v: [
            tf.fill(tf.shape(x), v),
            raw.Fill(dims=[2, 3], value=7),
            raw.ZerosLike(x=x),
            raw.OnesLike(x=x > 0),
            raw.Empty(shape=tf.shape(x), dtype=tf.float32, init=True),
        ],
        *(floats([[1, np.inf]]), normal()),
    )
    yield case("range", lambda a, b: [tf.range(a, b, 3), tf.range(b, a, -2), tf.range(4)], ints(-4), ints(9))
    yield case("range_floats", lambda b: tf.range(0.5, b, 0.75), floats(4))
    yield case("linspace", lambda a: [raw.LinSpace(start=a, stop=2.0, num=n) for n in (1, 5)], floats(-1))
    yield case("broadcast_to", lambda x: tf.broadcast_to(x, [2, 3, 4, 5]), normal(3, 1, 5))
    yield case("reverse", lambda x: [tf.reverse(x, axes) for axes in ([1], [0, -1], ints([]))], x)
    yield case(
        "reverse_sequence",
        lambda x, n: [tf.reverse_sequence(x, n, 1, 0), tf.reverse_sequence(tf.transpose(x), n, 0, 2)],
        *(x, ints([3, 0, 2])),
    )
    yield case("roll", lambda x: [tf.roll(x, 2, 1), tf.roll(x, [-1, 7], [0, -1])], x)
