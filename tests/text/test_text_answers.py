"""Tiny random models that the libraries made, held to the answers that tools/record_texts.py recorded."""

import re
from pathlib import Path

import numpy as np
import pytest

from convert import recorded
from support import text_questions, texts
from support.serving import Server
from support.text_questions import HUGE, ORDINARY, TEXTS

ARCHIVE = Path(__file__).with_name("tiny.tar.xz")
CASES = [recorded.Case(ARCHIVE, name) for name in recorded.contents(ARCHIVE)]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {case.name: case.unpack(tmp_path_factory.mktemp("model")) for case in CASES}


@pytest.fixture(scope="module")
def server(serve, folders):
    return serve(
        {case.name.lower(): {"uri": folders[case.name], "task": case.about["task"]} for case in CASES}
    )


@pytest.mark.parametrize("case", CASES, ids=str)
def test_answers_as_the_library_does(server, case):
    for question, expected in zip(case.about["questions"], case.about["answers"], strict=True):
        print(text_questions.compare(server, case.name.lower(), question, expected))


@pytest.mark.parametrize("model", ["bert-mean", "roberta-max", "mpnet-weightedmean", "bert-lasttoken"])
def test_an_answer_does_not_depend_on_the_other_texts(server, model):
    together = texts.ask(server, model, list(ORDINARY.values()))["embedding"]
    alone = [texts.ask(server, model, [text])["embedding"][0] for text in ORDINARY.values()]
    np.testing.assert_allclose(together, alone, atol=1e-5)


def peak_memory(server) -> int:
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10


@pytest.mark.parametrize("case", ["Bert-mean", "Roberta-max", "XLMRoberta-mean_sqrt_len_tokens", "cut-left"])
def test_a_huge_text_is_not_tokenized_whole(folders, case):
    with Server(folders[case], "--task=text-embedding", "--name=m") as server:
        texts.ask(server.serving(), "m", [TEXTS["over-long"]])
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
        before = peak_memory(server)
        for text in HUGE.values():
            texts.ask(server, "m", [text])
        # The tokenizer takes over 100 MB for the whole of any of these.
        assert peak_memory(server) - before < 40 << 20


def test_tokenizing_starts_no_thread_pool(folders, monkeypatch):
    monkeypatch.setenv("RAYON_NUM_THREADS", "500")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    with Server(folders["old-layout"], "--task=text-embedding", "--name=m") as server:
        texts.ask(server.serving(), "m", list(ORDINARY.values()))
        assert len(list(Path(f"/proc/{server.process.pid}/task").iterdir())) < 500
