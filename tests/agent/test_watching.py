"""The agent's watch on the API server."""

from support.serving import until


def end_watch(node, code):
    node.events.put({"type": "ERROR", "object": {"kind": "Status", "status": "Failure", "code": code}})


def test_an_expired_watch_is_renewed_quietly_and_any_other_error_is_logged(node):
    node.assign(node.spec())
    node.start()
    node.report()
    end_watch(node, 410)
    until(lambda: node.lists == 2, "a second list")
    assert "cannot watch" not in node.read("log")
    end_watch(node, 500)
    until(lambda: "cannot watch" in node.read("log"), "a warning")
    assert node.read("manifests/modelet.edge.demo.json")
