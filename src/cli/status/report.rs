//! What `modelet status` prints.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::api::{ModelReplica, ModelServer, reason};
use crate::cli::cluster::printable;

type Row = [String; 7];

const HEADER: [&str; 7] = ["NODE", "STATE", "TRAFFIC", "REVISION", "ENGINE", "REASON", "MESSAGE"];
const CONDITIONS: [&str; 5] =
    [reason::READY, reason::UP_TO_DATE, reason::RECONCILING, reason::STALLED, reason::DEGRADED];

/// By namespace and name.
#[derive(Default)]
pub struct Report(BTreeMap<String, Section>);

#[derive(Default, PartialEq)]
struct Section {
    headline: String,
    /// By node.
    rows: BTreeMap<String, Row>,
}

impl Report {
    pub fn new<'a>(
        servers: impl IntoIterator<Item = &'a ModelServer>,
        replicas: impl IntoIterator<Item = &'a ModelReplica>,
    ) -> Self {
        let title =
            |namespace: Option<String>, name: &str| format!("{}/{name}", namespace.unwrap_or_default());
        let section = |server| Section { headline: headline(server), rows: BTreeMap::new() };
        let mut sections: BTreeMap<_, _> = servers
            .into_iter()
            .map(|server| (title(server.namespace(), &server.name_any()), section(server)))
            .collect();
        for replica in replicas {
            if let Some(section) = sections.get_mut(&title(replica.namespace(), &replica.spec.server)) {
                section.rows.insert(replica.spec.node.clone(), row(replica));
            }
        }
        Self(sections)
    }

    /// The text of all that differs from `earlier`.
    pub fn since(&self, earlier: &Self) -> String {
        let mut text = String::new();
        for (title, section) in
            self.0.iter().filter(|&(title, section)| earlier.0.get(title) != Some(section))
        {
            let known = earlier.0.get(title).map(|section| &section.rows);
            let header = (known.is_none() && !section.rows.is_empty()).then(|| HEADER.map(String::from));
            let changed =
                section.rows.iter().filter(|&(node, row)| known.and_then(|rows| rows.get(node)) != Some(row));
            let gone =
                known.into_iter().flat_map(BTreeMap::keys).filter(|node| !section.rows.contains_key(*node));
            let gone = gone.map(|node| [node.as_str(), "Removed", "", "", "", "", ""].map(String::from));
            let widths: [usize; 7] = std::array::from_fn(|i| {
                section.rows.values().map(|row| row[i].len()).fold(HEADER[i].len(), usize::max)
            });

            text += &format!("{title}: {}\n", section.headline);
            for row in header.into_iter().chain(changed.map(|(_, row)| row.clone())).chain(gone) {
                let line: String =
                    row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}")).collect();
                text += &format!("{}\n", line.trim_end());
            }
        }
        for title in earlier.0.keys().filter(|title| !self.0.contains_key(*title)) {
            text += &format!("{title}: deleted\n");
        }
        text
    }
}

fn headline(server: &ModelServer) -> String {
    let Some(status) = server
        .status
        .as_ref()
        .filter(|status| Some(status.observed_generation) == server.metadata.generation)
    else {
        return "waiting for the operator to see the latest spec".into();
    };
    let holds = |kind: &str| status.condition(kind).is_some_and(|condition| condition.status == "True");
    let not_ready = (!holds(reason::READY)).then_some("NotReady");
    let conditions: Vec<_> =
        not_ready.into_iter().chain(CONDITIONS.into_iter().filter(|kind| holds(kind))).collect();
    let phase = status.rollout.phase.map(|phase| format!("[{phase:?}] ")).unwrap_or_default();
    format!("{}: {phase}{}", conditions.join(", "), printable(&status.message))
}

fn row(replica: &ModelReplica) -> Row {
    let status = replica.status.clone().unwrap_or_default();
    let traffic = status.in_traffic.map(|is_in| if is_in { "in" } else { "out" }.to_owned());
    let state = status.state.map(|state| format!("{state:?}"));
    let message = status.message.unwrap_or_default();
    [
        Some(replica.spec.node.clone()),
        state,
        traffic,
        status.revision,
        status.engine,
        status.reason,
        Some(message),
    ]
    .map(|cell| printable(cell.as_deref().unwrap_or("-")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn report(nodes: &[(&str, &str)]) -> Report {
        let ready = json!({"type": "Ready", "status": "True", "reason": "", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
        let server = json!({
            "metadata": {"namespace": "shop", "name": "till", "generation": 1},
            "spec": {"models": []},
            "status": {"observedGeneration": 1, "conditions": [ready], "message": "all\u{1b}well"},
        });
        let replica = |&(node, state): &(&str, &str)| {
            let spec = json!({"server": "till", "node": node, "placed": true, "traffic": true, "config": {"models": []}});
            serde_json::from_value(
                json!({"metadata": {"namespace": "shop"}, "spec": spec, "status": {"state": state, "inTraffic": true}}),
            )
            .unwrap()
        };
        Report::new([&serde_json::from_value(server).unwrap()], &Vec::from_iter(nodes.iter().map(replica)))
    }

    #[test]
    fn the_headline_has_the_phase() {
        let status = json!({"observedGeneration": 1, "message": "waits", "rollout": {"phase": "Holding"}});
        let server = json!({"metadata": {"generation": 1}, "spec": {"models": []}, "status": status});
        assert_eq!(headline(&serde_json::from_value(server).unwrap()), "NotReady: [Holding] waits");
    }

    #[test]
    fn a_watch_prints_only_the_nodes_that_changed() {
        let before = report(&[("a", "Serving"), ("b", "Serving"), ("c", "Serving")]);
        let after = report(&[("a", "Serving"), ("b", "Swapping")]);
        assert_eq!(before.since(&before), "");
        assert_eq!(before.since(&Report::default()).lines().count(), 5);
        assert_eq!(
            after.since(&before),
            "shop/till: Ready: all well\n  b     Swapping  in       -         -       -\n  c     Removed\n"
        );
        assert_eq!(Report::default().since(&after), "shop/till: deleted\n");
    }
}
