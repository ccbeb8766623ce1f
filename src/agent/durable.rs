//! File operations that a power cut leaves either done or not done. None of them writes when the
//! disk is already as wanted, so a read-only disk is an error only when something must change.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::atomic_file::{self, SHARED, sync_folder_of};

/// A file's name while it is being written. The kubelet skips names that start with a dot. The name cannot
/// clash with a Secret's key, since no key may start with two dots.
const DRAFT: &str = "..modelet-unfinished";

/// Contents by file name.
pub type Files = BTreeMap<String, Vec<u8>>;

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
pub struct DiskError {
    path: PathBuf,
    source: io::Error,
}

/// Adds the path to an error.
pub fn at(path: &Path) -> impl FnOnce(io::Error) -> DiskError {
    move |source| DiskError { path: path.into(), source }
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>, DiskError> {
    unless_missing(fs::read(path)).map_err(at(path))
}

/// The names in a folder, leaving out any that are not UTF-8.
pub fn names_in(folder: &Path) -> Result<Vec<String>, DiskError> {
    let entries = unless_missing(fs::read_dir(folder)).map_err(at(folder))?;
    Ok(entries.into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect())
}

/// Returns whether the file changed.
pub fn write(path: &Path, content: &[u8]) -> Result<bool, DiskError> {
    if read(path)?.as_deref() == Some(content) {
        return Ok(false);
    }
    atomic_file::replace(path, &path.with_file_name(DRAFT), content, SHARED).map_err(at(path))?;
    Ok(true)
}

/// Fails unless the folder would take a file now.
pub fn check_writable(folder: &Path) -> Result<(), DiskError> {
    let draft = folder.join(DRAFT);
    atomic_file::write_draft(&draft, b"\n", SHARED).and_then(|()| fs::remove_file(&draft)).map_err(at(folder))
}

pub fn create_folder(path: &Path) -> Result<(), DiskError> {
    atomic_file::create_folder(path).map_err(at(path))
}

/// Removes a file, or a folder with all that it holds. Links are never followed.
pub fn remove(path: &Path) -> Result<(), DiskError> {
    let Some(found) = unless_missing(path.symlink_metadata()).map_err(at(path))? else { return Ok(()) };
    let removed = if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    removed.and_then(|()| sync_folder_of(path)).map_err(at(path))
}

/// Removes whatever in the folder `keep` does not ask for.
pub fn retain(folder: &Path, keep: impl Fn(&str) -> bool) -> Result<(), DiskError> {
    names_in(folder)?.iter().filter(|name| !keep(name)).try_for_each(|name| remove(&folder.join(name)))
}

/// Makes the folder hold these files and no others.
pub fn write_folder(folder: &Path, files: &Files) -> Result<(), DiskError> {
    create_folder(folder)?;
    for (name, content) in files {
        let path = folder.join(name);
        if path.file_name() != Some(OsStr::new(name)) {
            return Err(at(&path)(ErrorKind::InvalidFilename.into()));
        }
        write(&path, content)?;
    }
    retain(folder, |name| files.contains_key(name))
}

/// Joins PEM files into one, and makes each file's name a link to it, so that they change together. A PEM
/// reader skips the sections that it does not want.
pub fn write_joined(folder: &Path, files: &Files) -> Result<(), DiskError> {
    const JOINED: &str = "all.pem";
    create_folder(folder)?;
    write(&folder.join(JOINED), &files.values().cloned().collect::<Vec<_>>().join(&b'\n'))?;
    for link in files.keys().map(|name| folder.join(name)).filter(|link| !link.is_symlink()) {
        remove(&link)?;
        std::os::unix::fs::symlink(JOINED, &link).and_then(|()| sync_folder_of(&link)).map_err(at(&link))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_ends_up_with_exactly_its_files() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("secrets/login");
        write_folder(&folder, &[("old".into(), b"1".into()), (".kept".into(), b"1".into())].into()).unwrap();
        write_folder(&folder, &[(".kept".into(), b"2".into())].into()).unwrap();
        assert_eq!(names_in(&folder).unwrap(), [".kept"]);
        assert_eq!(fs::read(folder.join(".kept")).unwrap(), b"2");
        assert!(!write(&folder.join(".kept"), b"2").unwrap());
    }

    #[test]
    fn no_file_name_leads_out_of_its_folder() {
        let root = tempfile::tempdir().unwrap();
        let absolute = root.path().join("out").display().to_string();
        for name in ["../out", &absolute, "a/b", "..", ".", ""] {
            assert!(
                write_folder(&root.path().join("in"), &[(name.into(), vec![1])].into()).is_err(),
                "{name}"
            );
        }
        assert_eq!(names_in(root.path()).unwrap(), ["in"]);
    }

    #[test]
    fn removal_does_not_follow_a_link_that_a_server_left_in_its_cache() {
        let (cache, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(other.path().join("precious"), "").unwrap();
        std::os::unix::fs::symlink(other.path(), cache.path().join("link")).unwrap();
        remove(cache.path()).unwrap();
        assert_eq!(names_in(other.path()).unwrap(), ["precious"]);
    }
}
