//! `https://` and `http://`: one file, and those beside it that the model or its assets name.

use futures::future::BoxFuture;
use http::{HeaderValue, Method, header};
use percent_encoding::percent_decode_str;
use url::Url;

use super::{Body, Item, Listing, Origin};
use crate::source::credentials::Credentials;
use crate::source::error::{Result, SourceError};
use crate::source::http::{self as client, Http};
use crate::source::names;

pub struct Web {
    http: Http,
    url: Url,
    name: String,
    authorization: Option<HeaderValue>,
}

impl Web {
    pub fn new(http: Http, url: &Url, credentials: &Credentials) -> Result<Self> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let token = credentials.secret_only(&["token", "bearerToken"])?;
        let authorization = if !url.username().is_empty() || url.password().is_some() {
            Some(client::basic(&decode(url.username()), &decode(url.password().unwrap_or_default()))?)
        } else if let Some(token) = token.or(credentials.get(&["MODELET_HTTP_TOKEN"])?) {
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
        Ok(Self { http, name: name.unwrap_or_else(|| "model".to_owned()), url, authorization })
    }

    /// The query string goes along, since it may be a token for the whole folder.
    fn url_of(&self, name: &str) -> Url {
        let mut url = self.url.clone();
        if name == self.name {
            return url;
        }
        url.set_path(&format!("{}/", names::split(self.url.path()).0));
        client::below(&url, name)
    }
}

impl Origin for Web {
    fn list(&self) -> BoxFuture<'_, Result<Listing>> {
        Box::pin(async { Ok(Listing::of(Some(self.name.clone()))) })
    }

    fn read<'a>(&'a self, item: &'a Item, offset: u64) -> BoxFuture<'a, Result<Body>> {
        let request = client::request_from(offset, self.url_of(&item.name), self.authorization.as_ref());
        Box::pin(async { client::body(self.http.send(request).await?) })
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
