"""What keeps a new revision from failing the old one's callers, and the way back to the old one."""

import hashlib
import io
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node as node
from toys import ENDLESS, count_to, counter, lookup, request, scaler

from support.graphs import build, declared, floats

POD = ["--remote-only", "--identity=pod-1"]


def check(site, x, y) -> dict:
    arrays = io.BytesIO()
    np.savez(arrays, **{"in/x": x, "out/y": y})
    return {"check": site.publish(arrays.getvalue(), ".npz")}


def served(server, name="m") -> dict:
    return next(model for model in server.status["serving"]["models"] if model["name"] == name)


def entries(site, **factors) -> list:
    return [{"name": name} | site.publish(scaler(factor)) for name, factor in factors.items()]


def picker(*shape, kind=np.float32):
    """y = table[x], for a table of one element. So it answers zeros, and fails on the ones of a warm-up."""
    nodes = [node("Cast", ["x"], ["at"], to=7), node("Gather", ["table", "at"], ["y"])]
    return build(nodes, [declared("x", kind(0), shape)], [floats("y", *shape)], {"table": np.float32([7])})


def test_a_pod_without_a_journal_is_held_to_the_baseline_in_its_config(site):
    site.want("r1", scaler(2))
    first = site.serve().serving("r1")
    baselines = {"m": served(first)["baseline"]}
    first.kill()
    shutil.rmtree(site.cache)

    site.want("r2", scaler(3, "renamed"), keepInterface=True, baselines=baselines)
    server = site.serve()
    failure = server.failure("r2")
    assert (failure["reason"], server.status["serving"]) == ("InterfaceChanged", None)
    assert "input 'x' is gone" in failure["message"]

    site.want("r3", scaler(3, "renamed"), baselines=baselines)
    server.serving("r3")
    # Neither the journal nor the model being loaded already outweighs the config.
    site.want("r4", scaler(3, "renamed"), keepInterface=True, baselines=baselines)
    assert server.failure("r4")["reason"] == "InterfaceChanged"
    site.want("r5", scaler(4), keepInterface=True, baselines=baselines)
    server.serving("r5")


def test_only_an_admitted_inference_counts_as_a_call_and_it_outlasts_swaps_but_not_restarts(site):
    (site.folder / "token").write_text("secret")
    token = {"Authorization": "Bearer secret"}
    site.want("r1", entries(site, m=1, other=1))
    server = site.serve(f"--token-file={site.folder / 'token'}").serving("r1")
    assert [server.ask(f"/v2/models/m{path}", headers=token).status for path in ["", "/ready"]] == [200, 200]
    assert server.infer("m", request()).status == 401
    assert not served(server).get("recentlyCalled")

    assert server.infer("m", request(), token).status == 200
    site.want("r2", entries(site, m=2, other=2), unloadFirst=True, probation="0s")
    server.serving("r2")
    assert (served(server)["recentlyCalled"], served(server, "other").get("recentlyCalled")) == (True, None)
    server.kill()
    assert not served(site.serve().serving("r2")).get("recentlyCalled")


@pytest.mark.parametrize("unload_first", [False, True])
def test_a_model_that_is_being_called_cannot_be_dropped_or_renamed_but_an_idle_one_can(site, unload_first):
    site.want("r1", entries(site, m=1, idle=1))
    server = site.serve().serving("r1")
    assert server.infer("m", request()).status == 200
    for revision, models in [("dropped", entries(site, idle=2)), ("renamed", entries(site, n=1, idle=1))]:
        site.want(revision, models, keepInterface=True, unloadFirst=unload_first)
        failure = server.failure(revision)
        assert (failure["reason"], failure["model"]) == ("ModelInUse", "m")
        assert server.infer("m", request()).status == 200
    assert server.metric("model_loads_total") == 2

    site.want("r2", entries(site, m=2), keepInterface=True)
    server.serving("r2")
    site.want("r3", entries(site, n=2))
    assert server.serving("r3").infer("m", request()).status == 404


def test_a_refused_drop_goes_through_once_the_callers_have_gone(site):
    site.want("r1", entries(site, m=1))
    server = site.serve("--model-idle=5s").serving("r1")
    server.infer("m", request())
    site.want("r2", entries(site, n=1), keepInterface=True)
    failure = server.until(lambda: server.infer("m", request()).data and server.status["failure"])
    assert failure["reason"] == "ModelInUse"
    assert server.serving("r2").status["failure"] is None


