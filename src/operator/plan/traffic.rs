//! Which replicas are behind the Service. The last one that serves always is.

use super::health::Availability;
use super::replica::Replica;
use super::swap::Assignment;

/// For each replica, whether it belongs in traffic.
pub fn route(replicas: &[Replica], assignments: &[Assignment]) -> Vec<bool> {
    // A deselected node is eligible too, since it keeps its replica only in order to serve.
    let is_eligible = |index: usize| !replicas[index].node.is_sick() && !assignments[index].drained;
    let an_eligible_one_serves =
        (0..replicas.len()).any(|index| is_eligible(index) && replicas[index].serves());
    let belongs = |(index, Replica { node, .. }): (usize, &Replica)| {
        let is_in = node.current.traffic;
        let may_enter = node.availability != Availability::Doubted;
        (is_eligible(index) && (is_in || may_enter)) || (is_in && node.may_serve() && !an_eligible_one_serves)
    };
    let mut traffic: Vec<_> = replicas.iter().enumerate().map(belongs).collect();

    // If that would leave no working replica in the Service, add every replica that can serve.
    let can_serve = |replica: &Replica| replica.outlook() >= Availability::Unconfirmed;
    if !replicas.iter().zip(&traffic).any(|(replica, &is_in)| is_in && can_serve(replica)) {
        replicas.iter().zip(&mut traffic).for_each(|(replica, is_in)| *is_in |= can_serve(replica));
    }
    traffic
}
