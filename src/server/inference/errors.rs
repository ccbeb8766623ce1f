//! Counts and logs the requests that a model could not answer, and says what their callers are told.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::batch::bytes_in;
use crate::memory::{Shortage, is_swapping, other_requests_hold_much};
use crate::model::RunError;
use crate::server::error::ApiError;
use crate::server::metrics::ModelMetrics;
use crate::tensor::Tensor;

/// A model logs at most one error in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub struct Errors {
    model: String,
    metrics: Arc<ModelMetrics>,
    log_limit: Mutex<LogLimit>,
}

impl Errors {
    pub fn new(model: &str, metrics: Arc<ModelMetrics>) -> Self {
        Self { model: model.to_owned(), metrics, log_limit: Mutex::default() }
    }

    /// `inputs` are those of the request that failed.
    pub fn run_failed(&self, error: RunError, inputs: &[Tensor]) -> ApiError {
        let (counter, answer) = match error {
            RunError::Input(message) => return ApiError::Invalid(message),
            // Any other reason to stop a run leaves nobody waiting for this answer.
            RunError::Stopped => {
                return ApiError::Unavailable("the model was replaced during the run; try again");
            }
            RunError::OutOfMemory(Shortage::Contended) => return ApiError::OVERLOADED,
            RunError::OutOfMemory(_) if is_swapping() => {
                return ApiError::Unavailable("memory is short while models are swapped; try again shortly");
            }
            // A 413 tells the caller not to try again, which would be wrong if the memory is soon free.
            RunError::OutOfMemory(Shortage::OverLimit { limit })
                if other_requests_hold_much(bytes_in(inputs), limit) =>
            {
                return ApiError::OVERLOADED;
            }
            RunError::OutOfMemory(Shortage::OverLimit { limit }) => {
                (&self.metrics.over_memory_limit, ApiError::OverMemoryLimit(limit))
            }
            // The same inputs would fail on any replica, and a 4xx tells clients and proxies not to retry.
            RunError::Rejected(_) => (&self.metrics.rejections, ApiError::Invalid(error.to_string())),
            RunError::Engine(message) => (&self.metrics.failures, ApiError::Engine(message)),
        };
        counter.inc();
        self.logged(answer)
    }

    /// The request never ran, so its caller may safely try another replica.
    pub fn timed_out_in_queue(&self) -> ApiError {
        self.metrics.queue_timeouts.inc();
        ApiError::Unavailable("the request's timeout passed while it was queued")
    }

    pub fn timed_out_in_run(&self, timeout: Duration) -> ApiError {
        self.metrics.run_timeouts.inc();
        self.logged(ApiError::TimedOut(timeout))
    }

    fn logged(&self, error: ApiError) -> ApiError {
        let admitted = self.log_limit.lock().admit(Instant::now());
        if let Some(not_logged) = admitted {
            // An engine may quote a caller's strings, which can be of any length.
            let text = error.to_string();
            let error = &text[..text.floor_char_boundary(1000)];
            tracing::warn!(model = self.model, error, not_logged, "the model could not answer a request");
        }
        error
    }
}

#[derive(Default)]
struct LogLimit {
    last_line: Option<Instant>,
    not_logged: u64,
}

impl LogLimit {
    /// If a line may be written now, returns how many were left out since the last.
    fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.last_line.is_some_and(|then| now - then < LOG_INTERVAL) {
            self.not_logged += 1;
            return None;
        }
        self.last_line = Some(now);
        Some(std::mem::take(&mut self.not_logged))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_says_how_many_errors_were_left_out_before_it() {
        let (mut limit, start) = (LogLimit::default(), Instant::now());
        let lines = [0, 1, 9, 10, 11, 60].map(|seconds| limit.admit(start + Duration::from_secs(seconds)));
        assert_eq!(lines, [Some(0), None, None, Some(2), None, Some(1)]);
    }
}
