//! A local copy of a list of API objects, which is either complete or absent.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::api::is_expired_watch;

/// A connection to an API server that lost power looks idle, and is given up only after this long.
const WATCH_SECONDS: u32 = 30;

type Objects<K> = BTreeMap<(Option<String>, String), Arc<K>>;

/// No list has succeeded yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unlisted {
    Waiting,
    Forbidden,
}

pub struct Watch<K> {
    copy: Arc<Mutex<Copy<K>>>,
    _task: AbortOnDropHandle<()>,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static> Watch<K> {
    pub fn start(api: Api<K>, fields: &str, changed: Arc<Notify>) -> Self {
        let copy = Arc::new(Mutex::new(Copy::new()));
        let config = watcher::Config::default().fields(fields).timeout(WATCH_SECONDS);
        let (shared, fields) = (copy.clone(), fields.to_owned());
        let task = watcher(api, config).default_backoff().for_each(move |event| {
            if let Err(error) = &event
                && !is_expired_watch(error)
            {
                tracing::warn!(fields, %error, "cannot watch the API server; static pods stay as they are");
            }
            shared.lock().take_in(event);
            changed.notify_one();
            std::future::ready(())
        });
        Self { copy, _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    pub fn objects(&self) -> Result<Vec<Arc<K>>, Unlisted> {
        self.copy.lock().objects()
    }
}

struct Copy<K> {
    complete: Result<Objects<K>, Unlisted>,
    /// The pages of a list that is under way.
    partial: Objects<K>,
}

impl<K: Resource> Copy<K> {
    fn new() -> Self {
        Self { complete: Err(Unlisted::Waiting), partial: Objects::new() }
    }

    fn objects(&self) -> Result<Vec<Arc<K>>, Unlisted> {
        self.complete.as_ref().map(|objects| objects.values().cloned().collect()).map_err(|&why| why)
    }

    fn take_in(&mut self, event: watcher::Result<Event<K>>) {
        let name = |object: &K| (object.namespace(), object.name_any());
        match (event, &mut self.complete) {
            (Ok(Event::Init), _) => self.partial.clear(),
            (Ok(Event::InitApply(object)), _) => drop(self.partial.insert(name(&object), object.into())),
            (Ok(Event::InitDone), complete) => *complete = Ok(std::mem::take(&mut self.partial)),
            (Ok(Event::Apply(object)), Ok(objects)) => drop(objects.insert(name(&object), object.into())),
            (Ok(Event::Delete(object)), Ok(objects)) => drop(objects.remove(&name(&object))),
            (Err(watcher::Error::InitialListFailed(kube::Error::Api(status))), Err(why))
                if status.is_forbidden() =>
            {
                *why = Unlisted::Forbidden;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    fn named(name: &str) -> Secret {
        let mut secret = Secret::default();
        secret.metadata.name = Some(name.into());
        secret
    }

    #[test]
    fn only_a_finished_list_or_a_deletion_takes_an_object_away() {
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
        let mut copy = Copy::new();
        for (step, (event, expected)) in steps.into_iter().enumerate() {
            copy.take_in(event);
            let names = copy.objects().ok().map(|all| all.iter().map(|o| o.name_any()).collect::<String>());
            assert_eq!(names.as_deref(), expected, "step {step}");
        }
    }
}
