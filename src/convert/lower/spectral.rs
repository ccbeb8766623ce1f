//! Fourier transforms. A complex tensor is its real and its imaginary part.

use super::shape::{concat, extents, reshape, reshape_to};
use super::slice::{along, pick};
use crate::convert::graph::{Builder, Fact, Lowered, Value, extent, invalid, unsupported};

/// Transforms the last axes of a real tensor, which are cut or padded with zeros to `lengths`.
pub fn rfft(b: &mut Builder, mut x: Value, lengths: &[i64]) -> Lowered<[Value; 2]> {
    let rank = b.rank(x)?;
    let Some(first) = rank.checked_sub(lengths.len()).filter(|&first| first < rank) else {
        invalid!("it has {} lengths for {rank} axes", lengths.len())
    };
    for (axis, &length) in (first..).zip(lengths) {
        x = fitted(b, x, axis, length)?;
    }
    let (leading, mut own) = (extents(b, x, 0..first)?, lengths.to_vec());
    let mut y = x;
    for axis in (0..own.len()).rev() {
        let is_real = axis + 1 == own.len();
        // tract transforms only the second axis. The last one holds the parts.
        let inner = own[axis + 1..].iter().fold(1, |all: i64, &n| all.saturating_mul(n));
        if is_real {
            y = reshape_to(b, y, &[-1, own[axis], 1])?;
            own[axis] = own[axis] / 2 + 1;
        } else if own[axis] > 1 {
            y = reshape_to(b, y, &[-1, own[axis], inner, 2])?;
        } else {
            continue;
        }
        let (mut shape, parts) = (b.dims(y)?, b.axis(y, -1)?);
        (shape[1], shape[parts]) = (Some(own[axis] as usize), Some(2));
        let attrs = [("axis", 1.into()), ("onesided", is_real.into())];
        y = b.op_typed("DFT", &[y], attrs, vec![Fact::new(b.datatype(y), Some(shape))])?[0];
    }
    let own = b.ints(&own);
    let (shape, parts) = (concat(b, &[leading, own], 0)?, b.axis(y, -1)? as i64);
    let [real, imaginary] = [0, 1].map(|part| pick(b, y, parts, part));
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
