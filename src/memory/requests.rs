//! The memory that large requests hold, for all models together, from their arrival to their answer.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::meter::{CHECK_EVERY, granted_bytes};
use super::{headroom, limit_passed_by};

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Whether a request that holds `before` bytes may grow to `after`, with room to be copied into tensors.
/// It looks at the cgroup only now and then, and never for a small request.
pub fn request_may_grow(before: usize, after: usize) -> bool {
    after < *CHECK_EVERY
        || after / *CHECK_EVERY <= before / *CHECK_EVERY
        || limit_passed_by(after.saturating_add(granted_bytes())).is_none()
}

/// Notes that a request now holds `after` bytes and no longer `before`.
pub fn count_request(before: usize, after: usize) {
    let change = counted(after).wrapping_sub(counted(before));
    if change != 0 {
        HELD_BYTES.fetch_add(change, Ordering::Relaxed);
    }
}

/// Whether the requests other than one of `own_bytes` hold a good part of `limit`.
pub fn other_requests_hold_much(own_bytes: usize, limit: usize) -> bool {
    HELD_BYTES.load(Ordering::Relaxed).saturating_sub(counted(own_bytes)) >= headroom(limit) / 2
}

/// Small requests are left out, so that they do not all write to one counter.
fn counted(bytes: usize) -> usize {
    if bytes < *CHECK_EVERY { 0 } else { bytes }
}
