//! Finds a model's files, as transformers and sentence-transformers lay them out.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::TextError;
use super::files::{Document, Folder, class_name};
pub(super) use crate::task::files::MODULES;
use crate::task::files::{MAX_MODULES, subfolder};

/// Early releases of sentence-transformers named this file after the architecture.
const TRANSFORMER_CONFIGS: [&str; 7] =
    ["bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"];

/// Options of the Transformer module that change its answers, and that modelet does not apply.
const UNSUPPORTED_OPTIONS: [&str; 7] = [
    "config_args",
    "config_kwargs",
    "document_length",
    "modality_config/message",
    "processing_kwargs",
    "query_expansion",
    "query_length",
];

pub(super) struct Layout {
    /// The folder with the tokenizer and config.json.
    pub folder: Folder,
    /// config.json.
    pub config: Document,
    /// tokenizer_config.json.
    pub tokenizer: Document,
    /// sentence_bert_config.json.
    pub transformer: Document,
    /// config_sentence_transformers.json.
    pub sentence_model: Document,
    /// The modules after the transformer, or `None` if the model has no modules.json.
    pub modules: Option<Vec<Module>>,
}

pub(super) struct Module {
    pub kind: ModuleKind,
    pub folder: Folder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ModuleKind {
    Transformer,
    Pooling,
    Dense,
    LayerNorm,
    Normalize,
    Dropout,
}

impl Layout {
    pub fn read(root: &Path) -> Result<Self, TextError> {
        let root = Folder::new(root);
        let mut modules = read_modules(&root)?;
        let folder = match &mut modules {
            Some(modules) if modules.first().is_some_and(|first| first.kind == ModuleKind::Transformer) => {
                modules.remove(0).folder
            }
            Some(_) => return Err(TextError::unsupported(MODULES, "a first module other than Transformer")),
            None => root.clone(),
        };
        Ok(Self {
            config: folder.document("config.json")?,
            tokenizer: folder.document("tokenizer_config.json")?,
            transformer: read_transformer_config(&folder)?,
            sentence_model: root.document("config_sentence_transformers.json")?,
            modules,
            folder,
        })
    }

    pub fn has_pooling(&self) -> bool {
        self.modules.iter().flatten().any(|module| module.kind == ModuleKind::Pooling)
    }

    pub fn model_type(&self) -> &str {
        self.config.json["model_type"].as_str().unwrap_or_default()
    }

    pub fn architecture(&self) -> &str {
        self.config.json["architectures"][0].as_str().unwrap_or_default()
    }

    pub fn is_cross_encoder(&self) -> bool {
        self.sentence_model.json["model_type"] == "CrossEncoder"
    }
}

fn read_modules(root: &Folder) -> Result<Option<Vec<Module>>, TextError> {
    #[derive(Deserialize)]
    struct Entry {
        path: String,
        r#type: String,
    }

    let document = root.document(MODULES)?;
    if !document.exists() {
        return Ok(None);
    }
    let entries =
        Vec::<Entry>::deserialize(&document.json).map_err(|why| TextError::unreadable(MODULES, why))?;
    // The digest covers the files of only this many modules, and only those in a folder of their own.
    if entries.len() > MAX_MODULES {
        return Err(TextError::unsupported(MODULES, format!("more than {MAX_MODULES} modules")));
    }
    let module = |Entry { path, r#type }| {
        let kind = module_kind(&r#type)
            .ok_or_else(|| TextError::unsupported(MODULES, format!("the module {type}")))?;
        let folder = root.subfolder(&path).ok_or_else(|| {
            TextError::unreadable(MODULES, format!("the path {path:?} is outside the model's folder"))
        })?;
        if matches!(kind, ModuleKind::Dense | ModuleKind::LayerNorm) && subfolder(&path).is_none() {
            return Err(TextError::unsupported(MODULES, format!("a {kind:?} module without its own folder")));
        }
        Ok(Module { kind, folder })
    };
    entries.into_iter().map(module).collect::<Result<_, _>>().map(Some)
}

/// A class from another package is a repository's own code, even if it has a name that we know.
fn module_kind(path: &str) -> Option<ModuleKind> {
    Some(match class_name(path.strip_prefix("sentence_transformers.")?) {
        "Transformer" => ModuleKind::Transformer,
        "Pooling" => ModuleKind::Pooling,
        "Dense" => ModuleKind::Dense,
        "LayerNorm" => ModuleKind::LayerNorm,
        "Normalize" => ModuleKind::Normalize,
        "Dropout" => ModuleKind::Dropout,
        _ => return None,
    })
}

fn read_transformer_config(folder: &Folder) -> Result<Document, TextError> {
    let files = TRANSFORMER_CONFIGS.map(|name| format!("sentence_{name}_config.json"));
    let file = files.iter().find(|file| folder.path().join(file).exists()).unwrap_or(&files[0]);
    let document = folder.document(file)?;
    for option in UNSUPPORTED_OPTIONS {
        if document.value::<Value>(option)?.is_some_and(|value| value != serde_json::json!({})) {
            return Err(TextError::unsupported(&document.name, format!("`{option}`")));
        }
    }
    match document.value::<String>("transformer_task")?.as_deref() {
        None | Some("feature-extraction" | "sequence-classification") => Ok(document),
        Some(task) => Err(TextError::unsupported(&document.name, format!("the transformer_task {task}"))),
    }
}
