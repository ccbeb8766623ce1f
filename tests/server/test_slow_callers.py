"""Callers who stall give up their connections and their memory to callers who do not."""

import http.client
import json
import resource
import select
import socket
import ssl
import struct
import time
from contextlib import closing

import grpc
import numpy as np
import pytest
import toys
import tritonclient.grpc as triton
from test_access import issue_certificate
from toys import ENDLESS, count_to, request, rows_input, scaler
from tritonclient.utils import InferenceServerException

from support.serving import Reply, replace, until

INFER = "/v2/models/m/infer"
SERVICE = "/inference.GRPCInferenceService/"
BARE = {"Inference-Header-Content-Length": 0}
# With 320 files the inference port holds 160 connections. The status port always holds 128.
FEW_FILES = ["prlimit", "--nofile=320"]
STALLED = 400
# Longer than any grace that the server gives an upload.
PAUSE = 1.5


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def http2_call(method: str, message: bytes, *, missing=0, ends=False, reads=True) -> bytes:
    """A gRPC call that may lack its last bytes or its end, or leave no window for its answer."""
    fields = {":method": "POST", ":scheme": "http", ":path": SERVICE + method, ":authority": "m"}
    fields["content-type"] = "application/grpc"
    block = b"".join(
        bytes([0, len(k)]) + k.encode() + bytes([len(v)]) + v.encode() for k, v in fields.items()
    )
    body = (struct.pack(">BI", 0, len(message)) + message)[: 5 + len(message) - missing]
    data = [frame(0, 0, 1, body[at : at + 16384]) for at in range(0, len(body), 16384)]
    settings = frame(4, 0, 0, b"" if reads else struct.pack(">HI", 4, 0))
    return b"".join([PREFACE, settings, frame(1, 4, 1, block), *data, frame(0, 1, 1) if ends else b""])


def grpc_request(rows: int) -> bytes:
    tensor = {"name": "x", "datatype": "FP32", "shape": [rows, 3]}
    message = triton.service_pb2.ModelInferRequest(
        model_name="m", inputs=[tensor], raw_input_contents=[bytes(12 * rows)]
    )
    return message.SerializeToString()


PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
STALLS = {
    "silence": b"",
    "half a header": f"POST {INFER} HTTP/1.1\r\nHost: m\r\nContent-".encode(),
    "half a body": f"POST {INFER} HTTP/1.1\r\nHost: m\r\nContent-Length: 100\r\n\r\n{{".encode(),
    "idle HTTP/1": b"GET /v2/health/live HTTP/1.1\r\nHost: m\r\n\r\n",
    "idle HTTP/2": PREFACE + frame(4, 0, 0),
    "half a gRPC message": http2_call("ModelInfer", grpc_request(1), missing=1),
    "an unread gRPC answer": http2_call("ModelInfer", grpc_request(1), ends=True, reads=False),
    "half a TLS hello": b"\x16\x03\x01\x02\x00\x01",
}


def stall(site, port: int, sent: bytes, count: int) -> list[socket.socket]:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))
    sockets = []
    for _ in range(count):
        sockets.append(site.stack.enter_context(socket.create_connection(("127.0.0.1", port), 60)))
        sockets[-1].sendall(sent)
    return sockets


def is_closed(connection: socket.socket) -> bool:
    connection.setblocking(False)
    try:
        while connection.recv(1 << 20):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True


def grpc_works(server) -> bool:
    with closing(triton.InferenceServerClient(server.address)) as client:
        try:
            return client.infer("m", [rows_input(triton, np.ones((1000, 3)))]).as_numpy("y").sum() == 6000
        except InferenceServerException as error:
            assert "UNAVAILABLE" in error.status()
            return False


@pytest.mark.parametrize("how", STALLS)
def test_stalled_connections_give_way_on_both_ports(site, how):
    site.want("r1", scaler(2))
    replace(site.folder / "peers", json.dumps({"revision": "r1"}))
    flags = ["--status-listen=127.0.0.1:0", f"--peers-file={site.folder / 'peers'}"]
    server = site.serve(*flags, prefix=FEW_FILES).serving("r1")
    stall(site, server.port, STALLS[how], STALLED)
    stall(site, server.status_port, STALLS[how], STALLED)
    assert server.ask("/livez", status=True).status == 200
    assert server.infer("m", request()).data == [2, 4, 6]


def test_a_full_port_of_half_sent_headers_loses_only_a_few(site):
    site.want("r1", scaler(2))
    server = site.serve("--status-listen=127.0.0.1:0").serving("r1")
    stalled = stall(site, server.port, STALLS["half a header"], 4096)
    assert server.infer("m", request()).data == [2, 4, 6]
    assert 0 < sum(map(is_closed, stalled)) <= 256


