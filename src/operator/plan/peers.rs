//! Introduces each replica that lacks its revision to a few that have it.

use std::collections::BTreeMap;

use super::observed::{Contact, PodView};
use super::slot::Slot;
use crate::api::Mode;
use crate::contract::{Peer, Peers};

const SOURCES_FOR_EACH: usize = 3;
/// Bounds a source's load, and the size of its annotation.
const READERS_FOR_EACH: usize = 64;
/// Each source that is drawn on costs two writes, so it takes this many readers before the next is.
const READERS_AT_A_TIME: usize = 8;

struct Source<'a> {
    pod: &'a str,
    peer: Peer,
    sick: bool,
    readers: Vec<String>,
}

/// The peers file of each pod that needs one, by the pod's name.
pub fn introduce<'a>(slots: &[Slot<'a>]) -> BTreeMap<&'a str, Peers> {
    let pods = || {
        slots
            .iter()
            .filter(|slot| slot.next.placed)
            .flat_map(|slot| slot.live_pods().map(move |view| (slot, view)))
    };
    let serves = |view: &PodView<'a>| Some(view.probe.report.as_ref()?.serving.as_ref()?.revision.as_str());
    let key = |view: &PodView| view.probe.report.as_ref()?.peer_key.clone();

    let mut sources: BTreeMap<&str, Vec<Source>> = BTreeMap::new();
    for (slot, view) in pods().filter(|(_, view)| view.probe.contact == Contact::Answering) {
        if let (Some(revision), Some(key), Some(address)) = (serves(view), key(view), view.pod.status_address)
        {
            let peer = Peer { address: address.to_string(), key };
            let source = Source { pod: &view.pod.name, peer, sick: slot.is_sick(), readers: Vec::new() };
            sources.entry(revision).or_default().push(source);
        }
    }

    let mut files: BTreeMap<&str, Peers> = BTreeMap::new();
    for (slot, view) in pods() {
        let revision = &slot.next.config.revision;
        let Some(key) = key(view).filter(|_| !revision.is_empty() && serves(view) != Some(revision)) else {
            continue;
        };
        let known = introduced_already(slot, view);
        let holders = sources.get_mut(revision.as_str()).map(Vec::as_mut_slice).unwrap_or_default();
        let mut open: Vec<_> =
            holders.iter_mut().filter(|source| source.readers.len() < READERS_FOR_EACH).collect();
        // An introduction that stands is kept, so that each finished download does not rewrite the rest.
        if open.iter().any(|source| known.contains(&source.peer)) {
            open.retain(|source| known.contains(&source.peer));
            open.sort_by_key(|source| known.iter().position(|peer| *peer == source.peer));
        } else {
            open.sort_by_key(|source| (source.sick, source.readers.len() / READERS_AT_A_TIME));
        }
        let chosen = open.into_iter().take(SOURCES_FOR_EACH).map(|source| {
            source.readers.push(key.clone());
            source.peer.clone()
        });
        files.insert(
            &view.pod.name,
            Peers { revision: revision.clone(), sources: chosen.collect(), readers: Vec::new() },
        );
    }
    for source in sources.into_values().flatten().filter(|source| !source.readers.is_empty()) {
        files.entry(source.pod).or_default().readers = source.readers;
    }
    files
}

fn introduced_already(slot: &Slot, view: &PodView) -> Vec<Peer> {
    let peers = match view.pod.mode {
        Mode::DaemonSet => {
            view.pod.peers_annotation.as_deref().and_then(|text| serde_json::from_str(text).ok())
        }
        Mode::StaticPod => slot.next.peers.clone(),
    };
    peers.map(|peers: Peers| peers.sources).unwrap_or_default()
}
