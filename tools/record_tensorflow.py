#!/usr/bin/env python3
"""Record TensorFlow's answers to the cases in tensorflow_cases/, for tests/convert.

Each family becomes one archive. A case is saved in two forms, each in a folder of its own:

NAME.v2  A SavedModel of functions, with fixed shapes and default attributes left out.
NAME.v1  A flat graph with Switch and Merge, open shapes and every attribute written out. It is
         frozen, or a TensorFlow 1 SavedModel if it has variables or tables.

A folder holds `model`, about.json, and one call-N.npz of in/NAME and out/NAME arrays for each call.
The calls are made in order on one session, so variables carry over. A case that only a server can run has
calls.json instead, since its strings may hold any bytes. Each rejected-N.npz holds inputs that
TensorFlow rejected.
"""

import argparse
import importlib
import json
import os
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # answers from the plain kernels do not vary with the CPU

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tensorflow_cases import FAMILIES, Array, Case, reseed

RECORDINGS = Path(__file__).parent.parent / "tests/convert/tensorflow"
v1 = tf.compat.v1


def named(prefix: str, values: Any) -> dict[str, Any]:
    return {f"{prefix}{index}": value for index, value in enumerate(tf.nest.flatten(values))}


def save_v2(case: Case, path: Path) -> None:
    module = tf.Module()
    function = case.make(module)
    specs = [
        tf.TensorSpec(case.open_shape(x) if case.served else x.shape, tf.as_dtype(x.dtype), name)
        for name, x in named("x", case.inputs).items()
    ]
    traced = tf.function(lambda *inputs: named("y", function(*inputs)), autograph=False)
    tf.saved_model.save(module, str(path), traced.get_concrete_function(*specs))


def save_v1(case: Case, path: Path) -> None:
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph, v1.Session() as session:
            inputs = {
                name: v1.placeholder(tf.as_dtype(x.dtype), case.open_shape(x), name)
                for name, x in named("x", case.inputs).items()
            }
            results = named("y", case.make(tf.Module())(*inputs.values()))
            outputs = {name: tf.identity(result, name) for name, result in results.items()}
            if v1.global_variables() or v1.get_collection(v1.GraphKeys.TABLE_INITIALIZERS):
                session.run(v1.global_variables_initializer())
                builder = v1.saved_model.Builder(str(path))
                builder.add_meta_graph_and_variables(
                    session,
                    ["serve"],
                    {"serving_default": v1.saved_model.predict_signature_def(inputs, outputs)},
                    v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
                    main_op=v1.tables_initializer(),
                )
                builder.save()
            else:
                needed = v1.graph_util.extract_sub_graph(graph.as_graph_def(), list(outputs))
                path.write_bytes(needed.SerializeToString())
    finally:
        v1.enable_control_flow_v2()


def save_keras(case: Case, path: Path) -> None:
    model = case.make(tf.Module())
    model.export(str(path), verbose=False)  # type: ignore[attr-defined]


def save_untracked(case: Case, path: Path) -> None:
    """The way to save a Keras 2 model, which does not work for Keras 3."""
    tf.saved_model.save(case.make(tf.Module()), str(path))


def graph_of(path: Path) -> Any:
    if path.is_dir():
        return SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    return v1.GraphDef.FromString(path.read_bytes())


def operators(graph: Any) -> list[str]:
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    return sorted({node.op for body in bodies for node in body})


def storable(value: Any) -> Array:
    array = np.asarray(value)
    return np.vectorize(bytes.decode, [str])(array) if array.dtype.kind in "OS" else array


@contextmanager
def loaded(path: Path) -> Iterator[Callable[[dict[str, Array]], dict[str, Array]]]:
    """Loads the model into a session, as TensorFlow Serving does."""
    with tf.Graph().as_default(), v1.Session() as session:
        if path.is_dir():
            signature = v1.saved_model.load(session, ["serve"], str(path)).signature_def["serving_default"]
            feeds = {name: tensor.name for name, tensor in signature.inputs.items()}
            fetches = {name: tensor.name for name, tensor in signature.outputs.items()}
        else:
            graph = graph_of(path)
            tf.import_graph_def(graph, name="")
            feeds = {node.name: f"{node.name}:0" for node in graph.node if node.op == "Placeholder"}
            fetches = {node.name: f"{node.name}:0" for node in graph.node if node.name[0] == "y"}
        yield lambda inputs: session.run(fetches, {feeds[name]: value for name, value in inputs.items()})