@pytest.mark.parametrize("engine", ["auto", "onnxruntime"])
def test_a_model_of_float_rows_must_answer_its_warm_up_or_a_check(site, engine):
    model = site.publish(picker(None, 2)) | {"engine": engine}
    site.want("r1", model)
    server = site.serve()
    failure = server.failure("r1")
    assert (failure["reason"], server.status["serving"]) == ("InvalidModel", None)
    assert "warm-up" in failure["message"] and "`check`" in failure["message"]

    site.want("r2", model | check(site, np.float32([[0, 0]]), np.float32([[7, 7]])))
    server.serving("r2")
    # The next pod would refuse it without the check, so this one must too.
    site.want("r3", model)
    assert server.failure("r3")["reason"] == "InvalidModel"


@pytest.mark.parametrize("model", [picker(None, None), picker(None), picker(None, 2, kind=np.int64)])
def test_a_first_model_is_forgiven_a_warm_up_whose_inputs_were_a_guess(site, model):
    site.want("r1", model)
    assert not served(site.serve().serving("r1"))["baseline"].get("answeredWarmUp")


@pytest.mark.parametrize("source", ["journal", "config"])
def test_a_model_must_answer_the_warm_up_that_its_predecessor_answered(site, source):
    site.want("r1", lookup())
    server, settings = site.serve().serving("r1"), {}
    if source == "config":
        settings = {"baselines": {"m": served(server)["baseline"]}}
        server.kill()
        shutil.rmtree(site.cache)
    site.want("r2", picker(None, kind=np.int64), **settings)
    if source == "config":
        server = site.serve()
    failure = server.failure("r2")
    assert failure["reason"] == "InvalidModel" and "the model before it answered" in failure["message"]

    site.want("r3", picker(None, kind=np.int32), **settings)
    server.serving("r3")


def test_going_back_to_a_model_that_never_answered_its_warm_up_is_allowed(site):
    site.want("r1", picker(None, kind=np.int64))
    server = site.serve().serving("r1")
    site.want("r2", lookup())
    assert served(server.serving("r2"))["baseline"]["answeredWarmUp"]
    site.want("r1", picker(None, kind=np.int64))
    server.serving("r1")


def test_a_loop_is_not_refused_for_skipping_its_warm_up(site):
    site.want("r1", build([node("Identity", ["x"], ["y"])], [declared("x", 0)], [declared("y", 0)]))
    server = site.serve().serving("r1")
    assert served(server)["baseline"]["answeredWarmUp"]
    site.want("r2", counter(), keepInterface=True)
    assert server.serving("r2").infer("m", count_to(3)).data == [3]


@pytest.mark.parametrize("source", ["down", "changed"])
def test_the_previous_revision_returns_from_the_cache_after_a_restart(site, source):
    rows = np.float32([[1, 2, 3]])
    previous = site.publish(scaler(1)) | check(site, rows, rows)
    site.want("r1", previous)
    server = site.serve(*POD).serving("r1")
    site.want("r2", scaler(2), probation="0s")
    server.serving("r2").kill()

    server = site.serve(*POD).serving("r2")
    # A pod evicts what it does not need whenever it downloads.
    site.want("broken", site.publish(scaler(3)) | check(site, rows, rows * 9))
    assert server.failure("broken")["reason"] == "CheckFailed"
    site.is_up = source != "down"
    site.files = dict.fromkeys(site.files, scaler(9).SerializeToString())
    site.want("r1", previous)
    assert server.serving("r1").infer("m", request()).data == [1, 2, 3]


def running_threads(server) -> int:
    threads = Path(f"/proc/{server.process.pid}/task").glob("*/stat")
    with suppress(FileNotFoundError, ProcessLookupError):
        return sum(thread.read_text().rpartition(") ")[2].startswith("R") for thread in threads)
    return running_threads(server)


