//! Puts one node in each chain's place. Chains keep channels last, so each stands between two
//! transposes, which the library cancels where they meet.

use std::mem::take;

use super::chain::Chain;
use super::find::Found;
use super::{DOMAIN, INDEX, OPERATOR};
use crate::engine::onnx::pb::attribute_proto::AttributeType;
use crate::engine::onnx::pb::{AttributeProto, ModelProto, NodeProto, OperatorSetIdProto};
use crate::engine::onnxruntime::edit::{drop_unread_constants, ints, node};

/// Returns the chains, in the order of their nodes' indices.
pub(super) fn replace(model: &mut ModelProto, found: Vec<Found>) -> Vec<Chain> {
    let graph = model.graph.get_or_insert_default();
    let mut places: Vec<Vec<NodeProto>> = take(&mut graph.node).into_iter().map(|node| vec![node]).collect();
    let mut chains = Vec::new();
    for Found { chain, nodes, input, output } in found {
        let [before, after] = ["input", "output"].map(|end| format!("{DOMAIN}/{}/{end}", chains.len()));
        let index = AttributeProto {
            name: INDEX.to_owned(),
            r#type: AttributeType::Int as i32,
            i: chains.len() as i64,
            ..Default::default()
        };
        nodes.iter().for_each(|&node| places[node].clear());
        places[nodes[0]] = vec![
            node("Transpose", &[&input], &before, vec![ints("perm", &[0, 2, 3, 1])]),
            NodeProto { domain: DOMAIN.to_owned(), ..node(OPERATOR, &[&before], &after, vec![index]) },
            node("Transpose", &[&after], &output, vec![ints("perm", &[0, 3, 1, 2])]),
        ];
        chains.push(chain);
    }
    graph.node = places.into_iter().flatten().collect();
    // These are only hints, and some name values that are gone.
    graph.value_info.clear();
    model.opset_import.push(OperatorSetIdProto { domain: DOMAIN.to_owned(), version: 1 });
    drop_unread_constants(model);
    chains
}
