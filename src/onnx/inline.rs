//! Replaces each call of a model's own function with that function's nodes.

use std::collections::{HashMap, HashSet};
use std::mem::take;

use super::OnnxError;
use super::editable::{Attribute, Function, Graph, Model, Node};

/// Limits on inlining. A function may call itself, or call another so often that a small file would fill
/// the memory.
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 1 << 20;

pub fn inline_functions(model: &mut Model) -> Result<(), OnnxError> {
    let functions = take(&mut model.functions);
    for import in functions.iter().flat_map(|function| &function.opset_import) {
        if model.opset_import.iter().all(|known| known.domain != import.domain) {
            model.opset_import.push(import.clone());
        }
    }
    let functions =
        functions.iter().map(|function| ([&*function.domain, &function.name, &function.overload], function));
    Inliner { functions: functions.collect(), calls: 0, nodes: 0 }.expand(&mut model.graph.node, 0)
}

struct Inliner<'a> {
    /// By domain, name and overload.
    functions: HashMap<[&'a str; 3], &'a Function>,
    calls: usize,
    nodes: usize,
}

impl Inliner<'_> {
    fn expand(&mut self, nodes: &mut Vec<Node>, depth: usize) -> Result<(), OnnxError> {
        for mut node in take(nodes) {
            self.nodes += 1;
            if depth > MAX_DEPTH || self.nodes > MAX_NODES {
                return Err(OnnxError::EndlessFunctions);
            }
            if let Some(&function) = self.functions.get(&[&*node.domain, &node.op_type, &node.overload]) {
                self.calls += 1;
                let mut body = Call::new(&node, function, self.calls).body();
                self.expand(&mut body, depth + 1)?;
                nodes.append(&mut body);
            } else {
                node.subgraphs().try_for_each(|graph| self.expand(&mut graph.node, depth + 1))?;
                nodes.push(node);
            }
        }
        Ok(())
    }
}

struct Call<'a> {
    node: &'a Node,
    function: &'a Function,
    /// The caller's name for each of the function's inputs and outputs. It is empty for an absent input.
    arguments: HashMap<&'a str, &'a str>,
    /// A prefix for the names of the function's other values, so that they differ from those of every other
    /// call.
    prefix: String,
}

impl<'a> Call<'a> {
    fn new(node: &'a Node, function: &'a Function, number: usize) -> Self {
        let outputs = function.output.iter().zip(&node.output).filter(|(_, given)| !given.is_empty());
        let outputs = outputs.map(|(name, given)| (name.as_str(), given.as_str()));
        let given = node.input.iter().map(String::as_str).chain(std::iter::repeat(""));
        let inputs = function.input.iter().map(String::as_str).zip(given);
        let prefix = format!("modelet/call/{number}/{}/", function.name);
        Self { node, function, arguments: outputs.chain(inputs).collect(), prefix }
    }

    fn body(&self) -> Vec<Node> {
        let mut nodes = self.function.node.clone();
        nodes.iter_mut().for_each(|node| self.bind(node));
        // No node writes an output that is also an input, or the second copy of one that the function
        // returns twice. An Identity node is added for those.
        for (name, given) in self.function.output.iter().zip(&self.node.output) {
            let value = self.name_of(name);
            if !given.is_empty() && value != *given {
                nodes.push(Node::new("Identity", &[&value], given));
            }
        }
        nodes
    }

    fn bind(&self, node: &mut Node) {
        for name in node.input.iter_mut().chain(&mut node.output) {
            *name = self.name_of(name);
        }
        if !node.name.is_empty() {
            node.name.insert_str(0, &self.prefix);
        }
        node.attribute.retain_mut(|attribute| {
            if attribute.ref_attr_name.is_empty() {
                attribute.subgraphs().for_each(|graph| self.bind_graph(graph));
                return true;
            }
            let mut known = self.node.attribute.iter().chain(&self.function.default_attributes);
            let Some(given) = known.find(|given| given.name == attribute.ref_attr_name) else { return false };
            let name = take(&mut attribute.name);
            Attribute::clone_from(attribute, given);
            attribute.name = name;
            true
        });
    }

    fn bind_graph(&self, graph: &mut Graph) {
        // A subgraph's own input or initializer hides an argument of the same name.
        let inputs = graph.input.iter().map(|input| &input.name);
        let own: HashSet<_> = inputs.chain(graph.initializer.iter().map(|tensor| &tensor.name)).collect();
        let mut arguments = self.arguments.clone();
        arguments.retain(|&name, _| !own.contains(&name.to_owned()));
        let inner = Self { arguments, prefix: self.prefix.clone(), ..*self };

        let declared = graph.input.iter_mut().chain(&mut graph.output).chain(&mut graph.value_info);
        let sparse = graph.sparse_initializer.iter_mut().flat_map(|sparse| &mut sparse.values);
        let stored = graph.initializer.iter_mut().chain(sparse).map(|tensor| &mut tensor.name);
        for name in declared.map(|value| &mut value.name).chain(stored) {
            *name = inner.name_of(name);
        }
        graph.node.iter_mut().for_each(|node| inner.bind(node));
    }

    fn name_of(&self, name: &str) -> String {
        match self.arguments.get(name) {
            Some(&given) => given.to_owned(),
            None if name.is_empty() => String::new(),
            None => format!("{}{name}", self.prefix),
        }
    }
}
