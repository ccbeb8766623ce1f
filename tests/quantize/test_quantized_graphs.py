"""What `modelet quantize` writes is standard ONNX, which stock ONNX Runtime finds close to the floats."""

import numpy as np
import onnx
import onnxruntime
import pytest
from networks import ANY_AGREEMENT, Network, answers, convolutional, error, normal, perceptron, quantize
from onnxruntime import quantization

from support import graphs

PICTURES, UNSEEN = normal(128, 3, 8, 8), normal(64, 3, 8, 8, seed=2)


def assert_standard(attempt):
    model, original = onnx.load(attempt.model), onnx.load(attempt.float_model)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert model.graph.output == original.graph.output and model.graph.input[0] == original.graph.input[0]


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return quantize(tmp_path_factory.mktemp("network"), convolutional(), PICTURES, ANY_AGREEMENT)


def test_a_convolutional_network_stays_in_bytes_from_its_first_layer_to_its_head(network):
    assert_standard(network)
    assert network.line("Layers") == "5 of 5 in int8"
    operators = network.operators
    assert not {"Conv", "Gemm", "BatchNormalization", "Relu", "Clip"} & set(operators)
    # At the input, after the residual sum, and before the head.
    assert (operators.count("QLinearConv"), operators.count("QuantizeLinear")) == (4, 3)
    assert network.error_on(UNSEEN) < 0.04


def test_a_channel_that_the_samples_left_quiet_may_still_reach_the_limit_of_its_clip(tmp_path):
    # The first channel is the difference of two inputs, which are equal in every sample.
    n, weights = Network(), 2 * np.eye(8)[..., None]
    weights[0, 1] = -2
    n.op("Clip", n.op("Conv", "x", weights), 0.0, 6.0)
    samples, unseen = normal(160, 8, 8), normal(32, 8, 8, seed=2)
    samples[:, 0] = samples[:, 1]
    attempt = quantize(tmp_path, n.model([None, 8, 8], [None, 8, 8]), samples, ANY_AGREEMENT)
    assert attempt.error_on(unseen) < 0.02


def test_its_error_is_less_than_that_of_onnx_runtimes_quantizer(network, tmp_path):
    class Reader(quantization.CalibrationDataReader):
        samples = iter(PICTURES)

        def get_next(self):
            return next(({"x": sample[None]} for sample in self.samples), None)

    theirs, unsigned = tmp_path / "theirs.onnx", quantization.QuantType.QUInt8
    quantization.quantize_static(
        network.float_model, theirs, Reader(), per_channel=True, activation_type=unsigned
    )
    # Without its rewrites, the library has no integer sums that could overflow.
    [got] = graphs.reference(onnx.load(theirs), {"x": UNSEEN}).values()
    assert network.error_on(UNSEEN) < error(got, answers(network.float_model, UNSEEN))


def test_no_sum_can_overflow_without_vnni(network, tmp_path):
    model = onnx.load(network.model)
    weights = [onnx.numpy_helper.to_array(x) for x in model.graph.initializer if x.data_type == x.INT8]
    assert max(np.abs(each.astype(int)).max() for each in weights) == 64
    inputs = {"x": UNSEEN * 10}
    exact = graphs.reference(model, inputs)
    assert error(answers(network.model, inputs["x"]), exact["y"]) < 0.005
    graphs.assert_answers(tmp_path, model, inputs, exact, "onnxruntime", "--tolerance=0.02")


def test_requests_may_still_be_batched(network):
    assert "Batching: allowed" in graphs.modelet("inspect", network.model).stdout
    beside_outliers = answers(network.model, np.concatenate([UNSEEN[:1], UNSEEN * 100]))
    np.testing.assert_allclose(beside_outliers[:1], answers(network.model, UNSEEN[:1]), atol=1e-5)


