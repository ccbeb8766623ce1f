//! Rewrites that keep a graph's meaning and make it cheaper to run.
//!
//! A pass offers each node, in order, to one rule. The node's inputs have already been rewritten, so a
//! rule that looks only at what makes those inputs can carry a change through the whole graph.

mod fuse;
mod layout;
mod loops;
mod simplify;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::graph::{Attr, Builder, Graph, LowerError, Lowered, Node, Value};

/// Gives the value that replaces a node's one output, or `None` to keep the node.
type Rule = fn(&mut Builder, &Site) -> Lowered<Option<Value>>;

const PASSES: &[(&str, Rule)] = &[
    ("inline assertions", simplify::inline_assertions),
    ("collect rows after loops", loops::collect_rows),
    ("fold constants", simplify::fold_constants),
    ("push out transposes", layout::push_transposes),
    ("fuse padding", fuse::padding),
    ("fuse batch norm and bias", fuse::scale_and_bias),
    ("fuse activations", fuse::clamps),
    ("pool globally", simplify::global_average),
    ("convolve PRelu", simplify::prelu_as_convolutions),
    ("reshape for free", layout::transposes_as_reshapes),
];

/// The node that a rule is applied to.
struct Site {
    node: Node,
    /// For each input, whether this node is its only reader.
    sole: Vec<bool>,
}

impl Site {
    /// The node that makes an input, if it is an `op` and only this node needs it.
    fn absorbable(&self, b: &Builder, position: usize, op: &str) -> Option<Rc<Node>> {
        b.made_by(self.node.input(position), op).filter(|_| self.sole[position])
    }
}

/// Adds a copy of `node` with other inputs.
fn copy_with_inputs(b: &mut Builder, node: &Node, inputs: &[Value]) -> Lowered {
    b.op_with(node.op, inputs, node.attrs.clone())
}

pub fn run(b: &mut Builder, mut graph: Graph) -> Lowered<Graph> {
    for &(name, rule) in PASSES {
        graph = drop_dead_nodes(&graph, &mut HashSet::new());
        let mut pass = Pass { name, rule, uses: HashMap::new(), replaced: HashMap::new() };
        pass.count_uses(&graph);
        graph = pass.rewrite(b, &graph)?;
    }
    Ok(drop_dead_nodes(&graph, &mut HashSet::new()))
}

fn drop_dead_nodes(graph: &Graph, needed: &mut HashSet<Value>) -> Graph {
    needed.extend(&graph.outputs);
    let mut nodes = Vec::new();
    for node in graph.nodes.iter().rev() {
        if node.outputs.iter().any(|output| needed.contains(output)) {
            let mut node = Node::clone(node);
            needed.extend(&node.inputs);
            for (_, attr) in &mut node.attrs {
                if let Attr::Graph(inner) = attr {
                    *inner = drop_dead_nodes(inner, needed);
                }
            }
            nodes.push(Rc::new(node));
        }
    }
    nodes.reverse();
    Graph { inputs: graph.inputs.clone(), nodes, outputs: graph.outputs.clone() }
}

struct Pass {
    name: &'static str,
    rule: Rule,
    uses: HashMap<Value, usize>,
    replaced: HashMap<Value, Value>,
}

impl Pass {
    fn count_uses(&mut self, graph: &Graph) {
        for &value in graph.nodes.iter().flat_map(|node| &node.inputs).chain(&graph.outputs) {
            *self.uses.entry(value).or_default() += 1;
        }
        graph.nodes.iter().flat_map(|node| node.graphs()).for_each(|inner| self.count_uses(inner));
    }

    fn current(&self, values: &[Value]) -> Vec<Value> {
        values.iter().map(|value| *self.replaced.get(value).unwrap_or(value)).collect()
    }

    fn rewrite(&mut self, b: &mut Builder, graph: &Graph) -> Lowered<Graph> {
        b.nested(graph.inputs.clone(), |b| {
            graph.nodes.iter().try_for_each(|node| self.visit(b, node))?;
            Ok(self.current(&graph.outputs))
        })
    }

    fn visit(&mut self, b: &mut Builder, old: &Node) -> Lowered<()> {
        let mut node = Node { inputs: self.current(&old.inputs), ..old.clone() };
        for (_, attr) in &mut node.attrs {
            if let Attr::Graph(inner) = attr {
                *inner = self.rewrite(b, inner)?;
            }
        }
        let site = Site { node, sole: old.inputs.iter().map(|input| self.uses[input] == 1).collect() };
        let label = format!("the pass {:?}", self.name);
        match b.attempt(&label, &old.origin, |b| (self.rule)(b, &site))? {
            Some(value) => {
                let output = *old.outputs.first().ok_or(LowerError::Blocked)?;
                if let Ok(shape) = b.dims(output) {
                    b.refine(value, &shape);
                }
                self.replaced.insert(output, value);
            }
            None => b.keep(site.node),
        }
        Ok(())
    }
}
