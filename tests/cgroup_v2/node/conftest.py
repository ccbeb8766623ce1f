"""`make test-cgroup-v2` runs this, on a cluster of its own whose second node is an emulated machine.

The control plane and the operator stay outside the machine, since emulation is slow.
"""

import sys

import pytest

from lab import Cluster, Namespace, Store, eventually
from lab.cluster import LAB_DIR, LABCLUSTER, in_network, is_ready, run, run_in_network
from lab.installation import IMAGE_ARCHIVE, SYSTEM_NAMESPACE, helm_upgrade, running_cluster, why_no_cluster
from lab.report import describe

LONGEST_BOOT = 900


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if config.option.collectonly or config.option.help or why_no_cluster() or in_network():
        return None
    with running_cluster(nodes=2):
        return run_in_network(sys.executable, "-m", "pytest", *config.invocation_params.args)


@pytest.fixture
def cluster():
    if reason := why_no_cluster():
        pytest.fail(reason)
    return Cluster()


@pytest.fixture
def emulated_node(cluster):
    real, emulated = cluster.nodes

    def boot_id(node):
        return node["status"]["nodeInfo"]["bootID"]

    def has_booted():
        node = cluster.get("nodes", emulated)
        return boot_id(node) != real_boot and is_ready(node) and not node["spec"].get("taints")

    real_boot = boot_id(cluster.get("nodes", real))
    run(LABCLUSTER, "load", IMAGE_ARCHIVE)
    run(LABCLUSTER, "emulate", emulated)
    Namespace(cluster, SYSTEM_NAMESPACE).create()
    helm_upgrade(values={"operator": {"replicas": 1, "nodeSelector": {"kubernetes.io/hostname": real}}})
    eventually(has_booted, "the emulated node", timeout=LONGEST_BOOT)
    return emulated


@pytest.fixture
def kernel_log(emulated_node):
    return LAB_DIR / emulated_node / "log/console.log"


@pytest.fixture
def namespace(cluster):
    namespace = Namespace(cluster, "limits")
    namespace.create()
    return namespace


@pytest.fixture
def store(cluster):
    store = Store()
    yield store
    store.off()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and (cluster := item.funcargs.get("cluster")):
        report.sections.append(("the cluster", "\n".join(describe(cluster, ["limits"]))))
        for log in sorted(LAB_DIR.glob(f"{cluster.nodes[-1]}/log/*.log")):
            report.sections.append((log.name, log.read_text(errors="replace")[-3000:]))
    return report
