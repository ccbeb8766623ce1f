//! Finds the inputs from which NaN would reach an operator that has no one answer for it.
//!
//! What such an operator makes of NaN depends on where it lies and on the processor, in TensorFlow and LiteRT as
//! in our engines. The answer would look like any other, so the server rejects NaN in those inputs. A top-k
//! needs no such rule, because the graph checks its operand.

use std::collections::HashSet;

use super::graph::{Attr, Builder, Graph, Node, Value};

pub fn reaching_a_ranking(b: &Builder, graph: &Graph) -> HashSet<Value> {
    let mut reaching = HashSet::new();
    follow_back(b, graph, &mut reaching);
    reaching
}

fn follow_back(b: &Builder, graph: &Graph, reaching: &mut HashSet<Value>) {
    for node in graph.nodes.iter().rev() {
        // A `Where` is how a model fills in missing values.
        let mut passes_on = node.op != "Where" && node.outputs.iter().any(|output| reaching.contains(output));
        for inner in node.graphs() {
            if passes_on {
                reaching.extend(inner.outputs.iter().filter(|&&output| b.is_float(output)));
            }
            follow_back(b, inner, reaching);
            passes_on |= inner.inputs.iter().any(|input| reaching.contains(input));
        }
        if passes_on || has_no_one_answer(node) {
            reaching.extend(node.inputs.iter().filter(|&&input| b.is_float(input)));
        }
    }
}

fn has_no_one_answer(node: &Node) -> bool {
    match (node.op, node.attr("reduction")) {
        ("ScatterND", Some(Attr::Text(way))) => way == "max" || way == "min",
        (op, _) => matches!(op, "LRN" | "MaxPool" | "NonMaxSuppression"),
    }
}
