"""s3:// against SeaweedFS, and az:// against Microsoft's Azurite.

No emulator at hand speaks the XML API of Google's store, so gs:// is tried on SeaweedFS, whose
unsigned S3 is the same protocol, and its credentials on a server that records them.
"""

import base64
import json
import subprocess
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import boto3
import botocore.config
import pytest
from azure.storage.blob import BlobServiceClient, generate_container_sas

from lab import models
from source.samples import LARGE, OTHER, SAVED_MODEL, SMALL, SPLIT, sha256, tar, under, write
from source.web import Fault
from support.programs import program
from support.registry import Certificate, free_port, wait_for_port

KEYS = {"AWS_ACCESS_KEY_ID": "ann", "AWS_SECRET_ACCESS_KEY": "correct-horse"}
ACCOUNT_KEY = base64.b64encode(b"correct-horse").decode()
DESCRIBED = {"onnx/model.onnx": SMALL, "config.json": b"{}", "preprocessor_config.json": b"{}"}
OBJECTS = {
    "a model+1.onnx": SMALL,
    "packed/m.tar": tar(SPLIT),
    "split-2/m.onnx": OTHER,
    **under("split", SPLIT | {"check.npz": models.check(4)}),
    **under("saved/1", SAVED_MODEL),
    **under("described", DESCRIBED | {"README.md": b"unread"}),
}
LAST_MODIFIED = {"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}


@contextmanager
def running(folder, port, *command, **options):
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, **options) as process,
    ):
        try:
            wait_for_port("127.0.0.1", port, process)
            yield
        finally:
            process.kill()


