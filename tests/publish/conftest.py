"""`make test-publish` runs this, on the network of a cluster of its own."""

import sys

import pytest

from lab.cluster import PROJECT, in_network, run, run_in_network
from lab.installation import running_cluster, why_no_cluster

# Nothing can be installed from inside the cluster's network.
PROGRAMS = [
    "buildah",
    "containerd",
    "docker-registry",
    "dockerd",
    "helm",
    "openssl",
    "oras",
    "qemu-aarch64",
    "skopeo",
]


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    if config.option.collectonly or config.option.help or why_no_cluster() or in_network():
        return None
    run(PROJECT / "tools/install", *PROGRAMS)
    with running_cluster():
        return run_in_network(sys.executable, "-m", "pytest", *config.invocation_params.args)
