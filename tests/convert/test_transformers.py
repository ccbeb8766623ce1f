"""Encoders that are built from config.json and safetensors answer as the transformers library does.

tools/record_transformers.py made the models, and recorded the library's answers.
"""

import json
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
import recorded

from support import texts
from support.serving import Server

CASES = {case.name: case for case in recorded.cases(Path(__file__).parent / "transformers")}
BOTH = ["--output=last_hidden_state", "--output=logits"]
EXPORT = "optimum-cli export onnx"


def edit_config(model: Path, **changes):
    config = model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))


def edit_header(model: Path, edit):
    """`edit` takes and returns the header of model.safetensors."""
    content = (model / "model.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", content)
    header = json.dumps(edit(json.loads(content[8 : 8 + length]))).encode()
    (model / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + content[8 + length :])


def rename_weights(model: Path, rename):
    edit_header(model, lambda header: {rename(name): entry for name, entry in header.items()})


def keep_only(model: Path, output: str):
    """Takes the other output out of the recorded calls."""
    for call in recorded.calls(model):
        inputs = {f"in/{name}": x for name, x in recorded.side(call, "in").items()}
        np.savez(call, **inputs, **{f"out/{output}": recorded.side(call, "out")[output]})


@pytest.mark.parametrize("name", CASES)
def test_the_converted_model_gives_the_librarys_answers(name, tmp_path):
    model = CASES[name].unpack(tmp_path)
    keep_only(model, "logits" if CASES[name].about["has_head"] else "last_hidden_state")
    converted = recorded.convert(model)
    onnx.checker.check_model(converted, full_check=True)
    assert [opset.domain for opset in onnx.load(converted).opset_import] == [""]
    recorded.run_on_onnxruntime(converted)


@pytest.mark.parametrize("engine", ["onnxruntime", "tract"])
@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta", "MPNet"])
def test_each_engine_runs_the_folder_with_both_outputs(family, engine, tmp_path):
    model = CASES[f"{family}ForSequenceClassification"].unpack(tmp_path)
    for call in recorded.calls(model):
        done = recorded.modelet("check", model, call, f"--engine={engine}", *BOTH)
        assert done.returncode == 0, done.stderr


def test_the_folder_is_served_and_no_conversion_is_kept(tmp_path):
    model = CASES["BertModel"].unpack(tmp_path)
    call = recorded.calls(model)[1]
    inputs = [
        {"name": name, "datatype": "INT64", "shape": x.shape, "data": x.ravel().tolist()}
        for name, x in recorded.side(call, "in").items()
    ]
    with Server(model, "--name=model", f"--cache-dir={tmp_path / 'cache'}") as server:
        (y,) = server.serving().infer("model", {"inputs": inputs}).json["outputs"]
    recorded.assert_reproduced(call, {y["name"]: np.array(y["data"], "f").reshape(y["shape"])})
    assert not list(tmp_path.rglob("converted-*"))


@pytest.mark.parametrize("engine", ["onnxruntime", "tract"])
@pytest.mark.parametrize("name", ["DistilBertModel", "MPNetModel", "MPNetForSequenceClassification"])
def test_a_task_gets_the_same_answers_though_its_graph_skips_padding(name, engine, tmp_path):
    model = CASES[name].unpack(tmp_path)
    given, expected = (recorded.side(recorded.calls(model)[1], which) for which in ["in", "out"])
    is_token = given["attention_mask"] == 1
    # Each word is its own id, and no special tokens are added.
    words = {"type": "WordLevel", "vocab": {str(number): number for number in range(24)}, "unk_token": "0"}
    tokenizer = {"model": words, "pre_tokenizer": {"type": "WhitespaceSplit"}}
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    sentences = [
        " ".join(map(str, ids[kept])) for ids, kept in zip(given["input_ids"], is_token, strict=True)
    ]
    if "logits" in expected:
        flags, output = ["--task=text-classification"], "scores"
        wanted = np.exp(expected["logits"]) / np.exp(expected["logits"]).sum(axis=1, keepdims=True)
    else:
        flags, output = ["--task=text-embedding", "--pooling=mean", "--normalize=false"], "embedding"
        wanted = expected["last_hidden_state"].mean(axis=1, where=is_token[..., None])
    with Server(model, "--name=model", f"--engine={engine}", *flags) as server:
        answer = texts.ask(server.serving(), "model", sentences)
    np.testing.assert_allclose(answer[output], wanted, atol=1e-5)


@pytest.mark.parametrize("head", ["BertForSequenceClassification", "BertForQuestionAnswering"])
def test_the_encoder_alone_is_taken_from_under_any_head(head, tmp_path):
    model = CASES["BertForSequenceClassification"].unpack(tmp_path)
    edit_config(model, architectures=[head])
    keep_only(model, "last_hidden_state")
    recorded.run_on_onnxruntime(recorded.convert(model, "--output=last_hidden_state"))


def with_old_names(name: str) -> str:
    return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")


@pytest.mark.parametrize("rename", [with_old_names, lambda name: name.removeprefix("bert.")])
def test_weights_may_have_old_names_or_no_prefix(rename, tmp_path):
    model = CASES["BertForSequenceClassification"].unpack(tmp_path)
    before = recorded.convert(model).read_bytes()
    rename_weights(model, rename)
    assert recorded.convert(model).read_bytes() == before


def test_options_that_change_nothing_are_accepted(tmp_path):
    model = CASES["BertModel"].unpack(tmp_path)
    harmless = {"pruned_heads": {}, "position_embedding_type": "absolute", "gradient_checkpointing": True}
    edit_config(model, **harmless, quantization_config=None, architectures=None, id2label=None)
    config = model / "config.json"
    config.write_bytes(config.read_text().replace(", ", ",\r\n").encode("utf-8-sig"))
    recorded.run_on_onnxruntime(recorded.convert(model))


