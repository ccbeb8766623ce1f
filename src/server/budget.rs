//! Bounds the memory that requests hold together.
//!
//! A request holds memory while it arrives, while it runs, and while its answer is read. In the first
//! and the last of these the caller sets the pace. When a budget is full, it takes memory back from the
//! callers who are furthest behind, and refuses a request only if that would not make room.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::sync::Notify;

use super::caller::{Caller, Pace, UnreadAnswer};
use super::error::{ApiError, Result};
use crate::memory::{RequestMemory, Shortage};

/// Requests may together hold this many times the limit for one.
const LARGEST_REQUESTS_HELD: usize = 2;
/// An answer up to this size goes straight into the socket's buffer, and is not counted.
const SMALL_ANSWER_BYTES: usize = 16 << 10;
/// How far behind an upload may be and still keep memory that another request needs.
const UPLOAD_GRACE: Duration = Duration::from_secs(1);
/// The same for an answer. It is longer because the kernel reports a reader's progress in large steps.
const ANSWER_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Budget(Arc<Pool>);

struct Pool {
    max_request_bytes: usize,
    held: AtomicUsize,
    /// Counts the requests that cannot fit under the memory limit, if the budget is one model's.
    over_memory_limit: Option<IntCounter>,
    /// By address. A small request that arrives in one piece never comes here.
    transfers: Mutex<BTreeMap<usize, Arc<Transfer>>>,
}

/// One request's part of a budget, which it gives back when dropped.
pub struct Share {
    pool: Arc<Pool>,
    bytes: usize,
    transfer: Option<Arc<Transfer>>,
    /// The same bytes, counted against the process's memory limit.
    pub memory: RequestMemory,
}

/// What the budget knows of a share while that waits for its caller.
struct Transfer {
    bytes: AtomicUsize,
    is_evicted: AtomicBool,
    direction: Direction,
}

enum Direction {
    Upload(Arc<UploadWatch>),
    Answer(UnreadAnswer),
}

/// Through this an upload reports its progress, and learns that it must give way.
pub struct UploadWatch {
    pace: Mutex<Pace>,
    eviction: Notify,
}

impl UploadWatch {
    pub fn received(&self, bytes: usize) {
        self.pace.lock().moved(bytes, Instant::now());
    }

    pub async fn evicted(&self) {
        self.eviction.notified().await;
    }
}

impl Budget {
    pub fn new(max_request_bytes: usize) -> Self {
        Self::counting(max_request_bytes, None)
    }

    pub fn counting(max_request_bytes: usize, over_memory_limit: Option<IntCounter>) -> Self {
        let (held, transfers) = Default::default();
        Self(Arc::new(Pool { max_request_bytes, held, over_memory_limit, transfers }))
    }

    pub fn share(&self) -> Share {
        Share { pool: self.0.clone(), bytes: 0, transfer: None, memory: RequestMemory::default() }
    }
}

impl Pool {
    /// Evicts slow transfers that hold `excess` bytes, or none if they hold less. An upload that is
    /// `asking` for the room evicts only those that are further behind than itself.
    ///
    /// The bytes count as free at once, though their tasks drop them a moment later.
    fn make_room(&self, mut excess: usize, asking: Option<&Transfer>, now: Instant) -> bool {
        let own = asking.map_or(now, Transfer::behind_since);
        let transfers = self.transfers.lock();
        let mut slow = Vec::new();
        for transfer in transfers.values() {
            let (bytes, since) = (transfer.bytes.load(Relaxed), transfer.behind_since());
            if transfer.is_evicted.load(Relaxed) {
                excess = excess.saturating_sub(bytes);
            } else if bytes > 0 && since < own && since + transfer.grace() <= now {
                slow.push((since, bytes, transfer));
            }
        }
        if slow.iter().map(|(_, bytes, _)| bytes).sum::<usize>() < excess {
            return false;
        }
        slow.sort_by_key(|(since, ..)| *since);
        for (_, bytes, transfer) in slow {
            if excess == 0 {
                break;
            }
            transfer.evict();
            excess = excess.saturating_sub(bytes);
        }
        true
    }
}

impl Transfer {
    fn behind_since(&self) -> Instant {
        match &self.direction {
            Direction::Upload(watch) => watch.pace.lock().behind_since,
            Direction::Answer(answer) => answer.behind_since(),
        }
    }

    fn grace(&self) -> Duration {
        match self.direction {
            Direction::Upload(_) => UPLOAD_GRACE,
            Direction::Answer(_) => ANSWER_GRACE,
        }
    }

    fn evict(&self) {
        self.is_evicted.store(true, Relaxed);
        match &self.direction {
            Direction::Upload(watch) => watch.eviction.notify_one(),
            // The HTTP library owns the answer by now, and drops it only with the connection.
            Direction::Answer(answer) => answer.caller().disconnect(),
        }
    }
}

impl Share {
    /// Refuses a request by the size that it claims, which takes nothing from the budget.
    pub fn admit(&self, bytes: usize) -> Result<()> {
        let limit = self.pool.max_request_bytes;
        if bytes > limit { Err(ApiError::TooLarge(limit)) } else { Ok(()) }
    }

