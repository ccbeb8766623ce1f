"""https:// and http://: credentials, CAs, proxies, redirects, and what must stay secret."""

import base64
import json

import pytest

from lab import models
from source.samples import OTHER, SMALL, SPLIT, sha256, under, write
from source.web import Fault, Web
from support.registry import Certificate
from support.serving import Server

BASIC = "Basic " + base64.b64encode(b"ann:p@ss/word").decode()


def test_a_model_brings_the_files_beside_it_that_it_needs(web, pod):
    web.files = under("team a", SPLIT | {"check.npz": models.check(4)})
    pod.want(web.url("team%20a/model.onnx?sig=1"), check={"path": "check.npz"})
    assert (pod.served()["digest"], pod.version()) == (sha256(SPLIT), 4)
    assert pod.served()["checkDigest"] == sha256(web.files["team a/check.npz"])
    assert [request.target.endswith("?sig=1") for request in web.gets()] == [True] * 3


@pytest.mark.parametrize(
    ("secret", "header"),
    [({"token": "\ufeffabc\r\n"}, "Bearer abc"), ({"username": "ann", "password": "p@ss/word\n"}, BASIC)],
)
def test_a_secret_holds_a_login_and_a_private_ca(secure_web, authority, pod, secret, header):
    secure_web.authorization = header
    url = secure_web.put("m.onnx", SMALL)
    trust = {"ca.crt": "\ufeff" + authority.crt.read_text().replace("\n", "\r\n")}
    assert "ca.crt" in pod.want(url, secret).failure()
    assert pod.want(url, trust).failure().startswith("AccessDenied")
    assert pod.want(url, secret | trust).served()["digest"] == sha256(SMALL)


def test_a_mended_secret_needs_no_restart(web, pod):
    web.authorization = "Bearer new"
    assert "401" in pod.want(web.put("m.onnx", SMALL), {"token": "old"}).failure()
    write(pod.folder / "secrets" / pod.revision, {"token": "new"})
    assert pod.served()["digest"] == sha256(SMALL)


def token_for(web) -> dict[str, str]:
    return {"MODELET_HTTP_TOKEN": "abc", "MODELET_HTTP_HOST": f"127.0.0.1:{web.port}"}


def test_a_login_on_the_command_line(web, user):
    web.authorization = BASIC
    assert user.digest(web.put("a.onnx", SMALL).replace("//", "//ann:p%40ss%2Fword@")) == sha256(SMALL)
    web.authorization = "Bearer abc"
    assert user.digest(web.put("b.onnx", OTHER), **token_for(web)) == sha256(OTHER)


def test_a_self_signed_certificate_is_trusted_only_when_named_and_for_its_own_host(user, authority, tmp_path):
    own = Certificate(tmp_path / "own", "IP:127.0.0.1")
    with Web(own) as web:
        url = web.put("m.onnx", SMALL)
        assert "MODELET_CA_FILE" in user.refusal(url, MODELET_CA_FILE=authority.crt)
        assert "not valid for name" in user.refusal(
            url.replace("127.0.0.1", "localhost"), MODELET_CA_FILE=own.crt
        )
        assert web.requests == []
        assert user.digest(url, MODELET_CA_FILE=own.crt) == sha256(SMALL)


def test_plain_http_needs_no_ca_roots(web, user, tmp_path):
    nothing = write(tmp_path, {"empty": b""}) / "empty"
    assert user.digest(web.put("m.onnx", SMALL), SSL_CERT_FILE=nothing) == sha256(SMALL)


def test_a_proxy_carries_http_and_https(web, secure_web, authority, pod):
    web.put("plain.onnx", SMALL)
    secure_web.put("secure.onnx", OTHER)
    web.tunnel = secure_web
    proxy = web.origin.replace("//", "//ann:p%40ss%2Fword@")
    secret = {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "ca.crt": authority.crt.read_text()}
    assert pod.want("http://models.test/plain.onnx", secret).served()["digest"] == sha256(SMALL)
    assert pod.want("https://models.test/secure.onnx", secret).served()["digest"] == sha256(OTHER)
    seen = [(request.target, request.headers["Proxy-Authorization"]) for request in web.requests]
    assert seen == [("http://models.test/plain.onnx", BASIC), ("models.test:443", BASIC)]


def test_credentials_follow_a_redirect_only_on_their_own_host(web, user):
    with Web() as elsewhere:
        web.authorization = "Bearer abc"
        web.redirects = {"m.onnx": "/moved", "moved": elsewhere.put("blob", SMALL)}
        assert user.digest(web.url("m.onnx?sig=1"), **token_for(web)) == sha256(SMALL)
        [request] = elsewhere.requests
        assert (request.target, request.headers["Authorization"]) == ("/blob", None)
        assert request.headers["Referer"] is None


