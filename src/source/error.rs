//! Why a fetch failed, in words that are safe to publish in status and events.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::contract::FailureReason;

pub(super) type Result<T> = std::result::Result<T, SourceError>;

/// Its text holds no credential and no query string.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SourceError {
    reason: FailureReason,
    message: String,
    symptom: Option<Symptom>,
    /// The source has asked to be left alone until then.
    retry_at: Option<Instant>,
}

/// What a caller can work around.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Symptom {
    /// A TLS handshake was answered in some other protocol.
    NotTls,
    /// The range asked for starts after the file's end.
    BeyondTheEnd,
}

impl SourceError {
    pub fn reason(&self) -> FailureReason {
        self.reason
    }

    pub(super) fn new(reason: FailureReason, message: impl ToString) -> Self {
        Self { reason, message: message.to_string(), symptom: None, retry_at: None }
    }

    pub(super) fn showing(self, symptom: Symptom) -> Self {
        Self { symptom: Some(symptom), ..self }
    }

    pub(super) fn shows(&self, symptom: Symptom) -> bool {
        self.symptom == Some(symptom)
    }

    pub(super) fn until(self, retry_at: Instant) -> Self {
        Self { retry_at: Some(retry_at), ..self }
    }

    /// What is left of the wait that the source asked for.
    pub(super) fn wait(&self) -> Duration {
        self.retry_at.map_or(Duration::ZERO, |time| time.saturating_duration_since(Instant::now()))
    }

    pub(super) fn config(message: impl ToString) -> Self {
        Self::new(FailureReason::InvalidConfig, message)
    }

    pub(super) fn not_found(message: impl ToString) -> Self {
        Self::new(FailureReason::ModelNotFound, message)
    }

    pub(super) fn denied(message: impl ToString) -> Self {
        Self::new(FailureReason::AccessDenied, message)
    }

    pub(super) fn unavailable(message: impl ToString) -> Self {
        Self::new(FailureReason::SourceUnavailable, message)
    }

    pub(super) fn invalid(message: impl ToString) -> Self {
        Self::new(FailureReason::InvalidModel, message)
    }

    pub(super) fn mismatch(message: impl ToString) -> Self {
        Self::new(FailureReason::DigestMismatch, message)
    }

    /// Says what was being fetched.
    pub(super) fn about(self, subject: impl std::fmt::Display) -> Self {
        Self::new(self.reason, format!("{subject}: {}", self.message))
    }

    pub(super) fn with_advice(self, advice: &str) -> Self {
        Self { message: format!("{}; {advice}", self.message), ..self }
    }

    /// Names files as the source does, and not by where they lay in the cache.
    pub(super) fn without(self, folder: &Path) -> Self {
        let folder = folder.display();
        Self::new(
            self.reason,
            self.message.replace(&format!("{folder}/"), "").replace(&format!("{folder} "), "it "),
        )
    }

    pub(super) fn is_transient(&self) -> bool {
        self.reason == FailureReason::SourceUnavailable
    }
}

pub(super) trait InCache<T> {
    /// Reports a failure at `path` as a failure of the cache's disk.
    fn in_cache(self, path: &Path) -> Result<T>;
}

impl<T> InCache<T> for io::Result<T> {
    fn in_cache(self, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let problem = match error.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "the cache's disk is full",
                ErrorKind::ReadOnlyFilesystem => "the cache's disk is read-only",
                _ => "the cache cannot be used",
            };
            SourceError::new(FailureReason::DiskFailure, format!("{problem}: {}: {error}", path.display()))
        })
    }
}
