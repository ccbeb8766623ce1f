//! Arithmetic, comparisons, activations and reductions.

use super::Family;
use super::Lowering::{Held, Real};
use crate::convert::graph::{Builder, Lowered, elements, invalid, unsupported};
use crate::convert::lower::elementwise::{self, Binary, Unary, clip};
use crate::convert::lower::reduce::{self, Reduction};
use crate::convert::tflite::op::{Item, Op};
use crate::convert::tflite::storage;
use crate::tensor::DataType;

pub const OPERATORS: Family = &[
    ("ABS", Real(|b, op| plain(b, op, "Abs"))),
    ("ADD", Real(|b, op| fused(b, op, "Add", 11))),
    ("ADD_N", Real(|b, op| elementwise::add_n(b, &op.all_inputs()?))),
    ("ARG_MAX", Held(|b, op| arg_extreme(b, op, true))),
    ("ARG_MIN", Held(|b, op| arg_extreme(b, op, false))),
    ("ATAN2", Real(|b, op| binary(b, op, Binary::Atan2))),
    ("BITCAST", Held(bitcast)),
    ("BITWISE_XOR", Real(|b, op| pairwise(b, op, "BitwiseXor"))),
    ("BUCKETIZE", Real(bucketize)),
    ("CAST", Held(cast)),
    ("CEIL", Real(|b, op| plain(b, op, "Ceil"))),
    ("COS", Real(|b, op| plain(b, op, "Cos"))),
    ("CUMSUM", Real(cumsum)),
    ("DEQUANTIZE", Real(|_, op| op.input(0))),
    ("DIV", Real(|b, op| fused(b, op, "Div", 29))),
    ("ELU", Real(|b, op| plain(b, op, "Elu"))),
    ("EQUAL", Held(|b, op| equality(b, op, Binary::Plain("Equal")))),
    ("EXP", Real(|b, op| plain(b, op, "Exp"))),
    ("FAKE_QUANT", Real(fake_quant)),
    ("FLOOR", Real(|b, op| plain(b, op, "Floor"))),
    ("FLOOR_DIV", Real(|b, op| binary(b, op, Binary::FloorDiv))),
    ("FLOOR_MOD", Real(|b, op| binary(b, op, Binary::FloorMod))),
    (
        "GELU",
        Real(|b, op| unary(b, op, if op.options(116, 1)?.flag(0)? { Unary::GeluTanh } else { Unary::Gelu })),
    ),
    ("GREATER", Real(|b, op| pairwise(b, op, "Greater"))),
    ("GREATER_EQUAL", Real(|b, op| pairwise(b, op, "GreaterOrEqual"))),
    ("HARD_SWISH", Real(|b, op| plain(b, op, "HardSwish"))),
    ("L2_NORMALIZATION", Real(l2_normalize)),
    ("LEAKY_RELU", Real(|b, op| elementwise::leaky_relu(b, op.input(0)?, op.options(75, 1)?.number(0)?))),
    ("LESS", Real(|b, op| pairwise(b, op, "Less"))),
    ("LESS_EQUAL", Real(|b, op| pairwise(b, op, "LessOrEqual"))),
    ("LOG", Real(|b, op| plain(b, op, "Log"))),
    ("LOGICAL_AND", Real(|b, op| pairwise(b, op, "And"))),
    ("LOGICAL_NOT", Real(|b, op| plain(b, op, "Not"))),
    ("LOGICAL_OR", Real(|b, op| pairwise(b, op, "Or"))),
    ("LOGISTIC", Real(|b, op| plain(b, op, "Sigmoid"))),
    ("LOG_SOFTMAX", Real(|b, op| elementwise::log_softmax(b, op.input(0)?))),
    ("MAXIMUM", Real(|b, op| pairwise(b, op, "Max"))),
    ("MEAN", Real(|b, op| reduce(b, op, Reduction::Mean))),
    ("MINIMUM", Real(|b, op| pairwise(b, op, "Min"))),
    ("MUL", Real(|b, op| fused(b, op, "Mul", 21))),
    ("NEG", Real(|b, op| plain(b, op, "Neg"))),
    ("NOT_EQUAL", Held(|b, op| equality(b, op, Binary::NotEqual))),
    ("POW", Real(|b, op| pairwise(b, op, "Pow"))),
    ("PRELU", Real(|b, op| pairwise(b, op, "PRelu"))),
    ("QUANTIZE", Real(|_, op| op.input(0))),
    ("REDUCE_ALL", Real(|b, op| reduce(b, op, Reduction::All))),
    ("REDUCE_ANY", Real(|b, op| reduce(b, op, Reduction::Any))),
    ("REDUCE_MAX", Real(|b, op| reduce(b, op, Reduction::Max))),
    ("REDUCE_MIN", Real(|b, op| reduce(b, op, Reduction::Min))),
    ("REDUCE_PROD", Real(|b, op| reduce(b, op, Reduction::Prod))),
    ("RELU", Real(|b, op| op.activate(b, op.input(0)?, 1))),
    ("RELU6", Real(|b, op| op.activate(b, op.input(0)?, 3))),
    ("RELU_0_TO_1", Real(|b, op| clip(b, op.input(0)?, 0.0, 1.0))),
    ("RELU_N1_TO_1", Real(|b, op| op.activate(b, op.input(0)?, 2))),
    ("RIGHT_SHIFT", Real(right_shift)),
    ("ROUND", Real(|b, op| plain(b, op, "Round"))),
    ("RSQRT", Real(|b, op| unary(b, op, Unary::Rsqrt))),
    ("SIGN", Real(|b, op| plain(b, op, "Sign"))),
    ("SIN", Real(|b, op| plain(b, op, "Sin"))),
    ("SOFTMAX", Real(softmax)),
    ("SQRT", Real(|b, op| plain(b, op, "Sqrt"))),
    ("SQUARE", Real(|b, op| unary(b, op, Unary::Square))),
    ("SQUARED_DIFFERENCE", Real(|b, op| binary(b, op, Binary::SquaredDifference))),
    ("STABLEHLO_ADD", Real(|b, op| pairwise(b, op, "Add"))),
    ("STABLEHLO_MAXIMUM", Real(|b, op| pairwise(b, op, "Max"))),
    ("STABLEHLO_MINIMUM", Real(|b, op| pairwise(b, op, "Min"))),
    ("STABLEHLO_MULTIPLY", Real(|b, op| pairwise(b, op, "Mul"))),
    ("SUB", Real(|b, op| fused(b, op, "Sub", 28))),
    ("SUM", Real(|b, op| reduce(b, op, Reduction::Sum))),
    ("TANH", Real(|b, op| plain(b, op, "Tanh"))),
];

