//! The engines that run an ONNX graph, behind one trait.

mod choice;
pub(crate) mod elements;
mod no_nan;
mod onnxruntime;
pub(crate) mod rows;
mod run;
mod stop;
mod tract;

pub use choice::candidates;
pub use onnxruntime::disable_usage_reports;
pub use run::Run;
pub use stop::{Stage, StopSignal, has_stuck_run};
pub use tract::tract_operators;

use crate::contract::Convolutions;
use crate::memory::Shortage;
use crate::onnx::Graph;
use crate::panics::contain;
use crate::tensor::Tensor;

/// A loaded graph. Tensors come and go in the order of its [`crate::onnx::Signature`], state last.
pub trait Engine: Send + Sync {
    fn run(&self, inputs: &[Tensor], state: &[Tensor], run: &Run) -> Result<Vec<Tensor>, EngineError>;
}

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// An operator would not take the shapes or values that reached it.
    #[error("{0}")]
    Rejected(String),
    /// The inputs are certainly at fault: they fail one of the model's own checks, or hold a value for which
    /// the engine has no right answer.
    #[error("{0}")]
    BadInput(String),
    /// The engine cannot run this graph, whatever its inputs, or the system failed it.
    #[error("{0}")]
    Failed(String),
    #[error("the run was stopped")]
    Stopped,
    #[error(transparent)]
    OutOfMemory(#[from] Shortage),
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

    /// How many calls are worth making at once with this many cores.
    pub fn concurrent_calls(self, cores: usize) -> usize {
        match self {
            Self::Tract => cores,
            // It spreads each call over its own threads, so more calls than this only take memory.
            Self::OnnxRuntime => cores.min(8),
        }
    }

    /// Takes the graph so that its weights are freed as early as each engine allows.
    pub fn load(
        self,
        graph: Graph,
        threads: usize,
        convolutions: Convolutions,
    ) -> Result<Box<dyn Engine>, EngineError> {
        let signature = graph.signature.clone();
        let load = || -> Result<Box<dyn Engine>, EngineError> {
            Ok(match self {
                Self::Tract => Box::new(tract::Tract::load(graph)?),
                Self::OnnxRuntime => Box::new(onnxruntime::Session::load(graph, threads, convolutions)?),
            })
        };
        let engine = no_nan::NoNan::around(contain(load, EngineError::Failed)?, &signature);
        Ok(if signature.batched_inputs.is_some() { Box::new(rows::RowByRow(engine)) } else { engine })
    }
}
