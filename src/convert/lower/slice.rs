//! Operators that slice, split, reverse or transpose tensors.

use super::checks;
use super::elementwise::select;
use super::reduce::{Reduction, reduce_axes};
use super::shape::{as_scalar, as_vector, concat, expand_axes, extent, permute, range};
use crate::convert::graph::{self, Builder, Lowered, MAX_RANK, Value, invalid, unsupported};

/// More pieces than any model cuts one tensor into.
const MAX_PIECES: usize = 1 << 16;

/// An ONNX Slice. `starts` and `ends` are INT64 vectors with an element for each of `axes`.
pub fn between(
    b: &mut Builder,
    x: Value,
    axes: &[i64],
    starts: Value,
    ends: Value,
    steps: &[i64],
) -> Lowered {
    let (axes, steps) = (b.ints(axes), b.ints(steps));
    b.op("Slice", &[x, starts, ends, axes, steps])
}

/// `x[start:end:step]` along one axis.
pub fn stepping(b: &mut Builder, x: Value, axis: i64, [start, end, step]: [i64; 3]) -> Lowered {
    let (start, end) = (b.ints(&[start]), b.ints(&[end]));
    between(b, x, &[axis], start, end, &[step])
}

/// `x[start:end]` along one axis.
pub fn along(b: &mut Builder, x: Value, axis: i64, start: i64, end: i64) -> Lowered {
    stepping(b, x, axis, [start, end, 1])
}

/// `x[index]` along one axis, which it removes.
pub fn pick(b: &mut Builder, x: Value, axis: i64, index: i64) -> Lowered {
    let index = b.int(index);
    b.op_with("Gather", &[x, index], [("axis", axis.into())])
}

/// A size of -1 reaches to the end.
pub fn slice(b: &mut Builder, mut x: Value, begin: Value, size: Value) -> Lowered {
    let (begin, size) = (as_vector(b, begin)?, as_vector(b, size)?);
    for axis in 0..entries(b, begin)? as i64 {
        let (start, length) = (along(b, begin, 0, axis, axis + 1)?, along(b, size, 0, axis, axis + 1)?);
        let whole = [Some(-1.0), b.dim(x, axis).map(|extent| extent as f64)];
        if b.number(start) == Some(0.0) && b.number(length).is_some_and(|n| whole.contains(&Some(n))) {
            continue;
        }
        let (open, last) = (b.op_scalar("Less", length, 0.0)?, extent(b, x, axis as usize)?);
        let end = b.op("Add", &[start, length])?;
        checks::not_negative(b, start, "the start of a slice")?;
        let reach = b.op("Max", &[start, end])?;
        let faults = [b.op_scalar("Less", length, -1.0)?, b.op("Greater", &[reach, last])?];
        let fails = b.op("Or", &faults)?;
        b.reject_if(fails, "a slice does not lie within its input")?;
        let end = match b.number(open) {
            Some(0.0) => end,
            Some(_) => b.ints(&[i64::MAX]),
            None => select(b, open, last, end)?,
        };
        x = between(b, x, &[axis], start, end, &[1])?;
    }
    Ok(x)
}

fn entries(b: &Builder, positions: Value) -> Lowered<usize> {
    match b.dim(positions, 0) {
        Some(count) if count <= MAX_RANK => Ok(count),
        Some(count) => invalid!("it slices {count} axes"),
        None => unsupported!("a number of sliced axes that is not fixed"),
    }
}

/// In each mask, bit `i` is about entry `i` of the slice's positions.
#[derive(Clone, Copy, Debug, Default)]
pub struct Masks {
    pub begin: i64,
    pub end: i64,
    pub ellipsis: i64,
    pub new_axis: i64,
    pub shrink: i64,
}