fn unary(b: &mut Builder, op: &Op, function: Unary) -> Lowered {
    let [x] = op.inputs()?;
    elementwise::unary(b, function, x)
}

fn plain(b: &mut Builder, op: &Op, onnx: &'static str) -> Lowered {
    unary(b, op, Unary::Plain(onnx))
}

fn binary(b: &mut Builder, op: &Op, function: Binary) -> Lowered {
    let [x, y] = op.inputs()?;
    elementwise::binary(b, function, x, y)
}

fn pairwise(b: &mut Builder, op: &Op, onnx: &'static str) -> Lowered {
    binary(b, op, Binary::Plain(onnx))
}

/// Compares strings as well as numbers.
fn equality(b: &mut Builder, op: &Op, function: Binary) -> Lowered {
    if b.datatype(op.input(0)?) == DataType::Bytes {
        return binary(b, op, function);
    }
    let (x, y) = (op.real(b, 0)?, op.real(b, 1)?);
    elementwise::binary(b, function, x, y)
}

fn fused(b: &mut Builder, op: &Op, onnx: &'static str, options: u16) -> Lowered {
    // The second option of ADD and SUB chooses between two INT16 kernels that mean the same.
    let known = if matches!(onnx, "Add" | "Sub") { 2 } else { 1 };
    let y = pairwise(b, op, onnx)?;
    op.activate(b, y, op.options(options, known)?.number(0)?)
}

fn softmax(b: &mut Builder, op: &Op) -> Lowered {
    let ([x], beta) = (op.inputs()?, op.options(9, 1)?.number::<f32>(0)?);
    let x = if beta == 1.0 { x } else { b.op_scalar("Mul", x, beta.into())? };
    elementwise::softmax(b, x)
}

