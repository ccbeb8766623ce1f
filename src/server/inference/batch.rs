//! Joins and splits tensors along their first axis: many requests as one run, or one request as many.

pub use crate::engine::rows::{join, rows, slice};
use crate::server::wire::held_bytes;
use crate::tensor::Tensor;

/// An engine's working memory is many times its input, so a request larger than this runs in parts.
const MAX_RUN_BYTES: usize = 4 << 20;

pub fn same_shapes(a: &[Tensor], b: &[Tensor]) -> bool {
    a.iter().map(Tensor::shape).eq(b.iter().map(Tensor::shape))
}

/// How many of a request's rows to try in one call, where rows are independent.
pub fn rows_per_part(inputs: &[Tensor], rows: usize) -> usize {
    match bytes_in(inputs) {
        ..=MAX_RUN_BYTES => rows,
        bytes => (MAX_RUN_BYTES / bytes.div_ceil(rows)).max(1),
    }
}

pub fn bytes_in(tensors: &[Tensor]) -> usize {
    tensors.iter().map(|tensor| held_bytes(tensor.data())).sum()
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
        let joined = join(requests.iter().map(Vec::as_slice)).unwrap();
        assert_eq!(joined[0].shape(), [6, 2]);
        assert_eq!([0..2, 2..4, 4..6].map(|range| slice(&joined, 6, range).unwrap()), requests);
    }

    #[test]
    fn an_output_without_a_row_for_each_input_row_is_not_shared_out() {
        assert_eq!(slice(&request(0, "a"), 4, 0..2), None);
    }

    #[test]
    fn inputs_that_disagree_on_their_rows_have_none() {
        let mut inputs = request(0, "a");
        assert_eq!(rows(&inputs), Some(2));
        inputs.push(Tensor::new(vec![1], vec![true]).unwrap());
        assert_eq!(rows(&inputs), None);
    }

    #[test]
    fn only_a_large_request_of_several_rows_runs_in_parts() {
        let part = |rows, width| {
            rows_per_part(&[Tensor::new(vec![rows, width], vec![0u8; rows * width]).unwrap()], rows)
        };
        assert_eq!(part(2, MAX_RUN_BYTES / 2), 2);
        assert_eq!(part(1, MAX_RUN_BYTES * 2), 1);
        assert_eq!(part(3, MAX_RUN_BYTES / 2), 2);
        assert_eq!(part(2, MAX_RUN_BYTES * 2), 1);
    }
}
