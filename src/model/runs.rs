//! The runs that a model has under way, so that they can be stopped.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::engine::{EngineError, Run, StopSignal};

#[derive(Default)]
pub(super) struct Runs {
    is_closed: AtomicBool,
    under_way: Mutex<Vec<(Arc<StopSignal>, Instant)>>,
}

/// Keeps a run on the list until it is dropped.
pub(super) struct Listed<'a>(&'a Runs, &'a Run);

impl Runs {
    /// Lists a run. A quick one is not listed, and so takes no lock.
    pub(super) fn enter<'a>(&'a self, run: &'a Run) -> Result<Listed<'a>, EngineError> {
        if let Some(signal) = run.signal() {
            self.under_way.lock().push((signal.clone(), Instant::now()));
        }
        let listed = Listed(self, run);
        // Read after listing, so that `close` either is seen here or finds the run.
        if self.is_closed.load(Ordering::SeqCst) { Err(EngineError::Stopped) } else { Ok(listed) }
    }

    /// Stops every run, and refuses later ones.
    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        self.stop_older_than(Duration::ZERO);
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
