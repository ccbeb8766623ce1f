"""Requests as people write them, right and wrong."""

import gzip
import json
import struct

import numpy as np
import pytest
from onnx.helper import make_node as node
from toys import DATATYPES, accumulator, request, tensor

from support.graphs import build, floats

GOOD = json.dumps(request())


def with_data(text: str) -> str:
    return GOOD.replace("[[1, 2, 3]]", text)


LENIENT = {
    "flat": with_data("[1, 2, 3]"),
    "exponents": with_data("[1e0, 0.2E+1, 3.00]"),
    "byte-order mark and CRLF": "\ufeff" + json.dumps(request(), indent="\t").replace("\n", "\r\n") + "\r\n",
    "data first": json.dumps(request(), sort_keys=True),
    "null optionals": request(parameters=None) | {"id": None, "outputs": None, "parameters": None},
    "unknown keys": request(parameters={"content_type": "np"}) | {"model_name": "x", "more": [{"a": -1.5}]},
    "MLServer's name": request(name="input-1"),
    "lower-case datatype": request(datatype="fp32"),
    "no outputs named": request() | {"outputs": []},
}


@pytest.mark.parametrize("body", LENIENT.values(), ids=LENIENT)
def test_these_all_mean_the_same(zoo, body):
    assert zoo.infer("double", body).data == [2, 4, 6]


@pytest.mark.parametrize("kind", ["text/plain", "application/x-www-form-urlencoded", "application/grpc"])
def test_the_content_type_does_not_matter(zoo, kind):
    assert zoo.infer("double", GOOD, {"Content-Type": kind}).data == [2, 4, 6]


def test_a_chunked_body(zoo):
    assert zoo.infer("double", (GOOD[at : at + 7].encode() for at in range(0, len(GOOD), 7))).data == [
        2,
        4,
        6,
    ]


def test_every_datatype_is_exact_in_json(zoo):
    inputs = [tensor(value.tolist(), name, name) for name, value in DATATYPES.items()]
    answer = zoo.infer("echo", {"id": "a\n1", "inputs": inputs}).json
    assert (answer["model_name"], answer["id"]) == ("echo", "a\n1")
    for output, (name, value) in zip(answer["outputs"], DATATYPES.items(), strict=True):
        assert (output["datatype"], output["shape"]) == (name, [3])
        assert np.array(output["data"], value.dtype).tolist() == value.tolist()


def test_floats_that_are_not_finite_go_both_ways_as_valid_json(zoo):
    body = json.dumps(request([np.nan, np.inf, -np.inf, None, "NaN", "-Infinity"]))
    assert zoo.infer("vector", body).data == ["NaN", "Infinity", "-Infinity", "NaN", "NaN", "-Infinity"]


def test_an_empty_batch(zoo):
    assert zoo.infer("double", request([], shape=[0, 3])).json["outputs"][0]["shape"] == [0, 3]


def test_a_body_that_is_only_the_tensor(zoo):
    reply = zoo.infer("double", struct.pack("<6f", *range(6)), {"Inference-Header-Content-Length": 0})
    length = int(reply.headers["Inference-Header-Content-Length"])
    assert json.loads(reply.body[:length])["outputs"][0]["shape"] == [2, 3]
    assert struct.unpack("<6f", reply.body[length:]) == (0, 2, 4, 6, 8, 10)


MISTAKES = {
    "its inputs are 'x'": request(name="y"),
    "must have datatype FP32, not 'FP64'": request(datatype="FP64"),
    "must have shape [-1, 3] (-1 is any size), not [3]": request([1, 2, 3]),
    "needs 6 values, not 3": request(shape=[2, 3]),
    "needs 3000000000000 values": request(shape=[10**12, 3]),
    "impossibly large": request(shape=[2**63, 3]),
    "0 or more": request(shape=[-1, 3]),
    "nested as [3, 2]": request([[1, 2], [3, 4], [5, 6]], shape=[2, 3]),
    "an array of 3 like its neighbours": {"inputs": [tensor([[1] * 3]) | {"data": [[1] * 3, [1]]}]},
    "a number that fits FP32": with_data("[1, 2, 1e39]"),
    "needs its shape, like [-1, 3]": request(shape=None),
    "needs its datatype, FP32": request(datatype=None),
    "input 'x' is missing": {"inputs": []},
    "input 'x' is given twice": {"inputs": request()["inputs"] * 2},
    "its outputs are 'y'": request() | {"outputs": [{"name": "z"}]},
    "0 bytes are left": {"inputs": [tensor([[1] * 3], parameters={"binary_data_size": 12}) | {"data": None}]},
    "deeper than the limit of 64": with_data("[" * 100_000),
    "the JSON ends at byte": GOOD[:-2],
    "expected nothing more": GOOD + GOOD,
    "not UTF-8": GOOD.encode("utf-16"),
}


@pytest.mark.parametrize("clue", MISTAKES)
def test_a_mistake_says_what_was_expected(zoo, clue):
    reply = zoo.infer("double", MISTAKES[clue])
    assert (reply.status, reply.headers["Content-Type"]) == (400, "application/json")
    assert clue in reply.json["error"]


def test_a_fraction_is_not_rounded_into_an_integer(zoo):
    assert zoo.infer("lookup", request([3.0], datatype="INT64")).data == [30]
    assert "expected an integer" in zoo.infer("lookup", request([3.5], datatype="INT64")).json["error"]


