//! Comparing a model with recorded inputs and outputs: `in/NAME` and `out/NAME` arrays in an .npz file.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use super::agreement::{self, Agreement, Output, QUANTIZED_STEPS, percent};
use super::npy::{NpyError, read_npz};
use super::{Model, RunError, task_agreement};
use crate::engine::Run;
use crate::engine::elements::with_elements;
use crate::tensor::{Data, DataType, Tensor, TensorSpec};

/// The share of an output's largest recorded magnitude by which any of its elements may differ.
pub const DEFAULT_TOLERANCE: f64 = 1e-3;
/// The arrays in which a check file may state its own [`Criteria`].
pub const TOLERANCE_ARRAY: &str = "tolerance";
pub const MIN_AGREEMENT_ARRAY: &str = "minAgreement";

#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    File(#[from] NpyError),
    #[error("the check does not fit the model: {0}")]
    Unfit(String),
    #[error("the model failed on the check's inputs: {0}")]
    Run(#[from] RunError),
    #[error("the model failed on the check's inputs, at {row}: {error}")]
    Row { row: String, error: RunError },
    #[error("the model does not reproduce the check: {0}")]
    Differs(Report),
}

/// How closely a model must match its check.
#[derive(Clone, Copy, Default)]
pub struct Criteria {
    pub tolerance: Option<f64>,
    /// The share of rows that must agree. Without it, every value must be within the tolerance.
    pub min_agreement: Option<f64>,
}

impl Criteria {
    /// Takes the file's own criteria out of its arrays. Those of the spec or the command line override them.
    fn or_stated_in(self, arrays: &mut Vec<(String, Tensor)>) -> Result<Self, CheckError> {
        let mut take = |name: &str| match arrays.extract_if(.., |(own, _)| own == name).last() {
            None => Ok(None),
            Some((_, array)) if array.data().len() == 1 => Ok(Some(agreement::number_at(array.data(), 0))),
            Some(_) => Err(CheckError::Unfit(format!("its array {name:?} must hold one number"))),
        };
        Ok(Self {
            tolerance: self.tolerance.or(take(TOLERANCE_ARRAY)?),
            min_agreement: self.min_agreement.or(take(MIN_AGREEMENT_ARRAY)?),
        })
    }
}

#[derive(Debug)]
pub enum Report {
    /// How each recorded output compared.
    Outputs(Vec<(String, Comparison)>),
    Rows {
        reached: Agreement,
        needed: f64,
    },
}

impl Report {
    fn passed(&self) -> bool {
        match self {
            Self::Outputs(outputs) => outputs.iter().all(|(_, found)| found.passed()),
            Self::Rows { reached, needed } => reached.reaches(*needed),
        }
    }

