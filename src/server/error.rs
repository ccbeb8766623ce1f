//! Why a request was not answered. Each protocol turns this into its own status at its edge.

use std::time::Duration;

use http::StatusCode;

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

/// The end of a message for a caller who sends a file or a text where the model takes numbers.
pub const NEEDS_A_TASK: &str =
    "; a model takes pictures or text only if it is served with a `task`, such as image-classification";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Invalid(String),
    #[error("this server needs a valid token, sent as `Authorization: Bearer TOKEN`")]
    Unauthenticated,
    #[error("{0}")]
    NotFound(String),
    #[error("this route takes {0} requests")]
    WrongMethod(&'static str),
    #[error("the request passes the limit of {0} bytes, as sent, unpacked or held as tensors")]
    TooLarge(usize),
    #[error(
        "answering this request takes more memory than is free under the server's limit of {} MiB; \
         send a smaller request, or raise the limit",
        .0 >> 20
    )]
    OverMemoryLimit(usize),
    #[error(
        "the model did not answer within {}, so its run was stopped; the parameter `timeout` sets that time",
        humantime::format_duration(*.0)
    )]
    TimedOut(Duration),
    #[error("the model failed: {0}")]
    Engine(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Unavailable(&'static str),
}

impl ApiError {
    pub const OVERLOADED: Self = Self::Unavailable("too many requests are waiting; try again shortly");
    /// Stands for a panic of ours, which the log describes.
    pub const INTERNAL_FAULT: &str = "an internal error occurred; the server's log has the details";

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Unauthenticated => StatusCode::UNAUTHORIZED,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::WrongMethod(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooLarge(_) | Self::OverMemoryLimit(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TimedOut(_) => StatusCode::GATEWAY_TIMEOUT,
            Self::Engine(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Unsupported(_) => StatusCode::NOT_IMPLEMENTED,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// Says which input a mistake was found in.
    pub fn in_input(self, name: &str) -> Self {
        match self {
            Self::Invalid(message) => Self::Invalid(format!("input {}: {message}", quote(name))),
            other => other,
        }
    }
}

/// Builds an [`ApiError::Invalid`] as `format!` builds a string.
macro_rules! invalid {
    ($($message:tt)*) => {
        $crate::server::error::ApiError::Invalid(format!($($message)*))
    };
}
pub(crate) use invalid;

/// A caller's text, quoted and cut to a length that suits a message.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("'{}...'", text[..end].escape_debug()),
        None => format!("'{}'", text.escape_debug()),
    }
}

pub fn quote_all<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(quote).collect::<Vec<_>>().join(", ")
}
