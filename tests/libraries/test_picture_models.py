"""Picture models, held to what their own libraries make of the same files. `-s` shows the differences."""

import json
import shutil
import struct
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import picture_exports as exports
import pytest
import timm
import torch
import transformers
import ultralytics

from pictures import page
from support import pictures
from support.pictures import edges, saved

pytestmark = pytest.mark.timeout(1800)
PHOTOS = exports.photos()


@contextmanager
def probing(model: Path, folder: Path):
    """A function that gives the tensor which modelet feeds to `model` for a photo."""
    real = onnx.load(model)
    shape = [axis.dim_value or None for axis in real.graph.input[0].type.tensor_type.shape.dim]
    metadata = {entry.key: entry.value for entry in real.metadata_props}
    probe = pictures.write(folder, pictures.probe(*shape, name=real.graph.input[0].name), metadata)
    for file in model.parent.glob("*.json"):
        shutil.copy(file, folder)

    def tensor(photo) -> np.ndarray:
        file = saved(photo)
        data = struct.pack("<I", len(file)) + file
        image = {
            "name": "image",
            "datatype": "BYTES",
            "shape": [1],
            "parameters": {"binary_data_size": len(data)},
        }
        head = json.dumps({"inputs": [image], "parameters": {"binary_data_output": True}}).encode()
        reply = ask.server.infer("m", head + data, {"Inference-Header-Content-Length": len(head)})
        length = int(reply.headers["Inference-Header-Content-Length"])
        return np.frombuffer(reply.body[length:], "f").reshape(
            json.loads(reply.body[:length])["outputs"][0]["shape"]
        )

    with pictures.served(probe, "image") as ask:
        yield tensor


def assert_same_tensors(model: Path, folder: Path, tensors: list, std) -> None:
    with probing(model, folder) as tensor:
        pairs = [(tensor(photo), np.asarray(theirs)) for photo, theirs in zip(PHOTOS, tensors, strict=True)]
    assert [ours.shape for ours, _ in pairs] == [theirs.shape for _, theirs in pairs]
    worst = max((np.abs(ours - theirs) * np.reshape(std, (-1, 1, 1)) * 255).max() for ours, theirs in pairs)
    print(f"\n{model.parent.name}: inputs differ by up to {worst:.2f} levels")
    assert worst < 2.001


def assert_same_classes(model: Path, scores: list, labels) -> None:
    worst = 0.0
    with pictures.served(model, "image-classification") as ask:
        for photo, theirs in zip(PHOTOS, scores, strict=True):
            [best] = ask(saved(photo), top_k=1)
            assert best["label"] == labels(int(theirs.argmax()))
            worst = max(worst, abs(best["score"] - float(theirs.max())))
    print(f"the top class is the same, and its score differs by up to {worst:.4f}")
    assert worst < 0.02


def overlap(a, b) -> float:
    def area(box):
        return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)

    shared = area([*np.maximum(a[:2], b[:2]), *np.minimum(a[2:], b[2:])])
    return shared / max(area(a) + area(b) - shared, 1e-9)


def distance(detection: dict, box, score: float) -> float:
    return np.abs(edges(detection) - box).sum() + abs(detection["score"] - score)


def assert_same_boxes(model: Path, detections: list[list[tuple]]) -> None:
    """`detections` has the library's label, score and box for each object in each photo."""
    overlaps, differences = [], []
    with pictures.served(model, "object-detection") as ask:
        for photo, theirs in zip(PHOTOS, detections, strict=True):
            ours = ask(saved(photo))
            assert len(ours) == len(theirs)
            assert [each["score"] for each in ours] == sorted((each["score"] for each in ours), reverse=True)
            for label, score, box in theirs:
                # Hugging Face's form has whole pixels.
                box = np.clip(box, 0, photo.size * 2).round()
                alike = [each for each in ours if each["label"] == label]
                match = min(alike, key=lambda each, box=box, score=score: distance(each, box, score))
                # A box that lay in the padding has no area.
                overlaps.append(1 if edges(match) == box.tolist() else overlap(edges(match), box))
                differences.append(abs(match["score"] - score))
    least, worst = min(overlaps), max(differences)
    print(f"{len(overlaps)} boxes overlap by {least:.3f} or more; scores differ by up to {worst:.4f}")
    assert len(overlaps) >= len(PHOTOS) and least >= 0.95 and worst < 0.02


