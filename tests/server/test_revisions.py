"""Following the config file: swaps, failures and restarts."""

import io
import json
import os
import subprocess
import threading

import numpy as np
import pytest
from toys import ENDLESS, count_to, counter, request, scaler

from support.serving import Reply, Server, replace


def factor(server) -> float:
    return server.infer("m", request()).data[0]


def with_check(site, model, x, y) -> dict:
    arrays = io.BytesIO()
    np.savez(arrays, **{"in/x": x, "out/y": y})
    return site.publish(model) | {"check": site.publish(arrays.getvalue(), ".npz")}


def test_one_model_is_served_under_its_files_name(tmp_path):
    (tmp_path / "defects.onnx").write_bytes(scaler(2).SerializeToString())
    with Server(tmp_path / "defects.onnx") as server:
        assert server.serving().infer("defects", request()).data == [2, 4, 6]


@pytest.mark.parametrize("content", [None, b"<html>Not found</html>"])
def test_one_model_that_cannot_be_loaded_ends_the_process(tmp_path, content):
    if content:
        (tmp_path / "m.onnx").write_bytes(content)
    command = [os.environ["MODELET"], "serve", tmp_path / "m.onnx", "--listen=127.0.0.1:0"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert ("HTML" if content else "m.onnx") in done.stderr.split("error: ")[1]


def test_a_config_without_models_waits(site):
    site.want("r0", [])
    server = site.serve("--identity=pod-1")
    status = server.until(lambda: server.status["baseRevision"] and server.status)
    assert (status["identity"], status["serving"], status["failure"]) == ("pod-1", None, None)
    assert [server.ask(path).status for path in ["/livez", "/readyz", "/v2/health/ready"]] == [200, 503, 503]
    assert server.infer("m", request()).status == 503
    site.want("r1", scaler(2))
    assert factor(server.serving("r1")) == 2


def test_swaps_fail_no_request_and_never_go_back(site):
    site.want("r1", scaler(1))
    server, seen, stop = site.serve().serving("r1"), [], threading.Event()

    def call():
        connection = server.connect()
        while not stop.wait(0.005):
            connection.request("POST", "/v2/models/m/infer", json.dumps(request()))
            reply = Reply.on(connection)
            seen.append(reply.data[0] if reply.status == 200 else -1)

    caller = threading.Thread(target=call, daemon=True)
    caller.start()
    for number in range(2, 6):
        site.want(f"r{number}", scaler(number))
        server.until(lambda number=number: number in seen)
    stop.set()
    caller.join()
    assert seen == sorted(seen) and seen[0] > 0
    assert server.metric("model_loads_total", model="m") == 5
    assert (
        server.metric("model_info")
        == server.metric("model_info", digest=site.publish(scaler(5))["sha256"])
        == 1
    )


def test_the_override_wins_while_it_is_not_blank(site):
    override = site.folder / "override"
    site.want("r1", scaler(1))
    server = site.serve(f"--config-override={override}").serving("r1")
    site.want("r2", scaler(2), override)
    assert (factor(server.serving("r2")), server.status["baseRevision"]) == (2, "r1")
    site.want("r3", scaler(3))
    server.until(lambda: server.status["baseRevision"] == "r3")
    assert factor(server) == 2
    replace(override, "")
    assert factor(server.serving("r3")) == 3


def test_each_failure_is_named_and_leaves_the_old_model_serving(site):
    site.want("good", scaler(2))
    server = site.serve().serving("good")
    rows = np.float32([[1, 2, 3]])
    cases = {
        "ModelNotFound": ({"uri": f"{site.url}/missing.onnx?sig=hunter2"}, "missing.onnx"),
        "DigestMismatch": (site.publish(scaler(3)) | {"sha256": "0" * 64}, "0000"),
        "InvalidModel": (site.publish(scaler(3).SerializeToString()[:-9]), ""),
        "CheckFailed": (with_check(site, scaler(3), rows, rows * 4), "y"),
        "InterfaceChanged": (site.publish(scaler(3, "renamed")), "input 'x' is gone"),
        "InvalidConfig": (site.publish(scaler(3)) | {"egnine": "tract"}, "egnine"),
    }
    for reason, (model, clue) in cases.items():
        site.want(reason, model, keepInterface=True, attempt=7)
        failure = server.failure(reason)
        assert (failure["reason"], failure["attempt"]) == (reason, 7)
        assert clue in failure["message"]
        assert "hunter2" not in failure["message"] + server.log
        assert (factor(server), server.status["serving"]["revision"]) == (2, "good")
        assert server.metric("model_load_failures_total", reason=reason) >= 1

    site.want("mended", with_check(site, scaler(3), rows, rows * 3), keepInterface=True)
    assert (factor(server.serving("mended")), server.status["failure"]) == (3, None)


def test_a_set_of_models_is_swapped_whole_or_not_at_all(site):
    site.want("r1", scaler(1))
    server = site.serve().serving("r1")
    site.want("r2", [{"name": "m"} | site.publish(scaler(2)), {"name": "other"} | site.publish(b"junk")])
    assert (server.failure("r2")["model"], factor(server)) == ("other", 1)


def test_a_passing_fault_is_retried_without_help(site):
    site.is_up = False
    site.want("r1", scaler(2))
    server = site.serve()
    assert server.failure("r1")["reason"] == "SourceUnavailable"
    site.is_up = True
    assert (factor(server.serving("r1")), server.status["failure"]) == (2, None)


def test_a_failure_after_unloading_first_brings_the_old_model_back(site):
    site.want("r1", scaler(2))
    server = site.serve().serving("r1")
    site.want("r2", with_check(site, counter(), 5, 6), unloadFirst=True)
    server.failure("r2")
    assert factor(server.serving("r1")) == 2
    assert server.metric("model_loads_total") == 3


def test_a_revision_that_ends_the_process_is_not_tried_again_unasked(site):
    site.want("r1", scaler(2))
    server = site.serve().serving("r1")
    never_loads = with_check(site, counter(), ENDLESS, ENDLESS)
    site.want("r2", never_loads)
    server.until(lambda: server.metric("model_loads_total") == 2)
    server.kill()

    for _ in range(2):
        server = site.serve()
        assert server.failure("r2")["reason"] == "Crashed"
        assert factor(server.serving("r1")) == 2
        server.kill()

    site.want("r2", never_loads, attempt=1)
    server = site.serve()
    server.until(lambda: server.metric("model_loads_total") == 2)
    assert server.status["failure"] is None


def test_a_shutdown_during_a_load_is_not_a_crash(site):
    site.want("r1", with_check(site, counter(), ENDLESS, ENDLESS))
    for _ in range(2):
        server = site.serve()
        server.until(lambda server=server: server.metric("model_loads_total") == 1)
        server.process.terminate()
        assert server.process.wait(60) == 0


def test_a_restart_serves_the_last_good_revision_with_the_source_down(site):
    site.want("r1", {"uri": site.publish(scaler(2))["uri"]})
    site.serve().serving("r1").kill()
    site.is_up = False
    site.want("r2", scaler(3))
    assert factor(site.serve().serving("r1")) == 2
    site.config.write_text(site.config.read_text()[:30])
    server = site.serve().serving("r1")
    assert server.until(lambda: server.status["failure"])["reason"] == "InvalidConfig"


def test_a_restart_with_another_local_file_never_serves_the_one_before(site):
    for number in [1, 2]:
        (site.folder / f"{number}.onnx").write_bytes(scaler(number).SerializeToString())
        site.want(f"r{number}", {"uri": f"{number}.onnx"})
        server = site.serve().serving(f"r{number}")
        assert server.metric("model_loads_total") == 1
        server.kill()


def test_a_cached_model_restarts_on_a_read_only_disk_and_transfers_nothing(site):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run(["sh", "-c", f"{' '.join(unshare)} true"]).returncode:
        pytest.skip("mounting a folder read-only needs a mount namespace")
    read_only = [*unshare, "sh", "-c", 'mount --bind -o ro "$0" "$0" && exec "$@"', site.cache]
    site.want("r1", with_check(site, counter(), 5, 5))
    site.serve().serving("r1").kill()
    site.downloads.clear()
    server = site.serve(prefix=read_only).serving("r1")
    assert (server.infer("m", count_to(3)).data, site.downloads) == ([3], [])
    site.want("r2", scaler(2))
    assert server.failure("r2")["reason"] == "DiskFailure"


def test_any_one_file_of_the_cache_may_be_cut_short(site):
    site.want("r1", scaler(2))
    site.serve().serving("r1").kill()
    files = [file for file in site.cache.rglob("*") if file.is_file()]
    assert any(file.name == "last-good.json" for file in files)
    for file in files:
        os.truncate(file, file.stat().st_size // 2)
        server = site.serve().serving("r1")
        assert factor(server) == 2
        server.kill()


def test_a_replica_fetches_from_the_one_that_it_is_introduced_to(site):
    peers = [site.folder / name for name in ["first", "second"]]
    replace(peers[0], json.dumps({"revision": "r1"}))
    site.want("r1", scaler(2))
    first = site.serve(f"--peers-file={peers[0]}", "--status-listen=127.0.0.1:0").serving("r1")
    site.is_up, site.cache = False, site.folder / "other-cache"
    second = site.serve(f"--peers-file={peers[1]}")
    replace(peers[0], json.dumps({"revision": "r1", "readers": [second.status["peerKey"]]}))
    source = {"address": f"127.0.0.1:{first.status_port}", "key": first.status["peerKey"]}
    replace(peers[1], json.dumps({"revision": "r1", "sources": [source]}))
    assert factor(second.serving("r1")) == 2
