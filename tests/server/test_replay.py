"""A new model answers the requests that the old one lately answered, before it takes any of its own."""

import re
import signal

import numpy as np
import pytest
from callers import Caller, served, version
from onnx.helper import make_node as node
from toys import accumulator, request, scaler, tensor

from lab import faulty
from lab.models import adder
from support.graphs import build, floats


@pytest.fixture
def server(site):
    site.want("r1", adder(1))
    return site.serve().serving("r1")


def ask(server, values):
    for x in values:
        assert server.infer("m", request([x])).status == 200


def comparison(server, revision, name="m") -> str | None:
    return served(server.serving(revision), name).get("comparison")


@pytest.mark.parametrize(
    ("model", "gates", "evidence"),
    [
        (faulty.nan(2), {}, "gives NaN or infinity in output 'y'"),
        (faulty.failing(2), {}, "fails with an error"),
        (faulty.hanging(2), {}, "gives no answer within"),
        (faulty.inaccurate(1), {"minAgreement": 0.9}, "0% is below `replay.minAgreement`, 90%"),
        (faulty.slow(1), {"maxSlowdown": 3}, "`replay.maxSlowdown` allows 3"),
    ],
    ids=["nan", "error", "hang", "inaccurate", "slow"],
)
def test_a_bad_model_never_answers_a_caller(site, server, model, gates, evidence):
    with Caller(server) as caller:
        site.want("r2", model, replay=gates)
        failure = server.failure("r2")
        caller.go_on()
    assert (failure["reason"], failure["model"]) == ("ReplayFailed", "m")
    assert evidence in failure["message"]
    assert (set(caller.outcomes), server.status["serving"]["revision"]) == ({1}, "r1")
    assert server.metric("replays_total", outcome="failed") == 1


def test_a_model_that_crashes_on_the_sample_is_not_served_after_the_restart(site, server):
    ask(server, [500])
    site.want("r2", faulty.hanging(2))
    server.until(lambda: server.metric("model_loads_total") == 2)
    server.crash_during_a_run()
    assert server.process.wait(60) == -signal.SIGFPE
    server = site.serve()
    assert (server.failure("r2")["reason"], version(server.serving("r1"))) == ("Crashed", 1)


def test_a_good_model_passes_its_gates_while_one_caller_sends_rubbish(site, server):
    with Caller(server) as caller, Caller(server, lambda: float("nan")) as rubbish:
        site.want("r2", adder(1, ballast=8), replay={"minAgreement": 1, "maxSlowdown": 3})
        said = comparison(server, "r2")
        caller.go_on()
    assert re.fullmatch(r"agrees on (\d\d) of \1 recent requests; \d\.\d times as slow", said)
    assert (set(caller.outcomes), set(rubbish.outcomes)) == ({1}, {"status 400"})
    assert comparison(server, "r2") == said


def test_overflow_on_absurd_numbers_is_not_held_against_a_model(site):
    site.want("r1", scaler(1))
    server = site.serve().serving("r1")
    assert server.infer("m", request([[3e38, 0, 0]])).status == 200
    site.want("r2", scaler(2))
    assert comparison(server, "r2").startswith("agrees on 0 of 1 ")


def test_without_a_gate_a_different_model_is_served_and_described(site, server):
    ask(server, [10, 20, 30, 40, 40, 40])
    site.want("r2", faulty.inaccurate(1, above=35))
    assert comparison(server, "r2").startswith("agrees on 3 of 4 recent requests; ")


def test_the_sample_is_bounded_and_holds_more_than_the_latest(site, server):
    ask(server, [*range(1000, 1200), *range(200)])
    site.want("r2", faulty.inaccurate(1, above=999))
    agreeing = re.match(r"agrees on (\d+) of 64 ", comparison(server, "r2"))
    assert 8 < int(agreeing[1]) < 56


def test_no_value_of_a_request_is_logged_reported_or_stored(site, server):
    ask(server, [765432])
    site.want("r2", faulty.failing(2))
    assert "'x' of shape [1]" in server.failure("r2")["message"]
    assert "765432" not in server.log + str(server.status)
    stored = b"".join(file.read_bytes() for file in site.cache.rglob("*") if file.is_file())
    assert b"765432" not in stored and np.float32(765432).tobytes() not in stored


@pytest.mark.parametrize("settings", [{}, {"trusted": True}, {"unloadFirst": True}])
def test_the_sample_passes_to_the_next_model_and_the_old_answers_do_not(site, server, settings):
    ask(server, range(5))
    site.want("r2", adder(2), **settings)
    assert served(server.serving("r2"))["hasSample"]
    site.want("r3", adder(2, ballast=8), replay={"minAgreement": 1})
    assert comparison(server, "r3").startswith("agrees on 5 of 5 ")


