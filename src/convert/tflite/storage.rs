//! Converts between a tensor as the graph holds it and the numbers that it stands for.
//!
//! The graph holds a tensor in its declared type, except that INT8 becomes UINT8 with 128 added. On
//! x86 without VNNI, ONNX Runtime's kernels for signed weights saturate and give wrong answers.

use super::model::Declared;
use super::scales::{Scales, limits};
use crate::convert::graph::{Builder, Lowered, Value, elements, invalid, unsupported};
use crate::convert::lower::elementwise::clip;
use crate::tensor::{Data, DataType, Quantization, Tensor};

const SHIFT: i64 = 128;

pub fn held_type(declared: &Declared) -> Lowered<DataType> {
    Ok(match declared.datatype()? {
        DataType::I8 => DataType::U8,
        other => other,
    })
}

/// From the declared type to the held one.
pub fn hold(b: &mut Builder, x: Value) -> Lowered {
    if b.datatype(x) != DataType::I8 {
        return Ok(x);
    }
    let bits = b.cast(x, DataType::U8)?;
    b.op_scalar("BitwiseXor", bits, SHIFT as f64)
}

pub fn hold_constant(b: &mut Builder, tensor: Tensor) -> Lowered {
    let (shape, mut data) = tensor.into_parts();
    if let Data::I8(signed) = data {
        data = Data::U8(signed.into_iter().map(|n| n as u8 ^ SHIFT as u8).collect());
    }
    Ok(b.constant(Tensor::new(shape, data)?))
}

/// From the held type to the declared one.
pub fn release(b: &mut Builder, x: Value, declared: &Declared) -> Lowered {
    if declared.datatype()? != DataType::I8 {
        return Ok(x);
    }
    let bits = b.op_scalar("BitwiseXor", x, SHIFT as f64)?;
    b.cast(bits, DataType::I8)
}

/// What has been added to each element as it is held.
pub fn shift(declared: &Declared) -> i64 {
    if matches!(declared.datatype(), Ok(DataType::I8)) { SHIFT } else { 0 }
}

/// Wider integers are quantized only when they are a bias. Anywhere else they are plain numbers.
pub fn scales<'a>(declared: &'a Declared) -> Option<&'a Scales> {
    let is_narrow = matches!(declared.datatype(), Ok(DataType::I8 | DataType::U8 | DataType::I16));
    declared.scales.as_ref().filter(|_| is_narrow)
}

/// The one scale of a quantized tensor, and its zero point as it is held.
pub fn pair(declared: &Declared) -> Option<Quantization> {
    let pair = scales(declared)?.only()?;
    Some(Quantization { zero_point: pair.zero_point + shift(declared), ..pair })
}

/// The zero point that all of a tensor's scales share, as it is held.
pub fn common_zero_point(declared: &Declared) -> Option<i64> {
    let (first, rest) = scales(declared)?.pairs.split_first()?;
    rest.iter().all(|pair| pair.zero_point == first.zero_point).then(|| first.zero_point + shift(declared))
}

/// The held element that stands for zero.
pub fn zero(b: &mut Builder, declared: &Declared) -> Lowered {
    let zero = pair(declared).map_or(shift(declared), |pair| pair.zero_point);
    Ok(b.scalar(held_type(declared)?, zero as f64))
}

/// A scale and a zero point, as ONNX's operators on UINT8 take them.
pub fn operands(b: &mut Builder, pair: Quantization) -> [Value; 2] {
    [b.scalar(DataType::F32, pair.scale.into()), b.scalar(DataType::U8, pair.zero_point as f64)]
}

/// The numbers that `x` stands for, in a type that the engines calculate with.
pub fn real(b: &mut Builder, x: Value, declared: &Declared) -> Lowered {
    if let Some(scales) = scales(declared) {
        return dequantize(b, x, declared, scales);
    }
    let x = release(b, x, declared)?;
    match b.datatype(x) {
        DataType::Bytes => unsupported!("strings"),
        DataType::F16 | DataType::Bf16 => b.cast(x, DataType::F32),
        DataType::I8 | DataType::U8 | DataType::I16 | DataType::U16 => b.cast(x, DataType::I32),
        DataType::U32 => b.cast(x, DataType::I64),
        _ => Ok(x),
    }
}

