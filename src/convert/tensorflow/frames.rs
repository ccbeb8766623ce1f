//! Recovers loops and branches from TensorFlow 1's dataflow operators.
//!
//! There, a loop is a cycle through Enter, Merge, Switch and NextIteration that Exit leaves, and a
//! conditional is whatever lies between Switches and Merges. Each becomes one node that names its
//! inner ports and depends on all that they take from outside, which leaves the graph without cycles.
//! What does not fit these patterns stays as it is, and is refused if an output needs it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::iter::successors;

use super::graph::{Graph, Node, NodeId, Port, Structure};
use super::proto::Setting;
use crate::convert::ConvertError;

const MAX_NESTING: usize = 64;

/// The predicates under which a node runs, each with the Switch output that leads to it.
type Conditions = BTreeSet<(Port, usize)>;

/// A Merge that ends a conditional.
struct Join {
    predicate: Port,
    /// Its input for false, then for true.
    sides: [Port; 2],
}

fn has_role(node: &Node, role: &str) -> bool {
    node.structure.is_none() && node.op.strip_prefix("Ref").unwrap_or(&node.op) == role
}

impl Graph {
    /// Structures what `targets` need, given that the `fed` nodes do not run.
    pub fn structure(&mut self, targets: &[NodeId], fed: &[NodeId]) -> Result<(), ConvertError> {
        if !self.nodes.iter().any(|node| has_role(node, "Merge")) {
            return Ok(());
        }
        let mut needed = self.ancestry(targets.iter().copied(), fed);
        let before = self.nodes.len();
        self.find_loops(&needed)?;
        needed.extend(before..self.nodes.len());
        let order = self.schedule(needed.iter().copied(), |id| !needed.contains(&id))?;
        self.find_branches(&order)
    }

    fn find_loops(&mut self, needed: &BTreeSet<NodeId>) -> Result<(), ConvertError> {
        let mut frames: BTreeMap<_, Vec<NodeId>> = BTreeMap::new();
        let mut users: HashMap<NodeId, Vec<NodeId>> = HashMap::new();
        for &id in needed {
            let node = &self.nodes[id];
            node.inputs.iter().for_each(|port| users.entry(port.node).or_default().push(id));
            if let (true, Some(Setting::Text(frame))) = (has_role(node, "Enter"), node.setting("frame_name"))
            {
                frames.entry(frame.clone()).or_default().push(id);
            }
        }
        for (frame, enters) in frames {
            self.close_loop(&enters, &users).ok_or_else(|| {
                ConvertError::Corrupt(format!("the loop {:?} is malformed", String::from_utf8_lossy(&frame)))
            })?;
        }
        Ok(())
    }

    fn close_loop(&mut self, enters: &[NodeId], users: &HashMap<NodeId, Vec<NodeId>>) -> Option<()> {
        let nodes = &self.nodes;
        let users = |id: NodeId, role| {
            users.get(&id).into_iter().flatten().copied().filter(move |&user| has_role(&nodes[user], role))
        };
        let source = |id: NodeId, input: usize| self.nodes[id].inputs.get(input).copied();
        let (mut variables, mut first, mut next) = (Vec::new(), Vec::new(), Vec::new());
        let (mut switches, mut exits, mut conditions) = (Vec::new(), Vec::new(), BTreeSet::new());
        for &enter in enters {
            for merge in users(enter, "Merge") {
                let mut inputs = self.nodes[merge].inputs.iter();
                let Some(back) = inputs.find(|port| has_role(&self.nodes[port.node], "NextIteration")) else {
                    continue;
                };
                for switch in users(merge, "Switch") {
                    let predicate = source(switch, 1)?.node;
                    if has_role(&self.nodes[predicate], "LoopCond") {
                        conditions.insert(predicate);
                        switches.push(switch);
                        exits.extend(users(switch, "Exit").map(|exit| (exit, variables.len())));
                    }
                }
                variables.push(merge);
                first.push(source(enter, 0)?);
                next.push(*back);
            }
        }
        let condition = conditions.pop_first().filter(|_| conditions.is_empty())?;
        let outside = enters.iter().flat_map(|&enter| self.nodes[enter].dependencies());
        let whole = Node {
            name: self.nodes[condition].name.clone(),
            op: "While".into(),
            inputs: first,
            after: outside.collect(),
            ..Node::default()
        };
        let passing = next.iter().map(|port| port.node).chain([condition]).chain(switches);
        for id in passing.chain(enters.iter().copied()) {
            self.nodes[id].structure = Some(Structure::Forward);
            self.nodes[id].inputs.truncate(1);
        }
        for &variable in &variables {
            self.nodes[variable].inputs.clear();
        }
        for (exit, index) in exits {
            self.redirect(exit, Port { node: self.nodes.len(), index });
        }
        let structure = Some(Structure::Loop { variables, condition: condition.into(), next });
        self.nodes.push(Node { structure, ..whole });
        Some(())
    }

    fn redirect(&mut self, id: NodeId, to: Port) {
        let node = &mut self.nodes[id];
        (node.op, node.inputs) = ("Identity".into(), vec![to]);
        node.attributes.clear();
    }

