"""The StableHLO operators that PyTorch's and JAX's exporters write."""

from typing import Any

import numpy as np

from . import case
from .graph import Graph, Tensor, options


def body(g: Graph, operator: str | None) -> int:
    """A subgraph that combines two numbers, or with no operator gives the second."""
    inner = g.subgraph()
    first, second = inner.given(0.0), inner.given(0.0)
    inner.outputs = [inner.op(operator, first, second) if operator else second]
    return inner.index


@case()
def reduced_windows(g: Graph) -> None:
    def reduce(x: Tensor, operator: str, first: float, sizes: list[int], **given: Any) -> None:
        ones = [1] * len(sizes)
        usual = {
            "windowStrides": ones,
            "baseDilations": ones,
            "windowDilations": ones,
            "padding": [0, 0] * len(sizes),
        }
        settings = usual | given | {"windowDimensions": sizes, "bodySubgraphIndex": body(g, operator)}
        g.op("STABLEHLO_REDUCE_WINDOW", x, first, opts=options("StablehloReduceWindow", **settings))

    volume, image = g.input(1, 2, 5, 6, 6), g.input(2, 7, 8, 3)
    reduce(
        volume, "MAXIMUM", -np.inf, [1, 1, 3, 3, 3], windowStrides=[1, 1, 2, 2, 2], padding=[0] * 4 + [1] * 6
    )
    reduce(volume, "ADD", 0.0, [1, 2, 2, 1, 2], windowStrides=[1, 1, 2, 2, 2])
    reduce(image, "ADD", 0.0, [1, 3, 3, 1], windowStrides=[1, 2, 2, 1], padding=[0, 0, 1, 2, 1, 0, 0, 0])
    reduce(image, "MAXIMUM", 1.5, [1, 2, 2, 1], windowDilations=[1, 2, 3, 1])
    reduce(
        image, "MINIMUM", np.inf, [2, 3, 2, 1], baseDilations=[1, 2, 2, 1], padding=[0, 0, -1, 1, 0, -2, 0, 0]
    )
    reduce(image, "MUL", 1.0, [1, 1, 1, 2])


@case()
def scattered(g: Graph) -> None:
    def scatter(
        x: Tensor, indices: Any, updates: Tensor, operator: str | None, axes: list[int], window: list[int]
    ) -> None:
        settings = options(
            "StablehloScatter",
            updateWindowDims=window,
            insertedWindowDims=sorted(axes),
            scatterDimsToOperandDims=axes,
            indexVectorDim=np.ndim(indices) - 1,
            updateComputationSubgraphIndex=body(g, operator),
        )
        g.op("STABLEHLO_SCATTER", x, g.given(indices), updates, opts=settings)

    x = g.input(4, 5)
    scatter(x, [[1], [3], [1], [9]], g.input(4, 5), "STABLEHLO_ADD", [0], [1])
    scatter(x, [[0], [2]], g.input(4, 2), None, [1], [0])
    scatter(x, [[[1, 0], [2, 0]], [[4, 3], [0, 1]]], g.input(2, 2), None, [1, 0], [])
    scatter(x, [[2], [2]], g.input(2, 5), "STABLEHLO_MAXIMUM", [0], [1])


@case()
def gathered(g: Graph) -> None:
    def gather(indices: Any, axes: list[int], offsets: list[int], sizes: list[int]) -> None:
        settings = {
            "collapsedSliceDims": sorted(axes),
            "startIndexMap": axes,
            "indexVectorDim": np.ndim(indices) - 1,
        }
        opts = options("StablehloGather", offsetDims=offsets, sliceSizes=sizes, **settings)
        rank = np.ndim(indices) - 1 + len(offsets)
        g.shaped(g.op("STABLEHLO_GATHER", x, g.given(indices), opts=opts), *[1] * rank)

    x = g.input(4, 5, 3)
    gather([[1], [3], [9]], [0], [1, 2], [1, 5, 3])
    gather([[4], [0]], [1], [0, 2], [4, 1, 3])
    gather([[[2, 3], [0, 1]]], [2, 0], [2], [1, 5, 1])


@case()
def spaced(g: Graph) -> None:
    x = g.input(3, 4)
    for low, high, between in [
        ([1, 0], [0, 2], [0, 0]),
        ([0, 1], [2, 0], [1, 2]),
        ([-1, 0], [0, -1], [0, 0]),
    ]:
        opts = options("StablehloPad", edgePaddingLow=low, edgePaddingHigh=high, interiorPadding=between)
        g.op("STABLEHLO_PAD", x, 0.5, opts=opts)


@case()
def transposed_volume(g: Graph) -> None:
    """PyTorch's ConvTranspose3d. LiteRT has no kernel for this, so the answer is the layer's formula."""
    x, kernel, spatial = g.normal(2, 2, 2, 3, 2), g.normal(2, 3, 2, 3, 2), [2, 3, 4]
    axes = {"inputFeatureDimension": 1, "kernelOutputFeatureDimension": 1, "outputFeatureDimension": 1}
    opts = options(
        "StablehloConvolution",
        padding=[1, 1, 2, 2, 1, 1],
        lhsDilation=[2, 1, 3],
        windowReversal=[True] * 3,
        featureGroupCount=1,
        batchGroupCount=1,
        **axes,
        **{f"{part}SpatialDimensions": spatial for part in ("input", "kernel", "output")},
    )
    result = g.op("STABLEHLO_CONVOLUTION", g.given(x), kernel, opts=opts)
    y = np.zeros((2, 3, 4, 5, 5), np.float32)
    for i, j, k in np.ndindex(*x.shape[2:]):
        y[:, :, 2 * i : 2 * i + 2, j : j + 3, 3 * k : 3 * k + 2] += np.tensordot(x[:, :, i, j, k], kernel, 1)
    g.answers = {g.tensors[result.number].name: y}
