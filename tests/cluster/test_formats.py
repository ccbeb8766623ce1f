"""Models that a pod must convert before it serves them."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np

from convert.recorded import Case, assert_reproduced, calls, side
from lab import Client
from lab.cluster import PROJECT

RECORDED = PROJECT / "tests/convert"


def ask(client, name, call):
    specs = json.loads(client.call(f"/v2/models/{name}"))["inputs"]
    types = {spec["name"]: spec["datatype"] for spec in specs}
    inputs = [
        {"name": key, "datatype": types[key], "shape": x.shape, "data": x.ravel().tolist()}
        for key, x in side(call, "in").items()
    ]
    outputs = json.loads(client.call(f"/v2/models/{name}/infer", {"inputs": inputs}))["outputs"]
    dtypes = {"FP32": np.float32, "INT8": np.int8}
    return {y["name"]: np.array(y["data"], dtypes[y["datatype"]]).reshape(y["shape"]) for y in outputs}


def test_an_int8_tflite_model_and_a_saved_model_answer_as_their_own_runtimes_did(
    cluster, namespace, store, tmp_path
):
    tflite = Case(RECORDED / "tflite/windows.tar.xz", "conv.int8").unpack(tmp_path / "tflite")
    saved = Case(RECORDED / "tensorflow/layers.tar.xz", "classifier.keras").unpack(tmp_path / "saved")
    archive = Path(shutil.make_archive(tmp_path / "saved_model", "gztar", saved))
    models = [
        {"name": "int8", "uri": store.put("model.tflite", tflite.read_bytes())},
        {"name": "saved", "uri": store.put(archive.name, archive.read_bytes())},
    ]
    server = namespace.model_server(models=models, replicas=1)
    [node] = server.settle(1)

    with closing(Client(cluster, server.pod_address(node))) as client:
        answers = ask(client, "int8", calls(tflite)[0])
        for name, expected in side(calls(tflite)[0], "out").items():
            assert answers[name].dtype == expected.dtype == np.int8
            # The two runtimes round a tie differently.
            np.testing.assert_allclose(answers[name].astype(int), expected, 0, 1)
        assert_reproduced(calls(saved)[0], ask(client, "saved", calls(saved)[0]))
