"""Calls, conditionals, loops and tensor arrays. The two forms use different operators for each."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from . import Case, case, floats, ints, normal

raw = tf.raw_ops


def nested_conditionals(x: Any) -> list[Any]:
    positive = tf.reduce_sum(x) > 0
    a, b = tf.cond(
        positive,
        lambda: (tf.cond(x[0] > 1, lambda: x * 2, lambda: x - 5), x + 1),
        lambda: (tf.cond(positive, lambda: x * 9, lambda: -x), tf.constant([1.0, 2.0])),
    )
    return [a, b, tf.cond(positive, lambda: a + b, lambda: a * b)]


def nested_loops(x: Any, n: Any) -> Any:
    def outer(i: Any, y: Any) -> Any:
        def inner(j: Any, z: Any) -> Any:
            return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: z + x, lambda: z * 0.5)

        return i + 1, tf.while_loop(lambda j, _: j <= i, inner, (0, y))[1]

    return tf.cond(n >= 0, lambda: tf.while_loop(lambda i, _: i < n, outer, (0, x))[1], lambda: -x)


def growing(x: Any, n: Any) -> Any:
    shapes = (tf.TensorShape([]), tf.TensorShape([None]))
    return tf.while_loop(
        lambda i, _: i < n, lambda i, y: (i + 1, tf.concat([y, y[-2:] * 2], 0)), (0, x), shapes
    )


def ragged_array(x: Any, n: Any) -> Any:
    empty = tf.TensorArray(
        tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=[None, 2], clear_after_read=False
    )
    _, array = tf.while_loop(
        lambda i, _: i < n, lambda i, a: (i + 1, a.write(i, x[: (i * 2 + 1) % 3] * 2)), (0, empty)
    )
    return [array.concat(), array.size(), array.read(2)]


def array_methods(x: Any, i: Any) -> Any:
    def array(size: int) -> Any:
        return tf.TensorArray(tf.float32, size, clear_after_read=False)

    rows = array(3).unstack(x)
    written = array(3).write(2, x[0]).write(0, x[1]).write(1, -x[2])
    scattered = array(3).scatter([2, 0, 1], x)
    return [
        rows.read(1),
        rows.read(i),
        rows.gather([i, 0]),
        written.stack(),
        written.concat(),
        scattered.stack(),
        written.size(),
    ]


def list_methods(x: Any, i: Any) -> Any:
    kind = {"element_dtype": tf.float32}
    shaped = {"element_shape": [2], **kind}
    pushed = raw.EmptyTensorList(max_num_elements=-1, **shaped)
    for row in (x[1], x[0], x[2]):
        pushed = raw.TensorListPushBack(input_handle=pushed, tensor=row)
    rest, last = raw.TensorListPopBack(input_handle=pushed, **shaped)
    partly = raw.TensorListSetItem(
        input_handle=raw.TensorListReserve(num_elements=4, **shaped), index=i, item=x[0]
    )
    scattered = raw.TensorListScatterV2(tensor=x, indices=[3, 0, 1], element_shape=[2], num_elements=5)
    resized = [raw.TensorListResize(input_handle=pushed, size=size) for size in (2, 5)]
    stacks = [
        raw.TensorListStack(input_handle=items, **shaped) for items in (rest, partly, scattered, *resized)
    ]
    return [
        *stacks,
        last,
        raw.TensorListGetItem(input_handle=partly, index=0, **shaped),
        raw.TensorListLength(input_handle=rest),
    ]


def undeclared_shapes(x: Any, n: Any) -> Any:
    """Each list's elements have the shape of the one before, which nothing declares."""
    for _ in range(3):
        array = tf.TensorArray(tf.float32, n, infer_shape=False)
        _, array = tf.while_loop(
            lambda i, _: i < n, lambda i, a, x=x: (i + 1, a.write(i, x + tf.cast(i, tf.float32))), (0, array)
        )
        x = array.stack()
    return x


def growing_array(x: Any, n: Any) -> Any:
    empty = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    return tf.while_loop(lambda i, *_: i < n, lambda i, y, a: (i + 1, y * 2, a.write(i, y)), (0, x, empty))[
        2
    ].stack()


