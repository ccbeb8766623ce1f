//! TensorFlow's graphs and functions, with names resolved to positions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use super::proto;
use crate::convert::ConvertError;

pub type NodeId = usize;

/// One output of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Port {
    pub node: NodeId,
    pub index: usize,
}

impl From<NodeId> for Port {
    fn from(node: NodeId) -> Self {
        Self { node, index: 0 }
    }
}

#[derive(Clone, Default)]
pub struct Node {
    pub name: String,
    pub op: String,
    pub inputs: Vec<Port>,
    /// Control dependencies: nodes that must run first.
    pub after: Vec<NodeId>,
    pub attributes: BTreeMap<String, proto::Attribute>,
    pub structure: Option<Structure>,
}

/// A node's role in TensorFlow 1 control flow, as `frames` has worked it out.
#[derive(Clone)]
pub enum Structure {
    /// Both outputs are the first input.
    Forward,
    /// The first input chooses which ports, for false and for true, are the outputs.
    Branch([Vec<Port>; 2]),
    /// The first inputs are the first values of `variables`, and the outputs are their last.
    Loop { variables: Vec<NodeId>, condition: Port, next: Vec<Port> },
}

impl Node {
    pub fn dependencies(&self) -> impl Iterator<Item = NodeId> {
        self.inputs.iter().map(|port| port.node).chain(self.after.iter().copied())
    }

    pub fn setting(&self, name: &str) -> Option<&proto::Setting> {
        self.attributes.get(name)?.setting.as_ref()
    }

    pub fn is_placeholder(&self) -> bool {
        matches!(self.op.as_str(), "Placeholder" | "PlaceholderV2")
    }

    pub fn dtype(&self) -> Option<i32> {
        if let proto::Setting::Type(number) = self.setting("dtype")? { Some(*number) } else { None }
    }

    pub fn shape(&self) -> Option<&proto::Shape> {
        if let proto::Setting::Shape(shape) = self.setting("shape")? { Some(shape) } else { None }
    }
}

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    names: HashMap<String, NodeId>,
}

impl Graph {
    pub fn new(nodes: Vec<proto::Node>, library: &Library) -> Result<Self, ConvertError> {
        let mut graph = Self::default();
        let mut references = Vec::new();
        for proto::Node { name, op, inputs, attributes } in nodes {
            if graph.names.insert(name.clone(), graph.nodes.len()).is_some() {
                return Err(ConvertError::Corrupt(format!("two nodes are named {name:?}")));
            }
            graph.nodes.push(Node { name, op, attributes, ..Node::default() });
            references.push(inputs);
        }
        for (id, references) in references.iter().enumerate() {
            for reference in references {
                let control = reference.strip_prefix('^');
                let port = graph.resolve(control.unwrap_or(reference), library)?;
                match control {
                    Some(_) => graph.nodes[id].after.push(port.node),
                    None => graph.nodes[id].inputs.push(port),
                }
            }
        }
        Ok(graph)
    }

    /// Finds `node` or `node:index`.
    pub fn port(&self, tensor: &str) -> Option<Port> {
        let (node, index) = tensor.split_once(':').unwrap_or((tensor, "0"));
        Some(Port { node: *self.names.get(node)?, index: index.parse().ok()? })
    }

    /// Also finds `node:output:index`, as functions write it.
    fn resolve(&self, reference: &str, library: &Library) -> Result<Port, ConvertError> {
        let named_output = || {
            let (node, rest) = reference.split_once(':')?;
            let (output, index) = rest.split_once(':').unwrap_or((rest, "0"));
            let node = *self.names.get(node)?;
            let first = library.output_position(&self.nodes[node], output)?;
            Some(Port { node, index: first.checked_add(index.parse().ok()?)? })
        };
        let missing = || ConvertError::Corrupt(format!("the graph refers to {reference:?}, which it lacks"));
        self.port(reference).or_else(named_output).ok_or_else(missing)
    }

    /// A placeholder with a default takes that default, unless the graph has no other kind of input.
    pub fn expose_defaults(&mut self) {
        if !self.nodes.iter().any(Node::is_placeholder) {
            for node in self.nodes.iter_mut().filter(|node| node.op == "PlaceholderWithDefault") {
                (node.op, node.inputs) = ("Placeholder".into(), Vec::new());
            }
        }
    }

