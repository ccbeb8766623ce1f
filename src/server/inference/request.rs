//! A request and its answer, as every protocol hands them over.

use std::borrow::Cow;
use std::time::Duration;

use super::inputs::names;
use super::options;
use crate::memory::Reservation;
use crate::model::TaskOptions;
use crate::server::error::{ApiError, Result, invalid, quote};
use crate::tensor::{Tensor, TensorSpec};

const MAX_SEQUENCE_ID_BYTES: usize = 256;

#[derive(Debug, Default)]
pub struct Request {
    /// In the model's order.
    pub inputs: Vec<Tensor>,
    /// Empty when the caller wants them all.
    pub outputs: Vec<WantedOutput>,
    pub parameters: Parameters,
}

#[derive(Debug)]
pub struct WantedOutput {
    pub index: usize,
    pub parameters: Parameters,
}

pub struct Output {
    /// Its place among the model's outputs.
    pub index: usize,
    pub tensor: Tensor,
    pub binary: bool,
    /// The first output holds the memory for encoding them all.
    pub _for_encoding: Reservation,
}

impl Request {
    pub fn want(&mut self, specs: &[TensorSpec], name: &str, parameters: Parameters) -> Result<()> {
        let index = specs.iter().position(|spec| spec.name == name).ok_or_else(|| {
            invalid!("the model has no output {}; its outputs are {}", quote(name), names(specs))
        })?;
        if self.outputs.iter().any(|wanted| wanted.index == index) {
            return Err(invalid!("output {} is asked for twice", quote(name)));
        }
        self.outputs.push(WantedOutput { index, parameters });
        Ok(())
    }
}

/// The parameters that mean something here, of a request, an input or an output.
#[derive(Debug, Default)]
pub struct Parameters {
    pub sequence_id: Option<SequenceId>,
    pub sequence_start: bool,
    pub sequence_end: bool,
    /// How long the request may wait and run.
    pub timeout: Option<Duration>,
    pub binary_output: Option<bool>,
    pub binary_size: Option<usize>,
    /// Answer with this many of the highest classes.
    pub classes: Option<usize>,
    /// Present for a request whose model has a task. For any other, a task's parameters are ignored.
    pub task: Option<Box<TaskOptions>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum SequenceId {
    Number(i128),
    Text(String),
}

pub enum Value<'a> {
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(Cow<'a, str>),
    /// An array or an object.
    Json(&'a str),
    Other,
}

impl Parameters {
    /// Takes one parameter, and ignores those that it does not know.
    pub fn set(&mut self, key: &str, value: Value) -> Result<()> {
        let flag = || match value {
            Value::Bool(flag) => Ok(flag),
            Value::Integer(number @ (0 | 1)) => Ok(number == 1),
            _ => Err(invalid!("the parameter {key} must be true or false")),
        };
        let count = || match value {
            Value::Integer(number @ 0..) => Ok(usize::try_from(number).unwrap_or(usize::MAX)),
            _ => Err(invalid!("the parameter {key} must be a whole number, 0 or more")),
        };
        match key {
            "sequence_id" => self.sequence_id = sequence_id(value)?,
            "sequence_start" => self.sequence_start = flag()?,
            "sequence_end" => self.sequence_end = flag()?,
            "timeout" => {
                self.timeout = Some(count()?).filter(|&n| n > 0).map(|n| Duration::from_micros(n as u64))
            }
            "binary_data" | "binary_data_output" => self.binary_output = Some(flag()?),
            "binary_data_size" => self.binary_size = Some(count()?),
            "classification" => self.classes = Some(count()?).filter(|&classes| classes > 0),
            "shared_memory_region" => {
                return Err(ApiError::Unsupported(
                    "shared memory is not supported; send the tensors in the request".to_owned(),
                ));
            }
            _ if let Some(task) = &mut self.task => options::set(task, key, &value)?,
            _ => {}
        }
        Ok(())
    }
}

/// Triton's clients write 0 or an empty string for "no sequence".
fn sequence_id(value: Value) -> Result<Option<SequenceId>> {
    match value {
        Value::Integer(number) => Ok((number != 0).then_some(SequenceId::Number(number))),
        Value::Text(text) if text.len() <= MAX_SEQUENCE_ID_BYTES => {
            Ok((!text.is_empty()).then(|| SequenceId::Text(text.into_owned())))
        }
        _ => Err(invalid!(
            "the parameter sequence_id must be an integer, or a string of at most {MAX_SEQUENCE_ID_BYTES} bytes"
        )),
    }
}
