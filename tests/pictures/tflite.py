"""TFLite models with metadata, whose fields are written by their numbers in MediaPipe's schemas."""

import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflite_cases.graph import Graph

AXIS_LABELS, VALUE_LABELS, CALIBRATION = (np.uint8(kind) for kind in (2, 3, 4))


def flatbuffer(root: dict, identifier: bytes) -> bytes:
    """A table is a dict by field number. Its values are tables, lists of them, text, or NumPy's numbers."""
    builder = flatbuffers.Builder()

    def offset(value) -> int:
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, list):
            tables = [offset(table) for table in value]
            builder.StartVector(4, len(tables), 4)
            for table in reversed(tables):
                builder.PrependUOffsetTRelative(table)
            return builder.EndVector()
        inner = {field: offset(own) for field, own in value.items() if not isinstance(own, np.generic)}
        builder.StartObject(max(value, default=0) + 1)
        for field, own in value.items():
            if field in inner:
                builder.PrependUOffsetTRelativeSlot(field, inner[field], 0)
            else:
                getattr(builder, f"Prepend{own.dtype.name.capitalize()}Slot")(field, own.item(), None)
        return builder.EndObject()

    builder.Finish(offset(root), identifier)
    return bytes(builder.Output())


def normalized(mean: list[float], std: list[float]) -> dict:
    return {0: "image", 4: [{0: np.uint8(1), 1: {0: np.float32(mean), 1: np.float32(std)}}]}


def output(role: str, files: dict[str, np.uint8] | None = None, units=()) -> dict:
    return {0: role, 4: list(units), 6: [{0: name, 2: kind} for name, kind in (files or {}).items()]}


def threshold(score: float) -> dict:
    return {0: np.uint8(3), 1: {0: np.float32(score)}}


def calibration(transformation: int, default: float) -> dict:
    return {0: np.uint8(2), 1: {0: np.uint8(transformation), 1: np.float32(default)}}


def anchors(boxes, scales) -> dict:
    """For a detector whose sizes are logarithms, and whose scores are logits."""
    fixed = [dict(enumerate(np.float32(box))) for box in boxes]
    decoding = dict(enumerate(np.float32(scales), start=6)) | {10: np.uint8(1), 11: np.uint8(1)}
    data = flatbuffer({1: {0: {0: fixed}}, 2: decoding}, b"V001")
    return {0: "DETECTOR_METADATA", 1: np.frombuffer(data, np.uint8)}


def save(
    path: Path, graph: Graph, picture: dict, outputs: list[dict], files: dict[str, str], custom=()
) -> Path:
    entry, buffer = schema.MetadataT(), schema.BufferT()
    buffer.data = np.frombuffer(
        flatbuffer({3: [{2: [picture], 3: outputs, 9: list(custom)}]}, b"M001"), np.uint8
    )
    entry.name, entry.buffer = "TFLITE_METADATA", len(graph.model.buffers)
    graph.model.buffers.append(buffer)
    graph.model.metadata = [entry]
    path.write_bytes(graph.pack())
    with zipfile.ZipFile(path, "a") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path
