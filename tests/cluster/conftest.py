"""Tests against real kubelets. `make test-cluster` runs them; docs/development.md says more.

pytest starts the clusters, installs the chart, and runs itself again with each worker on one's network.
"""

import fcntl
import os
import secrets
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from lab import Cluster, Namespace, Store, eventually
from lab.cluster import LAB_DIR, PROJECT, host_pid, in_network, run, run_in_network
from lab.installation import (
    STATIC_NAMESPACES,
    running_cluster,
    wait_until_running,
    why_no_cluster,
)
from lab.report import describe
from lab.rollouts import static_mode

# These tests mostly wait, and a disruptive one takes a whole cluster. So there are several, with more
# workers than a machine has cores.
CLUSTERS = 3
WORKERS_PER_CLUSTER = 2
FIRST_HOST_PORT = 20000
# A test may sit through several of the kubelet's back-offs, of a minute or more each.
LONGEST_TEST = 900
# Nothing can be installed from inside the cluster's network.
PROGRAMS = ["prometheus", "luajit", "docker-registry", "oras"]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    options = config.option
    if options.collectonly or options.help or options.tx or why_no_cluster() or in_network():
        return None
    run(PROJECT / "tools/install", *PROGRAMS)
    again = [sys.executable, "-m", "pytest", *config.invocation_params.args]
    chose_workers = options.numprocesses is not None
    count = 1 if chose_workers or host_pid("switch") else int(os.environ.get("LAB_CLUSTERS", CLUSTERS))
    with ExitStack() as stack:
        folders = [LAB_DIR, *(f"{LAB_DIR}-{number}" for number in range(1, count))]
        networks = [stack.enter_context(running_cluster(folder)) for folder in folders]
        installs = [subprocess.Popen([*network, sys.executable, "-m", "lab"]) for network in networks]
        if failed := max(install.wait() for install in installs):
            return failed
        if chose_workers:
            return run_in_network(*again)
        pythons = [shlex.join([*network, sys.executable]) for network in networks] * WORKERS_PER_CLUSTER
        workers = [f"--tx=popen//python={python}" for python in pythons]
        return run_in_network(*again, "--dist=load", "--maxschedchunk=1", *workers)


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(LONGEST_TEST))
    items.sort(key=lambda item: item.get_closest_marker("disruptive") is not None)


@pytest.fixture(scope="session")
def session_cluster():
    if reason := why_no_cluster():
        pytest.skip(reason)
    return Cluster()


@pytest.fixture
def cluster(request, session_cluster):
    """Shared with other tests, unless this one is disruptive: then it is restored afterwards."""
    disruptive = request.node.get_closest_marker("disruptive")
    with open(LAB_DIR / "tests.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if disruptive else fcntl.LOCK_SH)
        yield session_cluster
        if disruptive:
            session_cluster.restore()
            wait_until_running(session_cluster)


@pytest.fixture
def store(cluster):
    store = Store()
    yield store
    store.off()


@pytest.fixture
def namespace(cluster):
    """A new namespace that enforces the `restricted` Pod Security level."""
    wait_until_running(cluster)
    namespace = Namespace(cluster, f"test-{secrets.token_hex(3)}")
    namespace.create()
    yield namespace
    wake_control_plane(cluster)
    namespace.kubectl("delete", "modelservers", "--all")
    cluster.kubectl("delete", "namespace", namespace.name, "--wait=false", "--ignore-not-found")


@pytest.fixture
def static_namespace(cluster):
    """An empty namespace that allows static pods, and the Secrets `token` and `login`."""
    wait_until_running(cluster)
    with ExitStack() as locks:
        for name in STATIC_NAMESPACES:
            with suppress(BlockingIOError):
                lock = locks.enter_context(open(LAB_DIR / f"{name}.lock", "w"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
        else:
            pytest.fail("every static namespace is in use; run fewer tests at once")
        namespace = Namespace(cluster, name)
        eventually(lambda: not namespace.items("pods"), f"an earlier test's pods to leave {name}")
        yield namespace
        wake_control_plane(cluster)
        namespace.kubectl("delete", "modelservers,secrets,resourcequotas,events", "--all")
        namespace.create("privileged")


@pytest.fixture
def host_port(static_namespace):
    """The first of ten ports that no other test uses."""
    return FIRST_HOST_PORT + 10 * STATIC_NAMESPACES.index(static_namespace.name)


@pytest.fixture(params=["DaemonSet", "StaticPod"])
def either_mode(request):
    """A namespace, and the fields of a spec that choose the mode."""
    if request.param == "DaemonSet":
        return request.getfixturevalue("namespace"), {}
    return request.getfixturevalue("static_namespace"), static_mode(request.getfixturevalue("host_port"))


def wake_control_plane(cluster):
    """A test that failed may have left it off."""
    try:
        cluster.items("nodes")
    except OSError:
        cluster.restore()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and (cluster := item.funcargs.get("cluster")):
        values = [*item.funcargs.values(), *item.funcargs.get("either_mode", [])]
        names = [value.name for value in values if isinstance(value, Namespace)]
        report.sections.append(("the cluster", "\n".join(describe(cluster, names))))
    return report
