//! The files that describe a model to its task, and the folder that holds them.
//!
//! A model's digest covers those that exist. So a task must read no others, and a new name here changes the
//! digest of every model that has such a file.

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use crate::contract::TaskName;

/// Where repositories keep their ONNX files, one level below the files that describe them.
pub const ONNX_FOLDER: &str = "onnx";
pub const MODULES: &str = "modules.json";
const OF_TEXT: &[&str] = &[
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    MODULES,
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    // What early releases of sentence-transformers called the same file.
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_camembert_config.json",
    "sentence_albert_config.json",
    "sentence_xlm-roberta_config.json",
    "sentence_xlnet_config.json",
];
const OF_MODULE: &[&str] = &["config.json", "model.safetensors"];
const OF_IMAGE: &[&str] = &["config.json", "preprocessor_config.json", "processor_config.json"];
/// Real models list three to five.
pub const MAX_MODULES: usize = 32;

/// What a task takes, which decides the files that it reads.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Medium {
    Text,
    Image,
}

/// A folder that may hold the describing files.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The model's own folder.
    Beside,
    /// The folder above `onnx/`.
    Above,
}

impl Medium {
    pub fn of(task: TaskName) -> Self {
        if task.takes_text() { Self::Text } else { Self::Image }
    }

    /// The describing files at the top of their folder.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::Text => OF_TEXT,
            Self::Image => OF_IMAGE,
        }
    }

    /// The describing files are in the first of these places that has any of the names given with it.
    pub fn places(self, is_in_onnx_folder: bool) -> Vec<(Place, &'static [&'static str])> {
        let (beside, above) = ((Place::Beside, self.names()), (Place::Above, self.names()));
        match self {
            _ if !is_in_onnx_folder => vec![beside],
            // An export copies the tokenizer into onnx/, but not the pooling and the Dense layers.
            Self::Text => vec![(Place::Above, &[MODULES]), beside, above],
            Self::Image => vec![beside, above],
        }
    }

    /// The files that sentence-transformers' modules may have, named from `folder`. The task reports what is
    /// wrong with a modules.json that cannot be read.
    pub fn module_names(self, folder: &Path) -> Vec<String> {
        let mut names = Vec::new();
        for (index, folder) in self.module_folders(folder).into_iter().enumerate() {
            let Some(folder) = folder else { continue };
            // The first is the transformer. Early releases gave it a folder of its own, with the tokenizer.
            let files = if index == 0 { OF_TEXT } else { OF_MODULE };
            names.extend(files.iter().map(|name| format!("{folder}/{name}")));
        }
        names
    }

    /// The folder directly inside `folder` where its modules.json puts the transformer, if it has its own.
    pub fn transformer_folder(self, folder: &Path) -> Option<String> {
        self.module_folders(folder).into_iter().next()?.filter(|name| !name.contains('/'))
    }

    fn module_folders(self, folder: &Path) -> Vec<Option<String>> {
        #[derive(Deserialize)]
        struct Module {
            #[serde(default)]
            path: String,
        }
        if self != Self::Text {
            return Vec::new();
        }
        let text = std::fs::read(folder.join(MODULES)).unwrap_or_default();
        let modules: Vec<Module> = serde_json::from_slice(&text).unwrap_or_default();
        modules.iter().take(MAX_MODULES).map(|module| subfolder(&module.path)).collect()
    }

    /// Whether the modules.json above `folder` names it as the transformer. If so, the files up there
    /// describe the model.
    pub fn is_transformer_folder(self, folder: &Path) -> bool {
        let named = folder.parent().and_then(|above| self.transformer_folder(above));
        named.is_some_and(|name| folder.ends_with(name))
    }

    /// The folder that describes the model at `model`, and the describing files in it.
    pub fn find(self, model: &Path) -> Option<(PathBuf, Vec<PathBuf>)> {
        let own = if model.is_dir() { model } else { model.parent()? };
        let is_in_onnx_folder = !model.is_dir() && own.ends_with(ONNX_FOLDER);
        let folder = if self.is_transformer_folder(own) {
            own.parent()?
        } else {
            self.places(is_in_onnx_folder).into_iter().find_map(|(place, names)| {
                let folder = if place == Place::Above { own.parent()? } else { own };
                names.iter().any(|name| folder.join(name).is_file()).then_some(folder)
            })?
        };
        let names = self.names().iter().map(|&name| name.to_owned()).chain(self.module_names(folder));
        let files = names.map(|name| folder.join(name)).filter(|file| file.is_file());
        Some((folder.to_owned(), files.collect()))
    }
}

/// Whether a folder is named as sentence-transformers names that of its first module.
pub fn is_named_as_first_module(name: &str) -> bool {
    name.starts_with("0_")
}

/// `path` in its plainest form, if it names a folder below the model's.
pub(super) fn subfolder(path: &str) -> Option<String> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    let parts = parts.map(|part| match part {
        Component::Normal(name) => name.to_str(),
        _ => None,
    });
    Some(parts.collect::<Option<Vec<_>>>()?.join("/")).filter(|path| !path.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_module_lies_below_the_model() {
        assert_eq!(subfolder("./2_Dense/").as_deref(), Some("2_Dense"));
        for elsewhere in ["", ".", "../other", "/etc", "a/../.."] {
            assert_eq!(subfolder(elsewhere), None, "{elsewhere}");
        }
    }
}
