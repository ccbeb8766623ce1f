//! When two answers of a task count as the same. A task's outputs have known meanings, so nothing here goes
//! by signs. docs/replay.md gives these rules to users.

use serde::Deserialize;

use super::agreement::Output;
use super::names;
use crate::contract::TaskName;
use crate::tensor::Data;

/// The overlap at which two boxes are taken for the same object, as detection benchmarks take them.
const SAME_OBJECT: f64 = 0.5;
/// The overlap at which a box reproduces a recorded one.
const SAME_BOX: f64 = 0.95;

/// The task `image` answers with its graph's own outputs, whose meanings are not known.
pub fn applies_to(task: TaskName) -> bool {
    task != TaskName::Image
}

/// How a text was tokenized is no part of its answer.
pub fn is_answer(output: &str) -> bool {
    ![names::TOKEN_COUNT, names::TRUNCATED].contains(&output)
}

/// Whether `output` counts toward agreement, among the outputs that are `compared`. Labels still compare
/// where a model has gained a class, and scores do not.
pub fn decides(output: &str, compared: &[&str]) -> bool {
    is_answer(output) && !(output == names::SCORES && compared.contains(&names::LABEL))
}

/// Whether each row agrees, or `None` where the rules for any model's outputs apply.
pub fn compare_rows(expected: Output, got: Output, tolerance: f64) -> Option<Vec<bool>> {
    let (Data::F32(old), Data::F32(new)) = (expected.tensor.data(), got.tensor.data()) else {
        return compare_lists(expected, got, |old, new| old.is_same_as(new, SAME_OBJECT));
    };
    let shape = Some(got.tensor.shape()).filter(|&shape| shape == expected.tensor.shape())?;
    let (width, least_size) = match (got.spec.name.as_str(), shape) {
        (names::EMBEDDING, &[_, width]) if width > 0 => (width, 0.0),
        // Scores run from 0 to 1, so two that are both near 0 agree.
        (names::SCORE, [_]) => (1, 1.0),
        _ => return None,
    };
    let is_close = |(old, new): (&[f32], &[f32])| {
        let distance = length(old.iter().zip(new).map(|(old, new)| old - new));
        distance <= tolerance * length(old.iter().copied()).max(least_size)
    };
    Some(old.chunks(width).zip(new.chunks(width)).map(is_close).collect())
}

/// Whether each row reproduces its recorded entities or detections, or `None` for any other output.
pub fn reproduces_lists(expected: Output, got: Output, tolerance: f64) -> Option<Vec<bool>> {
    compare_lists(expected, got, |old, new| {
        let has_its_score = old.score.zip(new.score).is_none_or(|(old, new)| (old - new).abs() <= tolerance);
        old.is_same_as(new, SAME_BOX) && has_its_score
    })
}

fn length(vector: impl Iterator<Item = f32>) -> f64 {
    vector.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
}

fn compare_lists(
    expected: Output,
    got: Output,
    matches: impl Fn(&Found, &Found) -> bool,
) -> Option<Vec<bool>> {
    let (Data::Bytes(old), Data::Bytes(new)) = (expected.tensor.data(), got.tensor.data()) else {
        return None;
    };
    if ![names::ENTITIES, names::DETECTIONS].contains(&got.spec.name.as_str()) || old.len() != new.len() {
        return None;
    }
    let agrees = |(old, new): (&Vec<u8>, &Vec<u8>)| {
        let [old, new] = [old, new].map(|row| serde_json::from_slice::<Vec<Found>>(row).ok());
        old.zip(new).is_some_and(|(old, new)| pair_off(&old, new, &matches))
    };
    Some(old.iter().zip(new).map(agrees).collect())
}

