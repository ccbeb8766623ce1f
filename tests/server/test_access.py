"""Tokens and TLS."""

import queue
import ssl
import subprocess

import pytest
import tritonclient.grpc as triton
from toys import request, rows_input, scaler
from tritonclient.utils import InferenceServerException

from support.graphs import modelet
from support.programs import program
from support.serving import replace

GUARDED = {
    "/v2": None,
    "/v2/models/m": None,
    "/v2/models/m/versions/1": None,
    "/v2/models/m/config": None,
    "/v2/models/m/stats": None,
    "/v2/models/stats": None,
    "/v2/repository/index": b"",
    "/v2/models/m/infer": request(),
    "/v1/models": None,
    "/v1/models/m": None,
    "/v1/models/m/metadata": None,
    "/v1/models/m:predict": {"instances": [[1, 2, 3]]},
}
OPEN = [
    "/",
    "/v2/health/live",
    "/v2/health/ready",
    "/v2/models/m/ready",
    "/livez",
    "/readyz",
    "/status",
    "/metrics",
]


def bearer(token):
    return {"authorization": f"Bearer {token}"}


@pytest.fixture
def guarded(site):
    replace(site.folder / "token", "\ufeffalpha-secret\r\n\r\nbeta-secret\r\n")
    site.want("r1", scaler(2))
    return site.serve(f"--token-file={site.folder / 'token'}").serving("r1")


def test_every_rest_route_but_health_needs_a_token(guarded):
    wrong = [{}, bearer(""), bearer("alpha"), bearer("alpha-secret2"), {"authorization": "alpha-secret"}]
    for path, body in GUARDED.items():
        assert {guarded.ask(path, body, headers).status for headers in wrong} == {401}, path
        assert {guarded.ask(path, body, bearer(f"{name}-secret")).status for name in ["alpha", "beta"]} == {
            200
        }
    assert guarded.ask("/v2/models/unknown").status == 401
    for path in OPEN:
        reply = guarded.ask(path)
        assert reply.status == 200 and b"-secret" not in reply.body


def test_readiness_lists_the_models_only_to_a_caller_with_a_token(guarded):
    for headers, is_listed in [({}, False), (bearer("alpha-secret"), True)]:
        reply = guarded.ask("/v2/models/unknown/ready", None, headers)
        assert (reply.status, "'m'" in reply.json["error"]) == (404, is_listed)


def test_every_grpc_method_but_health_needs_a_token(guarded):
    client = triton.InferenceServerClient(guarded.address)
    assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("m")
    for method, *arguments in [
        (client.get_server_metadata,),
        (client.get_model_repository_index,),
        (client.get_inference_statistics,),
        (client.get_model_metadata, "m"),
        (client.get_model_config, "m"),
        (client.infer, "m", [rows_input(triton)]),
    ]:
        with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
            method(*arguments, headers=bearer("wrong"))
        method(*arguments, headers=bearer("beta-secret"))


def test_tokens_rotate_without_a_restart_even_in_an_open_stream(site, guarded):
    client, errors = triton.InferenceServerClient(guarded.address), queue.Queue()
    client.start_stream(lambda result, error: errors.put(error), headers=bearer("alpha-secret"))
    client.async_stream_infer("m", [rows_input(triton)])
    assert errors.get(timeout=60) is None

    def accepted():
        tokens = ["alpha-secret", "beta-secret", "gamma"]
        return [token for token in tokens if guarded.infer("m", request(), bearer(token)).status == 200]

    replace(site.folder / "token", "beta-secret\ngamma")
    guarded.until(lambda: accepted() == ["beta-secret", "gamma"])
    client.async_stream_infer("m", [rows_input(triton)])
    assert "valid token" in str(errors.get(timeout=60))
    client.close()

    (site.folder / "token").unlink()
    guarded.until(lambda: accepted() == [])
    assert guarded.infer("m", request()).status == 401


def issue_certificate(folder) -> bytes:
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "tls.key"]
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    command = [program("openssl"), "req", "-x509", *key, *names, "-addext", "basicConstraints=CA:FALSE"]
    subprocess.run([*command, "-out", "tls.crt"], cwd=folder, check=True, capture_output=True)
    return ssl.PEM_cert_to_DER_cert((folder / "tls.crt").read_text())


def test_tls_serves_both_protocols_and_follows_a_renewal(site):
    first, certificate = issue_certificate(site.folder), site.folder / "tls.crt"
    site.want("r1", scaler(2))
    trust = ssl.create_default_context(cafile=certificate)
    server = site.serve(f"--tls-dir={site.folder}", "--status-listen=127.0.0.1:0", tls=trust).serving("r1")
    assert server.infer("m", request()).data == [2, 4, 6]
    client = triton.InferenceServerClient(f"localhost:{server.port}", ssl=True, root_certificates=certificate)
    assert client.infer("m", [rows_input(triton)]).as_numpy("y").tolist() == [[2, 4, 6]]
    (site.folder / "x.json").write_text("[[1, 2, 3]]")
    done = modelet(
        "infer", f"https://localhost:{server.port}", site.folder / "x.json", "--ca-file", certificate
    )
    assert "2.0 4.0 6.0" in done.stdout, done.stderr

    def presented():
        return ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(("127.0.0.1", server.port)))

    replace(certificate, "not a certificate")
    server.until(lambda: "keeping the last TLS certificate" in server.log)
    assert presented() == first
    second = issue_certificate(site.folder)
    server.until(lambda: presented() == second)


def test_a_missing_certificate_stops_the_start(site):
    done = modelet("serve", "--config", site.config, "--listen=127.0.0.1:0", "--tls-dir", site.folder)
    assert done.returncode == 1 and "tls.crt: the file does not exist" in done.stderr
