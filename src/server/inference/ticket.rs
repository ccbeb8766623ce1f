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
    step: Option<SequenceGuard>,
}

/// Ends a sequence when dropped, unless it is told to keep it. A step may change the sequence's state and
/// then lose its answer. The caller would send that step again, and it would be applied twice.
pub(super) struct SequenceGuard {
    pub runner: Arc<Runner>,
    pub sequence: Option<(SequenceId, Cell<State>)>,
}

impl SequenceGuard {
    pub fn keep_sequence(mut self) {
        self.sequence = None;
    }
}

impl Drop for SequenceGuard {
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

    /// Passes the request on to another of the model's signatures.
    pub async fn for_signature(self, name: &str) -> Result<Self> {
        Ok(Self { runner: self.runner.for_signature(name).await?, ..self })
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs::of(self.runner.model(), self.runner.limits.max_request_bytes)
    }

    pub async fn infer(&mut self, request: Request) -> Result<Vec<Output>> {
        self.share.memory.mark_parsed();
        self.share.hold(request.inputs.iter().map(|input| held_bytes(input.data())).sum())?;
        self.runner.infer(request, &mut self.step).await
    }

    /// Says that the answer is ready to send.
    pub fn answered(self) -> Share {
        if let Some(step) = self.step {
            step.keep_sequence();
        }
        self.share
    }
}
