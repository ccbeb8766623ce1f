//! Models and assets on this machine, which are read where they lie.

use std::path::Path;

use super::digest::{Contents, Kind, unreadable};
use super::error::{Result, SourceError};
use super::layout::{self, LayoutPin, Versions};
use super::{archive, names};
use crate::convert::transformers::CONFIG;
use crate::model::layout::Layout;

/// Nothing if `place` is an archive, which cannot be used in place.
pub fn read(
    place: &Path,
    kind: Kind,
    path: Option<&str>,
    layout_pin: &LayoutPin,
) -> Result<Option<(Contents, Option<Layout>)>> {
    let about = place.metadata().map_err(|error| unreadable(place, &error))?;
    if !about.is_dir() && !about.is_file() {
        return Err(SourceError::invalid("it is neither a file nor a folder"));
    }
    if about.is_file() && (matches!(kind, Kind::Model(_)) || path.is_some()) && archive::is_archive(place) {
        return Ok(None);
    }
    let folder = if about.is_dir() { place } else { place.parent().unwrap_or(place) };
    let is_weights = about.is_file() && names::WEIGHTS.iter().any(|name| place.ends_with(name));
    let mut layout = None;
    let found = match (kind, path) {
        (Kind::Asset(_), Some(path)) => folder.join(path),
        (Kind::Asset(_), None) => place.to_owned(),
        (Kind::Model(_), Some(path)) if about.is_file() && !place.ends_with(path) => {
            return Err(names::no_archive(path));
        }
        (Kind::Model(_), _) if place.ends_with(names::SAVED_MODEL) => folder.join("."),
        (Kind::Model(_), _) if is_weights && folder.join(CONFIG).is_file() => folder.join("."),
        (Kind::Model(_), _) if about.is_file() => place.to_owned(),
        (Kind::Model(_), None) if folder.join(names::SAVED_MODEL).is_file() => folder.to_owned(),
        (Kind::Model(medium), path) => {
            let files = names::walk(folder).map_err(|error| unreadable(folder, &error))?;
            match Versions::find(&files, path, medium).filter(|_| *layout_pin != LayoutPin::NoLayout) {
                None => names::join(folder, &names::choose(&files, path, medium)?),
                Some(mut versions) => {
                    while let Some(file) = versions.next_file()? {
                        let text = layout::read_text(folder, &file)?;
                        versions.add(file, text);
                    }
                    let (name, found) = versions.finish(medium)?;
                    layout = Some(found);
                    names::join(folder, &name)
                }
            }
        }
    };
    Ok(Some((Contents::read(&found, kind)?, layout)))
}
