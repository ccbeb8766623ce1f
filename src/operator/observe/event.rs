//! The few Warning events that report problems which no object's status shows.

use k8s_openapi::api::core::v1::Event;

use super::{Affected, Key, Store, Table, Watched};
use crate::operator::plan::KERNEL_EVENTS;
use crate::operator::plan::observed::{Warning, abridged};

#[derive(Debug, PartialEq)]
pub struct WarningRecord {
    pub subject: Subject,
    pub warning: Warning,
}

#[derive(Debug, PartialEq)]
pub enum Subject {
    Node(String),
    Pod(String),
    DaemonSet(String),
}

impl Watched for Event {
    type Row = WarningRecord;

    fn into_row(self) -> Option<WarningRecord> {
        let (reason, message, name) =
            (self.reason?, self.message.unwrap_or_default(), self.involved_object.name?);
        let subject = match self.involved_object.kind?.as_str() {
            // A tenant may write events about a node too, but only in the tenant's own namespace.
            "Node"
                if KERNEL_EVENTS.contains(&reason.as_str())
                    && self.metadata.namespace.as_deref() == Some("default") =>
            {
                Subject::Node(name)
            }
            "Pod" if keeps_pod_from_starting(&reason, &message) => Subject::Pod(name),
            "DaemonSet" if reason == "FailedCreate" => Subject::DaemonSet(name),
            _ => return None,
        };
        let created = self.metadata.creation_timestamp?.0;
        let first = self.first_timestamp.map_or(created, |time| time.0);
        let (count, last) = match self.series {
            Some(series) => (series.count, series.last_observed_time.map(|time| time.0)),
            None => (self.count, self.last_timestamp.map(|time| time.0)),
        };
        let count = count.and_then(|count| count.try_into().ok()).unwrap_or(1);
        let warning =
            Warning { reason, message: abridged(message), count, first, last: last.unwrap_or(first) };
        Some(WarningRecord { subject, warning })
    }

    fn table(store: &mut Store) -> &mut Table<WarningRecord> {
        &mut store.warnings
    }

    fn note_change(key: &Key, record: &WarningRecord, affected: &mut Affected) {
        match &record.subject {
            Subject::Node(_) => affected.all_servers = true,
            Subject::DaemonSet(name) => drop(affected.servers.insert(Key::new(&key.namespace, name))),
            // A refused static pod has no mirror to say whose it is, but its name starts with its server's.
            Subject::Pod(name) => {
                let prefixes = name.match_indices('-').map(|(end, _)| &name[..end]);
                affected.servers.extend(prefixes.map(|server| Key::new(&key.namespace, server)));
            }
        }
    }
}

fn keeps_pod_from_starting(reason: &str, message: &str) -> bool {
    match reason {
        // A mount also fails once, harmlessly, while the kubelet's cache fills.
        "FailedMount" => message.contains("not found") || message.contains("non-existent"),
        "FailedCreatePodSandBox" | "NodePorts" | "UnexpectedAdmissionError" => true,
        _ => reason.starts_with("OutOf"),
    }
}
