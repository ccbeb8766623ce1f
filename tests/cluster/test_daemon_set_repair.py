"""The operator keeps its DaemonSet as planned, and keeps Kubernetes acting on it."""

import json
import time

from lab import eventually, steadily
from lab.webhook import webhook

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
HOLD = "example.com/hold"


def test_a_server_that_is_applied_again_while_its_old_pods_end_gets_new_ones(cluster, namespace, store):
    spec = {"models": [store.model(1)], "nodeSelector": {"kubernetes.io/hostname": "n1"}}
    server = namespace.model_server(**spec)
    server.settle(["n1"])

    def is_labelled():
        return any(key.startswith(namespace.name) for key in cluster.get("nodes", "n1")["metadata"]["labels"])

    def set_finalizers(*names):
        namespace.kubectl(
            "patch", "pod", old, "--type=merge", "-p", json.dumps({"metadata": {"finalizers": names}})
        )

    # The old pod drains for a few seconds. The finalizer keeps it that long on a slow machine too.
    old = server.pods()["n1"]["metadata"]["name"]
    set_finalizers(HOLD)
    try:
        server.delete()
        eventually(lambda: not is_labelled() and not server.owned("daemonsets"), "the old objects to go")
        # Kubernetes overlooks the label only if it has dealt with the new DaemonSet by then.
        namespace.model_server(**spec, replicas=0)
        eventually(lambda: namespace.get("daemonsets", "demo")["status"]["observedGeneration"])
        time.sleep(2)
        server.patch(replicas=None)
        eventually(is_labelled, "the label to return")
        time.sleep(1)
    finally:
        set_finalizers()
    server.settle(["n1"])
    assert server.version_on("n1") == 1

    server.delete()
    eventually(lambda: not is_labelled(), "the label to go")
    namespace.model_server(**spec).settle(["n1"])


def test_edits_to_the_pod_template_are_undone_but_a_restart_and_a_webhooks_work_stay(namespace, store):
    def inject(daemon_set):
        return [
            {"op": "add", "path": "/spec/template/metadata/labels/injected", "value": "yes"},
            {"op": "add", "path": "/spec/template/spec/hostname", "value": "injected"},
        ]

    def template():
        return namespace.get("daemonsets", "demo")["spec"]["template"]

    with webhook(namespace, ["daemonsets"], mutation=inject) as calls:
        server = namespace.model_server(models=[store.model(1)], replicas=1)
        [node] = server.settle(1)
        containers = server.containers()
        namespace.kubectl("rollout", "restart", "daemonset/demo")
        eventually(lambda: server.containers()[node] != containers[node], "the restart")
        server.settle([node])
        wanted = template()
        assert wanted["metadata"]["labels"]["injected"] and wanted["metadata"]["annotations"][RESTARTED_AT]

        for edit in (
            {"metadata": {"labels": {"team": "vision"}}},
            {"metadata": {"annotations": {"team": "vision"}}},
            {"metadata": {"labels": {"modelet.dev/traffic": "off"}}},
            {"spec": {"nodeSelector": {"kubernetes.io/os": "linux"}}},
        ):
            namespace.kubectl("patch", "daemonset", "demo", "-p", json.dumps({"spec": {"template": edit}}))
            eventually(lambda: template() == wanted, f"{edit} to be undone")
        server.settle([node])
        writes = calls.received
        steadily(lambda: calls.received == writes, 3, "the DaemonSet being left alone")
