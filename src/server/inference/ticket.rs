//! Admission: a request's right to use a model, and its share of that model's memory for requests.

use std::sync::Arc;

use super::Runner;
use super::inputs::Inputs;
use super::request::{Output, Request, SequenceId};
use super::sequences::Cell;
use crate::model::State;
use crate::server::budget::Share;
use crate::server::error::{ApiError, Result};
use crate::server::wire::held_bytes;

pub struct Ticket {
    pub runner: Arc<Runner>,
    pub share: Share,
    step: Option<Unanswered>,
}

/// A step that may have moved its sequence on. If its answer is never made, the sequence ends, because
/// the caller would send the step again and have it applied twice.
pub(super) struct Unanswered {
    pub runner: Arc<Runner>,
    pub sequence: Option<(SequenceId, Cell<State>)>,
}

impl Unanswered {
    pub fn excuse(mut self) {
        self.sequence = None;
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        if let Some((id, cell)) = &self.sequence {
            self.runner.sequences.abandon(id, cell);
        }
    }
}

impl Ticket {
    pub fn new(runner: Arc<Runner>) -> Result<Self> {
        if !runner.workers.has_room() {
            return Err(ApiError::OVERLOADED);
        }
        Ok(Self { share: runner.budget.share(), runner, step: None })
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs::new(&self.runner.interface().inputs, self.runner.limits.max_request_bytes)
    }

    pub async fn infer(&mut self, request: Request) -> Result<Vec<Output>> {
        self.share.hold(request.inputs.iter().map(|input| held_bytes(input.data())).sum())?;
        self.runner.infer(request, &mut self.step).await
    }

    /// Says that the answer is ready to send.
    pub fn answered(self) -> Share {
        if let Some(step) = self.step {
            step.excuse();
        }
        self.share
    }
}
