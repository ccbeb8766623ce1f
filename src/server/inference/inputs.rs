//! Matches the tensors of a request with the inputs of a model.

use super::request::Parameters;
use crate::model::Model;
use crate::onnx::Defaults;
use crate::server::error::{NEEDS_A_TASK, Result, invalid, quote, quote_all};
use crate::server::wire::element::STRING_OVERHEAD;
use crate::server::wire::nested::Room;
use crate::server::wire::raw;
use crate::tensor::{Data, DataType, Tensor, TensorSpec, element_count};

pub const MAX_RANK: usize = 32;

/// An empty tensor costs nothing to send, but a model may allocate or loop by its other extents. So each that
/// the caller chooses is at most this, and together they span no more than a request could hold.
const MAX_EMPTY_EXTENT: usize = 1 << 16;

/// What MLServer's codecs call a lone input.
const UNNAMED_INPUT: &str = "input-1";

pub struct Inputs<'a> {
    /// The inputs that every request must give.
    pub required: &'a [TensorSpec],
    defaults: Option<&'a Defaults>,
    /// A place for each required input, and then for each that has a default.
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
    pub fn new(required: &'a [TensorSpec], max_bytes: usize) -> Self {
        let (tensors, room) = (vec![None; required.len()], Room::new(max_bytes));
        Self { required, defaults: None, tensors, room, has_task: false }
    }

    pub fn of(model: &'a Model, max_bytes: usize) -> Self {
        let mut inputs = Self::new(model.accepted_inputs(), max_bytes);
        (inputs.defaults, inputs.has_task) = (model.defaults(), model.task().is_some());
        inputs.tensors.resize(inputs.specs().count(), None);
        inputs
    }

    /// The required inputs, and then those that have a default.
    pub fn specs(&self) -> impl Iterator<Item = &'a TensorSpec> + use<'a> {
        self.required.iter().chain(self.defaults.map_or(&[][..], |defaults| &defaults.specs))
    }

    pub fn spec(&self, index: usize) -> &'a TensorSpec {
        self.specs().nth(index).expect("an index comes from `position`")
    }

    /// The parameters of a request that sets none.
    pub fn default_parameters(&self) -> Parameters {
        Parameters { task: self.has_task.then(Box::default), ..Parameters::default() }
    }

    pub fn position(&self, name: &str) -> Result<usize> {
        let named = self.specs().position(|spec| spec.name == name);
        named.or((self.required.len() == 1 && name == UNNAMED_INPUT).then_some(0)).ok_or_else(|| {
            let known = quote_all(self.specs().map(|spec| spec.name.as_str()));
            invalid!("the model has no input {}; its inputs are {known}", quote(name))
        })
    }

    pub fn declare(&self, name: &str, datatype: &str, mut shape: Vec<usize>) -> Result<Declared> {
        let index = self.position(name)?;
        let spec = self.spec(index);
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
            // Trailing axes of 1 may be added or left out. MLServer sends a vector as a column, Triton's
            // clients send a scalar as a vector, and people send a column as a vector.
            let fits = shape.iter().skip(wanted.len()).all(|&extent| extent == 1)
                && wanted.iter().skip(shape.len()).all(|&extent| extent == Some(1))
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
            shape.resize(wanted.len(), 1);
        }
        match element_count(&shape) {
            Some(count) if count > 0 || self.may_be_empty(spec, &shape) => {
                Ok(Declared { index, datatype: spec.datatype, shape, count })
            }
            _ => Err(invalid!("input {} has the impossibly large shape {shape:?}", quote(name))),
        }
    }

    fn may_be_empty(&self, spec: &TensorSpec, shape: &[usize]) -> bool {
        let is_open = |axis: &usize| spec.shape.as_ref().is_none_or(|wanted| wanted[*axis].is_none());
        let chosen = || (0..shape.len()).filter(is_open).map(|axis| shape[axis].max(1));
        let bytes = chosen().fold(spec.datatype.width().unwrap_or(STRING_OVERHEAD), usize::saturating_mul);
        chosen().all(|extent| extent <= MAX_EMPTY_EXTENT) && bytes <= self.room.limit
    }

    pub fn fill(&mut self, input: Declared, data: Data) -> Result<()> {
        let Declared { index, shape, count, .. } = input;
        if data.len() != count {
            let (name, given) = (quote(&self.spec(index).name), data.len());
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
            .map_err(|error| error.in_input(&self.spec(input.index).name))?;
        self.fill(input, data)
    }

    /// Gives a task's input its texts or pictures, for which [`Self::room`] was taken already.
    pub fn fill_strings(&mut self, name: &str, strings: Vec<Vec<u8>>) -> Result<()> {
        self.fill(self.declare(name, DataType::Bytes.name(), vec![strings.len()])?, strings.into())
    }

    /// The tensors in the model's order. Those with defaults follow only if the request gave one of them.
    pub fn finish(mut self) -> Result<Vec<Tensor>> {
        let optional =
            self.defaults.and_then(|defaults| defaults.complete(self.tensors.split_off(self.required.len())));
        let each = self.tensors.into_iter().zip(self.required).map(|(tensor, spec)| {
            tensor.ok_or_else(|| {
                invalid!(
                    "input {} is missing; the model's inputs are {}",
                    quote(&spec.name),
                    names(self.required)
                )
            })
        });
        let mut tensors = each.collect::<Result<Vec<_>>>()?;
        tensors.extend(optional.into_iter().flatten());
        Ok(tensors)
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
