//! Operators that trade space for depth or batch. Their tensors have channels last.

use super::pad::pad;
use super::shape::{concat, extent, extents, permute, reshape};
use super::slice::{along, between, pick};
use crate::convert::graph::{Builder, Lowered, MAX_EXTENT, MAX_RANK, Value, invalid};
use crate::tensor::DataType;

/// Splits the axes as `before` says, reorders them, and joins them as `after` says.
fn shuffle(b: &mut Builder, x: Value, before: &[Value], order: &[usize], after: &[Value]) -> Lowered {
    let (before, after) = (concat(b, before, 0)?, concat(b, after, 0)?);
    let x = reshape(b, x, before)?;
    let x = permute(b, x, order)?;
    reshape(b, x, after)
}

fn block_side(b: &mut Builder, side: i64) -> Lowered {
    if !(1..=MAX_EXTENT as i64).contains(&side) {
        invalid!("a block's side is {side}");
    }
    Ok(b.ints(&[side]))
}

fn image_extents(b: &mut Builder, x: Value) -> Lowered<[Value; 4]> {
    b.dims_of_rank::<4>(x)?;
    Ok([extent(b, x, 0)?, extent(b, x, 1)?, extent(b, x, 2)?, extent(b, x, 3)?])
}

pub fn depth_to_space(b: &mut Builder, x: Value, side: i64) -> Lowered {
    let ([n, h, w, c], side) = (image_extents(b, x)?, block_side(b, side)?);
    let area = b.op("Mul", &[side, side])?;
    let (depth, rows, columns) =
        (b.op("Div", &[c, area])?, b.op("Mul", &[h, side])?, b.op("Mul", &[w, side])?);
    shuffle(b, x, &[n, h, w, side, side, depth], &[0, 1, 3, 2, 4, 5], &[n, rows, columns, depth])
}

pub fn space_to_depth(b: &mut Builder, x: Value, side: i64) -> Lowered {
    let ([n, h, w, c], side) = (image_extents(b, x)?, block_side(b, side)?);
    let area = b.op("Mul", &[side, side])?;
    let (depth, rows, columns) =
        (b.op("Mul", &[c, area])?, b.op("Div", &[h, side])?, b.op("Div", &[w, side])?);
    shuffle(b, x, &[n, rows, side, columns, side, c], &[0, 1, 3, 2, 4, 5], &[n, rows, columns, depth])
}

/// A block's side along each spatial axis, and how many places it has in all.
fn block(b: &mut Builder, x: Value, shape: Value) -> Lowered<(Vec<Value>, Value)> {
    let sides = b.known_ints(shape, "a block shape")?;
    if sides.len() >= b.rank(x)?.min(MAX_RANK) {
        invalid!("its block has more axes than its input");
    }
    let sides = sides.into_iter().map(|side| block_side(b, side)).collect::<Lowered<Vec<_>>>()?;
    let one = b.ints(&[1]);
    let places = sides.iter().try_fold(one, |places, &side| b.op("Mul", &[places, side]))?;
    Ok((sides, places))
}

/// `zero` is what the padding holds, if that is not zero.
pub fn space_to_batch(
    b: &mut Builder,
    x: Value,
    shape: Value,
    paddings: Value,
    zero: Option<Value>,
) -> Lowered {
    let ((sides, places), rank) = (block(b, x, shape)?, b.rank(x)?);
    let spatial = sides.len();
    // The batch and the axes after the spatial ones get rows of zeros.
    let other_axes = b.ints(&[1, 0, (rank - spatial - 1) as i64, 0]);
    let paddings = b.op("Pad", &[paddings, other_axes])?;
    let x = pad(b, x, paddings, zero)?;

    let (batch, rest) = (extent(b, x, 0)?, extents(b, x, spatial + 1..rank)?);
    let (mut before, mut after) = (vec![batch], vec![b.op("Mul", &[batch, places])?]);
    for (axis, side) in (1..).zip(sides) {
        let whole = extent(b, x, axis)?;
        let blocks = b.op("Div", &[whole, side])?;
        before.extend([blocks, side]);
        after.push(blocks);
    }
    before.push(rest);
    after.push(rest);
    let (within, across) = ((1..=spatial).map(|i| 2 * i), (1..=spatial).map(|i| 2 * i - 1));
    let order: Vec<_> = within.chain([0]).chain(across).chain(2 * spatial + 1..rank + spatial).collect();
    shuffle(b, x, &before, &order, &after)
}

pub fn batch_to_space(b: &mut Builder, x: Value, shape: Value, crops: Value) -> Lowered {
    let ((sides, places), rank) = (block(b, x, shape)?, b.rank(x)?);
    let spatial = sides.len();
    let whole = extent(b, x, 0)?;
    let batch = b.op("Div", &[whole, places])?;
    let before = [&sides[..], &[batch, extents(b, x, 1..rank)?]].concat();
    let mut after = vec![batch];
    for (axis, side) in (1..).zip(sides) {
        let blocks = extent(b, x, axis)?;
        after.push(b.op("Mul", &[blocks, side])?);
    }
    after.push(extents(b, x, spatial + 1..rank)?);
    let pairs = (0..spatial).flat_map(|i| [spatial + 1 + i, i]);
    let order: Vec<_> = [spatial].into_iter().chain(pairs).chain(2 * spatial + 1..rank + spatial).collect();
    let mut x = shuffle(b, x, &before, &order, &after)?;

    let crops = b.cast(crops, DataType::I64)?;
    for (axis, &whole) in (1..=spatial as i64).zip(&after[1..]) {
        let sides = pick(b, crops, 0, axis - 1)?;
        let (start, cut) = (along(b, sides, 0, 0, 1)?, along(b, sides, 0, 1, 2)?);
        let end = b.op("Sub", &[whole, cut])?;
        x = between(b, x, &[axis], start, end, &[1])?;
    }
    Ok(x)
}