def test_unloading_first_still_compares_and_brings_the_old_model_back(site, server):
    ask(server, range(5))
    site.want("r2", faulty.nan(2), unloadFirst=True)
    assert (server.failure("r2")["reason"], version(server.serving("r1"))) == ("ReplayFailed", 1)


@pytest.mark.parametrize(
    ("requests", "settings", "why"),
    [
        ([], {}, "the old model had no recent requests"),
        (
            [],
            {"replay": {"minAgreement": 1, "allowEmptySample": True}},
            "the old model had no recent requests",
        ),
        (range(9), {"replay": {"requests": 0}}, "`replay.requests` is 0"),
        (range(9), {"trusted": True}, "the revision is trusted"),
    ],
)
def test_status_says_why_nothing_was_compared(site, server, requests, settings, why):
    assert comparison(server, "r1") == "nothing was compared, because no model of this name was serving"
    ask(server, requests)
    site.want("r2", faulty.nan(2), **settings)
    assert comparison(server, "r2") == f"nothing was compared, because {why}"


def test_only_a_changed_model_has_a_comparison_and_it_outlasts_a_restart(site):
    same = {"name": "same"} | site.publish(adder(1))
    site.want("r1", [same, {"name": "m"} | site.publish(adder(1))])
    server = site.serve().serving("r1")
    ask(server, range(5))
    site.want(
        "r2", [same, {"name": "m"} | site.publish(adder(2))], replay={"minAgreement": 0}, probation="0s"
    )
    said = comparison(server, "r2")
    assert said.startswith("agrees on 0 of 5 ") and comparison(server, "r2", "same") is None
    server.kill()
    assert comparison(site.serve(), "r2") == said


def test_a_gate_waits_for_a_sample_even_across_a_restart(site):
    for number in [1, 2]:
        (site.folder / f"{number}.onnx").write_bytes(adder(1, ballast=4 * number))
    site.want("r1", {"uri": "1.onnx"})
    site.serve().serving("r1").kill()
    site.want("r2", {"uri": "2.onnx"}, replay={"minAgreement": 1})
    server = site.serve()
    assert server.failure("r2")["reason"] == "WaitingForSample"
    ask(server, [7] * 4)
    assert not served(server.serving("r1")).get("hasSample")
    ask(server, [7])
    assert comparison(server, "r2").startswith("agrees on 1 of 1 ")
    assert server.status["failure"] is None


def test_other_inputs_are_not_compared_and_cannot_meet_a_gate(site, server):
    ask(server, range(5))
    site.want("r2", scaler(2), replay={"minAgreement": 0.5})
    assert "cannot be applied, because the new model takes other inputs" in server.failure("r2")["message"]
    site.want("r3", scaler(2))
    assert comparison(server, "r3") == "nothing was compared, because the new model takes other inputs"
    server.until(lambda: not served(server).get("hasSample"))


def test_inputs_are_matched_by_name_and_rows_are_counted(site):
    def difference(order):
        return build(
            [node("Sub", ["a", "b"], ["y"])], [floats(name, None) for name in order], [floats("y", None)]
        )

    site.want("r1", difference("ab"))
    server = site.serve().serving("r1")
    assert server.infer("m", {"inputs": [tensor([5, 6], "a"), tensor([1, 1], "b")]}).data == [4, 5]
    site.want("r2", difference("ba"))
    assert comparison(server, "r2").startswith("agrees on 2 of 2 rows in 1 recent request")


def test_the_steps_of_a_sequence_are_compared_from_the_initial_state(site):
    site.want("r1", accumulator())
    server = site.serve().serving("r1")
    for step in range(5):
        parameters = {"sequence_id": 1, "sequence_start": step == 0}
        assert server.infer("m", request([step]) | {"parameters": parameters}).status == 200
    again = accumulator()
    again.doc_string = "other bytes"
    site.want("r2", again, replay={"minAgreement": 1})
    assert comparison(server, "r2").startswith(
        "agrees on 5 of 5 recent requests, each from the initial state"
    )


@pytest.mark.parametrize(
    ("settings", "clue"),
    [
        ({"replay": {"minAgreement": 90}}, "replay.minAgreement"),
        ({"replay": {"maxSlowdown": 0}}, "replay.maxSlowdown"),
        ({"replay": {"requests": 0, "maxSlowdown": 2}}, "replay.requests"),
        ({"probation": "soon"}, "probation"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(site, server, settings, clue):
    site.want("r2", adder(2), **settings)
    failure = server.failure("r2")
    assert failure["reason"] == "InvalidConfig" and clue in failure["message"]
