//! One watch for each kind of object.

use futures::StreamExt;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Node, Pod, Service};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, watcher};
use kube::{Api, Client};
use tokio::sync::mpsc::Sender;
use tokio::task::JoinSet;

use super::{Key, Store, Update, Watched, version};
use crate::api::{ModelReplica, ModelServer, is_expired_watch, labels};

/// A whole page of a list is in memory at once, so this sets the operator's peak memory.
const PAGE_SIZE: u32 = 100;
/// Each watch is renewed this often, which replaces a connection that died unnoticed.
const WATCH_SECONDS: u32 = 60;

/// The watches end when the result is dropped.
pub fn start_watches(client: &Client, updates: &Sender<Update>) -> JoinSet<()> {
    let all = || Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
    let (label, value) = labels::MANAGED_BY;
    let ours = || all().labels(&format!("{label}={value}"));
    let mut tasks = JoinSet::new();
    tasks.spawn(follow::<ModelServer>(client.clone(), all(), updates.clone()));
    tasks.spawn(follow::<ModelReplica>(client.clone(), all(), updates.clone()));
    tasks.spawn(follow::<Node>(client.clone(), all(), updates.clone()));
    // Other people's pods say how much room a node has.
    tasks.spawn(follow::<Pod>(client.clone(), all().fields("status.phase!=Succeeded"), updates.clone()));
    tasks.spawn(follow::<Event>(client.clone(), all().fields("type=Warning"), updates.clone()));
    tasks.spawn(follow::<ConfigMap>(client.clone(), ours(), updates.clone()));
    tasks.spawn(follow::<Service>(client.clone(), ours(), updates.clone()));
    tasks.spawn(follow::<DaemonSet>(client.clone(), ours(), updates.clone()));
    tasks
}

async fn follow<K: Watched>(client: Client, config: Config, updates: Sender<Update>) {
    let mut events = watcher(Api::<K>::all(client), config).default_backoff().boxed();
    while let Some(event) = events.next().await {
        match event.map(update) {
            Ok(update) => drop(updates.send(update).await),
            Err(error) if is_expired_watch(&error) => {}
            Err(error) => tracing::warn!(kind = %K::kind(&()), %error, "cannot watch the API server"),
        }
    }
}

fn update<K: Watched>(event: watcher::Event<K>) -> Update {
    let exists = !matches!(event, watcher::Event::Delete(_));
    match event {
        watcher::Event::Init => Box::new(|store| K::table(store).begin_list()),
        watcher::Event::InitDone => Box::new(|store| {
            K::table(store).end_list().iter().for_each(|key| store.forget::<K>(key));
        }),
        watcher::Event::InitApply(object)
        | watcher::Event::Apply(object)
        | watcher::Event::Delete(object) => {
            let (key, version) = (Key::of(object.meta()), version(&object));
            let row = object.into_row().filter(|_| exists);
            Box::new(move |store: &mut Store| store.put::<K>(&key, version, row))
        }
    }
}
