"""The agent beside a later operator, and on the files of an earlier agent."""

import json
import re
import shutil

import pytest

from support.serving import until

CONFIG = "state/edge.demo/config/config.json"
RECORD = "state/edge.demo/record.json"
MANIFEST = "manifests/modelet.edge.demo.json"


def test_later_fields_reach_the_pod_as_the_operator_wrote_them(node):
    spec = node.spec()
    for part in [spec, spec["config"], spec["config"]["models"][0], spec["peers"]]:
        part["later"] = {"a": [1]}
    node.assign(spec, status={"state": "ALaterState"})
    node.start()
    report = node.report()
    assert "refusal" not in report and report["contractVersion"] >= 1
    assert json.loads(node.read(CONFIG)) == spec["config"]
    assert json.loads(node.read("run/edge.demo/peers")) == spec["peers"]
    assert json.loads(node.read(MANIFEST))["kind"] == "Pod"


@pytest.mark.parametrize(
    ("part", "change", "clue"),
    [
        ("config", {"minContractVersion": 1000}, "1000"),
        ("config", {"models": [{"name": "m", "uri": "https://models.test/m", "engine": "later"}]}, "later"),
        ("staticPod", {"later": True}, "staticPod.later"),
    ],
)
def test_a_spec_that_needs_a_later_agent_changes_only_traffic_and_holds_up_no_other(node, part, change, clue):
    def later(server):
        spec = node.spec(server) | {"traffic": False}
        spec["config"]["revision"] = "r2"
        spec[part] |= change
        return spec

    node.assign(later("new"))
    node.assign(node.spec())
    node.start()
    pod_hash = node.report()["podHash"]
    assert node.report("new")["refusal"]["reason"] == "ImageTooOld"
    assert not (node.folder / "manifests/modelet.edge.new.json").exists()
    before = node.read(CONFIG), node.read(MANIFEST)

    node.assign(later("demo"))
    refusal = until(lambda: node.report().get("refusal"), "a refusal")
    assert (refusal["reason"], node.report()["podHash"]) == ("ImageTooOld", pod_hash)
    assert clue in refusal["message"]
    assert (node.read(CONFIG), node.read(MANIFEST), node.read("run/edge.demo/traffic")) == (*before, "off")

    node.assign(node.spec())
    until(lambda: "refusal" not in node.report(), "the refusal to end")


@pytest.mark.parametrize("later", [{}, {"later": 1}])
def test_the_first_releases_files_are_taken_over_without_restarting_the_pod(node, pytestconfig, later):
    shutil.copytree(pytestconfig.rootpath / "tests/released/agent", node.folder, dirs_exist_ok=True)
    record = json.loads(re.sub(r'"hostPort": \d+', f'"hostPort": {node.host_port}', node.read(RECORD)))
    for part in [record, record["current"], record["current"]["pod"]]:
        part |= later
    (node.folder / RECORD).write_text(json.dumps(record))
    manifest, config = node.read(MANIFEST), json.loads(node.read(CONFIG))

    node.assign(node.spec())
    node.start()
    assert "refusal" not in node.report()
    assert (node.read(MANIFEST), json.loads(node.read(CONFIG))) == (manifest, config)
    assert node.read("run/edge.demo/traffic") == "on"
    assert json.loads(node.read(RECORD))["good"]["text"] == manifest
