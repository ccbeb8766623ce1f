//! Reads the config file and its override.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_yaml::Value;

use crate::contract::{self, Config, FailureReason, ModelConfig, Replay};
use crate::server::error::quote;
use crate::server::watch::{Contents, Unreadable};
use crate::source::{self, redact};

const DEFAULT_PROBATION: Duration = Duration::from_secs(600);
/// The keys that keep a wrong model from serving.
const GUARD_KEYS: [&str; 5] = ["sha256", "layoutSha256", "check", "minAgreement", "maxSlowdown"];

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Wanted {
    /// No models are named: whatever serves goes on serving.
    #[default]
    Undecided,
    Config(Box<Config>),
    Refused {
        revision: String,
        attempt: u32,
        reason: FailureReason,
        message: String,
    },
}

impl Wanted {
    pub fn config(&self) -> Option<&Config> {
        match self {
            Self::Config(config) => Some(config),
            Self::Undecided | Self::Refused { .. } => None,
        }
    }
}

/// Who writes the config files, which decides what an unknown key means.
#[derive(Clone, Copy, PartialEq)]
pub enum Author {
    /// It is a typo.
    Person,
    /// It comes from a later release, which sets `minContractVersion` if the key must not be skipped.
    Program,
}

/// The keys that can be read even where the rest of a config cannot.
#[derive(Default, serde::Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Heading {
    revision: String,
    attempt: u32,
    min_contract_version: u32,
}

/// What the files ask for, and the revision in the config file itself. Relative paths start at `folder`.
pub fn read(
    base: &Contents,
    overriding: &Contents,
    folder: &Path,
    author: Author,
) -> (Wanted, Option<String>) {
    let base_revision = heading(base).map(|heading| heading.revision);
    let (what, contents) = match overriding {
        Err(Unreadable::Missing) => ("the config", base),
        Ok(text) if text.trim().is_empty() => ("the config", base),
        _ => ("the config override", overriding),
    };
    let Heading { revision, attempt, min_contract_version } = heading(contents).unwrap_or_default();
    let refused = |reason, message| Wanted::Refused { revision, attempt, reason, message };
    // First, because a later release's config may not parse at all.
    if let Err(error) = contract::check_version(min_contract_version) {
        return (refused(FailureReason::ImageTooOld, error.to_string()), base_revision);
    }
    let wanted = match parse(contents, folder, author) {
        Ok(Some(config)) => Wanted::Config(Box::new(config)),
        Ok(None) => Wanted::Undecided,
        Err(problem) => refused(FailureReason::InvalidConfig, format!("{what} cannot be used: {problem}")),
    };
    (wanted, base_revision)
}

fn heading(contents: &Contents) -> Option<Heading> {
    document(contents.as_deref().ok()?, &mut Vec::new()).ok()?
}

/// An empty document is `None`. JSON is not left to the YAML parser, which refuses some of its escapes.
fn document<T: DeserializeOwned>(text: &str, unknown_keys: &mut Vec<String>) -> Result<Option<T>, String> {
    // A `?` in the path stands for an `Option`, which the file does not show.
    let note = |path: serde_ignored::Path| unknown_keys.push(path.to_string().replace("?.", ""));
    match serde_json::from_str::<IgnoredAny>(text) {
        Ok(_) => serde_ignored::deserialize(&mut serde_json::Deserializer::from_str(text), note)
            .map_err(|error| error.to_string()),
        Err(_) => serde_ignored::deserialize(serde_yaml::Deserializer::from_str(text), note)
            .map_err(|error| error.to_string()),
    }
}

/// `None` for a config that names no models.
fn parse(contents: &Contents, folder: &Path, author: Author) -> Result<Option<Config>, String> {
    let text = contents.as_deref().map_err(ToString::to_string)?;
    let mut unknown_keys = Vec::new();
    let config = document::<Config>(text, &mut unknown_keys);
    // Only programs write `minContractVersion`.
    let is_versioned = matches!(&config, Ok(Some(config)) if config.min_contract_version > 0);
    if let Some(key) = unknown_keys.first() {
        if author == Author::Person && !is_versioned {
            return Err(without_secrets(&format!(
                "unknown field `{key}`; correct its spelling, or remove it"
            )));
        }
        tracing::info!(key = without_secrets(key), "skipping a config key that this release does not know");
    }
    let config = config.map_err(|error| without_secrets(&error))?;
    if let Some(key) = blank_guard(text) {
        return Err(format!("`{key}` has no value, which would turn it off; give it one, or remove it"));
    }
    config.filter(|config| !config.models.is_empty()).map(|config| checked(config, folder)).transpose()
}

/// The first of [`GUARD_KEYS`] that is followed by nothing, as where a template's variable was not set. YAML
/// takes that for `null`, which is allowed where it is written out.
fn blank_guard(text: &str) -> Option<&'static str> {
    fn is_null_in(value: &Value, key: &str) -> bool {
        match value {
            Value::Mapping(entries) => {
                entries.get(key).is_some_and(Value::is_null)
                    || entries.values().any(|inner| is_null_in(inner, key))
            }
            Value::Sequence(items) => items.iter().any(|item| is_null_in(item, key)),
            _ => false,
        }
    }
    let is_alone_on_a_line = |key: &str| {
        let lines = text.lines().map(|line| line.split(" #").next().unwrap_or(line));
        lines
            .map(|line| line.trim_start_matches([' ', '-']).trim_end())
            .any(|line| line.strip_suffix(':') == Some(key))
    };
    let document: Value = serde_yaml::from_str(text).ok()?;
    GUARD_KEYS.into_iter().find(|key| is_null_in(&document, key) && is_alone_on_a_line(key))
}

