"""A camera's JPEG to its labels: modelet, beside Pillow and ONNX Runtime in one Python loop."""

import io
import json
import statistics
import tempfile
import urllib.request
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_sample_images

from . import servers
from .load import Load
from .protocol import LOOPBACK, Request
from .throughput import GENERATOR, ONE_CORE, Bench
from .workloads import calls_per_second, own_runtime

LOOP = "Pillow and ONNX Runtime"
FRAME, RESIZED, CROPPED = (1920, 1080), 256, 224
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
# timm's recipe for this model.
RECIPE = [
    *("--task=image-classification", "--image-activation=softmax"),
    *("--resize=crop", f"--crop-fraction={CROPPED / RESIZED}", "--interpolation=pillow-bicubic"),
    *(f"--mean={','.join(map(str, MEAN))}", f"--std={','.join(map(str, STD))}"),
]


def frame() -> bytes:
    """Photographs side by side at their own size, since an enlarged one has too little detail to decode."""
    first, second = load_sample_images().images
    rows = [np.hstack([first, second, first]), np.hstack([second, first, second])]
    file = io.BytesIO()
    Image.fromarray(np.vstack(rows * 2)).crop((0, 0, *FRAME)).save(file, "JPEG", quality=85)
    return file.getvalue()


def python_loop(model: Path, jpeg: bytes) -> Callable[[], NDArray[np.float32]]:
    inputs = {"input": np.zeros((1, 3, CROPPED, CROPPED), np.float32)}
    _, infer = own_runtime(model, inputs)
    mean, std = np.array(MEAN, np.float32), np.array(STD, np.float32)

    def scores() -> NDArray[np.float32]:
        picture = Image.open(io.BytesIO(jpeg))
        width = RESIZED * picture.width // picture.height
        left, top = (width - CROPPED) // 2, (RESIZED - CROPPED) // 2
        resized = picture.resize((width, RESIZED), Image.Resampling.BICUBIC)
        levels = np.asarray(resized.crop((left, top, left + CROPPED, top + CROPPED)), np.float32)
        inputs["input"][0] = ((levels / 255 - mean) / std).transpose(2, 0, 1)
        powers = np.exp(infer()["logits"][0])
        return np.asarray(powers / powers.sum(), np.float32)

    return scores


def race(bench: Bench, name: str) -> dict[str, float]:
    """Pictures a second on one core, by contender."""
    request = Request(frame(), {"Content-Type": "image/jpeg"})
    loop, load = python_loop(bench.path(name), request.body), Load(GENERATOR, bench.seconds, connections=2)
    rates: dict[str, list[float]] = {"modelet": [], LOOP: []}
    with (
        servers.modelet(bench.binary, ONE_CORE, bench.path(name), "--name=m", *RECIPE) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        url = f"http://127.0.0.1:{server.port}/models/m"

        def require_right() -> None:
            with LOOPBACK.open(urllib.request.Request(url, request.body), timeout=60) as response:
                best = json.load(response)[0]
            scores = loop()
            if best["label"] != str(scores.argmax()) or abs(best["score"] - scores.max()) > 0.02:
                raise RuntimeError(f"modelet answers {best}, and the loop {scores.argmax()}: {scores.max()}")

        for _ in range(bench.rounds):
            rates["modelet"].append(load.post(url, request, Path(folder)).per_second)
            # This also waits for the requests that the generator left behind.
            require_right()
            rates[LOOP].append(calls_per_second(loop, bench.seconds, ONE_CORE))
    return {who: statistics.median(each) for who, each in rates.items()}
