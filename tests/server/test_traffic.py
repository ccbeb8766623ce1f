"""Leaving traffic, shutting down, and more requests than can be carried."""

import json
import os
import select
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import numpy as np
import toys
import tritonclient.grpc as triton
from toys import ENDLESS, count_to, request, scaler

from support.serving import Reply, replace

INFER = "/v2/models/m/infer"


def test_out_of_traffic_it_answers_but_sheds_connections(site):
    traffic = site.folder / "traffic"
    site.want("r1", scaler(2))
    server = site.serve(f"--traffic-file={traffic}", "--status-listen=127.0.0.1:0").serving("r1")
    connection, states = server.send(INFER, request()), []
    assert Reply.on(connection).headers["Connection"] is None
    channel = grpc.insecure_channel(server.address)
    channel.subscribe(states.append, try_to_connect=True)
    stub = triton.service_pb2_grpc.GRPCInferenceServiceStub(channel)
    assert stub.ServerReady(triton.service_pb2.ServerReadyRequest()).ready
    server.until(lambda: states[-1:] == [grpc.ChannelConnectivity.READY])

    replace(traffic, "off")
    server.until(lambda: not server.status["inTraffic"])
    connection.request("POST", INFER, json.dumps(request()))
    reply = Reply.on(connection)
    assert (reply.data, reply.headers["Connection"]) == ([2, 4, 6], "close")
    assert (server.ask("/v2/health/ready").status, server.ask("/readyz", status=True).status) == (503, 200)
    server.until(lambda: states[-1] == grpc.ChannelConnectivity.IDLE, "GOAWAY")
    assert not stub.ServerReady(triton.service_pb2.ServerReadyRequest()).ready
    channel.close()

    replace(traffic, "on")
    server.until(lambda: server.ask("/v2/health/ready").status == 200)
    assert server.infer("m", request()).headers["Connection"] is None


def test_the_two_ports_keep_to_their_own_routes(site):
    site.want("r1", scaler(2))
    server = site.serve("--status-listen=127.0.0.1:0").serving("r1")
    assert {server.ask(path).status for path in ["/status", "/metrics", "/readyz", "/peer"]} == {404}
    assert server.ask(INFER, request(), status=True).status == 404


def test_after_sigterm_it_is_unready_and_answers_through_the_drain(site):
    site.want("r1", scaler(2))
    server = site.serve("--drain=1h").serving("r1")
    server.process.terminate()
    server.until(lambda: server.ask("/readyz").status == 503)
    reply = server.infer("m", request())
    assert (reply.data, reply.headers["Connection"]) == ([2, 4, 6], "close")
    assert server.ask("/v2/health/ready").status == 503


def test_a_request_that_was_accepted_is_finished_before_the_exit(site):
    site.want("r1", scaler(2))
    server, body = site.serve().serving("r1"), json.dumps(request()).encode()
    connection = server.send(INFER, b"", {"Content-Length": len(body), "Expect": "100-continue"})
    assert select.select([connection.sock], [], [], 60)[0]
    server.process.terminate()

    def refuses_connections():
        try:
            server.ask("/livez")
        except ConnectionError:
            return True

    server.until(refuses_connections)
    connection.send(body)
    assert Reply.on(connection).data == [2, 4, 6]
    assert server.process.wait(60) == 0


def test_a_stuck_model_fills_only_its_own_queue_and_callers_who_leave_give_way(site):
    site.want_all({"m": toys.counter(), "fast": scaler(2)})
    server = site.serve("--threads=1", "--max-queue=3").serving()
    running = server.send(INFER, count_to(ENDLESS))
    server.until(lambda: server.metric("executions_total", model="m") == 1)
    waiting = [server.send(INFER, count_to(1)) for _ in range(3)]
    server.until(lambda: server.metric("queue_depth", model="m") == 3)

    assert server.infer("m", count_to(1)).status == 503
    assert server.infer("fast", request()).data == [2, 4, 6]
    assert server.ask("/v2/health/ready").status == 200

    for connection in waiting:
        connection.close()
    server.until(lambda: server.metric("requests_total", model="m", code=499) == 3)
    admitted = server.send(INFER, count_to(1))
    server.until(lambda: server.metric("queue_depth", model="m") == 1)
    assert server.metric("requests_total", model="m", protocol="rest", code=503) == 1
    del running, admitted


