"""Sentences in and embeddings out: modelet beside Infinity and bare ONNX Runtime, on one core."""

import base64
import http.client
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from . import servers
from .servers import Server
from .throughput import GENERATOR, ONE_CORE, Bench, Differs

Vectors = NDArray[np.float32]

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The same weights as an ONNX file, for the bare engine.
EXPORTED = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
# Of a vector's length.
TOLERANCE = 1e-3
BARE = "bare ONNX Runtime"


def passages(count: int, fewest_words: int, most_words: int) -> list[str]:
    """Cut from the licence, which is real prose and never changes."""
    words, chance = (Path(__file__).parents[2] / "LICENSE").read_text().split(), random.Random(0)
    spans = [
        (chance.randrange(len(words) - most_words), chance.randint(fewest_words, most_words))
        for _ in range(count)
    ]
    return [" ".join(words[start : start + length]) for start, length in spans]


@dataclass(frozen=True)
class Traffic:
    """Each round sends all the texts once, so every contender does the same work."""

    texts: list[str]
    callers: int
    texts_per_request: int


TRAFFIC = {
    "queries": Traffic(passages(320, 4, 14), callers=8, texts_per_request=1),
    "documents": Traffic(passages(64, 10, 200), callers=1, texts_per_request=32),
}


@dataclass
class TextResult:
    # Texts a second, by traffic and then by contender.
    rates: dict[str, dict[str, float]] = field(default_factory=dict)
    peak_mib: dict[str, float] = field(default_factory=dict)
    start_seconds: dict[str, float] = field(default_factory=dict)


def race(bench: Bench, _: str) -> TextResult:
    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "vocab.txt", "model.safetensors"]))
    bare, result = BareEngine(folder), TextResult()
    starts = {"modelet": servers.modelet(bench.binary, ONE_CORE, folder, "--name=m", "--task=text-embedding")}
    if bench.has_peers:
        starts["Infinity"] = servers.infinity(folder, ONE_CORE)
    with ExitStack() as stack:
        started = {who: stack.enter_context(start) for who, start in starts.items()}
        for name, traffic in TRAFFIC.items():
            contenders: dict[str, Callable[[], Vectors]] = {BARE: bare.at_its_best(traffic)}
            contenders |= {who: partial(send, server, traffic) for who, server in started.items()}
            result.rates[name] = alternate(contenders, bench.rounds)
        result.peak_mib = {who: server.peak_mib() for who, server in started.items()}
        result.start_seconds = {who: server.start_seconds for who, server in started.items()}
    return result


def alternate(contenders: dict[str, Callable[[], Vectors]], rounds: int) -> dict[str, float]:
    """Each one's median rate. Every vector must match the bare engine's, which goes first."""
    rates: dict[str, list[float]] = {who: [] for who in contenders}
    for _ in range(rounds):
        answers = {}
        for who, embed in contenders.items():
            answers[who], seconds = timed(embed)
            rates[who].append(len(answers[who]) / seconds)
            if not (np.linalg.norm(answers[who] - answers[BARE], axis=1) <= TOLERANCE).all():
                raise Differs(f"{who} answers differently from {BARE}")
    return {who: statistics.median(each) for who, each in rates.items()}


def timed(embed: Callable[[], Vectors]) -> tuple[Vectors, float]:
    started = time.monotonic()
    return embed(), time.monotonic() - started


@contextmanager
def pinned(cores: list[int]) -> Iterator[None]:
    """This thread, and those that it starts."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def chunks(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def send(server: Server, traffic: Traffic) -> Vectors:
    """Asks as OpenAI's client does. Each caller keeps a connection, and waits for one answer at a time."""
    idle: SimpleQueue[http.client.HTTPConnection] = SimpleQueue()

    def ask(texts: list[str]) -> list[Vectors]:
        connection = idle.get()
        try:
            body = json.dumps({"model": "m", "input": texts, "encoding_format": "base64"}).encode()
            connection.request("POST", "/v1/embeddings", body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = response.read()
        finally:
            idle.put(connection)
        if response.status != 200:
            raise RuntimeError(f"a request failed with {response.status}: {answer[:500]!r}")
        return [
            np.frombuffer(base64.b64decode(row["embedding"]), "<f4") for row in json.loads(answer)["data"]
        ]

    with ExitStack() as stack, pinned(GENERATOR), ThreadPoolExecutor(traffic.callers) as callers:
        for _ in range(traffic.callers):
            connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
            stack.callback(connection.close)
            idle.put(connection)
        return np.concatenate(list(callers.map(ask, chunks(traffic.texts, traffic.texts_per_request))))


class BareEngine:
    """ONNX Runtime in this process. Its texts are tokenized and padded beforehand."""

    def __init__(self, folder: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(hf_hub_download(EXPORTED, "onnx/model.onnx"), options)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.enable_padding()

    def at_its_best(self, traffic: Traffic) -> Callable[[], Vectors]:
        """Tries several batch sizes on the texts that a server would hold at once, and keeps the fastest."""
        at_once = traffic.callers * traffic.texts_per_request
        trial = traffic.texts[: len(traffic.texts) // 2]
        size = min([1, 2, 4, 8], key=lambda size: timed(self.prepare(trial, at_once, size))[1])
        print(f"{BARE} is fastest with batches of {size}", file=sys.stderr)
        return self.prepare(traffic.texts, at_once, size)

    def prepare(self, texts: list[str], at_once: int, batch_size: int) -> Callable[[], Vectors]:
        lengths = [len(self.tokenizer.encode(text)) for text in texts]
        waiting = [sorted(rows, key=lengths.__getitem__) for rows in chunks([*range(len(texts))], at_once)]
        batches = [batch for rows in waiting for batch in chunks(rows, batch_size)]
        feeds = [self.feed([texts[row] for row in batch]) for batch in batches]
        first_order = np.argsort(np.concatenate(batches))

        def embed() -> Vectors:
            with pinned(ONE_CORE):
                sums = [feed["attention_mask"][:, None].astype("f") @ self.run(feed) for feed in feeds]
            vectors: Vectors = np.concatenate(sums)[first_order, 0]
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            return vectors

        return embed

    def feed(self, texts: list[str]) -> dict[str, NDArray[np.int64]]:
        rows = self.tokenizer.encode_batch(texts)
        ids, mask = np.array([row.ids for row in rows]), np.array([row.attention_mask for row in rows])
        return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}

    def run(self, feed: dict[str, NDArray[np.int64]]) -> Any:
        return self.session.run(["last_hidden_state"], feed)[0]
