"""Tiny models whose answer shows their version: y = x + version."""

import io

import numpy as np
from onnx import TensorProto, helper


def adder(version: int, output: str = "y", ballast: int = 0) -> bytes:
    """An ONNX model. `ballast` is a number of bytes of weights that do not change the answer."""
    weights = np.zeros(1 + ballast // 4, np.float32)
    weights[0] = version
    graph = helper.make_graph(
        [
            # The weights are indexed by the input, so that no engine can fold them away.
            helper.make_node("Sub", ["x", "x"], ["zero"]),
            helper.make_node("Cast", ["zero"], ["first"], to=TensorProto.INT64),
            helper.make_node("Gather", ["weights", "first"], ["version"]),
            helper.make_node("Add", ["x", "version"], [output]),
        ],
        "adder",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch"])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch"])],
        [helper.make_tensor("weights", TensorProto.FLOAT, weights.shape, weights.tobytes(), raw=True)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def check(version: int) -> bytes:
    """A check file that only the adder of that version passes."""
    x = np.array([1, 2, 3], np.float32)
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **{"in/x": x, "out/y": x + version})
    return file.getvalue()
