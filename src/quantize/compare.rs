//! Compares a rewritten graph with the float model, on the samples that were held out.

use std::fmt;

use super::samples::{Sample, Samples};
use super::spool::{Spool, Spooled};
use super::{QuantizeError, Result, Settings, progress};
use crate::engine::Run;
use crate::model::agreement::{self, Agreement, Output, number_at, percent};
use crate::model::{Model, TaskOptions};
use crate::tensor::{DataType, Tensor};

#[derive(Debug, Default)]
pub struct Comparison {
    pub agreement: Agreement,
    /// The positions, among the held-out samples, of those that agree.
    pub(super) agreeing: Vec<usize>,
    /// The sum of the float outputs' relative errors, and their number.
    errors: (f64, usize),
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Agreement { agreeing, rows } = self.agreement;
        write!(f, "{agreeing} of {rows} answers agree ({})", percent(self.agreement.share()))?;
        match self.errors {
            (_, 0) => Ok(()),
            (sum, count) => {
                write!(f, ", and their numbers are {} off on average", percent(sum / count as f64))
            }
        }
    }
}

/// The float model, and its answers to the held-out samples.
pub(super) struct Reference<'a> {
    pub model: &'a Model,
    samples: &'a Samples,
    pub settings: Settings,
    spool: Spool,
    answers: Vec<Vec<Spooled>>,
    rows: usize,
}

impl<'a> Reference<'a> {
    pub fn record(model: &'a Model, samples: &'a Samples, settings: Settings) -> Result<Self> {
        let mut reference =
            Self { model, samples, settings, spool: Spool::new()?, answers: Vec::new(), rows: 0 };
        let held_out = samples.held_out();
        for sample in
            progress::stage("running the float model", Some(held_out.len())).wrap_iter(held_out.iter())
        {
            let answer = answer_of(model, samples, sample)?;
            reference.rows += reference.agreement(&answer, &answer).rows;
            reference.answers.push(reference.spool.write(&answer)?);
        }
        Ok(reference)
    }

    /// The inputs of a held-out sample, and the float model's answer.
    pub fn case(&self, position: usize) -> Result<[Vec<Tensor>; 2]> {
        Ok([
            self.samples.inputs(&self.samples.held_out()[position])?,
            self.spool.read(&self.answers[position])?,
        ])
    }

    /// With `may_give_up`, it stops once too many answers differ for the rest to matter.
    pub fn compare(&self, candidate: &Model, what: &str, may_give_up: bool) -> Result<Comparison> {
        let (mut found, count) = (Comparison::default(), self.answers.len());
        for position in progress::stage(what, Some(count)).wrap_iter(0..count) {
            let ([inputs, expected], network, run) =
                (self.case(position)?, candidate.network(), &Run::for_load());
            let got = match self.model.task() {
                Some(task) => task.answer(&inputs, &TaskOptions::default(), network, run)?,
                None => network.run(&inputs, run)?,
            };
            let agreement = self.agreement(&expected, &got);
            found.agreement += agreement;
            found.agreeing.extend(agreement.reaches(1.0).then_some(position));
            for error in expected.iter().zip(&got).filter_map(|(expected, got)| relative_error(expected, got))
            {
                found.errors = (found.errors.0 + error, found.errors.1 + 1);
            }
            let misses = found.agreement.rows - found.agreement.agreeing;
            let at_best = Agreement { agreeing: self.rows.saturating_sub(misses), rows: self.rows };
            if may_give_up && !at_best.reaches(self.settings.min_agreement) {
                break;
            }
        }
        Ok(found)
    }

    fn agreement(&self, expected: &[Tensor], got: &[Tensor]) -> Agreement {
        let outputs = self.model.interface().outputs.iter().zip(expected.iter().zip(got));
        let pairs =
            outputs.map(|(spec, (old, new))| (Output { spec, tensor: old }, Output { spec, tensor: new }));
        agreement::compare(&pairs.collect::<Vec<_>>(), self.settings.tolerance, self.model.task_name())
    }
}

pub(super) fn answer_of(model: &Model, samples: &Samples, sample: &Sample) -> Result<Vec<Tensor>> {
    let answer = model.answer(&samples.inputs(sample)?, &model.initial_state(), &Run::for_load());
    Ok(answer.map_err(|error| QuantizeError::Sample { name: sample.name.clone(), error })?.0)
}

/// The length of the difference over that of `expected`, for floats of one shape.
pub(super) fn relative_error(expected: &Tensor, got: &Tensor) -> Option<f64> {
    let is_float =
        matches!(expected.datatype(), DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64);
    if !is_float || expected.shape() != got.shape() {
        return None;
    }
    let (mut difference, mut size) = (0.0, 0.0);
    for at in 0..expected.data().len() {
        let (expected, got) = (number_at(expected.data(), at), number_at(got.data(), at));
        difference += (expected - got).powi(2);
        size += expected.powi(2);
    }
    Some((difference / size).sqrt()).filter(|error| error.is_finite())
}
