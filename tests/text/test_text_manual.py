"""docs/text.md, run as a reader would run it, with the hub's all-MiniLM-L6-v2 and its recorded answers."""

import json
import lzma
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from huggingface_hub import HfApi

from support import graphs, text_questions, texts
from support.serving import Server
from support.text_questions import ORDINARY, VECTOR_TOLERANCE, difference

PAGE = (Path(__file__).parents[2] / "docs/text.md").read_text().replace("\\\n", "")
RECORDED = json.loads(lzma.decompress(Path(__file__).with_name("minilm.json.xz").read_bytes()))
EMBEDDINGS = dict(zip(ORDINARY, RECORDED["answers"][0]["embedding"], strict=True))
DEFAULT_ADDRESS = "localhost:8080"


def block(kind, text) -> str:
    [found] = [code for code in re.findall(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL) if text in code]
    return found


def arguments_to_serve(text) -> list[str]:
    return shlex.split(block("sh", text).removeprefix("modelet serve"))


def output_of(*command) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    """One cache for all the commands, so that each file is fetched once."""
    try:
        HfApi(token=False).model_info("sentence-transformers/all-MiniLM-L6-v2", timeout=60)
    except Exception as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def server():
    with Server(*arguments_to_serve("serve hf://sentence-transformers")) as server:
        yield server.serving()


def test_answers_as_sentence_transformers_does(server):
    for question, expected in zip(RECORDED["questions"], RECORDED["answers"], strict=True):
        print(text_questions.compare(server, "search", question, expected))


def test_curl(server):
    answer = json.loads(output_of("bash", "-c", block("sh", "curl").replace(DEFAULT_ADDRESS, server.address)))
    assert difference("embedding", answer["data"][0]["embedding"], EMBEDDINGS["plain"]) < VECTOR_TOLERANCE


def test_python(server):
    script = block("python", "OpenAI").replace(DEFAULT_ADDRESS, server.address)
    assert output_of(sys.executable, "-c", script) == script.rpartition("# ")[2]


def test_the_spec_is_the_commands_model():
    [model] = yaml.safe_load(block("yaml", "models:"))["models"]
    flags = [model["uri"], "--task", model["task"], "--name", model["name"]]
    assert flags == arguments_to_serve("serve hf://sentence-transformers")


def test_inspect():
    command, shown, _ = block("console", "inspect").split("...\n")
    done = graphs.modelet(*shlex.split(command.removeprefix("$ modelet")))
    assert shown in done.stdout, done.stderr


def test_an_export_is_refused_until_its_settings_are_written():
    arguments = arguments_to_serve("Xenova")
    assert "`text.pooling` and `text.normalize`" in graphs.modelet("inspect", *arguments[:3]).stderr
    with Server(*arguments) as server:
        together = texts.ask(server.serving(), "search", list(ORDINARY.values()))["embedding"]
        assert together == [texts.ask(server, "search", [text])["embedding"][0] for text in ORDINARY.values()]
    # Its weights are rounded to bytes, so it only resembles the original.
    assert np.median(np.sum(np.multiply(together, list(EMBEDDINGS.values())), axis=1)) > 0.97
