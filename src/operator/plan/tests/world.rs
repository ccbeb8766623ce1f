//! A cluster with one ModelServer, and an operator that plans only when the real one would.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::api_server::Applied;
use super::guards::Guards;
use super::rules;
use super::server::Process;
use crate::api::{
    Footprint, Hold, KeptRevisions, Mode, ModelReplica, ModelServer, ModelServerSpec, ModelServerStatus,
    ModelSpec, Period, Phase, PodSettings, Quarantine, Stage, StaticPolicy, Window, labels, reason,
};
use crate::contract::Config;
use crate::operator::plan::observed::{
    Admission, Contact, Node, NodeCondition, NodeView, Observed, PodView, Policy, Probe, ServerPod, Warning,
};
use crate::operator::plan::{Notice, Plan, plan};

pub const NAME: &str = "m";
pub const RECOVER_AFTER: i64 = 30;

pub struct Host {
    pub node: Node,
    pub off_since: Option<Timestamp>,
    pub disk_full: bool,
    /// Its servers die before they can answer.
    pub crash_loop: bool,
    pub warnings: Vec<Warning>,
    /// When the rules last saw something wrong with it.
    pub last_bad: Option<Timestamp>,
    pub last_deadlock: Option<Timestamp>,
    /// The models that callers have lately asked its replica for.
    pub called: Vec<String>,
    /// Whether callers now send its replica the inputs on which some models fail.
    pub rare_inputs: bool,
}

pub struct Pod {
    pub view: ServerPod,
    pub settings: PodSettings,
    /// The config file. A kubelet may take any time to show a DaemonSet's pod a new ConfigMap.
    pub mounted: Config,
    /// The config annotation, as the kubelet shows it to the server.
    pub projected: Option<String>,
    /// Its kubelet has missed the change that named its readers.
    pub refuses_readers: bool,
    pub process: Process,
    pub probe: Probe,
    pub ends: Option<Timestamp>,
}

type Inputs = (ModelServer, Vec<Node>, Vec<ModelReplica>, Vec<(ServerPod, Probe)>, String, usize, Guards);

pub struct World {
    pub now: Timestamp,
    pub policy: Policy,
    pub server: ModelServer,
    pub hosts: Vec<Host>,
    pub pods: Vec<Pod>,
    pub pods_made: u16,
    pub guards: Guards,
    pub replicas: BTreeMap<String, ModelReplica>,
    pub config_map: Option<Config>,
    pub revisions: KeptRevisions,
    pub daemon_set: Option<PodSettings>,
    pub admission: Admission,
    pub agent_contract_version: u32,
    pub source_down: bool,
    pub source_edition: u32,
    pub probes_blocked: bool,
    /// The operator dies after this many more writes.
    pub writes_left: Option<usize>,
    /// A bit for each of the next writes, lowest first. The write fails if it is set.
    pub failing_writes: u16,
    pub writes: usize,
    pub daemon_set_controller_stuck: bool,
    pub kubelet_misses_a_change: bool,
    /// Whether the kubelets miss each change that tells a source of its readers.
    pub kubelets_miss_readers: bool,
    pub memory: rules::Memory,
    pub notices: Vec<Notice>,
    /// Seconds in which no pod behind the Service could answer.
    pub outage: usize,
    /// A line for each pass, to explain a failure.
    pub story: String,
    planned_for: Option<(Inputs, Option<Timestamp>)>,
}

fn model(name: &str, file: &str) -> ModelSpec {
    ModelSpec { name: name.into(), uri: format!("https://store.example/{file}"), ..Default::default() }
}

