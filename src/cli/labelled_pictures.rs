//! A folder with one subfolder of pictures for each label, as the arrays of a check.

use std::fs;
use std::path::{Path, PathBuf};

use super::Outcome;
use crate::model::{names, npy};
use crate::picture::folder::{is_picture, name, visible_entries};
use crate::tensor::Tensor;

const LABELS_SHOWN: usize = 10;
/// Leaves room for the arrays' headers and the labels.
const MOST_BYTES: u64 = npy::LIMIT_BYTES / 10 * 9;

/// `labels` are the model's. The arrays are in the order of the files' names.
pub(super) fn read(folder: &Path, labels: &[String]) -> Outcome<Vec<(String, Tensor)>> {
    let (mut arrays, mut truth, mut bytes) = (Vec::new(), Vec::new(), 0);
    for subfolder in entries(folder)?.iter().filter(|entry| entry.is_dir()) {
        let label = name(subfolder);
        let mut pictures = entries(subfolder)?;
        pictures.retain(|entry| is_picture(entry));
        if !pictures.is_empty() && !labels.contains(&label) {
            let more = if labels.len() > LABELS_SHOWN { " and more" } else { "" };
            return Err(format!(
                "the model has no label {label:?}, only {:?}{more}; rename the folder, or give --labels",
                &labels[..labels.len().min(LABELS_SHOWN)]
            )
            .into());
        }
        for picture in pictures {
            let content = fs::read(&picture).map_err(|error| unreadable(&picture, &error))?;
            bytes += content.len() as u64;
            if bytes > MOST_BYTES {
                return Err(format!("a check holds {} MiB of pictures at most", MOST_BYTES >> 20).into());
            }
            let array = format!("in/{}/{label}/{}", names::IMAGE, name(&picture));
            arrays.push((array, Tensor::new(vec![content.len()], content)?));
            truth.push(label.clone().into_bytes());
        }
    }
    if truth.is_empty() {
        let (folder, example) = (folder.display(), labels.first().map_or("LABEL", String::as_str));
        return Err(format!(
            "{folder} has no pictures in subfolders; put each under its label, as in {example}/1.jpg"
        )
        .into());
    }
    arrays.push((format!("out/{}", names::LABEL), Tensor::new(vec![truth.len()], truth)?));
    Ok(arrays)
}

/// In order.
fn entries(folder: &Path) -> Outcome<Vec<PathBuf>> {
    let listed = visible_entries(folder).and_then(Iterator::collect);
    let mut paths: Vec<PathBuf> = listed.map_err(|error| unreadable(folder, &error))?;
    paths.sort();
    Ok(paths)
}

fn unreadable(path: &Path, error: &std::io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}
