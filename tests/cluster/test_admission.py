"""What the API server accepts: the schema, the examples, the roles and the admission policies."""

import json
import re

import pytest
import yaml

from lab.cluster import PROJECT, CommandFailed
from lab.installation import STATIC_NAMESPACES, SYSTEM_NAMESPACE

MODEL = {"name": "m", "uri": "https://models.example.com/m.onnx"}
STATIC = {"mode": "StaticPod", "hostPort": 8500, "access": {"anonymous": True}}
OPERATOR, AGENT = (f"system:serviceaccount:{SYSTEM_NAMESPACE}:modelet-{who}" for who in ("operator", "agent"))


def model(**fields):
    return {"models": [MODEL | fields]}


def window(**fields):
    return {"rollout": {"window": {"schedule": "0 2 * * 1-5", "duration": "2h"} | fields}}


MISTAKES = [
    ({"models": []}, "at least 1 items"),
    ({"models": [MODEL, MODEL]}, "Duplicate value"),
    (model(name="../m"), "write a name of letters"),
    (model(uri="/etc/shadow"), "write an address that starts with https://"),
    (model(uri="https://ann:secret@example.com/m.onnx"), "put the user and password in a Secret"),
    (model(path="a/../../b"), "write a path inside the source"),
    (model(sha256="9f2c"), "64 hexadecimal digits"),
    (model(credentialsSecretName="../token"), "write the name of an object"),
    (model(engine="cuda"), 'supported values: "auto"'),
    (model(check={}), "give either path"),
    (model(task="embedding"), 'supported values: "text-embedding"'),
    (model(text={"pooling": "mean"}), "text needs a task that takes text"),
    (model(task="text-ranking", image={"resize": "crop"}), "image needs a task that takes pictures"),
    (model(task="text-embedding", text={"maxTokens": 0}), "greater than or equal to 1"),
    (model(labels={"path": "labels.txt"}), "labels needs a task"),
    (model(task="image-classification", labels={}), "give either path"),
    (model(task="image-classification", labels={"uri": "/etc/passwd"}), "write an address that starts with"),
    ({"mode": "StaticPod", "access": {"anonymous": True}}, "needs hostPort"),
    ({"mode": "StaticPod", "hostPort": 8500}, "set access.tokenSecretName"),
    (STATIC | {"access": {"tlsSecretName": "tls"}}, "set access.tokenSecretName"),
    ({"hostPort": 8500}, "hostPort is only for mode StaticPod"),
    ({"service": {"type": "NodePort"}}, "set access.tokenSecretName"),
    ({"access": {"anonymous": True, "tokenSecretName": "token"}}, "not both"),
    (STATIC | {"serviceAccountName": "models"}, "remove serviceAccountName"),
    (STATIC | model(workloadIdentity=True), "use credentialsSecretName"),
    ({"replicas": -1}, "greater than or equal to 0"),
    ({"resources": {"limits": {"memory": "512MB"}}}, "write a quantity"),
    ({"resources": {"limits": {"memory": "512m"}}}, "write mebibytes as 512Mi"),
    ({"resources": {"limits": {"cpu": 1}, "requests": {"cpu": "1500m"}}}, "may not be more than limits.cpu"),
    ({"tolerations": [{"operator": "Exists", "value": "x"}]}, "operator Exists and no value"),
    ({"tolerations": [{"key": "a", "effect": "Never"}]}, "effect is NoSchedule"),
    ({"pod": {"labels": {"cost center": "a"}}}, "write keys such as cost-center"),
    ({"pod": {"labels": {"a": "b c"}}}, "should match"),
    ({"pod": {"labels": {"modelet.dev/traffic": "on"}}}, "the keys in modelet.dev"),
    ({"pod": {"annotations": {"kubernetes.io/config.mirror": "a"}}}, "the keys in modelet.dev"),
    ({"pod": {"priorityClassName": "High"}}, "the name of a PriorityClass"),
    ({"nodeExpressions": [{"key": "a", "operator": "In"}]}, "the other operators need some"),
    ({"nodeExpressions": [{"key": "a", "operator": "Gt", "values": ["b"]}]}, "one whole number"),
    ({"nodeProblems": {"recoverAfter": "5 minutes"}}, "such as 30s, 5m"),
    ({"nodeProblems": {"conditions": [{"type": "GpuMissing"}]}}, "give the status that is bad"),
    (window(schedule="0 2 * *"), "write five fields"),
    (window(schedule="0 24 * * *"), "hour (0-23)"),
    (window(schedule="0 2 * * 7"), "0-6, from Sunday"),
    (window(duration="0s"), "never opens"),
    (window(timeZone="Europe/Berlim"), "write a name from the tz database"),
]


def server(name, spec):
    spec = {"models": [MODEL]} | spec
    return {
        "apiVersion": "modelet.dev/v1alpha1",
        "kind": "ModelServer",
        "metadata": {"name": name},
        "spec": spec,
    }


def dry_run(cluster, *objects):
    return cluster.kubectl("apply", "--dry-run=server", "-f", "-", stdin=yaml.safe_dump_all(objects))


