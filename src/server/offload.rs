//! Keeps long parsing and printing off the threads that serve connections.

use tokio_util::task::AbortOnDropHandle;

use super::error::{ApiError, Result};

// Each of these is about 0.3 ms of work.
/// Bytes that are read one element at a time.
pub const HEAVY_PARSED_BYTES: usize = 64 << 10;
/// Elements that are written one at a time.
pub const HEAVY_PRINTED_ELEMENTS: usize = 8 << 10;
/// Bytes that are only copied.
pub const HEAVY_COPIED_BYTES: usize = 2 << 20;

/// Does `work` on the blocking pool if it is heavy, and otherwise here.
pub async fn compute<T: Send + 'static>(
    is_heavy: bool,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if !is_heavy {
        return work();
    }
    // Dropping the handle takes work whose caller has left out of the pool's queue.
    let task = AbortOnDropHandle::new(tokio::task::spawn_blocking(work));
    task.await.unwrap_or_else(|_| Err(ApiError::Engine(ApiError::INTERNAL_FAULT.to_owned())))
}
