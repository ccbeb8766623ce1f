//! Fourier transforms. A complex tensor is its real and its imaginary part.

use super::shape::{concat, expand_axes, extents, reshape};
use super::slice::{along, pick};
use crate::convert::graph::{Builder, Fact, Lowered, Value, extent, invalid, signed, unsupported};

/// Transforms the last axes of a real tensor, which are cut or padded with zeros to `lengths`.
pub fn rfft(b: &mut Builder, mut x: Value, lengths: &[i64]) -> Lowered<[Value; 2]> {
    let rank = b.rank(x)?;
    let Some(first) = rank.checked_sub(lengths.len()).filter(|&first| first < rank) else {
        invalid!("it has {} lengths for {rank} axes", lengths.len())
    };
    for (axis, &length) in (first..).zip(lengths) {
        x = fitted(b, x, axis, length)?;
    }
    let (leading, mut own) =
        (extents(b, x, 0..first)?, lengths.iter().map(|&n| n as usize).collect::<Vec<_>>());
    // ONNX wants one batch axis first, and a last axis for the parts.
    let batched = b.ints(&[&[-1], lengths].concat());
    let x = reshape(b, x, batched)?;
    let mut y = expand_axes(b, x, &[lengths.len() as i64 + 1])?;
    for axis in (0..lengths.len()).rev() {
        let is_real = axis + 1 == lengths.len();
        if is_real {
            own[axis] = own[axis] / 2 + 1;
        } else if own[axis] == 1 {
            continue;
        }
        let shape = [b.dim(y, 0)].into_iter().chain(own.iter().copied().map(Some)).chain([Some(2)]);
        let (fact, attrs) = (
            Fact::new(b.datatype(y), Some(shape.collect())),
            [("axis", (axis + 1).into()), ("onesided", is_real.into())],
        );
        y = b.op_typed("DFT", &[y], attrs, vec![fact])?[0];
    }
    let own = b.ints(&signed(&own));
    let shape = concat(b, &[leading, own], 0)?;
    let [real, imaginary] = [0, 1].map(|part| pick(b, y, lengths.len() as i64 + 1, part));
    Ok([reshape(b, real?, shape)?, reshape(b, imaginary?, shape)?])
}

fn fitted(b: &mut Builder, x: Value, axis: usize, length: i64) -> Lowered {
    let Some(own) = b.dim(x, axis as i64) else { unsupported!("a transformed axis of no fixed length") };
    match extent(length)? {
        0 => invalid!("a length is 0"),
        length if length == own => Ok(x),
        length if length < own => along(b, x, axis as i64, 0, length as i64),
        length => {
            let mut pads = vec![0; 2 * b.rank(x)?];
            pads[b.rank(x)? + axis] = (length - own) as i64;
            let pads = b.ints(&pads);
            b.op("Pad", &[x, pads])
        }
    }
}

pub fn squared_magnitude(b: &mut Builder, [real, imaginary]: [Value; 2]) -> Lowered {
    let squares = [b.op("Mul", &[real, real])?, b.op("Mul", &[imaginary, imaginary])?];
    b.op("Add", &squares)
}

pub fn magnitude(b: &mut Builder, parts: [Value; 2]) -> Lowered {
    let squared = squared_magnitude(b, parts)?;
    b.op("Sqrt", &[squared])
}
