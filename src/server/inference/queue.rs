//! How long a model's queue may grow, and which jobs leave it together.

use std::collections::VecDeque;
use std::time::Duration;

use super::costs::SAMPLES_TO_TRUST;

/// However slow a model is, a few callers may wait for it.
const LEAST_CAPACITY: usize = 8;
/// How far down the queue a batch looks for its members.
const LOOK_AHEAD: usize = 64;
/// After this many jobs in a row have arrived alone, only one in this many waits for others.
const LONE_JOBS: u32 = 16;

/// The average time for one job, which tells how many can be done within a given wait.
#[derive(Default)]
pub struct JobTime {
    average: Duration,
    samples: u32,
}

impl JobTime {
    /// Returns true once: when there are first enough samples to trust the average.
    pub fn record(&mut self, time: Duration) -> bool {
        self.average = match self.samples {
            0 => time,
            1..SAMPLES_TO_TRUST => self.average.min(time),
            _ => (self.average * 7 + time) / 8,
        };
        self.samples = self.samples.saturating_add(1);
        self.samples == SAMPLES_TO_TRUST
    }

    pub fn capacity(&self, workers: usize, max_wait: Duration, max_length: usize) -> usize {
        if self.samples < SAMPLES_TO_TRUST {
            return max_length;
        }
        let done_in_time = (max_wait.div_duration_f64(self.average) * workers as f64) as usize;
        done_in_time.max(LEAST_CAPACITY).min(max_length)
    }
}

/// Quick jobs. They wait here only until the other requests that arrived with them have been parsed.
pub struct QuickJobs<T> {
    pub jobs: VecDeque<T>,
    /// How many jobs in a row arrived alone.
    lone_jobs: u32,
}

impl<T> Default for QuickJobs<T> {
    fn default() -> Self {
        Self { jobs: VecDeque::new(), lone_jobs: 0 }
    }
}

impl<T> QuickJobs<T> {
    /// Returns whether the caller should yield, so that other requests can join the batch. Yielding can wake
    /// another thread, so it is seldom done while jobs keep arriving alone.
    pub fn push(&mut self, job: T) -> bool {
        self.lone_jobs = if self.jobs.is_empty() { self.lone_jobs.wrapping_add(1) } else { 0 };
        self.jobs.push_back(job);
        self.lone_jobs < LONE_JOBS || self.lone_jobs.is_multiple_of(LONE_JOBS)
    }
}

/// Removes the first item and others like it. `how_many` is told how many were found, and chooses the total.
pub fn take_like_first<T>(
    queue: &mut VecDeque<T>,
    is_like: impl Fn(&T, &T) -> bool,
    how_many: impl FnOnce(&T, usize) -> usize,
) -> Vec<T> {
    let Some(first) = queue.pop_front() else { return Vec::new() };
    let found = 1 + queue.iter().take(LOOK_AHEAD).filter(|item| is_like(&first, item)).count();
    let count = how_many(&first, found).min(found);
    let mut taken = Vec::with_capacity(count);
    taken.push(first);
    let mut index = 0;
    while taken.len() < count {
        if is_like(&taken[0], &queue[index]) {
            taken.extend(queue.remove(index));
        } else {
            index += 1;
        }
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capacity_after(millis: &[u64]) -> usize {
        let mut job_time = JobTime::default();
        for &time in millis {
            job_time.record(Duration::from_millis(time));
        }
        job_time.capacity(2, Duration::from_secs(1), 500)
    }

    #[test]
    fn the_queue_holds_what_can_be_done_within_the_wait() {
        assert_eq!(capacity_after(&[125, 125, 125]), 16);
        assert_eq!(capacity_after(&[9000, 9000, 9000]), LEAST_CAPACITY);
        assert_eq!(capacity_after(&[0, 0, 0]), 500);
    }

    #[test]
    fn a_slow_first_run_does_not_shorten_the_queue() {
        assert_eq!(capacity_after(&[9000]), 500);
        assert_eq!(capacity_after(&[9000, 1, 1]), 500);
    }

    #[test]
    fn a_lone_caller_seldom_gives_way_until_another_shows_up() {
        let mut quick_jobs = QuickJobs::default();
        let mut alone = || {
            quick_jobs.jobs.clear();
            quick_jobs.push(())
        };
        assert_eq!((0..10 * LONE_JOBS).filter(|_| alone()).count() as u32, LONE_JOBS - 1 + 10);
        assert!(quick_jobs.push(()) && quick_jobs.push(()));
    }

    #[test]
    fn unlike_jobs_keep_their_order() {
        let mut queue = VecDeque::from([1, 2, 3, 4, 5, 7]);
        assert_eq!(take_like_first(&mut queue, |a, b| a % 2 == b % 2, |_, _| 3), [1, 3, 5]);
        assert_eq!(queue, [2, 4, 7]);
    }
}
