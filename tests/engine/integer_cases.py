"""Sums of products of bytes, over the whole range of both, and the ways in which a model can hold them.

Scales are powers of two, so that no answer depends on the order of a float sum or on how it is rounded.
"""

from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from support.graphs import build, declared, reference

MICROSOFT = "com.microsoft"
U8, S8 = "uint8", "int8"
ALL_SIGNS = list(product([U8, S8], repeat=2))
# ONNX Runtime has no kernel for the fourth pair.
USUAL_SIGNS = [(U8, U8), (U8, S8), (S8, S8)]


@dataclass
class Layer:
    """Nodes that compute `y` from `x`. Each of its names starts with its own."""

    name: str
    nodes: list = field(default_factory=list)
    inputs: dict = field(default_factory=dict)
    constants: dict = field(default_factory=dict)
    answer: np.ndarray | None = None

    def __post_init__(self):
        self.random = np.random.default_rng(0)

    @property
    def output(self):
        return self.nodes[-1].output[0]

    def bytes(self, dtype, *shape):
        """The same distances from `zero`, for either type."""
        return (self.random.integers(-128, 128, shape) + (128 if dtype == U8 else 0)).astype(dtype)

    def zero(self, dtype, *shape, at=0):
        return np.full(shape, at + (128 if dtype == U8 else 0), dtype)

    def input(self, value):
        self.inputs[name := f"{self.name}/x{len(self.inputs)}"] = value
        return name

    def constant(self, value):
        self.constants[name := f"{self.name}/c{len(self.constants)}"] = np.asarray(value)
        return name

    def add(self, operator, *operands, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in operands]
        output = f"{self.name}/v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def model(self):
        return finished(self.nodes, self.inputs, [onnx.ValueInfoProto(name=self.output)], self.constants)


def scale(exponent, *shape):
    return np.full(shape, 2.0**exponent, "f")


def finished(nodes, inputs, outputs, constants, opset=21):
    model = build(nodes, [declared(*item) for item in inputs.items()], outputs, constants, opset)
    model.opset_import.extend([helper.make_opsetid(MICROSOFT, 1), helper.make_opsetid("local", 1)])
    return model


def matmul_integer(n, left, right):
    n.add("MatMulInteger", n.input(n.bytes(left, 5, 64)), n.bytes(right, 64, 16))


def matmul_integer_of_one_row_with_zero_points(n, left, right):
    x, w = n.input(n.bytes(left, 1, 64)), n.bytes(right, 64, 16)
    n.add("MatMulInteger", x, w, n.zero(left, at=-7), n.bytes(right, 16))


def conv_integer(n, left, right):
    n.add("ConvInteger", n.input(n.bytes(left, 1, 8, 5, 5)), n.bytes(right, 16, 8, 3, 3))


def conv_integer_with_zero_points(n, left, right):
    x, w = n.input(n.bytes(left, 1, 8, 5, 5)), n.bytes(right, 16, 8, 3, 3)
    n.add("ConvInteger", x, w, n.zero(left, at=-7), n.zero(right, at=5), pads=[1] * 4)


def qlinear(n, operator, x, w, left, right, **attributes):
    around = scale(-4), n.zero(left, at=-8), w, scale(-6), n.zero(right), scale(1), n.zero(left, at=2)
    n.add(operator, n.input(x), *around, **attributes)


def qlinear_matmul(n, left, right):
    qlinear(n, "QLinearMatMul", n.bytes(left, 5, 64), n.bytes(right, 64, 16), left, right)


def qlinear_conv(n, left, right):
    qlinear(n, "QLinearConv", n.bytes(left, 1, 8, 5, 5), n.bytes(right, 16, 8, 3, 3), left, right)


def qlinear_depthwise_conv(n, left, right):
    qlinear(n, "QLinearConv", n.bytes(left, 1, 16, 5, 5), n.bytes(right, 16, 1, 3, 3), left, right, group=16)


def requantized(n, value, dtype, exponent):
    parameters = n.constant(scale(exponent)), n.constant(n.zero(dtype, at=2))
    return n.add("DequantizeLinear", n.add("QuantizeLinear", value, *parameters), *parameters)


