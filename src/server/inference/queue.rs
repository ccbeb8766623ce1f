//! How long a model's queue may grow, and which jobs leave it together.

use std::collections::VecDeque;
use std::time::Duration;

use super::costs::SAMPLES_TO_TRUST;

/// However slow a model is, a few callers may wait for it.
const LEAST_CAPACITY: usize = 8;
/// How far down the queue a batch looks for its members.
const LOOK_AHEAD: usize = 64;
const LONELY_JOBS: u32 = 16;

/// The usual time for one job, from which follows how many can be done within a given wait.
#[derive(Default)]
pub struct Pace {
    usual: Duration,
    samples: u32,
}

impl Pace {
    /// Returns true for the sample that makes the pace known.
    pub fn record(&mut self, time: Duration) -> bool {
        self.usual = match self.samples {
            0 => time,
            1..SAMPLES_TO_TRUST => self.usual.min(time),
            _ => (self.usual * 7 + time) / 8,
        };
        self.samples = self.samples.saturating_add(1);
        self.samples == SAMPLES_TO_TRUST
    }

    pub fn capacity(&self, workers: usize, max_wait: Duration, max_length: usize) -> usize {
        if self.samples < SAMPLES_TO_TRUST {
            return max_length;
        }
        let done_in_time = (max_wait.div_duration_f64(self.usual) * workers as f64) as usize;
        done_in_time.max(LEAST_CAPACITY).min(max_length)
    }
}

/// Quick jobs, which stay here only while the other requests that were read with them are parsed.
pub struct Gathering<T> {
    pub jobs: VecDeque<T>,
    /// How many jobs in a row found nobody here.
    lonely: u32,
}

impl<T> Default for Gathering<T> {
    fn default() -> Self {
        Self { jobs: VecDeque::new(), lonely: 0 }
    }
}

impl<T> Gathering<T> {
    /// Returns whether the caller should let others join. That can wake another thread, so once it has
    /// kept finding nobody it is only tried now and then.
    pub fn push(&mut self, job: T) -> bool {
        self.lonely = if self.jobs.is_empty() { self.lonely.wrapping_add(1) } else { 0 };
        self.jobs.push_back(job);
        self.lonely < LONELY_JOBS || self.lonely.is_multiple_of(LONELY_JOBS)
    }
}

/// Removes the first item and, of those like it, as many more as make `how_many(first, found)`.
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
        let mut pace = Pace::default();
        for &time in millis {
            pace.record(Duration::from_millis(time));
        }
        pace.capacity(2, Duration::from_secs(1), 500)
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
        let mut gathering = Gathering::default();
        let mut alone = || {
            gathering.jobs.clear();
            gathering.push(())
        };
        assert_eq!((0..10 * LONELY_JOBS).filter(|_| alone()).count() as u32, LONELY_JOBS - 1 + 10);
        assert!(gathering.push(()) && gathering.push(()));
    }

    #[test]
    fn unlike_jobs_keep_their_order() {
        let mut queue = VecDeque::from([1, 2, 3, 4, 5, 7]);
        assert_eq!(take_like_first(&mut queue, |a, b| a % 2 == b % 2, |_, _| 3), [1, 3, 5]);
        assert_eq!(queue, [2, 4, 7]);
    }
}
