"""The ways in which a file stores its weights."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from . import case
from .graph import SAME, Array, Graph, Tensor, Type, options


def dense(g: Graph, x: Tensor, weights: Any, to: Type | None = None) -> None:
    g.op("FULLY_CONNECTED", x, weights, None, opts=options("FullyConnected"), to=to)


def whole_steps(g: Graph, *shape: int) -> Tensor:
    """An input that LiteRT's hybrid kernels quantize without loss, so their answers are exact."""
    steps = g.rng.integers(-127, 128, shape)
    steps[..., 0] = 127
    return g.given((steps / 32).astype(np.float32))


@case()
def half_precision(g: Graph) -> None:
    dense(g, g.input(2, 6), g.op("DEQUANTIZE", g.constant(g.normal(4, 6).astype(np.float16)), to="float32"))


@case("int8")
def hybrid(g: Graph) -> None:
    x, image, table = whole_steps(g, 2, 8), whole_steps(g, 1, 4, 4, 3), g.weights(6, 4, axis=0)
    dense(g, x, g.weights(4, 8))
    dense(g, x, g.weights(4, 8, axis=0))
    dense(g, x, g.op("DEQUANTIZE", g.weights(4, 8, axis=0), to="float32"))
    dense(g, x, g.declare(Type("uint8", [0.01]), [4, 8], g.rng.integers(-127, 128, 32, np.int8).tobytes()))
    g.op("BATCH_MATMUL", x, g.weights(8, 3), opts=options("BatchMatMul"))
    opts = options("Conv2D", padding=SAME, strideH=1, strideW=1)
    g.op("CONV_2D", image, g.weights(2, 3, 3, 3), g.normal(2), opts=opts)
    ids = g.given([5, 0, 2, 5])
    for rows in (table, g.weights(6, 2, 2), g.constant(g.normal(6, 4))):
        g.op("EMBEDDING_LOOKUP", ids, rows, to="float32")
    g.op("EMBEDDING_LOOKUP", ids, table := g.weights(6, 4), to=table.type)


def nibbles(g: Graph, kind: Type, *shape: int) -> Tensor:
    return g.declare(kind, shape, g.rng.bytes(int(np.prod(shape)) // 2))


@case("int8")
def four_bits(g: Graph) -> None:
    dense(g, g.input(2, 8), nibbles(g, Type("int4", [0.05, 0.1, 0.02, 0.07]), 4, 8), g.covering(-9, 9))
    g.op("EMBEDDING_LOOKUP", g.given([2, 0]), nibbles(g, Type("int4", [0.5, 0.1, 0.2]), 3, 4), to="float32")


@case()
def blockwise(g: Graph) -> None:
    table, details = nibbles(g, Type("int4"), 3, 64), schema.BlockwiseQuantizationT()
    details.scales = g.constant(g.rng.uniform(0.1, 1, (3, 2)).astype(np.float16)).number
    details.zeroPoints, details.blockSize = -1, 32
    quantization = g.tensors[table.number].quantization = schema.QuantizationParametersT()
    quantization.detailsType, quantization.details = schema.QuantizationDetails.BlockwiseQuantization, details
    g.op("EMBEDDING_LOOKUP", g.given([2, 0]), table, to="float32")


def sparse(
    g: Graph, values: Array, kind: Type, order: Sequence[int], blocks: dict[int, int], width: str
) -> Tensor:
    """Lists the positions along the last of the outer axes in `order`, and keeps the other axes whole."""
    rank, tiled = values.ndim, values
    for axis, side in blocks.items():
        tiled = np.stack(np.split(tiled, tiled.shape[axis] // side, axis), axis)
        tiled = np.moveaxis(tiled, axis + 1, -1)
    tiled = tiled.transpose(*order, *range(rank, tiled.ndim))
    rows = tiled.reshape(-1, tiled.shape[rank - 1], int(np.prod(tiled.shape[rank:])))
    kept = np.asarray(rows.any(axis=2))
    levels = [schema.DimensionMetadataT() for _ in tiled.shape]
    for level, extent in zip(levels, tiled.shape, strict=True):
        level.denseSize = extent
    listed, vector = levels[rank - 1], getattr(schema, f"{width}VectorT")
    listed.format = schema.DimensionType.SPARSE_CSR
    listed.arraySegmentsType = listed.arrayIndicesType = getattr(schema.SparseIndexVector, f"{width}Vector")
    listed.arraySegments, listed.arrayIndices = vector(), vector()
    listed.arraySegments.values = [0, *itertools.accumulate(kept.sum(axis=1).tolist())]
    listed.arrayIndices.values = kept.nonzero()[1].tolist()
    made = g.declare(kind, values.shape, rows[kept].tobytes())
    sparsity = g.tensors[-1].sparsity = schema.SparsityParametersT()
    sparsity.traversalOrder, sparsity.blockMap = [*order, *range(rank, tiled.ndim)], list(blocks)
    sparsity.dimMetadata = levels
    return made


@case()
def sparsity(g: Graph) -> None:
    x, values = g.input(2, 8), g.normal(4, 8) * np.kron(g.normal(2, 2) > 0, np.ones((2, 4), np.float32))
    values[0, 1] = 0
    dense(g, x, sparse(g, values, x.type, [0, 1], {}, "Int32"))
    for order, blocks, width in (
        ([1, 0], {}, "Uint8"),
        ([0, 1], {1: 4}, "Uint16"),
        ([0, 1], {0: 2, 1: 2}, "Int32"),
    ):
        dense(g, x, g.op("DENSIFY", sparse(g, values, x.type, order, blocks, width)))
    halves = sparse(g, values.astype(np.float16).reshape(4, 1, 1, 8), Type("float16"), range(4), {}, "Uint8")
    g.op("ADD", x, g.op("DEQUANTIZE", g.op("DENSIFY", halves), to="float32"), opts=options("Add"))
