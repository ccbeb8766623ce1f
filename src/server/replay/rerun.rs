//! Runs a kept request on a model, outside its queue, and says whether a new model did worse than an old one.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::engine::{Run, StopSignal};
use crate::memory::Shortage;
use crate::model::agreement::is_finite;
use crate::model::{Model, RunError};
use crate::server::error::quote;
use crate::server::inference::{KeptRequest, StopOnDrop};
use crate::tensor::{Tensor, TensorSpec};

/// A run hangs if it takes this long, plus [`HANG_FACTOR`] times what the old model took.
const HANG_TIME: Duration = Duration::from_secs(3);
const HANG_FACTOR: u32 = 100;
/// How long a stopped run is given to free its memory.
const TIME_TO_STOP: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Answer {
    pub outputs: Arc<Vec<(TensorSpec, Tensor)>>,
    pub time: Duration,
}

impl Answer {
    pub fn output(&self, name: &str) -> Option<&(TensorSpec, Tensor)> {
        self.outputs.iter().find(|(spec, _)| spec.name == name)
    }

    pub fn is_finite(&self) -> bool {
        self.outputs.iter().all(|(_, tensor)| is_finite(tensor))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum NoAnswer {
    /// The engine's words are left out, since they may quote the request.
    Error,
    TimedOut(Duration),
    OtherInputs,
    OverMemoryLimit,
    /// Other work held the memory, or stopped the run.
    Disturbed,
}

type Work = Box<dyn FnOnce() + Send>;

/// Makes a series of runs on one thread. Tokio's blocking pool would start a new thread whenever a run came
/// before the last thread had gone idle. Each thread keeps a heap of its own, so memory would grow with each swap.
#[derive(Default)]
pub struct Rerunner {
    idle_thread: Option<mpsc::Sender<Work>>,
}

impl Rerunner {
    /// Runs `request` from the model's initial state. Dropping the future stops the run.
    pub async fn rerun(
        &mut self,
        model: &Arc<Model>,
        request: &KeptRequest,
        limit: Duration,
    ) -> Result<Answer, NoAnswer> {
        let inputs = request.inputs_for(model).ok_or(NoAnswer::OtherInputs)?;
        let (model, signal) = (model.clone(), Arc::<StopSignal>::default());
        let (stop, options) = (StopOnDrop(signal.clone()), request.options.clone().unwrap_or_default());
        let answer = move || -> Result<Answer, RunError> {
            let (state, run, began) = (model.initial_state(), Run::for_request(signal), Instant::now());
            let (tensors, _) = model.answer_with(&inputs, &options, &state, &run)?;
            let time = began.elapsed();
            Ok(Answer {
                outputs: Arc::new(model.interface().outputs.iter().cloned().zip(tensors).collect()),
                time,
            })
        };
        // A thread is kept only once its run has returned, so no run waits behind one that hangs.
        let (thread, (done, mut running)) =
            (self.idle_thread.take().unwrap_or_else(start_thread), oneshot::channel());
        thread.send(Box::new(move || drop(done.send(answer())))).ok();
        let Ok(ended) = timeout(limit, &mut running).await else {
            drop(stop);
            timeout(TIME_TO_STOP, running).await.ok();
            return Err(NoAnswer::TimedOut(limit));
        };
        self.idle_thread = ended.is_ok().then_some(thread);
        ended.map_err(|_panic| NoAnswer::Error)?.map_err(|error| match error {
            RunError::Rejected(_) | RunError::Engine(_) => NoAnswer::Error,
            RunError::Input(_) => NoAnswer::OtherInputs,
            RunError::OutOfMemory(Shortage::OverLimit { .. }) => NoAnswer::OverMemoryLimit,
            RunError::OutOfMemory(Shortage::Contended) | RunError::Stopped => NoAnswer::Disturbed,
        })
    }
}

/// The thread ends when the sender is dropped.
fn start_thread() -> mpsc::Sender<Work> {
    let (sender, queue) = mpsc::channel::<Work>();
    spawn_blocking(move || queue.into_iter().for_each(|work| work()));
    sender
}

/// How long a new model may take over what took the old one `old`. Callers wait for `request_timeout`.
pub fn hang_limit(old: Duration, request_timeout: Duration) -> Duration {
    (HANG_TIME + old * HANG_FACTOR).min(request_timeout.max(old * 4))
}

/// What a new model did with a request that the old one answered properly.
pub enum Regression {
    Error,
    Hang(Duration),
    NotFinite { output: String },
}

impl Regression {
    pub fn find(request: &KeptRequest, old: &Answer, new: &Result<Answer, NoAnswer>) -> Option<Self> {
        let new = match new {
            Ok(new) => new,
            Err(NoAnswer::Error) => return Some(Self::Error),
            Err(NoAnswer::TimedOut(limit)) => return Some(Self::Hang(*limit)),
            Err(NoAnswer::OtherInputs | NoAnswer::OverMemoryLimit | NoAnswer::Disturbed) => return None,
        };
        let was_finite =
            |name: &str| old.output(name).map_or_else(|| old.is_finite(), |(_, old)| is_finite(old));
        let (spec, _) =
            new.outputs.iter().find(|(spec, tensor)| !is_finite(tensor) && was_finite(&spec.name))?;
        (!request.is_extreme()).then(|| Self::NotFinite { output: spec.name.clone() })
    }
}

impl fmt::Display for Regression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error => write!(f, "fails with an error"),
            Self::Hang(limit) => write!(f, "gives no answer within {:.1} s", limit.as_secs_f64()),
            Self::NotFinite { output } => write!(f, "gives NaN or infinity in output {}", quote(output)),
        }
    }
}
