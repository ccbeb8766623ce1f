"""Each layout of a detector's outputs, from models that always find the same boxes."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from onnx.helper import make_node
from PIL import Image

from pictures import tflite
from support import graphs, pictures
from support.pictures import LABELS, ULTRALYTICS, edges, encoded, refusal, served, write
from tflite_cases.graph import Graph, options

TASK = "object-detection"
# In a square of 32, this is scaled by 0.1, with 8 rows of padding above.
PICTURE = encoded(size=(320, 160))


def answering(outputs: dict, *inputs):
    nodes = [make_node("Identity", [f"stored {name}"], [name]) for name in outputs]
    stored = {f"stored {name}": np.float32([rows]) for name, rows in outputs.items()}
    declared = [graphs.declared(name, np.float32([rows])) for name, rows in outputs.items()]
    return graphs.build(nodes, inputs or [graphs.floats("images", 1, 3, 32, 32)], declared, stored)


def found(ask, picture=PICTURE, **options) -> list[tuple]:
    return [(each["label"], round(each["score"], 3), edges(each)) for each in ask(picture, **options)]


# The centre, the size, and a score for each class.
YOLO = np.array(
    [
        [8, 14, 8, 4, 0.1, 0.6, 0],
        [8.2, 14, 8, 4, 0.1, 0.9, 0],  # suppresses the first
        [8.2, 14, 8, 4, 0.7, 0, 0],  # of another class, so it stays
        [30, 10, 8, 8, 0, 0, 0.3],  # reaches beyond the picture
        [20, 20, 2, 2, 0.2, 0, 0],
        [np.nan, 20, 2, 2, 0.8, 0, 0],
        *[[1, 1, 1, 1, 0, 0, 0]] * 4,
    ]
)
BOXES = [("green", 0.9, [42, 40, 122, 80]), ("red", 0.7, [42, 40, 122, 80]), ("blue", 0.3, [260, 0, 320, 60])]


def test_yolo_boxes_are_suppressed_sorted_and_in_the_pictures_pixels(tmp_path):
    with served(write(tmp_path, answering({"output0": YOLO.T}), ULTRALYTICS), TASK) as ask:
        assert found(ask) == BOXES
        assert found(ask, top_k=2) == found(ask, threshold=0.5) == BOXES[:2]
        assert found(ask, threshold=0) == [*BOXES, ("red", 0.2, [190, 110, 210, 130])]
        assert found(ask, threshold=0.95) == []
        turned = Image.Exif()
        turned[0x0112] = 6
        assert found(ask, pictures.saved(Image.new("RGB", (160, 320)), "JPEG", exif=turned)) == BOXES


def test_the_spec_describes_a_bare_detector(tmp_path):
    shares = YOLO / [32, 32, 32, 32, 1, 1, 1]
    model, recipe = write(tmp_path, answering({"y": shares.T})), ["--resize=letterbox", "--mean=0", "--std=1"]
    assert "image.detector" in refusal(model, TASK, *recipe, "--pad=0")
    assert "[1, N, 6]" in refusal(model, TASK, *recipe, "--detector=yolo-end2end")
    with served(model, TASK, *recipe, "--detector=yolo", "--threshold=0.5", "--max-overlap=1") as ask:
        assert found(ask) == [("1", *BOXES[0][1:]), ("0", *BOXES[1][1:]), ("1", 0.6, [40, 40, 120, 80])]


def test_a_yolo_detector_implies_its_librarys_recipe(tmp_path):
    flags = [f"--task={TASK}", "--detector=yolo", "--resize=letterbox", "--mean=0", "--std=1"]
    lines = graphs.modelet("inspect", write(tmp_path, answering({"y": YOLO.T})), *flags).stdout.splitlines()
    for value in "114", "opencv-bilinear", "rgb":
        assert any(value in line and "YOLO's own recipe" in line for line in lines), lines


def test_labels_must_fit_a_yolo_whose_outputs_do_not_count_its_classes(tmp_path):
    model = write(tmp_path, answering({"y": [[4, 12, 12, 16, 0.5, 2]]}), ULTRALYTICS | {"end2end": "True"})
    labels = tmp_path / "labels.txt"
    labels.write_text("background\na\nb\nc")
    assert "labels for 4 classes, but the model has 3" in refusal(model, TASK, f"--labels={labels}")
    labels.write_text("a\nb\nc")
    with served(model, TASK, f"--labels={labels}") as ask:
        assert found(ask)[0][0] == "c"


def test_boxes_are_mapped_back_through_a_crop(tmp_path):
    with served(write(tmp_path, answering({"y": YOLO.T}), ULTRALYTICS), TASK, "--resize=crop") as ask:
        assert found(ask)[0] == ("green", 0.9, [101, 60, 141, 80])


@pytest.mark.parametrize("metadata", [{"end2end": "True"}, {"args": "{'batch': 1, 'nms': True}"}])
def test_yolo_with_its_own_suppression(tmp_path, metadata):
    rows = [[4, 12, 12, 16, 0.5, 2], [4, 12, 12, 16, 0.75, 2], [0, 0, 0, 0, 0, 0]]
    with served(write(tmp_path, answering({"output0": rows}), ULTRALYTICS | metadata), TASK) as ask:
        assert found(ask, threshold=0) == [("blue", score, [40, 40, 120, 80]) for score in (0.75, 0.5)]


def test_yolov5_multiplies_by_its_objectness(tmp_path):
    rows = np.insert(YOLO, 4, 0.5, axis=1)
    metadata = {key: ULTRALYTICS[key] for key in ("names", "stride")}
    with served(write(tmp_path, answering({"output0": rows}), metadata), TASK) as ask:
        assert found(ask) == [(label, score / 2, box) for label, score, box in BOXES[:2]]


def test_masks_and_poses_are_not_read_as_classes(tmp_path):
    model = write(tmp_path, answering({"output0": YOLO.T}), ULTRALYTICS | {"task": "pose"})
    assert "pose" in refusal(model, TASK)


def detr(folder, model_type, logits):
    mask = graphs.declared("pixel_mask", np.int64(0), [None, 64, 64])
    boxes = [[0.25, 0.5, 0.25, 0.5], [0.5, 0.5, 0.5, 0.25]]
    model = answering(
        {"logits": logits, "pred_boxes": boxes}, graphs.floats("pixel_values", *[None] * 4), mask
    )
    config = {"model_type": model_type, "id2label": dict(enumerate(LABELS))}
    return write(folder, model, config=config, preprocessor_config={"size": 16})


def test_detr_has_a_class_for_nothing(tmp_path):
    with served(detr(tmp_path, "detr", np.log([[1, 2, 1, 6], [1, 1, 7, 1]])), TASK) as ask:
        assert found(ask) == [("blue", 0.7, [80, 60, 240, 100])]
        assert found(ask, threshold=0.1)[1:] == [("green", 0.2, [40, 40, 120, 120])]


def test_rt_detr_scores_each_class_by_itself(tmp_path):
    with served(detr(tmp_path, "rt_detr", np.log([[3, 4, 0.1], [0.1, 0.1, 0.1]])), TASK) as ask:
        assert found(ask) == [("green", 0.8, [40, 40, 120, 120]), ("red", 0.75, [40, 40, 120, 120])]


# The y and x of the centre, the height and the width.
ANCHORS = np.float32(
    [[0.3, 0.2, 0.2, 0.3], [0.3, 0.22, 0.2, 0.3], [0.7, 0.6, 0.4, 0.2], [0.5, 0.9, 0.1, 0.1]]
)
OFFSETS = np.float32([[[1, -1, 0.5, 1], [1, -1, 0.5, 1], [-2, 0.5, -1, 2], [0, 0, 0, 0]]])
SCORES = np.float32([[[0.1, 0.9, 0], [0.8, 0, 0.1], [0.2, 0.1, 0.45], [0.35, 0.1, 0.1]]])
SCALES = {"x_scale": 8.0, "y_scale": 10.0, "w_scale": 4.0, "h_scale": 5.0}
FILES = {"labels.txt": "\n".join(LABELS)}


def backbone(scores):
    """A graph that gives OFFSETS and `scores` for a black picture."""
    graph = Graph("float32")
    brightness = graph.op("MEAN", graph.input(1, 8, 8, 3), [1, 2, 3], opts=options("Reducer"))
    ends = [graph.op("ADD", brightness, values, opts=options("Add")) for values in (OFFSETS, scores)]
    return graph, [graph.shaped(end, 1, 4, width) for end, width in zip(ends, (4, 3), strict=True)]


@pytest.fixture
def ssd(tmp_path):
    """An SSD with its outputs in TensorFlow 2's order, and what LiteRT finds with it."""
    graph, ends = backbone(SCORES)
    limits = {
        "max_detections": 5,
        "max_classes_per_detection": 1,
        "nms_iou_threshold": 0.3,
        "nms_score_threshold": 0.0,
    }
    made = graph.node(
        "TFLite_Detection_PostProcess",
        [*ends, ANCHORS],
        ["float32"] * 4,
        SCALES | limits | {"num_classes": 3},
    )
    graph.outputs = [made[index] for index in (2, 0, 3, 1)]
    outputs = [
        tflite.output("score", units=[tflite.threshold(0.4)]),
        *map(tflite.output, ["location", "number of detections"]),
        tflite.output("category", {"labels.txt": tflite.VALUE_LABELS}),
    ]
    model = tflite.save(tmp_path / "ssd.tflite", graph, tflite.normalized([0], [255]), outputs, FILES)
    litert = Interpreter(str(model))
    litert.allocate_tensors()
    litert.set_tensor(graph.inputs[0].number, np.zeros((1, 8, 8, 3), np.float32))
    litert.invoke()
    boxes, classes, scores, count = (litert.get_tensor(tensor.number)[0].tolist() for tensor in made)
    pixels = np.round(np.clip(boxes, 0, 1)[:, [1, 0, 3, 2]] * [320, 160, 320, 160]).tolist()
    return model, [
        (LABELS[int(classes[row])], round(scores[row], 3), pixels[row]) for row in range(int(count))
    ]


