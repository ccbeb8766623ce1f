"""Small float networks with the traits that make real ones hard to quantize, and a way to quantize them."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.helper import make_node

from support import graphs

ANY_AGREEMENT = "--min-agreement=0"


class Network:
    """Collects nodes. An operand that is not a name becomes a constant."""

    def __init__(self, datatype="float32"):
        self.nodes, self.constants, self.datatype = [], {}, datatype
        self.random = np.random.default_rng(0)

    def op(self, operator, *operands, name=None, **attributes) -> str:
        name = name or f"{operator}{len(self.nodes)}"
        self.nodes.append(make_node(operator, list(map(self.name_of, operands)), [name], name, **attributes))
        return name

    def name_of(self, operand) -> str:
        if isinstance(operand, str):
            return operand
        value, name = np.asarray(operand), f"constant{len(self.constants)}"
        self.constants[name] = value.astype(self.datatype) if value.dtype.kind == "f" else value
        return name

    def weights(self, *shape) -> np.ndarray:
        """By output first. They keep their input's variance."""
        return self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))

    def conv(self, x, weights, name=None, **attributes) -> str:
        pads = [extent // 2 for extent in weights.shape[2:]] * 2
        bias = self.random.normal(size=len(weights)) * weights.std(axis=tuple(range(1, weights.ndim)))
        return self.op("Conv", x, weights, bias, name=name, pads=pads, **attributes)

    def dense(self, x, weights, name=None) -> str:
        return self.op("Add", self.op("MatMul", x, weights.T, name=name), self.weights(len(weights)) / 10)

    def model(self, shape, output_shape, output="y", opset=18, given=None) -> onnx.ModelProto:
        """From `x` to the last node's output."""
        self.nodes[-1].output[0] = output
        x = graphs.declared("x", np.zeros(0, given or self.datatype), shape)
        y = graphs.declared(output, np.zeros(0, self.datatype), output_shape)
        return graphs.build(self.nodes, [x], [y], self.constants, opset)


def convolutional(datatype="float32", opset=18, batch=None) -> onnx.ModelProto:
    """A stem, a pool, an inverted residual and a head. The wide layer's channels differ a hundredfold."""
    n, gains = Network(datatype), np.geomspace(0.03, 3, 32).reshape(-1, 1, 1, 1)

    def relu6(x):
        return n.op("Clip", x, 0.0, 6.0) if opset > 10 else n.op("Clip", x, min=0.0, max=6.0)

    x = n.conv("x", n.weights(16, 3, 3, 3))
    x = n.op("BatchNormalization", x, *n.random.uniform(0.5, 1.5, (4, 16)))
    x = n.op("MaxPool", n.op("Relu", x), kernel_shape=[2, 2], strides=[2, 2])
    y = relu6(n.conv(x, n.weights(32, 16, 1, 1) * gains))
    y = relu6(n.conv(y, n.weights(32, 1, 3, 3) / gains, group=32))
    x = n.op("Relu", n.op("Add", x, n.conv(y, n.weights(16, 32, 1, 1))))
    x = n.op("Flatten", n.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]))
    n.op("Gemm", x, n.weights(8, 64), n.weights(8), transB=1)
    return n.model([batch, 3, 8, 8], [batch, 8], opset=opset)


def perceptron(batch=None) -> onnx.ModelProto:
    n = Network()
    n.dense(n.op("Relu", n.dense("x", n.weights(32, 16))), n.weights(8, 32))
    return n.model([batch, 16], [batch, 8])


def normal(*shape, seed=1) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=shape).astype("f")


def answers(model: Path, x: np.ndarray) -> np.ndarray:
    """From stock ONNX Runtime, with its default settings."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options).run(None, {"x": x})[0]


def error(got: np.ndarray, expected: np.ndarray) -> float:
    return np.linalg.norm(got.astype(float) - expected) / np.linalg.norm(expected.astype(float))


@dataclass
class Attempt:
    float_model: Path
    to: Path
    done: subprocess.CompletedProcess

    @property
    def model(self) -> Path:
        assert self.done.returncode == 0, self.done.stderr
        return self.to if self.to.suffix == ".onnx" else self.to / "model.onnx"

    @property
    def operators(self) -> list[str]:
        return [node.op_type for node in onnx.load(self.model).graph.node]

    def line(self, title: str) -> str:
        assert self.done.returncode == 0, self.done.stderr
        return re.search(rf"^{title}: +(.*)$", self.done.stdout, re.MULTILINE)[1]

    def error_on(self, x: np.ndarray) -> float:
        return error(answers(self.model, x), answers(self.float_model, x))

    def refusal(self) -> str:
        """Nothing may be left behind, not even a hidden draft."""
        assert self.done.returncode == 1, self.done.stdout + self.done.stderr
        assert not self.to.exists() and not list(self.to.parent.glob(".tmp*"))
        return self.done.stderr


def quantize(folder: Path, model, samples, *flags, to="int8") -> Attempt:
    """`model` is a path or a graph. `samples` are a path, the array for `x`, or arrays by input."""
    if isinstance(model, onnx.ModelProto):
        model = graphs.save(folder, model)
    if not isinstance(samples, Path):
        samples = graphs.record(folder, samples if isinstance(samples, dict) else {"x": samples}, {})
    done = graphs.modelet("quantize", model, "--samples", samples, "-o", folder / to, "--threads=1", *flags)
    return Attempt(model, folder / to, done)
