"""Mode StaticPod while the control plane is up. test_power.py takes it away."""

import json
import re
import ssl
from contextlib import closing

import pytest

from lab import Address, Client, eventually
from lab.client import Refused
from lab.cluster import CommandFailed, run
from lab.node import NodeFiles, processes

TOKEN = "first-token"
SIGNATURE = "hunter2"


def static(port, **spec):
    return {"mode": "StaticPod", "hostPort": port, "access": {"anonymous": True}} | spec


def test_a_static_pod_from_start_to_removal(cluster, static_namespace, host_port, store):
    static_namespace.secret("token", {"token": TOKEN, "unrelated": "stays in the cluster"})
    static_namespace.secret("login", {"token": SIGNATURE})
    model = store.model(1) | {"credentialsSecretName": "login"}
    model["uri"] += f"?signature={SIGNATURE}"
    access = {"tokenSecretName": "token"}
    server = static_namespace.model_server(**static(host_port, models=[model], access=access))
    server.settle()
    files = NodeFiles(server, "n1")
    containers, manifest = server.containers(), files.manifest.read_text()

    assert server.versions(TOKEN) == dict.fromkeys(cluster.nodes, 1)
    assert server.pod_address("n1") == Address(cluster.address("n1"), host_port)
    check_confinement(server, files)
    check_access(server)

    static_namespace.kubectl("delete", "pod", "demo-n2", "--wait=false")
    with server.load(token=TOKEN) as load:
        server.patch(models=[store.model(2)])
        server.settle()
    assert not load.failures
    assert server.versions(TOKEN) == dict.fromkeys(cluster.nodes, 2)
    eventually(lambda: not (files.state / "config/secrets/login").exists(), "the unused credentials to go")

    static_namespace.secret("token", {"token": f"{TOKEN}\nsecond"})
    eventually(lambda: server.versions("second") == server.versions(TOKEN), "both tokens to work")
    static_namespace.secret("token", {"token": "second"})
    eventually(lambda: is_refused(server, "n1", TOKEN), "the old token to be refused")
    assert (server.containers(), files.manifest.read_text()) == (containers, manifest)

    theirs = files.manifest.with_name(f".{static_namespace.name}-notes")
    theirs.write_text("not modelet's")
    server.delete()
    eventually(
        lambda: not any(NodeFiles(server, node).present() for node in cluster.nodes), "the files to go"
    )
    eventually(lambda: not server.owned("pods"), "the mirrors to go")
    theirs.unlink()


def is_refused(server, node, token):
    try:
        server.version_on(node, token)
    except Refused as refused:
        return refused.status == 401
    return False


def check_confinement(server, files):
    process = dict(line.split(":\t") for line in (files.process() / "status").read_text().splitlines())
    assert (process["Uid"].split()[1], int(process["CapBnd"], 16), process["NoNewPrivs"]) == ("65532", 0, "1")
    volumes = json.loads(files.manifest.read_text())["spec"]["volumes"]
    assert all(f"/modelet/{files.key}" in volume["hostPath"]["path"] for volume in volumes)
    assert files.state.stat().st_mode & 0o077 == 0
    assert [path.name for path in (files.state / "config/access").iterdir()] == ["token"]
    assert any(argument.startswith("--cache-limit=") for argument in files.arguments())


def check_access(server):
    with closing(Client(server.cluster, server.pod_address("n1"), token="wrong")) as client:
        for path in "/v2", "/v2/models/m", "/v1/models/m":
            with pytest.raises(Refused, match="401"):
                client.call(path)
        client.call("/v2/health/ready")
    assert is_refused(server, "n1", None)
    assert server.requests_served("n1") > 0
    log = server.namespace.kubectl("logs", "demo-n1")
    assert all(json.loads(line) for line in log.splitlines()) and log
    shown = log + server.read("n1", "/status") + server.read("n1", "/metrics") + str(server.get()["status"])
    assert SIGNATURE not in shown and TOKEN not in shown


