//! Reads samples one at a time: from a folder of pictures, a file of texts, or an .npz file.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use super::{QuantizeError, Result};
use crate::model::check::narrowed;
use crate::model::npy::Rows;
use crate::model::{Model, names};
use crate::picture::folder::{is_picture, visible_entries};
use crate::tensor::{Tensor, TensorSpec};

/// Is given each sample's name for messages, and its tensors in the order of the model's inputs.
type Visit<'a> = &'a mut dyn FnMut(String, Vec<Tensor>) -> Result<()>;

pub(super) fn read(path: &Path, model: &Model, visit: Visit) -> Result<()> {
    let is_folder = fs::metadata(path).map_err(QuantizeError::reading(path))?.is_dir();
    let is_npz = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npz"));
    let inputs = &model.interface().inputs;
    let unfit = |why: &str| Err(QuantizeError::Unfit(why.to_owned()));
    match model.task_name().map(|task| task.takes_text()) {
        Some(false) if is_folder => pictures(path, visit),
        Some(false) => unfit("its task takes a folder of pictures"),
        Some(true) if is_folder => unfit("its task takes a file with a text on each line"),
        _ if is_npz => arrays(path, inputs, visit),
        Some(true) => texts(path, inputs.iter().any(|input| input.name == names::QUERY), visit),
        None => unfit("pictures and texts need --task; without it, give an .npz file of in/NAME arrays"),
    }
}

fn one_string(bytes: Vec<u8>) -> Tensor {
    Tensor::new(vec![1], vec![bytes]).expect("one element fits the shape")
}

/// Links to folders are not followed, since they may form a loop.
fn pictures(folder: &Path, visit: Visit) -> Result<()> {
    for path in visible_entries(folder).map_err(QuantizeError::reading(folder))? {
        let path = path.map_err(QuantizeError::reading(folder))?;
        if is_picture(&path) {
            let bytes = fs::read(&path).map_err(QuantizeError::reading(&path))?;
            visit(path.display().to_string(), vec![one_string(bytes)])?;
        } else if path.is_dir() && !path.is_symlink() {
            pictures(&path, visit)?;
        }
    }
    Ok(())
}

fn texts(path: &Path, has_queries: bool, visit: Visit) -> Result<()> {
    let file = File::open(path).map_err(QuantizeError::reading(path))?;
    for (index, line) in BufReader::new(file).lines().enumerate() {
        let name = format!("line {} of {}", index + 1, path.display());
        let line = line.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => QuantizeError::Unfit(format!("{name} is not UTF-8 text")),
            _ => QuantizeError::reading(path)(error),
        })?;
        // Editors on Windows begin a file with a byte order mark.
        let line = line.trim_start_matches('\u{feff}');
        let fields = match line.split_once('\t') {
            _ if line.trim().is_empty() => continue,
            _ if !has_queries => vec![line],
            Some((query, text)) => vec![query, text],
            None => return Err(QuantizeError::Unfit(format!("{name} must be a query, a tab and a text"))),
        };
        visit(name, fields.into_iter().map(|field| one_string(field.into())).collect())?;
    }
    Ok(())
}

fn arrays(path: &Path, inputs: &[TensorSpec], visit: Visit) -> Result<()> {
    let unreadable = QuantizeError::reading(path);
    // The arrays are read side by side, so each needs its own position in the file.
    let open = |_| {
        let not_npz =
            |error| io::Error::other(format!("it is not an .npz file, as numpy.savez writes: {error}"));
        zip::ZipArchive::new(BufReader::new(File::open(path)?)).map_err(not_npz)
    };
    let mut archives = inputs.iter().map(open).collect::<io::Result<Vec<_>>>().map_err(&unreadable)?;
    let mut arrays = Vec::new();
    for (archive, input) in archives.iter_mut().zip(inputs) {
        let entry = archive.by_name(&format!("in/{}.npy", input.name)).map_err(|error| match error {
            zip::result::ZipError::FileNotFound => {
                QuantizeError::Unfit(format!("{} lacks the array in/{}", path.display(), input.name))
            }
            other => unreadable(other.into()),
        })?;
        arrays.push(Array::new(Rows::new(entry).map_err(&unreadable)?, input));
    }
    if let Some(other) = arrays.iter().find(|array| array.samples() != arrays[0].samples()) {
        let [first, other] = [&arrays[0], other].map(|array| (&array.input.name, array.samples()));
        let why = format!("in/{} holds {} samples, and in/{} holds {}", first.0, first.1, other.0, other.1);
        return Err(QuantizeError::Unfit(why));
    }
    for index in 0..arrays.first().map_or(0, Array::samples) {
        let sample =
            arrays.iter_mut().map(Array::next_sample).collect::<io::Result<_>>().map_err(&unreadable)?;
        visit(format!("sample {} of {}", index + 1, path.display()), sample)?;
    }
    Ok(())
}

/// All the samples of one input.
struct Array<'a, R> {
    rows: Rows<R>,
    input: &'a TensorSpec,
    /// The array has one axis more than the input, so each of its rows is a whole input.
    is_stacked: bool,
    rows_per_sample: usize,
}

impl<'a, R: io::Read> Array<'a, R> {
    fn new(rows: Rows<R>, input: &'a TensorSpec) -> Self {
        let is_stacked = input.shape.as_ref().is_some_and(|shape| shape.len() + 1 == rows.shape().len());
        let fixed_batch = input.shape.as_ref().and_then(|shape| *shape.first()?).filter(|_| !is_stacked);
        Self { rows, input, is_stacked, rows_per_sample: fixed_batch.unwrap_or(1).max(1) }
    }

    fn samples(&self) -> usize {
        let shape = self.rows.shape();
        if shape.contains(&0) { 0 } else { shape.first().map_or(0, |rows| rows / self.rows_per_sample) }
    }

    fn next_sample(&mut self) -> io::Result<Tensor> {
        let rows = self.rows.read(self.rows_per_sample)?.ok_or(io::ErrorKind::UnexpectedEof)?;
        let (shape, data) = narrowed(rows, self.input.datatype).into_parts();
        Tensor::new(shape[usize::from(self.is_stacked)..].to_vec(), data).map_err(io::Error::other)
    }
}
