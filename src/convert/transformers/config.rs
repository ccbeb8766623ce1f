//! Reads config.json, with the library's defaults, and refuses what would make the library answer otherwise.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::HIDDEN_STATE;
use super::architecture::{ARCHITECTURES, Architecture, DISTILBERT, Positions};
use crate::convert::ConvertError;
use crate::convert::error::listed;
use crate::convert::graph::MAX_EXTENT;

pub const CONFIG: &str = "config.json";

/// Options that change what a model computes, unless they are false or empty. The library ignores any option
/// that it does not know, and the others that it knows bear only on training or on speed.
const REFUSED_OPTIONS: [(&str, &str); 8] = [
    ("auto_map", "which runs code from the model's repository"),
    ("quantization_config", "so its weights are quantized"),
    ("is_decoder", "so it is not an encoder"),
    ("is_encoder_decoder", "so it is not an encoder"),
    ("is_causal", "so each token sees only those before it"),
    ("add_cross_attention", "so it attends to another model"),
    ("pruned_heads", "so its layers differ in size"),
    ("transformers_weights", "which names another file of weights"),
];

/// Classes that give the encoder's output. The heads of the last two serve only to train it.
const ENCODER_CLASSES: [&str; 3] = ["Model", "ForMaskedLM", "ForPreTraining"];

pub(super) struct Config {
    pub architecture: &'static Architecture,
    /// The class that saved the model.
    pub class: Option<String>,
    pub vocabulary: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub layers: usize,
    pub heads: usize,
    pub positions: usize,
    pub token_types: usize,
    pub distance_buckets: usize,
    pub labels: usize,
    /// Only for the architectures that count positions from it.
    pub padding_id: Option<i64>,
    pub epsilon: f32,
    pub activation: Activation,
}

#[derive(Clone, Copy)]
pub(super) enum Activation {
    Gelu,
    GeluTanh,
    Relu,
    Silu,
}

/// What a classification head labels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Head {
    Sequence,
    Token,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self, ConvertError> {
        let fields = Fields(read_json(&folder.join(CONFIG))?);
        let architecture = fields.architecture()?;
        fields.refuse_options()?;
        let is_distilbert = architecture.model_type == DISTILBERT.model_type;
        // DistilBERT takes three of BERT's names too, and prefers them to its own.
        let shared = |name, own| if is_distilbert && !fields.0.contains_key(name) { own } else { name };
        let either = |name, own| if is_distilbert { own } else { name };
        let labels: Option<Map<String, Value>> = fields.get("id2label")?;
        let epsilon = if is_distilbert { None } else { fields.get("layer_norm_eps")? };
        let config = Self {
            architecture,
            class: fields.get::<Vec<String>>("architectures")?.and_then(|all| all.into_iter().next()),
            vocabulary: fields.size("vocab_size", architecture.default_vocabulary)?,
            hidden: fields.size(shared("hidden_size", "dim"), 768)?,
            intermediate: fields.size(either("intermediate_size", "hidden_dim"), 3072)?,
            layers: fields
                .size(shared("num_hidden_layers", "n_layers"), if is_distilbert { 6 } else { 12 })?,
            heads: fields.size(shared("num_attention_heads", "n_heads"), 12)?,
            positions: fields.size("max_position_embeddings", 512)?,
            token_types: if architecture.has_token_types { fields.size("type_vocab_size", 2)? } else { 0 },
            distance_buckets: fields.size("relative_attention_num_buckets", 32)?,
            labels: match labels {
                Some(labels) => labels.len(),
                None => fields.get("num_labels")?.unwrap_or(2),
            },
            padding_id: match architecture.positions {
                Positions::FromZero => None,
                Positions::AfterPadding => Some(fields.get::<u32>("pad_token_id")?.unwrap_or(1).into()),
                // MPNet does not read it from the config.
                Positions::WithDistances => Some(1),
            },
            epsilon: epsilon.unwrap_or(1e-12),
            activation: fields.activation(either("hidden_act", "activation"))?,
        };
        if !config.hidden.is_multiple_of(config.heads) {
            return Err(ConvertError::Corrupt(format!(
                "{CONFIG} gives a hidden size of {}, which {} attention heads cannot share",
                config.hidden, config.heads
            )));
        }
        Ok(config)
    }

    /// The head that the model was saved with. It is an error if that head cannot be built.
    pub fn head(&self) -> Result<Option<Head>, ConvertError> {
        let Some(class) = &self.class else { return Ok(None) };
        match self.architecture.classes.iter().find_map(|start| class.strip_prefix(*start)) {
            Some("ForSequenceClassification") => Ok(Some(Head::Sequence)),
            Some("ForTokenClassification") => Ok(Some(Head::Token)),
            Some(kind) if ENCODER_CLASSES.contains(&kind) => Ok(None),
            _ => Err(ConvertError::NotBuilt(format!(
                "it has the head of {class:?}, and only those for sequence and token classification are \
                 built (the output {HIDDEN_STATE:?} gives its encoder alone)"
            ))),
        }
    }
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, ConvertError> {
    let bytes = std::fs::read(path).map_err(ConvertError::io(path))?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).map_err(|error| {
        let name = path.file_name().unwrap_or_default().display();
        ConvertError::Corrupt(format!("{name} is not valid: {error}"))
    })
}