@pytest.mark.parametrize(("datatype", "opset"), [("float16", 18), ("float32", 8), ("float32", 11)])
def test_other_floats_and_older_opsets(tmp_path, datatype, opset):
    model = convolutional(datatype, opset)
    if opset < 9:
        # Such files list their weights as inputs.
        model.ir_version = 3
        stored = model.graph.initializer
        model.graph.input.extend(graphs.floats(tensor.name, *tensor.dims) for tensor in stored)
    attempt = quantize(tmp_path, model, PICTURES.astype(datatype), ANY_AGREEMENT)
    assert_standard(attempt)
    assert attempt.line("Layers") == "5 of 5 in int8"
    assert attempt.error_on(UNSEEN.astype(datatype)) < 0.04


def shared_weights(n: Network):
    weights = n.name_of(n.weights(8, 8, 3))
    n.op("Conv", n.op("Conv", "x", weights, pads=[1, 1]), n.op("Identity", weights), auto_pad="SAME_UPPER")


def read_by_a_branch(n: Network):
    y = n.conv("x", n.weights(8, 8, 1))
    branch = onnx.helper.make_graph(
        [onnx.helper.make_node("Neg", [y], ["negated"])], "branch", [], [graphs.floats("negated", None, 8, 8)]
    )
    n.op("Add", n.op("Relu", y), n.op("If", True, then_branch=branch, else_branch=branch))


def scaled_gemm(n: Network):
    rows = n.op("Reshape", "x", [-1, 8])
    y = n.op("Gemm", rows, n.op("Transpose", n.weights(8, 8)), n.weights(1, 8), alpha=-2.0, beta=3.0)
    n.op("Reshape", y, [-1, 8, 8])


