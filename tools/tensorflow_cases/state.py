"""Variables, checkpoints and lookup tables."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from . import Case, Function, floats, ints, longs, normal

raw = tf.raw_ops
v1 = tf.compat.v1


def weights(module: Any) -> Function:
    module.table, module.shift = tf.Variable(normal(5, 3)), tf.Variable(np.int64(4))
    module.words = tf.Variable(["zero", "", "two" * 60, "três", "four"])
    return lambda i: [
        tf.gather(module.table, i),
        module.table.gather_nd(i[:, None]),
        tf.cast(i, tf.int64) + module.shift,
        tf.gather(module.words, i),
        raw.VariableShape(input=module.table.handle),
        raw.VarIsInitializedOp(resource=module.table.handle),
    ]


def ordered(module: Any) -> Function:
    total = module.total = tf.Variable(normal(3))

    def step(x: Any) -> list[Any]:
        reads = [total.read_value() + 0]
        for change in (total.assign_add, lambda x: total.assign(total * x), total.assign_sub):
            with tf.control_dependencies(reads[-1:]), tf.control_dependencies([change(x)]):
                reads.append(total.read_value() + 0)
        return reads

    return step


def unread(module: Any) -> Function:
    """No output depends on the assignment, which a function makes all the same."""
    last = module.last = tf.Variable(normal(3))

    def step(x: Any) -> Any:
        change = x - last
        last.assign(x)
        return change

    return step


def in_control_flow(module: Any) -> Function:
    total, calls = module.both = tf.Variable(normal(3)), tf.Variable(0)

    def step(x: Any, n: Any) -> Any:
        def body(i: Any) -> Any:
            with tf.control_dependencies([total.assign(total * 0.5 + x)]):
                return i + 1

        looped = tf.while_loop(lambda i: i < n, body, [0])
        counted = tf.cond(n > 1, lambda: calls.assign_add(1) + 0, lambda: calls + 0)
        with tf.control_dependencies(tf.nest.flatten([looped, counted])):
            return [total.read_value(), calls.read_value()]

    return step


def scattered(module: Any) -> Function:
    rows = module.rows = tf.Variable(normal(4, 2))

    def step(i: Any, x: Any) -> Any:
        with tf.control_dependencies([rows.scatter_update(tf.IndexedSlices(x, i))]):
            return rows.scatter_add(tf.IndexedSlices(x * 2, 3 - i)) + 0

    return step


def scattered_by_coordinates(module: Any) -> Function:
    grid = module.grid = tf.Variable(normal(2, 2))

    def step(i: Any, x: Any) -> Any:
        with tf.control_dependencies([grid.scatter_nd_update(i, x)]):
            return grid.scatter_nd_add(1 - i, x * 2) + 0

    return step


def cases_of_one_variable(module: Any) -> Function:
    total = module.total = tf.Variable(1.0)
    return lambda i: tf.switch_case(
        i, [lambda: total.assign_add(2) + 0, lambda: total.assign(total * 3) + 0, lambda: -total]
    )


def oldest_operators(_: Any) -> Function:
    variable, table = (
        raw.Variable(shape=[], dtype=tf.int64),
        raw.HashTable(key_dtype=tf.int64, value_dtype=tf.int64),
    )
    newer = raw.HashTableV2(key_dtype=tf.int32, value_dtype=tf.float32, shared_name="newer")
    for step in (
        raw.Assign(ref=variable, value=longs(3)).op,
        raw.InitializeTable(table_handle=table, keys=longs([4, 0]), values=longs([8, 9])),
        raw.InitializeTableV2(table_handle=newer, keys=[5, 1, 2], values=[0.5, 1.5, 2.5]),
    ):
        v1.add_to_collection(v1.GraphKeys.TABLE_INITIALIZERS, step)
    return lambda n: [
        raw.LookupTableFind(table_handle=table, keys=n, default_value=longs(-1)) * variable,
        raw.LookupTableFindV2(table_handle=newer, keys=tf.cast(n % 7, tf.int32), default_value=0.0),
    ]


def references(_: Any) -> Function:
    total, scale = (v1.Variable(normal(3), use_resource=False) for _ in range(2))

    def step(x: Any) -> Any:
        with tf.control_dependencies([v1.assign_add(total, x * scale)]):
            doubled = total * 2
        with tf.control_dependencies([doubled]), tf.control_dependencies([v1.assign_sub(scale, x)]):
            return v1.assign(total, doubled) + 0

    return step


def partitioned(_: Any) -> Function:
    parts = [v1.fixed_size_partitioner(3, axis) for axis in (0, 1)]
    start = v1.random_normal_initializer(seed=1)
    a, b = (v1.get_variable(f"w{i}", [200, 4], initializer=start, partitioner=p) for i, p in enumerate(parts))
    return lambda i: [tf.nn.embedding_lookup(a, i), tf.gather(b, i)]


def tables(module: Any) -> Function:
    def table(keys: Any, values: Any, default: Any) -> Any:
        return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)

    ids, names, codes, prices = module.tables = [
        table(["cat", "dog", "émeu"], longs([4, 0, 9]), -1),
        table(longs([4, 0]), ["four", "zero"], "?"),
        table(longs([7, -3, 2**40]), longs([1, 2, 3]), 0),
        table(["dog", "cat"], floats([0.5, 2]), 9.0),
    ]
    return lambda s, n: [ids.lookup(s), names.lookup(n), codes.lookup(n), prices.lookup(s), ids.size()]


def saved_table(module: Any) -> Function:
    module.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    module.table.insert(["dog", "cat"], longs([5, 6]))
    return lambda s: module.table.lookup(s)


def vocabulary(module: Any, file: Path) -> Function:
    line, number = tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
    lines, columns, names = module.tables = [
        tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(file), *layout), default)
        for *layout, default in (
            (tf.string, line, tf.int64, number, -1),
            (tf.string, 0, tf.int64, 1, -1),
            (tf.int64, number, tf.string, 0, 2, "?"),
        )
    ]
    return lambda s, n: [lines.lookup(s), columns.lookup(s), names.lookup(n)]


def cases() -> Iterator[Case]:
    later = [[normal(3)], [normal(3)]]
    words, numbers = np.array([["dog", "émeu"], ["", "cat\t7"]]), longs([0, 4, 2**40, -3, 2, 1])
    yield Case("weights", weights, [ints([4, 0, 2, 3, 1])])
    yield Case("ordered", ordered, [normal(3)], later, open_axes=0)
    yield Case("unread", unread, [normal(3)], later, forms=["v2"])
    counts = [[normal(3), ints(n)] for n in (3, 0, 2)]
    yield Case("in_control_flow", in_control_flow, counts[0], counts[1:], open_axes=0)
    yield Case("scattered", scattered, [ints([2, 0]), normal(2, 2)], [[ints([1, 2]), normal(2, 2)]])
    yield Case(
        "scattered_by_coordinates",
        scattered_by_coordinates,
        [ints([[0, 1]]), normal(1)],
        [[ints([[1, 1]]), normal(1)]],
    )
    yield Case(
        "switch_case_state", cases_of_one_variable, [ints(0)], [[ints(i)] for i in (1, 2, 0)], forms=["v2"]
    )
    yield Case("oldest_operators", oldest_operators, [numbers], forms=["v1"])
    yield Case("references", references, [normal(3)], later, forms=["v1"], open_axes=0)
    yield Case("partitioned", partitioned, [ints([199, 0, 67, 130, 1])], forms=["v1"])
    yield Case("tables", tables, [words, numbers])
    yield Case("saved_table", saved_table, [words], forms=["v2"])
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "vocabulary.txt")
        file.write_bytes("cat\t7\r\ndog\t3\némeu\t-2\n".encode())
        yield Case("vocabulary", lambda module: vocabulary(module, file), [words, numbers])
