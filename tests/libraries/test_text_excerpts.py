"""Texts made of long runs, of which modelet tokenizes only parts, must give the tokens of the whole text."""

import random
from pathlib import Path

import pytest
from transformers import pipeline

from convert import recorded
from support import texts
from support.serving import Server
from support.text_questions import SCORE_TOLERANCE, difference

ARCHIVE = Path(__file__).parents[1] / "text/tiny.tar.xz"
CASES = ["Bert-entities", "MPNet-entities", "XLMRoberta-entities", "Roberta-entities"]
CASES += ["vocabulary-cased", "prefix-space", "cut-left-entities"]
RUNS = [" ", " \n", "\a", "\u200b", "\u00a0", "\u0301", "𓀀", "𓀀\a", " \a", "ab", "e\u0301", "東", "."]
# SentencePiece's own offsets are wrong if a control character starts a text or follows a special token.
BETWEEN = ["", "", " ", "Ada", " in ", "[SEP]", "<mask>x", "lovely", "é", "\ufb01"]


def random_text(numbers: random.Random) -> str:
    def run():
        return numbers.choice(RUNS) * numbers.choice([1, 50, 99, 101, 129, 257, 400])

    return "x" + "".join(numbers.choice(BETWEEN) + run() for _ in range(numbers.randint(1, 12)))


@pytest.mark.parametrize("case", CASES)
def test_the_tokens_are_those_of_the_whole_text(tmp_path, case):
    folder = recorded.Case(ARCHIVE, case).unpack(tmp_path)
    tag = pipeline("token-classification", str(folder))
    every_token = {"aggregation_strategy": "none", "ignore_labels": []}
    with Server(folder, "--task=token-classification", "--name=m") as server:
        server.serving()
        for seed in range(200):
            text = random_text(random.Random(seed))
            [ours] = texts.ask(server, "m", [text], **every_token)["entities"]
            assert difference("entities", ours, tag(text, **every_token)) <= SCORE_TOLERANCE, seed
