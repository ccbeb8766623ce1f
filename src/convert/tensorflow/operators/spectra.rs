//! Real Fourier transforms, as audio models use them, and the complex numbers in between.

use std::f64::consts::TAU;

use super::Lowering::Items;
use super::Table;
use crate::convert::graph::{Builder, Lowered, Value, invalid, unsupported};
use crate::convert::lower::elementwise::{Binary, binary};
use crate::convert::lower::shape::{expand_axes, squeeze};
use crate::convert::lower::slice::along;
use crate::convert::tensorflow::item::Item;
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::Session;
use crate::tensor::{DataType, Tensor};

/// A transform is a product with two constant matrices, of 32 MiB each at this length.
const MAX_LENGTH: i64 = 4096;

pub const OPERATORS: Table = &[
    ("Angle ComplexAbs Imag Real", Items(part)),
    (
        "Complex",
        Items(|s, b, op| {
            op.ignore(&["Tout"]);
            let [real, imaginary] = s.tensors(b, op.items()?.each_ref())?;
            Ok(vec![Item::Complex([real, imaginary])])
        }),
    ),
    ("IRFFT", Items(inverse)),
    ("RFFT", Items(forward)),
];

fn parts(s: &mut Session, item: &Item) -> Lowered<[Value; 2]> {
    s.require([item])?;
    let Item::Complex(parts) = item else { invalid!("its input is not complex") };
    Ok(*parts)
}

fn part(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["Tout"]);
    let [real, imaginary] = parts(s, &op.items::<1>()?[0])?;
    Ok(vec![Item::Tensor(match op.name() {
        "Real" => real,
        "Imag" => imaginary,
        "Angle" => binary(b, Binary::Atan2, imaginary, real)?,
        _ => {
            let squares = [b.op("Mul", &[real, real])?, b.op("Mul", &[imaginary, imaginary])?];
            let sum = b.op("Add", &squares)?;
            b.op("Sqrt", &[sum])?
        }
    })])
}

fn length(s: &mut Session, b: &mut Builder, op: &Op, item: &Item) -> Lowered<usize> {
    op.ignore(&["Treal", "Tcomplex"]);
    let length = s.tensor(b, item)?;
    match b.known_int(length, "a length")? {
        length @ 1..=MAX_LENGTH => Ok(length as usize),
        _ => unsupported!("a length outside 1 to {MAX_LENGTH}"),
    }
}

/// Multiplies the start of the last axis by a matrix whose elements `element` gives.
fn transform(
    b: &mut Builder,
    x: Value,
    [rows, columns]: [usize; 2],
    element: impl Fn(usize, usize) -> f64,
) -> Lowered {
    let elements: Vec<_> = (0..rows * columns).map(|i| element(i / columns, i % columns) as f32).collect();
    if b.datatype(x) != DataType::F32 {
        unsupported!("a type other than float32");
    }
    let (matrix, x) =
        (b.constant(Tensor::new(vec![rows, columns], elements)?), along(b, x, -1, 0, rows as i64)?);
    let x = expand_axes(b, x, &[0])?;
    let y = b.op("MatMul", &[x, matrix])?;
    squeeze(b, y, &[0])
}

/// The cosine and the negated sine of each multiple of a turn divided by `length`.
fn waves(length: usize) -> [Vec<f64>; 2] {
    let angles = || (0..length).map(move |step| TAU * step as f64 / length as f64);
    [angles().map(f64::cos).collect(), angles().map(|angle| -angle.sin()).collect()]
}

fn forward(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    let [x, size] = op.items()?;
    let (x, n) = (s.tensor(b, x)?, length(s, b, op, size)?);
    let [real, imaginary] =
        waves(n).map(|wave| transform(b, x, [n, n / 2 + 1], |time, bin| wave[time * bin % n]));
    Ok(vec![Item::Complex([real?, imaginary?])])
}

fn inverse(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    let [x, size] = op.items()?;
    let (parts, n) = (parts(s, x)?, length(s, b, op, size)?);
    // All bins but the first and the middle one also stand for their mirror image.
    let weight = |bin| (if bin == 0 || 2 * bin == n { 1.0 } else { 2.0 }) / n as f64;
    let term = |(part, wave): (Value, Vec<f64>)| {
        transform(b, part, [n / 2 + 1, n], |bin, time| weight(bin) * wave[time * bin % n])
    };
    let terms = parts.into_iter().zip(waves(n)).map(term).collect::<Lowered<Vec<_>>>()?;
    Ok(vec![Item::Tensor(b.op("Add", &terms)?)])
}
