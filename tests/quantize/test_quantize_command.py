"""`modelet quantize` holds its result to the float model, and writes nothing unless it agrees."""

import hashlib
import json
import re

import numpy as np
import onnx
import pytest
from networks import ANY_AGREEMENT, Network, answers, normal, perceptron, quantize

from support import graphs
from support.serving import Server

ROWS = normal(160, 16)


def with_a_fragile_layer() -> onnx.ModelProto:
    """The middle layer finds small differences between large numbers, which bytes cannot hold."""
    n = Network()
    x = n.dense("x", n.weights(16, 16), "first")
    large = n.op("Mul", n.op("Sin", "x"), 300.0)
    pairs = n.op("Concat", n.op("Add", x, large), large, axis=1)
    weights = n.weights(16, 16)
    n.dense(n.dense(pairs, np.hstack([weights, -weights]), "fragile"), n.weights(8, 16), "last")
    return n.model([None, 16], [None, 8])


@pytest.fixture(scope="module")
def mended(tmp_path_factory):
    return quantize(tmp_path_factory.mktemp("mended"), with_a_fragile_layer(), ROWS, "--tolerance=0.15")


def test_only_the_sensitive_layer_stays_in_floats(mended):
    assert (mended.line("Layers"), mended.line("In floats")) == ("2 of 3 in int8", "fragile")
    assert mended.operators.count("MatMul") == 1
    assert mended.error_on(normal(64, 16, seed=2)) < 0.04
    assert "With all in int8" in mended.done.stdout


def test_the_report(mended):
    assert mended.line("Samples") == "160, of which 40 to calibrate on and 120 to compare on"
    assert re.match(r"1(19|20) of 120 answers agree", mended.line("Agreement"))
    sizes = [f"{model.stat().st_size / 1000:.2f} kB" for model in (mended.float_model, mended.model)]
    assert mended.line("Size") == "{} before, {} after".format(*sizes)
    assert mended.line("sha256") == hashlib.sha256(mended.model.read_bytes()).hexdigest()
    gain = float(re.search(r"([\d.]+) times as fast on 1 core", mended.line("Speed"))[1])
    assert gain == 1.05 or ("int8 is no faster" in mended.done.stdout) == (gain < 1.05)
    assert "choosing ranges" in mended.done.stderr


def test_the_check_holds_the_float_models_answers_and_its_own_criteria(mended, tmp_path):
    check = mended.to / "check.npz"
    with np.load(check) as arrays:
        np.testing.assert_allclose(arrays["out/y"], answers(mended.float_model, arrays["in/x"]), atol=1e-3)
    # Each engine rounds in its own way, as each processor does.
    for engine in graphs.ENGINES:
        done = graphs.modelet("check", mended.model, check, f"--engine={engine}")
        assert "of 32 rows agree" in done.stdout, done.stderr
    assert graphs.modelet("check", mended.model, check, "--tolerance=0.0001").returncode == 1
    assert graphs.modelet("check", graphs.save(tmp_path, perceptron()), check).returncode == 1

    entry = {"name": "m", "uri": mended.to.as_uri(), "check": {"path": "check.npz"}}
    (tmp_path / "server.json").write_text(json.dumps({"models": [entry]}))
    with Server(f"--config={tmp_path / 'server.json'}", f"--cache-dir={tmp_path / 'cache'}") as server:
        server.serving()


def test_a_float_convolution_between_two_in_int8_is_left_alone(tmp_path):
    """ONNX Runtime quantizes such a layer's weights by itself, if it can."""
    n, weights = Network(), np.eye(8)[..., None]
    # The first channel is always zero, and its huge weights leave no levels for the others.
    fragile = n.weights(8, 8, 1)
    fragile[:, 0] = 1e6
    weights[0] = 0
    x = n.op("Conv", "x", weights)
    n.conv(n.op("Conv", x, fragile, name="fragile"), n.weights(8, 8, 1))
    attempt = quantize(tmp_path, n.model([None, 8, 8], [None, 8, 8]), normal(160, 8, 8), "--tolerance=0.3")
    assert attempt.line("In floats") == "fragile"
    assert attempt.error_on(normal(32, 8, 8, seed=2)) < 0.04


def test_it_fails_if_no_choice_of_layers_agrees(tmp_path):
    refusal = quantize(tmp_path, perceptron(), ROWS, "--tolerance=0.0001").refusal()
    assert "99% of the answers must agree" in refusal and "0 of 120 answers agree" in refusal


