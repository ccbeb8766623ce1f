//! Rejects the inputs that TensorFlow and LiteRT reject, where ONNX's operators would answer them.

use super::elementwise::select;
use super::shape::{as_scalar, as_vector, concat, extent, shape_of};
use super::slice::{along, between};
use crate::convert::graph::{Builder, Lowered, Value, invalid};
use crate::tensor::DataType;

/// Makes an output depend on every check, so that no engine leaves one out.
pub fn enforce(b: &mut Builder) -> Lowered<()> {
    let mut zero = None;
    for (message, fails) in b.checks() {
        match b.number(fails) {
            Some(0.0) => {}
            Some(_) => invalid!("it rejects every input: {message}"),
            None => {
                let passed = b.zeros_unless(fails, DataType::I32, &message)?;
                zero = Some(zero.map_or(Ok(passed), |earlier| b.op("Add", &[earlier, passed]))?);
            }
        }
    }
    let numeric = b.outputs.iter().position(|port| b.datatype(port.value) != DataType::Bytes).unwrap_or(0);
    if let (Some(zero), Some(output)) = (zero, b.outputs.get(numeric).map(|port| port.value)) {
        let never = b.cast(zero, DataType::Bool)?;
        b.outputs[numeric].value = select(b, never, output, output)?;
    }
    Ok(())
}

/// What `x` was picked, reshaped or cast from.
pub fn rearranged_from(b: &Builder, x: Value) -> Value {
    b.source(x, |op| matches!(op, "Cast" | "Gather" | "Reshape" | "Slice" | "Squeeze" | "Unsqueeze"))
}

/// Extents and positions need no check, which would only slow the model down.
fn is_never_negative(b: &Builder, x: Value) -> bool {
    let source = rearranged_from(b, x);
    ["ArgMax", "ArgMin", "NonZero", "Shape", "Size"].iter().any(|op| b.made_by(source, op).is_some())
}

/// `what` names the numbers in the message, as in "a size".
pub fn not_negative(b: &mut Builder, x: Value, what: &str) -> Lowered<()> {
    if is_never_negative(b, x) {
        return Ok(());
    }
    let x = if b.is_float(x) { x } else { as_index(b, x)? };
    let fails = b.op_scalar("Less", x, 0.0)?;
    b.reject_if(fails, &format!("{what} is negative"))
}

/// Integers in one of the two types that ONNX takes as indices.
fn as_index(b: &mut Builder, x: Value) -> Lowered {
    b.cast(
        x,
        if b.datatype(x).width() < Some(4) || b.datatype(x) == DataType::I32 {
            DataType::I32
        } else {
            DataType::I64
        },
    )
}

/// Gives back indices once they are known to lie from 0 to below `limits`, which broadcast against them. ONNX
/// would count a negative one from the end. With no limits, it is the engines that reject one that is too large.
///
/// Unlike `Builder::reject_if` this works element by element, so requests can still be batched.
pub fn indices(b: &mut Builder, indices: Value, limits: Option<Value>) -> Lowered {
    if is_never_negative(b, indices) {
        return Ok(indices);
    }
    let indices = as_index(b, indices)?;
    let mut fails = b.op_scalar("Less", indices, 0.0)?;
    if let Some(limits) = limits {
        let limits = b.cast(limits, b.datatype(indices))?;
        let is_beyond = b.op("GreaterOrEqual", &[indices, limits])?;
        fails = b.op("Or", &[fails, is_beyond])?;
    }
    let problem = match limits.and_then(|limits| b.number(limits)) {
        Some(limit) => format!("an index is not from 0 to {}", limit - 1.0),
        None => "an index is negative or too large".to_owned(),
    };
    if b.tensor(fails).is_some() {
        return b.reject_if(fails, &problem).map(|()| indices);
    }
    let zeros = b.zeros_unless(fails, b.datatype(indices), &b.located(&problem))?;
    b.op("Add", &[indices, zeros])
}

/// Checks indices into one axis of `x`.
pub fn indices_along(b: &mut Builder, given: Value, x: Value, axis: i64) -> Lowered {
    let length = b.axis(x, axis).ok().map(|axis| extent(b, x, axis)).transpose()?;
    let limit = length.map(|length| as_scalar(b, length)).transpose()?;
    indices(b, given, limit)
}

/// Checks rows of indices into the first axes of `x`.
pub fn coordinates(b: &mut Builder, given: Value, x: Value) -> Lowered {
    let Ok(last) = b.axis(given, -1) else { return indices(b, given, None) };
    let (shape, start, depth) = (shape_of(b, x, DataType::I64)?, b.ints(&[0]), extent(b, given, last)?);
    let limits = between(b, shape, &[0], start, depth, &[1])?;
    indices(b, given, Some(limits))
}

/// With a `count`, each id must be below it. With none, the ids must rise from zero or above.
pub fn segment_ids(b: &mut Builder, ids: Value, count: Option<Value>) -> Lowered<()> {
    let ids = as_vector(b, ids)?;
    if let Some(count) = count {
        let count = as_vector(b, count)?;
        let fails = b.op("GreaterOrEqual", &[ids, count])?;
        return b.reject_if(fails, "a segment id is not below the number of segments");
    }
    let zero = b.ints(&[0]);
    let shifted = concat(b, &[zero, ids], 0)?;
    let previous = along(b, shifted, 0, 0, -1)?;
    let fails = b.op("Less", &[ids, previous])?;
    b.reject_if(fails, "the segment ids are negative or not sorted")
}

/// `wanted` is an INT64 vector of one element.
pub fn extent_is(b: &mut Builder, x: Value, axis: usize, wanted: Value, problem: &str) -> Lowered<()> {
    let given = extent(b, x, axis)?;
    let holds = b.op("Equal", &[given, wanted])?;
    b.require(holds, problem)
}

/// A range must lead from its start towards its limit. ONNX's is empty otherwise.
pub fn range(b: &mut Builder, [start, limit, step]: [Value; 3]) -> Lowered<()> {
    if b.number(start) == Some(0.0) && b.number(step).is_some_and(|step| step > 0.0) {
        return not_negative(b, limit, "the limit of a range from 0");
    }
    let (rises, falls) = (b.op_scalar("Greater", step, 0.0)?, b.op_scalar("Less", step, 0.0)?);
    let (is_above, is_below) = (b.op("Greater", &[start, limit])?, b.op("Less", &[start, limit])?);
    let ways = [b.op("And", &[rises, is_above])?, b.op("And", &[falls, is_below])?];
    let fails = b.op("Or", &ways)?;
    b.reject_if(fails, "a range leads away from its limit")
}
