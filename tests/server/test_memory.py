"""A server under a memory limit answers or refuses each request, and is never killed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from select import select

import numpy as np
import pytest
import tritonclient.grpc
from onnx import TensorProto
from onnx.helper import make_graph
from onnx.helper import make_node as node
from onnx.numpy_helper import from_array
from toys import make_input, request, scaler
from tritonclient.utils import InferenceServerException

from support.cgroups import limited
from support.graphs import ENGINES, build, declared, floats
from support.serving import Reply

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


def endless():
    """Keeps a copy of x, and loops as many times as x's largest element says."""
    turn = make_graph(
        [node("Identity", ["goes_on"], ["still"]), node("Neg", ["carried"], ["next"])],
        "turn",
        [declared("turn", 0), declared("goes_on", True), floats("carried")],
        [declared("still", True), floats("next")],
    )
    nodes = [
        node("Relu", ["x"], ["copy"]),
        node("ReduceMax", ["copy"], ["most"], keepdims=0),
        node("Cast", ["most"], ["turns"], to=TensorProto.INT64),
        node("Loop", ["turns", "", "most"], ["y"], body=turn),
    ]
    return build(nodes, [floats("x", None)], [floats("y")])


def counting(nodes, constants=None, in_branch=False):
    """Answers how many elements are in `found`, which `nodes` make from x."""
    nodes = [
        *nodes,
        node("Size", ["found"], ["size"]),
        node("Cast", ["size"], ["count"], to=TensorProto.FLOAT),
    ]
    if in_branch:
        branch = make_graph(nodes, "branch", [], [floats("count")])
        nodes = [
            node("ReduceMax", ["x"], ["most"], keepdims=0),
            node("Cast", ["most"], ["any"], to=TensorProto.BOOL),
            node("If", ["any"], ["y"], then_branch=branch, else_branch=branch),
        ]
    else:
        nodes.append(node("Identity", ["count"], ["y"]))
    return build(nodes, [floats("x", None)], [floats("y")], constants)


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


def test_a_request_that_can_never_be_admitted_is_told_the_limit(serve):
    # The engine computes the table once, as it loads the model, so the file stays small.
    nodes = [
        node("Range", ["zero", "length", "one"], ["table"]),
        node("ReduceMax", ["x"], ["most"], keepdims=0),
        node("Cast", ["most"], ["index"], to=TensorProto.INT64),
        node("Gather", ["table", "index"], ["y"]),
    ]
    bounds = dict(zip(["zero", "length", "one"], np.float32([0, 40 << 20, 1]), strict=True))
    model = build(nodes, [floats("x", None)], [floats("y")], bounds)
    server = serve("onnxruntime", f"--max-request-bytes={LIMIT // 4}", m=model)
    for _ in range(2):
        assert_names_the_limit(ask(server, np.ones(15 << 20, "f")))
    assert server.metric("engine_errors_total", kind="memory") == 2
    assert answer(ask(server, [7])) == [7]


def test_a_run_that_can_never_fit_does_not_wait_for_a_long_one(serve):
    server = serve("onnxruntime", "--threads=2", m=all_pairs(), other=all_pairs(), long=endless())
    with closing(server.send("/v2/models/long/infer", np.full(400_000, 1e15, "f").tobytes(), BARE)):
        server.until_busy()
        assert_names_the_limit(ask(server, np.ones(8100)))
        assert set(answer(ask(server, np.ones(1000), "other"))) == {1000}
        assert server.metric("timeouts_total") == 0


def test_a_run_that_waits_for_memory_does_not_hold_up_modest_ones(serve):
    holder = endless()
    holder.graph.node[-1].output[0] = "last"
    holder.graph.node.insert(0, node("Tile", ["x", "times"], ["held"]))
    holder.graph.node[1].input[0] = "held"
    holder.graph.node.extend(
        [node("Add", ["copy", "last"], ["sum"]), node("ReduceMax", ["sum"], ["y"], keepdims=0)]
    )
    holder.graph.initializer.append(from_array(np.array([32_000]), "times"))
    server = serve("onnxruntime", "--threads=2", m=sum_below(), other=all_pairs(), long=holder)
    with closing(server.send("/v2/models/long/infer", np.full(600, 1e15, "f").tobytes(), BARE)):
        server.until_busy()
        server.until_busy()
        waiting = server.send("/v2/models/m/infer", request(23_000_000, datatype="INT64"))
        server.until_busy()
        assert set(answer(ask(server, np.ones(1000), "other"))) == {1000}
        assert not select([waiting.sock], [], [], 0)[0], "the large run is still waiting"
    assert Reply.on(waiting).data == [sum(range(23_000_000))]


MASK = [
    node("Cast", ["x"], ["bytes"], to=TensorProto.UINT8),
    node("Unsqueeze", ["bytes", "axes"], ["column"]),
    node("Expand", ["column", "shape"], ["mask"]),
    node("NonZero", ["mask"], ["found"]),
]
MASK_SHAPE = {"axes": [1], "shape": [1, 1, 1, 2000]}
SORT = [
    node("Tile", ["x", "times"], ["all"]),
    node("Shape", ["all"], ["length"]),
    node("Div", ["length", "parts"], ["k"]),
    node("TopK", ["all", "k"], ["found", "places"]),
]
BOXES = [
    node("Unsqueeze", ["x", "axes"], ["corner"]),
    node("Expand", ["corner", "corners"], ["boxes"]),
    node("Expand", ["x", "classes"], ["scores"]),
    node("NonMaxSuppression", ["boxes", "scores", "most"], ["found"]),
]


@pytest.mark.parametrize(
    ("model", "too_large", "count_for_three"),
    [
        (counting(MASK, MASK_SHAPE), np.ones(4000), 24_000),
        (counting(MASK, MASK_SHAPE, in_branch=True), np.ones(4000), 24_000),
        (counting([node("Unique", ["x"], ["found"])]), np.arange(2_500_000), 3),
        (counting([node("Unique", ["x"], ["found"], axis=0)]), np.arange(2_500_000), 3),
        (counting(SORT, {"times": [1000], "parts": [20]}), np.ones(20_000), 150),
        (
            counting(BOXES, {"axes": [1], "corners": [1, 1, 4], "classes": [1, 200_000, 1], "most": [99]}),
            np.ones(50),
            1_800_000,
        ),
    ],
    ids=["NonZero", "NonZero in a branch", "Unique", "Unique slices", "TopK", "NonMaxSuppression"],
)
def test_an_operators_own_working_memory_is_bounded_too(serve, model, too_large, count_for_three):
    server = serve("onnxruntime", "--threads=2", m=model)
    assert_names_the_limit(ask(server, too_large))
    assert answer(ask(server, [1, 2, 3])) == [count_for_three]


def test_a_large_mask_that_is_mostly_zeros_fits(serve):
    server = serve("onnxruntime", m=counting(MASK, MASK_SHAPE))
    assert answer(ask(server, np.arange(4000) == 7)) == [8000]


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
