"""Folders laid out for Triton or TensorFlow Serving: numbered versions, config.pbtxt and labels."""

import ast
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.grpc
import tritonclient.http
from onnx import helper
from tritonclient.utils import InferenceServerException

from convert.recorded import Case
from lab import eventually
from source.samples import sha256, tar, under, write
from source.stand_ins import StandIns
from source.test_peers import key, peer
from source.test_stores import bucket_of
from support.graphs import build, floats
from support.registry import Registry
from support.serving import Server, replace

GELU = Case(Path(__file__).parents[1] / "convert/tensorflow/arithmetic.tar.xz", "gelu.v2")
CONFIG = """
name: "pets"
platform: "onnxruntime_onnx"
max_batch_size: 8
dynamic_batching { preferred_batch_size: [ 4, 8 ] }
instance_group [ { count: 2, kind: KIND_CPU } ]
input [ { name: "x" data_type: TYPE_FP32 dims: [ 3 ] } ]
output [ { name: "y" data_type: TYPE_FP32 dims: [ 3 ] label_filename: "labels.txt" } ]
"""


def times(factor: int, **metadata) -> bytes:
    nodes = [helper.make_node("Mul", ["x", "factor"], ["y"])]
    model = build(nodes, [floats("x", "n", 3)], [floats("y", "n", 3)], {"factor": np.float32(factor)})
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()


def folder(config: str = CONFIG, labels: str = "cat\ndog\nfox\n") -> dict[str, bytes]:
    versions = {f"{version}/model.onnx": times(version) for version in (1, 2, 10)}
    return versions | {"config.pbtxt": config.encode(), "labels.txt": labels.encode()}


def ask(server, version="", x="x", y="y"):
    request = {"inputs": [{"name": x, "datatype": "FP32", "shape": [1, 3], "data": [1, 3, 2]}]}
    request["outputs"] = [{"name": y, "parameters": {"classification": 2}}]
    return server.ask(f"/v2/models/m{version and f'/versions/{version}'}/infer", request)


def best(server, **names) -> tuple[str, str]:
    """The version that answers, and its best class."""
    reply = ask(server, **names)
    return reply.data and (reply.json["model_version"], reply.data[0])


TENTH = ("10", "30.000000:1:dog")


def serve(place, *flags):
    return Server(place, "--name=m", *flags).serving()


