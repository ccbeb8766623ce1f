import numpy as np

from . import case
from .graph import NONE, RELU, RELU6, RELU_N1_TO_1, Graph, Type, options

ACTIVATIONS = NONE, RELU, RELU_N1_TO_1, RELU6


@case()
def functions(g: Graph) -> None:
    x, positive = g.given([*g.normal(20, spread=4).tolist(), 0.0, 0.5, 1.5, -2.5]), g.input(3, 4, low=0.1)
    for name in ("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG", "ROUND"):
        g.op(name, x)
    for name in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "SIGN", "SIN", "SQUARE", "TANH"):
        g.op(name, x)
    for name in ("LOG", "RSQRT", "SQRT"):
        g.op(name, positive)
    for approximate in (False, True):
        g.op("GELU", x, opts=options("Gelu", approximate=approximate))
    for alpha in (0.1, 1.5, -0.5):
        g.op("LEAKY_RELU", x, opts=options("LeakyRelu", alpha=alpha))
    g.op("FAKE_QUANT", x, opts=options("FakeQuant", min=-1.1, max=5.3, numBits=5))
    g.op("BUCKETIZE", x, opts=options("Bucketize", boundaries=[-2.5, 0, 0.5, 3]), to="int32")


@case("int8 uint8")
def activations(g: Graph) -> None:
    x, first = g.input(4, 16, low=-5, high=8), int(np.iinfo(g.numbers).min)
    g.op("LOGISTIC", x, to=Type(g.numbers, [1 / 256], first))
    g.op("TANH", x, to=Type(g.numbers, [1 / 128], first + 128))
    g.op("LOG_SOFTMAX", x, to=Type(g.numbers, [1 / 16], first + 255))
    g.op("L2_NORMALIZATION", x, opts=options("L2Norm"), to=Type(g.numbers, [1 / 128], first + 128))
    for beta in (1, 0.4):
        g.op("SOFTMAX", x, opts=options("Softmax", beta=beta), to=Type(g.numbers, [1 / 256], first))
    for name in ("RELU", "RELU6", "RELU_N1_TO_1", "HARD_SWISH"):
        g.op(name, x, to=g.covering(-2, 7))
    g.op("RELU6", x, to=g.covering(0, 6))
    g.op("LEAKY_RELU", x, opts=options("LeakyRelu", alpha=0.2), to=g.covering(-1, 8))
    g.op("PRELU", x, g.constant(g.normal(16) / 3, g.covering(-1, 1)), to=g.covering(-4, 8))


@case()
def normalization(g: Graph) -> None:
    for x in (g.input(5), g.input(2, 3, 4, 5), g.input(3, 6, dynamic=[0])):
        g.op("LOG_SOFTMAX", x)
        g.op("L2_NORMALIZATION", x, opts=options("L2Norm"))
        for beta in (1, 0.3):
            g.op("SOFTMAX", x, opts=options("Softmax", beta=beta))
    g.op("L2_NORMALIZATION", g.given(np.zeros((1, 3), np.float32)), opts=options("L2Norm"))
    for slopes in (g.normal(4), g.normal(1, 1, 4), g.normal(2, 3, 4)):
        g.op("PRELU", g.input(1, 2, 3, 4), slopes)


@case("float32 int8 uint8 int16 int32")
def fused_arithmetic(g: Graph) -> None:
    x = g.input(2, 3, 4)
    for other, activation in zip(
        (g.input(2, 3, 4), g.input(4), g.input(3, 1), g.input(1)), ACTIVATIONS, strict=True
    ):
        for name in ("Add", "Sub"):
            opts = options(name, fusedActivationFunction=activation, potScaleInt16=False)
            g.op(name.upper(), x, other, opts=opts, to=g.covering(-7, 8))
        g.op("MUL", other, x, opts=options("Mul", fusedActivationFunction=activation), to=g.covering(-12, 16))
    g.op(
        "MUL",
        x,
        g.constant(g.normal(4, spread=2), g.covering(-4, 4)),
        opts=options("Mul"),
        to=g.covering(-9, 9),
    )


@case("float32 int32")
def division(g: Graph) -> None:
    x, y = g.input(6, 4, low=-20, high=20), g.given([3.5, -3.5, 5.25, -2.75], Type(g.numbers))
    for activation in (NONE, RELU6):
        g.op("DIV", x, y, opts=options("Div", fusedActivationFunction=activation))
    for name in ("FLOOR_DIV", "FLOOR_MOD", "SQUARED_DIFFERENCE"):
        g.op(name, x, y)
    g.op("POW", x, g.constant([0, 1, 2, 3], Type(g.numbers)))
    g.op("ADD_N", x, g.input(6, 4), g.input(6, 4))
    for name in ("NEG", "ABS", "SIGN"):
        g.op(name, x)


@case()
def angles_and_powers(g: Graph) -> None:
    g.op("ATAN2", g.given([1.0, 1, -1, -1, 0, 0, 2, -2, 0]), g.given([2.0, -2, 2, -2, 1, -1, 0, 0, 0]))
    g.op("POW", g.input(3, 4, low=0.1), g.input(4))
    for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
        g.op(f"STABLEHLO_{name}", g.input(2, 3), g.input(2, 3))


