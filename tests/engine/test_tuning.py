"""The rewrites of converted models for processors with VNNI must change no answer, by even one step."""

import os

import numpy as np
import pytest
from onnx import helper
from operator_cases import whole

from support.graphs import assert_answers, build, declared, modelet, with_outputs_declared
from support.processor import HAS_VNNI, needs


@pytest.mark.parametrize(
    ("kernel", "pads", "width", "scales", "has_bias", "widened"),
    [
        ((3, 3), [1, 1, 1, 1], 24, 8, True, 1),
        ((3, 3), [0, 0, 1, 1], 16, 1, False, 1),
        ((7, 7), [3, 3, 3, 3], 32, 8, True, 1),
        ((2, 5), [0, 1, 0, 2], 20, 8, True, 1),
        ((1, 1), [0, 0, 0, 0], 16, 8, True, 1),
        ((3, 3), [0, 0, 0, 0], 16, 8, True, 0),
        ((3, 3), [1, 1, 1, 1], 18, 8, True, 0),
    ],
)
def test_a_first_convolution_gives_the_same_bytes(kernel, pads, width, scales, has_bias, widened, tmp_path):
    constants = {
        "x_scale": np.float32(0.02),
        "x_zero": np.uint8(114),
        "w": whole("uint8", 8, 3, *kernel),
        "w_scale": np.linspace(0.004, 0.01, scales, dtype="f"),
        "w_zero": np.full(scales, 128, "uint8"),
        "y_scale": np.float32(0.11),
        "y_zero": np.uint8(120),
    } | ({"bias": whole("int16", 8).astype("int32")} if has_bias else {})
    nodes = [
        helper.make_node("BitwiseXor", ["x", "top_bit"], ["flipped"]),
        helper.make_node("Transpose", ["flipped"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("QLinearConv", ["planes", *constants], ["y"], strides=[2, 2], pads=pads),
    ]
    constants["top_bit"] = np.uint8(128)
    inputs = {"x": whole("uint8", 2, 9, width, 3)}
    model = build(nodes, [declared("x", inputs["x"])], [declared("y", np.uint8(0), None)], constants)
    model.producer_name = "modelet"
    assert_answers(tmp_path, model, inputs, with_outputs_declared(model, inputs), "onnxruntime")

    files = tmp_path / "model.onnx", tmp_path / "check.npz"
    log = modelet("check", *files, env=os.environ | {"MODELET_LOG": "modelet=debug"}).stderr
    assert ("tuned the graph for VNNI" in log) == HAS_VNNI
    needs(HAS_VNNI, "VNNI, so the graph ran without the rewrites")
    assert f"signed=1 widened={widened} additions=1" in log
