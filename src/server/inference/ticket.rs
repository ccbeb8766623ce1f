//! Admission: a request's right to use a model, and its share of that model's memory for requests.

use std::sync::Arc;

use super::Slot;
use super::inputs::Inputs;
use super::request::{Output, Request};
use crate::server::budget::Share;
use crate::server::error::{ApiError, Result};
use crate::server::wire::held_bytes;

pub struct Ticket {
    pub slot: Arc<Slot>,
    pub share: Share,
}

impl Ticket {
    pub fn new(slot: Arc<Slot>) -> Result<Self> {
        if !slot.workers.has_room() {
            return Err(ApiError::OVERLOADED);
        }
        Ok(Self { share: slot.budget.share(), slot })
    }

    pub fn inputs(&self) -> Inputs<'_> {
        Inputs::new(&self.slot.interface().inputs, self.slot.limits.max_request_bytes)
    }

    pub async fn infer(&mut self, request: Request) -> Result<Vec<Output>> {
        self.share.hold(request.inputs.iter().map(|input| held_bytes(input.data())).sum())?;
        self.slot.infer(request).await
    }
}
