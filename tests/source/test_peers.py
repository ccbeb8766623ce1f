"""Replicas fetching from each other. The tests play the operator, which introduces them."""

import socket
import ssl
import threading
from contextlib import suppress

import pytest

from lab import eventually, models
from source.samples import LARGE, SAVED_MODEL, SMALL, SPLIT, sha256, tar
from source.web import flipped
from support import texts
from support.registry import free_port


def key(pod):
    return pod.server.status["peerKey"]


def peer(pod, address=None):
    return {"address": address or f"127.0.0.1:{pod.server.status_port}", "key": key(pod)}


class Wire:
    """Relays to a pod's status port and records what crosses. It cuts its first answers at `cuts`."""

    def __init__(self, pod, cuts=()):
        self.questions, self.answers, self._cuts = [], [], list(cuts)
        self._port = pod.server.status_port
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self.listener.accept()[0]:
                far = socket.create_connection(("127.0.0.1", self._port))
                cut = self._cuts.pop(0) if self._cuts else None
                for ends in (near, far, self.questions, None), (far, near, self.answers, cut):
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    @staticmethod
    def _relay(source, sink, records, cut):
        records.append(record := bytearray())
        with suppress(OSError):
            while (cut is None or len(record) < cut) and (chunk := source.recv(65536)):
                record += chunk
                sink.sendall(chunk)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def first(new_pod):
    pod = new_pod().start_with_peers()
    pod.introduce(revision="r1")
    return pod


@pytest.fixture
def second(new_pod):
    return new_pod().start_with_peers()


def test_a_replica_gets_the_model_and_its_check_with_the_source_off(web, first, second):
    web.files = SPLIT | {"check.npz": models.check(4)}
    url = web.url("model.onnx")
    served = first.want(url, check={"path": "check.npz"}).served()
    web.off()
    # As in a cluster, the config comes first, and the source hears of its reader last.
    second.want(url, sha256=served["digest"], check={"path": "check.npz", "sha256": served["checkDigest"]})
    eventually(lambda: second.server.status["progress"], "the fetch to begin")
    wire = Wire(first)
    second.introduce(revision="r1", sources=[peer(first, wire.address)])
    eventually(lambda: len(wire.answers) > 1, "a refusal, and another try")
    first.introduce(readers=[key(second)])
    assert (second.served(), second.version()) == (served, 4)


def test_a_saved_model_s_folder_crosses_whole(web, first, second):
    url, digest = web.put("m.tar", tar(SAVED_MODEL)), sha256(SAVED_MODEL)
    first.introduce(readers=[key(second)])
    second.introduce(revision="r1", sources=[peer(first)])
    first.want(url)
    eventually(lambda: first.entries() == {digest}, "the first download")
    web.off()
    second.want(url, sha256=digest)
    eventually(lambda: second.entries() == {digest}, "the copy")


def test_a_cut_transfer_resumes_and_the_wire_shows_nothing(web, first, second):
    first.want(web.put("m.onnx", LARGE)).served()
    wire = Wire(first, cuts=[None, 1_000_000, 1_000_000])
    first.introduce(readers=[key(second)])
    second.introduce(revision="r1", sources=[peer(first, wire.address)])
    assert second.want(web.url("m.onnx"), sha256=sha256(LARGE)).served()["digest"] == sha256(LARGE)
    assert len(web.requests) == 1

    crossed = b"".join(wire.questions + wire.answers)
    assert len(wire.answers) == 4 and len(LARGE) < len(crossed) < 1.2 * len(LARGE)
    assert not any(clear in crossed for clear in [b"Gather", bytes(32), b"m.onnx", sha256(LARGE).encode()])

    # Playing a recorded connection again gains an onlooker only the start of a handshake.
    with socket.create_connection(("127.0.0.1", first.server.status_port), 60) as onlooker:
        onlooker.sendall(wire.questions[1])
        onlooker.shutdown(socket.SHUT_WR)
        replayed = onlooker.makefile("rb").read()
    assert replayed.startswith(b"\x16\x03") and len(replayed) < 4096


