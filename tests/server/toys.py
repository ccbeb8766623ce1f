"""Models whose answers a test can work out for itself, and requests for them."""

import json

import numpy as np
from onnx import TensorProto, helper
from onnx.helper import make_node as node
from tritonclient.utils import np_to_triton_dtype

from support.graphs import build, declared, floats

DATATYPES = {
    "BOOL": np.array([True, False, True]),
    **{
        name.upper(): np.array([np.iinfo(name).min, 1, np.iinfo(name).max], name)
        for name in ["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
    },
    **{
        f"FP{bits}": np.array([-0.1, np.pi, np.finfo(f"float{bits}").max], f"float{bits}")
        for bits in [16, 32, 64]
    },
    "BYTES": np.array(["", 'a "quoted"\n\\ line', "naïve 猫 🐈"], object),
}
# As a count of steps for `counter`, this outlasts any test.
ENDLESS = 1 << 60


def scaler(factor, name="x"):
    """y = factor * x, for rows of three."""
    nodes = [node("Mul", [name, "factor"], ["y"])]
    return build(nodes, [floats(name, None, 3)], [floats("y", None, 3)], {"factor": np.float32(factor)})


def echo(without=""):
    """Gives back one vector of each datatype: `FP32` as `FP32_out`, and so on."""
    kinds = {name: value for name, value in DATATYPES.items() if name != without}
    nodes = [node("Identity", [name], [f"{name}_out"]) for name in kinds]
    sides = [[declared(name + end, value, [None]) for name, value in kinds.items()] for end in ["", "_out"]]
    return build(nodes, *sides)


def passthrough(kind: int):
    x, y = (helper.make_tensor_value_info(name, kind, [None]) for name in "xy")
    return build([node("Identity", ["x"], ["y"])], [x], [y])


def pair():
    nodes = [node("Add", ["a", "b"], ["sum"]), node("Sub", ["a", "b"], ["difference"])]
    inputs, outputs = ([floats(name, None, 2) for name in side] for side in ["ab", ["sum", "difference"]])
    return build(nodes, inputs, outputs)


def lookup():
    """y = 10 * x for x below 1000, and a failure for any other."""
    table = {"table": np.arange(0, 10_000, 10, dtype=np.float32)}
    return build(
        [node("Gather", ["table", "x"], ["y"])], [declared("x", 0, [None])], [floats("y", None)], table
    )


def centerer():
    """Subtracts the mean of the rows, so that rows are not independent."""
    nodes = [node("ReduceMean", ["x", "axes"], ["mean"]), node("Sub", ["x", "mean"], ["y"])]
    return build(nodes, [floats("x", None, 3)], [floats("y", None, 3)], {"axes": [0]})


def accumulator():
    """A stateful model: y is 100 plus every x so far."""
    nodes = [node("Add", ["total", "x"], ["y"]), node("Identity", ["y"], ["next"])]
    inputs, outputs = ([floats(name, 1) for name in side] for side in [["x", "total"], ["y", "next"]])
    model = build(nodes, inputs, outputs, {"total": np.float32([100])})
    helper.set_model_props(model, {"modelet.state": json.dumps([{"input": "total", "output": "next"}])})
    return model


def counter():
    """Counts to x one step at a time, so the caller chooses how long it runs."""
    body = helper.make_graph(
        [node("Identity", ["go"], ["go_on"]), node("Add", ["so_far", "one"], ["further"])],
        "step",
        [declared("step", 0), declared("go", True), declared("so_far", 0)],
        [declared("go_on", True), declared("further", 0)],
    )
    loop = node("Loop", ["x", "yes", "zero"], ["y"], body=body)
    return build([loop], [declared("x", 0)], [declared("y", 0)], {"yes": True, "zero": 0, "one": 1})


def everything():
    return {
        "double": scaler(2),
        "echo": echo(),
        "typed": echo(without="FP16"),
        "bf16": passthrough(TensorProto.BFLOAT16),
        "text": passthrough(TensorProto.STRING),
        "vector": passthrough(TensorProto.FLOAT),
        "pair": pair(),
        "lookup": lookup(),
        "centerer": centerer(),
        "accumulator": accumulator(),
    }


def tensor(data, name="x", datatype="FP32", **changes) -> dict:
    return {"name": name, "datatype": datatype, "shape": list(np.shape(data)), "data": data} | changes


def request(data=((1, 2, 3),), **changes) -> dict:
    return {"inputs": [tensor(data, **changes)]}


def count_to(steps) -> dict:
    return request(steps, datatype="INT64")


def make_input(library, name, array, **options):
    """An input for Triton's client, whose `library` is its HTTP or its gRPC module."""
    given = library.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
    return given.set_data_from_numpy(array, **options)


def rows_input(library, rows=((1, 2, 3),)):
    return make_input(library, "x", np.float32(rows))
