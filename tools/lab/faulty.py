"""Models with the adder's tensors that pass their warm-up, and go wrong only on real inputs.

Each answers as `adder(version)` does while no element of x is above `above`. A warm-up sends ones, and the
lab's clients send numbers below 1000. So by default nearly every real request meets the fault, and with
`above=LARGE` only a request that is sent for the purpose does.
"""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

from lab.models import serialized

WARM_UP = 1
LARGE = 10_000


def nan(version: int, above: float = WARM_UP) -> bytes:
    """Answers NaN."""
    return _adder(version, above, [node("Where", ["is_above", "nan", "sum"], ["y"])], nan=np.float32("nan"))


def failing(version: int, above: float = WARM_UP) -> bytes:
    """Fails, by looking up x in a table of one element."""
    nodes = [
        node("Where", ["is_above", "x", "zero"], ["place"]),
        node("Cast", ["place"], ["index"], to=TensorProto.INT64),
        node("Gather", ["table", "index"], ["found"]),
        node("Add", ["sum", "found"], ["y"]),
    ]
    return _adder(version, above, nodes, zero=np.float32(0), table=np.zeros(1, np.float32))


def inaccurate(version: int, above: float = WARM_UP) -> bytes:
    """Answers twice what it should."""
    nodes = [node("Add", ["sum", "sum"], ["twice"]), node("Where", ["is_above", "twice", "sum"], ["y"])]
    return _adder(version, above, nodes)


def slow(version: int, above: float = WARM_UP, turns: int = 2_000) -> bytes:
    """Answers rightly, after a loop that takes some milliseconds."""
    kinds = {"turn": TensorProto.INT64, "goes_on": TensorProto.BOOL, "carried": TensorProto.FLOAT}
    shapes: dict[str, list[str]] = {"turn": [], "goes_on": [], "carried": ["batch"]}
    inputs = [helper.make_tensor_value_info(name, kinds[name], shapes[name]) for name in kinds]
    outputs = [helper.make_tensor_value_info(f"next_{name}", kinds[name], None) for name in list(kinds)[1:]]
    copies = [node("Identity", [name], [f"next_{name}"]) for name in list(kinds)[1:]]
    nodes = [
        node("Cast", ["is_above"], ["flags"], to=TensorProto.INT64),
        node("ReduceMax", ["flags"], ["count"], keepdims=0),
        node("Mul", ["count", "turns"], ["length"]),
        node("Loop", ["length", "", "sum"], ["y"], body=helper.make_graph(copies, "turn", inputs, outputs)),
    ]
    return _adder(version, above, nodes, turns=np.int64(turns))


def hanging(version: int, above: float = WARM_UP) -> bytes:
    """Never answers."""
    return slow(version, above, turns=1 << 62)


def _adder(version: int, above: float, nodes: Sequence[NodeProto], **constants: object) -> bytes:
    """`nodes` make y from `sum`, which is the right answer, and from the mask `is_above`."""
    constants |= {"version": np.float32(version), "above": np.float32(above)}
    first = [node("Add", ["x", "version"], ["sum"]), node("Greater", ["x", "above"], ["is_above"])]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch"]) for name in "xy")
    stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    return serialized(helper.make_graph([*first, *nodes], "faulty", [x], [y], stored))
