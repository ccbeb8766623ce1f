//! The runs that a model has under way, so that they can be stopped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::engine::{Run, StopSignal};

#[derive(Default)]
pub(super) struct Runs {
    under_way: Mutex<Vec<(Arc<StopSignal>, Instant)>>,
}

/// Keeps a run on the list until it is dropped.
pub(super) struct Listed<'a>(&'a Runs, &'a Run);

impl Runs {
    /// Lists a run. A quick one is not listed, and so takes no lock.
    pub(super) fn enter<'a>(&'a self, run: &'a Run) -> Listed<'a> {
        if let Some(signal) = run.signal() {
            self.under_way.lock().push((signal.clone(), Instant::now()));
        }
        Listed(self, run)
    }

    pub(super) fn stop_older_than(&self, age: Duration) {
        for (signal, _) in self.under_way.lock().iter().filter(|(_, began)| began.elapsed() >= age) {
            signal.stop();
        }
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        if let Some(own) = self.1.signal() {
            self.0.under_way.lock().retain(|(signal, _)| !Arc::ptr_eq(signal, own));
        }
    }
}
