//! A sample of the requests that a model name has lately answered, for its next model to be tried on.
//!
//! It holds no answers. The answers to compare with are asked of whichever model serves at the time of
//! the replay, so the sample passes from one model to the next and no answer is ever out of date.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicIsize, AtomicUsize};

use parking_lot::Mutex;

use super::kept::{KeptRequest, Tensors};
use crate::contract::Config;
use crate::memory;
use crate::model::{Model, TaskOptions};

/// How many answered requests it takes before a gate may be applied.
pub const ENOUGH_REQUESTS: usize = 5;
const DEFAULT_REQUESTS: u32 = 64;
const MAX_REQUESTS: u32 = 4096;
const MAX_BYTES: usize = 64 << 20;
/// The samples of all models together take at most one part in this many of the memory limit.
const PARTS_OF_MEMORY: usize = 32;
/// How many requests are considered each second. Any further one costs two atomic reads.
const OFFERS_PER_SECOND: isize = 1024;
/// A request counts as one more offer for each time that it holds this many bytes, which must be hashed.
const BYTES_PER_OFFER: usize = 8 << 10;
/// Under steady traffic, the mean age of the requests that are kept.
const MEAN_AGE_SECONDS: f64 = 300.0;

#[derive(Clone, Copy, Default)]
pub struct SampleLimits {
    pub requests: usize,
    pub bytes: usize,
}

impl SampleLimits {
    pub fn of(config: &Config) -> Self {
        let share = memory::limit().map(|limit| limit / PARTS_OF_MEMORY / config.models.len().max(1));
        Self {
            requests: config.replay.requests.unwrap_or(DEFAULT_REQUESTS).min(MAX_REQUESTS) as usize,
            bytes: share.unwrap_or(MAX_BYTES).min(MAX_BYTES),
        }
    }
}

/// The sample of each model name.
#[derive(Default)]
pub struct Samples(Mutex<(SampleLimits, HashMap<String, Arc<Sample>>)>);

impl Samples {
    pub fn of(&self, name: &str) -> Arc<Sample> {
        let (limits, samples) = &mut *self.0.lock();
        let new = || {
            let sample = Arc::<Sample>::default();
            sample.set_limits(*limits);
            sample
        };
        samples.entry(name.to_owned()).or_insert_with(new).clone()
    }

    pub fn set_limits(&self, new: SampleLimits) {
        let (limits, samples) = &mut *self.0.lock();
        *limits = new;
        samples.values().for_each(|sample| sample.set_limits(new));
    }

    pub fn keep_only(&self, is_served: impl Fn(&str) -> bool) {
        self.0.lock().1.retain(|name, _| is_served(name));
    }

    /// To be called once a second.
    pub fn tick(&self) {
        self.0.lock().1.values().for_each(|sample| sample.tick());
    }
}

#[derive(Default)]
pub struct Sample {
    offers_left: AtomicIsize,
    /// Counts up to [`ENOUGH_REQUESTS`], identical requests included.
    answered: AtomicUsize,
    reservoir: Mutex<Reservoir>,
}

impl Sample {
    /// Considers a request that has just been answered.
    pub(super) fn offer(
        &self,
        input_names: &Arc<[String]>,
        tensors: &Tensors,
        options: Option<&TaskOptions>,
    ) {
        if self.answered.load(Relaxed) < ENOUGH_REQUESTS {
            self.answered.fetch_add(1, Relaxed);
        }
        if self.offers_left.load(Relaxed) <= 0 {
            return;
        }
        let bytes = KeptRequest::bytes_for(tensors, options);
        if bytes <= self.reservoir.lock().limits.bytes {
            self.offers_left.fetch_sub(1 + (bytes / BYTES_PER_OFFER) as isize, Relaxed);
            let request = KeptRequest::new(input_names, tensors, options);
            self.reservoir.lock().consider(request, fastrand::f64());
        }
    }

    pub fn requests(&self) -> Vec<KeptRequest> {
        self.reservoir.lock().requests.clone()
    }

    pub fn has_enough(&self) -> bool {
        self.answered.load(Relaxed) >= ENOUGH_REQUESTS && !self.reservoir.lock().requests.is_empty()
    }

