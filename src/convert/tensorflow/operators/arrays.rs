//! Operators that make, reshape, cut and join tensors.

use super::Lowering::{Items, Many, One};
use super::Table;
use crate::convert::graph::{Builder, Fact, Lowered, extent, invalid};
use crate::convert::lower::elementwise::{Binary, binary};
use crate::convert::lower::index::gather;
use crate::convert::lower::{checks, pad, shape, slice};
use crate::convert::tensorflow::constant;
use crate::convert::tensorflow::item::Item;
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::proto::Setting;
use crate::convert::tensorflow::session::{Session, know_rank};
use crate::tensor::DataType;

pub const OPERATORS: Table = &[
    ("BroadcastArgs", One(|b, op| op.with_two(b, shape::broadcast_shapes))),
    ("BroadcastTo", One(|b, op| op.with_two(b, shape::broadcast_to))),
    ("Concat ConcatV2", One(concat)),
    ("Const", Items(literal)),
    (
        "Empty",
        One(|b, op| {
            // Without it, any content will do.
            op.ignore(&["init"]);
            let zero = b.scalar(op.datatype("dtype", None)?, 0.0);
            shape::fill(b, op.input()?, zero)
        }),
    ),
    ("EnsureShape", One(ensure_shape)),
    ("ExpandDims", One(|b, op| op.with_two(b, shape::expand_dims))),
    (
        "Fill",
        One(|b, op| {
            op.ignore(&["index_type"]);
            op.with_two(b, shape::fill)
        }),
    ),
    ("LinSpace", One(lin_space)),
    (
        "MirrorPad",
        One(|b, op| {
            let [x, paddings] = op.inputs()?;
            pad::mirror_pad(b, x, paddings, op.one_of("mode", &["REFLECT", "SYMMETRIC"])? == "SYMMETRIC")
        }),
    ),
    ("OnesLike", One(|b, op| shape::filled_like(b, op.input()?, 1.0))),
    ("Pack", One(|b, op| shape::pack(b, &op.all_inputs()?, op.int("axis", 0)?))),
    ("Pad PadV2", One(padded)),
    (
        "Range",
        One(|b, op| {
            let [start, limit, step] = op.inputs()?;
            checks::range(b, [start, limit, step])?;
            shape::range(b, start, limit, step)
        }),
    ),
    (
        "Rank",
        One(|b, op| {
            let extents = shape::shape_of(b, op.input()?, DataType::I64)?;
            shape::size_of(b, extents, DataType::I32)
        }),
    ),
    ("Reshape", One(|b, op| op.with_two(b, shape::reshape))),
    (
        "ReverseSequence",
        One(|b, op| {
            let [x, lengths] = op.inputs()?;
            slice::reverse_sequence(b, x, lengths, op.int("seq_dim", None)?, op.int("batch_dim", 0)?)
        }),
    ),
    ("ReverseV2", One(|b, op| op.with_two(b, slice::reverse))),
    ("Roll", One(roll)),
    (
        "Shape ShapeN",
        Many(|b, op| {
            let datatype = op.datatype("out_type", DataType::I32)?;
            op.all_inputs()?.into_iter().map(|x| shape::shape_of(b, x, datatype)).collect()
        }),
    ),
    ("Size", One(|b, op| shape::size_of(b, op.input()?, op.datatype("out_type", DataType::I32)?))),
    (
        "Slice",
        One(|b, op| {
            let [x, begin, size] = op.inputs()?;
            know_rank(b, x, b.dim(begin, 0));
            slice::slice(b, x, begin, size)
        }),
    ),
    (
        "Split",
        Many(|b, op| {
            let [axis, x] = op.inputs()?;
            slice::split(b, x, axis, extent(op.int("num_split", None)?)?)
        }),
    ),
    (
        "SplitV",
        Many(|b, op| {
            let [x, sizes, axis] = op.inputs()?;
            b.refine(sizes, &[Some(extent(op.int("num_split", None)?)?)]);
            slice::split_sizes(b, x, sizes, axis)
        }),
    ),
    ("Squeeze", One(squeeze)),
    ("StridedSlice", One(strided_slice)),
    (
        "Tile",
        One(|b, op| {
            let [x, repeats] = op.inputs()?;
            know_rank(b, x, b.dim(repeats, 0));
            shape::tile(b, x, repeats)
        }),
    ),
    ("Transpose", One(|b, op| op.with_two(b, shape::transpose))),
    (
        "Unpack",
        Many(|b, op| slice::unpack(b, op.input()?, op.int("axis", 0)?, extent(op.int("num", None)?)?)),
    ),
    ("ZerosLike", One(|b, op| shape::filled_like(b, op.input()?, 0.0))),
];

