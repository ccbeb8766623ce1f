//! When two answers count as the same: the same label or top class, and otherwise close numbers.
//! docs/replay.md gives these rules to users.

use std::ops::{AddAssign, Range};

use super::task_agreement;
use crate::contract::TaskName;
use crate::tensor::{Data, DataType, Quantization, Tensor, TensorSpec};

/// How far a number may be off, as a share of the largest magnitude in its output. It allows for a change
/// of engine or precision.
pub const TOLERANCE: f64 = 0.01;
/// Engines round differently, so a quantized output may always be this many steps off.
pub const QUANTIZED_STEPS: f64 = 2.0;
/// Rows of at least this many numbers are taken for class scores, unless something says otherwise.
const MANY_CLASSES: usize = 10;
const NAMES_OF_SCORES: [&str; 3] = ["logit", "prob", "score"];
const NAMES_OF_VECTORS: [&str; 4] = ["embed", "feature", "hidden", "pool"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Agreement {
    pub agreeing: usize,
    pub rows: usize,
}

impl Agreement {
    pub fn share(self) -> f64 {
        self.agreeing as f64 / self.rows.max(1) as f64
    }

    pub fn reaches(self, least: f64) -> bool {
        self.share() >= least
    }
}

impl AddAssign for Agreement {
    fn add_assign(&mut self, other: Self) {
        self.agreeing += other.agreeing;
        self.rows += other.rows;
    }
}

/// A share as people read it. It is rounded down, so that a miss never looks like the limit itself.
pub fn percent(share: f64) -> String {
    format!("{}%", (share * 1e4 + 1e-6).floor() / 100.0)
}

/// A tensor, with what its model declares of it.
#[derive(Clone, Copy)]
pub struct Output<'a> {
    pub spec: &'a TensorSpec,
    pub tensor: &'a Tensor,
}

/// Compares `(expected, got)` pairs. A row agrees if it does so in every pair. Where the outputs differ in
/// their first axis, the whole answer is one row. `task` is that of the model which gave `got`.
pub fn compare(pairs: &[(Output, Output)], tolerance: f64, task: Option<TaskName>) -> Agreement {
    let task = task.filter(|&task| task_agreement::applies_to(task));
    let names: Vec<_> = pairs.iter().map(|(_, got)| got.spec.name.as_str()).collect();
    let verdicts: Vec<_> = pairs
        .iter()
        .filter(|(_, got)| task.is_none() || task_agreement::decides(&got.spec.name, &names))
        .map(|&(expected, got)| {
            let by_task = task.and_then(|_| task_agreement::compare_rows(expected, got, tolerance));
            by_task.or_else(|| compare_rows(expected, got, tolerance)).unwrap_or(vec![false; expected.rows()])
        })
        .collect();
    let rows = verdicts.first().map_or(0, Vec::len);
    if verdicts.iter().any(|each| each.len() != rows) {
        return Agreement { agreeing: verdicts.iter().flatten().all(|&agrees| agrees).into(), rows: 1 };
    }
    Agreement { agreeing: (0..rows).filter(|&row| verdicts.iter().all(|each| each[row])).count(), rows }
}

