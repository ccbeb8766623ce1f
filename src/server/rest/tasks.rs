//! What the tasks' three APIs share: reading texts, and finding their way in a task's outputs.

use super::v2::read_value;
use crate::contract::TaskName;
use crate::server::error::{ApiError, Result, invalid, quote};
use crate::server::inference::inputs::Inputs;
use crate::server::inference::request::{Output, Parameters, Request, Value};
use crate::server::inference::{Runner, options};
use crate::server::wire::element::{Dialect, Element};
use crate::server::wire::json::{Reader, write_array};
use crate::server::wire::nested::Room;
use crate::task::names;
use crate::tensor::{Data, TensorSpec};

pub fn task_of(runner: &Runner) -> Result<TaskName> {
    runner.task().ok_or_else(|| {
        let name = &runner.name;
        invalid!(
            "model {} has no `task`, so it takes only tensors, at /v2/models/{name}/infer; to send it text or \
             pictures, serve it with a `task`, such as text-embedding or image-classification",
            quote(name)
        )
    })
}

pub fn require(runner: &Runner, wanted: TaskName) -> Result<()> {
    let (task, name) = (task_of(runner)?, &runner.name);
    if task == wanted {
        return Ok(());
    }
    Err(invalid!(
        "this route is for the task {wanted}, but model {} has the task {task}; use /models/{name}",
        quote(name)
    ))
}

/// What a request gave as one string, or as a list. Its answer takes the same form.
pub struct Strings {
    pub all: Vec<Vec<u8>>,
    pub is_list: bool,
}

impl Strings {
    pub fn read(reader: &mut Reader, mut item: impl FnMut(&mut Reader) -> Result<Vec<u8>>) -> Result<Self> {
        if reader.peek() != Some(b'[') {
            return Ok(Self { all: vec![item(reader)?], is_list: false });
        }
        let mut all = Vec::new();
        reader.array(|reader| item(reader).map(|string| all.push(string)))?;
        Ok(Self { all, is_list: true })
    }
}

pub fn read_text(reader: &mut Reader, room: &mut Room) -> Result<Vec<u8>> {
    counted(reader.string()?.into_owned().into_bytes(), room)
}

pub fn counted(string: Vec<u8>, room: &mut Room) -> Result<Vec<u8>> {
    room.take(string.held_bytes()).map(|()| string)
}

/// Reads the value of a key that may be a parameter.
pub fn read_parameter(reader: &mut Reader, key: &str, parameters: &mut Parameters) -> Result<()> {
    set_parameter(parameters, key, &read_value(reader)?)
}

/// These APIs have only the task's parameters. Open Inference's own, such as `timeout`, are not theirs.
pub fn set_parameter(parameters: &mut Parameters, key: &str, value: &Value) -> Result<()> {
    options::set(parameters.task.get_or_insert_default(), key, value)
}

pub fn request(inputs: Inputs, parameters: Parameters) -> Result<Request> {
    Ok(Request { inputs: inputs.finish()?, outputs: Vec::new(), parameters })
}

pub fn required<T>(value: Option<T>, key: &str) -> Result<T> {
    value.ok_or_else(|| invalid!("the request needs the key `{key}`"))
}

/// A task's outputs, by name.
#[derive(Clone, Copy)]
pub struct Answer<'a> {
    pub specs: &'a [TensorSpec],
    pub outputs: &'a [Output],
}

impl<'a> Answer<'a> {
    pub fn new(runner: &'a Runner, outputs: &'a [Output]) -> Self {
        Self { specs: &runner.interface().outputs, outputs }
    }

    fn find(self, name: &str) -> Option<&'a Output> {
        self.outputs.iter().find(|output| self.specs[output.index].name == name)
    }

    /// Each row of an output of floats.
    pub fn rows(self, name: &str) -> Result<std::slice::Chunks<'a, f32>> {
        match self.find(name).map(|output| (output.tensor.data(), output.tensor.shape())) {
            Some((Data::F32(all), [_, row @ ..])) => Ok(all.chunks(row.iter().product::<usize>().max(1))),
            _ => Err(lacks(name)),
        }
    }

    /// The ranking's score of each text.
    pub fn scores(self) -> Result<Vec<f32>> {
        Ok(self.rows(names::SCORE)?.map(|row| row[0]).collect())
    }

    pub fn strings(self, name: &str) -> Result<&'a [Vec<u8>]> {
        match self.find(name).map(|output| output.tensor.data()) {
            Some(Data::Bytes(all)) => Ok(all),
            _ => Err(lacks(name)),
        }
    }

    pub fn labels(self) -> &'a [String] {
        self.find(names::SCORES).map_or(&[], |output| &self.specs[output.index].column_labels)
    }

    /// How many tokens the model read.
    pub fn tokens(self) -> Result<i64> {
        match self.find(names::TOKEN_COUNT).map(|output| output.tensor.data()) {
            Some(Data::I32(counts)) => Ok(counts.iter().copied().map(i64::from).sum()),
            _ => Err(lacks(names::TOKEN_COUNT)),
        }
    }
}

fn lacks(name: &str) -> ApiError {
    ApiError::Engine(format!("its task gave no output {}", quote(name)))
}

/// The positions of the `most` highest scores, the highest first. NaN is the lowest.
pub fn best_first(scores: &[f32], most: Option<usize>) -> Vec<usize> {
    let rank = |index: usize| if scores[index].is_nan() { f32::NEG_INFINITY } else { scores[index] };
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| rank(b).total_cmp(&rank(a)));
    order.truncate(most.unwrap_or(usize::MAX));
    order
}

pub fn write_float(out: &mut Vec<u8>, value: f32) -> Result<()> {
    value.write_json(out, Dialect::OpenInference)
}

pub fn write_floats(out: &mut Vec<u8>, values: &[f32]) -> Result<()> {
    write_array(out, values, |out, &value| write_float(out, value))
}