def test_the_highest_version_is_served_and_named_on_every_route(tmp_path):
    with serve(write(tmp_path, folder())) as server:
        assert best(server) == best(server, version="10") == best(server, version="0010") == TENTH
        assert [ask(server, version).status for version in ("1", "2", "100", "0")] == [404] * 4
        assert ask(server).headers["modelet-model-digest"] == sha256(times(10))
        assert server.ask("/v1/models/m/versions/10:predict", {"instances": [[1, 2, 3]]}).status == 200
        assert server.ask("/v1/models/m/versions/1:predict", {"instances": [[1, 2, 3]]}).status == 404
        assert server.ask("/v1/models/m").json["model_version_status"][0]["version"] == "10"
        assert server.ask("/v1/models/m/metadata").json["model_spec"]["version"] == "10"

        for library, form in (tritonclient.http, {}), (tritonclient.grpc, {"as_json": True}):
            with library.InferenceServerClient(server.address) as client:
                assert client.is_model_ready("m", "10") and not client.is_model_ready("m", "1")
                assert client.get_model_metadata("m", **form)["versions"] == ["10"]
                assert client.get_inference_statistics("m", **form)["model_stats"][0]["version"] == "10"
                index = client.get_model_repository_index(**form)
                assert (index["models"] if form else index)[0]["version"] == "10"
                x = library.InferInput("x", [1, 3], "FP32").set_data_from_numpy(np.float32([[1, 3, 2]]))
                answer = client.infer("m", [x], "10", [library.InferRequestedOutput("y", class_count=1)])
                assert answer.get_response(**form)["model_version"] == "10"
                assert answer.as_numpy("y").tolist() == [[TENTH[1].encode()]]
                with pytest.raises(InferenceServerException, match="only version 10"):
                    client.infer("m", [x], "1")


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        ({"2/model.onnx": times(2)}, [], ("2", "6.000000:1")),
        ({"m/00000123/model.onnx/model.onnx": times(2)}, [], ("123", "6.000000:1")),
        ({"model.onnx": times(2), "config.pbtxt": b"not read"}, [], ("1", "6.000000:1")),
        (folder(), ["--path=2"], ("2", "6.000000:1:dog")),
        (under("a", folder()) | under("b", folder()), ["--path=b/2/model.onnx"], ("2", "6.000000:1:dog")),
        (folder(CONFIG + "version_policy: { specific: { versions: [1, 2] } }"), [], ("2", "6.000000:1:dog")),
        (folder(CONFIG + "version_policy { all {} }") | {"10/half.onnx": times(5)}, [], TENTH),
        (
            folder(CONFIG + "default_model_filename: 'half.onnx'") | {"10/half.onnx": times(5)},
            [],
            ("10", "15.000000:1:dog"),
        ),
        (folder("\ufeff" + CONFIG.replace("\n", "\r\n"), "\ufeff\r\ndog \r\nfox\r\n\r\n"), [], TENTH),
        (folder(labels="cat"), [], ("10", "30.000000:1")),
    ],
)
def test_the_folder_and_its_config_choose_the_model(files, flags, expected, tmp_path):
    with serve(write(tmp_path, files), *flags) as server:
        assert best(server) == expected


def test_tensors_have_the_names_that_the_folder_gives_them(tmp_path):
    by_position = CONFIG.replace('"x"', '"INPUT__0"').replace('"y"', '"OUTPUT__0"')
    with serve(write(tmp_path / "triton", folder(by_position))) as server:
        assert best(server, x="INPUT__0", y="OUTPUT__0") == TENTH
    mapping = json.dumps({"inputs": {"x": "pixels"}, "outputs": {"y": "scores"}})
    with serve(write(tmp_path / "ovms", {"3/a.onnx": times(3), "3/mapping_config.json": mapping})) as server:
        assert best(server, x="pixels", y="scores") == ("3", "9.000000:1")


def test_a_saved_model_has_its_folder_s_version_and_its_config_s_signature(tmp_path, user):
    shutil.copytree(GELU.unpack(tmp_path / "unpacked"), tmp_path / "m/7/model.savedmodel")
    with serve(tmp_path / "m") as server:
        assert server.ask("/v2/models/m").json["versions"] == ["7"]
    signature = 'parameters { key: "TF_SIGNATURE_DEF" value { string_value: "other" } }'
    done = user.inspect(write(tmp_path / "m", {"config.pbtxt": signature}))
    assert done.returncode == 1 and '"other"' in done.stderr


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (CONFIG.replace("[ 3 ] }", "[ 3 ] reshape { shape: [ 1, 3 ] } }"), "line 7: `reshape`"),
        (CONFIG.replace("[ 3 ] }", "[ 3 ] allow_ragged_batch: true }"), "`allow_ragged_batch`"),
        (CONFIG + 'backend: "python"', '`backend` is "python"'),
        (CONFIG + "ensemble_scheduling { step [ { model_name: 'a' } ] }", "`ensemble_scheduling`"),
        (CONFIG + "sequence_batching { state [ { input_name: 'x' output_name: 'y' } ] }", "`state`"),
        (CONFIG + "sequence_batching { control_input [ { name: 'START' } ] }", "`control_input`"),
        (CONFIG + "batch_input [ { kind: BATCH_ELEMENT_COUNT } ]", "`batch_input`"),
        (CONFIG + "model_transaction_policy { decoupled: True }", "`decoupled`"),
        (CONFIG + "parameters { key: 'TF_GRAPH_TAG' value { string_value: 'gpu' } }", "TF_GRAPH_TAG"),
        (CONFIG + "version_policy { specific { versions: 3 } }", "version 3"),
        (CONFIG + "default_model_filename: 'model.plan'", "10/model.plan"),
        (CONFIG.replace("label_filename", "labels_filename"), "`labels_filename` is not a known setting"),
        (CONFIG.replace("labels.txt", "classes.txt"), "classes.txt"),
        (CONFIG.replace("labels.txt", "../labels.txt"), "outside its folder"),
        (CONFIG.replace('"y"', '"scores"'), 'the output "scores"'),
        (CONFIG + "input { name: 'INPUT__0' }", "two names"),
        (CONFIG[:-4], "line 8"),
    ],
    ids=lambda value: value[:40] if len(value) < 60 else "",
)
def test_a_setting_that_is_not_honoured_is_refused_by_name(config, named, user, tmp_path):
    done = user.inspect(write(tmp_path / "m", folder(config)))
    assert done.returncode == 1 and named in done.stderr, done


