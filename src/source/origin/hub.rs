//! `hf://`: a repository on the Hugging Face hub or a mirror of it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::OnceLock;

use futures::future::BoxFuture;
use http::{HeaderValue, Method, header};
use serde::Deserialize;
use url::Url;

use super::{Body, Item, Listing, Origin};
use crate::contract::FailureReason;
use crate::source::address::{HubPath, is_label};
use crate::source::credentials::{Credentials, read_text};
use crate::source::error::{Result, SourceError};
use crate::source::http::{self as client, Http};
use crate::source::{digest, guard, names, user_cache_dir};

const PUBLIC_HUB: &str = "https://huggingface.co";

pub struct Hub {
    http: Http,
    endpoint: Url,
    authorization: Option<HeaderValue>,
    /// The environment has a token, but the mirror is reached in clear text.
    is_token_withheld: bool,
    place: HubPath,
    listed: OnceLock<Listed>,
}

/// What reading needs to know of the listing.
struct Listed {
    /// The top of the repository, at the commit that the revision resolved to.
    top: Url,
    /// The folder that the address points into.
    folder: String,
    /// The files in `folder`, named from there. Any other name starts at the top.
    in_folder: HashSet<String>,
}

#[derive(Deserialize)]
struct Revision {
    sha: String,
}

#[derive(Deserialize)]
struct Entry {
    r#type: String,
    path: String,
    size: Option<u64>,
    lfs: Option<LargeFile>,
}

#[derive(Deserialize)]
struct LargeFile {
    oid: String,
}

impl Hub {
    pub fn new(http: Http, place: &HubPath, commit: Option<&str>, credentials: &Credentials) -> Result<Self> {
        let endpoint = credentials.endpoint(&["HF_ENDPOINT"])?;
        let endpoint = endpoint.unwrap_or_else(|| PUBLIC_HUB.parse().expect("a valid URL"));
        let mut authorization = token(credentials)?.as_deref().map(client::bearer).transpose()?;
        let is_token_withheld = authorization
            .take_if(|_| credentials.is_environment() && guard::is_cleartext(&endpoint))
            .is_some();
        let place = HubPath { revision: commit.unwrap_or(&place.revision).to_owned(), ..place.clone() };
        Ok(Self { http, endpoint, authorization, is_token_withheld, place, listed: OnceLock::new() })
    }

    fn api(&self, route: &str, revision: &str) -> Url {
        let mut url = client::below(&self.endpoint, &format!("api/models/{}/{route}", self.place.repository));
        // A revision such as refs/pr/1 is one segment.
        url.path_segments_mut().expect("a web URL has a path").push(revision);
        url
    }

    async fn get(&self, url: Url) -> Result<reqwest::Response> {
        let request = client::request(Method::GET, url, self.authorization.as_ref());
        client::successful(self.http.send(request).await?).map_err(|error| self.advise(error))
    }

    fn advise(&self, error: SourceError) -> SourceError {
        let advice = match error.reason() {
            FailureReason::AccessDenied if self.is_token_withheld => {
                "the token was not sent, because plain HTTP would show it to the network; use https in HF_ENDPOINT"
            }
            FailureReason::AccessDenied => {
                "check the repository's name; a private or gated one needs HF_TOKEN"
            }
            FailureReason::ModelNotFound => "check the repository's name and revision",
            _ => return error,
        };
        error.with_advice(advice)
    }

    async fn files(&self, commit: &str) -> Result<Vec<Item>> {
        let mut page = self.api("tree", commit);
        page.set_query(Some("recursive=true"));
        let (mut files, mut seen) = (Vec::new(), 0);
        loop {
            let response = self.get(page.clone()).await?;
            let next = client::text(response.headers(), header::LINK).and_then(next_query);
            let entries: Vec<Entry> = client::json(response).await?;
            seen += entries.len().max(100);
            names::within_count(seen)?;
            files.extend(entries.into_iter().filter(|entry| entry.r#type == "file").map(|entry| Item {
                name: entry.path,
                size: entry.size,
                // A gated repository masks the digest until access is granted.
                sha256: entry.lfs.and_then(|file| digest::parse(&file.oid).ok()),
                version: Some(commit.to_owned()),
            }));
            match next {
                Some(query) => page.set_query(Some(&query)),
                None => return Ok(files),
            }
        }
    }
}

impl Origin for Hub {
    fn list(&self) -> BoxFuture<'_, Result<Listing>> {
        Box::pin(async {
            let revision = self.get(self.api("revision", &self.place.revision)).await?;
            let commit = client::json::<Revision>(revision).await?.sha;
            if commit.len() > 64 || !is_label(&commit) {
                return Err(SourceError::unavailable("the hub did not name a commit; check HF_ENDPOINT"));
            }
            let (files, path) = (self.files(&commit).await?, self.place.path.as_str());
            let (folder, named_file) = match names::split(path) {
                (folder, file) if files.iter().any(|item| item.name == path) => {
                    (folder, Some(file.to_owned()))
                }
                _ => (path, None),
            };
            let inside = Item::all_inside(folder, &files)?;
            if inside.is_empty() {
                return Err(names::missing(&files.into_iter().map(|item| item.name).collect(), path));
            }
            self.listed.get_or_init(|| Listed {
                top: client::below(&self.endpoint, &format!("{}/resolve/{commit}", self.place.repository)),
                folder: folder.to_owned(),
                in_folder: inside.iter().map(|item| item.name.clone()).collect(),
            });
            let version = Some(commit);
            Ok(Listing {
                files: Some(inside),
                folder: folder.to_owned(),
                from_top: files,
                stamp: version.clone(),
                source_version: version,
                ..Listing::of(named_file)
            })
        })
    }

    fn read<'a>(&'a self, item: &'a Item, offset: u64) -> BoxFuture<'a, Result<Body>> {
        let Listed { top, folder, in_folder } = self.listed.get().expect("only listed files are read");
        let is_from_folder =
            in_folder.contains(&item.name) || names::inside(names::ABOVE, &item.name).is_some();
        let url = client::below(top, &names::resolve(if is_from_folder { folder } else { "" }, &item.name));
        let request = client::request_from(offset, url, self.authorization.as_ref());
        Box::pin(async { client::body(self.http.send(request).await?).map_err(|error| self.advise(error)) })
    }
}

fn token(credentials: &Credentials) -> Result<Option<String>> {
    let named = credentials.get(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])?;
    match (named, credentials) {
        (None, Credentials::Environment) => {
            let home = credentials.get(&["HF_HOME"])?.map(PathBuf::from);
            read_text(&home.unwrap_or_else(|| user_cache_dir().join("huggingface")).join("token"))
        }
        (None, _) => credentials.secret_only(&["token"]),
        (named, _) => Ok(named),
    }
}

/// Only the query of a link to the next page is used, since a mirror may pass on the hub's own links.
fn next_query(links: &str) -> Option<String> {
    let next = links.split(',').find(|link| link.contains(r#"rel="next""#))?;
    Some(next.split_once('?')?.1.split_once('>')?.0.to_owned())
}
