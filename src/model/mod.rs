//! A model file, loaded into an engine and ready to answer. Everything here blocks.

pub mod agreement;
pub mod check;
mod file;
pub mod layout;
pub mod names;
pub mod npy;
mod runs;
mod task;
pub mod task_agreement;
mod ultralytics;
mod warm_up;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use crate::engine::rows::join;
pub use file::{read_graph, size_on_disk};
pub use task::{Aggregation, Network, Setting, Side, Task, TaskOptions};
pub use warm_up::WarmUp;

use self::layout::{Layout, LayoutError};
use self::runs::Runs;
use crate::contract::{Convolutions, EngineChoice, TaskName};
use crate::convert::ConvertError;
use crate::engine::{Engine, EngineError, Kind, Run, candidates};
use crate::memory::{self, Shortage};
use crate::onnx::{Defaults, Graph, OnnxError, Profile, Signature};
pub use crate::tensor::shape_text;
use crate::tensor::{Interface, Tensor, TensorSpec};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub engine: EngineChoice,
    pub convolutions: Convolutions,
    pub signature: Option<String>,
    /// The nodes of a frozen graph to answer with.
    pub outputs: Vec<String>,
    /// The caller reads no output at a position that `attention_mask` hides, so a graph may skip those.
    pub skip_padding: bool,
    /// What the model's folder says of it.
    pub layout: Option<Layout>,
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
    #[error(transparent)]
    Layout(#[from] LayoutError),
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
    /// The inputs do not fit the model's interface.
    #[error("{0}")]
    Input(String),
    /// The inputs fit the interface, but an operator failed on them. The model has answered others.
    #[error("the model does not accept these inputs: {0}")]
    Rejected(String),
    /// The model's or the engine's failure.
    #[error("{0}")]
    Engine(String),
    #[error("the run was stopped")]
    Stopped,
    #[error(transparent)]
    OutOfMemory(Shortage),
}

impl From<EngineError> for RunError {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Rejected(why) | EngineError::Failed(why) => Self::Engine(why),
            EngineError::BadInput(why) => Self::Rejected(why),
            EngineError::Stopped => Self::Stopped,
            EngineError::OutOfMemory(shortage) => Self::OutOfMemory(shortage),
        }
    }
}

/// The values of a model's variables, between the calls of one sequence.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State(Vec<Tensor>);

pub struct Model {
    signature: Signature,
    profile: Profile,
    kind: Kind,
    engine: Box<dyn Engine>,
    task: Option<Box<dyn Task>>,
    version: String,
    parameters: BTreeMap<String, String>,
    has_answered: AtomicBool,
    runs: Runs,
    /// Last, so that it is dropped after the engine.
    _memory: ReturnsMemory,
}

impl Model {
    /// Loads the model into the first engine that the options allow and that can run it.
    pub fn open(path: &Path, options: &Options) -> Result<Self, LoadError> {
        let _memory = ReturnsMemory;
        let for_reading = memory::reserve_for_load(file::size_on_disk(path).saturating_mul(2));
        let graph = read_graph(path, options)?;
        let profile = graph.profile();
        // An engine copies the weights, and then packs them for its kernels.
        let _for_engine = memory::reserve_for_load(profile.weight_bytes.saturating_mul(2));
        drop(for_reading);
        let kinds = candidates(options.engine, &profile);
        let mut unused = Some(graph);
        let mut refusals = Vec::new();
        for &kind in kinds {
            let graph = unused.take().map_or_else(|| read_graph(path, options), Ok)?;
            match Self::on(kind, graph, path, options) {
                Ok(model) => {
                    for (refuser, why) in refusals {
                        tracing::info!(
                            "using {}, because {} cannot: {why}",
                            kind.name(),
                            Kind::name(refuser)
                        );
                    }
                    return model.with_layout(options);
                }
                Err(why) => refusals.push((kind, why)),
            }
        }
        Err(LoadError::Refused(refusals))
    }

