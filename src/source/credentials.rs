//! Keys, tokens, endpoints, CAs and proxies, by the names that each ecosystem gives them.

use std::path::{Path, PathBuf};

use url::Url;

use super::Settings;
use super::address::is_label;
use super::error::{Result, SourceError};
use super::http::is_web;

/// Read afresh for each fetch, so a rotated Secret needs no restart.
#[derive(Clone)]
pub enum Credentials {
    /// A mounted Secret: one file for each key.
    Folder(PathBuf),
    /// The same, for an asset that lies on another host than its model.
    OtherHost(PathBuf),
    /// The user's own variables and files, on the command line.
    Environment,
    None,
}

impl Credentials {
    pub fn find(settings: &Settings, name: Option<&str>) -> Result<Self> {
        let Some(name) = name else {
            return Ok(if settings.remote_only { Self::None } else { Self::Environment });
        };
        if name.is_empty() || name.starts_with('.') || name.contains('/') {
            return Err(SourceError::config(format!("{name:?} is not the name of a Secret")));
        }
        let secrets = settings.secrets_dir.as_ref().ok_or_else(|| {
            SourceError::config(format!("the credentials {name:?} are named, but --secrets-dir is not set"))
        })?;
        let folder = secrets.join(name);
        // An optional Secret that does not exist is mounted as a folder with no keys.
        let mut files = folder.read_dir().into_iter().flatten().flatten();
        if !files.any(|file| file.path().is_file()) {
            return Err(SourceError::denied(format!(
                "the Secret {name:?} is missing or empty: there are no keys in {}",
                folder.display()
            )));
        }
        Ok(Self::Folder(folder))
    }

    /// Hides the keys, such as `password`, that name no host and so belong to the model's own.
    pub fn for_another_host(self) -> Self {
        match self {
            Self::Folder(folder) => Self::OtherHost(folder),
            other => other,
        }
    }

    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::Folder(folder) | Self::OtherHost(folder) => Some(folder),
            Self::Environment | Self::None => None,
        }
    }

    /// The environment serves every model, so its tokens need more care than a Secret that was chosen for one.
    pub fn is_environment(&self) -> bool {
        matches!(self, Self::Environment)
    }

    /// The value of the first of `keys` that is set.
    pub fn get(&self, keys: &[&str]) -> Result<Option<String>> {
        for key in keys {
            let value = match self {
                Self::Folder(folder) | Self::OtherHost(folder) => read_text(&folder.join(key))?,
                Self::Environment => variable(key),
                Self::None => None,
            };
            if value.is_some() {
                return Ok(value);
            }
        }
        Ok(None)
    }

    /// A value that goes into a header.
    pub fn token(&self, keys: &[&str]) -> Result<Option<String>> {
        self.checked(keys, |text| text.chars().all(|c| c.is_ascii_graphic()).then_some(text))
    }

    /// A value that goes into a host name or a path.
    pub fn label(&self, keys: &[&str]) -> Result<Option<String>> {
        self.checked(keys, |text| is_label(&text).then_some(text))
    }

    /// A server's URL, which is HTTPS unless it says otherwise.
    pub fn endpoint(&self, keys: &[&str]) -> Result<Option<Url>> {
        self.checked(keys, |text| {
            let text = if text.contains("://") { text } else { format!("https://{text}") };
            Url::parse(&text).ok().filter(is_web)
        })
    }

    fn checked<T>(&self, keys: &[&str], parse: impl Fn(String) -> Option<T>) -> Result<Option<T>> {
        let invalid = || SourceError::config(format!("the value of {} is not valid", keys.join(" or ")));
        self.get(keys)?.map(|text| parse(text).ok_or_else(invalid)).transpose()
    }

    /// For settings that are no secret, which a pod's own environment may hold too.
    pub fn setting(&self, keys: &[&str]) -> Result<Option<String>> {
        Ok(self.get(keys)?.or_else(|| keys.iter().find_map(|key| variable(key))))
    }

    /// For generic keys such as `token`. They are never read from the environment, where they may be
    /// meant for another program, and are given only to the model's own host.
    pub fn secret_only(&self, keys: &[&str]) -> Result<Option<String>> {
        if matches!(self, Self::Folder(_)) { self.get(keys) } else { Ok(None) }
    }

    /// A document that a Secret holds under one of `keys`, or that one of `variables` gives the
    /// path of. A Secret is never taken to hold a path: it could name any file in the pod.
    pub fn document(&self, keys: &[&str], variables: &[&str]) -> Result<Option<String>> {
        let Self::Environment = self else { return self.get(keys) };
        let Some(path) = self.get(variables)? else { return Ok(None) };
        let missing =
            || SourceError::config(format!("{path}, which the environment names, is missing or empty"));
        read_text(Path::new(&path))?.ok_or_else(missing).map(Some)
    }
}

fn variable(key: &str) -> Option<String> {
    std::env::var(key).ok().as_deref().and_then(tidy)
}

pub fn read_text(path: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(tidy(&text)),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(SourceError::config(format!("cannot read {}: {error}", path.display()))),
    }
}

/// Editors and `echo` add byte order marks and line ends.
fn tidy(text: &str) -> Option<String> {
    Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|text| !text.is_empty())
}
