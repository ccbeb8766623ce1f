"""No numbers that a caller sends end the process, and the guards that see to that change no answer."""

import numpy as np
import onnx
import pytest
from onnx.helper import make_function, make_opsetid
from onnx.helper import make_node as node
from toys import tensor

from support.graphs import ENGINES, assert_answers, build, declared, modelet, record, with_outputs_declared


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_no_integer_division_ends_the_process(site, engine, dtype, operator):
    a, b, y = (declared(name, np.zeros(1, dtype), [None]) for name in "aby")
    model = build([node(operator, ["a", "b"], ["y"])], [a, b], [y])
    site.want("r1", [{"name": "m", "engine": engine} | site.publish(model)])
    server, lowest = site.serve().serving("r1"), int(np.iinfo(dtype).min)

    def divide(a, b):
        return server.infer("m", {"inputs": [tensor(a, "a", dtype.upper()), tensor(b, "b", dtype.upper())]})

    assert divide([5, 5], [1, 0]).status == 400
    overflow = divide([4, lowest], [2, -1])
    if operator == "Div":
        assert overflow.status == 400 and "by -1 overflows" in overflow.json["error"]
    else:
        assert overflow.data == [0, 0]
    assert divide([lowest, 6], [2, -1]).data == ([lowest // 2, -6] if operator == "Div" else [0, 0])


LOWEST = -(1 << 31)
CASES = {
    "broadcast": (node("Div", ["a", "b"], ["y"]), np.int32([[LOWEST, 7], [9, -9]]), np.int32([2, -1])),
    "scalars": (node("Div", ["a", "b"], ["y"]), np.int64(LOWEST), np.int64(-1)),
    "bytes": (node("Div", ["a", "b"], ["y"]), np.uint8([255, 7]), np.uint8([255, 2])),
    "halves": (node("Div", ["a", "b"], ["y"]), np.float16([1, 7]), np.float16([-1, 2])),
    "strings": (node("Unique", ["a"], ["y"]), np.array(["b", "", "long " * 9, "b"], object), np.int64(0)),
    "mask": (node("NonZero", ["a"], ["y"]), np.array([[True, False], [False, True]]), np.int64(0)),
    "top": (node("TopK", ["a", "b"], ["y", "places"]), np.float32([[3, 9, 5]]), np.int64([1])),
}


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_guard_changes_no_answer(tmp_path, case, in_function):
    guarded, a, b = CASES[case]
    inputs = {"a": np.asarray(a), "b": np.asarray(b)}
    first = node("Call", ["a", "b"], ["y"], domain="local") if in_function else guarded
    model = build([first], [declared(*pair) for pair in inputs.items()], [onnx.ValueInfoProto(name="y")])
    if in_function:
        model.functions.append(
            make_function("local", "Call", ["a", "b"], ["y"], [guarded], [make_opsetid("", 18)])
        )
        model.opset_import.append(make_opsetid("local", 1))
    assert_answers(tmp_path, model, inputs, with_outputs_declared(model, inputs), "onnxruntime")


def test_guards_work_beside_external_data(tmp_path):
    table, inputs = np.arange(50_000), {"b": np.int64([-1])}
    model = build(
        [node("Div", ["a", "b"], ["y"])], [declared("b", inputs["b"])], [declared("y", table)], {"a": table}
    )
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    done = modelet(
        "check", tmp_path / "model.onnx", record(tmp_path, inputs, {"y": -table}), "--engine=onnxruntime"
    )
    assert done.returncode == 0, done.stderr
