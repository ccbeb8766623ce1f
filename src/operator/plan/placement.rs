//! Which nodes hold a replica. A replica stays until its node is unfit or there are too many replicas.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::health::{Assessed, Health};
use super::replica::Replica;
use crate::api::{Cause, PodSettings, reason};
use crate::contract::Fault;

const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// If more replicas than this cannot start, the pod is more likely at fault than their nodes.
const MOST_STUCK: usize = 2;

pub struct Placement<'a> {
    /// The nodes that hold a replica, in order of name.
    pub nodes: Vec<&'a Assessed<'a>>,
    pub wanted: usize,
    /// Why fewer replicas are on fit nodes than are wanted.
    pub shortfall: Option<Cause>,
}

/// Without a count of `replicas`, every selected node gets one.
pub fn place<'a>(nodes: &'a [Assessed<'a>], replicas: Option<usize>, pod: &PodSettings) -> Placement<'a> {
    let stays =
        |node: &Assessed| node.current.placed && (node.has_started() || node.lacks_room_for(pod).is_none());
    let mut placer = Placer { nodes, pod, placed: nodes.iter().map(stays).collect() };
    let wanted = match replicas {
        Some(count) => {
            placer.place_some(count);
            count
        }
        None => {
            placer.place_all();
            nodes.iter().filter(|node| node.selected).count()
        }
    };
    let fit = placer.holders().filter(|node| node.is_fit()).count();
    let is_short = fit < wanted || (fit == 0 && replicas.is_none());
    Placement {
        nodes: placer.holders().collect(),
        wanted,
        shortfall: is_short.then(|| placer.explain_shortfall(wanted)),
    }
}

/// The names of those of `holders` whose replica cannot start, for a reason of the node's own.
pub fn stuck_replicas<'a>(holders: impl Iterator<Item = &'a Assessed<'a>> + Clone) -> Vec<&'a str> {
    let works_elsewhere = holders.clone().any(Assessed::is_ready);
    let stuck = holders.filter(|node| {
        node.is_fit()
            && !node.is_ready()
            && (node.has_fault(Fault::Node)
                || (works_elsewhere && !node.has_started() && node.trouble.is_some()))
    });
    stuck.take(MOST_STUCK).map(|node| node.name()).collect()
}

struct Placer<'a, 'p> {
    nodes: &'a [Assessed<'a>],
    pod: &'p PodSettings,
    /// For each node, whether it holds a replica.
    placed: Vec<bool>,
}

