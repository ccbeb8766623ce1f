//! Joins tensors along their first axis.

use std::any::Any;

use crate::engine::elements::with_elements;
use crate::tensor::{Data, Tensor};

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
