"""Other platforms' rules, copied into the test cluster."""

import json
import random
import re
import shutil
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import pytest
import yaml

from lab import Namespace, eventually
from lab.cluster import CLIENT_IP, CommandFailed, condition
from lab.installation import PULL_SECRET, SYSTEM_NAMESPACE, helm_upgrade, write_variant
from lab.node import NodeFiles, processes
from lab.rollouts import static_mode
from lab.webhook import webhook
from support.registry import Registry

KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
KUBELET_LOGIN = "/var/lib/kubelet/config.json"


@contextmanager
def policy(namespace, resource, expression, message):
    """Refuses the namespace's new objects of one resource, unless the expression holds."""
    name = f"platform-{namespace.name}"
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": name}}
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"]}
    spec = {
        # It refuses every new service account too, so that one can show when it is in force.
        "matchConstraints": {"resourceRules": [rule | {"resources": [resource, "serviceaccounts"]}]},
        "validations": [
            {"expression": f"request.kind.kind != 'ServiceAccount' && ({expression})", "message": message}
        ],
    }
    here = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}}
    binding = {"policyName": name, "validationActions": ["Deny"], "matchResources": here}

    def is_in_force():
        try:
            namespace.kubectl("create", "serviceaccount", "probe", "--dry-run=server")
        except CommandFailed as refused:
            return message in refused.stderr
        return False

    eventually(lambda: namespace.get("serviceaccounts", "default"), "the default service account")
    namespace.apply(
        head | {"kind": "ValidatingAdmissionPolicy", "spec": spec},
        head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
    )
    try:
        eventually(is_in_force, "the policy to be in force")
        yield
    finally:
        namespace.kubectl("delete", "validatingadmissionpolicybindings,validatingadmissionpolicies", name)


def process_status(cluster, pod):
    """The text of /proc/PID/status for the pod's server."""
    identity = f"--identity={pod['metadata']['uid']}"
    for folder in processes(cluster, pod["spec"]["nodeName"], "serve"):
        with suppress(OSError):  # Another test's server may end meanwhile.
            if identity in (folder / "cmdline").read_text():
                return (folder / "status").read_text()
    raise LookupError(identity)


def test_a_server_runs_as_whichever_user_openshift_assigns(cluster, namespace, store):
    """`restricted-v2` assigns a user to a pod that names none, and refuses one outside its range."""
    user = random.randrange(1_000_000_000, 2_000_000_000)

    def assign_user(written):
        if written["kind"] != "Pod" or "runAsUser" in written["spec"]["securityContext"]:
            return []
        fields = "runAsUser", "fsGroup"
        return [{"op": "add", "path": f"/spec/securityContext/{field}", "value": user} for field in fields]

    in_range = f"object.spec.securityContext.runAsUser == {user}"
    namespace.secret("token", {"token": "a-token"})
    with (
        webhook(namespace, ["pods"], mutation=assign_user),
        policy(namespace, "pods", in_range, "runAsUser must be in the ranges"),
    ):
        server = namespace.model_server(
            models=[store.model(1)], replicas=1, access={"tokenSecretName": "token"}
        )
        [node] = server.settle(1)
        server.wait("Guarded")
        assert server.version_on(node, "a-token") == 1
        status = process_status(cluster, server.pods()[node])
        assert re.search(rf"^Uid:\s{user}\s", status, re.MULTILINE), status


@pytest.mark.parametrize(
    ("resource", "refusal", "remedy"),
    [
        ("daemonsets", "[denied by autogke-node-affinity-selector-limitation]", "use a Standard cluster"),
        ("pods", "insufficient quota to match these scopes", "with a ResourceQuota in the namespace"),
    ],
    ids=["autopilot", "critical-class"],
)
def test_a_refusal_in_gkes_words_is_explained(namespace, store, resource, refusal, remedy):
    with policy(namespace, resource, "false", refusal):
        server = namespace.model_server(models=[store.model(1)], replicas=1)
        server.wait("Stalled", saying=remedy)


def test_the_agents_are_under_the_quota_that_gke_asks_for(cluster, namespace):
    def counted():
        return int(
            cluster.get("resourcequotas", "modelet-critical-pods", SYSTEM_NAMESPACE)["status"]["used"]["pods"]
        )

    eventually(lambda: counted() >= len(cluster.nodes), "the quota to count the agents")


def test_a_static_pod_may_use_its_host_folders_under_selinux(static_namespace, host_port, store):
    server = static_namespace.model_server(models=[store.model(1)], replicas=1, **static_mode(host_port))
    [node] = server.settle(1)
    context = json.loads(NodeFiles(server, node).manifest.read_text())["spec"]["securityContext"]
    assert (context["seLinuxOptions"], context["runAsUser"]) == ({"type": "spc_t"}, 65532)


