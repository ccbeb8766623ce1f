//! The outputs of the nodes that have run.

use std::collections::HashMap;
use std::rc::Rc;

use super::graph::{Graph, NodeId, Port};
use super::item::{Causes, Item};
use crate::convert::graph::{Lowered, invalid};

/// What a node gave, or the failures that kept it from running.
pub type Outputs = Result<Vec<Item>, Rc<Causes>>;

/// A branch or a loop's body has an inner one, which is dropped with it.
pub struct Scope<'a> {
    pub graph: &'a Graph,
    outputs: HashMap<NodeId, Outputs>,
    outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, outputs: HashMap::new(), outer: None }
    }

    pub fn inner(&'a self) -> Self {
        Self { outer: Some(self), ..Self::new(self.graph) }
    }

    /// Gives a port its value, so that its node does not run.
    pub fn feed(&mut self, port: Port, item: Item) -> Lowered<()> {
        if port.index > usize::from(u16::MAX) {
            invalid!("{:?} has no output {}", self.graph.nodes[port.node].name, port.index);
        }
        if let Ok(items) = self.outputs.entry(port.node).or_insert(Ok(Vec::new())) {
            items.resize(items.len().max(port.index + 1), Item::Token);
            items[port.index] = item;
        }
        Ok(())
    }

    pub fn record(&mut self, id: NodeId, outputs: Outputs) {
        self.outputs.insert(id, outputs);
    }

    pub fn find(&self, id: NodeId) -> Option<&Outputs> {
        self.outputs.get(&id).or_else(|| self.outer?.find(id))
    }
}
