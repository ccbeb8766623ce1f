"""The models of the race, the request that each is sent, and the bare engines that set its limit."""

import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

RNG = np.random.default_rng(0)
ROW = {"input": RNG.normal(size=(1, 32)).astype("float32")}
IMAGE = RNG.normal(size=(1, 3, 224, 224)).astype("float32")
PIXELS = IMAGE.transpose(0, 2, 3, 1).copy()
TOKENS: Tensors = {
    "input_ids": RNG.integers(1000, 20000, (1, 128)),
    "attention_mask": np.ones((1, 128), "int64"),
    "token_type_ids": np.zeros((1, 128), "int64"),
}


@dataclass(frozen=True)
class Workload:
    file: str
    inputs: Tensors
    is_small: bool = False  # sent as JSON, and batched by the peers that can

    @property
    def is_onnx(self) -> bool:
        return self.file.endswith(".onnx")


WORKLOADS = {
    "mlp": Workload("mlp.onnx", ROW, is_small=True),
    "forest": Workload("forest.onnx", ROW, is_small=True),
    "mobilenet": Workload("mobilenet_v2.onnx", {"input": IMAGE}),
    "resnet50": Workload("resnet50.onnx", {"input": IMAGE}),
    "minilm": Workload("minilm.onnx", TOKENS),
    "minilm-int8": Workload("minilm_int8.onnx", TOKENS),
    "tflite-f32": Workload("mobilenet_v2_f32.tflite", {"input": PIXELS}),
    "tflite-int8": Workload("mobilenet_v2_int8.tflite", {"input": (PIXELS * 40).clip(-128, 127).astype("b")}),
}


def own_runtime(path: Path, inputs: Tensors) -> tuple[str, Callable[[], Tensors]]:
    """The format's own runtime, which is also the reference for the answers."""
    if path.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        runner = Interpreter(str(path), num_threads=1).get_signature_runner()
        return "LiteRT", lambda: runner(**inputs)
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return "ONNX Runtime", lambda: dict(zip(names, session.run(names, inputs), strict=True))


def bare_engines(path: Path, inputs: Tensors) -> dict[str, Callable[[], Tensors]]:
    """Those that can run the model and answer as its own runtime does."""
    name, reference = own_runtime(path, inputs)
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # no usage reports
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    try:
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    except RuntimeError:
        return {name: reference}
    feed = list(inputs.values()) if len(inputs) == 1 else inputs
    if not all(map(agrees, request.infer(feed).values(), reference().values())):
        print(f"OpenVINO is too far from {name} on {path.name}, and is left out", file=sys.stderr)
        return {name: reference}
    return {name: reference, "OpenVINO": lambda: request.infer(feed)}


def calls_per_second(call: Callable[[], object], seconds: float, cores: list[int]) -> float:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    call()
    count, started = 0, time.monotonic()
    while (elapsed := time.monotonic() - started) < seconds:
        call()
        count += 1
    os.sched_setaffinity(0, allowed)
    return count / elapsed


def agrees(got: NDArray[Any], expected: NDArray[Any]) -> bool:
    """Loose, because quantized engines differ. It only keeps a broken contender out of the race."""
    difference = got.ravel().astype(float) - expected.ravel().astype(float)
    if expected.dtype == np.int8:  # LiteRT's own two kernel sets are five steps apart here
        return bool(np.abs(difference).max() <= 8)
    return bool(np.linalg.norm(difference) <= 0.1 * np.linalg.norm(expected.astype(float)))
