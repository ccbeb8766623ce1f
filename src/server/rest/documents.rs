//! The REST answers that describe the server and its models.

use serde_json::{Map, Value, json};

use super::route::ServerRoute;
use crate::convert::DEFAULT_SIGNATURE;
use crate::server::describe::{self, Statistics, Total};
use crate::server::inference::inputs::advertised_shape;
use crate::server::inference::{MODEL_VERSION, Slot};
use crate::server::state::Server;
use crate::tensor::{DataType, TensorSpec};

pub fn of_server(server: &Server, route: ServerRoute) -> Value {
    let slots = server.slots();
    let slots = slots.iter().map(|slot| &**slot);
    match route {
        ServerRoute::Metadata => json!({
            "name": describe::SERVER_NAME,
            "version": describe::SERVER_VERSION,
            "extensions": describe::EXTENSIONS,
        }),
        ServerRoute::Statistics => statistics(slots),
        ServerRoute::RepositoryIndex => slots
            .map(|slot| json!({"name": slot.name, "version": MODEL_VERSION, "state": "READY", "reason": ""}))
            .collect(),
        ServerRoute::V1Models => json!({"models": slots.map(|slot| &slot.name).collect::<Vec<_>>()}),
    }
}

pub fn readiness(slot: &Slot) -> Value {
    json!({"name": slot.name, "ready": true})
}

pub fn metadata(slot: &Slot) -> Value {
    let tensor = |spec: &TensorSpec| {
        let mut tensor =
            json!({"name": spec.name, "datatype": spec.datatype, "shape": advertised_shape(spec)});
        if let Some(quantization) = spec.quantization {
            tensor["parameters"] =
                json!({"scale": quantization.scale, "zero_point": quantization.zero_point});
        }
        if !spec.column_labels.is_empty() {
            tensor["parameters"]["column_labels"] = json!(spec.column_labels);
        }
        tensor
    };
    json!({
        "name": slot.name,
        "versions": [MODEL_VERSION],
        "platform": describe::platform(slot),
        "inputs": slot.interface().inputs.iter().map(tensor).collect::<Value>(),
        "outputs": slot.interface().outputs.iter().map(tensor).collect::<Value>(),
    })
}

pub fn config(slot: &Slot) -> Value {
    let tensor = |spec: &TensorSpec| json!({"name": spec.name, "data_type": describe::config_type(spec.datatype), "dims": describe::dims(slot, spec)});
    let mut config = json!({
        "name": slot.name,
        "platform": describe::platform(slot),
        "max_batch_size": describe::max_batch_size(slot),
        "input": slot.interface().inputs.iter().map(tensor).collect::<Value>(),
        "output": slot.interface().outputs.iter().map(tensor).collect::<Value>(),
    });
    if slot.model().is_stateful() {
        config["sequence_batching"] =
            json!({"max_sequence_idle_microseconds": slot.limits.sequence_idle.as_micros() as u64});
    }
    config
}

pub fn statistics<'a>(slots: impl IntoIterator<Item = &'a Slot>) -> Value {
    let of_model = |slot: &Slot| {
        let (statistics, none) = (Statistics::of(slot), Total::default());
        json!({
            "name": slot.name,
            "version": MODEL_VERSION,
            "inference_count": statistics.success.count,
            "execution_count": statistics.executions,
            "inference_stats": {
                "success": statistics.success,
                "queue": statistics.queue,
                "compute_infer": statistics.inference,
                "compute_input": none,
                "compute_output": none,
                "cache_hit": none,
                "cache_miss": none,
            },
        })
    };
    json!({"model_stats": slots.into_iter().map(of_model).collect::<Value>()})
}

/// TensorFlow Serving's clients read `model_version_status`, and KServe's read `ready`.
pub fn v1_status(slot: &Slot) -> Value {
    json!({
        "name": slot.name,
        "ready": true,
        "model_version_status": [
            {"version": MODEL_VERSION, "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}},
        ],
    })
}

pub fn v1_metadata(slot: &Slot) -> Value {
    let tensor = |spec: &TensorSpec| {
        let known_extents = advertised_shape(spec).into_iter().filter(|_| spec.shape.is_some());
        let dims: Value = known_extents.map(|size| json!({"size": size.to_string(), "name": ""})).collect();
        let shape = json!({"dim": dims, "unknown_rank": spec.shape.is_none()});
        (
            spec.name.clone(),
            json!({"name": spec.name, "dtype": tensorflow_type(spec.datatype), "tensor_shape": shape}),
        )
    };
    let signature = json!({
        "inputs": slot.interface().inputs.iter().map(tensor).collect::<Map<_, _>>(),
        "outputs": slot.interface().outputs.iter().map(tensor).collect::<Map<_, _>>(),
        "method_name": "tensorflow/serving/predict",
    });
    let signature_name = slot.signature.as_deref().unwrap_or(DEFAULT_SIGNATURE);
    json!({
        "model_spec": {"name": slot.name, "signature_name": "", "version": MODEL_VERSION},
        "metadata": {"signature_def": {"signature_def": {signature_name: signature}}},
    })
}

fn tensorflow_type(datatype: DataType) -> String {
    let name = match datatype {
        DataType::F16 => "HALF",
        DataType::Bf16 => "BFLOAT16",
        DataType::F32 => "FLOAT",
        DataType::F64 => "DOUBLE",
        DataType::Bytes => "STRING",
        other => other.name(),
    };
    format!("DT_{name}")
}
