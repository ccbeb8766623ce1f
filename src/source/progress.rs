//! How far a fetch has come.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

/// A byte count that a fetch raises and any clone can read.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    fetched: AtomicU64,
    expected: AtomicU64,
}

impl Progress {
    pub fn fetched(&self) -> u64 {
        self.0.fetched.load(Relaxed)
    }

    /// The size of what is known to be needed so far. It grows when a model names further files.
    pub fn total(&self) -> Option<u64> {
        Some(self.0.expected.load(Relaxed)).filter(|&total| total > 0 && total >= self.fetched())
    }

    pub(super) fn reach(&self, fetched: u64) {
        self.0.fetched.store(fetched, Relaxed);
    }

    pub(super) fn expect(&self, total: u64) {
        self.0.expected.fetch_max(total, Relaxed);
    }

    pub(super) fn reset(&self) {
        self.reach(0);
        self.0.expected.store(0, Relaxed);
    }
}

/// Runs `work`, and draws `progress` while bytes are arriving, if standard error is a terminal.
pub async fn with_bar<T>(progress: &Progress, work: impl Future<Output = T>) -> T {
    const TEMPLATE: &str = "fetching {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
    let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
    let bar = ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    if bar.is_hidden() {
        return work.await;
    }
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(100), &mut work).await {
            return outcome;
        }
        let fetched = progress.fetched();
        match progress.total() {
            Some(total) if fetched == total => bar.finish_and_clear(),
            _ if fetched == 0 => {}
            total => {
                if bar.is_finished() {
                    bar.reset();
                }
                bar.set_length(total.unwrap_or(fetched));
                bar.set_position(fetched);
            }
        }
    }
}
