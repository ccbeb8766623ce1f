"""Models that prepare their own inputs, served and held to what TensorFlow answered or rejected."""

import json
import os
import random
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
import recorded

from support import jpegs
from support.serving import Server

CASES = {case.name: case for case in recorded.cases(Path(__file__).parent / "tensorflow")}
DOMAIN = "dev.modelet.tensorflow"
DTYPES = {"BOOL": "bool", "BYTES": "object", "FP32": "float32", "FP64": "float64"}
DTYPES |= {name.upper(): name for name in ("uint8", "uint16", "int16", "int32", "int64")}
DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}


def arrays(tensors: dict) -> dict[str, np.ndarray]:
    def array(dtype, shape, data):
        data = [text.encode("latin-1") for text in data] if dtype == "object" else data
        return np.array(data, dtype).reshape(shape)

    return {name: array(**tensor) for name, tensor in tensors.items()}


def recorded_calls(model: Path) -> list[tuple[dict, dict | None]]:
    calls = json.loads(model.with_name("calls.json").read_text())
    return [(arrays(call["in"]), call["out"] and arrays(call["out"])) for call in calls]


def encode(x: np.ndarray) -> bytes:
    return (
        b"".join(struct.pack("<I", len(text)) + text for text in x.flat) if x.dtype == object else x.tobytes()
    )


def decode(content: bytes, dtype: str) -> np.ndarray:
    if dtype != "object":
        return np.frombuffer(content, dtype)
    texts = []
    while content:
        end = 4 + int.from_bytes(content[:4], "little")
        texts.append(content[4:end])
        content = content[end:]
    return np.array(texts, object)


def infer(server: Server, inputs: dict[str, np.ndarray]):
    """Uses the protocol's binary form, which alone carries any bytes both ways."""
    described = [
        {
            "name": name,
            "datatype": DATATYPES[x.dtype.name],
            "shape": x.shape,
            "parameters": {"binary_data_size": len(encode(x))},
        }
        for name, x in inputs.items()
    ]
    header = json.dumps({"inputs": described, "parameters": {"binary_data_output": True}}).encode()
    body = header + b"".join(map(encode, inputs.values()))
    return server.infer("model", body, {"Inference-Header-Content-Length": len(header)})


def outputs(reply) -> dict[str, np.ndarray]:
    assert reply.status == 200, reply.body
    start, found = int(reply.headers["Inference-Header-Content-Length"]), {}
    for y in json.loads(reply.body[:start])["outputs"]:
        end = start + y["parameters"]["binary_data_size"]
        found[y["name"]] = decode(reply.body[start:end], DTYPES[y["datatype"]]).reshape(y["shape"])
        start = end
    return found


def difference(got: np.ndarray, expected: np.ndarray) -> bool:
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return True
    if expected.dtype.kind != "f":
        return not np.array_equal(got, expected)
    allowed = recorded.TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return not np.allclose(got, expected, 0, allowed, equal_nan=True)


def disagreements(server: Server, model: Path) -> list[str]:
    found = []
    for number, (inputs, expected) in enumerate(recorded_calls(model)):
        reply, call = infer(server, inputs), f"call {number} ({str(inputs)[:120]})"
        if reply.status != (200 if expected else 400):
            found.append(f"{call} got {reply.status}: {reply.body[:400]}")
        elif expected:
            got = outputs(reply)
            assert sorted(got) == sorted(expected)
            wrong = (name for name in expected if difference(got[name], expected[name]))
            found += [f"{name} of {call} is {got[name]!r}, not {expected[name]!r}" for name in wrong]
    return found


@pytest.mark.parametrize("case", [case for case in CASES.values() if case.needs_server], ids=str)
def test_a_model_answers_and_rejects_as_tensorflow_did(case, tmp_path):
    model = case.unpack(tmp_path)
    flags = [f"--output={name}" for name in recorded_calls(model)[0][1] if model.is_file()]
    with Server(model, "--name=model", *flags) as server:
        found = disagreements(server.serving(), model)
    assert not found, "\n".join(found)


