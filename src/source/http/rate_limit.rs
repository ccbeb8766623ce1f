//! Leaves a server alone for as long as it asks.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use reqwest::Response;
use url::Url;

use super::{refusal, text};
use crate::source::error::{Result, SourceError};

/// One wrong header must not keep a model away for days.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Each server's last refusal. All of the process's fetches share this, because the server counts them together.
static REFUSALS: LazyLock<Mutex<HashMap<Caller, SourceError>>> = LazyLock::new(Mutex::default);

/// A server, and the Secret that it is called with. Another login has a limit of its own.
#[derive(PartialEq, Eq, Hash)]
pub struct Caller(url::Origin, Option<PathBuf>);

impl Caller {
    pub fn new(url: &Url, secret: Option<PathBuf>) -> Self {
        Self(url.origin(), secret)
    }

    /// Repeats the server's last refusal, if its wait is not over.
    pub fn admit(&self) -> Result<()> {
        let mut refusals = REFUSALS.lock();
        refusals.retain(|_, refusal| !refusal.wait().is_zero());
        refusals.get(self).cloned().map_or(Ok(()), Err)
    }

    /// Fails, and remembers, if `response` asks for a wait.
    pub fn heed(self, response: &Response) -> Result<()> {
        let Some(wait) = asked_wait(response.status(), response.headers(), Timestamp::now()) else {
            return Ok(());
        };
        let error = refusal(response.status(), response.url())
            .with_advice(&format!("it asks for a wait of {}", humantime::format_duration(wait)))
            .until(Instant::now() + wait.min(LONGEST_WAIT));
        REFUSALS.lock().insert(self, error.clone());
        Err(error)
    }
}

fn asked_wait(status: StatusCode, headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let seconds = match status {
        StatusCode::TOO_MANY_REQUESTS => retry_after(headers, now).or_else(|| quota_reset(headers)),
        StatusCode::SERVICE_UNAVAILABLE => retry_after(headers, now),
        _ => None,
    };
    seconds.map(Duration::from_secs)
}

/// A date is measured from the server's own clock, since the node's may be wrong.
fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<u64> {
    let date = |name| DateTimeParser::new().parse_timestamp(text(headers, name)?).ok();
    text(headers, header::RETRY_AFTER)?.parse().ok().or_else(|| {
        let wait = date(header::RETRY_AFTER)?.duration_since(date(header::DATE).unwrap_or(now));
        wait.as_secs().try_into().ok()
    })
}

/// Hugging Face writes `RateLimit: "api";r=0;t=55` for a quota with no requests left for 55 seconds. Earlier
/// drafts of that standard have `RateLimit-Reset: 55`.
fn quota_reset(headers: &HeaderMap) -> Option<u64> {
    let of_quota = |quota: &str| {
        let number =
            |key| quota.split(';').find_map(|pair| pair.trim().strip_prefix(key)?.parse::<u64>().ok());
        number("t=").filter(|_| number("r=") == Some(0))
    };
    let quotas = headers.get_all("ratelimit").iter().filter_map(|value| value.to_str().ok());
    let longest = quotas.flat_map(|list| list.split(',')).filter_map(of_quota).max();
    longest.or_else(|| text(headers, HeaderName::from_static("ratelimit-reset"))?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_in_each_of_its_forms() {
        for (status, lines, expected) in [
            (429, "retry-after: 120", Some(120)),
            (503, "retry-after: Thu, 01 Jan 1970 00:01:00 GMT", Some(60)),
            (429, "retry-after: Thu, 01 Jan 2026 00:01:00 GMT\ndate: Thu, 01 Jan 2026 00:00:53 GMT", Some(7)),
            (429, "retry-after: Thu, 01 Jan 2026 00:00:00 GMT\ndate: Thu, 01 Jan 2026 00:00:53 GMT", None),
            (429, r#"ratelimit: "day";r=900;t=80000, "api";r=0;t=55"#, Some(55)),
            (429, "ratelimit-reset: 9", Some(9)),
            (429, "retry-after: soon", None),
            (503, r#"ratelimit: "api";r=0;t=55"#, None),
            (200, "retry-after: 120", None),
        ] {
            let pairs = lines.lines().filter_map(|line| line.split_once(": "));
            let headers =
                pairs.map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()));
            let wait = asked_wait(status.try_into().unwrap(), &headers.collect(), Timestamp::UNIX_EPOCH);
            assert_eq!(wait, expected.map(Duration::from_secs), "{status} {lines}");
        }
    }
}
