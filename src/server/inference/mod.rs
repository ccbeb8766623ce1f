//! The one path from a request's tensors to its answer, whatever the protocol.
//!
//! A [`Ticket`] admits a request to a model's [`Runner`] before its body is read. The request then
//! becomes a job. Most jobs wait in the model's queue for one of its threads. A job that is known to
//! take microseconds runs on the thread that read it, together with any like it that arrived in the
//! same turn of the event loop. Neither path ever waits for a batch to fill. A request for a task
//! may become many jobs, as [`task`] explains.

mod batch;
mod classify;
mod costs;
mod encoding;
mod errors;
mod executor;
pub mod inputs;
mod kept;
pub mod options;
mod parts;
mod queue;
pub mod request;
mod sample;
mod sequences;
mod signatures;
mod suspects;
mod task;
mod ticket;
mod workers;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Once};
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::costs::Shapes;
use self::encoding::Encodings;
use self::executor::{Answer, Executor, Job, Step, Thread};
pub use self::kept::KeptRequest;
use self::queue::QuickJobs;
use self::request::{Output, Parameters, Request, SequenceId, WantedOutput};
pub use self::sample::{ENOUGH_REQUESTS, Sample, SampleLimits, Samples};
use self::sequences::Sequences;
pub use self::signatures::Signatures;
pub use self::suspects::{Suspects, Symptom};
use self::ticket::SequenceGuard;
pub use self::ticket::Ticket;
use self::workers::Workers;
use super::Limits;
use super::budget::Budget;
use super::calls::CallFlag;
use super::error::{ApiError, Result, invalid};
use super::metrics::ModelMetrics;
use super::offload::{HEAVY_PRINTED_ELEMENTS, compute};
use crate::contract::TaskName;
use crate::engine::{Stage, StopSignal};
use crate::memory::Reservation;
use crate::model::{Model, State, TaskOptions};
use crate::tensor::{Interface, Tensor};

/// A loaded model under its name, with its queue, threads and sequences.
pub struct Runner {
    pub name: String,
    /// The signature that it was opened with.
    pub signature: Option<String>,
    pub limits: Limits,
    pub called: CallFlag,
    other_signatures: Option<Arc<tokio::sync::Mutex<Signatures>>>,
    executor: Arc<Executor>,
    workers: Workers,
    quick_jobs: Mutex<QuickJobs<Job>>,
    sequences: Arc<Sequences<State>>,
    start_sweeping: Once,
    budget: Budget,
}

impl Runner {
    pub fn new(
        name: String,
        signature: Option<String>,
        model: Model,
        metrics: Arc<ModelMetrics>,
        sample: Arc<Sample>,
        limits: Limits,
    ) -> Self {
        let budget = Budget::counting(limits.max_request_bytes, Some(metrics.over_memory_limit.clone()));
        if let Some(task) = model.task() {
            metrics.add_series_for(task.name());
        }
        let threads = model.concurrent_calls(limits.threads);
        let executor = Arc::new(Executor::new(&name, model, metrics, sample));
        Self {
            name,
            signature,
            limits,
            other_signatures: None,
            called: CallFlag::default(),
            workers: Workers::new(executor.clone(), threads, limits),
            executor,
            quick_jobs: Mutex::default(),
            sequences: Arc::new(Sequences::new(limits.max_sequences, limits.sequence_idle)),
            start_sweeping: Once::new(),
            budget,
        }
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.executor.model
    }

    pub fn version(&self) -> &str {
        self.model().version()
    }

    pub fn interface(&self) -> &Interface {
        self.model().interface()
    }

    pub fn task(&self) -> Option<TaskName> {
        self.model().task().map(|task| task.name())
    }

    pub fn metrics(&self) -> &Arc<ModelMetrics> {
        &self.executor.metrics
    }

    pub fn sample(&self) -> &Arc<Sample> {
        &self.executor.sample
    }

