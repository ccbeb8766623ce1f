"""hf://, against the hub itself, and against a mirror for what needs a token or a second commit."""

import json
import os

import pytest
from huggingface_hub import HfApi

from lab import models
from source.drivers import User
from source.samples import OTHER, SMALL, SPLIT, sha256, under
from source.web import Web, flipped

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILE = "onnx/model_quantized.onnx"
FIRST, SECOND = "a" * 40, "b" * 40


def test_the_real_hub(tmp_path):
    try:
        hub = HfApi(token=False)
        commit = hub.model_info(REPOSITORY, timeout=60).sha
        [listed] = [file for file in hub.list_repo_tree(REPOSITORY, recursive=True) if file.path == FILE]
    except Exception as error:
        pytest.skip(f"the hub cannot be reached: {error}")
    is_for_the_link = ("_PROXY", "HF_ENDPOINT", "SSL_CERT_FILE", "SSL_CERT_DIR", "ORT_DISABLE_TELEMETRY")
    user = User(
        tmp_path, {key: value for key, value in os.environ.items() if key.upper().endswith(is_for_the_link)}
    )

    assert FILE in user.refusal(f"hf://{REPOSITORY}")
    shown = user.inspect(f"hf://{REPOSITORY}@{commit}/{FILE}")
    assert listed.lfs.sha256 in shown.stdout and commit in shown.stdout and "input_ids" in shown.stdout, shown


def commit(mirror, name, revision, files):
    """Lists one file a page, as the hub does with a thousand."""
    for alias in name, revision:
        mirror.put(f"api/models/team/m/revision/{alias}", json.dumps({"sha": name}).encode())
    tree, query = f"api/models/team/m/tree/{name}", "recursive=true"
    for number, (path, content) in enumerate(files.items(), 1):
        entry = {"type": "file", "path": path, "size": len(content), "lfs": {"oid": sha256(content)}}
        page, query = f"{tree}?{query}", f"recursive=true&cursor={number}"
        mirror.put(page, json.dumps([entry]).encode())
        if number < len(files):
            mirror.headers[page] = {"Link": f'<https://hub.test/{tree}?{query}>; rel="next"'}
        mirror.put(f"team/m/resolve/{name}/{path}", content)


def test_a_mirror_with_a_token_that_stays_off_its_cdn(web, pod):
    commit(web, FIRST, "refs/pr/1", {"README.md": b"hello", "other.onnx": OTHER} | under("onnx", SPLIT))
    web.authorization = "Bearer hf_abc"
    uri = "hf://team/m@refs%2Fpr%2F1/onnx"
    assert "needs HF_TOKEN" in pod.want(uri, {"HF_ENDPOINT": web.origin}).failure()
    with Web() as cdn:
        web.redirects[f"team/m/resolve/{FIRST}/onnx/weights.bin"] = cdn.put("blob", SPLIT["weights.bin"])
        served = pod.want(uri, {"HF_ENDPOINT": web.origin, "HF_TOKEN": "hf_abc"}).served()
        assert [request.headers["Authorization"] for request in cdn.requests] == [None]
    assert (served["digest"], served["sourceVersion"]) == (sha256(SPLIT), FIRST)
    assert not [request for request in web.requests if request.target.endswith(("other.onnx", ".md"))]


def test_a_check_is_looked_for_beside_the_model_and_then_from_the_top(web, pod):
    right, wrong = models.check(1), models.check(9)
    beside = under("onnx", {"model.onnx": SMALL, "both.npz": right})
    commit(web, FIRST, "main", beside | {"top.npz": right, "tests/deep.npz": right, "both.npz": wrong})
    uri, secret = "hf://team/m/onnx/model.onnx", {"HF_ENDPOINT": web.origin}
    for path in ["top.npz", "tests/deep.npz", "both.npz"]:
        served = pod.want(uri, secret, check={"path": path}).served()
        assert (served["digest"], served["checkDigest"]) == (sha256(SMALL), sha256(right))
    assert pod.want(uri, secret, check={"path": "none.npz"}).failure().startswith("ModelNotFound")


def test_a_pinned_commit_outlives_a_move_of_its_branch(web, pod):
    commit(web, FIRST, "main", {"m.onnx": SMALL})
    commit(web, SECOND, "main", {"m.onnx": OTHER})
    secret = {"HF_ENDPOINT": web.origin}
    assert pod.want("hf://team/m", secret, sourceVersion=FIRST).served()["digest"] == sha256(SMALL)
    assert pod.want("hf://team/m", secret).served()["digest"] == sha256(OTHER)


def test_the_saved_token_is_used_and_a_listed_digest_is_checked(web, user, tmp_path):
    commit(web, FIRST, "main", {"m.onnx": SMALL})
    web.put(f"team/m/resolve/{FIRST}/m.onnx", flipped(SMALL, 100))
    web.authorization = "Bearer hf_abc"
    (tmp_path / "token").write_text("hf_abc\n")
    assert "the source lists sha256" in user.refusal("hf://team/m", HF_ENDPOINT=web.origin, HF_HOME=tmp_path)
