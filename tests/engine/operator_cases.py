"""Single operators with the options and values on which engines tend to part ways."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support.graphs import ML, build, declared

RNG = np.random.default_rng(0)


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict


def case(operator, *operands, fed=1, outputs=1, opset=18, domain="", **attributes):
    """The first `fed` operands are inputs and the rest are weights. None leaves an operand out."""
    names = ["" if value is None else f"x{index}" for index, value in enumerate(operands)]
    values = {name: np.asarray(value) for name, value in zip(names, operands, strict=True) if name}
    inputs = {name: values.pop(name) for name in names[:fed]}
    results = [f"y{index}" for index in range(outputs)]
    node = helper.make_node(operator, names, results, domain=domain, **attributes)
    untyped = [onnx.ValueInfoProto(name=name) for name in results]
    model = build([node], [declared(*item) for item in inputs.items()], untyped, values, opset)
    shown = [
        "-" if v is None else f"{np.asarray(v).dtype}{v if isinstance(v, list | int) else np.shape(v)}"
        for v in operands
    ]
    return Case(f"{operator}-{opset} {' '.join(shown)} fed={fed} {str(attributes)[:200]}", model, inputs)


def after(source, later):
    """`later`, with its first input made into 64-bit integers by a cast or from a shape."""
    graph, x = later.model.graph, later.inputs["x0"]
    if source == "Cast":
        given = x.astype("int32")
        nodes = [helper.make_node("Cast", ["given"], ["x0"], to=TensorProto.INT64)]
    else:
        given = np.zeros([1] * x.size, "f")
        graph.initializer.append(numpy_helper.from_array(x - 1, "rest"))
        nodes = [
            helper.make_node("Shape", ["given"], ["ones"]),
            helper.make_node("Add", ["ones", "rest"], ["x0"]),
        ]
    for node in reversed(nodes):
        graph.node.insert(0, node)
    graph.input[0].CopyFrom(declared("given", given))
    return Case(f"{source} then {later.name}", later.model, {"given": given})


def grid(**options):
    return [dict(zip(options, values, strict=True)) for values in product(*options.values())]


def normal(*shape):
    return RNG.normal(size=shape).astype("f")


def whole(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def f32(*values):
    return np.array(values, "f").squeeze()


TIES = f32(-3.5, -2.5, -1.5, -0.5, -0.0, 0, 0.5, 1.5, 2.5, 3.5, -0.7, 0.7, 6, -6)
EXTREMES = f32(-1e30, -200, -90, -20, 20, 90, 200, 1e30, np.inf, -np.inf)
DIVIDENDS, DIVISORS = np.array([7, -7, 7, -7, 0, 6]), np.array([2, 2, -2, -2, 3, -3])


def elementwise():
    unary = """Abs Ceil Celu Elu Erf Exp Floor HardSigmoid HardSwish LeakyRelu Log Mish Neg Reciprocal
        Relu Round Selu Sigmoid Sign Softplus Softsign Sqrt Tanh ThresholdedRelu"""
    for operator in unary.split():
        yield case(operator, TIES)
        yield case(operator, EXTREMES[1:7])
    for operator in ["Relu", "Sigmoid", "Tanh"]:
        yield case(operator, EXTREMES)
    for operator, dtype, fed in product(["Div", "Mod"], ["int32", "int64"], [1, 2]):
        yield case(operator, DIVIDENDS.astype(dtype), DIVISORS.astype(dtype), fed=fed)
    for dtype in ["int32", "int64"]:
        for operator, operand in product(["Div", "Mod", "Mul", "Pow"], [2, 3]):
            yield case(operator, DIVIDENDS.astype(dtype), np.array(operand, dtype))
    for dtype in ["f", "int32"]:
        yield case("Mod", DIVIDENDS.astype(dtype), DIVISORS.astype(dtype), fmod=1)
    for operator, dtype in product(["Add", "Sub", "Mul", "Max", "Less"], ["int32", "uint8"]):
        yield case(operator, np.array([0, 1, 100, 200], dtype), np.array([3, 1, 2, 100], dtype), fed=2)
    for exponent in [2, 3, 0.5, -1, -0.5, 0]:
        yield case("Pow", TIES, f32(exponent))
    yield case("Pow", TIES, np.array(2))
    yield case("Pow", np.array([4, 9, 2]), f32(0.5))
    for to in ["BOOL", "INT8", "INT32", "INT64", "FLOAT16", "DOUBLE", "STRING"]:
        yield case("Cast", TIES, to=getattr(TensorProto, to))
        yield case("Cast", np.array([-300, -1, 0, 2, 200, 70000]), to=getattr(TensorProto, to))
    yield case("Cast", np.array([True, False]), to=TensorProto.FLOAT)
    yield case("Cast", np.array([True, False]), to=TensorProto.INT64)
    yield case("Cast", np.array(["1", "-20"]), to=TensorProto.INT64)
    for low, high in [(None, f32(1)), (f32(-1), None), (f32(2), f32(-2))]:
        yield case("Clip", TIES, low, high)
    yield case("Clip", TIES, opset=9, max=1.0)
    yield case("PRelu", normal(2, 3, 3), normal(3))
    yield case("PRelu", normal(2, 3, 3), normal(3, 1))
    yield case("PRelu", normal(2, 3, 3, 3), normal(3, 1, 1))
    yield case("Where", normal(2, 1, 3) > 0, normal(4, 1), f32(np.inf), fed=2)


def computed_integers():
    """tract has a type of its own for whatever might be a shape."""
    for source in ["Cast", "Shape"]:
        for operator in ["Div", "Mod", "Mul", "Max", "Min", "Less", "GreaterOrEqual", "Equal"]:
            yield after(source, case(operator, DIVIDENDS, DIVISORS))
        for operator in ["Div", "Mod", "Pow"]:
            yield after(source, case(operator, DIVIDENDS, np.array(4)))
        for operator in ["Abs", "Neg", "Sign", "ArgMax", "ReduceMin", "ReduceMean"]:
            yield after(source, case(operator, DIVIDENDS))
        yield after(source, case("Clip", DIVIDENDS, np.array(-1), np.array(6)))
        yield after(source, case("Mod", DIVIDENDS, DIVISORS, fmod=1))
        for to in [TensorProto.BOOL, TensorProto.FLOAT]:
            yield after(source, case("Cast", DIVIDENDS, to=to))


def reductions():
    x = normal(2, 3, 4)
    for operator in ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceProd", "ReduceL2", "ReduceLogSumExp"]:
        for axes, keepdims in product([None, [-1], [2, 0]], [0, 1]):
            yield case(operator, x, axes, keepdims=keepdims)
        yield case(operator, x, noop_with_empty_axes=1)
        yield case(operator, x, opset=11, axes=[1])
        yield case(operator, np.array([[1, 2, -7], [-3, 5, 5]], "int32"), [1])
        yield case(operator, x * 100, [1])
    for operator, options in product(["ArgMax", "ArgMin"], grid(axis=[0, -1], select_last_index=[0, 1])):
        yield case(operator, np.array([[1, 1, 0], [1, 0, 0]], "f"), **options)
    for operator, opset in product(["Softmax", "LogSoftmax", "Hardmax"], [11, 13]):
        yield case(operator, x, opset=opset)
        yield case(operator, x * 100, opset=opset, axis=1)
    yield case("Softmax", f32(-np.inf, 0, 1))
    for largest in [0, 1]:
        yield case("TopK", np.array([[1, 3, 3, 1, 2]], "f"), [3], outputs=2, largest=largest)
    for options in grid(exclusive=[0, 1], reverse=[0, 1]):
        yield case("CumSum", x, np.array(-2), **options)
    for p in [1, 2]:
        yield case("LpNormalization", np.array([[0, 0], [-1, 2]], "f"), p=p)
    yield case("LayerNormalization", x + 100, normal(3, 4), normal(3, 4), axis=1)
    yield case("InstanceNormalization", x, normal(3), normal(3))
    yield case("BatchNormalization", x, normal(3), normal(3), normal(3), abs(normal(3)))
    for size in [3, 5]:
        yield case("LRN", normal(1, 6, 2, 2), size=size, alpha=0.5)


def windows():
    x = normal(2, 4, 7, 6)
    paddings = [{}, {"pads": [1, 0, 0, 1]}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}]
    for padding, strides in product(paddings, [[1, 1], [2, 3]]):
        window = {"strides": strides, **padding}
        for group in [1, 2, 4]:
            yield case("Conv", x, normal(8, 4 // group, 3, 2), normal(8), group=group, **window)
        for group in [1, 2]:
            yield case("ConvTranspose", x, normal(4, 3, 3, 4), normal(3 * group), group=group, **window)
        for ceil_mode in [0, 1]:
            pool = {"kernel_shape": [2, 3], "ceil_mode": ceil_mode, **window}
            yield case("MaxPool", x - 5, **pool)
            yield case("AveragePool", x, **pool)
            yield case("AveragePool", x, count_include_pad=1, **pool)
    yield case("Conv", x, normal(4, 1, 3, 3), group=4, dilations=[2, 2], pads=[2] * 4)
    yield case("Conv", normal(1, 2, 9), normal(3, 2, 3), dilations=[2])
    yield case(
        "ConvTranspose", x, normal(4, 2, 3, 3), strides=[2, 2], output_padding=[1, 0], dilations=[1, 2]
    )
    yield case("ConvTranspose", x, normal(4, 2, 3, 3), strides=[2, 2], output_shape=[14, 12])
    yield case("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2])
    yield case("MaxPool", x, kernel_shape=[2, 2], outputs=2)
    yield case("AveragePool", x, kernel_shape=[2, 2], dilations=[2, 2], opset=19)


def resizing():
    x = normal(1, 2, 5, 4)
    rules = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"]
    targets = [(None, [1, 2, 8, 3]), (f32(1, 1, 2, 2),), (f32(1, 1, 0.5, 1.6),), (None, [1, 2, 1, 1])]
    for rule, target in product(rules, targets):
        for mode in ["linear", "cubic"]:
            yield case("Resize", x, None, *target, mode=mode, coordinate_transformation_mode=rule)
        for rounding in ["floor", "round_prefer_floor", "round_prefer_ceil"]:
            yield case("Resize", x, None, *target, nearest_mode=rounding, coordinate_transformation_mode=rule)
    for policy in ["stretch", "not_larger"]:
        yield case("Resize", x, None, None, [1, 2, 8, 8], keep_aspect_ratio_policy=policy)
    for mode in ["nearest", "linear"]:
        yield case("Resize", x, f32(1, 1, 2, 1.5), opset=10, mode=mode)
        yield case("Resize", x, f32(), f32(), [1, 2, 7, 7], opset=11, mode=mode)


def rearranging():
    x = normal(3, 4, 5)
    last = np.iinfo("int64").max
    for start, end, step in [(1, last, 2), (-1, -last, -1), (3, 0, -2), (-9, 9, 1), (4, 2, 1), (9, -9, -3)]:
        yield case("Slice", x, [start], [end], [-1], [step])
        yield case("Slice", x, [start], [end], [-1], [step], fed=2)
    yield case("Slice", x, [0, 1], [2, 4], None, [1, 2])
    for mode in ["constant", "reflect", "edge", "wrap"]:
        yield case("Pad", x, [0, 1, 2, 1, 0, 3], mode=mode, opset=19)
    yield case("Pad", x, [0, -1, 1, 0, 1, -2], f32(7))
    yield case("Pad", x, [1, 2], None, [-1])
    yield case("Pad", x, opset=9, pads=[0, 1, 0, 0, 0, 1], value=2.0)
    for fed in [1, 2]:
        yield case("Gather", x, [[-1, 0], [2, -3]], axis=1, fed=fed)
        yield case("Gather", x, np.array(-1), axis=-1, fed=fed)
        yield case("GatherND", x, [[-1, 0], [2, -3]], fed=fed)
        yield case("GatherElements", x[0], [[-1, 0], [2, -3]], axis=1, fed=fed)
    yield case("GatherND", x, [[1], [0], [3]], batch_dims=1)
    for reduction in ["none", "add", "max"]:
        yield case("ScatterND", x, [[-1, 0], [1, 2]], normal(2, 5), reduction=reduction)
        yield case("ScatterElements", x[0], [[-1, 0]], normal(1, 2), axis=1, reduction=reduction)
    yield case("OneHot", np.array([0, -1, 2, 5]), np.array(3), f32(-1, 2))
    yield case("OneHot", np.array([[0, 1]]), np.array(3), f32(0, 1), axis=0)
    yield case("Split", x, outputs=3, axis=-1, num_outputs=3)
    yield case("Split", normal(7), outputs=4, num_outputs=4)
    yield case("Split", x, [1, 3], outputs=2, axis=1)
    for shape in [[0, -1], [-1, 0, 5], [-1, 0, 2]]:
        yield case("Reshape", normal(4, 4, 5), shape)
    for axis in [0, -1, 3]:
        yield case("Flatten", x, axis=axis)
    yield case("Squeeze", normal(1, 3, 1))
    yield case("Unsqueeze", x, [-1, 0])
    yield case("Expand", normal(3, 1), [2, 1, 4])
    yield case("Tile", x, [2, 1, 2])
    yield case("Shape", x, start=-2, end=9)
    yield case("Trilu", x, np.array(-1), upper=0)
    yield case("Compress", x, [False, True], axis=1)
    for mode in ["DCR", "CRD"]:
        yield case("DepthToSpace", normal(1, 8, 2, 3), blocksize=2, mode=mode)
    yield case("SpaceToDepth", normal(1, 2, 4, 6), blocksize=2)
    for operator, setting in {"Reshape": [0, -1], "Tile": [2, 1, 2], "Pad": [0, 1, 2, 1, 0, 3]}.items():
        yield case(operator, x, setting, fed=2)
    yield case("Range", *map(np.array, (5, -2, -3)), fed=3)
    yield case("NonZero", x > 0)
    for limits in [(5, -2, -3), (0, 0, 1)]:
        yield case("Range", *map(np.array, limits))
    for data, indices in [(x[0], [3, 0]), (x[0], [[1], [2]]), (x[0, 0], [4, 1]), (x[0], np.array(1))]:
        yield case("ArrayFeatureExtractor", data, indices, domain=ML)
    table = {"cats_strings": ["b", "", "é"], "cats_int64s": [5, -1, 2], "domain": ML}
    yield case("CategoryMapper", np.array([["é", "?"], ["", "b"]]), default_int64=9, **table)
    yield case("CategoryMapper", np.array([2, 0, -1]), default_string="?", **table)


def products():
    for a, b in [((3,), (3,)), ((2, 3), (3,)), ((3,), (2, 3, 4)), ((2, 1, 2, 3), (4, 3, 2))]:
        yield case("MatMul", normal(*a), normal(*b))
    yield case("MatMul", np.full((2, 2), 2**33), np.full((2, 2), 3))
    for bias in [None, normal(), normal(3), normal(3, 1)]:
        yield case("Gemm", normal(4, 3), normal(3, 4), bias, transA=1, transB=1, alpha=0.5, beta=2.0)
    for equation in ["ij,jk", "ba,ac", "ij,ij->", "ij,kl->ik", "...j,jk->...k", "ii,ij->j"]:
        yield case("Einsum", normal(3, 3), normal(3, 3), equation=equation)
    for (operator, gates), direction in product(
        [("LSTM", 4), ("GRU", 3), ("RNN", 1)], ["forward", "reverse"]
    ):
        weights = normal(1, gates * 2, 3), normal(1, gates * 2, 2), normal(1, gates * 4)
        options = {"hidden_size": 2, "direction": direction, "outputs": 2}
        yield case(operator, normal(4, 2, 3), *weights, None, normal(1, 2, 2), **options)
        yield case(operator, normal(4, 2, 3), *weights, np.array([2, 4], "int32"), **options)
        yield case(operator, normal(4, 2, 3), *weights, clip=0.1, **options)
    weights = normal(2, 8, 3), normal(2, 8, 2), normal(2, 16), None, None, None, normal(2, 6)
    yield case("LSTM", normal(4, 2, 3), *weights, hidden_size=2, direction="bidirectional", outputs=3)
    yield case("RNN", normal(4, 2, 3), normal(1, 2, 3), normal(1, 2, 2), hidden_size=2, activations=["Relu"])
    yield case("GRU", normal(4, 2, 3), normal(1, 6, 3), normal(1, 6, 2), hidden_size=2, linear_before_reset=1)


def quantized():
    for dtype in ["uint8", "int8"]:
        zero = np.array(3, dtype)
        yield case("QuantizeLinear", np.append(TIES, f32(900, -900)), f32(1), zero)
        yield case("QuantizeLinear", normal(2, 3), f32(0.1, 0.02, 0.3), np.array([1, 2, 3], dtype))
        yield case("DequantizeLinear", whole(dtype, 9), f32(0.1), zero)
        yield case("DequantizeLinear", whole(dtype, 9), f32(0.1))
        yield case("DequantizeLinear", whole(dtype, 2, 3), f32(0.1, 2), np.array([1, 2], dtype), axis=0)
        yield case("MatMulInteger", whole(dtype, 2, 9), whole(dtype, 9, 2), zero, zero)
        yield case("MatMulInteger", whole(dtype, 2, 9), whole(dtype, 9, 2), zero, np.array([1, 9], dtype))
        image, kernel = whole(dtype, 1, 2, 4, 4), whole(dtype, 2, 2, 3, 3)
        yield case("ConvInteger", image, kernel, zero, zero, pads=[1] * 4)
        for scale in [f32(0.011), f32(0.011, 0.023)]:
            zeros = np.full(scale.shape, 3, dtype)
            around = scale, zeros, f32(0.93), zero
            yield case("QLinearConv", image, f32(0.1), zero, kernel, *around, np.array([9, -500], "int32"))
            yield case("QLinearMatMul", whole(dtype, 2, 9), f32(0.1), zero, whole(dtype, 9, 2), *around)
    yield case("QuantizeLinear", TIES * 900, f32(1), np.array(3, "int16"), opset=21)
    yield case("DequantizeLinear", np.array([-(2**20), 7], "int32"), f32(0.1))
    yield case("DynamicQuantizeLinear", normal(9), outputs=3)


FAMILIES = [elementwise, computed_integers, reductions, windows, resizing, rearranging, products, quantized]
