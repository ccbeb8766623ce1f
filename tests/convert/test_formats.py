"""A file is recognised by its content, and one that is no model is named as what it is."""

import gzip
import io
import json
import pickle
import struct
import zipfile
from pathlib import Path

import pytest
import recorded

CASE = recorded.cases(Path(__file__).parent / "tflite")[0]
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
HEADER = json.dumps({"weight": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()


def zipped(*names: str) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return packed.getvalue()


STRANGERS = {
    "pytorch": (zipped("archive/data.pkl", "archive/version"), "a PyTorch file", "torch.onnx.export"),
    "old pytorch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "a PyTorch file", "torch.onnx.export"),
    "pickle": (pickle.dumps({"trees": [1]}), "a Python pickle", "skl2onnx"),
    "keras": (zipped("metadata.json", "config.json", "model.weights.h5"), "a Keras file", "model.export"),
    "hdf5": (b"\x89HDF\r\n\x1a\n" + bytes(64), "a Keras HDF5 file", "model.export"),
    "safetensors": (struct.pack("<Q", len(HEADER)) + HEADER + bytes(4), "a safetensors file", "ONNX"),
    "gguf": (b"GGUF\x03\0\0\0" + bytes(16), "a GGUF file", "llama.cpp"),
    "lfs": (LFS.encode(), "a Git LFS pointer", "git lfs pull"),
    "lfs from windows": (LFS.replace("\n", "\r\n").encode("utf-8-sig"), "a Git LFS pointer", "git lfs pull"),
    "html": (b"\n\n<!DOCTYPE html>\n<title>Sign in</title>", "an HTML page", "address of the file"),
    "xml": (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "an XML document", "check the address"),
    "json": (b'{"error": "not found"}', "a JSON document", "TFLite"),
    "empty": (b"", "is empty", "again"),
    "text": (b"cat\ndog\n", "not a model in a known format", "TFLite"),
    "compressed lfs": (gzip.compress(LFS.encode()), "a Git LFS pointer", "git lfs pull"),
}


@pytest.mark.parametrize("kind", STRANGERS)
def test_a_file_that_is_no_model_is_named_with_the_way_forward(kind, tmp_path):
    content, what, advice = STRANGERS[kind]
    (tmp_path / "model.tflite").write_bytes(content)
    message = recorded.refusal(tmp_path / "model.tflite")
    assert what in message and advice in message


@pytest.mark.parametrize("name", ["model.onnx", "MODEL.TFLITE", "download", "frozen.pb"])
def test_the_name_of_a_model_does_not_matter(name, tmp_path):
    model = CASE.unpack(tmp_path).rename(tmp_path / name)
    recorded.run_on_onnxruntime(recorded.convert(model))


def test_a_model_is_converted_from_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "release.zip", "w") as archive:
        archive.write(CASE.unpack(tmp_path), "v1/model.tflite")
    recorded.run_on_onnxruntime(recorded.convert(tmp_path / "release.zip"))


def test_an_onnx_model_needs_no_converting(tmp_path):
    assert "already ONNX" in recorded.refusal(recorded.convert(CASE.unpack(tmp_path)))
