//! The library's own graph rewrites that change some models' answers.

use crate::onnx::pb::ModelProto;
use crate::onnx::{all_nodes, attribute, qualified_name};

/// It turns a Gather over a descending Range into an empty Slice.
const ALWAYS_OFF: &str = "GatherToSliceFusion";
const MOVING_TRANSPOSES: &str = "TransposeOptimizer;TransposeOptimizer_CPUExecutionProvider;NhwcTransformer";

/// As the library's setting lists them.
pub(super) fn disabled(model: &ModelProto) -> String {
    if may_move_transposes(model) {
        ALWAYS_OFF.to_owned()
    } else {
        format!("{ALWAYS_OFF};{MOVING_TRANSPOSES}")
    }
}

/// The library moves a transpose past Pad and Resize as if they named no `axes`.
pub(super) fn may_move_transposes(model: &ModelProto) -> bool {
    !all_nodes(model).into_iter().any(|node| match qualified_name(node).as_str() {
        "Pad" => node.input.get(3).is_some_and(|axes| !axes.is_empty()),
        "Resize" => attribute(node, "axes").is_some(),
        _ => false,
    })
}
