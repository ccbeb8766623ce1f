"""Downloads that are cut, stalled, refused or damaged."""

import os
import pty
import subprocess

import pytest

from lab import eventually, models
from source.samples import LARGE, SMALL, sha256
from source.web import Fault, flipped

PART = len(LARGE) // 11


def test_a_download_cut_ten_times_ends_right_and_moves_each_byte_once(web, user):
    web.faults.extend([Fault(after=PART)] * 10)
    assert user.digest(web.put("m.onnx", LARGE)) == sha256(LARGE)
    assert (len(web.gets()), web.sent) == (11, len(LARGE))


def test_a_pin_lets_a_download_resume_where_the_server_names_no_version(web, user):
    web.etags = False
    web.faults.append(Fault(after=PART))
    assert user.digest(web.put("m.onnx", LARGE), "--sha256", sha256(LARGE)) == sha256(LARGE)
    assert web.sent == len(LARGE)


def test_a_server_that_ignores_ranges_still_ends_right(web, user):
    web.ranges = False
    web.faults.extend([Fault(after=2 * PART), Fault(after=PART)])
    assert user.digest(web.put("m.onnx", LARGE)) == sha256(LARGE)


@pytest.mark.parametrize("etags", [True, False])
@pytest.mark.parametrize("newer", [models.adder(4, ballast=3_000_000), SMALL], ids=["same size", "shorter"])
def test_two_versions_are_never_joined(web, user, etags, newer):
    web.etags = etags
    web.faults.extend([Fault(after=PART), Fault(status=403)])
    user.refusal(web.put("m.onnx", LARGE))
    assert user.digest(web.put("m.onnx", newer)) == sha256(newer)


def test_a_stalled_connection_is_replaced(web, user):
    web.faults.append(Fault(after=PART, hold=True))
    assert user.digest(web.put("m.onnx", LARGE), MODELET_STALL_TIMEOUT="2s") == sha256(LARGE)
    assert web.gets()[1].headers["Range"] == f"bytes={PART}-"


def test_a_killed_server_resumes_from_what_reached_the_disk(web, pod):
    web.faults.extend([Fault(after=PART), Fault(after=0, hold=True)])
    pod.want(web.put("m.onnx", LARGE))
    eventually(lambda: len(web.gets()) == 2, "the second request")
    pod.server.kill()
    assert pod.start().served()["digest"] == sha256(LARGE)
    assert web.sent == len(LARGE)


def test_a_damaged_part_on_disk_is_not_resumed(web, user):
    web.faults.extend([Fault(after=PART), Fault(status=403)])
    user.refusal(web.put("m.onnx", LARGE))
    [part] = [file for file in user.cache.glob("partial/*/*") if file.stat().st_size == PART]
    part.write_bytes(flipped(part.read_bytes(), PART // 2))
    assert user.digest(web.url("m.onnx")) == sha256(LARGE)


def test_passing_errors_are_retried_at_once_and_permanent_ones_are_not(web, user):
    web.faults.extend([Fault(status=503), Fault(status=429)])
    assert user.digest(web.put("m.onnx", SMALL)) == sha256(SMALL)
    assert "404" in user.refusal(web.url("missing.onnx"))
    assert [request.target for request in web.requests] == ["/m.onnx"] * 3 + ["/missing.onnx"]


def test_status_tells_the_causes_apart(web, pod):
    url = web.put("m.onnx", SMALL)
    assert pod.want(web.url("missing.onnx")).failure().startswith("ModelNotFound")
    assert pod.want(web.put("page.onnx", b"<html>Log in")).failure().startswith("InvalidModel")
    mismatch = pod.want(url, sha256="0" * 64).failure()
    assert mismatch.startswith("DigestMismatch") and sha256(SMALL) in mismatch
    web.off()
    assert pod.want(web.url("other.onnx")).failure().startswith("SourceUnavailable")


def test_a_byte_flipped_on_the_way_is_caught_and_fetched_again(web, pod):
    web.faults.append(Fault(flip=PART))
    assert pod.want(web.put("m.onnx", LARGE), sha256=sha256(LARGE)).served()["digest"] == sha256(LARGE)
    assert "DigestMismatch" in pod.server.log


def test_a_wrong_file_at_the_source_is_not_downloaded_for_ever(web, pod):
    pod.want(web.put("m.onnx", flipped(LARGE, PART)), sha256=sha256(LARGE))
    eventually(lambda: len(web.gets()) >= 3, "three attempts")
    assert pod.failure().startswith("DigestMismatch") and pod.entries() == set()
    assert web.sent < 2 * len(LARGE) + 100
    web.put("m.onnx", LARGE)
    assert pod.served()["digest"] == sha256(LARGE)


def test_status_shows_progress(web, pod):
    web.faults.append(Fault(after=PART, hold=True))
    pod.want(web.put("m.onnx", LARGE))
    expected = {"revision": pod.revision, "model": "m", "fetchedBytes": PART, "totalBytes": len(LARGE)}
    eventually(lambda: pod.server.status["progress"] == expected, "the progress")
    web.release.set()
    pod.served()
    assert pod.server.status["progress"] is None


def test_a_terminal_shows_a_bar_and_a_pipe_does_not(web, user):
    web.faults.append(Fault(after=PART, hold=True))
    screen, terminal = pty.openpty()
    command = [os.environ["MODELET"], "inspect", web.put("m.onnx", LARGE)]
    with subprocess.Popen(command, env=user.env | {"TERM": "xterm"}, stdout=-1, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"/2.86 MiB" not in shown:
            shown += os.read(screen, 4096)
        web.release.set()
        assert sha256(LARGE).encode() in process.communicate()[0]
    os.close(screen)
    assert "fetching" not in user.inspect(web.put("again.onnx", LARGE)).stderr