    pub fn suspects(&self) -> &Suspects {
        &self.executor.suspects
    }

    pub fn queue_depth(&self) -> usize {
        self.workers.depth()
    }

    pub fn open_sequences(&self) -> usize {
        self.sequences.count()
    }

    /// Learns from a replay what a request costs, so that a small model's first callers after a swap do not
    /// wait for a thread to start.
    pub fn expect(&self, request: &KeptRequest, time: Duration) {
        let shapes = request.inputs_for(self.model()).and_then(|inputs| self.separable_shapes(&inputs));
        if let Some(shapes) = shapes {
            self.executor.costs.lock().record_best(shapes, time);
        }
    }

    async fn infer(
        self: &Arc<Self>,
        request: Request,
        step: &mut Option<SequenceGuard>,
    ) -> Result<Vec<Output>> {
        let Request { inputs, outputs: wanted, parameters } = request;
        let (binary, timeout) = (parameters.binary_output.unwrap_or_default(), parameters.timeout);
        let encodings = Encodings::new(&wanted, binary);
        // The first two are boxed, so that other requests do not carry room for them.
        let Answer { outputs, for_encoding } = match &parameters {
            Parameters { task: Some(options), .. } if let Some(task) = self.task() => {
                Box::pin(self.run_task(task, inputs, TaskOptions::clone(options), encodings, timeout)).await?
            }
            Parameters { sequence_id: Some(id), .. } if self.model().is_stateful() => {
                let (job, answer) = Job::new(inputs, encodings);
                Box::pin(self.run_step(job, answer, id, &parameters, step)).await?
            }
            Parameters { sequence_id: None, sequence_start: true, .. }
            | Parameters { sequence_id: None, sequence_end: true, .. } => {
                return Err(invalid!(
                    "sequence_start and sequence_end need a sequence_id that is not 0 or empty"
                ));
            }
            _ => self.run(inputs, encodings, timeout).await?,
        };
        let is_heavy = wanted.iter().any(|wanted| {
            wanted.parameters.classes.is_some() && outputs[wanted.index].data().len() > HEAVY_PRINTED_ELEMENTS
        });
        let runner = self.clone();
        compute(is_heavy, move || runner.select(outputs, for_encoding, &wanted, binary)).await
    }

    async fn run_step(
        self: &Arc<Self>,
        mut job: Job,
        answer: PendingAnswer,
        id: &SequenceId,
        parameters: &Parameters,
        step: &mut Option<SequenceGuard>,
    ) -> Result<Answer> {
        self.start_sweeping.call_once(|| {
            tokio::spawn(Sequences::keep_sweeping(Arc::downgrade(&self.sequences)));
        });
        let (is_first, is_last) = (parameters.sequence_start, parameters.sequence_end);
        let cell = match is_first {
            true => self.sequences.start(id, Instant::now())?,
            false => self.sequences.resume(id, Instant::now())?,
        };
        let guard = SequenceGuard { runner: self.clone(), sequence: Some((id.clone(), cell.clone())) };
        let signal = job.make_stoppable();
        let work = async {
            // Unconstrained, because yielding here would let a later step take the lock first.
            let state = tokio::task::unconstrained(cell.clone().lock_owned()).await;
            job.step = Some(Step { state, is_first, is_last });
            self.workers.submit([job]);
            received(answer.await)
        };
        let outcome = self.within_timeout(parameters.timeout, signal, work).await;
        self.sequences.step_ended(id, &cell, Instant::now());
        match outcome {
            Ok(_) => *step = Some(guard),
            // The step may have been applied just as it was stopped, so the sequence ends.
            Err(ApiError::TimedOut(_)) => drop(guard),
            Err(_) => guard.keep_sequence(),
        }
        outcome
    }

