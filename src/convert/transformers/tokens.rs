//! Moves tokens between the two forms that an encoder holds them in.
//!
//! Callers and attention see a *grid*, `[texts, length]`, in which short texts are padded. Every other layer
//! sees a *list* of the tokens of all texts, as the rows of one matrix. Padding can be left out of the list.
//! Each move is one `Gather`, whose indices are computed once for all layers.

use crate::convert::graph::{Builder, Lowered, Value};
use crate::tensor::DataType;

/// What a graph does at the positions that `attention_mask` hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// It gives what the library gives there.
    Compute,
    /// It spends no time on them outside attention, and what it gives there means nothing.
    Skip,
}

pub(super) struct Tokens {
    /// `[length]`: 0, 1, 2 and so on.
    pub columns: Value,
    /// `[texts, 1, 1, length]`: what attention adds to its scores, so that no token attends to padding.
    pub mask_bias: Value,
    /// `[tokens]`: where each token of the list is in the flattened grid.
    cells: Value,
    /// `[texts, length]`: where each cell of the grid is in the list.
    rows: Value,
    /// As `cells` and `rows`, for tokens that are split into one piece for each attention head.
    head_cells: Value,
    head_rows: Value,
    heads: i64,
    head_size: i64,
}

impl Tokens {
    pub fn new(
        b: &mut Builder,
        mask: Value,
        heads: usize,
        head_size: usize,
        padding: Padding,
    ) -> Lowered<Self> {
        let (heads, head_size) = (heads as i64, head_size as i64);
        let shape = b.op("Shape", &[mask])?;
        let (zero, one) = (b.int(0), b.int(1));
        let (texts, length) = (b.op("Gather", &[shape, zero])?, b.op("Gather", &[shape, one])?);
        let columns = b.op("Range", &[zero, length, one])?;
        let text_numbers = b.op("Range", &[zero, texts, one])?;
        let text_numbers = unsqueeze(b, text_numbers, &[1])?;
        let text_starts = b.op("Mul", &[text_numbers, length])?;

        let is_padding = b.op("Equal", &[mask, zero])?;
        let (cells, rows) = match padding {
            Padding::Compute => {
                let rows = b.op("Add", &[text_starts, columns])?;
                (reshape(b, rows, &[-1])?, rows)
            }
            Padding::Skip => without_padding(b, is_padding, columns, shape)?,
        };

        let head_numbers = b.ints(&(0..heads).collect::<Vec<_>>());
        let first_pieces = b.op_scalar("Mul", rows, heads as f64)?;
        let (first_pieces, by_head) = (unsqueeze(b, first_pieces, &[1])?, unsqueeze(b, head_numbers, &[1])?);
        let head_rows = b.op("Add", &[first_pieces, by_head])?;

        let first_heads = b.op_scalar("Mul", text_starts, heads as f64)?;
        let in_first_head = b.op("Add", &[first_heads, columns])?;
        let in_first_head = reshape(b, in_first_head, &[-1, 1])?;
        let in_first_head = b.op("Gather", &[in_first_head, cells])?;
        let head_starts = b.op("Mul", &[head_numbers, length])?;
        let head_cells = b.op("Add", &[in_first_head, head_starts])?;

        let hidden = b.cast(is_padding, DataType::F32)?;
        let mask_bias = b.op_scalar("Mul", hidden, f32::MIN.into())?;
        let mask_bias = unsqueeze(b, mask_bias, &[1, 2])?;
        Ok(Self { columns, mask_bias, cells, rows, head_cells, head_rows, heads, head_size })
    }

    /// From `[texts, length]` to `[tokens]`.
    pub fn to_list(&self, b: &mut Builder, grid: Value) -> Lowered {
        let flat = reshape(b, grid, &[-1])?;
        b.op("Gather", &[flat, self.cells])
    }

    /// From `[tokens, width]` to `[texts, length, width]`.
    pub fn to_grid(&self, b: &mut Builder, list: Value) -> Lowered {
        b.op("Gather", &[list, self.rows])
    }

    /// From `[tokens, width]` to `[texts, width]`, keeping each text's first token.
    pub fn firsts(&self, b: &mut Builder, list: Value) -> Lowered {
        let zero = b.int(0);
        let rows = b.op_with("Gather", &[self.rows, zero], [("axis", 1.into())])?;
        b.op("Gather", &[list, rows])
    }

    /// From `[tokens, hidden]` to `[texts, heads, length, head size]`.
    pub fn split_heads(&self, b: &mut Builder, list: Value) -> Lowered {
        let pieces = reshape(b, list, &[-1, self.head_size])?;
        b.op("Gather", &[pieces, self.head_rows])
    }

    /// Undoes [`Self::split_heads`].
    pub fn join_heads(&self, b: &mut Builder, split: Value) -> Lowered {
        let pieces = reshape(b, split, &[-1, self.head_size])?;
        let by_token = b.op("Gather", &[pieces, self.head_cells])?;
        reshape(b, by_token, &[-1, self.heads * self.head_size])
    }
}

/// The `cells` and `rows` of a list without padding. A cell of padding gets the row of the token before it.
/// The first column is always listed, so that this token belongs to the same text.
fn without_padding(
    b: &mut Builder,
    is_padding: Value,
    columns: Value,
    shape: Value,
) -> Lowered<(Value, Value)> {
    let zero = b.int(0);
    let (is_token, is_first) = (b.op("Not", &[is_padding])?, b.op("Equal", &[columns, zero])?);
    let is_listed = b.op("Or", &[is_token, is_first])?;
    let is_listed = reshape(b, is_listed, &[-1])?;
    let cells = b.op("NonZero", &[is_listed])?;

    let ones = b.cast(is_listed, DataType::I64)?;
    let counts = b.op("CumSum", &[ones, zero])?;
    let rows = b.op_scalar("Sub", counts, 1.0)?;
    Ok((reshape(b, cells, &[-1])?, b.op("Reshape", &[rows, shape])?))
}

fn reshape(b: &mut Builder, x: Value, shape: &[i64]) -> Lowered {
    let shape = b.ints(shape);
    b.op("Reshape", &[x, shape])
}

pub(super) fn unsqueeze(b: &mut Builder, x: Value, axes: &[i64]) -> Lowered {
    let axes = b.ints(axes);
    b.op("Unsqueeze", &[x, axes])
}
