//! Bounds a listener's connections, and chooses which give way to a new one when it is full.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::server::address::BACKLOG;
use crate::server::caller::{Caller, Wait};

/// How long a new connection waits behind a kernel backlog that is full of stalled ones. The kubelet's
/// probes allow 3 s, and the operator's 2 s.
const BACKLOG_TIME: Duration = Duration::from_secs(1);
/// Choosing looks at every connection, so it frees one in this many at a time.
const CLOSED_AT_A_TIME: u32 = 64;

pub struct Capacity {
    limit: u32,
    /// How far behind a caller must be before its connection may be closed.
    grace: Duration,
    free: Arc<Semaphore>,
    /// By address.
    callers: Mutex<HashMap<usize, Arc<Caller>>>,
}

/// One connection's part of the capacity, which it gives back when dropped.
pub struct Admission {
    pub caller: Arc<Caller>,
    capacity: Arc<Capacity>,
    _permit: OwnedSemaphorePermit,
}

impl Capacity {
    pub fn new(limit: u32) -> Arc<Self> {
        // At most `limit` connections give way in each grace period, so a small listener needs a short one.
        let grace = BACKLOG_TIME * limit / BACKLOG;
        Arc::new(Self {
            limit,
            grace,
            free: Arc::new(Semaphore::new(limit as usize)),
            callers: Mutex::default(),
        })
    }

    /// Waits until there is room for one more connection, and closes slow ones to make it.
    pub async fn admit(self: &Arc<Self>) -> Admission {
        let permit = loop {
            if self.free.available_permits() == 0 {
                self.close_slowest(Instant::now());
            }
            if let Ok(permit) = timeout(self.grace / 16, self.free.clone().acquire_owned()).await {
                break permit.expect("the semaphore is never closed");
            }
        };
        let caller = Caller::new(Instant::now());
        self.callers.lock().insert(Arc::as_ptr(&caller).addr(), caller.clone());
        Admission { caller, capacity: self.clone(), _permit: permit }
    }

    pub async fn all_closed(&self) {
        self.free.acquire_many(self.limit).await.ok();
    }

    fn close_slowest(&self, now: Instant) {
        let callers = self.callers.lock();
        let waits = callers.values().filter_map(|caller| Some((caller.wait()?, caller)));
        let count = self.limit.div_ceil(CLOSED_AT_A_TIME) as usize;
        let chosen: Vec<_> = slowest(waits, self.grace, count, now).cloned().collect();
        drop(callers);
        tracing::debug!(count = chosen.len(), "closing slow connections to make room");
        chosen.iter().for_each(|caller| caller.disconnect());
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.capacity.callers.lock().remove(&Arc::as_ptr(&self.caller).addr());
    }
}

/// Up to `count` of those who are further behind than `grace`.
fn slowest<T>(
    waits: impl Iterator<Item = (Wait, T)>,
    grace: Duration,
    count: usize,
    now: Instant,
) -> impl Iterator<Item = T> {
    let mut slow: Vec<_> = waits.filter(|(wait, _)| wait.since + grace <= now).collect();
    slow.sort_unstable_by_key(|(wait, _)| *wait);
    slow.into_iter().take(count).map(|(_, caller)| caller)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_who_never_finished_a_request_go_before_idle_ones_and_prompt_ones_stay() {
        let now = Instant::now() + Duration::from_secs(60);
        let waits =
            [("idle", true, 50), ("prompt", false, 0), ("stalled", false, 2), ("long stalled", false, 9)]
                .map(|(name, was_answered, seconds)| {
                    (Wait { was_answered, since: now - Duration::from_secs(seconds) }, name)
                });
        let chosen =
            |count| slowest(waits.into_iter(), Duration::from_secs(1), count, now).collect::<Vec<_>>();
        assert_eq!(chosen(1), ["long stalled"]);
        assert_eq!(chosen(4), ["long stalled", "stalled", "idle"]);
    }
}