def test_requests_that_are_still_arriving_count_against_the_models_memory(site):
    site.want("r1", scaler(2))
    server = site.serve("--max-request-bytes=1000").serving("r1")
    arriving = []
    while server.infer("m", request()).status == 200:
        assert len(arriving) < 200
        arriving.append(server.send(INFER, b"{", {"Content-Length": 1000}))
    assert len(arriving) >= 2 and server.metric("requests_total", code=503) >= 1
    for connection in arriving:
        connection.close()
    server.until(lambda: server.infer("m", request()).status == 200)


def test_requests_whose_callers_left_do_not_pile_up_in_the_queue(site):
    site.want("r1", toys.counter())
    server = site.serve("--threads=1").serving("r1")
    with closing(server.send(INFER, count_to(ENDLESS))):
        server.until(lambda: server.metric("executions_total") == 1)
        with closing(server.send(INFER, count_to(1))), closing(server.send(INFER, count_to(1))):
            server.until(lambda: server.metric("queue_depth") == 2)
        server.until(lambda: server.metric("requests_total", code=499) == 2)
        with closing(server.send(INFER, count_to(1))):
            server.until(lambda: server.metric("queue_depth") == 1)


def test_answers_that_are_not_read_count_against_the_models_memory(site):
    site.want("r1", scaler(2))
    rows, bare = bytes(24_000_000), {"Inference-Header-Content-Length": 0}
    server = site.serve(f"--max-request-bytes={len(rows)}").serving("r1")
    unread = [server.send(INFER, rows, bare) for _ in range(2)]
    server.until(lambda: server.metric("requests_total", code=200) == 2)
    assert server.infer("m", request()).status == 503
    assert Reply.on(unread[0]).status == 200
    server.until(lambda: server.infer("m", request()).status == 200)


def in_bursts(server, model, bodies):
    """Sends the bodies so that the server finds many waiting together."""
    connections = [server.connect() for _ in range(12)]
    for start in range(0, len(bodies), len(connections)):
        burst = list(zip(connections, bodies[start:], strict=False))
        with server.paused():
            for connection, body in burst:
                connection.request("POST", f"/v2/models/{model}/infer", json.dumps(body).encode())
        yield from (Reply.on(connection) for connection, _ in burst)


def test_batched_callers_get_their_own_rows_and_their_own_failures(site):
    site.want_all({"lookup": toys.lookup(), "centerer": toys.centerer()})
    server = site.serve("--threads=1").serving()
    replies = in_bursts(server, "lookup", [request([x, x + 1], datatype="INT64") for x in range(240)])
    assert [reply.data for reply in replies] == [[10 * x, 10 * x + 10] for x in range(240)]
    assert server.metric("executions_total", model="lookup") < 240

    keys = [5000 if x % 7 == 0 else x for x in range(120)]
    replies = in_bursts(server, "lookup", [request([0, x], datatype="INT64") for x in keys])
    answers = [reply.data[1] if reply.status == 200 else reply.status for reply in replies]
    assert answers == [400 if x == 5000 else 10 * x for x in keys]

    replies = in_bursts(server, "centerer", [request([[x] * 3, [x + 2] * 3]) for x in range(120)])
    assert [reply.data for reply in replies] == [[-1] * 3 + [1] * 3] * 120
    assert server.metric("executions_total", model="centerer") == 120


def test_a_large_request_runs_in_parts_only_where_rows_are_independent(zoo):
    rows = np.arange(3 * 400_000, dtype=np.float32).reshape(-1, 3) % 7
    for model, runs, expected in [("double", 2, 2 * rows), ("centerer", 1, rows - 3)]:
        before = zoo.metric("executions_total", model=model)
        reply = zoo.infer(model, rows.tobytes(), {"Inference-Header-Content-Length": 0})
        np.testing.assert_allclose(
            np.frombuffer(reply.body[-rows.nbytes :], np.float32), expected.ravel(), atol=1e-3
        )
        assert zoo.metric("executions_total", model=model) - before == runs


def test_threads_follow_the_cores_that_are_allowed(site):
    site.want("r1", [])
    assert (
        '"threads":1,' in site.serve(prefix=["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]).log
    )


def test_many_threads_of_callers_each_get_their_own_answer(zoo):
    def call(number):
        rows = np.full((1 + number % 3, 3), number)
        return zoo.infer("double", request(rows.tolist())).data == (2 * rows).ravel().tolist()

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(call, range(200)))
