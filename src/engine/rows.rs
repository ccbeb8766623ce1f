//! Joins and splits tensors along their first axis, and runs a batch on a graph that takes one row.

use std::any::Any;
use std::ops::Range;

use super::elements::with_elements;
use super::{Engine, EngineError, Run};
use crate::tensor::{Data, Tensor};

pub(super) struct RowByRow(pub Box<dyn Engine>);

impl Engine for RowByRow {
    fn run(&self, inputs: &[Tensor], state: &[Tensor], run: &Run) -> Result<Vec<Tensor>, EngineError> {
        let uneven = || EngineError::BadInput("they need the same number of rows, and at least one".into());
        let count = rows(inputs).ok_or_else(uneven)?;
        if count == 1 {
            return self.0.run(inputs, state, run);
        }
        let mut answers = Vec::new();
        let mut _all_answers = None;
        for row in 0..count {
            run.check_stop()?;
            answers.push(self.0.run(&slice(inputs, count, row..row + 1).ok_or_else(uneven)?, state, run)?);
            if row == 0 {
                // Each answer is held twice while they are joined.
                _all_answers = Some(run.reserve(|| bytes_in(&answers[0]).saturating_mul(2 * count))?);
            }
        }
        join(answers.iter().map(Vec::as_slice))
            .ok_or_else(|| EngineError::Failed("the answers to the rows differ in shape".into()))
    }
}

fn bytes_in(tensors: &[Tensor]) -> usize {
    let width = |tensor: &Tensor| tensor.datatype().width().unwrap_or(size_of::<Vec<u8>>());
    tensors.iter().map(|tensor| size_of::<Tensor>() + tensor.data().len() * width(tensor)).sum()
}

/// How many rows the tensors hold, if they all agree on that. An input of one row beside one of many
/// would be broadcast, and so cannot be joined with others.
pub fn rows(tensors: &[Tensor]) -> Option<usize> {
    let rows = *tensors.first()?.shape().first()?;
    (rows > 0 && tensors.iter().all(|tensor| tensor.shape().first() == Some(&rows))).then_some(rows)
}

/// Concatenates the sets' first tensors, then their second tensors, and so on.
pub fn join<'a>(sets: impl Iterator<Item = &'a [Tensor]> + Clone) -> Option<Vec<Tensor>> {
    let stack = |(index, first): (usize, &Tensor)| {
        let (mut shape, mut data) = (first.shape().to_vec(), Data::zeros(first.datatype(), 0));
        let (rows, row_shape) = shape.split_first_mut()?;
        *rows = 0;
        with_elements!(&mut data, all => all.reserve(sets.clone().map(|set| set[index].data().len()).sum()));
        for tensor in sets.clone().map(|set| &set[index]) {
            *rows += tensor.shape().split_first().filter(|(_, rest)| *rest == row_shape)?.0;
            with_elements!(&mut data, all => append(all, tensor.data()))?;
        }
        Tensor::new(shape, data).ok()
    };
    sets.clone().next()?.iter().enumerate().map(stack).collect()
}

fn append<T: Clone + 'static>(all: &mut Vec<T>, data: &Data) -> Option<()> {
    let more = with_elements!(data, more => more as &dyn Any);
    more.downcast_ref::<Vec<T>>().map(|more| all.extend_from_slice(more))
}

/// Some rows of each tensor, unless they do not all have `total` rows.
pub fn slice(tensors: &[Tensor], total: usize, range: Range<usize>) -> Option<Vec<Tensor>> {
    rows(tensors).filter(|&rows| rows == total)?;
    let part = |tensor: &Tensor| {
        let width = tensor.data().len() / total;
        let data = with_elements!(tensor.data(), all => Data::from(all[range.start * width..range.end * width].to_vec()));
        let mut shape = tensor.shape().to_vec();
        shape[0] = range.len();
        Tensor::new(shape, data).ok()
    };
    tensors.iter().map(part).collect()
}
