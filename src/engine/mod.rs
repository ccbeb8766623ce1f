//! The engines that run an ONNX graph, behind one trait.

mod choice;
pub(crate) mod elements;
mod onnxruntime;
mod panics;
mod tract;

pub use choice::candidates;
pub use onnxruntime::disable_usage_reports;

use crate::onnx::Graph;
use crate::tensor::Tensor;
use panics::contain;

/// A loaded graph. Tensors come and go in the order of its [`crate::onnx::Signature`], state last.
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
    Tract,
    OnnxRuntime,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Tract => "tract",
            Self::OnnxRuntime => "onnxruntime",
        }
    }

    /// Takes the graph so that its weights are freed as early as each engine allows.
    pub fn load(self, graph: Graph, threads: usize) -> Result<Box<dyn Engine>, EngineError> {
        let load = || -> Result<Box<dyn Engine>, EngineError> {
            Ok(match self {
                Self::Tract => Box::new(tract::Tract::load(graph)?),
                Self::OnnxRuntime => Box::new(onnxruntime::Session::load(graph, threads)?),
            })
        };
        contain(load, EngineError::Failed)
    }
}
