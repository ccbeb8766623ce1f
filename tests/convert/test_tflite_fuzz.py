"""A damaged TFLite file converts or gives an error, with no panic, hang or huge allocation.

FUZZ_ROUNDS=50 mutates every case 50 times in each way, and FUZZ_SEED gives other mutations. Keep what
that finds as a case of the last test.
"""

import copy
import os
import random
import struct
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import recorded
from ai_edge_litert import schema_py_generated as schema
from recorded import survives

from tflite_cases.graph import Graph, Type, options

CASES = recorded.cases(Path(__file__).parent / "tflite")
ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", "1")), os.environ.get("FUZZ_SEED", "")
NUMBERS = [0, 0, 1, 1, 2, 3, 4, 5, 9, 33, 127, 1 << 16, 1 << 30, (1 << 31) - 1, -1, -1, -2, -5, -(1 << 31)]


def overwrite(content: bytes, rng: random.Random) -> bytes:
    at = rng.randrange(len(content))
    word = struct.pack("<i", rng.choice(NUMBERS))
    return (
        content[:at] + rng.randbytes(1) + content[at + 1 :]
        if at % 4
        else content[:at] + word + content[at + 4 :]
    )


def scramble(content: bytes, rng: random.Random) -> bytes:
    """Changes bytes, which tries the offsets."""
    for _ in range(rng.choice([1, 3, 10])):
        content = overwrite(content, rng)
    return content


def changed(value, rng: random.Random):
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return rng.choice([0.0, -1.0, 1e38, float("inf"), float("nan")])
    if isinstance(value, int):
        return rng.choice(NUMBERS)
    numbers = [] if value is None else np.asarray(value).tolist()
    at = rng.randrange(len(numbers) + 1)
    numbers[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.choice([[], *[[rng.choice(NUMBERS)]] * 3])
    return numbers


def alter_node(model, graph, node, rng: random.Random):
    way, tensors = rng.randrange(8), [n for n in (*node.inputs, *node.outputs) if 0 <= n < len(graph.tensors)]
    tensor = graph.tensors[rng.choice(tensors or [0])]
    buffer = model.buffers[tensor.buffer]
    if way == 0:
        code = model.operatorCodes[node.opcodeIndex]
        code.builtinCode, code.deprecatedBuiltinCode, node.builtinOptions = rng.randrange(166), 0, None
    elif way == 1:
        node.inputs = [
            rng.randrange(-1, len(graph.tensors)) if rng.random() < 0.3 else n for n in node.inputs
        ]
    elif way == 2:
        tensor.type = rng.randrange(20)
    elif way == 3 and node.builtinOptions and vars(node.builtinOptions):
        name, value = rng.choice(list(vars(node.builtinOptions).items()))
        setattr(node.builtinOptions, name, value if isinstance(value, bytes) else changed(value, rng))
    elif way == 3 and node.customOptions is not None and len(node.customOptions):
        node.customOptions = list(overwrite(bytes(node.customOptions), rng))
    elif way in (4, 5) and buffer.data is not None and len(buffer.data) >= 4:
        data, at = bytearray(buffer.data), 4 * rng.randrange(len(buffer.data) // 4)
        data[at : at + 4] = struct.pack("<i", rng.choice(NUMBERS))
        buffer.data = np.frombuffer(data, np.uint8)
    else:
        tensor.shape, tensor.shapeSignature = changed(tensor.shape, rng), None
        count = int(np.prod(tensor.shape, dtype=object))
        if buffer.data is not None and 0 <= count < 1000:
            width = {1: 2, 3: 1, 4: 8, 6: 1, 7: 2, 9: 1}.get(tensor.type, 4)
            buffer.data = np.resize(np.asarray(buffer.data, np.uint8), count * width)


def alter(content: bytes, rng: random.Random) -> bytes:
    """Changes one node and leaves a well-formed file, which tries the lowerings."""
    original = schema.ModelT.InitFromPackedBuf(content, 0)
    while True:
        model = copy.deepcopy(original)
        graph = rng.choice(model.subgraphs)
        node = rng.choice(graph.operators)
        node.inputs, node.outputs = (
            [] if ends is None else list(ends) for ends in (node.inputs, node.outputs)
        )
        try:
            for _ in range(rng.choice([1, 1, 2, 3])):
                alter_node(model, graph, node, rng)
            builder = flatbuffers.Builder()
            builder.Finish(model.Pack(builder), b"TFL3")
        except TypeError:  # the number does not fit its field
            continue
        return bytes(builder.Output())


@pytest.mark.parametrize("mutate", [scramble, alter])
@pytest.mark.parametrize("archive", sorted({case.archive.name for case in CASES}))
def test_mutated_models(archive, mutate, tmp_path):
    for case in (case for case in CASES if case.archive.name == archive):
        model = case.unpack(tmp_path / case.name)
        content, rng = model.read_bytes(), random.Random(SEED + case.name)
        for _ in range(ROUNDS):
            model.write_bytes(mutate(content, rng))
            survives(model)


def test_a_truncated_model_is_named_as_such(tmp_path):
    model = next(case for case in CASES if case.name == "mobile_network.int8").unpack(tmp_path)
    content = model.read_bytes()
    for length in (8, 100, len(content) // 2, len(content) - 16):
        model.write_bytes(content[:length])
        assert "damaged or incomplete" in recorded.refusal(model)


def calls_itself(g: Graph):
    g.op("IF", [True], g.input(1), opts=options("If"))


def has_a_huge_variable(g: Graph):
    g.op("NEG", g.variable(Type("float32"), 1 << 20, 1 << 20))


def shares_one_buffer(g: Graph):
    first = g.constant(np.zeros(1 << 18, np.float32))
    for _ in range(2000):
        g.op("SHAPE", g.declare(first.type, [1 << 18]), to="int32")
        g.tensors[-2].buffer = g.tensors[first.number].buffer


def asks_for_large_tables(g: Graph):
    power = g.input(1, 1, 1)
    g.tensors[power.number].shape = [1, 1, 1 << 16]
    limits = {"lower_frequency_limit": 20, "upper_frequency_limit": 30}
    for _ in range(1000):
        g.op(
            "Mfcc",
            power,
            [16000],
            opts=limits | {"filterbank_channel_count": 300, "dct_coefficient_count": 1},
        )


def repeats_a_long_string(g: Graph):
    g.op("TILE", g.constant(["x" * 100_000]), [1 << 16])


def repeats_an_output(g: Graph):
    g.outputs = [g.input(1)] * 20_000


@pytest.mark.parametrize(
    ("build", "said"),
    [
        (calls_itself, "nested more than"),
        (has_a_huge_variable, "far more data than it holds"),
        (shares_one_buffer, "far more data than it holds"),
        (asks_for_large_tables, "far more data than it holds"),
        (repeats_a_long_string, ""),
        (repeats_an_output, ""),
    ],
)
def test_a_small_file_cannot_ask_for_endless_work(build, said, tmp_path):
    build(g := Graph("float32"))
    (tmp_path / "model").write_bytes(g.pack())
    message = survives(tmp_path / "model")
    assert said in message and bool(message) == bool(said)
