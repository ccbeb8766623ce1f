"""Where a text task's settings come from, which models are refused, and which ONNX files it takes."""

import json

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node

from support import graphs, texts
from support.texts import DIMENSIONS, MAX_TOKENS, TASKS, ask, model_files, modules

EMBEDDING, RANKING, CLASSIFICATION, ENTITIES = TASKS
BARE = {"modules.json": None, "1_Pooling/config.json": None, "config_sentence_transformers.json": None}
BATCH = ["hello", "Hello world, in Paris!", "a good cafe", "the text is short", ""]


def config(task, **changes) -> dict:
    return {"config.json": model_files(task)["config.json"] | changes}


def dense(weights=b"", **settings) -> dict:
    layer = {
        "2_Dense/config.json": {"out_features": 2} | settings,
        "2_Dense/model.safetensors": weights or None,
    }
    return {"modules.json": modules("Pooling", "Dense")} | layer


def safetensors(name, shape) -> bytes:
    size = 4 * int(np.prod(shape))
    header = json.dumps({name: {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(size)


def module(kind, path="2_Other") -> dict:
    return {"modules.json": [*modules("Pooling"), {"path": path, "type": kind}]}


def renamed(model, old, new):
    for value in [*model.graph.input, *model.graph.output]:
        value.name = new if value.name == old else value.name
    for node in model.graph.node:
        for names in node.input, node.output:
            names[:] = [new if name == old else name for name in names]
    return model


def followed_by(*nodes, output=None, **constants):
    """The embedding graph, with nodes that take its output as `hidden`."""
    model = texts.graph(EMBEDDING)
    model.graph.node[-1].output[0] = "hidden"
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array(x), name) for name, x in constants.items()
    )
    if output:
        model.graph.output[0].CopyFrom(output)
    return model


def inspect(folder, task, changes, *flags):
    return graphs.modelet("inspect", texts.write_model(folder, task, changes), f"--task={task}", *flags)


BROKEN_TOKENIZER = {"model": {"type": "WordLevel", "vocab": {}, "unk_token": "?"}}
BAD_CHARACTER_MAP = {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "!"}}
REFUSALS = {
    "bare": (EMBEDDING, BARE, [], "`text.pooling` and `text.normalize`"),
    "only pooling": (EMBEDDING, BARE, ["--pooling=mean"], "write `text.normalize`"),
    "only normalize": (EMBEDDING, BARE, ["--normalize=true"], "write `text.pooling`"),
    "lost pooling": (EMBEDDING, {"1_Pooling/config.json": None}, [], "write `text.pooling`"),
    "no length": (RANKING, {"config.json": None, "tokenizer_config.json": {}}, [], "write `text.maxTokens`"),
    "no case": (EMBEDDING, {"tokenizer_config.json": None}, [], "write `text.lowercase`"),
    "no labels": (ENTITIES, {"config.json": None}, [], "write `labels`"),
    "too few labels": (ENTITIES, config(ENTITIES, id2label={0: "O"}), [], "the model has 5"),
    "no tokenizer": (EMBEDDING, {"vocab.txt": None}, [], "neither tokenizer.json"),
    "foreign vocabulary": (EMBEDDING, config(EMBEDDING, model_type="roberta"), [], "neither tokenizer.json"),
    "no separator": (EMBEDDING, {"vocab.txt": "[UNK]\n[CLS]\n"}, [], "lacks the token [SEP]"),
    "cut tokenizer": (EMBEDDING, {"tokenizer.json": '{"model": '}, [], "tokenizer.json cannot be read"),
    "bad normalizer": (EMBEDDING, {"tokenizer.json": BAD_CHARACTER_MAP}, [], "tokenizer.json cannot be read"),
    "failing tokenizer": (EMBEDDING, {"tokenizer.json": BROKEN_TOKENIZER}, [], "the tokenizer failed"),
    "cut config": (EMBEDDING, {"1_Pooling/config.json": "{"}, [], "1_Pooling/config.json cannot be read"),
    "wrong type": (EMBEDDING, {"sentence_bert_config.json": {"max_seq_length": "9"}}, [], "`max_seq_length`"),
    "too long": (EMBEDDING, {}, ["--max-tokens=33"], "has room for only 32"),
    "too short": (RANKING, {}, ["--max-tokens=3"], "special tokens alone take 3"),
    "unknown module": (EMBEDDING, module("sentence_transformers.models.LSTM"), [], "models.LSTM"),
    "own code": (EMBEDDING, module("custom_st.Normalize"), [], "custom_st.Normalize"),
    "outside": (EMBEDDING, module("sentence_transformers.models.Dense", "../x"), [], "outside the model's"),
    "pooled twice": (EMBEDDING, {"modules.json": modules("Pooling", "Pooling")}, [], "a Pooling module"),
    "unknown pooling": (EMBEDDING, {"1_Pooling/config.json": {"pooling_mode": "median"}}, [], '"median"'),
    "unknown option": (EMBEDDING, {"sentence_bert_config.json": {"query_length": 8}}, [], "`query_length`"),
    "lost prompt": (
        EMBEDDING,
        {"config_sentence_transformers.json": {"default_prompt_name": "q"}},
        [],
        '"q"',
    ),
    "pickled layer": (EMBEDDING, dense(), [], "2_Dense/model.safetensors cannot be read: it is missing"),
    "wrong layer": (EMBEDDING, dense(safetensors("linear.weight", [2, 3])), [], "[2, 8] is needed"),
    "unknown activation": (EMBEDDING, dense(b"?", activation_function="torch.nn.Mish"), [], "torch.nn.Mish"),
    "token layer": (EMBEDDING, dense(module_input_name="token_embeddings"), [], "token_embeddings"),
    "unknown problem": (CLASSIFICATION, config(CLASSIFICATION, problem_type="ordinal"), [], "ordinal"),
    "foreign setting": (CLASSIFICATION, {}, ["--pooling=cls"], "`text.pooling` means nothing"),
    "classifier as ranker": (RANKING, {"model.onnx": texts.graph(CLASSIFICATION)}, [], "a ranker gives one"),
    "tagger as embedder": (EMBEDDING, {"model.onnx": texts.graph(ENTITIES)}, [], "outputs are logits"),
    "embedder as tagger": (ENTITIES, {"model.onnx": texts.graph(EMBEDDING)}, [], "named logits"),
    "unknown input": (
        EMBEDDING,
        {"model.onnx": renamed(texts.graph(EMBEDDING), "token_type_ids", "task_id")},
        [],
        'the input "task_id"',
    ),
}


