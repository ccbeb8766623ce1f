"""oci://, against a real registry with a password and a private CA, filled by oras and skopeo."""

import base64
import gzip
import json
import platform
import secrets
import time

import pytest
import zstandard

from lab import models
from source.samples import OTHER, SAVED_MODEL, SMALL, SPLIT, sha256, tar, under, write
from source.web import Web, flipped
from support.registry import PASSWORD, USER, Certificate, Registry, run

OCI = "application/vnd.oci.image"
CNCF = "application/vnd.cncf.model"
KIT = "application/vnd.kitops.modelkit"
PACKINGS = {"tar": bytes, "tar+gzip": gzip.compress, "tar+zstd": zstandard.compress}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture
def user(user, registry, tmp_path):
    write(tmp_path / "home", {".docker/config.json": registry.login()})
    user.env["MODELET_CA_FILE"] = str(registry.authority.crt)
    return user


@pytest.fixture
def push(registry, tmp_path):
    def push(files, *arguments, name=None):
        folder = write(tmp_path / secrets.token_hex(4), files)
        return registry.push(name or f"team/{folder.name}:v1", folder, *(arguments or files))

    return push


class Layout:
    """An OCI layout on disk, for the real programs to copy from."""

    def __init__(self, folder):
        self.folder = write(folder, {"oci-layout": '{"imageLayoutVersion": "1.0.0"}'})

    def blob(self, kind, content, **more):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        write(self.folder, {f"blobs/sha256/{sha256(content)}": content})
        return {"mediaType": kind, "digest": f"sha256:{sha256(content)}", "size": len(content), **more}

    def document(self, kind, **fields):
        kind = f"{OCI}.{kind}.v1+json"
        return self.blob(kind, {"schemaVersion": 2, "mediaType": kind, **fields})

    def image(self, *layers, architecture="amd64"):
        system = {"os": "linux", "architecture": architecture}
        rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(tar(layer))}" for layer in layers]}
        config = self.blob(f"{OCI}.config.v1+json", system | {"rootfs": rootfs})
        blobs = [self.blob(f"{OCI}.layer.v1.tar+gzip", gzip.compress(tar(layer))) for layer in layers]
        return self.document("manifest", config=config, layers=blobs) | {"platform": system}

    def copy(self, top, registry, *arguments):
        write(self.folder, {"index.json": json.dumps({"schemaVersion": 2, "manifests": [top]})})
        return registry.copy(f"oci:{self.folder}", f"team/{secrets.token_hex(4)}:v1", *arguments)


@pytest.fixture
def layout(tmp_path):
    return Layout(tmp_path / "layout")


def test_oras_files_of_which_only_the_needed_are_fetched(registry, push, pod):
    notes, check = secrets.token_bytes(100), models.check(4)
    uri = push(SPLIT | {"notes.txt": notes, "check.npz": check})
    served = pod.want(uri, registry.secret(), check={"path": "check.npz"}).served()
    assert (served["digest"], served["checkDigest"], pod.version()) == (sha256(SPLIT), sha256(check), 4)
    assert served["sourceVersion"] == registry.oras("resolve", uri.removeprefix("oci://"))
    assert (registry.downloads(check), registry.downloads(notes)) == (1, 0)


def test_oras_folders_and_archives(push, user):
    assert user.digest(push(under("export", SPLIT), "export")) == sha256(SPLIT)
    assert user.digest(push(under("m", SAVED_MODEL), "m"), loads=False) == sha256(SAVED_MODEL)
    assert user.digest(push({"m.tar.gz": gzip.compress(tar({"m.onnx": OTHER}))})) == sha256(OTHER)


def test_oras_files_with_an_image_s_config(push, user):
    uri = push(SPLIT | {"config": b"{}"}, *SPLIT, "--config", f"config:{OCI}.config.v1+json")
    assert user.digest(uri) == sha256(SPLIT)


def test_several_models_are_listed(push, user):
    uri = push({"a.onnx": SMALL, "b.onnx": OTHER})
    assert "2 models: a.onnx, b.onnx; choose" in user.refusal(uri)
    assert user.digest(uri, "--path", "b.onnx") == sha256(OTHER)