    /// Loads the graph that was read from `path` into one engine.
    pub fn on(kind: Kind, mut graph: Graph, path: &Path, options: &Options) -> Result<Self, EngineError> {
        graph.take_defaults();
        let has_defaults = !graph.signature.defaults.specs.is_empty();
        match Self::load(kind, graph, options) {
            // An engine may need a stored value as a constant, as tract does a list of axes.
            Err(why) if has_defaults => {
                tracing::info!("keeping the inputs' defaults constant, because of {}: {why}", kind.name());
                Self::load(kind, read_graph(path, options).map_err(|_| why)?, options)
            }
            outcome => outcome,
        }
    }

    /// Also tries the model, since some gaps show only when it runs.
    fn load(kind: Kind, graph: Graph, options: &Options) -> Result<Self, EngineError> {
        let model = Self {
            signature: graph.signature.clone(),
            profile: graph.profile(),
            version: layout::DEFAULT_VERSION.to_string(),
            parameters: ultralytics::parameter(&graph.proto).into_iter().collect(),
            kind,
            engine: kind.load(graph, options.threads, options.convolutions)?,
            task: None,
            has_answered: AtomicBool::new(false),
            runs: Runs::default(),
            _memory: ReturnsMemory,
        };
        model.try_out().map(|()| model)
    }

    /// Engines take tensors by position, so new names concern only callers.
    fn with_layout(mut self, options: &Options) -> Result<Self, LoadError> {
        if let Some(layout) = &options.layout {
            layout.describe(&mut self.signature.interface, options.outputs.is_empty())?;
            self.version = layout.version.to_string();
            self.parameters.extend(layout.config()?.parameters);
        }
        Ok(self)
    }

    /// The number that callers may ask for it by.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// What Triton's clients find under `parameters` in the model's config.
    pub fn parameters(&self) -> &BTreeMap<String, String> {
        &self.parameters
    }

    /// Puts a task between the model's callers and its graph.
    pub fn with_task(self, task: Box<dyn Task>) -> Self {
        Self { task: Some(task), ..self }
    }

    /// Shows `observe` the inputs of each call of the graph, as the task has prepared them.
    pub fn observed(self, observe: impl Fn(&[Tensor]) + Send + Sync + 'static) -> Self {
        Self { engine: Box::new(Observed { engine: self.engine, observe }), ..self }
    }

    pub fn task(&self) -> Option<&dyn Task> {
        self.task.as_deref()
    }

    pub fn task_name(&self) -> Option<TaskName> {
        self.task().map(Task::name)
    }

