//! Unpacking tar, zip, gzip and zstd, and the layers of container images.
//!
//! Only plain files and folders are ever created. A link becomes a second name for the file that
//! it leads to, so no later entry can be written through one.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};

use super::disk;
use super::error::{InCache, Result, SourceError};
use super::names;

/// The first bytes of a file, by which its packing is told: one block of tar.
pub const START_SIZE: usize = 512;
const MAX_HEADER: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Packing {
    Tar,
    Zip,
    Gzip,
    Zstd,
}

impl Packing {
    /// Only the start counts: a TFLite model with metadata ends in a zip archive.
    fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, 8, ..] => Some(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            _ => matches!(start.get(257..263), Some(b"ustar\0" | b"ustar ")).then_some(Self::Tar),
        }
    }
}

fn start_of(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    reader.take(START_SIZE as u64).read_to_end(&mut start)?;
    Ok(start)
}

pub fn is_archive(path: &Path) -> bool {
    File::open(path).and_then(start_of).is_ok_and(|start| is_start_of_archive(&start))
}

pub fn is_start_of_archive(start: &[u8]) -> bool {
    Packing::of(start).is_some()
}

/// Bounds a tar stream, and what lies between its entries: the library holds headers in memory.
struct Bounded<'a, R> {
    stream: R,
    left: u64,
    /// What may be read before the next entry begins.
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        let less = |bytes: u64, why| bytes.checked_sub(count as u64).ok_or_else(|| io::Error::other(why));
        self.left = less(self.left, "it is more than twice the size of the cache's limit")?;
        self.allowance.set(less(self.allowance.get(), "an entry's header is larger than 1 MiB")?);
        Ok(count)
    }
}

/// Unpacks archives into one folder, within one allowance of bytes and entries.
pub struct Unpacker {
    root: PathBuf,
    byte_limit: u64,
    bytes: u64,
    entries: usize,
    /// Set for the layers of an image: the folder of it to keep.
    image_folder: Option<&'static str>,
    /// What the current archive has written. Its own whiteouts do not remove these.
    written: BTreeSet<String>,
}

impl Unpacker {
    pub fn new(root: PathBuf, byte_limit: u64, image_folder: Option<&'static str>) -> Self {
        Self { root, byte_limit, bytes: 0, entries: 0, image_folder, written: BTreeSet::new() }
    }

    /// A file that is not an archive is stored as `name`, without its extension if it was compressed.
    pub fn unpack(&mut self, archive: &Path, name: &str) -> Result<()> {
        let (start, mut stream) = decompress(archive)?;
        match Packing::of(&start) {
            Some(Packing::Tar) => self.tar(stream),
            Some(Packing::Zip) if self.image_folder.is_none() => self.zip(archive),
            // A tar archive with no entries has no magic number.
            None if start.iter().all(|&byte| byte == 0) => self.tar(stream),
            _ => {
                let is_compressed = names::has_extension(name, &["gz", "zst"]);
                let stem = name.rsplit_once('.').filter(|_| is_compressed).map_or(name, |(stem, _)| stem);
                let stem = Some(names::contained(stem)?).filter(|stem| !stem.is_empty());
                self.file(stem.as_deref().unwrap_or("model"), &mut stream)
            }
        }
    }

