//! Inputs that a request may leave out, because the graph also stores a value for them.
//!
//! Some exporters list every weight as an input too. Those must stay constants, which engines fold and pack.

use std::collections::HashSet;

use super::signature::spec;
use super::{Graph, all_nodes, pb, tensor};
use crate::tensor::{Tensor, TensorSpec};

/// Before this version of the format, every stored tensor had to be listed as an input.
const FIRST_IR_VERSION: i64 = 4;

#[derive(Clone, Debug, Default)]
pub struct Defaults {
    pub specs: Vec<TensorSpec>,
    pub values: Vec<Tensor>,
}

impl Defaults {
    /// Fills in what a caller left out, unless it gave nothing.
    pub fn complete(&self, given: Vec<Option<Tensor>>) -> Option<Vec<Tensor>> {
        given.iter().any(Option::is_some).then(|| {
            given
                .into_iter()
                .zip(&self.values)
                .map(|(given, value)| given.unwrap_or_else(|| value.clone()))
                .collect()
        })
    }
}

impl Graph {
    /// Moves the defaults from the graph to its signature, so that no engine mistakes them for constants.
    pub fn take_defaults(&mut self) {
        let Some(graph) = &self.proto.graph else { return };
        let inputs: HashSet<&str> = graph.input.iter().map(|info| info.name.as_str()).collect();
        let listed: Vec<_> =
            graph.initializer.iter().filter(|stored| inputs.contains(stored.name.as_str())).collect();
        if self.proto.ir_version < FIRST_IR_VERSION
            || !self.signature.state.is_empty()
            || (2 * listed.len() > graph.initializer.len() && has_a_weight(&self.proto, &listed))
        {
            return;
        }
        // One that no protocol can carry stays a constant.
        let read = |stored: &pb::TensorProto| {
            let spec = spec(graph.input.iter().find(|info| info.name == stored.name)?).ok()?;
            let value = tensor::read(stored, self.folder.as_deref()).ok()?;
            (value.datatype() == spec.datatype).then_some((spec, value))
        };
        let (specs, values): (Vec<_>, Vec<_>) = listed.into_iter().filter_map(read).unzip();
        if let Some(graph) = self.proto.graph.as_mut().filter(|_| !specs.is_empty()) {
            graph.initializer.retain(|stored| specs.iter().all(|spec| spec.name != stored.name));
            self.file = None;
            self.signature.defaults = Defaults { specs, values };
        }
    }
}

fn has_a_weight(model: &pb::ModelProto, listed: &[&pb::TensorProto]) -> bool {
    let names: HashSet<&str> = listed.iter().map(|stored| stored.name.as_str()).collect();
    all_nodes(model).into_iter().any(|node| {
        let mut operands = node.input.iter().enumerate();
        operands.any(|(position, name)| names.contains(name.as_str()) && is_weight(&node.op_type, position))
    })
}

/// Whether an operator's input at `position` is, as a rule, fixed when the model is made.
fn is_weight(operator: &str, position: usize) -> bool {
    match operator {
        "Gather" | "Transpose" | "DequantizeLinear" | "ArrayFeatureExtractor" => position == 0,
        "LSTM" | "GRU" | "RNN" => (1..=3).contains(&position),
        _ if position == 0 => false,
        "Gemm" | "Einsum" | "PRelu" | "Reshape" => true,
        _ => ["Conv", "MatMul", "Normalization"].iter().any(|family| operator.contains(family)),
    }
}
