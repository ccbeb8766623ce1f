//! Decides who gets memory when there is not enough for all.
//!
//! A load comes first, since it cannot be refused. Among runs, the first to find memory short takes
//! *priority*, and waits with what it holds. Any other that finds memory short must free what it holds,
//! and begin again once it has priority itself. So runs never wait for each other in a circle.

use std::cell::Cell;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::requests::{held_by_requests, needed_by_arrivals};
use super::{headroom, limit, limit_passed_by};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How long a load waits for runs to make room, before it goes ahead anyway.
const LOAD_WAIT: Duration = Duration::from_secs(30);
/// A run's answer holds memory until it has been sent, so a waiting run allows it this long.
const SENDING_TIME: Duration = Duration::from_secs(1);

/// How much a run may grow between two looks at the cgroup. A run that stays below it costs nothing here.
pub(super) static CHECK_EVERY: LazyLock<usize> =
    LazyLock::new(|| limit().map_or(usize::MAX, |limit| (limit / 256).clamp(1 << 20, 8 << 20)));

static LEDGER: Mutex<Ledger> = Mutex::new(Ledger {
    reserved_bytes: 0,
    awaited_bytes: 0,
    large_runs: 0,
    run_bytes: 0,
    loads: 0,
    load_bytes: 0,
    priority_is_taken: false,
});

#[derive(Clone, Copy)]
struct Ledger {
    /// What runs were granted or await, and is perhaps not yet counted by the kernel.
    reserved_bytes: usize,
    /// The part of that which runs are still waiting for.
    awaited_bytes: usize,
    /// Requests' runs that have grown by [`CHECK_EVERY`] or more.
    large_runs: usize,
    /// What those runs hold, each to within [`CHECK_EVERY`].
    run_bytes: usize,
    loads: usize,
    /// What loads expect to need. Some of it may be in use already.
    load_bytes: usize,
    priority_is_taken: bool,
}

