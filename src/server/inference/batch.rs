//! Joins requests of one shape into a single run, and parts the answer again.

use crate::engine::elements::with_elements;
use crate::server::wire::raw;
use crate::tensor::Tensor;

/// How many rows a request holds, if all its inputs agree on that. An input of one row beside one of
/// many would be broadcast, and so cannot be joined with others.
pub fn rows(inputs: &[Tensor]) -> Option<usize> {
    let rows = *inputs.first()?.shape().first()?;
    (rows > 0 && inputs.iter().all(|input| input.shape().first() == Some(&rows))).then_some(rows)
}

pub fn same_shapes(a: &[Tensor], b: &[Tensor]) -> bool {
    a.iter().map(Tensor::shape).eq(b.iter().map(Tensor::shape))
}

/// Stacks the inputs of requests that have the same shapes along the first axis.
pub fn join(requests: &[&[Tensor]]) -> Option<Vec<Tensor>> {
    let stack = |(index, first): (usize, &Tensor)| {
        let mut bytes = Vec::with_capacity(raw::size(first.data()) * requests.len());
        requests.iter().for_each(|inputs| raw::write(inputs[index].data(), &mut bytes));
        let data = raw::read(&bytes, first.datatype(), first.data().len() * requests.len()).ok()?;
        let mut shape = first.shape().to_vec();
        *shape.first_mut()? *= requests.len();
        Tensor::new(shape, data).ok()
    };
    requests.first()?.iter().enumerate().map(stack).collect()
}

/// Gives each of `count` requests its `rows` rows of every output, unless some output does not have
/// one row for each row that went in.
pub fn split(outputs: &[Tensor], count: usize, rows: usize) -> Option<Vec<Vec<Tensor>>> {
    if outputs.iter().any(|output| output.shape().first() != Some(&(count * rows))) {
        return None;
    }
    let part = |output: &Tensor, request: usize| {
        let length = output.data().len() / count;
        let data =
            with_elements!(output.data(), all => Data::from(all[request * length..][..length].to_vec()));
        let mut shape = output.shape().to_vec();
        shape[0] = rows;
        Tensor::new(shape, data).ok()
    };
    (0..count).map(|request| outputs.iter().map(|output| part(output, request)).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(number: i32, text: &str) -> Vec<Tensor> {
        vec![
            Tensor::new(vec![2, 2], vec![number, number + 1, number + 2, number + 3]).unwrap(),
            Tensor::new(vec![2], vec![text.as_bytes().to_vec(), Vec::new()]).unwrap(),
        ]
    }

    #[test]
    fn each_request_gets_its_own_rows_back() {
        let requests = [request(10, "a"), request(20, "bb"), request(30, "")];
        let joined = join(&requests.each_ref().map(Vec::as_slice)).unwrap();
        assert_eq!(joined[0].shape(), [6, 2]);
        assert_eq!(split(&joined, 3, 2).unwrap(), requests);
    }

    #[test]
    fn an_output_without_a_row_for_each_input_row_is_not_shared_out() {
        assert_eq!(split(&request(0, "a"), 2, 2), None);
    }

    #[test]
    fn inputs_that_disagree_on_their_rows_have_none() {
        let mut inputs = request(0, "a");
        assert_eq!(rows(&inputs), Some(2));
        inputs.push(Tensor::new(vec![1], vec![true]).unwrap());
        assert_eq!(rows(&inputs), None);
    }
}
