"""The files that describe a model to its task: which are fetched, and that the digest covers them.

The digest is known before the model is loaded, so these models need not suit their tasks.
"""

import json

import pytest

from source.samples import OTHER, SMALL, SPLIT, sha256, tar, under, write
from source.test_hub import FIRST, commit
from source.web import Fault

TEXT, IMAGE = "--task=text-embedding", "--task=image-classification"
MODULES = [{"path": path} for path in ("", "1_Pooling", "./2_Dense/", "3_Normalize", "../elsewhere")]
DESCRIBING = {
    "config.json": b'{"model_type": "bert"}',
    "tokenizer.json": b'{"version": "1.0"}',
    "vocab.txt": b"<s>\n",
    "modules.json": json.dumps(MODULES).encode(),
    "1_Pooling/config.json": b'{"pooling_mode": "mean"}',
    "2_Dense/config.json": b'{"bias": true}',
    "2_Dense/model.safetensors": b"a dense layer",
}
UNREAD = {
    name: name.encode()
    for name in ("README.md", "modeling.py", "pytorch_model.bin", "tf_model.h5", "2_Dense/pytorch_model.bin")
}
NEEDED = DESCRIBING | under("onnx", SPLIT)
VARIANTS = {"onnx/model_O4.onnx": OTHER, "onnx/tokenizer.json": b"a copy", "model.safetensors": b"weights"}
REPOSITORY = NEEDED | VARIANTS | UNREAD


@pytest.fixture
def digest(user):
    return lambda *arguments, **env: user.digest(*arguments, loads=False, **env)


def downloaded(web, prefix=""):
    targets = [request.target[1:] for request in web.gets()]
    return {
        target.removeprefix(prefix) for target in targets if target.startswith(prefix) and target in web.files
    }


@pytest.mark.parametrize("place", ["", "onnx", "onnx/model.onnx"])
def test_a_folder_on_this_machine(digest, tmp_path, place):
    assert digest(write(tmp_path / "m", REPOSITORY) / place, TEXT) == sha256(NEEDED)


@pytest.mark.parametrize("place", ["", "/onnx", "/onnx/model.onnx"])
def test_only_the_needed_files_of_a_repository_are_fetched(digest, web, place):
    commit(web, FIRST, "main", REPOSITORY)
    assert digest(f"hf://team/m{place}", TEXT, HF_ENDPOINT=web.origin) == sha256(NEEDED)
    asked = {request.target.partition(f"/resolve/{FIRST}/")[2] for request in web.requests}
    assert asked - {""} == set(NEEDED)


def test_a_web_server_is_asked_for_each_name(digest, web):
    web.files = under("m", REPOSITORY)
    assert digest(web.url("m/onnx/model.onnx"), TEXT) == sha256(NEEDED)
    assert downloaded(web, "m/") == set(NEEDED)


@pytest.mark.parametrize("wrapper", [None, "m-v2"])
def test_an_archive(digest, web, wrapper):
    url = web.put("m.tar", tar(under(wrapper, REPOSITORY) if wrapper else REPOSITORY))
    web.put("tokenizer_config.json", b"beside the archive, and no part of it")
    assert digest(url, TEXT) == sha256(NEEDED)


def test_an_export_in_a_folder_named_onnx_keeps_its_own_files(digest, web, tmp_path):
    export = {"model.onnx": SMALL, "config.json": b"{}", "vocab.txt": b"a\n"}
    web.files = under("onnx", export) | {"config.json": b"of something else"}
    assert digest(write(tmp_path / "m", web.files) / "onnx", TEXT) == sha256(export)
    assert digest(web.url("onnx/model.onnx"), TEXT) == sha256(export)


def test_each_kind_of_task_has_its_own_files_and_no_task_has_none(digest, web):
    of_pictures = {"m.onnx": SMALL, "config.json": b"{}", "preprocessor_config.json": b"{}"}
    web.files = of_pictures | {"vocab.txt": b"a\n"}
    assert digest(web.url("m.onnx")) == sha256(SMALL)
    assert [request.target for request in web.requests] == ["/m.onnx"]
    assert digest(web.url("m.onnx"), IMAGE) == sha256(of_pictures)
    assert digest(web.url("m.onnx")) == sha256(SMALL)