    /// The nodes that nothing depends on.
    pub fn ends(&self) -> Vec<NodeId> {
        let mut used = vec![false; self.nodes.len()];
        self.nodes.iter().flat_map(Node::dependencies).for_each(|id| used[id] = true);
        (0..used.len()).filter(|&id| !used[id]).collect()
    }

    /// `targets` and all that they depend on, given that the `fed` nodes do not run. Cycles are allowed.
    pub fn ancestry(&self, targets: impl IntoIterator<Item = NodeId>, fed: &[NodeId]) -> BTreeSet<NodeId> {
        let mut needed = BTreeSet::new();
        let mut pending: Vec<_> = targets.into_iter().collect();
        while let Some(id) = pending.pop() {
            if !fed.contains(&id) && needed.insert(id) {
                pending.extend(self.nodes[id].dependencies());
            }
        }
        needed
    }

    /// What `targets` depend on, each node after its own dependencies. The walk stops at `known` nodes.
    pub fn schedule(
        &self,
        targets: impl IntoIterator<Item = NodeId>,
        known: impl Fn(NodeId) -> bool,
    ) -> Result<Vec<NodeId>, ConvertError> {
        let mut order = Vec::new();
        let mut finished = HashMap::new();
        for target in targets {
            let mut pending = vec![(target, false)];
            while let Some((id, leaving)) = pending.pop() {
                if leaving {
                    finished.insert(id, true);
                    order.push(id);
                } else if finished.get(&id) == Some(&false) {
                    let name = &self.nodes[id].name;
                    return Err(ConvertError::Corrupt(format!("the node {name:?} depends on itself")));
                } else if !known(id) && !finished.contains_key(&id) {
                    finished.insert(id, false);
                    pending.push((id, true));
                    let first = pending.len();
                    pending.extend(self.nodes[id].dependencies().map(|id| (id, false)));
                    pending[first..].reverse();
                }
            }
        }
        Ok(order)
    }
}

/// Its parameters are its graph's first nodes.
pub struct Function {
    pub graph: Graph,
    pub parameters: usize,
    pub results: Vec<Port>,
    /// What a call runs. TensorFlow keeps a function's stateful nodes whether or not a result needs them.
    pub targets: Vec<NodeId>,
}

pub struct Library {
    encoded: HashMap<String, proto::Function>,
    decoded: HashMap<String, Rc<Function>>,
}

impl Library {
    pub fn new(library: proto::Library) -> Self {
        let named = library.functions.into_iter().map(|function| (function.header.name.clone(), function));
        Self { encoded: named.collect(), decoded: HashMap::new() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.encoded.contains_key(name)
    }

    pub fn function(&mut self, name: &str) -> Result<Rc<Function>, ConvertError> {
        if let Some(function) = self.decoded.get(name) {
            return Ok(function.clone());
        }
        let incomplete = |what| ConvertError::Corrupt(format!("the function {name:?} {what}"));
        let encoded = self.encoded.get(name).ok_or_else(|| incomplete("is missing"))?;
        let proto::Header { parameters, results, .. } = &encoded.header;
        let parameter = |name: &String| proto::Node { name: name.clone(), ..proto::Node::default() };
        let nodes = parameters.iter().map(|argument| Ok(parameter(&argument.name)));
        let nodes = nodes.chain(encoded.nodes.iter().map(|node| proto::decode(node.clone(), name)));
        let mut graph = Graph::new(nodes.collect::<Result<_, _>>()?, self)?;
        let result = |argument: &proto::Argument| {
            graph.resolve(
                encoded.returns.get(&argument.name).ok_or_else(|| incomplete("lacks a result"))?,
                self,
            )
        };
        let results: Vec<_> = results.iter().map(result).collect::<Result<_, _>>()?;
        let mut targets = graph.ends();
        targets.extend(results.iter().map(|port| port.node));
        graph.structure(&targets, &[])?;
        let function = Rc::new(Function { graph, parameters: parameters.len(), results, targets });
        self.decoded.insert(name.to_owned(), function.clone());
        Ok(function)
    }

    fn output_position(&self, node: &Node, output: &str) -> Option<usize> {
        match self.encoded.get(&node.op) {
            Some(function) => function.header.results.iter().position(|result| result.name == output),
            None => super::operators::output_position(node, output),
        }
    }
}
