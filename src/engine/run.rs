//! What bounds a run while it is in an engine: a signal that stops it, and a meter for its memory.

use std::sync::Arc;

use super::{EngineError, StopSignal};
use crate::memory::{Meter, Reservation};

/// One request's, batch's or check's time in an engine. It may span several calls.
pub struct Run(Option<(Arc<StopSignal>, Meter)>);

impl Run {
    /// A run that is known to take microseconds. It is neither stopped nor metered, and never waits.
    pub fn quick() -> Self {
        Self(None)
    }

    pub fn for_request(signal: Arc<StopSignal>) -> Self {
        signal.begin();
        Self(Some((signal, Meter::default())))
    }

    /// A warm-up or a check, which is never refused memory.
    pub fn for_load() -> Self {
        let signal = Arc::<StopSignal>::default();
        signal.begin();
        Self(Some((signal, Meter::for_load())))
    }

    pub fn signal(&self) -> Option<&Arc<StopSignal>> {
        self.0.as_ref().map(|(signal, _)| signal)
    }

    pub(super) fn meter(&self) -> Option<&Meter> {
        self.0.as_ref().map(|(_, meter)| meter)
    }

    /// Fails once the run has been told to stop.
    pub fn check_stop(&self) -> Result<(), EngineError> {
        if self.signal().is_some_and(|signal| signal.is_stopped()) {
            Err(EngineError::Stopped)
        } else {
            Ok(())
        }
    }

    /// Asks for memory that the run is about to allocate. `bytes` is not called for a quick run.
    pub fn reserve(&self, bytes: impl FnOnce() -> usize) -> Result<Reservation, EngineError> {
        let Some((signal, meter)) = &self.0 else { return Ok(Reservation::default()) };
        Ok(meter.reserve(bytes(), || signal.is_stopped())?)
    }

    /// Waits until the run may try again, after it found memory contended.
    pub fn wait_for_memory(&self) -> Result<(), EngineError> {
        if let Some((signal, meter)) = &self.0 {
            meter.wait_for_priority(|| signal.is_stopped());
        }
        self.check_stop()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if let Some(signal) = self.signal() {
            signal.end();
        }
    }
}