/// Whether each row agrees, or `None` if the shapes or types cannot be compared.
pub fn compare_rows(expected: Output, got: Output, tolerance: f64) -> Option<Vec<bool>> {
    let (shape, count) = (got.shape(), got.tensor.data().len());
    let columns = if shape.len() > 1 { shape[shape.len() - 1] } else { 1 };
    let by_row = |items: usize, agrees: &dyn Fn(usize) -> bool| {
        let each = items / expected.rows();
        Some((0..expected.rows()).map(|row| (row * each..(row + 1) * each).all(agrees)).collect())
    };
    let group = |index: usize| index * columns..(index + 1) * columns;

    if expected.shape() != shape {
        // True labels, for a model that gives a score for each class.
        let has_label_for_each = columns > 1
            && got.holds_reals()
            && expected.shape() == without_trailing_ones(&shape[..shape.len() - 1]);
        if !has_label_for_each {
            return None;
        }
        let is_right = |at| got.top(group(at)).is_some_and(|top| got.is_class(top, &expected.label(at)));
        return by_row(count / columns, &is_right);
    }
    if !got.holds_reals() {
        return by_row(count, &|at| expected.label(at) == got.label(at));
    }
    if expected.tensor.datatype() == DataType::Bytes {
        return None;
    }

    let allowed = allowed_error(expected, got, tolerance);
    let is_close = |at| {
        let (expected, got) = (expected.real(at), got.real(at));
        expected == got || (expected - got).abs() <= allowed || (expected.is_nan() && got.is_nan())
    };
    if let Some(boundary) = expected.class_boundary().filter(|_| columns == 1) {
        let is_positive = |at| expected.real(at) > if expected.holds_reals() { boundary } else { 0.0 };
        let has_same_class = |at| !got.real(at).is_nan() && is_positive(at) == (got.real(at) > boundary);
        return by_row(count, &|at| has_same_class(at) || is_close(at));
    }
    if columns < 2 || !expected.holds_scores(columns) {
        return by_row(count, &is_close);
    }
    by_row(count / columns, &|at| match (expected.top(group(at)), got.top(group(at))) {
        (Some(best), Some(top)) => expected.column_of(top, got).is_some_and(|column| {
            // Any of several equal scores is the top one.
            column < columns && expected.real(at * columns + column) == expected.real(at * columns + best)
        }),
        _ => group(at).all(is_close),
    })
}

fn allowed_error(expected: Output, got: Output, tolerance: f64) -> f64 {
    let finite =
        (0..expected.tensor.data().len()).map(|at| expected.real(at).abs()).filter(|v| v.is_finite());
    // An output of all zeros still gets room for rounding.
    let relative = tolerance * finite.fold(1e-3, f64::max);
    let steps = [expected, got].into_iter().filter_map(Output::quantization);
    steps.map(|quantization| QUANTIZED_STEPS * f64::from(quantization.scale)).fold(relative, f64::max)
}

/// Whether a tensor holds neither NaN nor an infinity.
pub fn is_finite(tensor: &Tensor) -> bool {
    // A fold has no early exit, so the compiler can use vector instructions.
    fn all<T: Copy>(values: &[T], is_finite: impl Fn(T) -> bool) -> bool {
        values.iter().fold(true, |all, &value| all & is_finite(value))
    }
    match tensor.data() {
        Data::F16(values) => all(values, half::f16::is_finite),
        Data::Bf16(values) => all(values, half::bf16::is_finite),
        Data::F32(values) => all(values, f32::is_finite),
        Data::F64(values) => all(values, f64::is_finite),
        _ => true,
    }
}

/// An element as a number. A string is NaN.
pub fn number_at(data: &Data, at: usize) -> f64 {
    match data {
        Data::Bool(values) => values[at].into(),
        Data::U8(values) => values[at].into(),
        Data::U16(values) => values[at].into(),
        Data::U32(values) => values[at].into(),
        Data::U64(values) => values[at] as f64,
        Data::I8(values) => values[at].into(),
        Data::I16(values) => values[at].into(),
        Data::I32(values) => values[at].into(),
        Data::I64(values) => values[at] as f64,
        Data::F16(values) => values[at].into(),
        Data::Bf16(values) => values[at].into(),
        Data::F32(values) => values[at].into(),
        Data::F64(values) => values[at],
        Data::Bytes(_) => f64::NAN,
    }
}

#[derive(PartialEq)]
enum Label<'a> {
    Number(i128),
    Text(&'a [u8]),
    /// A number with a fraction, which names no class.
    Fraction,
}

fn without_trailing_ones(mut shape: &[usize]) -> &[usize] {
    while let [rest @ .., 1] = shape {
        shape = rest;
    }
    shape
}

