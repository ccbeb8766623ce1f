"""What both engines must load alike, and how one is chosen."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

from support.graphs import (
    ENGINES,
    assert_answers,
    build,
    check,
    declared,
    floats,
    modelet,
    record,
    save,
    with_outputs_declared,
)
from support.processor import IS_EMULATED
from support.programs import program

WEIGHTS = np.arange(12, dtype="f").reshape(4, 3)
X = np.ones((2, 4), "f")
WITHOUT_LIBRARY = {**os.environ, "ORT_DYLIB_PATH": "/nowhere/libonnxruntime.so"}
on_both = pytest.mark.parametrize("engine", ENGINES)


def dense(*then):
    names = [f"v{step}" for step in range(len(then))] + ["y"]
    nodes = [helper.make_node("MatMul", ["x", "w"], [names[0]])]
    nodes += [helper.make_node(operator, [names[i]], [names[i + 1]]) for i, operator in enumerate(then)]
    return build(nodes, [floats("x", "rows", 4)], [floats("y", "rows", 3)], {"w": WEIGHTS})


@on_both
def test_every_datatype_goes_in_and_comes_out(engine, tmp_path):
    integers = [f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]]
    values = {kind: np.array([np.iinfo(kind).min, np.iinfo(kind).max], kind) for kind in integers}
    values |= {kind: np.array([-0.5, np.inf, np.nan], kind) for kind in ["float16", "float32", "float64"]}
    values |= {"bool": np.array([True, False]), "text": np.array([["", "naïve"], ["a b", "日本"]])}
    outputs = {f"{name}_out": value for name, value in values.items()}
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in values]
    model = build(
        nodes, [declared(*item) for item in values.items()], [declared(*i) for i in outputs.items()]
    )
    assert_answers(tmp_path, model, values, outputs, engine, "--tolerance", "0")


@on_both
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (0, 2)])
def test_every_axis_may_be_dynamic(shape, engine, tmp_path):
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"]),
        helper.make_node("Concat", ["t", "t"], ["y"], axis=0),
    ]
    model = build(nodes, [floats("x", "a", "b")], [floats("y", None, "a")])
    x = np.arange(np.prod(shape), dtype="f").reshape(shape)
    assert_answers(tmp_path, model, {"x": x}, {"y": np.concatenate([x.T, x.T])}, engine)


@on_both
def test_a_convolution_takes_any_number_of_rows(engine, tmp_path):
    rng = np.random.default_rng(0)
    kernel, inputs = (
        rng.normal(size=(3, 2, 3, 3)).astype("f"),
        {"x": rng.normal(size=(5, 2, 6, 6)).astype("f")},
    )
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"])]
    model = build(nodes, [floats("x", "rows", 2, 6, 6)], [floats("y", "rows", 3, 4, 4)], {"w": kernel})
    assert_answers(tmp_path, model, inputs, with_outputs_declared(model, inputs), engine)


@on_both
def test_an_input_of_one_row_is_broadcast_over_anothers_rows(engine, tmp_path):
    ports = [floats(name, None, 4) for name in "aby"]
    model = build([helper.make_node("Add", ["a", "b"], ["y"])], ports[:2], ports[2:])
    assert_answers(tmp_path, model, {"a": X[:1], "b": X}, {"y": X + X}, engine)


def save_with_external_data(folder):
    folder.mkdir()
    onnx.save(
        dense(), folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0
    )
    return folder / "model.onnx"


@on_both
def test_weights_may_lie_beside_the_model(engine, tmp_path):
    path = save_with_external_data(tmp_path / "model")
    done = modelet("check", path, record(tmp_path, {"x": X}, {"y": X @ WEIGHTS}), "--engine", engine)
    assert done.returncode == 0, done.stderr


def test_weights_outside_the_folder_or_missing_are_named(tmp_path):
    path = save_with_external_data(tmp_path / "model")
    path.with_name("weights").rename(tmp_path / "weights")
    assert "weights" in modelet("inspect", path).stderr

    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights"
    path.write_bytes(model.SerializeToString())
    done = modelet("inspect", path)
    assert done.returncode == 1
    assert "outside" in done.stderr


def test_weights_that_only_decoding_finds_are_refused(tmp_path):
    """Protobuf cuts an enum to 32 bits, so this tensor is external though its field does not hold 1."""

    def field(number, content):
        assert len(content) < 128
        return bytes([number << 3 | 2, len(content)]) + content

    path = save(tmp_path, dense())
    tensor = onnx.TensorProto(name="extra", data_type=onnx.TensorProto.FLOAT)
    tensor.external_data.add(key="location", value="unlisted")
    external = bytes([14 << 3, 0x81, 0x80, 0x80, 0x80, 0x10])
    path.write_bytes(path.read_bytes() + field(7, field(5, tensor.SerializeToString() + external)))
    assert '"unlisted" is declared in an irregular way' in modelet("inspect", path).stderr


@on_both
def test_a_gather_over_a_descending_range_reverses(engine, tmp_path):
    nodes = [
        helper.make_node("Range", ["n", "back", "back"], ["i"]),
        helper.make_node("Gather", ["x", "i"], ["y"]),
    ]
    inputs = {"x": np.arange(4, dtype="f"), "n": np.array(3)}
    model = build(nodes, [declared(*item) for item in inputs.items()], [floats("y", None)], {"back": -1})
    assert_answers(tmp_path, model, inputs, {"y": inputs["x"][::-1]}, engine)


@on_both
def test_a_stateful_model_starts_from_its_initial_state_and_hides_it(engine, tmp_path):
    nodes = [helper.make_node("Add", ["x", "sum"], ["y"]), helper.make_node("Identity", ["y"], ["next"])]
    ports = [floats(name, 2) for name in ["x", "sum", "y", "next"]]
    model = build(nodes, ports[:2], ports[2:], {"sum": np.array([10, 20], "f")})
    helper.set_model_props(model, {"modelet.state": json.dumps([{"input": "sum", "output": "next"}])})
    assert_answers(tmp_path, model, {"x": np.ones(2, "f")}, {"y": np.array([11, 21], "f")}, engine)
    assert "next" not in modelet("inspect", tmp_path / "model.onnx").stdout


@pytest.mark.parametrize(
    ("model", "env", "engine"),
    [
        (dense("Relu"), None, "tract"),
        (dense("Abs"), None, "onnxruntime"),
        (dense("Abs"), WITHOUT_LIBRARY, "tract"),
    ],
    ids=["small and tabular", "anything else", "no library"],
)
def test_auto_chooses(model, env, engine, tmp_path):
    done = modelet("check", save(tmp_path, model), record(tmp_path, {"x": X}, {"y": X @ WEIGHTS}), env=env)
    assert done.stdout.startswith(f"passed on {engine}"), done.stderr


def test_when_no_engine_can_run_a_model_each_says_why(tmp_path):
    nodes = [helper.make_node("Det", ["x"], ["y"], name="determinant")]
    model = build(nodes, [floats("x", 2, 2)], [floats("y")])
    done = modelet("inspect", save(tmp_path, model), env=WITHOUT_LIBRARY)
    assert done.returncode == 1
    assert 'Det (at "determinant")' in done.stdout
    assert "/nowhere/libonnxruntime.so" in done.stdout


@on_both
def test_a_model_that_fails_on_every_input_is_refused_as_it_loads(engine, tmp_path):
    nodes = [helper.make_node("Gather", ["x", "index"], ["y"])]
    model = build(nodes, [floats("x", 2)], [floats("y")], {"index": np.array(9)})
    done = check(tmp_path, model, {"x": np.ones(2, "f")}, {"y": np.float32(1)}, engine)
    assert done.returncode == 1
    assert f"{engine} cannot run the model" in done.stderr


STAND_IN = """
#include <stdio.h>
#include <stdlib.h>
__attribute__((constructor)) static void tell(void) {
    fprintf(stderr, "loaded with ORT_DISABLE_TELEMETRY=%s\\n", getenv("ORT_DISABLE_TELEMETRY"));
}
"""


@pytest.mark.parametrize("given", [{}, {"ORT_DISABLE_TELEMETRY": "0"}])
def test_usage_reports_are_switched_off_before_the_library_loads(given, tmp_path):
    """A stand-in takes the library's place, so that a failure of this test reports nothing."""
    library = tmp_path / "stand-in.so"
    compiler = program("aarch64-linux-gnu-gcc") if IS_EMULATED else "cc"
    subprocess.run(
        [compiler, "-shared", "-fPIC", "-xc", "-o", library, "-"], input=STAND_IN, text=True, check=True
    )
    done = modelet("inspect", save(tmp_path, dense()), env={**given, "ORT_DYLIB_PATH": str(library)})
    assert "loaded with ORT_DISABLE_TELEMETRY=1" in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="strace needs Linux")
def test_with_that_switch_the_library_opens_no_socket_and_leaves_no_file(tmp_path):
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    files = save(tmp_path, dense()), record(tmp_path, {"x": X}, {"y": X @ WEIGHTS})
    strace = [program("strace"), "-f", "-o", trace, "-e", "trace=%network,%file", "-e", "fault=socket"]
    env = {"HOME": str(home), "ORT_DISABLE_TELEMETRY": "1"}
    done = modelet("check", *files, "--engine", "onnxruntime", env=env, prefix=strace)
    assert done.returncode == 0, done.stderr
    assert "libonnxruntime" in trace.read_text()
    assert "AF_INET" not in trace.read_text()
    assert not list(home.iterdir())


@on_both
def test_a_node_may_have_the_name_of_its_output(engine, tmp_path):
    nodes = [
        helper.make_node("Sqrt", ["x"], ["root"], name="root"),
        helper.make_node("ReduceMax", ["root"], ["y"], name="y"),
    ]
    model = build(nodes, [floats("x", 2, 4)], [floats("y", 1, 1)])
    assert_answers(tmp_path, model, {"x": X * 9}, {"y": np.full((1, 1), 3, "f")}, engine)
