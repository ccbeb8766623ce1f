"""`modelet quantize` beside ONNX Runtime's quantizer, on the same samples. Stock ONNX Runtime runs both."""

import random
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from onnxruntime import quantization
from PIL import Image
from skimage import data
from sklearn.datasets import load_sample_images
from tokenizers import Tokenizer

from .pictures import CROPPED, MEAN, STD
from .text import EXPORTED, passages
from .throughput import ONE_CORE, Bench
from .workloads import WORKLOADS, Tensors, calls_per_second

FLOAT, OURS = "none", "modelet's"
# The second is faster without VNNI. modelet is held to the better of the two in each respect.
RIVALS = {"ONNX Runtime's": False, "ONNX Runtime's, reduce_range": True}
SAMPLES, UNSEEN = 128, 48
# A shared machine's speed changes from one second to the next by more than the quantizers differ.
TURN_SECONDS = 0.1


@dataclass
class Outcome:
    # The distance from the float model's answer over that answer's length, averaged over the unseen inputs.
    error: float
    per_second: float
    megabytes: float


@dataclass
class Case:
    model: Path
    # What tells modelet of the samples.
    arguments: list[str | Path]
    # Has ONNX Runtime's quantizer write a file, with or without reduce_range.
    quantize: Callable[[Path, bool], None]
    unseen: list[Tensors]


def crops(photographs: list[NDArray[np.uint8]], count: int) -> list[Tensors]:
    chance, inputs = random.Random(0), []
    for index in range(count):
        photograph = Image.fromarray(photographs[index % len(photographs)])
        side = chance.randint(min(photograph.size) // 2, min(photograph.size))
        left, top = (chance.randint(0, extent - side) for extent in photograph.size)
        levels = np.asarray(photograph.crop((left, top, left + side, top + side)).resize((CROPPED, CROPPED)))
        inputs.append({"input": ((levels / 255 - MEAN) / STD).transpose(2, 0, 1)[None].astype("f", "C")})
    return inputs


class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, samples: list[Tensors]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Tensors | None:
        return next(self.samples, None)


def picture_case(model: Path, folder: Path, count: int) -> Case:
    """The unseen inputs are cut from other photographs than the samples."""
    photographs: Any = data
    seen = [*load_sample_images().images, photographs.astronaut(), photographs.coffee()]
    others = [photographs.chelsea(), photographs.rocket(), photographs.stereo_motorcycle()[0]]
    samples = crops(seen, count)
    arrays: dict[str, Any] = {"in/input": np.concatenate([sample["input"] for sample in samples])}
    np.savez(folder / "samples.npz", **arrays)

    def quantize(to: Path, reduce_range: bool) -> None:
        quantization.quantize_static(
            model,
            to,
            Reader(samples),
            per_channel=True,
            reduce_range=reduce_range,
            activation_type=quantization.QuantType.QUInt8,
        )

    return Case(model, ["--samples", folder / "samples.npz"], quantize, crops(others, UNSEEN))


def text_case(model: Path, folder: Path, count: int) -> Case:
    """The samples are cut from the licence, and the unseen texts from Python's manual."""
    for name in "config.json", "tokenizer.json", "tokenizer_config.json":
        shutil.copyfile(hf_hub_download(EXPORTED, name), folder / name)
    model = shutil.copyfile(model, folder / "model.onnx")
    (folder / "samples.txt").write_text("\n".join(passages(count, 4, 60)))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    words, chance, unseen = " ".join(topics.values()).split(), random.Random(0), []
    for start in chance.sample(range(len(words) - 60), UNSEEN):
        ids = np.array([tokenizer.encode(" ".join(words[start : start + chance.randint(4, 60)])).ids])
        unseen.append({"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0})

    def quantize(to: Path, reduce_range: bool) -> None:
        """The way that ONNX Runtime advises for transformers. It needs no samples."""
        quantization.quantize_dynamic(model, to, per_channel=True, reduce_range=reduce_range)

    task = ["--task=text-embedding", "--pooling=mean", "--normalize=true"]
    return Case(model, ["--samples", folder / "samples.txt", *task], quantize, unseen)


def session(path: Path, *, is_careful: bool = False) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if is_careful:
        # Without VNNI, the library otherwise overflows on weights of the full range.
        options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, options)


def answers(engine: onnxruntime.InferenceSession, unseen: list[Tensors]) -> NDArray[np.float32]:
    """Each picture's logits, or each text's embedding."""
    outputs = [engine.run(None, inputs)[0][0] for inputs in unseen]
    if outputs[0].ndim == 1:
        return np.array(outputs)
    means = np.array([tokens.mean(axis=0) for tokens in outputs])
    return np.asarray(means / np.linalg.norm(means, axis=1, keepdims=True))


def fastest_exact_session(path: Path, unseen: list[Tensors]) -> onnxruntime.InferenceSession:
    """The careful kernels are slower even with VNNI, so a model gets them only if it needs them."""
    usual, careful = session(path), session(path, is_careful=True)
    expected = answers(careful, unseen[:4])
    is_exact = np.linalg.norm(answers(usual, unseen[:4]) - expected) <= 0.01 * np.linalg.norm(expected)
    return usual if is_exact else careful


def race(bench: Bench, name: str, samples: int = SAMPLES) -> dict[str, Outcome]:
    """By quantizer. Each takes every layer that it can, so modelet is told to accept any agreement."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        case = (text_case if name == "minilm" else picture_case)(bench.path(name), folder, samples)
        command = [bench.binary, "quantize", case.model, *case.arguments, "--min-agreement=0"]
        subprocess.run([*map(str, command), "-o", folder / "int8"], check=True, stdout=2)
        paths = {FLOAT: case.model, OURS: folder / "int8/model.onnx"}
        for who, reduce_range in RIVALS.items():
            paths[who] = folder / f"rival-{reduce_range}.onnx"
            case.quantize(paths[who], reduce_range)
        engines = {who: fastest_exact_session(path, case.unseen) for who, path in paths.items()}
        megabytes = {who: path.stat().st_size / 1e6 for who, path in paths.items()}

    got = {who: answers(engine, case.unseen) for who, engine in engines.items()}
    rates: dict[str, list[float]] = {who: [] for who in engines}
    for _ in range(round(bench.rounds * bench.seconds / TURN_SECONDS)):
        for who, engine in engines.items():
            call = partial(engine.run, None, WORKLOADS[name].inputs)
            rates[who].append(calls_per_second(call, TURN_SECONDS, ONE_CORE))

    def error(who: str) -> float:
        return float(
            (np.linalg.norm(got[who] - got[FLOAT], axis=1) / np.linalg.norm(got[FLOAT], axis=1)).mean()
        )

    return {who: Outcome(error(who), statistics.mean(rates[who]), megabytes[who]) for who in engines}
