"""A server under a memory limit answers or refuses each request, and is never killed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import tritonclient.grpc
from onnx.helper import make_node as node
from toys import make_input, request, scaler
from tritonclient.utils import InferenceServerException

from support.cgroups import limited
from support.graphs import ENGINES, build, declared, floats

LIMIT = 256 << 20
WIDTH = 1 << 14
BARE = {"Inference-Header-Content-Length": 0}
on_both = pytest.mark.parametrize("engine", ENGINES)


def all_pairs():
    """For n ones it answers n, by way of a matrix of n by n floats. Rows depend on each other."""
    nodes = [
        node("Transpose", ["x"], ["across"]),
        node("MatMul", ["x", "across"], ["pairs"]),
        node("Relu", ["pairs"], ["kept"]),
        node("MatMul", ["kept", "x"], ["y"]),
    ]
    return build(nodes, [floats("x", None, 1)], [floats("y", None, 1)])


def wide_inside():
    """y = WIDTH * x, by way of WIDTH floats for each row. Rows are independent."""
    nodes = [
        node("MatMul", ["x", "spread"], ["wide"]),
        node("Relu", ["wide"], ["kept"]),
        node("MatMul", ["kept", "gather"], ["y"]),
    ]
    weights = {"spread": np.ones((1, WIDTH), "f"), "gather": np.ones((WIDTH, 1), "f")}
    return build(nodes, [floats("x", None, 1)], [floats("y", None, 1)], weights)


def wide_outside():
    weights = {"spread": np.full((1, WIDTH), -1.2345678e-20, "f")}
    nodes = [node("MatMul", ["x", "spread"], ["y"])]
    return build(nodes, [floats("x", None, 1)], [floats("y", None, WIDTH)], weights)


def sum_below():
    """Adds up the numbers below x, so that a value and not a shape decides how much memory it takes."""
    nodes = [node("Range", ["zero", "x", "one"], ["all"]), node("ReduceSum", ["all"], ["y"], keepdims=0)]
    return build(nodes, [declared("x", 0)], [declared("y", 0)], {"zero": 0, "one": 1})


def square_of_length():
    """Fills n by n floats for n inputs, as a mask does. tract works that out while it plans."""
    nodes = [
        node("Shape", ["x"], ["length"], end=1),
        node("Concat", ["length", "length"], ["shape"], axis=0),
        node("Expand", ["one", "shape"], ["mask"]),
        node("MatMul", ["mask", "x"], ["y"]),
    ]
    return build(nodes, [floats("x", None, 1)], [floats("y", None, 1)], {"one": np.float32(1)})


def entries(site, engine, **models):
    return [{"name": name, "engine": engine} | site.publish(model) for name, model in models.items()]


@pytest.fixture
def serve(site):
    with limited("memory", LIMIT) as prefix, ExitStack() as stack:

        def serve(engine, *flags, **models):
            site.want("r1", entries(site, engine, **models))
            server = site.serve(*flags, prefix=prefix)
            stack.callback(server.kill)
            return server.serving("r1")

        yield serve


def ask(server, x, model="m"):
    return server.infer(model, np.float32(x).tobytes(), BARE)


def answer(reply):
    assert reply.status == 200, reply.body
    return np.frombuffer(reply.body[int(reply.headers["Inference-Header-Content-Length"]) :], np.float32)


def assert_names_the_limit(reply):
    assert reply.status == 413 and "limit of 256 MiB" in reply.json["error"], reply.body[:200]


@on_both
@pytest.mark.parametrize("model", [all_pairs, square_of_length])
def test_a_request_that_cannot_fit_is_refused_however_often_it_is_sent(serve, engine, model):
    server = serve(engine, m=model())
    for rows in [8100, 8100, 12_000, 500_000]:
        assert_names_the_limit(ask(server, np.ones(rows)))
        assert set(answer(ask(server, np.ones(1000)))) == {1000}
    assert server.metric("engine_errors_total", kind="memory") == 4


def test_grpc_callers_are_told_the_limit_too(serve):
    with tritonclient.grpc.InferenceServerClient(serve("auto", m=all_pairs()).address) as client:
        inputs = [make_input(tritonclient.grpc, "x", np.ones((9000, 1), "f"))]
        with pytest.raises(InferenceServerException, match=r"RESOURCE_EXHAUSTED.*limit of 256 MiB"):
            client.infer("m", inputs)


@on_both
def test_memory_that_a_value_asks_for_is_bounded_too(serve, engine):
    server = serve(engine, m=sum_below())
    assert_names_the_limit(server.infer("m", request(50_000_000, datatype="INT64")))
    assert server.infer("m", request(5, datatype="INT64")).data == [10]


@on_both
def test_independent_rows_that_do_not_fit_together_are_answered_in_parts(serve, engine):
    server, x = serve(engine, m=wide_inside()), np.arange(5001) % 7
    np.testing.assert_array_equal(answer(ask(server, x)), WIDTH * x)
    assert server.metric("executions_total") > 2


@on_both
def test_runs_that_fit_only_one_at_a_time_wait_for_each_other(serve, engine):
    server = serve(engine, "--threads=4", a=all_pairs(), b=all_pairs())
    rows = 4300
    with ThreadPoolExecutor(8) as callers:
        replies = callers.map(lambda model: ask(server, np.ones(rows), model), "abababab")
        assert [set(answer(reply)) for reply in replies] == [{rows}] * 8


@on_both
def test_an_answer_counts_with_its_encoding(serve, engine):
    server, x = serve(engine, m=wide_outside()), np.ones((800, 1))
    assert_names_the_limit(server.infer("m", request(x.tolist())))
    assert len(answer(ask(server, x))) == 800 * WIDTH
    assert_names_the_limit(ask(server, np.ones(100_000)))


def test_large_requests_for_many_models_at_once_stay_within_the_limit(serve):
    names = [f"m{index}" for index in range(12)]
    server, x = serve("onnxruntime", **{name: scaler(2) for name in names}), np.ones(3_900_000, "f")

    def status(model):
        try:
            return ask(server, x, model).status
        except ConnectionError:
            # A refusal may close the connection while the body is still being sent.
            return 503

    with ThreadPoolExecutor(24) as callers:
        assert set(callers.map(status, names * 4)) <= {200, 503}
    server.until(lambda: status("m0") == 200)


def test_large_runs_make_room_for_a_load(site, serve):
    server, rows = serve("onnxruntime", "--threads=2", m=all_pairs()), 4700
    table = {"table": np.ones(12 << 20, "f")}
    large = build([node("Gather", ["table", "x"], ["y"])], [declared("x", 0, [1])], [floats("y", 1)], table)
    statuses, is_done = [], False

    def keep_calling():
        while not is_done:
            statuses.append(ask(server, np.ones(rows)).status)

    def wait_for_an_answer():
        before = len(statuses)
        server.until(lambda: len(statuses) > before)

    with ThreadPoolExecutor(2) as callers:
        calls = [callers.submit(keep_calling) for _ in range(2)]
        try:
            for revision, other in [("r2", large), ("r3", scaler(2)), ("r4", large), ("r5", scaler(2))]:
                wait_for_an_answer()
                site.want(revision, entries(site, "onnxruntime", m=all_pairs(), other=other))
                server.serving(revision)
        finally:
            is_done = True
        for call in calls:
            call.result()
    assert statuses[0] == 200 and set(statuses) <= {200, 413, 503}
    server.until(lambda: ask(server, np.ones(rows)).status == 200)


def test_the_largest_request_follows_a_limit_further_up_the_tree(serve):
    assert f'"max_request_bytes":{LIMIT // 16}' in serve("auto", m=scaler(2)).log


def test_threads_follow_a_cpu_quota_further_up_the_tree(site):
    site.want("r1", scaler(2))
    with limited("cpu", 100_000) as prefix:
        server = site.serve(prefix=prefix)
        server.kill()
    assert '"threads":1,' in server.log