/// Python's indexing. Each entry works on the result of those before it.
pub fn strided_slice(
    b: &mut Builder,
    mut x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    masks: Masks,
) -> Lowered {
    let (begin, end, strides) = (as_vector(b, begin)?, as_vector(b, end)?, b.known_ints(strides, "strides")?);
    let count = entries(b, begin)?;
    if strides.len() != count || entries(b, end)? != count || masks.ellipsis.count_ones() > 1 {
        invalid!("its begin, end, strides and masks do not fit together");
    }
    let mut axis = 0;
    for (entry, step) in (0..).zip(strides) {
        let has = |mask: i64| mask >> entry & 1 == 1;
        if has(masks.ellipsis) {
            let later = (entry + 1..count as i64).filter(|later| masks.new_axis >> later & 1 == 0).count();
            axis = axis.max(b.rank(x)? as i64 - later as i64);
            continue;
        }
        let (first, past) = if step > 0 { (0, i64::MAX) } else { (-1, i64::MIN) };
        let mut bound = |masked, open, given| match masked {
            true => Ok(b.ints(&[open])),
            false => along(b, given, 0, entry, entry + 1),
        };
        let (start, stop) = (bound(has(masks.begin), first, begin)?, bound(has(masks.end), past, end)?);
        if has(masks.new_axis) {
            x = expand_axes(b, x, &[axis])?;
        } else if has(masks.shrink) {
            let index = as_scalar(b, start)?;
            x = b.op_with("Gather", &[x, index], [("axis", axis.into())])?;
            continue;
        } else {
            x = strided_axis(b, x, axis, [start, stop], step)?;
        }
        axis += 1;
    }
    Ok(x)
}

fn strided_axis(b: &mut Builder, x: Value, axis: i64, [start, stop]: [Value; 2], step: i64) -> Lowered {
    let size = b.dim(x, axis).map(|extent| extent as f64);
    match (b.number(start), b.number(stop)) {
        (Some(0.0), Some(stop)) if step == 1 && stop >= size.unwrap_or(i64::MAX as f64) => Ok(x),
        // tract takes no slice that ends before it starts.
        (Some(start), Some(stop)) if step > 0 && (0.0..start).contains(&stop) => along(b, x, axis, 0, 0),
        _ if step > 0 => between(b, x, &[axis], start, stop, &[step]),
        (Some(first), Some(_)) if first >= -size.unwrap_or(1.0) => {
            between(b, x, &[axis], start, stop, &[step])
        }
        _ => backwards(b, x, axis, [start, stop], step),
    }
}

/// Gathers from a list of positions, since a reversed Slice can be wrong in two ways. ONNX's Slice from
/// before the first element gives that element, where Python gives nothing. And tract reverses wrongly
/// between bounds that are not constant.
fn backwards(b: &mut Builder, x: Value, axis: i64, bounds: [Value; 2], step: i64) -> Lowered {
    let size = extent(b, x, axis as usize)?;
    let (lowest, highest) = (b.ints(&[-1]), b.op_scalar("Sub", size, 1.0)?);
    let [start, stop] = bounds.map(|bound| {
        let (is_from_end, from_end) = (b.op_scalar("Less", bound, 0.0)?, b.op("Add", &[bound, size])?);
        let position = select(b, is_from_end, from_end, bound)?;
        let (is_low, is_high) = (b.op("Less", &[position, lowest])?, b.op("Greater", &[position, highest])?);
        let position = select(b, is_low, lowest, position)?;
        select(b, is_high, highest, position)
    });
    let step = b.int(step);
    let positions = range(b, start?, stop?, step)?;
    b.op_with("Gather", &[x, positions], [("axis", axis.into())])
}

/// Cuts into `count` equal parts.
pub fn split(b: &mut Builder, x: Value, axis: Value, count: usize) -> Lowered<Vec<Value>> {
    let axis = b.axis(x, b.known_int(axis, "an axis")?)?;
    if !(1..=MAX_PIECES).contains(&count) || b.dim(x, axis as i64).is_some_and(|whole| whole % count != 0) {
        invalid!("its input does not divide into {count} parts");
    }
    let whole = extent(b, x, axis)?;
    let each = b.op_scalar("Div", whole, count as f64)?;
    pieces(b, x, axis, &vec![each; count])
}

/// Cuts into parts of these sizes, of which one may be -1 for the rest.
pub fn split_sizes(b: &mut Builder, x: Value, sizes: Value, axis: Value) -> Lowered<Vec<Value>> {
    let axis = b.axis(x, b.known_int(axis, "an axis")?)?;
    if let (None, Some(count @ ..=MAX_PIECES)) = (b.tensor(sizes), b.dim(sizes, 0)) {
        return split_computed(b, x, sizes, axis, count);
    }
    let sizes = b.known_ints(sizes, "a number of sizes")?;
    let given = sizes.iter().filter(|&&size| size != -1).map(|&size| graph::extent(size));
    let (given, whole) = (given.sum::<Lowered<usize>>()?, extent(b, x, axis)?);
    let rest = b.op_scalar("Sub", whole, given as f64)?;
    if b.number(rest).is_some_and(|rest| rest < 0.0 || (rest > 0.0 && !sizes.contains(&-1))) {
        invalid!("its sizes do not add up to its input's extent");
    }
    let sizes: Vec<_> = sizes.iter().map(|&size| if size == -1 { rest } else { b.ints(&[size]) }).collect();
    pieces(b, x, axis, &sizes)
}

