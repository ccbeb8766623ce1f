"""Several pictures in one request, and pictures that need more memory than there is."""

import base64
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from support import graphs, pictures
from support.cgroups import limited
from support.pictures import encoded
from support.serving import Server

TASK = "--task=image-classification"


def test_each_picture_has_its_row_and_a_bad_one_is_numbered(tmp_path):
    def instances(*files):
        return {"instances": [{"b64": base64.b64encode(file).decode()} for file in files]}

    with Server(pictures.classifier(tmp_path), TASK, "--name=m") as server:
        reply = server.serving().ask(
            "/v1/models/m:predict", instances(encoded("blue"), encoded("red", (9, 70), "BMP"))
        )
        assert [row["label"] for row in reply.json["predictions"]] == ["blue", "red"]
        reply = server.ask("/v1/models/m:predict", instances(encoded(), encoded()[:-20]))
        assert reply.status == 400 and "picture 1: the picture is cut short" in reply.json["error"]


def test_a_check_may_hold_several_pictures(tmp_path):
    files = np.array([encoded(colour, kind="PNG") for colour in ("blue", "red")])
    check = graphs.record(tmp_path, {"image": files}, {"embedding": np.float32([[0, 0, 1], [1, 0, 0]])})
    done = graphs.modelet("check", pictures.embedder(tmp_path), check, "--task=image-embedding")
    assert done.returncode == 0, done.stderr


def test_decoded_pixels_count_toward_the_memory_limit(tmp_path):
    # Small files, of 25 and 197 MB once decoded.
    fits, too_large = (
        pictures.saved(Image.new("RGBA", (4096, rows)), "TIFF", compression="packbits")
        for rows in (1500, 12000)
    )
    model = pictures.write(tmp_path, pictures.probe(1, 2, 2, 3, datatype="uint8"))
    flags = ["--task=image", "--resize=stretch", "--interpolation=opencv-nearest", "--name=m", "--threads=4"]
    with limited("memory", 128 << 20) as prefix, Server(model, *flags, prefix=prefix) as server:
        refused = server.serving().ask("/models/m", too_large)
        assert refused.status == 413 and "memory" in refused.json["error"]
        with ThreadPoolExecutor(4) as pool:
            statuses = set(pool.map(lambda _: server.ask("/models/m", fits).status, range(4)))
        assert 200 in statuses and statuses <= {200, 503}
