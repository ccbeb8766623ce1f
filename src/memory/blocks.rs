//! Large blocks of memory for runs. A freed block is kept, so that the next run pays no page faults.
//!
//! `malloc` would keep them too, but for each thread apart and out of reach when memory is short.

use std::collections::VecDeque;
use std::ptr::{self, NonNull};

use parking_lot::Mutex;

/// Every block's length is a multiple of this, which every common page size divides.
const GRANULE: usize = 64 << 10;

#[cfg(target_os = "linux")]
const RESIDENT: libc::c_int = libc::MAP_POPULATE;
#[cfg(not(target_os = "linux"))]
const RESIDENT: libc::c_int = 0;

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: VecDeque::new(), used_bytes: 0, peak_bytes: 0 });

struct Pool {
    /// Oldest first.
    idle: VecDeque<Block>,
    used_bytes: usize,
    peak_bytes: usize,
}

/// A mapping whose pages are all resident, so that the cgroup counts it from the start.
pub struct Block {
    start: NonNull<u8>,
    length: usize,
}

// SAFETY: a block is the only owner of its mapping, which belongs to no thread.
unsafe impl Send for Block {}

impl Block {
    /// Takes an idle block that holds `bytes` and is at most twice as large.
    pub fn reuse(bytes: usize) -> Option<Self> {
        let length = bytes.checked_next_multiple_of(GRANULE)?;
        let mut pool = POOL.lock();
        // The newest of equal blocks is the likeliest to be in the processor's cache.
        let fitting = pool.idle.iter().enumerate().rev().filter(|(_, block)| block.length >= length);
        let (index, best) = fitting.min_by_key(|(_, block)| block.length)?;
        // Unused room in a block is lost to the run, which matters where it is much of the limit.
        if best.length - length > length.min(super::limit().unwrap_or(usize::MAX) / 64) {
            return None;
        }
        let block = pool.idle.remove(index)?;
        pool.count_as_used(block.length);
        Some(block)
    }

    /// Takes new memory from the system.
    pub fn map(bytes: usize) -> Option<Self> {
        let length = bytes.checked_next_multiple_of(GRANULE)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | RESIDENT;
        // SAFETY: an anonymous mapping at an address of the kernel's choosing overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)?;
        POOL.lock().count_as_used(length);
        Some(Self { start, length })
    }

    /// The block's first byte, which begins a page.
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Keeps the block for a later run. Idle blocks take at most twice what runs have needed at once,
    /// and at most a third of the memory limit.
    pub fn recycle(self) {
        let mut pool = POOL.lock();
        pool.used_bytes -= self.length;
        pool.idle.push_back(self);
        let allowed = (2 * pool.peak_bytes).min(super::limit().unwrap_or(usize::MAX) / 3);
        let mut idle_bytes: usize = pool.idle.iter().map(|block| block.length).sum();
        while let Some(oldest) = pool.idle.pop_front_if(|_| idle_bytes > allowed) {
            idle_bytes -= oldest.length;
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: this is the whole of a mapping that nothing else owns.
        unsafe { libc::munmap(self.start().cast(), self.length) };
    }
}

impl Pool {
    fn count_as_used(&mut self, bytes: usize) {
        self.used_bytes += bytes;
        self.peak_bytes = self.peak_bytes.max(self.used_bytes);
    }
}

pub(super) fn release_idle() {
    let mut pool = POOL.lock();
    pool.idle.clear();
    pool.peak_bytes = pool.used_bytes;
}
