//! Sources whose models lie in numbered folders: which version to take, and the files that go with it.
//!
//! The result is a [`Layout`]. The same bytes may be version 2 today and version 3 tomorrow, or get other
//! labels, so a layout is pinned apart from its model. `store` keeps it in the model's cache entry.

pub mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use self::store::Recorded;
use super::digest::{self, unreadable};
use super::error::{Result, SourceError};
use super::names;
use crate::contract::ModelConfig;
use crate::model::layout::{CONFIG_FILE, Layout, MAPPING_FILE, TritonConfig};
use crate::task::files::Medium;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// What Triton opens in a version's folder, unless its config names another file.
const USUAL_NAMES: [&str; 3] = ["model.onnx", "model.savedmodel", "model.graphdef"];

/// The versions of one model. Read each file that [`Self::next_file`] names, and then [`Self::finish`].
pub struct Versions<'a> {
    known: &'a BTreeSet<String>,
    /// The folder that holds the numbered ones.
    base: String,
    folders: BTreeMap<i64, String>,
    /// What the user wrote, if it names a version or something in one. That overrules the config.
    path: Option<&'a str>,
    files: BTreeMap<String, String>,
}

/// Whether to look for a layout, and what it must be.
#[derive(Clone, Debug, PartialEq)]
pub enum LayoutPin {
    /// Whatever the address gives.
    Open,
    Digest(String),
    NoLayout,
}

/// A file that the layout needs.
#[derive(Clone)]
pub struct Needed {
    /// Its name in the source.
    pub name: String,
    /// Its name in the layout.
    key: String,
}

impl<'a> Versions<'a> {
    /// Nothing unless every model that `path` allows is a version of the same one.
    pub fn find(known: &'a BTreeSet<String>, path: Option<&'a str>, medium: Option<Medium>) -> Option<Self> {
        let mut models: Vec<_> =
            names::models(known, path.unwrap_or_default()).into_iter().map(String::from).collect();
        if models.is_empty() {
            models.push(names::choose(known, path, medium).ok()?);
        }
        let numbered = models.iter().map(|model| version_folder(known, model));
        let numbered: Vec<_> = numbered.collect::<Option<_>>()?;
        let base = names::split(numbered[0].1).0;
        numbered.iter().all(|(_, folder)| names::split(folder).0 == base).then(|| Self {
            known,
            base: base.to_owned(),
            folders: numbered.iter().map(|&(version, folder)| (version, folder.to_owned())).collect(),
            path: path.filter(|path| path.len() > base.len()),
            files: BTreeMap::new(),
        })
    }

    pub fn next_file(&self) -> Result<Option<Needed>> {
        let needed =
            |folder: &str, key: &str| Needed { name: names::child(folder, key), key: key.to_owned() };
        let is_unread = |file: &Needed| !self.files.contains_key(&file.key);
        let if_present =
            |file: Needed| Some(file).filter(|file| is_unread(file) && self.known.contains(&file.name));
        if let Some(config) = if_present(needed(&self.base, CONFIG_FILE)) {
            return Ok(Some(config));
        }
        let config = self.config()?;
        for key in config.outputs.iter().filter_map(|output| output.label_file.clone()) {
            let labels = Needed { name: names::child(&self.base, &names::contained(&key)?), key };
            if !self.known.contains(&labels.name) {
                return Err(names::missing(self.known, &labels.name)
                    .about(format!("label_filename in {CONFIG_FILE}")));
            }
            match self.files.get(&labels.key) {
                None => return Ok(Some(labels)),
                Some(text) if text.trim().is_empty() => {
                    return Err(SourceError::invalid(format!("{} holds no labels", labels.name)));
                }
                Some(_) => {}
            }
        }
        Ok(if_present(needed(self.chosen(&config)?.1, MAPPING_FILE)))
    }

    pub fn add(&mut self, file: Needed, text: String) {
        self.files.insert(file.key, text);
    }

    /// The name of the model to serve, and its layout.
    pub fn finish(self, medium: Option<Medium>) -> Result<(String, Layout)> {
        let config = self.config()?;
        let (version, folder) = self.chosen(&config)?;
        let holds = |path: &String| self.known.contains(path) || !names::models(self.known, path).is_empty();
        let path = match (self.path.filter(|&path| path != folder), &config.model_file) {
            (Some(path), _) => path.to_owned(),
            (None, Some(file)) => names::child(folder, &names::contained(file)?),
            (None, None) => USUAL_NAMES
                .iter()
                .map(|name| names::child(folder, name))
                .find(holds)
                .unwrap_or(folder.to_owned()),
        };
        Ok((names::choose(self.known, Some(&path), medium)?, Layout { version, files: self.files }))
    }

    fn config(&self) -> Result<TritonConfig> {
        TritonConfig::among(&self.files).map_err(SourceError::invalid)
    }

    fn chosen(&self, config: &TritonConfig) -> Result<(i64, &str)> {
        let version = match config.versions.iter().max() {
            Some(&listed) if self.path.is_none() => listed,
            _ => *self.folders.keys().max().expect("there is at least one model"),
        };
        let folder = self.folders.get(&version).ok_or_else(|| {
            SourceError::not_found(format!(
                "version_policy in {CONFIG_FILE} asks for version {version}, which has no model"
            ))
        })?;
        Ok((version, folder))
    }
}

/// A model is its version's folder, or lies in it, or lies in a folder there with its external data.
fn version_folder<'a>(known: &BTreeSet<String>, model: &'a str) -> Option<(i64, &'a str)> {
    let upwards = std::iter::successors(Some(model), |name| Some(name.rsplit_once('/')?.0));
    upwards.take(3).filter(|&name| !known.contains(name)).find_map(|folder| {
        let digits =
            Some(names::split(folder).1).filter(|name| name.bytes().all(|byte| byte.is_ascii_digit()));
        Some((digits?.parse().ok()?, folder))
    })
}

/// The text of `file`, in a source that lies under `root`, without the marks that editors add.
pub fn read_text(root: &Path, file: &Needed) -> Result<String> {
    let (path, mut bytes) = (root.join(&file.name), Vec::new());
    let read = File::open(&path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| unreadable(&path, &error))? as u64 > MAX_FILE_BYTES {
        return Err(SourceError::invalid(format!("{} is larger than 4 MiB", file.name)));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.ok_or_else(|| SourceError::invalid(format!("{} is not UTF-8; save it as that", file.name)))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

impl LayoutPin {
    pub fn of(model: &ModelConfig) -> Result<Self> {
        Ok(match &model.layout_sha256 {
            Some(pin) => Self::Digest(digest::parse(pin)?),
            None if model.is_settled => Self::NoLayout,
            None => Self::Open,
        })
    }

    pub fn verify(&self, layout: Option<&Layout>) -> Result<()> {
        match self {
            Self::Digest(pin) if layout.is_none_or(|layout| layout.digest() != *pin) => {
                Err(SourceError::mismatch(format!(
                    "the model's version, {CONFIG_FILE} or labels have changed since they were pinned as {pin}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// What a cache's record means for this pin. Nothing if the source must be asked.
    pub fn accept(&self, recorded: Recorded) -> Option<Option<Layout>> {
        let layout = match recorded {
            _ if *self == Self::NoLayout => None,
            Recorded::NoLayout => None,
            Recorded::Layout(layout) => Some(layout),
            Recorded::Unknown => return None,
        };
        self.verify(layout.as_ref()).is_ok().then_some(layout)
    }
}
