//! Frees models that no longer serve, and gives their memory back to the system.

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
}

/// While this is held, freed memory goes straight back to the system.
///
/// glibc keeps what is freed at the top of each thread's heap, where `malloc_trim` does not reach and
/// the container's limit still counts it. That spares requests their page faults, but around a swap it
/// would keep the size of a model for each thread that ever held one.
pub struct Thrift(());

impl Thrift {
    pub fn begin() -> Self {
        keep_freed_bytes(128 << 10);
        Self(())
    }
}

impl Drop for Thrift {
    fn drop(&mut self) {
        keep_freed_bytes(64 << 20);
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn keep_freed_bytes(bytes: libc::c_int) {
    // SAFETY: these take the allocator's own locks, and touch only its settings and free memory.
    unsafe {
        // Setting either threshold stops glibc from raising this one to here by itself.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, bytes);
        libc::malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn keep_freed_bytes(_: libc::c_int) {}
