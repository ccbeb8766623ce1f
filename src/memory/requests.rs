//! The memory that large requests hold, for all models together, from their arrival to their answer.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::meter::{CHECK_EVERY, Shortage, granted_bytes, has_large_runs_or_loads};
use super::{headroom, is_swapping, limit_passed_by};

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);
/// The part of that which has not yet been read into tensors.
static ARRIVING_BYTES: AtomicUsize = AtomicUsize::new(0);

/// What one request holds. A small request counts as nothing, and so touches no shared counter.
#[derive(Default)]
pub struct RequestMemory {
    bytes: usize,
    is_parsed: bool,
}

impl RequestMemory {
    pub fn set(&mut self, bytes: usize) {
        let bytes = counted(bytes);
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        if change != 0 {
            HELD_BYTES.fetch_add(change, Ordering::SeqCst);
            if !self.is_parsed {
                ARRIVING_BYTES.fetch_add(change, Ordering::SeqCst);
            }
        }
    }

    /// Checks that there is room for the request, now that it has grown from `before` bytes. It looks at the
    /// cgroup only now and then.
    pub fn check_growth(&self, before: usize) -> Result<(), Shortage> {
        if self.is_parsed || self.bytes == 0 || self.bytes / *CHECK_EVERY <= before / *CHECK_EVERY {
            return Ok(());
        }
        // Asked before and after the cgroup is read, since other work may end or begin meanwhile.
        let is_alone = || held_by_requests() == self.bytes && !has_large_runs_or_loads() && !is_swapping();
        let was_alone = is_alone();
        match limit_passed_by(granted_bytes() + needed_by_arrivals()) {
            None => Ok(()),
            Some(limit) if was_alone && is_alone() => Err(Shortage::OverLimit { limit }),
            Some(_) => Err(Shortage::Contended),
        }
    }

    /// Says that the request is now tensors, which the kernel counts.
    pub fn mark_parsed(&mut self) {
        if !std::mem::replace(&mut self.is_parsed, true) && self.bytes > 0 {
            ARRIVING_BYTES.fetch_sub(self.bytes, Ordering::SeqCst);
        }
    }
}

impl Drop for RequestMemory {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// An arriving request's buffer may not have been written to yet, and its tensors are a second copy.
pub(super) fn needed_by_arrivals() -> usize {
    2 * ARRIVING_BYTES.load(Ordering::SeqCst)
}

pub(super) fn held_by_requests() -> usize {
    HELD_BYTES.load(Ordering::SeqCst)
}

/// Whether the requests other than one of `own_bytes` hold a good part of `limit`.
pub fn other_requests_hold_much(own_bytes: usize, limit: usize) -> bool {
    held_by_requests().saturating_sub(counted(own_bytes)) >= headroom(limit) / 2
}

fn counted(bytes: usize) -> usize {
    if bytes < *CHECK_EVERY { 0 } else { bytes }
}
