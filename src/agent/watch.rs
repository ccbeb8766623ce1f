//! A local copy of a list of API objects, which is either complete or absent.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::{FutureExt, Stream, StreamExt};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{self, Store};
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::api::is_expired_watch;

/// A connection to an API server that lost power looks idle, and is given up only after this long.
const WATCH_SECONDS: u32 = 30;

/// Why no list has succeeded yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unlisted {
    Waiting,
    Forbidden,
}

pub struct Watch<K: Resource<DynamicType = ()> + 'static> {
    store: Store<K>,
    was_forbidden: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watch<K> {
    pub fn start(api: Api<K>, fields: &str, changed: Arc<Notify>) -> Self {
        let config = watcher::Config::default().fields(fields).timeout(WATCH_SECONDS);
        Self::follow(watcher(api, config).default_backoff(), fields.to_owned(), changed)
    }

    fn follow(
        events: impl Stream<Item = watcher::Result<Event<K>>> + Send + 'static,
        fields: String,
        changed: Arc<Notify>,
    ) -> Self {
        let (store, writer) = reflector::store();
        let was_forbidden = Arc::new(AtomicBool::new(false));
        let forbidden = was_forbidden.clone();
        let events = events.modify(|object| object.meta_mut().managed_fields = None);
        let task = events.reflect(writer).for_each(move |event| {
            if let Some(error) = event.err().filter(|error| !is_expired_watch(error)) {
                tracing::warn!(fields, %error, "cannot watch the API server; static pods stay as they are");
                forbidden.fetch_or(is_forbidden_list(&error), Relaxed);
            }
            changed.notify_one();
            std::future::ready(())
        });
        Self { store, was_forbidden, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    pub fn objects(&self) -> Result<Vec<Arc<K>>, Unlisted> {
        match self.store.wait_until_ready().now_or_never() {
            Some(Ok(())) => Ok(self.store.state()),
            _ if self.was_forbidden.load(Relaxed) => Err(Unlisted::Forbidden),
            _ => Err(Unlisted::Waiting),
        }
    }
}

fn is_forbidden_list(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.is_forbidden())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use k8s_openapi::api::core::v1::Secret;
    use kube::ResourceExt;

    use super::*;

    fn named(name: &str) -> Secret {
        let mut secret = Secret::default();
        secret.metadata.name = Some(name.into());
        secret
    }

    #[tokio::test]
    async fn only_a_finished_list_or_a_deletion_takes_an_object_away() {
        let steps = [
            (Ok(Event::Init), None),
            (Ok(Event::InitApply(named("a"))), None),
            (Ok(Event::InitApply(named("b"))), None),
            (Ok(Event::InitDone), Some("ab")),
            (Err(watcher::Error::NoResourceVersion), Some("ab")),
            (Ok(Event::Init), Some("ab")),
            (Ok(Event::InitApply(named("c"))), Some("ab")),
            (Err(watcher::Error::NoResourceVersion), Some("ab")),
            (Ok(Event::Init), Some("ab")),
            (Ok(Event::InitApply(named("b"))), Some("ab")),
            (Ok(Event::InitDone), Some("b")),
            (Ok(Event::Delete(named("b"))), Some("")),
        ];
        let ((sender, events), changed) = (futures::channel::mpsc::unbounded(), Arc::new(Notify::new()));
        let watch = Watch::follow(events, String::new(), changed.clone());
        for (step, (event, expected)) in steps.into_iter().enumerate() {
            sender.unbounded_send(event).unwrap();
            changed.notified().await;
            let names =
                watch.objects().ok().map(|all| all.iter().map(|o| o.name_any()).collect::<BTreeSet<_>>());
            assert_eq!(names.map(String::from_iter).as_deref(), expected, "step {step}");
        }
    }
}