    fn tar(&mut self, stream: impl Read) -> Result<()> {
        let allowance = Cell::new(MAX_HEADER);
        // Skipped entries and tar's own headers count too, so that no input can run on for ever.
        let left = self.byte_limit.saturating_mul(2).max(1 << 30);
        let mut archive = tar::Archive::new(Bounded { stream, left, allowance: &allowance });
        let mut links = Vec::new();
        self.written.clear();
        for entry in archive.entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            allowance.set(entry.header().entry_size().map_err(damaged)?.max(entry.size()));
            allowance.set(allowance.get().saturating_add(MAX_HEADER));
            let kind = entry.header().entry_type();
            let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let Some(name) = self.admit(&path)? else { continue };
            if kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse() {
                let size = entry.size();
                let before = self.bytes;
                self.file(&name, &mut entry)?;
                if self.bytes - before < size {
                    return Err(damaged(format!("it ends in the middle of {name}")));
                }
            } else if let Some(target) = entry.link_name_bytes() {
                let from = if kind.is_symlink() { names::split(&path).0 } else { "" };
                links.push(self.link(name, from, &String::from_utf8_lossy(&target))?);
            }
        }
        // The compressor's checksum comes after tar's end mark.
        allowance.set(u64::MAX);
        io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;
        self.resolve(links.into_iter().flatten().collect())
    }

    fn zip(&mut self, path: &Path) -> Result<()> {
        let file = BufReader::new(File::open(path).in_cache(path)?);
        let mut archive = zip::ZipArchive::new(file).map_err(damaged)?;
        let mut links = Vec::new();
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index).map_err(damaged)?;
            let path = entry.name().map_err(damaged)?.into_owned();
            let Some(name) = self.admit(&path)? else { continue };
            if entry.is_symlink() {
                let target = io::read_to_string(entry.take(4096)).map_err(damaged)?;
                links.extend(self.link(name, names::split(&path).0, &target)?);
            } else if !entry.is_dir() {
                self.file(&name, &mut entry)?;
            }
        }
        self.resolve(links)
    }

    /// Counts an entry, and gives its name under the root if it is to be kept.
    fn admit(&mut self, path: &str) -> Result<Option<String>> {
        let name = match self.image_folder {
            None => names::contained(path)?,
            Some(folder) => {
                let name = names::contained(path.trim_start_matches('/'))?;
                if self.white_out(folder, &name)? {
                    return Ok(None);
                }
                names::inside(folder, &name).unwrap_or_default().to_owned()
            }
        };
        if name.is_empty() {
            return Ok(None);
        }
        self.entries += 1;
        names::within_count(self.entries)?;
        Ok(Some(name))
    }

    /// If `name` is a whiteout, removes what it hides of the layers below.
    fn white_out(&self, kept: &str, name: &str) -> Result<bool> {
        let (parent, file) = names::split(name);
        let hidden = match file.strip_prefix(".wh.") {
            None => return Ok(false),
            Some(".wh..opq") => parent.to_owned(),
            Some(file) => names::contained(&names::child(parent, file))?,
        };
        let all = hidden.is_empty() || hidden == kept;
        let Some(hidden) = (if all { Some("") } else { names::inside(kept, &hidden) }) else {
            return Ok(true);
        };
        let path = names::join(&self.root, hidden);
        let below = match path.is_dir() {
            true => {
                names::walk(&path).in_cache(&path)?.iter().map(|file| names::child(hidden, file)).collect()
            }
            false => vec![hidden.to_owned()],
        };
        for name in below.iter().filter(|name| !self.written.contains(*name)) {
            disk::remove(&self.root.join(name))?;
        }
        Ok(true)
    }

    /// Clears the way for a new file, whatever an earlier entry left there.
    fn clear_path(&mut self, name: &str) -> Result<PathBuf> {
        let path = self.root.join(name);
        let parent = self.root.join(names::split(name).0);
        if let Some(file) = parent.ancestors().find(|ancestor| ancestor.is_file()) {
            disk::remove(file)?;
        }
        disk::remove(&path)?;
        fs::create_dir_all(&parent).in_cache(&parent)?;
        self.written.insert(name.to_owned());
        Ok(path)
    }

    fn file(&mut self, name: &str, content: &mut dyn Read) -> Result<()> {
        let path = self.clear_path(name)?;
        let mut file = File::create_new(&path).in_cache(&path)?;
        let mut buffer = vec![0; 64 << 10];
        loop {
            let count = content.read(&mut buffer).map_err(damaged)?;
            if count == 0 {
                return Ok(());
            }
            self.spend(count as u64)?;
            io::Write::write_all(&mut file, &buffer[..count]).in_cache(&path)?;
        }
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        self.bytes += bytes;
        disk::within_limit("the unpacked archive", self.bytes, self.byte_limit)
    }

    /// A link's name and its target's. An image's links into its operating system are dropped.
    fn link(&mut self, name: String, from: &str, target: &str) -> Result<Option<(String, String)>> {
        disk::remove(&self.root.join(&name))?;
        let followed = follow(from, target);
        let target = match self.image_folder {
            Some(folder) => followed.and_then(|path| names::inside(folder, &path).map(String::from)),
            None => Some(followed.filter(|_| !target.starts_with('/')).ok_or_else(|| {
                SourceError::invalid(format!("the link {name:?} leads outside the archive"))
            })?),
        };
        Ok(target.map(|target| (name, target)))
    }

    fn resolve(&mut self, mut links: Vec<(String, String)>) -> Result<()> {
        const LONGEST_CHAIN: usize = 4;
        for _ in 0..LONGEST_CHAIN {
            for (name, target) in std::mem::take(&mut links) {
                let original = self.root.join(&target);
                match original.metadata().ok().filter(|file| file.is_file() && name != target) {
                    Some(file) => {
                        self.spend(file.len())?;
                        disk::link(&original, &self.clear_path(&name)?)?;
                    }
                    None => links.push((name, target)),
                }
            }
        }
        Ok(())
    }
}

/// The name that `target` leads to from the folder `from`, unless it climbs out of the top.
fn follow(from: &str, target: &str) -> Option<String> {
    let from = if target.starts_with('/') { "" } else { from };
    let mut parts = Vec::new();
    for part in from.split('/').chain(target.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            _ => parts.push(part.to_owned()),
        }
    }
    names::contained(&parts.join("/")).ok()
}

/// The first bytes of a file's content, and all of it, with any compression undone.
fn decompress(path: &Path) -> Result<(Vec<u8>, impl Read + use<>)> {
    let packing = Packing::of(&File::open(path).and_then(start_of).in_cache(path)?);
    let file = File::open(path).in_cache(path)?;
    let mut stream: Box<dyn Read> = match packing {
        Some(Packing::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(file)),
        Some(Packing::Zstd) => Box::new(zstd::Decoder::new(file).map_err(damaged)?),
        _ => Box::new(BufReader::new(file)),
    };
    let start = start_of(&mut stream).map_err(damaged)?;
    Ok((start.clone(), io::Cursor::new(start).chain(stream)))
}

fn damaged(cause: impl std::fmt::Display) -> SourceError {
    SourceError::invalid(format!("the archive cannot be unpacked: {cause}"))
}
