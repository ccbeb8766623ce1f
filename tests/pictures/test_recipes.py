"""The tensor that a model is given: from the spec or the model's files, and as Pillow or OpenCV makes it."""

from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node
from PIL import Image

from support import graphs, pictures
from support.pictures import probe, refusal, saved, served, write

OPENCV = np.load(Path(__file__).with_name("opencv.npz"))
AS_THEY_ARE = ["--mean=0", "--std=1", "--max-value=255"]
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
FREE = None, 3, None, None


def noise(width, height) -> Image.Image:
    """Black and white, on which filters differ the most."""
    return Image.fromarray(
        np.random.default_rng(0).integers(0, 2, (height, width, 3), np.uint8) * np.uint8(255)
    )


def seen(ask, picture) -> np.ndarray:
    return np.array(ask(saved(picture))["seen"][0])


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "lanczos"])
def test_pillows_resizes(tmp_path, name):
    model = write(tmp_path, probe(1, 12, 15, 3))
    with served(model, "image", "--resize=stretch", f"--interpolation=pillow-{name}", *AS_THEY_ARE) as ask:
        for size in (90, 67), (18, 24), (11, 31), (9, 7), (15, 12), (1, 1):
            for picture in noise(*size), noise(*size).convert("L"):
                expected = picture.resize((15, 12), Image.Resampling[name.upper()]).convert("RGB")
                np.testing.assert_allclose(seen(ask, picture), expected, atol=1.001)


@pytest.mark.parametrize("name", ["nearest", "bicubic", "area"])
def test_opencvs_resizes(tmp_path, name):
    model = write(tmp_path, probe(1, 12, 16, 3))
    with served(model, "image", "--resize=stretch", f"--interpolation=opencv-{name}", *AS_THEY_ARE) as ask:
        for number in range(4):
            np.testing.assert_allclose(
                seen(ask, OPENCV[f"source{number}"]), OPENCV[f"{name}{number}"], atol=1.001
            )


def test_opencvs_bilinear_resize_is_exact(tmp_path):
    flags = ["--resize=stretch", "--interpolation=opencv-bilinear"]
    with served(write(tmp_path, probe(1, 12, 16, 3, datatype="uint8")), "image", *flags) as ask:
        for number in range(4):
            np.testing.assert_array_equal(seen(ask, OPENCV[f"source{number}"]), OPENCV[f"bilinear{number}"])


def timm(**changes) -> dict:
    usual = {"input_size": [3, 16, 16], "interpolation": "bicubic", "crop_pct": 0.95, "crop_mode": "center"}
    return {
        "config": {
            "pretrained_cfg": usual | {"mean": IMAGENET["image_mean"], "std": IMAGENET["image_std"]} | changes
        }
    }


def processor(name, **fields) -> dict:
    return {"preprocessor_config": {"image_processor_type": f"{name}ImageProcessor"} | IMAGENET | fields}


BILINEAR, BICUBIC = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC
# The files and the graph's input; and the size, the filter and the crop for a picture of 90 x 61.
DESCRIBED = {
    "vit": (processor("ViT", size=16), FREE, (16, 16), BILINEAR, (0, 0, 16, 16)),
    "a class known from config.json": (
        {
            "config": {"model_type": "vit"},
            "preprocessor_config": IMAGENET | {"size": {"height": 8, "width": 12}},
        },
        *(FREE, (12, 8), BILINEAR, (0, 0, 12, 8)),
    ),
    "convnext": (processor("ConvNext", size=16, crop_pct=0.8), FREE, (29, 20), BICUBIC, (6, 2, 22, 18)),
    "dinov2": (
        processor("Bit", size={"shortest_edge": 21}, crop_size={"height": 14, "width": 14}),
        *(FREE, (30, 21), BICUBIC, (8, 3, 22, 17)),
    ),
    "deit": (processor("DeiT", size=20, crop_size=16, resample=2), FREE, (20, 20), BILINEAR, (2, 2, 18, 18)),
    "detr": (processor("Detr", size=20, max_size=40), FREE, (29, 20), BILINEAR, (0, 0, 29, 20)),
    "detr's longest edge": (
        processor("Detr", size={"shortest_edge": 20, "longest_edge": 24}),
        *(FREE, (24, 16), BILINEAR, (0, 0, 24, 16)),
    ),
    "processor_config.json": (
        {"processor_config": {"image_processor": processor("ViT", size=16)["preprocessor_config"]}},
        *(FREE, (16, 16), BILINEAR, (0, 0, 16, 16)),
    ),
    "timm rounds to even": (timm(), FREE, (23, 16), BICUBIC, (4, 0, 20, 16)),
    "timm squashes": (timm(crop_mode="squash", crop_pct=0.8), FREE, (20, 20), BICUBIC, (2, 2, 18, 18)),
    "timm's test size": (
        timm(crop_pct=0.5, test_input_size=[3, 20, 20], test_crop_pct=1.0),
        *((1, 3, 20, 20), (29, 20), BICUBIC, (4, 0, 24, 20)),
    ),
}


