#!/usr/bin/env python3
"""Record LiteRT's answers to the cases in tflite_cases/, for tests/convert.

Each family becomes one archive, with a folder for each case. It holds `model`, about.json, and one
call-N.npz of in/NAME and out/NAME arrays for each call. The calls are made in order on one
interpreter, so variables carry over. Only the families `exported` and `lists` need TensorFlow.
"""

import argparse
import importlib
import io
import json
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tflite_cases import CASES, FAMILIES, Case
from tflite_cases.graph import Array, Graph

RECORDINGS = Path(__file__).parent.parent / "tests/convert/tflite"


def storable(array: Array) -> Array:
    return np.vectorize(bytes.decode, [str])(array) if array.dtype.kind in "OS" else array


def answers(content: bytes, g: Graph) -> Iterator[dict[str, Array]]:
    # The builtin kernels give the same answers on every CPU, which XNNPACK's do not.
    kernels = OpResolverType.AUTO if g.needs_xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    if interpreter.get_signature_list():
        run = interpreter.get_signature_runner()
        yield from (run(**call) for call in g.calls)
        return
    inputs = {spec["name"]: spec["index"] for spec in interpreter.get_input_details()}
    for name, value in g.calls[0].items():
        interpreter.resize_tensor_input(inputs[name], value.shape, strict=True)
    interpreter.allocate_tensors()
    for call in g.calls:
        for name, value in call.items():
            interpreter.set_tensor(inputs[name], np.char.encode(value) if value.dtype.kind == "U" else value)
        interpreter.invoke()
        yield {
            spec["name"]: interpreter.get_tensor(spec["index"]) for spec in interpreter.get_output_details()
        }


def about(content: bytes, g: Graph) -> dict[str, Any]:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    builtin = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    operators = {
        (code.customCode or b"").decode() or builtin[code.builtinCode] for code in model.operatorCodes
    }
    outputs = [model.subgraphs[0].tensors[number] for number in model.subgraphs[0].outputs]
    quantized = [y.name.decode() for y in outputs if y.quantization and y.quantization.scale is not None]
    facts = {"operators": sorted(operators), "quantized": [] if g.is_exact else quantized}
    return facts | {"tolerance": g.tolerance} if g.tolerance else facts


def files(case: Case) -> Iterator[tuple[str, bytes]]:
    g = Graph(case.numbers)
    content = case.build(g) or g.pack()
    yield "model", content
    yield "about.json", json.dumps(about(content, g)).encode()
    for number, (call, answer) in enumerate(
        zip(g.calls, [g.answers] if g.answers else answers(content, g), strict=True)
    ):
        assert all(x.dtype.kind != "f" or np.isfinite(x).all() for x in answer.values())
        sides = {"in": call, "out": answer}
        arrays: dict[str, Any] = {
            f"{side}/{name}": storable(x) for side in sides for name, x in sides[side].items()
        }
        np.savez(packed := io.BytesIO(), allow_pickle=False, **arrays)
        yield f"call-{number}.npz", packed.getvalue()


def record(family: str) -> None:
    importlib.import_module(f"tflite_cases.{family}")
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:xz") as archive:
        for case in (case for case in CASES if case.family == family):
            print(f"{family}/{case.name}", flush=True)
            for name, content in files(case):
                member = tarfile.TarInfo(f"{case.name}/{name}")
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    (RECORDINGS / f"{family}.tar.xz").write_bytes(packed.getvalue())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", default=FAMILIES, help=f"default: {' '.join(FAMILIES)}")
    RECORDINGS.mkdir(parents=True, exist_ok=True)
    for family in parser.parse_args().families:
        record(family)


if __name__ == "__main__":
    main()
