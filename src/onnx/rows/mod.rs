//! Proves that each row of a graph's outputs depends on the same row of its inputs alone.
//!
//! Every value must either be a constant or have the rows as its first axis. An operator is accepted only
//! if `rules` lists it and, with these operands, it does not work across that axis. If there is no proof,
//! the rows count as dependent.

mod rules;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use super::{ML_DOMAIN, attribute, is_standard_domain, pb};
use crate::tensor::TensorSpec;

/// The extents after the first axis, where they are known.
type Row = Vec<Option<usize>>;

#[derive(Clone)]
enum Value<'a> {
    /// The same for every request.
    Constant {
        shape: Option<Vec<usize>>,
        tensor: Option<&'a pb::TensorProto>,
    },
    Rows(Row),
    /// Rows of this many elements, one after another in a shape that does not show them.
    Run(usize),
}

pub(super) fn are_independent(model: &pb::ModelProto, inputs: &[TensorSpec]) -> bool {
    prove(model, inputs).is_some()
}

fn prove(model: &pb::ModelProto, inputs: &[TensorSpec]) -> Option<()> {
    let graph = model.graph.as_ref()?;
    let shadows_an_operator = |function: &pb::FunctionProto| {
        let domain = function.domain.as_deref().unwrap_or_default();
        is_standard_domain(domain) || domain == ML_DOMAIN
    };
    require(!inputs.is_empty() && !model.functions.iter().any(shadows_an_operator))?;

    let mut values: HashMap<&str, Value> =
        graph.initializer.iter().map(|tensor| (tensor.name.as_str(), stored(tensor))).collect();
    for spec in inputs {
        let [None, row @ ..] = spec.shape.as_deref()? else { return None };
        values.insert(&spec.name, Value::Rows(row.to_vec()));
    }
    for node in &graph.node {
        let operand =
            |name: &String| if name.is_empty() { Some(None) } else { values.get(name.as_str()).map(Some) };
        let operands = node.input.iter().map(operand).collect::<Option<Vec<_>>>()?;
        let results = match attribute(node, "value").and_then(|value| value.t.as_ref()) {
            Some(tensor) if node.op_type == "Constant" && is_standard_domain(&node.domain) => {
                vec![stored(tensor)]
            }
            _ => rules::apply(node, &operands)?,
        };
        // An output that the rule leaves out stays unknown, so the proof fails at any node that reads it.
        values.extend(node.output.iter().map(String::as_str).zip(results));
    }
    require(
        graph.output.iter().all(|output| matches!(values.get(output.name.as_str()), Some(Value::Rows(_)))),
    )
}

fn stored(tensor: &pb::TensorProto) -> Value<'_> {
    let shape = tensor.dims.iter().map(|&extent| usize::try_from(extent).ok()).collect();
    Value::Constant { shape, tensor: Some(tensor) }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
