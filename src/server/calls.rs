//! Which model names are still being called.
//!
//! A request only sets a flag on its model. The server collects the flags every second and keeps a time
//! for each name here, so the times outlast a swap and cost requests nothing.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

pub const COLLECT_INTERVAL: Duration = Duration::from_secs(1);

/// Whether a model has been called since its flag was last collected.
#[derive(Default)]
pub struct CallFlag(AtomicBool);

impl CallFlag {
    pub fn set(&self) {
        // Reading first spares the cores from passing a cache line around at every request.
        if !self.0.load(Relaxed) {
            self.0.store(true, Relaxed);
        }
    }
}

/// When each name was last called.
#[derive(Default)]
pub struct LastCalls(HashMap<String, Instant>);

impl LastCalls {
    pub fn collect(&mut self, name: &str, flag: &CallFlag, now: Instant) {
        if flag.0.swap(false, Relaxed) {
            self.0.insert(name.to_owned(), now);
        }
    }

    /// The names called less than `idle` ago. The others are forgotten.
    pub fn within(&mut self, idle: Duration, now: Instant) -> Vec<String> {
        self.0.retain(|_, called| now.duration_since(*called) < idle);
        self.0.keys().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_in_use_until_its_last_call_is_old() {
        let (mut calls, flag, start) = (LastCalls::default(), CallFlag::default(), Instant::now());
        let mut in_use_at = |second| {
            let now = start + Duration::from_secs(second);
            calls.collect("m", &flag, now);
            calls.within(Duration::from_secs(300), now) == ["m"]
        };
        assert!(!in_use_at(0));
        flag.set();
        assert!(in_use_at(1));
        flag.set();
        assert!(in_use_at(200));
        assert!(in_use_at(499));
        assert!(!in_use_at(500));
    }
}
