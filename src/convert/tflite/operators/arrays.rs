//! Operators that shape, cut, join and pad tensors.

use super::Family;
use super::Lowering::{Held, HeldMany, Moves, Real};
use crate::convert::graph::{Builder, Lowered, Value, invalid, unsupported};
use crate::convert::lower::slice::{self, Masks};
use crate::convert::lower::{blocks, checks, pad, shape};
use crate::convert::tflite::op::{Item, Op};
use crate::convert::tflite::storage;
use crate::tensor::DataType;

pub const OPERATORS: Family = &[
    ("BATCH_TO_SPACE_ND", Moves(|b, op| blocks::batch_to_space(b, op.input(0)?, op.input(1)?, op.input(2)?))),
    ("BROADCAST_ARGS", Held(|b, op| shape::broadcast_shapes(b, op.input(0)?, op.input(1)?))),
    ("BROADCAST_TO", Moves(|b, op| shape::broadcast_to(b, op.input(0)?, op.input(1)?))),
    ("CONCATENATION", Moves(concatenation)),
    // Constants are made dense as they are read.
    ("DENSIFY", Held(|_, op| op.input(0))),
    ("DEPTH_TO_SPACE", Moves(|b, op| blocks::depth_to_space(b, op.input(0)?, op.options(94, 1)?.int(0)?))),
    ("EXPAND_DIMS", Moves(|b, op| shape::expand_dims(b, op.input(0)?, op.input(1)?))),
    ("FILL", Moves(|b, op| shape::fill(b, op.input(0)?, op.input(1)?))),
    ("MIRROR_PAD", Held(mirror_pad)),
    ("PACK", Moves(pack)),
    ("PAD", Held(pad)),
    ("PADV2", Held(pad)),
    ("RANGE", Real(range)),
    ("RANK", Held(|b, op| Ok(b.scalar(DataType::I32, b.rank(measured(op)?)? as f64)))),
    ("RESHAPE", Moves(reshape)),
    ("REVERSE_SEQUENCE", Moves(reverse_sequence)),
    ("REVERSE_V2", Moves(|b, op| slice::reverse(b, op.input(0)?, op.input(1)?))),
    ("SHAPE", Held(shape_of)),
    ("SLICE", Moves(|b, op| slice::slice(b, op.input(0)?, op.input(1)?, op.input(2)?))),
    ("SPACE_TO_BATCH_ND", Held(space_to_batch)),
    ("SPACE_TO_DEPTH", Moves(|b, op| blocks::space_to_depth(b, op.input(0)?, op.options(19, 1)?.int(0)?))),
    ("SPLIT", HeldMany(|b, op| slice::split(b, op.input(1)?, op.input(0)?, pieces(op, 35, 1)?))),
    ("SPLIT_V", HeldMany(split_sizes)),
    ("SQUEEZE", Moves(|b, op| shape::squeeze(b, op.input(0)?, &op.options(30, 1)?.ints(0)?))),
    ("STRIDED_SLICE", Moves(strided_slice)),
    ("TILE", Moves(|b, op| shape::tile(b, op.input(0)?, op.input(1)?))),
    ("TRANSPOSE", Moves(|b, op| shape::transpose(b, op.input(0)?, op.input(1)?))),
    (
        "UNPACK",
        HeldMany(|b, op| slice::unpack(b, op.input(0)?, op.options(64, 2)?.int(1)?, pieces(op, 64, 2)?)),
    ),
    ("ZEROS_LIKE", Real(|b, op| shape::filled_like(b, op.input(0)?, 0.0))),
];

/// A value with the shape of the first input.
fn measured(op: &Op) -> Lowered {
    match &op.operand(0)?.item {
        Item::Complex([real, _]) => Ok(*real),
        other => other.value(),
    }
}

fn range(b: &mut Builder, op: &Op) -> Lowered {
    let [start, limit, step] = op.inputs()?;
    checks::range(b, [start, limit, step])?;
    shape::range(b, start, limit, step)
}

fn shape_of(b: &mut Builder, op: &Op) -> Lowered {
    // The option repeats the output's type.
    op.options(55, 1)?;
    shape::shape_of(b, measured(op)?, op.result()?.datatype()?)
}

/// The number of outputs, which the first option repeats.
fn pieces(op: &Op, options: u16, known: usize) -> Lowered<usize> {
    let count = op.options(options, known)?.index(0)?;
    if count != op.results.len() {
        invalid!("it has {} outputs, not {count}", op.results.len());
    }
    Ok(count)
}