def answers(case: Case, path: Path) -> Iterator[dict[str, Array]]:
    with loaded(path) as run:
        for call in (case.inputs, *case.later_calls):
            inputs = named("x", call)
            sides = {"in": inputs, "out": run(inputs)}
            yield {f"{side}/{name}": storable(x) for side in sides for name, x in sorted(sides[side].items())}


def as_json(tensors: dict[str, Any]) -> dict[str, Any]:
    """Each byte of a string becomes the character of that number."""

    def written(x: Array) -> dict[str, Any]:
        data = [text.decode("latin-1") for text in x.flat] if x.dtype == object else x.ravel().tolist()
        return {"dtype": x.dtype.name, "shape": x.shape, "data": data}

    return {
        name: written(np.asarray(x, object if isinstance(x, bytes) else None)) for name, x in tensors.items()
    }


def served_answers(case: Case, path: Path) -> Iterator[dict[str, Any]]:
    with loaded(path) as run:
        for call in (case.inputs, *case.later_calls):
            inputs = named("x", call)
            try:
                yield {"in": as_json(inputs), "out": as_json(run(inputs))}
            # TensorFlow cannot even raise its error, if that quotes bytes that are not UTF-8.
            except (tf.errors.InvalidArgumentError, UnicodeDecodeError):
                if call is case.inputs:
                    raise
                yield {"in": as_json(inputs), "out": None}


FORMS: dict[str, Callable[[Case, Path], None]] = {
    "v1": save_v1,
    "v2": save_v2,
    "keras": save_keras,
    "untracked": save_untracked,
}


def record(case: Case, form: str, folder: Path) -> None:
    folder.mkdir()
    FORMS[form](case, folder / "model")
    about = {"operators": operators(graph_of(folder / "model")), "refusal": case.refusal}
    (folder / "about.json").write_text(json.dumps(about))
    if case.refusal:
        return
    if case.served:
        (folder / "calls.json").write_text(json.dumps(list(served_answers(case, folder / "model"))))
        return
    with tempfile.TemporaryDirectory() as scratch:
        answering = folder / "model"
        if stand_in := case.stand_in:
            answering = Path(scratch, "model")
            FORMS[form](replace(case, make=lambda _: stand_in), answering)
        for index, arrays in enumerate(answers(case, answering)):
            np.savez(folder / f"call-{index}.npz", allow_pickle=False, **arrays)
    for index, call in enumerate(case.rejected_calls):
        try:
            next(answers(replace(case, inputs=call), folder / "model"))
        except tf.errors.OpError:
            np.savez(folder / f"rejected-{index}.npz", allow_pickle=False, **named("in/x", call))
        else:
            raise ValueError(f"TensorFlow answers the rejected call {index} of {folder.name}")


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", default=FAMILIES, help=f"default: {' '.join(FAMILIES)}")
    tf.get_logger().setLevel("ERROR")
    RECORDINGS.mkdir(parents=True, exist_ok=True)
    for family in parser.parse_args().families:
        reseed()
        with tempfile.TemporaryDirectory() as scratch:
            for case in importlib.import_module(f"tensorflow_cases.{family}").cases():
                for form in case.forms:
                    record(case, form, Path(scratch, f"{case.name}.{form}"))
            with tarfile.open(RECORDINGS / f"{family}.tar.xz", "w:xz") as archive:
                for folder in sorted(Path(scratch).iterdir()):
                    archive.add(folder, folder.name, filter=anonymous)
        print(f"recorded {family} with TensorFlow {tf.__version__}", flush=True)


if __name__ == "__main__":
    main()