fn split_computed(b: &mut Builder, x: Value, sizes: Value, axis: usize, count: usize) -> Lowered<Vec<Value>> {
    let (sizes, whole) = (as_vector(b, sizes)?, extent(b, x, axis)?);
    let (given, is_open) = (b.op_scalar("Max", sizes, 0.0)?, b.op_scalar("Equal", sizes, -1.0)?);
    let given = reduce_axes(b, Reduction::Sum, given, &[0], true)?;
    let rest = b.op("Sub", &[whole, given])?;
    let sizes = select(b, is_open, rest, sizes)?;
    let sizes =
        (0..count as i64).map(|part| along(b, sizes, 0, part, part + 1)).collect::<Lowered<Vec<_>>>()?;
    pieces(b, x, axis, &sizes)
}

fn pieces(b: &mut Builder, x: Value, axis: usize, sizes: &[Value]) -> Lowered<Vec<Value>> {
    let mut end = b.ints(&[0]);
    let piece = |&size| {
        checks::not_negative(b, size, "the size of a part")?;
        let start = end;
        end = b.op("Add", &[start, size])?;
        between(b, x, &[axis as i64], start, end, &[1])
    };
    let all = sizes.iter().map(piece).collect::<Lowered<_>>()?;
    checks::extent_is(b, x, axis, end, "the parts do not add up to the input")?;
    Ok(all)
}

pub fn unpack(b: &mut Builder, x: Value, axis: i64, count: usize) -> Lowered<Vec<Value>> {
    if count > MAX_PIECES || b.dim(x, axis).is_some_and(|extent| extent != count) {
        invalid!("its input does not have {count} parts");
    }
    if let Ok(axis) = b.axis(x, axis) {
        let wanted = b.ints(&[count as i64]);
        checks::extent_is(b, x, axis, wanted, &format!("the input does not have {count} parts"))?;
    }
    (0..count as i64).map(|index| pick(b, x, axis, index)).collect()
}

pub fn reverse(b: &mut Builder, x: Value, axes: Value) -> Lowered {
    b.known_ints(axes, "axes")?.into_iter().try_fold(x, |x, axis| flip(b, x, axis))
}

pub fn flip(b: &mut Builder, x: Value, axis: i64) -> Lowered {
    stepping(b, x, axis, [-1, i64::MIN, -1])
}

/// Reverses the first `lengths[i]` steps of each item `i`.
pub fn reverse_sequence(
    b: &mut Builder,
    x: Value,
    lengths: Value,
    time_axis: i64,
    batch_axis: i64,
) -> Lowered {
    let leading = [b.axis(x, time_axis)?, b.axis(x, batch_axis)?];
    let order: Vec<_> = leading.into_iter().chain((0..b.rank(x)?).filter(|a| !leading.contains(a))).collect();
    let (x, lengths) = (permute(b, x, &order)?, as_vector(b, lengths)?);
    let reversed = b.op("ReverseSequence", &[x, lengths])?;
    permute(b, reversed, &inverse(&order))
}

/// The order of axes that undoes `order`.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut back: Vec<_> = (0..order.len()).collect();
    back.sort_by_key(|&position| order[position]);
    back
}

/// Puts `before` and `after` elements of the mirror image, edge included, around one axis.
pub(super) fn mirrored(b: &mut Builder, x: Value, axis: i64, before: i64, after: i64) -> Lowered {
    let mut parts = vec![x];
    if before > 0 {
        parts.insert(0, stepping(b, x, axis, [before - 1, i64::MIN, -1])?);
    }
    if after > 0 {
        let tail = along(b, x, axis, -after, i64::MAX)?;
        parts.push(flip(b, tail, axis)?);
    }
    concat(b, &parts, axis)
}
