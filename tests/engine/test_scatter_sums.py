"""ONNX Runtime's threads lose the updates that a ScatterND sends to one place."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from support.serving import Server

ROWS, WIDTH = 200_000, 16


def summing_model() -> onnx.ModelProto:
    """Adds its input to one row, many times over."""
    constants = {"zeros": np.zeros([1, WIDTH], np.float32), "zero": np.int64(0)}
    constants |= {"rows": np.int64([ROWS, WIDTH]), "column": np.int64([ROWS, 1])}
    nodes = [
        helper.make_node("Expand", ["x", "rows"], ["updates"]),
        helper.make_node("Expand", ["zero", "column"], ["indices"]),
        helper.make_node("ScatterND", ["zeros", "indices", "updates"], ["y"], reduction="add"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, WIDTH]) for name in "xy")
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "sums", [x], [y], stored)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])


def test_no_term_of_a_large_sum_is_lost(tmp_path):
    onnx.save(summing_model(), tmp_path / "m.onnx")
    ones = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, WIDTH], "data": [1] * WIDTH}]}
    with Server(tmp_path / "m.onnx", "--engine=onnxruntime", "--threads=4") as server:
        server.serving()
        for _ in range(50):
            assert server.infer("m", ones).data == [ROWS] * WIDTH
