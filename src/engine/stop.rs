//! Stopping a run from another thread. An engine notices between two operators.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A run that goes on for this long after it was told to stop is stuck.
const TIME_TO_STOP: Duration = Duration::from_secs(10);

/// Runs that were told to stop, and when. It spans all models, because a retired one can be stuck too.
static STOPPING: Mutex<Vec<(Weak<StopSignal>, Instant)>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct StopSignal {
    is_stopped: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    stage: Stage,
    /// Passes the signal on to an engine that cannot read `is_stopped`.
    tell_engine: Option<Box<dyn FnOnce() + Send>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Stage {
    #[default]
    Queued,
    Running,
    Ended,
}

impl StopSignal {
    /// Stops the run, and returns how far it had come. One that was still queued will never begin.
    pub fn stop(self: &Arc<Self>) -> Stage {
        let mut state = self.state.lock();
        let is_news = !self.is_stopped.swap(true, Ordering::Relaxed);
        if let Some(tell_engine) = state.tell_engine.take() {
            tell_engine();
        }
        let stage = state.stage;
        drop(state);
        if is_news && stage == Stage::Running {
            let mut stopping = STOPPING.lock();
            stopping.retain(|(signal, _)| is_running(signal));
            stopping.push((Arc::downgrade(self), Instant::now()));
        }
        stage
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }

    /// Marks the run as begun. Returns false if it was stopped first.
    pub fn begin(&self) -> bool {
        let mut state = self.state.lock();
        if !self.is_stopped() {
            state.stage = Stage::Running;
        }
        !self.is_stopped()
    }

    pub(super) fn end(&self) {
        *self.state.lock() = State { stage: Stage::Ended, tell_engine: None };
    }

    /// Calls `tell_engine` when the run is stopped, or now if it has been.
    pub(super) fn on_stop(&self, tell_engine: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        if self.is_stopped() { tell_engine() } else { state.tell_engine = Some(Box::new(tell_engine)) }
    }
}

fn is_running(signal: &Weak<StopSignal>) -> bool {
    signal.upgrade().is_some_and(|signal| signal.state.lock().stage == Stage::Running)
}

/// Whether some run is inside an operator that does not end. Only a restart frees its thread.
pub fn has_stuck_run(now: Instant) -> bool {
    STOPPING.lock().iter().any(|(signal, since)| now - *since > TIME_TO_STOP && is_running(signal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_that_is_stopped_in_the_queue_never_begins() {
        let signal = Arc::<StopSignal>::default();
        assert_eq!(signal.stop(), Stage::Queued);
        assert!(!signal.begin());
    }

    #[test]
    fn a_run_is_stuck_from_its_time_to_stop_until_it_ends() {
        let signal = Arc::<StopSignal>::default();
        assert!(signal.begin());
        assert_eq!(signal.stop(), Stage::Running);
        let later = Instant::now() + 2 * TIME_TO_STOP;
        assert!(!has_stuck_run(Instant::now()) && has_stuck_run(later));
        signal.end();
        assert!(!has_stuck_run(later));
    }
}
