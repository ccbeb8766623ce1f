"""Whole networks, as TensorFlow's own converter writes them."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from . import case
from .graph import Array, Graph

layers = keras.layers


def export(
    g: Graph, function: Callable[..., Any], *inputs: Array, open_axes: int = 0, state: Any = ()
) -> bytes:
    """The graph lends its kind of numbers and takes the inputs. The first `open_axes` axes are dynamic."""
    shapes = [[None] * open_axes + list(x.shape[open_axes:]) for x in inputs]
    specs = [tf.TensorSpec(shapes[i], x.dtype, f"x{i}") for i, x in enumerate(inputs)]
    traced = tf.function(lambda *given: {"y": function(*given)}, autograph=False).get_concrete_function(
        *specs
    )
    module = tf.Module()
    module.state = state
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], module)
    if g.numbers != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if g.numbers == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if g.numbers in ("int8", "int16"):
        converter.representative_dataset = lambda: [list(inputs)]
    if g.numbers == "int16":
        wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide, tf.lite.OpsSet.TFLITE_BUILTINS]
    if g.numbers in ("hybrid", "int8", "int16"):
        g.tolerance = 0.02  # each layer rounds, and no two kernels round alike
    g.calls = [{f"x{i}": x for i, x in enumerate(inputs)}]
    return bytes(converter.convert())


def export_keras(g: Graph, network: Callable[[Any], Any], x: Array, open_axes: int = 0) -> bytes:
    keras.utils.set_random_seed(0)
    given = keras.Input([None] * (open_axes - 1) + list(x.shape[max(open_axes, 1) :]), dtype=x.dtype.name)
    model = keras.Model(given, network(given))
    weights = [
        [tf.constant(variable.numpy()) for variable in part]
        for part in (model.trainable_variables, model.non_trainable_variables)
    ]
    return export(g, lambda given: model.stateless_call(*weights, given)[0], x, open_axes=open_axes)


@case("float32 float16 hybrid int8 int16")
def mobile_network(g: Graph) -> bytes:
    def network(x: Any) -> Any:
        x = layers.Conv2D(8, 3, 2, activation="hard_swish")(layers.ZeroPadding2D(((0, 1), (0, 1)))(x))
        y = layers.DepthwiseConv2D(3, padding="same", activation="relu6")(layers.Conv2D(16, 1)(x))
        gate = layers.Conv2D(16, 1, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(y))
        x = x + layers.BatchNormalization()(layers.Conv2D(8, 1)(y * gate))
        return layers.Dense(6)(layers.GlobalAveragePooling2D()(layers.Conv2D(160, 1, activation="relu")(x)))

    return export_keras(g, network, g.normal(2, 12, 12, 3, spread=3), open_axes=1)


@case("float32 int8")
def segmenter(g: Graph) -> bytes:
    def network(x: Any) -> Any:
        near = layers.Conv2D(4, 3, padding="same", activation="leaky_relu")(x)
        far = layers.Conv2D(4, 3, padding="same", dilation_rate=2)(layers.MaxPooling2D()(near))
        ways = [
            layers.Conv2DTranspose(2, 3, 2, "same")(far),
            layers.UpSampling2D(interpolation="bilinear")(far),
        ]
        return layers.Conv2D(2, 1)(layers.Concatenate()([near, *ways]))

    return export_keras(g, network, g.normal(1, 8, 12, 3), open_axes=3 if g.numbers == "float32" else 0)


@case("float32 int8")
def transformer(g: Graph) -> bytes:
    def network(ids: Any) -> Any:
        x = layers.Embedding(20, 8, embeddings_initializer="glorot_normal")(ids)
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
        return layers.Dense(3)(x + layers.Dense(8)(layers.Dense(16, activation="gelu")(x)))

    return export_keras(
        g, network, g.rng.integers(0, 20, (2, 5), np.int32), 2 if g.numbers == "float32" else 0
    )


@case()
def recurrent_layers(g: Graph) -> bytes:
    def network(x: Any) -> Any:
        x = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(
            layers.Conv1D(4, 2, padding="causal")(x)
        )
        return layers.GRU(3)(x)

    return export_keras(g, network, g.normal(2, 6, 3))


@case()
def log_mel_spectrogram(g: Graph) -> bytes:
    def features(sound: Any) -> Any:
        bands = tf.signal.linear_to_mel_weight_matrix(8, 33, 8000, 100, 3800)
        return tf.math.log(tf.abs(tf.signal.stft(sound, 50, 20)) @ bands + 0.001)

    return export(g, features, g.normal(2, 200), open_axes=2)


@case()
def variables_in_control_flow(g: Graph) -> bytes:
    total = tf.Variable(g.normal(4))

    def accumulate(x: Any) -> Any:
        def turn(i: Any) -> Any:
            total.assign(0.5 * total + x)
            return [i + 1]

        tf.while_loop(lambda i: i < tf.argmax(x, output_type=tf.int32), turn, [0])
        return total + x

    content = export(g, accumulate, g.normal(4), state=[total])
    g.call_again(4)
    return content
