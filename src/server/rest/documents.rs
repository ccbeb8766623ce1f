//! The REST answers that describe the server and its models.

use serde_json::{Map, Value, json};

use super::route::ServerRoute;
use crate::server::describe::{self, Statistics, Total};
use crate::server::inference::Runner;
use crate::server::inference::inputs::advertised_shape;
use crate::server::state::Server;
use crate::tensor::{DataType, TensorSpec};

pub fn of_server(server: &Server, route: ServerRoute) -> Value {
    let runners = server.runners();
    let runners = runners.iter().map(|runner| &**runner);
    match route {
        ServerRoute::Metadata => json!({
            "name": describe::SERVER_NAME,
            "version": describe::SERVER_VERSION,
            "extensions": describe::EXTENSIONS,
        }),
        ServerRoute::Statistics => statistics(runners),
        ServerRoute::RepositoryIndex => runners
            .map(|runner| json!({"name": runner.name, "version": runner.version(), "state": "READY", "reason": ""}))
            .collect(),
        ServerRoute::V1Models => json!({
            // KServe's clients read the first key, and OpenAI's the others.
            "models": runners.clone().map(|runner| &runner.name).collect::<Vec<_>>(),
            "object": "list",
            "data": runners.map(openai_model).collect::<Value>(),
        }),
    }
}

/// Clients require `created`. It is the same on every replica only as a constant.
fn openai_model(runner: &Runner) -> Value {
    json!({"id": runner.name, "object": "model", "created": 0, "owned_by": describe::SERVER_NAME})
}

pub fn readiness(runner: &Runner) -> Value {
    json!({"name": runner.name, "ready": true})
}

pub fn metadata(runner: &Runner) -> Value {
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
    let mut metadata = json!({
        "name": runner.name,
        "versions": [runner.version()],
        "platform": describe::platform(runner),
        "inputs": runner.interface().inputs.iter().map(tensor).collect::<Value>(),
        "outputs": runner.interface().outputs.iter().map(tensor).collect::<Value>(),
    });
    // They are kept out of `inputs`, all of which some clients take to be required.
    if let Some(defaults) = runner.model().defaults() {
        metadata["parameters"]["optional_inputs"] = defaults.specs.iter().map(tensor).collect();
    }
    if let Some(task) = runner.task() {
        metadata["parameters"]["task"] = json!(task);
    }
    metadata
}

pub fn config(runner: &Runner) -> Value {
    let tensor = |spec: &TensorSpec| json!({"name": spec.name, "data_type": describe::config_type(spec.datatype), "dims": describe::dims(runner, spec)});
    let mut config = json!({
        "name": runner.name,
        "platform": describe::platform(runner),
        "max_batch_size": describe::max_batch_size(runner),
        "input": runner.interface().inputs.iter().map(tensor).collect::<Value>(),
        "output": runner.interface().outputs.iter().map(tensor).collect::<Value>(),
    });
    for (key, value) in runner.model().parameters() {
        config["parameters"][key] = json!({"string_value": value});
    }
    if runner.model().is_stateful() {
        config["sequence_batching"] =
            json!({"max_sequence_idle_microseconds": runner.limits.sequence_idle.as_micros() as u64});
    }
    config
}

pub fn statistics<'a>(runners: impl IntoIterator<Item = &'a Runner>) -> Value {
    let of_model = |runner: &Runner| {
        let (statistics, none) = (Statistics::of(runner), Total::default());
        json!({
            "name": runner.name,
            "version": runner.version(),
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
    json!({"model_stats": runners.into_iter().map(of_model).collect::<Value>()})
}

/// TensorFlow Serving's clients read `model_version_status`, KServe's read `ready`, and OpenAI's read `id`.
pub fn v1_status(runner: &Runner) -> Value {
    let status = json!({
        "name": runner.name,
        "ready": true,
        "model_version_status": [
            {"version": runner.version(), "state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}},
        ],
    });
    if runner.task().is_some() { merged(status, openai_model(runner)) } else { status }
}

/// One object with the keys of both.
pub fn merged(a: Value, b: Value) -> Value {
    let members = [a, b].into_iter().filter_map(|value| match value {
        Value::Object(members) => Some(members),
        _ => None,
    });
    members.flatten().collect()
}

pub fn v1_metadata(runner: &Runner) -> Value {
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
        "inputs": runner.interface().inputs.iter().map(tensor).collect::<Map<_, _>>(),
        "outputs": runner.interface().outputs.iter().map(tensor).collect::<Map<_, _>>(),
        "method_name": "tensorflow/serving/predict",
    });
    let signature_name = runner.signature_name();
    json!({
        "model_spec": {"name": runner.name, "signature_name": "", "version": runner.version()},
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
