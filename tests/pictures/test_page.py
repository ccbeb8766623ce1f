"""docs/pictures.md with tiny models. tests/libraries follows it with a real export."""

import json
import os
import re
from pathlib import Path

import pytest

from pictures import page
from support import pictures


def test_the_page_leads_from_a_model_to_an_answer(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELET", str(Path(os.environ["MODELET"]).absolute()))
    monkeypatch.chdir(tmp_path)
    pictures.detector(tmp_path).rename("best.onnx")
    pictures.write(tmp_path, pictures.mean_colour("output")).rename("defects.onnx")
    Path("labels.txt").write_text("dent\nscratch\nok\n")
    Path("part.jpg").write_bytes(pictures.encoded("red"))
    export, *rest = page.commands()
    assert export[0] == "yolo"
    as_body, as_form, classes = page.follow(rest)
    [shown] = json.loads(re.search(r"```json\n(.*?)```", page.PAGE, re.DOTALL)[1])
    assert as_body == as_form == [shown | {"label": "red", "score": pytest.approx(shown["score"], abs=0.01)}]
    assert classes[0]["label"] == "dent"
