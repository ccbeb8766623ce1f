//! Cuts a request of texts or pictures into parts that each take the model a short time.
//!
//! Shapes do not say what such a request costs, so its bytes stand in for that. The same measure decides
//! how many short requests run as one.

use std::collections::VecDeque;

use crate::contract::TaskName;
use crate::model::TaskOptions;
use crate::server::error::{Result, invalid, quote};
use crate::task::names;
use crate::tensor::{Data, Tensor, TensorSpec};

/// The most texts or pictures in one request.
pub const MAX_ROWS: usize = 10_000;
/// A query is read again for each text, so its bytes count once for each, up to this many in all.
const MAX_QUERY_BYTES: usize = 64 << 20;
/// The most that one call of the model should cost: about 500 tokens of English. A longer text runs alone.
pub const MAX_COST: usize = 2048;
/// What a text costs beside its bytes, for the tokens that a model puts around it.
const ROW_COST: usize = 16;

/// What a job holds beside its tensors, if its model has a task.
pub struct Part {
    pub options: TaskOptions,
    pub cost: usize,
}

impl Part {
    /// Whether earlier parts of the same request have been admitted already.
    pub fn continues_a_request(&self) -> bool {
        self.options.first_row > 0
    }
}

pub struct Parts {
    /// The rows that are left of each input.
    columns: Vec<Column>,
    takes_text: bool,
    options: TaskOptions,
    pub rows: usize,
}

enum Column {
    Each(VecDeque<Vec<u8>>),
    /// One query for all the texts.
    Shared(Vec<u8>),
}

impl Parts {
    /// `inputs` must fit `specs`, which are the task's.
    pub fn new(
        task: TaskName,
        specs: &[TensorSpec],
        inputs: Vec<Tensor>,
        options: TaskOptions,
    ) -> Result<Self> {
        let what = if task.takes_text() { "texts" } else { "pictures" };
        let main = specs.iter().zip(&inputs).find(|(spec, _)| spec.name != names::QUERY);
        let rows = main.map_or(0, |(_, tensor)| tensor.data().len());
        if !(1..=MAX_ROWS).contains(&rows) {
            return Err(invalid!("a request must have from 1 to {MAX_ROWS} {what}, not {rows}"));
        }
        let column = |(spec, tensor): (&TensorSpec, Tensor)| match tensor.into_parts().1 {
            Data::Bytes(strings) if strings.len() == rows => Ok(Column::Each(strings.into())),
            Data::Bytes(mut strings) if strings.len() == 1 => match strings.remove(0) {
                query if query.len() <= MAX_QUERY_BYTES / rows => Ok(Column::Shared(query)),
                query => Err(invalid!(
                    "the query's {} bytes, once for each of the {rows} {what}, come to more than {} MiB; \
                     shorten the query, or send fewer {what}",
                    query.len(),
                    MAX_QUERY_BYTES >> 20
                )),
            },
            _ => Err(invalid!(
                "input {} must have one string, or one for each of the {rows} {what}",
                quote(&spec.name)
            )),
        };
        let columns = specs.iter().zip(inputs).map(column).collect::<Result<_>>()?;
        Ok(Self { columns, takes_text: task.takes_text(), options, rows })
    }

    pub fn has_more(&self) -> bool {
        self.options.first_row < self.rows
    }

    fn cost_of(&self, row: usize) -> usize {
        let bytes = |column: &Column| match column {
            Column::Each(strings) => strings[row].len(),
            Column::Shared(string) => string.len(),
        };
        // A small file may hold a large picture, so each picture runs alone.
        if self.takes_text { ROW_COST + self.columns.iter().map(bytes).sum::<usize>() } else { MAX_COST }
    }
}

impl Iterator for Parts {
    type Item = (Vec<Tensor>, Part);

    fn next(&mut self) -> Option<Self::Item> {
        let left = self.rows - self.options.first_row;
        let (count, cost) = fitting((0..left).map(|row| self.cost_of(row)))?;
        let take = |column: &mut Column| {
            let strings: Vec<_> = match column {
                Column::Each(strings) => strings.drain(..count).collect(),
                Column::Shared(string) => vec![string.clone(); count],
            };
            Tensor::new(vec![count], strings).expect("the shape is the count")
        };
        let part =
            (self.columns.iter_mut().map(take).collect(), Part { options: self.options.clone(), cost });
        self.options.first_row += count;
        Some(part)
    }
}

/// How many of the first items fit one call, and what they cost together. The very first always fits.
pub fn fitting(mut costs: impl Iterator<Item = usize>) -> Option<(usize, usize)> {
    let (mut count, mut total) = (1, costs.next()?);
    for cost in costs {
        if total + cost > MAX_COST {
            break;
        }
        (count, total) = (count + 1, total + cost);
    }
    Some((count, total))
}
