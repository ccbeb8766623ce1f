//! Downloads a later revision into the cache, beside the loader and without loading it.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::retry;
use super::wanted::Wanted;
use crate::contract::{Failure, Prefetch, Prefetched, ServedModel};
use crate::server::state::Server;
use crate::source::{AssetName, Progress};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Follows the config's `prefetch`. A new config with the same one does not interrupt it.
pub async fn follow(server: &Server, wanted: watch::Receiver<Wanted>) -> Infallible {
    let asked_for = |wanted: &Wanted| wanted.config().and_then(|config| config.prefetch.clone());
    let mut changes = wanted.clone();
    loop {
        let prefetch = asked_for(&changes.borrow_and_update());
        server.load_status.lock().prefetched = None;
        let work = async {
            // The revision to serve comes first. It may also need the files that were prefetched last.
            while !has_settled(server, &wanted) {
                sleep(POLL_INTERVAL).await;
            }
            match &prefetch {
                Some(prefetch) => fetch_with_retries(server, prefetch).await,
                None => server.fetcher.retain_prefetched(&[]),
            }
            std::future::pending::<()>().await
        };
        let changed = async {
            if changes.wait_for(|wanted| asked_for(wanted) != prefetch).await.is_err() {
                std::future::pending().await
            }
        };
        tokio::select! {
            () = work => {}
            () = changed => {}
        }
    }
}

/// Whether the wanted revision serves or has failed.
fn has_settled(server: &Server, wanted: &watch::Receiver<Wanted>) -> bool {
    let Some(revision) = wanted.borrow().config().map(|config| config.revision.clone()) else { return false };
    let status = server.load_status.lock();
    let has_failed = status.failure.as_ref().is_some_and(|failure| failure.revision == revision);
    has_failed
        || (status.loading.is_none() && server.revision().is_some_and(|served| served.name == revision))
}

async fn fetch_with_retries(server: &Server, prefetch: &Prefetch) {
    let revision = &prefetch.revision;
    for failures in 1.. {
        let (models, failure) = match fetch(server, prefetch).await {
            Ok(models) => (models, None),
            Err(failure) => (Vec::new(), Some(failure)),
        };
        let outcome = Prefetched { revision: revision.clone(), models, failure: failure.clone() };
        let is_news = server.load_status.lock().prefetched.replace(outcome.clone()) != Some(outcome);
        let Some(Failure { reason, message, .. }) = failure else {
            return tracing::info!(revision, "prefetched");
        };
        if is_news {
            tracing::warn!(revision, %reason, problem = message, "cannot prefetch this revision");
        }
        sleep(retry::pause(reason, failures, fastrand::f64())).await;
    }
}

async fn fetch(server: &Server, prefetch: &Prefetch) -> Result<Vec<ServedModel>, Failure> {
    let fetcher = server.fetcher.for_revision(&prefetch.revision);
    // Pinned files may be in the cache already, where the download of another would evict them.
    let pins = prefetch
        .models
        .iter()
        .flat_map(|model| model.sha256.as_deref().into_iter().chain(AssetName::pins(model)));
    let (mut digests, mut models): (Vec<String>, _) = (pins.map(String::from).collect(), Vec::new());
    fetcher.retain_prefetched(&digests);
    for model in &prefetch.models {
        let files = fetcher.model(model, &Progress::default()).await.map_err(|error| Failure {
            revision: prefetch.revision.clone(),
            attempt: 0,
            model: Some(model.name.clone()),
            reason: error.reason(),
            message: error.to_string(),
        })?;
        digests.push(files.digest.clone());
        digests.extend(files.assets.values().map(|asset| asset.digest.clone()));
        fetcher.retain_prefetched(&digests);
        models.push(ServedModel {
            name: model.name.clone(),
            check_digest: files.asset_digest(AssetName::Check),
            labels_digest: files.asset_digest(AssetName::Labels),
            layout_digest: files.layout_digest(),
            digest: files.digest,
            source_version: files.source_version,
            ..ServedModel::default()
        });
    }
    Ok(models)
}
