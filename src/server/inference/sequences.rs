//! The state that a stateful model carries from one request of a sequence to the next.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::request::SequenceId;
use crate::server::error::{ApiError, Result, invalid};

/// A sequence's state, which is `None` until its first step has succeeded and after its last.
/// The lock is fair, so steps run in the order that they arrived in.
pub type Cell<S> = Arc<tokio::sync::Mutex<Option<S>>>;

/// The longest that an expired sequence keeps its memory.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub struct Sequences<S> {
    open: Mutex<HashMap<SequenceId, Entry<S>>>,
    max_count: usize,
    max_idle: Duration,
}

struct Entry<S> {
    cell: Cell<S>,
    last_used: Instant,
}

impl<S> Sequences<S> {
    pub fn new(max_count: usize, max_idle: Duration) -> Self {
        Self { open: Mutex::default(), max_count, max_idle }
    }

    /// Opens a sequence, in place of any that has the same id. A full table refuses it, because evicting
    /// a live sequence would fail another caller.
    pub fn start(&self, id: &SequenceId, now: Instant) -> Result<Cell<S>> {
        let mut open = self.open.lock();
        if open.len() >= self.max_count && !open.contains_key(id) {
            open.retain(|_, entry| self.is_live(entry, now));
            if open.len() >= self.max_count {
                return Err(ApiError::Unavailable(
                    "too many sequences are open; end one, or try again later",
                ));
            }
        }
        let cell = Cell::default();
        open.insert(id.clone(), Entry { cell: cell.clone(), last_used: now });
        Ok(cell)
    }

    pub fn resume(&self, id: &SequenceId, now: Instant) -> Result<Cell<S>> {
        let mut open = self.open.lock();
        let entry = open.get_mut(id).filter(|entry| self.is_live(entry, now)).ok_or_else(unknown_sequence)?;
        entry.last_used = now;
        Ok(entry.cell.clone())
    }

    /// Restarts the idle clock after a step, and removes the sequence if it now holds no state.
    pub fn step_ended(&self, id: &SequenceId, cell: &Cell<S>, now: Instant) {
        let mut open = self.open.lock();
        let Some(entry) = open.get_mut(id).filter(|entry| Arc::ptr_eq(&entry.cell, cell)) else { return };
        entry.last_used = now;
        if cell.try_lock().is_ok_and(|state| state.is_none()) {
            open.remove(id);
        }
    }

    /// Ends a sequence, unless another has taken its id.
    pub fn abandon(&self, id: &SequenceId, cell: &Cell<S>) {
        let mut open = self.open.lock();
        if open.get(id).is_some_and(|entry| Arc::ptr_eq(&entry.cell, cell)) {
            open.remove(id);
        }
    }

    pub fn count(&self) -> usize {
        self.open.lock().len()
    }

    /// Frees expired sequences from time to time, until the table is dropped.
    pub async fn keep_sweeping(table: Weak<Self>) {
        while table.upgrade().map(|table| table.sweep(Instant::now())).is_some() {
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    fn sweep(&self, now: Instant) {
        self.open.lock().retain(|_, entry| self.is_live(entry, now));
    }

    fn is_live(&self, entry: &Entry<S>, now: Instant) -> bool {
        let step_under_way = Arc::strong_count(&entry.cell) > 1;
        step_under_way || now.duration_since(entry.last_used) <= self.max_idle
    }
}

pub fn unknown_sequence() -> ApiError {
    invalid!(
        "this sequence is not open here: it ended, lost an answer, was idle too long, began on another replica, or the model \
         was replaced; begin again with sequence_start"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: Duration = Duration::from_secs(60);
    const A: SequenceId = SequenceId::Number(1);
    const B: SequenceId = SequenceId::Number(2);

    #[test]
    fn a_full_table_makes_room_only_from_idle_sequences() {
        let (sequences, start) = (Sequences::<u8>::new(1, IDLE), Instant::now());
        sequences.start(&A, start).unwrap();
        assert!(matches!(sequences.start(&B, start + IDLE), Err(ApiError::Unavailable(_))));
        sequences.start(&B, start + IDLE * 2).unwrap();
        assert!(sequences.resume(&A, start + IDLE * 2).is_err());
    }

    #[test]
    fn each_step_restarts_the_idle_clock() {
        let (sequences, start) = (Sequences::<u8>::new(1, IDLE), Instant::now());
        sequences.start(&A, start).unwrap();
        sequences.resume(&A, start + IDLE).unwrap();
        sequences.resume(&A, start + IDLE * 2).unwrap();
        assert!(sequences.resume(&A, start + IDLE * 4).is_err());
    }

    #[test]
    fn the_end_of_an_old_sequence_leaves_its_successor_open() {
        let (sequences, now) = (Sequences::<u8>::new(1, IDLE), Instant::now());
        let old = sequences.start(&A, now).unwrap();
        let new = sequences.start(&A, now).unwrap();
        sequences.step_ended(&A, &old, now);
        assert!(Arc::ptr_eq(&sequences.resume(&A, now).unwrap(), &new));
    }
}