def test_pods_change_node_by_node_and_a_bad_one_is_taken_back(cluster, static_namespace, host_port, store):
    server = static_namespace.model_server(**static(host_port, models=[store.model(1)], replicas=2))
    nodes = server.settle(2)
    before = server.containers()

    def changed():
        if not server.in_service():
            pytest.fail("every replica is out at once")
        return not set(before.values()) & set(server.containers().values()) and server.settle(
            nodes, timeout=0
        )

    with server.load() as load:
        server.patch(resources={"limits": {"memory": "256Mi"}})
        eventually(changed, "new pods on both nodes")
        good = {node: NodeFiles(server, node).manifest.read_text() for node in nodes}
        containers = server.containers()

        server.patch(resources={"limits": {"memory": "8Mi"}})
        server.wait("Stalled", saying="the last good one stays")
        eventually(lambda: {node: NodeFiles(server, node).manifest.read_text() for node in nodes} == good)
        eventually(
            lambda: server.in_service() == nodes and len(server.versions()) == 2, "the good pod to return"
        )
    assert not load.failures
    assert containers.items() & server.containers().items(), "the bad pod went further than one node"


def test_the_mode_changes_in_both_directions_under_load(static_namespace, host_port, store):
    server = static_namespace.model_server(models=[store.model(1)], replicas=1)
    [node] = server.settle(1)

    def modes():
        return [pod["metadata"]["labels"]["modelet.dev/mode"] for pod in server.owned("pods")]

    with server.load() as load:
        server.patch(**static(host_port))
        eventually(lambda: modes() == ["StaticPod"] and not server.owned("daemonsets"))
        server.settle([node])
        server.patch(mode="DaemonSet", hostPort=None)
        eventually(lambda: modes() == ["DaemonSet"])
        server.settle([node])
    assert not load.failures
    eventually(lambda: not NodeFiles(server, node).present(), "the static pod's files to go")


def test_each_refusal_says_what_to_change(cluster, namespace, static_namespace, host_port, store):
    base = static(host_port, models=[store.model(1)], nodeSelector={"kubernetes.io/hostname": "n1"})

    def refused(name, saying, within=static_namespace, **spec):
        server = within.model_server(name, **base | spec)
        server.wait("Stalled", saying=saying)
        assert not NodeFiles(server, "n1").manifest.exists()
        return server

    refused("elsewhere", r"staticPods\.namespaces", within=namespace)
    refused("high", "1024 to 29999", hostPort=29999)
    refused("unlisted", r"staticPods\.secretNames", access={"tokenSecretName": "other"})
    refused("huge", "NoRoom: .*lower resources.requests", resources={"requests": {"memory": "9Ti"}})
    refused("no-secret", "there is no Secret token", access={"tokenSecretName": "token"}).delete()

    def is_baseline_enforced():
        try:
            static_namespace.kubectl("run", "any", "--image=any", "--privileged", "--dry-run=server")
        except CommandFailed as refusal:
            return "PodSecurity" in refusal.stderr
        return False

    static_namespace.create("baseline")
    eventually(is_baseline_enforced, "the API server to see the namespace's label")
    local = {"name": "m", "uri": f"http://127.0.0.1:{host_port + 3}/status"}
    server = refused("unseen", "PodRefused: .*PodSecurity", hostPort=host_port + 2, models=[local])
    static_namespace.create("privileged")
    server.wait("Stalled", saying="loopback")
    refused("second", f"PortTaken: .*{host_port + 3}", hostPort=host_port + 3)


