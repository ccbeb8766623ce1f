"""Graphs as skl2onnx writes them for a TF-IDF pipeline and for MultiOutputClassifier."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node as node

import bundle
from support.graphs import (
    ENGINES,
    ML,
    assert_answers,
    build,
    declared,
    floats,
    modelet,
    record,
    reference,
    save,
)
from support.processor import IS_EMULATED, needs

TEXTS = [
    "Pump is LEAKING",
    "ÜBER das CAFÉ",
    "ΟΔΟΣ ΣΟΦΟΣ",
    "İstanbul",
    "Straße ǅ",
    "ПРИВЕТ Мир",
    "日本語 😀",
    "",
]


def normalizer(texts, **settings):
    x, y = (declared(name, texts, [None] * np.ndim(texts)) for name in "xy")
    return build([node("StringNormalizer", ["x"], ["y"], **settings)], [x], [y])


@pytest.mark.parametrize("locale", [{}, {"locale": "de_DE.UTF-8"}], ids=str)
@pytest.mark.parametrize(("action", "change"), [("LOWER", str.lower), ("UPPER", str.upper), ("NONE", str)])
def test_case_is_changed_as_python_does_it(tmp_path, action, change, locale):
    model = normalizer(TEXTS, case_change_action=action, **locale)
    assert_answers(tmp_path, model, {"x": TEXTS}, {"y": list(map(change, TEXTS))}, "onnxruntime")


@pytest.mark.parametrize(
    ("texts", "is_case_sensitive", "kept"),
    [
        (["Über", "über", "Öl"], 0, ["ÖL"]),
        (["Über", "über", "Öl"], 1, ["ÜBER", "ÖL"]),
        ([["über", "ÜBER"]], 0, [[""]]),
    ],
)
def test_stop_words_are_dropped(tmp_path, texts, is_case_sensitive, kept):
    settings = {"case_change_action": "UPPER", "is_case_sensitive": is_case_sensitive}
    model = normalizer(texts, stopwords=["über"] if is_case_sensitive else ["Über"], **settings)
    assert_answers(tmp_path, model, {"x": texts}, {"y": kept}, "onnxruntime")


def test_words_are_counted_with_only_the_files_of_the_image(tmp_path):
    words = ["café", "leaking", "über", "οδος", "привет"]
    counting = {
        "max_gram_length": 1,
        "min_gram_length": 1,
        "max_skip_count": 0,
        "mode": "TF",
        "ngram_counts": [0],
    }
    splitting = {"mark": 0, "mincharnum": 1, "pad_value": "#", "separators": [" "], "domain": "com.microsoft"}
    nodes = [
        node("StringNormalizer", ["text"], ["lower"], case_change_action="LOWER", is_case_sensitive=0),
        node("Tokenizer", ["lower"], ["tokens"], **splitting),
        node(
            "TfIdfVectorizer", ["tokens"], ["counts"], pool_strings=words, ngram_indexes=range(5), **counting
        ),
    ]
    model = build(nodes, [declared("text", TEXTS, [None])], [floats("counts", None, 5)])
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    counts = np.float32([[text.lower().split().count(word) for word in words] for text in TEXTS])
    assert counts.sum(0).all()
    save(tmp_path, model)
    record(tmp_path, {"text": TEXTS}, {"counts": counts})
    needs(not IS_EMULATED, "Arm's instructions, and the image holds no emulator")
    binary = Path(os.environ["MODELET"])
    bundle.write_libraries(tmp_path, binary)
    shutil.copy(binary, tmp_path / "modelet")

    unshare = [shutil.which("unshare"), *["--map-root-user"] * (os.geteuid() != 0), f"--root={tmp_path}"]
    done = subprocess.run(
        [*unshare, "/modelet", "check", "/model.onnx", "/check.npz"],
        env={"ORT_DYLIB_PATH": "/usr/local/lib/libonnxruntime.so", "ORT_DISABLE_TELEMETRY": "1"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith("passed on onnxruntime"), done.stderr


def multi_output(classes, opset, producer="skl2onnx"):
    rng, nodes = np.random.default_rng(0), []
    for target, count in enumerate(classes):
        weights = {"coefficients": rng.normal(size=3 * count), "intercepts": rng.normal(size=count)}
        settings = {"classlabels_ints": range(count), "post_transform": "SOFTMAX", "domain": ML}
        nodes.append(node("LinearClassifier", ["x"], [f"label{target}", f"p{target}"], **weights, **settings))
    nodes.append(node("SequenceConstruct", [each.output[1] for each in nodes], ["probabilities"]))
    listed = helper.make_tensor_sequence_value_info("probabilities", TensorProto.FLOAT, None)
    model = build(nodes, [floats("x", None, 3)], [listed], opset=opset)
    model.producer_name = producer
    return model


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("classes", "opset"), [([2, 2], 22), ([2, 4, 3], 11)], ids=str)
def test_the_probabilities_of_several_targets_are_one_tensor(tmp_path, classes, opset, engine):
    model, inputs = multi_output(classes, opset), {"x": np.float32([[1, 2, 3], [0, -1, 0.5]])}
    matrices = reference(model, inputs)["probabilities"]
    padded = [np.pad(matrix, [(0, 0), (0, max(classes) - matrix.shape[1])]) for matrix in matrices]
    assert_answers(tmp_path, model, inputs, {"probabilities": np.stack(padded)}, engine)


def test_another_exporters_list_is_still_refused(tmp_path):
    done = modelet("inspect", save(tmp_path, multi_output([2, 3], 18, "pytorch")))
    assert done.returncode == 1 and "it is a sequence" in done.stderr
