//! The gRPC answers that describe the server and its models.

use std::time::Instant;

use super::framing::{decode, encode, reply};
use super::pb::model_metadata_response::TensorMetadata;
use super::pb::repository_index_response::ModelIndex;
use super::{pb, unknown_method};
use crate::engine::has_stuck_run;
use crate::server::describe::{self, Statistics, Total};
use crate::server::error::Result;
use crate::server::inference::Runner;
use crate::server::inference::inputs::advertised_shape;
use crate::server::state::Server;
use crate::server::wire::http::Response;
use crate::tensor::TensorSpec;

pub fn answer(server: &Server, method: &str, access: Result<()>, message: &[u8]) -> Result<Response> {
    // Every request about a model has these two fields.
    let named = || decode::<pb::ModelReadyRequest>(message);
    let runner = || named().and_then(|model| server.runner(&model.name, &model.version, &access));
    let is_health = matches!(method, "ServerLive" | "ServerReady" | "ModelReady");
    if !is_health {
        access.clone()?;
    }
    Ok(reply(match method {
        "ServerLive" => encode(&pb::ServerLiveResponse { live: !has_stuck_run(Instant::now()) }),
        "ServerReady" => encode(&pb::ServerReadyResponse { ready: server.wants_traffic() }),
        "ModelReady" => encode(&pb::ModelReadyResponse { ready: runner().is_ok() }),
        "ServerMetadata" => encode(&pb::ServerMetadataResponse {
            name: describe::SERVER_NAME.to_owned(),
            version: describe::SERVER_VERSION.to_owned(),
            extensions: describe::EXTENSIONS.map(str::to_owned).into(),
        }),
        "ModelMetadata" => encode(&metadata(&*runner()?)),
        "ModelConfig" => encode(&pb::ModelConfigResponse { config: Some(config(&*runner()?)) }),
        "ModelStatistics" => {
            let runners = if named()?.name.is_empty() { server.runners() } else { vec![runner()?] };
            encode(&pb::ModelStatisticsResponse {
                model_stats: runners.iter().map(|runner| statistics(runner)).collect(),
            })
        }
        "RepositoryIndex" => {
            let entry = |runner: &Runner| ModelIndex {
                name: runner.name.clone(),
                version: runner.version().to_owned(),
                state: "READY".to_owned(),
            };
            encode(&pb::RepositoryIndexResponse {
                models: server.runners().iter().map(|runner| entry(runner)).collect(),
            })
        }
        _ => return Err(unknown_method(method)),
    }))
}

fn metadata(runner: &Runner) -> pb::ModelMetadataResponse {
    let tensor = |spec: &TensorSpec| TensorMetadata {
        name: spec.name.clone(),
        datatype: spec.datatype.name().to_owned(),
        shape: advertised_shape(spec),
    };
    pb::ModelMetadataResponse {
        name: runner.name.clone(),
        versions: vec![runner.version().to_owned()],
        platform: describe::platform(runner),
        inputs: runner.interface().inputs.iter().map(tensor).collect(),
        outputs: runner.interface().outputs.iter().map(tensor).collect(),
    }
}

fn config(runner: &Runner) -> pb::ModelConfig {
    let input = |spec: &TensorSpec| pb::ModelInput {
        name: spec.name.clone(),
        data_type: pb::DataType::from_str_name(&describe::config_type(spec.datatype))
            .unwrap_or_default()
            .into(),
        dims: describe::dims(runner, spec),
    };
    let output = |pb::ModelInput { name, data_type, dims }| pb::ModelOutput { name, data_type, dims };
    let parameter =
        |(key, value): (&String, &String)| (key.clone(), pb::ModelParameter { string_value: value.clone() });
    let max_sequence_idle_microseconds = runner.limits.sequence_idle.as_micros() as u64;
    pb::ModelConfig {
        name: runner.name.clone(),
        platform: describe::platform(runner),
        max_batch_size: describe::max_batch_size(runner),
        input: runner.interface().inputs.iter().map(input).collect(),
        output: runner.interface().outputs.iter().map(input).map(output).collect(),
        parameters: runner.model().parameters().iter().map(parameter).collect(),
        sequence_batching: runner
            .model()
            .is_stateful()
            .then_some(pb::ModelSequenceBatching { max_sequence_idle_microseconds }),
    }
}

fn statistics(runner: &Runner) -> pb::ModelStatistics {
    let duration = |Total { count, ns }| Some(pb::StatisticDuration { count, ns });
    let Statistics { executions, success, queue, inference } = Statistics::of(runner);
    pb::ModelStatistics {
        name: runner.name.clone(),
        version: runner.version().to_owned(),
        inference_count: success.count,
        execution_count: executions,
        inference_stats: Some(pb::InferStatistics {
            success: duration(success),
            queue: duration(queue),
            compute_infer: duration(inference),
        }),
    }
}
