//! Bearer tokens, read from a file that may change while the server runs.

use std::path::Path;
use std::sync::Arc;

use arc_swap::ArcSwap;
use http::HeaderValue;
use sha2::{Digest, Sha256};
use subtle::{Choice, ConstantTimeEq};

use super::error::{ApiError, Result};
use super::watch;

/// Tokens are compared by their hashes, which hides their lengths too.
type Hash = [u8; 32];

pub enum Access {
    Open,
    Tokens(Arc<ArcSwap<Vec<Hash>>>),
}

impl Access {
    pub fn from_file(path: &Path) -> std::io::Result<Self> {
        let accepted = Arc::new(ArcSwap::default());
        let (shared, shown) = (accepted.clone(), path.display().to_string());
        watch::files([path.to_owned()], move |[contents]| {
            let tokens = contents.as_deref().map(parse).unwrap_or_default();
            match (tokens.len(), contents) {
                (_, Err(error)) => {
                    tracing::warn!(file = shown, %error, "no tokens, so every request is refused")
                }
                (0, _) => tracing::warn!(file = shown, "no tokens, so every request is refused"),
                (count, _) => tracing::info!(count, "read the tokens"),
            }
            shared.store(Arc::new(tokens));
        })?;
        Ok(Self::Tokens(accepted))
    }

    /// Checks the value of a request's `Authorization` header.
    pub fn check(&self, authorization: Option<&HeaderValue>) -> Result<()> {
        let Self::Tokens(accepted) = self else { return Ok(()) };
        let presented = authorization.and_then(bearer_token).map(hash).ok_or(ApiError::Unauthenticated)?;
        let found =
            accepted.load().iter().fold(Choice::from(0), |found, token| found | token.ct_eq(&presented));
        if found.into() { Ok(()) } else { Err(ApiError::Unauthenticated) }
    }
}

fn hash(token: &[u8]) -> Hash {
    Sha256::digest(token).into()
}

fn parse(file: &str) -> Vec<Hash> {
    file.lines().map(str::trim).filter(|line| !line.is_empty()).map(|token| hash(token.as_bytes())).collect()
}

fn bearer_token(header: &HeaderValue) -> Option<&[u8]> {
    let (scheme, token) = header.as_bytes().split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}
