//! Runs a request on a model that has a task.
//!
//! Its parts queue a few at a time, each behind whatever has arrived meanwhile. So a request of thousands of
//! documents takes little memory, and a short query waits for one part and not for them all.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesOrdered;

use super::encoding::Encodings;
use super::executor::{Answer, Job};
use super::parts::{Part, Parts};
use super::{Runner, StopOnDrop, batch, received};
use crate::contract::TaskName;
use crate::engine::Run;
use crate::model::TaskOptions;
use crate::server::error::{ApiError, Result, invalid};
use crate::server::offload::compute;
use crate::task::names;
use crate::tensor::{Data, Tensor};

impl Runner {
    /// `timeout` bounds the whole request. Without it, the server's default bounds each part, so that a
    /// request which is making progress is not thrown away.
    pub(super) async fn run_task(
        &self,
        task: TaskName,
        inputs: Vec<Tensor>,
        options: TaskOptions,
        encodings: Encodings,
        timeout: Option<Duration>,
    ) -> Result<Answer> {
        let mut parts = Parts::new(task, &self.interface().inputs, inputs, options)?;
        let (rows, began) = (parts.rows, Instant::now());
        let (mut running, mut answers) = (FuturesOrdered::new(), Vec::<Answer>::new());
        loop {
            // The first part goes alone. Only it may be refused for a full queue.
            let at_once = if answers.is_empty() { 1 } else { self.workers.max_threads() };
            for (inputs, part) in parts.by_ref().take(at_once - running.len()) {
                running.push_back(self.run_part(inputs, part, encodings.clone(), timeout, began));
            }
            let Some(answer) = running.next().await.transpose()? else { break };
            if answers.is_empty() && parts.has_more() {
                self.refuse_if_too_large(&answer.outputs, rows, &encodings).await?;
            }
            // The joined answer has a reservation of its own.
            let is_whole = answers.is_empty() && !parts.has_more();
            answers.push(if is_whole {
                answer
            } else {
                Answer { for_encoding: Default::default(), ..answer }
            });
        }
        let answer = match <[Answer; 1]>::try_from(answers) {
            Ok([whole]) => whole,
            Err(answers) => self.join(answers, encodings).await?,
        };
        self.count_cut_texts(&answer.outputs);
        Ok(answer)
    }

    async fn run_part(
        &self,
        inputs: Vec<Tensor>,
        part: Part,
        encodings: Encodings,
        timeout: Option<Duration>,
        began: Instant,
    ) -> Result<Answer> {
        let (mut job, answer) = Job::new(inputs, encodings);
        job.part = Some(Box::new(part));
        let signal = job.make_stoppable();
        self.workers.submit([job]);
        let time_left = timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));
        let outcome = self.within_timeout(time_left, signal, async { received(answer.await) }).await;
        outcome.map_err(|error| match error {
            ApiError::TimedOut(time) => ApiError::TimedOut(timeout.unwrap_or(time)),
            error => error,
        })
    }

    /// Judges by the first part whether the whole answer fits in memory, before minutes are spent on it.
    async fn refuse_if_too_large(&self, first: &[Tensor], rows: usize, encodings: &Encodings) -> Result<()> {
        let of_first = 2 * batch::bytes_in(first) + encodings.bytes_for(first);
        let bytes = (of_first / batch::rows(first).unwrap_or(1)).saturating_mul(rows);
        let executor = self.executor.clone();
        waiting_for_memory(move |run| executor.reserve(bytes, run).map(drop)).await
    }

    async fn join(&self, answers: Vec<Answer>, encodings: Encodings) -> Result<Answer> {
        let executor = self.executor.clone();
        waiting_for_memory(move |run| {
            let parts = || answers.iter().map(|answer| answer.outputs.as_slice());
            let bytes = parts().map(|part| batch::bytes_in(part) + encodings.bytes_for(part)).sum();
            let for_encoding = executor.reserve(bytes, run)?;
            let outputs = batch::join(parts()).ok_or_else(|| {
                invalid!(
                    "the answers to these pictures differ in shape, so send each in a request of its own"
                )
            })?;
            Ok(Answer { outputs, for_encoding })
        })
        .await
    }

    fn count_cut_texts(&self, outputs: &[Tensor]) {
        let mut named = self.interface().outputs.iter().zip(outputs);
        let truncated =
            named.find(|(spec, _)| spec.name == names::TRUNCATED).map(|(_, tensor)| tensor.data());
        if let Some(Data::Bool(flags)) = truncated {
            self.metrics().truncated_texts().inc_by(flags.iter().filter(|&&is_cut| is_cut).count() as u64);
        }
    }
}

/// Does `work` on a thread that may block. If the caller leaves, its wait for memory ends.
pub(super) async fn waiting_for_memory<T: Send + 'static>(
    work: impl FnOnce(&Run) -> Result<T> + Send + 'static,
) -> Result<T> {
    let stop = StopOnDrop(Arc::default());
    let signal = stop.0.clone();
    compute(true, move || work(&Run::for_request(signal))).await
}
