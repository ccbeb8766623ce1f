//! Recognises a model by its content, and lists the files that it is made of.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use self::WrongFile::{NeedsExport, NotAModel};
use super::{ConvertError, transformers};
use crate::onnx::external_files;

pub const SAVED_MODEL: &str = "saved_model.pb";
const FORMATS: &str = "modelet serves ONNX and TFLite files, SavedModel folders, frozen TensorFlow graphs, \
                       and folders with config.json and safetensors";
const FETCH_AGAIN: &str = "copy or download the model again";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Onnx,
    Tflite,
    SavedModel,
    FrozenGraph,
    /// A folder with config.json and safetensors.
    Transformers,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Onnx => "ONNX",
            Self::Tflite => "TFLite",
            Self::SavedModel => "SavedModel",
            Self::FrozenGraph => "frozen graph",
            Self::Transformers => "transformers",
        })
    }
}

/// A file that cannot be served: what it is, and what the user should do.
enum WrongFile {
    NotAModel(&'static str, &'static str),
    NeedsExport(&'static str, &'static str),
}

impl WrongFile {
    fn at(self, path: &Path) -> ConvertError {
        let path = path.to_owned();
        match self {
            NotAModel(what, advice) => ConvertError::NotAModel { path, what, advice },
            NeedsExport(what, advice) => ConvertError::NeedsExport { path, what, advice },
        }
    }
}

/// Says which format `path` holds, reading only headers.
pub fn recognise(path: &Path) -> Result<Format, ConvertError> {
    let metadata = fs::metadata(path).map_err(ConvertError::io(path))?;
    if metadata.is_dir() {
        return match saved_model_folder(path) {
            Ok(_) => Ok(Format::SavedModel),
            Err(_) if transformers::is_in(path) => Ok(Format::Transformers),
            Err(error) => Err(error),
        };
    }
    if !metadata.is_file() {
        return Err(NotAModel("a device or a pipe", "save the model as a file first").at(path));
    }
    let found = File::open(path).and_then(|file| identify(BufReader::new(file), metadata.len()));
    found.map_err(ConvertError::io(path))?.map_err(|wrong| wrong.at(path))
}

/// The folder that holds saved_model.pb: `path`, its highest numbered version, or the file's own.
pub fn saved_model_folder(path: &Path) -> Result<PathBuf, ConvertError> {
    let holds_model = |folder: &Path| folder.join(SAVED_MODEL).is_file();
    if holds_model(path) {
        return Ok(path.to_owned());
    }
    if path.is_file() {
        let stray =
            NotAModel("part of a SavedModel", "give the folder that holds saved_model.pb and variables/");
        let folder = path.parent().filter(|_| path.ends_with(SAVED_MODEL));
        return folder.map(Path::to_owned).ok_or_else(|| stray.at(path));
    }
    let number = |folder: &Path| folder.file_name()?.to_str()?.parse::<u64>().ok();
    let versions =
        entries(path)?.into_iter().filter(|folder| number(folder).is_some() && holds_model(folder));
    versions.max_by_key(|folder| number(folder)).ok_or_else(|| {
        let wrong = if path.join("saved_model.pbtxt").is_file() {
            NotAModel("a SavedModel in text form", "save it again without as_text")
        } else {
            NotAModel(
                "a folder with no saved_model.pb, and no config.json with safetensors",
                "name the model's file or folder in it",
            )
        };
        wrong.at(path)
    })
}

/// Every file that loading the model reads, in a fixed order. Each is `path` or lies beside or under it.
pub fn model_files(path: &Path) -> Result<Vec<PathBuf>, ConvertError> {
    let mut files = vec![path.to_owned()];
    match recognise(path)? {
        Format::Onnx => files.extend(external_files(path)?.into_iter().map(|file| path.with_file_name(file))),
        Format::Tflite | Format::FrozenGraph => {}
        Format::Transformers => files = transformers::files(path)?,
        Format::SavedModel => {
            let folder = saved_model_folder(path)?;
            files = vec![folder.join(SAVED_MODEL)];
            // Such as .DS_Store, which would change the model's digest.
            let is_hidden =
                |file: &Path| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            for part in ["variables", "assets"].map(|part| folder.join(part)) {
                if part.is_dir() {
                    files.extend(
                        entries(&part)?.into_iter().filter(|file| file.is_file() && !is_hidden(file)),
                    );
                }
            }
        }
    }
    Ok(files)
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>, ConvertError> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = listed.map_err(ConvertError::io(folder))?;
    paths.sort();
    Ok(paths)
}