    pub fn network(&self) -> Network<'_> {
        Network(self)
    }

    /// What callers see: the task's tensors if there is a task, and otherwise the graph's.
    pub fn interface(&self) -> &Interface {
        self.task().map_or(&self.signature.interface, Task::interface)
    }

    /// The inputs that a caller may leave out. One who gives any passes them all, after the interface's own.
    pub fn defaults(&self) -> Option<&Defaults> {
        Some(&self.signature.defaults).filter(|defaults| !defaults.specs.is_empty() && self.task.is_none())
    }

    /// The inputs that a request may have. They are the interface's, except that a graph of one row may take
    /// a batch.
    pub fn accepted_inputs(&self) -> &[TensorSpec] {
        let batched = self.signature.batched_inputs.as_ref().filter(|_| self.task.is_none());
        batched.unwrap_or(&self.interface().inputs)
    }

    pub fn engine(&self) -> &'static str {
        self.kind.name()
    }

    /// How many calls are worth making at once with this many cores.
    pub fn concurrent_calls(&self, cores: usize) -> usize {
        self.kind.concurrent_calls(cores)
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
        self.task.is_none() && self.profile.rows_are_independent
    }

    /// Answers within the bounds of `run`, and returns the state that follows `state`. Tensors are in the
    /// order of the interface.
    pub fn answer(
        &self,
        inputs: &[Tensor],
        state: &State,
        run: &Run,
    ) -> Result<(Vec<Tensor>, State), RunError> {
        self.answer_with(inputs, &TaskOptions::default(), state, run)
    }

    /// As [`Self::answer`], with a request's options for the model's task.
    pub fn answer_with(
        &self,
        inputs: &[Tensor],
        options: &TaskOptions,
        state: &State,
        run: &Run,
    ) -> Result<(Vec<Tensor>, State), RunError> {
        self.validate(inputs)?;
        if let Some(task) = self.task() {
            return Ok((task.answer(inputs, options, self.network(), run)?, State::default()));
        }
        if state.0.len() != self.signature.state.len() {
            return Err(RunError::Engine("the state belongs to another model".to_owned()));
        }
        self.call_within(inputs, state, run).map_err(|error| match error {
            // A model that has never answered is more likely at fault than the inputs are.
            EngineError::Rejected(why) if self.has_answered.load(Ordering::Relaxed) => {
                RunError::Rejected(why)
            }
            error => error.into(),
        })
    }

    /// Whether the tensors fit the model's inputs.
    pub fn takes(&self, inputs: &[Tensor]) -> bool {
        self.validate(inputs).is_ok()
    }

    /// Stops the runs that have been in the engine for `age` or longer. Later ones are not affected.
    pub fn stop_runs_older_than(&self, age: Duration) {
        self.runs.stop_older_than(age);
    }

    fn call(&self, inputs: Vec<Tensor>, state: State) -> Result<(Vec<Tensor>, State), EngineError> {
        self.call_within(&inputs, &state, &Run::for_load())
    }

    fn call_within(
        &self,
        inputs: &[Tensor],
        state: &State,
        run: &Run,
    ) -> Result<(Vec<Tensor>, State), EngineError> {
        let _listed = self.runs.enter(run);
        run.check_stop()?;
        // A model has either defaults or state, and never both.
        let rest = match &self.signature.defaults.values[..] {
            defaults @ [_, ..] if inputs.len() == self.signature.interface.inputs.len() => defaults,
            _ => &state.0,
        };
        // An engine reports a stop as it would any failure.
        let mut outputs =
            self.engine.run(inputs, rest, run).map_err(|error| run.check_stop().err().unwrap_or(error))?;
        let next = outputs.split_off(self.signature.interface.outputs.len());
        if !self.has_answered.load(Ordering::Relaxed) {
            self.has_answered.store(true, Ordering::Relaxed);
        }
        Ok((outputs, State(next)))
    }

    fn validate(&self, inputs: &[Tensor]) -> Result<(), RunError> {
        let specs = self.accepted_inputs();
        let optional = self.defaults().map_or(&[][..], |defaults| &defaults.specs);
        if inputs.len() != specs.len() && inputs.len() != specs.len() + optional.len() {
            return Err(RunError::Input(format!(
                "the model takes {} inputs, not {}",
                specs.len(),
                inputs.len()
            )));
        }
        let Some((spec, tensor)) =
            specs.iter().chain(optional).zip(inputs).find(|(spec, tensor)| !fits(spec, tensor))
        else {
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

struct Observed<F> {
    engine: Box<dyn Engine>,
    observe: F,
}

impl<F: Fn(&[Tensor]) + Send + Sync> Engine for Observed<F> {
    fn run(&self, inputs: &[Tensor], state: &[Tensor], run: &Run) -> Result<Vec<Tensor>, EngineError> {
        (self.observe)(inputs);
        self.engine.run(inputs, state, run)
    }
}

/// Freed memory is kept for reuse, which would leave a pod at the peak of its largest load. Dropping this
/// gives it back to the system.
struct ReturnsMemory;

impl Drop for ReturnsMemory {
    fn drop(&mut self) {
        memory::release_freed();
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
