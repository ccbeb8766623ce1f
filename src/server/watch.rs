//! Follows small text files by reading them again and again.
//!
//! The kubelet replaces a projected file by swapping a symbolic link above it, editors replace it by
//! renaming, and shells write it in place. Comparing contents sees all three.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

const INTERVAL: Duration = Duration::from_millis(200);
/// A change counts once it has lasted this long, so that a file is not taken half written.
const SETTLE: Duration = Duration::from_millis(20);
const MAX_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("the file does not exist")]
    Missing,
    #[error("the file is larger than {MAX_BYTES} bytes")]
    TooLarge,
    #[error("{0}")]
    Other(String),
}

pub type Contents = Result<String, Unreadable>;

/// Calls `changed` with the files' contents before it returns, and again at each change. Each set has
/// a thread of its own, so that a hung disk under one file does not hide a change in another.
pub fn files<const N: usize>(
    paths: [PathBuf; N],
    mut changed: impl FnMut(&[Contents; N]) + Send + 'static,
) -> io::Result<()> {
    let read_all = move || paths.each_ref().map(|path| read(path));
    let mut known = read_all();
    changed(&known);
    let follow = move || {
        loop {
            thread::sleep(INTERVAL);
            let seen = read_all();
            if seen == known {
                continue;
            }
            thread::sleep(SETTLE);
            if seen == read_all() {
                known = seen;
                changed(&known);
            }
        }
    };
    thread::Builder::new().name("watch".to_owned()).spawn(follow).map(drop)
}

fn read(path: &Path) -> Contents {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text)) {
        Ok(length) if length as u64 > MAX_BYTES => Err(Unreadable::TooLarge),
        Ok(_) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Unreadable::Missing),
        Err(error) => Err(Unreadable::Other(error.to_string())),
    }
}
