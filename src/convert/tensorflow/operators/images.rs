//! Resizing and cropping images, and trading their space for depth or batch.

use super::Lowering::One;
use super::Table;
use super::windows::Layout;
use crate::convert::graph::{Builder, Lowered, Value, invalid};
use crate::convert::lower::blocks;
use crate::convert::lower::checks;
use crate::convert::lower::conv::{channels_first, channels_last};
use crate::convert::lower::elementwise::{add_n, select};
use crate::convert::lower::index::gather;
use crate::convert::lower::resize::{Grid, Method, resize};
use crate::convert::lower::shape::{concat, count_to, expand_axes, extent, reshape};
use crate::convert::lower::slice::{along, pick};
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::know_rank;
use crate::tensor::DataType::{F32, I64};

pub const OPERATORS: Table = &[
    (
        "BatchToSpaceND",
        One(|b, op| {
            let [x, block, crops] = op.inputs()?;
            blocks::batch_to_space(b, x, block, crops)
        }),
    ),
    (
        "BatchToSpace",
        One(|b, op| {
            let ([x, crops], block) = (op.inputs()?, b.ints(&[op.int("block_size", None)?; 2]));
            blocks::batch_to_space(b, x, block, crops)
        }),
    ),
    (
        "SpaceToBatch",
        One(|b, op| {
            let ([x, paddings], block) = (op.inputs()?, b.ints(&[op.int("block_size", None)?; 2]));
            blocks::space_to_batch(b, x, block, paddings, None)
        }),
    ),
    ("CropAndResize", One(crop_and_resize)),
    ("DepthToSpace", One(|b, op| shuffle(b, op, blocks::depth_to_space))),
    ("ResizeBicubic ResizeBilinear ResizeNearestNeighbor", One(resized)),
    (
        "SpaceToBatchND",
        One(|b, op| {
            let [x, block, paddings] = op.inputs()?;
            blocks::space_to_batch(b, x, block, paddings, None)
        }),
    ),
    ("SpaceToDepth", One(|b, op| shuffle(b, op, blocks::space_to_depth))),
];

fn shuffle(b: &mut Builder, op: &Op, lower: fn(&mut Builder, Value, i64) -> Lowered) -> Lowered {
    let (x, side) = (op.input()?, op.int("block_size", None)?);
    know_rank(b, x, 4);
    if Layout::of(op)?.channels_last {
        return lower(b, x, side);
    }
    let x = channels_last(b, x)?;
    let y = lower(b, x, side)?;
    channels_first(b, y)
}

fn resized(b: &mut Builder, op: &Op) -> Lowered {
    let [x, size] = op.inputs()?;
    know_rank(b, x, 4);
    b.refine(size, &[Some(2)]);
    let grid = Grid {
        align_corners: op.flag("align_corners", false)?,
        half_pixel_centers: op.flag("half_pixel_centers", false)?,
    };
    if op.is("ResizeNearestNeighbor") {
        return resize(b, Method::Nearest, x, size, grid);
    }
    let x = b.cast(x, F32)?;
    if op.is("ResizeBilinear") {
        return resize(b, Method::Bilinear, x, size, grid);
    }
    (1..=2).try_fold(x, |x, axis| {
        let wanted = along(b, size, 0, axis - 1, axis)?;
        cubic(b, x, axis, wanted, grid)
    })
}

/// TensorFlow takes its weights from a table of 1024 steps, which the engines' Resize would miss by 0.1%.
fn cubic(b: &mut Builder, x: Value, axis: i64, wanted: Value, grid: Grid) -> Lowered {
    let (from, places) = (extent(b, x, axis as usize)?, count_to(b, wanted)?);
    let (from, to, places) = (b.cast(from, F32)?, b.cast(wanted, F32)?, b.cast(places, F32)?);
    let (last, gaps) = (b.op_scalar("Sub", from, 1.0)?, b.op_scalar("Sub", to, 1.0)?);
    let ratio = if grid.align_corners { [last, b.op_scalar("Max", gaps, 1.0)?] } else { [from, to] };
    let (scale, (a, shift)) =
        (b.op("Div", &ratio)?, if grid.half_pixel_centers { (-0.5, 0.5) } else { (-0.75, 0.0) });
    let centres = b.op_scalar("Add", places, shift)?;
    let centres = b.op("Mul", &[centres, scale])?;
    let centres = b.op_scalar("Sub", centres, shift)?;
    let base = b.op("Floor", &[centres])?;
    let fraction = b.op("Sub", &[centres, base])?;
    let fraction = b.op_scalar("Mul", fraction, 1024.0)?;
    let fraction = b.op("Round", &[fraction])?;
    let fraction = b.op_scalar("Div", fraction, 1024.0)?;

    let (near, far) = ([a + 2.0, -a - 3.0, 0.0, 1.0], [a, -5.0 * a, 8.0 * a, -4.0 * a]);
    let (mut terms, mut weights) = (Vec::new(), Vec::new());
    for (tap, coefficients) in [(-1.0, far), (0.0, near), (1.0, near), (2.0, far)] {
        let distance = b.op_scalar("Sub", fraction, tap)?;
        let (distance, zero) = (b.op("Abs", &[distance])?, b.scalar(F32, 0.0));
        let mut weight = coefficients.into_iter().try_fold(zero, |sum, coefficient| {
            let raised = b.op("Mul", &[sum, distance])?;
            b.op_scalar("Add", raised, coefficient)
        })?;
        let source = b.op_scalar("Add", base, tap)?;
        let inside = clamped(b, source, last)?;
        if grid.half_pixel_centers {
            let counts = b.op("Equal", &[inside, source])?;
            weight = select(b, counts, weight, zero)?;
        }
        let (weight, inside) = (expand_axes(b, weight, &Vec::from_iter(1..4 - axis))?, b.cast(inside, I64)?);
        let pixels = gather(b, x, inside, axis, 0)?;
        terms.push(b.op("Mul", &[pixels, weight])?);
        weights.push(weight);
    }
    let sums = [add_n(b, &terms)?, add_n(b, &weights)?];
    b.op("Div", &sums)
}

