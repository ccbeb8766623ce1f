"""A batch on a TFLite file of batch 1 gets LiteRT's answer, unless the graph ties its rows together."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from test_rejections import ask

from support.graphs import ENGINES
from support.serving import Server
from tflite_cases.graph import RELU, VALID, Graph, options


def features(g):
    x, kernel = g.input(1, 6, 6, 2), g.weights(4, 3, 3, 2)
    window = {"padding": VALID, "strideW": 1, "strideH": 1}
    convolving = options("Conv2D", fusedActivationFunction=RELU, **window)
    x = g.op("CONV_2D", x, kernel, g.bias(4, x, kernel), opts=convolving)
    return g.op("MAX_POOL_2D", x, opts=options("Pool2D", filterWidth=3, filterHeight=3, **window))


def dense(g, x, width):
    return g.op("FULLY_CONNECTED", x, g.weights(3, width), None, opts=options("FullyConnected"))


def mean(g, x, axes, keep=False):
    return g.op("MEAN", x, axes, opts=options("Reducer", keepDims=keep))


BATCHED = {
    "pooled": lambda g: dense(g, mean(g, features(g), [1, 2]), 4),
    "flattened": lambda g: dense(g, g.op("RESHAPE", features(g), [-1, 16]), 16),
    "flattened by the layer": lambda g: dense(g, features(g), 16),
    "resized": lambda g: g.op("RESIZE_BILINEAR", features(g), [4, 3], opts=options("ResizeBilinear")),
    "two inputs": lambda g: g.op("ADD", dense(g, g.input(1, 5), 5), g.input(1, 3), opts=options("Add")),
}
TIED = {
    "reshaped to one row": lambda g: g.op("RESHAPE", features(g), [1, -1]),
    "reshaped to a fixed size": lambda g: dense(g, g.op("RESHAPE", features(g), [1, 16]), 16),
    "centred": lambda g: g.op("SUB", x := g.input(1, 3), mean(g, x, [0], keep=True), opts=options("Sub")),
    "summed up": lambda g: g.op("CUMSUM", g.input(1, 3), 0, opts=options("Cumsum")),
    "transposed": lambda g: g.op("TRANSPOSE", g.input(1, 1, 3), [1, 0, 2]),
    "a second input without a batch": lambda g: g.op("ADD", g.input(1, 3), g.input(3), opts=options("Add")),
}


def made(make, folder):
    make(g := Graph("float32"))
    (folder / "model").write_bytes(g.pack())
    batch = {name: g.normal(4, *x.shape[1:]) if len(x) == 1 else x for name, x in g.calls[0].items()}
    return folder / "model", g.calls[0], batch


def resized_on_litert(model, inputs):
    interpreter = Interpreter(str(model))
    places = {spec["index"]: inputs[spec["name"]] for spec in interpreter.get_input_details()}
    for place, x in places.items():
        interpreter.resize_tensor_input(place, x.shape)
    interpreter.allocate_tensors()
    for place, x in places.items():
        interpreter.set_tensor(place, x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", BATCHED)
def test_a_batch_gets_literts_answer_and_the_metadata_stays_the_files(name, engine, tmp_path):
    model, one, batch = made(BATCHED[name], tmp_path)
    with Server(model, "--name=m", f"--engine={engine}") as server:
        for inputs in (batch, one):
            reply, expected = ask(server, inputs), resized_on_litert(model, inputs)
            np.testing.assert_allclose(reply.data, expected.ravel(), atol=1e-4)
            assert reply.json["outputs"][0]["shape"] == list(expected.shape)
        metadata = server.ask("/v2/models/m").json
        assert {spec["shape"][0] for spec in metadata["inputs"] + metadata["outputs"]} == {1}
        assert ask(server, {key: x[:0] for key, x in batch.items()}).status == 400


def test_predict_takes_several_instances(tmp_path):
    model, _, batch = made(BATCHED["pooled"], tmp_path)
    with Server(model, "--name=m") as server:
        reply = server.serving().ask("/v1/models/m:predict", {"instances": batch["in_0"].tolist()})
        np.testing.assert_allclose(reply.json["predictions"], resized_on_litert(model, batch), atol=1e-4)


def test_inputs_must_agree_on_their_rows(tmp_path):
    model, one, batch = made(BATCHED["two inputs"], tmp_path)
    with Server(model, "--name=m") as server:
        reply = ask(server, batch | {"in_0": one["in_0"]})
        assert reply.status == 400 and "same number of rows" in reply.json["error"]


@pytest.mark.parametrize("name", TIED)
def test_a_graph_that_ties_its_rows_together_takes_no_batch(name, tmp_path):
    model, one, batch = made(TIED[name], tmp_path)
    with Server(model, "--name=m") as server:
        reply = ask(server, batch)
        assert reply.status == 400 and "must have shape [1, " in reply.json["error"]
        assert ask(server, one).status == 200