def test_an_unreadable_file_of_labels_is_refused(user, tmp_path):
    for content, problem in (b"\n", "holds no labels"), ("cat".encode("utf-16"), "is not UTF-8"):
        assert f"labels.txt {problem}" in user.refusal(
            write(tmp_path / "m", folder() | {"labels.txt": content})
        )


def test_ultralytics_client_finds_the_model_s_own_class_names(tmp_path):
    names = {0: "dog's bowl", 1: 'a "cat"', 2: "猫"}
    exported = {"names": str(names), "task": "detect", "stride": "32", "batch": "1", "imgsz": "[640, 640]"}
    given = """parameters { key: "metadata" value: { string_value: "{'names': {0: 'person'}}" } }"""
    write(tmp_path, {"yolo.onnx": times(1, **exported), "other.onnx": times(1, names="a")})
    write(tmp_path / "given", folder(CONFIG + given))
    for place, expected in ("yolo.onnx", exported), ("given", {"names": {0: "person"}}), ("other.onnx", None):
        with serve(tmp_path / place) as server:
            with tritonclient.http.InferenceServerClient(server.address) as client:
                over_rest = client.get_model_config("m")
            with tritonclient.grpc.InferenceServerClient(server.address) as client:
                over_grpc = client.get_model_config("m", as_json=True)["config"]
        for config in over_rest, over_grpc:
            literal = config["parameters"]["metadata"]["string_value"] if "parameters" in config else "None"
            assert ast.literal_eval(literal) == expected


@pytest.fixture(params=["archive", "bucket", "registry", "hub"])
def source(request, web, tmp_path, authority):
    """The address of `folder()`, the Secret that opens it, and what switches it off."""
    if request.param == "archive":
        yield web.put("m.tar", tar(under("pets", folder()))), None, web.off
    elif request.param == "bucket":
        with StandIns(
            tmp_path, authority, {"s3.us-east-1.amazonaws.com": bucket_of(under("m", folder()))}
        ) as s3:
            yield "s3://bucket/m", s3.secret, s3.off
    elif request.param == "registry":
        (tmp_path / "registry").mkdir()
        with Registry(tmp_path / "registry") as registry:
            uri = registry.push("team/m:v1", write(tmp_path / "pushed", folder()), *folder())
            yield uri, registry.secret(), registry.off
    else:
        entries = [{"type": "file", "path": name, "size": len(content)} for name, content in folder().items()]
        web.files = under("team/m/resolve/abc", folder())
        web.put("api/models/team/m/revision/main", b'{"sha": "abc"}')
        web.put("api/models/team/m/tree/abc", json.dumps(entries).encode())
        yield "hf://team/m", {"HF_ENDPOINT": web.origin}, web.off


def pins(served) -> dict:
    return {"sha256": served["digest"], "layoutSha256": served["layoutDigest"]}


