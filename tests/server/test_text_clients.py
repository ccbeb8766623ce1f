"""The text tasks through their users' own clients. Each is held to the answer over Open Inference."""

import gzip
import json

import cohere
import numpy as np
import openai
import pytest
import tritonclient.grpc
import tritonclient.http
from huggingface_hub import InferenceClient
from huggingface_hub.errors import BadRequestError
from langchain_openai import OpenAIEmbeddings
from toys import make_input, scaler

from support import cgroups, texts
from support.graphs import modelet
from support.serving import Reply
from support.texts import ask

TEXTS = ["hello world", "", "Café in 東京 🙂", "a long text " * 300, "ada in paris"]
NAMES = dict(zip(["embed", "rank", "classify", "entities"], texts.TASKS, strict=True))


def entries(site, names):
    folders = {name: texts.write_model(site.folder / name, NAMES[name]) for name in names}
    return [{"name": name, "uri": str(folder), "task": NAMES[name]} for name, folder in folders.items()]


@pytest.fixture(scope="module")
def server(module_site):
    site = module_site
    site.want("r1", [*entries(site, NAMES), {"name": "plain"} | site.publish(scaler(2))])
    return site.serve().serving("r1")


def near(expected):
    return pytest.approx(np.array(expected, float), abs=1e-5)


def openai_client(server, key="unused"):
    return openai.OpenAI(base_url=f"http://{server.address}/v1", api_key=key, max_retries=0)


def hub_client(server, model):
    return InferenceClient(f"http://{server.address}/models/{model}", token="unused")


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 3}])
def test_openai(server, options):
    expected = ask(server, "embed", TEXTS, **options)
    raw = openai_client(server).embeddings.with_raw_response.create(model="embed", input=TEXTS, **options)
    answer = raw.parse()
    assert [item.index for item in answer.data] == [0, 1, 2, 3, 4]
    assert np.array([item.embedding for item in answer.data]) == near(expected["embedding"])
    assert len(answer.data[0].embedding) == options.get("dimensions", texts.DIMENSIONS)
    assert answer.usage.prompt_tokens == answer.usage.total_tokens == sum(expected["token_count"])
    assert (answer.model, raw.headers["modelet-revision"]) == ("embed", "r1")


def test_openai_lists_models_in_the_body_that_kserve_reads(server):
    client = openai_client(server)
    assert (
        [model.id for model in client.models.list()]
        == server.ask("/v1/models").json["models"]
        == [*NAMES, "plain"]
    )
    assert client.models.retrieve("embed").id == "embed"


@pytest.mark.parametrize("named", [{}, {"model": None}, {"model": "an-owner/Embed"}])
def test_the_model_may_go_unnamed_or_by_its_name_on_the_hub(server, named):
    body = gzip.compress(json.dumps({"input": "hello"} | named).encode())
    assert server.ask("/v1/embeddings", body, {"Content-Encoding": "gzip"}).json["model"] == "embed"


@pytest.mark.parametrize(
    "changes, clue",
    [
        ({"input": []}, "from 1 to 10000 texts, not 0"),
        ({"input": ["a"] * 10_001}, "from 1 to 10000 texts, not 10001"),
        ({"input": [1, 2]}, "check_embedding_ctx_length=False"),
        ({"input": ["a", None]}, "expected a string"),
        ({"dimensions": 0}, "dimensions must be a whole number"),
        ({"dimensions": 9}, "dimensions"),
        ({"encoding_format": "int8"}, "float or base64"),
        ({"model": "rank"}, "has the task text-ranking"),
        ({"model": "plain"}, "has no `task`"),
    ],
)
def test_openai_is_refused_in_its_own_form(server, changes, clue):
    with pytest.raises(openai.BadRequestError) as raised:
        openai_client(server).embeddings.create(**{"model": "embed", "input": "a"} | changes)
    assert raised.value.type == "invalid_request_error" and clue in raised.value.body["message"]


def test_another_models_name_is_not_answered(server):
    with pytest.raises(openai.NotFoundError, match="this server has 'embed'") as raised:
        openai_client(server).embeddings.create(model="text-embedding-3-small", input="a")
    assert raised.value.code == "model_not_found"


