"""Archives and folders: one digest however a model is packed, and nothing outside its folder."""

import gzip
import subprocess
import tarfile

import pytest
import zstandard

from source.samples import (
    OTHER,
    SAVED_MODEL,
    SMALL,
    SPLIT,
    sha256,
    tar,
    under,
    with_external_data,
    write,
    zipped,
)
from source.web import flipped

PACKINGS = {
    "tar": tar,
    "tgz": lambda files: gzip.compress(tar(files)),
    "tar.zst": lambda files: zstandard.compress(tar(files)),
    "zip": zipped,
}
CLUTTER = {"README.md": b"hello", "._model.onnx": b"\0\5\26\7", "__MACOSX/model.onnx": b"\0"}


@pytest.mark.parametrize("packing", PACKINGS)
def test_packing_makes_no_difference_to_the_digest(web, user, tmp_path, packing):
    archive = PACKINGS[packing](under("./export", SPLIT | CLUTTER))
    assert user.digest(web.put("download", archive)) == sha256(SPLIT)
    assert user.digest(write(tmp_path, {f"m.{packing}": archive}) / f"m.{packing}") == sha256(SPLIT)


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_a_compressed_file_is_that_file(web, user, compress):
    assert user.digest(web.put("m.onnx.gz", compress(SMALL))) == sha256(SMALL)


def test_a_folder_s_digest_is_what_the_docs_command_prints(web, user, tmp_path):
    files = SAVED_MODEL | {"fingerprint.pb": b"unread", "variables/._variables.index": b"\0"}
    folder = write(tmp_path / "saved", files)
    command = "LC_ALL=C; sha256sum assets/* saved_model.pb variables/* | sha256sum"
    printed = subprocess.check_output(command, shell=True, cwd=folder, text=True).split()[0]
    assert user.digest(folder, loads=False) == printed == sha256(SAVED_MODEL)
    assert user.digest(web.put("m.zip", zipped(under("defects/7", files))), loads=False) == printed


def test_the_pin_may_be_the_archive_s_own_digest(web, user):
    url = web.put("m.tar", tar(SPLIT))
    for _ in range(2):
        assert user.digest(url, "--sha256", sha256(tar(SPLIT))) == sha256(SPLIT)
    assert len(web.requests) == 1


def test_the_pin_covers_external_data(web, user):
    web.files = SPLIT | {"weights.bin": flipped(SPLIT["weights.bin"], 100)}
    assert "expected sha256" in user.refusal(web.url("model.onnx"), "--sha256", sha256(SPLIT))


def test_several_models_are_listed_and_one_can_be_chosen(web, user):
    url = web.put("m.zip", zipped({"a.onnx": SMALL, "b\\M.ONNX": OTHER}))
    assert "2 models: a.onnx, b/M.ONNX; choose one with `path`" in user.refusal(url)
    assert user.digest(url, "--path", "b") == sha256(OTHER)
    assert web.sent < 2 * len(web.files["m.zip"])
    assert "it holds a.onnx, b/M.ONNX" in user.refusal(url, "--path", "c.onnx")


def test_links_inside_an_archive_work(web, user):
    archive = tar({"snapshot/model.onnx": "../blobs/1f", "blobs/1f": SMALL})
    assert user.digest(web.put("m.tar", archive)) == sha256(SMALL)


def test_nothing_reaches_outside_its_folder(web, user, tmp_path):
    outside = write(tmp_path / "outside", {"weights.bin": SPLIT["weights.bin"]})
    up = "../" * 30 + str(outside).lstrip("/")
    hostile = {
        "parent": tar({f"{up}/m.onnx": SMALL}),
        "absolute": tar({f"{outside}/m.onnx": SMALL}),
        "through a link": tar({"door": str(outside), "door/m.onnx": SMALL}),
        "link": tar(SPLIT | {"weights.bin": f"{up}/weights.bin"}),
        "zip": zipped({f"{up}/m.onnx".replace("/", "\\"): SMALL}),
        "relative data": with_external_data(f"{up}/weights.bin")["model.onnx"],
        "absolute data": with_external_data(f"{outside}/weights.bin")["model.onnx"],
    }
    for name, content in hostile.items():
        assert "leads outside" in user.refusal(web.put(name.replace(" ", "-"), content)), name
    assert [file.name for file in outside.iterdir()] == ["weights.bin"]
    assert len(web.requests) == len(hostile)


def test_limits_on_size_and_count(web, pod):
    pod.start("--cache-limit=1000000")
    folder = tarfile.TarInfo("folder")
    folder.type = tarfile.DIRTYPE
    for saying, content in {
        "larger than the cache's limit": zipped({"m.onnx": bytes(2_000_000)}),
        "more than 100000 files": zstandard.compress(folder.tobuf() * 100_001),
        "header is larger than 1 MiB": zstandard.compress(tar({"n" * 2_000_000: b""})),
    }.items():
        assert saying in pod.want(web.put(pod.revision + "m", content)).failure()


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        (gzip.compress(tar(SPLIT))[:-30], "cannot be unpacked"),
        (flipped(gzip.compress(tar(SPLIT), 0), 3000), "cannot be unpacked"),
        (tar(SPLIT)[:4000], "ends in the middle of weights.bin"),
        (zipped(SPLIT)[:-30], "cannot be unpacked"),
        (tar({"model.onnx": SPLIT["model.onnx"]}), 'no "weights.bin"'),
        (zipped({"archive/data.pkl": b"", "archive/version": b"3"}), "PyTorch"),
        (tar({"config.json": b"{}", "pytorch_model.bin": b""}), "only config.json, pytorch_model.bin"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_refused_with_its_cause(web, user, content, saying):
    assert saying in user.refusal(web.put("m", content))
    assert list(user.cache.glob("entries/*")) == []
