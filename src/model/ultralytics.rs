//! What Ultralytics' client needs to know of a model that it calls as if we were Triton.

use std::collections::BTreeMap;

use crate::onnx::pb;

/// The client fails on metadata that lacks any of these.
const REQUIRED: [&str; 5] = ["names", "task", "stride", "batch", "imgsz"];

/// The parameter of Triton's config in which the client looks for class names, if Ultralytics exported the
/// model. The client reads it as a Python literal, which a JSON object of strings is too.
pub fn parameter(model: &pb::ModelProto) -> Option<(String, String)> {
    let metadata: BTreeMap<_, _> =
        model.metadata_props.iter().map(|entry| (entry.key.as_str(), entry.value.as_str())).collect();
    let is_export = REQUIRED.iter().all(|key| metadata.contains_key(key));
    is_export.then(|| ("metadata".to_owned(), serde_json::json!(metadata).to_string()))
}
