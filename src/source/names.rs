//! Names of files inside a source, and which of them is the model.
//!
//! A name is relative, separated by `/`, and free of `.` and `..`. The empty name is the source's
//! top folder. Whatever a source or a user calls a file passes through [`contained`] first.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::error::{Result, SourceError};
use crate::convert::transformers::{self, CONFIG};
use crate::task::files::{MODULES, Medium, is_named_as_first_module};

/// The most files that a source may hold.
const MAX_FILES: usize = 100_000;
const MAX_DEPTH: usize = 64;
pub const SAVED_MODEL: &str = "saved_model.pb";
/// With config.json beside it, either makes its folder a model.
pub const WEIGHTS: [&str; 2] = [transformers::WEIGHTS, transformers::INDEX];
/// The names that exports give to the ONNX file at full precision.
const USUAL_ONNX: [&str; 2] = ["model.onnx", "onnx/model.onnx"];
/// The folder above the one that an address points into. No source or user can write this name.
pub const ABOVE: &str = "..";

/// `text` as a name, unless it could lead out of a folder.
pub fn contained(text: &str) -> Result<String> {
    // Archives made on Windows may separate with backslashes.
    let parts: Vec<_> = text.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    let problem = if text.starts_with(['/', '\\']) || parts.contains(&"..") {
        "leads outside its folder"
    } else if text.contains(char::is_control) {
        "holds a control character"
    } else if text.len() > 1024 || parts.len() > MAX_DEPTH || parts.iter().any(|part| part.len() > 255) {
        "is too long"
    } else {
        return Ok(parts.join("/"));
    };
    let shown: String = text.chars().take(200).collect();
    Err(SourceError::invalid(format!("the path {shown:?} {problem}")))
}

pub fn relative(folder: &Path, file: &Path) -> Result<String> {
    let name = file.strip_prefix(folder).ok().and_then(Path::to_str);
    name.map(|name| name.trim_start_matches("./").to_owned()).ok_or_else(|| {
        SourceError::invalid(format!("{} is not a UTF-8 name inside {}", file.display(), folder.display()))
    })
}

pub fn join(folder: &Path, name: &str) -> PathBuf {
    if name.is_empty() { folder.to_owned() } else { folder.join(name) }
}

pub fn child(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

/// The whole name of a file that is named from `folder`, and may lie in [`ABOVE`].
pub fn resolve(folder: &str, name: &str) -> String {
    match inside(ABOVE, name) {
        Some(rest) => child(split(folder).0, rest),
        None => child(folder, name),
    }
}

/// A name's folder and its last part.
pub fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}

/// The rest of `name`, if it lies inside `folder`.
pub fn inside<'a>(folder: &str, name: &'a str) -> Option<&'a str> {
    if folder.is_empty() { Some(name) } else { name.strip_prefix(folder)?.strip_prefix('/') }
}

/// The files under `root`. Links to files count; links to folders are not followed.
pub fn walk(root: &Path) -> io::Result<BTreeSet<String>> {
    let mut files = BTreeSet::new();
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        for entry in root.join(&folder).read_dir()? {
            let entry = entry?;
            let name = child(&folder, &entry.file_name().to_string_lossy());
            if entry.file_type()?.is_dir() {
                folders.push(name);
            } else if entry.path().is_file() {
                files.insert(name);
            }
            within_count(files.len()).map_err(io::Error::other)?;
        }
    }
    Ok(files)
}

pub fn has_extension(name: &str, extensions: &[&str]) -> bool {
    name.rsplit_once('.').is_some_and(|(_, own)| extensions.iter().any(|e| own.eq_ignore_ascii_case(e)))
}

/// What macOS, Git and Kubernetes volumes leave beside people's files, and ONNX's sample tensors.
fn is_clutter(name: &str) -> bool {
    name.split('/')
        .any(|part| part.starts_with('.') || part == "__MACOSX" || part.starts_with("test_data_set_"))
}

/// The files and folders inside `folder` whose names say that they are models.
pub fn models<'a>(files: &'a BTreeSet<String>, folder: &str) -> Vec<&'a str> {
    let is_asset = |name| match split(split(name).0) {
        (model, "assets") => files.contains(&child(model, SAVED_MODEL)),
        _ => false,
    };
    let is_model = |name: &'a String| match split(name) {
        _ if inside(folder, name).is_none_or(is_clutter) || is_asset(name) => None,
        (parent, SAVED_MODEL) => Some(parent),
        (parent, _) if has_extension(name, &["pb"]) => {
            (!files.contains(&child(parent, SAVED_MODEL))).then_some(name.as_str())
        }
        _ => has_extension(name, &["onnx", "tflite", "lite", "graphdef"]).then_some(name.as_str()),
    };
    files.iter().filter_map(is_model).collect()
}

