//! Element-wise arithmetic, comparisons and activations.

use super::Lowering::{Binary, Items, One, Unary};
use super::Table;
use crate::convert::graph::{Builder, Fact, Lowered, Value, unsupported};
use crate::convert::lower::elementwise::{self, Binary as Two, Unary as Function, select};
use crate::convert::lower::shape::fill;
use crate::convert::tensorflow::item::Item;
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::Session;
use crate::tensor::DataType;

pub const OPERATORS: Table = &[
    ("Abs", Unary(Function::Plain("Abs"))),
    ("Acos", Unary(Function::Plain("Acos"))),
    ("Acosh", Unary(Function::Plain("Acosh"))),
    ("Asin", Unary(Function::Plain("Asin"))),
    ("Asinh", Unary(Function::Plain("Asinh"))),
    ("Atan", Unary(Function::Plain("Atan"))),
    ("Atanh", Unary(Function::Plain("Atanh"))),
    ("Ceil", Unary(Function::Plain("Ceil"))),
    ("Cos", Unary(Function::Plain("Cos"))),
    ("Cosh", Unary(Function::Plain("Cosh"))),
    ("Elu", Unary(Function::Plain("Elu"))),
    ("Erf", Unary(Function::Plain("Erf"))),
    ("Exp", Unary(Function::Plain("Exp"))),
    ("Floor", Unary(Function::Plain("Floor"))),
    ("Inv Reciprocal", Unary(Function::Plain("Reciprocal"))),
    ("Invert", Unary(Function::Plain("BitwiseNot"))),
    ("IsInf", Unary(Function::Plain("IsInf"))),
    ("IsNan", Unary(Function::Plain("IsNaN"))),
    ("Log", Unary(Function::Plain("Log"))),
    ("LogicalNot", Unary(Function::Plain("Not"))),
    ("Neg", Unary(Function::Plain("Neg"))),
    ("Relu", Unary(Function::Relu)),
    ("Relu6", Unary(Function::Relu6)),
    ("Rsqrt", Unary(Function::Rsqrt)),
    ("Selu", Unary(Function::Plain("Selu"))),
    ("Sigmoid", Unary(Function::Plain("Sigmoid"))),
    ("Sign", Unary(Function::Plain("Sign"))),
    ("Sin", Unary(Function::Plain("Sin"))),
    ("Sinh", Unary(Function::Plain("Sinh"))),
    ("Softplus", Unary(Function::Plain("Softplus"))),
    ("Softsign", Unary(Function::Plain("Softsign"))),
    ("Sqrt", Unary(Function::Plain("Sqrt"))),
    ("Square", Unary(Function::Square)),
    ("Tan", Unary(Function::Plain("Tan"))),
    ("Tanh", Unary(Function::Plain("Tanh"))),
    ("Atan2", Binary(Two::Atan2)),
    ("BitwiseAnd", Binary(Two::Plain("BitwiseAnd"))),
    ("BitwiseOr", Binary(Two::Plain("BitwiseOr"))),
    ("BitwiseXor", Binary(Two::Plain("BitwiseXor"))),
    ("Div RealDiv", Binary(Two::Plain("Div"))),
    ("FloorDiv", Binary(Two::FloorDiv)),
    ("FloorMod", Binary(Two::FloorMod)),
    ("Greater", Binary(Two::Plain("Greater"))),
    ("GreaterEqual", Binary(Two::Plain("GreaterOrEqual"))),
    ("Less", Binary(Two::Plain("Less"))),
    ("LessEqual", Binary(Two::Plain("LessOrEqual"))),
    ("LogicalAnd", Binary(Two::Plain("And"))),
    ("LogicalOr", Binary(Two::Plain("Or"))),
    ("Maximum", Binary(Two::Plain("Max"))),
    ("Minimum", Binary(Two::Plain("Min"))),
    ("Mul", Binary(Two::Plain("Mul"))),
    ("Pow", Binary(Two::Plain("Pow"))),
    ("SquaredDifference", Binary(Two::SquaredDifference)),
    ("Sub", Binary(Two::Plain("Sub"))),
    ("Add AddV2 AddN", One(add)),
    ("Cast", One(cast)),
    ("ClipByValue", One(clip)),
    ("DivNoNan MulNoNan Xdivy Xlog1py Xlogy", One(zero_wins)),
    ("Equal NotEqual", One(equality)),
    ("Erfc", One(erfc)),
    ("Expm1", One(expm1)),
    ("IsFinite", One(is_finite)),
    ("LeakyRelu", One(|b, op| elementwise::leaky_relu(b, op.input()?, op.float("alpha", 0.2)?))),
    ("Log1p", One(|b, op| log1p(b, op.input()?))),
    ("LogSoftmax", One(|b, op| elementwise::log_softmax(b, op.input()?))),
    ("Mod TruncateMod", One(truncated_remainder)),
    ("RandomStandardNormal RandomUniform", Items(|s, b, op| Ok(vec![Item::Tensor(random(s, b, op)?)]))),
    ("Rint Round", One(round)),
    ("Select SelectV2", One(choose)),
    ("Softmax", One(|b, op| elementwise::softmax(b, op.input()?))),
    ("TruncateDiv", One(truncated_quotient)),
];

fn add(b: &mut Builder, op: &Op) -> Lowered {
    let terms = op.all_inputs()?;
    if terms.iter().any(|&term| b.datatype(term) == DataType::Bytes) {
        return super::strings::concatenate(b, &terms);
    }
    elementwise::add_n(b, &terms)
}

fn cast(b: &mut Builder, op: &Op) -> Lowered {
    if op.flag("Truncate", false)? {
        unsupported!("Truncate");
    }
    b.cast(op.input()?, op.datatype("DstT", None)?)
}

