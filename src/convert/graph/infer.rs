//! The type and shape of each operator's output.
//!
//! These rules also validate: a node that passes here is safe to fold.

use super::elements::type_code;
use super::{Builder, Dim, Fact, Lowered, Node, Value, extent, infer_shape, invalid, resolve_axis};
use crate::tensor::DataType;

/// Operators that map each element of their first input on its own. Other inputs are scalars.
#[rustfmt::skip]
pub const ELEMENTWISE: &[&str] = &[
    "Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Cast", "Ceil", "Clip", "Cos",
    "Cosh", "DequantizeLinear", "Elu", "Erf", "Exp", "Floor", "HardSigmoid", "HardSwish", "Identity", "IsInf",
    "IsNaN", "LeakyRelu", "Log", "Neg", "Not", "QuantizeLinear", "Reciprocal", "Relu", "Round", "Selu",
    "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Tan", "Tanh",
];

/// Operators that broadcast their inputs against each other.
#[rustfmt::skip]
pub const BROADCASTING: &[&str] = &[
    "Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Equal", "Greater",
    "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mod", "Mul", "Or", "Pow", "PRelu", "Sub", "Where",
    "Xor",
];

pub const REDUCING: &[&str] = &["ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"];

pub(super) type Shape = Option<Vec<Dim>>;

pub(super) fn output(b: &Builder, node: &Node) -> Lowered<Fact> {
    Ok(Fact::new(datatype(b, node)?, shape(b, node)?))
}

fn datatype(b: &Builder, node: &Node) -> Lowered<DataType> {
    let alike = match node.op {
        "Where" => node.inputs.get(1..).unwrap_or_default(),
        "Concat" | "MatMul" | "Conv" | "ConvTranspose" | "Range" => &node.inputs,
        op if BROADCASTING.contains(&op) => &node.inputs,
        _ => node.inputs.get(..1).unwrap_or_default(),
    };
    if alike.is_empty() || alike.contains(&Value::ABSENT) {
        invalid!("an input is missing");
    }
    let first = b.datatype(alike[0]);
    if let Some(&other) = alike.iter().find(|&&input| b.datatype(input) != first) {
        invalid!("its inputs are both {first} and {}", b.datatype(other));
    }
    Ok(match node.op {
        "Equal" | "Greater" | "GreaterOrEqual" | "Less" | "LessOrEqual" | "IsInf" | "IsNaN" => DataType::Bool,
        "ArgMax" | "ArgMin" | "NonMaxSuppression" | "NonZero" | "Shape" | "Size" => DataType::I64,
        "Cast" => {
            let named = |datatype: &&DataType| node.int("to") == Some(type_code(**datatype).into());
            *DataType::ALL.iter().find(named).unwrap_or(&first)
        }
        "DequantizeLinear" => DataType::F32,
        "QuantizeLinear" => b.datatype(node.input(2)),
        "MatMulInteger" => DataType::I32,
        _ => first,
    })
}

fn shape(b: &Builder, node: &Node) -> Lowered<Shape> {
    let of = |position| b.shape(node.input(position));
    let own = || of(0).map(<[Dim]>::to_vec);
    Ok(match node.op {
        op if ELEMENTWISE.contains(&op) => own(),
        "CumSum" | "LogSoftmax" | "LRN" | "ReverseSequence" | "ScatterElements" | "ScatterND" | "Softmax"
        | "Trilu" => own(),
        op if BROADCASTING.contains(&op) => {
            let Some(shapes) = (0..node.inputs.len()).map(of).collect::<Option<Vec<_>>>() else {
                return Ok(None);
            };
            Some(shapes.into_iter().try_fold(Vec::new(), |all, shape| broadcast(&all, shape))?)
        }
        op if REDUCING.contains(&op) => {
            let axes = match node.input(1) {
                Value::ABSENT => None,
                axes => Some(b.known_ints(axes, "axes")?),
            };
            reduced(of(0), axes, node.int("keepdims") != Some(0))?
        }
        "ArgMax" | "ArgMin" => {
            reduced(of(0), Some(vec![node.int("axis").unwrap_or(0)]), node.int("keepdims") != Some(0))?
        }
        "Shape" => Some(vec![of(0).map(<[Dim]>::len)]),
        "Size" => Some(Vec::new()),
        "NonZero" => Some(vec![of(0).map(<[Dim]>::len), None]),
        "NonMaxSuppression" => Some(vec![None, Some(3)]),
        "GatherElements" => of(1).map(<[Dim]>::to_vec),
        "Range" => Some(vec![range_length(b, node)?]),
        "MatMul" | "MatMulInteger" => of(0).zip(of(1)).map(|(x, y)| product(x, y)).transpose()?,
        "Conv" | "ConvTranspose" => Some(windowed(b, node, node.input(1))?),
        "QLinearConv" => Some(windowed(b, node, node.input(3))?),
        "AveragePool" | "MaxPool" => Some(windowed(b, node, Value::ABSENT)?),
        "GlobalAveragePool" => reduced(of(0), of(0).map(|x| (2..x.len() as i64).collect()), true)?,
        _ => infer_shape::rearranged(b, node)?,
    })
}

