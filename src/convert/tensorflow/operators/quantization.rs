//! What quantization-aware training and weight compression leave in a float graph.

use super::Lowering::One;
use super::Table;
use crate::convert::graph::{Builder, Lowered, Value, invalid, unsupported};
use crate::convert::tensorflow::op::Op;
use crate::tensor::{Data, DataType, Tensor};

pub const OPERATORS: Table = &[
    ("Dequantize", One(dequantize)),
    (
        "FakeQuantWithMinMaxArgs",
        One(|b, op| fake_quantize(b, op, op.input()?, &[op.float("min", -6.0)?], &[op.float("max", 6.0)?])),
    ),
    (
        "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
        One(|b, op| {
            let [x, min, max] = op.inputs()?;
            let (min, max) = (bounds(b, min)?, bounds(b, max)?);
            fake_quantize(b, op, x, &min, &max)
        }),
    ),
];

fn bounds(b: &Builder, x: Value) -> Lowered<Vec<f32>> {
    match b.tensor(x).map(Tensor::data) {
        Some(Data::F32(bounds)) => Ok(bounds.clone()),
        _ => unsupported!("a range computed while the model runs"),
    }
}

/// Rounds to evenly spaced levels, after moving the range so that zero is one of them.
fn fake_quantize(b: &mut Builder, op: &Op, x: Value, min: &[f32], max: &[f32]) -> Lowered {
    let bits = op.int("num_bits", 8)?;
    if !(2..=16).contains(&bits) || min.len() != max.len() {
        invalid!("its bits or its range are impossible");
    }
    let (first, last) = (f32::from(op.flag("narrow_range", false)?), ((1 << bits) - 1) as f32);
    let nudged = |(&min, &max): (&f32, &f32)| {
        if min == max {
            return [0.0; 4];
        }
        let step = (max - min) / (last - first);
        let zero = (first - min / step).clamp(first, last).round();
        [(first - zero) * step, (last - zero) * step, step, (last - first) / (max - min)]
    };
    let channels: Vec<_> = min.iter().zip(max).map(nudged).collect();
    let [low, high, step, density] = std::array::from_fn(|column| match channels[..] {
        [only] => b.scalar(DataType::F32, only[column].into()),
        _ => b.floats(&channels.iter().map(|channel| channel[column]).collect::<Vec<_>>()),
    });
    let half = b.scalar(DataType::F32, 0.5);
    let steps = [("Max", low), ("Min", high), ("Sub", low), ("Mul", density), ("Add", half)];
    let level = steps.into_iter().try_fold(x, |x, (operation, operand)| b.op(operation, &[x, operand]))?;
    let level = b.op("Floor", &[level])?;
    let offset = b.op("Mul", &[level, step])?;
    b.op("Add", &[offset, low])
}

fn dequantize(b: &mut Builder, op: &Op) -> Lowered {
    // Only the mode SCALED has a narrow range.
    op.ignore(&["narrow_range"]);
    let [x, min, max] = op.inputs()?;
    let (&[mut min], &[max], -1) = (&bounds(b, min)?[..], &bounds(b, max)?[..], op.int("axis", -1)?) else {
        unsupported!("a range for each channel")
    };
    if b.datatype(x) != DataType::U8 || op.datatype("dtype", DataType::F32)? != DataType::F32 {
        unsupported!("types other than quint8 and float32");
    }
    let step = (max - min) / 255.0;
    if op.one_of("mode", &["MIN_COMBINED", "MIN_FIRST"])? == "MIN_FIRST" && step != 0.0 {
        min = (min / step).round() * step;
    }
    let levels = b.cast(x, DataType::F32)?;
    let offset = b.op_scalar("Mul", levels, step.into())?;
    b.op_scalar("Add", offset, min.into())
}
