//! Finding the pictures in a user's folder.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// What the server decodes. File managers leave other files among pictures, such as Thumbs.db.
const EXTENSIONS: [&str; 7] = ["jpg", "jpeg", "png", "bmp", "tif", "tiff", "webp"];

/// What a folder holds that is not hidden, in no order.
pub fn visible_entries(folder: &Path) -> io::Result<impl Iterator<Item = io::Result<PathBuf>> + use<>> {
    let is_hidden = |path: &PathBuf| name(path).starts_with('.') || name(path) == "__MACOSX";
    let paths = fs::read_dir(folder)?.map(|entry| entry.map(|entry| entry.path()));
    Ok(paths.filter(move |path| !path.as_ref().is_ok_and(is_hidden)))
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn is_picture(path: &Path) -> bool {
    path.is_file()
        && path.extension().is_some_and(|own| EXTENSIONS.iter().any(|known| own.eq_ignore_ascii_case(known)))
}
