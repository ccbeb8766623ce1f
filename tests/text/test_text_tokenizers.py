"""What transformers ignores in tokenizer.json, and long texts of which only an excerpt is tokenized."""

import json
from pathlib import Path

import pytest

from convert import recorded
from support import graphs, text_questions, texts
from support.serving import Server
from support.text_questions import MEGABYTE
from support.texts import ask

ARCHIVE = Path(__file__).with_name("tiny.tar.xz")


def edit(file: Path, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


@pytest.mark.parametrize("family", ["Bert", "MPNet", "Roberta", "XLMRoberta"])
@pytest.mark.parametrize("kind", ["ranking", "entities"])
def test_the_class_adds_special_tokens_that_the_file_leaves_out(tmp_path, family, kind):
    case = recorded.Case(ARCHIVE, f"{family}-{kind}")
    folder = case.unpack(tmp_path)
    edit(folder / "tokenizer.json", lambda file: file.update(post_processor=None))
    with Server(folder, f"--task={case.about['task']}", "--name=m") as server:
        text_questions.compare(server.serving(), "m", case.about["questions"][0], case.about["answers"][0])


def test_bert_puts_text_into_lower_case_unless_its_config_says_otherwise(tmp_path):
    case = recorded.Case(ARCHIVE, "Bert-mean")
    folder = case.unpack(tmp_path)
    edit(folder / "tokenizer.json", lambda file: file["normalizer"].update(lowercase=False))
    edit(folder / "tokenizer_config.json", lambda file: file.pop("do_lower_case"))
    with Server(folder, "--task=text-embedding", "--name=m") as server:
        text_questions.compare(server.serving(), "m", case.about["questions"][0], case.about["answers"][0])
    shown = graphs.modelet("inspect", folder, "--task=text-embedding").stdout
    assert "text.lowercase true from transformers' default" in " ".join(shown.split())


@pytest.fixture(scope="module")
def server(serve, tmp_path_factory):
    def entry(changes, task="text-embedding"):
        return {"uri": texts.write_model(tmp_path_factory.mktemp("m"), task, changes), "task": task}

    pieces = [["<unk>", 0], ["a", -2], ["aa", -3], ["b", -2]]
    unigram = {
        "tokenizer.json": {"model": {"type": "Unigram", "unk_id": 0, "vocab": pieces}},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast"},
    }
    added = {"added_tokens.json": {"paris": texts.VOCABULARY.index("paris")}}
    return serve({"added": entry(added), "unigram": entry(unigram), "ranker": entry({}, "text-ranking")})


def refusal(server, model, *arguments, **parameters) -> str:
    reply = server.infer(model, texts.request(*arguments, **parameters))
    assert reply.status == 400, reply.body
    return reply.json["error"]


@pytest.mark.parametrize("side", ["Left", "Right"])
@pytest.mark.parametrize("written", ["paris", "PAR\aÍS"])
def test_an_added_token_is_found_inside_an_endless_word(server, side, written):
    text = "x" * 50_000 + written + "x" * 50_000
    assert ask(server, "added", [text], truncation_direction=side) == ask(
        server, "added", ["[UNK]paris[UNK]"]
    )


def test_shortening_a_word_spells_no_added_token(server):
    words = ["x" * n + "par" + "x" * 2000 + "is" + "x" * (n + 1) for n in range(120, 140)]
    assert ask(server, "added", words)["token_count"] == [3] * len(words)


def test_an_added_token_does_not_make_an_endless_word_be_tokenized_whole(server):
    def peak() -> int:
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) << 10

    ask(server, "added", ["a" * 5000])
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    before = peak()
    assert ask(server, "added", ["a" * MEGABYTE])["token_count"] == [3]
    assert peak() - before < 40 << 20


def test_a_word_whose_start_depends_on_its_length_is_read_whole_or_refused(server):
    even, odd = (ask(server, "unigram", ["a" * length]) for length in (200, 201))
    assert even != odd
    assert [ask(server, "unigram", ["a" * length]) for length in (20_000, 20_001)] == [even, odd]
    assert "more than 256 KiB" in refusal(server, "unigram", ["a" * MEGABYTE])
    assert ask(server, "unigram", ["ab" * MEGABYTE]) == ask(server, "unigram", ["ab" * 100])


def test_a_pair_is_refused_where_the_longer_text_is_not_known(server):
    assert "both have 16384 tokens" in refusal(server, "ranker", ["hello " * 17_000], "a " * 18_000)
    assert ask(server, "ranker", ["hello " * 100], "a " * 18_000)["truncated"] == [True]


def test_a_long_query_is_refused_for_many_texts(server):
    query = "hello " * (MEGABYTE // 6)
    assert "more than 64 MiB" in refusal(server, "ranker", ["a"] * 65, query)
    assert len(ask(server, "ranker", ["a"] * 64, query)["score"]) == 64
