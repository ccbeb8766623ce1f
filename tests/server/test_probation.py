"""A new revision that fails live requests is rolled back, unless the previous one would fail them too."""

import json
import random
import signal

import pytest
from callers import Caller, served, version
from toys import request

from lab import faulty
from lab.faulty import LARGE
from lab.models import adder

POD = ["--remote-only", "--identity=pod-1"]


def swapped_to(site, model, *flags, **settings):
    site.want("r1", adder(1))
    server = site.serve(*flags).serving("r1")
    assert version(server) == 1
    site.want("r2", model, **settings)
    return server.serving("r2")


def reviewed(server, outcome, count=1):
    server.until(lambda: server.metric("probation_reviews_total", outcome=outcome) >= count, outcome)


def rewritten(site, server, model, **settings):
    """Gives a new config for r2, and waits until it has been dealt with. Its `prefetch` shows when."""
    mark = str(random.random())
    site.want("r2", model, prefetch={"revision": mark, "models": []}, **settings)
    server.until(lambda: server.status.get("prefetched", {}).get("revision") == mark)


@pytest.mark.parametrize(
    ("build", "evidence"),
    [(faulty.nan, "gives NaN"), (faulty.failing, "fails with an error"), (faulty.hanging, "gives no answer")],
)
def test_one_failure_on_a_new_kind_of_input_brings_the_previous_revision_back(site, build, evidence):
    server = swapped_to(site, build(2, above=LARGE), *POD, "--threads=2", attempt=3)
    site.is_up = False
    with Caller(server) as caller:
        waiting = server.send("/v2/models/m/infer", request([765432]))
        failure = server.failure("r2")
        server.serving("r1")
        caller.go_on()
    assert waiting.getresponse().status in (200, 400, 503)
    assert (failure["reason"], failure["model"], failure["attempt"]) == ("ProbationFailed", "m", 3)
    assert evidence in failure["message"] and "765432" not in failure["message"]
    assert caller.outcomes == sorted(caller.outcomes, reverse=True) and set(caller.outcomes) == {1, 2}
    assert version(server, 765432) == 1
    assert (server.metric("probations_total", outcome="failed"), server.metric("in_probation")) == (1, 0)


def test_a_hang_is_found_when_its_callers_give_up_early(site):
    server = swapped_to(site, faulty.hanging(2, above=LARGE))
    body = request([2 * LARGE]) | {"parameters": {"timeout": 100_000}}
    server.until(lambda: server.infer("m", body).status == 504)
    assert server.failure("r2")["reason"] == "ProbationFailed"


def test_a_callers_short_timeout_is_no_evidence(site):
    server = swapped_to(site, faulty.slow(2, above=LARGE, turns=30_000))
    body = request([2 * LARGE]) | {"parameters": {"timeout": 5_000}}
    server.until(lambda: server.infer("m", body).status == 504)
    reviewed(server, "not_repeated")
    assert (version(server), server.status["failure"]) == (2, None)


def test_rubbish_neither_undoes_a_good_model_nor_is_looked_into_twice(site):
    server = swapped_to(site, adder(2))
    with Caller(server) as caller, Caller(server, lambda: float("nan")) as rubbish:
        reviewed(server, "shared")
        rewritten(site, server, adder(2), probation="5s")
        server.until(lambda: server.metric("probations_total", outcome="passed"))
    assert (set(caller.outcomes), set(rubbish.outcomes)) == ({2}, {"status 400"})
    assert (server.status["failure"], server.metric("model_loads_total")) == (None, 3)


def test_a_flood_of_rubbish_does_not_hide_a_real_failure(site):
    site.want("r1", faulty.failing(1, above=100 * LARGE))
    server = site.serve().serving("r1")
    site.want("r2", faulty.failing(2, above=LARGE))
    with Caller(server.serving("r2"), lambda: random.randrange(101 * LARGE, 1000 * LARGE)):
        reviewed(server, "shared", 150)
        assert server.status["failure"] is None
        assert server.metric("model_loads_total") < 20
        assert version(server, 2 * LARGE) == "status 400"
        assert server.failure("r2")["reason"] == "ProbationFailed"


