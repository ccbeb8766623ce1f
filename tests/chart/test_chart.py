"""What the chart renders, and its alert rules under promtool. tests/cluster installs it."""

import json
import re
import subprocess

import pytest
import yaml

from lab.cluster import CommandFailed
from lab.installation import CHART, helm, render
from support.programs import program

SERVER = 'server_namespace="a", server="b"'
REQUESTS = 'modelet_requests_total{{namespace="a", server="b", model="m", node="n", code="{}"}}'.format
MODEL = 'namespace="a", server="b", model="m", node="n"'
REJECTED = f'modelet_engine_errors_total{{{MODEL}, kind="rejected"}}'
TIMEOUTS = f'modelet_timeouts_total{{{MODEL}, stage="run"}}'
PHASE = f'modelet_operator_phase{{{{{SERVER}, phase="{{}}"}}}}'.format
ROLLBACKS = f'modelet_operator_rollouts_total{{{SERVER}, outcome="rolled_back"}}'
RECONCILING = f'modelet_operator_condition{{{SERVER}, type="Reconciling"}}'
HEALTHY = {
    "modelet_operator_leader": "1x30",
    f'modelet_operator_condition{{{SERVER}, type="Ready"}}': "1x30",
    f'modelet_operator_condition{{{SERVER}, type="Degraded"}}': "0x30",
    f'modelet_operator_condition{{{SERVER}, type="Stalled"}}': "0x3 1x3 0x22",
    f'modelet_operator_replicas{{{SERVER}, state="Serving"}}': "2x30",
    f'modelet_operator_moves_total{{{SERVER}, reason="Cordoned"}}': "0x10 1x19",
    'modelet_operator_write_errors_total{kind="Pod"}': "0x20 1x9",
    REQUESTS(200): "0+1000x30",
    REQUESTS(400): "0+500x30",
    REQUESTS(500): "0+1x30",
    REQUESTS(503): "0+1x30",
    REQUESTS(499): "0+1x30",
    REJECTED: "0+10x30",
    TIMEOUTS: "0+1x30",
    ROLLBACKS: "1x30",
    f'modelet_operator_rollouts_total{{{SERVER}, outcome="settled"}}': "0x10 1x19",
}
READY, DEGRADED, STALLED, REPLICAS, MOVES, WRITE_ERRORS = list(HEALTHY)[1:7]
# Half an hour of series that differ from the healthy ones, and the one alert that fires at its end.
CASES = [
    ({}, None),
    ({READY: "0x30", REPLICAS: "0x30"}, None),
    ({READY: "0x30"}, "ModeletServerDown"),
    ({DEGRADED: "1x30"}, "ModeletServerDegraded"),
    ({STALLED: "1x30"}, "ModeletRolloutStalled"),
    ({MOVES: "0+1x30"}, "ModeletReplicasKeepMoving"),
    ({REQUESTS(500): "0+50x30"}, "ModeletRequestsFailing"),
    ({REJECTED: "0+500x30"}, "ModeletEngineErrors"),
    ({TIMEOUTS: "0+50x30", REQUESTS(504): "0+50x30"}, "ModeletRequestsTimingOut"),
    ({REQUESTS(499): "0+50x30"}, "ModeletRequestsTimingOut"),
    ({REQUESTS(503): "0+50x30"}, "ModeletOverloaded"),
    ({"modelet_operator_leader": "0x30"}, "ModeletOperatorHasNoLeader"),
    ({"modelet_operator_leader": "1x3 stale"}, "ModeletOperatorHasNoLeader"),
    ({WRITE_ERRORS: "0+1x30"}, "ModeletOperatorWritesFailing"),
    ({ROLLBACKS: "0x10 1x19"}, "ModeletRolledBack"),
    ({PHASE("Holding"): "1x30", RECONCILING: "1x30"}, None),
]
# The same over 25 hours.
DAY = {"modelet_operator_leader": "1x1500", READY: "1x1500", RECONCILING: "1x1500"}
LONG_CASES = [
    (DAY | {PHASE("Holding"): "1x1500"}, "ModeletRolloutWaiting"),
    (DAY | {PHASE("Pending"): "1x700 0x799", PHASE("Holding"): "0x700 1x799"}, "ModeletRolloutWaiting"),
    (DAY | {PHASE("Holding"): "0x1500", PHASE("Settled"): "1x1500"}, None),
]


def named(objects, kind):
    return {found["metadata"]["name"]: found for found in objects if found["kind"] == kind}


def test_each_alert_fires_for_its_own_trouble_alone(tmp_path):
    rules = named(render("monitoring.alerts=true"), "PrometheusRule")["modelet"]["spec"]
    alerts = rules["groups"][0]["rules"]
    assert {alert["alert"] for alert in alerts} == {name for _, name in CASES + LONG_CASES} - {None}
    assert all(alert["annotations"]["action"] for alert in alerts)

    def case(series, name, after="30m"):
        firing = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": after,
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1}] if name else [],
        }
        inputs = [{"series": key, "values": values} for key, values in (HEALTHY | series).items()]
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}

    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(rules))
    cases = [case(*each) for each in CASES] + [case(*each, after="25h") for each in LONG_CASES]
    tests = {"rule_files": ["rules.yaml"], "tests": cases}
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump(tests))
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "tests.yaml"], check=True)


def test_the_dashboard_reaches_grafana_unchanged():
    [config_map] = named(render("monitoring.dashboard=true"), "ConfigMap").values()
    assert config_map["metadata"]["labels"] == {"grafana_dashboard": "1"}
    assert json.loads(config_map["data"]["modelet.json"]) == json.loads(
        (CHART / "files/dashboard.json").read_text()
    )


def test_there_is_no_agent_until_a_namespace_is_listed():
    assert "modelet-agent" not in json.dumps(render())
    objects = render("staticPods.namespaces={edge}")
    assert list(named(objects, "DaemonSet")) == ["modelet-agent"]
    assert '"secrets"' not in json.dumps(
        [*named(objects, "Role").values(), *named(objects, "ClusterRole").values()]
    )


@pytest.mark.parametrize(
    "setting", ["staticPod.namespaces={a}", "staticPods.stateDir=/", "staticPods.ports.min=22"]
)
def test_a_mistaken_value_is_refused(setting):
    with pytest.raises(CommandFailed, match="schema"):
        render(setting)


def test_the_manual_names_only_values_that_exist(tmp_path):
    pages = "".join(page.read_text() for page in sorted(CHART.parents[1].glob("docs/**/*.md")))
    examples = re.findall(r"^```yaml\n# values.yaml\n(.*?)^```", pages, re.MULTILINE | re.DOTALL)
    assert examples
    for example in examples:
        (tmp_path / "values.yaml").write_text(example)
        command = ["lint", "--strict", CHART, "--kube-version=1.31.0", "--values", tmp_path / "values.yaml"]
        subprocess.run([helm(), *command], check=True)
