"""Classification and embedding, and the files of labels."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx.helper import make_node

from pictures import tflite
from support import graphs, pictures
from support.pictures import LABELS, PREPROCESSOR, classifier, encoded, mean_colour, refusal, served, write
from tflite_cases.graph import Graph, Type, options

TASK = "image-classification"
COLOUR = (51, 102, 0)
PICTURE, LOGITS = encoded(COLOUR, kind="PNG"), np.array([2.0, 4, 0])
SOFTMAX, SIGMOID = np.exp(LOGITS) / np.exp(LOGITS).sum(), 1 / (1 + np.exp(-LOGITS))
RECIPE = ["--resize=stretch", "--mean=0", "--std=1"]


def scores(model, *flags, **options) -> dict:
    with served(model, TASK, *flags) as ask:
        return {entry["label"]: entry["score"] for entry in ask(PICTURE, **options)}


def named(values, labels=LABELS, within=1e-5):
    return pytest.approx(dict(zip(labels, values, strict=True)), abs=within)


@pytest.mark.parametrize(
    ("then", "config", "expected"),
    [
        ([], {}, SOFTMAX),
        (["Softmax"], {}, SOFTMAX),
        ([], {"problem_type": "multi_label_classification"}, SIGMOID),
        ([], {"problem_type": "regression"}, LOGITS),
    ],
)
def test_scores_are_activated_once(tmp_path, then, config, expected):
    assert scores(classifier(tmp_path, *then, **config)) == named(expected)


def test_a_request_may_choose_the_activation(tmp_path):
    assert scores(classifier(tmp_path), function_to_apply="sigmoid") == named(SIGMOID)
    assert scores(classifier(tmp_path), function_to_apply="none") == named(LOGITS)


def test_a_sigmoid_in_the_graph_is_not_followed_by_a_softmax(tmp_path):
    model = classifier(tmp_path, "Sigmoid")
    assert "image.activation" in refusal(model, TASK)
    assert scores(model, "--image-activation=none") == named(SIGMOID)


def test_a_bare_graph_must_be_told_unless_it_gives_probabilities(tmp_path):
    logits, probabilities = (
        write(tmp_path / "a", mean_colour("y")),
        write(tmp_path / "b", mean_colour("y", "Softmax")),
    )
    assert "image.activation" in refusal(logits, TASK, *RECIPE)
    assert scores(logits, *RECIPE, "--image-activation=softmax") == named(SOFTMAX, "012")
    assert scores(probabilities, *RECIPE) == named(SOFTMAX, "012")


def test_timm_and_ultralytics_name_their_classes(tmp_path):
    config = {"label_names": LABELS, "pretrained_cfg": {"mean": [0, 0, 0], "std": [1, 1, 1]}}
    assert scores(write(tmp_path / "a", mean_colour("y"), config=config)) == named(SOFTMAX)
    odd = ["men's", 'a "b" \\ \'', "猫\xa0"]
    metadata = pictures.ULTRALYTICS | {"task": "classify", "names": str(dict(enumerate(odd)))}
    assert scores(write(tmp_path / "b", mean_colour("y", "Softmax"), metadata)) == named(SOFTMAX, odd)


def tflite_classifier(numbers: str) -> Graph:
    graph = Graph(numbers)
    picture = graph.given(np.zeros((1, 8, 8, 3)), graph.covering(-1, 1))
    means = graph.op("MEAN", picture, [1, 2], opts=options("Reducer"))
    unit = Type(numbers, [1 / 256], int(np.iinfo(numbers).min)) if "int" in numbers else None
    graph.shaped(graph.op("SOFTMAX", means, opts=options("Softmax", beta=3.0), to=unit), 1, 3)
    return graph


@pytest.mark.parametrize("numbers", ["float32", "uint8", "int8"])
def test_tflite_metadata_gives_the_recipe_and_the_labels(tmp_path, numbers):
    graph, outputs = tflite_classifier(numbers), [tflite.output("score", {"labels.txt": tflite.AXIS_LABELS})]
    files = {"labels.txt": "\n".join(LABELS)}
    model = tflite.save(tmp_path / "m.tflite", graph, tflite.normalized([127.5], [127.5]), outputs, files)
    levels = np.zeros((1, 8, 8, 3)) + COLOUR
    given = (
        levels.astype(numbers)
        if numbers == "uint8"
        else graph.stored(levels / 127.5 - 1, graph.inputs[0].type)
    )
    litert = Interpreter(str(model))
    litert.allocate_tensors()
    litert.set_tensor(graph.inputs[0].number, given)
    litert.invoke()
    [output] = litert.get_output_details()
    scale, zero = output["quantization"]
    expected = (litert.get_tensor(output["index"])[0].astype(float) - zero) * (scale or 1)
    assert scores(model) == named(expected, within=scale or 1e-5)


def test_labels_that_a_tflite_file_has_lost_can_be_given(tmp_path):
    outputs = [tflite.output("score", {"lost.txt": tflite.AXIS_LABELS})]
    scaling = tflite.normalized([0], [76.5])
    model = tflite.save(tmp_path / "m.tflite", tflite_classifier("float32"), scaling, outputs, {})
    assert "`labels`" in refusal(model, TASK)
    (tmp_path / "labels.txt").write_text("\n".join(LABELS))
    assert scores(model, f"--labels={tmp_path}/labels.txt") == named(SOFTMAX)


def test_tflite_scores_are_calibrated(tmp_path):
    outputs = [
        tflite.output("score", {"fit.csv": tflite.CALIBRATION}, [tflite.calibration(1, default=0.125)])
    ]
    files = {"fit.csv": "0.9,2,1\n\n1,1,0,0.5\n"}
    graph, scaling = tflite_classifier("float32"), tflite.normalized([0], [76.5])
    model = tflite.save(tmp_path / "m.tflite", graph, scaling, outputs, files)
    assert scores(model) == named([0.9 / (1 + np.exp(-2 * np.log(SOFTMAX[0]) - 1)), 0.125, 0.125], "012")


OWN = ["dent", "größe, 10 mm", "ok"]
TEXT = "\n".join(OWN)
LABEL_FILES = {
    "plain": TEXT.encode(),
    "Windows": (TEXT.replace("\n", " \r\n") + "\r\n\r\n").encode("utf-8-sig"),
    "UTF-16": TEXT.encode("utf-16"),
    "blank lines": ("\n" + TEXT.replace("\n", "\n\n")).encode(),
    "decimal indices": "".join(f"{index:.1f},{label}\n" for index, label in enumerate(OWN)).encode(),
    "exponents": "".join(f"{index:.0E}\t{label}\n" for index, label in enumerate(OWN)).encode(),
    "wide digits": "".join(f"{chr(0xFF10 + index)} {label}\n" for index, label in enumerate(OWN)).encode(),
    "numbered": "".join(f"{index}  {label}\n" for index, label in enumerate(OWN)).encode(),
    "a spreadsheet's": 'dent\r"größe, 10 mm"\rok\r'.encode(),
    "a table": '"0";"dent";\n"1";"größe, 10 mm";\n"2";"ok";\n;;\n'.encode(),
    "a list": '["dent", "größe, 10 mm", "ok"]'.encode(),
    "an object": '{"2": "ok", "0": "dent", "1": "größe, 10 mm"}'.encode(),
}


@pytest.mark.parametrize("content", LABEL_FILES.values(), ids=LABEL_FILES)
def test_a_file_of_labels_overrides_the_models(tmp_path, content):
    (tmp_path / "labels.txt").write_bytes(content)
    assert scores(classifier(tmp_path), f"--labels={tmp_path}/labels.txt") == named(SOFTMAX, OWN)


@pytest.mark.parametrize("sizes", [["8 mm", "10 mm", "12 mm"], ["0.0 mm", "1.0 mm", "2.0 mm"]])
def test_labels_that_begin_with_numbers_are_kept_whole(tmp_path, sizes):
    (tmp_path / "labels.txt").write_text("\n".join(sizes))
    assert scores(classifier(tmp_path), f"--labels={tmp_path}/labels.txt") == named(SOFTMAX, sizes)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"name\na\nb\nc", "labels for 4 classes, but the model has 3"),
        (b"0 a\n1 b", "labels for 2 classes"),
        (TEXT.encode("latin-1"), "UTF-8"),
        (b"['a', 'b', 'c']", "JSON"),
        (b"\n", "empty"),
    ],
)
def test_labels_that_do_not_fit_are_refused(tmp_path, content, words):
    (tmp_path / "labels.txt").write_bytes(content)
    assert words in refusal(classifier(tmp_path), TASK, f"--labels={tmp_path}/labels.txt")


def test_an_embedding_is_the_pooled_output(tmp_path):
    with served(pictures.embedder(tmp_path), "image-embedding") as ask:
        assert ask(PICTURE) == pytest.approx([0.2, 0.4, 0], abs=1e-5)
        assert ask(PICTURE, normalize="true") == pytest.approx([0.2**0.5, 0.8**0.5, 0], abs=1e-5)


def test_tokens_are_pooled_as_the_config_or_the_spec_says(tmp_path):
    # Each channel is a token.
    nodes = [make_node("Reshape", ["pixel_values", "shape"], ["last_hidden_state"])]
    inputs, outputs = (
        [graphs.floats("pixel_values", 1, 3, 2, 2)],
        [graphs.floats("last_hidden_state", 1, 3, 4)],
    )
    tokens = graphs.build(nodes, inputs, outputs, {"shape": [1, 3, 4]})
    plain = write(tmp_path / "plain", tokens, preprocessor_config=PREPROCESSOR)
    dino = write(tmp_path / "dino", tokens, preprocessor_config=PREPROCESSOR, config={"model_type": "dinov2"})
    assert "image.pooling" in refusal(plain, "image-embedding")
    for model, flags, expected in (dino, [], 0.2), (plain, ["--image-pooling=mean"], 0.6):
        with served(model, "image-embedding", *flags) as ask:
            assert ask(encoded((51, 153, 255), kind="PNG")) == pytest.approx([expected] * 4, abs=1e-5)
