"""`modelet inspect` and `modelet check`."""

import hashlib

import numpy as np
import pytest
from onnx import helper

from support.graphs import build, check, floats, modelet, record, save

X = np.array([[1, -2]], "f")
NEGATE = build([helper.make_node("Neg", ["x"], ["y"])], [floats("x", "rows", 2)], [floats("y", "rows", 2)])


def test_inspect_shows_digest_tensors_operators_and_engines(tmp_path):
    path = save(tmp_path, NEGATE)
    done = modelet("inspect", path)
    assert done.returncode == 0, done.stderr
    shown = " ".join(done.stdout.split())
    assert hashlib.sha256(path.read_bytes()).hexdigest() in shown
    assert "Inputs: x FP32 [-1, 2] Outputs: y FP32 [-1, 2] Operators: 1 Neg" in shown
    assert "onnxruntime can run it, and `auto` chooses it tract can run it" in shown
    assert "Batching: allowed" in shown


def test_a_graph_that_mixes_rows_is_not_batched(tmp_path):
    nodes = [helper.make_node("Softmax", ["x"], ["y"], axis=0)]
    model = build(nodes, [floats("x", "rows", 2)], [floats("y", "rows", 2)])
    assert "Batching: off" in modelet("inspect", save(tmp_path, model)).stdout


def test_a_model_may_be_named_by_its_folder_or_a_uri(tmp_path):
    path = save(tmp_path, NEGATE)
    shown = {modelet("inspect", name).stdout for name in [path, tmp_path, path.as_uri()]}
    assert len(shown) == 1
    assert "Neg" in shown.pop()


def test_the_tolerance_decides_whether_a_difference_passes(tmp_path):
    recorded = {"x": X}, {"y": -X + 0.01}
    done = check(tmp_path, NEGATE, *recorded, "auto")
    assert done.returncode == 1
    assert "y is off by 1.00e-2" in done.stderr
    assert check(tmp_path, NEGATE, *recorded, "auto", "--tolerance", "0.01").returncode == 0


def test_arrays_as_numpy_saves_them_by_default_are_understood(tmp_path):
    x = np.arange(6.0).reshape(2, 3).T  # 64 bits, in column-major order
    assert check(tmp_path, NEGATE, {"x": x}, {"y": -x}, "tract").returncode == 0


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({}, {"y": X}, "lacks in/x"),
        ({"x": X}, {}, "records no output"),
        ({"x": X}, {"z": X}, "the model's arrays are in/x, out/y"),
        ({"x": X[0]}, {"y": X}, "must be FP32 [-1, 2], not FP32 [2]"),
        ({"x": X}, {"y": -X[0]}, "has shape [1, 2], not [2]"),
    ],
)
def test_a_check_that_does_not_fit_says_how(inputs, outputs, message, tmp_path):
    done = check(tmp_path, NEGATE, inputs, outputs, "tract")
    assert done.returncode == 1
    assert message in done.stderr


def test_truncated_files_are_errors(tmp_path):
    files = save(tmp_path, NEGATE), record(tmp_path, {"x": X}, {"y": -X})
    for path in files:
        whole = path.read_bytes()
        path.write_bytes(whole[: len(whole) // 2])
        done = modelet("check", *files)
        assert done.returncode == 1
        assert path.name in done.stderr
        path.write_bytes(whole)