@pytest.mark.parametrize(("task", "changes", "flags", "reason"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_names_what_is_missing_or_unsupported(tmp_path, task, changes, flags, reason):
    done = inspect(tmp_path, task, changes, *flags)
    assert done.returncode == 1 and "panicked" not in done.stderr
    assert reason in done.stderr


def test_each_setting_is_shown_with_its_origin(tmp_path):
    changes = {"sentence_bert_config.json": {"max_seq_length": 20}}
    done = inspect(tmp_path, EMBEDDING, changes, "--normalize=false")
    assert done.returncode == 0, done.stderr
    for setting in [
        ("text.pooling", "mean", "1_Pooling/config.json"),
        ("text.maxTokens", "20", "sentence_bert_config.json"),
        ("text.lowercase", "true", "tokenizer_config.json"),
        ("text.normalize", "false", "the spec"),
        ("prompt query", '"query: "', "config_sentence_transformers.json"),
    ]:
        assert any(all(part in line for part in setting) for line in done.stdout.splitlines()), done.stdout


@pytest.mark.parametrize("task", TASKS)
def test_a_task_is_suggested(tmp_path, task):
    done = graphs.modelet("inspect", texts.write_model(tmp_path, task))
    assert [name for name in TASKS if name in done.stdout] == [task], done.stderr


def without_mask():
    model = texts.graph(EMBEDDING)
    del model.graph.input[1]
    model.graph.node.insert(0, make_node("GreaterOrEqual", ["input_ids", "zero"], ["attention_mask"]))
    return model


SAME_ANSWERS = {
    "int32": texts.graph(EMBEDDING, datatype=TensorProto.INT32),
    "fixed-length": texts.graph(EMBEDDING, ("texts", 16)),
    "one-row": texts.graph(EMBEDDING, (1, "tokens")),
    "fixed-shape": texts.graph(EMBEDDING, (3, 16)),
    "no-mask": without_mask(),
    "unnamed-output": renamed(texts.graph(EMBEDDING), "last_hidden_state", "output_0"),
    "pools-itself": followed_by(
        make_node("Mul", ["hidden", "mask"], ["kept"]),
        make_node("ReduceSum", ["kept", "one"], ["sentence_embedding"], keepdims=0),
        output=graphs.floats("sentence_embedding", "texts", DIMENSIONS),
    ),
}
ROWS_INTERACT = {
    "quantized": followed_by(
        make_node("DynamicQuantizeLinear", ["hidden"], ["bytes", "scale", "zero_point"]),
        make_node("DequantizeLinear", ["bytes", "scale", "zero_point"], ["last_hidden_state"]),
    ),
    "centred": followed_by(
        make_node("ReduceMean", ["hidden"], ["centre"]),
        make_node("Sub", ["hidden", "centre"], ["last_hidden_state"]),
    ),
}


@pytest.fixture(scope="module")
def server(serve, tmp_path_factory):
    def entry(task=EMBEDDING, changes=None, **settings):
        return {
            "uri": texts.write_model(tmp_path_factory.mktemp("m"), task, changes),
            "task": task,
        } | settings

    models = {name: entry(changes={"model.onnx": x}) for name, x in (SAME_ANSWERS | ROWS_INTERACT).items()}
    labels = {"config.json": None, "labels.txt": "cold\r\nmild\r\nhot\r\n"}
    models |= {
        "usual": entry(),
        "all-in-spec": entry(changes=BARE, text={"pooling": "mean", "normalize": True}),
        "overridden": entry(text={"pooling": "cls", "normalize": False, "maxTokens": 6, "prompt": "a "}),
        "cls": entry(changes={"1_Pooling/config.json": {"pooling_mode": "cls"}}),
        "cased": entry(text={"lowercase": False}),
        "classifier": entry(CLASSIFICATION),
        "relabelled": entry(
            CLASSIFICATION, labels, labels={"path": "labels.txt"}, text={"activation": "sigmoid"}
        ),
    }
    return serve(models)


@pytest.mark.parametrize("model", [*SAME_ANSWERS, "all-in-spec"])
def test_another_form_of_the_model_gives_the_same_answers(server, model):
    expected = ask(server, "usual", BATCH)["embedding"]
    np.testing.assert_allclose(ask(server, model, BATCH)["embedding"], expected, atol=1e-6)


def test_a_graph_of_fixed_length_reads_no_more_than_that(server):
    answer = ask(server, "fixed-shape", ["hello " * MAX_TOKENS])
    assert (answer["token_count"], answer["truncated"]) == ([16], [True])


@pytest.mark.parametrize("model", ROWS_INTERACT)
def test_an_answer_does_not_depend_on_the_batch_even_if_the_graphs_would(server, model):
    assert ask(server, model, BATCH)["embedding"] == [ask(server, model, [x])["embedding"][0] for x in BATCH]


def test_the_spec_overrides_the_files(server):
    expected = ask(server, "cls", ["a hello world in"], normalize=False)["embedding"]
    assert ask(server, "overridden", ["hello world in paris"])["embedding"] == expected
    assert ask(server, "cased", ["Hello"])["embedding"] == ask(server, "usual", ["[UNK]"])["embedding"]


def test_the_spec_gives_labels_and_activation(server):
    logits = np.array(ask(server, "classifier", BATCH, raw_scores=True)["scores"])
    answer = ask(server, "relabelled", BATCH)
    np.testing.assert_allclose(answer["scores"], 1 / (1 + np.exp(-logits)), atol=1e-6)
    assert answer["label"] == [["cold", "mild", "hot"][best] for best in logits.argmax(1)]