def test_the_kubelets_own_refusal_is_passed_on(cluster, static_namespace, host_port, store):
    # Its namespace does not exist, so it has no mirror and only the kubelet knows of its port.
    container = {
        "name": "squatter",
        "image": "lab.local/busybox:1",
        "args": ["httpd", "-f", "-p", str(host_port)],
        "ports": [{"containerPort": host_port}],
    }
    spec = {"hostNetwork": True, "terminationGracePeriodSeconds": 1, "containers": [container]}
    metadata = {"name": f"squatter-{host_port}", "namespace": "absent"}
    manifest = cluster.file("n2", f"/etc/kubernetes/manifests/squatter-{host_port}.json")
    manifest.write_text(json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
    try:
        eventually(lambda: re.search(f":{host_port} ", cluster.on("n2", "ss", "-ltn")), "the squatter")
        on_n2 = {"kubernetes.io/hostname": "n2"}
        server = static_namespace.model_server(
            **static(host_port, models=[store.model(1)], nodeSelector=on_n2)
        )
        server.wait("Stalled", saying="PodRefused: node n2: .*port")
        server.delete()
    finally:
        manifest.unlink()
    # It has no mirror, so nothing else would keep the next test from the port.
    eventually(lambda: f":{host_port} " not in cluster.on("n2", "ss", "-ltn"), "the squatter to go")


@pytest.mark.disruptive
def test_static_replicas_follow_node_problems_and_drains(cluster, static_namespace, host_port, store):
    everywhere = static_namespace.model_server("all", **static(host_port, models=[store.model(1)]))
    one = static_namespace.model_server("one", **static(host_port + 2, models=[store.model(1)], replicas=1))
    everywhere.settle()
    [drained] = one.settle(1)

    # An earlier test's pods may still be leaving, and kubectl refuses a pod whose DaemonSet is gone.
    cluster.kubectl("drain", drained, "--ignore-daemonsets", "--pod-selector=modelet.dev/server in (all,one)")
    eventually(lambda: one.in_service() not in ([], [drained]) and not NodeFiles(one, drained).present())
    cluster.kubectl("uncordon", drained)

    everywhere.settle()
    cluster.set_condition(drained, "KernelDeadlock")
    healthy = sorted(set(cluster.nodes) - {drained})
    eventually(lambda: everywhere.in_service() == healthy, "the sick node to leave the Service")

    def is_told_to_serve():
        with closing(Client(cluster, Address(cluster.address(drained), host_port + 1))) as client:
            return json.loads(client.call("/status"))["inTraffic"]

    eventually(lambda: not is_told_to_serve(), "the agent to tell the server")
    mirror = everywhere.pods()[drained]["metadata"]
    static_namespace.kubectl("delete", "pod", mirror["name"], "--wait=false")

    def is_back_and_out_of_traffic():
        new = everywhere.pods()[drained]["metadata"]
        return new["uid"] != mirror["uid"] and new["labels"]["modelet.dev/traffic"] == "off"

    eventually(is_back_and_out_of_traffic, "the mirror to return")
    assert not is_told_to_serve()


def test_a_bad_tls_renewal_never_reaches_the_disk(cluster, static_namespace, host_port, store, tmp_path):
    def issue():
        new_key = [
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
            "-nodes",
            "-keyout",
            tmp_path / "key",
        ]
        certificate = run("openssl", "req", "-x509", "-subj", "/CN=demo", *new_key)
        return {"tls.crt": certificate, "tls.key": (tmp_path / "key").read_text()}

    first, second = issue(), issue()
    static_namespace.secret("login", first)
    access = {"anonymous": True, "tlsSecretName": "login"}
    server = static_namespace.model_server(
        **static(host_port, models=[store.model(1)], replicas=1, access=access)
    )
    [node] = server.settle(1)
    address = server.pod_address(node)
    assert ssl.get_server_certificate(address) == first["tls.crt"]

    static_namespace.secret("login", first | {"tls.crt": second["tls.crt"]})
    eventually(lambda: "no matching" in server.replicas()[node]["status"]["agent"]["refusal"]["message"])
    assert first["tls.crt"] in (NodeFiles(server, node).state / "config/tls/tls.crt").read_text()
    static_namespace.secret("login", second)
    eventually(lambda: ssl.get_server_certificate(address) == second["tls.crt"], "the renewal")


@pytest.mark.disruptive
def test_a_server_that_is_applied_again_does_not_count_the_pod_of_the_last(
    cluster, static_namespace, host_port, store
):
    spec = static(host_port, models=[store.model(1)], nodeSelector={"kubernetes.io/hostname": "n1"})
    server = static_namespace.model_server(**spec)
    server.settle(["n1"])
    old = server.containers()

    # A paused agent leaves the old pod running for as long as the test needs.
    [agent] = processes(cluster, "n1", "agent")
    cluster.on("n1", "kill", "-STOP", agent.name)
    try:
        server.delete()
        eventually(lambda: not server.owned("modelreplicas") and not server.owned("services"), "them to go")
        static_namespace.model_server(**spec)
        eventually(lambda: server.pods()["n1"]["metadata"]["labels"]["modelet.dev/traffic"] == "off")
        server.wait("Ready", "False")
        assert server.containers() == old
    finally:
        cluster.on("n1", "kill", "-CONT", agent.name)
    server.settle(["n1"])
    assert server.containers() != old
    assert server.version_on("n1") == 1
