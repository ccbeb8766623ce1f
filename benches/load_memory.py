"""The server's peak memory while it loads a model with external data, over the size of that data.

    tools/venv client python benches/load_memory.py target/release/modelet

It needs 1.2 GiB of room in the temporary folder, 4 GiB of memory, and Linux.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

MIB = 1 << 20
SIZE = 1152 * MIB
WIDTH = 2048
ALLOWED = 1.2

Weights = Callable[[int, list[int]], str]


def float_layers(weights: Weights) -> list[onnx.NodeProto]:
    shape = [WIDTH, WIDTH]
    return [
        helper.make_node("MatMul", [f"v{index}", weights(TensorProto.FLOAT, shape)], [f"v{index + 1}"])
        for index in range(SIZE // (4 * WIDTH**2))
    ]


def int8_layers(weights: Weights) -> list[onnx.NodeProto]:
    scale = helper.make_node("Constant", [], ["scale"], value_float=1e-5)
    return [scale] + [
        helper.make_node(
            "DynamicQuantizeMatMul",
            [f"v{index}", weights(TensorProto.INT8, [WIDTH, WIDTH]), "scale"],
            [f"v{index + 1}"],
            domain="com.microsoft",
        )
        for index in range(SIZE // WIDTH**2)
    ]


def one_table(weights: Weights) -> list[onnx.NodeProto]:
    table = weights(TensorProto.FLOAT, [SIZE // (4 * WIDTH), WIDTH])
    return [
        helper.make_node("ArgMax", ["v0"], ["row"], axis=1, keepdims=0),
        helper.make_node("Gather", [table, "row"], ["v1"]),
    ]


def layers_in_an_if(weights: Weights) -> list[onnx.NodeProto]:
    def branch(name: str, nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
        result = helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, [1, WIDTH])
        return helper.make_graph(nodes, name, [], [result])

    layers = branch("layers", float_layers(weights))
    nothing = branch("nothing", [helper.make_node("Identity", ["v0"], ["same"])])
    return [
        # A constant condition would be folded, and the If with it.
        helper.make_node("ReduceMax", ["v0"], ["largest"], keepdims=0),
        helper.make_node("Cast", ["largest"], ["condition"], to=TensorProto.BOOL),
        helper.make_node("If", ["condition"], ["y"], then_branch=layers, else_branch=nothing),
    ]


def float_convolutions(weights: Weights) -> list[onnx.NodeProto]:
    count, shape = SIZE // (4 * WIDTH**2), [WIDTH, WIDTH, 1, 1]
    return [
        helper.make_node("Constant", [], ["axes"], value_ints=[2, 3]),
        helper.make_node("Unsqueeze", ["v0", "axes"], ["c0"]),
        *(
            helper.make_node("Conv", [f"c{index}", weights(TensorProto.FLOAT, shape)], [f"c{index + 1}"])
            for index in range(count)
        ),
        helper.make_node("Flatten", [f"c{count}"], ["y"]),
    ]


# ONNX Runtime itself copies all of these weights at once, so they are reported but not held to ALLOWED.
COPIED = [layers_in_an_if, float_convolutions]


def write(folder: Path, make_nodes: Callable[[Weights], list[onnx.NodeProto]]) -> Path:
    tensors: list[TensorProto] = []
    random = np.random.default_rng(0)
    with (folder / "weights").open("wb") as file:

        def weights(datatype: int, shape: list[int]) -> str:
            tensor = TensorProto(name=f"w{len(tensors)}", data_type=datatype, dims=shape)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            # ONNX Runtime would keep equal layers only once.
            row = random.integers(-127, 128, WIDTH).astype(helper.tensor_dtype_to_np_dtype(datatype))
            file.writelines([row.tobytes()] * shape[0])
            tensors.append(tensor)
            return tensor.name

        nodes = make_nodes(weights)
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, WIDTH])
        for name in ["v0", nodes[-1].output[0]]
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "large", [x], [y], tensors)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")
    return folder / "model.onnx"


def memory(binary: str, model: Path) -> list[int]:
    """The peak, and what is held once the model serves."""
    command = [binary, "serve", str(model), "--listen=127.0.0.1:0", "--log-format=json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            if not any('"message":"serving"' in line for line in server.stderr or []):
                sys.exit(f"{model} was not served")
            status = Path(f"/proc/{server.pid}/status").read_text()
        finally:
            server.kill()
    return [1024 * int(re.findall(rf"{key}:\s*(\d+)", status)[0]) for key in ["VmHWM", "VmRSS"]]


def main(binary: str) -> None:
    print(f"| {SIZE // MIB:,} MiB as | Peak, MiB | Over its size | Serving, MiB |\n|---|---|---|---|")
    peaks = []
    for make_nodes in float_layers, int8_layers, one_table, *COPIED:
        with tempfile.TemporaryDirectory() as folder:
            peak, held = memory(binary, write(Path(folder), make_nodes))
        if make_nodes not in COPIED:
            peaks.append(peak)
        name = make_nodes.__name__.replace("_", " ")
        print(f"| {name} | {peak // MIB:,} | {peak / SIZE:.2f} | {held // MIB:,} |", flush=True)
    if max(peaks) > ALLOWED * SIZE:
        sys.exit(f"a load may take {ALLOWED} times the size of the external data")


if __name__ == "__main__":
    main(sys.argv[1])
