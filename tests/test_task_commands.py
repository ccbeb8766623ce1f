"""`modelet inspect` and `modelet check`, with tasks."""

import json
import re

import numpy as np
import pytest

from source.samples import write
from support import graphs, pictures, texts
from support.graphs import modelet

CLASSIFY = "--task=image-classification"


def succeeding(*arguments) -> str:
    done = modelet(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


def failing(*arguments) -> str:
    done = modelet(*arguments)
    assert done.returncode == 1, done.stdout
    return done.stderr


def test_inspect_shows_each_setting_with_its_origin(tmp_path):
    shown = succeeding("inspect", texts.write_model(tmp_path), "--task=text-embedding", "--max-tokens=16")
    assert re.search(r"text.pooling +mean +from 1_Pooling/config.json", shown), shown
    assert re.search(r"text.maxTokens +16 +from the spec", shown), shown
    assert re.search(rf"embedding +FP32 +\[-1, {texts.DIMENSIONS}\]", shown), shown
    assert re.search(r"Files: .*model.onnx.*vocab.txt", shown), shown


def test_inspect_suggests_a_task_that_then_loads(tmp_path):
    models = {task: texts.write_model(tmp_path / task, task) for task in texts.TASKS} | {
        "image-classification": pictures.classifier(tmp_path / "classifier"),
        "object-detection": pictures.detector(tmp_path / "detector"),
        "image-embedding": pictures.embedder(tmp_path / "embedder"),
    }
    for task, model in models.items():
        assert f"try --task {task}\n" in succeeding("inspect", model)
        succeeding("inspect", model, f"--task={task}")


@pytest.fixture
def labelled(tmp_path):
    """Four pictures, of which a classifier of colours gets three right. The bitmap ends in zero bytes."""
    files = {
        "red/a b.JPG": pictures.encoded("red"),
        "red/misfiled.png": pictures.encoded("blue", kind="PNG"),
        "green/ü.jpeg": pictures.encoded("lime"),
        "blue/1.bmp": pictures.encoded("blue", kind="BMP"),
    }
    clutter = dict.fromkeys(
        ["notes.txt", "red/Thumbs.db", "red/._a.jpg", ".cache/1.jpg", "empty/.keep"], b"-"
    )
    return write(tmp_path / "labelled", files | clutter)


def test_a_folder_of_pictures_becomes_a_check_of_accuracy(tmp_path, labelled):
    model, check = pictures.classifier(tmp_path / "m"), tmp_path / "check.npz"
    assert "3 of its 4 pictures rightly (75%)" in succeeding("check", model, labelled, CLASSIFY, "-o", check)
    arrays = np.load(check)
    assert arrays["out/label"].tolist() == ["blue", "green", "red", "red"]
    assert arrays["in/image/blue/1.bmp"].tobytes() == (labelled / "blue/1.bmp").read_bytes()
    for given in labelled, check:
        assert "3 of 4 rows agree" in succeeding("check", model, given, CLASSIFY, "--min-agreement=0.75")
        assert "3 of 4 rows agree" in failing("check", model, given, CLASSIFY, "--min-agreement=0.76")
        failing("check", model, given, CLASSIFY)


def test_a_folder_that_cannot_be_a_check_says_why_and_leaves_no_file(tmp_path, labelled):
    model = pictures.classifier(tmp_path / "m")
    save = [CLASSIFY, "-o", tmp_path / "check.npz"]
    assert "needs --task image-classification" in failing("check", model, labelled)
    assert "as in red/1.jpg" in failing("check", model, labelled / "red", *save)
    write(labelled, {"red/cut.jpg": pictures.encoded()[:300]})
    assert "red/cut.jpg" in failing("check", model, labelled, *save)
    write(labelled, {"Purple/1.jpg": pictures.encoded()})
    assert 'no label "Purple"' in failing("check", model, labelled, *save)
    assert {file.name for file in tmp_path.iterdir()} == {"labelled", "m"}


def test_detections_are_checked_by_label_and_overlap(tmp_path):
    model = pictures.detector(tmp_path / "m")

    def passes(label, xmin, *flags):
        found = [{"label": label, "box": {"xmin": xmin, "ymin": 16, "xmax": 48, "ymax": 32}}]
        check = graphs.record(
            tmp_path, {"image": [pictures.encoded("red")]}, {"detections": [json.dumps(found)]}
        )
        return modelet("check", model, check, "--task=object-detection", *flags).returncode == 0

    assert passes("red", 16) and not passes("red", 24)
    assert passes("red", 24, "--min-agreement=1") and not passes("blue", 16, "--min-agreement=1")
