"""`make demo`: from `helm install` to a published model answering on every node, and through a reboot.

With --check, it only says whether this machine can run a cluster.
"""

import json
import re
import secrets
import shlex
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import yaml
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

from lab import Json, eventually
from lab.cluster import in_network, run, run_in_network
from lab.installation import CHART, running_cluster, why_no_cluster
from lab.stages import LabStage, Stage, kind, why_no_kind

REPOSITORY, WEIGHTS = "sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"
SENTENCES = ["the pump is leaking oil", "fluid is dripping from the machine", "lunch is served at noon"]
NAMESPACE = "demo"
HOST_PORT = 8500

Vectors = NDArray[np.float64]


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show(*command: str, stdin: str = "") -> None:
    print(f"$ {shlex.join(command)}\n{stdin}", end="", flush=True)
    print(run(*command, stdin=stdin), end="", flush=True)


def embed(stage: Stage, node: str, address: str, sentences: list[str], token: str = "") -> Vectors:
    """The sentences' embeddings, as a client on that node gets them."""
    options = ["--data-binary", "@-", *(["--oauth2-bearer", token] if token else [])]
    body = {"model": "minilm", "input": sentences}
    answer = json.loads(curl(stage, node, f"{address}/v1/embeddings", *options, body=body))
    return np.array([item["embedding"] for item in answer["data"]])


def curl(stage: Stage, node: str, url: str, *options: str, body: Json | None = None) -> str:
    command = ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", "--max-time", "20", *options]
    return stage.on(node, *command, f"http://{url}", stdin=json.dumps(body) if body else "")


def apply(name: str, **spec: object) -> dict[str, str]:
    """Apply a ModelServer and wait for it. Returns each node's pod address."""
    metadata = {"name": name, "namespace": NAMESPACE}
    server = {"apiVersion": "modelet.dev/v1alpha1", "kind": "ModelServer", "metadata": metadata, "spec": spec}
    show("kubectl", "apply", "-f", "-", stdin=yaml.safe_dump(server, sort_keys=False))
    show(
        "kubectl", "-n", NAMESPACE, "wait", "--for=condition=UpToDate", f"modelserver/{name}", "--timeout=5m"
    )
    selector = f"--selector=modelet.dev/server={name}"
    show("kubectl", "-n", NAMESPACE, "get", "modelserver", name)
    show("kubectl", "-n", NAMESPACE, "get", "modelreplicas", selector)
    pods = json.loads(run("kubectl", "-n", NAMESPACE, "get", "pods", selector, "--output=json"))["items"]
    return dict(sorted((pod["spec"]["nodeName"], pod["status"]["podIP"]) for pod in pods))


def perform(stage: Stage, model: Path) -> None:
    heading("Install the chart")
    show("kubectl", "create", "namespace", NAMESPACE)
    values = f"--set=staticPods.namespaces={{{NAMESPACE}}},staticPods.secretNames={{token}}"
    chart = str(CHART.relative_to(Path.cwd()))
    show("helm", "install", "modelet", chart, "-n", "modelet-system", "--create-namespace", values, "--wait")

    heading(f"Serve {REPOSITORY} on every node")
    uri = stage.publish(model, WEIGHTS, f"hf://{REPOSITORY}")
    models = [{"name": "minilm", "uri": uri, "task": "text-embedding"}]
    pods = apply("embeddings", models=models)

    node, ip = next(iter(pods.items()))
    heading(f'Send "{SENTENCES[0]}" to {node}')
    [embedding] = embed(stage, node, f"{ip}:8080", SENTENCES[:1])
    print(f"{embedding.size} numbers: {', '.join(f'{number:.4f}' for number in embedding[:5])}, ...")

    heading("Ask each node how close two other sentences are to it")
    for other_node, other_ip in pods.items():
        near, far = embed(stage, other_node, f"{other_ip}:8080", SENTENCES[1:]) @ embedding
        print(f'{other_node}: {near:.2f} for "{SENTENCES[1]}", {far:.2f} for "{SENTENCES[2]}"')
        if near <= far:
            sys.exit(f"{other_node} answered wrongly: the first of the two should be closer")

    heading(f"Some of the metrics on {node}")
    wanted = r'^modelet_(?:model_info|request\w+(?:total|sum|count)(?=.*"openai")).*'
    print("\n".join(re.findall(wanted, curl(stage, node, f"{ip}:9090/metrics"), re.MULTILINE)))

    heading("Serve it from static pods too")
    token = secrets.token_hex(16)
    run("kubectl", "-n", NAMESPACE, "create", "secret", "generic", "token", f"--from-literal=token={token}")
    static = {"mode": "StaticPod", "hostPort": HOST_PORT, "access": {"tokenSecretName": "token"}}
    apply("offline", **static, models=models)

    heading(f"Cut the power to {node}, and boot it alone")
    print(f"Switched off {stage.lose_control_plane()}.")
    stage.off(node)
    booted = time.monotonic()
    stage.boot(node)
    ask = partial(embed, stage, node, f"localhost:{HOST_PORT}", SENTENCES[:1], token)
    eventually(lambda: ask().size, f"{node} to answer", timeout=180)
    seconds = time.monotonic() - booted
    if not np.allclose(ask(), embedding, atol=1e-4):
        sys.exit(f"{node} gave another embedding than before")
    print(f"{node} gave the same embedding {seconds:.0f} s after its power came back.")


def main() -> int:
    if in_network():
        perform(LabStage(), Path(sys.argv[1]))
        return 0
    no_lab = why_no_cluster()
    if no_lab and (no_kind := why_no_kind()):
        sys.exit(f"The demo needs a cluster.\n  {no_lab}\n  kind would do instead, but {no_kind}")
    if sys.argv[1:] == ["--check"]:
        return 0
    model = snapshot_download(REPOSITORY, allow_patterns=["*.json", WEIGHTS])
    heading("Start a cluster of three nodes")
    if no_lab:
        with kind() as stage:
            perform(stage, Path(model))
        return 0
    with running_cluster():
        return run_in_network(sys.executable, __file__, model)


if __name__ == "__main__":
    sys.exit(main())
