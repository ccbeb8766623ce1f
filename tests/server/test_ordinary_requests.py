"""Requests that other servers answer, on models as people export them."""

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from onnx import TensorProto
from onnx.helper import make_node as node
from onnx.helper import make_tensor_value_info
from toys import make_input, request, scaler, tensor
from tritonclient.grpc import service_pb2 as pb

from support.graphs import ENGINES, assert_answers, build, declared, floats


def serve(site, model, **entry):
    site.want("", site.publish(model) | entry)
    return site.serve().serving()


def predict(server, body, verb=":predict"):
    return server.ask(f"/v1/models/m{verb}", body).json


def test_tensorflow_servings_quick_start(site):
    nodes = [node("Mul", ["x", "half"], ["halved"]), node("Add", ["halved", "two"], ["y"])]
    constants = {"half": np.float32(0.5), "two": np.float32(2)}
    server = serve(site, build(nodes, [floats("x", None, 1)], [floats("y", None, 1)], constants))
    assert predict(server, {"instances": [1.0, 2.0, 5.0]}) == {"predictions": [2.5, 3.0, 4.5]}
    assert predict(server, {"inputs": [1.0, 2.0]}) == {"outputs": [2.5, 3.0]}
    assert predict(server, {"instances": [[1.0], [2.0]]}) == {"predictions": [[2.5], [3.0]]}
    assert predict(server, {"inputs": 1.0}) == {"outputs": [[2.5]]}
    assert server.infer("m", request([1, 2])).json["outputs"][0]["shape"] == [2, 1]
    for colon in ["%3A", "%3a"]:
        assert predict(server, {"instances": [1.0]}, f"{colon}predict") == {"predictions": [2.5]}
        assert predict(server, {"instances": [1.0]}, f"{colon}classify") == {
            "error": "only :predict is supported"
        }


def test_rows_of_plain_values_on_a_model_of_columns(site):
    nodes = [node("Concat", ["age", "price"], ["numbers"], axis=1), node("Identity", ["town"], ["place"])]
    inputs = [floats("age", None, 1), floats("price", None, 1), declared("town", "", [None, 1])]
    server = serve(site, build(nodes, inputs, [floats("numbers", None, 2), declared("place", "", [None, 1])]))
    rows = [{"age": 1, "price": 2.5, "town": "Oslo"}, {"town": "Bergen", "age": 3, "price": None}]
    first, second = predict(server, {"instances": rows})["predictions"]
    assert first == {"numbers": [1, 2.5], "place": ["Oslo"]}
    assert second["place"] == ["Bergen"] and np.isnan(second["numbers"]).tolist() == [False, True]
    columns = {"age": [1, 3], "price": [2, 4], "town": ["a", "b"]}
    assert predict(server, {"inputs": columns})["outputs"]["numbers"] == [[1, 2], [3, 4]]
    assert predict(server, {"inputs": rows[0]})["outputs"]["numbers"] == [[1, 2.5]]


def test_an_axis_that_may_be_longer_than_one_is_never_guessed(site):
    server = serve(
        site, build([node("Neg", ["x"], ["y"])], [floats("x", None, None)], [floats("y", None, None)])
    )
    assert "input 'x' must have shape [-1, -1]" in predict(server, {"instances": [1, 2, 3]})["error"]


def cache(*shape):
    nodes = [node("Concat", ["past", "new"], ["present"], axis=2)]
    return build(nodes, [floats("past", *shape), floats("new", *shape)], [floats("present", *shape)])