impl World {
    /// Nodes n0, n1 and so on, before the operator has done anything.
    pub fn new(nodes: usize, replicas: Option<i32>) -> Self {
        let mut spec = ModelServerSpec { replicas, ..Default::default() };
        spec.node_problems.recover_after = Some(Period(format!("{RECOVER_AFTER}s")));
        let static_pods = StaticPolicy {
            namespaces: vec![String::new()],
            secret_names: Vec::new(),
            port_min: 1024,
            port_max: 29999,
            ..Default::default()
        };
        let host = |index| Host {
            node: Node {
                name: format!("n{index}"),
                labels: [("name".into(), format!("n{index}"))].into(),
                allocatable: Footprint { millicores: 4000, bytes: 1 << 30, pods: 110 },
                ..Default::default()
            },
            off_since: None,
            disk_full: false,
            crash_loop: false,
            warnings: Vec::new(),
            last_bad: None,
            last_deadlock: None,
            called: Vec::new(),
            rare_inputs: false,
        };
        let mut world = Self {
            now: Timestamp::from_second(1_000_000).unwrap(),
            policy: Policy { image: "v1".into(), static_pods, ..Default::default() },
            server: ModelServer::new(NAME, spec),
            hosts: (0..nodes).map(host).collect(),
            pods: Vec::new(),
            pods_made: 0,
            guards: Guards::default(),
            replicas: BTreeMap::new(),
            config_map: None,
            revisions: KeptRevisions::default(),
            daemon_set: None,
            admission: Admission::Admitted { under_quota: false },
            agent_contract_version: crate::contract::VERSION,
            source_down: false,
            source_edition: 0,
            probes_blocked: false,
            writes_left: None,
            failing_writes: 0,
            writes: 0,
            daemon_set_controller_stuck: false,
            kubelet_misses_a_change: false,
            kubelets_miss_readers: false,
            memory: rules::Memory::default(),
            notices: Vec::new(),
            outage: 0,
            story: String::new(),
            planned_for: None,
        };
        world.set_model("first");
        world
    }

    /// Runs until the first model serves, and counts from there.
    pub fn started(mut self) -> Self {
        self.run(30);
        assert!(self.holds(reason::UP_TO_DATE), "{:#?}", self.status());
        (self.outage, self.writes) = (0, 0);
        self.notices.clear();
        self.story.clear();
        self
    }

