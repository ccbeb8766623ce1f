use serde_json::Value;

use super::*;
use crate::agent::key::Key;
use crate::agent::tests::{TIMEOUT, pod, settings};
use crate::api::{ModelReplicaSpec, Quantity};
use crate::contract::{Failure, FailureReason, Progress, Serving};

fn starting(identity: &str) -> Status {
    Status { identity: identity.into(), ..Default::default() }
}

fn serving(identity: &str) -> Option<Status> {
    Some(Status { serving: Some(Serving::default()), ..starting(identity) })
}

fn failing(reason: FailureReason) -> Option<Status> {
    let failure = Failure { revision: "r".into(), attempt: 0, model: None, reason, message: "why".into() };
    Some(Status { failure: Some(failure), ..starting("new") })
}

/// A node that carries each plan out.
struct Node {
    settings: Settings,
    namespace: &'static str,
    listed: bool,
    wanted: Option<PodSettings>,
    owner: &'static str,
    record: Option<Record>,
    manifest: Author,
    status: Option<Status>,
    secrets: Result<(), Unavailable>,
    waited: Duration,
    draining_for: Option<Duration>,
    nonce: u64,
}

impl Node {
    fn wanting(pod: PodSettings) -> Self {
        Self {
            settings: settings(),
            namespace: "edge",
            listed: true,
            wanted: Some(pod),
            owner: "uid-1",
            record: None,
            manifest: Author::Nobody,
            status: None,
            secrets: Ok(()),
            waited: Duration::ZERO,
            draining_for: None,
            nonce: 0,
        }
    }

    fn serving() -> Self {
        let mut node = Self::wanting(pod(8500));
        node.step();
        node.status = serving("old");
        node.step();
        node
    }

    /// With a good pod on port 8500, just replaced by one on 8600.
    fn with_changed_pod() -> Self {
        let mut node = Self::serving();
        node.wanted = Some(pod(8600));
        assert!(node.step().drain);
        assert_eq!(node.port(), Some(8500));
        assert!(!node.step().drain);
        assert_eq!(node.port(), Some(8600));
        node
    }

    fn step(&mut self) -> Plan {
        let spec = ModelReplicaSpec::default();
        let desired = match &self.wanted {
            _ if !self.listed => Desired::Unknown,
            None => Desired::Gone,
            Some(pod) => {
                Desired::Wanted(Wanted { owner: Some(self.owner), spec: &spec, pod, raw_spec: &Value::Null })
            }
        };
        self.nonce += 1;
        let observed = Observed {
            desired,
            record: self.record.clone(),
            manifest: self.manifest,
            status: self.status.clone(),
            secrets: self.secrets.clone(),
            since_pod_changed: self.waited,
            since_manifest_written: self.waited,
            draining_for: self.draining_for,
            nonce: self.nonce,
        };
        let folders = Folders::new(&self.settings, Key::new(self.namespace, "demo").unwrap());
        let plan = plan(&self.settings, &folders, &observed);
        self.draining_for = plan.drain.then_some(DRAIN);
        match &plan.action {
            Action::Nothing => {}
            Action::Run(record) => (self.record, self.manifest) = (Some(*record.clone()), Author::Agent),
            Action::Stop => self.manifest = Author::Nobody,
            Action::Remove => (self.record, self.manifest) = (None, Author::Nobody),
        }
        plan
    }

    fn refusal(&mut self) -> Option<String> {
        self.step().refusal.map(|cause| cause.reason)
    }

    fn port(&self) -> Option<i32> {
        self.record.as_ref()?.current.pod.host_port
    }

    fn text(&self) -> String {
        self.record.as_ref().unwrap().current.text.clone()
    }
}

#[test]
fn a_serving_pod_is_left_alone_even_by_an_agent_with_other_settings() {
    let mut node = Node::serving();
    let before = node.record.clone();
    node.settings.server_image = "modelet:2".into();
    node.settings.cache_limit_bytes += 1;
    (node.status, node.waited) = (None, RETRY);
    assert_eq!(node.step(), Plan { action: before.into(), drain: false, refusal: None });
}

#[test]
fn a_pod_goes_only_on_a_definite_word_and_after_draining() {
    let mut node = Node::serving();
    (node.listed, node.wanted) = (false, None);
    assert!(!node.step().drain);
    node.listed = true;
    assert_eq!(node.step(), Plan { action: Action::Nothing, drain: true, refusal: None });
    node.draining_for = Some(DRAIN / 2);
    assert!(node.step().drain);
    assert_eq!(node.step().action, Action::Stop);
    assert_eq!(node.step().action, Action::Stop, "a pod that still answers keeps its files");
    node.listed = false;
    assert_eq!(node.step(), Plan::default(), "a restarted agent does not bring it back");
    (node.listed, node.status) = (true, None);
    assert_eq!(node.step().action, Action::Remove);
}

#[test]
fn a_model_server_made_anew_inherits_nothing() {
    let mut node = Node::serving();
    let before = node.text();
    (node.owner, node.status) = ("uid-2", None);
    node.step();
    assert_eq!(node.step().action, Action::Remove);
    node.step();
    assert_ne!(node.text(), before, "the kubelet must see a new pod");
}

#[test]
fn a_changed_pod_becomes_the_good_one_only_when_it_serves_itself() {
    let mut node = Node::with_changed_pod();
    node.step();
    assert!(
        node.record.as_ref().unwrap().is_unverified(),
        "the old pod's answer was taken for the new one's"
    );
    node.status = serving("new");
    node.step();
    assert!(!node.record.as_ref().unwrap().is_unverified());
    assert_eq!(node.port(), Some(8600));
}