fn split_sizes(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    pieces(op, 79, 1)?;
    let [x, sizes, axis] = op.inputs()?;
    slice::split_sizes(b, x, sizes, axis)
}

fn reshape(b: &mut Builder, op: &Op) -> Lowered {
    let (x, options) = (op.input(0)?, op.options(17, 1)?);
    if op.has(1) && b.shape(op.input(1)?).is_none_or(|shape| shape.len() == 1) {
        return shape::reshape(b, x, op.input(1)?);
    }
    // Older files have the shape as an option, and write a scalar's as [0].
    let target = options.ints(0)?;
    shape::reshape_to(b, x, if target == [0] { &[] } else { &target })
}

/// An input in the scale of the output.
fn rescaled(b: &mut Builder, op: &Op, position: usize) -> Lowered {
    match (storage::pair(op.declared(position)?), storage::pair(op.result()?)) {
        (Some(own), Some(wanted)) if own != wanted => {
            let numbers = op.real(b, position)?;
            op.store(b, numbers)
        }
        _ => op.input(position),
    }
}

fn parts(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    (0..op.operands.len()).map(|position| rescaled(b, op, position)).collect()
}

fn concatenation(b: &mut Builder, op: &Op) -> Lowered {
    let (parts, options) = (parts(b, op)?, op.options(10, 2)?);
    if options.flag(1)? {
        unsupported!("a fused activation");
    }
    shape::concat(b, &parts, options.int(0)?)
}

fn pack(b: &mut Builder, op: &Op) -> Lowered {
    // The first option repeats the number of inputs.
    let parts = parts(b, op)?;
    shape::pack(b, &parts, op.options(59, 2)?.int(1)?)
}

fn strided_slice(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, begin, mut end, strides], options) = (op.inputs()?, op.options(32, 6)?);
    let masks = Masks {
        begin: options.int(0)?,
        end: options.int(1)?,
        ellipsis: options.int(2)?,
        new_axis: options.int(3)?,
        shrink: options.int(4)?,
    };
    if options.flag(5)? {
        // Each end counts from where its slice begins.
        if masks.begin != 0 || b.known_ints(begin, "").is_ok_and(|all| all.iter().any(|&start| start < 0)) {
            unsupported!("ends that count from a masked or negative beginning");
        }
        end = b.op("Add", &[begin, end])?;
    }
    slice::strided_slice(b, x, begin, end, strides, masks)
}

fn reverse_sequence(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, lengths], options) = (op.inputs()?, op.options(87, 2)?);
    slice::reverse_sequence(b, x, lengths, options.int(0)?, options.int(1)?)
}

/// Pads held elements in a type that ONNX Runtime can pad. `lower` gets the input and the filling.
fn padded(
    b: &mut Builder,
    x: Value,
    filling: Value,
    lower: impl FnOnce(&mut Builder, Value, Value) -> Lowered,
) -> Lowered {
    let held = b.datatype(x);
    let working = match held {
        DataType::Bool | DataType::I16 | DataType::U16 => DataType::I32,
        DataType::F16 | DataType::Bf16 => DataType::F32,
        DataType::Bytes => unsupported!("strings"),
        other => other,
    };
    let (x, filling) = (b.cast(x, working)?, b.cast(filling, working)?);
    let y = lower(b, x, filling)?;
    b.cast(y, held)
}

fn pad(b: &mut Builder, op: &Op) -> Lowered {
    let filling = if op.has(2) { rescaled(b, op, 2)? } else { storage::zero(b, op.result()?)? };
    padded(b, op.input(0)?, filling, |b, x, filling| pad::pad(b, x, op.input(1)?, Some(filling)))
}

fn mirror_pad(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, paddings], unused) = (op.inputs()?, storage::zero(b, op.result()?)?);
    let symmetric = match op.options(77, 1)?.number::<u8>(0)? {
        0 => false,
        1 => true,
        other => unsupported!("the mode {other}"),
    };
    padded(b, x, unused, |b, x, _| pad::mirror_pad(b, x, paddings, symmetric))
}

fn space_to_batch(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, block, paddings], zero) = (op.inputs()?, storage::zero(b, op.result()?)?);
    padded(b, x, zero, |b, x, zero| blocks::space_to_batch(b, x, block, paddings, Some(zero)))
}
