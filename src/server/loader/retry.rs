//! When to try a failed config again.

use std::time::Duration;

use crate::contract::FailureReason;

pub fn is_retried(reason: FailureReason) -> bool {
    !matches!(
        reason,
        FailureReason::Crashed | FailureReason::ProbationFailed | FailureReason::CrashedInProbation
    )
}

/// The pause after `failures` in a row. `jitter`, from 0 to 1, keeps a site's nodes out of step.
pub fn pause(reason: FailureReason, failures: u32, jitter: f64) -> Duration {
    let longest_seconds = match reason {
        FailureReason::SourceUnavailable | FailureReason::ModelInUse => 8,
        // A retry may download the model again, and helps only if someone has changed the source.
        FailureReason::InvalidModel
        | FailureReason::CheckFailed
        | FailureReason::InterfaceChanged
        | FailureReason::ReplayFailed => 300,
        _ => 30,
    };
    let doubled = 2u64.saturating_pow(failures.saturating_sub(1));
    Duration::from_secs(doubled.min(longest_seconds)).mul_f64(0.5 + jitter / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_limit_that_suits_the_fault() {
        let seconds = |reason| [1, 2, 3, 6, u32::MAX].map(|failures| pause(reason, failures, 1.0).as_secs());
        assert_eq!(seconds(FailureReason::SourceUnavailable), [1, 2, 4, 8, 8]);
        assert_eq!(seconds(FailureReason::ModelNotFound), [1, 2, 4, 30, 30]);
        assert_eq!(seconds(FailureReason::InvalidModel), [1, 2, 4, 32, 300]);
        assert_eq!(pause(FailureReason::AccessDenied, 9, 0.0).as_secs(), 15);
    }
}