    /// Why it holds no request, if it holds none.
    pub fn why_empty(&self) -> Option<&'static str> {
        let reservoir = self.reservoir.lock();
        reservoir.requests.is_empty().then(|| {
            match (reservoir.limits.requests, self.answered.load(Relaxed)) {
                (0, _) => "`replay.requests` is 0",
                (_, 0) => "the old model had no recent requests",
                _ => "the recent requests were too large to keep",
            }
        })
    }

    /// Drops the requests that the name's new model does not take.
    pub fn pass_to(&self, model: &Model) {
        let mut reservoir = self.reservoir.lock();
        let before = reservoir.requests.len();
        reservoir.requests.retain(|request| request.inputs_for(model).is_some());
        if before > 0 && reservoir.requests.is_empty() {
            reservoir.seen = 0.0;
            self.answered.store(0, Relaxed);
        }
    }

    fn set_limits(&self, limits: SampleLimits) {
        let mut reservoir = self.reservoir.lock();
        if reservoir.limits.requests == 0 {
            self.answered.store(0, Relaxed);
        }
        reservoir.limits = limits;
        while reservoir.requests.len() > limits.requests || reservoir.bytes() > limits.bytes {
            reservoir.requests.pop();
        }
        self.offers_left.store(if limits.requests == 0 { 0 } else { OFFERS_PER_SECOND }, Relaxed);
    }

    fn tick(&self) {
        let mut reservoir = self.reservoir.lock();
        reservoir.age_by_a_second();
        if reservoir.limits.requests > 0 {
            // What a large request overdrew is paid back first.
            self.offers_left.store(self.offers_left.load(Relaxed).min(0) + OFFERS_PER_SECOND, Relaxed);
        }
    }
}

/// Reservoir sampling, in which the count of requests fades so that newer ones are preferred.
#[derive(Default)]
struct Reservoir {
    limits: SampleLimits,
    requests: Vec<KeptRequest>,
    seen: f64,
}

impl Reservoir {
    /// `chance` is a random number from 0 to 1.
    fn consider(&mut self, request: KeptRequest, chance: f64) {
        if self.requests.iter().any(|kept| kept.fingerprint == request.fingerprint) {
            return;
        }
        self.seen += 1.0;
        let (count, room) = (self.requests.len(), self.limits.bytes.saturating_sub(self.bytes()));
        if count < self.limits.requests && request.bytes <= room {
            return self.requests.push(request.compacted());
        }
        // It may replace only one, so that a huge request cannot empty the sample.
        let place = (chance * self.seen.max(count as f64)) as usize;
        if let Some(kept) = self.requests.get_mut(place).filter(|kept| request.bytes <= room + kept.bytes) {
            *kept = request.compacted();
        }
    }

    fn age_by_a_second(&mut self) {
        self.seen *= 1.0 - 1.0 / MEAN_AGE_SECONDS;
    }

    fn bytes(&self) -> usize {
        self.requests.iter().map(|request| request.bytes).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second in which each kept request arrived, at ten a second.
    fn kept_after(seconds: u32, limits: SampleLimits) -> Vec<f64> {
        let (mut reservoir, mut random) =
            (Reservoir { limits, ..Default::default() }, fastrand::Rng::with_seed(1));
        for tenth in 0..seconds * 10 {
            reservoir.consider(KeptRequest::of(vec![tenth as f32 / 10.0]), random.f64());
            if tenth % 10 == 0 {
                reservoir.age_by_a_second();
            }
        }
        reservoir.requests.iter().map(KeptRequest::largest_magnitude).collect()
    }

    #[test]
    fn the_sample_spans_minutes_and_forgets_the_hour_before() {
        let kept = kept_after(7200, SampleLimits { requests: 64, bytes: 1 << 20 });
        let since = |second| kept.iter().filter(|&&arrived| arrived > second).count();
        assert_eq!(since(3600.0), 64);
        assert!((4..32).contains(&since(7140.0)), "{kept:?}");
    }

    #[test]
    fn bytes_bound_it_as_well_as_the_count() {
        let bytes = 3 * KeptRequest::of(vec![0.0]).bytes;
        assert_eq!(kept_after(10, SampleLimits { requests: 64, bytes }).len(), 3);
    }
}
