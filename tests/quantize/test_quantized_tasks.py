"""Samples go through a model's task, and the int8 model is served with the same task."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest
from networks import ANY_AGREEMENT, Network, error, quantize

from convert import recorded
from pictures import tflite
from support import graphs, pictures, texts
from support.serving import Server
from support.text_questions import PROSE
from tflite_cases.graph import Graph, options

ENCODERS = Path(__file__).parents[1] / "text/tiny.tar.xz"


def sentences(count: int, seed=0) -> list[str]:
    chance = random.Random(seed)
    return [" ".join(chance.choices(PROSE.split(), k=chance.randint(1, 6))) for _ in range(count)]


def lines(folder: Path, content: list[str]) -> Path:
    (folder / "samples.txt").write_bytes("\r\n".join(["\ufeff", *content]).encode())
    return folder / "samples.txt"


@pytest.fixture(scope="module")
def photographs(tmp_path_factory) -> Path:
    """Each is clearly red, green or blue."""
    folder, chance = tmp_path_factory.mktemp("photographs"), np.random.default_rng(0)
    for number in range(140):
        levels = chance.integers(0, 100, (8, 8, 3)) + 150 * np.eye(3, dtype=int)[number % 3]
        (folder / f"camera{number % 2}").mkdir(exist_ok=True)
        (folder / f"camera{number % 2}/{number}.PNG").write_bytes(pictures.saved(levels.astype("uint8")))
    for name in "Thumbs.db", "._0.png":
        (folder / name).write_text("no picture")
    return folder


def assert_labels_colours(model: Path):
    with pictures.served(model, "image-classification") as ask:
        assert [ask(pictures.encoded(colour))[0]["label"] for colour in pictures.LABELS] == pictures.LABELS


def test_a_classifier_of_pictures_meets_the_default_agreement(tmp_path, photographs):
    n = Network()
    x = n.op("Relu", n.op("Conv", "x", np.eye(3)[..., None, None] + n.weights(3, 3, 1, 1) / 10))
    n.dense(n.op("Flatten", n.op("GlobalAveragePool", x)), np.eye(3) * 10)
    graph = n.model([None, 3, pictures.SIDE, pictures.SIDE], [None, 3], "logits")
    model = graphs.save(pictures.classifier(tmp_path / "float").parent, graph)
    task = "--task=image-classification"

    attempt = quantize(tmp_path, model, photographs, task)
    assert attempt.line("Layers") == "2 of 2 in int8"
    assert attempt.line("Agreement").startswith("105 of 105 answers agree")
    assert_labels_colours(attempt.to)
    assert "32 of 32 rows" in graphs.modelet("check", attempt.to, attempt.to / "check.npz", task).stdout
    assert "must name a folder" in quantize(tmp_path, model, photographs, task, to="int8.onnx").refusal()

    (tmp_path / "some").mkdir()
    for number, picture in enumerate(photographs.glob("camera0/*")):
        (tmp_path / f"some/{number}.png").write_bytes(picture.read_bytes()[: 40 if number == 7 else None])
    assert "some/7.png" in quantize(tmp_path, model, tmp_path / "some", task, ANY_AGREEMENT, to="b").refusal()


def test_a_tflite_file_keeps_its_recipe_and_its_labels(tmp_path, photographs):
    graph = Graph("float32")
    means = graph.op(
        "MEAN", graph.given(np.zeros((1, 8, 8, 3)), graph.covering(0, 1)), [1, 2], opts=options("Reducer")
    )
    weights = graph.constant(np.eye(3), means.type)
    graph.shaped(graph.op("FULLY_CONNECTED", means, weights, opts=options("FullyConnected")), 1, 3)
    outputs, files = [tflite.output("score", {"labels.txt": tflite.AXIS_LABELS})], "\n".join(pictures.LABELS)
    scaling = tflite.normalized([0], [255])
    model = tflite.save(tmp_path / "m.tflite", graph, scaling, outputs, {"labels.txt": files})
    assert_labels_colours(quantize(tmp_path, model, photographs, "--task=image-classification").model)


@pytest.mark.parametrize("name", ["Bert-mean", "layers", "old-layout"])
def test_an_embedding_does_not_depend_on_its_batch(tmp_path, name):
    model, task = recorded.Case(ENCODERS, name).unpack(tmp_path), "--task=text-embedding"
    attempt = quantize(tmp_path, model, lines(tmp_path, sentences(64)), task, ANY_AGREEMENT)
    onnx.checker.check_model(attempt.model, full_check=True)
    assert not {"Gemm", "DynamicQuantizeLinear"} & set(attempt.operators)
    unseen = sentences(48, seed=1)
    with Server(model, task, "--name=m") as server:
        expected = texts.ask(server.serving(), "m", unseen)["embedding"]
    with Server(attempt.to, task, "--name=m") as server:
        together = texts.ask(server.serving(), "m", unseen)["embedding"]
        alone = [texts.ask(server, "m", [text])["embedding"][0] for text in unseen]
    assert 0 < error(np.array(together), np.array(expected)) < 0.1
    np.testing.assert_allclose(together, alone, atol=1e-5)


def test_a_ranker_takes_a_query_and_a_text_on_each_line(tmp_path):
    model, task = recorded.Case(ENCODERS, "Bert-ranking").unpack(tmp_path), "--task=text-ranking"
    refusal = quantize(tmp_path, model, lines(tmp_path, sentences(64)), task).refusal()
    assert "line 2 of" in refusal and "a query, a tab and a text" in refusal
    pairs = map("\t".join, zip(sentences(64), sentences(64, seed=1), strict=True))
    attempt = quantize(
        tmp_path, model, lines(tmp_path, list(pairs)), task, "--min-agreement=0.9", "--tolerance=0.1"
    )
    assert "MatMulInteger" in attempt.operators
    assert graphs.modelet("check", attempt.to, attempt.to / "check.npz", task).returncode == 0
