//! SHA-256 of files and of models.
//!
//! A model of one file has that file's digest. A model of several has the digest of the text that
//! `sha256sum` prints for the files that loading reads, named from the model's folder, in byte
//! order. So how a model was packed, and what lay beside it, make no difference. With a task, loading
//! also reads the files that describe the model, and all are named from the folder that holds those.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};

use super::asset::AssetName;
use super::error::{Result, SourceError};
use super::names;
use crate::convert;
use crate::onnx::external_locations;
use crate::task::files::Medium;

#[derive(Clone)]
pub struct Hasher(Context);

impl Hasher {
    pub fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn read(mut reader: impl Read) -> io::Result<Self> {
        let mut hasher = Self::new();
        let mut buffer = vec![0; 128 << 10];
        loop {
            match reader.read(&mut buffer)? {
                0 => return Ok(hasher),
                count => hasher.update(&buffer[..count]),
            }
        }
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0.clone().finish())
    }
}

/// A file name that stands for `parts` and reveals none of them.
pub fn key(parts: &[&str]) -> String {
    let mut hasher = Hasher::new();
    for part in parts {
        hasher.update(&part.len().to_le_bytes());
        hasher.update(part.as_bytes());
    }
    hasher.hex()
}

/// Lower-case hex, from a digest as people write it.
pub fn parse(text: &str) -> Result<String> {
    let lower = text.trim().to_ascii_lowercase();
    let digits = lower.strip_prefix("sha256:").unwrap_or(&lower);
    if digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(digits.to_owned());
    }
    Err(SourceError::config(format!(
        "{text:.80?} is not a SHA-256 digest: write the 64 hex digits that `modelet inspect` prints"
    )))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// With what its task takes, if it has one.
    Model(Option<Medium>),
    Asset(AssetName),
}

/// A model or an asset on disk, with every byte of it read.
#[derive(Debug)]
pub struct Contents {
    pub folder: PathBuf,
    /// The file to open, or nothing where the folder itself is the model.
    pub main: String,
    pub files: Vec<String>,
    pub digest: String,
    /// Whether some of the files describe the model to its task.
    pub is_described: bool,
}

impl Contents {
    pub fn read(path: &Path, kind: Kind) -> Result<Self> {
        let path = &std::path::absolute(path).map_err(|error| unreadable(path, &error))?;
        let Kind::Model(medium) = kind else { return Self::of_file(path) };
        // Where modules.json gives the transformer a folder, weights beside modules.json are not the model's.
        let inner = medium.filter(|_| !path.join(names::SAVED_MODEL).exists());
        let inner = inner.and_then(|medium| medium.transformer_folder(path));
        let path = &names::join(path, &inner.unwrap_or_default());
        let own = match is_whole_onnx(path) {
            true => vec![path.to_owned()],
            false => convert::model_files(path).map_err(SourceError::invalid)?,
        };
        match medium.and_then(|medium| medium.find(path)) {
            Some((folder, describing)) => {
                Ok(Self { is_described: true, ..Self::hash(&folder, path, &[own, describing].concat())? })
            }
            None => Self::hash(folder_of(path), path, &own),
        }
    }

    /// The one file at the absolute `path`, whatever it holds.
    pub fn of_file(path: &Path) -> Result<Self> {
        Self::hash(folder_of(path), path, &[path.to_owned()])
    }

    fn hash(folder: &Path, path: &Path, paths: &[PathBuf]) -> Result<Self> {
        let mut files = paths.iter().map(|file| names::relative(folder, file)).collect::<Result<Vec<_>>>()?;
        files.sort();
        files.dedup();
        let of_file = |name: &str| {
            let file = folder.join(name);
            File::open(&file)
                .and_then(Hasher::read)
                .map(|h| h.hex())
                .map_err(|error| unreadable(&file, &error))
        };
        let digest = match files.as_slice() {
            [only] => of_file(only)?,
            several => {
                let mut listing = Hasher::new();
                for name in several {
                    listing.update(format!("{}  {name}\n", of_file(name)?).as_bytes());
                }
                listing.hex()
            }
        };
        Ok(Self {
            folder: folder.to_owned(),
            main: names::relative(folder, path)?,
            files,
            digest,
            is_described: false,
        })
    }

    pub fn path(&self) -> PathBuf {
        names::join(&self.folder, &self.main)
    }

    /// `pin` may also be the digest of the archive that these contents came from.
    pub fn verify(&self, pin: Option<&str>, archive: Option<&str>) -> Result<()> {
        let Some(pin) = pin.filter(|&pin| pin != self.digest && Some(pin) != archive) else { return Ok(()) };
        let of_archive = archive.map(|digest| format!(" (and its archive has {digest})")).unwrap_or_default();
        let mismatch = SourceError::mismatch(format!(
            "expected sha256 {pin}, but the source has {}{of_archive}",
            self.digest
        ));
        let advice = "with a task, the digest covers the files that describe the model, as \
                      `modelet inspect --task` prints it";
        Err(if self.is_described { mismatch.with_advice(advice) } else { mismatch })
    }
}

fn folder_of(path: &Path) -> &Path {
    if path.is_dir() { path } else { path.parent().unwrap_or(path) }
}

/// The common case, told without reading the weights into memory.
fn is_whole_onnx(path: &Path) -> bool {
    matches!(convert::recognise(path), Ok(convert::Format::Onnx))
        && external_locations(path).is_ok_and(|locations| locations.is_empty())
}

pub fn unreadable(path: &Path, error: &io::Error) -> SourceError {
    let message = format!("cannot read {}: {error}", path.display());
    match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => SourceError::not_found(message),
        io::ErrorKind::PermissionDenied => SourceError::denied(message),
        _ => SourceError::invalid(message),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_taken_as_people_write_it() {
        let digest = "ab".repeat(32);
        assert_eq!(parse(&format!(" SHA256:{}\r\n", digest.to_uppercase())).unwrap(), digest);
        for wrong in ["", "abc", &"g".repeat(64), &format!("../{}", &digest[3..])] {
            assert!(parse(wrong).is_err(), "{wrong}");
        }
    }
}
