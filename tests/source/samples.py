"""Models, their digests worked out independently, and the archives that hold them."""

import hashlib
import io
import tarfile
import zipfile
from pathlib import Path

import onnx

from lab.models import adder

SMALL = adder(1)
OTHER = adder(2)
LARGE = adder(3, ballast=3_000_000)
# Enough of a SavedModel to be recognised and fetched as one.
SAVED_MODEL = {
    "saved_model.pb": b"\x08\x01\x12\x00",
    "variables/variables.index": b"index",
    "variables/variables.data-00000-of-00001": b"weights",
    "assets/empty.txt": b"",
}


def with_external_data(location: str = "weights.bin") -> dict[str, bytes]:
    model = onnx.load_from_string(adder(4, ballast=4000))
    [weights] = model.graph.initializer
    data = weights.raw_data
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=location)
    return {"model.onnx": model.SerializeToString(), location: data}


SPLIT = with_external_data()


def sha256(content: bytes | dict[str, bytes]) -> str:
    """Of a file, or of a folder as docs/sources.md defines it."""
    if isinstance(content, dict):
        content = "".join(f"{sha256(content[name])}  {name}\n" for name in sorted(content)).encode()
    return hashlib.sha256(content).hexdigest()


def under(folder: str, files: dict) -> dict:
    return {f"{folder}/{name}": content for name, content in files.items()}


def write(folder: Path, files: dict[str, bytes | str]) -> Path:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def tar(files: dict[str, bytes | str]) -> bytes:
    """A `str` is the target of a symbolic link."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def zipped(files: dict[str, bytes]) -> bytes:
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()
