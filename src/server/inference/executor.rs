//! Runs jobs on a model, alone or as a batch, and answers their callers.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::batch;
use super::costs::{Costs, Shapes};
use super::queue::take_like_first;
use super::sequences::unknown_sequence;
use crate::model::{Model, RunError, State};
use crate::server::error::{ApiError, Result};
use crate::server::metrics::ModelMetrics;
use crate::tensor::Tensor;

pub struct Job {
    pub inputs: Vec<Tensor>,
    /// Set where the graph proves that rows are independent. Only then may the job join a batch, and
    /// only then do its shapes bound its cost.
    pub shapes: Option<Shapes>,
    pub step: Option<Step>,
    pub queued: Instant,
    pub timeout: Option<Duration>,
    pub reply: oneshot::Sender<Result<Vec<Tensor>>>,
}

/// A job's place in a sequence.
pub struct Step {
    pub state: OwnedMutexGuard<Option<State>>,
    pub is_first: bool,
    pub is_last: bool,
}

impl Job {
    pub fn refuse(self, error: ApiError) {
        self.reply.send(Err(error)).ok();
    }
}

pub struct Executor {
    pub model: Arc<Model>,
    pub metrics: Arc<ModelMetrics>,
    pub costs: Mutex<Costs>,
}

impl Executor {
    /// Takes the oldest job, with those that should run as one with it.
    pub fn next_batch(&self, jobs: &mut std::collections::VecDeque<Job>) -> Vec<Job> {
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

    /// Runs jobs from [`Self::next_batch`]. Returns what each took, unless none was left to run.
    pub fn execute(&self, mut jobs: Vec<Job>) -> Option<Duration> {
        let started = Instant::now();
        jobs.retain(|job| !job.reply.is_closed());
        for late in jobs.extract_if(.., |job| job.timeout.is_some_and(|limit| started - job.queued > limit)) {
            late.refuse(ApiError::Unavailable("the request's timeout passed while it was queued"));
        }
        let (shapes, count) = (jobs.first()?.shapes, jobs.len());
        for job in &jobs {
            self.metrics.queue_time.observe((started - job.queued).as_secs_f64());
        }
        // A failed batch is rerun singly, so that one caller's bad data fails that caller alone.
        let (answers, time) = match (count > 1).then(|| self.run_together(&jobs)).flatten() {
            Some(answers) => (answers, started.elapsed()),
            None => (jobs.iter_mut().map(|job| self.run_alone(job)).collect(), started.elapsed()),
        };
        // A refusal can be quick where an answer is not.
        let all_answered = answers.iter().all(Result::is_ok);
        if let Some(shapes) = shapes.filter(|_| all_answered) {
            self.costs.lock().record(shapes, count, time);
        }
        for (job, answer) in jobs.into_iter().zip(answers) {
            self.metrics.inference_time.observe(time.as_secs_f64());
            job.reply.send(answer).ok();
        }
        Some(time / count as u32)
    }

    fn run_together(&self, jobs: &[Job]) -> Option<Vec<Result<Vec<Tensor>>>> {
        let rows = batch::rows(&jobs[0].inputs)?;
        let inputs = batch::join(jobs.iter().map(|job| job.inputs.as_slice()))?;
        let outputs = self.call(|model| model.run(inputs)).ok()?;
        let own_rows =
            |job: usize| batch::slice(&outputs, jobs.len() * rows, job * rows..(job + 1) * rows).map(Ok);
        (0..jobs.len()).map(own_rows).collect()
    }

    fn run_in_parts(&self, job: &Job, parts: Vec<Range<usize>>) -> Result<Vec<Tensor>> {
        let misfit =
            || ApiError::Engine("its outputs do not have one row for each row of its inputs".to_owned());
        let total = batch::rows(&job.inputs).ok_or_else(misfit)?;
        let run = |part| {
            let inputs = batch::slice(&job.inputs, total, part).ok_or_else(misfit)?;
            self.call(|model| model.run(inputs))
        };
        let wanted = parts.into_iter().take_while(|_| !job.reply.is_closed());
        let outputs: Vec<_> = wanted.map(run).collect::<Result<_>>()?;
        batch::join(outputs.iter().map(Vec::as_slice))
            .filter(|joined| batch::rows(joined) == Some(total))
            .ok_or_else(misfit)
    }

    fn run_alone(&self, job: &mut Job) -> Result<Vec<Tensor>> {
        if let Some(parts) = job.shapes.and_then(|_| batch::parts(&job.inputs)) {
            return self.run_in_parts(job, parts);
        }
        let inputs = std::mem::take(&mut job.inputs);
        let Some(mut step) = job.step.take() else { return self.call(|model| model.run(inputs)) };
        let mut fresh = step.is_first.then(|| self.model.initial_state());
        let state = fresh.as_mut().or(step.state.as_mut()).ok_or_else(unknown_sequence)?;
        let outputs = self.call(|model| model.run_with_state(inputs, state))?;
        if step.is_last {
            *step.state = None;
        } else if step.is_first {
            *step.state = fresh;
        }
        Ok(outputs)
    }

    fn call(&self, run: impl FnOnce(&Model) -> Result<Vec<Tensor>, RunError>) -> Result<Vec<Tensor>> {
        self.metrics.executions.inc();
        match catch_unwind(AssertUnwindSafe(|| run(&self.model))) {
            Ok(Ok(outputs)) => Ok(outputs),
            Ok(Err(RunError::Input(message))) => Err(ApiError::Invalid(message)),
            Ok(Err(RunError::Engine(message))) => Err(ApiError::Engine(message)),
            Err(_) => Err(ApiError::Engine("its engine panicked; the server's log has the place".to_owned())),
        }
    }
}
