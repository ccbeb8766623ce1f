"""Pods under an admission policy of the cluster's own."""

import json

import pytest

from lab import eventually
from lab.cluster import CommandFailed

RULE = "every pod needs a cost-center"


@pytest.fixture
def policed(cluster, either_mode):
    """The same, with a policy that requires the label `cost-center` of that namespace's pods."""
    namespace, _ = either_mode
    name = f"cost-center-{namespace.name}"
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [pods]},
        "validations": [
            {"expression": "object.metadata.?labels[?'cost-center'].hasValue()", "message": RULE}
        ],
    }
    binding = {
        "policyName": name,
        "validationActions": ["Deny"],
        "matchResources": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}
        },
    }
    objects = [
        head | {"kind": "ValidatingAdmissionPolicy", "spec": policy},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    ]
    restricted = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    overrides = {"spec": {"containers": [{"name": "any", "image": "any", "securityContext": restricted}]}}

    def is_enforced():
        try:
            namespace.kubectl(
                "run", "any", "--image=any", "--dry-run=server", "--overrides", json.dumps(overrides)
            )
        except CommandFailed as refused:
            return RULE in refused.stderr
        return False

    namespace.apply(*objects)
    try:
        eventually(is_enforced, "the policy to be enforced")
        yield either_mode
    finally:
        cluster.kubectl("delete", "validatingadmissionpolicybindings,validatingadmissionpolicies", name)


def test_pods_start_once_they_have_the_label_that_a_policy_requires(cluster, policed, store):
    namespace, mode = policed
    node = cluster.nodes[-1]
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    demo = namespace.model_server(models=[store.model(1)], nodeExpressions=[on_node], replicas=1, **mode)
    eventually(lambda: RULE in json.dumps(demo.get()["status"]), "the status to name the rule")
    assert not demo.pods()

    demo.patch(pod={"labels": {"cost-center": "42"}}, service={"traffic": "OnlySameNode"})
    demo.settle([node])
    demo.wait("Guarded")
    assert demo.pods()[node]["metadata"]["labels"]["cost-center"] == "42"
    assert namespace.get("services", demo.name)["spec"]["internalTrafficPolicy"] == "Local"
    assert eventually(lambda: demo.version_from(node), "the Service to answer") == 1

    def routing():
        spec = namespace.get("services", demo.name)["spec"]
        return spec["internalTrafficPolicy"], spec["trafficDistribution"]

    demo.patch(service={"traffic": "PreferSameZone"})
    by_zone = [("Cluster", "PreferSameZone"), ("Cluster", "PreferClose")]
    eventually(lambda: routing() in by_zone, "the Service to prefer the zone")
