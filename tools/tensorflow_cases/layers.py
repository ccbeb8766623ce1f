"""What Keras exports."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers

from . import Array, Case, Function, between, longs, normal, uniform


def model(name: str, function: Function, x: Array, shape: Sequence[int | None] | None = None) -> Case:
    def make(_: Any) -> Any:
        keras.utils.set_random_seed(0)
        given = keras.Input(
            shape or x.shape[1:], dtype="string" if x.dtype.kind == "U" else x.dtype.name, name="x0"
        )
        built = keras.Model(given, function(given))
        # Fresh biases and moments are zeros and ones, which would hide mistakes.
        for weight in built.weights:
            if weight.ndim == 1 and weight.dtype == "float32":
                weight.assign(uniform(*weight.shape) + 0.1)
        return built

    return Case(name, make, [x], forms=["keras"])


def chain(*steps: Any) -> Function:
    def apply(x: Any) -> Any:
        for step in steps:
            x = step(x)
        return x

    return apply


def transformer(tokens: Any) -> Any:
    x = layers.Embedding(9, 8, mask_zero=True)(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    x = layers.Dense(8, "gelu")(layers.Dropout(0.5)(x))
    return layers.GlobalAveragePooling1D()(layers.Attention()([x, x]))


def cases() -> Iterator[Case]:
    image, series = normal(2, 8, 8, 3), normal(2, 5, 3)
    tokens = between(1, 9, 3, 5) * (np.arange(5) < [[5], [2], [3]])
    yield model(
        "classifier",
        chain(
            layers.Rescaling(0.5, 1),
            layers.Dropout(0.5),
            layers.Conv2D(4, 3, 2, "same"),
            layers.BatchNormalization(),
            layers.PReLU(shared_axes=[1, 2]),
            layers.ZeroPadding2D(),
            layers.SeparableConv2D(4, 3, activation="hard_swish"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(3, "softmax"),
        ),
        image,
    )
    yield model(
        "segmenter",
        chain(
            layers.Conv2D(4, 3, dilation_rate=2, padding="same"),
            layers.GroupNormalization(2),
            layers.AveragePooling2D(2),
            layers.Conv2DTranspose(2, 3, 2, "same"),
            layers.UpSampling2D(),
            layers.Cropping2D(2),
            layers.UpSampling2D(interpolation="bilinear"),
        ),
        image,
        (None, None, 3),
    )
    yield model(
        "temporal",
        chain(
            layers.Conv1D(4, 2, padding="causal", dilation_rate=2),
            layers.Conv1DTranspose(2, 3, 2),
            layers.TimeDistributed(layers.Dense(2, "mish")),
            layers.GlobalMaxPooling1D(),
        ),
        series,
    )
    yield model("transformer", transformer, tokens, (None,))
    for name, steps in (("fixed", 5), ("open", None)):
        recurrent = chain(
            layers.LSTM(4, return_sequences=True), layers.GRU(3, return_sequences=True), layers.SimpleRNN(2)
        )
        yield model(f"recurrent_{name}", recurrent, series, (steps, 3))
        masked = chain(
            layers.Embedding(9, 4, mask_zero=True),
            layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
        )
        yield model(f"bidirectional_masked_{name}", masked, tokens, (steps,))
    yield model("recurrent_long", layers.GRU(2), normal(1, 300, 1))
    yield model("conv_lstm", layers.ConvLSTM1D(2, 3, padding="same"), normal(2, 3, 5, 2))
    yield model(
        "tabular",
        lambda x: layers.Concatenate()(
            [
                layers.Normalization(mean=[1, 2, 3], variance=[1, 4, 9])(x),
                layers.Discretization([-1, 0, 1], output_mode="multi_hot")(x),
            ]
        ),
        normal(4, 3),
    )
    categories = layers.StringLookup(vocabulary=["red", "green"], output_mode="one_hot")
    yield model("string_lookup", categories, np.array([["green"], ["blue"], ["red"]]))
    yield model("integer_lookup", layers.IntegerLookup(vocabulary=[12, 36]), longs([[36], [5], [12]]))
