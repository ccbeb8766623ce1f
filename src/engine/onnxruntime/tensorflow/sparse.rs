//! Sparse tensors. Each is given as two inputs: a row of indices for each value, and the dense shape.

use super::arguments::{Inputs, Outputs, misused, reject, reserve, shaped, vector};
use crate::tensor::Tensor;

struct Sparse<'a> {
    indices: &'a [i64],
    shape: &'a [i64],
    count: usize,
}

impl<'a> Sparse<'a> {
    fn at(inputs: &'a Inputs, position: usize) -> ort::Result<Self> {
        let (indices, shape) = (inputs.elements(position)?, inputs.vector::<i64>(position + 1)?);
        match *inputs.shape(position)? {
            [count, rank] if rank == shape.len() && shape.iter().all(|&extent| extent >= 0) => {
                Ok(Self { indices, shape, count })
            }
            _ => reject!("the indices of a sparse tensor do not fit its shape {shape:?}"),
        }
    }

    fn index(&self, value: usize) -> &'a [i64] {
        &self.indices[value * self.shape.len()..][..self.shape.len()]
    }

    /// The indices of some of the values, and the positions of those values.
    fn select(&self, values: Vec<usize>) -> ort::Result<[Tensor; 2]> {
        let indices = values.iter().flat_map(|&value| self.index(value)).copied().collect();
        let indices = shaped(&[values.len(), self.shape.len()], indices)?;
        Ok([indices, vector(values.into_iter().map(|value| value as i64).collect())?])
    }
}

/// Gives the indices in row-major order, and where each one's value was.
pub(super) fn order(inputs: &Inputs) -> Outputs {
    let sparse = Sparse::at(inputs, 0)?;
    let mut values = Vec::from_iter(0..sparse.count);
    values.sort_by_key(|&value| sparse.index(value));
    Ok(sparse.select(values)?.into())
}

/// Also takes a start and a size for each axis. Gives indices, the positions of their values, and a shape.
pub(super) fn slice(inputs: &Inputs) -> Outputs {
    let (sparse, starts, sizes) =
        (Sparse::at(inputs, 0)?, inputs.vector::<i64>(2)?, inputs.vector::<i64>(3)?);
    let rank = sparse.shape.len();
    if starts.len() != rank || sizes.len() != rank || starts.iter().chain(sizes).any(|&number| number < 0) {
        reject!("a sparse tensor of rank {rank} cannot be cut at {starts:?} to the size {sizes:?}");
    }
    let shape: Vec<_> =
        (0..rank).map(|axis| (sparse.shape[axis] - starts[axis]).clamp(0, sizes[axis])).collect();
    let (mut indices, mut positions) = (Vec::new(), Vec::new());
    for value in 0..sparse.count {
        let moved =
            || sparse.index(value).iter().zip(starts).map(|(index, &start)| index.saturating_sub(start));
        if moved().zip(sizes).all(|(index, &size)| (0..size).contains(&index)) {
            indices.extend(moved());
            positions.push(value as i64);
        }
    }
    Ok(vec![shaped(&[positions.len(), rank], indices)?, vector(positions)?, vector(shape)?])
}

/// Also takes the new shape, in which one extent may be -1. Gives indices and a shape.
pub(super) fn reshape(inputs: &Inputs) -> Outputs {
    let (sparse, wanted) = (Sparse::at(inputs, 0)?, inputs.vector::<i64>(2)?);
    let Some(shape) = resolve(sparse.shape, wanted) else {
        reject!("a sparse tensor of shape {:?} cannot take the shape {wanted:?}", sparse.shape)
    };
    if sparse.count > 0 && shape.contains(&0) {
        reject!("a sparse tensor of shape {:?} cannot hold values", sparse.shape);
    }
    reserve(sparse.count, shape.len() * size_of::<i64>())?;
    let mut indices = vec![0; sparse.count * shape.len()];
    for (value, index) in indices.chunks_mut(shape.len().max(1)).enumerate() {
        let step =
            |place: i64, (&index, &extent): (&i64, &i64)| place.wrapping_mul(extent).wrapping_add(index);
        let mut place = sparse.index(value).iter().zip(sparse.shape).fold(0, step);
        for axis in (1..shape.len()).rev() {
            (index[axis], place) = (place % shape[axis], place / shape[axis]);
        }
        index[0] = place;
    }
    Ok(vec![shaped(&[sparse.count, shape.len()], indices)?, vector(shape)?])
}

