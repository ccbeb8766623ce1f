//! The layouts in which detectors give their boxes.

use super::Candidate;
use crate::contract::{Activation, Detector};
use crate::convert::Anchors;
use crate::task::image::describe::Description;
use crate::task::image::outputs::Outputs;
use crate::task::scores::{activate, best, sigmoid};
use crate::tensor::TensorSpec;

/// Which outputs hold a finished list of detections.
#[derive(Clone, Debug)]
pub struct SsdOutputs {
    /// Of the boxes, the classes, the scores and their count.
    pub names: [String; 4],
    /// Where a box has its left, top, right and bottom.
    pub order: [usize; 4],
}

impl SsdOutputs {
    /// With TensorFlow's order of edges, which puts y before x.
    pub fn new(names: [String; 4]) -> Self {
        Self { names, order: [1, 0, 3, 2] }
    }
}

/// Each `usize` is the position of an output.
pub(super) enum Reader {
    Ssd { outputs: [usize; 4], order: [usize; 4] },
    Mediapipe { boxes: usize, scores: usize, anchors: Anchors },
    Yolo,
    YoloEnd2end,
    Yolov5,
    Detr { logits: usize, boxes: usize, has_background: bool },
}

pub(super) fn expected_outputs(detector: Detector) -> &'static str {
    match detector {
        Detector::Ssd => "boxes [1, N, 4], classes [1, N], scores [1, N] and their count [1]",
        Detector::Mediapipe => "boxes [1, N, 4] and scores [1, N, classes], and N anchors in TFLite metadata",
        Detector::Yolo => "one output of [1, 4 + classes, N]",
        Detector::YoloEnd2end => "one output of [1, N, 6]",
        Detector::Yolov5 => "a first output of [1, N, 5 + classes]",
        Detector::Detr | Detector::RtDetr => "\"logits\" [1, N, classes] and \"pred_boxes\" [1, N, 4]",
    }
}

impl Reader {
    /// A reader that fits the outputs, and the number of classes if they show it.
    pub fn new(
        detector: Detector,
        description: &Description,
        specs: &[TensorSpec],
        example: &Outputs,
    ) -> Option<(Self, Option<usize>)> {
        let named = |name: &str| specs.iter().position(|spec| spec.name == name);
        let columns = |output: usize| example.shape(output).last().copied();
        let (reader, class_count) = match detector {
            Detector::Ssd => {
                let usual = ["detection_boxes", "detection_classes", "detection_scores", "num_detections"];
                let SsdOutputs { names, order } =
                    description.ssd_outputs.clone().unwrap_or(SsdOutputs::new(usual.map(str::to_owned)));
                let [boxes, classes, scores, count] = names.map(|name| named(&name));
                let by_name = || Some([boxes?, classes?, scores?, count?]);
                let outputs = by_name().or((specs.len() == 4).then_some([0, 1, 2, 3]))?;
                // Classes and scores have the same shape, so their values must show that they are not swapped.
                example.floats(outputs[1]).iter().all(|class| class.fract() == 0.0).then_some(())?;
                (Self::Ssd { outputs, order }, None)
            }
            Detector::Mediapipe => {
                let (boxes, scores) = match &description.anchor_outputs {
                    Some([boxes, scores]) => (named(boxes)?, named(scores)?),
                    None => (specs.len() == 2).then_some((0, 1))?,
                };
                (Self::Mediapipe { boxes, scores, anchors: description.anchors.clone()? }, columns(scores))
            }
            Detector::Yolo => match *example.shape((specs.len() == 1).then_some(0)?) {
                [rows, boxes] if rows < boxes || description.has_labels() => {
                    (Self::Yolo, rows.checked_sub(4))
                }
                _ => return None,
            },
            Detector::YoloEnd2end => (Self::YoloEnd2end, (specs.len() == 1).then_some(None)?),
            Detector::Yolov5 => match *example.shape(specs.first().map(|_| 0)?) {
                [boxes, width] if width < boxes || description.has_labels() => {
                    (Self::Yolov5, width.checked_sub(5))
                }
                _ => return None,
            },
            Detector::Detr | Detector::RtDetr => {
                let (logits, boxes) = (named("logits")?, named("pred_boxes")?);
                let has_background = detector == Detector::Detr;
                let count = columns(logits)?.checked_sub(usize::from(has_background));
                (Self::Detr { logits, boxes, has_background }, count)
            }
        };
        reader.read(example, [1.0; 2], &mut |_| {}).map(|()| (reader, class_count))
    }