@pytest.mark.parametrize(("files", "shape", "size", "resample", "crop"), DESCRIBED.values(), ids=DESCRIBED)
def test_a_models_files_give_its_recipe(tmp_path, files, shape, size, resample, crop):
    picture = noise(90, 61)
    with served(write(tmp_path, probe(*shape), **files), "image") as ask:
        levels = (
            seen(ask, picture).transpose(1, 2, 0) * IMAGENET["image_std"] + IMAGENET["image_mean"]
        ) * 255
    np.testing.assert_allclose(levels, picture.resize(size, resample).crop(crop), atol=1.001)


def test_transformers_resizes_the_width_first(tmp_path):
    picture = noise(11, 31)
    files = processor("ViT", size=12, resample=3, do_normalize=False, do_rescale=False)
    with served(write(tmp_path, probe(*FREE), **files), "image") as ask:
        expected = picture.resize((12, 31), BICUBIC).resize((12, 12), BICUBIC)
        np.testing.assert_allclose(seen(ask, picture).transpose(1, 2, 0), expected, atol=1.001)


@pytest.mark.parametrize(("shape", "rows", "above"), [((1, 3, 32, 32), 32, 6), (FREE, 24, 2)])
def test_a_letterbox_is_grey_with_its_odd_row_below(tmp_path, shape, rows, above):
    picture = noise(32, 19)
    expected = np.full((rows, 32, 3), 114.0)
    expected[above : above + 19] = picture
    with served(write(tmp_path, probe(*shape, name="images"), pictures.ULTRALYTICS), "image") as ask:
        np.testing.assert_allclose(seen(ask, picture).transpose(1, 2, 0) * 255, expected, atol=0.001)


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox", "fit"])
def test_a_very_thin_picture_is_answered(tmp_path, resize):
    model = write(tmp_path, probe(*FREE))
    flags = [f"--resize={resize}", "--width=16", "--height=16", "--pad=114"]
    with served(model, "image", *flags, *AS_THEY_ARE) as ask:
        for size in (1, 5000), (5000, 1):
            tensor = seen(ask, Image.new("L", size, 200))
            assert max(tensor.shape) == 16 and round(tensor.max()) == 200


def test_the_spec_overrides_the_files_and_inspect_says_which(tmp_path):
    model, picture = write(tmp_path, probe(*FREE), **timm(crop_pct=0.5)), noise(40, 30)
    flags = ["--resize=stretch", "--channels=bgr", "--mean=10,20,30", "--std=2", "--max-value=255"]
    expected = (np.asarray(picture.resize((16, 16), BICUBIC))[..., ::-1] - [10.0, 20, 30]) / 2
    with served(model, "image", *flags) as ask:
        np.testing.assert_allclose(seen(ask, picture).transpose(1, 2, 0), expected, atol=0.501)
    lines = graphs.modelet("inspect", model, "--task=image", *flags).stdout.splitlines()
    for words in [
        ("image.resize", "stretch", "the spec"),
        ("image.interpolation", "pillow-bicubic", "pretrained_cfg in config.json"),
        ("image.layout", "nchw", "the graph"),
    ]:
        assert any(all(word in line for word in words) for line in lines), lines


def test_colour_becomes_grey_for_one_channel(tmp_path):
    picture = noise(8, 6)
    with served(write(tmp_path, probe(1, 6, 8, 1)), "image", "--resize=stretch", *AS_THEY_ARE) as ask:
        np.testing.assert_allclose(seen(ask, picture)[..., 0], picture.convert("L"), atol=0.001)


@pytest.mark.parametrize("datatype", ["uint8", "int32", "float16", "float64"])
def test_other_types_of_input(tmp_path, datatype):
    picture, scaling = noise(8, 6), AS_THEY_ARE if "float" in datatype else []
    with served(
        write(tmp_path, probe(1, 6, 8, 3, datatype=datatype)), "image", "--resize=stretch", *scaling
    ) as ask:
        np.testing.assert_allclose(seen(ask, picture), picture, atol=0.001)


def test_an_input_of_sixteen_bits_gets_them_all(tmp_path):
    levels = np.uint16([[100, 1000], [4000, 65535]])
    with served(write(tmp_path, probe(1, 1, 2, 2, datatype="uint16")), "image", "--resize=stretch") as ask:
        np.testing.assert_array_equal(seen(ask, levels)[0], levels)
        np.testing.assert_array_equal(seen(ask, np.uint8([[0, 1], [2, 255]]))[0], [[0, 257], [514, 65535]])


