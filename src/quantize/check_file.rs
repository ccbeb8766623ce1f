//! The arrays of a check that the int8 model passes on any processor.
//!
//! Integer sums are the same everywhere, but the float operators between them are not, and a last bit can tip a
//! rounding to bytes. So the check holds the float model's answers, which no processor favours, and allows a few
//! rows to disagree.

use super::Result;
use super::compare::{Comparison, Reference};
use super::spool::pieces;
use crate::engine::Run;
use crate::model::check::{Criteria, MIN_AGREEMENT_ARRAY, TOLERANCE_ARRAY, verify_arrays};
use crate::model::{Model, join};
use crate::tensor::{Data, Interface, Tensor};

const MOST_SAMPLES: usize = 32;
/// A server holds a check in memory, and answers it at every load.
const MOST_BYTES: usize = 8 << 20;
/// Another processor's numbers are as far off on average, but not in the same rows.
const TOLERANCE_MARGIN: f64 = 1.5;

pub(super) fn arrays(reference: &Reference, comparison: &Comparison) -> Result<Vec<(String, Tensor)>> {
    let (mut cases, mut bytes) = (Vec::<Vec<Tensor>>::new(), 0);
    // With a least agreement of zero, none may agree.
    let positions = if comparison.agreeing.is_empty() { &[0][..] } else { &comparison.agreeing[..] };
    for &position in positions.iter().take(MOST_SAMPLES) {
        let case = reference.case(position)?.concat();
        bytes += case.iter().flat_map(pieces).map(<[u8]>::len).sum::<usize>();
        let is_like = |first: &Vec<Tensor>| first.iter().zip(&case).all(|(a, b)| a.shape() == b.shape());
        if cases.first().is_none_or(|first| bytes <= MOST_BYTES && is_like(first)) {
            cases.push(case);
        }
    }
    // A check is one set of arrays, so it holds several samples only if the model takes them as rows.
    let model = reference.model;
    let exactly = Criteria { tolerance: None, min_agreement: Some(1.0) };
    let joined = join(cases.iter().map(Vec::as_slice))
        .map(|tensors| named(model, tensors))
        .filter(|arrays| verify_arrays(model, arrays.clone(), exactly, &Run::for_load()).is_ok());
    let rows = if joined.is_some() { cases.len() } else { 1 };
    let mut arrays = joined.unwrap_or_else(|| named(model, cases.swap_remove(0)));

    let number = |value: f64| Tensor::new(Vec::new(), vec![value]).expect("one element fits the shape");
    let least = least_agreement(comparison.agreement.share(), rows);
    arrays.push((TOLERANCE_ARRAY.to_owned(), number(reference.settings.tolerance * TOLERANCE_MARGIN)));
    arrays.push((MIN_AGREEMENT_ARRAY.to_owned(), number(least)));
    Ok(arrays)
}

/// `tensors` are the model's inputs and then its outputs.
fn named(model: &Model, tensors: Vec<Tensor>) -> Vec<(String, Tensor)> {
    let Interface { inputs, outputs } = model.interface();
    let inputs = inputs.iter().map(|spec| format!("in/{}", spec.name));
    let names = inputs.chain(outputs.iter().map(|spec| format!("out/{}", spec.name)));
    names.zip(tensors).flat_map(|(name, array)| as_stored(name, array)).collect()
}

/// NumPy's strings cannot hold a picture's file, so each of those becomes an array of bytes.
fn as_stored(name: String, array: Tensor) -> Vec<(String, Tensor)> {
    let is_text = |bytes: &Vec<u8>| !bytes.contains(&0) && str::from_utf8(bytes).is_ok();
    match array.data() {
        Data::Bytes(files) if !files.iter().all(is_text) => {
            let stored = |(row, file): (usize, &Vec<u8>)| {
                Some((format!("{name}/{row}"), Tensor::new(vec![file.len()], file.clone()).ok()?))
            };
            files.iter().enumerate().filter_map(stored).collect()
        }
        _ => vec![(name, array)],
    }
}

/// Four standard deviations below the measured share, for a check of this many rows. If any answer agreed, one row
/// must, since a check that asks for none would pass any model.
fn least_agreement(measured: f64, rows: usize) -> f64 {
    let share = measured.min(0.98);
    let least = share - 4.0 * (share * (1.0 - share) / rows as f64).sqrt();
    (least * 100.0).floor().max(if measured > 0.0 { 1.0 } else { 0.0 }) / 100.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_of_one_row_can_fail() {
        assert!(least_agreement(0.9, 1) > 0.0);
    }
}
