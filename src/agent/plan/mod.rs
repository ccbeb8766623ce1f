//! What should happen to one replica's pod next. Nothing here reads a file or a clock.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::Settings;
use super::assignment::{Desired, Wanted};
use super::folders::{Author, Folders};
use super::record::{Record, Rejected};
use super::secrets::Unavailable;
use crate::api::{Cause, PodSettings, reason};
use crate::contract::{Fault, Status};

/// How long a pod is out of traffic before it is stopped. Its mirror stays Ready during the shutdown, so
/// Kubernetes would go on sending it clients.
pub const DRAIN: Duration = Duration::from_secs(3);
/// The longest that a pod keeps its files after its manifest has gone.
const SHUTDOWN: Duration = Duration::from_secs(15);
/// How often a first pod that never started is offered to the kubelet again.
const RETRY: Duration = Duration::from_secs(180);

pub struct Observed<'a> {
    pub desired: Desired<'a>,
    pub record: Option<Record>,
    pub manifest: Author,
    /// What answers on the current manifest's status port.
    pub status: Option<Status>,
    /// Whether every Secret of the wanted pod and config is at hand.
    pub secrets: Result<(), Unavailable>,
    pub since_pod_changed: Duration,
    pub since_manifest_written: Duration,
    pub draining_for: Option<Duration>,
    /// A random number, for a manifest that the kubelet must see as a new pod.
    pub nonce: u64,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub action: Action,
    /// Hold the pod out of traffic, because it is about to go.
    pub drain: bool,
    pub refusal: Option<Cause>,
}

#[derive(Debug, Default, PartialEq)]
pub enum Action {
    #[default]
    Nothing,
    Run(Box<Record>),
    /// Remove the manifest alone.
    Stop,
    Remove,
}

impl From<Option<Record>> for Action {
    fn from(record: Option<Record>) -> Self {
        record.map_or(Self::Nothing, |record| Self::Run(record.into()))
    }
}

pub fn plan(settings: &Settings, folders: &Folders, observed: &Observed) -> Plan {
    let planner = Planner { settings, folders, observed };
    match observed.desired {
        Desired::Unknown => planner.leave_as_it_is(),
        Desired::Unsupported { owner, cause, .. } if !planner.has_another_owner(owner) => {
            Plan { refusal: Some(cause.clone()), ..planner.leave_as_it_is() }
        }
        Desired::Wanted(wanted) if !planner.has_another_owner(wanted.owner) => planner.converge(wanted),
        Desired::Gone | Desired::Wanted(_) | Desired::Unsupported { .. } => planner.remove(),
    }
}

struct Planner<'a> {
    settings: &'a Settings,
    folders: &'a Folders,
    observed: &'a Observed<'a>,
}

