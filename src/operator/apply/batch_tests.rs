use super::batch::{MAX_IN_FLIGHT, MAX_WRITES_PER_GROUP};
use super::{Batch, Failure, Step, Write};
use crate::api::{Cause, ModelServerStatus, ServiceType, reason};
use crate::operator::plan::{
    Changes, Notice, NoticeKind, Plan, PodRef, ReplicaChange, ReplicaWrite, ServicePlan,
};

fn pod(name: &str) -> PodRef {
    PodRef { name: name.into(), uid: name.into() }
}

fn traffic(joining: &[&str], leaving: &[&str]) -> Changes {
    let pods = |names: &[&str]| names.iter().map(|name| pod(name)).collect();
    Changes { into_traffic: pods(joining), out_of_traffic: pods(leaving), ..Default::default() }
}

/// One write of every kind.
fn plan() -> Plan {
    let notice = |reason| Notice { cause: Cause::new(reason, ""), kind: NoticeKind::Normal };
    let write = ReplicaWrite::Update { spec: Some(Box::default()), status: Some(Box::default()) };
    Plan {
        guards: Default::default(),
        status: ModelServerStatus::default(),
        notices: vec![notice("server")],
        config: Default::default(),
        revisions: Default::default(),
        service: ServicePlan { kind: ServiceType::ClusterIP, sticky: false },
        daemon_set: None,
        changes: Changes {
            replicas: vec![ReplicaChange { name: "r".into(), write, notice: Some(notice("replica")) }],
            node_labels: vec![("n".into(), true)],
            annotations: vec![(pod("a"), Default::default())],
            ..traffic(&["a"], &["b"])
        },
        wants_dry_run: None,
        short_of_room: false,
        probe_often: false,
        wake: None,
    }
}

fn name(step: &Step) -> String {
    match &step.write {
        Write::Traffic { pod, on } => format!("{}{}", if *on { '+' } else { '-' }, pod.name),
        Write::Event(notice) => format!("Event:{}", notice.cause.reason),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    }
}

/// Makes the writes one at a time, and returns their names. It stops with `hanging` in flight.
fn run_until(batch: &mut Batch, failing: (&str, &str), hanging: &str) -> (String, Option<Step>) {
    let mut names = Vec::new();
    while let Some(step) = batch.next_write() {
        if name(&step) == hanging {
            return (names.join(" "), Some(step));
        }
        names.push(name(&step));
        let refusal = (name(&step) == failing.0).then(|| Failure::Refused(Cause::new(failing.1, "")));
        batch.finish(step, refusal.map_or(Ok(()), Err));
    }
    (names.join(" "), None)
}

fn run(batch: &mut Batch) -> String {
    run_until(batch, ("", ""), "").0
}

const ALL: &str = "+a -b Status ConfigMap Service DaemonSet ReplicaStatus ReplicaSpec NodeLabel Annotations \
                   Event:server Event:replica";

#[test]
fn a_failure_drops_only_the_writes_that_depend_on_it() {
    let without = |dropped: &[&str]| {
        ALL.split(' ').filter(|name| !dropped.contains(name)).collect::<Vec<_>>().join(" ")
    };
    let cases = [
        (("", ""), ALL.to_owned()),
        (("+a", reason::WRITE_REFUSED), without(&["-b"])),
        (("-b", reason::WRITE_REFUSED), ALL.to_owned()),
        (("Status", reason::WRITE_REFUSED), "+a -b Status".to_owned()),
        (("ConfigMap", reason::NAME_TAKEN), without(&["DaemonSet"])),
        (("ConfigMap", reason::WRITE_REFUSED), ALL.to_owned()),
        (("ReplicaStatus", reason::WRITE_REFUSED), without(&["ReplicaSpec", "Event:replica"])),
    ];
    for (failing, expected) in cases {
        let mut batch = Batch::new(plan(), None);
        assert_eq!(run_until(&mut batch, failing, "").0, expected, "{failing:?}");
        assert!(batch.is_done());
        let outcome = batch.into_outcome();
        assert_eq!(outcome.failures.len(), usize::from(!failing.0.is_empty()));
        assert_eq!(outcome.abandoned, failing.0 == "Status");
    }
}

#[test]
fn no_pod_leaves_the_service_until_every_other_has_joined() {
    let mut batch = Batch::new(plan(), None);
    let (_, joining) = run_until(&mut batch, ("", ""), "+a");
    assert!(joining.is_some() && batch.next_write().is_none());

    let many = || Plan { changes: traffic(&["a"; MAX_WRITES_PER_GROUP + 1], &["b"]), ..plan() };
    let names = run(&mut Batch::new(many(), None));
    assert_eq!((names.matches("+a").count(), names.contains("-b")), (MAX_WRITES_PER_GROUP, false));
    let mut batch = Batch::new(many(), None);
    assert_eq!(std::iter::from_fn(|| batch.next_write()).count(), MAX_IN_FLIGHT);
}

#[test]
fn new_traffic_overtakes_a_slow_write_and_ends_the_old_plan() {
    let mut batch = Batch::new(plan(), None);
    let (_, slow) = run_until(&mut batch, ("", ""), "ReplicaStatus");
    assert!(!batch.preempt(&traffic(&[], &[])));
    assert!(batch.preempt(&traffic(&["b"], &["a"])));
    assert_eq!(run(&mut batch), "+b -a");
    assert!(!batch.is_done());

    batch.finish(slow.unwrap(), Ok(()));
    assert_eq!(run(&mut batch), "ReplicaSpec Event:server Event:replica");
    assert!(batch.is_done() && batch.into_outcome().abandoned);
}

#[test]
fn a_traffic_write_that_keeps_failing_does_not_end_the_plan() {
    let mut batch = Batch::new(plan(), None);
    run_until(&mut batch, ("+a", reason::WRITE_REFUSED), "Status");
    assert!(!batch.preempt(&traffic(&["a"], &["b"])));
    assert!(batch.preempt(&traffic(&["a"], &["b", "c"])));
}

#[test]
fn every_notice_is_sent_however_many_there_are() {
    let (mut plan, count) = (plan(), 2 * MAX_WRITES_PER_GROUP);
    let others = run(&mut Batch::new(self::plan(), None)).matches("Event").count() - plan.notices.len();
    plan.notices = vec![Notice { cause: Cause::new("Moved", ""), kind: NoticeKind::Move }; count];
    assert_eq!(run(&mut Batch::new(plan, None)).matches("Event").count(), others + count);
}
