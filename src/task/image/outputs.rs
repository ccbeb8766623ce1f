//! A graph's outputs for one picture.

use std::borrow::Cow;

use super::ImageError;
use crate::engine::elements::with_elements;
use crate::model::RunError;
use crate::tensor::{Data, Tensor, TensorSpec};

/// Each tensor has one row, and real numbers where the graph's were quantized.
pub(super) struct Outputs(pub Vec<Tensor>);

impl Outputs {
    /// `rows` is how many copies of the picture the graph was given.
    pub fn new(tensors: Vec<Tensor>, specs: &[TensorSpec], rows: usize) -> Result<Self, RunError> {
        let first_row = |(tensor, spec): (Tensor, &TensorSpec)| {
            let (mut shape, mut data) = tensor.into_parts();
            if has_batch_axis(spec, rows) && shape.first() == Some(&rows) {
                shape[0] = 1;
                with_elements!(&mut data, all => all.truncate(shape.iter().product()));
            } else {
                shape.insert(0, 1);
            }
            if let Some(own) = spec.quantization {
                let real = |stored: &f32| (stored - own.zero_point as f32) * own.scale;
                data = Data::F32(floats(&data).iter().map(real).collect());
            }
            Tensor::new(shape, data).map_err(|error| RunError::Engine(error.to_string()))
        };
        tensors.into_iter().zip(specs).map(first_row).collect::<Result<_, _>>().map(Self)
    }

    /// An output's shape, after the axis of its one row.
    pub fn shape(&self, index: usize) -> &[usize] {
        &self.0[index].shape()[1..]
    }

    pub fn floats(&self, index: usize) -> Cow<'_, [f32]> {
        floats(self.0[index].data())
    }

    /// The names and the shapes, for a message.
    pub fn listed(&self, specs: &[TensorSpec]) -> String {
        let each =
            specs.iter().zip(&self.0).map(|(spec, tensor)| format!("{:?} {:?}", spec.name, tensor.shape()));
        each.collect::<Vec<_>>().join(", ")
    }
}

/// Whether an output's first axis can be the batch, by its declared shape.
fn has_batch_axis(spec: &TensorSpec, rows: usize) -> bool {
    spec.shape
        .as_ref()
        .is_none_or(|shape| shape.first().is_some_and(|first| first.is_none_or(|fixed| fixed == rows)))
}

/// The output that the spec names, or else the only one, or else the first that has one of the usual names.
pub(super) fn choose(
    specs: &[TensorSpec],
    in_spec: Option<&str>,
    usual: &[&str],
) -> Result<usize, ImageError> {
    let named = |name: &str| specs.iter().position(|spec| spec.name == name);
    let names: Vec<_> = specs.iter().map(|spec| &spec.name).collect();
    match in_spec {
        Some(name) => named(name)
            .ok_or_else(|| ImageError::setting("image.output", format!("must be one of {names:?}"))),
        None if specs.len() == 1 => Ok(0),
        None => usual.iter().find_map(|name| named(name)).ok_or_else(|| {
            ImageError::unstated(format!("which of the outputs {names:?} to read"), "`image.output`")
        }),
    }
}

/// Strings give no numbers.
fn floats(data: &Data) -> Cow<'_, [f32]> {
    macro_rules! cast {
        ($numbers:expr) => {
            $numbers.iter().map(|&number| number as f32).collect()
        };
    }
    match data {
        Data::F32(numbers) => Cow::Borrowed(numbers),
        Data::F16(numbers) => numbers.iter().map(|number| number.to_f32()).collect(),
        Data::Bf16(numbers) => numbers.iter().map(|number| number.to_f32()).collect(),
        Data::F64(numbers) => cast!(numbers),
        Data::Bool(flags) => flags.iter().map(|&flag| f32::from(flag)).collect(),
        Data::U8(numbers) => cast!(numbers),
        Data::U16(numbers) => cast!(numbers),
        Data::U32(numbers) => cast!(numbers),
        Data::U64(numbers) => cast!(numbers),
        Data::I8(numbers) => cast!(numbers),
        Data::I16(numbers) => cast!(numbers),
        Data::I32(numbers) => cast!(numbers),
        Data::I64(numbers) => cast!(numbers),
        Data::Bytes(_) => Cow::Borrowed(&[]),
    }
}