def test_a_quantized_input_is_filled_and_a_quantized_output_is_real(tmp_path):
    scales = '{"pixel_values": {"scale": 0.01, "zeroPoint": -20}, "seen": {"scale": 0.01, "zeroPoint": -20}}'
    model = write(tmp_path, probe(1, 1, 4, 1, datatype="int8"), {"modelet.quantization": scales})
    assert "a mean of 0.4235" in refusal(model, "image", "--resize=stretch", "--layout=nhwc")
    with served(model, "image", "--resize=stretch", "--layout=nhwc", "--mean=0.4", "--std=0.4") as ask:
        # White would be 1.5, and saturates.
        np.testing.assert_allclose(
            seen(ask, np.uint8([[0, 102, 153, 255]])).ravel(), [-1, 0, 0.5, 1.47], atol=1e-6
        )


def test_a_fixed_batch_answers_for_one_picture(tmp_path):
    picture = noise(8, 6)
    with served(write(tmp_path, probe(4, 6, 8, 3)), "image", "--resize=stretch", *AS_THEY_ARE) as ask:
        np.testing.assert_allclose(ask(saved(picture))["seen"], [np.asarray(picture)], atol=0.001)


def test_an_output_with_no_batch_axis_gets_a_row(tmp_path):
    nodes = [make_node("ReduceMax", ["x"], ["anomaly"], keepdims=0)]
    model = write(tmp_path, graphs.build(nodes, [graphs.floats("x", 1, 3, 8, 8)], [graphs.floats("anomaly")]))
    with served(model, "image", "--resize=stretch", "--mean=0", "--std=1") as ask:
        assert ask(pictures.encoded("white", kind="PNG")) == {"anomaly": [pytest.approx(1)]}


STATED = ["--resize=stretch", "--mean=0", "--std=1"]
REFUSALS = {
    "nothing stated": (probe(*FREE), {}, [], ["image.width", "image.resize", "image.mean"]),
    "no scaling": (probe(1, 3, 8, 8), {}, ["--resize=crop"], ["`image.mean` and `image.std`"]),
    "no border": (probe(1, 3, 8, 8), {}, ["--resize=letterbox"], ["image.pad", "image.mean"]),
    "an unknown filter": (probe(*FREE), timm(interpolation="box"), STATED, ["`image.interpolation`"]),
    "either layout": (probe(1, 3, 8, 3, name="x"), {}, STATED, ["image.layout"]),
    "another size": (probe(1, 3, 8, 8), {}, [*STATED, "--width=9"], ["image.width", "only 8"]),
    "levels as a mean": (
        probe(1, 3, 8, 8),
        {},
        ["--resize=crop", "--mean=127", "--std=127"],
        ["image.maxValue"],
    ),
    "a std of zero": (probe(1, 3, 8, 8), {}, ["--resize=crop", "--mean=0", "--std=0"], ["image.std"]),
    "two means": (
        probe(1, 3, 8, 8),
        {},
        ["--resize=crop", "--mean=0,1", "--std=1"],
        ["image.mean", "3 channels"],
    ),
    "no fraction": (probe(1, 3, 8, 8), {}, [*STATED, "--crop-fraction=0"], ["image.cropFraction"]),
    "scaled bytes": (probe(1, 3, 8, 8, datatype="uint8"), {}, STATED, ["image.mean", "UINT8"]),
    "an unknown class": (
        probe(1, 3, 8, 8),
        processor("Levit", size=8),
        [],
        ["LevitImageProcessor", "image.resize"],
    ),
    "timm's border": (probe(*FREE), timm(crop_mode="border"), [], ["crop_mode", "image.resize"]),
    "DETR at one size": (probe(1, 3, 8, 8), processor("Detr"), [], ["image.resize", "only one size"]),
    "a wrong file": (probe(*FREE), processor("ViT", image_mean="grey"), [], ["preprocessor_config.json"]),
    "no picture": (probe(1, 4), {}, STATED, ["four axes"]),
    "another task's": (
        probe(1, 3, 8, 8),
        {},
        [*STATED, "--threshold=0.5"],
        ["image.threshold", "leave it out"],
    ),
}


@pytest.mark.parametrize(("model", "files", "flags", "words"), REFUSALS.values(), ids=REFUSALS)
def test_what_is_unknown_or_wrong_is_refused_with_its_field(tmp_path, model, files, flags, words):
    message = refusal(write(tmp_path, model, **files), "image", *flags)
    assert all(word in message for word in words), message


@pytest.mark.parametrize("name", ["pillow-bilinear", "opencv-bilinear"])
def test_sixteen_bits_are_resized_like_eight(tmp_path, name):
    eight = np.asarray(noise(90, 67))[..., 0]
    flags = ["--resize=crop", f"--interpolation={name}", *AS_THEY_ARE]
    with served(write(tmp_path, probe(1, 12, 15, 1)), "image", *flags) as ask:
        np.testing.assert_allclose(seen(ask, eight.astype(np.uint16) * 257), seen(ask, eight), atol=1.001)