def test_a_check_on_another_host_is_not_sent_the_model_s_login(web, pod):
    web.authorization = "Bearer abc"
    url = web.put("m.onnx", SMALL)
    pod.want(url, {"token": "abc"}, check={"uri": web.put("check.npz", models.check(1))}).served()
    with Web() as elsewhere:
        pod.want(url, {"token": "abc"}, check={"uri": elsewhere.put("check.npz", models.check(1))}).served()
        assert [request.headers["Authorization"] for request in elsewhere.requests] == [None]


def test_nor_is_it_sent_the_token_of_the_command_line(web, user, tmp_path):
    web.authorization = "Bearer abc"
    with Web() as elsewhere:
        check = {"uri": elsewhere.put("check.npz", models.check(1))}
        config = {"revision": "r", "models": [{"name": "m", "uri": web.put("m.onnx", SMALL), "check": check}]}
        (tmp_path / "config").write_text(json.dumps(config))
        flags = [f"--config={tmp_path / 'config'}", f"--cache-dir={user.cache}"]
        with Server(
            *flags, prefix=["env", "MODELET_HTTP_TOKEN=abc", f"MODELET_HTTP_HOST=127.0.0.1:{web.port}"]
        ) as server:
            server.serving("r")
        assert [request.headers["Authorization"] for request in elsewhere.requests] == [None]


def test_a_signed_url_that_refuses_head_is_downloaded_again_only_when_it_changes(web, user):
    web.heads = False
    url = web.put("m.onnx", SMALL) + "?signature=1"
    assert [user.digest(url), user.digest(url), web.sent] == [sha256(SMALL), sha256(SMALL), len(SMALL) + 1]
    web.put("m.onnx", OTHER)
    assert user.digest(url) == sha256(OTHER)


def test_a_redirect_cannot_give_up_tls_or_name_a_file(web, secure_web, authority, user):
    for target in web.put("m.onnx", SMALL), "file:///m.onnx":
        secure_web.redirects["m.onnx"] = target
        assert "not followed" in user.refusal(secure_web.url("m.onnx"), MODELET_CA_FILE=authority.crt)
    assert web.requests == []


def test_no_failure_shows_a_credential_or_a_query_string(web, pod):
    pod.env["MODELET_LOG"] = "warn,modelet=debug"
    with Web() as gone:
        web.redirects["away"] = gone.url("m.onnx?sig=hunter2")
    web.files = {"junk": b"junk", "cut": SMALL}
    private = web.origin.replace("//", "//ann:hunter2@")
    for uri in [
        f"{private}/missing?sig=hunter2",
        f"{private}/junk?sig=hunter2",
        f"{private}/away",
        "https://ann:hunter2/x@127.0.0.1/m",
        "s3://key:hunter2@bucket/m",
        "ftp://ann:hunter2@127.0.0.1/m",
    ]:
        pod.want(uri, {"token": "hunter2"}).failure()
        assert "hunter2" not in pod.all_that_it_shows(), uri
    web.faults.extend([Fault(after=10), Fault(status=403)])
    assert "403" in pod.want(f"{private}/cut?sig=hunter2").failure()
    pod.served()
    assert "hunter2" not in pod.all_that_it_shows()


def test_a_pod_cannot_name_its_own_files(web, pod, tmp_path):
    file = write(tmp_path, {"m.onnx": SMALL}) / "m.onnx"
    for uri in str(file), file.as_uri(), "../m.onnx":
        assert "inside the pod" in pod.want(uri).failure()
    url = web.put("m.onnx", SMALL)
    assert "inside the pod" in pod.want(url, check={"uri": str(file)}).failure()
    assert "leads outside" in pod.want(url, check={"path": "../../check.npz"}).failure()
    assert "not the name of a Secret" in pod.want(url, credentials="../..").failure()
    assert web.requests == []


def test_a_pod_does_not_lend_its_own_environment(web, pod):
    pod.env |= token_for(web)
    pod.want(web.put("m.onnx", SMALL)).served()
    assert [request.headers["Authorization"] for request in web.requests] == [None]


def test_on_the_host_network_no_source_may_be_on_loopback(web, pod):
    del pod.env["HTTP_PROXY"], pod.env["HTTPS_PROXY"]
    pod.start("--forbid-local-addresses")
    url = web.put("m.onnx", SMALL)
    for uri, secret in [
        (url, None),
        (url.replace("127.0.0.1", "localhost"), None),
        (url.replace("127.0.0.1", "2130706433"), None),
        (url.replace("127.0.0.1", "[::ffff:127.0.0.1]"), None),
        (f"oci://127.0.0.1:{web.port}/m:v1", None),
        ("s3://bucket/m.onnx", {"AWS_ENDPOINT_URL": web.origin}),
        ("hf://owner/repo", {"HF_ENDPOINT": web.origin}),
    ]:
        assert "loopback or link-local" in pod.want(uri, secret).failure(), uri
    assert web.requests == []
