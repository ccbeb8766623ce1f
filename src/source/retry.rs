//! When to try again inside one fetch. The server retries whole fetches at a slower pace.

use std::time::{Duration, Instant};

use super::error::{Result, SourceError};

/// After this many attempts or this long without a new byte, the fetch fails, so that status names
/// the cause within seconds. A download that advances starts the count again.
const MAX_ATTEMPTS: u32 = 4;
const MAX_RETRY_TIME: Duration = Duration::from_secs(10);

/// The pause after `failures` in a row. `jitter`, from 0 to 1, keeps a site's nodes out of step.
fn pause(failures: u32, failing_for: Duration, jitter: f64) -> Option<Duration> {
    (failures < MAX_ATTEMPTS && failing_for < MAX_RETRY_TIME)
        .then(|| Duration::from_millis(100 << failures).mul_f64(0.5 + jitter))
}

pub struct Backoff {
    failures: u32,
    since: Instant,
}

impl Backoff {
    pub fn new() -> Self {
        Self { failures: 0, since: Instant::now() }
    }

    /// Waits for the next attempt, or gives `error` back if there is to be none.
    pub async fn after(&mut self, error: SourceError) -> Result<()> {
        self.failures += 1;
        // A longer wait ends the fetch, so that status shows it. The client sends nothing until it is over.
        let wait = error.wait();
        let pause = pause(self.failures, self.since.elapsed() + wait, fastrand::f64());
        match pause.filter(|_| error.is_transient()) {
            Some(pause) => {
                tracing::debug!(%error, "trying again");
                tokio::time::sleep(wait + pause).await;
                Ok(())
            }
            None => Err(error),
        }
    }
}

pub async fn with_retries<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let mut backoff = Backoff::new();
    loop {
        match attempt().await {
            Ok(outcome) => return Ok(outcome),
            Err(error) => backoff.after(error).await?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_vary_and_end() {
        let millis =
            |failures, jitter| pause(failures, Duration::ZERO, jitter).map(|pause| pause.as_millis());
        assert_eq!(
            [1, 2, 3, 4].map(|failures| millis(failures, 0.5)),
            [Some(200), Some(400), Some(800), None]
        );
        assert!(millis(1, 0.0) < millis(1, 1.0));
        assert_eq!(pause(1, MAX_RETRY_TIME, 0.5), None);
    }
}
