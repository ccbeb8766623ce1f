"""Every operator that tract is allowed, with NaN, infinities and empty tensors."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import onnx
from onnx import TensorProto, helper
from operator_cases import Case, case, f32, normal, whole

from support.graphs import ML, build, declared, floats

NAN, INF = np.nan, np.inf
# Long enough for the vector kernels, with some elements left for the scalar ones.
EDGES = np.resize(f32(NAN, INF, -INF, 0, 1, -1, 0.5, -2), 37)
FINITE = np.resize(f32(0, 1, -1, 0.5, -2), 37)

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid
    HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin
    Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Pow PRelu Sub Sum"
REDUCING = "L1 L2 LogSum Max Mean Min Prod Sum SumSquare"


def elementwise() -> Iterator[Case]:
    for operator in UNARY.split():
        yield case(operator, EDGES, opset=20)
    for operator, dtype in product(["Relu", "Sigmoid", "Tanh"], ["float16", "float64"]):
        yield case(operator, EDGES.astype(dtype))
    yield case("Gelu", EDGES, opset=20, approximate="tanh")
    for operator in BINARY.split():
        yield case(operator, np.repeat(EDGES[:8], 8), np.tile(EDGES[:8], 8), fed=2)
        # tract simplifies arithmetic with a constant.
        for constant in [0, 1, INF]:
            yield case(operator, EDGES, f32(constant))
    for exponent in [2, 0.5, -0.5, -1]:
        yield case("Pow", EDGES, f32(exponent))
    for operator in ["Mul", "Div", "Max", "Pow"]:
        yield swapped(case(operator, EDGES, f32(0)))
    yield case("Mul", EDGES, np.zeros(37, "f"))
    yield case("Mod", np.repeat(EDGES[:8], 8), np.tile(EDGES[:8], 8), fed=2, fmod=1)
    for low, high in [(None, f32(1)), (f32(-1), None), (f32(0), f32(6)), (None, None)]:
        yield case("Clip", EDGES, low, high)
    yield case("Clip", EDGES, opset=9, min=0.0)
    yield case("Where", FINITE > 0, EDGES, f32(0), fed=2)
    for to in ["BOOL", "INT32", "INT64", "UINT8", "FLOAT16", "DOUBLE"]:
        yield case("Cast", EDGES, to=getattr(TensorProto, to))
    for like in [f32(0), np.array(0, "int32")]:
        yield case("CastLike", EDGES, like)
    for dtype in ["uint8", "int8"]:
        yield case("QuantizeLinear", EDGES, f32(0.1), np.array(3, dtype))
    yield case("QuantizeLinear", f32(1e30, -1e30), f32(0.1), np.uint8(3))
    yield case("NonZero", EDGES)
    root = case("Sqrt", FINITE)
    root.model.graph.node[0].output[0] = "root"
    root.model.graph.node.append(helper.make_node("Mul", ["root", "root"], ["y0"]))
    yield replace(root, name="the square of a root")
    yield case("DynamicQuantizeLinear", np.zeros(3, "f"), outputs=3)


def swapped(original: Case) -> Case:
    original.model.graph.node[0].input.reverse()
    return replace(original, name=f"swapped {original.name}")


def layer(*operators: str, weights=None) -> Case:
    """A dense layer and what follows it, which tract runs as one kernel."""
    constants = {"w": normal(4, 20) if weights is None else weights, "b": normal(20), "k": f32(0.5)}
    nodes = [helper.make_node("MatMul", ["x0", "w"], ["p"]), helper.make_node("Add", ["p", "b"], ["y"])]
    for index, operator in enumerate(operators):
        operands = [nodes[-1].output[0], *["k"] * (operator in ("Max", "Min", "Clip"))]
        nodes.append(helper.make_node(operator, operands, [f"y{index}"]))
    x = normal(5, 4)
    model = build(nodes, [declared("x0", x)], [onnx.ValueInfoProto(name=nodes[-1].output[0])], constants)
    return Case(f"a layer then {operators}", model, {"x0": x})


def subgraphs() -> Iterator[Case]:
    x, y = normal(5, 4), [onnx.ValueInfoProto(name="y")]
    sides = {
        side: helper.make_graph(
            [helper.make_node(operator, ["x0"], [side])], side, [], [floats(side, None, 4)]
        )
        for side, operator in [("then_branch", "Relu"), ("else_branch", "Neg")]
    }
    inputs = {"x0": x, "c": np.array(True)}
    model = build([helper.make_node("If", ["c"], ["y"], **sides)], [declared(*i) for i in inputs.items()], y)
    yield Case("If", model, inputs)
    step = [helper.make_node("Max", ["s", "row"], ["t"])]
    body = helper.make_graph(step, "body", [floats("s", 4), floats("row", 4)], [floats("t", 4)])
    scan = helper.make_node("Scan", ["first", "x0"], ["y"], body=body, num_scan_inputs=1)
    yield Case("Scan", build([scan], [declared("x0", x)], y, {"first": normal(4)}), {"x0": x})


def tabular() -> Iterator[Case]:
    x = normal(5, 4)
    for transform in ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]:
        linear = {"coefficients": normal(12), "intercepts": normal(3), "post_transform": transform}
        yield case("LinearClassifier", x, outputs=2, domain=ML, classlabels_ints=[4, 5, 6], **linear)
        yield case("LinearRegressor", x, domain=ML, targets=3, **linear)
    for norm in ["MAX", "L1", "L2"]:
        yield case("Normalizer", x, domain=ML, norm=norm)
    yield case("Scaler", x, domain=ML, offset=normal(4), scale=f32(0, 1, 2, 3))
    yield case("ArrayFeatureExtractor", x, [3, 0], domain=ML)
    for mode, missing in product(["BRANCH_LEQ", "BRANCH_GT", "BRANCH_NEQ"], [0, 1]):
        tree = {
            "nodes_treeids": [0] * 3,
            "nodes_nodeids": [0, 1, 2],
            "nodes_featureids": [0] * 3,
            "nodes_values": [0.0] * 3,
            "nodes_modes": [mode, "LEAF", "LEAF"],
            "nodes_truenodeids": [1, 0, 0],
            "nodes_falsenodeids": [2, 0, 0],
            "nodes_missing_value_tracks_true": [missing, 0, 0],
            "domain": ML,
        }
        leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [0.25, 0.75]}
        targets, classes = ({f"{kind}_{k}": v for k, v in leaves.items()} for kind in ["target", "class"])
        yield case("TreeEnsembleRegressor", x, n_targets=1, **tree, **targets)
    yield case("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[0, 1], **tree, **classes)


def combining() -> Iterator[Case]:
    """Operators that mix elements. Their inputs are ordinary here."""
    x, image = normal(5, 19), normal(5, 2, 4, 4)
    for name in REDUCING.split():
        yield case(f"Reduce{name}", abs(x), [1])
        yield case(f"Reduce{name}", abs(x), [0])
    for operator, last in product(["ArgMax", "ArgMin"], [0, 1]):
        yield case(operator, x, axis=1, select_last_index=last)
    for operator in ["Softmax", "LogSoftmax", "Hardmax", "LpNormalization"]:
        yield case(operator, x)
        yield case(operator, x, axis=0)
    yield case("Softmax", normal(5, 2))
    yield case("TopK", x, [3], outputs=2)
    yield case("CumSum", x, np.array(1), exclusive=1)
    yield case("LayerNormalization", x, normal(19), normal(19))
    yield case("RMSNormalization", x, normal(19), opset=23)
    yield case("InstanceNormalization", image, normal(2), normal(2))
    yield case("BatchNormalization", image, f32(0, 0), normal(2), normal(2), abs(normal(2)))
    yield case("LRN", image, size=3)
    for operator in ["MaxPool", "AveragePool"]:
        yield case(operator, image, kernel_shape=[2, 2], pads=[1] * 4)
        yield case(f"Global{operator}", image)
    for zeros in [1, 0]:
        yield case("Conv", image, normal(3, 2, 2, 2) * zeros, normal(3), pads=[1] * 4)
        yield case("Conv", image, normal(2, 1, 2, 2) * zeros, group=2)
        yield case("ConvTranspose", image, normal(2, 3, 2, 2) * zeros, strides=[2, 2])
        yield case("MatMul", x, normal(19, 3) * zeros)
        yield case("MatMul", normal(5, 1), normal(1, 3) * zeros)
        yield case("Gemm", x, normal(19, 3), normal(3), alpha=float(zeros))
    yield case("Gemm", normal(3, 2), normal(2, 4), normal(3, 4), fed=3, beta=0.0)
    yield case("MatMul", x, normal(19, 3), fed=2)
    yield case("Einsum", x, normal(19, 3), equation="ij,jk->ik")
    for mode in ["nearest", "linear", "cubic"]:
        yield case(
            "Resize", image, None, f32(1, 1, 2, 2), mode=mode, coordinate_transformation_mode="asymmetric"
        )
    for operator, gates in [("LSTM", 4), ("GRU", 3), ("RNN", 1)]:
        yield case(operator, normal(3, 5, 3), normal(1, gates * 2, 3), normal(1, gates * 2, 2), hidden_size=2)
    for reduction in ["none", "add", "mul", "max", "min"]:
        yield case("ScatterND", x, [[0], [1], [2]], normal(3, 19), fed=3, reduction=reduction)
        yield case("ScatterElements", x, [[0, 1]] * 5, normal(5, 2), fed=3, axis=1, reduction=reduction)
    yield case("DFT", normal(5, 4, 1), opset=17)
    yield case("DynamicQuantizeLinear", x, outputs=3)
    corners = np.sort(abs(normal(1, 5, 4)))
    yield case("NonMaxSuppression", corners, abs(normal(1, 1, 5)), [3], np.float32([0.5]), fed=2)
    for operators in [("Relu",), ("Sigmoid",), ("Tanh",), ("Max",), ("Min",), ("Clip",), ("LeakyRelu",)]:
        yield layer(*operators)
    yield layer("Relu", "Softmax", "ArgMax")
    yield from subgraphs()
    yield from tabular()


def moving() -> Iterator[Case]:
    """Operators that only move elements, or take no floats."""
    x, bits, image = normal(5, 4), whole("uint8", 5, 4), whole("uint8", 5, 2, 3, 3)
    for operator in ["Flatten", "Transpose", "Shape", "Size", "Trilu", "NonZero"]:
        yield case(operator, x)
    settings = {
        "Reshape": [-1, 2],
        "Expand": [2, 1, 4],
        "Tile": [2, 1],
        "Unsqueeze": [0],
        "Pad": [1, 0, 0, 1],
    }
    for operator, setting in settings.items():
        yield case(operator, x, setting)
    yield case("Pad", x, [0, 1, 0, 1], f32(NAN))
    yield case("Squeeze", normal(5, 1), [1])
    yield case("Concat", x, normal(2, 4), axis=0)
    yield case("Slice", x, [1], [3], [1])
    yield case("Split", x, outputs=2, axis=1, num_outputs=2)
    yield case("Gather", x, [1, 0], axis=1)
    for operator, indices in [("Gather", [1, 0]), ("GatherND", [[1], [0]]), ("GatherElements", [[1] * 4])]:
        yield swapped(case(operator, np.array(indices), x))
    yield case("OneHot", np.array([0, 2]), np.array(3), f32(-INF, NAN))
    yield case("DepthToSpace", normal(5, 4, 1, 1), blocksize=2)
    yield case("SpaceToDepth", normal(5, 1, 2, 2), blocksize=2)
    yield case("ConstantOfShape", [0, 2], fed=0, value=onnx.numpy_helper.from_array(np.float32([NAN])))
    yield case("Constant", fed=0, value_floats=[NAN, INF])
    yield case("Range", f32(0), f32(0), f32(1), fed=0)
    for operator in ["And", "Or", "Xor"]:
        yield case(operator, x > 0, np.array(True))
        yield case(f"Bitwise{operator}", bits, np.uint8(6))
    yield case(
        "CategoryMapper", np.array([2, 0]), domain=ML, cats_strings=["a"], cats_int64s=[2], default_string="?"
    )
    yield case("Not", x > 0)
    yield case("BitwiseNot", bits)
    yield case("BitShift", bits, np.uint8(2), direction="RIGHT")
    scale, zero, kernel = f32(0.1), np.uint8(3), whole("uint8", 2, 2, 2, 2)
    yield case("DequantizeLinear", bits, scale, zero)
    yield case("MatMulInteger", bits, whole("uint8", 4, 2))
    yield case("ConvInteger", image, kernel)
    yield case("QLinearMatMul", bits, scale, zero, whole("uint8", 4, 2), scale, zero, f32(9), zero)
    yield case("QLinearConv", image, scale, zero, kernel, scale, zero, f32(9), zero)
    for operator in ["Relu", "Sigmoid", "Tanh", "Exp", "Clip"]:
        yield case(operator, x)
    for operator in ["Add", "Mul", "Div", "Max", "Less"]:
        yield case(operator, x, normal(1))


def with_inputs(original: Case, label: str, inputs: dict) -> Case:
    """The case with other inputs, and with its extents left open where they have changed."""
    model = onnx.ModelProto()
    model.CopyFrom(original.model)
    for declaration in model.graph.input:
        before, after = original.inputs[declaration.name], inputs[declaration.name]
        shape = [old if old == new else None for old, new in zip(before.shape, after.shape, strict=True)]
        declaration.CopyFrom(declared(declaration.name, after, shape))
    return Case(f"{original.name} with {label}", model, inputs)


def spoiled(original: Case) -> Iterator[Case]:
    """The value is first in one row, in the middle of the next and last in the third. It fills the fourth."""

    def spoil(x, value):
        if x.dtype.kind != "f" or x.ndim < 2:
            return x
        rows = x.reshape(-1 if len(x) == 1 else len(x), x[0].size if len(x) > 1 else x.shape[-1]).copy()
        for row, place in zip(rows, [0, rows.shape[1] // 2, -1, slice(None)], strict=False):
            row[place] = value
        return rows.reshape(x.shape)

    if any(x.dtype.kind == "f" for x in original.inputs.values()):
        for value in [NAN, INF, -INF]:
            yield with_inputs(original, str(value), {k: spoil(x, value) for k, x in original.inputs.items()})


def emptied(original: Case) -> Iterator[Case]:
    """With no rows, and with rows of no elements."""
    if "x0" not in original.inputs:
        yield original
        return
    x = original.inputs["x0"]
    for axis in {0, x.ndim - 1}:
        yield with_inputs(original, f"axis {axis} empty", original.inputs | {"x0": x.take([], axis)})


def not_finite() -> Iterator[Case]:
    yield from elementwise()
    for original in combining():
        yield from spoiled(original)
    for original in moving():
        yield next(spoiled(original), original)


def empty() -> Iterator[Case]:
    for original in [*combining(), *moving()]:
        # The reference aborts on an empty batch.
        if original.model.graph.node[0].op_type != "GRU":
            yield from emptied(original)
