//! Triton's config.pbtxt. Each setting is honoured, or bears only on speed, or is refused.

use std::collections::{BTreeMap, HashSet};

use super::text_format::{self, Field, TextError};

type Result<T> = std::result::Result<T, TextError>;

/// Triton's backends that run a model's file as it is. The others run code, or a file in another format.
const BACKENDS: [&str; 6] = ["onnxruntime", "tensorflow", "tflite", "armnn_tflite", "openvino", "tract"];
/// Scheduling, placement and monitoring, and the name, which the spec gives.
const WITHOUT_EFFECT: [&str; 11] = [
    "name",
    "runtime",
    "max_batch_size",
    "instance_group",
    "optimization",
    "dynamic_batching",
    "cc_model_filenames",
    "metric_tags",
    "model_warmup",
    "response_cache",
    "model_metrics",
];
const NOT_HONOURED: [&str; 5] =
    ["ensemble_scheduling", "batch_input", "batch_output", "model_operations", "model_repository_agents"];
/// Those that are read, and that may be given only once.
const SINGLE: [&str; 7] =
    ["name", "key", "value", "string_value", "label_filename", "default_model_filename", "version_policy"];

#[derive(Debug, Default)]
pub struct TritonConfig {
    /// The versions that may be served. Empty for any.
    pub versions: Vec<i64>,
    pub model_file: Option<String>,
    pub inputs: Vec<ListedTensor>,
    pub outputs: Vec<ListedTensor>,
    pub parameters: BTreeMap<String, String>,
}

#[derive(Debug, Default)]
pub struct ListedTensor {
    pub name: String,
    pub is_optional: bool,
    pub label_file: Option<String>,
}

impl TritonConfig {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let mut config = Self::default();
        for field in without_repeats(&text_format::parse(text)?)? {
            match field.name.as_str() {
                "platform" | "backend" => check_backend(field)?,
                "version_policy" => config.versions = versions(field)?,
                "default_model_filename" => config.model_file = unless_empty(field)?,
                "input" => config.inputs.push(tensor(field)?),
                "output" => config.outputs.push(tensor(field)?),
                "parameters" => config.parameters.extend([parameter(field)?]),
                "sequence_batching" => check_sequences(field)?,
                "model_transaction_policy" => field.fields()?.iter().try_for_each(refuse_if_set)?,
                name if WITHOUT_EFFECT.contains(&name) => {}
                name if NOT_HONOURED.contains(&name) => return Err(not_honoured(field)),
                _ => return Err(unknown(field)),
            }
        }
        Ok(config)
    }
}

fn without_repeats(fields: &[Field]) -> Result<&[Field]> {
    let mut seen = HashSet::new();
    let repeat =
        fields.iter().find(|field| SINGLE.contains(&field.name.as_str()) && !seen.insert(&field.name));
    repeat.map_or(Ok(fields), |field| Err(field.error("is given twice")))
}

fn not_honoured(field: &Field) -> TextError {
    field.error("would change the answers, and is not supported; build it into the model, or remove it")
}

fn unknown(field: &Field) -> TextError {
    field.error("is not a known setting here; correct its spelling, or remove it")
}

fn refuse_if_set(field: &Field) -> Result<()> {
    if field.boolean()? { Err(not_honoured(field)) } else { Ok(()) }
}

fn unless_empty(field: &Field) -> Result<Option<String>> {
    Ok(Some(field.text()?.to_owned()).filter(|text| !text.is_empty()))
}

/// A platform is a backend and a format, such as `onnxruntime_onnx`.
fn check_backend(field: &Field) -> Result<()> {
    let name = field.text()?;
    if name.is_empty() || BACKENDS.iter().any(|backend| name.starts_with(backend)) {
        return Ok(());
    }
    Err(field.error(&format!(
        "is {name:.100?}, which is not supported; to serve the model's file alone, remove it"
    )))
}

fn versions(policy: &Field) -> Result<Vec<i64>> {
    let mut versions = Vec::new();
    for choice in policy.fields()? {
        match choice.name.as_str() {
            // These include the highest version. A caller who names another gets 404.
            "latest" | "all" => {}
            "specific" if choice.fields()?.is_empty() => return Err(choice.error("lists no version")),
            "specific" => {
                for field in choice.fields()? {
                    versions.push(if field.name == "versions" {
                        field.integer()?
                    } else {
                        return Err(unknown(field));
                    });
                }
            }
            _ => return Err(unknown(choice)),
        }
    }
    Ok(versions)
}

fn tensor(listed: &Field) -> Result<ListedTensor> {
    let integers = |fields: &[Field], name: &str| {
        fields.iter().filter(|field| field.name == name).map(Field::integer).collect::<Result<Vec<_>>>()
    };
    let (mut tensor, fields) = (ListedTensor::default(), without_repeats(listed.fields()?)?);
    for field in fields {
        match field.name.as_str() {
            "name" => tensor.name = field.text()?.to_owned(),
            "optional" => tensor.is_optional = field.boolean()?,
            "label_filename" if listed.name == "output" => tensor.label_file = unless_empty(field)?,
            // The model's own types and shapes are the ones that requests are held to.
            "data_type" | "dims" | "format" => {}
            "reshape" if integers(field.fields()?, "shape")? == integers(fields, "dims")? => {}
            "reshape" => return Err(not_honoured(field)),
            "is_shape_tensor" | "allow_ragged_batch" | "is_non_linear_format_io" => refuse_if_set(field)?,
            _ => return Err(unknown(field)),
        }
    }
    if tensor.name.is_empty() { Err(listed.error("has no name")) } else { Ok(tensor) }
}

fn parameter(entry: &Field) -> Result<(String, String)> {
    let (mut key, mut value) = ("", "");
    for field in without_repeats(entry.fields()?)? {
        match field.name.as_str() {
            "key" => key = field.text()?,
            "value" => {
                for field in without_repeats(field.fields()?)? {
                    value = if field.name == "string_value" {
                        field.text()?
                    } else {
                        return Err(unknown(field));
                    };
                }
            }
            _ => return Err(unknown(field)),
        }
    }
    if key == "TF_INIT_OPS_FILE" || (key == "TF_GRAPH_TAG" && value != "serve") {
        return Err(entry.error(&format!("has {key}, which would change the answers, and is not supported")));
    }
    Ok((key.to_owned(), value.to_owned()))
}

/// With these, Triton feeds the model tensors that callers do not send.
fn check_sequences(batching: &Field) -> Result<()> {
    batching.fields()?.iter().try_for_each(|field| match field.name.as_str() {
        "control_input" | "state" => Err(not_honoured(field)),
        "iterative_sequence" => refuse_if_set(field),
        "direct" | "oldest" | "max_sequence_idle_microseconds" => Ok(()),
        _ => Err(unknown(field)),
    })
}
