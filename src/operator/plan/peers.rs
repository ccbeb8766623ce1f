//! Introduces each replica that lacks its revision to a few replicas that have the bytes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::clock::Clock;
use super::decision::Decision;
use super::observed::{Contact, PodView};
use crate::api::{Mode, RolloutRecord};
use crate::contract::{ModelConfig, Peer, Peers};

const SOURCES_FOR_EACH: usize = 3;
/// Bounds a source's load, and the size of its annotation.
const READERS_FOR_EACH: usize = 64;
/// Using a source costs two writes, so a source is given this many readers before the next one is used.
const READERS_AT_A_TIME: usize = 8;
/// How long a reader may wait for its first byte before its introduction is sent again. A reader that is
/// refused turns to the model's source after 8 s, so this must be much shorter.
const RESEND_AFTER: Duration = Duration::from_secs(2);

struct Source<'a> {
    pod: &'a str,
    peer: Peer,
    is_sick: bool,
    readers: Vec<String>,
}

/// The replicas that have one revision.
#[derive(Default)]
struct Sources<'a> {
    all: Vec<Source<'a>>,
    by_key: HashMap<&'a str, usize>,
    /// Those that can take another reader, the preferred ones first.
    open: BTreeSet<(bool, usize, usize)>,
}

/// The peers file of each pod that needs one, by the pod's name.
pub fn introduce<'a>(decisions: &[Decision<'a>], record: &RolloutRecord) -> BTreeMap<&'a str, Peers> {
    let pods = || {
        let placed = decisions.iter().filter(|decision| decision.is_placed());
        placed.flat_map(|decision| decision.node.live_pods().map(move |view| (decision, view)))
    };
    let key = |view: &PodView<'a>| view.probe.report.as_ref()?.peer_key.as_deref();
    let readers = pods().filter_map(|(decision, view)| {
        let config = &decision.config;
        let prefetch = config.prefetch.iter().map(|prefetch| (prefetch.revision.as_str(), &prefetch.models));
        let mut wanted = [(config.revision.as_str(), &config.models)].into_iter().chain(prefetch);
        let (revision, models) = wanted.find(|(revision, _)| {
            !revision.is_empty() && !revisions_on(view).any(|cached| cached == *revision)
        })?;
        Some((decision, view, key(view)?, revision, models))
    });
    let readers: Vec<_> = readers.collect();
    if readers.is_empty() {
        return BTreeMap::new();
    }

    let mut sources: BTreeMap<&str, Sources> = BTreeMap::new();
    for (decision, view) in pods().filter(|(_, view)| view.probe.contact == Contact::Answering) {
        let (Some(key), Some(address)) = (key(view), view.pod.status_address) else { continue };
        for revision in revisions_on(view) {
            sources.entry(revision).or_default().add(
                &view.pod.name,
                key,
                address.to_string(),
                decision.node.is_sick(),
            );
        }
    }

    let mut files: BTreeMap<&str, Peers> = BTreeMap::new();
    for (decision, view, key, revision, models) in readers {
        let holders = if sources.contains_key(revision) { Some(revision) } else { cached_by(models, record) };
        let chosen = holders
            .and_then(|revision| sources.get_mut(revision))
            .map(|sources| sources.choose(&view.pod.name, key, &introduced_already(decision, view)));
        let file =
            Peers { revision: revision.to_owned(), sources: chosen.unwrap_or_default(), readers: Vec::new() };
        files.insert(&view.pod.name, file);
    }
    let in_use =
        sources.into_values().flat_map(|sources| sources.all).filter(|source| !source.readers.is_empty());
    for source in in_use {
        files.entry(source.pod).or_default().readers.extend(source.readers);
    }
    files
}

