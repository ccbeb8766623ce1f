"""What the engines do across the requests and restarts of a server."""

import numpy as np
import onnx
import pytest
from onnx import helper

from support.cgroups import limited
from support.graphs import ENGINES, build, declared, floats, save
from support.serving import Server

on_both = pytest.mark.parametrize("engine", ENGINES)


def serve(path, *flags, prefix=()):
    return Server(path, "--name", "m", *flags, prefix=prefix)


def request(x, datatype="FP32"):
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": x.shape, "data": x.ravel().tolist()}]}


def column_sums():
    node = helper.make_node("ReduceSum", ["x", "axes"], ["y"])
    return build([node], [floats("x", "a", "b")], [floats("y", 1, "b")], {"axes": [0]})


@on_both
def test_more_shapes_than_are_kept_planned_are_all_answered(engine, tmp_path):
    with serve(save(tmp_path, column_sums()), "--engine", engine).serving() as server:
        for rows in [*range(1, 40), 1]:
            assert server.infer("m", request(np.ones((rows, 2)))).data == [rows, rows]


@on_both
def test_values_that_the_model_rejects_fail_only_their_request(engine, tmp_path):
    nodes = [helper.make_node("Gather", ["table", "x"], ["y"])]
    table = {"table": np.array([10, 20, 30], "f")}
    model = build(nodes, [declared("x", np.int64(0), ["n"])], [floats("y", "n")], table)
    with serve(save(tmp_path, model), "--engine", engine).serving() as server:
        for index in [3, -4, 2**40]:
            assert server.infer("m", request(np.array([index]), "INT64")).status == 400
        assert server.infer("m", request(np.array([2, -3]), "INT64")).data == [30, 10]


@on_both
def test_overwriting_external_weights_changes_no_answer(engine, tmp_path):
    nodes = [helper.make_node("Gather", ["table", "x"], ["y"])]
    table = {"table": np.arange(100_000, dtype="f")}
    model = build(nodes, [declared("x", np.int64(0), ["n"])], [floats("y", "n")], table)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights")
    with serve(tmp_path / "model.onnx", "--engine", engine).serving() as server:
        for content in [bytes(400_000), b""]:
            (tmp_path / "weights").write_bytes(content)
            assert server.infer("m", request(np.array([90_000]), "INT64")).data == [90_000]


@pytest.fixture
def one_core_quota():
    """A command prefix that runs a program in a cgroup of its own, with a quota of one core."""
    with limited("cpu", 100_000, on_parent=False) as prefix:
        yield prefix


def test_threads_follow_the_cpu_quota(one_core_quota, tmp_path):
    path = save(tmp_path, column_sums())
    with serve(path, "--engine=onnxruntime", prefix=one_core_quota).serving() as server:
        assert '"threads":1,' in server.log
