//! What a REST path asks for.

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;

#[derive(Debug, PartialEq)]
pub enum Route<'a> {
    /// `/`, where KServe's V1 client looks for life.
    Alive,
    Server(ServerRoute),
    /// OpenAI's API. The body names the model.
    Embeddings,
    /// Cohere's API, in either version. The body names the model.
    Rerank,
    Model {
        name: Cow<'a, str>,
        version: &'a str,
        route: ModelRoute,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerRoute {
    Metadata,
    Statistics,
    RepositoryIndex,
    V1Models,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ModelRoute {
    Infer,
    Ready,
    Metadata,
    Config,
    Statistics,
    V1Predict,
    V1Status,
    V1Metadata,
    /// Hugging Face's API.
    Task,
}

/// Parts of the protocols that a client may well try, and why they are not here.
pub fn unsupported(path: &str) -> Option<&'static str> {
    if path.starts_with("/v2/repository/models/") {
        Some("models are loaded and unloaded through the server's config, not by request")
    } else if path.starts_with("/v2/") && path.contains("sharedmemory") {
        Some("shared memory is not supported; send the tensors in the request")
    } else if path.starts_with("/v1/models/")
        && ["classify", "regress", "explain"].iter().any(|verb| before_verb(path, verb).is_some())
    {
        Some("only :predict is supported")
    } else {
        None
    }
}

impl<'a> Route<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let route = match path.strip_suffix('/').unwrap_or(path) {
            "" => return Some(Self::Alive),
            "/v2" => ServerRoute::Metadata,
            "/v2/models/stats" => ServerRoute::Statistics,
            "/v2/repository/index" => ServerRoute::RepositoryIndex,
            "/v1/models" => ServerRoute::V1Models,
            "/v1/embeddings" => return Some(Self::Embeddings),
            "/v1/rerank" | "/v2/rerank" => return Some(Self::Rerank),
            path => {
                return Self::v2_model(path).or_else(|| Self::v1_model(path)).or_else(|| Self::task(path));
            }
        };
        Some(Self::Server(route))
    }

    fn v2_model(path: &'a str) -> Option<Self> {
        let (name, rest) = next_segment(path.strip_prefix("/v2/models/")?);
        let (version, rest) = rest.strip_prefix("versions/").map_or(("", rest), next_segment);
        let route = match rest {
            "infer" => ModelRoute::Infer,
            "ready" => ModelRoute::Ready,
            "" => ModelRoute::Metadata,
            "config" => ModelRoute::Config,
            "stats" => ModelRoute::Statistics,
            _ => return None,
        };
        Some(Self::model(name, version, route))
    }

    fn v1_model(whole: &'a str) -> Option<Self> {
        let path = whole.strip_prefix("/v1/models/")?;
        let (path, verb) = match before_verb(path, "predict") {
            Some(path) => (path, "predict"),
            None => path.split_once(':').unwrap_or((path, "")),
        };
        let (name, rest) = next_segment(path);
        // A label means "the version that the administrator chose", which is the one being served.
        let rest = rest.strip_prefix("labels/").map_or(rest, |rest| next_segment(rest).1);
        let (version, rest) = rest.strip_prefix("versions/").map_or(("", rest), next_segment);
        let route = match (rest, verb) {
            ("", "predict") => ModelRoute::V1Predict,
            ("", "") if unsupported(whole).is_none() => ModelRoute::V1Status,
            ("metadata", "") => ModelRoute::V1Metadata,
            _ => return None,
        };
        Some(Self::model(name, version, route))
    }

    fn task(path: &'a str) -> Option<Self> {
        let (name, rest) = next_segment(path.strip_prefix("/models/")?);
        rest.is_empty().then(|| Self::model(name, "", ModelRoute::Task))
    }

    fn model(name: &'a str, version: &'a str, route: ModelRoute) -> Self {
        Self::Model { name: percent_decode_str(name).decode_utf8_lossy(), version, route }
    }

    /// The method that this route needs, if `method` is not it.
    pub fn other_method(&self, method: &Method) -> Option<&'static str> {
        match self {
            Self::Server(ServerRoute::RepositoryIndex)
            | Self::Embeddings
            | Self::Rerank
            | Self::Model { route: ModelRoute::Infer | ModelRoute::V1Predict | ModelRoute::Task, .. } => {
                (method != Method::POST).then_some("POST")
            }
            _ => (method != Method::GET && method != Method::HEAD).then_some("GET"),
        }
    }
}

/// The path without its verb. Some clients escape the colon between them.
fn before_verb<'a>(path: &'a str, verb: &str) -> Option<&'a str> {
    let path = path.strip_suffix(verb)?;
    [":", "%3A", "%3a"].iter().find_map(|colon| path.strip_suffix(colon))
}

fn next_segment(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}