/// Whether `folder` is a model as transformers saves it.
pub fn holds_weights(files: &BTreeSet<String>, folder: &str) -> bool {
    files.contains(&child(folder, CONFIG)) && WEIGHTS.iter().any(|name| files.contains(&child(folder, name)))
}

/// The models inside `folder` that transformers saved. Those within another model are its modules.
fn weight_folders<'a>(files: &'a BTreeSet<String>, folder: &str) -> Vec<&'a str> {
    let configs = files.iter().filter(|name| inside(folder, name).is_some_and(|rest| !is_clutter(rest)));
    let is_module = |own: &str| {
        let is_within_model = [CONFIG, MODULES].iter().any(|name| files.contains(&child(split(own).0, name)));
        own != folder && is_within_model && !is_transformer(files, own)
    };
    let folders = configs.map(|name| split(name)).filter(|&(_, file)| file == CONFIG).map(|(own, _)| own);
    folders.filter(|own| holds_weights(files, own) && !is_module(own)).collect()
}

/// Early releases of sentence-transformers kept the model's weights in the folder of its first module.
fn is_transformer(files: &BTreeSet<String>, folder: &str) -> bool {
    let (above, name) = split(folder);
    is_named_as_first_module(name) && files.contains(&child(above, MODULES)) && !holds_weights(files, above)
}

/// The deepest folder that holds all of `files`. An archive often wraps a repository in one.
fn common_folder<'a>(files: &[&'a str]) -> &'a str {
    let mut folder = files.first().map_or("", |first| split(first).0);
    while files.iter().any(|file| inside(folder, file).is_none()) {
        folder = split(folder).0;
    }
    folder
}

/// Repositories publish one model in many forms. A task takes the usual one, told by names alone, so that
/// every release makes the same choice.
fn usual_form(files: &BTreeSet<String>, top: &str, medium: Medium) -> Option<String> {
    let onnx = USUAL_ONNX.iter().map(|name| child(top, name)).find(|name| files.contains(name));
    if onnx.is_some() || medium != Medium::Text {
        return onnx;
    }
    if holds_weights(files, top) {
        return Some(top.to_owned());
    }
    let mut folders = weight_folders(files, top).into_iter();
    folders.find(|own| split(own).0 == top && is_transformer(files, own)).map(String::from)
}

/// The model that `path` names among `files`, or the only one. `medium` is what its task takes.
pub fn choose(files: &BTreeSet<String>, path: Option<&str>, medium: Option<Medium>) -> Result<String> {
    let folder = path.unwrap_or_default();
    if files.contains(folder) {
        let (parent, file) = split(folder);
        let names_folder = file == SAVED_MODEL || (WEIGHTS.contains(&file) && holds_weights(files, parent));
        return Ok(if names_folder { parent } else { folder }.to_owned());
    }
    if path.is_some() && files.contains(&child(folder, SAVED_MODEL)) {
        return Ok(folder.to_owned());
    }
    let mut found = models(files, folder);
    if found.is_empty() {
        found = weight_folders(files, folder);
    }
    let present: Vec<_> = files
        .iter()
        .map(String::as_str)
        .filter(|name| inside(folder, name).is_some_and(|rest| !is_clutter(rest)))
        .collect();
    if let Some(medium) = medium.filter(|_| !present.is_empty())
        && let Some(usual) = usual_form(files, common_folder(&present), medium)
    {
        return Ok(usual);
    }
    match (found.as_slice(), present.as_slice()) {
        // A lone file is judged by its content, whatever its name.
        ([only], _) | ([], [only]) => Ok((*only).to_owned()),
        ([], []) if folder.is_empty() => Err(SourceError::not_found("it holds no files")),
        ([], []) => Err(missing(files, folder)),
        ([], _) => Err(SourceError::invalid(format!(
            "it holds no ONNX, TFLite or TensorFlow model, only {}; export the model to one of these \
             formats (for a transformers model, with `optimum-cli export onnx --model MODEL FOLDER`), save it \
             as safetensors with its config.json, or name its file with `path`",
            list(&present)
        ))),
        (several, _) => latest_version(several).map(String::from).ok_or_else(|| {
            SourceError::config(format!(
                "it holds {} models: {}; choose one with `path` (--path on the command line)",
                several.len(),
                list(several)
            ))
        }),
    }
}

