//! Shapes of the operators that rearrange elements.

use super::infer::{Shape, broadcast};
use super::{Builder, Dim, Lowered, Node, Value, extent, invalid, resolve_axis};
use crate::tensor::element_count;

pub(super) fn rearranged(b: &Builder, node: &Node) -> Lowered<Shape> {
    let listed = |position| b.partial_ints(node.input(position));
    let extents = |list: Vec<Option<i64>>| -> Lowered<Vec<Dim>> {
        list.into_iter().map(|number| number.map(extent).transpose()).collect()
    };
    let input = b.shape(node.input(0));
    match node.op {
        "Reshape" => {
            return listed(1).map(|target| reshaped(b.fixed_shape(node.input(0)), target)).transpose();
        }
        "Concat" => return joined(b, node),
        "Resize" => return listed(3).map(extents).transpose(),
        "Transpose" => return permuted(input, node.ints("perm").unwrap_or_default()).map(Some),
        _ => {}
    }
    let Some(mut shape) = input.map(<[Dim]>::to_vec) else { return Ok(None) };
    let rank = shape.len();
    match node.op {
        "Squeeze" => {
            for axis in axes(b, node.input(1), rank)?.into_iter().rev() {
                if shape.remove(axis).is_some_and(|extent| extent != 1) {
                    invalid!("axis {axis} is squeezed but its extent is not 1");
                }
            }
        }
        "Unsqueeze" => {
            let added = b.known_ints(node.input(1), "axes")?.len();
            axes(b, node.input(1), rank + added)?.into_iter().for_each(|axis| shape.insert(axis, Some(1)));
        }
        "Slice" => {
            for cut in cuts(b, node, &shape)? {
                shape[cut.axis] = cut.span.map(|(_, count)| count);
            }
        }
        "Gather" => {
            let axis = resolve_axis(node.int("axis").unwrap_or(0), rank)?;
            let Some(indices) = b.shape(node.input(1)) else { return Ok(None) };
            shape.splice(axis..=axis, indices.iter().copied());
        }
        "GatherND" => {
            let Some([outer @ .., Some(depth)]) = b.shape(node.input(1)) else { return Ok(None) };
            let used = depth + node.int("batch_dims").unwrap_or(0) as usize;
            let Some(inner) = shape.get(used..) else {
                invalid!("its indices name more axes than there are")
            };
            shape = [outer, inner].concat();
        }
        "Expand" => {
            let Some(target) = listed(1) else { return Ok(None) };
            shape = broadcast(&shape, &extents(target)?)?;
        }
        "Tile" => {
            let repeats = extents(listed(1).unwrap_or(vec![None; rank]))?;
            if repeats.len() != rank {
                invalid!("it has {} repeats for {rank} axes", repeats.len());
            }
            shape = shape.iter().zip(repeats).map(|(dim, times)| Some((*dim)? * times?)).collect();
        }
        "Pad" => {
            let pads = extents(listed(1).unwrap_or(vec![None; 2 * rank]))?;
            if pads.len() != 2 * rank {
                invalid!("it has {} paddings for {rank} axes", pads.len());
            }
            shape = (0..rank).map(|axis| Some(shape[axis]? + pads[axis]? + pads[axis + rank]?)).collect();
        }
        other => invalid!("the converter has no shape rule for {other}"),
    }
    Ok(Some(shape))
}

/// Distinct axes in rising order.
fn axes(b: &Builder, list: Value, rank: usize) -> Lowered<Vec<usize>> {
    let listed = b.known_ints(list, "axes")?;
    let mut axes = listed.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Lowered<Vec<_>>>()?;
    axes.sort_unstable();
    if axes.windows(2).any(|pair| pair[0] == pair[1]) {
        invalid!("axes {listed:?} repeat");
    }
    Ok(axes)
}

