//! Carries out a plan. A [`Batch`] decides which writes to make and in what order, with no I/O, and a
//! [`Sender`] makes each one.

mod batch;
#[cfg(test)]
mod batch_tests;
mod dry_run;
mod guard;
mod nudge;
mod objects;
mod owned;
mod sender;
mod writer;

pub use batch::{Batch, Outcome, Step, Write};
pub use nudge::{MissingPods, Nudges};
pub use owned::Applied;
pub use sender::{Reply, Sender, remove_leftovers};
pub use writer::{Failure, Writer};
