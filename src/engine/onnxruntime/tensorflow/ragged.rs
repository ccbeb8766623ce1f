//! Ragged tensors. One with several ragged axes has a vector of row splits for each, outermost first.

use super::arguments::{
    Inputs, Outputs, Splits, misused, reject, reserve, saturating_sum, shaped, splits_of, vector,
};

const INDEX_BYTES: usize = size_of::<i64>();

/// Takes the row of each value, in order, and the number of rows.
pub(super) fn row_splits(inputs: &Inputs) -> Outputs {
    let (rows, count) = (inputs.vector::<i64>(0)?, inputs.size(1)?);
    if !rows.is_sorted() || rows.iter().any(|row| !(0..count as i64).contains(row)) {
        reject!("the rows of a sparse or ragged tensor are out of order, or not among its {count}");
    }
    reserve(count, INDEX_BYTES)?;
    Ok(vec![vector((0..=count as i64).map(|row| rows.partition_point(|&own| own < row) as i64).collect())?])
}

/// The splits from `first` on, of which the last must divide `value_count` values.
fn levels(inputs: &Inputs, first: usize, value_count: usize) -> ort::Result<Vec<Splits<'_>>> {
    let all =
        (first..inputs.count()).map(|position| inputs.splits(position)).collect::<ort::Result<Vec<_>>>()?;
    all.last().ok_or_else(misused)?.require_end(value_count)?;
    all.windows(2).try_for_each(|pair| pair[0].require_end(pair[1].row_count()))?;
    Ok(all)
}

/// The smallest dense shape that holds every value.
fn bounding_shape(levels: &[Splits]) -> Vec<usize> {
    std::iter::once(levels[0].row_count()).chain(levels.iter().map(|splits| splits.longest_row())).collect()
}

/// Calls `visit` with each value's position and coordinates, in order.
fn for_each_value(levels: &[Splits], mut visit: impl FnMut(usize, &[usize])) {
    // For each level, the row that holds the current value.
    let (mut rows, mut coordinates) = (vec![0; levels.len()], vec![0; levels.len() + 1]);
    for value in 0..levels.last().map_or(0, |splits| splits.end()) {
        let mut inner = value;
        for (level, splits) in levels.iter().enumerate().rev() {
            while splits.row(rows[level]).end <= inner {
                rows[level] += 1;
            }
            coordinates[level + 1] = inner - splits.row(rows[level]).start;
            inner = rows[level];
        }
        coordinates[0] = inner;
        visit(value, &coordinates);
    }
}

/// Takes the number of values, and splits. Gives a row of indices for each value, and the dense shape.
pub(super) fn to_sparse(inputs: &Inputs) -> Outputs {
    let count = inputs.size(0)?;
    let levels = levels(inputs, 1, count)?;
    let rank = levels.len() + 1;
    reserve(count, rank * INDEX_BYTES)?;
    let mut indices = Vec::with_capacity(count * rank);
    for_each_value(&levels, |_, coordinates| indices.extend(coordinates.iter().map(|&index| index as i64)));
    let shape = bounding_shape(&levels).into_iter().map(|extent| extent as i64).collect();
    Ok(vec![shaped(&[count, rank], indices)?, vector(shape)?])
}

/// Takes the number of values, the extents wanted or -1 for what fits, and splits. Gives the position of the
/// value for each place of the dense tensor, which is the number of values where a row is padded.
pub(super) fn to_dense(inputs: &Inputs) -> Outputs {
    let (count, wanted) = (inputs.size(0)?, inputs.elements::<i64>(1)?);
    let levels = levels(inputs, 2, count)?;
    let mut shape = bounding_shape(&levels);
    for (extent, &wanted) in shape.iter_mut().zip(wanted) {
        *extent = usize::try_from(wanted).unwrap_or(*extent);
    }
    let size = shape.iter().copied().fold(1, usize::saturating_mul);
    reserve(size, INDEX_BYTES)?;
    let mut positions = vec![count as i64; size];
    for_each_value(&levels, |value, coordinates| {
        let step = |place: usize, (&index, &extent)| (index < extent).then(|| place * extent + index);
        if let Some(place) = coordinates.iter().zip(&shape).try_fold(0, step) {
            positions[place] = value as i64;
        }
    });
    Ok(vec![shaped(&shape, positions)?])
}

/// Takes splits, and the rows to keep. Gives the positions of those rows' values, and their splits.
pub(super) fn gather(inputs: &Inputs) -> Outputs {
    let (splits, rows) = (inputs.splits(0)?, inputs.elements::<i64>(1)?);
    if let Some(row) = rows.iter().find(|row| !(0..splits.row_count() as i64).contains(row)) {
        reject!("a ragged tensor of {} rows has no row {row}", splits.row_count());
    }
    let kept = || rows.iter().map(|&row| splits.row(row as usize));
    reserve(saturating_sum(kept().map(|row| row.len())), 2 * INDEX_BYTES)?;
    let positions = kept().flatten().map(|position| position as i64).collect();
    Ok(vec![vector(positions)?, splits_of(kept().map(|row| row.len()))?])
}

/// Takes starts, limits and steps, each as a vector or as one number for all rows. Gives values and splits.
pub(super) fn range(inputs: &Inputs) -> Outputs {
    let mut extents = inputs.0.iter().flat_map(|tensor| tensor.shape());
    let row_count = extents.next().copied().unwrap_or(1);
    if extents.any(|&extent| extent != row_count) || inputs.0.iter().any(|tensor| tensor.shape().len() > 1) {
        reject!("the starts, limits and steps of ranges differ in shape");
    }
    let [starts, limits, steps] = [0, 1, 2].map(|position| inputs.elements::<i64>(position));
    let rows = starts?.iter().cycle().zip(limits?.iter().cycle()).zip(steps?.iter().cycle()).take(row_count);
    let mut lengths = Vec::new();
    for ((&start, &limit), &step) in rows.clone() {
        if step == 0 {
            reject!("the step of a range is 0");
        }
        let distance = if (limit > start) == (step > 0) { limit.abs_diff(start) } else { 0 };
        lengths.push(distance.div_ceil(step.unsigned_abs()) as usize);
    }
    reserve(saturating_sum(lengths.iter().copied()), 2 * INDEX_BYTES)?;
    let values = rows.zip(&lengths).flat_map(|(((&start, _), &step), &length)| {
        (0..length as i64).map(move |place| start.wrapping_add(place.wrapping_mul(step)))
    });
    Ok(vec![vector(values.collect())?, splits_of(lengths)?])
}