/// The parser quotes what it did not expect, which may be a signed URL in the wrong place.
fn without_secrets(message: &str) -> String {
    message.split(' ').map(redact).collect::<Vec<_>>().join(" ")
}

fn checked(mut config: Config, folder: &Path) -> Result<Config, String> {
    check_models(&mut config.models, folder)?;
    if let Some(prefetch) = &mut config.prefetch {
        check_models(&mut prefetch.models, folder)?;
    }
    check_replay(&config.replay)?;
    probation_of(&config)?;
    Ok(config)
}

/// How long the revision is watched after it replaces another.
pub fn probation_of(config: &Config) -> Result<Duration, String> {
    let length = config.probation.as_deref().map_or(Ok(DEFAULT_PROBATION), humantime::parse_duration);
    let length = length.map_err(|_| "`probation` must be a time, such as 10m or 0s")?;
    Ok(if config.trusted { Duration::ZERO } else { length })
}

fn check_replay(replay: &Replay) -> Result<(), &'static str> {
    if !replay.min_agreement.is_none_or(is_share) {
        Err("`replay.minAgreement` must be from 0 to 1")
    } else if !replay.max_slowdown.is_none_or(|most| most > 0.0) {
        Err("`replay.maxSlowdown` must be above 0")
    } else if replay.has_gate() && replay.requests == Some(0) {
        Err("the limits in `replay` need a sample, so `replay.requests` cannot be 0")
    } else {
        Ok(())
    }
}

fn is_share(number: f64) -> bool {
    (0.0..=1.0).contains(&number)
}

/// Also makes their paths absolute.
fn check_models(models: &mut [ModelConfig], folder: &Path) -> Result<(), String> {
    let mut names = HashSet::new();
    for model in models {
        check_name(&model.name)?;
        if !names.insert(model.name.clone()) {
            return Err(format!("two models are named {}", quote(&model.name)));
        }
        model.check_task().map_err(|error| format!("in model {}, {error}", quote(&model.name)))?;
        let check_uri = model.check.as_mut().and_then(|check| check.uri.as_mut());
        let labels_uri = model.labels.as_mut().and_then(|labels| labels.uri.as_mut());
        for uri in [Some(&mut model.uri), check_uri, labels_uri].into_iter().flatten() {
            if is_path(uri) && !uri.trim().is_empty() {
                *uri = folder.join(&uri).to_string_lossy().into_owned();
            }
        }
        let tolerance = model.check.as_ref().and_then(|check| check.tolerance);
        if tolerance.is_some_and(|tolerance| !tolerance.is_finite() || tolerance < 0.0) {
            return Err(format!("the check of {} needs a tolerance of 0 or more", quote(&model.name)));
        }
        if !model.check.as_ref().and_then(|check| check.min_agreement).is_none_or(is_share) {
            return Err(format!("the check of {} needs a `minAgreement` from 0 to 1", quote(&model.name)));
        }
    }
    Ok(())
}

fn is_path(uri: &str) -> bool {
    !uri.contains("://")
}

pub fn is_local(config: &Config) -> bool {
    config.models.iter().all(|model| source::is_local(&model.uri))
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
        read(&Ok(base.to_owned()), &Ok(overriding.to_owned()), Path::new("/etc/modelet"), Author::Person)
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
    fn paths_and_file_urls_are_local() {
        for (uri, expected) in [("m.onnx", true), ("FILE:///m.onnx", true), ("https://host/m.onnx", false)] {
            let text = format!("models: [{{name: m, uri: '{uri}'}}]");
            let Wanted::Config(config) = wanted(&text, "").0 else { panic!("no config") };
            assert_eq!(is_local(&config), expected, "{uri}");
        }
    }

    #[test]
    fn a_typo_is_named_by_its_place_even_where_it_leaves_a_key_missing() {
        for (text, key) in [
            ("modles: []", "`modles`"),
            ("models: [{name: m, url: m.onnx}]", "`models.0.url`"),
            ("models: [{name: m, uri: m.onnx, check: {pth: c.npz}}]", "`models.0.check.pth`"),
            (
                "models: [{name: m, uri: m, task: text-embedding, text: {poolng: cls}}]",
                "`models.0.text.poolng`",
            ),
        ] {
            let Wanted::Refused { message, .. } = wanted(text, "").0 else { panic!("accepted {text}") };
            assert!(message.contains(key), "{message}");
        }
    }

    #[test]
    fn a_guard_that_was_left_blank_is_refused() {
        let with = |lines: &str| wanted(&format!("models:\n- name: m\n  uri: m.onnx\n{lines}"), "").0;
        for (lines, key) in [
            ("  sha256: \r\n", "`sha256`"),
            ("  check: # to come", "`check`"),
            ("replay:\n  minAgreement:", "`minAgreement`"),
        ] {
            let Wanted::Refused { message, .. } = with(lines) else { panic!("accepted {lines}") };
            assert!(message.contains(key), "{message}");
        }
        for lines in ["  sha256: null", "  sha256:\n    abc", "  check:\n    path: c.npz"] {
            assert!(with(lines).config().is_some(), "{lines}");
        }
    }

    #[test]
    fn a_mistake_names_its_revision_and_repeats_no_secret() {
        let text = "revision: r2\nmodels: ['https://ann:hunter2@host/m.onnx?sig=hunter2']";
        let Wanted::Refused { revision, message, .. } = wanted(text, "").0 else { panic!("accepted") };
        assert_eq!(revision, "r2");
        assert!(message.contains("https://host/m.onnx") && !message.contains("hunter2"), "{message}");
    }
}
