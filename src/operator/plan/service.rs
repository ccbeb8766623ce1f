//! What kind of Service the ModelServer has now.

use super::observed::{Observed, PodView};
use crate::api::{PodSettings, RolloutRecord, ServiceType};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ServicePlan {
    pub kind: ServiceType,
    /// Each client keeps to one pod, which holds its sequences.
    pub sticky: bool,
}

pub fn plan(observed: &Observed, record: &RolloutRecord, wanted_pod: &PodSettings) -> ServicePlan {
    let has_token = |pod: &PodSettings| pod.token_secret.is_some();
    let hash = wanted_pod.hash();
    let is_outdated = |view: &PodView| view.pod.ready && !view.pod.terminating && view.pod.hash != hash;
    // One edit may add a token and open the Service. It opens only once every pod asks for the token.
    let is_too_early = !observed.exposed
        && has_token(wanted_pod)
        && (!record.settled_pod.as_ref().is_some_and(has_token) || observed.pods.iter().any(is_outdated));
    let settled = record.settled.iter().flat_map(|settled| &settled.pins);
    let mut pins = settled.chain(record.candidate.iter().flat_map(|candidate| &candidate.pins));
    ServicePlan {
        kind: if is_too_early { ServiceType::ClusterIP } else { observed.server.spec.service.kind },
        sticky: pins.any(|pin| pin.stateful),
    }
}
