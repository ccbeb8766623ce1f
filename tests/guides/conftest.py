"""`make test-guides` follows the guides in a cluster of its own, which starts without modelet."""

import sys

import pytest

from lab import Cluster
from lab.cluster import in_network, run_in_network
from lab.installation import running_cluster, why_no_cluster
from support import guides


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if config.option.collectonly or config.option.help or why_no_cluster() or in_network():
        return None
    # Nothing can be downloaded from inside the cluster's network.
    guides.hub_model()
    with running_cluster():
        return run_in_network(sys.executable, "-m", "pytest", *config.invocation_params.args)


@pytest.fixture(scope="session")
def cluster():
    if reason := why_no_cluster():
        pytest.skip(reason)
    return Cluster()
