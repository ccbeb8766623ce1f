//! The int8 LSTM that Keras exports, with each rounding of LiteRT's kernel.
//!
//! The state is fed back, so an error of one step would grow, and floats cannot stand in for the integers.
//! Between the matrix products, integers are held as FP64, which the engines can round.

use super::recurrent::Direction;
use crate::convert::graph::{Builder, Lowered, Value, elements, invalid};
use crate::convert::lower::elementwise::clip;
use crate::convert::lower::matmul::transposed;
use crate::convert::lower::shape::concat;
use crate::convert::lower::slice::split;
use crate::convert::tflite::fixed_point::{ONE, sigmoid, tanh};
use crate::convert::tflite::op::Op;
use crate::convert::tflite::storage;
use crate::tensor::{DataType, Quantization};

/// The inputs at which the four gates' weights, recurrent weights and biases begin, and the states.
const WEIGHTS: usize = 1;
const RECURRENT: usize = 5;
const BIASES: usize = 12;
const OUTPUT: usize = 18;
const CELL: usize = 19;
/// How many of the 16 bits of a gate's sum come before the binary point.
const GATE_WHOLE_BITS: i32 = 3;
/// A factor just above 1, so that halves round away from zero.
const TIP: f64 = 1.0 + 1e-12;

/// Whether the layer has all four gates, and no peepholes, projection or normalisation.
pub fn applies(b: &Builder, op: &Op) -> bool {
    let is_int8 = |position| {
        op.declared(position)
            .is_ok_and(|own| matches!(own.datatype(), Ok(DataType::I8)) && storage::pair(own).is_some())
    };
    let is_constant = |position| op.input(position).is_ok_and(|x| b.tensor(x).is_some());
    [0, OUTPUT].into_iter().all(is_int8)
        && (WEIGHTS..RECURRENT + 4).all(|position| is_int8(position) && is_constant(position))
        && !(9..12).chain(16..18).chain(20..24).any(|position| op.has(position))
}

fn pair(op: &Op, position: usize) -> Lowered<Quantization> {
    let Some(pair) = storage::pair(op.declared(position)?) else { invalid!("input {position} has no scale") };
    Ok(pair)
}

fn saturated(b: &mut Builder, x: Value) -> Lowered {
    clip(b, x, i16::MIN.into(), i16::MAX.into())
}

/// Halves round up. tract has no Round for FP64.
fn rounded(b: &mut Builder, x: Value) -> Lowered {
    let raised = b.op_scalar("Add", x, 0.5)?;
    b.op("Floor", &[raised])
}

/// LiteRT multiplies by a fraction of 31 bits and rounds, and then shifts and rounds again.
fn rescale(b: &mut Builder, x: Value, scales: &[f32]) -> Lowered {
    let parts = scales.iter().map(|&scale| {
        let shift = 2f64.powf(f64::from(scale).log2().floor() + 1.0).min(1.0);
        (f64::from(scale) / shift, shift * TIP)
    });
    let (fractions, shifts): (Vec<_>, Vec<_>) = parts.unzip();
    [fractions, shifts].into_iter().try_fold(x, |x, factors| {
        let factors = b.constant(elements::vector(factors));
        let product = b.op("Mul", &[x, factors])?;
        rounded(b, product)
    })
}

fn shifted_product(b: &mut Builder, x: Value, y: Value, places: i32) -> Lowered {
    let product = b.op("Mul", &[x, y])?;
    let shifted = b.op_scalar("Mul", product, TIP * 2f64.powi(-places))?;
    rounded(b, shifted)
}