fn clip(b: &mut Builder, op: &Op) -> Lowered {
    let [x, low, high] = op.inputs()?;
    let capped = b.op("Min", &[x, high])?;
    b.op("Max", &[capped, low])
}

/// One operand being zero makes the result zero, even where it would be infinite or undefined.
fn zero_wins(b: &mut Builder, op: &Op) -> Lowered {
    let [x, y] = op.inputs()?;
    let (operation, operand, decider) = match op.operator() {
        "DivNoNan" => ("Div", y, y),
        "MulNoNan" => ("Mul", y, y),
        "Xdivy" => ("Div", y, x),
        "Xlogy" => ("Mul", b.op("Log", &[y])?, x),
        _ => ("Mul", log1p(b, y)?, x),
    };
    let (plain, zero) = (b.op(operation, &[x, operand])?, b.scalar(b.datatype(x), 0.0));
    let is_zero = b.op("Equal", &[decider, zero])?;
    select(b, is_zero, zero, plain)
}

fn equality(b: &mut Builder, op: &Op) -> Lowered {
    // Shapes that do not broadcast are an error for us either way.
    op.ignore(&["incompatible_shape_error"]);
    let [x, y] = op.inputs()?;
    elementwise::binary(b, if op.is("Equal") { Two::Plain("Equal") } else { Two::NotEqual }, x, y)
}

fn erfc(b: &mut Builder, op: &Op) -> Lowered {
    let x = op.input()?;
    let (one, erf) = (b.scalar(b.datatype(x), 1.0), b.op("Erf", &[x])?);
    b.op("Sub", &[one, erf])
}

/// `tanh(x / 2) * (exp(x) + 1)` keeps its precision near zero.
fn expm1(b: &mut Builder, op: &Op) -> Lowered {
    let x = op.input()?;
    let (half, power) = (b.op_scalar("Mul", x, 0.5)?, b.op("Exp", &[x])?);
    let factors = [b.op("Tanh", &[half])?, b.op_scalar("Add", power, 1.0)?];
    b.op("Mul", &factors)
}

/// Near zero, where adding one would round `x` away, three terms of the series are exact enough.
fn log1p(b: &mut Builder, x: Value) -> Lowered {
    let raised = b.op_scalar("Add", x, 1.0)?;
    let (far, mut series) = (b.op("Log", &[raised])?, b.op_scalar("Div", x, 3.0)?);
    for coefficient in [-0.5, 1.0] {
        series = b.op_scalar("Add", series, coefficient)?;
        series = b.op("Mul", &[series, x])?;
    }
    let size = b.op("Abs", &[x])?;
    let is_near = b.op_scalar("Less", size, if b.datatype(x) == DataType::F64 { 1e-4 } else { 1e-2 })?;
    select(b, is_near, series, far)
}

fn is_finite(b: &mut Builder, op: &Op) -> Lowered {
    let size = b.op("Abs", &[op.input()?])?;
    b.op_scalar("Less", size, f64::INFINITY)
}

fn round(b: &mut Builder, op: &Op) -> Lowered {
    let x = op.input()?;
    if b.is_float(x) { b.op("Round", &[x]) } else { Ok(x) }
}

fn choose(b: &mut Builder, op: &Op) -> Lowered {
    let [condition, yes, no] = op.inputs()?;
    if op.is("Select") {
        elementwise::select_rows(b, condition, yes, no)
    } else {
        select(b, condition, yes, no)
    }
}

fn truncated_quotient(b: &mut Builder, op: &Op) -> Lowered {
    let quotient = b.op("Div", &op.inputs::<2>()?)?;
    if !b.is_float(quotient) {
        return Ok(quotient);
    }
    let (down, up) = (b.op("Floor", &[quotient])?, b.op("Ceil", &[quotient])?);
    let is_negative = b.op_scalar("Less", quotient, 0.0)?;
    select(b, is_negative, up, down)
}

fn truncated_remainder(b: &mut Builder, op: &Op) -> Lowered {
    let [x, y] = op.inputs()?;
    if b.is_float(x) {
        return b.op_with("Mod", &[x, y], [("fmod", true.into())]);
    }
    let quotient = b.op("Div", &[x, y])?;
    let whole = b.op("Mul", &[quotient, y])?;
    b.op("Sub", &[x, whole])
}

fn random(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered {
    /// TensorFlow draws 23 bits, so that dropout's `floor(1 + draw)` is never 2.
    const STEPS: f64 = (1 << 23) as f64;
    // No engine draws the same numbers from a seed as TensorFlow. Many graphs have a seeded dropout in a training
    // branch that never runs, so there only a request that takes the branch is rejected.
    if [op.int("seed", 0)?, op.int("seed2", 0)?] != [0, 0] {
        if s.open_branches == 0 {
            unsupported!("a seed");
        }
        let always = b.scalar(DataType::Bool, 1.0);
        b.reject_if(always, "they lead to random numbers from a seed, which only TensorFlow can draw")?;
    }
    if op.datatype("dtype", None)? != DataType::F32 {
        unsupported!("a type other than float32");
    }
    let zero = b.scalar(DataType::F32, 0.0);
    let [shape] = s.tensors(b, op.items()?.each_ref())?;
    let like = fill(b, shape, zero)?;
    let fact = Fact::new(DataType::F32, b.dims(like).ok());
    if op.is("RandomStandardNormal") {
        return Ok(b.op_typed("RandomNormalLike", &[like], [], vec![fact])?[0]);
    }
    let draws = b.op_typed("RandomUniformLike", &[like], [("high", (STEPS as f32).into())], vec![fact])?;
    let draws = b.op("Floor", &draws)?;
    let draws = b.op_scalar("Min", draws, STEPS - 1.0)?;
    b.op_scalar("Div", draws, STEPS)
}
