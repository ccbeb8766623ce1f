//! A summary of what a model's callers rely on. The model that replaces it is checked against this.
//!
//! It is kept in a ModelServer's status and sent in configs, so its size is bounded whatever the model.
//! It holds no floats, which the API server may write back in another form.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::is_default;
use crate::tensor::{Interface, TensorSpec, shape_text};

/// The most JSON that a baseline spends on listing its inputs, and again on its outputs.
const LISTED_BYTES: usize = 1024;
/// A longer name or shape is cut, and ends with a digest of the whole.
const LONGEST_TEXT: usize = 96;

/// What a model's callers rely on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: Vec<TensorSummary>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub outputs: Vec<TensorSummary>,
    /// The inputs for which the list had no room.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlisted_inputs: Option<Unlisted>,
    /// The outputs for which the list had no room.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlisted_outputs: Option<Unlisted>,
    /// Whether the model answered the made-up inputs of its warm-up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answered_warm_up: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TensorSummary {
    pub name: String,
    pub datatype: String,
    pub shape: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub quantization: Option<String>,
    /// A digest of the column labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unlisted {
    pub count: u32,
    /// A digest of their summaries, in the order of their names.
    pub digest: String,
}

impl Baseline {
    pub fn new(interface: &Interface, answered_warm_up: bool) -> Self {
        let (inputs, unlisted_inputs) = summarize(&interface.inputs);
        let (outputs, unlisted_outputs) = summarize(&interface.outputs);
        Self { inputs, outputs, unlisted_inputs, unlisted_outputs, answered_warm_up }
    }
}

impl From<&TensorSpec> for TensorSummary {
    fn from(spec: &TensorSpec) -> Self {
        Self {
            name: shortened(&spec.name),
            datatype: spec.datatype.to_string(),
            shape: shortened(&shape_text(spec)),
            quantization: spec
                .quantization
                .map(|step| format!("scale {} and zero point {}", step.scale, step.zero_point)),
            labels: (!spec.column_labels.is_empty()).then(|| digest(&spec.column_labels)),
        }
    }
}

impl Unlisted {
    /// `None` for no tensors.
    pub fn of(tensors: &[TensorSummary]) -> Option<Self> {
        let mut sorted: Vec<_> = tensors.iter().collect();
        sorted.sort_by_key(|tensor| &tensor.name);
        (!tensors.is_empty()).then(|| Self { count: tensors.len() as u32, digest: digest(&sorted) })
    }
}

fn summarize(specs: &[TensorSpec]) -> (Vec<TensorSummary>, Option<Unlisted>) {
    let mut listed: Vec<_> = specs.iter().map(TensorSummary::from).collect();
    let mut bytes = 0;
    let fitting = listed.iter().take_while(|tensor| {
        bytes += json(tensor).len() + 1;
        bytes <= LISTED_BYTES
    });
    let unlisted = listed.split_off(fitting.count());
    (listed, Unlisted::of(&unlisted))
}

fn shortened(text: &str) -> String {
    if text.len() <= LONGEST_TEXT {
        return text.to_owned();
    }
    let start: String = text.chars().take(LONGEST_TEXT / 4).collect();
    format!("{start}...{}", digest(&text))
}

fn digest(value: &impl Serialize) -> String {
    hex::encode(&Sha256::digest(json(value))[..8])
}

fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("it has only string keys")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::LARGEST_STATUS;
    use crate::tensor::{DataType, Quantization};

    #[test]
    fn the_baselines_of_the_largest_model_server_fill_under_a_third_of_a_status() {
        const MOST_MODELS: usize = 32;
        for (name_length, rank) in [(1, 1), (90, 4), (5000, 5000)] {
            let spec = |number| TensorSpec {
                name: format!("{}{number}", "\"".repeat(name_length)),
                datatype: DataType::I8,
                shape: Some(vec![None; rank]),
                quantization: Some(Quantization { scale: f32::MIN_POSITIVE, zero_point: i64::MIN }),
                column_labels: vec!["label".to_owned(); 2000],
            };
            let specs: Vec<_> = (0..40).map(spec).collect();
            let baseline = Baseline::new(&Interface { inputs: specs.clone(), outputs: specs }, true);
            assert!(json(&baseline).len() * MOST_MODELS < LARGEST_STATUS / 3, "{baseline:?}");
            assert_eq!(serde_json::from_slice::<Baseline>(&json(&baseline)).unwrap(), baseline);
        }
    }
}