def test_a_client_without_a_key_gets_nothing_in_tls_or_in_plain_http(first):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with (
        socket.create_connection(("127.0.0.1", first.server.status_port), 60) as stranger,
        pytest.raises(ssl.SSLError, match="ALERT"),
    ):
        context.wrap_socket(stranger).recv(1)
    assert first.server.ask("/peer", b"", status=True).status == 404


def test_a_peer_with_another_key_or_without_tls_gives_way_to_the_source(web, first, second, pod):
    url = web.put("m.onnx", SMALL)
    first.want(url).served()
    first.introduce(readers=[key(second)])
    without_tls = peer(first, f"127.0.0.1:{pod.start().server.status_port}")
    second.introduce(revision="r1", sources=[peer(first) | {"key": key(second)}, without_tls])
    assert second.want(url, sha256=sha256(SMALL)).served()["digest"] == sha256(SMALL)
    assert "does not have the key" in second.server.log and "does not answer in TLS" in second.server.log
    assert len(web.gets()) == 2


def test_a_model_that_a_peer_only_keeps_is_fetched_past_a_peer_that_lacks_it(web, first, second, new_pod):
    web.files = SPLIT | {"check.npz": models.check(4)}
    url = web.url("model.onnx")
    previous = first.want(url, check={"path": "check.npz"}).served()
    first.want(web.put("next.onnx", SMALL)).served()
    web.off()
    lacking = new_pod().start_with_peers()
    for pod in first, lacking:
        pod.introduce(readers=[key(second)])
    wire = Wire(lacking)
    second.introduce(revision="r1", sources=[peer(lacking, wire.address), peer(first)])
    second.want(
        url, sha256=previous["digest"], check={"path": "check.npz", "sha256": previous["checkDigest"]}
    )
    assert (second.served(), second.version()) == (previous, 4)
    assert "does not hold this digest" in second.server.log
    assert len(wire.questions) == 2, "once for the model and once for its check"


def test_a_replica_that_was_not_introduced_gets_nothing(web, first, second):
    first.want(web.put("m.onnx", LARGE)).served()
    web.files.clear()
    first.introduce(readers=[key(first)])
    second.introduce(revision="r1", sources=[peer(first)])
    assert second.want(web.url("m.onnx"), sha256=sha256(LARGE)).failure().startswith("ModelNotFound")
    assert "does not list this replica" in second.server.log and second.entries() == set()


def test_a_dead_or_damaged_replica_gives_way_to_the_source(web, first, second):
    first.want(web.put("m.onnx", LARGE)).served()
    [file] = first.cache.glob("entries/*/files/*")
    file.write_bytes(flipped(LARGE, 1_000_000))
    first.introduce(readers=[key(second)])
    second.introduce(revision="r1", sources=[peer(first, f"127.0.0.1:{free_port()}"), peer(first)])
    assert second.want(web.url("m.onnx"), sha256=sha256(LARGE)).served()["digest"] == sha256(LARGE)
    assert "expected sha256" in second.server.log and len(web.requests) == 2


def test_a_task_s_files_and_labels_cross_with_the_source_off(web, first, second):
    files = texts.write_model(first.folder / "files", "text-classification")
    web.files = {file.name: file.read_bytes() for file in files.iterdir()} | {"onnx/labels.txt": b"a\nb\nc\n"}
    url, task = web.put("onnx/model.onnx", web.files.pop("model.onnx")), "text-classification"
    served = first.want(url, task=task, engine="auto", labels={"path": "labels.txt"}).served()
    web.off()
    first.introduce(readers=[key(second)])
    second.introduce(revision="r1", sources=[peer(first)])
    labels = {"path": "labels.txt", "sha256": served["labelsDigest"]}
    assert (
        second.want(url, task=task, engine="auto", sha256=served["digest"], labels=labels).served() == served
    )
    assert texts.ask(second.server, "m", ["hello"]) == texts.ask(first.server, "m", ["hello"])
