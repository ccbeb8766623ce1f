//! Matrix products, and what they share with convolutions on integers.

use super::Family;
use super::Lowering::Held;
use crate::convert::graph::{Builder, Lowered, Value, elements, unsupported};
use crate::convert::lower::matmul::{matmul, transposed};
use crate::convert::lower::shape::reshape_to;
use crate::convert::tflite::op::Op;
use crate::convert::tflite::storage;
use crate::tensor::{DataType, Quantization};

pub const OPERATORS: Family =
    &[("BATCH_MATMUL", Held(batch_matmul)), ("FULLY_CONNECTED", Held(fully_connected))];

/// The parameters of an operator whose input, weights and output all have 8 bits.
pub struct QuantizedOperands {
    pub input: Quantization,
    pub output: Quantization,
    /// One, or one for each channel of the output.
    weight_scales: Vec<f32>,
    weight_zero: i64,
    /// INT32, in steps of the input's scale times the weights'.
    pub bias: Option<Value>,
}

impl QuantizedOperands {
    /// `None` if the operator must run on floats. The output's channels lie along `axis` of the weights.
    pub fn of(b: &Builder, op: &Op, axis: usize) -> Lowered<Option<Self>> {
        let (x, weights, y) = (op.declared(0)?, op.declared(1)?, op.result()?);
        let bias = op.has(2).then(|| op.input(2)).transpose()?;
        let are_bytes =
            [x, weights, y].iter().all(|tensor| matches!(storage::held_type(tensor), Ok(DataType::U8)));
        if !are_bytes || bias.is_some_and(|bias| b.datatype(bias) != DataType::I32) {
            return Ok(None);
        }
        let scales =
            storage::scales(weights).filter(|scales| scales.only().is_some() || scales.axis == Some(axis));
        let found = || {
            Some(Self {
                input: storage::pair(x)?,
                output: storage::pair(y)?,
                weight_scales: scales?.pairs.iter().map(|pair| pair.scale).collect(),
                weight_zero: storage::common_zero_point(weights)?,
                bias,
            })
        };
        Ok(found())
    }

    /// The weights' scales and zero points, as QLinearConv takes them.
    pub fn weight_operands(&self, b: &mut Builder) -> Lowered<[Value; 2]> {
        if let [scale] = self.weight_scales[..] {
            return Ok(storage::operands(b, Quantization { scale, zero_point: self.weight_zero }));
        }
        let zeros = elements::vector(vec![self.weight_zero as u8; self.weight_scales.len()]);
        Ok([b.floats(&self.weight_scales), b.constant(zeros)])
    }

    /// The product of held matrices plus the bias, summed on integers and then scaled to real numbers.
    fn product(&self, b: &mut Builder, x: Value, weights: Value) -> Lowered {
        let zeros = [self.input.zero_point, self.weight_zero].map(|zero| b.scalar(DataType::U8, zero as f64));
        let sums = b.op("MatMulInteger", &[x, weights, zeros[0], zeros[1]])?;
        let sums = self.bias.map_or(Ok(sums), |bias| b.op("Add", &[sums, bias]))?;
        let scales: Vec<_> = self.weight_scales.iter().map(|scale| scale * self.input.scale).collect();
        let (sums, scales) = (b.cast(sums, DataType::F32)?, b.floats(&scales));
        b.op("Mul", &[sums, scales])
    }
}

/// The options that say how LiteRT rounds the input of a hybrid operator have no effect here, since
/// the weights become floats and the input is not rounded at all.
fn fully_connected(b: &mut Builder, op: &Op) -> Lowered {
    let options = op.options(8, 5)?;
    if options.flag(1)? {
        unsupported!("shuffled weights");
    }
    let integers = QuantizedOperands::of(b, op, 0)?;
    let (mut x, weights) = match integers {
        Some(_) => (op.input(0)?, op.input(1)?),
        None => (op.real(b, 0)?, op.weights(b, 1)?),
    };
    let [_, width] = b.dims_of_rank(weights)?;
    let is_matrix = b.shape(x).is_some_and(|shape| shape.len() == 2 && shape[1] == width);
    let is_vector = b.shape(x).is_some_and(|shape| shape.len() == 1);
    if !is_matrix && (is_vector || !options.flag(2)?) {
        let Some(width) = width else { unsupported!("weights of no fixed shape") };
        x = reshape_to(b, x, &[-1, width as i64])?;
    }
    let weights = transposed(b, weights, true)?;
    let mut y = match integers {
        Some(integers) => integers.product(b, x, weights)?,
        None => {
            let product = b.op("MatMul", &[x, weights])?;
            op.optional_weights(b, 2)?.map_or(Ok(product), |bias| b.op("Add", &[product, bias]))?
        }
    };
    if is_vector && options.flag(2)? {
        y = reshape_to(b, y, &[-1])?;
    }
    let y = op.activate(b, y, options.number(0)?)?;
    op.store(b, y)
}

fn batch_matmul(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, y], options) = (op.inputs()?, op.options(101, 3)?);
    let (turn_x, turn_y) = (options.flag(0)?, options.flag(1)?);
    let columns = b.axis(y, if turn_y { -2 } else { -1 })?;
    let product = match QuantizedOperands::of(b, op, columns)? {
        Some(integers) => {
            let (x, y) = (transposed(b, x, turn_x)?, transposed(b, y, turn_y)?);
            integers.product(b, x, y)?
        }
        None => {
            let (x, y) = (op.real(b, 0)?, op.real(b, 1)?);
            matmul(b, x, y, turn_x, turn_y)?
        }
    };
    op.store(b, product)
}
