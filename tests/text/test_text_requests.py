"""What a request may ask of a text task, and what is refused."""

import json
import struct

import numpy as np
import pytest

from support import texts
from support.texts import DIMENSIONS, MAX_TOKENS, TASKS, ask

EMBEDDING, RANKING, CLASSIFICATION, ENTITIES = TASKS
# The two special tokens take the rest.
FITS = " ".join(["hello"] * (MAX_TOKENS - 2))


@pytest.fixture(scope="module")
def server(serve, tmp_path_factory):
    folders = {task: texts.write_model(tmp_path_factory.mktemp(task), task) for task in TASKS}
    return serve({task: {"uri": folder, "task": task} for task, folder in folders.items()})


def refusal(server, model, *arguments, **parameters) -> str:
    reply = server.infer(model, texts.request(*arguments, **parameters))
    assert reply.status == 400, reply.body
    return reply.json["error"]


@pytest.mark.parametrize(
    ("task", "inputs", "outputs"),
    [
        (EMBEDDING, ["text"], [("embedding", "FP32", [-1, DIMENSIONS])]),
        (RANKING, ["query", "text"], [("score", "FP32", [-1])]),
        (CLASSIFICATION, ["text"], [("scores", "FP32", [-1, 3]), ("label", "BYTES", [-1])]),
        (ENTITIES, ["text"], [("entities", "BYTES", [-1])]),
    ],
)
def test_callers_see_the_tasks_tensors(server, task, inputs, outputs):
    shown = server.ask(f"/v2/models/{task}").json
    specs = {
        side: [(x["name"], x["datatype"], x["shape"]) for x in shown[side]] for side in ("inputs", "outputs")
    }
    assert specs["inputs"] == [(name, "BYTES", [-1]) for name in inputs]
    assert specs["outputs"] == [*outputs, ("token_count", "INT32", [-1]), ("truncated", "BOOL", [-1])]


@pytest.mark.parametrize("task", [EMBEDDING, CLASSIFICATION, ENTITIES])
def test_a_text_is_cut_only_when_one_token_too_many_and_then_refused_on_request(server, task):
    batch = ["hello", FITS, FITS + " world"]
    answer = ask(server, task, batch)
    assert answer["token_count"] == [3, MAX_TOKENS, MAX_TOKENS]
    assert answer["truncated"] == [False, False, True]
    assert ask(server, task, batch[:2], truncate=False)["truncated"] == [False, False]
    assert f"text 2 is longer than the {MAX_TOKENS} tokens" in refusal(server, task, batch, truncate=False)


def test_a_query_and_a_text_share_the_limit(server):
    assert ask(server, RANKING, ["hello", FITS], "paris")["truncated"] == [False, True]
    assert "text 1 is longer" in refusal(server, RANKING, ["hello", FITS], "paris", truncate=False)


def test_the_request_chooses_which_end_is_cut(server):
    long = f"paris {FITS} world"
    for side, kept in {"Right": long.split()[:-2], "Left": long.split()[2:]}.items():
        cut = ask(server, EMBEDDING, [long], truncation_direction=side)["embedding"]
        assert cut == ask(server, EMBEDDING, [" ".join(kept)])["embedding"]


def test_each_text_may_have_its_own_query(server):
    queries, batch = ["good", "good", "bad"], ["paris", "the world", "paris"]
    alone = [
        ask(server, RANKING, [text], query)["score"][0] for query, text in zip(queries, batch, strict=True)
    ]
    assert ask(server, RANKING, batch, queries)["score"] == pytest.approx(alone, abs=1e-6)
    assert len(set(alone)) == 3
    assert "quer" in refusal(server, RANKING, batch, queries[:2])


def test_a_ranked_text_can_be_limited(server):
    limited = ask(server, RANKING, ["hello world in paris"], "a good query", max_tokens_per_doc=2)
    assert limited["score"] == ask(server, RANKING, ["hello world"], "a good query")["score"]
    assert limited["truncated"] == [True]


def test_a_prompt_goes_before_the_text(server):
    assert ask(server, EMBEDDING, ["paris"], prompt_name="query") == ask(server, EMBEDDING, ["query: paris"])
    assert '["document", "query"]' in refusal(server, EMBEDDING, ["paris"], prompt_name="title")


def test_dimensions_are_cut_and_then_normalised(server):
    [whole] = ask(server, EMBEDDING, ["paris"], normalize=False)["embedding"]
    assert np.linalg.norm(whole) > 1.1
    [short] = ask(server, EMBEDDING, ["paris"], dimensions=3)["embedding"]
    assert short == pytest.approx(whole[:3] / np.linalg.norm(whole[:3]), abs=1e-6)
    assert f"from 1 to {DIMENSIONS}" in refusal(server, EMBEDDING, ["paris"], dimensions=DIMENSIONS + 1)


def test_many_short_texts_keep_their_order(server):
    kinds = ["a", "a b", "a b c", ""]
    alone = [ask(server, EMBEDDING, [text])["embedding"][0] for text in kinds]
    np.testing.assert_allclose(ask(server, EMBEDDING, kinds * 200)["embedding"], alone * 200, atol=1e-6)


def test_invalid_utf8_is_refused_with_its_place(server):
    data = b"".join(struct.pack("<I", len(text)) + text for text in [b"fine", b"caf\xe9"])
    tensor = {
        "name": "text",
        "datatype": "BYTES",
        "shape": [2],
        "parameters": {"binary_data_size": len(data)},
    }
    header = json.dumps({"inputs": [tensor]}).encode()
    reply = server.infer(EMBEDDING, header + data, {"Inference-Header-Content-Length": str(len(header))})
    assert reply.status == 400
    assert "text 1 is not valid UTF-8, from byte 3" in reply.json["error"]
