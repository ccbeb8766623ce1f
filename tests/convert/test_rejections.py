"""What TensorFlow or LiteRT rejects is rejected here too, as the caller's error."""

from pathlib import Path

import numpy as np
import pytest
import recorded
from ai_edge_litert.interpreter import Interpreter

from support.graphs import ENGINES
from support.serving import Server
from tflite_cases.graph import VALID, Graph, options

CASES = {
    case.name: case
    for case in recorded.cases(Path(__file__).parent / "tensorflow")
    if "rejected-0.npz" in recorded.contents(case.archive)[case.name]
}
MESSAGES = {
    "assertion": "an assertion failed: x must be a fraction",
    "numerics": "NaN or an infinity: the reciprocal",
    "checked_embedding": "an index is not from 0 to 4",
}
DATATYPES = {"float32": "FP32", "int32": "INT32"}


def ask(server, inputs):
    tensors = [
        {"name": name, "datatype": DATATYPES[x.dtype.name], "shape": x.shape, "data": x.ravel().tolist()}
        for name, x in inputs.items()
    ]
    return server.serving().infer("m", {"inputs": tensors})


def tensorflow_cases():
    """tract takes the cases whose messages are tested. It runs few of the others."""
    for name in CASES:
        engines = ENGINES if name.split(".")[0] in MESSAGES else ["onnxruntime"]
        yield from ((name, engine) for engine in engines)


@pytest.mark.parametrize(("name", "engine"), list(tensorflow_cases()))
def test_what_tensorflow_rejected_is_a_bad_request(name, engine, tmp_path):
    model = CASES[name].unpack(tmp_path)
    with Server(model, "--name=m", f"--engine={engine}") as server:
        # The bad calls come first, so that no earlier answer is needed to put the blame on them.
        for call in sorted(tmp_path.glob("rejected-*.npz")):
            reply = ask(server, recorded.side(call, "in"))
            assert reply.status == 400, (call.name, reply.body)
            assert MESSAGES.get(name.split(".")[0], "") in reply.json["error"]
        assert ask(server, recorded.side(recorded.calls(model)[0], "in")).status == 200


def test_a_checked_lookup_can_still_be_batched(tmp_path):
    model = CASES["checked_embedding.v1"].unpack(tmp_path)
    assert "Batching: allowed" in recorded.modelet("inspect", model).stdout


def on_litert(content: bytes, inputs):
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    for spec in interpreter.get_input_details():
        interpreter.set_tensor(spec["index"], inputs[spec["name"]])
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


# Each takes a constant table of 4 by 3 and some integers. A good and some bad values of those follow.
LITERT = {
    "GATHER": (lambda g, x, i: g.op("GATHER", x, i), [3], [-1], [4]),
    "GATHER_ND": (lambda g, x, i: g.op("GATHER_ND", x, i), [[3, 2]], [[0, -1]], [[4, 0]]),
    "EMBEDDING_LOOKUP": (lambda g, x, i: g.op("EMBEDDING_LOOKUP", i, x, to="float32"), [3], [-1], [4]),
    "SCATTER_ND": (lambda g, x, i: g.op("SCATTER_ND", i, x, [5, 3], to="float32"), [[4]] * 4, [[-1]] * 4),
    "SLICE": (lambda g, x, i: g.op("SLICE", x, i, [2, 1]), [2, 2], [-1, 0], [3, 0]),
    "PAD": (lambda g, x, i: g.op("PAD", x, i), [[1, 0], [0, 0]], [[-1, 0], [0, 0]]),
    "SEGMENT_SUM": (lambda g, x, i: g.op("SEGMENT_SUM", x, i), [0, 0, 1, 1], [0, 1, 0, 1]),
}


@pytest.mark.parametrize("operator", LITERT)
def test_what_litert_rejects_is_a_bad_request(operator, tmp_path):
    (make, good, *bad), g = LITERT[operator], Graph("float32")
    make(g, g.constant(g.normal(4, 3)), g.given(good))
    (tmp_path / "model").write_bytes(content := g.pack())
    [name] = g.calls[0]
    with Server(tmp_path / "model", "--name=m") as server:
        for inputs in ({name: np.int32(each)} for each in bad):
            with pytest.raises(RuntimeError):
                on_litert(content, inputs)
            assert ask(server, inputs).status == 400
        np.testing.assert_allclose(ask(server, g.calls[0]).data, on_litert(content, g.calls[0]).ravel(), 1e-6)


@pytest.mark.parametrize("to", ["int8", "uint8", "int16", "int32", "int64"])
def test_a_cast_saturates_as_litert_does(to, tmp_path):
    g = Graph("float32")
    g.op("CAST", g.given([np.nan, np.inf, -np.inf, 300.0, -300.0, 1e30, -1e30, -2.7, 127.9]), to=to)
    (tmp_path / "model").write_bytes(content := g.pack())
    with Server(tmp_path / "model", "--name=m") as server:
        assert ask(server, g.calls[0]).data == on_litert(content, g.calls[0]).tolist()


@pytest.mark.parametrize("engine", ENGINES)
def test_nan_is_rejected_only_if_it_reaches_a_top_k(engine, tmp_path):
    """The model ranks the roots of the first three of four numbers."""
    g = Graph("float32")
    roots = g.op("SQRT", g.op("SLICE", g.given(np.float32([[4, 9, 1, 16]])), [0, 0], [1, 3]))
    g.node("TOPK_V2", [roots, 2], ["float32", "int32"])
    (tmp_path / "model").write_bytes(g.pack())
    [name] = g.calls[0]
    with Server(tmp_path / "model", "--name=m", f"--engine={engine}") as server:
        assert ask(server, {name: np.float32([[4, 9, 1, np.nan]])}).data == [3, 2]
        assert ask(server, {name: np.float32([[4, np.inf, 1, 16]])}).data == ["Infinity", 2]
        for bad in (-1, np.nan):
            reply = ask(server, {name: np.float32([[4, 9, bad, 16]])})
            assert reply.status == 400 and "NaN" in reply.json["error"]


@pytest.mark.parametrize("engine", ENGINES)
def test_nan_is_rejected_only_in_an_input_from_which_it_would_reach_a_max_pool(engine, tmp_path):
    g = Graph("float32")
    window = options("Pool2D", padding=VALID, strideW=2, strideH=2, filterWidth=2, filterHeight=2)
    pooled = g.op("MAX_POOL_2D", g.op("TANH", g.input(1, 2, 2, 1)), opts=window)
    g.op("ADD", pooled, g.input(1, 1, 1, 1), opts=options("Add"))
    (tmp_path / "model").write_bytes(g.pack())
    (picture, x), (offset, y) = g.calls[0].items()
    with Server(tmp_path / "model", "--name=m", f"--engine={engine}") as server:
        reply = ask(server, {picture: np.where(x == x.max(), np.nan, x), offset: y})
        assert reply.status == 400 and f'input "{picture}" holds NaN' in reply.json["error"]
        assert ask(server, {picture: x, offset: y * np.nan}).data == ["NaN"]