    pub fn agreement(&self) -> Option<Agreement> {
        match self {
            Self::Outputs(_) => None,
            Self::Rows { reached, .. } => Some(*reached),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Comparison {
    Shape {
        got: Vec<usize>,
        expected: Vec<usize>,
    },
    /// Labels, indices and strings, which must be equal.
    Exact {
        differing: usize,
        of: usize,
    },
    /// A task's entities or detections, with a list for each row.
    Lists {
        differing: usize,
        of: usize,
    },
    Close {
        error: f64,
        allowed: f64,
    },
}

impl Comparison {
    pub fn passed(&self) -> bool {
        match *self {
            Self::Shape { .. } => false,
            Self::Exact { differing, .. } | Self::Lists { differing, .. } => differing == 0,
            Self::Close { error, allowed } => error <= allowed,
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Shape { got, expected } => write!(f, "has shape {got:?}, not {expected:?}"),
            Self::Exact { differing: 0, .. } => write!(f, "is equal"),
            Self::Exact { differing, of } => write!(f, "differs in {differing} of {of} elements"),
            Self::Lists { differing, of } => write!(f, "matches in {} of {of} rows", of - differing),
            Self::Close { error, allowed } => write!(f, "is off by {error:.2e} (allowed {allowed:.2e})"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outputs(outputs) => {
                let lines: Vec<_> = outputs.iter().map(|(name, found)| format!("{name} {found}")).collect();
                f.write_str(&lines.join("; "))
            }
            Self::Rows { reached, needed } => {
                let (share, needed) = (percent(reached.share()), percent(*needed));
                write!(f, "{} of {} rows agree ({share}, and {needed} must)", reached.agreeing, reached.rows)
            }
        }
    }
}

/// Runs the recorded inputs. Every recorded output must be reproduced; others are not looked at.
pub fn verify(model: &Model, npz: &Path, criteria: Criteria, run: &Run) -> Result<Report, CheckError> {
    verify_arrays(model, read_npz(npz)?, criteria, run)
}

/// As [`verify`], for the arrays of a check file in the file's order.
pub fn verify_arrays(
    model: &Model,
    mut arrays: Vec<(String, Tensor)>,
    criteria: Criteria,
    run: &Run,
) -> Result<Report, CheckError> {
    let criteria = criteria.or_stated_in(&mut arrays)?;
    if let Some(share) = criteria.min_agreement.filter(|share| !(0.0..=1.0).contains(share)) {
        return Err(CheckError::Unfit(format!("the least agreement is {share}; use a share, such as 0.97")));
    }
    let tolerance = criteria.tolerance.unwrap_or(DEFAULT_TOLERANCE);
    if !(tolerance.is_finite() && tolerance >= 0.0) {
        return Err(CheckError::Unfit(format!("the tolerance is {tolerance}; use a share, such as 0.001")));
    }
    let interface = model.interface();
    let (mut arrays, row_names) = with_files_joined(arrays, &interface.inputs);
    let mut take = |side: &str, spec: &TensorSpec| {
        let array = arrays.remove(&format!("{side}/{}", spec.name));
        array.map(|array| narrowed(array, spec.datatype))
    };
    let inputs: Vec<_> = interface.inputs.iter().map(|spec| take("in", spec)).collect();
    let optional = model
        .defaults()
        .and_then(|defaults| defaults.complete(defaults.specs.iter().map(|spec| take("in", spec)).collect()));
    let expected: Vec<_> = interface.outputs.iter().map(|spec| take("out", spec)).collect();

    let unfit = |what: String| {
        let inputs = interface.inputs.iter().map(|spec| format!("in/{}", spec.name));
        let names: Vec<_> =
            inputs.chain(interface.outputs.iter().map(|spec| format!("out/{}", spec.name))).collect();
        CheckError::Unfit(format!("{what}; the model's arrays are {}", names.join(", ")))
    };
    if let Some(name) = arrays.keys().next() {
        return Err(unfit(format!("it has an array {name:?}")));
    }
    if let Some(missing) = inputs.iter().position(Option::is_none) {
        return Err(unfit(format!("it lacks in/{}", interface.inputs[missing].name)));
    }
    let is_judged = |spec: &TensorSpec| !has_task_outputs(model) || task_agreement::is_answer(&spec.name);
    let expected: Vec<_> = expected
        .into_iter()
        .zip(&interface.outputs)
        .map(|(array, spec)| array.filter(|_| is_judged(spec)))
        .collect();
    if expected.iter().all(Option::is_none) {
        return Err(unfit("it records no output".to_owned()));
    }

    let inputs: Vec<_> = inputs.into_iter().flatten().chain(optional.into_iter().flatten()).collect();
    let report = match criteria.min_agreement {
        Some(needed) => Report::Rows {
            reached: count_rows(model, &inputs, &row_names, &expected, tolerance, run)?,
            needed,
        },
        None => compare_outputs(model, &inputs, expected, tolerance, run)?,
    };
    if report.passed() { Ok(report) } else { Err(CheckError::Differs(report)) }
}

fn has_task_outputs(model: &Model) -> bool {
    model.task_name().is_some_and(task_agreement::applies_to)
}

/// NumPy pads an array of byte strings to the longest, and drops the zeros that end each, which damages some
/// pictures. So a BYTES input may instead have an array of UINT8 for each row, named `in/NAME/ANYTHING`.
/// Those names are returned too.
fn with_files_joined(
    mut arrays: Vec<(String, Tensor)>,
    inputs: &[TensorSpec],
) -> (BTreeMap<String, Tensor>, Vec<String>) {
    let mut row_names = Vec::new();
    for spec in inputs.iter().filter(|spec| spec.datatype == DataType::Bytes) {
        let (name, prefix) = (format!("in/{}", spec.name), format!("in/{}/", spec.name));
        if arrays.iter().any(|(own, _)| *own == name) {
            continue;
        }
        let files = arrays
            .extract_if(.., |(own, array)| own.starts_with(&prefix) && array.datatype() == DataType::U8);
        let (names, rows): (Vec<_>, Vec<_>) = files
            .filter_map(|(own, array)| match array.into_parts() {
                (_, Data::U8(bytes)) => Some((own, bytes)),
                _ => None,
            })
            .unzip();
        if !rows.is_empty() {
            row_names = names;
            arrays.extend(Tensor::new(vec![rows.len()], rows).map(|joined| (name, joined)));
        }
    }
    (arrays.into_iter().collect(), row_names)
}

/// Counts the rows that agree. A model that takes one row at a time is given them so. So is a task, since a
/// check may hold more rows than one request may.
fn count_rows(
    model: &Model,
    inputs: &[Tensor],
    row_names: &[String],
    expected: &[Option<Tensor>],
    tolerance: f64,
    run: &Run,
) -> Result<Agreement, CheckError> {
    let rows = inputs.first().and_then(|input| input.shape().first()).copied().unwrap_or_default();
    let all_have_rows =
        inputs.iter().chain(expected.iter().flatten()).all(|array| array.shape().first() == Some(&rows));
    if (model.task().is_none() && model.takes(inputs)) || rows < 2 || !all_have_rows {
        return count_rows_of_one_run(model, inputs, expected, tolerance, run);
    }
    let mut total = Agreement::default();
    for row in 0..rows {
        let inputs: Vec<_> = inputs.iter().filter_map(|array| row_of(array, row)).collect();
        let expected: Vec<_> = expected.iter().map(|array| row_of(array.as_ref()?, row)).collect();
        total += match (count_rows_of_one_run(model, &inputs, &expected, tolerance, run), row_names.get(row))
        {
            (Err(CheckError::Run(error)), Some(name)) => {
                return Err(CheckError::Row { row: name.clone(), error });
            }
            (outcome, _) => outcome?,
        };
    }
    Ok(total)
}

fn row_of(array: &Tensor, row: usize) -> Option<Tensor> {
    let mut shape = array.shape().to_vec();
    let width = array.data().len().checked_div(std::mem::replace(shape.first_mut()?, 1))?;
    let data =
        with_elements!(array.data(), all => Data::from(all.get(row * width..(row + 1) * width)?.to_vec()));
    Tensor::new(shape, data).ok()
}

fn count_rows_of_one_run(
    model: &Model,
    inputs: &[Tensor],
    expected: &[Option<Tensor>],
    tolerance: f64,
    run: &Run,
) -> Result<Agreement, CheckError> {
    let (answers, _) = model.answer(inputs, &model.initial_state(), run)?;
    let mut pairs = Vec::new();
    for ((spec, got), expected) in model.interface().outputs.iter().zip(&answers).zip(expected) {
        let Some(expected) = expected else { continue };
        let pair = (Output { spec, tensor: expected }, Output { spec, tensor: got });
        if agreement::compare_rows(pair.0, pair.1, tolerance).is_none() {
            let [recorded, given] =
                [expected, got].map(|array| format!("{} {:?}", array.datatype(), array.shape()));
            return Err(CheckError::Unfit(format!(
                "out/{} is {recorded}, but the model gives {given}",
                spec.name
            )));
        }
        pairs.push(pair);
    }
    Ok(agreement::compare(&pairs, tolerance, model.task_name()))
}

fn compare_outputs(
    model: &Model,
    inputs: &[Tensor],
    expected: Vec<Option<Tensor>>,
    tolerance: f64,
    run: &Run,
) -> Result<Report, CheckError> {
    let (answers, _) = model.answer(inputs, &model.initial_state(), run)?;
    let mut outputs = Vec::new();
    for ((spec, got), expected) in model.interface().outputs.iter().zip(answers).zip(expected) {
        let Some(expected) = expected else { continue };
        if expected.datatype() != spec.datatype {
            let (name, recorded, declared) = (&spec.name, expected.datatype(), spec.datatype);
            return Err(CheckError::Unfit(format!(
                "out/{name} is {recorded}, but the model gives {declared}"
            )));
        }
        let pair = (Output { spec, tensor: &expected }, Output { spec, tensor: &got });
        let lists =
            task_agreement::reproduces_lists(pair.0, pair.1, tolerance).filter(|_| has_task_outputs(model));
        let found = match lists {
            Some(rows) => {
                Comparison::Lists { differing: rows.iter().filter(|&&same| !same).count(), of: rows.len() }
            }
            None => compare(&got, &expected, spec.quantization.is_some(), tolerance),
        };
        outputs.push((spec.name.clone(), found));
    }
    Ok(Report::Outputs(outputs))
}

/// Converts a 64-bit array to the 32-bit type that the model wants, since 64 bits are NumPy's default.
pub fn narrowed(array: Tensor, wanted: DataType) -> Tensor {
    let data = match (array.data(), wanted) {
        (Data::F64(wide), DataType::F32) => Some(Data::F32(wide.iter().map(|&value| value as f32).collect())),
        (Data::I64(wide), DataType::I32) => {
            wide.iter().map(|&value| i32::try_from(value).ok()).collect::<Option<_>>().map(Data::I32)
        }
        _ => None,
    };
    data.and_then(|data| Tensor::new(array.shape().to_vec(), data).ok()).unwrap_or(array)
}

fn compare(got: &Tensor, expected: &Tensor, quantized: bool, tolerance: f64) -> Comparison {
    if got.shape() != expected.shape() {
        return Comparison::Shape { got: got.shape().to_vec(), expected: expected.shape().to_vec() };
    }
    fn close<T: Copy + Into<f64>>(got: &[T], expected: &[T], tolerance: f64, floor: f64) -> Comparison {
        let (mut error, mut size) = (0.0f64, 0.0f64);
        for (got, expected) in got.iter().zip(expected).map(|(&a, &b)| (a.into(), b.into())) {
            if got.is_finite() && expected.is_finite() {
                error = error.max((got - expected).abs());
                size = size.max(expected.abs());
            } else if got != expected && !(got.is_nan() && expected.is_nan()) {
                error = f64::INFINITY;
            }
        }
        Comparison::Close { error, allowed: (tolerance * size).max(floor) }
    }
    fn exact<T: PartialEq>(got: &[T], expected: &[T]) -> Comparison {
        Comparison::Exact {
            differing: got.iter().zip(expected).filter(|(a, b)| a != b).count(),
            of: got.len(),
        }
    }
    // An output that is recorded as all zeros still gets room for rounding.
    let floor = tolerance * 1e-3;
    match (got.data(), expected.data()) {
        (Data::F16(a), Data::F16(b)) => close(a, b, tolerance, floor),
        (Data::Bf16(a), Data::Bf16(b)) => close(a, b, tolerance, floor),
        (Data::F32(a), Data::F32(b)) => close(a, b, tolerance, floor),
        (Data::F64(a), Data::F64(b)) => close(a, b, tolerance, floor),
        (Data::U8(a), Data::U8(b)) if quantized => close(a, b, tolerance, QUANTIZED_STEPS),
        (Data::I8(a), Data::I8(b)) if quantized => close(a, b, tolerance, QUANTIZED_STEPS),
        (Data::I16(a), Data::I16(b)) if quantized => close(a, b, tolerance, QUANTIZED_STEPS),
        (Data::Bool(a), Data::Bool(b)) => exact(a, b),
        (Data::U8(a), Data::U8(b)) => exact(a, b),
        (Data::U16(a), Data::U16(b)) => exact(a, b),
        (Data::U32(a), Data::U32(b)) => exact(a, b),
        (Data::U64(a), Data::U64(b)) => exact(a, b),
        (Data::I8(a), Data::I8(b)) => exact(a, b),
        (Data::I16(a), Data::I16(b)) => exact(a, b),
        (Data::I32(a), Data::I32(b)) => exact(a, b),
        (Data::I64(a), Data::I64(b)) => exact(a, b),
        (Data::Bytes(a), Data::Bytes(b)) => exact(a, b),
        (got, _) => Comparison::Exact { differing: got.len(), of: got.len() },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(got: impl Into<Data>, expected: impl Into<Data>, quantized: bool) -> bool {
        let pair = |data: Data| Tensor::new(vec![2], data).unwrap();
        compare(&pair(got.into()), &pair(expected.into()), quantized, DEFAULT_TOLERANCE).passed()
    }

    #[test]
    fn floats_are_held_to_a_share_of_the_largest_recorded_value() {
        assert!(passes(vec![100.0f32, 0.09], vec![100.0f32, 0.0], false));
        assert!(!passes(vec![100.0f32, 0.11], vec![100.0f32, 0.0], false));
    }

    #[test]
    fn nan_and_infinity_match_only_themselves_and_widen_nothing() {
        assert!(passes(vec![f32::NAN, f32::INFINITY], vec![f32::NAN, f32::INFINITY], false));
        assert!(!passes(vec![f32::NAN, 1.0], vec![1.0f32, 1.0], false));
        assert!(!passes(vec![f32::INFINITY, 2.0], vec![f32::INFINITY, 1.0], false));
    }

    #[test]
    fn integers_are_exact_unless_they_are_quantized() {
        assert!(!passes(vec![1i64 << 60, 0], vec![(1i64 << 60) + 1, 0], false));
        assert!(!passes(vec![10i8, 0], vec![12i8, 0], false));
        assert!(passes(vec![10i8, 0], vec![12i8, 0], true));
        assert!(!passes(vec![10i8, 0], vec![13i8, 0], true));
    }
}
