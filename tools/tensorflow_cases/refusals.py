"""Models that the converter must refuse, and what it must say."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from . import Case, Function, case, ints, normal, uniform

raw = tf.raw_ops


def several(x: Any) -> Any:
    inverse = tf.linalg.inv(tf.math.lgamma(x, "gamma"), name="inverse")
    return tf.cond(inverse[0, 0] > 0, lambda: tf.math.digamma(x), lambda: x)


def hidden_change(module: Any) -> Function:
    """The operator that we lack has no output, but it changes what the next call sees."""
    weight = module.weight = tf.Variable(normal(2))

    def step(x: Any) -> Any:
        answer = x * weight
        raw.ResourceApplyGradientDescent(var=weight.handle, alpha=0.1, delta=x)
        return answer

    return step


def changing_table(module: Any) -> Function:
    table = module.table = tf.lookup.experimental.MutableHashTable(tf.int32, tf.int32, -1)

    def step(x: Any) -> Any:
        answer = table.lookup(x)
        table.insert(x, x)
        return answer

    return step


def untracked(_: Any) -> Any:
    given = keras.Input([2])
    return keras.Model(given, keras.layers.Dense(2)(given))


def augmenting(_: Any) -> Any:
    given = keras.Input([4, 4, 3])
    return keras.Model(given, keras.layers.RandomRotation(0.2)(given, training=True))


def cases() -> Iterator[Case]:
    yield case(
        "several", several, uniform(2, 2), refusal=["Lgamma", "gamma", "MatrixInverse", "inverse", "Digamma"]
    )
    yield case(
        "seeded",
        lambda x: x + tf.random.normal([2], seed=1),
        normal(2),
        refusal=["RandomStandardNormal with a seed"],
    )
    yield case(
        "complex_product",
        lambda x: tf.abs(tf.signal.rfft(x) ** 2),
        normal(4),
        refusal=["complex"],
        open_axes=0,
    )
    yield case("side_diagonal", lambda x: tf.linalg.diag(x, k=1), normal(3), refusal=["MatrixDiagV3", "main"])
    yield case(
        "soft_suppression",
        lambda b, s: tf.image.non_max_suppression_with_scores(b, s, 2, soft_nms_sigma=0.5),
        *(uniform(3, 4), uniform(3)),
        refusal=["NonMaxSuppressionV5", "soft_nms_sigma"],
    )
    yield case(
        "pool_of_channels",
        lambda x: tf.nn.max_pool2d(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
        normal(1, 2, 2, 4),
        refusal=["MaxPool", "channels"],
    )
    yield case(
        "sequence_examples",
        lambda x: tf.io.parse_sequence_example(x, {"age": tf.io.FixedLenFeature([], tf.float32)})[0]["age"],
        np.array(["x"]),
        refusal=["ParseSequenceExampleV2"],
    )
    yield case(
        "lookahead",
        lambda x: tf.strings.regex_replace(x, "a(?=b)", ""),
        np.array(["x"]),
        refusal=['StaticRegexReplace with the pattern "a(?=b)"'],
    )
    yield Case("untracked", untracked, [normal(1, 2)], forms=["untracked"], refusal=["model.export()"])
    yield Case(
        "augmenting", augmenting, [normal(1, 4, 4, 3)], forms=["keras"], refusal=["augmentation", "remove"]
    )
    yield Case(
        "hidden_change", hidden_change, [normal(2)], forms=["v2"], refusal=["ResourceApplyGradientDescent"]
    )
    yield Case("changing_table", changing_table, [ints([1])], forms=["v2"], refusal=["LookupTableInsertV2"])