def test_a_lone_file_keeps_its_digest_however_the_server_says_that_nothing_is_beside_it(digest, web):
    web.files = {"m.onnx": SMALL, "processor_config.json": b"\n<!DOCTYPE html><title>Sign in</title>"}
    web.faults.extend([Fault(), Fault(status=403), Fault(status=400)])
    assert digest(web.url("m.onnx?signature=1"), IMAGE) == sha256(SMALL)


def test_a_file_that_cannot_be_reached_is_not_taken_for_missing(user, web):
    web.files = {"m.onnx": SMALL, "config.json": b"{}"}
    web.faults.extend([Fault(), *[Fault(status=503)] * 4])
    assert "config.json" in user.refusal(web.url("m.onnx"), IMAGE)


def test_a_changed_added_or_removed_file_is_a_new_model_and_an_unchanged_one_is_not_fetched(digest, web):
    web.files = {"m.onnx": SMALL, "vocab.txt": b"a\n"}
    for edit in ({}, {"vocab.txt": b"b\n"}, {"tokenizer_config.json": b"{}"}, {"vocab.txt": None}):
        web.files = {name: content for name, content in (web.files | edit).items() if content}
        assert digest(web.url("m.onnx"), TEXT) == sha256(web.files), edit
        web.sent = 0
        assert (digest(web.url("m.onnx"), TEXT), web.sent) == (sha256(web.files), 0)


def test_a_pin_covers_the_tokenizer(user, digest, web):
    web.files = {"m.onnx": SMALL, "vocab.txt": b"a\n"}
    url, pin = web.url("m.onnx"), sha256(web.files)
    assert "inspect --task" in user.refusal(url, TEXT, f"--sha256={sha256(SMALL)}")
    assert digest(url, TEXT, f"--sha256={pin}") == pin
    web.off()
    assert digest(url, TEXT, f"--sha256={pin}") == pin
    (user.cache / "entries" / pin / "files/vocab.txt").write_text("b\n")
    assert "cannot connect" in user.refusal(url, TEXT, f"--sha256={pin}")


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--pooling=mean"], "`task` that takes text"),
        ([TEXT, "--mean=0.5"], "`task` that takes pictures"),
        (["--labels=labels.txt"], "needs a `task`"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(user, flags, advice):
    assert advice in user.refusal("m.onnx", *flags)


def test_a_transformer_in_a_folder_of_its_own_brings_its_tokenizer(digest, web):
    modules = json.dumps([{"path": "0_Transformer"}]).encode()
    needed = {"m.onnx": SMALL, "modules.json": modules, "0_Transformer/vocab.txt": b"a\n"}
    web.files = needed | {"0_Transformer/model.safetensors": b"the same weights again"}
    assert digest(web.url("m.onnx"), TEXT) == sha256(needed)


SIZES = ["vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"]
BERT = json.dumps({"model_type": "bert"} | dict.fromkeys(SIZES, 2)).encode()
SHARDS = {"first.safetensors": b"one", "second.safetensors": b"two"}
INDEX = {
    "model.safetensors.index.json": json.dumps({"weight_map": dict(zip("ab", SHARDS, strict=True))}).encode()
}


@pytest.mark.parametrize("weights", [{"model.safetensors": b"all"}, INDEX | SHARDS], ids=["whole", "sharded"])
def test_safetensors_are_a_model_from_every_kind_of_address(digest, web, tmp_path, weights):
    model, main = {"config.json": BERT} | weights, next(iter(weights))
    files = DESCRIBING | model | UNREAD
    commit(web, FIRST, "main", files | {"runs.tar": tar({"m.onnx": SMALL})})
    web.files |= under("m", files)
    folder = write(tmp_path / "m", files)
    for address in (folder, folder / main, web.url(f"m/{main}"), web.put("m.tar", tar(under("m", files)))):
        assert digest(address, TEXT) == sha256(DESCRIBING | model), address
        assert digest(address) == sha256(model), address
    assert digest("hf://team/m", TEXT, HF_ENDPOINT=web.origin) == sha256(DESCRIBING | model)


def test_another_architecture_is_refused_before_its_weights_are_fetched(user, web):
    commit(web, FIRST, "main", {"config.json": b'{"model_type": "llama"}', "model.safetensors": b"large"})
    assert "llama" in user.refusal("hf://team/m", TEXT, HF_ENDPOINT=web.origin)
    assert not [request for request in web.requests if request.target.endswith(".safetensors")]