    async fn run(
        &self,
        inputs: Vec<Tensor>,
        encodings: Encodings,
        timeout: Option<Duration>,
    ) -> Result<Answer> {
        let (mut job, answer) = Job::new(inputs, encodings);
        job.shapes = self.separable_shapes(&job.inputs);
        let is_quick = self.is_quick(job.shapes, 1);
        // A quick job ends by itself, so it is spared the signal and the timer unless it has a timeout.
        let signal = (!is_quick || timeout.is_some()).then(|| job.make_stoppable());
        if is_quick {
            if self.quick_jobs.lock().push(job) {
                let_ready_tasks_run().await;
            }
            self.run_quick_jobs();
        } else {
            self.workers.submit([job]);
        }
        let work = async { received(answer.await) };
        match signal {
            Some(signal) => Box::pin(self.within_timeout(timeout, signal, work)).await,
            None => work.await,
        }
    }

    /// Waits for a job's answer. Stops the job when its timeout passes, or when its caller leaves, which
    /// drops this future.
    async fn within_timeout(
        &self,
        timeout: Option<Duration>,
        signal: Arc<StopSignal>,
        work: impl Future<Output = Result<Answer>>,
    ) -> Result<Answer> {
        let (timeout, signal) = (timeout.unwrap_or(self.limits.request_timeout), StopOnDrop(signal));
        let outcome = tokio::time::timeout(timeout, work).await;
        outcome.unwrap_or_else(|_| {
            let stage = signal.0.stop();
            self.workers.drop_abandoned();
            Err(match stage {
                Stage::Queued => self.executor.errors.timed_out_in_queue(),
                Stage::Running | Stage::Ended => self.executor.errors.timed_out_in_run(timeout),
            })
        })
    }

    fn separable_shapes(&self, inputs: &[Tensor]) -> Option<Shapes> {
        (self.model().rows_are_independent() && batch::rows(inputs).is_some()).then(|| hash_shapes(inputs))
    }

    fn is_quick(&self, shapes: Option<Shapes>, count: usize) -> bool {
        shapes.is_some_and(|shapes| self.executor.costs.lock().is_quick(shapes, count))
    }

    /// The first request to resume after yielding runs all the quick jobs. The others find their answers ready.
    fn run_quick_jobs(&self) {
        loop {
            let jobs = self.executor.next_batch(&mut self.quick_jobs.lock().jobs);
            match jobs.as_slice() {
                [] => return,
                [first, _, ..] if !self.is_quick(first.shapes, jobs.len()) => self.workers.submit(jobs),
                _ => drop(self.executor.execute(jobs, Thread::Connections)),
            }
        }
    }

    fn select(
        &self,
        outputs: Vec<Tensor>,
        mut for_encoding: Reservation,
        wanted: &[WantedOutput],
        binary: bool,
    ) -> Result<Vec<Output>> {
        let mut output = |index, tensor, binary| Output {
            index,
            tensor,
            binary,
            _for_encoding: std::mem::take(&mut for_encoding),
        };
        if wanted.is_empty() {
            return Ok(outputs
                .into_iter()
                .enumerate()
                .map(|(index, tensor)| output(index, tensor, binary))
                .collect());
        }
        let mut outputs: Vec<_> = outputs.into_iter().map(Some).collect();
        let pick = |&WantedOutput { index, ref parameters }: &WantedOutput| {
            let mut tensor = outputs[index].take().expect("Request::want admits each output once");
            if let Some(classes) = parameters.classes {
                tensor = classify::top_classes(&tensor, &self.interface().outputs[index], classes)?;
            }
            Ok(output(index, tensor, parameters.binary_output.unwrap_or(binary)))
        };
        wanted.iter().map(pick).collect()
    }
}

type PendingAnswer = oneshot::Receiver<Result<Answer>>;

fn received(answer: Result<Result<Answer>, oneshot::error::RecvError>) -> Result<Answer> {
    answer.unwrap_or(Err(ApiError::Unavailable("the model was unloaded")))
}

pub struct StopOnDrop(pub Arc<StopSignal>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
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
