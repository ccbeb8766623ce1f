//! The library's own graph rewrites that change some models' answers, or fail on them.

use crate::onnx::pb::{ModelProto, NodeProto};
use crate::onnx::{all_nodes, attribute, qualified_name};

const ALWAYS_OFF: [&str; 2] = [
    // It turns a Gather over a descending Range into an empty Slice.
    "GatherToSliceFusion",
    // `unsigned` does its work. It would turn two signed operands into a pair that no kernel takes.
    "Avx2WeightS8ToU8Transformer",
];
const MOVING_TRANSPOSES: [&str; 3] =
    ["TransposeOptimizer", "TransposeOptimizer_CPUExecutionProvider", "NhwcTransformer"];

pub(super) struct Optimizers {
    pub may_move_transposes: bool,
}

impl Optimizers {
    pub(super) fn for_model(model: &ModelProto) -> Self {
        Self { may_move_transposes: !all_nodes(model).into_iter().any(names_its_axes) }
    }

    /// In the form that the library's setting takes.
    pub(super) fn disabled(&self) -> String {
        let transposes: &[&str] = if self.may_move_transposes { &[] } else { &MOVING_TRANSPOSES };
        [&ALWAYS_OFF, transposes].concat().join(";")
    }
}

/// The library moves a transpose past Pad and Resize as if they named no `axes`.
fn names_its_axes(node: &NodeProto) -> bool {
    match qualified_name(node).as_str() {
        "Pad" => node.input.get(3).is_some_and(|axes| !axes.is_empty()),
        "Resize" => attribute(node, "axes").is_some(),
        _ => false,
    }
}