/// TensorFlow Serving's layout: numbered SavedModel folders side by side are versions of one model.
fn latest_version<'a>(models: &[&'a str]) -> Option<&'a str> {
    let parent = split(models.first()?).0;
    let numbered = |&model: &&'a str| Some((inside(parent, model)?.parse::<u64>().ok()?, model));
    Some(models.iter().map(numbered).collect::<Option<Vec<_>>>()?.into_iter().max()?.1)
}

pub fn missing(files: &BTreeSet<String>, name: &str) -> SourceError {
    let mut likely: Vec<_> = files.iter().map(String::as_str).filter(|name| !is_clutter(name)).collect();
    likely.sort_by_key(|name| !has_extension(name, &["onnx", "tflite", "pb", "npz"]));
    SourceError::not_found(format!("it has no {name:?}; it holds {}", list(&likely)))
}

pub fn no_archive(path: &str) -> SourceError {
    SourceError::config(format!(
        "it is one file and no archive, so there is no {path:?} in it; leave `path` out"
    ))
}

pub fn within_count(files: usize) -> Result<()> {
    if files <= MAX_FILES {
        Ok(())
    } else {
        Err(SourceError::invalid(format!("it holds more than {MAX_FILES} files")))
    }
}

pub fn list(names: &[&str]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<_> =
        names.iter().take(SHOWN).map(|&name| if name.is_empty() { "." } else { name }).collect();
    match names.len() {
        0 => "nothing".to_owned(),
        1..=SHOWN => shown.join(", "),
        count => format!("{} and {} more", shown.join(", "), count - SHOWN),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(files: &str, path: Option<&str>) -> std::result::Result<String, String> {
        choose(&files.split_whitespace().map(String::from).collect(), path, None)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_only_model_is_found_among_what_lies_beside_it() {
        for (files, path, model) in [
            ("README.md 1/Model.ONNX 1/model.data", None, "1/Model.ONNX"),
            ("m.onnx ._m.onnx __MACOSX/m.onnx test_data_set_0/input_0.pb", None, "m.onnx"),
            ("saved_model.pb fingerprint.pb variables/variables.index", None, ""),
            ("a/saved_model.pb a/assets/m.tflite", None, "a"),
            ("a/saved_model.pb b.tflite", Some("a/saved_model.pb"), "a"),
            ("saved_model.pb m.tflite", Some(""), ""),
            ("a/m.onnx ab/m.onnx", Some("a"), "a/m.onnx"),
            ("m/9/saved_model.pb m/10/saved_model.pb", None, "m/10"),
            ("weights", None, "weights"),
        ] {
            assert_eq!(chosen(files, path).as_deref(), Ok(model), "{files}");
        }
    }

    #[test]
    fn a_task_takes_the_usual_form_of_a_model() {
        let weights = "config.json model.safetensors 2_Dense/config.json 2_Dense/model.safetensors";
        for (others, path, medium, model) in [
            ("onnx/model.onnx onnx/model_O4.onnx", None, Some(Medium::Text), "onnx/model.onnx"),
            ("onnx/model.onnx", Some("model.safetensors"), Some(Medium::Text), ""),
            ("onnx/model.onnx onnx/model_O4.onnx", Some("onnx"), Some(Medium::Image), "onnx/model.onnx"),
            ("64.tflite", None, Some(Medium::Text), ""),
            ("64.tflite", None, Some(Medium::Image), "64.tflite"),
            ("64.tflite", None, None, "64.tflite"),
            ("pytorch_model.bin", None, None, ""),
        ] {
            let files = format!("{weights} {others}").split_whitespace().map(String::from).collect();
            assert_eq!(choose(&files, path, medium).unwrap(), model, "{others} for {medium:?}");
        }
    }

    #[test]
    fn a_refusal_lists_what_is_there() {
        assert!(chosen("a.onnx b/saved_model.pb", None).unwrap_err().contains("2 models: a.onnx, b; choose"));
        assert!(chosen("a.onnx", Some("b.onnx")).unwrap_err().contains("it holds a.onnx"));
        assert!(chosen("config.json m.gguf", None).unwrap_err().contains("only config.json, m.gguf"));
    }

    #[test]
    fn names_cannot_leave_their_folder() {
        assert_eq!(contained("./a//b\\c/").unwrap(), "a/b/c");
        for hostile in ["/etc/passwd", "../a", "a/../../b", "a\\..\\..\\b", "a\nb", &"a/".repeat(100)] {
            assert!(contained(hostile).is_err(), "{hostile}");
        }
    }
}
