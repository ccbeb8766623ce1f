"""A check with `minAgreement` measures a model against true labels."""

import numpy as np
import pytest
from callers import served
from onnx.helper import make_node as node

from support import graphs
from support.graphs import build, declared, floats

X = np.random.default_rng(1).normal(size=(500, 3)).astype(np.float32)
# The models below choose the largest column, which is wrong for ten of these.
TRUTH = (X.argmax(1) + (np.arange(500) < 10)) % 3


def scorer(batch=None):
    return build([node("Add", ["x", "x"], ["y"])], [floats("x", batch, 3)], [floats("y", batch, 3)])


def labeller():
    nodes = [node("ArgMax", ["x"], ["y"], axis=1, keepdims=0)]
    return build(nodes, [floats("x", None, 3)], [declared("y", 0, [None])])


@pytest.mark.parametrize(
    ("model", "truth"),
    [(labeller(), TRUTH), (scorer(), TRUTH), (scorer(batch=1), TRUTH), (scorer(), np.eye(3)[TRUTH])],
    ids=["labels", "scores", "one row at a time", "one-hot"],
)
def test_the_command_reports_the_share_reached(tmp_path, model, truth):
    def check(*flags):
        return graphs.check(tmp_path, model, {"x": X}, {"y": truth}, "auto", *flags)

    passed, failed = check("--min-agreement=0.98"), check("--min-agreement=0.99")
    assert (passed.returncode, failed.returncode, check().returncode) == (0, 1, 1)
    assert "490 of 500 rows agree (98%, and 98% must)" in passed.stdout
    assert "490 of 500 rows agree (98%, and 99% must)" in failed.stderr


@pytest.mark.parametrize(
    ("truth", "share", "clue"),
    [(TRUTH[:9], 0.5, "INT64 [9], but the model gives"), (TRUTH, 97, "use a share")],
)
def test_a_check_that_cannot_be_counted_is_refused(tmp_path, truth, share, clue):
    done = graphs.check(tmp_path, scorer(), {"x": X}, {"y": truth}, "auto", f"--min-agreement={share}")
    assert done.returncode == 1 and clue in done.stderr


def test_a_server_reports_the_share_reached_and_checks_again_for_a_higher_one(site):
    file = site.publish(graphs.record(site.folder, {"x": X}, {"y": TRUTH}).read_bytes(), ".npz")
    site.want("r1", site.publish(scorer()) | {"check": file | {"minAgreement": 0.97}})
    server = site.serve().serving("r1")
    assert served(server)["comparison"].startswith("agrees with its check on 490 of 500 rows (98%)")
    site.want("r2", site.publish(scorer()) | {"check": file | {"minAgreement": 0.99}})
    failure = server.failure("r2")
    assert failure["reason"] == "CheckFailed" and "490 of 500 rows agree (98%" in failure["message"]