    /// Offers each box with its class. `size` is that of the graph's input. `None` if the shapes do not fit.
    pub fn read(&self, outputs: &Outputs, size: [f32; 2], offer: &mut dyn FnMut(Candidate)) -> Option<()> {
        // An output's values, and the length of its rows, which must be at least `least`.
        let table = |output: usize, least: usize| match *outputs.shape(output) {
            [rows, width] if width >= least => {
                Some((outputs.floats(output), width)).filter(|(values, _)| values.len() == rows * width)
            }
            _ => None,
        };
        let mut offer = |edges: [f32; 4], unit: [f32; 2], class: usize, score: f32| {
            offer(Candidate {
                edges: std::array::from_fn(|edge| edges[edge] * unit[edge % 2]),
                class,
                score,
            });
        };
        match self {
            &Self::Ssd { outputs: [boxes, classes, scores, count], order } => {
                let (boxes, _) = table(boxes, 4).filter(|(_, width)| *width == 4)?;
                let (classes, scores) = (outputs.floats(classes), outputs.floats(scores));
                let &[count] = &outputs.floats(count)[..] else { return None };
                (classes.len() == scores.len() && boxes.len() == 4 * scores.len()).then_some(())?;
                for (row, edges) in boxes.chunks_exact(4).enumerate().take(count as usize) {
                    offer(order.map(|position| edges[position]), size, classes[row] as usize, scores[row]);
                }
            }
            Self::Mediapipe { boxes, scores, anchors } => {
                let ((boxes, width), (scores, classes)) = (table(*boxes, 4)?, table(*scores, 1)?);
                let count = anchors.boxes.len();
                (boxes.len() == count * width && scores.len() == count * classes).then_some(())?;
                let rows = boxes.chunks_exact(width).zip(scores.chunks_exact(classes));
                for ((raw, scores), &anchor) in rows.zip(&anchors.boxes) {
                    let class = best(scores);
                    let score =
                        if anchors.scores_are_logits { sigmoid(scores[class]) } else { scores[class] };
                    offer(around_anchor(raw, anchor, anchors), size, class, score);
                }
            }
            Self::Yolo => {
                let (values, count) = table(0, 1).filter(|(values, count)| values.len() > 4 * count)?;
                let (boxes, scores) = values.split_at(4 * count);
                let unit = yolo_unit(boxes.iter(), size);
                // Class by class, since that is the order in which the scores are stored.
                let mut winners = vec![(0, f32::MIN); count];
                for (class, scores) in scores.chunks_exact(count).enumerate() {
                    for (winner, &score) in winners.iter_mut().zip(scores) {
                        if score > winner.1 {
                            *winner = (class, score);
                        }
                    }
                }
                for (index, (class, score)) in winners.into_iter().enumerate() {
                    offer(
                        around_centre(&[0, 1, 2, 3].map(|row| boxes[row * count + index])),
                        unit,
                        class,
                        score,
                    );
                }
            }
            Self::YoloEnd2end => {
                let (values, _) = table(0, 6).filter(|(_, width)| *width == 6)?;
                let unit = yolo_unit(values.chunks_exact(6).flat_map(|row| &row[..4]), size);
                for &[left, top, right, bottom, score, class] in values.as_chunks().0 {
                    offer([left, top, right, bottom], unit, class as usize, score);
                }
            }
            Self::Yolov5 => {
                let (values, width) = table(0, 6)?;
                let unit = yolo_unit(values.chunks_exact(width).flat_map(|row| &row[..4]), size);
                for row in values.chunks_exact(width) {
                    let (objectness, class) = (row[4], best(&row[5..]));
                    offer(around_centre(row), unit, class, objectness * row[5 + class]);
                }
            }
            &Self::Detr { logits, boxes, has_background } => {
                let (logits, classes) = table(logits, 1 + usize::from(has_background))?;
                let (boxes, _) =
                    table(boxes, 4).filter(|(boxes, _)| boxes.len() == logits.len() / classes * 4)?;
                for (logits, centred) in logits.chunks_exact(classes).zip(boxes.chunks_exact(4)) {
                    if has_background {
                        let scores = activate(Activation::Softmax, logits);
                        let class = best(&scores[..classes - 1]);
                        offer(around_centre(centred), size, class, scores[class]);
                    } else {
                        for (class, &logit) in logits.iter().enumerate() {
                            offer(around_centre(centred), size, class, sigmoid(logit));
                        }
                    }
                }
            }
        }
        Some(())
    }
}

/// From a centre's x and y, a width and a height.
fn around_centre(centred: &[f32]) -> [f32; 4] {
    let (x, y, half_width, half_height) = (centred[0], centred[1], centred[2] / 2.0, centred[3] / 2.0);
    [x - half_width, y - half_height, x + half_width, y + half_height]
}

/// `raw` has the offsets of y and x, and then the height and the width, all relative to the anchor's size.
fn around_anchor(raw: &[f32], [x, y, width, height]: [f32; 4], anchors: &Anchors) -> [f32; 4] {
    let [x_scale, y_scale, width_scale, height_scale] = anchors.scales;
    let grown = |raw: f32| if anchors.sizes_are_logarithms { raw.exp() } else { raw };
    around_centre(&[
        x + raw[1] / x_scale * width,
        y + raw[0] / y_scale * height,
        grown(raw[3] / width_scale) * width,
        grown(raw[2] / height_scale) * height,
    ])
}

/// YOLO's boxes are in pixels, but its TFLite exports give shares of the size. Boxes in pixels cannot all lie
/// within two pixels of the corner.
fn yolo_unit<'a>(mut coordinates: impl Iterator<Item = &'a f32>, size: [f32; 2]) -> [f32; 2] {
    if coordinates.any(|&coordinate| coordinate > 2.0) { [1.0; 2] } else { size }
}
