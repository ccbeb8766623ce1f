//! A model file, loaded into an engine and ready to answer. Everything here blocks.

pub mod check;
mod file;
pub mod npy;
mod warm_up;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

pub use file::read_graph;
pub use warm_up::WarmUp;

use crate::contract::EngineChoice;
use crate::convert::ConvertError;
use crate::engine::{Engine, EngineError, Kind, candidates};
use crate::onnx::{Graph, OnnxError, Profile, Signature};
pub use crate::tensor::shape_text;
use crate::tensor::{Interface, Tensor, TensorSpec};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub engine: EngineChoice,
    pub signature: Option<String>,
    /// The nodes of a frozen graph to answer with.
    pub outputs: Vec<String>,
    /// How many threads one call may use.
    pub threads: usize,
    /// A folder that belongs to this model's digest.
    pub conversion_cache: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Onnx(#[from] OnnxError),
    #[error(transparent)]
    Convert(#[from] ConvertError),
    #[error(
        "an ONNX model has no signatures, and its outputs are fixed; leave out `signature` and `outputs`"
    )]
    NothingToSelect,
    #[error("{}", describe_refusals(.0))]
    Refused(Vec<(Kind, EngineError)>),
}

fn describe_refusals(refusals: &[(Kind, EngineError)]) -> String {
    let each = refusals.iter().map(|(kind, why)| format!("{} cannot run the model: {why}", kind.name()));
    each.collect::<Vec<_>>().join("; and ")
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The caller's mistake.
    #[error("{0}")]
    Input(String),
    /// The model's or the engine's failure.
    #[error("{0}")]
    Engine(String),
}

/// The values of a model's variables, between the calls of one sequence.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State(Vec<Tensor>);

pub struct Model {
    signature: Signature,
    profile: Profile,
    kind: Kind,
    engine: Box<dyn Engine>,
    has_answered: AtomicBool,
    /// Last, so that it is dropped after the engine.
    _memory: ReturnsMemory,
}

impl Model {
    /// Loads the model into the first engine that the options allow and that can run it.
    pub fn open(path: &Path, options: &Options) -> Result<Self, LoadError> {
        let _memory = ReturnsMemory;
        let graph = read_graph(path, options)?;
        let kinds = candidates(options.engine, &graph.profile());
        let mut unused = Some(graph);
        let mut refusals = Vec::new();
        for &kind in kinds {
            let graph = unused.take().map_or_else(|| read_graph(path, options), Ok)?;
            match Self::on(kind, graph, options.threads) {
                Ok(model) => {
                    for (refuser, why) in refusals {
                        tracing::info!(
                            "using {}, because {} cannot: {why}",
                            kind.name(),
                            Kind::name(refuser)
                        );
                    }
                    return Ok(model);
                }
                Err(why) => refusals.push((kind, why)),
            }
        }
        Err(LoadError::Refused(refusals))
    }

    /// Loads a graph into one engine and tries it, since some gaps show only when it runs.
    pub fn on(kind: Kind, graph: Graph, threads: usize) -> Result<Self, EngineError> {
        let model = Self {
            signature: graph.signature.clone(),
            profile: graph.profile(),
            kind,
            engine: kind.load(graph, threads)?,
            has_answered: AtomicBool::new(false),
            _memory: ReturnsMemory,
        };
        model.try_out().map(|()| model)
    }

    pub fn interface(&self) -> &Interface {
        &self.signature.interface
    }

    pub fn engine(&self) -> &'static str {
        self.kind.name()
    }

    pub fn is_stateful(&self) -> bool {
        !self.signature.state.is_empty()
    }

    pub fn initial_state(&self) -> State {
        State(self.signature.state.iter().map(|variable| variable.initial.clone()).collect())
    }

    /// Whether the graph proves that requests may be joined along their first axis, and the
    /// answers split along theirs, with no row affecting another.
    pub fn rows_are_independent(&self) -> bool {
        self.profile.rows_are_independent
    }

    /// Answers from the initial state. Tensors are in the order of the interface.
    pub fn run(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>, RunError> {
        self.validate(&inputs)?;
        self.call(inputs, self.initial_state()).map(|(outputs, _)| outputs).map_err(|error| self.blame(error))
    }

    /// Like [`Self::run`], from `state`, which moves on only if the call succeeds.
    pub fn run_with_state(&self, inputs: Vec<Tensor>, state: &mut State) -> Result<Vec<Tensor>, RunError> {
        self.validate(&inputs)?;
        if state.0.len() != self.signature.state.len() {
            return Err(RunError::Engine("the state belongs to another model".to_owned()));
        }
        let (outputs, next) = self.call(inputs, state.clone()).map_err(|error| self.blame(error))?;
        *state = next;
        Ok(outputs)
    }

    fn call(&self, mut inputs: Vec<Tensor>, state: State) -> Result<(Vec<Tensor>, State), EngineError> {
        inputs.extend(state.0);
        let mut outputs = self.engine.run(inputs)?;
        let next = outputs.split_off(self.interface().outputs.len());
        if !self.has_answered.load(Ordering::Relaxed) {
            self.has_answered.store(true, Ordering::Relaxed);
        }
        Ok((outputs, State(next)))
    }

    /// When a model that has answered other inputs rejects these, the inputs are at fault.
    fn blame(&self, error: EngineError) -> RunError {
        match error {
            EngineError::Rejected(why) if self.has_answered.load(Ordering::Relaxed) => {
                RunError::Input(format!("the model does not accept these inputs: {why}"))
            }
            error => RunError::Engine(error.to_string()),
        }
    }

    fn validate(&self, inputs: &[Tensor]) -> Result<(), RunError> {
        let specs = &self.interface().inputs;
        if inputs.len() != specs.len() {
            return Err(RunError::Input(format!(
                "the model takes {} inputs, not {}",
                specs.len(),
                inputs.len()
            )));
        }
        let Some((spec, tensor)) = specs.iter().zip(inputs).find(|(spec, tensor)| !fits(spec, tensor)) else {
            return Ok(());
        };
        Err(RunError::Input(format!(
            "input {:?} must be {} {}, not {} {:?}",
            spec.name,
            spec.datatype,
            shape_text(spec),
            tensor.datatype(),
            tensor.shape()
        )))
    }
}

/// glibc keeps freed memory for reuse, which would leave a pod at the peak of its largest load.
struct ReturnsMemory;

impl Drop for ReturnsMemory {
    fn drop(&mut self) {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: `malloc_trim` takes the allocator's own locks, and touches only free memory.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}

fn fits(spec: &TensorSpec, tensor: &Tensor) -> bool {
    let shape_fits = |declared: &Vec<Option<usize>>| {
        declared.len() == tensor.shape().len()
            && declared
                .iter()
                .zip(tensor.shape())
                .all(|(fixed, &extent)| fixed.is_none_or(|fixed| fixed == extent))
    };
    spec.datatype == tensor.datatype() && spec.shape.as_ref().is_none_or(shape_fits)
}