# Each takes and gives [rows, 8, 8].
LAYERS = {
    "groups": lambda n: n.conv("x", n.weights(8, 2, 3), group=4),
    "a scale and a shift": lambda n: n.op(
        "Add", n.weights(8, 1), n.op("Mul", n.conv("x", n.weights(8, 8, 1)), n.weights(1, 8, 1))
    ),
    "a shift along another axis": lambda n: n.op("Add", n.conv("x", n.weights(8, 8, 1)), n.weights(8)),
    "a clip from below zero": lambda n: n.op("Clip", n.conv("x", n.weights(8, 8, 1)), -0.5, 2.0),
    "a clip that often cuts": lambda n: n.op("Clip", n.conv("x", n.weights(8, 8, 1)), 0.0, 1.0),
    "filters of zeros": lambda n: n.op(
        "Conv", "x", n.weights(8, 8, 1) * np.eye(8, 1)[..., None], n.weights(8)
    ),
    "a layer that is never active": lambda n: n.op(
        "Add", "x", n.op("Relu", n.op("Conv", "x", n.weights(8, 8, 1), np.full(8, -100.0)))
    ),
    "shared weights": shared_weights,
    "read by a branch": read_by_a_branch,
    "scaled Gemm": scaled_gemm,
    "MatMul on tokens": lambda n: n.op("MatMul", "x", n.weights(8, 8)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_keeps_its_meaning(tmp_path, name):
    LAYERS[name](network := Network())
    attempt = quantize(tmp_path, network.model([None, 8, 8], [None, 8, 8]), normal(128, 8, 8), ANY_AGREEMENT)
    assert_standard(attempt)
    assert not {"Conv", "Gemm", "MatMul"} & set(attempt.operators)
    assert attempt.error_on(normal(32, 8, 8, seed=2)) < 0.04


def test_narrow_channels_keep_their_precision(tmp_path):
    n, gains = Network(), np.geomspace(0.003, 3, 16).reshape(-1, 1, 1)
    x = n.op("Relu", n.conv("x", n.weights(16, 8, 1) * gains))
    n.conv(n.op("Relu", n.conv(x, n.weights(16, 1, 3) / gains, group=16)), n.weights(8, 16, 1))
    attempt = quantize(tmp_path, n.model([None, 8, 8], [None, 8, 8]), normal(128, 8, 8), ANY_AGREEMENT)
    # With one scale for all, a third of the channels would round to zero.
    assert attempt.error_on(normal(32, 8, 8, seed=2)) < 0.1


def test_a_token_with_outliers_costs_the_others_no_precision(tmp_path):
    n = Network()
    n.dense("x", n.weights(32, 32))
    samples, unseen = normal(64, 16, 32), normal(8, 16, 32, seed=2)
    samples[:, 0] *= 100
    attempt = quantize(tmp_path, n.model([None, None, 32], [None, None, 32]), samples, ANY_AGREEMENT)
    assert attempt.error_on(unseen) < 0.03
    assert attempt.error_on(unseen * 0) < 0.5


def test_tokens_that_all_end_at_one_low_value_are_not_searched_for_it(tmp_path):
    n = Network()
    n.dense(n.op("Max", "x", -0.5), n.weights(32, 32))
    samples, unseen = normal(64, 16, 32), normal(8, 16, 32, seed=2)
    samples[:, 0] *= 100
    attempt = quantize(tmp_path, n.model([None, None, 32], [None, None, 32]), samples, ANY_AGREEMENT)
    assert "ReduceMax" in attempt.operators and "ReduceMin" not in attempt.operators
    assert attempt.error_on(unseen) < 0.03 and attempt.error_on(unseen * 100) < 0.03
    # Tokens with nothing above zero get only the few levels below it, but are not cut off.
    assert attempt.error_on(-abs(unseen)) < 0.1


def test_onnx_runtime_runs_each_dense_layer_as_one_operator(tmp_path):
    attempt = quantize(tmp_path, perceptron(), normal(128, 16), ANY_AGREEMENT)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    onnxruntime.InferenceSession(attempt.model, options)
    operators = [node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node]
    assert (operators.count("MatMulIntegerToFloat"), operators.count("DequantizeLinear")) == (2, 1)


def test_the_bias_takes_back_what_rounding_the_weights_adds(tmp_path):
    n = Network()
    n.dense("x", n.weights(64, 64))
    attempt = quantize(tmp_path, n.model([None, 64], [None, 64]), normal(256, 64) + 5, ANY_AGREEMENT)
    unseen = normal(1000, 64, seed=2) + 5
    mean, expected = (answers(model, unseen).mean(axis=0) for model in (attempt.model, attempt.float_model))
    # Rounding to 129 levels alone leaves about 0.01.
    assert error(mean, expected) < 0.002


def test_an_embedding_table_shrinks(tmp_path):
    n = Network()
    n.op("Gather", n.weights(2000, 32) * np.geomspace(0.01, 100, 2000)[:, None], "x")
    ids = np.random.default_rng(0).integers(0, 2000, (64, 5))
    attempt = quantize(tmp_path, n.model([None, None], [None, None, 32], given="int64"), ids)
    assert "133" in attempt.refusal()
    attempt = quantize(tmp_path, attempt.float_model, ids, "--min-agreement=0.9")
    assert_standard(attempt)
    assert attempt.model.stat().st_size < attempt.float_model.stat().st_size * 0.3
    assert attempt.error_on(np.arange(20)[None]) < 0.01


def test_labels_metadata_and_optional_inputs_are_kept(tmp_path):
    model = perceptron()
    model.graph.node[-1].output[0] = "raw"
    model.graph.node.append(onnx.helper.make_node("Mul", ["raw", "gain"], ["scaled"]))
    labels = list("abcdefgh")
    zipped = onnx.helper.make_node("ZipMap", ["scaled"], ["y"], domain=graphs.ML, classlabels_strings=labels)
    model.graph.node.append(zipped)
    row = onnx.helper.make_map_type_proto(onnx.TensorProto.STRING, onnx.helper.make_tensor_type_proto(1, []))
    model.graph.output[0].type.CopyFrom(onnx.helper.make_sequence_type_proto(row))
    model.graph.input.append(graphs.floats("gain", 1))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1, "f"), "gain"))
    onnx.helper.set_model_props(model, {"maker": "a test"})

    written = onnx.load(quantize(tmp_path, model, normal(64, 16), ANY_AGREEMENT).model)
    assert (written.graph.input, written.metadata_props) == (model.graph.input, model.metadata_props)
    assert written.graph.node[-1] == zipped and list(written.graph.node[-2].input) == ["raw", "gain"]
