//! The inverse cosine transform of a block, in libjpeg's two integer forms. Each does columns, and then rows.

use std::array::from_fn;
use std::f64::consts::{PI, SQRT_2};
use std::num::Wrapping;

use super::Block;

#[derive(Clone, Copy, PartialEq)]
pub(in super::super) enum Method {
    /// Arai, Agui and Nakajima's, in 16 bits that may overflow and with no rounding.
    Fast,
    /// Loeffler, Ligtenberg and Moschytz's.
    Accurate,
}

pub(super) struct Transform {
    method: Method,
    /// What each coefficient is first multiplied by.
    factors: [i64; 64],
}

impl Transform {
    pub fn new(method: Method, quantization: [u16; 64]) -> Self {
        // The fast form leaves out a scaling, which is done here. It keeps two bits after the point.
        let scale = |index: usize| if index == 0 { 1.0 } else { (index as f64 * PI / 16.0).cos() * SQRT_2 };
        let factor = |place: usize| match (method, i64::from(quantization[place])) {
            (Method::Fast, step) => {
                descale(step * (16384.0 * scale(place / 8) * scale(place % 8)).round() as i64, 12)
            }
            (Method::Accurate, step) => step,
        };
        Self { method, factors: from_fn(factor) }
    }

    /// The block's rows of samples.
    pub fn apply(&self, block: &Block) -> [[u8; 8]; 8] {
        let column = |x: usize| from_fn(|y| i64::from(block[8 * y + x]) * self.factors[8 * y + x]);
        let level = |centred: i64| (centred + 128).clamp(0, 255) as u8;
        if self.method == Method::Fast {
            let columns: [_; 8] = from_fn(|x| fast(column(x).map(|number| Wrapping(number as i16))));
            return from_fn(|y| fast(from_fn(|x| columns[x][y])).map(|number| level((number.0 >> 5).into())));
        }
        let columns: [_; 8] = from_fn(|x| accurate(column(x)).map(|number| descale(number, 11)));
        from_fn(|y| accurate(from_fn(|x| columns[x][y])).map(|number| level(descale(number, 18))))
    }
}

fn descale(number: i64, bits: u32) -> i64 {
    (number + (1 << (bits - 1))) >> bits
}

fn fast(x: [Wrapping<i16>; 8]) -> [Wrapping<i16>; 8] {
    // The factors are in 256ths. The vector instructions shift first, and so lose the two highest bits.
    let times =
        |number: Wrapping<i16>, factor: i32| Wrapping(((i32::from((number << 2).0) * factor) >> 10) as i16);
    let (sum, difference, outer) = (x[0] + x[4], x[0] - x[4], x[2] + x[6]);
    let inner = times(x[2] - x[6], 362) - outer;
    let even = [sum + outer, difference + inner, difference - inner, sum - outer];

    let (a, b, c, d) = (x[5] + x[3], x[5] - x[3], x[1] + x[7], x[1] - x[7]);
    let (shared, first) = (times(b + d, 473), c + a);
    let second = times(b, -413) - b + shared - first;
    let third = times(c - a, 362) - second;
    let odd = [first, second, third, shared - times(d, 277) - third];
    from_fn(|place| if place < 4 { even[place] + odd[place] } else { even[7 - place] - odd[7 - place] })
}

/// The factors are in 8192ths.
fn accurate(x: [i64; 8]) -> [i64; 8] {
    let (sum, difference, shared) = ((x[0] + x[4]) << 13, (x[0] - x[4]) << 13, (x[2] + x[6]) * 4433);
    let (outer, inner) = (shared + x[2] * 6270, shared - x[6] * 15137);
    let even = [sum + outer, difference + inner, difference - inner, sum - outer];

    let shared = (x[1] + x[3] + x[5] + x[7]) * 9633;
    let (a, b) = ((x[7] + x[1]) * -7373, (x[5] + x[3]) * -20995);
    let (c, d) = (shared - (x[7] + x[3]) * 16069, shared - (x[5] + x[1]) * 3196);
    let odd = [x[1] * 12299 + a + d, x[3] * 25172 + b + c, x[5] * 16819 + b + d, x[7] * 2446 + a + c];
    from_fn(|place| if place < 4 { even[place] + odd[place] } else { even[7 - place] - odd[7 - place] })
}
