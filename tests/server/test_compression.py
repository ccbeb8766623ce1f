"""An answer is compressed only for a caller who chose that."""

import gzip
import json

import pytest

ROWS = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [500, 3], "data": [1] * 1500}]})


@pytest.mark.parametrize(
    ("agent", "accepted", "expected"),
    [
        ("Go-http-client/1.1", "gzip", None),
        ("a-program-in-go/1.0", "gzip", None),
        ("okhttp/4.12.0", "gzip", None),
        ("python-requests/2.32.0", "gzip, deflate", None),
        ("Go-http-client/1.1", "deflate", "deflate"),
        ("python/gevent-http-client-2.3.4", "gzip", "gzip"),
        ("curl/8.14.1", "gzip", "gzip"),
    ],
)
def test_a_library_s_default_is_no_choice(zoo, agent, accepted, expected):
    reply = zoo.infer("double", ROWS, {"User-Agent": agent, "Accept-Encoding": accepted})
    assert (reply.status, reply.headers["Content-Encoding"]) == (200, expected)


def test_a_caller_who_compresses_its_request_gets_the_same_back(zoo):
    headers = {"User-Agent": "Go-http-client/1.1", "Accept-Encoding": "gzip", "Content-Encoding": "gzip"}
    reply = zoo.infer("double", gzip.compress(ROWS.encode()), headers)
    assert json.loads(gzip.decompress(reply.body))["outputs"][0]["data"] == [2] * 1500
