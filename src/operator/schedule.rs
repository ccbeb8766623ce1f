//! When a server is next planned for. This is a function of what changed and the time, with no I/O.
//!
//! A plan costs time in proportion to the cluster, and in a large rollout something changes all the time.
//! So the more replicas a server has, the longer its routine changes are gathered. Changes that may call
//! for a failover are planned for at once.

use std::time::Duration;

use tokio::time::Instant;

const PAUSE_PER_REPLICA: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Writes that take longer than this no longer hold up the server's traffic.
const SLOW_WRITES: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    Routine,
    Urgent,
}

#[derive(Default)]
pub struct Schedule {
    /// A pass plans and makes every write. It waits for the last pass to end.
    pass: Timer,
    /// A traffic check plans while a pass is still writing, and makes only the traffic writes.
    traffic_check: Timer,
    failed_passes: u32,
}

#[derive(Default)]
struct Timer {
    due: Option<Instant>,
    /// Routine changes wait until then.
    paused_until: Option<Instant>,
}

impl Timer {
    fn paused(replicas: usize, now: Instant) -> Self {
        let pause = PAUSE_PER_REPLICA.saturating_mul(replicas.try_into().unwrap_or(u32::MAX));
        Self { due: None, paused_until: Some(now + pause.min(LONGEST_PAUSE)) }
    }

    fn no_later_than(&mut self, time: Instant) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}

impl Schedule {
    pub fn note_change(&mut self, urgency: Urgency, now: Instant) {
        for timer in [&mut self.pass, &mut self.traffic_check] {
            timer.no_later_than(timer.paused_until.filter(|_| urgency == Urgency::Routine).unwrap_or(now));
        }
    }

    /// For a plan that time alone could change.
    pub fn wake_at(&mut self, time: Instant) {
        self.pass.no_later_than(time);
        self.traffic_check.no_later_than(time);
    }

    pub fn pass_due(&self) -> Option<Instant> {
        self.pass.due
    }

    pub fn traffic_check_due(&self, pass_began: Instant) -> Option<Instant> {
        self.traffic_check.due.map(|due| due.max(pass_began + SLOW_WRITES))
    }

    pub fn begin_pass(&mut self, replicas: usize, now: Instant) {
        self.pass = Timer::paused(replicas, now);
        self.begin_traffic_check(replicas, now);
    }

    pub fn begin_traffic_check(&mut self, replicas: usize, now: Instant) {
        self.traffic_check = Timer::paused(replicas, now);
    }

    /// A failed pass is retried with backoff, since no watch shows that a quota or a webhook has changed.
    pub fn end_pass(&mut self, failed: bool, now: Instant) {
        if failed {
            let backoff = FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.failed_passes));
            self.pass.no_later_than(now + backoff.min(LONGEST_RETRY));
        }
        self.failed_passes = if failed { self.failed_passes.saturating_add(1) } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TICK: Duration = Duration::from_millis(20);

    /// With a change at every tick.
    fn passes_in_a_minute(replicas: usize, urgency: Urgency) -> usize {
        let (mut schedule, start) = (Schedule::default(), Instant::now());
        let is_pass = |&now: &Instant| {
            schedule.note_change(urgency, now);
            let is_due = schedule.pass_due().is_some_and(|due| due <= now);
            if is_due {
                schedule.begin_pass(replicas, now);
            }
            is_due
        };
        (0..3000).map(|tick| start + TICK * tick).filter(is_pass).count()
    }

    #[test]
    fn routine_passes_grow_rarer_with_size_and_urgent_ones_never_wait() {
        assert_eq!(passes_in_a_minute(3, Urgency::Routine), 3000);
        assert_eq!(passes_in_a_minute(100, Urgency::Routine), 300);
        assert_eq!(passes_in_a_minute(1000, Urgency::Routine), 30);
        assert_eq!(passes_in_a_minute(1000, Urgency::Urgent), 3000);
    }

    #[test]
    fn a_change_during_slow_writes_gets_a_traffic_check_and_still_gets_its_pass() {
        let (mut schedule, began) = (Schedule::default(), Instant::now());
        schedule.begin_pass(1000, began);
        assert_eq!(schedule.traffic_check_due(began), None);
        schedule.note_change(Urgency::Urgent, began + TICK);
        assert_eq!(schedule.traffic_check_due(began), Some(began + SLOW_WRITES));
        schedule.begin_traffic_check(1000, began + SLOW_WRITES);
        assert_eq!((schedule.traffic_check_due(began), schedule.pass_due()), (None, Some(began + TICK)));
    }

    #[test]
    fn retries_back_off_until_a_pass_succeeds() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        let waits = [true, true, true, false, true].map(|failed| {
            schedule.begin_pass(1, now);
            schedule.end_pass(failed, now);
            schedule.pass_due().map(|due| (due - now).as_millis())
        });
        assert_eq!(waits, [Some(250), Some(500), Some(1000), None, Some(250)]);
    }
}
