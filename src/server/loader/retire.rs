//! Frees models that no longer serve.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::model::Model;

/// After this the loader moves on, and a model is freed by the last request that uses it.
const PATIENCE: Duration = Duration::from_secs(30);

/// Waits for the requests that still use these models, then frees them here and not on a thread that
/// serves.
pub async fn retire(models: Vec<Arc<Model>>) {
    let deadline = Instant::now() + PATIENCE;
    for model in models {
        while Arc::strong_count(&model) > 1 && Instant::now() < deadline {
            sleep(Duration::from_millis(5)).await;
        }
    }
    return_memory();
}

/// glibc keeps freed memory for itself, where it still counts against the container's limit.
pub fn return_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
