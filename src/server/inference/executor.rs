//! Runs jobs on a model, alone, as a batch or in parts, and answers their callers.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::batch;
use super::costs::{Costs, Shapes};
use super::encoding::Encodings;
use super::errors::Errors;
use super::kept::Tensors;
use super::parts::{Part, fitting};
use super::queue::take_like_first;
use super::sample::Sample;
use super::sequences::unknown_sequence;
use super::suspects::Suspects;
use crate::engine::{EngineError, Run, StopSignal};
use crate::memory::{Reservation, Shortage};
use crate::model::{Model, RunError, State, TaskOptions};
use crate::server::error::{ApiError, Result};
use crate::server::metrics::ModelMetrics;
use crate::tensor::Tensor;

pub struct Job {
    pub inputs: Tensors,
    /// Set where the graph proves that rows are independent. Only then may the job join a batch or run in
    /// parts, and only then do its shapes bound its cost.
    pub shapes: Option<Shapes>,
    pub step: Option<Step>,
    /// Set where the model has a task.
    pub part: Option<Box<Part>>,
    pub reply: oneshot::Sender<Result<Answer>>,
    encodings: Encodings,
    signal: Option<Arc<StopSignal>>,
    queued: Instant,
}

/// A job's place in a sequence.
pub struct Step {
    pub state: OwnedMutexGuard<Option<State>>,
    pub is_first: bool,
    pub is_last: bool,
}

pub struct Answer {
    pub outputs: Vec<Tensor>,
    pub for_encoding: Reservation,
}

impl Job {
    pub fn new(inputs: Vec<Tensor>, encodings: Encodings) -> (Self, oneshot::Receiver<Result<Answer>>) {
        let (reply, answer) = oneshot::channel();
        let (inputs, queued) = (Arc::new(inputs), Instant::now());
        (
            Self { inputs, shapes: None, step: None, part: None, reply, encodings, signal: None, queued },
            answer,
        )
    }

    /// Returns a signal that stops this job. It does not stop a batch that the job has joined, which
    /// others wait for, and which was measured to be short.
    pub fn make_stoppable(&mut self) -> Arc<StopSignal> {
        self.signal.insert(Arc::default()).clone()
    }

    /// Such a job is never refused for a full queue, which would waste the work done on its request.
    pub fn continues_a_request(&self) -> bool {
        self.part.as_ref().is_some_and(|part| part.continues_a_request())
    }

    fn options(&self) -> Option<&TaskOptions> {
        self.part.as_ref().map(|part| &part.options)
    }

    pub fn refuse(self, error: ApiError) {
        self.reply.send(Err(error)).ok();
    }

    fn answer_with(&self, outputs: Vec<Tensor>, run: &Run) -> Result<Answer, RunError> {
        let for_encoding = run.reserve(|| self.encodings.bytes_for(&outputs))?;
        Ok(Answer { outputs, for_encoding })
    }
}

/// The kind of thread that runs a job.
#[derive(Clone, Copy)]
pub enum Thread {
    /// One that serves connections. It gets only quick jobs, and must never wait.
    Connections,
    Worker,
}

impl Thread {
    fn begin_run(self, signal: Option<Arc<StopSignal>>) -> Run {
        match self {
            Self::Connections => Run::quick(),
            Self::Worker => Run::for_request(signal.unwrap_or_default()),
        }
    }
}

pub struct Executor {
    pub model: Arc<Model>,
    pub metrics: Arc<ModelMetrics>,
    pub errors: Errors,
    pub costs: Mutex<Costs>,
    pub sample: Arc<Sample>,
    pub suspects: Suspects,
    input_names: Arc<[String]>,
    initial_state: State,
}

impl Executor {
    pub fn new(name: &str, model: Model, metrics: Arc<ModelMetrics>, sample: Arc<Sample>) -> Self {
        let input_names: Arc<[String]> =
            model.interface().inputs.iter().map(|spec| spec.name.clone()).collect();
        Self {
            sample,
            suspects: Suspects::new(input_names.clone()),
            input_names,
            initial_state: model.initial_state(),
            model: Arc::new(model),
            errors: Errors::new(name, metrics.clone()),
            metrics,
            costs: Mutex::default(),
        }
    }

