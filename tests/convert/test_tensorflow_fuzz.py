"""A damaged graph or checkpoint converts or gives an error, with no panic, hang or huge allocation.

FUZZ_ROUNDS=50 mutates every case 50 times, and FUZZ_SEED gives other mutations.
"""

import contextlib
import os
import random
import struct
from pathlib import Path

import pytest
import recorded
import wire
from recorded import survives

CASES = recorded.cases(Path(__file__).parent / "tensorflow")
ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", "1")), os.environ.get("FUZZ_SEED", "")
NUMBERS = [0, 1, 2, 3, 4, 7, 9, 33, 255, 1 << 16, (1 << 31) - 1, 1 << 31, 1 << 40, (1 << 63) - 1]
NUMBERS += [-1, -2, -5, -(1 << 31), -(1 << 63)]


def named(name: str) -> recorded.Case:
    return next(case for case in CASES if case.name == name)


def mutate(fields: list[wire.Field], rng: random.Random, undo: contextlib.ExitStack):
    """Most changes leave a well-formed message, so that they reach the lowerings."""
    places = list(wire.walk(fields))
    numeric = [p for p in places if p[1].kind == wire.VARINT or p[1].number in (3, 4, 7, 10)]
    for _ in range(rng.choice([1, 1, 2, 4])):
        holder, field = rng.choice(rng.choice([places, numeric or places]))
        undo.callback(holder.__setitem__, slice(None), holder[:])
        undo.callback(setattr, field, "value", field.value)
        way, number = rng.random(), rng.choice(NUMBERS)
        if way < 0.1:
            holder[:] = [other for other in holder if other is not field]
        elif way < 0.15:
            holder.append(field)
        elif field.kind == wire.VARINT:
            field.value = number
        elif way < 0.5 or isinstance(field.value, list):
            alike = [
                other.value for _, other in places if (other.number, other.kind) == (field.number, field.kind)
            ]
            value = rng.choice(alike)
            field.value = wire.encode(value) if isinstance(value, list) else value
        elif way < 0.75 and field.kind == wire.BYTES:
            field.value = field.value[: rng.randrange(len(field.value) + 1)] + wire.varint(number)
        elif len(field.value) >= 4:
            at = 4 * rng.randrange(len(field.value) // 4)
            field.value = field.value[:at] + struct.pack("<I", number % 2**32) + field.value[at + 4 :]


@pytest.mark.parametrize("archive", sorted({case.archive.name for case in CASES}))
def test_mutated_graphs(archive, tmp_path):
    for case in (case for case in CASES if case.archive.name == archive):
        model = case.unpack(tmp_path / case.name)
        file = model if model.is_file() else model / "saved_model.pb"
        fields, rng = wire.decode(file.read_bytes()), random.Random(SEED + case.name)
        for _ in range(ROUNDS):
            with contextlib.ExitStack() as undo:
                mutate(fields, rng, undo)
                file.write_bytes(wire.encode(fields))
            survives(model)


def checksum(data: bytes) -> bytes:
    """CRC-32C, in the form in which a checkpoint stores it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def blocks(index: bytes) -> list[tuple[int, int]]:
    """Where the one block of entries and the block that lists it begin and end."""
    numbers, at = [], len(index) - 48
    for _ in range(4):
        number, at = wire.read_varint(index, at)
        numbers.append(number)
    metadata, _, listing, size = numbers
    return [(0, metadata - 4), (listing, listing + size + 1)]


@pytest.mark.parametrize("name", ["weights.v2", "partitioned.v1", "saved_table.v2"])
def test_mutated_checkpoints(name, tmp_path):
    model = named(name).unpack(tmp_path)
    file, rng = model / "variables/variables.index", random.Random(SEED + name)
    original = file.read_bytes()
    assert all(checksum(original[start:end]) == original[end : end + 4] for start, end in blocks(original))
    for _ in range(30 * ROUNDS):
        index = bytearray(original)
        for _ in range(rng.choice([1, 1, 3])):
            at = rng.randrange(len(index) - 10)
            change = rng.choice([wire.varint(rng.choice(NUMBERS)), rng.randbytes(1)])
            index[at : at + len(change)] = change
        for start, end in blocks(original):
            index[end : end + 4] = checksum(index[start:end])
        file.write_bytes(index)
        survives(model)


def test_a_huge_constant_of_one_element_is_left_to_the_engine(tmp_path):
    model = named("constant_large.v1").unpack(tmp_path)
    fields = wire.decode(model.read_bytes())
    extents = [field for _, field in wire.walk(fields) if field.value == 300]
    assert len(extents) == 2
    for extent in extents:
        extent.value = 40_000
    model.write_bytes(wire.encode(fields))
    assert survives(model) == ""


def test_a_function_that_calls_itself_is_an_error(tmp_path):
    model = named("call.v2").unpack(tmp_path)
    saved = wire.Field(0, wire.BYTES, wire.decode((model / "saved_model.pb").read_bytes()))
    (library,) = saved.all(2)[0].all(2)[0].all(2)
    for function in library.all(1):
        name = function.all(1)[0].all(1)[0].value
        for _, field in wire.walk(function.all(3)):
            if isinstance(field.value, bytes) and field.value.startswith(b"__inference"):
                field.value = name
    (model / "saved_model.pb").write_bytes(wire.encode(saved.value))
    assert "nested more than" in survives(model)