def test_unfinished_tls_handshakes_give_way_before_their_time_limit(site):
    issue_certificate(site.folder)
    site.want("r1", scaler(2))
    flags = [f"--tls-dir={site.folder}", "--status-listen=127.0.0.1:0"]
    trust = ssl.create_default_context(cafile=site.folder / "tls.crt")
    server = site.serve(*flags, tls=trust, prefix=FEW_FILES).serving("r1")
    # At 10 s for each 160, these would outlast the client's patience.
    stall(site, server.port, STALLS["half a TLS hello"], 1500)
    assert server.infer("m", request()).data == [2, 4, 6]


def test_a_caller_who_waits_for_the_model_keeps_its_connection(site):
    site.want("r1", toys.counter())
    server = site.serve("--threads=1", "--status-listen=127.0.0.1:0", prefix=FEW_FILES).serving("r1")
    running = server.send(INFER, count_to(ENDLESS))
    server.until(lambda: server.metric("executions_total") == 1)
    stall(site, server.port, STALLS["half a header"], STALLED)
    assert server.ask("/v2/health/live").status == 200
    assert not is_closed(running.sock)


def test_stalled_uploads_give_their_memory_to_a_live_request(site):
    site.want("r1", scaler(2))
    server = site.serve("--max-request-bytes=1200").serving("r1")
    stalled = [server.send(INFER, bytes(1199), BARE | {"Content-Length": 1200}) for _ in range(2)]
    time.sleep(PAUSE)

    def refused():
        assert server.infer("m", request()).status in {200, 503}
        return select.select([connection.sock for connection in stalled], [], [], 0)[0]

    [first] = server.until(refused, "a stalled upload to give way")
    evicted, spared = sorted(stalled, key=lambda connection: connection.sock is not first)
    reply = Reply.on(evicted)
    assert reply.status == 503 and "too slowly" in reply.json["error"]
    assert server.infer("m", request()).data == [2, 4, 6]
    spared.send(bytes(1))
    assert Reply.on(spared).status == 200


def test_a_slow_upload_is_left_alone_while_nobody_needs_its_room(site):
    site.want("r1", scaler(2))
    server, body = site.serve().serving("r1"), json.dumps(request()).encode()
    slow = server.send(INFER, body[:10], {"Content-Length": len(body)})
    for part in body[10:20], body[20:]:
        time.sleep(PAUSE)
        assert server.infer("m", request()).data == [2, 4, 6]
        slow.send(part)
    assert Reply.on(slow).data == [2, 4, 6]


@pytest.mark.parametrize(
    ("method", "how"),
    [
        ("ModelInfer", {"missing": 1}),
        ("ModelInfer", {}),
        ("ModelInfer", {"ends": True, "reads": False}),
        ("ModelStreamInfer", {"missing": 1}),
        ("ModelStreamInfer", {"reads": False}),
    ],
    ids=["half a message", "no end", "unread", "half a message in a stream", "unread in a stream"],
)
def test_stalled_grpc_calls_give_their_memory_to_a_live_one(site, method, how):
    site.want("r1", scaler(2))
    server = site.serve("--max-request-bytes=50000").serving("r1")
    call = http2_call(method, grpc_request(4000), **how)
    stall(site, server.port, call, 2)
    if "reads" in how:
        server.until(lambda: server.metric("requests_total", code=200) == 2)
    time.sleep(PAUSE)
    server.until(lambda: grpc_works(server), "room for a live call")


def test_unread_answers_give_their_memory_to_a_live_request(site):
    site.want("r1", scaler(2))
    rows = bytes(24_000_000)
    server = site.serve(f"--max-request-bytes={len(rows)}").serving("r1")
    unread = [server.send(INFER, rows, BARE) for _ in range(2)]
    server.until(lambda: server.metric("requests_total", code=200) == 2)
    # After a minute, TCP itself would give up on the readers.
    until(lambda: server.infer("m", request()).status == 200, "room for a live request", timeout=45)

    def is_whole(connection):
        try:
            return len(Reply.on(connection).body) > len(rows)
        except (http.client.IncompleteRead, ConnectionError):
            return False

    assert sorted(map(is_whole, unread)) == [False, True]


def test_refused_stream_messages_are_counted(site):
    site.want("r1", scaler(2))
    server = site.serve("--max-request-bytes=1000").serving("r1")
    with grpc.insecure_channel(server.address) as channel:
        call = channel.stream_stream(SERVICE + "ModelStreamInfer")
        answers = call(iter([grpc_request(1), b"\xff", grpc_request(100)]))
        errors = [
            triton.service_pb2.ModelStreamInferResponse.FromString(next(answers)).error_message for _ in "ab"
        ]
        assert [bool(error) for error in errors] == [False, True]
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            next(answers)
    counts = {code: server.metric("requests_total", protocol="grpc", code=code) for code in [200, 400, 413]}
    assert counts == {200: 1, 400: 1, 413: 1}
