//! Rewrites a graph where that helps, and opens a session on it.

use ort::session::Session;
use ort::session::builder::{GraphOptimizationLevel, SessionBuilder};
use prost::Message;

#[cfg(target_arch = "x86_64")]
use super::chains;
use super::{optimizers, tune};
use crate::onnx::Graph;

pub(super) fn open(builder: SessionBuilder, graph: Graph, threads: usize) -> ort::Result<Session> {
    let mut builder = builder
        .with_optimization_level(GraphOptimizationLevel::All)?
        // By default the pool is sized by the machine, not the quota, and spins the quota away.
        .with_intra_threads(threads.max(1))?
        .with_inter_threads(1)?
        .with_intra_op_spinning(false)?
        .with_inter_op_spinning(false)?
        // Without VNNI, x86 sums products of unsigned and signed bytes in 16 bits, which saturate.
        // The library would take its slower, precise kernels on any x86 processor.
        .with_config_entry("session.x64quantprecision", if tune::has_vnni() { "0" } else { "1" })?
        .with_disabled_optimizers(optimizers::disabled(&graph.proto))?
        // A layout is kept for every shape that was ever seen, and callers choose the shapes.
        .with_memory_pattern(graph.profile().row_elements.is_some())?;
    let Graph { mut proto, mut file, folder, external_locations, .. } = graph;
    // The library would map these files, and its answers would change if they were overwritten.
    for location in external_locations {
        let path = folder.clone().unwrap_or_default().join(&location);
        let bytes = std::fs::read(path).map_err(ort::Error::wrap)?;
        builder = builder.with_external_initializer_file_in_memory(location, bytes.into())?;
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(operators) = chains::install(&mut proto, threads.max(1))? {
        builder = builder.with_operators(operators)?;
        file = None;
    }
    if tune::applies_to(&proto) {
        tune::apply(&mut proto);
        file = None;
    }
    if let Some(file) = file {
        drop(proto);
        return builder.commit_from_file(file);
    }
    if let Some(folder) = folder {
        let key = "session.model_external_initializers_file_folder_path";
        builder = builder.with_config_entry(key, folder.to_string_lossy())?;
    }
    let bytes = proto.encode_to_vec();
    drop(proto);
    builder.commit_from_memory(&bytes)
}