def activations(n, dtype, *shape):
    return requantized(n, n.input(n.bytes(S8, *shape) * scale(-4)), dtype, -4)


def qdq_conv(n, left, right):
    x = activations(n, left, 1, 8, 5, 5)
    w = n.add("DequantizeLinear", n.bytes(right, 16, 8, 3, 3), scale(-6, 16), n.zero(right, 16), axis=0)
    requantized(n, n.add("Conv", x, w), left, 1)


def qdq_gemm_without_zero_points(n, left, right):
    x = activations(n, left, 5, 64)
    w = n.add("DequantizeLinear", n.bytes(right, 16, 64), scale(-6, 16), axis=0)
    requantized(n, n.add("Gemm", x, w, transB=1), left, 1)


def qdq_matmul_to_floats(n, left, right):
    x = n.add("DequantizeLinear", n.input(n.bytes(left, 5, 64)), scale(-4), n.zero(left))
    n.add("MatMul", x, n.add("DequantizeLinear", n.bytes(right, 64, 16), scale(-6), n.zero(right)))


def qdq_matmul_of_weights_quantized_in_the_graph(n, left, right):
    x, w = activations(n, left, 5, 64), requantized(n, n.bytes(S8, 16, 64) * scale(-6), right, -6)
    requantized(n, n.add("MatMul", x, n.add("Transpose", w)), left, 1)


def qdq_matmul_of_activations_read_twice(n, left, right):
    x, other = activations(n, left, 64, 64), activations(n, right, 64, 64)
    n.add("Add", requantized(n, n.add("MatMul", x, other), left, 3), other)


def dynamically_quantized_matmul(n, _, right):
    """What ONNX Runtime's own quantizer writes, and fuses again."""
    x = n.add("DynamicQuantizeLinear", n.input(whole_range(n, 5, 64)))
    n.nodes[-1].output.extend([x_scale := f"{x}/scale", x_zero := f"{x}/zero"])
    sums = n.add("MatMulInteger", x, n.bytes(right, 64, 16), x_zero, n.zero(right))
    n.add("Mul", n.add("Cast", sums, to=onnx.TensorProto.FLOAT), n.add("Mul", x_scale, scale(-6)))


def whole_range(n, *shape):
    """Floats that dynamic quantization does not round."""
    x = n.bytes(U8, *shape).astype("f")
    x.flat[:2] = 0, 255
    return x / 256


def qgemm(n, left, right):
    x, w = n.input(n.bytes(left, 5, 64)), n.bytes(right, 64, 16)
    n.add("QGemm", x, scale(-4), n.zero(left), w, scale(-6, 16), n.zero(right, 16), domain=MICROSOFT)


def matmul_integer_to_float(n, left, right):
    x, w = n.input(n.bytes(left, 5, 64)), n.bytes(right, 64, 16)
    zero = [n.zero(right)] if right == U8 else []
    n.add("MatMulIntegerToFloat", x, w, scale(-4), scale(-6, 16), n.zero(left), *zero, domain=MICROSOFT)


def dynamic_quantize_matmul(n, _, right):
    x, w = n.input(whole_range(n, 5, 64)), n.bytes(right, 64, 16)
    zero = [n.zero(right)] if right == U8 else []
    n.add("DynamicQuantizeMatMul", x, w, scale(-6), *zero, domain=MICROSOFT)


def qattention(n, left, right):
    x, w = n.input(n.bytes(left, 1, 3, 32)), n.bytes(right, 32, 96)
    rest = np.zeros(96, "f"), scale(-7), scale(-8), "", n.zero(left), n.zero(right)
    n.add("QAttention", x, w, *rest, num_heads=2, domain=MICROSOFT)


def dynamic_quantize_lstm(n, _, right):
    """One sequence, since threads share out a batch and each quantizes its share by itself."""
    x, w, r = n.input(whole_range(n, 3, 1, 32)), n.bytes(right, 1, 32, 64), n.bytes(right, 1, 16, 64)
    parameters = [scale(-8, 1), n.zero(right, 1)] * 2
    n.add("DynamicQuantizeLSTM", x, w, r, *[""] * 5, *parameters, hidden_size=16, domain=MICROSOFT)


