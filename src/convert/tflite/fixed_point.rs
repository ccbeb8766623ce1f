//! The 16-bit sigmoid and tanh of LiteRT's integer kernels, bit for bit.
//!
//! A number has a sign, some `whole` bits, and the rest of 16 as its fraction. Results have no whole bits.

/// The nearest to 1 that a number with no whole bits can be.
pub const ONE: i32 = i16::MAX as i32;

fn saturated(x: i32) -> i32 {
    x.clamp(i16::MIN.into(), ONE)
}

fn fixed(x: f64, whole: i32) -> i32 {
    (x * 2f64.powi(15 - whole)).round() as i32
}

/// The product has the whole bits of both.
fn times(x: i32, y: i32) -> i32 {
    saturated((x * y + (1 << 14)) >> 15)
}

/// Halves round away from zero.
fn halved(x: i32, times: i32) -> i32 {
    x.signum() * ((x.abs() + (1 << (times - 1))) >> times)
}

/// For `x` up to 0: a Taylor series for its last quarter, and a factor for each bit of the rest.
fn exp(x: i32, whole: i32) -> i32 {
    let fraction = 15 - whole;
    if x == 0 || x < -(32 << fraction) {
        return if x == 0 { ONE } else { 0 };
    }
    let quarter = 1 << (fraction - 2);
    let last = (x & (quarter - 1)) - quarter;
    let (offset, centre) = ((last << whole) + fixed(0.125, 0), fixed((-0.125f64).exp(), 0));
    let square = times(offset, offset);
    let higher = times(halved(times(square, square), 2) + times(square, offset), fixed(1.0 / 3.0, 0));
    let series = saturated(centre + times(centre, offset + halved(higher + square, 1)));
    let powers = (-2..whole.min(5)).filter(|power| (last - x) >> (fraction + power) & 1 == 1);
    powers.fold(series, |product, power| times(product, fixed((-2f64.powi(power)).exp(), 0)))
}

/// `2 / (1 + x)` with two whole bits, by three of Newton's steps.
fn twice_reciprocal(x: i32) -> i32 {
    let half = (x + ONE + 1) / 2;
    let guess = fixed(48.0 / 17.0, 2) + times(half, fixed(-32.0 / 17.0, 2));
    (0..3).fold(guess, |y, _| y + saturated(4 * times(y, fixed(1.0, 2) - times(half, y))))
}

pub fn sigmoid(x: i32, whole: i32) -> i32 {
    let upper = saturated(2 * twice_reciprocal(exp(-x.abs(), whole)));
    match x {
        0 => fixed(0.5, 0),
        1.. => upper,
        _ => ONE - upper,
    }
}

pub fn tanh(x: i32, whole: i32) -> i32 {
    // Reading the same bits with one more whole bit doubles the number.
    x.signum() * saturated(4 * (twice_reciprocal(exp(-x.abs(), whole + 1)) - fixed(1.0, 2)))
}
