//! From a detector's outputs to boxes in the picture's own pixels, best first.

mod reader;
mod suppress;

use std::borrow::Cow;

pub(super) use reader::SsdOutputs;
use serde::Serialize;

use self::reader::Reader;
use self::suppress::Suppression;
use super::ImageError;
use super::calibration::Calibration;
use super::describe::Description;
use super::outputs::Outputs;
use super::placement::Axis;
use crate::contract::Detector;
use crate::model::{RunError, TaskOptions};
use crate::task::labels::Labels;
use crate::task::settings::{DEFAULT, Settings, Stated};
use crate::tensor::TensorSpec;

/// How many are listed unless `top_k` says otherwise.
const USUAL_MOST: usize = 300;
/// Bounds the time that suppression takes at a threshold of 0.
const MOST_CANDIDATES: usize = 30_000;

#[derive(Clone, Copy, Debug)]
struct Candidate {
    /// Left, top, right and bottom, in the pixels of the graph's input.
    edges: [f32; 4],
    class: usize,
    score: f32,
}

pub(super) struct Detections {
    reader: Reader,
    threshold: f32,
    suppression: Option<Suppression>,
    calibration: Option<Calibration>,
    labels: Labels,
}

/// Hugging Face's form.
#[derive(Serialize)]
struct Detection<'a> {
    label: Cow<'a, str>,
    score: f32,
    r#box: Edges,
}

#[derive(Serialize)]
struct Edges {
    xmin: u32,
    ymin: u32,
    xmax: u32,
    ymax: u32,
}

impl Detections {
    pub fn settle(
        description: &Description,
        specs: &[TensorSpec],
        example: &Outputs,
        settings: &mut Settings,
    ) -> Result<Self, ImageError> {
        let detector = description.first(|layer| layer.detector).ok_or_else(|| {
            let what = format!("how to read its outputs {}{}", example.listed(specs), description.unsupported_note());
            let fields = "`image.detector` (ssd, yolo, yolo-end2end, yolov5, detr or rt-detr), or use the task \
                          `image` to get them as they are";
            ImageError::unstated(what, fields)
        })?;
        let origin = detector.origin.clone();
        let detector = settings.take("image.detector", detector);
        let (reader, class_count) = Reader::new(detector, description, specs, example).ok_or_else(|| {
            let (listed, expected) = (example.listed(specs), reader::expected_outputs(detector));
            ImageError::setting(
                "image.detector",
                format!("(from {origin}) needs {expected}, but the model gives {listed}"),
            )
        })?;
        let mut fraction = |field, stated: Option<Stated<f64>>, default: f64| {
            let value = settings.take(field, stated.unwrap_or(Stated::new(default, DEFAULT)));
            let wrong = || ImageError::setting(field, format!("must be from 0 to 1, not {value}"));
            (0.0..=1.0).contains(&value).then_some(value as f32).ok_or_else(wrong)
        };
        let is_yolo = matches!(detector, Detector::Yolo | Detector::YoloEnd2end | Detector::Yolov5);
        let threshold = description.first(|layer| layer.threshold);
        let threshold = fraction("image.threshold", threshold, if is_yolo { 0.25 } else { 0.5 })?;
        // Each library's own: Ultralytics compares boxes within a class, and MediaPipe across classes.
        let usual = match detector {
            Detector::Yolo => Some(0.7),
            Detector::Yolov5 => Some(0.45),
            Detector::Mediapipe => Some(0.3),
            _ => None,
        };
        let in_spec = Stated::in_spec(description.spec().max_overlap);
        let max_overlap = usual.or(description.spec().max_overlap);
        let max_overlap =
            max_overlap.map(|usual| fraction("image.maxOverlap", in_spec, usual)).transpose()?;
        let spans_classes = detector == Detector::Mediapipe;
        Ok(Self {
            reader,
            threshold,
            suppression: max_overlap.map(|max_overlap| Suppression { max_overlap, spans_classes }),
            calibration: description.calibration(settings),
            labels: description.labels_for(class_count.or(description.class_count), settings)?,
        })
    }

    pub fn as_json(
        &self,
        outputs: &Outputs,
        [x, y]: &[Axis; 2],
        options: &TaskOptions,
    ) -> Result<Vec<u8>, RunError> {
        let threshold = options.threshold.unwrap_or(self.threshold);
        let mut candidates = Vec::new();
        let mut offer = |mut candidate: Candidate| {
            // Outputs of a fixed length are filled up with scores of 0.
            let is_real = candidate.score > 0.0 && candidate.edges.iter().all(|edge| edge.is_finite());
            if let Some(calibration) = &self.calibration {
                candidate.score = calibration.apply(candidate.class, candidate.score);
            }
            if is_real && candidate.score >= threshold {
                candidates.push(candidate);
            }
        };
        self.reader
            .read(outputs, [x.input as f32, y.input as f32], &mut offer)
            .ok_or_else(|| RunError::Engine("the detector's outputs changed their shape".to_owned()))?;
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        candidates.truncate(MOST_CANDIDATES);
        let most = options.top_k.unwrap_or(USUAL_MOST);
        if let Some(suppression) = &self.suppression {
            candidates = suppression.apply(candidates, most);
        }
        let detection = |&Candidate { edges: [left, top, right, bottom], class, score }: &Candidate| {
            let pixel = |axis: &Axis, position: f32| axis.to_picture(position).round() as u32;
            let (xmin, xmax) = (pixel(x, left.min(right)), pixel(x, left.max(right)));
            let (ymin, ymax) = (pixel(y, top.min(bottom)), pixel(y, top.max(bottom)));
            Detection { label: self.labels.of(class), score, r#box: Edges { xmin, ymin, xmax, ymax } }
        };
        let detections: Vec<_> = candidates.iter().take(most).map(detection).collect();
        serde_json::to_vec(&detections).map_err(|error| RunError::Engine(error.to_string()))
    }
}
