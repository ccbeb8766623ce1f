//! POST `/models/NAME`, as Hugging Face's `InferenceClient` speaks it for every task.

mod answer;
mod pictures;
pub mod request;

use http::header;
use http::request::Parts;

use super::tasks::{Answer, task_of};
use super::{Format, Head};
use crate::contract::TaskName;
use crate::server::error::Result;
use crate::server::inference::Runner;
use crate::server::inference::inputs::Inputs;
use crate::server::inference::request::{Output, Request};
use crate::server::metrics::Protocol;

/// What this API reads from outside the body. A picture that is the whole body leaves no other place for
/// parameters than the address.
#[derive(Default)]
pub struct Extras {
    pub query: String,
    /// What separates the fields, if the body says that it is a multipart form.
    pub boundary: Option<String>,
}

impl Extras {
    pub fn of(request: &Parts) -> Self {
        let content_type = request.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        Self {
            query: request.uri.query().unwrap_or_default().to_owned(),
            boundary: content_type.and_then(|value| multer::parse_boundary(value).ok()),
        }
    }
}

pub struct Envelope {
    task: TaskName,
    form: Form,
    top_k: Option<usize>,
}

/// The form of the request, which its answer follows.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    One,
    List,
    /// `source_sentence` and `sentences`, which are answered with a number for each sentence.
    Similarity,
}

impl Format for Envelope {
    const PROTOCOL: Protocol = Protocol::HuggingFace;

    fn read(body: &[u8], head: &Head, runner: &Runner, inputs: Inputs) -> Result<(Self, Request)> {
        request::read(body, head.extras.as_deref().unwrap_or(&Extras::default()), task_of(runner)?, inputs)
    }

    fn write(self, runner: &Runner, outputs: &[Output]) -> Result<(Vec<u8>, Option<usize>)> {
        let mut out = Vec::new();
        self.write_answer(&mut out, Answer::new(runner, outputs))?;
        Ok((out, None))
    }
}
