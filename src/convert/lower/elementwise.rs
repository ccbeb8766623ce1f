//! Arithmetic, comparisons and activations.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, PI};

use super::checks;
use super::reduce::{Reduction, reduce_axes};
use super::shape::expand_axes;
use crate::convert::graph::{Builder, Lowered, Value, invalid};
use crate::tensor::DataType;

#[derive(Clone, Copy, Debug)]
pub enum Unary {
    /// The ONNX operator of this name means the same.
    Plain(&'static str),
    Gelu,
    GeluTanh,
    Relu,
    Relu6,
    Rsqrt,
    Square,
}

pub fn unary(b: &mut Builder, function: Unary, x: Value) -> Lowered {
    match function {
        Unary::Plain(op) => b.op(op, &[x]),
        Unary::Gelu => {
            let scaled = b.op_scalar("Mul", x, FRAC_1_SQRT_2)?;
            gate(b, x, "Erf", scaled)
        }
        Unary::GeluTanh => {
            let square = b.op("Mul", &[x, x])?;
            let slope = b.op_scalar("Mul", square, 0.044715 * FRAC_2_PI.sqrt())?;
            let slope = b.op_scalar("Add", slope, FRAC_2_PI.sqrt())?;
            let inner = b.op("Mul", &[x, slope])?;
            gate(b, x, "Tanh", inner)
        }
        Unary::Relu if b.is_float(x) => b.op("Relu", &[x]),
        Unary::Relu => b.op_scalar("Max", x, 0.0),
        Unary::Relu6 => clip(b, x, 0.0, 6.0),
        Unary::Rsqrt => {
            let root = b.op("Sqrt", &[x])?;
            b.op("Reciprocal", &[root])
        }
        Unary::Square => b.op("Mul", &[x, x]),
    }
}

/// `x * (1 + curve(inner)) / 2`
fn gate(b: &mut Builder, x: Value, curve: &'static str, inner: Value) -> Lowered {
    let curve = b.op(curve, &[inner])?;
    let raised = b.op_scalar("Add", curve, 1.0)?;
    let product = b.op("Mul", &[x, raised])?;
    b.op_scalar("Mul", product, 0.5)
}

#[derive(Clone, Copy, Debug)]
pub enum Binary {
    /// The ONNX operator of this name means the same. Its Div truncates integers.
    Plain(&'static str),
    Atan2,
    FloorDiv,
    FloorMod,
    NotEqual,
    SquaredDifference,
}

pub fn binary(b: &mut Builder, function: Binary, x: Value, y: Value) -> Lowered {
    match function {
        // tract compares only numbers.
        Binary::Plain("Equal") if b.datatype(x) == DataType::Bool => {
            let differ = b.op("Xor", &[x, y])?;
            b.op("Not", &[differ])
        }
        Binary::NotEqual if b.datatype(x) == DataType::Bool => b.op("Xor", &[x, y]),
        Binary::Plain("Pow") if !b.is_float(x) => {
            checks::not_negative(b, y, "the exponent of an integer")?;
            b.op("Pow", &[x, y])
        }
        Binary::Plain(op) => b.op(op, &[x, y]),
        Binary::Atan2 => atan2(b, x, y),
        Binary::FloorDiv if b.is_float(x) => {
            let quotient = b.op("Div", &[x, y])?;
            b.op("Floor", &[quotient])
        }
        Binary::FloorDiv => {
            let rest = b.op("Mod", &[x, y])?;
            let whole = b.op("Sub", &[x, rest])?;
            b.op("Div", &[whole, y])
        }
        // On floats, ONNX has only the remainder that takes the dividend's sign.
        Binary::FloorMod if b.is_float(x) => {
            let rest = b.op_with("Mod", &[x, y], [("fmod", true.into())])?;
            let side = b.op("Sign", &[y])?;
            let agreement = b.op("Mul", &[rest, side])?;
            let opposed = b.op_scalar("Less", agreement, 0.0)?;
            let wrapped = b.op("Add", &[rest, y])?;
            select(b, opposed, wrapped, rest)
        }
        Binary::FloorMod => b.op("Mod", &[x, y]),
        Binary::NotEqual => {
            let equal = b.op("Equal", &[x, y])?;
            b.op("Not", &[equal])
        }
        Binary::SquaredDifference => {
            let difference = b.op("Sub", &[x, y])?;
            b.op("Mul", &[difference, difference])
        }
    }
}

fn atan2(b: &mut Builder, y: Value, x: Value) -> Lowered {
    let [zero, up, down] = [0.0, PI, -PI].map(|number| b.scalar(b.datatype(y), number));
    // The quotient of two zeros or of two infinities is NaN. That of their signs gives the right slope.
    let (sizes, slope) = ([b.op("Abs", &[y])?, b.op("Abs", &[x])?], b.op("Div", &[y, x])?);
    let (are_alike, signs) = (b.op("Equal", &sizes)?, [b.op("Sign", &[y])?, b.op("Sign", &[x])?]);
    let diagonal = b.op("Mul", &signs)?;
    let slope = select(b, are_alike, diagonal, slope)?;
    let angle = b.op("Atan", &[slope])?;
    let below = b.op("Less", &[y, zero])?;
    let half_turn = select(b, below, down, up)?;
    let turned = b.op("Add", &[angle, half_turn])?;
    let behind = b.op("Less", &[x, zero])?;
    select(b, behind, turned, angle)
}

pub fn add_n(b: &mut Builder, terms: &[Value]) -> Lowered {
    let Some((&first, rest)) = terms.split_first() else { invalid!("it has no inputs") };
    rest.iter().try_fold(first, |sum, &term| b.op("Add", &[sum, term]))
}

/// `yes` where the condition holds and `no` elsewhere, all three broadcast.
pub fn select(b: &mut Builder, condition: Value, yes: Value, no: Value) -> Lowered {
    // ONNX Runtime has no Where for the other types.
    let datatype = b.datatype(yes);
    let working = match datatype {
        DataType::Bool | DataType::I8 | DataType::I16 | DataType::U16 => DataType::I32,
        DataType::U32 => DataType::I64,
        other => other,
    };
    let (yes, no) = (b.cast(yes, working)?, b.cast(no, working)?);
    let chosen = b.op("Where", &[condition, yes, no])?;
    b.cast(chosen, datatype)
}

/// The older select, in which a vector of conditions chooses whole rows.
pub fn select_rows(b: &mut Builder, mut condition: Value, yes: Value, no: Value) -> Lowered {
    if b.rank(condition)? == 1 {
        let trailing: Vec<_> = (1..b.rank(yes)? as i64).collect();
        condition = expand_axes(b, condition, &trailing)?;
    }
    select(b, condition, yes, no)
}

pub fn clip(b: &mut Builder, x: Value, low: f64, high: f64) -> Lowered {
    let [low, high] = [low, high].map(|bound| b.scalar(b.datatype(x), bound));
    b.op("Clip", &[x, low, high])
}

pub fn leaky_relu(b: &mut Builder, x: Value, alpha: f32) -> Lowered {
    b.op_with("LeakyRelu", &[x], [("alpha", alpha.into())])
}

pub fn softmax(b: &mut Builder, x: Value) -> Lowered {
    b.op_with("Softmax", &[x], [("axis", (-1).into())])
}

pub fn log_softmax(b: &mut Builder, x: Value) -> Lowered {
    b.op_with("LogSoftmax", &[x], [("axis", (-1).into())])
}

/// Divides by the length along the last axis, or by `least` if that is more.
pub fn l2_normalize(b: &mut Builder, x: Value, least: f64) -> Lowered {
    let squares = b.op("Mul", &[x, x])?;
    let sum = reduce_axes(b, Reduction::Sum, squares, &[-1], true)?;
    let length = b.op("Sqrt", &[sum])?;
    let length = b.op_scalar("Max", length, least)?;
    b.op("Div", &[x, length])
}

/// Casts floats to integers. What is out of range becomes the nearest limit, and NaN the highest.
pub fn saturating_cast(b: &mut Builder, x: Value, datatype: DataType) -> Lowered {
    let limits = [f64::NEG_INFINITY, f64::INFINITY].map(|beyond| b.scalar(datatype, beyond));
    let [lowest, highest] = limits.map(|limit| b.number(limit).unwrap_or_default());
    let x = if b.datatype(x) == DataType::F64 { x } else { b.cast(x, DataType::F32)? };
    let (fits, raised) = (b.op_scalar("Less", x, highest + 1.0)?, b.op_scalar("Max", x, lowest)?);
    let zero = b.scalar(b.datatype(x), 0.0);
    let safe = select(b, fits, raised, zero)?;
    let whole = b.cast(safe, datatype)?;
    select(b, fits, whole, limits[1])
}
