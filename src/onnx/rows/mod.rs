//! Proves that each row of a graph's outputs depends on the same row of its inputs alone.
//!
//! Every value must either be a constant or have the rows as its first axis. An operator is accepted only
//! if `rules` lists it and, with these operands, it does not work across that axis. If there is no proof,
//! the rows count as dependent.

mod rules;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use super::{ML_DOMAIN, attribute, is_standard_domain, pb, signature};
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
    /// A list of extents, of which the first is the number of rows and no other depends on that.
    Extents,
}

pub(super) fn are_independent(model: &pb::ModelProto, inputs: &[TensorSpec]) -> bool {
    prove(model, inputs, &[]).is_some()
}

/// The same proof, for a graph whose `value_info` can be trusted. An exporter's often holds the shapes of one
/// example.
pub fn are_independent_with_declared_shapes(model: &pb::ModelProto) -> bool {
    let Some(graph) = &model.graph else { return false };
    let [inputs, declared] = [&graph.input, &graph.value_info]
        .map(|values| values.iter().map(signature::spec).collect::<Result<Vec<_>, _>>().ok());
    inputs.zip(declared).and_then(|(inputs, declared)| prove(model, &inputs, &declared)).is_some()
}

fn prove(model: &pb::ModelProto, inputs: &[TensorSpec], declared: &[TensorSpec]) -> Option<()> {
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
    let declared_rows: HashMap<_, _> =
        declared.iter().filter_map(|spec| Some((&spec.name, spec.shape.as_ref()?.get(1..)?))).collect();
    for node in &graph.node {
        let operand =
            |name: &String| if name.is_empty() { Some(None) } else { values.get(name.as_str()).map(Some) };
        let operands = node.input.iter().map(operand).collect::<Option<Vec<_>>>()?;
        let mut results = match attribute(node, "value").and_then(|value| value.t.as_ref()) {
            Some(tensor) if node.op_type == "Constant" && is_standard_domain(&node.domain) => {
                vec![stored(tensor)]
            }
            _ => rules::apply(node, &operands)?,
        };
        for (name, result) in node.output.iter().zip(&mut results) {
            if let (Value::Rows(row), Some(declared)) = (result, declared_rows.get(name)) {
                row.iter_mut().zip(*declared).for_each(|(extent, declared)| *extent = extent.or(*declared));
            }
        }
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
