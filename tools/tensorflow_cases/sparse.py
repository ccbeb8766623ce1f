"""Sparse and ragged tensors inside a graph."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from . import Case, floats, ints, longs, normal, served, texts

raw = tf.raw_ops

SENTENCES = texts(["a bb ccc", "", "dd a", "e f g hh a"])
# Rows of no words have given wrong shapes and errors in many converters.
CALLS = (SENTENCES, texts(["", ""]), texts(["one"]))


def parts(*all_tensors: Any) -> list[Any]:
    return list(tf.nest.flatten(all_tensors, expand_composites=True))


def ragged(x: Any) -> Any:
    words = tf.strings.split(x)
    letters = tf.strings.bytes_split(words)
    lengths = tf.strings.length(words)
    vectors = tf.gather(normal(4, 2), lengths)
    return parts(
        words.to_tensor("?"),
        words.to_tensor(shape=[None, 2]),
        words.to_tensor(shape=[5, 7]),
        letters.to_tensor(),
        letters.to_tensor(shape=[None, 2, 2]),
        vectors.to_tensor([7.0, 8.0]),
        lengths.with_row_splits_dtype(tf.int32).to_tensor(-1),
        *(each.to_sparse() for each in (words, letters, vectors)),
        words[:, 1:3],
        tf.concat([words, words], 1),
        tf.ragged.boolean_mask(words, lengths > 1),
        tf.reduce_sum(vectors, 1),
        tf.gather(letters, [[0, 0], [0, 0]]),
        tf.ragged.range(tf.strings.length(x)),
    )


def sparse(x: Any) -> Any:
    words = tf.strings.split(x).to_sparse()
    lengths = tf.sparse.map_values(lambda values: tf.cast(tf.strings.length(values), tf.float32), words)
    dense = tf.sparse.to_dense(lengths)
    filled = raw.SparseFillEmptyRows(
        indices=words.indices[::-1],
        values=words.values[::-1],
        dense_shape=words.dense_shape,
        default_value="?",
    )
    return parts(
        filled,
        tf.sparse.to_dense(words, "?"),
        tf.sparse.transpose(words),
        tf.sparse.reshape(words, [1, -1]),
        tf.sparse.expand_dims(words, 1),
        tf.sparse.slice(words, [1, 1], [9, 2]),
        tf.sparse.concat(0, [words, words]),
        tf.sparse.concat(-1, [words, words]),
        tf.sparse.retain(words, lengths.values > 1),
        tf.sparse.reduce_sum(lengths, 1),
        tf.sparse.reduce_sum(lengths, 0, keepdims=True),
        tf.sparse.reduce_sum(lengths),
        lengths * dense,
        lengths / 2.0,
        raw.SparseDenseCwiseAdd(
            sp_indices=lengths.indices, sp_values=lengths.values, sp_shape=lengths.dense_shape, dense=dense
        ),
        tf.sparse.add(lengths, dense),
    )


def embedded(x: Any) -> Any:
    table = tf.constant(normal(7, 3))
    rows = tf.strings.to_hash_bucket_fast(tf.strings.split(x), 7)
    ids = rows.to_sparse()
    weights = tf.sparse.map_values(lambda values: tf.cast(values, tf.float32), ids)
    lookup = tf.nn.safe_embedding_lookup_sparse
    counted = (tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n)
    return [
        *(lookup(table, ids, given, way) for way in ("sum", "mean", "sqrtn") for given in (None, weights)),
        lookup(table, ids, default_id=2, max_norm=0.5),
        lookup(table, rows),
        *(each(table, ids.values, ids.indices[:, 0], num_segments=tf.shape(x)[0]) for each in counted),
    ]


def crossed(x: Any, numbers: Any) -> Any:
    rows = tf.strings.split(x)
    words, column = rows.to_sparse(), x[:, None]
    lengths = tf.cast(tf.strings.length(rows), tf.int64)
    return parts(
        tf.sparse.cross([words, numbers, words], separator="+"),
        tf.sparse.cross_hashed([numbers, words, lengths.to_sparse()], 1000),
        tf.sparse.cross_hashed([column, numbers], hash_key=7),
        tf.ragged.cross([numbers, rows, words]),
        tf.ragged.cross_hashed([words, lengths, column, rows], 1000),
    )


def counted(values: Any, splits: Any) -> Any:
    rows = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
    weights, none = tf.cast(values, tf.float32) / 2, floats([])
    indices, _, shape = parts(rows.to_sparse())
    return [
        raw.RaggedBincount(splits=splits, values=values, size=4, weights=weights),
        raw.RaggedBincount(splits=splits, values=values, size=4, weights=none, binary_output=True),
        raw.SparseBincount(indices=indices, values=values, dense_shape=shape, size=4, weights=none),
        raw.SparseBincount(
            indices=indices[:, :1], values=values, dense_shape=shape[:1], size=4, weights=weights
        ),
        raw.RaggedCountSparseOutput(splits=splits, values=values, weights=weights, binary_output=False),
        raw.SparseCountSparseOutput(
            indices=indices, values=values, dense_shape=shape, weights=none, binary_output=False, maxlength=4
        ),
        raw.DenseCountSparseOutput(values=values, weights=none, binary_output=True, minlength=12),
        raw.DenseCountSparseOutput(values=rows.to_tensor(), weights=longs([]), binary_output=False),
    ]


def cases() -> Iterator[Case]:
    for function in (ragged, sparse, embedded):
        yield served(function.__name__, function, *CALLS)
    numbers = longs([[1, -2], [3, 4], [2**40, 0], [5, 5]])
    yield served("crossed", crossed, *((x, numbers[: len(x)]) for x in CALLS), (SENTENCES, numbers[:3]))
    splits = longs([0, 3, 3, 5])
    yield served(
        "counted", counted, (ints([1, 1, 3, 9, 0]), splits), (ints([1, 1, -1, 2, 0]), splits), forms=["v2"]
    )
    yield served(
        "ragged_rows",
        lambda x, rows: parts(tf.gather(tf.strings.split(x), rows)),
        *((SENTENCES, ints(rows)) for rows in ([3, 1, 3, 0], [], [4], [-1])),
        forms=["v2"],
    )
    yield served(
        "ragged_ranges",
        lambda starts, limits, steps: parts(tf.ragged.range(starts, limits, steps)),
        *(
            (ints([0, 9, 3]), ints([5, 2, 3]), ints(steps))
            for steps in ([2, -3, 1], [-1, 1, -1], [1, 0, 1], [1, 1])
        ),
        forms=["v2"],
    )
    yield served(
        "sparse_given",
        lambda indices, shape, wanted: [
            raw.SparseReshape(input_indices=indices, input_shape=shape, new_shape=wanted),
            raw.SparseFillEmptyRows(
                indices=indices, values=indices[:, 1], dense_shape=shape, default_value=9
            ),
        ],
        *(
            (longs(indices), longs([3, 4]), longs(wanted))
            for indices, wanted in [
                ([[0, 1], [2, 3]], [2, -1, 3]),
                ([[0, 1]], [5, -1]),
                ([[0, 1]], [-1, -1]),
                ([[3, 1]], [12]),
                ([[-1, 1]], [12]),
                (np.zeros([0, 2]), [12]),
            ]
        ),
        forms=["v2"],
    )
