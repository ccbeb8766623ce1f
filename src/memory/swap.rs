//! The time around a swap, in which two revisions share the process's memory.

use std::sync::atomic::{AtomicUsize, Ordering};

static SWAPS: AtomicUsize = AtomicUsize::new(0);

/// While this is held, freed memory goes straight back to the system.
///
/// glibc keeps what is freed at the top of each thread's heap, where `malloc_trim` does not reach and
/// the container's limit still counts it. That spares requests their page faults, but around a swap it
/// would keep the size of a model for each thread that ever held one.
pub struct SwapGuard(());

impl SwapGuard {
    pub fn begin() -> Self {
        SWAPS.fetch_add(1, Ordering::Relaxed);
        keep_freed_bytes(128 << 10);
        Self(())
    }
}

impl Drop for SwapGuard {
    fn drop(&mut self) {
        keep_freed_bytes(super::limit().map_or(usize::MAX, |limit| limit / 32).min(64 << 20));
        SWAPS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Whether a swap is under way, so that more memory may soon be free.
pub fn is_swapping() -> bool {
    SWAPS.load(Ordering::Relaxed) > 0
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn keep_freed_bytes(bytes: usize) {
    // SAFETY: these take the allocator's own locks, and touch only its settings and free memory.
    unsafe {
        // Setting either threshold stops glibc from raising this one by itself, so it is set to its maximum.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, bytes as libc::c_int);
        libc::malloc_trim(0);
    }
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn keep_freed_bytes(_: usize) {}
