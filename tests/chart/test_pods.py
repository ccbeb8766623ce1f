"""What an administrator adds to the chart's own pods, and allows on static pods."""

import pytest

from lab.cluster import CommandFailed
from lab.installation import render

TERM = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[0]"
RUNS_IMAGE = {"key": "kubernetes.io/arch", "operator": "In", "values": ["amd64", "arm64"]}


def pods(*settings):
    """The pod templates, by component."""
    objects = render("staticPods.namespaces={edge}", *settings)
    return {
        found["metadata"]["labels"]["app.kubernetes.io/component"]: found["spec"]["template"]
        for found in objects
        if found["kind"] in ("Deployment", "DaemonSet", "Job")
    }


def test_every_pod_takes_labels_annotations_and_affinity_and_keeps_its_own_labels():
    settings = [
        setting
        for values, word in [("operator", "a"), ("staticPods.agent", "b")]
        for setting in [
            f"{values}.podLabels.cost-center={word}",
            rf"{values}.podLabels.app\.kubernetes\.io/component=other",
            f"{values}.podAnnotations.owner={word}",
            f"{values}.{TERM}.matchExpressions[0].key={word}",
        ]
    ]
    found = pods(*settings, "operator.affinity.podAntiAffinity.any=thing")
    assert sorted(found) == ["agent", "operator", "uninstall-check", "upgrade-check"]
    for component, pod in found.items():
        word = "b" if component == "agent" else "a"
        own = {"app.kubernetes.io/name": "modelet", "app.kubernetes.io/component": component}
        assert pod["metadata"] == {"labels": own | {"cost-center": word}, "annotations": {"owner": word}}
        affinity = pod["spec"]["affinity"]
        [required] = affinity["nodeAffinity"].values()
        assert required == {"nodeSelectorTerms": [{"matchExpressions": [{"key": word}, RUNS_IMAGE]}]}
        assert ("podAntiAffinity" in affinity) == (component == "operator")


def test_the_operator_and_the_agent_are_told_what_static_pods_may_have():
    found = pods(
        "staticPods.labelKeys={a}", "staticPods.annotationKeys={b}", "staticPods.priorityClassNames={c}"
    )
    flags = {"--static-label-key=a", "--static-annotation-key=b", "--static-priority-class-name=c"}
    for component in "operator", "agent":
        assert flags <= set(found[component]["spec"]["containers"][0]["args"])


def test_values_from_before_these_existed_still_render():
    """`helm upgrade --reuse-values` leaves out the new defaults."""
    names = ["podLabels", "podAnnotations", "affinity"]
    assert (
        pods(*(f"{values}.{name}=null" for values in ("operator", "staticPods.agent") for name in names))
        == pods()
    )


@pytest.mark.parametrize("setting", [r"operator.podLabels.modelet\.dev/server=a", "staticPods.labelKeys={*}"])
def test_a_reserved_or_mistaken_key_is_refused(setting):
    with pytest.raises(CommandFailed, match="schema"):
        render(setting)