pub fn dequantize(b: &mut Builder, x: Value, declared: &Declared, scales: &Scales) -> Lowered {
    let shift = shift(declared);
    if b.tensor(x).is_some() {
        return b.cached(x, "dequantize", &[declared.id as i64], |b| {
            map_constant(b, x, |i, stored| {
                let pair = scales.pairs[i / scales.run % scales.pairs.len()];
                stored.wrapping_sub(shift + pair.zero_point) as f32 * pair.scale
            })
        });
    }
    let Some(pair) = scales.only() else { unsupported!("several scales on a computed tensor") };
    let pair = Quantization { zero_point: pair.zero_point + shift, ..pair };
    if b.datatype(x) == DataType::U8 {
        let [scale, zero_point] = operands(b, pair);
        return b.op("DequantizeLinear", &[x, scale, zero_point]);
    }
    let steps = b.cast(x, DataType::F32)?;
    let steps = b.op_scalar("Sub", steps, pair.zero_point as f64)?;
    b.op_scalar("Mul", steps, pair.scale.into())
}

/// Makes a constant of floats from each position and element of a constant of integers.
pub fn map_constant(b: &mut Builder, x: Value, each: impl Fn(usize, i64) -> f32) -> Lowered {
    let Some(tensor) = b.shared_tensor(x) else {
        unsupported!("quantized weights computed while the model runs")
    };
    let shape = tensor.shape().to_vec();
    if let Data::U8(bytes) = tensor.data() {
        return b.tabulate(shape, |i| each(i, bytes[i].into()));
    }
    let Some(numbers) = elements::ints(tensor.data()) else {
        invalid!("a tensor with a scale is not integers")
    };
    b.tabulate(shape, |i| each(i, numbers[i]))
}

/// The inverse of [`real`].
pub fn store(b: &mut Builder, y: Value, declared: &Declared) -> Lowered {
    let datatype = declared.datatype()?;
    if b.is_float(y) != (scales(declared).is_some() || elements::is_float(datatype)) {
        invalid!("it makes {}, but its output is {datatype}", b.datatype(y));
    }
    if scales(declared).is_none() {
        let y = b.cast(y, datatype)?;
        return hold(b, y);
    }
    let Some(pair) = pair(declared) else { unsupported!("several scales on a computed tensor") };
    let (y, held) = (b.cast(y, DataType::F32)?, held_type(declared)?);
    if held == DataType::U8 && b.tensor(y).is_none() {
        let [scale, zero_point] = operands(b, pair);
        return b.op("QuantizeLinear", &[y, scale, zero_point]);
    }
    let steps = whole_steps(b, y, pair, held)?;
    let stored = b.op_scalar("Add", steps, pair.zero_point as f64)?;
    b.cast(stored, held)
}

/// How many steps from zero `y` lies, as floats, within what `held` can express.
fn whole_steps(b: &mut Builder, y: Value, pair: Quantization, held: DataType) -> Lowered {
    let (least, greatest) = limits(held);
    let steps = b.op_scalar("Div", y, pair.scale.into())?;
    let steps = b.op("Round", &[steps])?;
    clip(b, steps, (least - pair.zero_point) as f64, (greatest - pair.zero_point) as f64)
}

/// What `y` becomes if it is stored in this tensor and read again.
pub fn rounded(b: &mut Builder, y: Value, declared: &Declared) -> Lowered {
    let Some(pair) = pair(declared) else { return Ok(y) };
    let steps = whole_steps(b, y, pair, held_type(declared)?)?;
    b.op_scalar("Mul", steps, pair.scale.into())
}