/// What the real numbers `x` of input `source` add to all four gates, through the weights from `first` on.
fn gate_sums(
    b: &mut Builder,
    op: &Op,
    x: Value,
    source: usize,
    first: usize,
    bias: Option<Value>,
) -> Lowered {
    let (own, mut parts, mut scales) = (pair(op, source)?, Vec::new(), Vec::new());
    for position in first..first + 4 {
        let [Some(cells), Some(1..)] = b.dims_of_rank(op.input(position)?)? else {
            invalid!("it has no weights")
        };
        let scale = pair(op, position)?.scale * own.scale * 2f32.powi(15 - GATE_WHOLE_BITS);
        scales.extend(std::iter::repeat_n(scale, cells));
        parts.push(op.input(position)?);
    }
    let (weights, held) = (concat(b, &parts, 0)?, storage::store(b, x, op.declared(source)?)?);
    let (weights, zeros) = (transposed(b, weights, true)?, [own.zero_point, pair(op, first)?.zero_point]);
    let zeros = zeros.map(|zero| b.scalar(DataType::U8, zero as f64));
    let sums = b.op("MatMulInteger", &[held, weights, zeros[0], zeros[1]])?;
    let sums = bias.map_or(Ok(sums), |bias| b.op("Add", &[sums, bias]))?;
    let sums = b.cast(sums, DataType::F64)?;
    rescale(b, sums, &scales)
}

/// An activation function's value for each 16-bit number, from the least.
fn table(b: &mut Builder, curve: fn(i32, i32) -> i32, whole: i32) -> Lowered {
    b.tabulate(vec![1 << 16], |position| curve(position as i32 - ONE - 1, whole) as f32)
}

fn look_up(b: &mut Builder, table: Value, x: Value) -> Lowered {
    let positions = b.op_scalar("Add", x, f64::from(ONE + 1))?;
    let positions = b.cast(positions, DataType::I32)?;
    let found = b.op("Gather", &[table, positions])?;
    b.cast(found, DataType::F64)
}

/// The output as real numbers.
pub fn layer(b: &mut Builder, op: &Op, walk: &Direction, cell_limit: f64) -> Lowered {
    let (cell_scale, output_scale) = (f64::from(pair(op, CELL)?.scale), pair(op, OUTPUT)?.scale);
    let Some(whole) = (0..=6i32).find(|whole| cell_scale == 2f64.powi(whole - 15)) else {
        invalid!("the scale of its cell is {cell_scale}")
    };
    let (opening, bending) = (table(b, sigmoid, GATE_WHOLE_BITS)?, table(b, tanh, GATE_WHOLE_BITS)?);
    let showing = if whole == GATE_WHOLE_BITS { bending } else { table(b, tanh, whole)? };
    let biases = (BIASES..BIASES + 4).map(|position| op.input(position)).collect::<Lowered<Vec<_>>>()?;
    let (bias, x) = (concat(b, &biases, 0)?, walk.input(b, op)?);
    let driven = gate_sums(b, op, x, 0, WEIGHTS, Some(bias))?;
    let driven = saturated(b, driven)?;

    walk.run(b, op, driven, |b, states, driven| {
        let fed_back = gate_sums(b, op, states[0], OUTPUT, RECURRENT, None)?;
        let sums = b.op("Add", &[driven, fed_back])?;
        let (sums, columns) = (saturated(b, sums)?, b.int(1));
        let gates = split(b, sums, columns, 4)?.into_iter().zip([opening, opening, bending, opening]);
        let gates = gates.map(|(sum, curve)| look_up(b, curve, sum)).collect::<Lowered<Vec<_>>>()?;

        let cell = b.op_scalar("Div", states[1], cell_scale)?;
        let cell = b.cast(cell, DataType::F64)?;
        let terms =
            [shifted_product(b, gates[1], cell, 15)?, shifted_product(b, gates[0], gates[2], 15 + whole)?];
        let cell = b.op("Add", &terms)?;
        let cell = match (cell_limit / cell_scale).min(ONE.into()).trunc() {
            limit if limit > 0.0 => clip(b, cell, -limit, limit)?,
            _ => saturated(b, cell)?,
        };

        let shown = look_up(b, showing, cell)?;
        let output = b.op("Mul", &[gates[3], shown])?;
        let output = rescale(b, output, &[2f32.powi(-30) / output_scale])?;
        let (output, cell) = (b.cast(output, DataType::F32)?, b.cast(cell, DataType::F32)?);
        let output = b.op_scalar("Mul", output, output_scale.into())?;
        Ok(vec![storage::rounded(b, output, op.declared(OUTPUT)?)?, b.op_scalar("Mul", cell, cell_scale)?])
    })
}
