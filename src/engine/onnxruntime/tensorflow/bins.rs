//! Counting the numbers in each row. These find each number's bin, and the graph adds up the weights.

use super::arguments::{Inputs, Outputs, reject, reserve, shaped, vector};

/// The first three inputs are the numbers, the row of each, and how many rows there are.
fn rows_and_numbers(inputs: &Inputs) -> ort::Result<impl Iterator<Item = [i64; 2]> + Clone> {
    let (numbers, rows, row_count) = (inputs.vector::<i64>(0)?, inputs.vector::<i64>(1)?, inputs.int(2)?);
    if numbers.len() != rows.len() || rows.iter().any(|row| !(0..row_count).contains(row)) {
        reject!("the numbers to count do not fit their indices or their shape");
    }
    if numbers.iter().any(|&number| number < 0) {
        reject!("a number to count is negative");
    }
    Ok(rows.iter().zip(numbers).map(|(&row, &number)| [row, number]))
}

/// Also takes how many bins there are. Gives each number's place in a table of rows by bins, or -1 if it is
/// past the last bin.
pub(super) fn positions(inputs: &Inputs) -> Outputs {
    let (all, bins) = (rows_and_numbers(inputs)?, inputs.size(3)? as i64);
    if inputs.int(2)?.checked_mul(bins).is_none() {
        reject!("there are too many bins to count");
    }
    Ok(vec![vector(all.map(|[row, number]| if number < bins { row * bins + number } else { -1 }).collect())?])
}

/// Also takes the fewest bins, and exactly how many there are or -1. Gives the indices of the bins that are not
/// empty, each number's place among those or -1, and the dense shape.
pub(super) fn in_use(inputs: &Inputs) -> Outputs {
    let (all, fewest, exact) = (rows_and_numbers(inputs)?, inputs.int(3)?, inputs.int(4)?);
    reserve(inputs.shape(0)?[0], 5 * size_of::<i64>())?;
    let needed = all.clone().map(|[_, number]| number.saturating_add(1)).fold(fewest.max(1), i64::max);
    let bins = if exact < 0 { needed } else { exact };
    let mut used: Vec<_> = all.clone().filter(|&[_, number]| number < bins).collect();
    used.sort_unstable();
    used.dedup();
    let places = all.map(|index| used.binary_search(&index).map_or(-1, |place| place as i64)).collect();
    Ok(vec![
        shaped(&[used.len(), 2], used.into_flattened())?,
        vector(places)?,
        vector(vec![inputs.int(2)?, bins])?,
    ])
}
