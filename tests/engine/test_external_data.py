"""Weights in files beside the model are read once, wherever in the graph they are stored."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from integer_cases import (
    Layer,
    Whole,
    arguments_of_a_function,
    constant_nodes,
    constants_of_a_subgraph,
    initializers,
    initializers_that_are_also_inputs,
)
from onnx import helper, numpy_helper

from support.graphs import build, declared, floats, modelet, record
from support.serving import Server


def save_apart(folder, model):
    options = {"location": "weights", "size_threshold": 0, "convert_attribute": True}
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, **options)
    return folder / "model.onnx"


def lookup_and_product():
    """The library reads the table where it lies, packs the matrix, and is given the bias in the model."""
    n = Layer("n")
    rows = n.input(np.array([499, 3]))
    table, matrix, bias = (n.bytes("int8", *shape).astype("f") for shape in [(500, 128), (128, 256), (256,)])
    n.add("Add", n.add("MatMul", n.add("Gather", table, rows), matrix), bias)
    n.answer = table[n.inputs[rows]] @ matrix + bias
    return Whole.of([n])


def constants_of_a_function(whole):
    model = arguments_of_a_function(whole)
    inner = model.functions[0]
    stored = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in whole.stored()]
    nodes = onnx.GraphProto(node=[*stored, *inner.node]).node
    del inner.node[:], inner.input[len(whole.inputs) :], model.functions[1].node[0].input[len(whole.inputs) :]
    inner.node.extend(nodes)
    return model


FORMS = [
    initializers,
    initializers_that_are_also_inputs,
    constant_nodes,
    constants_of_a_subgraph,
    constants_of_a_function,
]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.__name__)
def test_overwriting_or_cutting_the_file_changes_no_answer(form, tmp_path):
    whole = lookup_and_product()
    path, weights = save_apart(tmp_path, form(whole)), tmp_path / "weights"
    kinds = {"int64": "INT64", "bool": "BOOL"}
    inputs = [
        {"name": name, "datatype": kinds[x.dtype.name], "shape": x.shape, "data": x.ravel().tolist()}
        for name, x in whole.inputs.items()
    ]
    [answer] = whole.answers.values()
    with Server(path, "--name=m", "--engine=onnxruntime").serving() as server:
        for content in weights.read_bytes(), bytes(weights.stat().st_size), b"":
            weights.write_bytes(content)
            assert server.infer("m", {"inputs": inputs}).data == answer.ravel().tolist()
        maps = Path(f"/proc/{server.process.pid}/maps")
        assert not maps.exists() or str(weights) not in maps.read_text()


def test_a_file_that_is_too_short_is_named(tmp_path):
    whole = lookup_and_product()
    path, weights = save_apart(tmp_path, initializers(whole)), tmp_path / "weights"
    weights.write_bytes(weights.read_bytes()[:-1])
    done = modelet("check", path, record(tmp_path, whole.inputs, whole.answers), "--engine=onnxruntime")
    assert 'external data "weights": it ends before tensor "n/c2" does' in done.stderr


@pytest.mark.parametrize("shape", [["n", 256], None], ids=["dynamic", "of unknown rank"])
def test_inputs_keep_their_shapes_and_weights_may_have_four_bits(shape, tmp_path):
    random = np.random.default_rng(0)
    w, x = random.integers(-8, 8, (256, 1024)), random.integers(-9, 9, (3, 256)).astype("f")
    nodes = [
        helper.make_node("DequantizeLinear", ["w", "scale"], ["matrix"]),
        helper.make_node("Einsum", ["x", "matrix"], ["y"], equation="ij,jk->ik"),
    ]
    model = build(nodes, [declared("x", x, shape)], [floats("y", "n", 1024)], {"scale": np.float32(1)}, 21)
    int4 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    model.graph.initializer.append(numpy_helper.from_array(w.astype(int4), "w"))
    answers = record(tmp_path, {"x": x}, {"y": (x @ w).astype("f")})
    done = modelet("check", save_apart(tmp_path, model), answers, "--engine=onnxruntime", "--tolerance=0")
    assert done.returncode == 0, done.stderr


def test_a_model_without_inputs_needs_none_for_its_weights(tmp_path):
    w = np.arange(1 << 15, dtype="f")
    model = build([helper.make_node("Neg", ["w"], ["y"])], [], [declared("y", w)], {"w": w})
    done = modelet(
        "check", save_apart(tmp_path, model), record(tmp_path, {}, {"y": -w}), "--engine=onnxruntime"
    )
    assert done.returncode == 0, done.stderr
