//! Keeps the process within its memory limit, so that no request gets it killed.
//!
//! Nothing here predicts what a run will need. A run asks its [`Meter`] before each large allocation, and
//! the answer comes from what the kernel says is in use, plus what others were granted a moment ago.

mod blocks;
mod cgroup;
mod meter;
mod requests;
mod swap;

use std::sync::LazyLock;

pub use blocks::Block;
pub use meter::{Meter, Reservation, Shortage, reserve_for_load};
pub use requests::{RequestMemory, other_requests_hold_much};
pub use swap::{SwapGuard, is_swapping};

static LIMITS: LazyLock<Vec<cgroup::Limit>> = LazyLock::new(cgroup::limits);

/// The lowest of the process's memory limits, as it was at the start.
pub fn limit() -> Option<usize> {
    static LOWEST: LazyLock<Option<usize>> =
        LazyLock::new(|| LIMITS.iter().filter_map(cgroup::Limit::bytes).min());
    *LOWEST
}

/// The limit that `wanted` more bytes would pass, if any, even after freed memory has been given back.
fn limit_passed_by(wanted: usize) -> Option<usize> {
    let passed = || {
        LIMITS.iter().find_map(|limit| {
            let bytes = limit.bytes()?;
            (!limit.has_room(bytes, wanted.saturating_add(headroom(bytes)))?).then_some(bytes)
        })
    };
    passed()?;
    release_freed();
    passed()
}

/// What stays free for all that is not metered, such as small runs, sockets and the program's code.
fn headroom(limit: usize) -> usize {
    (limit / 16).min(256 << 20)
}

/// Gives the system back the memory that was freed but kept for reuse.
pub fn release_freed() {
    blocks::release_idle();
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` takes the allocator's own locks, and touches only free memory.
    unsafe {
        libc::malloc_trim(0);
    }
}