/// Whether each of `old` has a match of its own in `new`, with none left over.
fn pair_off(old: &[Found], mut new: Vec<Found>, matches: impl Fn(&Found, &Found) -> bool) -> bool {
    let take_match = |old: &Found| {
        let candidates = (0..new.len()).filter(|&at| matches(old, &new[at]));
        // Objects in a crowd overlap each other, so each takes the nearest.
        let nearest = candidates.max_by(|&a, &b| old.overlap(&new[a]).total_cmp(&old.overlap(&new[b])));
        nearest.map(|at| new.swap_remove(at)).is_some()
    };
    old.iter().all(take_match) && new.is_empty()
}

/// An entity or a detection, in Hugging Face's form. A check may leave out the score.
#[derive(Deserialize)]
struct Found {
    #[serde(alias = "entity_group")]
    label: String,
    score: Option<f64>,
    start: Option<u64>,
    end: Option<u64>,
    #[serde(rename = "box")]
    bounds: Option<Bounds>,
}

#[derive(Clone, Copy, Deserialize)]
struct Bounds {
    xmin: f64,
    ymin: f64,
    xmax: f64,
    ymax: f64,
}

impl Found {
    fn is_same_as(&self, other: &Self, least_overlap: f64) -> bool {
        let has_same_place = match (self.bounds, other.bounds) {
            (Some(own), Some(other)) => {
                own.overlap(other) >= least_overlap || own.is_within_a_pixel_of(other)
            }
            (own, other) => own.is_none() && other.is_none(),
        };
        has_same_place && (&self.label, self.start, self.end) == (&other.label, other.start, other.end)
    }

    fn overlap(&self, other: &Self) -> f64 {
        self.bounds.zip(other.bounds).map_or(0.0, |(own, other)| own.overlap(other))
    }
}

impl Bounds {
    fn area(self) -> f64 {
        (self.xmax - self.xmin).max(0.0) * (self.ymax - self.ymin).max(0.0)
    }

    /// Intersection over union.
    fn overlap(self, other: Self) -> f64 {
        let shared = Self {
            xmin: self.xmin.max(other.xmin),
            ymin: self.ymin.max(other.ymin),
            xmax: self.xmax.min(other.xmax),
            ymax: self.ymax.min(other.ymax),
        };
        shared.area() / (self.area() + other.area() - shared.area()).max(f64::MIN_POSITIVE)
    }