/// A constant is read once, however many calls and iterations of a loop pass through its node.
fn literal(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.datatype("dtype", None)?;
    let tensor =
        op.get("value", None, |setting| if let Setting::Tensor(x) = setting { Some(x) } else { None })?;
    let value = match s.constants.get(&std::ptr::from_ref(op.node)) {
        Some(&known) if b.tensor(known).is_some() => known,
        _ => constant::lower(b, tensor)?,
    };
    s.constants.insert(op.node, value);
    Ok(vec![Item::Tensor(value)])
}

fn concat(b: &mut Builder, op: &Op) -> Lowered {
    let inputs = op.all_inputs()?;
    let split = if op.is("Concat") { inputs.split_first() } else { inputs.split_last() };
    let Some((&axis, parts)) = split else { invalid!("it has no inputs") };
    shape::concat(b, parts, b.known_int(axis, "an axis")?)
}

/// Trusts the declared rank, and checks the extents.
fn ensure_shape(b: &mut Builder, op: &Op) -> Lowered {
    let (x, dims) = (op.input()?, op.shape("shape")?);
    know_rank(b, x, dims.as_ref().map(Vec::len));
    for (axis, dim) in dims.into_iter().flatten().enumerate() {
        if let Some(wanted) = dim {
            let (problem, wanted) =
                (format!("axis {axis} of a tensor is not {wanted} long"), b.ints(&[wanted as i64]));
            checks::extent_is(b, x, axis, wanted, &problem)?;
        }
    }
    Ok(x)
}

fn lin_space(b: &mut Builder, op: &Op) -> Lowered {
    let [start, stop, count] = op.inputs()?;
    let (places, gaps) = (shape::count_to(b, count)?, b.op_scalar("Sub", count, 1.0)?);
    let gaps = b.op_scalar("Max", gaps, 1.0)?;
    let (places, gaps) = (b.cast(places, b.datatype(start))?, b.cast(gaps, b.datatype(start))?);
    let length = b.op("Sub", &[stop, start])?;
    let step = b.op("Div", &[length, gaps])?;
    let offsets = b.op("Mul", &[places, step])?;
    b.op("Add", &[start, offsets])
}

fn padded(b: &mut Builder, op: &Op) -> Lowered {
    let [x, paddings, ref value @ ..] = op.all_inputs()?[..] else { invalid!("an input is missing") };
    know_rank(b, x, b.dim(paddings, 0));
    let pad = if b.datatype(x) == DataType::Bytes { super::strings::pad_strings } else { pad::pad };
    pad(b, x, paddings, value.first().copied())
}

fn roll(b: &mut Builder, op: &Op) -> Lowered {
    let [mut x, shifts, axes] = op.inputs()?;
    let shifts = shape::as_vector(b, shifts)?;
    for (entry, axis) in (0..).zip(b.known_ints(axes, "axes")?) {
        let (length, shift) = (shape::extent(b, x, b.axis(x, axis)?)?, slice::pick(b, shifts, 0, entry)?);
        let places = shape::count_to(b, length)?;
        let sources = b.op("Sub", &[places, shift])?;
        let period = b.op_scalar("Max", length, 1.0)?;
        let sources = binary(b, Binary::FloorMod, sources, period)?;
        x = gather(b, x, sources, axis, 0)?;
    }
    Ok(x)
}

fn squeeze(b: &mut Builder, op: &Op) -> Lowered {
    let (x, axes) = (op.input()?, op.ints("squeeze_dims")?);
    if !axes.is_empty() || b.fixed_shape(x).is_some() {
        return shape::squeeze(b, x, axes);
    }
    // Which axes go, and so the rank, is known only when the model runs.
    Ok(b.op_typed("Squeeze", &[x], [], vec![Fact::new(b.datatype(x), None)])?[0])
}

fn strided_slice(b: &mut Builder, op: &Op) -> Lowered {
    let [x, begin, end, strides] = op.inputs()?;
    let shrink = op.int("shrink_axis_mask", 0)?;
    let masks = slice::Masks {
        // Unlike in TFLite, an index counts even where it is masked.
        begin: op.int("begin_mask", 0)? & !shrink,
        end: op.int("end_mask", 0)?,
        ellipsis: op.int("ellipsis_mask", 0)?,
        new_axis: op.int("new_axis_mask", 0)?,
        shrink,
    };
    slice::strided_slice(b, x, begin, end, strides, masks)
}
