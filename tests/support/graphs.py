"""Small ONNX graphs, and `modelet check` against what ONNX Runtime's own Python package answers."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

ENGINES = ["tract", "onnxruntime"]
ML = "ai.onnx.ml"

onnxruntime.set_default_logger_severity(4)


def modelet(*arguments, env=None, prefix=()) -> subprocess.CompletedProcess:
    command = [*prefix, os.environ["MODELET"], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)


def declared(name, example, shape=...):
    """A tensor of the example's type, and of its shape unless another is given."""
    example = np.asarray(example)
    is_text = example.dtype.kind in "OU"
    kind = onnx.TensorProto.STRING if is_text else helper.np_dtype_to_tensor_dtype(example.dtype)
    return helper.make_tensor_value_info(name, kind, example.shape if shape is ... else shape)


def floats(name, *shape):
    return declared(name, np.float32(0), shape)


def build(nodes, inputs, outputs, constants=None, opset=18) -> onnx.ModelProto:
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", inputs, outputs, stored)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(ML, 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


# Where ONNX Runtime multiplies unsigned by signed bytes: the positions of the operand that may be
# unsigned (or of its zero point), of the one that may be signed, and of the latter's zero point.
BYTE_PRODUCTS = {
    "ConvInteger": (1, 0, 2),
    "MatMulInteger": (0, 1, 3),
    "QLinearConv": (2, 3, 5),
    "QLinearMatMul": (2, 3, 5),
}


def without_mixed_signs(model) -> onnx.ModelProto:
    """The same sums, from unsigned bytes alone. Without VNNI, sums of unsigned by signed bytes saturate."""
    if not any(node.op_type in BYTE_PRODUCTS for node in model.graph.node):
        return model
    model = onnx.shape_inference.infer_shapes(model)
    graph, nodes = model.graph, []
    types = {value.name: value.type.tensor_type.elem_type for value in [*graph.input, *graph.value_info]}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    graph.initializer.append(numpy_helper.from_array(np.array(128, "int32"), "offset"))

    def unsigned(name):
        wide, moved, result = (f"unsigned/{len(nodes)}/{step}" for step in range(3))
        if name:
            nodes.append(helper.make_node("Cast", [name], [wide], to=onnx.TensorProto.INT32))
            nodes.append(helper.make_node("Add", [wide, "offset"], [moved]))
        nodes.append(
            helper.make_node("Cast", [moved if name else "offset"], [result], to=onnx.TensorProto.UINT8)
        )
        return result

    for node in graph.node:
        if node.op_type in BYTE_PRODUCTS:
            left, right, zero = BYTE_PRODUCTS[node.op_type]
            pair = types[node.input[left]], types[node.input[right]]
            if pair == (onnx.TensorProto.UINT8, onnx.TensorProto.INT8):
                node.input.extend([""] * (zero + 1 - len(node.input)))
                node.input[right], node.input[zero] = unsigned(node.input[right]), unsigned(node.input[zero])
        nodes.append(node)
    ordered = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(ordered.node)
    return model


def reference(model, inputs) -> dict:
    """What ONNX Runtime answers with none of its graph rewrites, and with exact integer sums."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(without_mixed_signs(model).SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def save(folder: Path, model) -> Path:
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def record(folder: Path, inputs, outputs) -> Path:
    arrays = {f"in/{name}": value for name, value in inputs.items()}
    arrays |= {f"out/{name}": value for name, value in outputs.items()}
    plain = {key: np.asarray(value) for key, value in arrays.items()}
    np.savez(folder / "check.npz", **{k: v.astype(str) if v.dtype == object else v for k, v in plain.items()})
    return folder / "check.npz"


def check(folder: Path, model, inputs, outputs, engine, *flags) -> subprocess.CompletedProcess:
    return modelet("check", save(folder, model), record(folder, inputs, outputs), "--engine", engine, *flags)


def assert_answers(folder: Path, model, inputs, outputs, engine, *flags):
    done = check(folder, model, inputs, outputs, engine, *flags)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"passed on {engine}")


def with_outputs_declared(model, inputs):
    """Gives each output the type that ONNX Runtime finds for it, and returns its answers."""
    outputs = reference(model, inputs)
    del model.graph.output[:]
    model.graph.output.extend(declared(name, value, None) for name, value in outputs.items())
    return outputs


def verdict(done: subprocess.CompletedProcess) -> str:
    """`right`, `refused`, or what was wrong."""
    if done.returncode == 0:
        return "right"
    reasoned = ("cannot run the model", "failed on the check's inputs", "cannot be served")
    return (
        "refused" if done.returncode == 1 and any(text in done.stderr for text in reasoned) else done.stderr
    )