struct Fields(Map<String, Value>);

impl Fields {
    /// A null counts as left out.
    fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ConvertError> {
        serde_json::from_value(self.0.get(name).cloned().unwrap_or_default())
            .map_err(|error| ConvertError::Corrupt(format!("`{name}` in {CONFIG} is not valid: {error}")))
    }

    fn size(&self, name: &str, default: usize) -> Result<usize, ConvertError> {
        match self.get(name)?.unwrap_or(default) {
            size @ 1..=MAX_EXTENT => Ok(size),
            size => Err(ConvertError::Corrupt(format!("`{name}` in {CONFIG} cannot be {size}"))),
        }
    }

    fn architecture(&self) -> Result<&'static Architecture, ConvertError> {
        let model_type: Option<String> = self.get("model_type")?;
        let found = ARCHITECTURES.iter().find(|known| Some(known.model_type) == model_type.as_deref());
        found.ok_or_else(|| {
            let known = listed(ARCHITECTURES.iter().map(|known| known.model_type));
            let given =
                model_type.map_or("no `model_type`".to_owned(), |name| format!("the `model_type` {name:?}"));
            ConvertError::NotBuilt(format!("{CONFIG} has {given}, and only {known} are built"))
        })
    }

    fn refuse_options(&self) -> Result<(), ConvertError> {
        let is_set = |value: &Value| match value {
            Value::Null | Value::Bool(false) => false,
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        };
        let set = REFUSED_OPTIONS.into_iter().find(|(name, _)| self.0.get(*name).is_some_and(is_set));
        if let Some((name, meaning)) = set {
            return Err(ConvertError::NotBuilt(format!("{CONFIG} sets `{name}`, {meaning}")));
        }
        match self.get::<String>("position_embedding_type")?.filter(|kind| kind != "absolute") {
            Some(kind) => Err(ConvertError::NotBuilt(format!(
                "{CONFIG} has the `position_embedding_type` {kind:?}, and only \"absolute\" is built"
            ))),
            None => Ok(()),
        }
    }

    fn activation(&self, field: &str) -> Result<Activation, ConvertError> {
        Ok(match self.get::<String>(field)?.as_deref() {
            None | Some("gelu" | "gelu_python") => Activation::Gelu,
            Some("gelu_new" | "gelu_fast" | "gelu_accurate" | "gelu_pytorch_tanh" | "gelu_python_tanh") => {
                Activation::GeluTanh
            }
            Some("relu") => Activation::Relu,
            Some("silu" | "swish") => Activation::Silu,
            Some(other) => {
                return Err(ConvertError::NotBuilt(format!(
                    "{CONFIG} has the `{field}` {other:?}, and only GELU, ReLU and SiLU are built"
                )));
            }
        })
    }
}
