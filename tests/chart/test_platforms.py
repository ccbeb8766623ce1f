"""What the chart renders for platforms that cannot be run here."""

import pytest

from lab.cluster import run
from lab.installation import CHART, helm, render

STATIC = "staticPods.namespaces={edge}"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TERMS = f"operator.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms"


def of_kind(objects, *kinds):
    return [found for found in objects if found["kind"] in kinds]


def pod_specs(*settings):
    workloads = of_kind(render(STATIC, *settings), "Deployment", "DaemonSet", "Job")
    return {
        found["metadata"]["labels"]["app.kubernetes.io/component"]: found["spec"]["template"]["spec"]
        for found in workloads
    }


def on(*architectures):
    return {"key": "kubernetes.io/arch", "operator": "In", "values": list(architectures)}


def test_this_helm_passes_the_chart_with_static_pods(helm_version):
    assert run(helm(), "version", "--short").startswith(f"v{helm_version}.")
    run(helm(), "lint", "--strict", CHART, "--kube-version=1.31.0", f"--set={STATIC}")


@pytest.mark.parametrize(
    ("settings", "architectures"),
    [
        ([], ["amd64", "arm64"]),
        (["image.architectures={arm64}"], ["arm64"]),
        # `helm upgrade --reuse-values` leaves out the new default.
        (["image.architectures=null"], ["amd64", "arm64"]),
    ],
)
def test_pods_go_only_where_the_image_runs(settings, architectures):
    specs = pod_specs(*settings)
    assert len(specs) == 4
    for spec in specs.values():
        assert spec["nodeSelector"] == {"kubernetes.io/os": "linux"}
        terms = spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
        assert terms == [{"matchExpressions": [on(*architectures)]}]
    flags = [flag for flag in specs["operator"]["containers"][0]["args"] if "architecture" in flag]
    assert flags == [f"--image-architecture={name}" for name in architectures]


def test_each_of_the_administrators_alternatives_needs_the_architecture_too():
    specs = pod_specs(f"{TERMS}[0].matchExpressions[0].key=a", f"{TERMS}[1].matchFields[0].key=b")
    for component in "operator", "upgrade-check", "uninstall-check":
        assert specs[component]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] == [
            {"matchExpressions": [{"key": "a"}, on("amd64", "arm64")]},
            {"matchExpressions": [on("amd64", "arm64")], "matchFields": [{"key": "b"}]},
        ]


def test_only_the_agent_names_a_user_or_leaves_selinux_confinement():
    specs = pod_specs()
    assert specs.pop("agent")["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
    for spec in specs.values():
        for context in spec["securityContext"], spec["containers"][0]["securityContext"]:
            assert not context.keys() & {"runAsUser", "fsGroup", "seLinuxOptions"}


def test_openshifts_privileged_constraint_is_granted_only_for_static_pods():
    def grants(*settings):
        return {
            (role["metadata"]["name"], role["metadata"].get("namespace"), *rule["resourceNames"])
            for role in of_kind(render(*settings), "Role", "ClusterRole")
            for rule in role["rules"]
            if rule["resources"] == ["securitycontextconstraints"] and rule["verbs"] == ["use"]
        }

    assert grants() == set()
    assert grants(STATIC) == {
        ("modelet-agent", None, "privileged"),
        ("modelet-operator", "edge", "privileged"),
    }


@pytest.mark.parametrize(
    ("settings", "needed"),
    [
        ([], None),
        ([STATIC], "system-node-critical"),
        ([STATIC, "staticPods.agent.priorityClassName=high"], None),
        (["operator.priorityClassName=system-cluster-critical"], "system-cluster-critical"),
    ],
)
def test_a_critical_priority_class_comes_with_the_quota_that_gke_asks_for(settings, needed):
    quotas = of_kind(render(*settings), "ResourceQuota")
    covered = [quota["spec"]["scopeSelector"]["matchExpressions"][0]["values"] for quota in quotas]
    assert [needed in classes for classes in covered] == ([True] if needed else [])


def test_the_checks_have_the_operators_priority_class():
    specs = pod_specs("operator.priorityClassName=high")
    del specs["agent"]
    assert [spec.get("priorityClassName") for spec in specs.values()] == ["high"] * 3