    /// Takes the oldest job, with those that should run as one with it.
    pub fn next_batch(&self, jobs: &mut VecDeque<Job>) -> Vec<Job> {
        if jobs.front().is_some_and(|first| first.part.is_some()) {
            return next_parts(jobs);
        }
        let is_like = |first: &Job, job: &Job| {
            first.shapes.is_some()
                && first.shapes == job.shapes
                && batch::same_shapes(&first.inputs, &job.inputs)
        };
        take_like_first(jobs, is_like, |first, waiting| match first.shapes {
            Some(shapes) if waiting > 1 => self.costs.lock().batch_size(shapes, waiting),
            _ => 1,
        })
    }

    /// Runs jobs from [`Self::next_batch`]. Returns what each took, unless that says nothing of new requests.
    pub fn execute(&self, mut jobs: Vec<Job>, thread: Thread) -> Option<Duration> {
        let started = Instant::now();
        jobs.retain(|job| !job.reply.is_closed() && job.signal.as_ref().is_none_or(|signal| signal.begin()));
        let (shapes, count) = (jobs.first()?.shapes, jobs.len());
        for job in &jobs {
            self.metrics.queue_time.observe((started - job.queued).as_secs_f64());
        }
        // A failed batch is rerun singly, so that one caller's bad data fails that caller alone.
        let together = (count > 1).then(|| self.run_together(&jobs, &thread.begin_run(None))).flatten();
        let answers =
            together.unwrap_or_else(|| jobs.iter_mut().map(|job| self.run_alone(job, thread)).collect());
        let time = started.elapsed();
        // A failure can be quick where an answer is not, so it says nothing about the cost of these shapes.
        let all_answered = answers.iter().all(Result::is_ok);
        if let Some(shapes) = shapes.filter(|_| all_answered) {
            self.costs.lock().record(shapes, count, time);
        }
        // One endless request must not make the model seem slow, which would shorten its queue.
        let was_stopped =
            jobs.iter().any(|job| job.signal.as_ref().is_some_and(|signal| signal.is_stopped()));
        // Nor must the many parts of one large request.
        let is_typical = !was_stopped && !jobs[0].continues_a_request();
        for (job, answer) in jobs.into_iter().zip(answers) {
            self.metrics.inference_time.observe(time.as_secs_f64());
            if let Ok(Answer { outputs, .. }) = &answer {
                self.sample.offer(&self.input_names, &job.inputs, job.options());
                self.suspects.note_answer(&job.inputs, job.options(), outputs);
            }
            job.reply.send(answer).ok();
        }
        is_typical.then(|| time / count as u32)
    }

    fn run_together(&self, jobs: &[Job], run: &Run) -> Option<Vec<Result<Answer>>> {
        let joining = run.reserve(|| jobs.iter().map(|job| batch::bytes_in(&job.inputs)).sum()).ok()?;
        let inputs = batch::join(jobs.iter().map(|job| job.inputs.as_slice()))?;
        drop(joining);
        let (rows, mut done) = (batch::rows(&inputs)?, 0);
        let (outputs, _) = self.call(&inputs, jobs[0].options(), &self.initial_state, run).ok()?;
        // One reservation covers every job's copy of its rows and their encoding. A run that held several
        // could wait for its own.
        let encoded_bytes = |job: &Job| job.encodings.bytes_for(&outputs) / jobs.len();
        let bytes = || batch::bytes_in(&outputs) + jobs.iter().map(encoded_bytes).sum::<usize>();
        let mut for_encoding = run.reserve(bytes).ok()?;
        let own_rows = |index: usize| {
            let start = done;
            done += batch::rows(&jobs[index].inputs)?;
            let outputs = batch::slice(&outputs, rows, start..done)?;
            Some(Ok(Answer { outputs, for_encoding: for_encoding.split_off(jobs.len() - index) }))
        };
        (0..jobs.len()).map(own_rows).collect()
    }

    fn run_alone(&self, job: &mut Job, thread: Thread) -> Result<Answer> {
        let (run, step) = (thread.begin_run(job.signal.clone()), job.step.take());
        let state = match &step {
            Some(Step { is_first: false, state, .. }) => state.as_ref().ok_or_else(unknown_sequence)?,
            _ => &self.initial_state,
        };
        let outcome = self
            .suspects
            .note_run(&job.inputs, job.options(), || self.run_when_memory_allows(job, state, &run));
        let (answer, next) = outcome.map_err(|error| self.errors.run_failed(error, &job.inputs))?;
        if let Some(mut step) = step {
            *step.state = (!step.is_last).then_some(next);
        }
        Ok(answer)
    }