def overwritten(x: Any, i: Any) -> Any:
    shaped = {"element_shape": [-1], "element_dtype": tf.float32}
    items = raw.TensorListFromTensor(tensor=x, element_shape=[-1])
    items = raw.TensorListSetItem(input_handle=items, index=i, item=tf.reshape(x, [-1]))
    items = raw.TensorListSetItem(input_handle=items, index=0, item=x[0, :1])
    return [raw.TensorListGetItem(input_handle=items, index=i - back, **shaped) for back in range(3)]


def stopping_early(x: Any) -> Any:
    array = tf.TensorArray(tf.float32, 6, element_shape=[2])
    _, y, array = tf.while_loop(
        lambda i, y, _: tf.reduce_max(y) < 9, lambda i, y, a: (i + 1, y * 2, a.write(i, y)), (0, x, array)
    )
    return [y, array.stack()]


def cases() -> Iterator[Case]:
    step = normal(3, 3) / 2
    signs = [[floats([0.5, 2])], [floats([-3, 1])]]
    inner = tf.function(lambda x: (tf.tanh(x), x + 1), autograph=False)
    yield case("call", lambda x: inner(inner(x)[1]), normal(3), forms=["v2"])
    yield case(
        "cond", lambda x: tf.cond(x[0] > 0, lambda: x * 2, lambda: x), floats([2, 1]), later_calls=signs
    )
    yield case("cond_nested", nested_conditionals, floats([2, 1]), later_calls=signs)
    yield case(
        "cond_shapes",
        lambda x: tf.cond(x[0] > 0, lambda: x[:1], lambda: tf.tile(x, [2])),
        floats([2, 1]),
        later_calls=signs,
    )
    yield case(
        "cond_training_only",
        lambda x: tf.cond(
            tf.compat.v1.placeholder_with_default(False, []), lambda: tf.nn.dropout(x, 0.5), lambda: x * 2
        ),
        normal(4),
    )
    yield case(
        "cond_training_switch",
        lambda x, training: tf.cond(training, lambda: tf.nn.dropout(x, 0.5, seed=7), lambda: x * 2),
        normal(4),
        np.array(False),
    )
    yield case(
        "switch_case",
        lambda x, i: tf.switch_case(i, [lambda: x + 1, lambda: x * 3, lambda: -x]),
        *(floats([2, 1]), ints(1)),
        later_calls=[[floats([2, 1]), ints(i)] for i in (0, 2, 7, -1)],
    )

    def recur(x: Any, n: Any) -> Any:
        return tf.while_loop(lambda i, _: i < n, lambda i, h: (i + 1, tf.tanh(h @ step + x)), (0, x))

    x = normal(2, 3)
    yield case("while", recur, x, ints(4), later_calls=[[x, ints(0)]], open_axes=1)
    yield case("while_counted", lambda x: recur(x, 3), x, open_axes=1)
    yield case("while_long", lambda x: recur(x, 5000), x / 9, open_axes=1)
    yield case("while_nested", nested_loops, x, ints(3), later_calls=[[x, ints(-1)]])
    yield case("while_growing", growing, normal(2), ints(3))
    yield case("while_stopping_early", stopping_early, floats([1, 2]), open_axes=0)
    yield case("map", lambda x: tf.map_fn(lambda row: tf.nn.softmax(row @ step), x), normal(4, 2, 3))
    yield case(
        "scan",
        lambda x: [tf.scan(lambda a, b: a * 0.5 + b, x, reverse=r) for r in (False, True)],
        normal(5, 2),
    )
    yield case("fold", lambda x: tf.foldl(lambda a, b: a * 2 + b, x), np.arange(6).reshape(3, 2))
    yield case("array_methods", array_methods, normal(3, 2), ints(2))
    yield case("array_ragged", ragged_array, normal(3, 2), ints(4), open_axes=1)
    yield case(
        "map_of_none",
        lambda x: tf.map_fn(lambda row: tf.reshape(row, [3]) * 2, x),
        normal(0, 3),
        later_calls=[[normal(2, 3)]],
        forms=["v1"],
    )
    yield case(
        "array_growing",
        growing_array,
        normal(2, 3),
        ints(3),
        later_calls=[[normal(1, 3), ints(1)]],
        forms=["v1"],
    )
    yield case("array_undeclared", undeclared_shapes, normal(3), ints(2))
    yield case("list_overwritten", overwritten, normal(3, 2), ints(2))
    yield case("list_methods", list_methods, normal(3, 2), ints(2))
