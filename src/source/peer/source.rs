//! Giving cache entries to the replicas that the peers file lists as readers.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::routing::post;
use futures::{StreamExt, stream};
use http::StatusCode;

use super::channel::parse_key;
use super::{Index, Member, Question};
use crate::contract::PEER_PATH;
use crate::source::cache::Cache;
use crate::source::disk::blocking;
use crate::source::names;

const MAX_REQUEST: usize = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const FRAME: u64 = 128 << 10;

pub fn router(member: Arc<Member>, cache: Arc<Cache>) -> Router {
    Router::new().route(PEER_PATH, post(answer)).with_state((member, cache))
}

async fn answer(
    State((member, cache)): State<(Arc<Member>, Arc<Cache>)>,
    request: Request,
) -> Result<Body, StatusCode> {
    let request =
        tokio::time::timeout(REQUEST_TIMEOUT, axum::body::to_bytes(request.into_body(), MAX_REQUEST));
    let Ok(Ok(request)) = request.await else { return Err(StatusCode::BAD_REQUEST) };
    let readers: Vec<_> = member.peers().await.readers.iter().filter_map(|key| parse_key(key)).collect();
    let (question, exchange) = member.keys.hear(&request, &readers).ok_or(StatusCode::FORBIDDEN)?;
    let question: Question = serde_json::from_slice(&question).map_err(|_| StatusCode::BAD_REQUEST)?;
    let content = blocking(move || open(&cache, &question)).await.ok_or(StatusCode::NOT_FOUND)?;

    let (nonce, cipher) = exchange.begin_answer();
    let frames = stream::try_unfold((content, cipher), |(mut content, mut cipher)| {
        blocking(move || {
            let mut bytes = Vec::with_capacity(FRAME as usize);
            content.by_ref().take(FRAME).read_to_end(&mut bytes)?;
            io::Result::Ok((!bytes.is_empty()).then(|| (cipher.frame(bytes), (content, cipher))))
        })
    });
    Ok(Body::from_stream(stream::iter([Ok(nonce)]).chain(frames)))
}

/// Nothing is hashed here: the reader trusts no byte until it has the digest that it was told.
fn open(cache: &Cache, question: &Question) -> Option<Box<dyn Read + Send>> {
    let (folder, main) = cache.locate(&question.digest)?;
    let Some(name) = &question.file else {
        let with_size = |name: String| folder.join(&name).metadata().ok().map(|file| (name, file.len()));
        let sizes = names::walk(&folder).ok()?.into_iter().filter_map(with_size).collect();
        return Some(Box::new(io::Cursor::new(serde_json::to_vec(&Index { main, sizes }).ok()?)));
    };
    let mut file = File::open(folder.join(names::contained(name).ok()?)).ok()?;
    file.seek(SeekFrom::Start(question.offset)).ok()?;
    Some(Box::new(file))
}