def pair(new_pod):
    first, second = new_pod().start_with_peers(), new_pod().start_with_peers()
    first.introduce(revision="r1", readers=[key(second)])
    second.introduce(revision="r1", sources=[peer(first)])
    return first, second


def test_the_version_and_labels_outlast_the_source(source, new_pod):
    uri, secret, switch_off = source
    first, second = pair(new_pod)
    served = first.want(uri, secret).served()
    assert (served["digest"], best(first.server)) == (sha256(times(10)), TENTH)
    switch_off()
    second.want(uri, secret, **pins(served)).served()
    assert best(second.server) == TENTH
    for pod in first, second:
        pod.server.kill()
        pod.start().served()
        assert best(pod.server) == TENTH


def test_a_user_s_digest_is_that_of_the_model_alone(web, new_pod):
    uri, pin = web.put("m.tar", tar(folder())), sha256(times(10))
    first, second = pair(new_pod)
    for pod in first, second:
        pod.want(uri, sha256=pin).served()
        assert best(pod.server) == TENTH
    assert len(web.gets()) == 1

    web.put("m.tar", tar(folder(labels="a\nb\nc")))
    first.want(uri, sha256=pin).served()
    assert best(first.server) == ("10", "30.000000:1:b")
    first.introduce(revision="r3")
    first.want(web.put("other.tar", tar({"11/model.onnx": times(10)})), sha256=pin).served()
    assert best(first.server) == ("11", "30.000000:1")


def test_new_labels_for_the_same_bytes_are_pinned_shared_and_undone(web, new_pod, pod):
    uri = web.put("m.tar", tar(folder()))
    first, second = pair(new_pod)
    old = pins(first.want(uri).served())
    second.want(uri, **old).served()

    web.put("m.tar", tar(folder(labels="a\nb\nc")))
    new = pins(first.want(uri).served())
    assert pod.want(uri, **old).failure().startswith("DigestMismatch")
    web.off()
    second.introduce(revision="r2", sources=[peer(first)])
    for pinned, label in (new, "b"), (old, "dog"):
        second.want(uri, **pinned).served()
        assert best(second.server) == ("10", f"30.000000:1:{label}")


def test_a_mended_config_is_taken_up_with_no_new_revision(web, pod):
    uri = web.put("m.tar", tar(folder(CONFIG.replace('"y"', '"scores"'))))
    assert "scores" in pod.want(uri).failure()
    web.put("m.tar", tar(folder()))
    pod.served()
    assert best(pod.server) == TENTH


def test_a_revision_that_the_release_settled_stays_as_it_was_until_the_next(web, pod):
    """A new pod of a DaemonSet gets that revision in its config file, with no pin for a layout."""
    files = {"2/model.onnx": times(2), "config.pbtxt": b"batch_input { kind: BATCH_ELEMENT_COUNT }"}
    model = {"name": "m", "uri": web.put("m.tar", tar(files)), "sha256": sha256(times(2))}
    replace(
        pod.folder / "config", json.dumps({"revision": "old", "models": [model | {"workloadIdentity": True}]})
    )
    server = pod.start("--identity=pod", f"--config-override={pod.folder / 'override'}").server.serving("old")
    assert best(server) == ("1", "6.000000:1")

    candidate = {"revision": "new", "keepInterface": True, "models": [{"name": "m", "uri": model["uri"]}]}
    replace(pod.folder / "override", json.dumps(candidate))
    assert "batch_input" in server.failure("new")["message"]
    web.put("m.tar", tar(folder()))
    eventually(lambda: best(server) == TENTH, "the mended candidate")


@pytest.mark.parametrize("field", [{"workloadIdentity": True}, {"sourceVersion": "v3"}], ids=str)
def test_a_field_that_the_source_has_no_use_for_is_refused(field, web, pod):
    failure = pod.want(web.put("m.onnx", times(1)), **field).failure()
    assert failure.startswith("InvalidConfig") and next(iter(field)) in failure
    assert web.requests == []
