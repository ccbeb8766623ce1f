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
/// A batch size that did not pay is tried again, at first soon and in the end once in this many chances.
/// Its first runs were on a worker, whose metering costs more than a small model's whole run, and any run
/// may have been interrupted.
const CHANCES_PER_RETRY: u32 = 256;
const MAX_ENTRIES: usize = 1024;

/// A hash of the shapes of a request's inputs.
pub type Shapes = u64;

#[derive(Default)]
pub struct Costs(HashMap<(Shapes, usize), Cost>);

struct Cost {
    time: Duration,
    samples: u32,
    /// How often this batch size could have been used since it last paid.
    chances: u32,
}

impl Costs {
    /// Notes what `count` requests of these shapes took as one run. Noise only ever adds time, so the
    /// estimate falls at once and rises slowly.
    pub fn record(&mut self, shapes: Shapes, count: usize, time: Duration) {
        if self.0.len() >= MAX_ENTRIES {
            self.0.clear();
        }
        let cost = self.0.entry((shapes, count)).or_insert(Cost { time, samples: 0, chances: 0 });
        cost.time = time.min(cost.time + cost.time / 8);
        cost.samples = cost.samples.saturating_add(1);
    }

    fn known(&self, shapes: Shapes, count: usize) -> Option<Duration> {
        self.0.get(&(shapes, count)).filter(|cost| cost.samples >= SAMPLES_TO_TRUST).map(|cost| cost.time)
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
        match self.0.get_mut(&(shapes, count)) {
            Some(batch) if batch.samples >= SAMPLES_TO_TRUST && batch.time >= single * count as u32 => {
                batch.chances = batch.chances.wrapping_add(1);
                let is_retry = batch.chances > 1
                    && (batch.chances.is_power_of_two() || batch.chances.is_multiple_of(CHANCES_PER_RETRY));
                if is_retry { count } else { 1 }
            }
            Some(batch) => {
                batch.chances = 0;
                count
            }
            None => count,
        }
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
