"""Every answer says which model gave it, and in which revision."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import unquote

import grpc
import numpy as np
import pytest
import toys
import tritonclient.grpc
from toys import request, rows_input, scaler
from tritonclient.grpc import service_pb2 as pb
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from support.graphs import modelet
from support.serving import until

KEYS = "modelet-model-digest", "modelet-revision"
ONES = [[1, 1, 1]]


def message(model, rows):
    tensor = {"name": "x", "datatype": "FP32", "shape": np.shape(rows)}
    return pb.ModelInferRequest(
        model_name=model, inputs=[tensor], raw_input_contents=[np.float32(rows).tobytes()]
    )


def first_value(response):
    return np.frombuffer(response.raw_output_contents[0], np.float32)[0]


def parameters(response):
    return {key: value.string_param for key, value in response.parameters.items()}


@contextmanager
def caller(server, protocol):
    """Gives a function that returns an answer's first value (None for an error), digest and revision."""

    def rest(model, rows):
        reply = server.infer(model, request(rows))
        return reply.data[0] if reply.status == 200 else None, reply.headers

    def v1(model, rows):
        reply = server.ask(f"/v1/models/{model}:predict", {"instances": rows})
        return reply.json["predictions"][0][0] if reply.status == 200 else None, reply.headers

    def unary(model, rows):
        try:
            response, call = stub.ModelInfer.with_call(message(model, rows))
        except grpc.RpcError as error:
            return None, dict(error.trailing_metadata())
        return first_value(response), dict(call.initial_metadata())

    def stream(model, rows):
        requests.put(message(model, rows))
        answer = next(answers)
        return None if answer.error_message else first_value(answer.infer_response), parameters(
            answer.infer_response
        )

    def call(model="m", rows=ONES):
        value, pairs = {"rest": rest, "v1": v1, "unary": unary, "stream": stream}[protocol](model, rows)
        return value, *map(pairs.get, KEYS)

    with grpc.insecure_channel(server.address) as channel:
        stub, requests = GRPCInferenceServiceStub(channel), queue.Queue()
        answers = stub.ModelStreamInfer(iter(requests.get, None)) if protocol == "stream" else None
        try:
            yield call
        finally:
            requests.put(None)


every_protocol = pytest.mark.parametrize("protocol", ["rest", "v1", "unary", "stream"])


@every_protocol
def test_answers_and_errors_name_their_own_model(site, protocol):
    two, three = site.publish(scaler(2)), site.publish(scaler(3))
    site.want("r1", [{"name": "m"} | two, {"name": "other"} | three])
    server = site.serve().serving("r1")
    with caller(server, protocol) as call:
        assert call() == (2, two["sha256"], "r1")
        assert call("other") == (3, three["sha256"], "r1")
        assert call(rows=[[1, 1]]) == (None, two["sha256"], "r1")
        assert call("absent") == (None, None, None)

        # The loaded model is reused, under another revision and then under none.
        for revision in "r2", "":
            site.want(revision, two)
            server.serving(revision)
            assert call() == (2, two["sha256"], revision or None)


@every_protocol
def test_no_answer_names_another_model_during_swaps(site, protocol):
    models = {factor: site.publish(scaler(factor)) for factor in range(1, 6)}
    site.want("r1", models[1])
    server, seen, done = site.serve().serving("r1"), set(), threading.Event()

    def keep_calling():
        with caller(server, protocol) as call:
            while not done.is_set():
                seen.add(call())

    wanted = {(factor, model["sha256"], f"r{factor}") for factor, model in models.items()}
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_calling) for _ in range(2)]
        try:
            for answer in sorted(wanted):
                site.want(answer[2], models[answer[0]])
                until(lambda answer=answer: answer in seen, f"the answer {answer}")
        finally:
            done.set()
        for each in callers:
            each.result()
    assert seen == wanted


def test_a_request_that_outlives_a_swap_names_the_model_that_it_began_on(site):
    old = site.publish(scaler(2))
    site.want("r1", old)
    server = site.serve().serving("r1")
    body, connection = b'{"instances": [[1, 1, 1]]}', server.connect()
    connection.request("POST", "/v1/models/m:predict", body[:5], {"Content-Length": str(len(body))})
    server.until(lambda: server.status["serving"]["models"][0].get("recentlyCalled"), "it to be admitted")
    site.want("r2", scaler(3))
    server.serving("r2")
    connection.send(body[5:])
    response = connection.getresponse()
    assert b"[[2.0,2.0,2.0]]" in response.read()
    assert [response.headers[key] for key in KEYS] == [old["sha256"], "r1"]


@every_protocol
def test_any_name_of_a_revision_stays_text(site, protocol):
    odd, long = " naïve 100%41\r\nset-cookie: a=b\0 ", "猫" * 10_000
    site.want(odd, scaler(2))
    server = site.serve().serving(odd)
    with caller(server, protocol) as call:
        assert unquote(call()[2]) == odd
        assert "set-cookie" not in server.infer("m", request()).headers
        site.want(long, scaler(2))
        server.serving(long)
        assert unquote(call()[2]) == long[:85]


def test_a_failure_of_the_engine_names_the_model_and_a_refused_token_does_not(site):
    (site.folder / "token").write_text("secret\n")
    model = site.publish(toys.lookup())
    site.want("r1", model)
    server = site.serve(f"--token-file={site.folder / 'token'}").serving("r1")
    failed = server.infer("m", request([5000], datatype="INT64"), {"Authorization": "Bearer secret"})
    assert "does not accept these inputs" in failed.json["error"]
    assert [failed.headers[key] for key in KEYS] == [model["sha256"], "r1"]
    refused = server.infer("m", request([1], datatype="INT64"))
    assert (refused.status, [refused.headers[key] for key in KEYS]) == (401, [None, None])


def test_tritons_stream_client_shows_the_parameters(site):
    model, answers = site.publish(scaler(2)), queue.Queue()
    site.want("r1", model)
    with tritonclient.grpc.InferenceServerClient(site.serve().serving("r1").address) as client:
        client.start_stream(lambda result, error: answers.put(error or result))
        client.async_stream_infer("m", [rows_input(tritonclient.grpc)])
        answer = answers.get(timeout=60)
    assert answer.as_numpy("y").tolist() == [[2, 4, 6]]
    assert parameters(answer.get_response()) == dict(zip(KEYS, [model["sha256"], "r1"], strict=True))


@pytest.mark.parametrize("rows, code", [("[[1, 2, 3]]", 0), ("[[1, 2]]", 1)])
def test_modelet_infer_shows_both(site, rows, code):
    model = site.publish(scaler(2))
    site.want("r1", model)
    (site.folder / "rows.json").write_text(rows)
    done = modelet("infer", site.serve().serving("r1").address, site.folder / "rows.json")
    assert done.returncode == code
    assert done.stderr.startswith(f"answered by sha256 {model['sha256']}, revision r1\n")
