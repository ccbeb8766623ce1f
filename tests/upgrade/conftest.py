"""`make test-upgrade` runs this, on a cluster of its own that starts with the last release."""

import os
import sys
from pathlib import Path

import pytest

from lab import Cluster, Store
from lab.cluster import in_network, run_in_network
from lab.installation import STATIC_NAMESPACES, install_released, running_cluster, why_no_cluster
from lab.report import describe


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if config.option.collectonly or config.option.help or why_no_cluster() or in_network():
        return None
    with running_cluster():
        return run_in_network(sys.executable, "-m", "pytest", *config.invocation_params.args)


@pytest.fixture
def cluster():
    if reason := why_no_cluster():
        pytest.fail(reason)
    cluster = Cluster()
    install_released(cluster, Path(os.environ["RELEASED"]))
    return cluster


@pytest.fixture
def store(cluster):
    store = Store()
    yield store
    store.off()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        report.sections.append(
            ("the cluster", "\n".join(describe(item.funcargs["cluster"], STATIC_NAMESPACES[:1])))
        )
    return report
