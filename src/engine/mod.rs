//! The engines that run an ONNX graph, behind one trait.

pub(crate) mod elements;
pub mod onnx;
mod onnxruntime;
mod tract;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use onnxruntime::disable_usage_reports;

use crate::tensor::Tensor;
use onnx::Graph;

/// A loaded graph. Tensors come and go in the order of its [`onnx::Signature`], state last.
pub trait Engine: Send + Sync {
    fn run(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>, EngineError>;
}

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// An operator would not take the shapes or values that reached it.
    #[error("{0}")]
    Rejected(String),
    /// The engine lacks something, ran out of memory or panicked.
    #[error("{0}")]
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    OnnxRuntime,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::OnnxRuntime => "onnxruntime",
        }
    }

    /// Takes the graph so that its weights are freed as early as each engine allows.
    pub fn load(self, graph: Graph, threads: usize) -> Result<Box<dyn Engine>, EngineError> {
        contain(|| match self {
            Self::OnnxRuntime => Ok(Box::new(onnxruntime::Session::load(graph, threads)?) as Box<dyn Engine>),
        })
    }
}

/// Turns a panic into an error, so that one bad model or request cannot end the process.
fn contain<T>(work: impl FnOnce() -> Result<T, EngineError>) -> Result<T, EngineError> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(EngineError::Failed(format!("the engine panicked: {}", text.unwrap_or("no reason given"))))
    })
}