def channels_last_qlinear_conv(n, left, right):
    x, w = n.bytes(left, 1, 5, 5, 8), n.bytes(right, 16, 8, 3, 3)
    qlinear(n, "QLinearConv", x, w, left, right, channels_last=1, domain=MICROSOFT)
    n.add("DequantizeLinear", n.output, scale(0), n.zero(left))


UNSIGNED_LEFT = [(U8, U8), (U8, S8)]
STANDARD = {
    matmul_integer: ALL_SIGNS,
    matmul_integer_of_one_row_with_zero_points: ALL_SIGNS,
    conv_integer: ALL_SIGNS,
    conv_integer_with_zero_points: ALL_SIGNS,
    qlinear_matmul: USUAL_SIGNS,
    qlinear_conv: USUAL_SIGNS,
    qlinear_depthwise_conv: USUAL_SIGNS,
    qdq_conv: ALL_SIGNS,
    qdq_gemm_without_zero_points: ALL_SIGNS,
    qdq_matmul_to_floats: ALL_SIGNS,
    qdq_matmul_of_weights_quantized_in_the_graph: ALL_SIGNS,
    qdq_matmul_of_activations_read_twice: ALL_SIGNS,
    dynamically_quantized_matmul: UNSIGNED_LEFT,
}
FROM_MICROSOFT = {
    qgemm: USUAL_SIGNS,
    matmul_integer_to_float: USUAL_SIGNS,
    dynamic_quantize_matmul: UNSIGNED_LEFT,
    qattention: UNSIGNED_LEFT,
    dynamic_quantize_lstm: UNSIGNED_LEFT,
    channels_last_qlinear_conv: USUAL_SIGNS,
}


def layer(kind, left, right):
    kind(made := Layer(f"{kind.__name__}-{left}-{right}"), left, right)
    return made


def answered(kind, left, right):
    """ONNX's own evaluator answers in NumPy. For operators that it lacks, ONNX Runtime answers the same
    sums from unsigned bytes, whose kernels never saturate."""
    made = layer(kind, left, right)
    if kind in STANDARD:
        [made.answer] = ReferenceEvaluator(made.model()).run(None, made.inputs)
    else:
        unsigned = layer(kind, U8, U8)
        [made.answer] = reference(unsigned.model(), unsigned.inputs).values()
    return made


@cache
def layers():
    return [answered(kind, *signs) for kind, pairs in (STANDARD | FROM_MICROSOFT).items() for signs in pairs]


@dataclass
class Whole:
    """Some layers side by side. Each function below makes a model of them, and may add to the inputs."""

    nodes: list
    inputs: dict
    constants: dict
    answers: dict

    @classmethod
    def of(cls, chosen):
        return cls(
            [node for each in chosen for node in each.nodes],
            {name: value for each in chosen for name, value in each.inputs.items()},
            {name: value for each in chosen for name, value in each.constants.items()},
            {each.output: each.answer for each in chosen},
        )

    def outputs(self, suffix=""):
        return [declared(name + suffix, value) for name, value in self.answers.items()]

    def stored(self):
        return [numpy_helper.from_array(value, name) for name, value in self.constants.items()]

    def renamed_answers(self, suffix):
        self.answers = {name + suffix: value for name, value in self.answers.items()}
        return list(self.answers)


def initializers(whole):
    return finished(whole.nodes, whole.inputs, whole.outputs(), whole.constants)


def lists_of_numbers(whole):
    model = initializers(whole)
    for tensor, value in zip(model.graph.initializer, whole.constants.values(), strict=True):
        tensor.CopyFrom(helper.make_tensor(tensor.name, tensor.data_type, value.shape, value.ravel()))
    return model


def initializers_that_are_also_inputs(whole):
    return finished(whole.nodes, whole.inputs | whole.constants, whole.outputs(), whole.constants)


def constant_nodes(whole):
    nodes = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in whole.stored()]
    return finished(nodes + whole.nodes, whole.inputs, whole.outputs(), {})


def inputs(whole):
    whole.inputs |= whole.constants
    return finished(whole.nodes, whole.inputs, whole.outputs(), {})


