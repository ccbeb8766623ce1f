//! What REST and gRPC both say about the server and its models.

use prometheus::Histogram;

use super::inference::Runner;
use super::inference::inputs::advertised_shape;
use crate::tensor::{DataType, TensorSpec};

pub const SERVER_NAME: &str = "modelet";
pub const SERVER_VERSION: &str = env!("CARGO_PKG_VERSION");
pub const EXTENSIONS: [&str; 6] = [
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "model_repository",
    "sequence",
    "statistics",
];

/// Reported because Triton's clients need a number. Only a request's size in bytes is really limited.
const MAX_BATCH_SIZE: i32 = 1024;

/// Every model runs as ONNX, whatever it came as.
pub fn platform(runner: &Runner) -> String {
    format!("{}_onnx", runner.model().engine())
}

/// Triton's `max_batch_size`: 0, unless the first axis of every tensor counts independent rows.
pub fn max_batch_size(runner: &Runner) -> i32 {
    let interface = runner.interface();
    let leads_with_rows =
        |spec: &TensorSpec| spec.shape.as_ref().is_some_and(|shape| shape.first() == Some(&None));
    let batches = runner.model().rows_are_independent()
        && interface.inputs.iter().chain(&interface.outputs).all(leads_with_rows);
    if batches { MAX_BATCH_SIZE } else { 0 }
}

/// Triton's `dims`, which leave out the batch axis.
pub fn dims(runner: &Runner, spec: &TensorSpec) -> Vec<i64> {
    advertised_shape(spec).split_off(usize::from(max_batch_size(runner) > 0))
}

/// A datatype's name in Triton's model config.
pub fn config_type(datatype: DataType) -> String {
    match datatype {
        DataType::Bytes => "TYPE_STRING".to_owned(),
        other => format!("TYPE_{other}"),
    }
}

/// Triton's statistics, drawn from the metrics.
pub struct Statistics {
    pub executions: u64,
    pub success: Total,
    pub queue: Total,
    pub inference: Total,
}

#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Total {
    pub count: u64,
    pub ns: u64,
}

impl Statistics {
    pub fn of(runner: &Runner) -> Self {
        let total = |(count, seconds): (u64, f64)| Total { count, ns: (seconds * 1e9) as u64 };
        let observed = |times: &Histogram| total((times.get_sample_count(), times.get_sample_sum()));
        let metrics = runner.metrics();
        Self {
            executions: metrics.executions.get(),
            success: total(metrics.answered()),
            queue: observed(&metrics.queue_time),
            inference: observed(&metrics.inference_time),
        }
    }
}