@pytest.mark.parametrize("packing", ["raw", *PACKINGS])
def test_modelpack(registry, layout, pod, packing):
    def layer(role, name, content):
        content = content if packing == "raw" else PACKINGS[packing](tar({name: content}))
        return layout.blob(
            f"{CNCF}.{role}.v1.{packing}", content, annotations={"org.cncf.model.filepath": name}
        )

    layers = [layer("weight", f"onnx/{name}", content) for name, content in SPLIT.items()]
    layers += [layer("dataset", "check.npz", models.check(4)), layer("doc", "README.md", b"hello")]
    config = layout.blob(f"{CNCF}.config.v1+json", {"config": {"format": "onnx"}})
    top = layout.document("manifest", artifactType=f"{CNCF}.manifest.v1+json", config=config, layers=layers)
    pod.want(layout.copy(top, registry), registry.secret(), check={"path": "check.npz"})
    assert pod.served()["digest"] == sha256(SPLIT)
    assert registry.downloads(layers[-1]["digest"]) == 0


def test_kitops(registry, layout, user):
    data = tar({"data/sample.onnx": OTHER})
    layers = [
        layout.blob(f"{KIT}.model.v1.tar", tar({"model.onnx": SPLIT["model.onnx"]})),
        layout.blob(
            f"{KIT}.modelpart.v1.tar+gzip", gzip.compress(tar({"weights.bin": SPLIT["weights.bin"]}))
        ),
        layout.blob(f"{KIT}.dataset.v1.tar", data),
    ]
    config = layout.blob(f"{KIT}.config.v1+json", {"manifestVersion": "1.0", "model": {"path": "model.onnx"}})
    assert user.digest(
        layout.copy(layout.document("manifest", config=config, layers=layers), registry)
    ) == sha256(SPLIT)
    assert registry.downloads(data) == 0


@pytest.mark.parametrize("options", [[], ["--format=v2s2"], ["--dest-compress-format=zstd"]], ids=str)
def test_a_modelcar_image_with_whiteouts(registry, layout, user, options):
    system = {"bin/sh": "/bin/busybox", "usr/share/demo.onnx": SMALL, "salt": secrets.token_bytes(8)}
    older = {"models/old.onnx": OTHER, "models/1/older.onnx": OTHER, "salt": secrets.token_bytes(8)}
    newer = {"models/.wh.old.onnx": b"", **under("models/1", SPLIT), "models/1/.wh..wh..opq": b""}
    assert user.digest(layout.copy(layout.image(system, older, newer), registry, *options)) == sha256(SPLIT)


@pytest.mark.parametrize("options", [[], ["--format=v2s2"]], ids=str)
def test_an_index_gives_this_machine_s_image(registry, layout, user, options):
    own = "amd64" if platform.machine() == "x86_64" else "arm64"
    images = [
        layout.image({"models/m.onnx": OTHER}, architecture="s390x"),
        layout.image({"model.onnx": SMALL}, architecture=own),
    ]
    uri = layout.copy(layout.document("index", manifests=images), registry, "--all", *options)
    assert user.digest(uri) == sha256(SMALL)


def test_what_is_not_served_says_why(registry, layout, user):
    def artifact(config, title):
        layer = layout.blob(
            "application/octet-stream", SMALL, annotations={"org.opencontainers.image.title": title}
        )
        return layout.copy(
            layout.document("manifest", config=layout.blob(config, {}), layers=[layer]), registry
        )

    assert "unsupported format" in user.refusal(
        artifact("application/vnd.docker.ai.model.config.v0.1+json", "m")
    )
    assert "leads outside" in user.refusal(artifact("application/vnd.oci.empty.v1+json", "../../m.onnx"))
    assert "404 Not Found; check the repository" in user.refusal(f"oci://{registry.address}/nothing:v1")


def test_a_pinned_manifest_outlives_a_move_of_its_tag(registry, push, new_pod, user):
    uri = push({"m.onnx": SMALL}, name="moving:v1")
    first = new_pod().want(uri, registry.secret()).served()
    assert user.digest(uri) == sha256(SMALL)
    push({"m.onnx": OTHER}, name="moving:v1")
    pins = {"sha256": first["digest"], "sourceVersion": first["sourceVersion"]}
    assert new_pod().want(uri, registry.secret(), **pins).served() == first
    assert [user.digest(uri), user.digest(f"{uri}@{first['sourceVersion']}")] == [
        sha256(OTHER),
        sha256(SMALL),
    ]