def test_a_converted_file_is_said_not_to_be_standard_and_is_served(tmp_path):
    model, converted = CASES["examples.v2"].unpack(tmp_path), tmp_path / "model.onnx"
    done = recorded.modelet("convert", model, "-o", converted)
    assert done.returncode == 0 and "not standard ONNX" in done.stderr and DOMAIN in done.stderr
    onnx.checker.check_model(converted, full_check=True)
    with Server(converted) as server:
        assert disagreements(server.serving(), model) == []


def test_a_file_of_standard_operators_is_converted_in_silence(tmp_path):
    done = recorded.modelet(
        "convert", CASES["string_lookup.keras"].unpack(tmp_path), "-o", tmp_path / "a.onnx"
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_rejected_example_is_named_with_its_feature(tmp_path):
    with Server(CASES["examples.v2"].unpack(tmp_path), "--name=model") as server:
        reply = server.serving().ask("/v1/models/model:predict", {"instances": [{"b64": ""}]})
    assert reply.status == 400
    assert 'example 0 lacks the feature "age"' in reply.json["error"]


def test_a_small_request_for_a_vast_result_is_refused(tmp_path):
    model = CASES["crossed.v2"].unpack(tmp_path)
    inputs = {"x0": np.array([b"a " * 100_000], object), "x1": np.zeros([1, 10_000], np.int64)}
    with Server(model, "--name=model") as server:
        reply = infer(server.serving(), inputs)
        assert reply.status in (400, 413, 503), reply.body
        assert disagreements(server, model) == []


def test_a_picture_past_the_limit_is_refused_from_its_header(tmp_path):
    model = CASES["jpeg.v2"].unpack(tmp_path)
    jpeg = recorded_calls(model)[0][0]["x0"].item()
    size = jpeg.index(b"\xff\xc0") + 5
    vast = jpeg[:size] + struct.pack(">HH", 20_000, 20_000) + jpeg[size + 4 :]
    with Server(model, "--name=model") as server:
        reply = infer(server.serving(), {"x0": np.array(vast, object)})
    assert reply.status == 400 and "20000 x 20000 pixels" in reply.json["error"]


def test_a_jpeg_with_leftover_data_or_missing_scans_is_refused(tmp_path):
    with Server(CASES["jpeg.v2"].unpack(tmp_path), "--name=model") as server:
        server.serving()

        def decoded(file: bytes):
            return infer(server, {"x0": np.array(file, object)})

        damaged = jpegs.WITH_LEFTOVER | {"missing scans": jpegs.WITHOUT_LAST_SCAN}
        assert {name: decoded(file).status for name, file in damaged.items()} == dict.fromkeys(damaged, 400)
        for whole in jpegs.WHOLE.values():
            assert decoded(whole).status == 200
            assert {decoded(file).body for file in jpegs.padded(whole)} == {decoded(whole).body}


def mutated(content: bytes, rng: random.Random) -> bytes:
    changed = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(changed) + 1)
        changed[at : at + rng.choice([0, 1, 1, 1, 2])] = [rng.choice([0, 1, 0x11, 0xFF, rng.randrange(256)])]
    return bytes(changed)


@pytest.mark.parametrize("name", ["jpeg.v2", "png.v2", "example_single.v2", "csv.v2", "replaced.v2"])
def test_mutated_inputs_are_answered_or_rejected_with_no_panic(name, tmp_path):
    """FUZZ_ROUNDS=50 tries 50 times as many, and FUZZ_SEED others."""
    model, rng = CASES[name].unpack(tmp_path), random.Random(os.environ.get("FUZZ_SEED", "") + name)
    samples = [inputs["x0"] for inputs, answer in recorded_calls(model) if answer]
    with Server(model, "--name=model") as server:
        server.serving()
        for _ in range(200 * int(os.environ.get("FUZZ_ROUNDS", 1))):
            x = rng.choice(samples)
            x = np.array([mutated(text, rng) for text in x.flat], object).reshape(x.shape)
            reply = infer(server, {"x0": x})
            assert reply.status in (200, 400) and b"an operator failed" not in reply.body, (x, reply.body)