def test_langchain(server):
    url = f"http://{server.address}/v1"
    client = OpenAIEmbeddings(model="embed", base_url=url, api_key="unused", check_embedding_ctx_length=False)
    expected = ask(server, "embed", TEXTS)["embedding"]
    assert np.array(client.embed_documents(TEXTS)) == near(expected)
    assert np.array(client.embed_query(TEXTS[0])) == near(expected[0])


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_cohere(server, kind):
    client = kind("unused", base_url=f"http://{server.address}")
    scores = np.array(ask(server, "rank", TEXTS, "paris")["score"], float)
    results = client.rerank(model="rank", query="paris", documents=TEXTS, top_n=3).results
    assert [result.index for result in results] == list(np.argsort(-scores)[:3])
    assert np.array([result.relevance_score for result in results]) == near(np.sort(scores)[:1:-1])
    with pytest.raises(cohere.BadRequestError, match="has the task text-embedding"):
        client.rerank(model="embed", query="paris", documents=TEXTS)


def test_cohere_takes_objects_and_gives_documents_back(server):
    client = cohere.Client("unused", base_url=f"http://{server.address}")
    documents = ['a "good" cafe', {"text": "paris", "id": "7"}]
    results = client.rerank(model="rank", query="a", documents=documents, return_documents=True).results
    assert {result.index: result.document.text for result in results} == {0: documents[0], 1: "paris"}

    document = {"body": "world", "title": "hello"}
    (result,) = client.rerank(
        model="rank", query="a", documents=[document], rank_fields=["title", "body"]
    ).results
    assert result.relevance_score == pytest.approx(ask(server, "rank", ["hello\nworld"], "a")["score"][0])
    with pytest.raises(cohere.BadRequestError, match="document 0 has no key 'text'"):
        client.rerank(model="rank", query="a", documents=[document])


def test_a_ranking_gives_raw_scores_and_reads_less_on_request(server):
    def score(text, **more):
        body = {"query": "a", "documents": [text]} | more
        return server.ask("/v2/rerank", body).json["results"][0]["relevance_score"]

    assert 1 / (1 + np.exp(-score("hello world", raw_scores=True))) == pytest.approx(score("hello world"))
    assert score("hello world", max_tokens_per_doc=1) == pytest.approx(score("hello"))


def test_hugging_face_embeddings(server):
    client, expected = hub_client(server, "embed"), np.array(ask(server, "embed", TEXTS)["embedding"], float)
    assert client.feature_extraction(TEXTS) == near(expected)
    assert client.feature_extraction(TEXTS[0]) == near(expected[0])
    prompted = client.feature_extraction("hello", prompt_name="query")
    assert prompted == near(ask(server, "embed", ["query: hello"])["embedding"][0])
    assert np.array(client.sentence_similarity(TEXTS[0], TEXTS[1:])) == near(expected[1:] @ expected[0])


def test_a_caller_may_ask_for_a_refusal_which_numbers_the_text_in_the_whole_request(server):
    with pytest.raises(BadRequestError, match="text 500 "):
        hub_client(server, "embed").feature_extraction(["hello"] * 500 + ["a " * 40], truncate=False)


def test_hugging_face_ranking(server):
    scores = ask(server, "rank", TEXTS, "paris")["score"]
    assert np.array(hub_client(server, "rank").sentence_similarity("paris", TEXTS)) == near(scores)
    for body in [{"query": "paris", "texts": TEXTS}, {"inputs": {"query": "paris", "texts": TEXTS}}]:
        ranked = server.ask("/models/rank", body).json
        assert [each["index"] for each in ranked] == list(np.argsort(scores)[::-1])


def test_hugging_face_classes(server):
    client, expected = hub_client(server, "classify"), ask(server, "classify", ["a good cafe"])
    classes = client.text_classification("a good cafe")
    assert classes[0].label == expected["label"][0]
    assert np.array([each.score for each in classes]) == near(sorted(expected["scores"][0], reverse=True))
    (best,) = client.text_classification("a good cafe", top_k=1, function_to_apply="none")
    assert best.score == pytest.approx(
        max(ask(server, "classify", ["a good cafe"], raw_scores=True)["scores"][0])
    )


