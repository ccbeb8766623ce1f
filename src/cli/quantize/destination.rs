//! Where the int8 model goes. Everything is written to a hidden folder first, so a failure leaves nothing.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Component, Path, PathBuf};

use tempfile::TempDir;

use crate::cli::Outcome;
use crate::contract::TaskName;
use crate::model::layout::MAPPING_FILE;
use crate::model::npy;
use crate::quantize::Quantized;
use crate::source::Fetched;
use crate::task::files::Medium;

const MODEL_FILE: &str = "model.onnx";
const CHECK_FILE: &str = "check.npz";

pub(super) struct Destination {
    path: PathBuf,
    is_file: bool,
    /// An empty folder that exists is filled instead of replaced, since it may be a mount point or a link.
    is_filled: bool,
    /// Below `path`. It is not empty for a model in a numbered folder.
    model_folder: PathBuf,
    /// The files that describe the model, each by its place below `path`.
    files: Vec<(PathBuf, Vec<u8>)>,
}

pub(super) struct Draft {
    destination: Destination,
    hidden: TempDir,
}

impl Destination {
    /// Refuses at once what would otherwise fail after minutes of work.
    pub fn new(path: PathBuf, float: &Fetched, task: Option<TaskName>) -> Outcome<Self> {
        let is_file = path.extension().is_some_and(|extension| extension == "onnx");
        let layout = float.layout.as_ref().filter(|layout| !layout.files.is_empty());
        let model_folder: PathBuf =
            layout.map(|layout| layout.version.to_string()).unwrap_or_default().into();
        let mut files = Vec::new();
        for (name, text) in layout.iter().flat_map(|layout| &layout.files) {
            let place = if name == MAPPING_FILE { model_folder.join(name) } else { name.into() };
            if place.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
                files.push((place, text.clone().into_bytes()));
            }
        }
        // Without a task, a folder still gets these, since the model may be served with one.
        let media = task.map_or(vec![Medium::Text, Medium::Image], |task| vec![Medium::of(task)]);
        let wanted = media.into_iter().filter(|_| task.is_some() || !is_file);
        for (folder, found) in wanted.filter_map(|medium| medium.find(&float.path)) {
            for file in found {
                let bytes =
                    fs::read(&file).map_err(|error| format!("cannot read {}: {error}", file.display()))?;
                files.push((model_folder.join(file.strip_prefix(&folder)?), bytes));
            }
        }
        if let Some((name, _)) = files.first().filter(|_| is_file) {
            let name = name.display();
            return Err(
                format!("the model needs {name} beside it, so -o must name a folder, without .onnx").into()
            );
        }

        let destination = Self { is_filled: path.is_dir(), path, is_file, model_folder, files };
        let is_empty_folder = |path: &Path| fs::read_dir(path).is_ok_and(|mut all| all.next().is_none());
        for path in [destination.path.clone(), destination.check()] {
            if path.symlink_metadata().is_ok() && (is_file || !is_empty_folder(&path)) {
                return Err(format!("{} exists; remove it, or give -o a new name", path.display()).into());
            }
        }
        destination.hidden_folder().map_err(|error| destination.unwritable(&error))?;
        Ok(destination)
    }

    fn check(&self) -> PathBuf {
        if self.is_file { self.path.with_extension(CHECK_FILE) } else { self.path.join(CHECK_FILE) }
    }

    fn hidden_folder(&self) -> io::Result<TempDir> {
        let path = std::path::absolute(&self.path)?;
        tempfile::tempdir_in(if self.is_filled { path } else { path.with_file_name(".") })
    }

    fn unwritable(&self, error: &io::Error) -> String {
        format!("cannot write {}: {error}", self.path.display())
    }

    pub fn draft(self, quantized: &Quantized) -> Outcome<Draft> {
        let hidden = self.hidden_folder().map_err(|error| self.unwritable(&error))?;
        let draft = Draft { destination: self, hidden };
        draft.write(quantized).map_err(|error| draft.destination.unwritable(&error))?;
        Ok(draft)
    }
}

impl Draft {
    /// The hidden folder is private, and this one inside it has the usual permissions.
    fn folder(&self) -> PathBuf {
        self.hidden.path().join("model")
    }

    /// What a server would be given.
    pub fn served(&self) -> PathBuf {
        if self.destination.is_file { self.folder().join(MODEL_FILE) } else { self.folder() }
    }

    pub fn check(&self) -> PathBuf {
        self.folder().join(CHECK_FILE)
    }

    fn write(&self, quantized: &Quantized) -> io::Result<()> {
        let Destination { model_folder, files, .. } = &self.destination;
        let described = files.iter().map(|(place, bytes)| (place.clone(), bytes));
        for (place, bytes) in described.chain([(model_folder.join(MODEL_FILE), &quantized.onnx)]) {
            let path = self.folder().join(place);
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            fs::write(path, bytes)?;
        }
        npy::write_npz(BufWriter::new(File::create(self.check())?), &quantized.check)
    }

    /// Returns where the model and its check now are.
    pub fn publish(self) -> Outcome<[PathBuf; 2]> {
        self.move_into_place().map_err(|error| self.destination.unwritable(&error))?;
        Ok([self.destination.path.clone(), self.destination.check()])
    }

    fn move_into_place(&self) -> io::Result<()> {
        let Destination { path, is_file, is_filled, .. } = &self.destination;
        if *is_filled {
            let entries = fs::read_dir(self.folder())?.collect::<io::Result<Vec<_>>>()?;
            return entries
                .iter()
                .try_for_each(|entry| move_to_new(&entry.path(), &path.join(entry.file_name())));
        }
        if *is_file {
            move_to_new(&self.check(), &self.destination.check())?;
        }
        move_to_new(&self.served(), path)
    }
}

/// Takes the name first, because a rename would replace what has appeared there since the work began.
fn move_to_new(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        fs::create_dir(to)?;
    } else {
        File::create_new(to)?;
    }
    fs::rename(from, to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_appeared_meanwhile_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = ["ours", "theirs"].map(|name| folder.path().join(name));
        fs::write(&ours, "ours").unwrap();
        fs::write(&theirs, "theirs").unwrap();
        assert_eq!(move_to_new(&ours, &theirs).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");
    }
}
