//! Matches the tensors of a request with the inputs of a model.

use super::request::Parameters;
use crate::model::Model;
use crate::server::error::{Result, invalid, quote, quote_all};
use crate::server::wire::element::STRING_OVERHEAD;
use crate::server::wire::nested::Room;
use crate::server::wire::raw;
use crate::tensor::{Data, DataType, Tensor, TensorSpec, element_count};

pub const MAX_RANK: usize = 32;

/// Bounds the product of an empty tensor's other extents. It costs nothing to send, but a model may
/// allocate by them.
const MAX_EMPTY_SPAN: usize = 4096;

/// What MLServer's codecs call a lone input.
const UNNAMED_INPUT: &str = "input-1";

/// The end of a message for a caller who sends a file or a text where the model takes numbers.
pub const NEEDS_A_TASK: &str =
    "; a model takes pictures or text only if it is served with a `task`, such as image-classification";

pub struct Inputs<'a> {
    pub specs: &'a [TensorSpec],
    tensors: Vec<Option<Tensor>>,
    pub room: Room,
    has_task: bool,
}

/// An input whose name, type and shape suit the model, and whose elements are yet to be read.
pub struct Declared {
    index: usize,
    pub datatype: DataType,
    pub shape: Vec<usize>,
    pub count: usize,
}

impl<'a> Inputs<'a> {
    pub fn new(specs: &'a [TensorSpec], max_bytes: usize) -> Self {
        Self { specs, tensors: vec![None; specs.len()], room: Room::new(max_bytes), has_task: false }
    }

    pub fn of(model: &'a Model, max_bytes: usize) -> Self {
        Self { has_task: model.task().is_some(), ..Self::new(&model.interface().inputs, max_bytes) }
    }

    /// The parameters of a request that sets none.
    pub fn default_parameters(&self) -> Parameters {
        Parameters { task: self.has_task.then(Box::default), ..Parameters::default() }
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let named = self.specs.iter().position(|spec| spec.name == name);
        named.or((self.specs.len() == 1 && name == UNNAMED_INPUT).then_some(0)).ok_or_else(|| {
            invalid!("the model has no input {}; its inputs are {}", quote(name), names(self.specs))
        })
    }

    pub fn declare(&self, name: &str, datatype: &str, mut shape: Vec<usize>) -> Result<Declared> {
        let index = self.position(name)?;
        let spec = &self.specs[index];
        if self.tensors[index].is_some() {
            return Err(invalid!("input {} is given twice", quote(name)));
        }
        if !datatype.eq_ignore_ascii_case(spec.datatype.name()) {
            let (name, given) = (quote(name), quote(datatype));
            let advice =
                if datatype.eq_ignore_ascii_case(DataType::Bytes.name()) { NEEDS_A_TASK } else { "" };
            return Err(invalid!("input {name} must have datatype {}, not {given}{advice}", spec.datatype));
        }
        if shape.len() > MAX_RANK {
            return Err(invalid!("input {} has more than {MAX_RANK} dimensions", quote(name)));
        }
        if let Some(wanted) = &spec.shape {
            // MLServer sends a vector as a column, and Triton's clients send a scalar as a vector.
            let fits = shape.len() >= wanted.len()
                && shape[wanted.len()..].iter().all(|&extent| extent == 1)
                && wanted
                    .iter()
                    .zip(&shape)
                    .all(|(wanted, &given)| wanted.is_none_or(|fixed| fixed == given));
            if !fits {
                let wanted = advertised_shape(spec);
                let legend = if wanted.contains(&-1) { " (-1 is any size)" } else { "" };
                return Err(invalid!(
                    "input {} must have shape {wanted:?}{legend}, not {shape:?}",
                    quote(name)
                ));
            }
            shape.truncate(wanted.len());
        }
        let is_open = |axis: &usize| spec.shape.as_ref().is_none_or(|wanted| wanted[*axis].is_none());
        let span = (0..shape.len())
            .filter(is_open)
            .fold(1usize, |span, axis| span.saturating_mul(shape[axis].max(1)));
        match element_count(&shape) {
            Some(count) if count > 0 || span <= MAX_EMPTY_SPAN => {
                Ok(Declared { index, datatype: spec.datatype, shape, count })
            }
            _ => Err(invalid!("input {} has the impossibly large shape {shape:?}", quote(name))),
        }
    }

    pub fn fill(&mut self, input: Declared, data: Data) -> Result<()> {
        let Declared { index, shape, count, .. } = input;
        if data.len() != count {
            let (name, given) = (quote(&self.specs[index].name), data.len());
            return Err(invalid!(
                "input {name} has shape {shape:?}, which needs {count} values, not {given}"
            ));
        }
        self.tensors[index] = Tensor::new(shape, data).ok();
        Ok(())
    }

    pub fn fill_raw(&mut self, input: Declared, bytes: &[u8]) -> Result<()> {
        if input.datatype == DataType::Bytes {
            self.room.take(input.count.min(bytes.len() / size_of::<u32>()) * STRING_OVERHEAD)?;
        }
        self.room.take(bytes.len())?;
        let data = raw::read(bytes, input.datatype, input.count)
            .map_err(|error| error.in_input(&self.specs[input.index].name))?;
        self.fill(input, data)
    }

    /// Gives a task's input its texts or pictures, for which [`Self::room`] was taken already.
    pub fn fill_strings(&mut self, name: &str, strings: Vec<Vec<u8>>) -> Result<()> {
        self.fill(self.declare(name, DataType::Bytes.name(), vec![strings.len()])?, strings.into())
    }

    /// The tensors in the model's order.
    pub fn finish(self) -> Result<Vec<Tensor>> {
        let each = self.tensors.into_iter().zip(self.specs).map(|(tensor, spec)| {
            tensor.ok_or_else(|| {
                invalid!(
                    "input {} is missing; the model's inputs are {}",
                    quote(&spec.name),
                    names(self.specs)
                )
            })
        });
        each.collect()
    }
}

pub fn names(specs: &[TensorSpec]) -> String {
    quote_all(specs.iter().map(|spec| spec.name.as_str()))
}

/// A shape as the protocols write it, with -1 for what is not fixed.
pub fn advertised_shape(spec: &TensorSpec) -> Vec<i64> {
    match &spec.shape {
        Some(shape) => shape.iter().map(|extent| extent.map_or(-1, |fixed| fixed as i64)).collect(),
        None => vec![-1],
    }
}
