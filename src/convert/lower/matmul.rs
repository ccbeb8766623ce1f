//! Matrix products.

use super::shape::move_axis;
use crate::convert::graph::{Builder, Lowered, Value};

/// Swaps the last two axes, if `wanted`.
pub fn transposed(b: &mut Builder, x: Value, wanted: bool) -> Lowered {
    if wanted { move_axis(b, x, b.axis(x, -1)?, b.axis(x, -2)?) } else { Ok(x) }
}

/// Multiplies the matrices in the last two axes, and broadcasts the others.
pub fn matmul(b: &mut Builder, x: Value, y: Value, transpose_x: bool, transpose_y: bool) -> Lowered {
    let (x, y) = (transposed(b, x, transpose_x)?, transposed(b, y, transpose_y)?);
    b.op("MatMul", &[x, y])
}
