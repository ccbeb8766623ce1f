//! How long a model's runs took, which decides where the next one runs and whether it joins a batch.

use std::collections::HashMap;
use std::time::Duration;

/// A request this cheap runs on the thread that read it, as handing it over would cost as much.
const QUICK_REQUEST: Duration = Duration::from_micros(100);
/// The longest that a batch of such requests may keep that thread from its connections.
const QUICK_BATCH: Duration = Duration::from_millis(1);
/// Above this, the engine's fixed cost for a call is too small a share for a batch to save anything.
const BATCHABLE_REQUEST: Duration = Duration::from_millis(2);
const MAX_BATCH: usize = 16;
/// The first runs of a shape also pay for planning and allocation.
pub const SAMPLES_TO_TRUST: u32 = 3;
/// A batch size that did not pay is tried again after 2, 4, 8 and so on batches were skipped, up to this
/// many. Its first runs were on a worker, whose metering costs more than a small model's whole run, and any
/// run may have been interrupted.
const MOST_SKIPPED: u32 = 256;
const MAX_ENTRIES: usize = 1024;

/// A hash of the shapes of a request's inputs.
pub type Shapes = u64;

#[derive(Default)]
pub struct Costs(HashMap<(Shapes, usize), Cost>);

struct Cost {
    time: Duration,
    samples: u32,
    /// How many batches of this size could have been made since one last paid.
    skipped: u32,
}

impl Cost {
    fn trusted_time(&self) -> Option<Duration> {
        (self.samples >= SAMPLES_TO_TRUST).then_some(self.time)
    }

    /// Whether to run a batch of this size, whose requests would take `singly` if run one by one.
    fn is_worth_running(&mut self, singly: Duration) -> bool {
        if self.trusted_time().is_none_or(|together| together < singly) {
            self.skipped = 0;
            return true;
        }
        self.skipped = self.skipped.wrapping_add(1);
        self.skipped > 1 && (self.skipped.is_power_of_two() || self.skipped.is_multiple_of(MOST_SKIPPED))
    }
}

impl Costs {
    /// Notes what `count` requests of these shapes took as one run. Noise only ever adds time, so the
    /// estimate falls at once and rises slowly.
    pub fn record(&mut self, shapes: Shapes, count: usize, time: Duration) {
        if self.0.len() >= MAX_ENTRIES {
            self.0.clear();
        }
        let cost = self.0.entry((shapes, count)).or_insert(Cost { time, samples: 0, skipped: 0 });
        cost.time = time.min(cost.time + cost.time / 8);
        cost.samples = cost.samples.saturating_add(1);
    }

    /// Notes the best of several runs of one request, which can be trusted at once.
    pub fn record_best(&mut self, shapes: Shapes, time: Duration) {
        (0..SAMPLES_TO_TRUST).for_each(|_| self.record(shapes, 1, time));
    }

    fn known(&self, shapes: Shapes, count: usize) -> Option<Duration> {
        self.0.get(&(shapes, count))?.trusted_time()
    }

    pub fn is_quick(&self, shapes: Shapes, count: usize) -> bool {
        let limit = if count == 1 { QUICK_REQUEST } else { QUICK_BATCH };
        self.known(shapes, count).is_some_and(|time| time <= limit)
    }

    /// How many of `waiting` like requests to run as one. A size is tried until it is known, and
    /// kept only if it beats running them singly.
    pub fn batch_size(&mut self, shapes: Shapes, waiting: usize) -> usize {
        let count = waiting.min(MAX_BATCH);
        let single = self.known(shapes, 1).filter(|&single| count > 1 && single <= BATCHABLE_REQUEST);
        let Some(single) = single else { return 1 };
        let batch = self.0.get_mut(&(shapes, count));
        if batch.is_none_or(|batch| batch.is_worth_running(single * count as u32)) { count } else { 1 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn measured(runs: &[(usize, u64)]) -> Costs {
        let mut costs = Costs::default();
        for &(count, micros) in runs {
            (0..SAMPLES_TO_TRUST).for_each(|_| costs.record(7, count, Duration::from_micros(micros)));
        }
        costs
    }

    #[test]
    fn only_a_measured_shape_is_quick() {
        assert!(measured(&[(1, 5)]).is_quick(7, 1));
        assert!(!measured(&[(1, 5)]).is_quick(8, 1));
        assert!(!measured(&[(1, 5)]).is_quick(7, 2));
        assert!(!measured(&[(1, 500)]).is_quick(7, 1));
    }

    #[test]
    fn a_shape_that_replay_has_timed_is_quick_from_its_first_request() {
        let mut costs = Costs::default();
        costs.record_best(7, Duration::from_micros(5));
        costs.record_best(8, Duration::from_micros(500));
        assert!(costs.is_quick(7, 1) && !costs.is_quick(8, 1));
    }

    #[test]
    fn one_interrupted_run_changes_nothing_but_a_lasting_slowdown_does() {
        let mut costs = measured(&[(1, 5)]);
        costs.record(7, 1, Duration::from_millis(80));
        assert!(costs.is_quick(7, 1));
        (0..30).for_each(|_| costs.record(7, 1, Duration::from_millis(80)));
        assert!(!costs.is_quick(7, 1));
    }

    #[test]
    fn batches_are_tried_and_kept_only_where_they_are_faster() {
        assert_eq!(measured(&[]).batch_size(7, 4), 1);
        assert_eq!(measured(&[(1, 10)]).batch_size(7, 4), 4);
        assert_eq!(measured(&[(1, 10)]).batch_size(7, 400), MAX_BATCH);
        assert_eq!(measured(&[(1, 10), (4, 15)]).batch_size(7, 4), 4);
        assert_eq!(measured(&[(1, 10), (4, 45)]).batch_size(7, 4), 1);
        assert_eq!(measured(&[(1, 10_000)]).batch_size(7, 4), 1);
    }

    #[test]
    fn a_batch_whose_first_runs_were_slow_gets_another_chance() {
        let mut costs = measured(&[(1, 10), (4, 90)]);
        let tries = (0..1024).filter(|_| costs.batch_size(7, 4) == 4).count();
        assert!((8..=16).contains(&tries), "{tries}");
        costs.record(7, 4, Duration::from_micros(15));
        assert_eq!(costs.batch_size(7, 4), 4);
    }
}
