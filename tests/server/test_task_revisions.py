"""Models with a task, through reloads, restarts, checks, replay and the interface guard."""

import io
import json

import numpy as np
import pytest

from support import graphs, texts

SENTENCES = ["hello world", "a good cafe in paris", "bad text", "ada", "the long passage", "short"]


@pytest.fixture
def publish(site, tmp_path):
    """Puts a text model's files on the site's web server, and returns its entry."""

    def publish(task="text-embedding", changes=None, **fields):
        folder = texts.write_model(tmp_path / task, task, changes)
        for file in folder.rglob("*.*"):
            site.files[f"/{file.relative_to(tmp_path)}"] = file.read_bytes()
        return {"uri": f"{site.url}/{task}/model.onnx", "task": task} | fields

    return publish


def embedding(server, text="hello world"):
    return texts.ask(server, "m", [text])["embedding"][0]


def served(server) -> dict:
    return server.status["serving"]["models"][0]


def npz(arrays) -> bytes:
    file = io.BytesIO()
    np.savez(file, **{name: np.array(array) for name, array in arrays.items()})
    return file.getvalue()


def test_a_model_is_loaded_again_only_when_its_files_or_settings_change(site, publish):
    site.want("r1", publish())
    server = site.serve().serving("r1")
    first, digest = embedding(server), served(server)["digest"]

    site.want("r2", publish())
    assert (embedding(server.serving("r2")), server.metric("model_loads_total")) == (first, 1)

    site.want("r3", publish(sha256=digest, text={"pooling": "cls"}))
    assert embedding(server.serving("r3")) != first and served(server)["digest"] == digest

    swapped = {"hello": "paris", "paris": "hello"}
    vocabulary = "\n".join(swapped.get(word, word) for word in texts.VOCABULARY)
    site.want("r4", publish(changes={"vocab.txt": vocabulary}))
    assert embedding(server.serving("r4"), "paris world") == first and served(server)["digest"] != digest


def test_new_labels_at_the_same_address_are_served_and_outlive_the_source(site, publish):
    model = publish("text-classification", labels={"path": "labels.txt"})
    server = None
    for revision, letter in ("r1", "a"), ("r2", "b"):
        site.files["/text-classification/labels.txt"] = f"{letter}0\n{letter}1\n{letter}2\n".encode()
        site.want(revision, model)
        server = (server or site.serve()).serving(revision)
        answer = texts.ask(server, "m", ["hello"])
        assert answer["label"][0].startswith(letter)
    server.process.terminate()
    server.process.wait()
    site.is_up = False
    assert texts.ask(site.serve().serving("r2"), "m", ["hello"]) == answer


def test_the_interface_guard_sees_the_task_s_tensors_and_labels(site, publish):
    model = publish("text-classification")
    site.want("r1", model)
    server = site.serve().serving("r1")
    reordered = {"uri": site.publish(b"positive\nneutral\nnegative\n", ".txt")["uri"]}
    for revision, changed, saying in [
        ("r2", {"uri": model["uri"]}, "input 'text' is gone"),
        ("r3", model | {"labels": reordered}, "column 0 from 'negative' to 'positive'"),
    ]:
        site.want(revision, changed, keepInterface=True)
        failure = server.failure(revision)
        assert failure["reason"] == "InterfaceChanged" and saying in failure["message"]


def test_replay_compares_embeddings_and_not_how_texts_were_tokenized(site, publish):
    # With no mixing of tokens, the first token's vector is the same whatever follows it.
    mask = [
        graphs.declared(name, np.int64(0), ["texts", "tokens"]) for name in ("input_ids", "attention_mask")
    ]
    table = np.random.default_rng(0).normal(size=(len(texts.VOCABULARY), texts.DIMENSIONS)).astype("f")
    lookup = graphs.helper.make_node("Gather", ["table", "input_ids"], ["last_hidden_state"])
    output = graphs.floats("last_hidden_state", "texts", "tokens", texts.DIMENSIONS)
    model = publish(changes={"model.onnx": graphs.build([lookup], mask, [output], {"table": table})})
    site.want("r1", model | {"text": {"pooling": "cls"}})
    server = site.serve().serving("r1")
    for sentence in SENTENCES:
        embedding(server, sentence)

    site.want("r2", model | {"text": {"pooling": "cls", "prompt": "query: "}}, replay={"minAgreement": 1})
    assert served(server.serving("r2"))["comparison"].startswith("agrees on 6 of 6 recent requests")
    site.want("r3", model | {"text": {"pooling": "mean"}}, replay={"minAgreement": 0.5})
    failure = server.failure("r3")
    assert failure["reason"] == "ReplayFailed" and "agrees on 0 of 6" in failure["message"]


def test_replay_keeps_each_request_s_parameters(site, publish):
    site.want("r1", publish())
    server = site.serve().serving("r1")
    for sentence in SENTENCES:
        texts.ask(server, "m", [sentence], prompt_name="query")
        texts.ask(server, "m", [sentence], prompt_name="document")

    changes = {"config_sentence_transformers.json": {"prompts": texts.PROMPTS | {"query": "bad " * 20}}}
    site.want("r2", publish(changes=changes), replay={"minAgreement": 0.9})
    failure = server.failure("r2")
    assert failure["reason"] == "ReplayFailed" and "agrees on 6 of 12" in failure["message"]


@pytest.mark.parametrize("task", texts.TASKS)
def test_a_check_holds_a_task_to_its_recorded_answers(site, publish, task):
    site.want("r1", publish(task))
    server = site.serve().serving("r1")
    query = ["hello"] if task == "text-ranking" else None
    answers = texts.ask(server, "m", SENTENCES, query)
    if "entities" in answers:
        answers["entities"] = [json.dumps(row[::-1], indent=1) for row in answers["entities"]]
    answers["token_count"] = [0] * len(SENTENCES)
    inputs = {"in/text": SENTENCES} | ({"in/query": query} if query else {})
    check = site.publish(npz(inputs | {f"out/{name}": rows for name, rows in answers.items()}), ".npz")
    other = {"model.onnx": texts.graph(task, seed=1)}
    for number, criteria in enumerate([{}, {"minAgreement": 1}]):
        site.want(f"same{number}", publish(task, check=check | criteria))
        server.serving(f"same{number}")
        site.want(f"other{number}", publish(task, other, check=check | criteria))
        assert "does not reproduce the check" in server.failure(f"other{number}")["message"]


@pytest.mark.parametrize(
    ("fields", "saying"),
    [
        ({"task": "embedding"}, "expected one of `text-embedding`"),
        ({"tasks": "text-embedding"}, "unknown field `models.0.tasks`"),
        ({"task": "text-embedding", "text": {"max_tokens": 8}}, "unknown field `models.0.text.max_tokens`"),
        ({"task": "image", "labels": {"file": "labels.txt"}}, "unknown field `models.0.labels.file`"),
        ({"text": {"pooling": "mean"}}, "need a `task` that takes text"),
        ({"task": "image", "labels": {}}, "the labels: it needs a `path` or a `uri`"),
    ],
)
def test_a_mistake_in_a_task_is_named(site, fields, saying):
    site.want("r1", {"uri": f"{site.url}/model.onnx"} | fields)
    failure = site.serve().failure("r1")
    assert failure["reason"] == "InvalidConfig" and saying in failure["message"]


def test_a_task_s_flags_are_refused_beside_a_config(site):
    done = graphs.modelet("serve", f"--config={site.config}", "--listen=127.0.0.1:0", "--task=image")
    assert done.returncode == 1 and "in the file" in done.stderr
