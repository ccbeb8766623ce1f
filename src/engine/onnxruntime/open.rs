//! Rewrites a graph where that makes it exact, safe or faster, and opens a session on it.

use ort::session::Session;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use prost::Message;

#[cfg(target_arch = "x86_64")]
use super::chains;
use super::optimizers::Optimizers;
use super::unsigned::{self, Fusion};
use super::{guards, tensorflow, text_case, tune, weights};
use crate::contract::Convolutions;
use crate::onnx::pb::NodeProto;
use crate::onnx::{Graph, all_nodes, attribute, qualified_name};

pub(super) fn open(
    builder: SessionBuilder,
    mut graph: Graph,
    threads: usize,
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))] convolutions: Convolutions,
) -> ort::Result<Session> {
    let threads = if all_nodes(&graph.proto).into_iter().any(races) { 1 } else { threads.max(1) };
    let optimizers = Optimizers::for_model(&graph.proto);
    let mut builder = builder
        .with_optimization_level(GraphOptimizationLevel::All)?
        // By default the pool is sized by the machine, not the quota, and uses up the quota by spinning.
        .with_intra_threads(threads)?
        .with_inter_threads(1)?
        .with_intra_op_spinning(false)?
        .with_inter_op_spinning(false)?
        .with_disabled_optimizers(optimizers.disabled())?
        // The library keeps a memory plan for every shape that it has seen, and callers choose the shapes.
        .with_memory_pattern(graph.profile().row_elements.is_some())?;

    if let Some(operators) = tensorflow::operators_for(&graph.proto)? {
        builder = builder.with_operators(operators)?;
    }
    #[cfg(target_arch = "x86_64")]
    if optimizers.may_move_transposes
        && let Some(operators) = chains::install(&mut graph.proto, threads, convolutions)?
    {
        builder = builder.with_operators(operators)?;
        graph.file = None;
    }
    if tune::applies_to(&graph.proto) {
        tune::apply(&mut graph.proto);
        graph.file = None;
    }
    let may_saturate =
        cfg!(target_arch = "x86_64") && !tune::has_vnni() && unsigned::applies_to(&graph.proto);
    let has_large_weights = graph.has_large_weights();
    let hazards = guards::find(&graph.proto);
    let changes_case = text_case::applies_to(&graph.proto);
    if !may_saturate && !has_large_weights && hazards.is_empty() && !changes_case {
        return commit_as_it_is(builder, graph);
    }

    let mut model = graph.into_editable().map_err(ort::Error::wrap)?;
    if !hazards.is_empty() {
        builder = builder.with_operators(guards::install(&mut model, &hazards, threads)?)?;
    }
    if changes_case {
        builder = builder.with_operators(text_case::install(&mut model)?)?;
    }
    if may_saturate {
        // The library quantizes float weights between two quantized layers, to signed bytes. This makes
        // those unsigned too.
        builder = builder.with_config_entry("session.x64quantprecision", "1")?;
        if unsigned::apply(&mut model).map_err(ort::Error::wrap)? == Fusion::MaySaturate {
            builder = builder.with_config_entry("session.disable_quant_qdq", "1")?;
        }
    }
    if has_large_weights {
        return weights::commit(builder, model);
    }
    commit_from_memory(builder, model)
}

/// The library shares out such a node's updates among its threads with no lock, so that some of those that go to
/// one place are lost.
fn races(node: &NodeProto) -> bool {
    attribute(node, "reduction").is_some_and(|way| way.s != b"none") && qualified_name(node) == "ScatterND"
}

fn commit_as_it_is(mut builder: SessionBuilder, graph: Graph) -> ort::Result<Session> {
    let Graph { proto, file, .. } = graph;
    let Some(file) = file else { return commit_from_memory(builder, proto) };
    drop(proto);
    builder.commit_from_file(file)
}

/// Frees the model before the library makes its own copy of the weights.
fn commit_from_memory(mut builder: SessionBuilder, model: impl Message) -> ort::Result<Session> {
    let bytes = model.encode_to_vec();
    drop(model);
    builder.commit_from_memory(&bytes)
}