    /// Edges are rounded to pixels, and one pixel is much of a small box.
    fn is_within_a_pixel_of(self, other: Self) -> bool {
        let edges = |bounds: Self| [bounds.xmin, bounds.ymin, bounds.xmax, bounds.ymax];
        edges(self).iter().zip(edges(other)).all(|(own, other)| (own - other).abs() <= 1.0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::model::agreement::compare;
    use crate::tensor::{Tensor, TensorSpec};

    fn spec(name: &str, of: &Tensor) -> TensorSpec {
        let (name, datatype) = (name.to_owned(), of.datatype());
        TensorSpec { name, datatype, shape: None, quantization: None, column_labels: Vec::new() }
    }

    /// Whether one row agrees in these outputs, each with its old and its new value.
    fn agrees(task: TaskName, outputs: &[(&str, Tensor, Tensor)]) -> bool {
        let specs: Vec<_> = outputs.iter().map(|(name, old, _)| spec(name, old)).collect();
        let pairs: Vec<_> = (specs.iter().zip(outputs))
            .map(|(spec, (_, old, new))| (Output { spec, tensor: old }, Output { spec, tensor: new }))
            .collect();
        compare(&pairs, 0.01, Some(task)).agreeing == 1
    }

    fn one(data: impl Into<Data>) -> Tensor {
        Tensor::new(vec![1], data).unwrap()
    }

    fn row(values: &[f32]) -> Tensor {
        Tensor::new(vec![1, values.len()], values.to_vec()).unwrap()
    }

    fn list(items: &[Value]) -> Tensor {
        one(vec![serde_json::to_vec(items).unwrap()])
    }

    fn detection(label: &str, score: f64, xmin: u32) -> Value {
        json!({"label": label, "score": score, "box": {"xmin": xmin, "ymin": 0, "xmax": xmin + 100, "ymax": 50}})
    }

    #[test]
    fn embeddings_agree_when_close_however_they_were_tokenized() {
        let counts = ("token_count", one(vec![3i32]), one(vec![9i32]));
        let with = |new: &[f32]| [("embedding", row(&[3.0, 4.0]), row(new)), counts.clone()];
        assert!(agrees(TaskName::TextEmbedding, &with(&[3.045, 4.0])));
        assert!(!agrees(TaskName::TextEmbedding, &with(&[3.039, 4.039])));
        assert!(!agrees(TaskName::TextEmbedding, &with(&[3.0, f32::NAN])));
        assert!(!agrees(TaskName::TextEmbedding, &with(&[3.0, 4.0, 0.0])));
        assert!(!agrees(TaskName::Image, &with(&[3.0, 4.0])));
    }

    #[test]
    fn ranking_scores_are_held_to_their_whole_scale() {
        let moves = |old: f32, new: f32| [("score", one(vec![old]), one(vec![new]))];
        assert!(agrees(TaskName::TextRanking, &moves(0.001, 0.005)));
        assert!(!agrees(TaskName::TextRanking, &moves(0.5, 0.52)));
    }

    #[test]
    fn the_label_decides_even_when_a_class_was_added() {
        let scores = ("scores", row(&[0.9, 0.1]), row(&[0.1, 0.6, 0.3]));
        let with =
            |new: &[u8]| [scores.clone(), ("label", one(vec![b"ok".to_vec()]), one(vec![new.to_vec()]))];
        assert!(agrees(TaskName::ImageClassification, &with(b"ok")));
        assert!(!agrees(TaskName::ImageClassification, &with(b"dent")));
    }

    #[test]
    fn entities_need_the_same_groups_and_spans() {
        let entity =
            |group, end, score| json!({"entity_group": group, "start": 0, "end": end, "score": score});
        let becomes = |new: &[Value]| {
            agrees(TaskName::TokenClassification, &[("entities", list(&[entity("PER", 3, 0.9)]), list(new))])
        };
        assert!(becomes(&[entity("PER", 3, 0.6)]));
        assert!(!becomes(&[entity("PER", 4, 0.9)]) && !becomes(&[entity("ORG", 3, 0.9)]) && !becomes(&[]));
    }

    #[test]
    fn detections_pair_off_by_label_and_overlap_in_any_order() {
        let old = list(&[detection("cat", 0.9, 0), detection("cat", 0.8, 30)]);
        let becomes =
            |new: &[Value]| agrees(TaskName::ObjectDetection, &[("detections", old.clone(), list(new))]);
        assert!(becomes(&[detection("cat", 0.9, 50), detection("cat", 0.5, 5)]));
        assert!(becomes(&[detection("cat", 0.9, 0), detection("cat", 0.5, 30)]));
        assert!(!becomes(&[detection("cat", 0.9, 0), detection("dog", 0.8, 30)]));
        assert!(!becomes(&[detection("cat", 0.9, 0), detection("cat", 0.8, 70)]));
        assert!(!becomes(&[detection("cat", 0.9, 15)]));
        assert!(!becomes(&[0, 30, 300].map(|xmin| detection("cat", 0.9, xmin))));
    }

    #[test]
    fn a_recorded_detection_is_reproduced_only_by_a_close_box_and_score() {
        let old = list(&[detection("cat", 0.9, 0)]);
        let spec = &spec("detections", &old);
        let is_reproduced = |score, xmin| {
            let new = list(&[detection("cat", score, xmin)]);
            reproduces_lists(Output { spec, tensor: &old }, Output { spec, tensor: &new }, 0.001)
                == Some(vec![true])
        };
        assert!(is_reproduced(0.9005, 1) && !is_reproduced(0.91, 0) && !is_reproduced(0.9, 10));
    }
}
