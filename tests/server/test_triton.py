"""Triton's own clients, with their default settings, over HTTP and gRPC."""

import queue

import grpc
import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from toys import DATATYPES, make_input, rows_input
from tritonclient.grpc import service_pb2 as pb
from tritonclient.utils import InferenceServerException, triton_to_np_dtype


def as_sent(array):
    return [item.encode() if isinstance(item, str) else item for item in array.tolist()]


@pytest.fixture(params=[tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def library(request):
    return request.param


@pytest.fixture
def client(zoo, library):
    with library.InferenceServerClient(zoo.address) as client:
        yield client


@pytest.fixture
def stub(zoo):
    with grpc.insecure_channel(zoo.address) as channel:
        yield tritonclient.grpc.service_pb2_grpc.GRPCInferenceServiceStub(channel)


def test_health_metadata_and_extensions(client, library):
    plain = {"as_json": True} if library is tritonclient.grpc else {}
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("double", "1")
    assert not client.is_model_ready("unknown") and not client.is_model_ready("double", "2")
    assert "binary_tensor_data" in client.get_server_metadata(**plain)["extensions"]
    [x] = client.get_model_metadata("double", **plain)["inputs"]
    assert (x["name"], x["datatype"], list(map(int, x["shape"]))) == ("x", "FP32", [-1, 3])

    def config(model):
        answer = client.get_model_config(model, **plain)
        return answer.get("config", answer)

    for [tensor] in [config("double")["input"], config("double")["output"]]:
        assert (tensor["data_type"], list(map(int, tensor["dims"]))) == ("TYPE_FP32", [3])
    assert config("double")["max_batch_size"] > 0 == config("centerer").get("max_batch_size", 0)
    expected = [f"TYPE_{name}".replace("BYTES", "STRING") for name in DATATYPES]
    assert [tensor["data_type"] for tensor in config("echo")["input"]] == expected
    assert int(config("accumulator")["sequence_batching"]["max_sequence_idle_microseconds"]) == 300_000_000

    index = client.get_model_repository_index(**plain)
    assert {"name": "double", "version": "1", "state": "READY"}.items() <= (
        index["models"] if plain else index
    )[0].items()

    def counts():
        [model] = client.get_inference_statistics("double", **plain)["model_stats"]
        parts = [model["inference_stats"][part] for part in ["success", "queue", "compute_infer"]]
        return np.array(
            [int(model.get("inference_count", 0)), *(int(part.get("count", 0)) for part in parts)]
        )

    before = counts()
    client.infer("double", [rows_input(library)])
    assert (counts() - before).tolist() == [1, 1, 1, 1]
    with pytest.raises(InferenceServerException, match=r"501|UNIMPLEMENTED"):
        client.load_model("double")


def test_every_datatype_comes_back_unchanged(client, library):
    inputs = [make_input(library, name, value) for name, value in reversed(DATATYPES.items())]
    answer = client.infer("echo", inputs)
    for name, value in DATATYPES.items():
        assert answer.as_numpy(f"{name}_out").tolist() == as_sent(value)

    bf16 = library.InferInput("x", [2], "BF16")
    bf16.set_data_from_numpy(np.array([1.5, -256], triton_to_np_dtype("BF16")))
    assert client.infer("bf16", [bf16]).as_numpy("y").tolist() == [1.5, -256]


def test_json_and_binary_tensors_mix(zoo):
    http = tritonclient.http
    inputs = [
        make_input(http, name, value, binary_data=name == "FP16" or place % 2 == 1)
        for place, (name, value) in enumerate(DATATYPES.items())
    ]
    outputs = [
        http.InferRequestedOutput(f"{name}_out", binary_data=place % 3 == 0)
        for place, name in enumerate(DATATYPES)
    ]
    with http.InferenceServerClient(zoo.address) as client:
        answer = client.infer("echo", inputs, outputs=outputs, request_id="7")
    assert answer.get_response()["id"] == "7"
    for name, value in DATATYPES.items():
        assert as_sent(answer.as_numpy(f"{name}_out")) == as_sent(value)


@pytest.mark.parametrize("coding", [None, "gzip", "deflate"])
def test_a_large_request_plain_or_compressed(client, library, coding):
    rows = np.arange(3 * 400_000, dtype=np.float32).reshape(-1, 3) % 7
    names = (
        ["compression_algorithm"]
        if library is tritonclient.grpc
        else ["request_compression_algorithm", "response_compression_algorithm"]
    )
    answer = client.infer("double", [rows_input(library, rows)], **dict.fromkeys(names, coding))
    assert np.array_equal(answer.as_numpy("y"), 2 * rows)
    with pytest.raises(InferenceServerException, match="limit of 8388608 bytes"):
        client.infer("double", [rows_input(library, np.zeros((800_000, 3)))], **dict.fromkeys(names, coding))


def test_classification(client, library):
    top = library.InferRequestedOutput("y", class_count=2)
    answer = client.infer("double", [rows_input(library, [[1, 3, 2], [5, 4, 6]])], outputs=[top])
    assert answer.as_numpy("y").tolist() == [[b"6.000000:1", b"4.000000:2"], [b"12.000000:2", b"10.000000:0"]]


def test_mistakes_say_what_was_expected(client, library):
    with pytest.raises(InferenceServerException, match=r"(400|INVALID_ARGUMENT).*must have shape \[-1, 3\]"):
        client.infer("double", [rows_input(library, [[1, 2]])])
    with pytest.raises(InferenceServerException, match=r"(404|NOT_FOUND).*'double'"):
        client.infer("dubble", [rows_input(library)])


@pytest.mark.parametrize("first, second", [(1, 2**63 - 1), ("a", "b")])
def test_sequences_carry_state_and_nothing_else_does(client, library, first, second):
    def add(x, **sequence):
        return client.infer("accumulator", [rows_input(library, [x])], **sequence).as_numpy("y")[0]

    assert add(1, sequence_id=first, sequence_start=True) == 101
    assert add(10, sequence_id=second, sequence_start=True) == 110
    assert [add(5), add(5)] == [105, 105]
    assert add(2, sequence_id=first) == 103
    assert add(20, sequence_id=second, sequence_end=True) == 130
    with pytest.raises(InferenceServerException, match="begin again with sequence_start"):
        add(1, sequence_id=second)
    assert add(4, sequence_id=first, sequence_start=True, sequence_end=True) == 104


def test_a_stream_keeps_its_order_and_outlives_a_bad_request(zoo):
    library, answers = tritonclient.grpc, queue.Queue()
    with library.InferenceServerClient(zoo.address) as client:
        client.start_stream(lambda result, error: answers.put(error or result))
        client.async_stream_infer("unknown", [rows_input(library)])
        for step in range(40):
            place = {"sequence_id": 9, "sequence_start": step == 0, "sequence_end": step == 39}
            client.async_stream_infer(
                "accumulator", [rows_input(library, [step])], request_id=str(step), **place
            )
        assert "there is no model 'unknown'" in str(answers.get(timeout=60))
        for step in range(40):
            answer = answers.get(timeout=60)
            assert (answer.get_response().id, answer.as_numpy("y")[0]) == (
                str(step),
                100 + sum(range(step + 1)),
            )


def test_typed_contents(stub):
    fields = {
        "BOOL": "bool",
        "INT64": "int64",
        "UINT64": "uint64",
        "FP32": "fp32",
        "FP64": "fp64",
        "BYTES": "bytes",
    }
    request = pb.ModelInferRequest(
        model_name="typed", parameters={"binary_data_output": {"bool_param": False}}
    )
    for name, value in DATATYPES.items():
        if name != "FP16":
            field = fields.get(name, "uint" if name.startswith("U") else "int")
            request.inputs.add(
                name=name, datatype=name, shape=[3], contents={f"{field}_contents": as_sent(value)}
            )
    answer = stub.ModelInfer(request)
    assert [output.contents for output in answer.outputs] == [tensor.contents for tensor in request.inputs]

    request.ClearField("parameters")
    answer = tritonclient.grpc.InferResult(stub.ModelInfer(request))
    assert answer.as_numpy("INT8_out").tolist() == [-128, 1, 127]
    request.inputs[1].contents.uint_contents[0] = 256
    with pytest.raises(grpc.RpcError, match="256 does not fit"):
        stub.ModelInfer(request)