def test_size_is_limited_as_claimed_as_unpacked_and_as_held(zoo):
    assert zoo.infer("double", b"", {"Content-Length": 1 << 40}).status == 413
    packed = {"Content-Encoding": "gzip"}
    assert zoo.infer("double", gzip.compress(GOOD.encode()), packed).data == [2, 4, 6]
    assert zoo.infer("double", gzip.compress(b" " * (1 << 20)) * 4096, packed).status == 413
    assert zoo.infer("double", GOOD, packed).status == 400
    assert zoo.infer("text", request([""] * 200_000, datatype="BYTES", shape=[200_000])).status == 413


def test_routes_that_do_not_exist(zoo):
    paths = ["/v2/models/unknown", "/v2/models/double/versions/2", "/predict", "/v2/models/double/infer"]
    assert [zoo.ask(path).status for path in paths] == [404, 404, 404, 405]


def test_requests_are_counted_by_code_and_timed(zoo):
    def counts():
        codes = [zoo.metric("requests_total", model="pair", protocol="v1", code=code) for code in [200, 400]]
        times = [
            zoo.metric(f"{part}_duration_seconds_count", model="pair")
            for part in ["request", "queue", "inference"]
        ]
        return np.array([*codes, *times, zoo.metric("requests_total", model="", code=404)])

    before = counts()
    for model, row in [("pair", [1, 2]), ("pair", [1, 2]), ("pair", [1]), ("stray", [1])]:
        zoo.ask(f"/v1/models/{model}:predict", {"instances": [{"a": row, "b": row}]})
    assert (counts() - before).tolist() == [2, 1, 2, 2, 2, 1]
    assert b"stray" not in zoo.ask("/metrics").body


PREDICTIONS = [
    ("double", {"instances": [[1, 2, 3], [4, 5, 6]]}, {"predictions": [[2, 4, 6], [8, 10, 12]]}),
    ("double/versions/1", {"instances": [{"x": [1, 2, 3]}]}, {"predictions": [[2, 4, 6]]}),
    (
        "double/labels/stable",
        {"signature_name": "serving_default", "inputs": [[1, 2, 3]]},
        {"outputs": [[2, 4, 6]]},
    ),
    (
        "pair",
        {"instances": [{"a": [3, 4], "b": [1, 1]}]},
        {"predictions": [{"sum": [4, 5], "difference": [2, 3]}]},
    ),
    (
        "pair",
        {"inputs": {"a": [[3, 4]], "b": [[1, 1]]}},
        {"outputs": {"sum": [[4, 5]], "difference": [[2, 3]]}},
    ),
    ("text", {"instances": ["a", {"b64": "Yg=="}]}, {"predictions": ["a", "b"]}),
    ("vector", {"instances": [np.inf, -np.inf]}, {"predictions": [np.inf, -np.inf]}),
]


@pytest.mark.parametrize("model, body, answer", PREDICTIONS)
def test_tensorflow_serving_predict(zoo, model, body, answer):
    assert zoo.ask(f"/v1/models/{model}:predict", body).json == answer


def test_tensorflow_serving_mistakes_status_and_metadata(zoo):
    for body, clue in [
        ({"instances": [[1, 2, 3]], "inputs": [[1, 2, 3]]}, "exactly one"),
        ({"instances": [[1, 2, 3], [1, 2]]}, "instance 1 has shape [2]"),
        ({"signature_name": "other", "inputs": [[1, 2, 3]]}, "signature 'serving_default'"),
    ]:
        assert clue in zoo.ask("/v1/models/double:predict", body).json["error"]
    assert zoo.ask("/v1/models/double").json["model_version_status"][0]["state"] == "AVAILABLE"
    signatures = zoo.ask("/v1/models/double/metadata").json["metadata"]["signature_def"]["signature_def"]
    x = signatures["serving_default"]["inputs"]["x"]
    assert (x["dtype"], [axis["size"] for axis in x["tensor_shape"]["dim"]]) == ("DT_FLOAT", ["-1", "3"])


def test_sequences_are_bounded_and_end_with_their_model(site):
    site.want("r1", accumulator())
    server = site.serve("--max-sequences=1").serving("r1")
    assert server.status["serving"]["models"][0]["stateful"]

    def step(sequence, start=False):
        return server.infer(
            "m", request([1]) | {"parameters": {"sequence_id": sequence, "sequence_start": start}}
        )

    assert (step(1, start=True).data, step(2, start=True).status, step(1).data) == ([101], 503, [102])
    newer = accumulator()
    newer.model_version = 2
    site.want("r2", newer)
    server.serving("r2")
    assert "begin again with sequence_start" in step(1).json["error"]


def test_an_empty_tensor_cannot_claim_a_large_shape(site):
    site.want(
        "r1", build([node("Identity", ["x"], ["y"])], [floats("x", None, None)], [floats("y", None, None)])
    )
    reply = site.serve().serving("r1").infer("m", request([], shape=[1_000_000, 0]))
    assert "impossibly large" in reply.json["error"]


def test_a_step_whose_answer_is_refused_is_never_applied_twice(site):
    model = accumulator()
    model.graph.node.append(node("Squeeze", ["y"], ["scalar"]))
    model.graph.output.append(floats("scalar"))
    site.want("r1", model)
    server = site.serve().serving("r1")

    def step(form, **more):
        return server.ask("/v1/models/m:predict", {form: [1], "parameters": {"sequence_id": 1, **more}}).json

    assert step("inputs", sequence_start=True)["outputs"]["scalar"] == 101
    assert "send `inputs` instead" in step("instances")["error"]
    assert "begin again with sequence_start" in step("inputs")["error"]
