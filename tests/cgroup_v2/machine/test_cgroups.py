"""The cgroups that the tools make. `make test-cgroup-v2` runs this in an emulated machine."""

import os
import subprocess
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[3]
# As in a privileged container, there is no systemd, and the topmost cgroup in sight has processes.
CONTAINER = """
    exec unshare --cgroup --mount bash -ec '
        mount -t tmpfs run /run
        umount /sys/fs/cgroup
        mount -t cgroup2 cgroup2 /sys/fs/cgroup
        exec "$@"' - "$@"
"""


def scope(*properties):
    return ["systemd-run", "--quiet", "--scope", *(f"--property={setting}" for setting in properties)]


def container(*properties):
    return [*scope(*properties), "bash", "-c", CONTAINER, "-"]


on_both = pytest.mark.parametrize("host", [scope(), container("Delegate=yes")], ids=["systemd", "container"])


@pytest.fixture(autouse=True)
def bridge_filter():
    """A container cannot load modules."""
    subprocess.run(["modprobe", "br_netfilter"], check=True)


def run(host, script, folder):
    return subprocess.run(
        [*host, "unshare", "--net", "bash", "-exc", script],
        env=os.environ | {"LAB_DIR": str(folder), "PATH": f"{PROJECT}/tools:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )


@on_both
def test_a_node_gets_the_controllers_at_each_boot_and_leaves_no_cgroup(host, tmp_path):
    script = """
        echo 1 >"$LAB_DIR/node-count"
        for boot in 1 2; do
            ip link add "cable$boot" type veth peer name "socket$boot"
            labcluster join n1 "cable$boot" &
            until pid=$(labcluster pid n1) && test -e "/proc/$pid/root/run/containerd.toml"; do
                kill -0 $! && sleep 2
            done
            labcluster on n1 sh -c 'cd /sys/fs/cgroup && mkdir -p pods/pod && cat pods/cgroup.controllers'
            cgroup=$(cat "$LAB_DIR/n1/cgroups")
            test -d "$cgroup/pods/pod"
            labcluster off n1
            test ! -e "$cgroup"
            wait
        done
    """
    done = run(host, script, tmp_path)
    assert done.returncode == 0, done.stderr + (tmp_path / "n1/log/init.log").read_text()
    first, second = (set(line.split()) for line in done.stdout.splitlines())
    assert first == second >= {"cpu", "memory", "pids"}


def test_systemd_leaves_the_limits_in_a_delegated_cgroup_alone(tmp_path):
    script = """
        delegate bash -ec '
            cd "$DELEGATED_CGROUP"
            mkdir limited
            echo 50000 >limited/cpu.max
            systemctl daemon-reload
            cat limited/cpu.max'
    """
    done = run(scope(), script, tmp_path)
    assert done.stdout == "50000 100000\n", done.stderr


def test_a_container_keeps_one_cgroup_for_its_processes(tmp_path):
    script = "delegate true; delegate printenv DELEGATED_CGROUP; cat /proc/self/cgroup"
    done = run(container("Delegate=yes"), script, tmp_path)
    assert done.stdout == "/sys/fs/cgroup\n0::/processes\n", done.stderr


def test_the_check_says_why_cgroups_cannot_be_made(tmp_path):
    script = "mount -o remount,bind,ro /sys/fs/cgroup; labcluster check"
    done = run(container("Delegate=yes"), script, tmp_path)
    assert done.returncode and "/sys/fs/cgroup is read-only" in done.stderr