impl<'a> Placer<'a, '_> {
    fn holders(&self) -> impl Iterator<Item = &'a Assessed<'a>> + Clone {
        self.nodes.iter().zip(&self.placed).filter_map(|(node, placed)| placed.then_some(node))
    }

    fn indices(&self, test: impl Fn(&Assessed, bool) -> bool) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&index| test(&self.nodes[index], self.placed[index])).collect()
    }

    fn has_room(&self, node: &Assessed) -> bool {
        node.selected && node.view.node.is_ready() && node.lacks_room_for(self.pod).is_none()
    }

    /// Places a replica on every selected node that has room. A sick node keeps its pod, out of traffic, as
    /// there is nowhere else for the pod to go.
    fn place_all(&mut self) {
        for index in self.indices(|node, placed| !placed && self.has_room(node)) {
            self.placed[index] = true;
        }
        let fit = || self.holders().filter(|node| node.is_fit());
        let awaits_successor = fit().next().is_some() && !fit().any(|node| Replica::unchanged(node).serves());
        for index in self.indices(|node, _| !node.selected) {
            self.placed[index] &= awaits_successor && self.nodes[index].is_ready();
        }
    }

    fn place_some(&mut self, count: usize) {
        let nodes = self.nodes;
        let stuck = stuck_replicas(self.holders());
        // With every replica down a new one is placed, even if too many nodes look bad to quarantine them.
        let all_down = self.holders().all(|node| node.down);
        let mut kept = self
            .indices(|node, placed| placed && node.is_fit() && !all_down && !stuck.contains(&node.name()));
        self.resize(&mut kept, count);
        if all_down && kept.is_empty() && count > 0 {
            self.place_on_least_sick();
        }

        // An old replica goes only once a new one serves in its place.
        let serving = kept.iter().filter(|&&index| Replica::unchanged(&nodes[index]).serves()).count();
        let mut leaving = self.indices(|node, placed| placed && !node.is_fit());
        leaving.sort_by_key(|&index| {
            Reverse((nodes[index].may_serve(), !nodes[index].down, nodes[index].current.traffic))
        });
        for (rank, index) in leaving.into_iter().enumerate() {
            // A replica on a deselected node waits only for those replacements that have found a node.
            let needed = if nodes[index].selected { count } else { kept.len() };
            self.placed[index] = serving + rank < needed;
        }
        // A stuck replica stays until the others serve. Otherwise its node would be chosen again.
        for index in self.indices(|node, _| stuck.contains(&node.name())) {
            self.placed[index] = serving < count;
        }
    }

    /// Removes or adds replicas until `kept` has `count`, spreading them over zones.
    fn resize(&mut self, kept: &mut Vec<usize>, count: usize) {
        let nodes = self.nodes;
        let mut zones: BTreeMap<Option<&str>, usize> = BTreeMap::new();
        for &index in kept.iter() {
            *zones.entry(zone(&nodes[index])).or_default() += 1;
        }
        while kept.len() > count {
            let how_expendable = |&position: &usize| {
                let node = &nodes[kept[position]];
                (node.down, !node.may_serve(), node.quarantine.is_some(), zones[&zone(node)])
            };
            let Some(position) = (0..kept.len()).max_by_key(how_expendable) else { break };
            let index = kept.remove(position);
            self.placed[index] = false;
            *zones.entry(zone(&nodes[index])).or_default() -= 1;
        }
        if kept.len() == count {
            return;
        }

        // Where every node looks bad, serving from one of them is better than not serving.
        let any_good = nodes.iter().any(|node| node.selected && node.health == Health::Good);
        let mut spare = self.indices(|node, placed| {
            !placed && (node.health == Health::Good || !(any_good || node.is_sick())) && self.has_room(node)
        });
        while kept.len() < count {
            let preference = |&position: &usize| {
                let node = &nodes[spare[position]];
                let in_zone = zones.get(&zone(node)).copied().unwrap_or(0);
                (in_zone, node.quarantine.is_some(), Reverse(node.view.free.bytes))
            };
            let Some(position) = (0..spare.len()).min_by_key(preference) else { break };
            let index = spare.remove(position);
            self.placed[index] = true;
            *zones.entry(zone(&nodes[index])).or_default() += 1;
            kept.push(index);
        }
    }

    /// The last resort when every replica is down. It still avoids nodes that the administrator cordoned or
    /// tainted.
    fn place_on_least_sick(&mut self) {
        let usable = self
            .indices(|node, placed| !placed && !node.down && !node.view.node.cordoned && self.has_room(node));
        let is_still_bad = |&index: &usize| {
            self.nodes[index].quarantine.as_ref().is_none_or(|quarantine| quarantine.clear_since.is_none())
        };
        if let Some(index) = usable.into_iter().min_by_key(is_still_bad) {
            self.placed[index] = true;
        }
    }

    fn explain_shortfall(&self, wanted: usize) -> Cause {
        let why_unfit = |node: &Assessed| {
            let cause = match &node.health {
                Health::Sick(cause) | Health::Tolerated(cause) => cause.clone(),
                Health::Good if node.view.node.is_ready() => node.lacks_room_for(self.pod)?,
                Health::Good => Cause::new(reason::NODE_NOT_READY, "the node is not ready"),
            };
            Some(cause.on_node(node.name()))
        };
        // A node that holds a replica is the one that the user will ask about.
        let mut unused = self.indices(|node, placed| node.selected && !(placed && node.is_fit()));
        unused.sort_by_key(|&index| !self.placed[index]);
        if let Some(cause) = unused.into_iter().find_map(|index| why_unfit(&self.nodes[index])) {
            return cause;
        }
        let mut tainted = self.nodes.iter().filter(|node| node.matches_selector && !node.selected);
        let aside =
            tainted.find_map(why_unfit).map(|cause| format!(" ({})", cause.message)).unwrap_or_default();
        match self.nodes.iter().filter(|node| node.selected).count() {
            0 => Cause::new(
                reason::NO_MATCHING_NODES,
                format!("no node fits nodeSelector, nodeExpressions and tolerations{aside}"),
            ),
            selected => Cause::new(
                reason::NOT_ENOUGH_NODES,
                format!(
                    "{wanted} replicas are wanted and only {selected} nodes fit nodeSelector, nodeExpressions and tolerations{aside}"
                ),
            ),
        }
    }
}

fn zone<'a>(node: &Assessed<'a>) -> Option<&'a str> {
    node.view.node.labels.get(ZONE_LABEL).map(String::as_str)
}
