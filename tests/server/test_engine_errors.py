"""What callers, metrics and the log are told when an engine fails on a well-formed request."""

import json
import time

import pytest
import toys
from toys import request

from support.graphs import ENGINES


@pytest.mark.parametrize("engine", ENGINES)
def test_engine_errors_are_counted_and_logged_apart_from_malformed_requests(site, engine):
    site.want("r1", site.publish(toys.lookup()) | {"engine": engine})
    server = site.serve().serving("r1")

    def logged():
        lines = map(json.loads, server.log.splitlines())
        return [line for line in lines if "could not answer" in json.dumps(line)]

    assert server.infer("m", request([1.5])).status == 400
    assert (server.metric("engine_errors_total"), logged()) == (0, [])

    started = time.monotonic()
    for _ in range(40):
        reply = server.infer("m", request([5000], datatype="INT64"))
        assert reply.status == 400 and "does not accept these inputs" in reply.json["error"]
        assert "panic" not in reply.json["error"]
    assert server.metric("engine_errors_total", model="m", kind="rejected") == 40
    assert 1 <= len(logged()) <= 1 + (time.monotonic() - started) / 10
    assert "does not accept these inputs" in json.dumps(logged()[0])
