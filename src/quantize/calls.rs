//! The tensors that reach the graph on the calibration samples. Keeping them spares decoding each picture again.

use std::sync::mpsc;

use super::compare::answer_of;
use super::samples::Samples;
use super::spool::{Spool, Spooled};
use super::{Result, progress};
use crate::model::Model;
use crate::tensor::Tensor;

pub(super) struct Calls {
    spool: Spool,
    inputs: Vec<Vec<Spooled>>,
}

impl Calls {
    /// Also gives the model back.
    pub fn record(model: Model, samples: &Samples) -> Result<(Self, Model)> {
        let (sender, seen) = mpsc::channel();
        // Once the recording is over, nothing listens.
        let model = model.observed(move |inputs| drop(sender.send(inputs.to_vec())));
        let (mut calls, chosen) =
            (Self { spool: Spool::new()?, inputs: Vec::new() }, samples.for_calibration());
        for sample in progress::stage("preparing the samples", Some(chosen.len())).wrap_iter(chosen.iter()) {
            answer_of(&model, samples, sample)?;
            for inputs in seen.try_iter() {
                calls.inputs.push(calls.spool.write(&inputs)?);
            }
        }
        Ok((calls, model))
    }

    pub fn len(&self) -> usize {
        self.inputs.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<Vec<Tensor>>> {
        self.inputs.iter().map(|inputs| Ok(self.spool.read(inputs)?))
    }
}
