"""Keras's preprocessing layers, as `model.export` writes them."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import layers

from . import Array, Case, Function, longs, texts
from .strings import AWKWARD

CORPUS = ["The quick brown fox", "two words", "the lazy dog's words", "naïve café 日本語", "x a b"]
SENTENCES = [AWKWARD.reshape(-1, 1), texts([[""], [" "]]), texts([["the quick words, the"]])]
MODES = ("int", "one_hot", "multi_hot", "count")


def model(name: str, function: Function, *calls: Sequence[Array]) -> Case:
    def make(_: Any) -> Any:
        keras.utils.set_random_seed(0)
        given = [
            keras.Input(x.shape[1:], dtype="string" if x.dtype == object else x.dtype.name, name=f"x{index}")
            for index, x in enumerate(calls[0])
        ]
        return keras.Model(given if len(given) > 1 else given[0], function(*given))

    return Case(name, make, calls[0], calls[1:], forms=["keras"], served=True)


def vectorized(x: Any, **settings: Any) -> Any:
    layer = layers.TextVectorization(**settings)
    layer.adapt(CORPUS)
    return layer(x)


def text_settings(mode: str) -> Function:
    settings: list[dict[str, Any]] = [
        {},
        {"ngrams": 3, "standardize": "lower"},
        {"ngrams": (2,), "split": "character", "standardize": "strip_punctuation"},
        {"split": None, "standardize": None},
        {
            "max_tokens": 6,
            **({"output_sequence_length": 4} if mode == "int" else {"pad_to_max_tokens": True}),
        },
    ]
    return lambda x: [vectorized(x, output_mode=mode, **each) for each in settings]


def classifier(x: Any) -> Any:
    vectors = layers.Embedding(20, 4)(vectorized(x, output_sequence_length=6))
    return layers.Dense(2, "softmax")(layers.Bidirectional(layers.LSTM(3))(vectors))


def sparse_counts(x: Any) -> Any:
    counted = [vectorized(x, output_mode=mode, sparse=True) for mode in ("multi_hot", "count")]
    return [
        layers.Dense(2)(each) for each in [*counted, layers.Hashing(5, output_mode="count", sparse=True)(x)]
    ]


def looked_up(words: Any, numbers: Any) -> Any:
    vocabulary, salted = ["red", "green"], {"salt": [133, 137], "mask_value": ""}
    return [
        *(
            layers.StringLookup(vocabulary=vocabulary, num_oov_indices=3, output_mode=mode)(words)
            for mode in MODES
        ),
        *(
            layers.IntegerLookup(vocabulary=[12, 36], num_oov_indices=3, output_mode=mode)(numbers)
            for mode in MODES
        ),
        layers.StringLookup(vocabulary=vocabulary, num_oov_indices=2, mask_token="")(words),
        layers.StringLookup(vocabulary=vocabulary, output_mode="tf_idf", idf_weights=[0.5, 2.0])(words),
        layers.StringLookup(vocabulary=vocabulary, invert=True)(numbers),
        *(layers.Hashing(7, output_mode=mode)(words) for mode in MODES),
        layers.Hashing(1000, **salted)(words),
        layers.Hashing(1000, salt=5)(numbers),
        layers.Hashing(1000, mask_value=0)(numbers),
    ]


def crosses(words: Any, numbers: Any) -> Any:
    return [layers.HashedCrossing(50, output_mode=mode)((words, numbers)) for mode in ("int", "one_hot")]


def cases() -> Iterator[Case]:
    for mode in ("int", "multi_hot", "count", "tf_idf"):
        yield model(f"text_{mode}", text_settings(mode), *([x] for x in SENTENCES))
    yield model("text_sparse", sparse_counts, *([x] for x in SENTENCES))
    yield model("text_classifier", classifier, *([x] for x in SENTENCES))
    words = texts([["red", "blue", "red"], ["", b"\xff\0", "green"]])
    numbers = longs([[12, -7, 1], [0, 2**40, 36]])
    yield model("lookups_and_hashes", looked_up, [words, numbers])
    yield model("hashed_crossing", crosses, [words.reshape(-1, 1), numbers.reshape(-1, 1)])
    closed = layers.StringLookup(vocabulary=["red", "green"], num_oov_indices=0)
    yield model("closed_vocabulary", closed, [texts([["green"]])], [texts([["blue"]])])
