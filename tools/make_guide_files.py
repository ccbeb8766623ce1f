"""Writes the small models and the picture that the guides use, into docs/guides/files.

    tools/venv models python tools/make_guide_files.py

No model here is trained. Their weights are written out below, so that each is a few kilobytes.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node
from PIL import Image, ImageDraw, ImageFilter

FILES = Path(__file__).parents[1] / "docs/guides/files"
SIDE = 256
CELL = 8
# From a pump's temperature, vibration and pressure to the logits of "healthy" and "worn".
WEIGHTS = np.array([[0, 0.02], [0, 1.1], [0, -0.6]], np.float32)
BIAS = np.array([0, -3.5], np.float32)
TRITON_CONFIG = """\
name: "pumps"
platform: "onnxruntime_onnx"
max_batch_size: 8
input [{ name: "readings", data_type: TYPE_FP32, dims: [3] }]
output [{ name: "probabilities", data_type: TYPE_FP32, dims: [2], label_filename: "labels.txt" }]
dynamic_batching {}
"""


def write(name: str, content: bytes) -> None:
    (FILES / name).parent.mkdir(parents=True, exist_ok=True)
    (FILES / name).write_bytes(content)


def model(nodes: list[onnx.NodeProto], tensors: dict[str, list[Any]], constants: dict[str, Any]) -> bytes:
    """`tensors` has the shapes of the input and then of the output."""
    given, answer = (helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in tensors.items())
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "guide", [given], [answer], weights)
    built = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(built, full_check=True)
    return bytes(built.SerializeToString())


def pumps(gain: float, *before: str) -> bytes:
    """A linear classifier, whose readings first go through the operator in `before`, if there is one."""
    nodes = [
        *(make_node(operator, ["readings"], ["features"]) for operator in before),
        make_node("Gemm", ["features" if before else "readings", "weights", "bias"], ["logits"]),
        make_node("Softmax", ["logits"], ["probabilities"]),
    ]
    tensors: dict[str, list[Any]] = {"readings": ["pumps", 3], "probabilities": ["pumps", 2]}
    return model(nodes, tensors, {"weights": WEIGHTS * gain, "bias": BIAS})


def save_pumps_for_tensorflow(folder: Path) -> None:
    def answer(readings: Any) -> dict[str, Any]:
        return {"probabilities": tf.nn.softmax(tf.matmul(readings, WEIGHTS) + BIAS)}

    signature = tf.function(answer).get_concrete_function(tf.TensorSpec([None, 3], tf.float32))
    tf.saved_model.save(tf.Module(), str(folder), signatures=signature)


def detector() -> bytes:
    """Finds small orange and blue patches, and answers in YOLO's layout.

    Each cell of a grid is scored by its colour. Its box is the mean and the spread of the coloured
    pixels around it, so the cells of one patch give the same box.
    """
    grid: dict[str, Any] = {"strides": [CELL] * 2}
    around: dict[str, Any] = dict(grid, kernel_shape=[9 * CELL] * 2, pads=[4 * CELL] * 4, count_include_pad=1)

    def mean_of(name: str) -> list[onnx.NodeProto]:
        return [
            make_node("Mul", ["coloured", name], [f"{name}_weighted"]),
            make_node("AveragePool", [f"{name}_weighted"], [f"{name}_sum"], **around),
            make_node("Div", [f"{name}_sum", "mass"], [f"{name}_mean"]),
        ]

    nodes = [
        make_node("Conv", ["images", "colours", "offsets"], ["logits"]),
        make_node("Sigmoid", ["logits"], ["likeness"]),
        make_node("AveragePool", ["likeness"], ["scores"], kernel_shape=[CELL] * 2, **grid),
        make_node("ReduceMax", ["likeness"], ["best"], axes=[1]),
        make_node("ThresholdedRelu", ["best"], ["coloured"], alpha=0.5),
        make_node("AveragePool", ["coloured"], ["share"], **around),
        make_node("Add", ["share", "tiny"], ["mass"]),
        make_node("Add", ["columns", "rows"], ["place"]),
        make_node("Mul", ["place", "place"], ["square"]),
        *mean_of("place"),
        *mean_of("square"),
        make_node("Mul", ["place_mean", "place_mean"], ["centre_squared"]),
        make_node("Sub", ["square_mean", "centre_squared"], ["difference"]),
        make_node("Relu", ["difference"], ["variance"]),
        make_node("Sqrt", ["variance"], ["spread"]),
        make_node("Mul", ["spread", "width"], ["size"]),
        make_node("Concat", ["place_mean", "size", "scores"], ["cells"], axis=1),
        make_node("Reshape", ["cells", "shape"], ["output0"]),
    ]
    places = np.stack([np.arange(SIDE) + 0.5, np.zeros(SIDE)]).astype(np.float32)
    shape = [1, 6, (SIDE // CELL) ** 2]
    constants = {
        "colours": np.array([[18, 0, -18], [-18, 0, 18]], np.float32).reshape(2, 3, 1, 1),
        "offsets": np.array([-5, -6], np.float32),
        "columns": places.reshape(1, 2, 1, SIDE),
        "rows": places[::-1].reshape(1, 2, SIDE, 1),
        "tiny": np.float32(1e-9),
        "width": np.float32(5),
        "shape": np.array(shape),
    }
    return model(nodes, {"images": [1, 3, SIDE, SIDE], "output0": shape}, constants)


def draw_part(path: Path) -> None:
    """A steel plate on a conveyor belt, with a patch of rust and a drop of paint."""
    random = np.random.default_rng(1)
    picture = Image.new("RGB", (1280, 800), (38, 40, 43))
    draw = ImageDraw.Draw(picture)
    for left in range(0, 1280, 64):
        draw.line([left, 0, left, 800], (30, 32, 34), 6)
    draw.rounded_rectangle([170, 134, 1130, 694], 60, (16, 17, 18))
    draw.rounded_rectangle([160, 120, 1120, 680], 60, (172, 176, 180), (212, 215, 218), 6)
    for x, y, radius in [(250, 210, 34), (1030, 210, 34), (250, 590, 34), (1030, 590, 34), (640, 400, 110)]:
        draw.circle((x, y), radius, (30, 32, 34), (120, 124, 128), 8)
    for x, y, radius, red in random.uniform((365, 455, 10, 150), (455, 525, 22, 185), (40, 4)):
        draw.circle((x, y), radius, (int(red), 86, 38))
    for x, y, radius in [(890, 310, 36), (920, 336, 20), (864, 284, 14)]:
        draw.circle((x, y), radius, (44, 98, 176))
    picture.filter(ImageFilter.GaussianBlur(1.5)).reduce(2).save(path, quality=90)


def main() -> None:
    write("pumps/v1.onnx", pumps(1))
    # The logarithm of a temperature below zero is NaN.
    write("pumps/v2.onnx", pumps(1, "Log"))
    write("pumps/v3.onnx", pumps(1.2))
    write("triton/pumps/1/model.onnx", pumps(1.2))
    write("triton/pumps/2/model.onnx", pumps(1))
    write("triton/pumps/config.pbtxt", TRITON_CONFIG.encode())
    write("triton/pumps/labels.txt", b"healthy\nworn\n")
    save_pumps_for_tensorflow(FILES / "tensorflow/pumps/1")
    write("defects.onnx", detector())
    write("labels.txt", b"rust\npaint\n")
    draw_part(FILES / "part.jpg")


if __name__ == "__main__":
    main()
