//! Bounds the memory that requests hold together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::error::{ApiError, Result};

/// Requests may together hold this many times the limit for one.
const LARGEST_REQUESTS_HELD: usize = 2;
/// A socket's buffer takes this much at once.
const SMALL_ANSWER_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Budget {
    max_request_bytes: usize,
    held: Arc<AtomicUsize>,
}

/// One request's part of a budget, which it gives back when dropped.
pub struct Share {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(max_request_bytes: usize) -> Self {
        Self { max_request_bytes, held: Arc::default() }
    }

    pub fn share(&self) -> Share {
        Share { budget: self.clone(), bytes: 0 }
    }
}

impl Share {
    /// Refuses a request by the size that it claims, which takes nothing from the budget.
    pub fn admit(&self, bytes: usize) -> Result<()> {
        let limit = self.budget.max_request_bytes;
        if bytes > limit { Err(ApiError::TooLarge(limit)) } else { Ok(()) }
    }

    /// Says how many bytes the request now holds.
    pub fn hold(&mut self, bytes: usize) -> Result<()> {
        self.admit(bytes)?;
        let has_grown = bytes > self.bytes;
        let total = self.count(bytes);
        if has_grown && total > self.budget.max_request_bytes.saturating_mul(LARGEST_REQUESTS_HELD) {
            return Err(ApiError::OVERLOADED);
        }
        Ok(())
    }

    /// Counts a large answer until its caller has read it. No one answer fills the budget.
    pub fn carry(mut self, answer: Bytes) -> Bytes {
        if answer.len() <= SMALL_ANSWER_BYTES {
            return answer;
        }
        self.count(answer.len().min(self.budget.max_request_bytes));
        Bytes::from_owner(Carried { answer, _share: self })
    }

    /// Returns what all shares now hold.
    fn count(&mut self, bytes: usize) -> usize {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        self.budget.held.fetch_add(change, Ordering::Relaxed).wrapping_add(change)
    }
}

struct Carried {
    answer: Bytes,
    _share: Share,
}

impl AsRef<[u8]> for Carried {
    fn as_ref(&self) -> &[u8] {
        &self.answer
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.budget.held.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_budget_refuses_growth_until_a_share_is_given_back() {
        let budget = Budget::new(100);
        let [mut first, mut second, mut third] = [(); 3].map(|()| budget.share());
        assert_eq!(first.hold(101), Err(ApiError::TooLarge(100)));
        assert_eq!((first.hold(100), second.hold(100)), (Ok(()), Ok(())));
        assert_eq!(third.hold(5), Err(ApiError::OVERLOADED));
        assert_eq!(second.hold(99), Ok(()));
        drop(first);
        assert_eq!(third.hold(100), Ok(()));
    }
}