@pytest.mark.parametrize(
    ("option", "value", "named"),
    [
        ("model_type", "modernbert", '"modernbert"'),
        ("model_type", None, "no `model_type`"),
        ("architectures", ["BertForQuestionAnswering"], '"BertForQuestionAnswering"'),
        ("architectures", ["BertCrfForTokenClassification"], '"BertCrfForTokenClassification"'),
        ("hidden_act", "quick_gelu", '"quick_gelu"'),
        ("position_embedding_type", "relative_key", '"relative_key"'),
        ("auto_map", {"AutoModel": "modeling.Mine"}, "`auto_map`"),
        ("quantization_config", {"load_in_8bit": True}, "`quantization_config`"),
        ("is_decoder", True, "`is_decoder`"),
        ("is_causal", True, "`is_causal`"),
        ("add_cross_attention", True, "`add_cross_attention`"),
        ("pruned_heads", {"0": [1]}, "`pruned_heads`"),
    ],
)
def test_what_cannot_be_built_is_named_with_the_export_command(option, value, named, tmp_path):
    model = CASES["BertModel"].unpack(tmp_path)
    edit_config(model, **{option: value})
    message = recorded.refusal(model)
    assert named in message and EXPORT in message


def test_pickled_weights_are_refused(tmp_path):
    model = CASES["BertModel"].unpack(tmp_path)
    (model / "model.safetensors").rename(model / "pytorch_model.bin")
    message = recorded.refusal(model)
    assert "pytorch_model.bin" in message and EXPORT in message


def test_weights_of_another_type_are_refused(tmp_path):
    model = CASES["BertModel"].unpack(tmp_path)
    name = "embeddings.LayerNorm.bias"
    edit_header(model, lambda header: header | {name: header[name] | {"dtype": "I32"}})
    assert f'"{name}" is stored as I32' in recorded.refusal(model)


def test_a_missing_head_is_never_made_up(tmp_path):
    model = CASES["BertForMaskedLM"].unpack(tmp_path)
    message = recorded.refusal(model, "--output=logits")
    assert "no classification head" in message and "BertForMaskedLM" in message
    edit_config(model, architectures=["BertForTokenClassification"])
    assert '"classifier.weight", which the weights lack' in recorded.refusal(model)


def test_an_unknown_output_or_signature_is_refused(tmp_path):
    model = CASES["BertModel"].unpack(tmp_path)
    assert 'choose from "last_hidden_state", "logits"' in recorded.refusal(model, "--output=pooled")
    assert "no signatures" in recorded.refusal(model, "--signature=embed")


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        (
            "num_hidden_layers",
            2**31 - 1,
            '"encoder.layer.2.attention.self.query.weight", which the weights lack',
        ),
        ("num_hidden_layers", 1, "for which config.json has no place"),
        ("vocab_size", 25, "of shape [25, 12], but the weights have [24, 12]"),
        ("id2label", {"0": "only"}, '"classifier.weight" of shape [1, 12]'),
        ("num_attention_heads", 5, "5 attention heads cannot share"),
        ("num_attention_heads", 0, "`num_attention_heads` in config.json cannot be 0"),
        ("hidden_size", -12, "`hidden_size` in config.json is not valid"),
        ("layer_norm_eps", "small", "`layer_norm_eps` in config.json is not valid"),
    ],
)
def test_a_config_that_does_not_fit_the_weights_says_how(option, value, message, tmp_path):
    model = CASES["BertForTokenClassification"].unpack(tmp_path)
    edit_config(model, **{option: value})
    assert message in recorded.refusal(model)


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.safetensors", lambda content: content[:-1], "bytes and not"),
        ("model.safetensors", lambda content: content[:100], "has a damaged header"),
        ("model.safetensors", lambda content: b"", "is not a safetensors file"),
        ("model.safetensors", lambda content: b"<!DOCTYPE html>", "is not a safetensors file"),
        ("model.safetensors", lambda content: b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.safetensors", lambda content: content.replace(b"[12]", b"[13]"), "has a damaged header"),
        ("config.json", lambda content: content[:100], "is not valid"),
        ("config.json", lambda content: b"[]", "is not valid"),
    ],
)
def test_a_damaged_file_is_named(file, damage, message, tmp_path):
    model = CASES["BertModel"].unpack(tmp_path)
    (model / file).write_bytes(damage((model / file).read_bytes()))
    said = recorded.refusal(model)
    assert file in said and message in said


def test_every_shard_must_lie_beside_the_index(tmp_path):
    model = CASES["sharded"].unpack(tmp_path)
    shard = sorted(model.glob("*.safetensors"))[1]
    shard.rename(tmp_path / shard.name)
    assert f'"{shard.name}", which is missing' in recorded.refusal(model)
    index = model / "model.safetensors.index.json"
    index.write_text(index.read_text().replace(shard.name, f"../{shard.name}"))
    assert "which is not beside it" in recorded.refusal(model)


def test_the_digest_covers_the_config_and_every_shard(tmp_path):
    model = CASES["sharded"].unpack(tmp_path)

    def digest() -> str:
        done = recorded.modelet("inspect", model)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()[0]

    digests = [digest()]
    edit_config(model, layer_norm_eps=0.1)
    digests.append(digest())
    shard = sorted(model.glob("*.safetensors"))[-1]
    shard.write_bytes(shard.read_bytes()[:-4] + struct.pack("<f", 0.123))
    assert len({*digests, digest()}) == 3