def inputs_at_opset_13(whole):
    model = inputs(whole)
    model.opset_import[0].version = 13
    return model


def shared_constants(whole):
    """Equal constants become one. Each is also read by a node that needs it in its own type."""
    first, nodes = {}, [onnx.NodeProto.FromString(node.SerializeToString()) for node in whole.nodes]
    shared = {
        name: first.setdefault((value.dtype, value.shape, value.tobytes()), name)
        for name, value in whole.constants.items()
    }
    for node in nodes:
        node.input[:] = [shared.get(name, name) for name in node.input]
    constants = {name: whole.constants[name] for name in first.values()}
    for name, value in constants.items():
        nodes.append(helper.make_node("Cast", [name], [f"{name}/cast"], to=onnx.TensorProto.FLOAT))
        whole.answers[f"{name}/cast"] = value.astype("f")
    return finished(nodes, whole.inputs, whole.outputs(), constants)


def in_a_branch(whole, own, outer):
    branch = helper.make_graph(whole.nodes, "branch", [], whole.outputs(), own)
    node = helper.make_node(
        "If", ["if"], whole.renamed_answers("/if"), then_branch=branch, else_branch=branch
    )
    whole.inputs["if"] = np.array(True)
    return finished([node], whole.inputs, whole.outputs(), outer)


def constants_of_a_subgraph(whole):
    return in_a_branch(whole, whole.stored(), {})


def constants_around_a_subgraph(whole):
    return in_a_branch(whole, [], whole.constants)


def values_that_a_loop_carries(whole):
    """Beside them goes a sequence, whose type a rewrite must not lose."""
    carried = [declared(*item) for item in whole.constants.items()]
    carried.append(helper.make_tensor_sequence_value_info("sequence", onnx.TensorProto.INT8, None))
    passed = [declared("go", np.array(True)), *carried]
    returned = [onnx.ValueInfoProto(name=f"{value.name}/next", type=value.type) for value in passed]
    nodes = [helper.make_node("Identity", [value.name], [f"{value.name}/next"]) for value in passed]
    turn = declared("turn", np.int64(0))
    body = helper.make_graph(whole.nodes + nodes, "body", [turn, *passed], returned + whole.outputs())
    whole.answers = {name: value[None] for name, value in whole.answers.items()}
    firsts, lasts = ([f"{value.name}/{end}" for value in carried] for end in ["first", "last"])
    nodes = [
        helper.make_node("SequenceEmpty", [], ["sequence/first"], dtype=onnx.TensorProto.INT8),
        helper.make_node("Loop", ["turns", "", *firsts], lasts + whole.renamed_answers("/all"), body=body),
    ]
    constants = {f"{name}/first": value for name, value in whole.constants.items()}
    return finished(nodes, whole.inputs, whole.outputs(), constants | {"turns": np.int64(1)})


def arguments_of_a_function(whole):
    """One function calls another. Its integer attributes refer to defaults, which a rewrite must keep."""
    names, results = [*whole.inputs, *whole.constants], list(whole.answers)
    call = helper.make_node("outer", names, results, domain="local")
    model = finished([call], whole.inputs, whole.outputs(), whole.constants)
    inner = helper.make_function("local", "inner", names, results, whole.nodes, model.opset_import)
    for attribute in [each for node in inner.node for each in node.attribute if each.type == each.INT]:
        default = helper.make_attribute(f"a{len(inner.attribute_proto)}", attribute.i)
        inner.attribute_proto.append(default)
        attribute.ClearField("i")
        attribute.ref_attr_name = default.name
    call = helper.make_node("inner", names, results, domain="local")
    outer = helper.make_function("local", "outer", names, results, [call], model.opset_import)
    model.functions.extend([inner, outer])
    return model


FORMS = [
    initializers,
    lists_of_numbers,
    initializers_that_are_also_inputs,
    constant_nodes,
    inputs,
    inputs_at_opset_13,
    shared_constants,
    constants_of_a_subgraph,
    constants_around_a_subgraph,
    values_that_a_loop_carries,
    arguments_of_a_function,
]
