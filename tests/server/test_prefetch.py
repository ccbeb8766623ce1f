"""A later revision is downloaded ahead of its turn, and nothing else changes."""

import json
import socket

from callers import version

from lab.models import adder, check
from support.serving import replace

POD = ["--remote-only", "--identity=pod-1"]


def later(entry) -> dict:
    return {"revision": "later", "models": [{"name": "m"} | entry]}


def prefetched(server) -> dict:
    return server.until(lambda: server.status.get("prefetched"), "the prefetch to end")


def test_a_prefetched_revision_outlasts_other_downloads_and_needs_no_source(site):
    model, its_check = site.publish(adder(9)), site.publish(check(9), ".npz")
    prefetch = later({"uri": model["uri"], "check": {"uri": its_check["uri"]}})
    site.want("r1", adder(1), prefetch=prefetch)
    server = site.serve(*POD).serving("r1")
    [found] = prefetched(server)["models"]
    assert (found["digest"], found["checkDigest"]) == (model["sha256"], its_check["sha256"])
    assert (version(server), server.metric("model_loads_total")) == (1, 1)

    # A pod evicts what it does not need whenever it downloads.
    for number in [2, 3]:
        site.want(f"r{number}", adder(number), prefetch=prefetch)
        server.serving(f"r{number}")
    site.is_up = False
    site.want("later", model | {"check": its_check})
    assert version(server.serving("later")) == 9
    server.until(lambda: "prefetched" not in server.status)


def test_a_failure_is_reported_apart_and_retried(site):
    model = site.publish(adder(9))
    hidden = site.files.copy()
    site.files.clear()
    site.want("r1", adder(1), prefetch=later(model))
    server = site.serve().serving("r1")
    assert prefetched(server)["failure"]["reason"] == "ModelNotFound"
    assert (server.status["failure"], server.status["progress"]) == (None, None)
    site.files |= hidden
    assert server.until(lambda: prefetched(server)["models"])[0]["digest"] == model["sha256"]


def test_a_download_that_never_ends_shows_no_progress_and_delays_no_config(site):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        prefetch = later({"uri": f"http://127.0.0.1:{silent.getsockname()[1]}/m.onnx"})
        site.want("r1", adder(1), prefetch=prefetch)
        server = site.serve().serving("r1")
        with silent.accept()[0]:
            assert server.status["progress"] is None
            site.want("r2", adder(2), prefetch=prefetch)
            assert "prefetched" not in server.serving("r2").status


def test_a_pinned_prefetch_comes_from_a_replica_that_has_only_prefetched_it(site):
    peers = [site.folder / name for name in ["first", "second"]]
    replace(peers[0], json.dumps({"revision": "later"}))
    model = site.publish(adder(9))
    site.want("", adder(1), prefetch=later(model))
    first = site.serve(f"--peers-file={peers[0]}", "--status-listen=127.0.0.1:0")
    assert prefetched(first)["failure"] is None

    site.files.pop(model["uri"].removeprefix(site.url))
    site.cache = site.folder / "other-cache"
    second = site.serve(f"--peers-file={peers[1]}")
    replace(peers[0], json.dumps({"revision": "later", "readers": [second.status["peerKey"]]}))
    source = {"address": f"127.0.0.1:{first.status_port}", "key": first.status["peerKey"]}
    replace(peers[1], json.dumps({"revision": "later", "sources": [source]}))
    assert second.until(lambda: prefetched(second)["models"])[0]["digest"] == model["sha256"]
