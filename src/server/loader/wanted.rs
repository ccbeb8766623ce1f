//! Reads the config file and its override.

use std::collections::HashSet;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::contract::Config;
use crate::server::error::quote;
use crate::server::watch::{Contents, Unreadable};
use crate::source::redact;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Wanted {
    /// No models are named: whatever serves goes on serving.
    #[default]
    Undecided,
    Config(Config),
    Invalid {
        revision: String,
        attempt: u32,
        message: String,
    },
}

/// What can be told of a config that is otherwise wrong, so that status names it.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Heading {
    revision: String,
    attempt: u32,
}

/// What the files ask for, and the revision in the config file itself. Relative paths start at `folder`.
pub fn read(base: &Contents, overriding: &Contents, folder: &Path) -> (Wanted, Option<String>) {
    let base_revision = base.as_deref().ok().and_then(heading).map(|heading| heading.revision);
    let wanted = match overriding {
        Err(Unreadable::Missing) => parse("the config", base, folder),
        Ok(text) if text.trim().is_empty() => parse("the config", base, folder),
        _ => parse("the config override", overriding, folder),
    };
    (wanted, base_revision)
}

fn heading(text: &str) -> Option<Heading> {
    document(text).ok()?
}

/// An empty document is `None`. JSON is not left to the YAML parser, which refuses some of its escapes.
fn document<T: DeserializeOwned>(text: &str) -> Result<Option<T>, String> {
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => serde_json::from_str(text).map_err(|error| error.to_string()),
        Err(_) => serde_yaml::from_str(text).map_err(|error| error.to_string()),
    }
}

fn parse(what: &str, contents: &Contents, folder: &Path) -> Wanted {
    let text = contents.as_deref().map_err(ToString::to_string);
    let config = text.and_then(|text| {
        let config: Option<Config> = document(text).map_err(|error| without_secrets(&error))?;
        config.filter(|config| !config.models.is_empty()).map(|config| checked(config, folder)).transpose()
    });
    match config {
        Ok(Some(config)) => Wanted::Config(config),
        Ok(None) => Wanted::Undecided,
        Err(problem) => {
            let Heading { revision, attempt } =
                contents.as_deref().ok().and_then(heading).unwrap_or_default();
            Wanted::Invalid { revision, attempt, message: format!("{what} cannot be used: {problem}") }
        }
    }
}

/// The parser quotes what it did not expect, which may be a signed URL in the wrong place.
fn without_secrets(message: &str) -> String {
    message.split(' ').map(redact).collect::<Vec<_>>().join(" ")
}

fn checked(mut config: Config, folder: &Path) -> Result<Config, String> {
    let mut names = HashSet::new();
    for model in &mut config.models {
        check_name(&model.name)?;
        if !names.insert(model.name.clone()) {
            return Err(format!("two models are named {}", quote(&model.name)));
        }
        let check_uri = model.check.as_mut().and_then(|check| check.uri.as_mut());
        for uri in [Some(&mut model.uri), check_uri].into_iter().flatten() {
            if is_path(uri) && !uri.trim().is_empty() {
                *uri = folder.join(&uri).to_string_lossy().into_owned();
            }
        }
        let tolerance = model.check.as_ref().and_then(|check| check.tolerance);
        if tolerance.is_some_and(|tolerance| !tolerance.is_finite() || tolerance < 0.0) {
            return Err(format!("the check of {} needs a tolerance of 0 or more", quote(&model.name)));
        }
    }
    Ok(config)
}

fn is_path(uri: &str) -> bool {
    !uri.contains("://")
}

fn is_file_url(uri: &str) -> bool {
    uri.split_once("://").is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("file"))
}

pub fn is_local(config: &Config) -> bool {
    config.models.iter().all(|model| is_path(&model.uri) || is_file_url(&model.uri))
}

/// A name must be usable as one segment of a path.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_usable = !matches!(name, "" | "." | "..")
        && name.len() <= 253
        && name == name.trim()
        && !name.contains(|c: char| c.is_control() || "/:?#%".contains(c));
    is_usable.then_some(()).ok_or_else(|| {
        format!(
            "{} cannot name a model: use 1 to 253 characters, with none of / : ? # % and no space at an end",
            quote(&redact(name))
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wanted(base: &str, overriding: &str) -> (Wanted, Option<String>) {
        read(&Ok(base.to_owned()), &Ok(overriding.to_owned()), Path::new("/etc/modelet"))
    }

    fn config(revision: &str) -> String {
        format!(r#"{{"revision": "{revision}", "models": [{{"name": "m", "uri": "m.onnx"}}]}}"#)
    }

    #[test]
    fn the_override_wins_unless_it_is_blank() {
        for (overriding, expected) in [(config("b"), "b"), (" \n".to_owned(), "a")] {
            let (Wanted::Config(chosen), base) = wanted(&config("a"), &overriding) else {
                panic!("no config")
            };
            assert_eq!((chosen.revision.as_str(), base.as_deref()), (expected, Some("a")));
            assert_eq!(chosen.models[0].uri, "/etc/modelet/m.onnx");
        }
    }

    #[test]
    fn json_is_read_with_all_its_escapes() {
        assert_eq!(wanted(&config(r"\ud83d\udc08"), "").1.as_deref(), Some("🐈"));
    }

    #[test]
    fn a_config_without_models_decides_nothing() {
        for text in ["", "# to come\n", "models: []"] {
            assert_eq!(wanted(text, "").0, Wanted::Undecided, "{text:?}");
        }
    }

    #[test]
    fn a_mistake_names_its_revision_and_repeats_no_secret() {
        let text = "revision: r2\nmodels: ['https://ann:hunter2@host/m.onnx?sig=hunter2']";
        let Wanted::Invalid { revision, message, .. } = wanted(text, "").0 else { panic!("accepted") };
        assert_eq!(revision, "r2");
        assert!(message.contains("https://host/m.onnx") && !message.contains("hunter2"), "{message}");
    }
}