impl Ledger {
    fn bytes_of(&mut self, loads: bool) -> &mut usize {
        if loads { &mut self.load_bytes } else { &mut self.reserved_bytes }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Shortage {
    /// Free what the run holds, call [`Meter::wait_for_priority`] and begin again.
    #[error("other work holds the memory that it needs")]
    Contended,
    /// The run does not fit even alone.
    #[error("it needs more memory than is free under the limit of {} MiB", .limit >> 20)]
    OverLimit { limit: usize },
}

/// Counts bytes as used before the kernel does. Drop it once they have been written to.
#[derive(Default)]
#[must_use]
pub struct Reservation {
    bytes: usize,
    is_for_load: bool,
}

impl Reservation {
    fn new(bytes: usize, is_for_load: bool) -> Self {
        // No more than the limit, so that the ledger's sum cannot overflow.
        let bytes = bytes.min(limit().unwrap_or_default());
        let mut ledger = LEDGER.lock();
        *ledger.bytes_of(is_for_load) += bytes;
        ledger.loads += usize::from(is_for_load);
        Self { bytes, is_for_load }
    }

    /// Takes one of this many equal shares out of the reservation.
    pub fn split_off(&mut self, shares: usize) -> Self {
        let bytes = self.bytes / shares;
        self.bytes -= bytes;
        Self { bytes, is_for_load: false }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if self.bytes > 0 || self.is_for_load {
            let mut ledger = LEDGER.lock();
            *ledger.bytes_of(self.is_for_load) -= self.bytes;
            ledger.loads -= usize::from(self.is_for_load);
        }
    }
}

/// Reserves memory for loading, warming or checking a model, and waits for runs to make room for it.
///
/// This is never refused. The operator learns that a model does not fit from the end of the process.
pub fn reserve_for_load(bytes: usize) -> Reservation {
    let (reservation, started) = (Reservation::new(bytes, true), Instant::now());
    loop {
        let ledger = *LEDGER.lock();
        let has_room = limit_passed_by(ledger.reserved_bytes + ledger.load_bytes).is_none();
        if has_room || ledger.large_runs == 0 || started.elapsed() > LOAD_WAIT {
            return reservation;
        }
        sleep(POLL_INTERVAL);
    }
}

/// What runs were granted, and the kernel may not yet count.
pub(super) fn granted_bytes() -> usize {
    let ledger = LEDGER.lock();
    ledger.reserved_bytes - ledger.awaited_bytes
}

pub(super) fn has_large_runs_or_loads() -> bool {
    let ledger = LEDGER.lock();
    ledger.large_runs > 0 || ledger.loads > 0
}

/// A reservation that has not been granted yet. Modest runs and arriving requests need not leave room for it.
struct Awaited(usize);

impl Awaited {
    fn new(bytes: usize) -> Self {
        let mut ledger = LEDGER.lock();
        ledger.reserved_bytes += bytes;
        ledger.awaited_bytes += bytes;
        Self(bytes)
    }

    fn grant(mut self) -> Reservation {
        let bytes = std::mem::take(&mut self.0);
        LEDGER.lock().awaited_bytes -= bytes;
        Reservation { bytes, is_for_load: false }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let mut ledger = LEDGER.lock();
        ledger.reserved_bytes -= self.0;
        ledger.awaited_bytes -= self.0;
    }
}

/// One run's use of memory.
#[derive(Default)]
pub struct Meter {
    is_for_load: bool,
    held_bytes: Cell<usize>,
    /// This run's part of the ledger's `run_bytes`.
    reported_bytes: Cell<usize>,
    /// How much the run has grown since the cgroup was last looked at.
    unchecked_bytes: Cell<usize>,
    is_large: Cell<bool>,
    has_priority: Cell<bool>,
    last_waited: Cell<Option<Instant>>,
}

impl Meter {
    /// A meter that refuses nothing, as [`reserve_for_load`] explains.
    pub fn for_load() -> Self {
        let mut meter = Self::default();
        meter.is_for_load = true;
        meter
    }

    /// Asks for `bytes` of new memory. It may wait for other runs, until `gives_up` says otherwise.
    pub fn reserve(&self, bytes: usize, gives_up: impl Fn() -> bool) -> Result<Reservation, Shortage> {
        self.count_taken(bytes);
        if self.unchecked_bytes.get() < *CHECK_EVERY {
            return Ok(Reservation::default());
        }
        self.unchecked_bytes.set(0);
        if self.is_for_load {
            return Ok(reserve_for_load(bytes));
        }
        // Others need not make way for what could never fit.
        if limit().is_some_and(|limit| bytes > limit) {
            let passed = limit_passed_by(bytes);
            return passed.map_or(Ok(Reservation::default()), |limit| Err(Shortage::OverLimit { limit }));
        }
        let is_modest = limit().is_none_or(|limit| self.held_bytes.get() <= headroom(limit));
        if is_modest {
            // Ordinary traffic is held up neither by a run that waits, nor by a load's estimate of its need.
            let reservation = Reservation::new(bytes, false);
            if limit_passed_by(granted_bytes() + needed_by_arrivals()).is_none() {
                return Ok(reservation);
            }
        }
        let awaited = Awaited::new(bytes.min(limit().unwrap_or_default()));
        loop {
            // The ledger is read before the cgroup, so bytes that pass from one to the other are not missed.
            let ledger = *LEDGER.lock();
            let for_loads = if is_modest { 0 } else { ledger.load_bytes };
            let wanted = ledger.reserved_bytes + for_loads + needed_by_arrivals();
            let Some(limit) = limit_passed_by(wanted) else { return Ok(awaited.grant()) };
            if ledger.loads > 0 || gives_up() || !self.take_priority() {
                return Err(Shortage::Contended);
            }
            let has_rivals = ledger.large_runs > 1 || ledger.reserved_bytes > awaited.0;
            if has_rivals && self.would_fit_alone(bytes, &ledger) {
                self.last_waited.set(Some(Instant::now()));
            } else if self.last_waited.get().is_none_or(|then| then.elapsed() > SENDING_TIME) {
                return Err(Shortage::OverLimit { limit });
            }
            sleep(POLL_INTERVAL);
        }
    }

    /// Whether `bytes` could fit once the other runs and the requests have freed all that they hold.
    fn would_fit_alone(&self, bytes: usize, ledger: &Ledger) -> bool {
        let unreported = ledger.large_runs.saturating_sub(1).saturating_mul(*CHECK_EVERY);
        let of_others = ledger.run_bytes - self.reported_bytes.get() + unreported + held_by_requests();
        bytes <= of_others || limit_passed_by(bytes - of_others).is_none()
    }

    /// Brings the ledger up to date, if what a large run holds has changed by much.
    fn report(&self) {
        if self.is_large.get() {
            // No more than the limit, so that the ledger's sum cannot overflow.
            let held = self.held_bytes.get().min(limit().unwrap_or_default());
            if held.abs_diff(self.reported_bytes.get()) >= *CHECK_EVERY {
                let mut ledger = LEDGER.lock();
                ledger.run_bytes = ledger.run_bytes - self.reported_bytes.replace(held) + held;
            }
        }
    }

    /// Counts memory that the run has taken. Call it directly for memory that was resident already.
    pub fn count_taken(&self, bytes: usize) {
        self.held_bytes.update(|held| held.saturating_add(bytes));
        self.unchecked_bytes.update(|unchecked| unchecked.saturating_add(bytes));
        if self.unchecked_bytes.get() >= *CHECK_EVERY && !self.is_for_load && !self.is_large.replace(true) {
            LEDGER.lock().large_runs += 1;
        }
        self.report();
    }

    pub fn count_freed(&self, bytes: usize) {
        self.held_bytes.update(|held| held.saturating_sub(bytes));
        self.unchecked_bytes.update(|unchecked| unchecked.saturating_sub(bytes));
        self.report();
    }

    /// Waits until no load is under way and this run has priority. The run must hold no memory.
    pub fn wait_for_priority(&self, gives_up: impl Fn() -> bool) {
        self.held_bytes.set(0);
        if self.is_large.replace(false) {
            let mut ledger = LEDGER.lock();
            ledger.large_runs -= 1;
            ledger.run_bytes -= self.reported_bytes.take();
        }
        let has_loads = || LEDGER.lock().loads > 0;
        while !gives_up() && (has_loads() || !self.take_priority()) {
            sleep(POLL_INTERVAL);
        }
        self.last_waited.set(Some(Instant::now()));
    }

    fn take_priority(&self) -> bool {
        self.has_priority.update(|has| has || !std::mem::replace(&mut LEDGER.lock().priority_is_taken, true));
        self.has_priority.get()
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.is_large.get() || self.has_priority.get() {
            let mut ledger = LEDGER.lock();
            ledger.large_runs -= usize::from(self.is_large.get());
            ledger.run_bytes -= self.reported_bytes.get();
            ledger.priority_is_taken &= !self.has_priority.get();
        }
    }
}
