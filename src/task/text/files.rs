//! Reads the files that describe a model, and remembers where each value came from.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::TextError;
use crate::task::settings::Stated;

/// A model's folder, or a folder inside it.
#[derive(Clone)]
pub(super) struct Folder {
    root: PathBuf,
    inner: PathBuf,
}

impl Folder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.to_owned(), inner: PathBuf::new() }
    }

    /// `None` if the path could lead out of the model's folder.
    pub fn subfolder(&self, path: &str) -> Option<Self> {
        let stays_inside =
            Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        stays_inside.then(|| Self { root: self.root.clone(), inner: self.inner.join(path) })
    }

    /// A file's name as messages give it.
    pub fn name(&self, file: &str) -> String {
        self.inner.join(file).display().to_string()
    }

    pub fn path(&self) -> PathBuf {
        self.root.join(&self.inner)
    }

    pub fn read(&self, file: &str) -> Result<Option<Vec<u8>>, TextError> {
        match std::fs::read(self.path().join(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some).map_err(|error| TextError::unreadable(&self.name(file), error)),
        }
    }

    pub fn document(&self, file: &str) -> Result<Document, TextError> {
        let name = self.name(file);
        let parsed = self.read(file)?.map(|bytes| serde_json::from_slice(&bytes)).transpose();
        let json = parsed.map_err(|error| TextError::unreadable(&name, error))?.unwrap_or_default();
        Ok(Document { name, json })
    }
}

/// A JSON file. One that does not exist states nothing.
pub(super) struct Document {
    pub name: String,
    pub json: Value,
}

impl Document {
    pub fn exists(&self) -> bool {
        !self.json.is_null()
    }

    /// The value of a key, such as `a` or `a/b`. Null counts as unstated.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<Stated<T>>, TextError> {
        let Some(value) = self.json.pointer(&format!("/{key}")).filter(|value| !value.is_null()) else {
            return Ok(None);
        };
        let value = T::deserialize(value)
            .map_err(|error| TextError::unreadable(&self.name, format!("`{key}`: {error}")))?;
        Ok(Some(Stated::new(value, &self.name)))
    }

    pub fn value<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, TextError> {
        Ok(self.get(key)?.map(|stated| stated.value))
    }

    /// The value of the first of these keys that has one.
    pub fn first_of<T: DeserializeOwned>(&self, keys: &[&str]) -> Result<Option<Stated<T>>, TextError> {
        keys.iter().find_map(|key| self.get(key).transpose()).transpose()
    }
}

/// The last part of a Python name. Classes move between modules from one release to the next.
pub(super) fn class_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}