@pytest.mark.parametrize("is_serving_it", [False, True])
def test_an_endless_check_is_stopped_by_the_next_config_and_spares_the_serving_model(site, is_serving_it):
    first = site.publish(counter() if is_serving_it else scaler(1))
    site.want("r1", first)
    server = site.serve().serving("r1")
    endless = site.publish(counter()) | check(site, ENDLESS, ENDLESS)
    site.want("r2", endless)
    server.until(lambda: any(site.cache.glob("state/*/attempt")), "the load to begin")
    server.until(lambda: server.metric("model_loads_total") == (1 if is_serving_it else 2), "the load to end")
    server.until(lambda: all(running_threads(server) for _ in range(200)), "the check to run")
    assert server.status["progress"]["revision"] == "r2"

    site.want("r3", first)
    server.serving("r3").until(lambda: running_threads(server) == 0, "the check to stop")
    assert "stopping the check" in server.log
    assert server.infer("m", count_to(3) if is_serving_it else request()).status == 200


def test_progress_counts_the_bytes_of_all_of_a_revisions_models(site):
    endless = {"name": "b"} | site.publish(counter()) | check(site, ENDLESS, ENDLESS)
    site.want("r1", [*entries(site, a=1), endless])
    server = site.serve()
    server.until(lambda: server.metric("model_loads_total") == 2)
    size = sum(map(len, site.files.values()))
    assert server.status["progress"] == {
        "revision": "r1",
        "model": "b",
        "fetchedBytes": size,
        "totalBytes": size,
    }


def test_a_config_for_a_later_image_is_refused_whole(site):
    site.want("r1", scaler(1))
    server = site.serve(*POD).serving("r1")
    later = server.status["contractVersion"] + 1
    for revision, extra in [("r2", {}), ("r3", {"engine": "a-later-one", "task": "later"})]:
        site.want(revision, site.publish(scaler(2)) | extra, minContractVersion=later, attempt=4)
        failure = server.failure(revision)
        assert (failure["reason"], failure["attempt"]) == ("ImageTooOld", 4)
        assert server.infer("m", request()).data == [1, 2, 3]


@pytest.mark.parametrize(("flags", "settings"), [(POD, {}), ([], {"minContractVersion": 1})])
def test_later_keys_are_skipped_in_a_config_that_a_program_wrote(site, flags, settings):
    site.want("r1", site.publish(scaler(2)) | {"later": [1]}, later={"a": 1}, **settings)
    assert site.serve(*flags).serving("r1").infer("m", request()).data == [2, 4, 6]


def test_a_typo_in_a_users_config_is_named(site):
    site.want("r1", scaler(2), keepInterfase=True)
    failure = site.serve("--remote-only").failure("r1")
    assert failure["reason"] == "InvalidConfig" and "`keepInterfase`" in failure["message"]


def test_a_journal_with_later_keys_opens_unless_it_needs_a_later_image(site):
    site.want("r1", scaler(2))
    site.serve().serving("r1").kill()
    file = next(site.cache.rglob("last-good.json"))
    journal = json.loads(file.read_text())
    [recorded] = journal["models"]
    for part in [journal, journal["config"], *journal["config"]["models"], recorded, recorded["report"]]:
        part["later"] = 1
    file.write_text(json.dumps(journal))
    site.config.write_text("{")
    site.serve().serving("r1").kill()

    journal["config"]["minContractVersion"] = 1000
    file.write_text(json.dumps(journal))
    server = site.serve()
    assert (server.failure("")["reason"], server.status["serving"]) == ("InvalidConfig", None)


def test_what_the_first_release_stored_serves_with_no_download(site, pytestconfig):
    released = pytestconfig.rootpath / "tests/released/server"

    def read(file) -> str:
        return re.sub(r"http://127\.0\.0\.1:\d+", site.url, file.read_text())

    shutil.copytree(released / "cache", site.cache)
    site.config.write_text(read(released / "config.yaml"))
    # A journal's folder is named after the path of its config file.
    [folder] = (site.cache / "state").iterdir()
    journal = folder.rename(folder.with_name(hashlib.sha256(bytes(site.config)).hexdigest()[:16]))
    last_good = read(journal / "last-good.json")
    (journal / "last-good.json").write_text(last_good)

    server = site.serve().serving("released")
    assert (server.infer("m", request()).data, site.downloads) == ([2, 4, 6], [])
    assert json.loads(last_good)["models"][0]["report"].items() <= served(server).items()
    server.kill()

    # Now only the journal can name that revision, and say what its callers rely on.
    (journal / "last-good.json").write_text(last_good)
    site.want("r2", scaler(3, "renamed"), keepInterface=True)
    assert site.serve().serving("released").failure("r2")["reason"] == "InterfaceChanged"
