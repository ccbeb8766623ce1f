//! Builds the graph of a text encoder that the transformers library saved as config.json and safetensors.
//!
//! Those files hold no graph, so each architecture is written out here. Its answers are compared with the
//! library's in tests/convert/test_transformers.py.

mod architecture;
mod checkpoint;
mod config;
mod encoder;
mod layers;
mod tokens;

use std::path::{Path, PathBuf};

pub use checkpoint::{INDEX, WEIGHTS, shards};
pub use config::CONFIG;
pub use tokens::Padding;

use self::checkpoint::Checkpoint;
use self::config::{Config, Head};
use self::layers::Layers;
use super::error::listed;
use super::graph::Builder;
use super::{ConvertError, DEFAULT_SIGNATURE, Options, onnx};
use crate::onnx::pb;

/// The encoder's output, a vector for each token.
pub const HIDDEN_STATE: &str = "last_hidden_state";
/// A classification head's output.
pub const LOGITS: &str = "logits";

/// Whether the folder holds a config and safetensors.
pub(super) fn is_in(folder: &Path) -> bool {
    let holds = |name: &str| folder.join(name).is_file();
    holds(CONFIG) && (holds(WEIGHTS) || holds(INDEX))
}

/// Every file that building the graph reads.
pub(super) fn files(folder: &Path) -> Result<Vec<PathBuf>, ConvertError> {
    Ok([vec![folder.join(CONFIG)], checkpoint::files(folder)?].concat())
}

/// Refuses a model whose encoder cannot be built. It reads only the config, so it can spare a download.
pub fn check_config(folder: &Path) -> Result<(), ConvertError> {
    Config::read(folder).map(drop)
}

pub fn to_onnx(folder: &Path, options: &Options, padding: Padding) -> Result<pb::ModelProto, ConvertError> {
    let config = Config::read(folder)?;
    let outputs = Outputs::choose(&config, options)?;
    let mut checkpoint = Checkpoint::open(folder, config.architecture.prefix)?;

    let mut b = Builder::default();
    let mut layers = Layers { b: &mut b, checkpoint: &mut checkpoint, epsilon: config.epsilon };
    let built = encoder::build(&mut layers, &config, outputs, padding);
    let written =
        built.and_then(|()| b.finish()).and_then(|(graph, states)| onnx::write(&b, &graph, &states));
    let mut model = b.outcome(written)?;
    checkpoint.require_encoder_used()?;

    // So far the weights are inputs of the graph. Reading them last keeps one copy of each in memory.
    if let Some(graph) = &mut model.graph {
        for input in std::mem::take(&mut graph.input) {
            match checkpoint.read(&input.name)? {
                Some(weight) => graph.initializer.push(weight),
                None => graph.input.push(input),
            }
        }
    }
    Ok(model)
}

/// What the graph answers with.
#[derive(Clone, Copy)]
struct Outputs {
    hidden_state: bool,
    head: Option<Head>,
}

impl Outputs {
    /// By default, the head if the model has one, and otherwise the encoder.
    fn choose(config: &Config, Options { signature, outputs }: &Options) -> Result<Self, ConvertError> {
        let refuse = |why: String| Err(ConvertError::Selection(why));
        if signature.as_deref().is_some_and(|name| name != DEFAULT_SIGNATURE) {
            return refuse("a transformers model has no signatures; leave out `signature`".to_owned());
        }
        if let Some(other) = outputs.iter().find(|name| ![HIDDEN_STATE, LOGITS].contains(&name.as_str())) {
            let known = listed([HIDDEN_STATE, LOGITS]);
            return refuse(format!("a transformers model has no output {other:?}; choose from {known}"));
        }
        let [wants_state, wants_logits] =
            [HIDDEN_STATE, LOGITS].map(|name| outputs.iter().any(|output| output == name));
        let head = if wants_state && !wants_logits { None } else { config.head()? };
        if wants_logits && head.is_none() {
            return refuse(format!(
                "the model has no classification head, so it gives no {LOGITS}: `architectures` in {CONFIG} \
                 names {}; use a model that was trained to classify or to rank",
                config.class.as_deref().unwrap_or("no class")
            ));
        }
        Ok(Self { hidden_state: wants_state || head.is_none(), head })
    }
}