fn clamped(b: &mut Builder, position: Value, last: Value) -> Lowered {
    let position = b.op_scalar("Max", position, 0.0)?;
    b.op("Min", &[position, last])
}

/// Where each crop samples one axis of the image, shaped to broadcast to [crops, rows, columns].
struct Samples {
    /// The pixels on either side, or the nearest one alone.
    pixels: Vec<Value>,
    fraction: Value,
    inside: Value,
}

fn samples(b: &mut Builder, [image, boxes, size]: [Value; 3], axis: i64, nearest: bool) -> Lowered<Samples> {
    let (low, high) = (along(b, boxes, 1, axis, axis + 1)?, along(b, boxes, 1, axis + 2, axis + 3)?);
    let (whole, count) = (extent(b, image, axis as usize + 1)?, pick(b, size, 0, axis)?);
    let (whole, steps) = (b.cast(whole, F32)?, count_to(b, count)?);
    let (last, steps, count) = (b.op_scalar("Sub", whole, 1.0)?, b.cast(steps, F32)?, b.cast(count, F32)?);

    // These are TensorFlow's steps in its order, since rounding decides whether an edge is inside.
    let (span, gaps) = (b.op("Sub", &[high, low])?, b.op_scalar("Sub", count, 1.0)?);
    let (span, divisor) = (b.op("Mul", &[span, last])?, b.op_scalar("Max", gaps, 1.0)?);
    let stride = b.op("Div", &[span, divisor])?;
    let (middle, is_single) = (b.op("Add", &[low, high])?, b.op_scalar("Less", gaps, 1.0)?);
    let middle = b.op_scalar("Mul", middle, 0.5)?;
    let start = select(b, is_single, middle, low)?;
    let terms = [b.op("Mul", &[start, last])?, b.op("Mul", &[steps, stride])?];
    let exact = b.op("Add", &terms)?;
    let exact = expand_axes(b, exact, &[2 - axis])?;

    let position = clamped(b, exact, last)?;
    let raised = b.op_scalar("Add", position, 0.5)?;
    let before = b.op("Floor", &[if nearest { raised } else { position }])?;
    let pixels = if nearest { vec![before] } else { vec![before, b.op("Ceil", &[position])?] };
    let pixels = pixels.into_iter().map(|pixel| b.cast(pixel, I64)).collect::<Lowered<_>>()?;
    let (fraction, inside) = (b.op("Sub", &[position, before])?, b.op("Equal", &[position, exact])?);
    Ok(Samples { pixels, fraction: expand_axes(b, fraction, &[3])?, inside: expand_axes(b, inside, &[3])? })
}

fn blend(b: &mut Builder, sides: &[Value], fraction: Value) -> Lowered {
    match *sides {
        [only] => Ok(only),
        [before, after] => {
            let rise = b.op("Sub", &[after, before])?;
            let part = b.op("Mul", &[rise, fraction])?;
            b.op("Add", &[before, part])
        }
        _ => invalid!("a sample lies between more than two pixels"),
    }
}

fn crop_and_resize(b: &mut Builder, op: &Op) -> Lowered {
    let [image, boxes, items, size] = op.inputs()?;
    know_rank(b, image, 4);
    know_rank(b, boxes, 2);
    know_rank(b, items, 1);
    let items = checks::indices_along(b, items, image, 0)?;
    let nearest = op.one_of("method", &["bilinear", "nearest"])? == "nearest";
    let inputs = [image, boxes, size];
    let (rows, columns) = (samples(b, inputs, 0, nearest)?, samples(b, inputs, 1, nearest)?);

    let (height, width) = (extent(b, image, 1)?, extent(b, image, 2)?);
    let table = [b.ints(&[-1]), extent(b, image, 3)?];
    let (table, image) = (concat(b, &table, 0)?, b.cast(image, F32)?);
    let (pixels, items) = (reshape(b, image, table)?, b.cast(items, I64)?);
    let items = expand_axes(b, items, &[1, 2])?;
    let top = b.op("Mul", &[items, height])?;
    let mut lines = Vec::new();
    for &row in &rows.pixels {
        let row = b.op("Add", &[top, row])?;
        let start = b.op("Mul", &[row, width])?;
        let corner = |&column: &Value| {
            let place = b.op("Add", &[start, column])?;
            gather(b, pixels, place, 0, 0)
        };
        let corners = columns.pixels.iter().map(corner).collect::<Lowered<Vec<_>>>()?;
        lines.push(blend(b, &corners, columns.fraction)?);
    }
    let crops = blend(b, &lines, rows.fraction)?;
    let inside = b.op("And", &[rows.inside, columns.inside])?;
    let outside = b.scalar(F32, op.float("extrapolation_value", 0.0)?.into());
    select(b, inside, crops, outside)
}