impl<'a> Output<'a> {
    fn shape(self) -> &'a [usize] {
        without_trailing_ones(self.tensor.shape())
    }

    /// An empty tensor is one row.
    fn rows(self) -> usize {
        self.tensor.shape().first().copied().filter(|_| !self.tensor.data().is_empty()).unwrap_or(1)
    }

    /// A check's true labels have another type than the output, and are not quantized.
    fn quantization(self) -> Option<Quantization> {
        self.spec.quantization.filter(|_| self.spec.datatype == self.tensor.datatype())
    }

    fn holds_reals(self) -> bool {
        matches!(self.tensor.datatype(), DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64)
            || self.quantization().is_some()
    }

    fn real(self, at: usize) -> f64 {
        let stored = number_at(self.tensor.data(), at);
        self.quantization().map_or(stored, |by| f64::from(by.scale) * (stored - by.zero_point as f64))
    }

    fn label(self, at: usize) -> Label<'a> {
        match self.tensor.data() {
            Data::Bytes(texts) => Label::Text(&texts[at]),
            Data::I64(values) => Label::Number(values[at].into()),
            Data::U64(values) => Label::Number(values[at].into()),
            _ if self.real(at).fract() == 0.0 => Label::Number(self.real(at) as i128),
            _ => Label::Fraction,
        }
    }

    fn is_named_like(self, words: &[&str]) -> bool {
        let name = self.spec.name.to_lowercase();
        words.iter().any(|word| name.contains(word))
    }

    /// For an output that scores one class against another, the score that divides them.
    fn class_boundary(self) -> Option<f64> {
        let count = self.tensor.data().len();
        let is_yes_or_no = !self.holds_reals() && (0..count).all(|at| [0.0, 1.0].contains(&self.real(at)));
        if self.is_named_like(&["logit"]) {
            Some(0.0)
        } else {
            (is_yes_or_no || self.is_named_like(&["prob"])).then_some(0.5)
        }
    }

    /// Whether the last axis holds a score for each class. No model file says so, so this goes by signs.
    fn holds_scores(self, columns: usize) -> bool {
        let (rank, count) = (self.shape().len(), self.tensor.data().len());
        let sums_to_one = |of: fn(f64) -> f64| {
            let sum = |start: usize| (start..start + columns).map(|at| of(self.real(at))).sum::<f64>();
            (0..count).step_by(columns).all(|start| (sum(start) - 1.0).abs() < 0.02)
        };
        let is_probabilities = || (0..count).all(|at| self.real(at) >= 0.0) && sums_to_one(|value| value);
        let is_embedding = || self.is_named_like(&NAMES_OF_VECTORS) || sums_to_one(|value| value * value);
        !self.spec.column_labels.is_empty()
            || (rank <= 3 && self.is_named_like(&NAMES_OF_SCORES))
            || is_probabilities()
            || (rank == 2 && columns >= MANY_CLASSES && !is_embedding())
    }

    /// The first column of `group` with the highest score, unless one is NaN.
    fn top(self, group: Range<usize>) -> Option<usize> {
        let best =
            group.clone().reduce(|best, at| if self.real(at) > self.real(best) { at } else { best })?;
        group.clone().all(|at| !self.real(at).is_nan()).then(|| best - group.start)
    }

    /// The column that stands for the same class as `column` of `other`.
    fn column_of(self, column: usize, other: Self) -> Option<usize> {
        match other.spec.column_labels.get(column) {
            // Two classes may have one name, as ImageNet's cranes do.
            Some(label) if self.spec.column_labels.get(column) == Some(label) => Some(column),
            Some(label) if !self.spec.column_labels.is_empty() => {
                self.spec.column_labels.iter().position(|own| own == label)
            }
            _ => Some(column),
        }
    }

    fn is_class(self, column: usize, label: &Label) -> bool {
        let name = self.spec.column_labels.get(column);
        match *label {
            Label::Text(text) => name.is_some_and(|name| name.as_bytes() == text),
            Label::Number(number) => {
                name.and_then(|name| name.parse().ok()).unwrap_or(column as i128) == number
            }
            Label::Fraction => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tensor(shape: &[usize], data: impl Into<Data>) -> Tensor {
        Tensor::new(shape.to_vec(), data).unwrap()
    }

    fn spec(name: &str, of: &Tensor) -> TensorSpec {
        let (name, datatype) = (name.to_owned(), of.datatype());
        TensorSpec { name, datatype, shape: None, quantization: None, column_labels: Vec::new() }
    }

    fn rows_with(spec: &TensorSpec, expected: &Tensor, got: &Tensor) -> Option<Vec<bool>> {
        compare_rows(Output { spec, tensor: expected }, Output { spec, tensor: got }, 0.01)
    }

    fn rows(name: &str, expected: &Tensor, got: &Tensor) -> Vec<bool> {
        rows_with(&spec(name, got), expected, got).unwrap()
    }

    #[test]
    fn scores_agree_on_the_top_class_and_other_numbers_when_close() {
        let old = tensor(&[3, 2], vec![1.0f32, 5.0, 1.0, 5.0, 1.0, 5.0]);
        let new = tensor(&[3, 2], vec![1.0f32, 5.01, 2.0, 3.0, 3.0, 2.0]);
        assert_eq!(rows("logits", &old, &new), [true, true, false]);
        assert_eq!(rows("position", &old, &new), [true, false, false]);
        let [old, new] = [[0.1f32, 0.9], [0.4, 0.6]].map(|row| tensor(&[1, 2], row.to_vec()));
        assert_eq!(rows("y", &old, &new), [true]);
    }

    #[test]
    fn wide_rows_are_scores_unless_they_are_embeddings() {
        let row = |last: f32| tensor(&[1, 10], [vec![0.0; 9], vec![last]].concat());
        assert_eq!(rows("output", &row(5.0), &row(3.0)), [true]);
        assert_eq!(rows("embedding", &row(5.0), &row(3.0)), [false]);
    }

    #[test]
    fn labels_must_be_equal_whatever_their_width() {
        let (old, new) = (tensor(&[2], vec![1i64 << 60, 7]), tensor(&[2, 1], vec![(1i64 << 60) + 1, 7]));
        assert_eq!(rows("label", &old, &new), [false, true]);
        assert_eq!(rows("label", &old, &tensor(&[2], vec![0i32, 7])), [false, true]);
    }

    #[test]
    fn true_labels_are_held_against_the_top_score() {
        let scores = tensor(&[2, 2], vec![0.0f32, 3.0, 3.0, 0.0]);
        assert_eq!(rows("y", &tensor(&[2], vec![1i64, 1]), &scores), [true, false]);
        assert_eq!(
            rows("y", &tensor(&[2], vec![1i64, 1]), &tensor(&[2, 1], vec![0.7f32, 0.3])),
            [true, false]
        );
        let named = TensorSpec { column_labels: vec!["cat".into(), "dog".into()], ..spec("y", &scores) };
        let truth = tensor(&[2], vec![b"cat".to_vec(); 2]);
        assert_eq!(rows_with(&named, &truth, &scores), Some(vec![false, true]));
        assert_eq!(rows_with(&named, &tensor(&[3], vec![0i64; 3]), &scores), None);
    }

    #[test]
    fn a_model_agrees_with_itself_where_two_classes_share_a_label() {
        let scores = tensor(&[1, 2], vec![0.0f32, 3.0]);
        let named = TensorSpec { column_labels: vec!["crane".into(); 2], ..spec("y", &scores) };
        assert_eq!(rows_with(&named, &scores, &scores), Some(vec![true]));
    }

    #[test]
    fn nan_agrees_only_with_nan() {
        let old = tensor(&[2, 2], vec![5.0f32, 1.0, f32::NAN, 1.0]);
        let new = tensor(&[2, 2], vec![5.0f32, f32::NAN, f32::NAN, 1.0]);
        assert_eq!(rows("logits", &old, &new), [false, true]);
    }

    #[test]
    fn a_miss_is_never_rounded_up_to_its_limit() {
        assert_eq!([0.98, 0.57, 0.969_999].map(percent), ["98%", "57%", "96.99%"]);
    }
}
