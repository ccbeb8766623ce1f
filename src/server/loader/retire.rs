//! Frees models that no longer serve.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::model::Model;

/// How long the loader waits for a retired model's requests, and how long any one of its runs may last.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// Waits for the requests that still use these models, then frees them here and not on a thread that
/// serves. A model that is still in use after the grace period is freed by its last request.
pub async fn retire(models: Vec<Arc<Model>>) {
    let deadline = Instant::now() + GRACE_PERIOD;
    for model in models {
        while Arc::strong_count(&model) > 1 && Instant::now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
        if Arc::strong_count(&model) > 1 {
            tokio::spawn(stop_long_runs(Arc::downgrade(&model), GRACE_PERIOD));
        }
    }
}

/// Short runs are left alone, so that a request that was still queued or arriving gets its answer.
pub async fn stop_long_runs(model: Weak<Model>, limit: Duration) {
    while model.upgrade().map(|model| model.stop_runs_older_than(limit)).is_some() {
        sleep(Duration::from_secs(1)).await;
    }
}