impl Planner<'_> {
    /// Whether the files on the node were written for an earlier ModelServer of the same name.
    fn has_another_owner(&self, wanted_owner: Option<&str>) -> bool {
        let owner = self.observed.record.as_ref().and_then(|record| record.owner.as_deref());
        owner.zip(wanted_owner).is_some_and(|(old, new)| old != new)
    }

    fn leave_as_it_is(&self) -> Plan {
        // A missing manifest is not put back, because its pod may have been in the middle of removal.
        if self.observed.manifest == Author::Nobody {
            return Plan::default();
        }
        Plan { action: self.verified_record().into(), ..Plan::default() }
    }

    /// Does `meanwhile` until a running pod has been out of traffic for [`DRAIN`], and `then` after that.
    fn after_draining(&self, meanwhile: Action, then: Action) -> Plan {
        let drain = self.observed.manifest == Author::Agent && self.observed.draining_for < Some(DRAIN);
        Plan { action: if drain { meanwhile } else { then }, drain, refusal: None }
    }

    /// Removes the manifest first, and the other files once the pod has stopped answering. Without its token
    /// file, a pod that is still shutting down would refuse every caller.
    fn remove(&self) -> Plan {
        let Observed { status, draining_for, .. } = self.observed;
        if status.is_some() && *draining_for < Some(DRAIN + SHUTDOWN) {
            Plan { drain: true, ..self.after_draining(Action::Nothing, Action::Stop) }
        } else {
            self.after_draining(Action::Nothing, Action::Remove)
        }
    }

    fn converge(&self, wanted: Wanted) -> Plan {
        if let Err(cause) = self.settings.policy.check_namespace(self.folders.key.namespace()) {
            return Plan { refusal: Some(cause), ..Plan::default() };
        }
        let mut record = self.verified_record();
        if let Some(record) = &mut record {
            record.rejected.take_if(|rejected| rejected.pod != *wanted.pod);
        }
        let refusal = match &record {
            Some(Record { rejected: Some(rejected), .. }) => Some(rejected.cause.clone()),
            Some(record) if record.current.pod == *wanted.pod => self.never_started(record),
            _ => match self.may_start(wanted.pod, record.as_ref()) {
                Ok(()) => {
                    let next = self.replacement(wanted, record.as_ref());
                    return self.after_draining(record.into(), Some(next).into());
                }
                Err(unavailable) => unavailable.refusal(),
            },
        };
        Plan { action: record.into(), drain: false, refusal }
    }

    fn may_start(&self, pod: &PodSettings, record: Option<&Record>) -> Result<(), Unavailable> {
        let refuse = |reason, message| Err(Unavailable::Refused(Cause::new(reason, message)));
        self.settings.policy.check_port(pod).map_err(Unavailable::Refused)?;
        self.settings.policy.check_options(pod).map_err(Unavailable::Refused)?;
        let mut known = record.into_iter().flat_map(|record| record.good.iter().chain([&record.current]));
        if pod.image != self.settings.server_image && !known.any(|manifest| manifest.pod.image == pod.image) {
            let message =
                format!("this node's agent can only start pods of the image {}", self.settings.server_image);
            return refuse(reason::WAITING_FOR_AGENT, message);
        }
        if self.observed.manifest == Author::Other {
            let path = self.folders.manifest.display();
            return refuse(reason::NAME_TAKEN, format!("modelet did not write {path}; move it away"));
        }
        self.observed.secrets.clone()
    }

    fn replacement(&self, wanted: Wanted, record: Option<&Record>) -> Record {
        let good = record.and_then(|record| record.good.clone());
        let answering = self.observed.status.as_ref().map(|status| status.identity.clone());
        Record {
            owner: wanted.owner.map(String::from),
            current: (good.clone().filter(|good| good.pod == *wanted.pod)).unwrap_or_else(|| {
                self.folders.render(self.settings, wanted.pod, wanted.owner, self.observed.nonce)
            }),
            good,
            earlier_pod: answering.or_else(|| record?.earlier_pod.clone()),
            rejected: None,
        }
    }

    /// The status, unless it comes from the pod that the current one replaces.
    fn own_status(&self, record: &Record) -> Option<&Status> {
        self.observed.status.as_ref().filter(|status| Some(&status.identity) != record.earlier_pod.as_ref())
    }

    /// Updates the record from the state of a new pod. If the pod serves, it becomes the last good one. If
    /// it has failed, the last good one is restored. This works without the API server.
    fn verified_record(&self) -> Option<Record> {
        let mut record = self.observed.record.clone()?;
        if !record.is_unverified() {
            return Some(record);
        }
        match (self.own_status(&record), record.good.clone()) {
            (Some(status @ Status { serving: Some(_), .. }), _) => {
                record.good = Some(record.current.clone());
                record.earlier_pod = Some(status.identity.clone());
            }
            (status, Some(good)) => {
                if let Some(why) = self.why_failed(status) {
                    let message = format!("the changed pod {why}, so the last good one was restored");
                    let pod = std::mem::replace(&mut record.current, good).pod;
                    record.rejected =
                        Some(Rejected { pod, cause: Cause::new(reason::POD_RESTORED, message) });
                }
            }
            (None, None) if self.observed.since_manifest_written >= RETRY => {
                record.current = self.folders.render(
                    self.settings,
                    &record.current.pod,
                    record.owner.as_deref(),
                    self.observed.nonce,
                );
            }
            (_, None) => {}
        }
        Some(record)
    }

    fn is_overdue(&self) -> bool {
        self.observed.since_pod_changed >= self.settings.start_timeout
    }

    fn why_failed(&self, status: Option<&Status>) -> Option<String> {
        match status {
            Some(Status { failure: Some(failure), .. }) => {
                let is_final = failure.reason.fault() != Fault::Transient || self.is_overdue();
                is_final.then(|| format!("failed ({}: {})", failure.reason, failure.message))
            }
            // A large model may take any time to load.
            Some(Status { progress: Some(_), .. }) => None,
            _ => self.is_overdue().then(|| format!("did not serve within {}", self.start_timeout())),
        }
    }

    fn never_started(&self, record: &Record) -> Option<Cause> {
        (record.good.is_none() && self.own_status(record).is_none() && self.is_overdue()).then(|| {
            let message = format!(
                "the pod has not answered in {}; if it has no mirror, check that the kubelet watches {} (the chart's staticPods.manifestDir; on Talos, machine.kubelet.disableManifestsDirectory must be false), and read the kubelet's log",
                self.start_timeout(),
                self.settings.manifest_dir.display(),
            );
            Cause::new(reason::POD_NOT_STARTED, message)
        })
    }

    fn start_timeout(&self) -> impl std::fmt::Display {
        humantime::format_duration(self.settings.start_timeout)
    }
}