fn permuted(shape: Option<&[Dim]>, order: &[i64]) -> Lowered<Vec<Dim>> {
    let rank = shape.map_or(order.len(), <[Dim]>::len);
    if order.len() != rank || !(0..rank as i64).all(|axis| order.contains(&axis)) {
        invalid!("{order:?} is not an order of {rank} axes");
    }
    Ok(order.iter().map(|&axis| shape.and_then(|shape| shape[axis as usize])).collect())
}

fn reshaped(input: Option<Vec<usize>>, target: Vec<Option<i64>>) -> Lowered<Vec<Dim>> {
    let each = |number: &Option<i64>| number.filter(|&number| number != -1).map(extent).transpose();
    let mut shape = target.iter().map(each).collect::<Lowered<Vec<_>>>()?;
    let Some(total) = input.as_deref().and_then(element_count) else { return Ok(shape) };
    let given = element_count(&shape.iter().flatten().copied().collect::<Vec<_>>());
    let mut open = shape.iter_mut().filter(|dim| dim.is_none());
    match (open.next(), open.next(), given) {
        (None, _, Some(given)) if given == total => {}
        (Some(_), Some(_), _) | (Some(_), _, Some(0)) => {}
        (Some(dim), None, Some(given)) if total % given == 0 => *dim = Some(total / given),
        _ => invalid!("{total} elements do not fit the new shape"),
    }
    Ok(shape)
}

fn joined(b: &Builder, node: &Node) -> Lowered<Shape> {
    let Some(rank) = node.inputs.iter().find_map(|&part| b.shape(part)).map(<[Dim]>::len) else {
        return Ok(None);
    };
    let axis = resolve_axis(node.int("axis").unwrap_or(0), rank)?;
    let mut shape = vec![None; rank];
    shape[axis] = Some(0);
    for &part in &node.inputs {
        let dims = b.shape(part).map_or(vec![None; rank], <[Dim]>::to_vec);
        let clash = |i: usize| i != axis && shape[i].zip(dims[i]).is_some_and(|(a, b)| a != b);
        if dims.len() != rank || (0..rank).any(clash) {
            invalid!("the shapes of its parts do not fit together");
        }
        for (i, (all, dim)) in shape.iter_mut().zip(dims).enumerate() {
            *all = if i == axis { all.zip(dim).map(|(a, b)| a + b) } else { all.or(dim) };
        }
    }
    Ok(Some(shape))
}

/// What a Slice does to one axis.
pub(super) struct AxisSlice {
    pub axis: usize,
    pub step: i64,
    /// The first position and how many are taken, where that is known.
    pub span: Option<(i64, usize)>,
}

/// Lowerings give a Slice all five inputs, with constant axes and steps.
pub(super) fn cuts(b: &Builder, node: &Node, shape: &[Dim]) -> Lowered<Vec<AxisSlice>> {
    let (axes, steps) = (b.known_ints(node.input(3), "axes")?, b.known_ints(node.input(4), "strides")?);
    let bound = |input, i: usize| *b.partial_ints(node.input(input))?.get(i)?;
    let cut = |(i, (axis, step)): (usize, (i64, i64))| {
        let axis = resolve_axis(axis, shape.len())?;
        if step == 0 || step == i64::MIN {
            invalid!("a stride is {step}");
        }
        let span = shape[axis].zip(bound(1, i).zip(bound(2, i))).map(|(extent, (start, end))| {
            let extent = extent as i64;
            let within = |position: i64, low: i64, high: i64| {
                (if position < 0 { position + extent } else { position }).max(low).min(high)
            };
            let (start, distance) = if step > 0 {
                let start = within(start, 0, extent);
                (start, within(end, 0, extent) - start)
            } else {
                let start = within(start, 0, extent - 1);
                (start, start - within(end, -1, extent - 1))
            };
            (start, (distance.max(0) as usize).div_ceil(step.unsigned_abs() as usize))
        });
        Ok(AxisSlice { axis, step, span })
    };
    axes.into_iter().zip(steps).enumerate().map(cut).collect()
}