def test_a_byte_flipped_in_the_registry_is_caught_until_it_is_mended(registry, push, pod):
    content = models.adder(50, ballast=1000)
    uri = push({"m.onnx": content})
    registry.blob_file(content).write_bytes(flipped(content, 500))
    assert pod.want(uri, registry.secret()).failure().startswith("DigestMismatch")
    registry.blob_file(content).write_bytes(content)
    assert pod.served()["digest"] == sha256(content)


def test_logins(registry, push, pod):
    uri, trust = push({"m.onnx": SMALL}), {"ca.crt": registry.authority.crt.read_text()}
    assert "ca.crt" in pod.want(uri, {".dockerconfigjson": registry.login()}).failure()
    assert "hold no login for" in pod.want(uri, trust).failure()
    assert (
        "check the login" in pod.want(uri, trust | {".dockerconfigjson": registry.login("hunter2")}).failure()
    )
    assert (
        "not valid at line" in pod.want(uri, trust | {".dockerconfigjson": '{"auths": "hunter2"}'}).failure()
    )
    pod.want(uri, trust | {"username": USER, "password": PASSWORD}).served()
    assert "hunter2" not in pod.all_that_it_shows() and PASSWORD not in pod.all_that_it_shows()


def test_a_credential_helper_is_run_for_a_user_and_never_for_a_secret(registry, push, user, pod, tmp_path):
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper = (
        write(tmp_path, {"bin/docker-credential-test": f"#!/bin/sh\ncat >/dev/null\necho '{answer}'\n"})
        / "bin"
    )
    (helper / "docker-credential-test").chmod(0o755)
    user.env["PATH"] = pod.env["PATH"] = f"{helper}:{user.env['PATH']}"
    uri, config = push({"m.onnx": SMALL}), '{"credsStore": "test"}'
    assert user.digest(uri, DOCKER_CONFIG=write(tmp_path / "docker", {"config.json": config})) == sha256(
        SMALL
    )
    assert "hold no login" in pod.want(uri, registry.secret() | {".dockerconfigjson": config}).failure()


def signed_token(signer):
    def encode(part):
        return base64.urlsafe_b64encode(
            part if isinstance(part, bytes) else json.dumps(part).encode()
        ).rstrip(b"=")

    certificate = "".join(signer.crt.read_text().splitlines()[1:-1])
    access = [{"type": "repository", "name": "m", "actions": ["pull", "push"]}]
    claims = {"iss": "test", "aud": "registry", "exp": int(time.time()) + 3600, "access": access}
    text = encode({"alg": "RS256", "x5c": [certificate]}) + b"." + encode(claims)
    return (text + b"." + encode(run("openssl", "dgst", "-sha256", "-sign", signer.key, input=text))).decode()


def test_a_token_service_and_plain_http(web, pod, tmp_path):
    signer = Certificate(tmp_path / "signer", key="rsa:2048")
    realm = web.put("token", json.dumps({"token": signed_token(signer)}).encode())
    web.authorization = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    auth = {
        "token": {"realm": realm, "service": "registry", "issuer": "test", "rootcertbundle": str(signer.crt)}
    }
    with Registry(tmp_path, plain=True, auth=auth) as registry:
        uri = registry.push("m:v1", write(tmp_path / "files", {"m.onnx": SMALL}), "m.onnx")
        assert pod.want(uri).failure().startswith("AccessDenied")
        assert pod.want(uri, registry.secret()).served()["digest"] == sha256(SMALL)
        assert web.requests[-1].target == "/token?scope=repository%3Am%3Apull&service=registry"

        # Under another name, and through a proxy, the same registry is not on loopback.
        with Web() as proxy:
            proxy.tunnel = registry
            secret = {"HTTPS_PROXY": proxy.origin, "HTTP_PROXY": proxy.origin}
            assert "set plainHttp" in pod.want("oci://registry.test/m:v1", secret).failure()
            assert {request.method for request in proxy.requests} == {"CONNECT"}
            assert "404" in pod.want("oci://registry.test/m:v1", secret, plainHttp=True).failure()
            assert proxy.requests[-1].target == "http://registry.test/v2/m/manifests/v1"


def test_a_task_s_files_come_from_their_layers(user, push):
    needed = {"model.onnx": SMALL, "config.json": b"{}", "preprocessor_config.json": b"{}"}
    reference = push(needed | {"README.md": b"unread"})
    assert user.digest(reference, "--task=image", loads=False) == sha256(needed)