def test_there_is_no_evidence_where_the_previous_model_is_gone(site):
    file = site.folder / "m.onnx"
    file.write_bytes(adder(1))
    site.want("r1", {"uri": "m.onnx"})
    server = site.serve().serving("r1")
    file.write_bytes(faulty.failing(2))
    site.want("r2", {"uri": "m.onnx"})
    assert version(server.serving("r2")) == "status 400"
    reviewed(server, "inconclusive")
    assert (version(server, 0), server.status["failure"]) == (2, None)
    server.kill()
    assert version(site.serve().serving("r2"), 0) == 2


def test_the_operators_rewrites_neither_end_probation_nor_retry_a_failure(site):
    pinned = site.publish(faulty.nan(2, above=LARGE))
    first = {"attempt": 2, "keepInterface": True, "replay": {"minAgreement": 0, "allowEmptySample": True}}
    server = swapped_to(site, {"uri": pinned["uri"]}, *POD, **first)
    before = served(server)["comparison"]
    rewritten(site, server, pinned, attempt=1)
    assert (served(server)["comparison"], server.metric("probations_total")) == (before, 0)

    assert version(server, 2 * LARGE) == "NaN"
    assert server.failure("r2")["attempt"] == 1
    site.want("r2", pinned)
    server.until(lambda: server.failure("r2")["attempt"] == 0)
    server.serving("r1").kill()
    server = site.serve(*POD)
    assert (server.failure("r2")["reason"], version(server.serving("r1"))) == ("ProbationFailed", 1)

    site.want("r2", pinned, attempt=1)
    assert (server.serving("r2").status["failure"], server.metric("in_probation")) == (None, 1)


def test_other_models_under_the_same_revision_name_are_tried(site):
    server = swapped_to(site, faulty.nan(2, above=LARGE))
    version(server, 2 * LARGE)
    server.failure("r2")
    server.serving("r1")
    site.want("r2", adder(3))
    assert (version(server.serving("r2")), server.status["failure"]) == (3, None)


@pytest.mark.parametrize("settings", [{"probation": "0s"}, {"trusted": True}])
def test_a_revision_may_be_spared_probation(site, settings):
    server = swapped_to(site, adder(2), **settings)
    assert server.metric("in_probation") == 0
    server.kill()
    assert site.serve().serving("r2").status["failure"] is None


def test_a_newer_revision_ends_probation_even_if_it_fails(site):
    server = swapped_to(site, adder(2))
    assert server.metric("in_probation") == 1
    site.want("r3", b"junk")
    server.failure("r3")
    assert server.metric("probations_total", outcome="superseded") == 1
    server.kill()
    assert version(site.serve().serving("r2")) == 2


def test_a_death_in_probation_brings_the_previous_revision_back_until_the_attempt_is_raised(site):
    server = swapped_to(site, adder(2), *POD)
    site.is_up = False
    for _ in range(2):
        server.kill()
        server = site.serve(*POD)
        assert (server.failure("r2")["reason"], version(server.serving("r1"))) == ("CrashedInProbation", 1)
    site.want("r2", adder(2), attempt=1)
    assert (version(server.serving("r2")), server.status["failure"]) == (2, None)


def test_a_model_that_crashes_on_a_new_kind_of_input_is_not_served_again(site):
    server = swapped_to(site, faulty.hanging(2, above=LARGE))
    waiting = server.send("/v2/models/m/infer", request([2 * LARGE]))
    server.crash_during_a_run()
    with pytest.raises(ConnectionError):
        waiting.getresponse()
    assert server.process.wait(60) == -signal.SIGFPE
    assert version(site.serve().serving("r1"), 2 * LARGE) == 1


@pytest.mark.parametrize("end", ["sigterm", "another pod", "reboot", "still running"])
def test_no_other_end_of_the_process_is_held_against_the_revision(site, end):
    server = swapped_to(site, adder(2), *POD)
    if end == "sigterm":
        server.process.terminate()
        server.process.wait(60)
    elif end != "still running":
        server.kill()
    if end == "reboot":
        [file] = site.cache.glob("state/*/probation.json")
        file.write_text(json.dumps(json.loads(file.read_text()) | {"podAndBoot": "an earlier boot\npod-1"}))
    server = site.serve("--remote-only", f"--identity=pod-{2 if end == 'another pod' else 1}")
    assert (version(server.serving("r2")), server.status["failure"]) == (2, None)
