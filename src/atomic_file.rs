//! Writing files so that a power cut leaves the old contents or the new, and never a mixture.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The permissions that any new file gets, before the umask.
pub const SHARED: u32 = 0o666;
pub const PRIVATE: u32 = 0o600;

/// Writes `contents` to `draft`, and renames that to `path`. The two must be in one folder, and no other
/// writer may use the same `draft`.
pub fn replace(path: &Path, draft: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    write_draft(draft, contents, mode)?;
    fs::rename(draft, path).inspect_err(|_| drop(fs::remove_file(draft)))?;
    sync_folder_of(path)
}

/// Returns once `contents` are on the disk. After a failure, such as a full disk, the file is gone.
pub fn write_draft(draft: &Path, contents: &[u8], mode: u32) -> io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(mode).open(draft)?;
    file.write_all(contents).and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(draft)))
}

/// Creates a folder and its parents, so that all of them survive a power cut.
pub fn create_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_folder)?;
    // Unlike `create_dir`, this succeeds if another process has just made the folder.
    fs::create_dir_all(path)?;
    sync_folder_of(path)
}

/// Makes the creation, renaming or removal of `path` survive a power cut.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    File::open(folder)?.sync_all()
}