def refusal(call, *arguments, **keywords):
    with pytest.raises(CommandFailed) as refused:
        call(*arguments, **keywords)
    return refused.value.stderr


def test_a_mistaken_spec_is_refused_with_what_to_write(cluster):
    said = refusal(dry_run, cluster, *(server(f"case-{n}", spec) for n, (spec, _) in enumerate(MISTAKES)))
    by_case = dict(re.findall(r'"case-(\d+)" is invalid: (.*?)(?="case-\d+" is invalid|\Z)', said, re.DOTALL))
    unmet = [
        (spec, by_case.get(str(n), "accepted"))
        for n, (spec, advice) in enumerate(MISTAKES)
        if advice not in by_case.get(str(n), "")
    ]
    assert not unmet
    assert "becomes a Service's" in refusal(dry_run, cluster, server("1.demo", {}))
    assert 'unknown field "spec.replica"' in refusal(dry_run, cluster, server("demo", {"replica": 2}))


def test_a_window_takes_what_a_cron_job_takes(cluster):
    schedules = ["@daily", "*/15 6,14,22 ? Jan-MAR mon-fri", "5/10 08-17/4 1,31 12 0"]
    specs = [window(schedule=schedule, timeZone="America/Port-au-Prince") for schedule in schedules]
    assert (
        dry_run(cluster, *(server(f"case-{n}", spec) for n, spec in enumerate(specs))).count("created") == 3
    )


def test_every_example_in_the_manual_is_accepted(cluster):
    texts = [path.read_text() for path in PROJECT.glob("manifests/examples/*.yaml")]
    for page in [*PROJECT.glob("*.md"), *PROJECT.glob("docs/**/*.md")]:
        texts += re.findall(r"^```yaml\n((?:#.*\n)*apiVersion:(?s:.*?))^```", page.read_text(), re.MULTILINE)
    examples = [example for text in texts for example in yaml.safe_load_all(text)]
    for example in examples:
        example["metadata"].pop("namespace", None)
    assert dry_run(cluster, *examples).count("(server dry run)") == len(examples) > 0


def test_neither_account_can_read_a_secret_that_was_not_listed(cluster):
    def secret_rules(account, namespace):
        review = {
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectRulesReview",
            "spec": {"namespace": namespace},
        }
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        answer = cluster.kubectl(
            "create", "--as", account, "--raw", path, "-f", "-", stdin=json.dumps(review)
        )
        rules = json.loads(answer)["status"]["resourceRules"]
        return [rule.get("resourceNames") for rule in rules if {"secrets", "*"} & set(rule["resources"])]

    assert secret_rules(OPERATOR, STATIC_NAMESPACES[0]) == secret_rules(OPERATOR, SYSTEM_NAMESPACE) == []
    assert secret_rules(AGENT, STATIC_NAMESPACES[0]) == [["token", "login"]]
    assert secret_rules(AGENT, SYSTEM_NAMESPACE) == []


def test_policies_confine_the_operator_and_the_agent(cluster, static_namespace, store):
    def patch(user, *target, node=None, **change):
        """A dry run of the patch, as that user with a token from that node."""
        headers = {"Impersonate-User": user} if user else {}
        if node:
            headers["Impersonate-Extra-authentication.kubernetes.io%2fnode-name"] = node
        return cluster.try_patch(*target, change=change, headers=headers)

    own_label = {"a.modelet.node-restriction.kubernetes.io/b": ""}
    assert patch(OPERATOR, "nodes", "n1", metadata={"labels": own_label}) is None
    for change in (
        {"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}},
        {"metadata": {"labels": {"kubernetes.io/os": None}}},
        {"metadata": {"annotations": {"a": "b"}}},
        {"spec": {"unschedulable": True}},
    ):
        assert "only its own labels" in patch(OPERATOR, "nodes", "n1", **change), change
    run_pod = ["run", "--as", OPERATOR, "--image=lab.local/busybox:1", "pod"]
    static_namespace.kubectl(*run_pod, "--dry-run=server")
    assert "only as a dry run" in refusal(static_namespace.kubectl, *run_pod)

    demo = static_namespace.model_server(models=[store.model(1)], replicas=1)
    [node] = demo.settle(1)
    pod = ("pods", demo.pods()[node]["metadata"]["name"], static_namespace.name)
    containers = [{"name": "server", "image": "other"}]
    assert "only the traffic label" in patch(OPERATOR, *pod, metadata={"labels": {"app": "other"}})
    assert patch(OPERATOR, *pod, spec={"containers": containers})

    name = demo.replicas()[node]["metadata"]["name"]
    spec, status = (("modelreplicas", part, static_namespace.name) for part in (name, f"{name}/status"))
    assert "only modelet's operator may write" in patch(None, *spec, spec={"traffic": False})
    assert "forbidden" in patch(AGENT, *spec, node=node, spec={"traffic": False})
    report = {"agent": {"image": "any"}}
    assert patch(AGENT, *status, node=node, status=report) is None
    assert "its own node's" in patch(AGENT, *status, node="other", status=report)
    assert "its own node's" in patch(AGENT, *status, status=report)
    assert "only status.agent" in patch(AGENT, *status, node=node, status={"state": "Failing"})