@pytest.mark.parametrize(
    ("samples", "flags", "message"),
    [
        (ROWS[:132], [], "132 different samples are too few to tell whether 99% agree; give at least 133"),
        (np.tile(ROWS[:10], (50, 1)), [], "10 different samples are too few"),
        (ROWS, ["--min-agreement=0.999"], "give at least 1256"),
        (ROWS[:0], [ANY_AGREEMENT], "0 different samples"),
        ({"other": ROWS}, [], "lacks the array in/x"),
        (ROWS[:, :5], [], 'input "x" must be FP32 [-1, 16]'),
        (ROWS + np.float32([np.nan, *[0] * 15]), [], "NaN"),
    ],
    ids=["few", "repeated", "stricter", "none", "misnamed", "misshapen", "NaN"],
)
def test_samples_that_cannot_tell(tmp_path, samples, flags, message):
    n = Network()
    n.dense("x", n.weights(8, 16))
    assert message in quantize(tmp_path, n.model([None, 16], [None, 8]), samples, *flags).refusal()


def test_files_that_are_no_samples(tmp_path):
    whole = graphs.record(tmp_path, {"x": ROWS}, {}).read_bytes()
    (tmp_path / "cut.npz").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "texts.txt").write_text("A text\n")
    for name, message in {
        "cut.npz": "not an .npz",
        "texts.txt": "need --task",
        "absent": "cannot read",
    }.items():
        assert message in quantize(tmp_path, perceptron(), tmp_path / name).refusal()


def test_models_that_cannot_be_quantized(mended, tmp_path):
    assert "already quantized" in quantize(tmp_path, mended.model, ROWS).refusal()
    n = Network()
    n.op("Relu", "x")
    assert "nothing to quantize" in quantize(tmp_path, n.model([None, 16], [None, 16]), ROWS).refusal()
    n.dense(n.op("Slice", "y", starts=[0], ends=[8], axes=[1]), n.weights(8, 8))
    assert "opset 9" in quantize(tmp_path, n.model([None, 16], [None, 8], "z", opset=9), ROWS).refusal()


def test_the_same_samples_give_the_same_model_however_they_are_stored(tmp_path):
    np.savez_compressed(tmp_path / "packed.npz", **{"in/x": ROWS[::-1], "out/y": ROWS})
    forms = [ROWS, np.asfortranarray(ROWS, "float64"), ROWS[:, None], tmp_path / "packed.npz"]
    attempts = [
        quantize(tmp_path, perceptron(batch=1), form, ANY_AGREEMENT, to=f"{number}.onnx")
        for number, form in enumerate(forms)
    ]
    assert len({attempt.model.read_bytes() for attempt in attempts}) == 1
    assert graphs.modelet("check", tmp_path / "0.onnx", tmp_path / "0.check.npz").returncode == 0


def test_nothing_is_overwritten(tmp_path):
    attempt = quantize(tmp_path, perceptron(), ROWS, ANY_AGREEMENT, to="model.onnx")
    assert attempt.done.returncode == 1 and "model.onnx exists" in attempt.done.stderr
    assert onnx.load(attempt.to) == perceptron()
    assert "cannot write" in quantize(tmp_path, perceptron(), ROWS, to="absent/int8").refusal()


def test_an_empty_folder_is_filled_even_through_a_link(tmp_path):
    (tmp_path / "volume").mkdir()
    (tmp_path / "link").symlink_to("volume")
    attempt = quantize(tmp_path, perceptron(), ROWS, ANY_AGREEMENT, to="link")
    assert attempt.done.returncode == 0, attempt.done.stderr
    assert sorted(path.name for path in (tmp_path / "volume").iterdir()) == ["check.npz", "model.onnx"]


def test_an_agreement_too_fine_to_measure_is_refused(tmp_path):
    done = quantize(tmp_path, perceptron(), ROWS, "--min-agreement=0.9999").done
    assert done.returncode == 2 and "use 0.999 or less, or 1" in done.stderr


def test_a_numbered_folder_keeps_its_names_and_labels(tmp_path):
    (tmp_path / "repository/3").mkdir(parents=True)
    graphs.save(tmp_path / "repository/3", perceptron())
    files = {
        "config.pbtxt": 'output [{name: "y" data_type: TYPE_FP32 dims: [8] label_filename: "labels.txt"}]',
        "labels.txt": "\n".join("abcdefgh"),
        "3/mapping_config.json": json.dumps({"inputs": {"x": "features"}}),
    }
    for name, text in files.items():
        (tmp_path / "repository" / name).write_text(text)
    attempt = quantize(tmp_path, tmp_path / "repository", {"features": ROWS}, ANY_AGREEMENT)
    assert attempt.line("Layers") == "2 of 2 in int8"
    assert {name: (attempt.to / name).read_text() for name in files} == files
    assert (attempt.to / "3/model.onnx").exists()
