"""Suppression of boxes, and the custom operators."""

import struct

import numpy as np

from . import case
from .graph import Array, Graph

BOXES, CLASSES = 24, 3


@case()
def suppression(g: Graph) -> None:
    corners = g.rng.uniform(0, 1, (BOXES, 2))
    boxes, scores = (
        g.given(np.hstack([corners, corners + 0.5]).astype(np.float32)),
        g.input(BOXES, low=0, high=1),
    )
    for most, overlap, least in ((4, 0.5, 0.1), (20, 0.2, 0.4), (3, 0.5, 2.0)):
        g.node("NON_MAX_SUPPRESSION_V4", [boxes, scores, most, overlap, least], ["int32"] * 2)
        g.node(
            "NON_MAX_SUPPRESSION_V5",
            [boxes, scores, most, overlap, least, 0.0],
            ["int32", "float32", "int32"],
        )


@case("float32 uint8")
def detection(g: Graph) -> None:
    centres, sizes = g.rng.uniform(0.2, 0.8, (BOXES, 2)), g.rng.uniform(0.2, 0.5, (BOXES, 2))
    anchors = g.constant(np.hstack([centres, sizes]), g.covering(0, 1))
    shared = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0, "num_classes": CLASSES}
    for background, width, more in (
        (1, 4, {"max_detections": 5}),
        (0, 6, {"max_detections": 3, "max_classes_per_detection": 2}),
        (1, 4, {"max_detections": 6, "use_regular_nms": True, "detections_per_class": 3}),
        (1, 4, {"max_detections": 30, "use_regular_nms": True, "nms_score_threshold": 0.7}),
    ):
        # No two scores are equal, since LiteRT leaves the order of equal classes open.
        distinct = g.rng.permutation(255)[: BOXES * (CLASSES + background)].reshape(1, BOXES, -1) / 255
        inputs = [g.input(1, BOXES, width), g.given(distinct, g.covering(0, 1)), anchors]
        usual = {"max_classes_per_detection": 1, "nms_iou_threshold": 0.3, "nms_score_threshold": 0.0}
        g.node("TFLite_Detection_PostProcess", inputs, ["float32"] * 4, shared | usual | more)


@case()
def speech_features(g: Graph) -> None:
    sound = g.input(200, 2, low=-1, high=1)
    g.op("AudioSpectrogram", sound, opts={"window_size": 32, "stride": 40, "magnitude_squared": False})
    power = g.op(
        "AudioSpectrogram", sound, opts={"window_size": 100, "stride": 30, "magnitude_squared": True}
    )
    limits = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000}
    for bands, kept in ((12, 5), (40, 40)):
        g.op(
            "Mfcc",
            power,
            [16000],
            opts=limits | {"filterbank_channel_count": bands, "dct_coefficient_count": kept},
        )


@case()
def mediapipe_layers(g: Graph) -> None:
    g.needs_xnnpack = True
    x, pool = g.input(1, 4, 6, 3), struct.pack("<10i", 2, 2, 2, 2, 2, *[0] * 5)
    largest, positions = (
        g.shaped(y, 1, 2, 3, 3) for y in g.node("MaxPoolingWithArgmax2D", [x], [x.type] * 2, pool)
    )
    g.shaped(g.op("MaxUnpooling2D", largest, positions, opts=pool), 1, 4, 6, 3)
    for padding, side, size in ((1, 2, (8, 12)), (2, 3, (9, 13))):
        inputs = x, g.weights(2, side, side, 3), g.normal(2)
        g.shaped(
            g.op("Convolution2DTransposeBias", *inputs, opts=struct.pack("<3i", padding, 2, 2)), 1, *size, 2
        )


def sampled(image: Array, x: float, y: float) -> Array:
    height, width, channels = image.shape
    if not (0 <= x <= width - 1 and 0 <= y <= height - 1):
        return np.zeros(channels)
    shares = np.outer(*(np.maximum(0, 1 - abs(np.arange(n) - at)) for n, at in ((height, y), (width, x))))
    return np.asarray(np.tensordot(shares, image, 2))


@case()
def mediapipe_crops(g: Graph) -> None:
    """Only MediaPipe has kernels for these, so the answers are worked out here, on complex numbers."""
    landmarks, image, points = g.input(1, 6, 3, low=0, high=7), g.input(1, 8, 9, 2), g.input(1, 4, 3)
    size, subset = {"output_height": 3, "output_width": 5}, [0, 2, 3, 5]
    rectangle = {
        "left_rotation_idx": 1,
        "right_rotation_idx": 4,
        "target_rotation_radians": 0.3,
        "subset_idxs": subset,
    }
    matrix = g.op(
        "Landmarks2TransformMatrix", landmarks, opts=size | rectangle | {"scale_x": 1.5, "scale_y": 1.25}
    )
    g.outputs = [
        g.op("TransformTensorBilinear", image, matrix, opts=size),
        g.op("TransformLandmarks", points, matrix),
    ]
    for code in g.model.operatorCodes:
        code.version = 2

    (marks,), (pixels,), (moved,) = g.calls[0].values()
    marks = marks[:, 0] + 1j * marks[:, 1]
    turn = np.exp(1j * (np.angle(marks[4] - marks[1]) - 0.3))
    upright = marks[subset] / turn
    centre = complex(upright.real.min() + upright.real.max(), upright.imag.min() + upright.imag.max()) / 2

    def place(x: float, y: float) -> complex:
        offset = complex(
            (x / 5 - 0.5) * 1.5 * np.ptp(upright.real), (y / 3 - 0.5) * 1.25 * np.ptp(upright.imag)
        )
        return complex((centre + offset) * turn)

    centres = [[place(x + 0.5, y + 0.5) - (0.5 + 0.5j) for x in range(5)] for y in range(3)]
    crop = [[sampled(pixels, at.real, at.imag) for at in row] for row in centres]
    placed = [[place(x, y).real, place(x, y).imag, depth] for x, y, depth in moved]
    names = [g.tensors[y.number].name for y in g.outputs]
    g.answers = {
        name: np.array([answer], np.float32) for name, answer in zip(names, (crop, placed), strict=True)
    }
