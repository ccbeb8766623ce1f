"""Exports picture models to ONNX, beside the files that describe them. Exports are cached."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

CACHE = Path(os.environ["MODELET_CACHE"], "picture-models")
CACHE.mkdir(parents=True, exist_ok=True)
# Ultralytics reads these as it is imported. Offline, it reports no usage and downloads nothing.
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(CACHE)}

# ruff: noqa: E402
import numpy as np
import skimage.data
import timm
import torch
import ultralytics
from huggingface_hub import snapshot_download
from PIL import Image

ultralytics.settings.update({"sync": False})
YOLO_SIDE = 320


def photos() -> list[Image.Image]:
    """Square, wide, tall with odd sides, and large."""
    cat, coffee = Image.fromarray(skimage.data.chelsea()), Image.fromarray(skimage.data.coffee())
    astronaut = Image.fromarray(skimage.data.astronaut())
    return [astronaut, cat, astronaut.crop((60, 1, 397, 512)), coffee.resize((1920, 1283))]


def cached(name: str, make: Callable[[Path], None]) -> Path:
    folder = CACHE / name.replace("/", "--")
    if not folder.exists():
        draft = Path(tempfile.mkdtemp(dir=CACHE))
        make(draft)
        draft.rename(folder)
    return folder / "model.onnx"


def download(name: str) -> str:
    return snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])


def export(
    name: str, module: torch.nn.Module, outputs: list[str], axes: dict[int, str], folder: Path
) -> None:
    torch.onnx.export(
        module.eval(),
        (torch.zeros(1, 3, 224, 224),),
        folder / "model.onnx",
        input_names=["pixel_values"],
        output_names=outputs,
        dynamic_axes={"pixel_values": axes},
        dynamo=False,
    )
    for file in Path(download(name)).glob("*.json"):
        shutil.copyfile(file, folder / file.name)


class Picked(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, outputs: list[str]):
        super().__init__()
        self.model, self.outputs = model, outputs

    def forward(self, pixels):
        answer = self.model(pixels)
        return tuple(answer[name] for name in self.outputs)


def of_transformers(name: str, model: torch.nn.Module, outputs: list[str], any_size=False) -> Path:
    axes = {0: "batch"} | ({2: "height", 3: "width"} if any_size else {})
    return cached(name, lambda folder: export(name, Picked(model, outputs), outputs, axes, folder))


def of_timm(name: str) -> tuple[torch.nn.Module, Path]:
    model = timm.create_model(f"local-dir:{download(name)}", pretrained=True).eval()
    return model, cached(name, lambda folder: export(name, model, ["output"], {}, folder))


def of_yolo(architecture: str, **options) -> Path:
    """The hub's cache has no trained YOLO, so this one has random weights, scaled to find a few boxes."""

    def make(folder: Path) -> None:
        torch.manual_seed(0)
        yolo = ultralytics.YOLO(f"{architecture}.yaml")
        network = yolo.model
        batch = np.stack([np.asarray(photo.resize((YOLO_SIDE, YOLO_SIDE))) for photo in photos()])
        batch = torch.from_numpy(batch).permute(0, 3, 1, 2) / 255
        for name, layer in network.named_modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                # Take the photos' own statistics, and keep the activations where SiLU is nearly linear.
                layer.momentum = 1.0
                torch.nn.init.constant_(layer.bias, 2.0)
            elif isinstance(layer, torch.nn.Conv2d) and layer.bias is not None:
                layer.weight.data = 1.4 * (layer.weight.data - layer.weight.data.mean(1, keepdim=True))
                torch.nn.init.constant_(layer.bias, -4.0 if "cv3" in name else 3.0)
        with torch.no_grad():
            network.train()(batch)
        yolo.save(folder / "model.pt")
        ultralytics.YOLO(folder / "model.pt").export(
            format="onnx", imgsz=YOLO_SIDE, simplify=False, **options
        )

    return cached("-".join([architecture, *(f"{key}={value}" for key, value in options.items())]), make)