/// The pods whose kubelet may have missed their peers file: each reader that still has no bytes, and its
/// sources. Each is named once for each wait, since a reader that loads from its cache gets no bytes either.
pub fn may_have_missed<'a>(
    decisions: &[Decision<'a>],
    files: &BTreeMap<&'a str, Peers>,
    clock: &Clock,
) -> BTreeSet<&'a str> {
    let pods = || decisions.iter().flat_map(|decision| decision.node.live_pods());
    let mut overdue_since: HashMap<&str, Timestamp> = HashMap::new();
    for view in pods() {
        let (Some(file), Some(report)) = (files.get(view.pod.name.as_str()), &view.probe.report) else {
            continue;
        };
        let is_waiting = !file.sources.is_empty()
            && report.progress.as_ref().is_some_and(|progress| progress.fetched_bytes == 0);
        if is_waiting && clock.has_passed(view.probe.progress_since, RESEND_AFTER) {
            let since = view.probe.progress_since + RESEND_AFTER;
            for key in file.sources.iter().map(|source| &source.key).chain(&report.peer_key) {
                overdue_since.entry(key).and_modify(|latest| *latest = since.max(*latest)).or_insert(since);
            }
        }
    }
    let is_due = |view: &&PodView| {
        let key = view.probe.report.as_ref().and_then(|report| report.peer_key.as_deref());
        view.pod.config_sent < key.and_then(|key| overdue_since.get(key)).copied()
    };
    pods().filter(is_due).map(|view| view.pod.name.as_str()).collect()
}

/// The revisions whose files a pod has: the one that it serves, and one that it has downloaded ahead.
fn revisions_on<'a>(view: &PodView<'a>) -> impl Iterator<Item = &'a str> {
    let report = view.probe.report.as_ref();
    let served = report.and_then(|report| Some(report.serving.as_ref()?.revision.as_str()));
    let prefetched = report
        .and_then(|report| report.prefetched.as_ref())
        .filter(|prefetched| !prefetched.models.is_empty());
    served.into_iter().chain(
        prefetched
            .map(|prefetched| prefetched.revision.as_str())
            .filter(|&revision| Some(revision) != served),
    )
}

/// The settled revision, if its replicas have some of these models in their caches. They keep
/// the previous revision's too.
fn cached_by<'r>(models: &[ModelConfig], record: &'r RolloutRecord) -> Option<&'r str> {
    let mut pins = record.settled.iter().chain(&record.previous).flat_map(|revision| &revision.pins);
    let is_cached = pins.any(|pin| models.iter().any(|model| model.sha256.as_ref() == Some(&pin.sha256)));
    record.settled.as_ref().filter(|_| is_cached).map(|settled| settled.revision.as_str())
}

impl<'a> Sources<'a> {
    fn add(&mut self, pod: &'a str, key: &'a str, address: String, is_sick: bool) {
        let index = self.all.len();
        self.all.push(Source {
            pod,
            peer: Peer { address, key: key.to_owned() },
            is_sick,
            readers: Vec::new(),
        });
        self.by_key.insert(key, index);
        self.open.insert(self.rank(index));
    }

    fn rank(&self, index: usize) -> (bool, usize, usize) {
        let source = &self.all[index];
        (source.is_sick, source.readers.len() / READERS_AT_A_TIME, index)
    }

    /// Picks sources for the reader in `pod`. It keeps the sources that it `knows` while any of them is
    /// usable, so that each finished download does not rewrite every other reader's file.
    fn choose(&mut self, pod: &str, key: &str, knows: &[Peer]) -> Vec<Peer> {
        let known = knows.iter().filter_map(|peer| {
            let index = *self.by_key.get(peer.key.as_str())?;
            (self.all[index].peer == *peer && self.open.contains(&self.rank(index))).then_some(index)
        });
        let mut chosen: Vec<_> = known.take(SOURCES_FOR_EACH).collect();
        if chosen.is_empty() {
            let others =
                self.open.iter().map(|&(_, _, index)| index).filter(|&index| self.all[index].pod != pod);
            chosen.extend(others.take(SOURCES_FOR_EACH));
        }
        for &index in &chosen {
            self.open.remove(&self.rank(index));
            self.all[index].readers.push(key.to_owned());
            if self.all[index].readers.len() < READERS_FOR_EACH {
                self.open.insert(self.rank(index));
            }
        }
        chosen.into_iter().map(|index| self.all[index].peer.clone()).collect()
    }
}

fn introduced_already(decision: &Decision, view: &PodView) -> Vec<Peer> {
    let peers = match view.pod.mode {
        Mode::DaemonSet => {
            view.pod.peers_annotation.as_deref().and_then(|text| serde_json::from_str(text).ok())
        }
        Mode::StaticPod => decision.node.current.peers.clone(),
    };
    peers.map(|peers: Peers| peers.sources).unwrap_or_default()
}