    /// Visits the nodes in an order that delays each Merge until nothing else can run, so that the Merges of
    /// one conditional are handled together.
    fn find_branches(&mut self, order: &[NodeId]) -> Result<(), ConvertError> {
        let mut users: HashMap<NodeId, Vec<NodeId>> = order.iter().map(|&id| (id, Vec::new())).collect();
        let mut awaited: HashMap<NodeId, usize> = HashMap::new();
        for &id in order {
            for dependency in self.nodes[id].dependencies() {
                if let Some(users) = users.get_mut(&dependency) {
                    users.push(id);
                    *awaited.entry(id).or_default() += 1;
                }
            }
        }
        let mut ready: Vec<_> = order.iter().copied().filter(|id| !awaited.contains_key(id)).collect();
        let mut conditions = vec![Conditions::new(); self.nodes.len()];
        let (mut held, mut effects) = (BTreeMap::new(), HashSet::new());
        loop {
            let done = if let Some(id) = ready.pop() {
                let join = self.classify(id, &mut conditions);
                if conditions[id].len() > MAX_NESTING {
                    return Err(ConvertError::Corrupt("conditionals are nested too deeply".into()));
                }
                if let Some(join) = join {
                    held.insert(id, join);
                    continue;
                }
                vec![id]
            } else if let Some((&first, &Join { predicate, .. })) = held.first_key_value() {
                let alike = |id: &NodeId, join: &mut Join| {
                    join.predicate == predicate && conditions[*id] == conditions[first]
                };
                let joins: Vec<_> = held.extract_if(.., alike).collect();
                for id in self.close_branch(predicate, &joins, &mut conditions) {
                    let Node { op, name, .. } = &self.nodes[id];
                    if super::operators::assigns(op) && !effects.insert((predicate, id)) {
                        return Err(ConvertError::UnsupportedFeature(format!(
                            "{name:?}, which two conditionals share"
                        )));
                    }
                }
                joins.into_iter().map(|(id, _)| id).collect()
            } else {
                return Ok(());
            };
            for &user in done.iter().flat_map(|id| &users[id]) {
                if *awaited.entry(user).and_modify(|count| *count -= 1).or_default() == 0 {
                    ready.push(user);
                }
            }
        }
    }

    /// Works out a node's conditions from those of its dependencies.
    fn classify(&self, id: NodeId, conditions: &mut [Conditions]) -> Option<Join> {
        let node = &self.nodes[id];
        let mut all: Conditions = node.inputs.iter().flat_map(|&port| self.along(port, conditions)).collect();
        all.extend(node.after.iter().flat_map(|&id| &conditions[id]));
        let mut join = None;
        if let (true, &[a, b]) = (has_role(node, "Merge"), node.inputs.as_slice()) {
            let (of_a, of_b) = (self.along(a, conditions), self.along(b, conditions));
            let opposed = |&&(predicate, side): &&_| of_b.contains(&(predicate, side ^ 1));
            if let [&(predicate, side)] = of_a.iter().filter(opposed).collect::<Vec<_>>()[..] {
                all.retain(|&(other, _)| other != predicate);
                join = Some(Join { predicate, sides: if side == 0 { [a, b] } else { [b, a] } });
            }
        }
        conditions[id] = all;
        join
    }

    /// The conditions under which a port has a value.
    fn along(&self, port: Port, conditions: &[Conditions]) -> Conditions {
        let mut along = conditions[port.node].clone();
        along.extend(self.predicate(port.node).map(|predicate| (predicate, port.index)));
        along
    }

    /// The predicate of a conditional's Switch, traced back through any Identity nodes.
    fn predicate(&self, id: NodeId) -> Option<Port> {
        let node = &self.nodes[id];
        let tested = *node.inputs.get(1).filter(|_| matches!(node.op.as_str(), "Switch" | "RefSwitch"))?;
        let earlier = |port: &Port| {
            let node = &self.nodes[port.node];
            node.inputs.first().copied().filter(|_| node.op == "Identity")
        };
        let predicate = successors(Some(tested), earlier).take(MAX_NESTING).last()?;
        (self.nodes[predicate.node].op != "LoopCond").then_some(predicate)
    }

    /// Returns the nodes that lie inside the conditional.
    fn close_branch(
        &mut self,
        predicate: Port,
        joins: &[(NodeId, Join)],
        conditions: &mut Vec<Conditions>,
    ) -> Vec<NodeId> {
        let sides = [0, 1].map(|side| joins.iter().map(|(_, join)| join.sides[side]).collect::<Vec<_>>());
        let mut pending: Vec<_> = sides.iter().flatten().map(|port| port.node).collect();
        let (mut seen, mut inside, mut outside) = (HashSet::new(), Vec::new(), Vec::new());
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
                continue;
            }
            if self.predicate(id) == Some(predicate) {
                self.nodes[id].structure = Some(Structure::Forward);
            } else if !conditions[id].iter().any(|&(other, _)| other == predicate) {
                outside.push(id);
                continue;
            }
            inside.push(id);
            pending.extend(self.nodes[id].dependencies());
        }
        for (index, &(merge, _)) in joins.iter().enumerate() {
            self.redirect(merge, Port { node: self.nodes.len(), index });
        }
        conditions.push(conditions[joins[0].0].clone());
        self.nodes.push(Node {
            name: self.nodes[joins[0].0].name.clone(),
            op: "If".into(),
            inputs: vec![predicate],
            after: outside,
            structure: Some(Structure::Branch(sides)),
            ..Node::default()
        });
        inside
    }
}
