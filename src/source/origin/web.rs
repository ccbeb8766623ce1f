//! `https://` and `http://`: one file, and those beside it that the model or its assets name.

use futures::future::BoxFuture;
use http::{HeaderValue, Method, header};
use percent_encoding::percent_decode_str;
use url::{Position, Url};

use super::{Body, Item, Listing, Origin};
use crate::contract::FailureReason;
use crate::source::credentials::Credentials;
use crate::source::error::{Result, SourceError};
use crate::source::http::{self as client, Http};
use crate::source::{guard, names};

const TOKEN: &str = "MODELET_HTTP_TOKEN";
const TOKEN_HOST: &str = "MODELET_HTTP_HOST";

pub struct Web {
    http: Http,
    url: Url,
    name: String,
    authorization: Option<HeaderValue>,
    /// Why the environment's token is not sent, which a refusal repeats.
    withheld: Option<String>,
}

impl Web {
    pub fn new(http: Http, url: &Url, credentials: &Credentials) -> Result<Self> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut token = credentials.secret_only(&["token", "bearerToken"])?.or(credentials.get(&[TOKEN])?);
        let mut withheld = None;
        if token.is_some() && credentials.is_environment() {
            withheld = reason_to_withhold(url, credentials.endpoint(&[TOKEN_HOST])?.as_ref());
            token.take_if(|_| withheld.is_some());
        }
        let authorization = if !url.username().is_empty() || url.password().is_some() {
            Some(client::basic(&decode(url.username()), &decode(url.password().unwrap_or_default()))?)
        } else if let Some(token) = token {
            Some(client::bearer(&token)?)
        } else if let Some(user) = credentials.secret_only(&["username"])? {
            Some(client::basic(&user, &credentials.secret_only(&["password"])?.unwrap_or_default())?)
        } else {
            None
        };
        let mut url = url.clone();
        url.set_username("")
            .and_then(|()| url.set_password(None))
            .map_err(|()| SourceError::config("the URL has no host"))?;
        let name = names::contained(names::split(&decode(url.path())).1).ok().filter(|name| !name.is_empty());
        Ok(Self { http, name: name.unwrap_or_else(|| "model".to_owned()), url, authorization, withheld })
    }

    /// The query string goes along, since it may be a token for the whole folder.
    fn url_of(&self, name: &str) -> Url {
        let mut url = self.url.clone();
        if name == self.name {
            return url;
        }
        let (folder, name) = match names::inside(names::ABOVE, name) {
            Some(rest) => (names::split(self.folder()).0, rest),
            None => (self.folder(), name),
        };
        url.set_path(&format!("{folder}/"));
        client::below(&url, name)
    }

    fn folder(&self) -> &str {
        names::split(self.url.path()).0
    }

    /// Some servers hide a private file behind a 404.
    fn advise(&self, error: SourceError) -> SourceError {
        match (error.reason(), &self.withheld) {
            (FailureReason::AccessDenied | FailureReason::ModelNotFound, Some(reason)) => {
                error.with_advice(&format!("{TOKEN} was not sent, because {reason}"))
            }
            _ => error,
        }
    }
}

/// The environment's token goes only to the host and port that `owner` names, and never in clear text.
fn reason_to_withhold(url: &Url, owner: Option<&Url>) -> Option<String> {
    let authority = |url: &Url| url[Position::BeforeHost..Position::AfterPort].to_owned();
    let has_port_of = |owner: &Url| {
        owner.port() == url.port() || owner.port_or_known_default() == url.port_or_known_default()
    };
    match owner {
        _ if guard::is_cleartext(url) => {
            Some("plain HTTP would show it to the network; use https".to_owned())
        }
        None => Some(format!(
            "{TOKEN_HOST} is not set; if the token is for this server, set {TOKEN_HOST}={}",
            authority(url)
        )),
        Some(owner) if owner.host() == url.host() && has_port_of(owner) => None,
        Some(owner) => Some(format!("{TOKEN_HOST} is {}, not {}", authority(owner), authority(url))),
    }
}

impl Origin for Web {
    fn list(&self) -> BoxFuture<'_, Result<Listing>> {
        Box::pin(async {
            Ok(Listing { folder: self.folder().to_owned(), ..Listing::of(Some(self.name.clone())) })
        })
    }

    fn read<'a>(&'a self, item: &'a Item, offset: u64) -> BoxFuture<'a, Result<Body>> {
        let request = client::request_from(offset, self.url_of(&item.name), self.authorization.as_ref());
        Box::pin(async { client::body(self.http.send(request).await?).map_err(|error| self.advise(error)) })
    }

    fn version<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        let request = move |method| client::request(method, self.url_of(name), self.authorization.as_ref());
        Box::pin(async move {
            if let Ok(head) = client::successful(self.http.send(request(Method::HEAD)).await?) {
                return Ok(client::version(head.headers(), client::content_length(head.headers())));
            }
            // A signed URL refuses HEAD, and some servers do not know it.
            let mut first_byte = request(Method::GET);
            first_byte.headers_mut().insert(header::RANGE, HeaderValue::from_static("bytes=0-0"));
            Ok(client::body(self.http.send(first_byte).await?).ok().and_then(|body| body.version))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_goes_to_one_host_and_port_and_never_in_clear_text() {
        for (url, owner, is_sent) in [
            ("https://Models.test:443/m", "models.test", true),
            ("https://models.test:8443/m", "models.test:8443", true),
            ("http://localhost/m", "localhost", true),
            ("http://[::1]/m", "[::1]:80", true),
            ("https://models.test:8443/m", "models.test", false),
            ("https://eu.models.test/m", "models.test", false),
            ("https://models.test.other.test/m", "models.test", false),
            ("http://models.test/m", "models.test", false),
            ("http://a.localhost/m", "a.localhost", false),
        ] {
            let named = format!("https://{owner}").parse().unwrap();
            assert_eq!(
                reason_to_withhold(&url.parse().unwrap(), Some(&named)).is_none(),
                is_sent,
                "{url} for {owner}"
            );
        }
    }
}
