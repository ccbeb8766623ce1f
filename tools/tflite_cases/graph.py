"""Writes TFLite files operator by operator, which reaches options that no exporter would choose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from numpy.typing import NDArray

Array = NDArray[Any]

SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)
QUANTIZED = "int8 uint8 int16"


@dataclass(frozen=True)
class Type:
    name: str
    scales: Sequence[float] = ()
    zero_point: int = 0
    axis: int = 0


@dataclass(frozen=True)
class Tensor:
    number: int
    type: Type


def options(table: str, **fields: Any) -> Any:
    made = getattr(schema, f"{table}OptionsT")()
    for name, value in fields.items():
        getattr(made, name)  # a misspelt field must not pass
        setattr(made, name, value)
    return made


def packed_strings(array: Array) -> bytes:
    texts = [text.encode() for text in array.ravel()]
    ends = np.cumsum([4 * (len(texts) + 2), *map(len, texts)])
    return np.array([len(texts), *ends], "<i4").tobytes() + b"".join(texts)


class Graph:
    """A subgraph. Unless `outputs` is set, its outputs are the results that nothing uses."""

    def __init__(self, numbers: str, parent: Graph | None = None) -> None:
        self.numbers = numbers
        self.rng: np.random.Generator = parent.rng if parent else np.random.default_rng(0)
        self.family: list[Graph] = parent.family if parent else []
        self.model: Any = parent.model if parent else schema.ModelT()
        if not parent:
            self.model.version, self.model.operatorCodes, self.model.buffers = 3, [], [schema.BufferT()]
        self.index = len(self.family)
        self.family.append(self)
        self.tensors: list[Any] = []
        self.nodes: list[Any] = []
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] | None = None
        self.calls: list[dict[str, Array]] = [{}]
        self.needs_xnnpack = False
        # Otherwise a quantized output may be one step off.
        self.is_exact = False
        # How far a float may be off, as a share of its output's largest magnitude.
        self.tolerance: float | None = None
        # Set only where LiteRT has no kernel for an operator.
        self.answers: dict[str, Array] | None = None

    def subgraph(self) -> Graph:
        return Graph(self.numbers, self)

    def normal(self, *shape: int, spread: float = 1) -> Array:
        return np.asarray(self.rng.standard_normal(shape) * spread, np.float32)

    def covering(self, low: float, high: float, numbers: str | None = None) -> Type:
        """The graph's type of numbers, with a scale that covers this range if it is a quantized one."""
        name = numbers or self.numbers
        if name not in QUANTIZED.split():
            return Type(name)
        if name == "int16":
            return Type(name, [max(-low, high) / 32767])
        scale = (high - low) / 255
        return Type(name, [scale], round(np.iinfo(name).min - low / scale))

    def stored(self, values: Array, kind: Type) -> Array:
        if not kind.scales:
            return values.astype(kind.name)
        shape = [-1 if axis == kind.axis else 1 for axis in range(values.ndim)]
        steps = np.round(values / np.reshape(kind.scales, shape)) + kind.zero_point
        limits = np.iinfo(kind.name)
        return np.asarray(np.clip(steps, limits.min, limits.max), kind.name)

    def declare(self, kind: Type, shape: Sequence[int] = (), data: bytes = b"", name: str = "t") -> Tensor:
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"{name}_{len(self.tensors)}", list(shape)
        tensor.type = getattr(schema.TensorType, kind.name.upper())
        if kind.scales:
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale = list(kind.scales)
            tensor.quantization.zeroPoint = [kind.zero_point] * len(kind.scales)
            tensor.quantization.quantizedDimension = kind.axis
        if data:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT())
            self.model.buffers[-1].data = np.frombuffer(data, np.uint8)
        self.tensors.append(tensor)
        return Tensor(len(self.tensors) - 1, kind)

    def typed(self, values: Any, kind: Type | None) -> tuple[Array, Type]:
        """Python's own numbers become INT32 and FLOAT32."""
        array = np.asarray(values)
        if kind:
            return self.stored(array, kind), kind
        if array.dtype.kind == "U":
            return array, Type("string")
        if not isinstance(values, np.ndarray | np.generic) and array.dtype.kind in "if":
            array = array.astype(f"{array.dtype.kind}4")
        return array, Type(array.dtype.name)

    def constant(self, values: Any, kind: Type | None = None) -> Tensor:
        array, kind = self.typed(values, kind)
        return self.declare(
            kind, array.shape, packed_strings(array) if kind.name == "string" else array.tobytes()
        )

    def given(self, values: Any, kind: Type | None = None, dynamic: Sequence[int] = ()) -> Tensor:
        array, kind = self.typed(values, kind)
        shape = [1 if axis in dynamic else extent for axis, extent in enumerate(array.shape)]
        self.inputs.append(self.declare(kind, shape, name="in"))
        if dynamic:
            self.tensors[-1].shapeSignature = [-1 if axis in dynamic else n for axis, n in enumerate(shape)]
        self.calls[0][self.tensors[-1].name] = array
        return self.inputs[-1]

    def input(self, *shape: int, low: float = -3, high: float = 4, dynamic: Sequence[int] = ()) -> Tensor:
        """Random numbers of the graph's type."""
        return self.given(self.rng.uniform(low, high, shape), self.covering(min(low, 0), high), dynamic)

    def call_again(self, times: int) -> None:
        """Further calls with the inputs' elements shuffled, in which state shows."""
        for _ in range(times):
            shuffled = {
                name: self.rng.permuted(x.ravel()).reshape(x.shape) for name, x in self.calls[0].items()
            }
            self.calls.append(shuffled)

    def variable(self, kind: Type, *shape: int) -> Tensor:
        made = self.declare(kind, shape, name="state")
        self.tensors[-1].isVariable = True
        return made

    def weights(self, *shape: int, axis: int | None = None, spread: float = 0.3) -> Tensor:
        """Weights for the graph's type. Signed ones have a scale for each position along `axis`."""
        values = self.normal(*shape, spread=spread)
        if self.numbers == "float32":
            return self.constant(values)
        if self.numbers == "uint8":
            return self.constant(values, self.covering(float(values.min()), float(values.max())))
        others = tuple(other for other in range(len(shape)) if other != axis)
        scales = np.abs(values).max(others).ravel() / 127
        return self.constant(values, Type("int8", scales.tolist(), 0, axis or 0))

    def bias(self, count: int, x: Tensor, weights: Tensor) -> Tensor:
        if not x.type.scales:
            return self.constant(self.normal(count))
        scales = [x.type.scales[0] * scale for scale in weights.type.scales]
        return self.constant(self.normal(count), Type("int64" if x.type.name == "int16" else "int32", scales))

    def node(
        self, name: str, inputs: Sequence[Any], results: Sequence[Type | str], opts: Any = None
    ) -> list[Tensor]:
        """An input is a Tensor, None, or a constant's values. A custom operator takes a dict or bytes."""
        node, code = schema.OperatorT(), schema.OperatorCodeT()
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1  # LiteRT never had its first version
        table = type(opts).__name__.removesuffix("T")
        if code.builtinCode == schema.BuiltinOperator.CUSTOM:
            code.customCode = name
            node.customOptions = list(flexbuffers.Dumps(opts) if isinstance(opts, dict) else opts or b"")
        elif hasattr(schema.BuiltinOptions2, table):
            node.builtinOptions2Type, node.builtinOptions2 = getattr(schema.BuiltinOptions2, table), opts
        elif opts:
            node.builtinOptionsType, node.builtinOptions = getattr(schema.BuiltinOptions, table), opts
        node.opcodeIndex = len(self.model.operatorCodes)
        self.model.operatorCodes.append(code)
        operands = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        made = [self.declare(Type(kind) if isinstance(kind, str) else kind, name=name) for kind in results]
        node.inputs, node.outputs = [x.number if x else -1 for x in operands], [y.number for y in made]
        self.nodes.append(node)
        return made

    def op(self, name: str, *inputs: Any, opts: Any = None, to: Type | str | None = None) -> Tensor:
        """An operator with one result, by default of its first Tensor's type."""
        return self.node(name, inputs, [to or next(x.type for x in inputs if isinstance(x, Tensor))], opts)[0]

    def shaped(self, tensor: Tensor, *shape: int) -> Tensor:
        """Declares a result's shape, for the kernels that do not work it out."""
        self.tensors[tensor.number].shape = list(shape)
        return tensor

    def finish(self) -> Any:
        used = {number for node in self.nodes for number in node.inputs}
        ends = [number for node in self.nodes for number in node.outputs if number not in used]
        graph = schema.SubGraphT()
        graph.tensors, graph.operators, graph.inputs = (
            self.tensors,
            self.nodes,
            [x.number for x in self.inputs],
        )
        graph.outputs = ends if self.outputs is None else [y.number for y in self.outputs]
        return graph

    def pack(self) -> bytes:
        self.model.subgraphs = [graph.finish() for graph in self.family]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())
