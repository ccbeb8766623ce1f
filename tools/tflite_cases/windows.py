from typing import Any

from . import case
from .graph import NONE, RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Graph, options

ALL = "float32 int8 uint8 int16"
# Padding, strides, dilations and activation
WINDOWS = (
    (SAME, (1, 1), (1, 1), NONE),
    (SAME, (2, 3), (1, 1), RELU6),
    (VALID, (2, 1), (1, 1), RELU),
    (SAME, (1, 1), (2, 3), RELU_N1_TO_1),
    (VALID, (2, 2), (2, 1), NONE),
)


def moving(table: str, padding: int, strides: tuple[int, int], activation: int = NONE, **more: Any) -> Any:
    down, across = strides
    return options(
        table, padding=padding, strideH=down, strideW=across, fusedActivationFunction=activation, **more
    )


@case(ALL)
def conv(g: Graph) -> None:
    x = g.input(2, 8, 7, 4)
    for padding, strides, (tall, wide), activation in WINDOWS:
        weights = g.weights(3, 3, 2, 4, axis=0)
        opts = moving("Conv2D", padding, strides, activation, dilationHFactor=tall, dilationWFactor=wide)
        g.op("CONV_2D", x, weights, g.bias(3, x, weights), opts=opts, to=g.covering(-7, 8))
    for weights in (g.weights(6, 1, 1, 4), g.weights(6, 2, 2, 2, axis=0)):
        opts = moving("Conv2D", SAME, (1, 1), RELU6)
        g.op("CONV_2D", x, weights, g.bias(6, x, weights), opts=opts, to=g.covering(0, 6))


@case(ALL)
def depthwise(g: Graph) -> None:
    x = g.input(2, 8, 7, 3)
    for multiplier, (padding, strides, (tall, wide), activation) in zip(
        (1, 1, 2, 1, 3), WINDOWS, strict=True
    ):
        weights = g.weights(1, 3, 2, 3 * multiplier, axis=3)
        more = {"dilationHFactor": tall, "dilationWFactor": wide, "depthMultiplier": multiplier}
        opts = moving("DepthwiseConv2D", padding, strides, activation, **more)
        g.op(
            "DEPTHWISE_CONV_2D",
            x,
            weights,
            g.bias(3 * multiplier, x, weights),
            opts=opts,
            to=g.covering(-6, 7),
        )


@case("float32 int8")
def open_sizes(g: Graph) -> None:
    x = g.input(2, 8, 7, 3, dynamic=[0, 1, 2])
    for size, strides, dilation in (
        (3, (1, 1), 2),
        (3, (2, 2), 1),
        (1, (2, 2), 1),
        (2, (3, 3), 1),
        (3, (2, 2), 2),
    ):
        weights = g.weights(2, size, size, 3, axis=0)
        opts = moving("Conv2D", SAME, strides, dilationHFactor=dilation, dilationWFactor=dilation)
        g.op("CONV_2D", x, weights, g.bias(2, x, weights), opts=opts, to=g.covering(-7, 8))
    for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D"):
        g.op(name, x, opts=moving("Pool2D", SAME, (2, 2), filterHeight=3, filterWidth=3))


@case("float32 int8 uint8")
def layouts(g: Graph) -> None:
    """What passes move and fuse between two convolutions."""
    x, wide = g.input(1, 6, 5, 3), g.covering(-9, 9)
    weights = g.weights(4, 3, 3, 3, axis=0)
    padded = g.op("PAD", x, [[0, 0], [1, 2], [0, 1], [0, 0]])
    y = g.op("CONV_2D", padded, weights, g.bias(4, x, weights), opts=moving("Conv2D", VALID, (1, 1)), to=wide)
    g.op("MEAN", y, [1, 2], opts=options("Reducer"))
    g.op("REDUCE_MAX", y, [1], opts=options("Reducer"))
    g.op("SLICE", y, [0, 1, 0, 1], [1, 3, -1, 2])
    g.op("PAD", y, [[0, 0], [0, 1], [0, 0], [2, 1]])
    g.op("CONCATENATION", y, g.op("RELU", y), opts=options("Concatenation", axis=-1))
    g.op("MUL", y, g.op("MEAN", y, [1, 2], opts=options("Reducer", keepDims=True)), opts=options("Mul"))
    g.op("SUB", g.constant(g.normal(4), wide), y, opts=options("Sub"))
    g.op("PRELU", y, g.constant(g.normal(1, 1, 4) / 3, g.covering(-1, 1)))


