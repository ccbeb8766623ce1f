"""`make dist publish`, to a registry that wants a login, and what a user then does with each part."""

import json
import os
import re
import subprocess
import tarfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest

from lab import Cluster, Namespace, models
from lab.cluster import CLIENT_IP, PROJECT, in_network, run
from lab.installation import PULL_SECRET, RELEASE, SYSTEM_NAMESPACE, why_no_cluster
from support.programs import program
from support.registry import Registry

VERSION = tomllib.loads((PROJECT / "Cargo.toml").read_text())["package"]["version"]
ARCHITECTURES = ["amd64", "arm64"]
ARM64 = PROJECT / "tools/arm64"
DOCKER_CONFIG = "kubernetes.io/dockerconfigjson"


@dataclass
class Release:
    registry: Registry
    repository: str
    files: Path

    def manifest(self, reference: str) -> dict:
        return json.loads(self.registry.oras("manifest", "fetch", self.repository + reference))

    def blob(self, digest: str, folder: Path) -> Path:
        self.registry.oras("blob", "fetch", "--output", folder / "blob", f"{self.repository}@{digest}")
        return folder / "blob"


def make(*arguments: str) -> subprocess.CompletedProcess:
    """With the binaries that were built before the tests began."""
    binaries = [f"{name}={os.environ[name]}" for name in ("BINARY", "ARM64_BINARY")]
    command = ["make", "--assume-old=build", "--assume-old=build-arm64", *binaries, *arguments]
    return subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    registry = Registry(tmp_path_factory.mktemp("registry"), CLIENT_IP if in_network() else "127.0.0.1")
    with registry, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(registry.authority.crt))
        for name in "REGISTRY_AUTH_FILE", "HELM_REGISTRY_CONFIG":
            patch.setenv(name, str(registry.folder / "login.json"))
        done = make("dist", "publish", f"REPOSITORY={registry.address}/Acme/Models", f"DIST={dist}")
        assert done.returncode == 0, done.stderr
        yield Release(registry, f"{registry.address}/acme/models", dist / "files")


def assert_answers_on_onnx_runtime(root: Path, *command):
    (root / "m.onnx").write_bytes(models.adder(7))
    (root / "check.npz").write_bytes(models.check(7))
    done = subprocess.run(
        [*command, "check", "m.onnx", "check.npz", "--engine=onnxruntime"],
        cwd=root,
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith("passed on onnxruntime"), done.stderr


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_index_has_an_image_that_runs_with_only_its_own_files(release, architecture, tmp_path):
    entries = release.manifest(f":{VERSION}")["manifests"]
    platforms = [(entry["platform"]["os"], entry["platform"]["architecture"]) for entry in entries]
    assert platforms == [("linux", name) for name in ARCHITECTURES]
    manifest = release.manifest("@" + entries[ARCHITECTURES.index(architecture)]["digest"])
    config = json.loads(release.blob(manifest["config"]["digest"], tmp_path).read_text())
    assert config["architecture"] == architecture

    root = tmp_path / "root"
    for layer in manifest["layers"]:
        with tarfile.open(release.blob(layer["digest"], tmp_path)) as files:
            files.extractall(root, filter="data")
    [entrypoint] = config["config"]["Entrypoint"]
    (root / "proc").mkdir()
    if architecture == "arm64":
        (root / "proc/cpuinfo").write_text(run(ARM64, "cpuinfo", "cortex-a72"))
        emulator = [program("qemu-aarch64"), "-cpu", "cortex-a72", "-L", root]
        assert_answers_on_onnx_runtime(root, *emulator, f"{root}{entrypoint}")
    else:
        unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", f"--root={root}"]
        assert_answers_on_onnx_runtime(root, *unshare, entrypoint)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_an_archive_brings_onnx_runtime_and_the_licences(release, architecture, tmp_path):
    name = f"modelet-{VERSION}-linux-{architecture}"
    with tarfile.open(release.files / f"{name}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    command = [tmp_path / name / "bin/modelet"]
    if architecture == "arm64":
        command = [ARM64, "emulate", *command, "cortex-a76", "sh", "-c", 'exec "$MODELET" "$@"', "sh"]
    assert_answers_on_onnx_runtime(tmp_path, *command)
    for notice in "LICENSE", "crates.txt", "onnxruntime/LICENSE":
        assert (tmp_path / name / "share/doc/modelet" / notice).read_text()


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_sbom_lists_what_is_shipped_and_no_test_tool(release, architecture):
    sbom = json.loads((release.files / f"modelet-{VERSION}-linux-{architecture}.cdx.json").read_text())
    addresses = {component["name"]: component["purl"] for component in sbom["components"]}
    assert {"tract-onnx", "rustls", "certifi"} <= set(addresses) and "proptest" not in addresses
    pin = addresses["onnxruntime"].removeprefix("pkg:pypi/").replace("@", "==")
    assert pin in (PROJECT / "tools/requirements/runtime.txt").read_text().split()
    assert any(f"arch={architecture}" in addresses[name] for name in addresses if name.startswith("libc6"))


def test_every_file_has_its_checksum(release):
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=release.files, text=True)
    names = {file.name for file in release.files.iterdir()} - {"SHA256SUMS"}
    assert set(checked.splitlines()) == {f"{name}: OK" for name in names}


def test_the_chart_and_the_manifest_name_the_published_image(release):
    chart = f"oci://{release.repository}/charts/modelet"
    rendered = run("helm", "template", chart, f"--version={VERSION}", "--kube-version=1.31.0")
    for text in rendered, (release.files / "install.yaml").read_text():
        assert set(re.findall(r'image: "(.+)"', text)) == {f"{release.repository}:{VERSION}"}
        assert "localhost/modelet" not in text


def test_helm_installs_from_the_registry_and_a_model_is_served(release, tmp_path):
    if reason := why_no_cluster():
        pytest.skip(reason)
    cluster, registry = Cluster(), release.registry
    for node in cluster.nodes:
        authority = cluster.file(node, f"/etc/containerd/certs.d/{registry.address}/ca.crt")
        authority.parent.mkdir(parents=True)
        authority.write_bytes(registry.authority.crt.read_bytes())
    namespace = Namespace(cluster, "models")
    for place in Namespace(cluster, SYSTEM_NAMESPACE), namespace:
        place.create()
        place.secret(PULL_SECRET, registry.secret(), DOCKER_CONFIG)

    chart = [f"oci://{release.repository}/charts/modelet", f"--version={VERSION}"]
    login = f"--set=imagePullSecrets[0].name={PULL_SECRET}"
    run("helm", "install", RELEASE, *chart, f"--namespace={SYSTEM_NAMESPACE}", login, "--wait")

    (tmp_path / "m.onnx").write_bytes(models.adder(7))
    uri = registry.push("defects:v1", tmp_path, "m.onnx")
    server = namespace.model_server(models=[{"name": "m", "uri": uri, "credentialsSecretName": PULL_SECRET}])
    server.settle(timeout=240)
    assert server.versions() == dict.fromkeys(cluster.nodes, 7)


def test_a_tag_must_be_the_version():
    assert make("check-tag", f"TAG=v{VERSION}").returncode == 0
    for tag in f"v{VERSION}-rc1", "v", "":
        assert "is not Cargo.toml's version" in make("check-tag", f"TAG={tag}").stdout


def test_a_repository_with_a_tag_is_refused():
    assert "with no tag" in make("dist", "REPOSITORY=registry.example.com/modelet:1").stderr
