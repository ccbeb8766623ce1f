"""Models whose tensor lists TensorFlow's converter leaves as Flex operators.

LiteRT's Python package cannot run those, so the answers are the original model's.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from . import case
from .graph import Array, Graph

layers = keras.layers


def export(g: Graph, network: Callable[[Any], Any], x: Array, steps: int | None) -> bytes:
    keras.utils.set_random_seed(0)
    given = keras.Input([steps, *x.shape[2:]], dtype=x.dtype.name, name="x")
    model = keras.Model(given, network(given))
    g.calls, g.answers = [{"x": x}], {"output_0": np.asarray(model(x))}
    with tempfile.TemporaryDirectory() as folder:
        model.export(path := f"{folder}/model.tflite", format="litert", verbose=False)
        return Path(path).read_bytes()


@case()
def listed_lstm(g: Graph) -> bytes:
    return export(g, lambda x: layers.Dense(2)(layers.LSTM(4)(x)), g.normal(3, 5, 3), 5)


@case()
def listed_stack(g: Graph) -> bytes:
    def network(x: Any) -> Any:
        x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x)
        return layers.SimpleRNN(2, return_sequences=True)(layers.GRU(3, return_sequences=True)(x))

    return export(g, network, g.normal(2, 4, 3), 4)


@case()
def listed_open(g: Graph) -> bytes:
    def network(x: Any) -> Any:
        return layers.Bidirectional(layers.GRU(2))(layers.LSTM(3, return_sequences=True)(x))

    return export(g, network, g.normal(2, 7, 3), None)


@case()
def listed_masked(g: Graph) -> bytes:
    def network(ids: Any) -> Any:
        x = layers.Embedding(9, 3, mask_zero=True, embeddings_initializer="glorot_normal")(ids)
        return layers.LSTM(2)(layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x))

    return export(g, network, np.array([[3, 1, 8, 0, 0], [2, 0, 4, 5, 6]], np.int32), None)


@case()
def listed_by_hand(g: Graph) -> bytes:
    def swap(x: Any) -> Any:
        rows = tf.TensorArray(tf.float32, tf.shape(x)[0], element_shape=[None]).unstack(x)
        rows = rows.write(0, rows.read(1) * tf.cast(rows.size(), tf.float32))
        return {"y": rows.stack()}

    traced = tf.function(swap, autograph=False).get_concrete_function(tf.TensorSpec([None, None], name="x"))
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], tf.Module())
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    x = g.normal(3, 2)
    g.calls, g.answers = [{"x": x}], {"y": np.asarray(traced(x)["y"])}
    return bytes(converter.convert())
