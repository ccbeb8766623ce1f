"""What a TFLite model's user sees: names, types, refusals, and the shape of the converted graph."""

import collections
import json
import struct
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import onnxruntime
import pytest
import recorded
from ai_edge_litert import schema_py_generated as schema
from recorded import convert, interface, modelet, refusal

from tflite_cases.graph import SAME, TANH, Graph, Type, options

CASES = {case.name: case for case in recorded.cases(Path(__file__).parent / "tflite")}


@pytest.fixture
def g():
    return Graph("float32")


@pytest.fixture
def save(tmp_path):
    def write(content: Graph | bytes) -> Path:
        (tmp_path / "model").write_bytes(content if isinstance(content, bytes) else content.pack())
        return tmp_path / "model"

    return write


def run(converted: Path, g: Graph):
    return onnxruntime.InferenceSession(converted).run(None, g.calls[0])


def sign(g: Graph, name: str, inputs: dict, outputs: dict):
    def entries(tensors):
        return [schema.TensorMapT(key, tensor.number) for key, tensor in tensors.items()]

    signature = schema.SignatureDefT(entries(inputs), entries(outputs), name, g.index)
    g.model.signatureDefs = [*(g.model.signatureDefs or []), signature]


def two_signatures(g: Graph, first: str):
    x, other = g.input(2), g.subgraph()
    sign(g, first, {"pixels": x}, {"low": g.op("FLOOR", x), "high": g.op("CEIL", x)})
    sign(other, "embed", {"text": (y := other.input(2))}, {"vector": other.op("TANH", y)})
    return g


def test_tensors_have_their_signatures_names(g, save):
    model = save(two_signatures(g, "serving_default"))
    assert interface(convert(model)) == (["pixels"], ["low", "high"])
    assert interface(convert(model, "--signature=embed")) == (["text"], ["vector"])
    assert interface(convert(model, "--output=high")) == (["pixels"], ["high"])
    assert 'no output "vector"; choose among "low", "high"' in refusal(model, "--output=vector")


def test_no_signature_is_guessed(g, save):
    assert 'choose one of "classify", "embed"' in refusal(save(two_signatures(g, "classify")))


def test_an_only_signature_needs_no_naming(g, save):
    sign(g, "predict", {"x": (x := g.input(2))}, {"y": g.op("TANH", x)})
    assert interface(convert(save(g))) == (["x"], ["y"])


def test_without_signatures_tensors_have_the_graphs_names(g, save):
    g.op("TANH", g.input(2))
    assert interface(convert(save(g))) == (["in_0"], ["TANH_1"])
    assert "has no signatures" in refusal(save(g), "--signature=predict")


def test_a_quantized_model_keeps_its_types_scales_and_open_extents(g, save):
    x = g.given(np.zeros((3, 4)), Type("int8", [0.5], -7), dynamic=[0])
    g.op("QUANTIZE", x, to=Type("uint8", [0.25], 100))
    converted = onnx.load(convert(save(g)))
    types = [
        onnx.helper.printable_type(port.type) for port in (*converted.graph.input, *converted.graph.output)
    ]
    assert types == ["INT8, ?x4", "UINT8, ?x4"]
    assert json.loads(converted.metadata_props[0].value) == {
        "in_0": {"scale": 0.5, "zeroPoint": -7},
        "QUANTIZE_1": {"scale": 0.25, "zeroPoint": 100},
    }


def test_no_rank_is_made_up_for_an_input_that_has_none(g, save):
    ranked, unranked = g.input(1), g.input()
    g.tensors[ranked.number].hasRank = True
    g.op("ADD", ranked, unranked, opts=options("Add"))
    converted = convert(save(g))
    graph = onnx.load(converted).graph
    shaped = [port.type.tensor_type.HasField("shape") for port in (*graph.input, *graph.output)]
    assert shaped == [True, False, False]
    for shape in ((3,), (2, 3)):
        g.calls[0]["in_1"] = np.ones(shape, np.float32)
        assert run(converted, g)[0].shape == shape


def test_one_message_lists_every_unsupported_operator_with_a_node(g, save):
    inner, x = g.subgraph(), g.input(2, 3)
    inner.op("MULTINOMIAL", inner.input(2, 3))
    opaque = g.op("FlexTensorListPushBack", x, to="variant")
    g.op("WHILE", opaque, opts=options("While", condSubgraphIndex=inner.index, bodySubgraphIndex=inner.index))
    noise = g.shaped(g.op("RANDOM_UNIFORM", [2, 3], to="float32"), 2, 3)
    g.op("ADD", noise, x, opts=options("Add", fusedActivationFunction=TANH))
    g.op("TANH", x)
    g.model.operatorCodes[-1].builtinCode = 9000
    listed, _remedy = refusal(save(g)).strip().split("convert: ")[1].split(". Random numbers")
    assert listed.split(", ") == [
        'FlexTensorListPushBack (at "FlexTensorListPushBack_1")',
        'RANDOM_UNIFORM (at "RANDOM_UNIFORM_4")',
        'ADD with the fused activation 4 (at "ADD_5")',
        'builtin operator 9000 (at "TANH_6")',
        'MULTINOMIAL (at "MULTINOMIAL_1")',
    ]


class SoftmaxOptionsT:
    """As a later version of the format might have them, with a second field."""

    def Pack(self, builder: flatbuffers.Builder):
        builder.StartObject(2)
        builder.PrependFloat32Slot(0, 1.0, 0.0)
        builder.PrependInt32Slot(1, 1, 0)
        return builder.EndObject()