BLACK = encoded("black", (320, 160))


def test_a_tflite_ssd_finds_what_litert_does(ssd):
    model, expected = ssd
    assert len(expected) == 3
    with served(model, TASK) as ask:
        assert found(ask, BLACK) == expected[:2]
        assert found(ask, BLACK, threshold=0) == expected


def test_labels_with_a_line_for_the_background_are_refused(ssd, tmp_path):
    (tmp_path / "own.txt").write_text("???\na\nb\nc\n")
    assert "labels for 4 classes, but the model has 3" in refusal(
        ssd[0], TASK, f"--labels={tmp_path}/own.txt"
    )


def test_mediapipes_anchors_give_the_boxes_that_tflites_operator_does(ssd, tmp_path):
    bounded = SCORES.clip(1e-6)
    graph, ends = backbone(np.log(bounded / (1 - bounded)))
    graph.outputs = ends[::-1]
    outputs = [tflite.output("score", {"labels.txt": tflite.AXIS_LABELS}), tflite.output("location")]
    anchors = tflite.anchors(ANCHORS[:, [1, 0, 3, 2]], list(SCALES.values()))
    model = tflite.save(
        tmp_path / "raw.tflite", graph, tflite.normalized([0], [255]), outputs, FILES, [anchors]
    )
    with served(model, TASK) as ask:
        assert found(ask, BLACK, threshold=0) == ssd[1]


def test_the_toy_detector_sees_the_picture(tmp_path):
    with served(pictures.detector(tmp_path), TASK) as ask:
        assert found(ask, encoded("blue", kind="PNG")) == [("blue", 0.862, [16, 16, 48, 32])]