def test_hugging_face_entities(server):
    client, text = hub_client(server, "entities"), "Ada is in a café in 東京"
    (expected,) = ask(server, "entities", [text])["entities"]
    found = client.token_classification(text)
    assert expected and [(x.entity_group, x.start, x.end) for x in found] == [
        (x["entity_group"], x["start"], x["end"]) for x in expected
    ]
    tokens = client.token_classification(text, aggregation_strategy="none", ignore_labels=[])
    assert len(tokens) == 8
    with pytest.raises(BadRequestError, match="stride is not supported"):
        client.token_classification(text, stride=4)


@pytest.mark.parametrize("library", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_triton(server, library):
    def infer(strings, **parameters):
        return client.infer(
            "embed", [make_input(library, "text", np.array(strings, object))], parameters=parameters
        )

    with library.InferenceServerClient(server.address) as client:
        answer = infer([text.encode() for text in TEXTS], dimensions=4, prompt_name="query")
        expected = ask(server, "embed", TEXTS, dimensions=4, prompt_name="query")["embedding"]
        assert answer.as_numpy("embedding").shape == (5, 4) and answer.as_numpy("embedding") == near(expected)
        with pytest.raises(library.InferenceServerException, match="UTF-8") as raised:
            infer([b"\xff"])
        assert raised.value.status() in ["400", "StatusCode.INVALID_ARGUMENT"]


def test_tensorflow_serving(server):
    (row,) = server.ask("/v1/models/embed:predict", {"instances": ["hello"]}).json["predictions"]
    assert np.array(row["embedding"]) == near(ask(server, "embed", ["hello"])["embedding"][0])
    outputs = server.ask("/v1/models/rank:predict", {"inputs": {"query": "a", "text": TEXTS}}).json["outputs"]
    assert np.array(outputs["score"]) == near(ask(server, "rank", TEXTS, "a")["score"])


@pytest.mark.parametrize(
    "path, body, clue",
    [
        ("/models/embed", {"inputs": []}, "not 0"),
        ("/models/embed", {"input": "a"}, '{\\"inputs\\": \\"a text\\"}'),
        ("/models/embed", b"\x89PNG\r\n\x1a\n", "task is text-embedding"),
        ("/models/embed", b'{"inputs": "caf\xe9"}', "not UTF-8"),
        ("/models/embed", rb'{"inputs": "\ud800"}', "malformed"),
        ("/models/rank", {"inputs": "a"}, "query"),
        ("/models/classify", {"inputs": {"query": "a", "texts": ["b"]}}, "task is text-classification"),
        ("/models/plain", {"inputs": "a"}, "has no `task`"),
        ("/v1/embeddings", b'{"input": "caf\xe9"}', "not UTF-8"),
        ("/v1/embeddings", b'{"input": "a", "input": "b"}', "given twice"),
        ("/v1/rerank", {"query": "a", "documents": []}, "not 0"),
        ("/v1/rerank", {"documents": ["a"]}, "needs the key `query`"),
        ("/v2/models/rank/infer", texts.request(["a"] * 3, ["a"] * 2), "one for each of the 3 texts"),
    ],
)
def test_bad_input(server, path, body, clue):
    reply = server.ask(path, body)
    assert reply.status == 400 and clue in reply.body.decode()


def test_tokens_limits_metrics_and_the_sample_apply(site):
    (site.folder / "token").write_text("secret\n")
    site.want("r1", entries(site, ["embed", "rank"]))
    server = site.serve(f"--token-file={site.folder / 'token'}", "--max-request-bytes=100000").serving("r1")
    body, token = {"input": TEXTS, "inputs": TEXTS, "query": None}, {"Authorization": "Bearer secret"}
    routes = {"/v1/embeddings": body, "/models/embed": body, "/v2/rerank": {"query": "a", "documents": TEXTS}}
    for path, body in routes.items():
        assert server.ask(path, body).status == 401
        assert server.ask(path, body | {"user": "a" * 100_000}, token).status == 413
        for _ in range(3):
            assert server.ask(path, body, token).headers["modelet-model-digest"]
    with pytest.raises(openai.AuthenticationError):
        openai_client(server).embeddings.create(model="embed", input="a")

    for protocol in ["openai", "huggingface", "cohere"]:
        assert server.metric("requests_total", protocol=protocol, code=200) == 3
        assert server.metric("requests_total", protocol=protocol, code=413) == 1
    assert [server.metric("truncated_texts_total", model=model) for model in ["embed", "rank"]] == [6, 3]
    assert server.status["serving"]["models"][0]["hasSample"]


def documents(count):
    """Long texts, each with a beginning of its own."""
    return [f"{' '.join(str(number))} {'a long text ' * 250}" for number in range(count)]


def test_thousands_of_long_documents_come_back_in_order_under_a_memory_limit(site):
    site.want("", entries(site, ["embed"]))
    with cgroups.limited("memory", 512 << 20) as prefix, site.serve(prefix=prefix) as server:
        sent = documents(2048)
        connection = server.serving().connect()
        connection.timeout = 280
        connection.request("POST", "/v1/embeddings", json.dumps({"input": sent}))
        data = Reply.on(connection).json["data"]
        assert len(data) == len(sent)
        for index in [0, 1, 2, 1000, 2047]:
            assert np.array(data[index]["embedding"]) == near(
                ask(server, "embed", [sent[index]])["embedding"][0]
            )


def test_short_queries_pass_a_large_request_and_share_calls_only_with_equal_options(site):
    site.want("", entries(site, ["embed"]))
    server = site.serve("--threads=1").serving()
    queries = [{"input": [f"{n}"] * (1 + n % 3), "dimensions": 2 + n % 2} for n in range(8)]
    expected = [ask(server, "embed", q["input"], dimensions=q["dimensions"])["embedding"] for q in queries]
    large = server.send("/v1/embeddings", {"input": documents(10_000)})
    server.until(lambda: server.metric("executions_total") > len(queries), "the large request to begin")

    def calls_were_shared():
        with server.paused():
            waiting = [server.send("/v1/embeddings", query) for query in queries]
        for connection, embeddings in zip(waiting, expected, strict=True):
            assert np.array([each["embedding"] for each in Reply.on(connection).json["data"]]) == near(
                embeddings
            )
        # Read in this order, the count of jobs can only lag behind that of calls.
        return server.metric("inference_duration_seconds_count") > server.metric("executions_total")

    calls_were_shared()
    assert server.metric("executions_total") < 10_000
    server.until(calls_were_shared, "two queries to share a call")
    large.close()


def test_a_timeout_bounds_the_whole_of_a_large_request(server):
    reply = server.infer("embed", texts.request(documents(10_000), timeout=20_000))
    assert reply.status in [503, 504]


def infer(server, model, *arguments):
    done = modelet("infer", f"{server.address}/models/{model}", *arguments)
    return done.stdout.splitlines() if done.returncode == 0 else done.stderr


def test_infer_prints_each_text_task_for_a_person(server):
    (embedding,) = ask(server, "embed", ["hello"], dimensions=2)["embedding"]
    assert infer(server, "embed", "--text=hello", "--parameter=dimensions=2") == [
        f"2 dimensions: {embedding[0]:.4f} {embedding[1]:.4f}"
    ]

    scores = ask(server, "rank", ["good", "bad"], "a")["score"]
    ranked = sorted(zip(scores, ["good", "bad"], strict=True), reverse=True)
    printed = infer(server, "rank", "--query=a", "--text=good", "--text=bad")
    assert printed == [f"{score:.4f}  {text}" for score, text in ranked]
    assert "--query" in infer(server, "rank", "--text=good")

    labels = ask(server, "classify", ["good", "bad"])["label"]
    printed = infer(server, "classify", "--text=good", "--text=bad")
    assert [printed[0], printed[4]] == ["good", "bad"]
    assert [printed[1].split()[1], printed[5].split()[1]] == labels

    first = ask(server, "entities", [TEXTS[4]])["entities"][0][0]
    line = infer(server, "entities", "--text", TEXTS[4])[0]
    assert first["entity_group"] in line and f"{first['start']} to {first['end']}" in line

    assert json.loads(infer(server, "embed", "--text=hello", "--json")[0])
    assert "has no `task`" in infer(server, "plain", "--text=hello")
