"""What hosted stores do beyond their protocols: logins by identity, limits, regions and encodings.

Every host here is a stand-in, and so is every identity service.
"""

import base64
import gzip
import json
import time
from contextlib import ExitStack

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from lab import eventually
from source.samples import LARGE, OTHER, SMALL, SPLIT, sha256, under, write
from source.stand_ins import StandIns

ECR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
GAR = "europe-docker.pkg.dev"
ACR = "team.azurecr.io"
DOCKER_HUB = "registry-1.docker.io"
LAST_MODIFIED = {"Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}


@pytest.fixture
def stand_ins(tmp_path, authority):
    with ExitStack() as stack:
        yield lambda hosts: stack.enter_context(StandIns(tmp_path, authority, hosts))


def document(**fields):
    return 200, {}, json.dumps(fields).encode()


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


class Artifact:
    """A registry's one repository, open to anyone."""

    def __init__(self, content=SMALL):
        self.content = content

    def __call__(self, call):
        if "/blobs/" in call.path:
            return 200, {}, self.content
        layer = {"digest": f"sha256:{sha256(self.content)}", "size": len(self.content)}
        layer["annotations"] = {"org.opencontainers.image.title": "m.onnx"}
        manifest = json.dumps({"layers": [layer]}).encode()
        return 200, {"Docker-Content-Digest": f"sha256:{sha256(manifest)}"}, manifest


class Logins:
    """Each is good for one request, so that a fetch has to renew its login."""

    def __init__(self):
        self.issued, self.unused = 0, set()

    def issue(self) -> str:
        self.issued += 1
        self.unused.add(login := f"hunter{self.issued}")
        return login

    def spend(self, user, authorization) -> bool:
        valid = {login for login in self.unused if basic(user, login) == authorization}
        self.unused -= valid
        return bool(valid)


def with_token_service(host, user, logins):
    """A registry as Google and Azure run it: a login buys a token."""
    tokens = []

    def answer(call):
        if call.path == "/token":
            if not logins.spend(user, call.headers["Authorization"]):
                return 401, {}, b""
            tokens.append("Bearer granted")
            return document(token="granted")
        if tokens and call.headers["Authorization"] == tokens.pop():
            return Artifact()(call)
        return 401, {"WWW-Authenticate": f'Bearer realm="https://{host}/token",service="{host}"'}, b""

    return answer


def is_signed_as_botocore_would(call, keys, service, region):
    signed = call.headers["Authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    headers = {name: call.headers[name] for name in signed}
    request = AWSRequest(call.method, f"https://{call.host}{call.path}", headers, call.body, call.query)
    request.context["timestamp"] = call.headers["X-Amz-Date"]
    signer = SigV4Auth(keys, service, region)
    signature = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    return call.headers["Authorization"].endswith(f"Signature={signature}")


def amazon(folder, logins, by_role=False):
    keys, token = Credentials("LENT", "hunter0", "session"), write(folder, {"token": "pod"}) / "token"
    lent = {"AccessKeyId": "LENT", "SecretAccessKey": "hunter0", "Expiration": "2999-01-01T00:00:00Z"}

    def agent(call):
        return document(**lent, Token="session") if call.headers["Authorization"] == "pod" else (401, {}, b"")

    def sts(call):
        if (call.query | call.form).get("WebIdentityToken") != "pod":
            return 403, {}, b""
        xml = "".join(
            f"<{key}>{value}</{key}>" for key, value in (lent | {"SessionToken": "session"}).items()
        )
        for tag in "Credentials", "AssumeRoleWithWebIdentityResult", "AssumeRoleWithWebIdentityResponse":
            xml = f"<{tag}>{xml}</{tag}>"
        return 200, {}, xml.encode()

    def api(call):
        is_asked = (
            call.headers["X-Amz-Target"] == "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken"
        )
        if not is_asked or not is_signed_as_botocore_would(call, keys, "ecr", "eu-west-1"):
            return 400, {}, b""
        return document(authorizationData=[{"authorizationToken": basic("AWS", logins.issue()).split()[1]}])

    def registry(call):
        if call.headers["Authorization"] is None:
            return 401, {"WWW-Authenticate": f'Basic realm="https://{ECR}/",service="ecr.amazonaws.com"'}, b""
        return Artifact()(call) if logins.spend("AWS", call.headers["Authorization"]) else (403, {}, b"")

    hosts = {ECR: registry, "api.ecr.eu-west-1.amazonaws.com": api}
    env = {"AWS_METADATA_ENDPOINT": "http://identity.test"}
    if by_role:
        env |= {"AWS_WEB_IDENTITY_TOKEN_FILE": token, "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/pull"}
        return hosts | {"sts.eu-west-1.amazonaws.com": sts}, env
    env["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = "http://identity.test/v1/credentials"
    return hosts | {"identity.test": agent}, env | {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": token}


def amazon_by_role(folder, logins):
    return amazon(folder, logins, by_role=True)


def google(_, logins):
    def metadata(call):
        is_asked = call.headers["Metadata-Flavor"] == "Google" and call.path.endswith("/default/token")
        return document(access_token=logins.issue(), expires_in=3600) if is_asked else (404, {}, b"")

    hosts = {GAR: with_token_service(GAR, "oauth2accesstoken", logins), "identity.test": metadata}
    return hosts, {"GCE_METADATA_HOST": "identity.test", "GCE_METADATA_IP": "identity.test"}


def azure(folder, logins):
    registry = with_token_service(ACR, "00000000-0000-0000-0000-000000000000", logins)
    asked = {"client_id": "app", "client_assertion": "pod", "grant_type": "client_credentials"}
    asked["scope"] = "https://containerregistry.azure.net/.default"

    def entra(call):
        is_asked = call.path == "/tenant/oauth2/v2.0/token" and asked.items() <= call.form.items()
        return document(access_token="hunter0") if is_asked else (400, {}, b"")

    def with_exchange(call):
        if call.path != "/oauth2/exchange":
            return registry(call)
        exchanged = {"grant_type": "access_token", "service": ACR, "access_token": "hunter0"}
        return (
            document(refresh_token=logins.issue())
            if exchanged.items() <= call.form.items()
            else (401, {}, b"")
        )

    env = {
        "AZURE_CLIENT_ID": "app",
        "AZURE_TENANT_ID": "tenant",
        "AZURE_AUTHORITY_HOST": "https://identity.test/",
    }
    env["AZURE_FEDERATED_TOKEN_FILE"] = write(folder, {"token": "pod"}) / "token"
    return {ACR: with_exchange, "identity.test": entra}, env


@pytest.mark.parametrize("cloud", [amazon, amazon_by_role, google, azure], ids=lambda cloud: cloud.__name__)
def test_a_pod_s_identity_buys_a_login_and_renews_it(cloud, stand_ins, pod, tmp_path):
    logins = Logins()
    hosts, env = cloud(tmp_path, logins)
    served, registry = stand_ins(hosts), next(iter(hosts))
    pod.env |= env | {"HOME": tmp_path}
    uri = f"oci://{registry}/team/m:v1"

    assert "hold no login" in pod.want(uri, served.secret).failure()
    assert {call.host for call in served.calls} == {registry}, "the identity is used only on opt-in"
    assert "remove plainHttp" in pod.want(uri, served.secret, workloadIdentity=True, plainHttp=True).failure()
    assert pod.want(uri, served.secret, workloadIdentity=True).served()["digest"] == sha256(SMALL)
    assert logins.issued == 2, "one for the manifest, and another for the blob"

    hosts[list(hosts)[-1]] = lambda _: (400, {}, b"hunter0")
    failure = pod.want(uri, served.secret, workloadIdentity=True).failure()
    assert failure.startswith("AccessDenied") and "workloadIdentity got no login" in failure
    assert "hunter" not in pod.all_that_it_shows()


def test_retries_cost_no_pulls_until_the_tag_moves(stand_ins, pod):
    artifact = Artifact()
    hub = stand_ins({DOCKER_HUB: artifact})

    def manifests():
        return [call.method for call in hub.calls if "/manifests/" in call.path]

    assert pod.want("oci://docker.io/team/m:v1", hub.secret, path="wrong.onnx").failure()
    eventually(lambda: len(manifests()) >= 3, "two retries")
    assert manifests().count("GET") == 1
    assert pod.want("oci://docker.io/team/m:v1", hub.secret).served()["digest"] == sha256(SMALL)
    artifact.content = OTHER
    assert pod.want("oci://docker.io/team/m:v1", hub.secret).served()["digest"] == sha256(OTHER)
    assert manifests().count("GET") == 2


@pytest.mark.parametrize(
    ("uri", "host", "headers"),
    [
        ("hf://team/m", "huggingface.co", {"RateLimit": '"api";r=0;t=600'}),
        ("oci://docker.io/team/m:v1", DOCKER_HUB, {"Retry-After": "600"}),
        ("s3://bucket/m.onnx", "s3.us-east-1.amazonaws.com", {"Retry-After": "600"}),
    ],
)
def test_a_server_that_asks_for_a_wait_is_left_alone(uri, host, headers, stand_ins, pod):
    store = stand_ins({host: lambda _: (429, headers, b"")})
    failure = pod.want(uri, store.secret).failure()
    assert failure.startswith("SourceUnavailable") and "a wait of 10m" in failure
    eventually(lambda: pod.server.metric("model_load_failures_total") >= 2, "a retry")
    assert len(store.calls) == 1
    assert pod.want(uri, store.secret).failure()
    assert len(store.calls) == 2, "another Secret may have another limit"


def test_a_short_wait_is_sat_out(stand_ins, user):
    times = []

    def answer(_):
        times.append(time.monotonic())
        return (503, {"Retry-After": "2"}, b"") if len(times) == 1 else (200, {}, SMALL)

    store = stand_ins({"models.test": answer})
    assert user.digest("https://models.test/m.onnx", **store.env) == sha256(SMALL)
    assert len(times) == 2 and times[1] - times[0] >= 2


def bucket_of(objects, send=lambda _, content: (200, {}, content)):
    """The XML protocol that S3 and Google share."""

    def answer(call):
        if "list-type" in call.query:
            entry = "<Contents><Key>{}</Key><Size>{}</Size><LastModified>{}</LastModified></Contents>"
            entries = "".join(
                entry.format(key, len(data), "2026-01-01T00:00:00Z") for key, data in objects.items()
            )
            return 200, {}, f"<ListBucketResult>{entries}</ListBucketResult>".encode()
        key = call.path.removeprefix("/bucket/").replace("%2F", "/").replace("%2E", ".")
        if key not in objects:
            return 404, {}, b""
        status, headers, content = send(call, objects[key])
        return status, {"ETag": '"1"', **LAST_MODIFIED, **headers}, content

    return answer


@pytest.mark.parametrize(
    "refusal",
    [
        (301, {"x-amz-bucket-region": "eu-west-1"}, b""),
        (400, {}, b"<Error><Code>AuthorizationHeaderMalformed</Code><Region>eu-west-1</Region></Error>"),
    ],
    ids=["in a header", "in the body"],
)
def test_s3_is_followed_to_the_bucket_s_region(refusal, stand_ins, user):
    hosts = {"s3.us-east-1.amazonaws.com": lambda _: refusal}
    hosts["s3.eu-west-1.amazonaws.com"] = bucket_of(under("m", SPLIT))
    s3 = stand_ins(hosts)
    user.env |= s3.env | {"AWS_ACCESS_KEY_ID": "ann", "AWS_SECRET_ACCESS_KEY": "key"}
    for uri in "s3://bucket/m", "s3://bucket/m/model.onnx":
        assert user.digest(uri) == sha256(SPLIT)
        assert is_signed_as_botocore_would(s3.calls[-1], Credentials("ann", "key"), "s3", "eu-west-1")
    hosts["s3.eu-west-1.amazonaws.com"] = lambda _: (301, {"x-amz-bucket-region": "us-east-1"}, b"")
    assert "the bucket is in us-east-1" in user.refusal("s3://bucket/other")


def test_google_s_gzip_encoded_objects_arrive_as_they_were_uploaded(stand_ins, user):
    cuts = []

    def send(call, stored):
        about = {"x-goog-stored-content-encoding": "gzip", "x-goog-stored-content-length": len(stored)}
        if call.headers["Accept-Encoding"] != "gzip":
            return 200, about, gzip.decompress(stored)
        about["Content-Encoding"] = "gzip"
        if start := int((call.headers["Range"] or "0").removeprefix("bytes=").rstrip("-")):
            return (
                206,
                about | {"Content-Range": f"bytes {start}-{len(stored) - 1}/{len(stored)}"},
                stored[start:],
            )
        end = cuts.pop() if cuts and call.method == "GET" else None
        return 200, about | {"Content-Length": len(stored)}, stored[:end]

    objects = {key: gzip.compress(content) for key, content in under("m", SPLIT).items()}
    store = stand_ins({"storage.googleapis.com": bucket_of(objects, send)})
    user.env |= store.env
    for uri in "gs://bucket/m", "gs://bucket/m/model.onnx":
        assert user.digest(uri) == sha256(SPLIT)

    objects["large.onnx"] = gzip.compress(LARGE)
    cuts.append(100)
    assert user.digest("gs://bucket/large.onnx") == sha256(LARGE)
    assert store.calls[-1].headers["Range"] == "bytes=100-"
    objects["cut.onnx"] = gzip.compress(SMALL)[:-9]
    assert "cannot be unpacked" in user.refusal("gs://bucket/cut.onnx")


def test_no_proxy_may_name_a_port(web, stand_ins, user):
    """0.0.0.0 leads to this test's own server, and unlike loopback it goes through a proxy."""
    host = f"0.0.0.0:{web.port}"
    web.put("m.onnx", SMALL)
    proxy = stand_ins({host: lambda _: (200, {}, OTHER)})
    for no_proxy, content in (f"*.corp.example, {host}", SMALL), ("0.0.0.0:1", OTHER):
        assert user.digest(f"http://{host}/m.onnx", **proxy.env, NO_PROXY=no_proxy) == sha256(content)


@pytest.mark.parametrize("is_model_linked", [True, False])
def test_the_hub_s_local_cache_is_read_through_its_links(is_model_linked, user, tmp_path):
    write(tmp_path / "blobs", {sha256(content): content for content in SPLIT.values()})
    snapshot = tmp_path / "snapshots/main"
    snapshot.mkdir(parents=True)
    for name, content in SPLIT.items():
        (snapshot / name).symlink_to(f"../../blobs/{sha256(content)}")
    if is_model_linked:
        assert user.digest(snapshot) == user.digest(snapshot / "model.onnx") == sha256(SPLIT)
    else:
        (snapshot / "model.onnx").unlink()
        write(snapshot, {"model.onnx": SPLIT["model.onnx"]})
        assert "outside the model's folder" in user.refusal(snapshot)