fn identify(mut file: impl Read + Seek, size: u64) -> io::Result<Result<Format, WrongFile>> {
    let mut head = Vec::new();
    file.by_ref().take(512).read_to_end(&mut head)?;
    if head.get(4..8) == Some(b"TFL3") {
        return Ok(Ok(Format::Tflite));
    }
    file.rewind()?;
    let (fields, whole) = outer_fields(&mut file, size)?;
    // A tag is a field's number times eight, plus 2 if it holds a message or 0 if a number.
    let format = match fields.as_slice() {
        [0x08 | 0x12 | 0x3a | 0x42, ..] if fields.contains(&0x3a) => Some(Format::Onnx),
        [0x08, 0x12] | [0x12] if whole => Some(Format::SavedModel),
        [0x0a, ..] if starts_with_node(&head) => Some(Format::FrozenGraph),
        _ => None,
    };
    Ok(match format {
        Some(format) if whole => Ok(format),
        Some(Format::Onnx) => Err(NotAModel("a truncated or damaged ONNX model", FETCH_AGAIN)),
        Some(_) => Err(NotAModel("a truncated or damaged TensorFlow graph", FETCH_AGAIN)),
        None => Err(wrong_file(&head)),
    })
}

/// A GraphDef starts with the same byte as a newline. Unlike text, it goes on with the name of its first
/// node.
fn starts_with_node(head: &[u8]) -> bool {
    let mut rest = head.get(1..).unwrap_or_default();
    varint(&mut rest).is_some()
        && rest.first() == Some(&0x0a)
        && std::str::from_utf8(head).ok().is_none_or(|text| text.contains('\x12'))
}

/// The distinct tags at the top of a protobuf message, in order, and whether it ends where the file does.
fn outer_fields(file: &mut (impl Read + Seek), size: u64) -> io::Result<(Vec<u64>, bool)> {
    let (mut tags, mut position) = (Vec::new(), 0);
    while position < size {
        let Some(tag) = varint(file).filter(|tag| (8..256).contains(tag) && matches!(tag & 7, 0 | 2)) else {
            return Ok((tags, false));
        };
        if !tags.contains(&tag) {
            tags.push(tag);
        }
        let Some(number) = varint(file).filter(|&length| tag & 7 == 0 || length <= size) else {
            return Ok((tags, false));
        };
        if tag & 7 == 2 {
            file.seek_relative(number as i64)?;
        }
        position = file.stream_position()?;
    }
    Ok((tags, position == size))
}

fn varint(bytes: &mut impl Read) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let mut byte = [0];
        bytes.read_exact(&mut byte).ok()?;
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Some(value);
        }
    }
    None
}

fn wrong_file(head: &[u8]) -> WrongFile {
    const FROM_PYTORCH: &str = "export it with torch.onnx.export and serve the .onnx file";
    const FROM_KERAS: &str = "load it in Keras, call model.export(FOLDER) and serve that folder";
    const UNPACK: &str = "unpack it and give the model inside";
    let holds = |part: &[u8]| head.windows(part.len()).any(|window| window == part);
    let text = String::from_utf8_lossy(head).to_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    match head {
        [] => NotAModel("empty", FETCH_AGAIN),
        [b'P', b'K', 3, 4, ..] if holds(b".pkl") || holds(b"/data/") || holds(b"/version") => {
            NeedsExport("a PyTorch file", FROM_PYTORCH)
        }
        [b'P', b'K', 3, 4, ..] if holds(b"metadata.json") || holds(b"config.json") => {
            NeedsExport("a Keras file", FROM_KERAS)
        }
        [b'P', b'K', 3, 4, ..] | [0, 0, b'P', b'K', ..] => NotAModel("a zip archive", UNPACK),
        [0x1f, 0x8b, ..] => NotAModel("a gzip archive", UNPACK),
        _ if head.get(257..262) == Some(b"ustar") => NotAModel("a tar archive", UNPACK),
        [0x89, b'H', b'D', b'F', ..] => NeedsExport("a Keras HDF5 file", FROM_KERAS),
        [0x80, 2, 0x8a, 0x0a, ..] => NeedsExport("a PyTorch file", FROM_PYTORCH),
        [0x80, 2..=5, ..] if head.get(8) != Some(&b'{') => {
            NeedsExport("a Python pickle", "export it to ONNX, with torch.onnx.export or skl2onnx")
        }
        [b'G', b'G', b'U', b'F', ..] => {
            NeedsExport("a GGUF file", "serve it with llama.cpp, or export the original model to ONNX")
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => NeedsExport(
            "a safetensors file, which holds weights but no graph",
            "give the folder that also holds its config.json, or export the model to ONNX",
        ),
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
            NotAModel("an ONNX Runtime .ort file", "serve the .onnx file that it was made from")
        }
        _ if text.starts_with("version https://git-lfs") => {
            NotAModel("a Git LFS pointer", "run `git lfs pull`, or use the address of the file's content")
        }
        _ if text.starts_with("<?xml") => {
            NotAModel("an XML document, perhaps an error reply", "check the address")
        }
        _ if text.starts_with('<') => {
            NotAModel("an HTML page, perhaps an error or a login", "use the address of the file itself")
        }
        _ if text.starts_with('{') => NotAModel("a JSON document", FORMATS),
        _ if text.starts_with("node {") => {
            NotAModel("a TensorFlow graph in text form", "write it with as_text=False")
        }
        [0x08, _, 0x12, ..] => NotAModel("a truncated or damaged model", FETCH_AGAIN),
        _ => NotAModel("not a model in a known format", FORMATS),
    }
}
