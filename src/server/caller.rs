//! The far end of one connection, and how long it has kept the server waiting.
//!
//! Nothing here has a timer. A slow caller is left alone until the listener needs its connection or a
//! budget needs its memory, and they then ask how far behind it is.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::AbortHandle;

/// A transfer that moves fewer bytes than this in a second falls behind.
const LEAST_BYTES_PER_SECOND: f64 = 65_536.0;
/// Shorter reads and writes are not counted, so that small requests do not pay for reading the clock.
const LEAST_COUNTED_BYTES: usize = 512;
/// Pieces this short are joined and sent as one, since the copy costs less than the kernel's path for `writev`.
const MOST_JOINED_BYTES: usize = 1024;

/// Tracks a transfer against the least rate. Bytes make up for lost time but earn none in advance, so
/// neither a trickle nor a fast start hides a stall.
#[derive(Clone, Copy)]
pub struct Pace {
    pub behind_since: Instant,
}

impl Pace {
    pub fn starting(now: Instant) -> Self {
        Self { behind_since: now }
    }

    pub fn moved(&mut self, bytes: usize, now: Instant) {
        let earned = Duration::from_secs_f64(bytes as f64 / LEAST_BYTES_PER_SECOND);
        self.behind_since = now.min(self.behind_since + earned);
    }
}

pub struct Caller {
    state: Mutex<State>,
    /// The task that serves the connection.
    task: OnceLock<AbortHandle>,
}

struct State {
    /// Bytes in both directions. It starts afresh when a request begins, and when it has been served.
    traffic: Pace,
    /// Bytes written, from when the first of the `unread_answers` was made.
    reading: Pace,
    unread_answers: usize,
    /// Requests that have arrived whole. While there is one, it is the caller who waits.
    in_service: usize,
    /// Whether an inference request has ever arrived whole and been answered.
    was_answered: bool,
}

/// How a connection keeps the server waiting. The least in this order is the first to be closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wait {
    pub was_answered: bool,
    pub since: Instant,
}

impl Caller {
    pub fn new(now: Instant) -> Arc<Self> {
        let pace = Pace::starting(now);
        let state =
            State { traffic: pace, reading: pace, unread_answers: 0, in_service: 0, was_answered: false };
        Arc::new(Self { state: Mutex::new(state), task: OnceLock::new() })
    }

    pub fn set_task(&self, task: AbortHandle) {
        self.task.set(task).ok();
    }

    /// Closes the connection at once, with whatever is under way on it.
    pub fn disconnect(&self) {
        if let Some(task) = self.task.get() {
            task.abort();
        }
    }

    /// Nothing while the server is working on one of this caller's requests.
    pub fn wait(&self) -> Option<Wait> {
        let state = self.state.lock();
        (state.in_service == 0)
            .then_some(Wait { was_answered: state.was_answered, since: state.traffic.behind_since })
    }

    /// Forgives the time that the connection was idle.
    pub fn began_request(&self, now: Instant) {
        self.state.lock().traffic = Pace::starting(now);
    }

    /// Keeps the connection from counting as slow until the guard is dropped.
    pub fn in_service(&self) -> InService<'_> {
        self.state.lock().in_service += 1;
        InService(self)
    }

    /// Counts a large answer as unread until the guard is dropped.
    pub fn unread_answer(self: &Arc<Self>, now: Instant) -> UnreadAnswer {
        let mut state = self.state.lock();
        if state.unread_answers == 0 {
            state.reading = Pace::starting(now);
        }
        state.unread_answers += 1;
        UnreadAnswer(self.clone())
    }

    fn moved(&self, read: usize, written: usize) {
        if read + written >= LEAST_COUNTED_BYTES {
            let (now, mut state) = (Instant::now(), self.state.lock());
            state.traffic.moved(read + written, now);
            state.reading.moved(written, now);
        }
    }
}

pub struct InService<'a>(&'a Caller);

impl Drop for InService<'_> {
    fn drop(&mut self) {
        let (now, mut state) = (Instant::now(), self.0.state.lock());
        state.in_service -= 1;
        state.was_answered = true;
        state.traffic = Pace::starting(now);
    }
}

pub struct UnreadAnswer(Arc<Caller>);

impl UnreadAnswer {
    pub fn caller(&self) -> &Caller {
        &self.0
    }

    pub fn behind_since(&self) -> Instant {
        self.0.state.lock().reading.behind_since
    }
}

impl Drop for UnreadAnswer {
    fn drop(&mut self) {
        self.0.state.lock().unread_answers -= 1;
    }
}

/// A socket that tells its [`Caller`] of the bytes that cross it.
pub struct Metered<S> {
    pub socket: S,
    pub caller: Arc<Caller>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Metered<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        self.caller.moved(buffer.filled().len() - before, 0);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Metered<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.socket).poll_write(context, bytes))?;
        self.caller.moved(0, written);
        Poll::Ready(Ok(written))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if slices.iter().map(|slice| slice.len()).sum::<usize>() <= MOST_JOINED_BYTES {
            let (mut joined, mut length) = ([0; MOST_JOINED_BYTES], 0);
            for slice in slices {
                joined[length..][..slice.len()].copy_from_slice(slice);
                length += slice.len();
            }
            return self.poll_write(context, &joined[..length]);
        }
        let written = ready!(Pin::new(&mut self.socket).poll_write_vectored(context, slices))?;
        self.caller.moved(0, written);
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How far behind a transfer is after moving each of `amounts`, one a second.
    fn seconds_behind(amounts: &[usize]) -> u64 {
        let mut now = Instant::now();
        let mut pace = Pace::starting(now);
        for &bytes in amounts {
            now += Duration::from_secs(1);
            pace.moved(bytes, now);
        }
        (now - pace.behind_since).as_secs_f64().round() as u64
    }

    #[test]
    fn neither_a_trickle_nor_a_fast_start_hides_a_stall() {
        assert_eq!(seconds_behind(&[70_000; 10]), 0);
        assert_eq!(seconds_behind(&[1; 10]), 10);
        assert_eq!(seconds_behind(&[60 << 20, 0, 0, 0]), 3);
        assert_eq!(seconds_behind(&[0, 0, 0, 1 << 20]), 0);
    }
}
