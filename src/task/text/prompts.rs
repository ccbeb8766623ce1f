//! The words that a model wants before each text, such as `query: `.

use std::collections::BTreeMap;

use super::TextError;
use super::layout::Layout;
use crate::model::RunError;
use crate::task::settings::{Settings, Stated};

/// sentence-transformers gives every model these prompts, which are empty unless its files say otherwise.
const BUILT_IN: [&str; 2] = ["document", "query"];

#[derive(Default)]
pub(super) struct Prompts {
    default: String,
    named: BTreeMap<String, String>,
}

impl Prompts {
    pub fn read(layout: &Layout, in_spec: Option<&str>, settings: &mut Settings) -> Result<Self, TextError> {
        let file = &layout.sentence_model;
        let mut named: BTreeMap<_, _> = BUILT_IN.map(|name| (name.to_owned(), String::new())).into();
        for (name, prompt) in file.value::<BTreeMap<String, Option<String>>>("prompts")?.unwrap_or_default() {
            let prompt = prompt.unwrap_or_default();
            if !prompt.is_empty() {
                settings.note(&format!("prompt {name}"), format!("{prompt:?}"), &file.name);
            }
            named.insert(name, prompt);
        }
        let in_files = file.value::<String>("default_prompt_name")?.map(|name| match named.get(&name) {
            Some(prompt) => Ok(Stated::new(prompt.as_str(), &file.name)),
            None => {
                Err(TextError::unreadable(&file.name, format!("the default prompt {name:?} is not listed")))
            }
        });
        let default = Stated::in_spec(in_spec).map(Ok).or(in_files).transpose()?;
        if let Some(Stated { value, origin }) = &default {
            settings.note("text.prompt", format!("{value:?}"), origin);
        }
        Ok(Self { default: default.map(|stated| stated.value.to_owned()).unwrap_or_default(), named })
    }

    pub fn choose(&self, name: Option<&str>) -> Result<&str, RunError> {
        let Some(name) = name else { return Ok(&self.default) };
        self.named.get(name).map(String::as_str).ok_or_else(|| {
            let names: Vec<_> = self.named.keys().collect();
            RunError::Input(format!("the model has no prompt named {name:?}; it has {names:?}"))
        })
    }
}
