"""`signature_name` chooses among a model's signatures in each request."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import recorded
from test_tensorflow_files import CASES, set_signatures
from test_tflite_files import sign, two_signatures

from support.serving import Server
from tflite_cases.graph import Graph


def serve(model, *flags):
    server = Server(model, "--name=m", f"--cache-dir={model.parent / 'cache'}", *flags)
    server.until(lambda: server.status["serving"], "the model")
    return server


def predict(server, **body):
    return server.ask("/v1/models/m:predict", body)


@pytest.fixture
def tflite(tmp_path):
    (tmp_path / "m.tflite").write_bytes(two_signatures(Graph("float32"), "serving_default").pack())
    return tmp_path / "m.tflite"


def test_each_request_gets_the_signature_that_it_names(tflite):
    with serve(tflite) as server, ThreadPoolExecutor(4) as pool:
        bodies = [
            {"signature_name": "embed", "inputs": [0, 100]},
            {"inputs": {"text": [0, 100]}, "signature_name": "embed"},
        ]
        for reply in pool.map(lambda body: predict(server, **body), bodies * 4):
            assert reply.json == {"outputs": [0, pytest.approx(1)]}
            assert reply.headers["modelet-model-digest"]
        assert server.log.count("loaded another signature") == 1
        assert predict(server, inputs=[0.5, 1]).json == {"outputs": {"low": [0, 1], "high": [1, 1]}}
        assert server.metric("requests_total", model="m", code=200) == 9

        assert (
            "its inputs are 'text'" in predict(server, signature_name="embed", inputs={"a": 1}).json["error"]
        )
        unknown = predict(server, signature_name="third", inputs=[0, 1])
        assert unknown.status == 400 and "it has 'serving_default', 'embed'" in unknown.json["error"]


def test_a_saved_models_other_signature(tmp_path):
    model = CASES["gelu.v2"].unpack(tmp_path / "model")
    set_signatures(model, serving_default=[b"y0"], other=[b"y1", b"y2"])
    call = recorded.calls(model)[0]
    x, expected = recorded.side(call, "in")["x0"].tolist(), recorded.side(call, "out")
    with serve(model, "--signature=other") as server:
        assert list(predict(server, inputs=x).json["outputs"]) == ["y1", "y2"]
        answer = predict(server, inputs=x, signature_name="serving_default").json["outputs"]
        np.testing.assert_allclose(answer, expected["y0"], atol=1e-5)


def test_an_only_signature_may_be_named(tmp_path):
    g = Graph("float32")
    sign(g, "predict", {"x": (x := g.input(2))}, {"y": g.op("FLOOR", x)})
    (tmp_path / "m.tflite").write_bytes(g.pack())
    with serve(tmp_path / "m.tflite") as server:
        assert predict(server, signature_name="predict", inputs=[1.5, 2]).json == {"outputs": [1, 2]}
        assert "loaded another signature" not in server.log


def test_a_file_that_was_overwritten_never_answers_under_the_old_digest(tflite):
    with serve(tflite) as server:
        tflite.write_bytes(tflite.read_bytes() + b"\0" * 16)
        assert "files have changed" in predict(server, signature_name="embed", inputs=[0, 1]).json["error"]
