"""Reads a page of docs/guides, and follows it as a reader would.

| On the page                             | What happens                                         |
| A block that starts with `# NAME.yaml`  | It is saved as that file, and so is `# NAME.py`      |
| A `sh` block                            | Each command must succeed                            |
| A `console` block                       | Each command must print what follows it              |
| `<!-- test: COMMAND -->`                | COMMAND does what the prose asks for, like a reboot  |

In what is printed, `…` stands for any text. Digests, revisions, times and the last digits of numbers may
differ from the page's.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from shutil import copytree

import pytest
from huggingface_hub import snapshot_download

from lab import eventually
from support.serving import Server

PROJECT = Path(__file__).parents[2]
BINARY = Path(os.environ["MODELET"]).absolute()
PAGES = sorted(PROJECT.glob("docs/guides/*.md"))
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```|^<!-- test: (.*?) -->", re.MULTILINE | re.DOTALL)
DEFAULT_ADDRESS = "localhost:8080"
HUB_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The Makefile has built the binary and the image, and tools/venv has installed the clients.
ALREADY_DONE = re.compile(r"(\w+=\S+ )?make |export PATH=|pip install ")
NEEDS_A_CLUSTER = re.compile(r"kubectl |helm |skopeo |modelet (status|rollout) ")
PREPARES = re.compile(r"cd |openssl |tar ")
# These change nothing, so they can be repeated until the cluster has caught up with the page.
ONLY_LOOKS = re.compile(r"curl |kubectl get |modelet (status|rollout history) ")
VARYING = {
    r"\b[0-9a-f]{10}(?:[0-9a-f]{54})?\b(?<!\.\d{10})": "DIGEST",
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(Z| UTC)?": "TIME",
    r"\b(\d+[hms])+\b": "AGE",
    r"(?<=node )n\d": "NODE",
    r"[\d.]+ times as slow": "SLOWDOWN",
    r"\s+": " ",
}
NUMBER = r"-?\d+\.\d+(?:e-?\d+)?"
TOLERANCE = 0.002


@dataclass
class File:
    name: str
    content: str


@dataclass
class Command:
    line: str
    prints: str | None = None


Step = File | Command


def steps(page: Path) -> list[Step]:
    found: list[Step] = []
    for kind, block, hidden in BLOCK.findall(page.read_text()):
        joined = block.replace("\\\n", "")
        if hidden:
            found.append(Command(hidden))
        elif kind == "sh":
            found += map(Command, joined.splitlines())
        elif kind == "console":
            found += [Command(*part.split("\n", 1)) for part in re.split(r"(?m)^\$ ", joined)[1:]]
        elif name := re.match(r"# (\S+\.(?:yaml|py))\n", block):
            found.append(File(name[1], block))
    return found


def halves(page: Path) -> tuple[list[Step], list[Step]]:
    """The steps before the first that needs a cluster, and the others with those that prepare them."""
    every = steps(page)
    needs = [isinstance(step, Command) and bool(NEEDS_A_CLUSTER.match(step.line)) for step in every]
    first = needs.index(True) if any(needs) else len(every)
    setting = [step for step in every[:first] if isinstance(step, File) or PREPARES.match(step.line)]
    return every[:first], setting + every[first:] if any(needs) else []


def hub_model(is_offline: bool = False) -> Path:
    files = ["*.json", "model.safetensors"]
    return Path(snapshot_download(HUB_MODEL, allow_patterns=files, local_files_only=is_offline))


def steady(text: str) -> str:
    for pattern, name in VARYING.items():
        text = re.sub(pattern, name, text)
    return text.strip()


def is_as_shown(printed: str, shown: str) -> bool:
    parts = re.split(f"(…|{NUMBER})", steady(shown))
    words, numbers = parts[::2], [float(part) for part in parts[1::2] if part != "…"]
    gaps = [".*?" if part == "…" else f"({NUMBER})" for part in parts[1::2]]
    pattern = "".join(re.escape(word) + gap for word, gap in zip(words, [*gaps, ""], strict=True))
    found = re.fullmatch(pattern, steady(printed))
    return bool(found) and list(map(float, found.groups())) == pytest.approx(numbers, abs=TOLERANCE)


class Reader(ExitStack):
    """Works in a copy of the checkout. `stand_ins` replaces patterns in the page, such as its hosts."""

    def __init__(self, folder: Path, stand_ins: dict[str, str] | None = None, patience: float = 0):
        super().__init__()
        self.folder, self.stand_ins, self.patience = folder, dict(stand_ins or {}), patience
        copytree(PROJECT / "docs/guides/files", folder / "docs/guides/files")
        for name in "charts", "manifests", "target", "tools":
            (folder / name).symlink_to(PROJECT / name)
        path = [BINARY.parent, Path(sys.executable).parent]
        self.environment = os.environ | {"PATH": ":".join(map(str, [*path, os.environ["PATH"]]))}
        # What runs in the reader's second terminal.
        self.terminal = self.enter_context(ExitStack())

    def follow(self, steps: list[Step]) -> None:
        for step in steps:
            if isinstance(step, File):
                (self.folder / step.name).write_text(self.adapted(step.content))
            elif not ALREADY_DONE.match(step.line):
                print(f"$ {step.line}")
                self.enter(self.adapted(step.line), step.prints and self.adapted(step.prints))

    def adapted(self, text: str) -> str:
        for pattern, stand_in in self.stand_ins.items():
            text = re.sub(pattern, stand_in, text)
        return text

    def enter(self, line: str, shown: str | None) -> None:
        if line.startswith("cd "):
            self.folder /= line.removeprefix("cd ")
        elif line.startswith("modelet serve "):
            self.terminal.close()
            server = Server(*shlex.split(line)[2:], prefix=["env", "--chdir", self.folder])
            self.stand_ins[DEFAULT_ADDRESS] = self.terminal.enter_context(server).serving().address
        elif line.startswith("kubectl port-forward "):
            self.terminal.close()
            forward = self.terminal.enter_context(
                subprocess.Popen(shlex.split(line), stdout=subprocess.DEVNULL)
            )
            self.terminal.callback(forward.terminate)
        elif self.patience and ONLY_LOOKS.match(line):
            print(eventually(lambda: [self.run(line, shown)], line, self.patience)[0])
        else:
            print(self.run(line, shown))

    def run(self, line: str, shown: str | None) -> str:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", line],
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        should_fail = bool(shown and re.search(r"(?m)^error: ", shown))
        assert bool(done.returncode) == should_fail, f"{line} exited with {done.returncode}:\n{done.stdout}"
        assert shown is None or is_as_shown(done.stdout, shown), f"{line} printed:\n{done.stdout}"
        return done.stdout