#[test]
fn a_changed_pod_is_taken_back_when_it_fails_but_not_while_it_may_yet_serve() {
    let loading = Some(Status { progress: Some(Progress::default()), ..starting("new") });
    let cases = [
        (None, TIMEOUT / 2, false),
        (None, TIMEOUT, true),
        (serving("old"), TIMEOUT, true),
        (loading, TIMEOUT * 10, false),
        (failing(FailureReason::CheckFailed), Duration::ZERO, true),
        (failing(FailureReason::SourceUnavailable), Duration::ZERO, false),
        (failing(FailureReason::SourceUnavailable), TIMEOUT, true),
    ];
    for (status, waited, restored) in cases {
        for listed in [true, false] {
            let mut node = Node::with_changed_pod();
            (node.status, node.waited, node.listed) = (status.clone(), waited, listed);
            node.step();
            assert_eq!(node.text() == Node::serving().text(), restored, "{status:?} after {waited:?}");
        }
    }
}

#[test]
fn settings_that_were_taken_back_are_tried_again_only_after_others_were_asked_for() {
    let mut node = Node::with_changed_pod();
    node.status = failing(FailureReason::Crashed);
    for _ in 0..3 {
        assert_eq!(node.refusal().as_deref(), Some(reason::POD_RESTORED));
        assert_eq!(node.port(), Some(8500));
    }
    node.wanted = Some(pod(8500));
    assert_eq!(node.refusal(), None);
    node.wanted = Some(pod(8600));
    assert!(node.step().drain);
}

#[test]
fn the_last_good_manifest_returns_unchanged_though_the_agent_has_moved_on() {
    let mut node = Node::with_changed_pod();
    node.settings.server_image = "modelet:2".into();
    node.wanted = Some(pod(8500));
    node.step();
    node.step();
    assert_eq!(node.text(), Node::serving().text());
}

#[test]
fn a_first_pod_that_stays_silent_is_reported_and_offered_again() {
    let mut node = Node::wanting(pod(8500));
    node.step();
    let first = node.text();
    assert_eq!(node.refusal(), None);
    node.waited = TIMEOUT;
    assert!(node.step().refusal.unwrap().message.contains("watches /manifests"));
    assert_eq!(node.text(), first);
    node.waited = RETRY;
    node.step();
    assert_ne!(node.text(), first);
}

#[test]
fn nothing_starts_that_the_administrator_did_not_allow() {
    let missing = Unavailable::Refused(Cause::new(reason::SECRET_MISSING, ""));
    let allowed = || Node::wanting(pod(8500));
    let cases = [
        (Node { namespace: "kube-system", ..allowed() }, Some(reason::STATIC_PODS_NOT_ALLOWED)),
        (Node::wanting(pod(1023)), Some(reason::STATIC_PODS_NOT_ALLOWED)),
        (Node::wanting(pod(29999)), Some(reason::STATIC_PODS_NOT_ALLOWED)),
        (Node::wanting(PodSettings { host_port: None, ..pod(0) }), Some(reason::STATIC_PODS_NOT_ALLOWED)),
        (Node::wanting(PodSettings { image: "other".into(), ..pod(8500) }), Some(reason::WAITING_FOR_AGENT)),
        (
            Node::wanting(PodSettings { labels: [("a".into(), "b".into())].into(), ..pod(8500) }),
            Some(reason::STATIC_PODS_NOT_ALLOWED),
        ),
        (
            Node::wanting(PodSettings { annotations: [("a".into(), "b".into())].into(), ..pod(8500) }),
            Some(reason::STATIC_PODS_NOT_ALLOWED),
        ),
        (
            Node::wanting(PodSettings { priority_class_name: Some("high".into()), ..pod(8500) }),
            Some(reason::STATIC_PODS_NOT_ALLOWED),
        ),
        (Node { manifest: Author::Other, ..allowed() }, Some(reason::NAME_TAKEN)),
        (Node { secrets: Err(missing), ..allowed() }, Some(reason::SECRET_MISSING)),
        (Node { secrets: Err(Unavailable::Unknown), ..allowed() }, None),
    ];
    for (case, (mut node, reason)) in cases.into_iter().enumerate() {
        assert_eq!(node.refusal().as_deref(), reason, "case {case}");
        assert_eq!(node.record, None, "case {case}");
    }
}

#[test]
fn hostile_text_reaches_nothing_in_a_manifest_but_a_quantity() {
    let text = "\"}],\n\"hostPID\": true\n---\n$(HOME) --flag ../../etc";
    let hostile = || Some(text.to_owned());
    let tame = PodSettings { token_secret: Some("a".into()), tls_secret: Some("b".into()), ..pod(8500) };
    let mut wild = PodSettings {
        token_secret: hostile(),
        tls_secret: hostile(),
        credential_secrets: [text.into()].into(),
        image_pull_policy: hostile(),
        image_pull_secrets: vec![text.into()],
        service_account: hostile(),
        tolerations: vec![serde_json::from_value(serde_json::json!({"key": text})).unwrap()],
        ..pod(8500)
    };
    wild.resources.limits.memory = Some(Quantity(text.into()));
    let [tame, wild] = [tame, wild].map(|pod| {
        let mut node = Node::wanting(pod);
        node.step();
        let mut manifest: Value = serde_json::from_str(&node.text()).unwrap();
        manifest["metadata"]["labels"][crate::api::labels::POD_HASH].take();
        (manifest["spec"]["containers"][0]["resources"].take(), manifest)
    });
    assert_eq!(wild.1, tame.1);
    assert_eq!(wild.0["limits"], serde_json::json!({"memory": text}));
}
