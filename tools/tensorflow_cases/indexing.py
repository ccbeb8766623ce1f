"""Gathers, scatters, segments and searches."""

from collections.abc import Iterator

import tensorflow as tf

from . import Case, between, case, floats, ints, longs, normal

raw = tf.raw_ops


def cases() -> Iterator[Case]:
    x = normal(4, 5, 3)
    yield case(
        "gather",
        lambda x, i: [
            raw.Gather(params=x, indices=i),
            tf.gather(x, i, axis=-1),
            tf.gather(x, i[0, 0], axis=1),
        ],
        *(x, between(0, 3, 2, 4)),
    )
    yield case("gather_backwards", lambda x: tf.gather(x, tf.range(tf.shape(x)[0] - 1, -1, -1)), normal(3))
    yield case(
        "gather_batched",
        lambda x, i: (
            [raw.GatherV2(params=x, indices=i, axis=axis, batch_dims=1) for axis in (1, 2)]
            + [raw.GatherV2(params=x, indices=tf.tile(i[:, None], [1, 5, 1]), axis=2, batch_dims=-1)]
        ),
        *(x, between(0, 3, 4, 2)),
    )
    yield case(
        "gather_nd",
        lambda x, i: [tf.gather_nd(x, i), tf.gather_nd(x, i[0])],
        x,
        between(0, 4, 3, 2),
        open_axes=1,
    )
    yield case(
        "one_hot",
        lambda i: [tf.one_hot(i, 4), tf.one_hot(i, 3, 5, -1, 0), tf.one_hot(i, tf.size(i), axis=1)],
        ints([[0, 3, -1], [2, 7, 1]]),
    )
    yield case(
        "where", lambda x: [tf.where(x > 0), tf.where(tf.round(x[0])), tf.boolean_mask(x, x[:, 0, 0] > 0)], x
    )
    yield case(
        "unique",
        lambda x: [*tf.unique(x), *tf.unique_with_counts(x, tf.int64)],
        ints([7, 1, 7, 4, 4, -2, 1, 9]),
    )
    yield case("list_diff", lambda x, y: list(raw.ListDiff(x=x, y=y)), ints([5, 1, 4, 1, 2]), ints([4, 9, 5]))
    rows, updates = ints([[2], [0], [2]]), normal(3, 5, 3)
    yield case(
        "scatter",
        lambda x, i, u: [
            tf.tensor_scatter_nd_update(x, i[:2], u[:2]),
            tf.tensor_scatter_nd_add(x, i, u),
            tf.tensor_scatter_nd_sub(x, i, u),
            tf.tensor_scatter_nd_max(x, i, u),
            tf.tensor_scatter_nd_min(x, i, u),
            tf.scatter_nd(i, u, [4, 5, 3]),
        ],
        *(x, rows, updates),
    )
    yield case(
        "inplace",
        lambda x, i, v: [
            f(x=x * n, i=i, v=v) for n, f in enumerate((raw.InplaceUpdate, raw.InplaceAdd, raw.InplaceSub), 2)
        ],
        *(x, ints([2, -3]), updates[:2]),
    )
    yield case(
        "sparse_to_dense",
        lambda i, v: [
            raw.SparseToDense(sparse_indices=i, output_shape=[3, 4], sparse_values=v, default_value=-1.0),
            raw.SparseToDense(sparse_indices=i[:, 0], output_shape=[4], sparse_values=5, default_value=0),
        ],
        *(ints([[0, 1], [2, 3]]), normal(2)),
    )
    unsorted = (
        raw.UnsortedSegmentSum,
        raw.UnsortedSegmentProd,
        raw.UnsortedSegmentMax,
        raw.UnsortedSegmentMin,
    )
    yield case(
        "unsorted_segments",
        lambda x, i: [f(data=x, segment_ids=i, num_segments=3) for f in unsorted],
        *(x, ints([2, -1, 0, 2])),
    )
    ordered = (raw.SegmentSum, raw.SegmentMean, raw.SegmentProd, raw.SegmentMax, raw.SegmentMin)
    yield case("segments", lambda x, i: [f(data=x, segment_ids=i) for f in ordered], x, ints([0, 0, 2, 3]))
    sparse = (raw.SparseSegmentSum, raw.SparseSegmentMean, raw.SparseSegmentSqrtN)
    yield case(
        "sparse_segments",
        lambda x, i, s: [f(data=x, indices=i, segment_ids=s) for f in sparse],
        *(x, ints([3, 1, 1, 0]), ints([0, 0, 0, 2])),
    )
    yield case(
        "bincount",
        lambda i, w: [
            raw.Bincount(arr=i[0], size=4, weights=floats([])),
            raw.DenseBincount(input=i, size=4, weights=w),
            raw.DenseBincount(input=i, size=6, weights=floats([]), binary_output=True),
        ],
        *(ints([[1, 1, 5], [0, 3, 2]]), normal(2, 3)),
    )
    yield case(
        "bucketize",
        lambda x: raw.Bucketize(input=x, boundaries=[-1, 0, 0.5]),
        floats([[-2, -1, 0], [0.2, 0.5, 9]]),
    )
    yield case(
        "search_sorted",
        lambda edges, x: [tf.searchsorted(edges, x), tf.searchsorted(edges, x, "right", tf.int64)],
        *(floats([[0, 1, 1, 3]]), floats([[1, -1, 3, 2, 9]])),
    )
    yield case("partition", lambda x, p: tf.dynamic_partition(x, p, 3), x, ints([2, 0, 2, 0]))
    yield case(
        "stitch",
        lambda x, i: [
            f(indices=[i, 1], data=[x[:3], x[3]]) for f in (raw.DynamicStitch, raw.ParallelDynamicStitch)
        ],
        *(x, ints([3, 0, 2])),
    )
    yield case("sequence_mask", lambda n: [tf.sequence_mask(n), tf.repeat([5, 6, 7], n)], longs([2, 0, 3]))
