"""NaN, infinities, empty tensors, and the inputs that TensorFlow rejects."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from . import Array, Case, Function, case, floats, ints, normal

raw = tf.raw_ops
NAN, INF = np.nan, np.inf


def holed(rows: int, columns: int) -> Array:
    """NaN comes first in one row, then further in, last and throughout. Infinities follow."""
    x = normal(rows, columns)
    x[0, 0] = x[1, columns // 2] = x[2, -1] = x[3] = NAN
    x[4, 1], x[5, 2] = INF, -INF
    return x


def not_finite() -> Iterator[Case]:
    def extremes(x: Any) -> Any:
        ways = [tf.reduce_max, tf.reduce_min, tf.argmax, tf.argmin]
        return [way(x, axis) for way in ways for axis in (0, 1)], tf.reduce_max(x[1:3])

    def activations(x: Any) -> Any:
        ways = [tf.nn.relu, tf.nn.relu6, tf.sigmoid, tf.tanh, tf.nn.softmax, tf.nn.elu, tf.nn.leaky_relu]
        return [way(x) for way in ways], tf.maximum(x, 0.5), tf.minimum(0.5, x), tf.clip_by_value(x, -1, 1)

    edges = floats([NAN, INF, -INF, 0, 1, -1])
    yield case("nan_extremes", extremes, np.clip(holed(8, 19), -9, 9))
    yield case("infinite_extremes", extremes, holed(8, 19))
    yield case("nan_activations", activations, holed(7, 5))
    yield case("nan_angles", tf.atan2, np.repeat(edges, 6), np.tile(edges, 6))
    yield case(
        "infinite_segments",
        lambda x, ids: (tf.math.segment_max(-x, ids), tf.math.segment_min(x, ids)),
        floats([INF, INF, 1]),
        ints([0, 0, 2]),
    )

    def reductions(x: Any) -> Any:
        ways = [tf.reduce_max, tf.reduce_min, tf.reduce_mean, tf.reduce_sum, tf.reduce_prod]
        return [way(x, 1) for way in ways], tf.reduce_mean(tf.cast(x, tf.int32), 1), tf.roll(x, 1, 1)

    yield case("empty_reductions", reductions, normal(2, 3), later_calls=[[normal(2, 0)]], forms=["v1"])


def rejecting(name: str, function: Function, good: Any, *bad: Any, **options: Any) -> Case:
    """A function of a matrix and of integers, of which TensorFlow rejects the `bad` ones."""
    x = normal(4, 3)
    return case(name, function, x, ints(good), rejected_calls=[[x, ints(each)] for each in bad], **options)


def embedding(module: Any) -> Function:
    table = module.table = tf.Variable(normal(5, 2))
    return lambda ids: tf.nn.embedding_lookup(table, ids)


def indices() -> Iterator[Case]:
    ids = [[ints([[0, last]])] for last in (4, -1, -5, 5)]
    yield Case("checked_embedding", embedding, ids[0], rejected_calls=ids[1:])
    yield rejecting("checked_gather", lambda x, i: tf.gather(x, i, axis=1), [0, 2], [0, -1], [0, 3])
    yield rejecting("checked_batches", lambda x, i: tf.gather(x, i, batch_dims=1), [2] * 4, [0, 0, 0, -1])
    yield rejecting("checked_gather_nd", tf.gather_nd, [[3, 2]], [[0, -1]], [[0, 3]], [[4, 0]], open_axes=1)
    yield rejecting("checked_scatter", lambda x, i: tf.scatter_nd(i, x[:1], [2, 3]), [[1]], [[-1]], [[2]])
    yield rejecting("checked_update", lambda x, i: tf.tensor_scatter_nd_update(x, i, -x[:1]), [[1]], [[-1]])
    yield rejecting("checked_partition", lambda x, i: tf.dynamic_partition(x, i, 2), [0, 1] * 2, [0, 2] * 2)
    yield rejecting("checked_stitch", lambda x, i: tf.dynamic_stitch([i], [x]), [3, 2, 1, 0], [2, 1, 0, -1])
    yield rejecting("checked_inverse", lambda x, i: tf.gather(x, raw.InvertPermutation(x=i)), [1, 0], [1, 1])
    yield rejecting("checked_segments", tf.math.segment_sum, [0, 0, 1, 3], [-1, 0, 0, 1], [0, 1, 0, 1])
    yield rejecting(
        "checked_ids", lambda x, i: tf.math.unsorted_segment_sum(x, i, 2), [-1, 1] * 2, [0, 2] * 2
    )
    yield rejecting(
        "checked_bins", lambda x, i: raw.Bincount(arr=i, size=3, weights=x[0]), [0, 2, 7], [0, 2, -1]
    )

    def listed(x: Any, i: Any) -> Any:
        return tf.TensorArray(tf.float32, 4, element_shape=[3]).unstack(x).read(i)

    yield rejecting("checked_list", listed, 3, -1, 4)


def sizes() -> Iterator[Case]:
    slices = [[1, 0], [3, 2]], [[-1, 0], [1, 1]], [[2, 0], [3, 1]], [[0, 0], [-2, 1]], [[5, 0], [-1, 1]]
    yield rejecting("checked_slice", lambda x, i: tf.slice(x, i[0], i[1]), *slices, open_axes=0)
    yield rejecting("checked_pad", lambda x, i: tf.pad(x, [[0, i], [0, 0]]), 1, -1)
    yield rejecting("checked_split", lambda x, i: tf.split(x, i, num=2), [1, -1], [1, 2], [-2, 1], [3, 3])
    yield rejecting(
        "checked_range", lambda x, i: x[0, 0] * tf.cast(tf.range(i[0], i[1]), "float32"), [1, 3], [3, 1]
    )
    yield rejecting("checked_power", lambda x, i: (x, tf.pow(2, i)), 3, -1)
    shaped = [[normal(2, 4)]]
    yield case(
        "checked_shape",
        lambda x: -tf.ensure_shape(x, [None, 3]),
        normal(2, 3),
        rejected_calls=shaped,
        forms=["v1"],
    )


def assertions() -> Iterator[Case]:
    def fraction(x: Any) -> Any:
        """The inputs of the warm-up, which are ones, fail this."""
        with tf.control_dependencies([tf.debugging.assert_less(x, 1.0, "x must be a fraction")]):
            return -x

    def finite(x: Any) -> Any:
        with tf.control_dependencies([tf.debugging.check_numerics(1 / x, "the reciprocal")]):
            return x + 1

    def in_branch(x: Any) -> Any:
        return tf.cond(x[0] > 0, lambda: fraction(x), lambda: x)

    def in_loop(x: Any) -> Any:
        def turn(i: Any, y: Any) -> Any:
            return i + 1, -2 * fraction(y)

        return tf.while_loop(lambda i, _: i < x[0], turn, [0.0, x[1]])[1]

    def calls(*rows: Any) -> list[list[Array]]:
        return [[floats(row)] for row in rows]

    yield case("assertion", fraction, floats([0.5, 0]), rejected_calls=calls([0.5, 1], [NAN, 0]))
    yield case("numerics", finite, floats([2, 1]), rejected_calls=calls([2, 0], [NAN, 1]))
    yield case(
        "numerics_v2",
        lambda x: raw.CheckNumericsV2(tensor=x, message="x"),
        floats([2]),
        rejected_calls=calls([INF]),
    )
    yield case(
        "branch_assertion",
        in_branch,
        floats([0.5, 0]),
        later_calls=calls([-1, 7]),
        rejected_calls=calls([0.5, 7]),
    )
    yield case(
        "loop_assertion", in_loop, floats([2, 0.3]), later_calls=calls([0, 7]), rejected_calls=calls([3, 0.3])
    )

    def unconvertible(x: Any) -> Any:
        with tf.control_dependencies([tf.Assert(tf.math.lgamma(x[0]) > 0, [x])]):
            return -x

    yield case("unconvertible_assertion", unconvertible, floats([3]), refusal=["Lgamma"])


def cases() -> Iterator[Case]:
    for family in (not_finite, indices, sizes, assertions):
        yield from family()
