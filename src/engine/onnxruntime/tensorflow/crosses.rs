//! Feature crosses: for each row, every way to take one value from each column. The last column varies fastest.
//!
//! A column is two inputs, its values and their row splits. The result is two such outputs.

use super::arguments::{
    Inputs, Outputs, Splits, Text, misused, reject, reserve, reserve_strings, saturating_sum, splits_of,
    vector,
};
use super::fingerprint::fingerprint;
use super::hashes::chain;
use crate::tensor::Data;

/// Takes the number of buckets or 0, a key, and columns of strings or integers.
pub(super) fn hashed(inputs: &Inputs) -> Outputs {
    let buckets = Some(inputs.int(0)?).filter(|&buckets| buckets > 0).unwrap_or(i64::MAX) as u64;
    let key = inputs.int(1)? as u64;
    let columns = Columns::read(inputs, 2, fingerprint, |number| number as u64)?;
    reserve(columns.cross_count(), size_of::<i64>())?;
    columns.cross(|hashes| (hashes.iter().fold(key, |all, &&hash| chain(all, hash)) % buckets) as i64)
}

/// Takes a separator, and columns of strings or integers.
pub(super) fn joined(inputs: &Inputs) -> Outputs {
    let separator = inputs.text(0)?;
    let columns = Columns::read(inputs, 1, <[u8]>::to_vec, |number| number.to_string().into_bytes())?;
    let longest =
        |(texts, _): &(Vec<Text>, _)| texts.iter().map(Vec::len).max().unwrap_or(0) + separator.len();
    let count = columns.cross_count();
    reserve_strings(count, count.saturating_mul(columns.0.iter().map(longest).sum()))?;
    columns.cross(|texts| Vec::from_iter(texts.iter().map(|text| text.as_slice())).join(separator))
}

/// At least one column, and all of the same number of rows.
struct Columns<'a, T>(Vec<(Vec<T>, Splits<'a>)>);

impl<'a, T> Columns<'a, T> {
    fn read(
        inputs: &'a Inputs,
        first: usize,
        of_text: fn(&[u8]) -> T,
        of_number: fn(i64) -> T,
    ) -> ort::Result<Self> {
        let row_count = inputs.splits(first + 1)?.row_count();
        let column = |position| {
            let values: Vec<_> = match inputs.tensor(position)?.data() {
                Data::Bytes(texts) => texts.iter().map(|text| of_text(text)).collect(),
                Data::I64(numbers) => numbers.iter().copied().map(of_number).collect(),
                _ => return Err(misused()),
            };
            let splits = inputs.splits(position + 1)?;
            splits.require_end(values.len())?;
            if splits.row_count() != row_count {
                reject!("the features of a cross have {row_count} and {} rows", splits.row_count());
            }
            Ok((values, splits))
        };
        (first..inputs.count()).step_by(2).map(column).collect::<ort::Result<_>>().map(Self)
    }

    fn counts(&self) -> impl Iterator<Item = usize> {
        let of_row =
            |row| self.0.iter().map(|(_, splits)| splits.row(row).len()).fold(1, usize::saturating_mul);
        (0..self.0[0].1.row_count()).map(of_row)
    }

    fn cross_count(&self) -> usize {
        saturating_sum(self.counts())
    }

    fn cross<R>(&self, combine: impl Fn(&[&T]) -> R) -> Outputs
    where
        Data: From<Vec<R>>,
    {
        let (mut crosses, mut chosen) = (Vec::with_capacity(self.cross_count()), Vec::new());
        for (row, count) in self.counts().enumerate() {
            for mut number in 0..count {
                chosen.clear();
                for (values, splits) in self.0.iter().rev() {
                    let choices = &values[splits.row(row)];
                    chosen.push(&choices[number % choices.len()]);
                    number /= choices.len();
                }
                chosen.reverse();
                crosses.push(combine(&chosen));
            }
        }
        Ok(vec![vector(crosses)?, splits_of(self.counts())?])
    }
}
