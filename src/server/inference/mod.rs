//! The one path from a request's tensors to its answer, whatever the protocol.
//!
//! A [`Ticket`] admits a request to a model's [`Slot`] before its body is read. The request then
//! becomes a job. Most jobs wait in the model's queue for one of its threads. A job that is known to
//! take microseconds runs on the thread that read it, together with any like it that arrived in the
//! same turn of the event loop. Neither path ever waits for a batch to fill.

mod batch;
mod classify;
mod costs;
mod executor;
pub mod inputs;
mod queue;
pub mod request;
mod sequences;
mod ticket;
mod workers;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::costs::Shapes;
use self::executor::{Executor, Job, Step};
use self::queue::Gathering;
use self::request::{Output, Parameters, Request, WantedOutput};
use self::sequences::Sequences;
pub use self::ticket::Ticket;
use self::ticket::Unanswered;
use self::workers::Workers;
use super::Limits;
use super::budget::Budget;
use super::calls::CallFlag;
use super::error::{ApiError, Result, invalid};
use super::metrics::ModelMetrics;
use super::offload::{HEAVY_PRINTED_ELEMENTS, compute};
use crate::model::{Model, State};
use crate::tensor::{Interface, Tensor};

/// The version that every model reports. Revisions have names, but clients need a number.
pub const MODEL_VERSION: &str = "1";

/// ONNX Runtime spreads each call over its own threads, so more calls at once only take memory.
const MAX_ONNXRUNTIME_CALLS: usize = 8;

/// A loaded model under its name, with all that lasts as long as it does.
pub struct Slot {
    pub name: String,
    /// The signature that it was opened with.
    pub signature: Option<String>,
    pub limits: Limits,
    pub called: CallFlag,
    executor: Arc<Executor>,
    workers: Workers,
    quick_jobs: Mutex<Gathering<Job>>,
    sequences: Sequences<State>,
    budget: Budget,
}

impl Slot {
    pub fn new(
        name: String,
        signature: Option<String>,
        model: Model,
        metrics: Arc<ModelMetrics>,
        limits: Limits,
    ) -> Self {
        let threads = match model.engine() {
            "onnxruntime" => limits.threads.min(MAX_ONNXRUNTIME_CALLS),
            _ => limits.threads,
        };
        let executor = Arc::new(Executor { model: Arc::new(model), metrics, costs: Mutex::default() });
        Self {
            name,
            signature,
            limits,
            called: CallFlag::default(),
            workers: Workers::new(executor.clone(), threads, limits),
            executor,
            quick_jobs: Mutex::default(),
            sequences: Sequences::new(limits.max_sequences, limits.sequence_idle),
            budget: Budget::new(limits.max_request_bytes),
        }
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.executor.model
    }

    pub fn interface(&self) -> &Interface {
        self.model().interface()
    }

    pub fn metrics(&self) -> &Arc<ModelMetrics> {
        &self.executor.metrics
    }

    pub fn queue_depth(&self) -> usize {
        self.workers.depth()
    }

    async fn infer(self: &Arc<Self>, request: Request, step: &mut Option<Unanswered>) -> Result<Vec<Output>> {
        let Request { inputs, outputs: wanted, parameters } = request;
        let outputs = match &parameters {
            Parameters { sequence_id: Some(id), .. } if self.model().is_stateful() => {
                let (is_first, is_last) = (parameters.sequence_start, parameters.sequence_end);
                let cell = match is_first {
                    true => self.sequences.start(id, Instant::now())?,
                    false => self.sequences.resume(id, Instant::now())?,
                };
                let unanswered =
                    Unanswered { slot: self.clone(), sequence: Some((id.clone(), cell.clone())) };
                // Unconstrained, because yielding here would let a later step take the lock first.
                let state = tokio::task::unconstrained(cell.clone().lock_owned()).await;
                let outputs =
                    self.run(inputs, Some(Step { state, is_first, is_last }), parameters.timeout).await;
                self.sequences.step_ended(id, &cell, Instant::now());
                match outputs {
                    Ok(_) => *step = Some(unanswered),
                    Err(_) => unanswered.excuse(),
                }
                outputs?
            }
            Parameters { sequence_id: None, sequence_start: true, .. }
            | Parameters { sequence_id: None, sequence_end: true, .. } => {
                return Err(invalid!(
                    "sequence_start and sequence_end need a sequence_id that is not 0 or empty"
                ));
            }
            _ => self.run(inputs, None, parameters.timeout).await?,
        };
        let is_heavy = wanted.iter().any(|wanted| {
            wanted.parameters.classes.is_some() && outputs[wanted.index].data().len() > HEAVY_PRINTED_ELEMENTS
        });
        let (slot, binary) = (self.clone(), parameters.binary_output.unwrap_or_default());
        compute(is_heavy, move || slot.select(outputs, &wanted, binary)).await
    }

    async fn run(
        &self,
        inputs: Vec<Tensor>,
        step: Option<Step>,
        timeout: Option<Duration>,
    ) -> Result<Vec<Tensor>> {
        let is_separable =
            step.is_none() && self.model().rows_are_independent() && batch::rows(&inputs).is_some();
        let shapes = is_separable.then(|| hash_shapes(&inputs));
        let (reply, answer) = oneshot::channel();
        let job = Job { inputs, shapes, step, queued: Instant::now(), timeout, reply };
        if self.is_quick(shapes, 1) {
            if self.quick_jobs.lock().push(job) {
                let_ready_tasks_run().await;
            }
            self.run_quick_jobs();
        } else {
            self.workers.submit([job]);
        }
        answer.await.unwrap_or(Err(ApiError::Unavailable("the model was unloaded")))
    }

    fn is_quick(&self, shapes: Option<Shapes>, count: usize) -> bool {
        shapes.is_some_and(|shapes| self.executor.costs.lock().is_quick(shapes, count))
    }

    /// The first caller to come back runs everyone's jobs, and the others find their answers waiting.
    fn run_quick_jobs(&self) {
        loop {
            let jobs = self.executor.next_batch(&mut self.quick_jobs.lock().jobs);
            match jobs.as_slice() {
                [] => return,
                [first, _, ..] if !self.is_quick(first.shapes, jobs.len()) => self.workers.submit(jobs),
                _ => drop(self.executor.execute(jobs)),
            }
        }
    }

    fn select(&self, outputs: Vec<Tensor>, wanted: &[WantedOutput], binary: bool) -> Result<Vec<Output>> {
        if wanted.is_empty() {
            return Ok(outputs
                .into_iter()
                .enumerate()
                .map(|(index, tensor)| Output { index, tensor, binary })
                .collect());
        }
        let mut outputs: Vec<_> = outputs.into_iter().map(Some).collect();
        let pick = |&WantedOutput { index, ref parameters }: &WantedOutput| {
            let mut tensor = outputs[index].take().expect("Request::want admits each output once");
            if let Some(classes) = parameters.classes {
                tensor = classify::top_classes(&tensor, &self.interface().outputs[index], classes)?;
            }
            Ok(Output { index, tensor, binary: parameters.binary_output.unwrap_or(binary) })
        };
        wanted.iter().map(pick).collect()
    }
}

fn hash_shapes(inputs: &[Tensor]) -> Shapes {
    let mut hasher = DefaultHasher::new();
    inputs.iter().for_each(|input| input.shape().hash(&mut hasher));
    hasher.finish()
}

/// Goes to the back of the run queue. Tokio's `yield_now` would also poll the sockets, which costs a
/// lone request a system call.
async fn let_ready_tasks_run() {
    let mut has_yielded = false;
    std::future::poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
