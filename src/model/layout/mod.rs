//! What a model's folder adds to the model, where it is laid out for Triton, TensorFlow Serving or OpenVINO's
//! server: a version, labels, and the names that callers know its tensors by.
//!
//! ```text
//! config.pbtxt
//! labels.txt
//! 1/model.onnx
//! 2/model.onnx
//! 2/mapping_config.json
//! ```

mod config;
mod text_format;

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::config::TritonConfig;
use self::text_format::TextError;
use crate::tensor::{Interface, TensorSpec};

pub const CONFIG_FILE: &str = "config.pbtxt";
/// OpenVINO's server keeps it in a version's folder.
pub const MAPPING_FILE: &str = "mapping_config.json";
/// For a model that is in no numbered folder. Revisions have names, but clients need a number.
pub const DEFAULT_VERSION: i64 = 1;

#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("{CONFIG_FILE}, {0}")]
    Config(#[from] TextError),
    #[error("{MAPPING_FILE} is not valid: {0}")]
    Mapping(#[from] serde_json::Error),
    #[error("{file} names the {side} {name:?}, which the model does not have; it has {present:?}")]
    NoSuchTensor { file: &'static str, side: &'static str, name: String, present: Vec<String> },
    #[error("{file} gives one {side} two names, or two of them one name")]
    Clash { file: &'static str, side: &'static str },
}

/// It is no part of the model's digest, and has a digest of its own. Pins hold that digest, so the way in
/// which this is serialized must never change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub version: i64,
    /// The text of the config, of its label files and of the mapping, by the name that each is known by.
    pub files: BTreeMap<String, String>,
}

/// The model's name for a tensor, and the callers'.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Mapping {
    inputs: BTreeMap<String, String>,
    outputs: BTreeMap<String, String>,
}

impl TritonConfig {
    /// The config among a layout's `files`, which is empty if there is none.
    pub fn among(files: &BTreeMap<String, String>) -> Result<Self, LayoutError> {
        Ok(Self::parse(files.get(CONFIG_FILE).map_or("", String::as_str))?)
    }
}

impl Layout {
    pub fn digest(&self) -> String {
        hex::encode(Sha256::digest(serde_json::to_vec(self).expect("it has only string keys")))
    }

    pub fn config(&self) -> Result<TritonConfig, LayoutError> {
        TritonConfig::among(&self.files)
    }

    /// The signature of a SavedModel that the config chooses.
    pub fn signature(&self) -> Option<String> {
        self.config().ok()?.parameters.remove("TF_SIGNATURE_DEF").filter(|name| !name.is_empty())
    }

    /// The outputs that the config lists, by which a frozen graph's nodes are chosen.
    pub(super) fn output_names(&self) -> Result<Vec<String>, LayoutError> {
        Ok(self.config()?.outputs.into_iter().map(|output| output.name).collect())
    }

    /// Gives the model's tensors their public names and their labels. `has_all_outputs` is false where the spec
    /// has chosen among them.
    pub fn describe(&self, interface: &mut Interface, has_all_outputs: bool) -> Result<(), LayoutError> {
        let config = self.config()?;
        let mapping = self.files.get(MAPPING_FILE).map(|text| serde_json::from_str(text)).transpose()?;
        let Mapping { inputs, outputs } = mapping.unwrap_or_default();
        let sides = [
            ("input", &mut interface.inputs, inputs, &config.inputs, true),
            ("output", &mut interface.outputs, outputs, &config.outputs, has_all_outputs),
        ];
        for (side, specs, mapped, listed, is_whole) in sides {
            let mapped = mapped.iter().map(|(own, public)| (position(specs, own), own, public));
            let mapped = mapped.filter(|(index, ..)| index.is_some() || is_whole).collect();
            rename(specs, mapped, MAPPING_FILE, side)?;

            let listed = listed.iter().filter_map(|tensor| {
                let index = position(specs, &tensor.name).or_else(|| numbered(specs, &tensor.name));
                (index.is_some() || (is_whole && !tensor.is_optional)).then_some((
                    index,
                    &tensor.name,
                    &tensor.name,
                ))
            });
            let listed = listed.collect();
            rename(specs, listed, CONFIG_FILE, side)?;
        }
        for output in &config.outputs {
            let text = output.label_file.as_ref().and_then(|file| self.files.get(file));
            if let (Some(text), Some(index)) = (text, position(&interface.outputs, &output.name)) {
                // A blank line is a class with no label, so it keeps its place.
                interface.outputs[index].column_labels =
                    text.trim_end().lines().map(|label| label.trim().to_owned()).collect();
            }
        }
        Ok(())
    }
}

fn position(specs: &[TensorSpec], name: &str) -> Option<usize> {
    specs.iter().position(|spec| spec.name == name)
}

/// Triton's names such as `INPUT__0` stand for the model's tensor at that position.
fn numbered(specs: &[TensorSpec], name: &str) -> Option<usize> {
    name.rsplit_once("__")?.1.parse().ok().filter(|&index| index < specs.len())
}

/// Each of `names` is a position, the name by which `file` asked for it, and the name to give it.
fn rename(
    specs: &mut [TensorSpec],
    names: Vec<(Option<usize>, &String, &String)>,
    file: &'static str,
    side: &'static str,
) -> Result<(), LayoutError> {
    let present: Vec<_> = specs.iter().map(|spec| spec.name.clone()).collect();
    let mut renamed = HashSet::new();
    for (index, asked, public) in names {
        let Some(index) = index else {
            return Err(LayoutError::NoSuchTensor { file, side, name: asked.clone(), present });
        };
        if !renamed.insert(index) {
            return Err(LayoutError::Clash { file, side });
        }
        specs[index].name.clone_from(public);
    }
    let distinct = |names: Vec<&String>| names.into_iter().collect::<HashSet<_>>().len();
    if distinct(specs.iter().map(|spec| &spec.name).collect()) < distinct(present.iter().collect()) {
        return Err(LayoutError::Clash { file, side });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layout_keeps_the_digest_that_pins_hold() {
        let layout = Layout { version: 2, files: [("a".to_owned(), "é\n".to_owned())].into() };
        assert_eq!(layout.digest(), hex::encode(Sha256::digest(r#"{"version":2,"files":{"a":"é\n"}}"#)));
    }
}
