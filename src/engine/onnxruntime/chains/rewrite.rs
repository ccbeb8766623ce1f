//! Puts one node in each chain's place. Chains keep channels last, so each stands between two
//! transposes, which the library cancels where they meet.

use std::collections::HashSet;
use std::mem::take;

use super::chain::Chain;
use super::find::Found;
use super::read::Read;
use super::vector::Vector;
use super::{DOMAIN, INDEX};
use crate::engine::onnxruntime::edit::{drop_unread_constants, ints, node};
use crate::onnx::pb::attribute_proto::AttributeType;
use crate::onnx::pb::tensor_proto::DataType;
use crate::onnx::pb::{
    AttributeProto, GraphProto, ModelProto, NodeProto, TensorShapeProto, TypeProto, ValueInfoProto,
    type_proto,
};

/// Returns the chains, in the order of their nodes' indices.
pub(super) fn replace<A: Read, V: Vector>(model: &mut ModelProto, found: Vec<Found<A>>) -> Vec<Chain<A, V>> {
    let graph = model.graph.get_or_insert_default();
    let mut places: Vec<Vec<NodeProto>> = take(&mut graph.node).into_iter().map(|node| vec![node]).collect();
    let mut chains = Vec::new();
    for Found { layers, adds_input, nodes, input, output } in found {
        let [before, after] =
            ["input", "output"].map(|end| format!("{DOMAIN}/{}/{}/{end}", A::OPERATOR, chains.len()));
        let index = AttributeProto {
            name: INDEX.to_owned(),
            r#type: AttributeType::Int as i32,
            i: chains.len() as i64,
            ..Default::default()
        };
        nodes.iter().for_each(|&node| places[node].clear());
        places[nodes[0]] = vec![
            node("Transpose", &[&input], &before, vec![ints("perm", &[0, 2, 3, 1])]),
            NodeProto { domain: DOMAIN.to_owned(), ..node(A::OPERATOR, &[&before], &after, vec![index]) },
            node("Transpose", &[&after], &output, vec![ints("perm", &[0, 3, 1, 2])]),
        ];
        graph.value_info.push(image(after, A::DATATYPE));
        chains.push(Chain::pack(layers, adds_input));
    }
    graph.node = places.into_iter().flatten().collect();
    keep_only_element_types(graph);
    drop_unread_constants(model);
    chains
}

/// The model's hints name values that are now gone, and some have a type that `pb` has lost. Only the
/// element types are needed, by `unsigned`.
fn keep_only_element_types(graph: &mut GraphProto) {
    let values: HashSet<_> = graph.node.iter().flat_map(|node| &node.output).collect();
    graph.value_info.retain_mut(|hint| match hint.r#type.as_mut().and_then(|kind| kind.value.as_mut()) {
        Some(type_proto::Value::TensorType(tensor)) if values.contains(&hint.name) => {
            tensor.shape.take_if(|_| !hint.name.starts_with(DOMAIN));
            true
        }
        _ => false,
    });
}

/// The library moves transposes only past values whose rank it knows.
fn image(name: String, datatype: DataType) -> ValueInfoProto {
    let shape = Some(TensorShapeProto { dim: vec![Default::default(); 4] });
    let value = Some(type_proto::Value::TensorType(type_proto::Tensor { elem_type: datatype as i32, shape }));
    ValueInfoProto { name, r#type: Some(TypeProto { value, ..Default::default() }), ..Default::default() }
}