@pytest.mark.parametrize(
    ("name", "inputs", "opts", "said"),
    [
        ("SOFTMAX", [], SoftmaxOptionsT(), "an option that is not known (field 1 of table 9)"),
        ("TANH", [], options("LeakyRelu", alpha=0.5), "an option that is not known"),
        ("LEAKY_RELU", [], options("Softmax", beta=0.5), "an option that is not known"),
        ("MIRROR_PAD", [[[0, 0]] * 4], options("MirrorPad", mode=2), "the mode 2"),
        ("MAX_POOL_2D", [], options("Pool2D", padding=2), "the padding 2"),
        ("FULLY_CONNECTED", [[[1.0]]], options("FullyConnected", weightsFormat=1), "shuffled weights"),
        ("CONCATENATION", [], options("Concatenation", fusedActivationFunction=1), "a fused activation"),
        ("NON_MAX_SUPPRESSION_V5", [[1.0], 1, 0.5, 0.0, 0.5], None, "soft suppression"),
        ("AudioSpectrogram", [], {"window_size": 2, "stride": 1, "window": 3}, 'the option "window"'),
        ("MaxUnpooling2D", [[1]], struct.pack("<6i", 1, 2, 2, 2, 2, 0), "positions that are integers"),
        ("TransformLandmarks", [[1.0]], None, "version 1"),
    ],
)
def test_an_option_that_is_not_understood_is_refused(g, save, name, inputs, opts, said):
    g.op(name, g.input(1, 2, 2, 1), *inputs, opts=opts)
    assert f"{name} with {said}" in refusal(save(g))


def test_a_custom_operator_is_never_taken_for_the_builtin_of_its_name(g, save):
    g.op("Custom", g.input(2))
    g.model.operatorCodes[0].customCode = "TANH"
    assert 'cannot convert: TANH (at "Custom_1")' in refusal(save(g))


def test_weights_may_follow_the_flatbuffer(g, save):
    g.op("ADD", g.given([1.0, 2.0]), [0.0, 0.0])
    buffer = g.model.buffers[1]
    buffer.data, buffer.offset, buffer.size = None, 4096, 8
    content = g.pack().ljust(4096, b"\0") + np.array([10, 20], "<f4").tobytes()
    assert run(convert(save(content)), g)[0].tolist() == [11, 22]
    assert "beyond its own end" in refusal(save(content[:-1]))


def test_labels_that_are_zipped_onto_a_model_do_no_harm(g, save):
    g.op("NEG", g.given([1.0]))
    with zipfile.ZipFile(model := save(g), "a") as archive:
        archive.writestr("labels.txt", "cat\n")
    assert run(convert(model), g)[0].tolist() == [-1]


def test_a_bias_may_name_the_axis_of_its_weights(save):
    g = Graph("int8")
    x, weights = g.input(1, 2, 2, 3), g.weights(1, 2, 2, 3, axis=3)
    opts = options("DepthwiseConv2D", padding=SAME, strideH=1, strideW=1, depthMultiplier=1)
    g.op("DEPTHWISE_CONV_2D", x, weights, bias := g.bias(3, x, weights), opts=opts)
    clean = convert(save(g)).read_bytes()
    g.tensors[bias.number].quantization.quantizedDimension = 3
    assert convert(save(g)).read_bytes() == clean


@pytest.mark.parametrize(("numbers", "expected"), [("int8", [1, 3, -1, -3]), ("uint8", [1, 3, 5, 7])])
def test_a_quantized_average_rounds_halves_away_from_zero(g, save, numbers, expected):
    nearer = [mean - np.sign(mean) for mean in expected]
    x = g.given(np.reshape([expected, nearer], (1, 1, 2, 4)), Type(numbers, [1.0]))
    g.op("AVERAGE_POOL_2D", x, opts=options("Pool2D", strideH=1, strideW=2, filterHeight=1, filterWidth=2))
    assert run(convert(save(g)), g)[0].ravel().tolist() == expected


def test_the_model_is_never_overwritten(g, save):
    g.op("NEG", g.input(1))
    done = modelet("convert", model := save(g), "-o", model)
    assert "is the model itself" in done.stderr and model.read_bytes() == g.pack()


def operators(name: str, folder: Path) -> collections.Counter:
    return collections.Counter(
        node.op_type for node in onnx.load(convert(CASES[name].unpack(folder))).graph.node
    )


@pytest.mark.parametrize("numbers", ["float32", "float16", "hybrid", "int8"])
def test_a_network_changes_layout_once_and_pads_in_its_convolutions(numbers, tmp_path):
    found = operators(f"mobile_network.{numbers}", tmp_path)
    assert (found["Transpose"], found["Pad"], found["GlobalAveragePool"]) == (1, 0, 2)


def test_a_quantized_network_multiplies_integers(tmp_path):
    found = operators("mobile_network.int8", tmp_path)
    assert (found["QLinearConv"], found["MatMulInteger"]) == (6, 1)
    assert not {"Conv", "MatMul", "Clip", "Relu"} & set(found)


def test_a_loop_that_is_written_out_holds_its_weights_once(tmp_path):
    graph = onnx.load(convert(CASES["counted_loops.float32"].unpack(tmp_path))).graph
    products = [node for node in graph.node if node.op_type == "MatMul"]
    assert (len(products), len({node.input[1] for node in products})) == (6, 2)
