"""Holds converted models to the answers that their own runtime gave.

A case is a folder in an archive. It has `model`, about.json, and for each call in turn a call-N.npz of
in/NAME and out/NAME arrays. about.json may give a `tolerance`, and name `quantized` outputs,
which may be one step off.
"""

import json
import os
import subprocess
import tarfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from support.processor import IS_EMULATED
from support.serving import Server

# Of an output's largest magnitude.
TOLERANCE = 1e-4
# A gibibyte of memory, and half a minute of processor time.
LIMITED = ["sh", "-c", 'ulimit -d 1048576 && ulimit -t 30 && exec "$@"', "sh"]


def modelet(*arguments) -> subprocess.CompletedProcess:
    command = [os.environ["MODELET"], *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode in (0, 1), done.stderr
    return done


@cache
def contents(archive: Path) -> dict[str, dict[str, bytes]]:
    """Each case's files."""
    cases = {}
    with tarfile.open(archive) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            name, path = member.name.split("/", 1)
            cases.setdefault(name, {})[path] = tar.extractfile(member).read()
    return cases


@dataclass(frozen=True)
class Case:
    archive: Path
    name: str

    def __str__(self):
        return self.name

    @property
    def about(self) -> dict:
        return json.loads(contents(self.archive)[self.name]["about.json"])

    @property
    def needs_server(self) -> bool:
        return "calls.json" in contents(self.archive)[self.name]

    def unpack(self, folder: Path) -> Path:
        """Returns the model."""
        for path, content in contents(self.archive)[self.name].items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(content)
        return folder / "model"


def cases(folder: Path) -> list[Case]:
    return [Case(archive, name) for archive in sorted(folder.glob("*.tar.xz")) for name in contents(archive)]


def calls(model: Path) -> list[Path]:
    files = sorted(model.parent.glob("call-*.npz"))
    assert files
    return files


def side(call: Path, which: str) -> dict[str, np.ndarray]:
    with np.load(call) as arrays:
        return {key.split("/", 1)[1]: arrays[key] for key in arrays if key.startswith(f"{which}/")}


def allowances(call: Path) -> tuple[float, list[str]]:
    about = json.loads(call.with_name("about.json").read_text())
    return about.get("tolerance", TOLERANCE), about.get("quantized", [])


def assert_reproduced(call: Path, answers: dict[str, np.ndarray]):
    recorded, (tolerance, quantized) = side(call, "out"), allowances(call)
    assert sorted(answers) == sorted(recorded)
    for name, expected in recorded.items():
        got = answers[name].astype(str) if expected.dtype.kind == "U" else answers[name]
        where = f"{name} of {call.name}"
        if expected.dtype.kind == "f":
            allowed = tolerance * np.abs(expected[np.isfinite(expected)]).max(initial=0)
            np.testing.assert_allclose(got, expected, 0, allowed, err_msg=where, strict=True)
        elif name in quantized:
            assert (got.shape, got.dtype) == (expected.shape, expected.dtype), where
            assert np.abs(got.astype(int) - expected).max() <= 1, where
        else:
            assert got.shape == expected.shape and got.dtype.kind == expected.dtype.kind, where
            np.testing.assert_array_equal(got, expected, where, strict=expected.dtype.kind != "U")


def convert(model: Path, *flags) -> Path:
    converted = model.with_name("converted.onnx")
    done = modelet("convert", model, "-o", converted, *flags)
    assert done.returncode == 0, done.stderr
    return converted


def interface(converted: Path) -> tuple[list[str], list[str]]:
    graph = onnx.load(converted).graph
    return [x.name for x in graph.input], [y.name for y in graph.output]


def refusal(model: Path, *flags) -> str:
    done = modelet("convert", model, "-o", model.with_name("refused.onnx"), *flags)
    assert done.returncode == 1 and not model.with_name("refused.onnx").exists()
    return done.stderr


def survives(model: Path) -> str:
    """Converting it succeeds or fails, with no panic and within the limits. Returns its message."""
    command = [*LIMITED, os.environ["MODELET"], "convert", model, "-o", os.devnull]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode in (0, 1) and "panicked" not in done.stderr, f"{model}: {done.stderr}"
    return done.stderr


def is_stateful(converted: onnx.ModelProto) -> bool:
    return any("state" in entry.key for entry in converted.metadata_props)


def run_on_onnxruntime(converted: Path):
    """Uses the library in this process, since loading it for each case would take most of the time."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(converted, options)
    names = [output.name for output in session.get_outputs()]
    for call in calls(converted):
        assert_reproduced(call, dict(zip(names, session.run(None, side(call, "in")), strict=True)))
        if IS_EMULATED:  # The library in this process has another processor's kernels.
            done = modelet(
                "check", converted, call, "--engine=onnxruntime", f"--tolerance={allowances(call)[0]}"
            )
            assert done.returncode == 0, done.stderr


def run_on_tract(converted: Path, chosen: list[Path]) -> str | None:
    """Returns why tract cannot run the model, if it cannot."""
    for call in chosen:
        done = modelet("check", converted, call, "--engine=tract", f"--tolerance={allowances(call)[0]}")
        if "cannot run the model" in done.stderr or "failed on the check's inputs" in done.stderr:
            return done.stderr
        assert done.returncode == 0, done.stderr
    return None


def run_as_sequence(model: Path, engine: str):
    """Makes the calls in one sequence, with a plain request, which must start afresh, before each."""
    with Server(model, "--name=model", f"--engine={engine}") as server:
        types = {
            spec["name"]: spec["datatype"] for spec in server.serving().ask("/v2/models/model").json["inputs"]
        }

        def ask(call, **parameters):
            inputs = [
                {"name": name, "datatype": types[name], "shape": x.shape, "data": x.ravel().tolist()}
                for name, x in side(call, "in").items()
            ]
            reply = server.infer("model", {"inputs": inputs, "parameters": parameters})
            assert reply.status == 200, reply.body
            recorded = side(call, "out")
            answers = {
                y["name"]: np.array(y["data"], recorded[y["name"]].dtype).reshape(y["shape"])
                for y in reply.json["outputs"]
            }
            assert_reproduced(call, answers)

        for step, call in enumerate(calls(model)):
            ask(calls(model)[0])
            ask(call, sequence_id=1, sequence_start=step == 0)


def reproduce(model: Path, *flags, tract_may_refuse=False):
    """The conversion is valid ONNX, and both engines give the recorded answers."""
    converted = convert(model, *flags)
    proto = onnx.load(converted)
    onnx.checker.check_model(proto, full_check=True)
    if not is_stateful(proto):
        run_on_onnxruntime(converted)
        obstacle = run_on_tract(converted, calls(model))
    else:
        run_as_sequence(converted, "onnxruntime")
        if not (obstacle := run_on_tract(converted, calls(model)[:1])):
            run_as_sequence(converted, "tract")
    assert tract_may_refuse or not obstacle, obstacle
