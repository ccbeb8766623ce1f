"""What to show of the cluster when a test fails."""

from collections.abc import Iterator

from lab.cluster import Cluster, CommandFailed
from lab.installation import SYSTEM_NAMESPACE


def describe(cluster: Cluster, namespaces: list[str]) -> Iterator[str]:
    logs = ["logs", "--prefix", "--ignore-errors", "--max-log-requests=20", "--selector"]
    commands = [
        ["get", "nodes"],
        ["-n", SYSTEM_NAMESPACE, *logs, "app.kubernetes.io/name=modelet", "--tail=25"],
    ]
    for name in namespaces:
        commands += [
            ["-n", name, "get", "modelservers,modelreplicas,daemonsets,pods,endpointslices", "-o", "wide"],
            [
                "-n",
                name,
                "get",
                "modelservers,modelreplicas",
                "-o",
                r'jsonpath={range .items[*]}{.status}{"\n"}{end}',
            ],
            ["-n", name, "events"],
            ["-n", name, *logs, "modelet.dev/server", "--tail=15"],
        ]
    for command in commands:
        yield f"$ kubectl {' '.join(command)}"
        try:
            yield cluster.kubectl("--request-timeout=5s", *command)
        except CommandFailed as error:
            yield str(error)