def prepared(name: str):
    processor = transformers.AutoImageProcessor.from_pretrained(exports.download(name))
    return processor, [processor(photo, return_tensors="pt")["pixel_values"] for photo in PHOTOS]


@torch.no_grad()
def test_resnet(tmp_path):
    name = "microsoft/resnet-50"
    network = transformers.AutoModelForImageClassification.from_pretrained(exports.download(name))
    model, (processor, tensors) = exports.of_transformers(name, network, ["logits"]), prepared(name)
    assert_same_tensors(model, tmp_path, tensors, processor.image_std)
    scores = [network.eval()(tensor).logits.softmax(-1) for tensor in tensors]
    assert_same_classes(model, scores, network.config.id2label.get)


@torch.no_grad()
def test_timm(tmp_path):
    network, model = exports.of_timm("timm/resnet18.a1_in1k")
    config = timm.data.resolve_model_data_config(network)
    tensors = [timm.data.create_transform(**config)(photo)[None] for photo in PHOTOS]
    assert_same_tensors(model, tmp_path, tensors, config["std"])
    assert_same_classes(model, [network(tensor).softmax(-1) for tensor in tensors], str)


@torch.no_grad()
def test_dinov2(tmp_path):
    name = "facebook/dinov2-small"
    network = transformers.AutoModel.from_pretrained(exports.download(name))
    model, (processor, tensors) = (
        exports.of_transformers(name, network, ["last_hidden_state"]),
        prepared(name),
    )
    assert_same_tensors(model, tmp_path, tensors, processor.image_std)
    with pictures.served(model, "image-embedding") as ask:
        ours = torch.tensor([ask(saved(photo)) for photo in PHOTOS])
    theirs = network.eval()(torch.cat(tensors)).pooler_output
    worst = float(((ours - theirs).norm(dim=1) / theirs.norm(dim=1)).max())
    print(f"embeddings differ by up to {worst:.4f} of their length")
    assert worst < 0.02


@torch.no_grad()
def test_detr(tmp_path):
    name = "facebook/detr-resnet-50"
    network = transformers.AutoModelForObjectDetection.from_pretrained(exports.download(name))
    model = exports.of_transformers(name, network, ["logits", "pred_boxes"], any_size=True)
    processor, tensors = prepared(name)
    assert_same_tensors(model, tmp_path, tensors, processor.image_std)
    detections = []
    for photo, tensor in zip(PHOTOS, tensors, strict=True):
        [found] = processor.post_process_object_detection(
            network.eval()(tensor), target_sizes=[photo.size[::-1]]
        )
        labels = map(network.config.id2label.get, found["labels"].tolist())
        detections.append(list(zip(labels, found["scores"].tolist(), found["boxes"].tolist(), strict=True)))
    assert_same_boxes(model, detections)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("yolo11n", {}),
        ("yolo11n", {"nms": True}),
        ("yolo11n", {"dynamic": True}),
        ("yolo26n", {"nms": False}),
    ],
    ids=["plain", "with suppression", "of any size", "end to end"],
)
def test_yolo(tmp_path, architecture, options):
    model = exports.of_yolo(architecture, **options)
    yolo, tensors, detections = ultralytics.YOLO(model, task="detect"), [], []
    for photo in PHOTOS:
        [result] = yolo.predict(photo, imgsz=exports.YOLO_SIDE, verbose=False)
        tensors.append(yolo.predictor.preprocess([result.orig_img]))
        labels = map(result.names.get, result.boxes.cls.int().tolist())
        detections.append(
            list(zip(labels, result.boxes.conf.tolist(), result.boxes.xyxy.tolist(), strict=True))
        )
    assert_same_tensors(model, tmp_path, tensors, [1])
    assert_same_boxes(model, detections)


def test_the_manual_leads_from_a_checkpoint_to_an_answer(tmp_path, monkeypatch):
    shutil.copy(exports.of_yolo("yolo11n").with_suffix(".pt"), tmp_path / "best.pt")
    monkeypatch.chdir(tmp_path)
    PHOTOS[0].save("part.jpg")
    commands = page.commands()
    next_model = next(index for index, words in enumerate(commands) if "defects.onnx" in words)
    ours, _ = page.follow(commands[:next_model])
    [theirs] = ultralytics.YOLO("best.onnx", task="detect").predict("part.jpg", verbose=False)
    assert overlap(edges(ours[0]), theirs.boxes.xyxy[0].round().tolist()) >= 0.95
