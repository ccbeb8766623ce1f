//! Padding. Both formats give it as one `[before, after]` row for each axis.

use super::checks;
use super::shape::{as_scalar, as_vector, permute};
use super::slice::mirrored;
use crate::convert::graph::{Builder, Lowered, Value, extent, invalid};

/// ONNX lists the padding before each axis, and then the padding after each axis.
fn onnx_order(b: &mut Builder, paddings: Value) -> Lowered {
    checks::not_negative(b, paddings, "a padding")?;
    let sides = permute(b, paddings, &[1, 0])?;
    as_vector(b, sides)
}

/// Pads with `value`, or with zero.
pub fn pad(b: &mut Builder, x: Value, paddings: Value, value: Option<Value>) -> Lowered {
    let pads = onnx_order(b, paddings)?;
    let value = value.map_or(Ok(Value::ABSENT), |value| as_scalar(b, value))?;
    b.op("Pad", &[x, pads, value])
}

/// Pads with the mirror image, which repeats the edge only if `symmetric`.
pub fn mirror_pad(b: &mut Builder, mut x: Value, paddings: Value, symmetric: bool) -> Lowered {
    if !symmetric && b.tensor(paddings).is_none() {
        return reflect(b, x, paddings);
    }
    let amounts = b.known_ints(paddings, "symmetric paddings")?;
    for (axis, sides) in (0..).zip(amounts.as_chunks::<2>().0) {
        let most = extent(sides[0])?.max(extent(sides[1])?);
        if most > 0 && b.dim(x, axis).is_some_and(|size| most + usize::from(!symmetric) > size) {
            invalid!("its padding is wider than its input");
        }
        if symmetric {
            x = mirrored(b, x, axis, sides[0], sides[1])?;
        }
    }
    if symmetric { Ok(x) } else { reflect(b, x, paddings) }
}

fn reflect(b: &mut Builder, x: Value, paddings: Value) -> Lowered {
    let pads = onnx_order(b, paddings)?;
    b.op_with("Pad", &[x, pads], [("mode", "reflect".into())])
}
