"""Pictures, and tiny models that describe themselves as real ones do. Each sees a picture's mean colour."""

import io
import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node, set_model_props
from PIL import Image

from support import graphs
from support.serving import Server

LABELS = ["red", "green", "blue"]
SIDE = 32
PREPROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": SIDE, "image_mean": 0, "image_std": 1}
ULTRALYTICS = {
    "task": "detect",
    "stride": "8",
    "imgsz": f"[{SIDE}, {SIDE}]",
    "names": str(dict(enumerate(LABELS))),
}


def saved(picture: Image.Image | np.ndarray, kind="PNG", **options) -> bytes:
    file = io.BytesIO()
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(file, kind, **options)
    return file.getvalue()


def encoded(colour="red", size=(64, 48), kind="JPEG") -> bytes:
    return saved(Image.new("RGB", size, colour), kind)


def write(folder: Path, model: onnx.ModelProto, metadata=None, **documents) -> Path:
    """Saves a model, with each of `documents` as a JSON file beside it."""
    folder.mkdir(parents=True, exist_ok=True)
    set_model_props(model, metadata or {})
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    return graphs.save(folder, model)


def mean_colour(output: str, *then: str, gain=10) -> onnx.ModelProto:
    """The mean of each channel, times `gain`, and then through these operators."""
    names = [*(f"step{number}" for number in range(len(then))), output]
    nodes = [
        make_node("GlobalAveragePool", ["pixel_values"], ["pooled"]),
        make_node("Flatten", ["pooled"], ["means"]),
        make_node("Mul", ["means", "gain"], names[:1]),
        *(make_node(operator, [a], [b]) for operator, a, b in zip(then, names, names[1:], strict=False)),
    ]
    inputs = [graphs.floats("pixel_values", None, 3, SIDE, SIDE)]
    return graphs.build(nodes, inputs, [graphs.floats(output, None, 3)], {"gain": np.float32(gain)})


def classifier(folder: Path, *then: str, **config) -> Path:
    """Says which of LABELS a picture is."""
    usual = {"architectures": ["ViTForImageClassification"], "id2label": dict(enumerate(LABELS))}
    return write(
        folder, mean_colour("logits", *then), config=usual | config, preprocessor_config=PREPROCESSOR
    )


def embedder(folder: Path) -> Path:
    """Gives a picture's mean red, green and blue, from 0 to 1."""
    return write(folder, mean_colour("pooler_output", gain=1), preprocessor_config=PREPROCESSOR)


def detector(folder: Path) -> Path:
    """Finds one object in the middle, named by the picture's colour.

    In a picture of 64 x 48, its box is from (16, 16) to (48, 32), and its score is about 0.86.
    """
    boxes = np.zeros((1, 4, 8), np.float32) + np.float32([16, 16, 16, 8]).reshape(4, 1)
    nodes = [
        make_node("GlobalAveragePool", ["images"], ["pooled"]),
        make_node("Reshape", ["pooled", "shape"], ["means"]),
        make_node("Mul", ["means", "shares"], ["scores"]),
        make_node("Concat", ["boxes", "scores"], ["output0"], axis=1),
    ]
    constants = {"boxes": boxes, "shape": [1, 3, 1], "shares": np.linspace(1, 0.3, 8, dtype=np.float32)}
    inputs, outputs = [graphs.floats("images", 1, 3, SIDE, SIDE)], [graphs.floats("output0", 1, 7, 8)]
    return write(folder, graphs.build(nodes, inputs, outputs, constants), ULTRALYTICS)


def probe(*shape, datatype="float32", name="pixel_values") -> onnx.ModelProto:
    """Answers with its input, so that the task `image` shows what a model is given."""
    given, seen = (graphs.declared(each, np.zeros(0, datatype), shape) for each in (name, "seen"))
    return graphs.build([make_node("Identity", [name], ["seen"])], [given], [seen])


@contextmanager
def served(model: Path, task: str, *flags):
    """A function from a picture's bytes, and any options, to the model's answer."""
    with Server(model, f"--task={task}", "--name=m", *flags) as server:

        def ask(picture: bytes, **options):
            query = "&".join(f"{name}={value}" for name, value in options.items())
            reply = server.ask(f"/models/m?{query}".rstrip("?"), picture)
            assert reply.status == 200, reply.body
            return reply.json

        ask.server = server.serving()
        yield ask


def refusal(model: Path, task: str, *flags) -> str:
    done = graphs.modelet("inspect", model, f"--task={task}", *flags)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stderr


def edges(detection: dict) -> list[int]:
    return [detection["box"][edge] for edge in ("xmin", "ymin", "xmax", "ymax")]