    fn run_when_memory_allows(
        &self,
        job: &Job,
        state: &State,
        run: &Run,
    ) -> Result<(Answer, State), RunError> {
        loop {
            let outcome = match job.shapes.and_then(|_| batch::rows(&job.inputs)) {
                Some(rows) => {
                    self.run_rows(&job.inputs, rows, run).map(|outputs| (outputs, State::default()))
                }
                None => self.call(&job.inputs, job.options(), state, run),
            };
            match outcome.and_then(|(outputs, next)| Ok((job.answer_with(outputs, run)?, next))) {
                Err(RunError::OutOfMemory(Shortage::Contended)) => run.wait_for_memory()?,
                outcome => return outcome,
            }
        }
    }

    /// Runs independent rows: all at once if they fit in memory, and otherwise in parts that do.
    fn run_rows(&self, inputs: &[Tensor], rows: usize, run: &Run) -> Result<Vec<Tensor>, RunError> {
        let misfit =
            || RunError::Engine("its outputs do not have one row for each row of its inputs".to_owned());
        let (mut rows_per_part, mut done) = (batch::rows_per_part(inputs, rows), 0);
        let mut parts: Vec<Vec<Tensor>> = Vec::new();
        while done < rows {
            let count = rows_per_part.min(rows - done);
            let outcome = if count == rows {
                self.call(inputs, None, &self.initial_state, run)
            } else {
                let part = batch::slice(inputs, rows, done..done + count).ok_or_else(misfit)?;
                self.call(&part, None, &self.initial_state, run)
            };
            match outcome {
                Ok((outputs, _)) if count == rows => return Ok(outputs),
                Ok((outputs, _)) => {
                    if done == 0 {
                        // Refuse now if the other parts and the joined copy of them all would not fit.
                        let row_bytes = batch::bytes_in(&outputs) / count;
                        drop(run.reserve(|| row_bytes.saturating_mul(2 * rows - count))?);
                    }
                    parts.push(outputs);
                    done += count;
                }
                Err(RunError::OutOfMemory(Shortage::OverLimit { .. })) if count > 1 => {
                    rows_per_part = count / 2
                }
                Err(error) => return Err(error),
            }
        }
        let _joined = run.reserve(|| parts.iter().map(|part| batch::bytes_in(part)).sum())?;
        let joined = batch::join(parts.iter().map(Vec::as_slice));
        joined.filter(|joined| batch::rows(joined) == Some(rows)).ok_or_else(misfit)
    }

    /// Waits for memory that a request needs outside the model's runs.
    pub fn reserve(&self, bytes: usize, run: &Run) -> Result<Reservation> {
        let refusal = |error: EngineError| self.errors.run_failed(error.into(), &[]);
        loop {
            match run.reserve(|| bytes) {
                Err(EngineError::OutOfMemory(Shortage::Contended)) => {
                    run.wait_for_memory().map_err(refusal)?
                }
                outcome => return outcome.map_err(refusal),
            }
        }
    }

    fn call(
        &self,
        inputs: &[Tensor],
        options: Option<&TaskOptions>,
        state: &State,
        run: &Run,
    ) -> Result<(Vec<Tensor>, State), RunError> {
        self.metrics.executions.inc();
        let answer = || match options {
            Some(options) => self.model.answer_with(inputs, options, state, run),
            None => self.model.answer(inputs, state, run),
        };
        catch_unwind(AssertUnwindSafe(answer))
            .unwrap_or_else(|_| Err(RunError::Engine(ApiError::INTERNAL_FAULT.to_owned())))
    }
}

/// Takes the oldest job of a task, with as many that have the same options as fit one call.
fn next_parts(jobs: &mut VecDeque<Job>) -> Vec<Job> {
    let is_like = |first: &Job, job: &Job| first.options() == job.options();
    let like_first = jobs.iter().filter(|job| is_like(&jobs[0], job)).filter_map(|job| job.part.as_ref());
    let count = fitting(like_first.map(|part| part.cost)).map_or(1, |(count, _)| count);
    take_like_first(jobs, is_like, |_, _| count)
}