pub fn broadcast(a: &[Dim], b: &[Dim]) -> Lowered<Vec<Dim>> {
    let rank = a.len().max(b.len());
    let at =
        |shape: &[Dim], axis: usize| (axis + shape.len()).checked_sub(rank).map_or(Some(1), |i| shape[i]);
    let merge = |axis| match (at(a, axis), at(b, axis)) {
        (Some(1), other) | (other, Some(1)) | (None, other) | (other, None) => Ok(other),
        (x, y) if x == y => Ok(x),
        (Some(x), Some(y)) => invalid!("extents {x} and {y} do not broadcast"),
    };
    (0..rank).map(merge).collect()
}

fn reduced(shape: Option<&[Dim]>, axes: Option<Vec<i64>>, keep: bool) -> Lowered<Shape> {
    let Some(shape) = shape else { return Ok((axes.is_none() && !keep).then(Vec::new)) };
    let axes: Vec<_> = match axes {
        Some(axes) => axes.into_iter().map(|axis| resolve_axis(axis, shape.len())).collect::<Lowered<_>>()?,
        None => (0..shape.len()).collect(),
    };
    let each = |(axis, &dim)| if axes.contains(&axis) { keep.then_some(Some(1)) } else { Some(dim) };
    Ok(Some(shape.iter().enumerate().filter_map(each).collect()))
}

fn range_length(b: &Builder, node: &Node) -> Lowered<Dim> {
    let [Some(start), Some(limit), Some(step)] = [0, 1, 2].map(|i| b.number(node.input(i))) else {
        return Ok(None);
    };
    // TensorFlow counts in the elements' own precision: 0.3 / 0.1 is three steps, not a little more.
    let steps = match b.datatype(node.input(0)) {
        DataType::F32 => f64::from((limit - start) as f32 / step as f32),
        _ => (limit - start) / step,
    };
    extent(steps.ceil().max(0.0) as i64).map(Some)
}

fn product(x: &[Dim], y: &[Dim]) -> Lowered<Vec<Dim>> {
    let ([x_batch @ .., rows, x_inner], [y_batch @ .., y_inner, columns]) = (x, y) else {
        invalid!("a matrix has fewer than two axes")
    };
    if x_inner.zip(*y_inner).is_some_and(|(a, b)| a != b) {
        invalid!("the matrices' inner extents differ");
    }
    Ok([broadcast(x_batch, y_batch)?, vec![*rows, *columns]].concat())
}

/// Convolutions and pools. Lowerings give them every attribute, and `pads` unless it depends on the input.
fn windowed(b: &Builder, node: &Node, weights: Value) -> Lowered<Vec<Dim>> {
    let kernel = node.ints("kernel_shape").unwrap_or_default();
    let spatial = kernel.len();
    let mut shape = b.shape(node.input(0)).map_or(vec![None; spatial + 2], <[Dim]>::to_vec);
    if shape.len() != spatial + 2 {
        invalid!("its input has rank {}, not {}", shape.len(), spatial + 2);
    }
    let transposed = node.op == "ConvTranspose";
    if weights != Value::ABSENT {
        let groups = node.int("group").unwrap_or(1) as usize;
        let (first, second) = (b.dim(weights, 0), b.dim(weights, 1).map(|each| each * groups));
        let (taken, given) = if transposed { (first, second) } else { (second, first) };
        if taken.zip(shape[1]).is_some_and(|(a, b)| a != b) {
            invalid!("its weights do not fit its input's channels");
        }
        shape[1] = given;
    }
    let at = |name, i: usize, default| node.ints(name).and_then(|all| all.get(i).copied()).unwrap_or(default);
    for (i, dim) in shape[2..].iter_mut().enumerate() {
        let Some(size) = dim.map(|size| size as i64) else { continue };
        let (stride, span) = (at("strides", i, 1), (kernel[i] - 1) * at("dilations", i, 1) + 1);
        let pads = at("pads", i, 0) + at("pads", i + spatial, 0);
        *dim = Some(extent(if transposed {
            (size - 1) * stride + span - pads + at("output_padding", i, 0)
        } else if node.attr("auto_pad").is_some() {
            (size + stride - 1) / stride
        } else {
            (size + pads - span).div_euclid(stride) + 1
        })?);
    }
    Ok(shape)
}
