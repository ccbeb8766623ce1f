"""Parsing tf.Example, and the feature columns that estimators put after it."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.feature_column.feature_column import input_layer, linear_model

from . import Case, normal, served, texts
from .sparse import parts

io, raw, columns = tf.io, tf.raw_ops, tf.feature_column


def example(**features: Any) -> bytes:
    """A feature of None has no kind."""
    message = tf.train.Example()
    for name, values in features.items():
        feature = message.features.feature[name]
        if values is None:
            continue
        kinds = {int: feature.int64_list, float: feature.float_list, bytes: feature.bytes_list}
        kind = kinds[type(values[0])] if values else feature.int64_list
        kind.SetInParent()
        kind.value.extend(values)
    return bytes(message.SerializeToString(deterministic=True))


def field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2, len(content)]) + content


def with_feature(name: bytes, feature: bytes) -> bytes:
    return field(1, field(1, field(1, name) + field(2, feature)))


FEATURES = {
    "age": io.FixedLenFeature([], tf.float32),
    "size": io.FixedLenFeature([2, 1], tf.int64, [[7], [8]]),
    "town": io.FixedLenFeature([1], tf.string, b"no\0where"),
    "steps": io.FixedLenSequenceFeature([2], tf.float32, allow_missing=True, default_value=-1.0),
    "tags": io.VarLenFeature(tf.string),
    "ids": io.VarLenFeature(tf.int64),
    "scores": io.RaggedFeature(tf.float32),
    "words": io.RaggedFeature(tf.string, row_splits_dtype=tf.int64),
}
AGE = example(age=[1.0])
GOOD = [
    example(
        age=[31.5],
        size=[-1, 2**62],
        town=[b"\xff\0Oslo\0"],
        steps=[1.0, 2.0, 3.0, 4.0],
        tags=[b"a", b"", b"\0"],
        ids=[3],
        scores=[0.5, float("inf")],
        words=[b"w"],
        unused=[1],
    ),
    AGE,
    example(age=[0.0], size=None, tags=None, ids=[], steps=[5.0, 6.0]),
    # The last of a name counts.
    example(age=[1.0], ids=[1, 2], tags=[b"a"], size=[1, 2])
    + example(age=[2.0], ids=[3], tags=None, size=None),
    # Numbers that are not packed, a field that is unknown, and a feature that is damaged but not read.
    with_feature(b"age", field(2, b"\x0d\0\0\x80\x3f")) + with_feature(b"ids", field(3, b"\x08\x01\x08\x02")),
    b"\x10\x05" + AGE + with_feature(b"\xff", b"\xff\xff"),
]
BAD = [
    b"",
    b"1",
    b"not an example",
    AGE[:-1],
    example(age=[1]),
    example(age=[1.0, 2.0]),
    AGE + example(size=[]),
    AGE + example(size=[1, 2, 3]),
    AGE + example(steps=[1.0, 2.0, 3.0]),
    AGE + example(tags=[1]),
    AGE + example(scores=[b"1"]),
    AGE + with_feature(b"ids", field(3, field(1, b"\x80"))),
    AGE + with_feature(b"ids", field(4, b"")),
]


def older(x: Any) -> Any:
    shared = {
        "sparse_keys": ["tags", "ids"],
        "sparse_types": [tf.string, tf.int64],
        "dense_keys": ["age", "steps"],
    }
    shared |= {"dense_defaults": [tf.constant([], tf.float32), 0.5], "dense_shapes": [[], [None, 2]]}
    return parts(
        raw.ParseExample(serialized=x, names=[], **shared),
        raw.ParseSingleExample(serialized=x[0], num_sparse=2, **shared),
    )


def partitioned(x: Any) -> Any:
    features = {
        "sparse": io.SparseFeature("places", "values", tf.float32, 6),
        "nested": io.RaggedFeature(tf.int64, "numbers", [io.RaggedFeature.RowLengths("lengths")]),
    }
    parsed = io.parse_example(x, features)
    return [tf.sparse.to_dense(parsed["sparse"]), parsed["nested"].to_tensor()]


def estimator(x: Any) -> Any:
    age = columns.numeric_column("age", default_value=30.0)
    decade = columns.bucketized_column(age, [20.0, 30.0, 40.0])
    town = columns.categorical_column_with_vocabulary_list("town", [b"Oslo", b"\xffRome"], num_oov_buckets=3)
    tags = columns.categorical_column_with_hash_bucket("tags", 11)
    weighted = columns.weighted_categorical_column(tags, "weights")
    item = columns.categorical_column_with_hash_bucket("item", 13, tf.int64)
    level = columns.categorical_column_with_identity("level", 4, default_value=0)
    cross = columns.crossed_column([town, decade, "job"], 17)
    combined = [(tags, "mean"), (weighted, "sqrtn"), (cross, "sum"), (item, "mean")]
    deep = [age, decade, *(columns.indicator_column(each) for each in (town, level, weighted))]
    deep += [columns.embedding_column(each, 3, way, max_norm=1.0) for each, way in combined]
    wide = [age, decade, town, weighted, cross]
    features = io.parse_example(x, columns.make_parse_example_spec(deep + wide))

    # A linear model's weights start as zeros, which would hide mistakes.
    def drawn(getter: Any, name: str, shape: Any, **options: Any) -> Any:
        return getter(name, shape, **options | {"initializer": tf.constant_initializer(normal(*shape))})

    with tf.compat.v1.variable_scope("", custom_getter=drawn):
        return [input_layer(features, deep), linear_model(features, wide)]


def cases() -> Iterator[Case]:
    calls = [texts(GOOD), texts([]), texts([AGE]), *(texts([AGE, bad]) for bad in BAD)]
    yield served("examples", lambda x: parts(io.parse_example(x, FEATURES)), *calls)
    yield served("examples_older", older, texts(GOOD), texts([AGE]), texts([AGE, b""]))
    yield served(
        "example_single",
        lambda x: parts(io.parse_single_example(x, FEATURES)),
        *(texts(each) for each in GOOD + BAD),
        forms=["v2"],
    )
    yield served(
        "examples_mapped",
        lambda x: tf.map_fn(lambda one: io.parse_single_example(one, FEATURES)["town"], x),
        texts(GOOD),
        texts([AGE, b""]),
    )
    full = example(places=[4, 1], values=[0.5, 2.0], numbers=[1, 2, 3], lengths=[2, 0, 1])
    bad = [example(places=places, values=[1.0, 2.0]) for places in ([1, 1], [0, 6], [-1, 0], [1])]
    calls = [texts([full, b"", full]), texts([b""]), *(texts([each]) for each in bad)]
    yield served("examples_partitioned", partitioned, *calls)
    people = [
        example(
            age=[25.0],
            town=[b"Oslo", b"Bergen"],
            tags=[b"a", b"b", b"a"],
            weights=[1.0, 0.5, 2.0],
            item=[-5, 2**40],
            level=[2, 9],
            job=[b"cook"],
        ),
        b"",
        example(town=[b"\xffRome", b""], tags=[b"c"], weights=[3.0], job=[b"a", b"b"], level=[-1]),
    ]
    calls = [texts(people), texts([b""]), texts([example(age=[1])])]
    yield served("estimator", estimator, *calls, forms=["v1"])
