"""A tiny text model for each task, made without PyTorch, and a caller for any text model."""

import json
import string
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper
from onnx.helper import make_node

from support import graphs

WORDS = "a an the is in of and text short long query passage hello world paris good bad cafe ada"
VOCABULARY = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"],
    *dict.fromkeys([*WORDS.split(), *string.ascii_lowercase, *string.digits, *".,:!?東京"]),
    *(f"##{letter}" for letter in string.ascii_lowercase + string.digits),
]
MAX_TOKENS = 32
DIMENSIONS = 8
PROMPTS = {"query": "query: ", "document": "passage: "}
LABELS = {
    "text-ranking": ["LABEL_0"],
    "text-classification": ["negative", "neutral", "positive"],
    "token-classification": ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"],
}
ARCHITECTURES = {
    "text-embedding": "BertModel",
    "text-ranking": "BertForSequenceClassification",
    "text-classification": "BertForSequenceClassification",
    "token-classification": "BertForTokenClassification",
}
TASKS = list(ARCHITECTURES)


def graph(task, shape=("texts", "tokens"), datatype=TensorProto.INT64, seed=0) -> onnx.ModelProto:
    """Each token's vector depends on its id, its position, its type, and the unmasked tokens of its row."""
    random = np.random.default_rng(seed)
    width = len(LABELS.get(task, []))
    sizes = {"words": len(VOCABULARY), "positions": MAX_TOKENS, "types": 2}
    constants = {name: random.normal(size=(rows, DIMENSIONS)).astype("f") for name, rows in sizes.items()}
    constants |= {"zero": [0], "one": [1], "two": [2]}
    nodes = [
        make_node("Shape", ["input_ids"], ["length"], start=1),
        make_node("Slice", ["positions", "zero", "length"], ["position"]),
        make_node("Gather", ["words", "input_ids"], ["word"]),
        make_node("Gather", ["types", "token_type_ids"], ["type"]),
        make_node("Sum", ["word", "type", "position"], ["token"]),
        make_node("Cast", ["attention_mask"], ["flags"], to=TensorProto.FLOAT),
        make_node("Unsqueeze", ["flags", "two"], ["mask"]),
        make_node("Tanh", ["token"], ["bounded"]),
        make_node("Mul", ["bounded", "mask"], ["masked"]),
        make_node("ReduceSum", ["masked", "one"], ["total"]),
        make_node("ReduceSum", ["mask", "one"], ["count"]),
        make_node("Div", ["total", "count"], ["context"]),
        make_node("Add", ["bounded", "context"], ["hidden" if width else "last_hidden_state"]),
    ]
    output = graphs.floats("last_hidden_state", *shape, DIMENSIONS)
    if width:
        constants["head"] = random.normal(size=(DIMENSIONS, width)).astype("f")
        is_per_token = task == "token-classification"
        if not is_per_token:
            constants["first"] = 0
            nodes.append(make_node("Gather", ["hidden", "first"], ["pooled"], axis=1))
        nodes.append(make_node("MatMul", ["hidden" if is_per_token else "pooled", "head"], ["logits"]))
        output = graphs.floats("logits", *shape[: 1 + is_per_token], width)
    names = ["input_ids", "attention_mask", "token_type_ids"]
    inputs = [helper.make_tensor_value_info(name, datatype, shape) for name in names]
    return graphs.build(nodes, inputs, [output], constants)


def modules(*kinds) -> list[dict]:
    """modules.json, for a transformer and then these modules."""
    return [
        {"name": str(n), "path": f"{n}_{kind}" if n else "", "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(["Transformer", *kinds])
    ]


def model_files(task) -> dict:
    """Each file's content: a graph, text, or what JSON can hold."""
    config = {"model_type": "bert", "architectures": [ARCHITECTURES[task]]}
    files = {
        "model.onnx": graph(task),
        "config.json": config | {"max_position_embeddings": MAX_TOKENS},
        "vocab.txt": "\n".join(VOCABULARY) + "\n",
        "tokenizer_config.json": {"do_lower_case": True, "model_max_length": MAX_TOKENS},
    }
    if task in LABELS:
        files["config.json"]["id2label"] = dict(enumerate(LABELS[task]))
        return files
    return files | {
        "modules.json": modules("Pooling", "Normalize"),
        "1_Pooling/config.json": {"word_embedding_dimension": DIMENSIONS, "pooling_mode_mean_tokens": True},
        "config_sentence_transformers.json": {"prompts": PROMPTS},
    }


def write_model(folder: Path, task="text-embedding", changes=None) -> Path:
    """Writes a model's folder, and returns it. `changes` replaces files, or with `None` leaves them out."""
    for name, content in (model_files(task) | (changes or {})).items():
        if isinstance(content, onnx.ModelProto):
            content = content.SerializeToString()
        elif isinstance(content, dict | list):
            content = json.dumps(content)
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def request(texts, query=None, **parameters) -> dict:
    """A body for the Open Inference Protocol. `query` is one string, or a list of them."""
    queries = [query] if isinstance(query, str) else query
    tensors = {"text": texts} | ({} if query is None else {"query": queries})
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [len(x)], "data": x} for name, x in tensors.items()
    ]
    return {"inputs": inputs, "parameters": parameters}


def ask(server, model, texts, query=None, **parameters) -> dict:
    """Each output of the model, as nested lists with a row for each text."""
    reply = server.infer(model, request(texts, query, **parameters))
    assert reply.status == 200, reply.body
    outputs = reply.json["outputs"]
    answer = {x["name"]: np.array(x["data"], object).reshape(x["shape"]).tolist() for x in outputs}
    if "entities" in answer:
        answer["entities"] = list(map(json.loads, answer["entities"]))
    return answer