    pub fn serving(nodes: usize, replicas: Option<i32>) -> Self {
        Self::new(nodes, replicas).started()
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut ModelServerSpec)) {
        change(&mut self.server.spec);
        *self.server.metadata.generation.get_or_insert(0) += 1;
    }

    pub fn set_model(&mut self, name: &str) {
        self.remove_model("model");
        self.edit(|spec| spec.models.insert(0, model("model", name)));
    }

    pub fn add_model(&mut self, name: &str) {
        self.remove_model(name);
        self.edit(|spec| spec.models.push(model(name, name)));
    }

    pub fn remove_model(&mut self, name: &str) {
        self.edit(|spec| spec.models.retain(|model| model.name != name));
    }

    /// Gives an annotation a value that it has never had.
    pub fn touch(&mut self, annotation: &str) {
        let value = self.server.metadata.annotations.get_or_insert_default().entry(annotation.into());
        value.or_default().push('x');
    }

    pub fn annotate(&mut self, key: &str, value: String) {
        self.server.metadata.annotations.get_or_insert_default().insert(key.into(), value);
    }

    /// A stage for each of the first nodes, with these holds.
    pub fn set_stages(&mut self, holds: &[&str]) {
        let stage = |(index, hold): (usize, &&str)| Stage {
            node_selector: [("name".into(), format!("n{index}"))].into(),
            hold: Some(Hold((*hold).into())),
        };
        self.edit(|spec| spec.rollout.stages = holds.iter().enumerate().map(stage).collect());
    }

    /// The window opens at every other minute, for 30 s.
    pub fn set_window(&mut self, on: bool) {
        let window =
            Window { schedule: "*/2 * * * *".into(), duration: Period("30s".into()), time_zone: None };
        self.edit(|spec| spec.rollout.window = on.then_some(window));
    }

    pub fn window_is_open(&self) -> bool {
        self.server.spec.rollout.window.is_none() || self.now.as_second() % 120 < 30
    }

    /// As `modelet rollout undo` does, if there is a previous revision.
    pub fn undo(&mut self) {
        if let Some(previous) = self.status().rollout.previous.clone() {
            self.undo_to(&previous.revision);
        }
    }

    pub fn undo_to(&mut self, revision: &str) {
        let Some(kept) = self.revisions.specs.iter().find(|spec| spec.revision == revision).cloned() else {
            return;
        };
        self.annotate(
            labels::UNDO,
            format!("{revision}/{}", self.status().serving_revision.as_ref().unwrap()),
        );
        let annotations = self.server.metadata.annotations.get_or_insert_default();
        annotations.remove(labels::RELOAD);
        annotations.extend(kept.reload.map(|value| (labels::RELOAD.into(), value)));
        self.edit(|spec| spec.models = kept.models);
    }

    /// The nodes whose server has a revision loaded.
    pub fn nodes_with(&self, revision: &str) -> Vec<&str> {
        let has_it = |pod: &&Pod| {
            pod.process.status.serving.as_ref().is_some_and(|serving| serving.revision == revision)
        };
        let mut nodes: Vec<_> = self.pods.iter().filter(has_it).map(|pod| pod.view.node.as_str()).collect();
        nodes.sort_unstable();
        nodes
    }

    pub fn wanted(&self) -> String {
        self.server.wanted_config().revision
    }

    pub fn phase(&self) -> Phase {
        self.status().rollout.phase.unwrap()
    }

    pub fn set_mode(&mut self, mode: Mode) {
        self.edit(|spec| (spec.mode, spec.host_port) = (mode, (mode == Mode::StaticPod).then_some(8500)));
    }

    pub fn host(&mut self, name: &str) -> &mut Host {
        self.hosts.iter_mut().find(|host| host.node.name == name).unwrap()
    }

    pub fn set_condition(&mut self, node: &str, kind: &str, status: &str) {
        let new = NodeCondition { kind: kind.into(), status: status.into(), since: self.now };
        let conditions = &mut self.host(node).node.conditions;
        match conditions.iter_mut().find(|condition| condition.kind == kind) {
            Some(old) if old.status == status => {}
            Some(old) => *old = new,
            None => conditions.push(new),
        }
    }

    pub fn set_power(&mut self, node: &str, on: bool) {
        let (now, host) = (self.now, self.host(node));
        if !on {
            host.off_since.get_or_insert(now);
        } else if host.off_since.take().is_some() {
            self.pods.iter_mut().filter(|pod| pod.view.node == node).for_each(|pod| pod.process.restart());
        }
    }

    pub fn restart_operator(&mut self) {
        self.pods.iter_mut().for_each(|pod| pod.probe = Probe::default());
        self.guards.refusals.clear();
        self.planned_for = None;
        // The new leader plans before its first probe is answered.
        self.pass();
    }

    pub fn run(&mut self, seconds: i64) {
        for _ in 0..seconds {
            self.now += SignedDuration::from_secs(1);
            self.run_kubernetes();
            self.probe();
            let mut passes = 0;
            while self.pass() {
                passes += 1;
                assert!(passes < 30, "the plans chase each other: {:#?}", self.make_plan());
            }
            self.outage += usize::from(self.answering().is_empty());
        }
    }

    /// Runs a second at a time, and fails if that takes more than a minute.
    pub fn run_until(&mut self, mut is_reached: impl FnMut(&Self) -> bool) {
        for _ in 0..60 {
            if is_reached(self) {
                return;
            }
            self.run(1);
        }
        panic!("it was not reached in a minute:\n{}", self.story);
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.hosts.iter().any(|host| host.node.name == node && host.off_since.is_none())
    }

    /// The nodes that answer behind the Service.
    pub fn answering(&self) -> Vec<&str> {
        let answers = |pod: &&Pod| {
            pod.view.in_traffic && pod.view.ready && pod.ends.is_none() && self.is_on(&pod.view.node)
        };
        let mut nodes: Vec<_> = self.pods.iter().filter(answers).map(|pod| pod.view.node.as_str()).collect();
        nodes.sort_unstable();
        nodes.dedup();
        nodes
    }

    pub fn status(&self) -> &ModelServerStatus {
        self.server.status.as_ref().unwrap()
    }

    pub fn condition(&self, kind: &str) -> &Condition {
        self.status().condition(kind).unwrap()
    }

    pub fn holds(&self, kind: &str) -> bool {
        self.condition(kind).status == "True"
    }

    pub fn quarantine(&self, node: &str) -> Option<&Quarantine> {
        let replica = self.replicas.values().find(|replica| replica.spec.node == node)?;
        replica.status.as_ref()?.quarantine.as_ref().filter(|quarantine| !quarantine.released)
    }

    fn probe(&mut self) {
        for pod in self.pods.iter_mut().filter(|pod| pod.view.started && !pod.view.terminating) {
            let host = self.hosts.iter().find(|host| host.node.name == pod.view.node).unwrap();
            let on = host.off_since.is_none();
            let (contact, report) = if host.crash_loop {
                (Contact::Refusing, None)
            } else if on && !self.probes_blocked {
                let mut status = pod.process.status.clone();
                for model in status.serving.iter_mut().flat_map(|serving| &mut serving.models) {
                    model.recently_called = host.called.contains(&model.name);
                    model.has_sample = model.recently_called;
                }
                (Contact::Answering, Some(status))
            } else {
                (Contact::Silent { host_down: !on && !self.probes_blocked }, pod.probe.report.clone())
            };
            pod.probe.record(contact, report, self.now);
        }
    }

    pub fn make_plan(&self) -> Plan {
        let nodes = self.hosts.iter().map(|host| NodeView {
            node: &host.node,
            free: host.node.allocatable,
            guards: self.guards.on(&host.node.name).filter(|guard| !guard.failed).count(),
            taken_ports: Vec::new(),
            warnings: host.warnings.iter().collect(),
        });
        let observed = Observed {
            policy: &self.policy,
            server: &self.server,
            nodes: nodes.collect(),
            replicas: self.replicas.values().collect(),
            pods: self.pods.iter().map(|pod| PodView { pod: &pod.view, probe: &pod.probe }).collect(),
            guards: self.guards.pods.iter().map(|(guard, _)| guard).collect(),
            guard_refusals: Some(&self.guards.refusals),
            replica_lacks_quota: self.guards.replica_lacks_quota,
            warnings: BTreeMap::new(),
            stored_config: self.config_map.clone(),
            stored_revisions: Some(&self.revisions),
            exposed: false,
            admission: Some(self.admission.clone()),
            obstacle: None,
        };
        plan(&observed, self.now)
    }

    /// Returns whether there was anything to plan for.
    fn pass(&mut self) -> bool {
        let inputs = (
            self.server.clone(),
            self.hosts.iter().map(|host| host.node.clone()).collect(),
            self.replicas.values().cloned().collect(),
            self.pods.iter().map(|pod| (pod.view.clone(), pod.probe.clone())).collect(),
            self.policy.image.clone(),
            self.hosts.iter().map(|host| host.warnings.len()).sum(),
            self.guards.clone(),
        );
        rules::note_bad_nodes(self);
        if self
            .planned_for
            .as_ref()
            .is_some_and(|(known, wake)| *known == inputs && wake.is_none_or(|wake| self.now < wake))
        {
            return false;
        }
        let plan = self.make_plan();
        self.planned_for = Some((inputs, plan.wake));
        let before = rules::Before::of(self);
        let applied = self.apply(plan);
        self.story += &super::story::line(self);
        before.check(self, applied == Applied::Whole);
        match applied {
            Applied::Whole => {}
            Applied::InPart => self.planned_for = None,
            Applied::OperatorDied => {
                self.writes_left = None;
                self.restart_operator();
            }
        }
        true
    }
}
