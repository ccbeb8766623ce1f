"""The picture tasks through their users' own clients."""

import base64
import json
import subprocess

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from huggingface_hub import InferenceClient
from PIL import Image
from toys import make_input, request, scaler

from support import pictures
from support.graphs import modelet
from support.pictures import encoded

RED, BLUE = encoded("red"), encoded("blue", kind="PNG")


def digits(picture: bytes) -> str:
    return base64.b64encode(picture).decode()


@pytest.fixture(scope="module")
def server(module_site):
    site = module_site
    models = {
        "classify": ("image-classification", pictures.classifier),
        "detect": ("object-detection", pictures.detector),
        "embed": ("image-embedding", pictures.embedder),
        "raw": ("image", pictures.embedder),
    }
    entries = [
        {"name": name, "task": task, "uri": str(write(site.folder / name))}
        for name, (task, write) in models.items()
    ]
    site.want("", [*entries, {"name": "plain"} | site.publish(scaler(2))])
    return site.serve().serving()


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "red.jpg").write_bytes(RED)
    (tmp_path / "blue.png").write_bytes(BLUE)
    return tmp_path


def curl(server, path, *flags):
    command = ["curl", "--silent", "--noproxy", "*", f"http://{server.address}/models/{path}", *flags]
    return json.loads(subprocess.run(command, capture_output=True, check=True, timeout=120).stdout)


@pytest.mark.parametrize(
    "flags",
    [
        ["--data-binary", "@red.jpg"],
        ["--data-binary", "@red.jpg", "-H", "Content-Type:"],
        ["--data-binary", "@red.jpg", "-H", "Content-Type: image/png"],
        ["--data-binary", "@red.jpg", "-H", "Content-Type: application/json"],
        ["--data-binary", "@red.jpg", "-H", "Content-Type: multipart/form-data; boundary=x"],
        ["--data-binary", "@red.jpg", "-H", "Transfer-Encoding: chunked"],
        ["-F", "anything=@red.jpg"],
        ["-F", "image=<red.jpg"],
        ["-d", json.dumps({"inputs": digits(RED)})],
        ["-d", json.dumps({"inputs": "data:image/jpeg;base64," + digits(RED)})],
    ],
    ids=lambda flags: " ".join(flags)[:60],
)
def test_curl(server, files, flags):
    classes = curl(server, "classify", *flags)
    assert len(classes) == 3 and classes[0] == {"label": "red", "score": pytest.approx(1, abs=0.01)}


def test_parameters_in_the_address_or_the_form_and_several_files(server, files):
    assert len(curl(server, "classify?top_k=2", "--data-binary", "@red.jpg")) == 2
    assert curl(server, "detect?threshold=0.99", "--data-binary", "@red.jpg") == []
    both = curl(server, "classify", "-F", "a=@red.jpg", "-F", "b=@blue.png", "-F", "top_k=1")
    assert [[each["label"] for each in classes] for classes in both] == [["red"], ["blue"]]


def test_hugging_face(server, files):
    def client(model):
        return InferenceClient(f"http://{server.address}/models/{model}", token="unused")

    for picture in [RED, "red.jpg", files / "red.jpg"]:
        assert client("classify").image_classification(picture)[0].label == "red"
    (best,) = client("classify").image_classification(BLUE, top_k=1, function_to_apply="none")
    assert (best.label, best.score) == ("blue", pytest.approx(10, abs=0.01))
    (found,) = client("detect").object_detection(BLUE)
    assert (found.label, found.box.xmin, found.box.ymax) == ("blue", 16, 32)
    assert client("detect").object_detection(BLUE, threshold=0.99) == []


def test_embeddings_and_a_graphs_own_outputs(server):
    assert server.ask("/models/embed?normalize=false", BLUE).json == pytest.approx([0, 0, 1], abs=0.01)
    outputs = server.ask("/models/raw", {"inputs": [digits(BLUE), digits(RED)]}).json
    assert np.round(outputs["pooler_output"], 1).tolist() == [[0, 0, 1], [1, 0, 0]]


