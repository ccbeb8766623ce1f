use std::cell::Cell;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

/// The time of one plan. It remembers the deadlines that it is asked about. The earliest future one is when
/// time alone could change the plan, so the operator needs no periodic pass.
pub struct Clock {
    now: Timestamp,
    wake: Cell<Option<Timestamp>>,
}

impl Clock {
    pub fn at(now: Timestamp) -> Self {
        // What is written must equal what is read back, and the API keeps microseconds.
        let now = Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now);
        Self { now, wake: Cell::new(None) }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn stamp(&self) -> MicroTime {
        MicroTime(self.now)
    }

    pub fn has_passed(&self, since: Timestamp, length: Duration) -> bool {
        let Ok(deadline) = since.checked_add(length) else { return false };
        if deadline > self.now {
            self.wake.set(Some(self.wake.get().map_or(deadline, |wake| wake.min(deadline))));
        }
        deadline <= self.now
    }

    pub fn wake(&self) -> Option<Timestamp> {
        self.wake.get()
    }
}
