//! A tensor's quantization parameters.

use super::flatbuffer::Table;
use super::model::{Declared, Element};
use crate::convert::graph::{Lowered, elements, invalid, unsupported};
use crate::tensor::{DataType, Quantization, element_count};

const BLOCKWISE: u8 = 2;

/// Element `i` stands for `scale * (stored - zero_point)`, with the scale and zero point at `pairs[i / run %
/// pairs.len()]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Scales {
    pub pairs: Vec<Quantization>,
    pub run: usize,
    /// The axis along which the pairs lie, if there is one for each of its positions.
    pub axis: Option<usize>,
}

impl Scales {
    /// `None` if the tensor holds plain numbers. `others` are the tensors of its subgraph.
    pub fn read(table: Table, tensor: &Declared, others: &[Declared]) -> Lowered<Option<Self>> {
        if matches!(tensor.element, Element::Plain(datatype) if elements::is_float(datatype)) {
            return Ok(None);
        }
        match table.number::<u8>(4)? {
            0 => {}
            BLOCKWISE => return Self::blockwise(table.table(5)?, tensor, others).map(Some),
            _ => unsupported!("its quantization"),
        }
        let (scales, zero_points) = (table.numbers::<f32>(2)?, table.numbers::<i64>(3)?);
        if scales.iter().all(|&scale| scale == 0.0) && scales.len() <= 1 {
            return Ok(None);
        }
        if zero_points.len() > 1 && zero_points.len() != scales.len() {
            invalid!("{:?} has {} scales and {} zero points", tensor.name, scales.len(), zero_points.len());
        }
        let zero_points = zero_points.into_iter().cycle().chain(std::iter::repeat(0));
        let pairs = pairs(tensor, scales.into_iter().zip(zero_points))?;
        if pairs.len() == 1 {
            return Ok(Some(Self { pairs, run: 1, axis: None }));
        }
        // Early exporters gave a bias the axis of its weights.
        let axis = if tensor.shape.len() == 1 { 0 } else { table.index(6)? };
        let shape = tensor.fixed_shape().filter(|shape| shape.get(axis) == Some(&pairs.len()));
        let Some(run) = shape.and_then(|shape| element_count(&shape[axis + 1..])) else {
            invalid!("the scales of {:?} do not fit its shape", tensor.name)
        };
        Ok(Some(Self { pairs, run: run.max(1), axis: Some(axis) }))
    }

    /// Each block along the last axis has a scale, and the scales are a tensor of their own.
    fn blockwise(details: Table, tensor: &Declared, others: &[Declared]) -> Lowered<Self> {
        if details.int(1)? != -1 || details.first_from(3).is_some() {
            unsupported!("its quantization");
        }
        let Some(source) = others.get(details.index(0)?) else { invalid!("a tensor's scales are missing") };
        details.file.spend(8 * source.data.len())?;
        let scales = elements::from_bytes(source.datatype()?, source.data);
        let scales = scales.as_ref().and_then(elements::floats).unwrap_or_default();
        let (run, count) = (details.index(2)?, tensor.fixed_shape().as_deref().and_then(element_count));
        if run == 0 || scales.is_empty() || count != scales.len().checked_mul(run) {
            invalid!("the scales of {:?} do not fit its shape", tensor.name);
        }
        Ok(Self { pairs: pairs(tensor, scales.into_iter().map(|scale| (scale as f32, 0)))?, run, axis: None })
    }

    /// The scale and zero point, if the whole tensor has only one pair.
    pub fn only(&self) -> Option<Quantization> {
        if let [pair] = self.pairs[..] { Some(pair) } else { None }
    }
}

/// The least and the greatest value of an integer type that is quantized into.
pub fn limits(datatype: DataType) -> (i64, i64) {
    match datatype {
        DataType::U8 => (0, u8::MAX.into()),
        DataType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DataType::I16 => (i16::MIN.into(), i16::MAX.into()),
        _ => (i32::MIN.into(), i32::MAX.into()),
    }
}

fn pairs(tensor: &Declared, given: impl Iterator<Item = (f32, i64)>) -> Lowered<Vec<Quantization>> {
    let (least, greatest) = limits(tensor.datatype().unwrap_or(DataType::I32));
    let pair = |(scale, zero_point): (f32, i64)| {
        if !scale.is_finite() || !(least..=greatest).contains(&zero_point) {
            invalid!("{:?} has the scale {scale} and the zero point {zero_point}", tensor.name);
        }
        Ok(Quantization { scale, zero_point })
    };
    given.map(pair).collect()
}
