"""The `modelet` commands that README.md and docs/ show, run as a reader would run them."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from convert import recorded
from convert.wire import BYTES, VARINT, Field, encode
from server import toys
from source.samples import write
from source.web import Web
from support import graphs, pictures, texts
from support.programs import program
from support.serving import Server

PROJECT = Path(__file__).parents[1]
BINARY = Path(os.environ["MODELET"]).absolute()
COMMAND = re.compile(r"(?:^|[|&;] )(?:\w+=\S+ )*(?:\S*/)?modelet ([^|&;>]*)")
DEFAULT_ADDRESS = "localhost:8080"


def shell_lines():
    for page in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]:
        # tests/pictures follows this one from top to bottom.
        if page.name == "pictures.md":
            continue
        for kind, block in re.findall(r"```(sh|console)\n(.*?)```", page.read_text(), re.DOTALL):
            lines = [line.strip() for line in block.replace("\\\n", "").splitlines()]
            yield from lines if kind == "sh" else (line[2:] for line in lines if line.startswith("$ "))


def arguments(line: str) -> list[str]:
    return shlex.split(COMMAND.search(line)[1], comments=True)


def stays_here(line: str) -> bool:
    return "://" not in line and arguments(line)[0] not in ("status", "rollout", "operator", "agent")


LINES = list(shell_lines())
EXAMPLES = list(filter(COMMAND.search, LINES))


def the_line_with(text: str) -> str:
    [line] = [line for line in LINES if text in line]
    return line


@pytest.fixture
def bash(tmp_path, monkeypatch):
    """Runs a script in a new home folder, with `modelet` on the PATH."""
    for folder in ".local/bin", ".local/share/bash-completion/completions":
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / ".local/bin/modelet").symlink_to(BINARY)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODELET", str(BINARY))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    path = f"{tmp_path}/.local/bin:{os.environ['PATH']}"
    env = {"HOME": str(tmp_path), "PATH": path, "ORT_DISABLE_TELEMETRY": "1"}

    def run(script: str) -> str:
        command = ["bash", "-o", "pipefail", "-ec", script]
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def message(*fields: tuple[int, int | bytes]) -> bytes:
    return encode([Field(key, VARINT if isinstance(value, int) else BYTES, value) for key, value in fields])


def tensorflow_models() -> dict[str, bytes]:
    """One graph, from x to scores and boxes: frozen, and as a SavedModel with the signature `embed`."""

    def entry(field, key, *value):
        return field, message((1, key), (2, message(*value)))

    def node(name, operator, *rest):
        return 1, message((1, name), (2, operator), *rest)

    float32, shape = 1, message((2, message((1, 4))))
    graph = message(
        node(b"x", b"Placeholder", entry(5, b"dtype", (6, float32)), entry(5, b"shape", (7, shape))),
        *(node(name, b"Relu", (3, b"x"), entry(5, b"T", (6, float32))) for name in (b"scores", b"boxes")),
    )
    tensors = [
        entry(side, name, (1, name + b":0"), (2, float32), (3, shape))
        for side, name in [(1, b"x"), (2, b"scores")]
    ]
    tagged = message((1, message((4, b"serve"))), (2, graph), entry(5, b"embed", *tensors))
    return {"frozen.pb": graph, "saved_model/saved_model.pb": message((1, 1), (2, tagged))}


@pytest.fixture
def stand_ins(tmp_path):
    """Small models and inputs, under the names that the manual uses."""
    row = np.ones((1, 4), np.float32)
    x, y = (graphs.floats(name, None, 4) for name in "xy")
    model = graphs.build([make_node("Relu", ["x"], ["y"])], [x], [y])
    for name, content in {"model": model, "defects": model, "pair": toys.pair()}.items():
        onnx.save(content, tmp_path / f"{name}.onnx")
    for name, content in {"image": row, "left": row[:, :2], "right": row[:, :2]}.items():
        np.save(tmp_path / name, content)
    graphs.record(tmp_path, {"x": row}, {"y": row})
    write(tmp_path, tensorflow_models() | {"labelled/red/1.jpg": pictures.encoded("red")})
    pictures.classifier(tmp_path / "classifier")
    tflite = recorded.Case(PROJECT / "tests/convert/tflite/arithmetic.tar.xz", "functions.float32")
    tflite.unpack(tmp_path).rename(tmp_path / "detector.tflite")


def test_the_examples_are_found():
    shown = {arguments(line)[0] for line in EXAMPLES}
    assert shown >= {"serve", "infer", "inspect", "check", "convert", "status", "completions"}


def what_answers(request: list[str]) -> tuple[list, str]:
    """The arguments of a server that can answer `modelet infer`, and a pattern in what is then printed."""
    if "--draw" in request:
        Path("part.jpg").write_bytes(pictures.encoded("red", (64, 48), "JPEG"))
        return [pictures.detector(Path("detector")), "--name=detector", "--task=object-detection"], "red"
    if "--query" in request:
        model = texts.write_model(Path("ranker"), "text-ranking")
        return [model, "--name=ranker", "--task=text-ranking"], "One answer"
    if "--text" in request:
        return [texts.write_model(Path("embedder")), "--task=text-embedding"], r"0\.\d+"
    return ["pair.onnx" if "pair" in request else "defects.onnx"], "FP32"


@pytest.mark.parametrize("line", list(filter(stays_here, EXAMPLES)))
def test_an_example_runs(bash, stand_ins, line):
    subcommand, *rest = arguments(line)
    if subcommand == "serve":
        with Server(*rest) as server:
            server.serving()
    elif subcommand == "infer":
        assert rest[0].startswith(DEFAULT_ADDRESS)
        model, printed = what_answers(rest)
        with Server(*model) as server:
            assert re.search(printed, bash(line.replace(DEFAULT_ADDRESS, server.serving().address)))
    else:
        bash(line)


@pytest.mark.parametrize("line", [line for line in EXAMPLES if not stays_here(line)])
def test_an_example_that_needs_a_cluster_or_a_host_is_understood(line):
    # Arguments are read in order, so help is reached only past known ones.
    assert graphs.modelet(*arguments(line), "--help").returncode == 0
    assert graphs.modelet(*arguments(line), "--unheard-of", "--help").returncode == 2


@pytest.mark.parametrize(("typed", "offered"), [("insp", "inspect"), ("serve --lis", "--listen")])
def test_bash_completes(bash, typed, offered):
    script = f"""
        {the_line_with("modelet completions bash")}
        source ~/.local/share/bash-completion/completions/modelet
        [[ $(complete -p modelet) =~ -F\\ ([^ ]+) ]]
        COMP_WORDS=(modelet {typed})
        COMP_CWORD={len(typed.split())}
        "${{BASH_REMATCH[1]}}" modelet "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"
        echo "${{COMPREPLY[@]}}"
    """
    assert bash(script).split() == [offered]


def test_the_binary_is_a_kubectl_plugin(bash, tmp_path):
    with Web() as api:
        server = {"metadata": {"namespace": "factory", "name": "defects"}, "spec": {"models": []}}
        for plural, items in {"modelservers": [server], "modelreplicas": []}.items():
            listed = json.dumps({"metadata": {}, "items": items}).encode()
            api.put(f"apis/modelet.dev/v1alpha1/namespaces/factory/{plural}", listed)
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "namespace": "factory"}}],
            "clusters": [{"name": "test", "cluster": {"server": api.origin}}],
        }
        write(tmp_path, {".kube/config": json.dumps(config)})
        bash(the_line_with("kubectl-modelet"))
        assert bash(f"{shlex.quote(program('kubectl'))} modelet status").startswith("factory/defects: ")