@pytest.mark.parametrize("library", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_triton(server, library):
    given = [make_input(library, "image", np.array([RED, BLUE, RED], object))]
    with library.InferenceServerClient(server.address) as client:
        assert client.infer("classify", given).as_numpy("label").tolist() == [b"red", b"blue", b"red"]
        for threshold, count in [(0.5, 1), (0.99, 0)]:
            found = client.infer("detect", given, parameters={"threshold": threshold}).as_numpy("detections")
            assert [len(json.loads(each)) for each in found] == [count] * 3


def test_tensorflow_serving(server):
    instances = [{"b64": digits(RED)}, {"image": {"b64": digits(BLUE)}}]
    rows = server.ask("/v1/models/classify:predict", {"instances": instances}).json["predictions"]
    assert [row["label"] for row in rows] == ["red", "blue"]


@pytest.mark.parametrize(
    "path, body, clue",
    [
        ("/models/plain", RED, "`task`"),
        ("/v2/models/plain/infer", RED, "`task`"),
        ("/v2/models/plain/infer", request([{"b64": digits(RED)}], datatype="BYTES"), "`task`"),
        ("/v1/models/plain:predict", {"instances": [{"b64": digits(RED)}]}, "`task`"),
        ("/v2/models/classify/infer", RED, "POST /models/NAME"),
        ("/models/classify", b"", "the picture is empty"),
        ("/models/classify", {"inputs": "part.jpg"}, "base64"),
        ("/models/classify", {"inputs": []}, "pictures, not 0"),
        ("/models/classify", {"inputs": [digits(RED), digits(RED[:300])]}, "picture 1"),
        ("/models/detect?threshold=50", RED, "a number from 0 to 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(server, path, body, clue):
    reply = server.ask(path, body)
    assert reply.status == 400 and clue in reply.json["error"]


def test_a_url_is_never_fetched(server, site):
    url = site.publish(RED, ".jpg")["uri"]
    for body in [{"inputs": url}, url]:
        assert "never fetches a URL" in server.ask("/models/classify", body).json["error"]
    assert site.downloads == []


def infer(server, model, *arguments):
    done = modelet("infer", server.address, f"--model={model}", *arguments)
    return done.stdout.splitlines() if done.returncode == 0 else done.stderr


def test_infer_prints_labels(server, files):
    assert infer(server, "classify", "blue.png", "--parameter=top_k=1") == ["0.9999  blue"]
    assert infer(server, "detect", "blue.png")[0].endswith("  blue  (16, 16) to (48, 32)")
    printed = infer(server, "detect", "red.jpg", "blue.png", "--parameter=threshold=0.99")
    assert printed == ["red.jpg", "  nothing found", "blue.png", "  nothing found"]
    assert infer(server, "embed", "blue.png")[0].startswith("3 dimensions: ")
    assert infer(server, "raw", "blue.png")[0] == "pooler_output  FP32 [1, 3]"
    assert "`task`" in infer(server, "plain", "red.jpg")
    assert "not --text" in infer(server, "classify", "--text=red")
    assert "--draw needs" in infer(server, "embed", "red.jpg", "--draw=copy.png")


def test_infer_draws_on_the_picture_as_it_is_shown(server, files):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (240, 320), "blue").save("turned.png", exif=exif)
    assert infer(server, "detect", "turned.png", "--draw=copy.png")[0].endswith("(80, 80) to (240, 160)")
    copy = np.array(Image.open("copy.png"))
    drawn = (copy != [0, 0, 255]).any(axis=2)
    assert drawn.shape == (240, 320)
    assert drawn[[80, 159], 80:240].all() and drawn[80:160, [80, 239]].all()
    assert not drawn[81:159, 81:239].any() and not drawn[160:].any()
    assert (copy[70:80] == 0).all(axis=2).any(), "the label's letters are above the box"
