//! The facts about a graph that decide how it is run.

use std::collections::BTreeMap;

use prost::Message;

use super::{Signature, all_nodes, pb, qualified_name, rows};
use crate::tensor::TensorSpec;

const CONVOLUTIONS: [&str; 4] = ["Conv", "ConvInteger", "ConvTranspose", "QLinearConv"];

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// How often each operator occurs, in subgraphs and functions too.
    pub operators: BTreeMap<String, usize>,
    /// The size of the constant tensors. Trees are attributes, and do not count.
    pub weight_bytes: usize,
    /// How many elements one row of the inputs holds, unless an axis other than the first is dynamic.
    pub row_elements: Option<usize>,
    pub convolves: bool,
    pub rows_are_independent: bool,
}

impl Profile {
    pub(super) fn of(model: &pb::ModelProto, signature: &Signature) -> Self {
        let nodes = all_nodes(model);
        let mut operators = BTreeMap::new();
        for node in &nodes {
            *operators.entry(qualified_name(node)).or_default() += 1;
        }
        let initializers = model.graph.iter().flat_map(|graph| &graph.initializer);
        let in_nodes = nodes.iter().flat_map(|node| &node.attribute).flat_map(|attribute| &attribute.t);
        let inputs = &signature.interface.inputs;
        let row_elements = inputs.iter().try_fold(0usize, |sum, spec| sum.checked_add(row_elements(spec)?));
        Self {
            convolves: operators.keys().any(|name| CONVOLUTIONS.contains(&name.as_str())),
            operators,
            weight_bytes: initializers.chain(in_nodes).map(size).fold(0, usize::saturating_add),
            row_elements,
            rows_are_independent: signature.state.is_empty()
                && signature.defaults.specs.is_empty()
                && rows::are_independent(model, inputs),
        }
    }
}

fn row_elements(spec: &TensorSpec) -> Option<usize> {
    spec.shape.as_ref()?.iter().skip(1).try_fold(1usize, |count, &extent| count.checked_mul(extent?))
}

fn size(tensor: &pb::TensorProto) -> usize {
    if tensor.external_data.is_empty() {
        return tensor.encoded_len();
    }
    tensor.dims.iter().fold(size_of::<f32>(), |bytes, &extent| bytes.saturating_mul(extent as usize))
}