@pytest.fixture(scope="module")
def s3(tmp_path_factory, authority):
    """A client. The bucket `private` needs KEYS, and anyone may read `public`."""
    folder = tmp_path_factory.mktemp("s3")
    login = dict(zip(["accessKey", "secretKey"], KEYS.values(), strict=True))
    identities = [
        {"name": "ann", "credentials": [login], "actions": ["Admin", "Read", "List", "Write"]},
        {"name": "anonymous", "actions": ["Read:public", "List:public"]},
    ]
    write(folder, {"s3.json": json.dumps({"identities": identities})})
    own = Certificate(folder / "s3", "IP:127.0.0.1", authority)
    parts = ["master", "volume", "filer", "s3"]
    flags = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    flags |= {"ip": "127.0.0.1", "dir": folder, "master.telemetry": "false", "master.peers": "none"}
    flags |= {
        "master.volumeSizeLimitMB": 16,
        "volume.max": 100,
        "volume.minFreeSpace": 0,
        "s3.port.iceberg": 0,
    }
    flags |= {"s3.config": folder / "s3.json", "s3.cert.file": own.crt, "s3.key.file": own.key}
    flags |= {f"{part}.localSocket": folder / f"{part}.sock" for part in ("filer", "s3")}
    command = [program("weed"), "server", "-s3", *(f"-{flag}={value}" for flag, value in flags.items())]
    with running(folder, flags["s3.port"], *command, cwd=folder):
        client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=f"https://127.0.0.1:{flags['s3.port']}",
            verify=str(authority.crt),
            config=botocore.config.Config(proxies={}, signature_version="s3v4", retries={"max_attempts": 8}),
            **{key.lower(): value for key, value in KEYS.items()},
        )
        for bucket in "private", "public":
            client.create_bucket(Bucket=bucket)
            for key, content in (OBJECTS | {"saved/1/variables/": b""}).items():
                client.put_object(Bucket=bucket, Key=key, Body=content)
        yield client
    for part in parts:
        Path(f"/tmp/seaweedfs-{part}-grpc-{flags[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


@pytest.fixture(scope="module")
def azure(tmp_path_factory):
    """A connection string for the containers `private` and `public`."""
    folder, port = tmp_path_factory.mktemp("azure"), free_port()
    command = ["env", f"AZURITE_ACCOUNTS=team:{ACCOUNT_KEY}", program("azurite-blob"), f"--blobPort={port}"]
    options = ["--blobHost=127.0.0.1", "--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck"]
    with running(folder, port, *command, *options, cwd=folder):
        connection = f"AccountName=team;AccountKey={ACCOUNT_KEY};BlobEndpoint=http://127.0.0.1:{port}/team;"
        service = BlobServiceClient.from_connection_string(connection, use_env_settings=False)
        for name, access in ("private", None), ("public", "container"):
            container = service.create_container(name, public_access=access)
            for key, content in OBJECTS.items():
                container.upload_blob(key, content)
        yield connection


@pytest.fixture(params=["s3", "gs", "az"])
def bucket(request, authority):
    """A bucket's address, and the variables or keys that open it."""
    if request.param == "az":
        return "az://private", {"AZURE_STORAGE_CONNECTION_STRING": request.getfixturevalue("azure")}
    endpoint = request.getfixturevalue("s3").meta.endpoint_url
    trust = {"MODELET_CA_FILE": str(authority.crt), "ca.crt": authority.crt.read_text()}
    if request.param == "gs":
        return "gs://public", trust | {"STORAGE_EMULATOR_HOST": endpoint}
    return "s3://private", trust | KEYS | {"AWS_ENDPOINT_URL": endpoint}


def test_a_task_s_files_are_found_above_the_address(bucket, user):
    root, keys = bucket
    for place in "described", "described/onnx", "described/onnx/model.onnx":
        assert user.digest(f"{root}/{place}", "--task=image", loads=False, **keys) == sha256(DESCRIBED), place


def test_files_and_folders(bucket, user):
    root, keys = bucket
    user.env |= keys
    assert user.digest(f"{root}/a model+1.onnx") == sha256(SMALL)
    for place in "split", "split/", "split/model.onnx", "packed", "packed/m.tar":
        assert user.digest(f"{root}/{place}") == sha256(SPLIT), place
    assert user.digest(f"{root}/saved", loads=False) == sha256(SAVED_MODEL)
    listed = "5 models: a model+1.onnx, described/onnx/model.onnx, saved/1, split-2/m.onnx, split/model.onnx"
    assert listed in user.refusal(root)
    assert "no such object or folder" in user.refusal(f"{root}/spl")


def test_a_secret_opens_a_bucket(bucket, pod):
    root, keys = bucket
    pod.want(f"{root}/split", keys, check={"path": "check.npz"})
    assert (pod.served()["digest"], pod.version()) == (sha256(SPLIT), 4)


def test_s3_keys_signed_urls_and_changes(s3, authority, user, pod):
    secret = {"AWS_ENDPOINT_URL": s3.meta.endpoint_url, "ca.crt": authority.crt.read_text()}
    wrong = secret | KEYS | {"AWS_SECRET_ACCESS_KEY": "hunter2"}
    assert pod.want("s3://private/split", secret).failure().startswith("AccessDenied")
    assert "SignatureDoesNotMatch" in pod.want("s3://private/split", wrong).failure()
    assert pod.want("s3://public/split", secret).served()["digest"] == sha256(SPLIT)
    assert "hunter2" not in pod.all_that_it_shows()

    s3.create_bucket(Bucket="moving")
    for content in SMALL, OTHER:
        s3.put_object(Bucket="moving", Key="m.onnx", Body=content)
        signed = s3.generate_presigned_url("get_object", {"Bucket": "moving", "Key": "m.onnx"})
        for uri in "s3://moving", "s3://moving/m.onnx", signed:
            digest = user.digest(
                uri, **KEYS, AWS_ENDPOINT_URL=s3.meta.endpoint_url, AWS_CA_BUNDLE=authority.crt
            )
            assert digest == sha256(content)


def test_azure_keys_and_sas_tokens(azure, pod):
    endpoint = azure.split("BlobEndpoint=")[1].rstrip(";")
    account = {"AZURE_STORAGE_ACCOUNT_NAME": "team", "AZURE_STORAGE_ENDPOINT": endpoint}
    expiry = datetime.now(UTC) + timedelta(hours=1)
    sas = generate_container_sas("team", "private", account_key=ACCOUNT_KEY, permission="rl", expiry=expiry)
    assert pod.want("az://private/split", account).failure().startswith("AccessDenied")
    wrong = account | {"AZURE_STORAGE_SAS_TOKEN": sas.replace("sig=", "sig=hunter2")}
    assert pod.want("az://private/split", wrong).failure().startswith("AccessDenied")
    for uri, secret, content in [
        ("az://private/split", {"AZURE_STORAGE_SAS_TOKEN": f"?{sas}"}, SPLIT),
        ("az://private/split-2", {"AZURE_STORAGE_ACCOUNT_KEY": ACCOUNT_KEY}, OTHER),
        ("az://public/packed", {}, SPLIT),
    ]:
        assert pod.want(uri, account | secret).served()["digest"] == sha256(content)
    assert "hunter2" not in pod.all_that_it_shows()


def test_azure_s_sas_connection_string_names_no_account(azure, user):
    endpoint = azure.split("BlobEndpoint=")[1].rstrip(";")
    expiry = datetime.now(UTC) + timedelta(hours=1)
    sas = generate_container_sas("team", "private", account_key=ACCOUNT_KEY, permission="rl", expiry=expiry)
    as_the_portal_writes = f"BlobEndpoint={endpoint}/;QueueEndpoint={endpoint}/;SharedAccessSignature={sas}"
    for connection in as_the_portal_writes, f"sharedaccesssignature={sas}; blobendpoint={endpoint};":
        assert user.digest("az://private/split", AZURE_STORAGE_CONNECTION_STRING=connection) == sha256(SPLIT)
    with_a_key = f"BlobEndpoint={endpoint};AccountKey={ACCOUNT_KEY}"
    assert "AccountName" in user.refusal("az://private/split", AZURE_STORAGE_CONNECTION_STRING=with_a_key)


def put_object(web, name, content):
    web.put(name, content)
    web.headers[name] = LAST_MODIFIED


def test_google_s_keys_become_a_bearer_token(web, pod, tmp_path):
    put_object(web, "bucket/m.onnx", SMALL)
    private_key = Certificate(tmp_path / "account", key="rsa:2048").key.read_text()
    account = {"private_key": private_key, "private_key_id": "1", "client_email": "ann@project.test"}
    secret = {"STORAGE_EMULATOR_HOST": web.origin}
    pod.want(
        "gs://bucket/m.onnx", secret | {"gcloud-application-credentials.json": json.dumps(account)}
    ).served()
    claims = web.requests[-1].headers["Authorization"].split(".")[1]
    assert json.loads(base64.urlsafe_b64decode(claims + "=="))["iss"] == "ann@project.test"
    pod.want("gs://bucket/m.onnx", secret | {"GOOGLE_OAUTH_ACCESS_TOKEN": "abc"}).served()
    assert web.requests[-1].headers["Authorization"] == "Bearer abc"


def test_an_object_resumes_through_a_proxy_with_the_bucket_in_the_host_name(web, user):
    put_object(web, "m.onnx", LARGE)
    web.faults.extend([Fault(after=1_000_000)] * 2)
    settings = {"AWS_ENDPOINT_URL": "http://store.test", "S3_USER_VIRTUAL_BUCKET": "True"}
    assert user.digest("s3://bucket/m.onnx", **KEYS, **settings, HTTP_PROXY=web.origin) == sha256(LARGE)
    assert {request.target for request in web.requests} == {"http://bucket.store.test/m.onnx"}
    assert web.sent == len(LARGE)


def test_an_identity_service_is_asked_only_on_opt_in(web, pod, tmp_path):
    """The service is this test's own, named as EKS Pod Identity names Amazon's."""
    put_object(web, "bucket/m.onnx", SMALL)
    lent = {"AccessKeyId": "LENT", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
    pod.env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = web.put("identity", json.dumps(lent).encode())
    pod.env["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = str(write(tmp_path, {"token": "abc"}) / "token")
    secret = {"AWS_ENDPOINT_URL": web.origin}
    pod.want("s3://bucket/m.onnx", secret).served()
    seen = {(request.target, request.headers["Authorization"]) for request in web.requests}
    assert seen == {("/bucket/m.onnx", None)}
    pod.want("s3://bucket/m.onnx", secret, workloadIdentity=True).served()
    assert "Credential=LENT/" in web.requests[-1].headers["Authorization"]