@pytest.mark.parametrize("library", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_an_empty_cache(site, library):
    with library.InferenceServerClient(serve(site, cache(None, None, None, None)).address) as client:
        for batch, heads, width in [(8, 12, 64), (64, 32, 128)]:
            past, new = (np.random.rand(batch, heads, length, width).astype("f") for length in [0, 1])
            answer = client.infer("m", [make_input(library, "past", past), make_input(library, "new", new)])
            assert np.array_equal(answer.as_numpy("present"), new)


def test_an_empty_cache_takes_the_sizes_that_nesting_cannot_show_from_the_model(site):
    server = serve(site, cache(None, 1, None, 2))
    assert predict(server, {"inputs": {"past": [[[]]], "new": [[[[1, 2]]]]}}) == {"outputs": [[[[1, 2]]]]}


def test_an_empty_tensor_spans_no_more_than_a_request_could_hold(site):
    inputs = [tensor([], name, shape=[4096, 4096, 0, 4096]) for name in ["past", "new"]]
    reply = serve(site, cache(None, None, None, None)).infer("m", {"inputs": inputs})
    assert "input 'past' has the impossibly large shape" in reply.json["error"]


def with_defaults():
    """y = x * scale + shift, where scale is 2 and shift is [0, 0, 1] unless they are given."""
    nodes = [node("Mul", ["x", "scale"], ["scaled"]), node("Add", ["scaled", "shift"], ["y"])]
    inputs = [floats("scale"), floats("x", None, 3), floats("shift", None)]
    return build(
        nodes, inputs, [floats("y", None, 3)], {"scale": np.float32(2), "shift": np.float32([0, 0, 1])}
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_an_input_with_a_default_may_be_given_or_left_out(site, engine):
    server = serve(site, with_defaults(), engine=engine)
    x, scale, shift = tensor([[1, 2, 3]]), tensor(10, "scale"), tensor([5], "shift")
    for inputs, y in [
        ([x], [2, 4, 7]),
        ([scale, x], [10, 20, 31]),
        ([x, shift, scale], [15, 25, 35]),
        ([x], [2, 4, 7]),
    ]:
        assert server.infer("m", {"inputs": inputs}).data == y
    assert predict(server, {"instances": [[1, 2, 3]] * 2}) == {"predictions": [[2, 4, 7]] * 2}
    assert predict(server, {"inputs": {"x": [[1, 2, 3]], "scale": 3}}) == {"outputs": [[3, 6, 10]]}
    assert predict(server, {"instances": [{"x": [1, 2, 3], "scale": 3}]}) == {"predictions": [[3, 6, 10]]}
    uneven = [{"x": [1, 2, 3]}, {"x": [1, 2, 3], "scale": 3}]
    assert "instance 1 differs" in predict(server, {"instances": uneven})["error"]
    assert "input 'x' is missing" in server.infer("m", {"inputs": [scale]}).json["error"]

    given = {"x": np.float32([[1, 2, 3]]), "shift": np.float32([1, 1, 1]), "scale": np.array(0, "f")}
    with tritonclient.grpc.InferenceServerClient(server.address) as client:
        answer = client.infer("m", [make_input(tritonclient.grpc, *each) for each in given.items()])
    assert answer.as_numpy("y").tolist() == [[1, 1, 1]]

    metadata = server.ask("/v2/models/m").json
    assert [each["name"] for each in metadata["inputs"]] == ["x"]
    assert [each["name"] for each in metadata["parameters"]["optional_inputs"]] == ["scale", "shift"]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_check_may_give_an_input_that_has_a_default(tmp_path, engine):
    inputs = {"x": np.float32([[1, 2, 3]]), "scale": np.float32(10)}
    assert_answers(tmp_path, with_defaults(), inputs, {"y": np.float32([[10, 20, 31]])}, engine)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_default_that_the_engine_needs_as_a_constant_does_not_stop_the_model(site, engine):
    inputs = [floats("x", None, 3), make_tensor_value_info("axes", TensorProto.INT64, [1])]
    nodes, stored = [node("ReduceSum", ["x", "axes"], ["y"])], {"axes": np.int64([1])}
    server = serve(site, build(nodes, inputs, [floats("y", None, 1)], stored), engine=engine)
    assert server.infer("m", {"inputs": [tensor([[1, 2, 3]])]}).data == [6]


def test_weights_that_are_listed_as_inputs_stay_constants(site):
    nodes = [node("MatMul", ["x", "weights"], ["product"]), node("Add", ["product", "bias"], ["y"])]
    inputs = [floats("x", None, 3), floats("weights", 3, 3), floats("bias", 3)]
    stored = {"weights": np.eye(3, dtype="f"), "bias": np.ones(3, "f")}
    server = serve(site, build(nodes, inputs, [floats("y", None, 3)], stored))
    assert server.infer("m", request()).data == [2, 3, 4]
    assert "parameters" not in server.ask("/v2/models/m").json
    assert server.ask("/v2/models/m/config").json["max_batch_size"] > 0


def test_a_model_named_stats(site):
    site.want_all({"stats": scaler(2), "other": scaler(3)})
    with tritonclient.http.InferenceServerClient(site.serve().serving().address) as client:
        assert client.get_model_metadata("stats")["inputs"][0]["name"] == "x"
        assert len(client.get_inference_statistics()["model_stats"]) == 2
        assert [each["name"] for each in client.get_inference_statistics("stats")["model_stats"]] == ["stats"]


def over_grpc(server, *pieces):
    """Sends the model `double` one input, which is these messages one after another."""
    given = b"".join(piece.SerializeToString() for piece in pieces)
    message = (
        pb.ModelInferRequest(model_name="double").SerializeToString()
        + bytes([5 << 3 | 2, len(given)])
        + given
    )
    with grpc.insecure_channel(server.address) as channel:
        answer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(message)
    return np.frombuffer(pb.ModelInferResponse.FromString(answer).raw_output_contents[0], "f").tolist()


def test_contents_that_come_in_pieces_are_merged(zoo):
    piece = pb.ModelInferRequest.InferInputTensor
    first = piece(name="x", datatype="FP32", shape=[1, 3], contents={"fp32_contents": [1, 2]})
    assert over_grpc(zoo, first, piece(contents={"fp32_contents": [3]})) == [2, 4, 6]


@pytest.mark.parametrize("shape", [[-1, 3], [1.5, 3], "1,3", [[1, 3]], [None, 3], [1] * 40, 3])
def test_a_bad_shape_is_reported_with_its_inputs_name(zoo, shape):
    given = tensor([[1, 2, 3]], shape=shape)
    for in_order in [given, dict(reversed(given.items()))]:
        error = zoo.infer("double", {"inputs": [in_order]}).json["error"]
        assert "the shape of input 'x'" in error and "at byte" not in error


def test_a_bad_shape_is_reported_with_its_inputs_name_over_grpc(zoo):
    piece = pb.ModelInferRequest.InferInputTensor
    with pytest.raises(grpc.RpcError, match="input 'x': a size in its shape must be 0 or more"):
        over_grpc(zoo, piece(shape=[-1, 3]), piece(name="x", datatype="FP32"))


def test_a_tasks_parameters_mean_nothing_to_a_model_without_one(zoo):
    assert zoo.infer("double", request() | {"parameters": {"top_k": "all", "stride": 2}}).data == [2, 4, 6]