/// Fills in the extent that is -1, if the shapes then hold as many elements.
fn resolve(own: &[i64], wanted: &[i64]) -> Option<Vec<i64>> {
    let size = |shape: &[i64]| shape.iter().try_fold(1i64, |size, &extent| size.checked_mul(extent));
    let mut shape = wanted.to_vec();
    if let Some(open) = wanted.iter().position(|&extent| extent == -1) {
        shape[open] = 1;
        shape[open] = size(own)?.checked_div(size(&shape)?)?;
    }
    (shape.iter().all(|&extent| extent >= 0) && size(&shape)? == size(own)?).then_some(shape)
}

/// Takes an axis and sparse tensors. Gives all their indices, in the order given, and a shape.
pub(super) fn concat(inputs: &Inputs) -> Outputs {
    let (axis, mut shape) = (inputs.size(0)?, Sparse::at(inputs, 1)?.shape.to_vec());
    *shape.get_mut(axis).ok_or_else(misused)? = 0;
    let (rank, mut indices) = (shape.len(), Vec::new());
    for position in (1..inputs.count()).step_by(2) {
        let part = Sparse::at(inputs, position)?;
        if part.shape.len() != rank
            || (0..rank).any(|other| other != axis && part.shape[other] != shape[other])
        {
            reject!("sparse tensors that are joined along axis {axis} differ along another");
        }
        let first = indices.len();
        indices.extend_from_slice(part.indices);
        for index in indices[first..].chunks_mut(rank) {
            index[axis] = index[axis].saturating_add(shape[axis]);
        }
        shape[axis] = shape[axis].saturating_add(part.shape[axis]);
    }
    Ok(vec![shaped(&[indices.len() / rank, rank], indices)?, vector(shape)?])
}

/// Gives indices in order of their rows, with one added at the start of each empty row. Then come the positions
/// of their values, where the number of values stands for the default; whether each row was empty; and where
/// each of the given values went.
pub(super) fn fill_empty_rows(inputs: &Inputs) -> Outputs {
    let sparse = Sparse::at(inputs, 0)?;
    let (rank, &row_count) = (sparse.shape.len(), sparse.shape.first().ok_or_else(misused)?);
    let row_of = |value: usize| sparse.index(value)[0];
    if let Some(row) = (0..sparse.count).map(row_of).find(|row| !(0..row_count).contains(row)) {
        reject!("a sparse tensor of {row_count} rows has no row {row}");
    }
    reserve(sparse.count.saturating_add(row_count as usize), 2 * (rank + 3) * size_of::<i64>())?;
    let mut values = Vec::from_iter(0..sparse.count);
    values.sort_by_key(|&value| row_of(value));
    let mut values = values.into_iter().peekable();
    let (mut indices, mut positions) = (Vec::new(), Vec::new());
    let (mut were_empty, mut destinations) = (Vec::new(), vec![0; sparse.count]);
    for row in 0..row_count {
        let before = positions.len();
        while let Some(value) = values.next_if(|&value| row_of(value) == row) {
            destinations[value] = positions.len() as i64;
            indices.extend_from_slice(sparse.index(value));
            positions.push(value as i64);
        }
        were_empty.push(positions.len() == before);
        if positions.len() == before {
            indices.extend((0..rank).map(|axis| if axis == 0 { row } else { 0 }));
            positions.push(sparse.count as i64);
        }
    }
    let indices = shaped(&[positions.len(), rank], indices)?;
    Ok(vec![indices, vector(positions)?, vector(were_empty)?, vector(destinations)?])
}
