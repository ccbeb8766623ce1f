"""`make demo`: from `helm install` to a published model answering on every node, and through a reboot.

With --check, it only says whether this machine can run a cluster.
"""

import json
import re
import secrets
import shlex
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import yaml
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from lab import Json, eventually
from lab.cluster import in_network, run, run_in_network
from lab.installation import CHART, running_cluster, why_no_cluster
from lab.stages import LabStage, Stage, kind, why_no_kind

REPOSITORY, MODEL_FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
SENTENCES = ["the pump is leaking oil", "fluid is dripping from the machine", "lunch is served at noon"]
NAMESPACE = "demo"
HOST_PORT = 8500
# The int8 kernels round differently from one processor to the next.
LEAST_AGREEMENT = 0.995

Vector = NDArray[np.float64]


def heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def show(*command: str, stdin: str = "") -> None:
    print(f"$ {shlex.join(command)}\n{stdin}", end="", flush=True)
    print(run(*command, stdin=stdin), end="", flush=True)


def pooled(token_vectors: Vector) -> Vector:
    mean: Vector = token_vectors.reshape(-1, token_vectors.shape[-1]).mean(axis=0)
    return mean / float(np.linalg.norm(mean))


@dataclass
class MiniLM:
    file: Path
    tokenizer: Path

    def inputs(self, sentence: str) -> dict[str, NDArray[np.int64]]:
        """Each word of the sentences is one token, so a look-up is all the tokenizing that they need."""
        vocabulary = json.loads(self.tokenizer.read_text())["model"]["vocab"]
        ids = np.array([[vocabulary[word] for word in ["[CLS]", *sentence.split(), "[SEP]"]]], np.int64)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}

    def ask(self, stage: Stage, node: str, address: str, sentence: str, token: str = "") -> Vector:
        """The sentence's embedding as a client on that node gets it, checked against this machine's own."""
        inputs = self.inputs(sentence)
        tensors = [
            {"name": name, "datatype": "INT64", "shape": array.shape, "data": array.ravel().tolist()}
            for name, array in inputs.items()
        ]
        options = ["--data-binary", "@-", *(["--oauth2-bearer", token] if token else [])]
        answer = curl(stage, node, f"{address}/v2/models/minilm/infer", *options, body={"inputs": tensors})
        [output] = json.loads(answer)["outputs"]
        served = pooled(np.reshape(output["data"], output["shape"]))
        reference = pooled(onnxruntime.InferenceSession(self.file).run(None, inputs)[0])
        if served @ reference < LEAST_AGREEMENT:
            sys.exit(f"{node} answered wrongly: its cosine with the reference is {served @ reference:.4f}")
        return served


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


def perform(stage: Stage, model: MiniLM) -> None:
    heading("Install the chart")
    show("kubectl", "create", "namespace", NAMESPACE)
    values = f"--set=staticPods.namespaces={{{NAMESPACE}}},staticPods.secretNames={{token}}"
    chart = str(CHART.relative_to(Path.cwd()))
    show("helm", "install", "modelet", chart, "-n", "modelet-system", "--create-namespace", values, "--wait")

    heading(f"Serve {REPOSITORY} on every node")
    uri = stage.publish(model.file, f"hf://{REPOSITORY}/{MODEL_FILE}")
    pods = apply("embeddings", models=[{"name": "minilm", "uri": uri}])

    heading(f'Ask each node how close two sentences are to "{SENTENCES[0]}"')
    for node, ip in pods.items():
        first, *others = (model.ask(stage, node, f"{ip}:8080", sentence) for sentence in SENTENCES)
        scores = (
            f'{first @ other:.2f} for "{text}"' for other, text in zip(others, SENTENCES[1:], strict=True)
        )
        print(f"{node}: {', '.join(scores)}")
    print("Every embedding matches ONNX Runtime's on this machine.")

    node, ip = next(iter(pods.items()))
    heading(f"Some of the metrics on {node}")
    wanted = r'^modelet_(?:model_info|request\w+(?:total|sum|count)(?=.*"rest")).*'
    print("\n".join(re.findall(wanted, curl(stage, node, f"{ip}:9090/metrics"), re.MULTILINE)))

    heading("Serve it from static pods too")
    token = secrets.token_hex(16)
    run("kubectl", "-n", NAMESPACE, "create", "secret", "generic", "token", f"--from-literal=token={token}")
    static = {"mode": "StaticPod", "hostPort": HOST_PORT, "access": {"tokenSecretName": "token"}}
    apply("offline", **static, models=[{"name": "minilm", "uri": uri}])

    heading(f"Cut the power to {node}, and boot it alone")
    print(f"Switched off {stage.lose_control_plane()}.")
    stage.off(node)
    booted = time.monotonic()
    stage.boot(node)
    ask = partial(model.ask, stage, node, f"localhost:{HOST_PORT}", SENTENCES[0], token)
    eventually(lambda: ask().size, f"{node} to answer", timeout=180)
    print(f"{node} gave the right answer {time.monotonic() - booted:.0f} s after its power came back.")


def main() -> int:
    if in_network():
        perform(LabStage(), MiniLM(*map(Path, sys.argv[1:])))
        return 0
    no_lab = why_no_cluster()
    if no_lab and (no_kind := why_no_kind()):
        sys.exit(f"The demo needs a cluster.\n  {no_lab}\n  kind would do instead, but {no_kind}")
    if sys.argv[1:] == ["--check"]:
        return 0
    files = [hf_hub_download(REPOSITORY, name) for name in (MODEL_FILE, "tokenizer.json")]
    heading("Start a cluster of three nodes")
    if no_lab:
        with kind() as stage:
            perform(stage, MiniLM(*map(Path, files)))
        return 0
    with running_cluster():
        return run_in_network(sys.executable, __file__, *files)


if __name__ == "__main__":
    sys.exit(main())