@case("float32 int8 uint8 int32 int64")
def comparisons(g: Graph) -> None:
    x, y = (g.given(g.rng.integers(-2, 3, shape), g.covering(-3, 4)) for shape in ((4, 6), (6,)))
    for name in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        g.op(name, x, y, to="bool")
    for name in ("MAXIMUM", "MINIMUM"):
        g.op(name, x, y)


@case()
def logic(g: Graph) -> None:
    x, y = g.given(g.normal(3, 4) > -0.5), g.given(g.normal(4) > 0)
    for name in ("LOGICAL_AND", "LOGICAL_OR", "EQUAL"):
        g.op(name, x, y)
    g.op("LOGICAL_NOT", x)
    for name in ("REDUCE_ALL", "REDUCE_ANY"):
        g.op(name, x, [0], opts=options("Reducer"))
        g.op(name, x, [-1], opts=options("Reducer", keepDims=True))


@case("int32 int8 uint8")
def bits(g: Graph) -> None:
    limits = np.iinfo(g.numbers)
    x, y = (g.given(g.rng.integers(limits.min, limits.max, 12).astype(g.numbers)) for _ in range(2))
    g.op("BITWISE_XOR", x, y)
    g.op("RIGHT_SHIFT", x, g.given(np.array([0, 1, 2, 3, 7, 40] * 2, g.numbers)))
    g.op("BITCAST", x, to={"int32": "uint32", "int8": "uint8", "uint8": "int8"}[g.numbers])


@case()
def casts(g: Graph) -> None:
    names = "float32", "int32", "int64", "uint8", "int8", "int16", "bool"
    for source in names:
        x = g.given(np.array([0, 1.7, 100.2, 0.4]).astype(source))
        for target in names:
            g.op("CAST", x, to=target)
    g.op("CAST", g.given([-1.7, -0.2, 2.5]), to="int32")
    g.op("CAST", g.given(np.array([-128, -1, 127], np.int8)), to="float32")
    g.op("CAST", g.given([-1.0, 2.0], g.covering(-2, 3, "uint8")), to="float32")


@case("int8 uint8 int16")
def quantization(g: Graph) -> None:
    x = g.input(40)
    g.op("QUANTIZE", g.given(g.normal(40, spread=3)), to=g.covering(-3, 4))
    g.op("DEQUANTIZE", x, to="float32")
    g.op("QUANTIZE", x, to=g.covering(-2, 6))
    g.op("QUANTIZE", x, to=g.covering(-3, 4, "uint8" if g.numbers == "int8" else "int8"))


@case("float32 int8 uint8 int32")
def reductions(g: Graph) -> None:
    x = g.input(2, 3, 4, 5)
    for axes, keep in (
        ([1, 2], True),
        ([1, 2], False),
        ([-1], False),
        ([0, 3, 0], True),
        ([0, 1, 2, 3], False),
    ):
        opts = options("Reducer", keepDims=keep)
        g.op("MEAN", x, axes, opts=opts, to=g.covering(-2, 3))
        g.op("SUM", x, axes, opts=opts, to=g.covering(-20, 90))
        g.op("REDUCE_MAX", x, axes, opts=opts)
        g.op("REDUCE_MIN", x, axes, opts=opts)
    for axis, to in ((1, "int32"), (-1, "int64")):
        code = {"int32": 2, "int64": 4}[to]
        g.op("ARG_MAX", x, [axis], opts=options("ArgMax", outputType=code), to=to)
        g.op("ARG_MIN", x, axis, opts=options("ArgMin", outputType=code), to=to)


@case("float32 int32")
def running_totals(g: Graph) -> None:
    x = g.input(2, 3, 4)
    g.op("REDUCE_PROD", x, [1], opts=options("Reducer"))
    g.op("SUM", x, np.zeros(0, np.int32), opts=options("Reducer"))
    for axis, exclusive, reverse in ((0, False, False), (1, True, False), (-1, False, True), (2, True, True)):
        g.op("CUMSUM", x, axis, opts=options("Cumsum", exclusive=exclusive, reverse=reverse))


@case("float32 int8 uint8 int16")
def fully_connected(g: Graph) -> None:
    for shape, keep, activation in (
        ((3, 8), False, NONE),
        ((2, 3, 8), True, RELU),
        ((2, 2, 4), False, RELU6),
        ((8,), False, RELU_N1_TO_1),
    ):
        x, weights = g.input(*shape), g.weights(5, 8, axis=0 if keep else None)
        opts = options("FullyConnected", keepNumDims=keep, fusedActivationFunction=activation)
        g.op("FULLY_CONNECTED", x, weights, g.bias(5, x, weights), opts=opts, to=g.covering(-6, 7))
    x = g.input(3, 8, dynamic=[0])
    g.op("FULLY_CONNECTED", x, g.weights(4, 8), None, opts=options("FullyConnected"), to=g.covering(-6, 7))


@case("float32 int8 int16")
def batch_matmul(g: Graph) -> None:
    for left, right, adj_x, adj_y in (
        ((2, 3, 4), (2, 4, 5), False, False),
        ((2, 1, 4, 3), (3, 4, 5), True, False),
        ((2, 3, 4), (5, 4), False, True),
        ((4, 3), (2, 5, 4), True, True),
    ):
        opts = options("BatchMatMul", adjX=adj_x, adjY=adj_y)
        g.op("BATCH_MATMUL", g.input(*left), g.input(*right), opts=opts, to=g.covering(-25, 30))
