"""What the cache keeps, and what it survives."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab import eventually, models
from source.samples import LARGE, OTHER, SMALL, SPLIT, sha256, tar, zipped
from source.web import Fault, flipped
from support.programs import program


def after_mounting(script: str, folder: Path) -> list[str]:
    """A command's prefix that first runs `script` on "$0", in a mount namespace of its own."""
    private = ["unshare", "--map-root-user", "--mount"]
    if os.uname().sysname != "Linux" or subprocess.run([*private, "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    return [*private, "sh", "-ec", f'{script}; exec "$@"', str(folder)]


@pytest.mark.parametrize("where", ["beside", "archive", "elsewhere"])
def test_a_restart_asks_the_source_nothing_and_needs_none(web, pod, where):
    files = SPLIT | {"check.npz": models.check(4)}
    web.files = files | {"all.tar": tar(files)}
    check = {"uri": web.url("check.npz")} if where == "elsewhere" else {"path": "check.npz"}
    before = pod.want(web.url("all.tar" if where == "archive" else "model.onnx"), check=check).served()
    assert len(web.requests) == (1 if where == "archive" else 3)
    web.requests.clear()
    pod.server.kill()
    assert pod.start().served() == before
    assert web.requests == []
    web.off()
    pod.server.kill()
    assert (pod.start().served(), pod.version()) == (before, 4)


def test_the_command_line_downloads_again_only_what_has_changed(web, user):
    url = web.put("m.onnx", SMALL)
    assert [user.digest(url), user.digest(url), web.sent] == [sha256(SMALL), sha256(SMALL), len(SMALL)]
    assert user.digest(web.put("m.onnx", OTHER)) == sha256(OTHER)
    web.off()
    assert user.digest(url) == sha256(OTHER)


def test_a_new_check_beside_a_cached_model_does_not_bring_the_model_again(web, pod):
    url = web.put("m.onnx", LARGE)
    check = web.files["check.npz"] = models.check(3)
    pod.want(url).served()
    # The rest of the model comes only to a client that asks for it a second time.
    web.faults.append(Fault(after=1000, hold=True))
    assert pod.want(url, check={"path": "check.npz"}).served()["checkDigest"] == sha256(check)
    assert web.sent == len(LARGE) + 1000 + len(check)


def test_a_new_check_is_found_in_the_archive_of_a_cached_model(web, pod):
    url = web.put("m.onnx", tar({"m.onnx": SMALL, "check.npz": models.check(1)}))
    pod.want(url).served()
    assert pod.want(url, check={"path": "check.npz"}).served()["checkDigest"]


@pytest.mark.parametrize("name", ["model.onnx", "weights.bin", "check.npz"])
def test_a_byte_flipped_in_the_cache_is_caught_and_fetched_again(web, pod, name):
    web.files = SPLIT | {"check.npz": models.check(4)}
    before = pod.want(web.url("model.onnx"), check={"path": "check.npz"}).served()
    pod.server.kill()
    [file] = pod.cache.glob(f"entries/*/files/{name}")
    file.write_bytes(flipped(file.read_bytes(), 3))
    assert (pod.start().served(), pod.version()) == (before, 4)
    assert file.read_bytes() == web.files[name]


def test_a_cache_of_truncated_files_is_filled_again(web, pod):
    before = pod.want(web.put("m.tar", tar(SPLIT))).served()
    pod.server.kill()
    for file in filter(Path.is_file, pod.cache.rglob("*")):
        os.truncate(file, file.stat().st_size // 2)
    assert pod.start().served() == before


def test_an_entry_is_on_disk_before_the_rename_that_shows_it(web, user, tmp_path):
    trace = [program("strace"), "-fy", "-o", tmp_path / "calls", "-e", "trace=fsync,/^rename"]
    command = [*trace, os.environ["MODELET"], "inspect", web.put("m.tar", tar(SPLIT))]
    subprocess.run(command, env=user.env, check=True, capture_output=True)
    before, after = re.split(r"rename.*/entries/\w+\"", (tmp_path / "calls").read_text())
    synced = set(re.findall(r"fsync\(\d+<.*/(entry.*?)>", before))
    assert synced >= {"entry", "entry/files", *(f"entry/files/{name}" for name in SPLIT)}
    assert re.search(r"fsync\(\d+<.*/entries>", after)


def test_a_pod_keeps_what_serves_the_revision_before_and_its_latest_attempt(web, pod):
    versions = [models.adder(version) for version in range(5)]
    for number, content in enumerate(versions):
        pod.want(web.put(f"{number}.onnx", content)).served()
    failing = {"uri": web.put("check.npz", models.check(99))}
    for number in 7, 8, 9:
        assert (
            "CheckFailed"
            in pod.want(web.put(f"{number}.onnx", models.adder(number)), check=failing).failure()
        )
    assert pod.entries() == set(map(sha256, [*versions[-2:], models.adder(9), web.files["check.npz"]]))


def test_the_limit_evicts_the_oldest_but_not_what_another_process_serves(web, pod, user):
    oldest, newer, newest = (models.adder(version, ballast=3_000_000) for version in (5, 6, 7))
    user.cache.parent.mkdir(parents=True)
    user.cache.symlink_to(pod.cache)
    pod.want(web.put("served.onnx", LARGE)).served()
    user.digest(web.put("oldest.onnx", oldest))
    user.digest(web.put("newer.onnx", newer))
    command = [os.environ["MODELET"], "serve", web.put("newest.onnx", newest), "--listen=127.0.0.1:0"]
    with subprocess.Popen([*command, "--cache-limit=10000000"], env=user.env) as server:
        try:
            eventually(lambda: sha256(newest) in pod.entries(), "the download")
        finally:
            server.kill()
    assert pod.entries() == set(map(sha256, [LARGE, newer, newest]))


def test_a_model_whose_name_has_left_the_config_is_evicted(web, pod):
    for version in range(5, 9):
        pod.want(web.put(f"{version}.onnx", models.adder(version)), name=f"m{version}").served()
    eventually(lambda: sha256(models.adder(5)) not in pod.entries(), "the first model to go")


def test_an_abandoned_download_is_removed_after_a_week(web, user):
    for name in "old.onnx", "recent.onnx":
        web.faults.extend([Fault(after=1000), Fault(status=403)])
        user.refusal(web.put(name, LARGE))
    old, recent = sorted(user.cache.glob("partial/*"), key=os.path.getmtime)
    os.utime(old, (0, 0))
    user.digest(web.put("m.onnx", SMALL))
    assert list(user.cache.glob("partial/*")) == [recent]


def test_a_model_above_the_limit_is_refused(web, pod):
    pod.start("--cache-limit=1000000")
    assert "larger than the cache's limit" in pod.want(web.put("m.onnx", LARGE)).failure()


@pytest.mark.parametrize("name", ["m.onnx", "m.zip"])
def test_a_full_disk_is_a_clear_error_that_ends_when_there_is_room(web, pod, name):
    web.files = {"m.onnx": LARGE, "m.zip": zipped({"m.onnx": LARGE})}
    small_disk = 'mount -t tmpfs -o size=4m tmpfs "$0"; head -c 2000000 /dev/zero >"$0/ballast"'
    pod.start(prefix=after_mounting(small_disk, pod.cache))
    assert re.match("DiskFailure: .*disk is full", pod.want(web.url(name)).failure())
    os.remove(f"/proc/{pod.server.process.pid}/root{pod.cache}/ballast")
    assert pod.served()["digest"] == sha256(LARGE)


def test_a_cached_model_restarts_on_a_read_only_disk(web, pod):
    web.files = SPLIT | {"check.npz": models.check(4)}
    before = pod.want(web.url("model.onnx"), check={"path": "check.npz"}).served()
    pod.server.kill()
    pod.start(prefix=after_mounting('mount --bind -o ro "$0" "$0"', pod.cache))
    assert pod.served() == before
    assert re.match("DiskFailure: .*read-only", pod.want(web.put("new.onnx", OTHER)).failure())
    assert pod.version() == 4


def test_several_processes_can_fetch_into_one_cache(web, user):
    urls = [web.put(f"{number % 2}.tar", tar(SPLIT)) for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(user.digest, urls)) == {sha256(SPLIT)}
    assert list(user.cache.glob("partial/*")) == []