@case("float32 int8 uint8")
def transpose_conv(g: Graph) -> None:
    x = g.input(1, 4, 3, 2)
    for padding, strides, size, kernel, activation in (
        (SAME, (2, 2), (8, 6), (3, 3), NONE),
        (SAME, (2, 3), (7, 8), (4, 2), RELU),
        (SAME, (1, 1), (4, 3), (2, 3), RELU6),
        (VALID, (2, 2), (9, 7), (3, 3), NONE),
        (VALID, (3, 2), (12, 7), (2, 2), NONE),
    ):
        weights, opts = (
            g.weights(3, *kernel, 2, axis=0),
            moving("TransposeConv", padding, strides, activation),
        )
        bias = [g.bias(3, x, weights)] if padding == SAME else []
        g.op("TRANSPOSE_CONV", [1, *size, 3], weights, x, *bias, opts=opts, to=g.covering(-6, 7))


@case()
def computed_transpose_conv(g: Graph) -> None:
    x, opts = g.input(1, 4, 3, 2, dynamic=[1, 2]), moving("TransposeConv", SAME, (2, 2))
    g.op("TRANSPOSE_CONV", g.given([1, 7, 6, 3]), g.weights(3, 3, 4, 2), x, opts=opts, to=x.type)


@case()
def volumes(g: Graph) -> None:
    x = g.input(1, 4, 5, 6, 2)
    for padding, more in (
        (SAME, {"strideD": 2}),
        (VALID, {"strideD": 1, "dilationDFactor": 2, "dilationWFactor": 2}),
    ):
        g.op(
            "CONV_3D",
            x,
            g.weights(2, 3, 2, 2, 3),
            g.normal(3),
            opts=moving("Conv3D", padding, (1, 2), RELU, **more),
        )
    opts = moving("Conv3D", SAME, (1, 2), strideD=2)
    g.op("CONV_3D_TRANSPOSE", [1, 8, 5, 11, 3], g.weights(2, 3, 3, 3, 2), x, g.normal(3), opts=opts)


@case(ALL)
def pools(g: Graph) -> None:
    x = g.input(2, 7, 6, 3)
    for name in ("MAX_POOL_2D", "AVERAGE_POOL_2D", *["L2_POOL_2D"] * (g.numbers == "float32")):
        for padding, strides, (tall, wide), activation in (
            (SAME, (2, 2), (3, 3), NONE),
            (SAME, (1, 3), (2, 2), RELU_N1_TO_1),
            (VALID, (2, 1), (2, 3), RELU),
            (VALID, (7, 6), (7, 6), NONE),
            (SAME, (1, 1), (9, 9), NONE),
        ):
            g.op(
                name,
                x,
                opts=moving("Pool2D", padding, strides, activation, filterHeight=tall, filterWidth=wide),
            )


@case()
def local_response(g: Graph) -> None:
    for radius, beta in ((1, 0.5), (3, 0.75)):
        opts = options("LocalResponseNormalization", radius=radius, bias=1.5, alpha=0.3, beta=beta)
        g.op("LOCAL_RESPONSE_NORMALIZATION", g.input(1, 2, 3, 6), opts=opts)


@case("float32 int8 uint8")
def resizing(g: Graph) -> None:
    x = g.input(1, 4, 5, 2)
    for size in ([8, 10], [7, 9], [3, 2], [1, 1]):
        for grid in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
            g.op("RESIZE_BILINEAR", x, size, opts=options("ResizeBilinear", **grid))
            g.op("RESIZE_NEAREST_NEIGHBOR", x, size, opts=options("ResizeNearestNeighbor", **grid))


@case()
def computed_resizing(g: Graph) -> None:
    x, size = g.input(1, 4, 5, 2, dynamic=[1, 2]), g.given([7, 9])
    g.op("RESIZE_BILINEAR", x, size, opts=options("ResizeBilinear", halfPixelCenters=True))
    g.op("RESIZE_NEAREST_NEIGHBOR", x, size, opts=options("ResizeNearestNeighbor", alignCorners=True))
