"""Models whose transformer has a folder of its own, as early releases of sentence-transformers saved them."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from convert import recorded
from support import graphs, text_questions, texts
from support.serving import Server

CASE = recorded.Case(Path(__file__).with_name("tiny.tar.xz"), "layers")
WEIGHTS = ["config.json", "model.safetensors"]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "case").mkdir()
    folder = CASE.unpack(tmp_path / "case")
    (folder / "0_Transformer").mkdir()
    for file in list(folder.glob("*.*")):
        if file.name not in ("modules.json", "config_sentence_transformers.json"):
            shutil.move(file, folder / "0_Transformer")
    modules = json.loads((folder / "modules.json").read_text())
    modules[0]["path"] = "0_Transformer"
    (folder / "modules.json").write_text(json.dumps(modules))
    return folder


@pytest.fixture
def url(model):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=model)) as store:
        threading.Thread(target=store.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{store.server_port}"
        store.shutdown()


def archive(model) -> str:
    return shutil.make_archive(model.parent / "packed", "tar", model)


def digest(*arguments) -> str:
    done = graphs.modelet("inspect", *arguments, "--task=text-embedding")
    assert done.returncode == 0, done.stderr
    return re.search(r"\b[0-9a-f]{64}\b", done.stdout)[0]


@pytest.mark.parametrize("form", ["folder", "path", "subfolder", "archive", "web"])
def test_every_module_is_applied_however_the_model_is_named(model, url, form):
    arguments = {
        "folder": [model],
        "path": [model, "--path=0_Transformer"],
        "subfolder": [model / "0_Transformer"],
        "archive": [archive(model)],
        "web": [f"{url}/0_Transformer/model.safetensors"],
    }[form]
    with Server(*arguments, "--task=text-embedding", "--name=m") as server:
        text_questions.compare(server.serving(), "m", CASE.about["questions"][0], CASE.about["answers"][0])
    assert digest(*arguments) == digest(model)


def test_the_digest_covers_the_weights_that_are_loaded(model, url):
    for name in WEIGHTS:
        shutil.copy(model / "0_Transformer" / name, model)
    before = digest(model)
    loaded = model / "0_Transformer/model.safetensors"
    loaded.write_bytes(loaded.read_bytes()[:-8] + bytes(8))
    assert before != digest(model) == digest(archive(model)) == digest(f"{url}/model.safetensors")


@pytest.mark.parametrize(
    ("modules", "reason"),
    [
        (texts.modules("Pooling", *["Normalize"] * 31), "more than 32 modules"),
        ([*texts.modules("Pooling"), texts.modules("Dense")[1] | {"path": ""}], "without its own folder"),
    ],
)
def test_modules_that_the_digest_would_miss_are_refused(tmp_path, modules, reason):
    folder = texts.write_model(tmp_path, changes={"modules.json": modules})
    assert reason in graphs.modelet("inspect", folder, "--task=text-embedding").stderr