fn l2_normalize(b: &mut Builder, op: &Op) -> Lowered {
    let y = elementwise::l2_normalize(b, op.input(0)?, 1e-6)?;
    op.activate(b, y, op.options(12, 1)?.number(0)?)
}

fn reduce(b: &mut Builder, op: &Op, reduction: Reduction) -> Lowered {
    let [x, axes] = op.inputs()?;
    reduce::reduce(b, reduction, x, axes, op.options(27, 1)?.flag(0)?)
}

/// Quantization keeps the order of numbers, so the stored integers can be compared instead.
fn arg_extreme(b: &mut Builder, op: &Op, largest: bool) -> Lowered {
    // The option repeats the output's type.
    op.options(if largest { 40 } else { 57 }, 1)?;
    let [x, axis] = op.inputs()?;
    reduce::arg_extreme(b, largest, x, axis, op.result()?.datatype()?)
}

fn cumsum(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, axis], options) = (op.inputs()?, op.options(102, 2)?);
    reduce::cumsum(b, x, axis, options.flag(0)?, options.flag(1)?)
}

/// A cast takes no notice of scales, and keeps the real part of a complex number.
fn cast(b: &mut Builder, op: &Op) -> Lowered {
    // The options repeat the two types.
    op.options(37, 2)?;
    let x = match &op.operand(0)?.item {
        Item::Complex([real, _]) => *real,
        other => storage::release(b, other.value()?, op.declared(0)?)?,
    };
    let datatype = op.result()?.datatype()?;
    if [b.datatype(x), datatype].contains(&DataType::Bytes) {
        unsupported!("strings");
    }
    let to_integers = b.is_float(x) && !elements::is_float(datatype) && datatype != DataType::Bool;
    let y = if to_integers { elementwise::saturating_cast(b, x, datatype)? } else { b.cast(x, datatype)? };
    storage::hold(b, y)
}

fn bitcast(b: &mut Builder, op: &Op) -> Lowered {
    let (from, to) = (op.declared(0)?.datatype()?, op.result()?.datatype()?);
    if from != to && (from.width() != to.width() || elements::is_float(from) || elements::is_float(to)) {
        unsupported!("{from} read as {to}");
    }
    cast(b, op)
}

fn right_shift(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, places], bits) = (op.inputs()?, 8 * op.result()?.datatype()?.width().unwrap_or(8));
    if bits > 32 {
        unsupported!("64-bit integers");
    }
    // ONNX shifts only unsigned integers. FP64 holds these quotients exactly.
    let powers = b.constant(elements::vector((0..bits).map(|places| (1u64 << places) as f64).collect()));
    let (places, wide) = (b.cast(places, DataType::I32)?, b.cast(x, DataType::F64)?);
    let places = clip(b, places, 0.0, bits as f64 - 1.0)?;
    let divisors = b.op("Gather", &[powers, places])?;
    let y = elementwise::binary(b, Binary::FloorDiv, wide, divisors)?;
    b.cast(y, b.datatype(x))
}

fn bucketize(b: &mut Builder, op: &Op) -> Lowered {
    let [x] = op.inputs()?;
    reduce::bucketize(b, x, &op.options(115, 1)?.numbers::<f32>(0)?)
}

/// Rounds to a grid between two bounds, which is moved so that zero lies on it.
fn fake_quant(b: &mut Builder, op: &Op) -> Lowered {
    let options = op.options(58, 4)?;
    let (least, greatest, bits) = (options.number::<f32>(0)?, options.number::<f32>(1)?, options.int(2)?);
    if options.flag(3)? {
        unsupported!("a narrow range");
    }
    if !(2..=16).contains(&bits) || least >= greatest {
        invalid!("it has {bits} bits from {least} to {greatest}");
    }
    let last = ((1 << bits) - 1) as f32;
    let scale = (greatest - least) / last;
    let start = f64::from(-(-least / scale).clamp(0.0, last).round() * scale);
    let x = b.op_scalar("Sub", op.input(0)?, start)?;
    let steps = b.op_scalar("Div", x, scale.into())?;
    let steps = b.op_scalar("Add", steps, 0.5)?;
    let steps = b.op("Floor", &[steps])?;
    let steps = clip(b, steps, 0.0, last.into())?;
    let y = b.op_scalar("Mul", steps, scale.into())?;
    b.op_scalar("Add", y, start)
}
