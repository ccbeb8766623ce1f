"""Tiny models whose answer shows their version: y = x + version."""

import io

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper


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
    return serialized(graph)


def endless() -> bytes:
    """A model with the adder's tensors that loads, but never answers."""
    turns = helper.make_tensor("turns", TensorProto.INT64, [], [1 << 62])
    return looping([helper.make_node("Constant", [], ["turns"], value=turns)])


def counter() -> bytes:
    """A model that counts to the largest number in x, and then answers x."""
    largest = helper.make_node("ReduceMax", ["x"], ["largest"], keepdims=0)
    return looping([largest, helper.make_node("Cast", ["largest"], ["turns"], to=TensorProto.INT64)])


def looping(nodes: list[NodeProto]) -> bytes:
    """y = x, after a loop of as many `turns` as the nodes say."""
    kinds = {"turn": TensorProto.INT64, "goes_on": TensorProto.BOOL, "carried": TensorProto.FLOAT}
    shapes: dict[str, list[str]] = {"turn": [], "goes_on": [], "carried": ["batch"]}
    inputs = [helper.make_tensor_value_info(name, kinds[name], shapes[name]) for name in kinds]
    outputs = [helper.make_tensor_value_info(f"next_{name}", kinds[name], None) for name in list(kinds)[1:]]
    copies = [helper.make_node("Identity", [name], [f"next_{name}"]) for name in list(kinds)[1:]]
    body = helper.make_graph(copies, "turn", inputs, outputs)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch"]) for name in "xy")
    loop = helper.make_node("Loop", ["turns", "", "x"], ["y"], body=body)
    return serialized(helper.make_graph([*nodes, loop], "looping", [x], [y]))


def pairwise() -> bytes:
    """A model that needs 4 n² bytes for an x of shape [1, n]: y is the largest product of two elements."""
    nodes = [
        helper.make_node("Transpose", ["x"], ["column"]),
        helper.make_node("MatMul", ["column", "x"], ["products"]),
        helper.make_node("ReduceMax", ["products"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, "n"])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 1])
    return serialized(helper.make_graph(nodes, "pairwise", [x], [y]))


def serialized(graph: GraphProto) -> bytes:
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def check(version: int) -> bytes:
    """A check file that only the adder of that version passes."""
    x = np.array([1, 2, 3], np.float32)
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **{"in/x": x, "out/y": x + version})
    return file.getvalue()