@pytest.mark.disruptive
def test_windows_and_foreign_nodes_get_no_pod(cluster, namespace, store):
    """These Node objects have no kubelet. If they were selected, the ModelServer would be degraded."""
    platforms = {"windows": ("windows", "amd64"), "mainframe": ("linux", "s390x")}
    for name, (system, architecture) in platforms.items():
        labels = {"kubernetes.io/os": system, "kubernetes.io/arch": architecture, "name": name}
        namespace.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}})
    try:
        server = namespace.model_server(models=[store.model(1)], nodeSelector={"name": "windows"})
        server.wait("Stalled", saying="NoMatchingNodes.*runs windows")
        server.patch(nodeSelector={"name": "mainframe"})
        server.wait("Stalled", saying=r"NoMatchingNodes.*s390x.*image\.architectures")
        server.patch(nodeSelector=None)
        server.settle()
        server.wait("Degraded", "False")
        agents = cluster.get("daemonsets", "modelet-agent", SYSTEM_NAMESPACE)
        assert agents["status"]["desiredNumberScheduled"] == len(cluster.nodes)
    finally:
        cluster.kubectl("delete", "nodes", *platforms)


def restart_kubelet(cluster, node):
    """Ends it, and waits for the node's service manager to start another that reports the node ready."""

    def is_kubelet(folder):
        with suppress(OSError):  # The process may have just ended.
            return (folder / "comm").read_text() == "kubelet\n"

    ended = datetime.now(UTC).replace(microsecond=0)
    for folder in list(filter(is_kubelet, cluster.file(node, "/proc").glob("[0-9]*"))):
        with suppress(CommandFailed):  # A child that the kubelet has just forked has its name for a moment.
            cluster.on(node, "kill", folder.name)
        eventually(lambda folder=folder: not is_kubelet(folder), "the kubelet to end")

    def has_reported():
        found = condition(cluster.get("nodes", node), "Ready")
        return found["status"] == "True" and datetime.fromisoformat(found["lastHeartbeatTime"]) >= ended

    eventually(has_reported, "the new kubelet to report")


@pytest.fixture
def verifying_node(cluster):
    """A node whose kubelet lets a pod use a private image only with the secret, as all do from 1.35."""
    if cluster.minor_version() < 33:
        pytest.skip("the kubelet has KubeletEnsureSecretPulledImages only from Kubernetes 1.33")
    node = cluster.nodes[0]
    config = cluster.file(node, KUBELET_CONFIG)
    before = config.read_text()
    gate = {"featureGates": {"KubeletEnsureSecretPulledImages": True}}
    config.write_text(yaml.safe_dump(yaml.safe_load(before) | gate))
    restart_kubelet(cluster, node)
    yield node
    config.write_text(before)
    cluster.file(node, KUBELET_LOGIN).unlink(missing_ok=True)
    restart_kubelet(cluster, node)


@pytest.fixture
def private_registry(cluster, tmp_path):
    """The chart's servers run an image that only a pull secret can fetch from it."""
    system = Namespace(cluster, SYSTEM_NAMESPACE)
    with Registry(tmp_path, CLIENT_IP) as registry:
        registry.copy(f"docker-archive:{write_variant('private')}", "modelet:private")
        trusted = [
            cluster.file(node, f"/etc/containerd/certs.d/{registry.address}") for node in cluster.nodes
        ]
        for folder in trusted:
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(registry.authority.crt, folder / "ca.crt")
        system.secret(PULL_SECRET, {".dockerconfigjson": registry.login()}, "kubernetes.io/dockerconfigjson")
        try:
            helm_upgrade(f"--set=serverImage.repository={registry.address}/modelet,serverImage.tag=private")
            yield registry
        finally:
            helm_upgrade()
            system.kubectl("delete", "secret", PULL_SECRET)
            for folder in trusted:
                shutil.rmtree(folder)


@pytest.mark.disruptive
def test_a_static_pod_that_is_denied_the_agents_image_says_what_mends_that(
    cluster, verifying_node, private_registry, static_namespace, host_port, store
):
    on_node = {"kubernetes.io/hostname": verifying_node}
    server = static_namespace.model_server(
        models=[store.model(1)], nodeSelector=on_node, **static_mode(host_port)
    )
    server.wait("Stalled", saying=f"ImagePullFailed.*{KUBELET_LOGIN}")

    cluster.file(verifying_node, KUBELET_LOGIN).write_text(private_registry.login())
    # Otherwise the kubelet would take five minutes to read it.
    restart_kubelet(cluster, verifying_node)
    server.settle([verifying_node])