    /// Sets how many bytes the request holds from now on.
    pub fn hold(&mut self, bytes: usize) -> Result<()> {
        self.admit(bytes)?;
        let before = self.bytes;
        let limit = self.pool.max_request_bytes.saturating_mul(LARGEST_REQUESTS_HELD);
        let excess = self.count(bytes).saturating_sub(limit);
        let room = self.memory.check_growth(before);
        if let Err(Shortage::OverLimit { limit }) = room {
            self.count(before);
            self.pool.over_memory_limit.iter().for_each(IntCounter::inc);
            return Err(ApiError::OverMemoryLimit(limit));
        }
        if room.is_err()
            || (bytes > before
                && excess > 0
                && !self.pool.make_room(excess, self.transfer.as_deref(), Instant::now()))
        {
            self.count(before);
            return Err(ApiError::OVERLOADED);
        }
        Ok(())
    }

    /// Lets the budget evict this request for being slow, until [`Self::end_transfer`].
    pub fn begin_upload(&mut self, now: Instant) -> Arc<UploadWatch> {
        let watch = Arc::new(UploadWatch { pace: Mutex::new(Pace::starting(now)), eviction: Notify::new() });
        self.begin_transfer(Direction::Upload(watch.clone()));
        watch
    }

    /// Counts a large answer until `caller` has read it. No one answer fills the budget.
    pub fn hold_until_read(mut self, answer: Bytes, caller: &Arc<Caller>) -> Bytes {
        if answer.len() <= SMALL_ANSWER_BYTES {
            return answer;
        }
        self.count(answer.len().min(self.pool.max_request_bytes));
        self.begin_transfer(Direction::Answer(caller.unread_answer(Instant::now())));
        Bytes::from_owner(CountedAnswer { answer, _share: self })
    }

    fn begin_transfer(&mut self, direction: Direction) {
        self.end_transfer();
        let transfer = Arc::new(Transfer { bytes: self.bytes.into(), is_evicted: false.into(), direction });
        self.pool.transfers.lock().insert(Arc::as_ptr(&transfer).addr(), transfer.clone());
        self.transfer = Some(transfer);
    }

    pub fn end_transfer(&mut self) {
        if let Some(transfer) = self.transfer.take() {
            self.pool.transfers.lock().remove(&Arc::as_ptr(&transfer).addr());
        }
    }

    /// Returns what all shares now hold.
    fn count(&mut self, bytes: usize) -> usize {
        if let Some(transfer) = &self.transfer {
            transfer.bytes.store(bytes, Relaxed);
        }
        self.memory.set(bytes);
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        self.pool.held.fetch_add(change, Relaxed).wrapping_add(change)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.pool.held.fetch_sub(self.bytes, Relaxed);
        self.end_transfer();
    }
}

struct CountedAnswer {
    answer: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for CountedAnswer {
    fn as_ref(&self) -> &[u8] {
        &self.answer
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_full_budget_refuses_growth_until_a_share_is_given_back() {
        let budget = Budget::new(100);
        let [mut first, mut second, mut third] = [(); 3].map(|()| budget.share());
        assert_eq!(first.hold(101), Err(ApiError::TooLarge(100)));
        assert_eq!((first.hold(100), second.hold(100)), (Ok(()), Ok(())));
        assert_eq!(third.hold(5), Err(ApiError::OVERLOADED));
        assert_eq!(second.hold(99), Ok(()));
        drop(first);
        assert_eq!(third.hold(100), Ok(()));
    }

    /// Which uploads of 50 bytes, each so many seconds behind, give way for `excess`. Nothing if it is refused.
    fn evicted(seconds_behind: &[u64], excess: usize, asking: Option<usize>) -> Option<Vec<usize>> {
        let (budget, now) = (Budget::new(1000), Instant::now() + Duration::from_secs(60));
        let upload = |&seconds: &u64| {
            let mut share = budget.share();
            let watch = share.begin_upload(now - Duration::from_secs(seconds));
            share.hold(50).unwrap();
            (share, watch)
        };
        let uploads: Vec<_> = seconds_behind.iter().map(upload).collect();
        let asking = asking.and_then(|index| uploads[index].0.transfer.as_deref());
        let has_room = budget.0.make_room(excess, asking, now);
        assert_eq!(budget.0.make_room(excess, asking, now), has_room, "asking twice evicts no more");
        let told = |index: &usize| uploads[*index].1.evicted().now_or_never().is_some();
        let evicted: Vec<_> = (0..uploads.len()).filter(told).collect();
        assert_eq!(evicted.is_empty(), !has_room);
        has_room.then_some(evicted)
    }

    #[test]
    fn the_slowest_uploads_give_way_and_no_more_than_are_needed() {
        assert_eq!(evicted(&[2, 9, 0, 5], 1, None), Some(vec![1]));
        assert_eq!(evicted(&[2, 9, 0, 5], 51, None), Some(vec![1, 3]));
        assert_eq!(evicted(&[2, 9, 0, 5], 151, None), None);
    }

    #[test]
    fn a_slow_upload_evicts_only_a_slower_one() {
        assert_eq!(evicted(&[2, 9], 1, Some(0)), Some(vec![1]));
        assert_eq!(evicted(&[2, 9], 1, Some(1)), None);
    }
}
