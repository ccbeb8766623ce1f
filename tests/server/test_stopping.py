"""A run ends when nobody waits for it any more, and an idle sequence when it expires."""

import json
from contextlib import closing

import numpy as np
import pytest
import toys
import tritonclient.grpc
from onnx.helper import make_node as node
from toys import ENDLESS, count_to, make_input, request, scaler
from tritonclient.utils import InferenceServerException

from support.graphs import ENGINES, build, declared, floats
from support.serving import Reply

INFER = "/v2/models/m/infer"


def multiplier():
    """Squares a matrix of n by n, 300 times over, for n inputs. It has no loop, so tract can run it."""
    nodes = [node("Transpose", ["x"], ["across"]), node("MatMul", ["x", "across"], ["m0"])]
    nodes += [node("MatMul", [f"m{index}"] * 2, [f"m{index + 1}"]) for index in range(300)]
    nodes += [node("MatMul", ["m300", "x"], ["y"])]
    return build(nodes, [floats("x", None, 1)], [floats("y", None, 1)])


def one_long_operator():
    """Compares each of x boxes with every other, in one operator."""
    nodes = [
        node("Concat", ["one", "x", "four"], ["boxes_shape"], axis=0),
        node("Concat", ["one", "one", "x"], ["scores_shape"], axis=0),
        node("ConstantOfShape", ["boxes_shape"], ["boxes"]),
        node("ConstantOfShape", ["scores_shape"], ["scores"]),
        node("NonMaxSuppression", ["boxes", "scores", "x"], ["y"]),
    ]
    return build(nodes, [declared("x", 0, [1])], [declared("y", 0, [None, 3])], {"one": [1], "four": [4]})


def stateful_counter():
    """Like the counter, but each step of a sequence goes on from the last."""
    model = toys.counter()
    model.graph.input.append(declared("zero", 0))
    model.graph.node.append(node("Identity", ["y"], ["next"]))
    model.graph.output.append(declared("next", 0))
    model.metadata_props.add(key="modelet.state", value=json.dumps([{"input": "zero", "output": "next"}]))
    return model


def given(body, **parameters):
    return body | {"parameters": parameters}


def begin(server, body):
    """Sends a request, and returns its connection once the engine has it."""
    before = server.metric("executions_total")
    connection = server.send(INFER, body)
    server.until(lambda: server.metric("executions_total") > before)
    return connection


@pytest.fixture
def counter(site):
    site.want("r1", toys.counter())
    return site.serve("--threads=1").serving("r1")


def test_a_loop_stops_when_its_caller_leaves(counter):
    begin(counter, count_to(ENDLESS)).close()
    assert counter.infer("m", count_to(3)).data == [3]
    assert counter.metric("engine_errors_total") == 0


@pytest.mark.parametrize("engine", ENGINES)
def test_a_long_graph_stops_between_two_operators(site, engine):
    site.want("r1", site.publish(multiplier()) | {"engine": engine})
    server = site.serve("--threads=1").serving("r1")
    begin(server, request([[0]] * 3000)).close()
    assert server.infer("m", request([[1]])).data == [1]


def test_a_run_stops_when_its_timeout_passes(counter):
    reply = counter.infer("m", given(count_to(ENDLESS), timeout=2_000_000))
    assert reply.status == 504 and "within 2s" in reply.json["error"]
    assert counter.infer("m", count_to(3)).data == [3]
    assert counter.metric("timeouts_total", stage="run") == 1


def test_grpc_runs_stop_at_either_kind_of_deadline(counter):
    def inputs(steps):
        return [make_input(tritonclient.grpc, "x", np.array(steps))]

    with tritonclient.grpc.InferenceServerClient(counter.address) as client:
        for deadline in [{"timeout": 2_000_000}, {"client_timeout": 2}]:
            with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
                client.infer("m", inputs(ENDLESS), **deadline)
            assert client.infer("m", inputs(3), client_timeout=60).as_numpy("y") == 3


def test_a_queued_timeout_fires_while_the_model_is_busy(counter):
    with closing(begin(counter, count_to(ENDLESS))):
        assert counter.infer("m", given(count_to(1), timeout=50_000)).status == 503
        assert (counter.metric("timeouts_total", stage="queue"), counter.metric("queue_depth")) == (1, 0)


def test_the_default_timeout_bounds_requests_but_not_checks(site, tmp_path):
    steps = 300_000
    np.savez(tmp_path / "check.npz", **{"in/x": steps, "out/y": steps})
    check = site.publish((tmp_path / "check.npz").read_bytes(), ".npz")
    site.want("r1", site.publish(toys.counter()) | {"check": check})
    server = site.serve("--request-timeout=20ms").serving("r1")
    server.until(lambda: server.infer("m", count_to(ENDLESS)).status == 504)
    assert server.infer("m", given(count_to(steps), timeout=60_000_000)).data == [steps]


def test_a_timeout_ends_a_sequence_only_if_its_step_had_begun(site):
    site.want("r1", stateful_counter())
    server = site.serve("--threads=1").serving("r1")

    def step(steps, **parameters):
        return server.infer("m", given(count_to(steps), sequence_id=7, **parameters))

    assert step(2, sequence_start=True).data == [2]
    with closing(begin(server, count_to(ENDLESS))):
        assert step(5, timeout=50_000).status == 503
    assert step(3).data == [5]
    assert step(ENDLESS, timeout=2_000_000).status == 504
    assert step(1).status == 400


def test_callers_who_leave_fail_nobody_who_was_batched_with_them(site):
    site.want("r1", toys.lookup())
    server = site.serve("--threads=1").serving("r1")
    for _ in range(30):
        with server.paused():
            connections = [server.send(INFER, request([x], datatype="INT64")) for x in range(12)]
            for connection in connections[::3]:
                connection.close()
        for x, connection in enumerate(connections):
            with closing(connection):
                assert x % 3 == 0 or Reply.on(connection).data == [10 * x]
    assert server.metric("executions_total") < server.metric("requests_total", code=200)


def test_a_retired_model_stops_its_endless_run_and_answers_the_request_behind_it(site, counter):
    with closing(begin(counter, count_to(ENDLESS))) as endless:
        with closing(counter.send(INFER, count_to(3))) as queued:
            counter.until(lambda: counter.metric("queue_depth") == 1)
            successor = toys.counter()
            successor.doc_string = "other bytes"
            site.want("r2", successor)
            assert counter.serving("r2").infer("m", count_to(2)).data == [2]
            assert Reply.on(queued).data == [3]
        reply = Reply.on(endless)
        assert reply.status == 503 and "replaced" in reply.json["error"]


def test_a_run_that_cannot_be_stopped_fails_liveness(site):
    site.want("r1", site.publish(one_long_operator()) | {"engine": "onnxruntime"})
    server = site.serve("--threads=1").serving("r1")
    assert server.ask("/livez").status == 200
    assert server.infer("m", given(request([1 << 20], datatype="INT64"), timeout=5_000_000)).status == 504
    server.until(lambda: server.ask("/livez").status == 503)
    assert server.ask("/v2/health/live").status == 503
    with tritonclient.grpc.InferenceServerClient(server.address) as client:
        assert not client.is_server_live()


def test_expired_sequences_are_freed_though_the_table_has_room(site):
    site.want_all({"m": toys.accumulator(), "other": scaler(2)})
    server = site.serve("--sequence-idle=3s").serving()

    def start_and_see_it_held():
        assert server.infer("m", given(request([1]), sequence_id=1, sequence_start=True)).data == [101]
        return server.metric("open_sequences") == 1

    server.until(start_and_see_it_held)
    server.until(lambda: server.metric("open_sequences") == 0)
