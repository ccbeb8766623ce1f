"""Where the tokens in a user's environment may go. A proxy on loopback stands in for other machines."""

import pytest

from source.samples import SMALL, sha256
from source.web import Web


def test_the_web_token_goes_only_to_the_host_that_is_named(web, user):
    url, host = web.put("m.onnx", SMALL), f"127.0.0.1:{web.port}"
    with Web() as other:
        named = {"MODELET_HTTP_TOKEN": "abc", "MODELET_HTTP_HOST": f"127.0.0.1:{other.port}"}
        assert user.digest(url, **named) == sha256(SMALL)
        web.authorization = "Bearer abc"
        assert f"MODELET_HTTP_HOST is 127.0.0.1:{other.port}, not {host}" in user.refusal(url, **named)
    assert f"set MODELET_HTTP_HOST={host}" in user.refusal(url, MODELET_HTTP_TOKEN="abc")
    assert {request.headers["Authorization"] for request in web.requests} == {None}
    assert user.digest(url, MODELET_HTTP_TOKEN="abc", MODELET_HTTP_HOST=host) == sha256(SMALL)


AZURE = {"AZURE_STORAGE_ACCOUNT_NAME": "team", "AZURE_STORAGE_ENDPOINT": "http://models.test"}


@pytest.mark.parametrize(
    ("uri", "variables"),
    [
        ("http://models.test/m.onnx", {"MODELET_HTTP_TOKEN": "hunter2", "MODELET_HTTP_HOST": "models.test"}),
        ("hf://team/m", {"HF_TOKEN": "hunter2", "HF_ENDPOINT": "http://models.test"}),
        (
            "gs://b/m.onnx",
            {"GOOGLE_OAUTH_ACCESS_TOKEN": "hunter2", "STORAGE_EMULATOR_HOST": "http://models.test"},
        ),
        ("az://c/m.onnx", AZURE | {"AZURE_STORAGE_SAS_TOKEN": "sv=1&sig=hunter2"}),
    ],
    ids=["web", "hub", "google", "azure"],
)
def test_no_token_crosses_the_network_in_clear_text(web, user, uri, variables):
    web.authorization = "never right"
    refusal = user.refusal(uri, HTTP_PROXY=web.origin, **variables)
    assert not [request for request in web.requests if "hunter2" in f"{request.target} {request.headers}"]
    assert "plain HTTP" in refusal and "hunter2" not in refusal
