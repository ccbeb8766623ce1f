//! Convolution, pooling and resizing.

use super::Family;
use super::Lowering::{Held, Real};
use super::dense::QuantizedOperands;
use crate::convert::graph::{Builder, Lowered, Value, extent, invalid, unsupported};
use crate::convert::lower::conv::{self, Padding, Pool, Window, channels_first, channels_last};
use crate::convert::lower::resize::{self, Grid, Method};
use crate::convert::lower::shape::{as_vector, permute, reshape_to};
use crate::convert::lower::slice::along;
use crate::convert::tflite::flatbuffer::Table;
use crate::convert::tflite::op::Op;
use crate::convert::tflite::storage;
use crate::tensor::{DataType, Quantization};

pub const OPERATORS: Family = &[
    ("AVERAGE_POOL_2D", Held(average_pool)),
    ("CONV_2D", Held(conv_2d)),
    ("CONV_3D", Held(|b, op| conv_3d(b, op, convolve))),
    ("CONV_3D_TRANSPOSE", Held(|b, op| conv_3d(b, op, convolve_back))),
    ("DEPTHWISE_CONV_2D", Held(depthwise)),
    ("L2_POOL_2D", Real(l2_pool)),
    ("LOCAL_RESPONSE_NORMALIZATION", Real(local_response_norm)),
    ("MAX_POOL_2D", Real(max_pool)),
    ("RESIZE_BILINEAR", Real(|b, op| resize(b, op, Method::Bilinear, op.options(15, 4)?, 2))),
    ("RESIZE_NEAREST_NEIGHBOR", Real(|b, op| resize(b, op, Method::Nearest, op.options(74, 2)?, 0))),
    ("TRANSPOSE_CONV", Held(transpose_conv)),
];

/// The padding is always the first option. The others are given by their fields, in the order of the axes.
fn window(options: Table, strides: &[usize], dilations: &[usize]) -> Lowered<Window> {
    let padding = match options.number::<u8>(0)? {
        0 => Padding::Same,
        1 => Padding::Valid,
        other => unsupported!("the padding {other}"),
    };
    let read = |fields: &[usize], default: i32| -> Lowered<Vec<_>> {
        fields.iter().map(|&field| extent(options.number_or(field, default)?.into())).collect()
    };
    let dilations = if dilations.is_empty() { vec![1; strides.len()] } else { read(dilations, 1)? };
    Ok(Window { strides: read(strides, 0)?, dilations, padding })
}

struct Convolution {
    window: Window,
    /// The order of axes that brings the weights into ONNX's layout.
    layout: &'static [usize],
    activation: u8,
}

fn conv_2d(b: &mut Builder, op: &Op) -> Lowered {
    // The last option repeats the type of the bias.
    let options = op.options(1, 7)?;
    let window = window(options, &[2, 1], &[5, 4])?;
    convolve(b, op, Convolution { window, layout: &[0, 3, 1, 2], activation: options.number(3)? })
}

fn depthwise(b: &mut Builder, op: &Op) -> Lowered {
    let (options, x) = (op.options(2, 7)?, op.input(0)?);
    // As in LiteRT, the shapes decide the depth multiplier wherever they are known.
    let channels = b.dim(op.input(1)?, 3).and_then(|outputs| outputs.checked_div(options.index(3).ok()?));
    b.refine(x, &[None, None, None, channels]);
    if b.dim(x, 3).is_none() {
        unsupported!("a number of channels that is not fixed");
    }
    let window = window(options, &[2, 1], &[6, 5])?;
    convolve(b, op, Convolution { window, layout: &[3, 0, 1, 2], activation: options.number(4)? })
}

fn conv_3d(b: &mut Builder, op: &Op, lower: fn(&mut Builder, &Op, Convolution) -> Lowered) -> Lowered {
    let options = op.options(106, 8)?;
    let window = window(options, &[1, 3, 2], &[5, 7, 6])?;
    lower(b, op, Convolution { window, layout: &[4, 3, 0, 1, 2], activation: options.number(4)? })
}

fn transpose_conv(b: &mut Builder, op: &Op) -> Lowered {
    let options = op.options(49, 5)?;
    let window = window(options, &[2, 1], &[])?;
    convolve_back(b, op, Convolution { window, layout: &[3, 0, 1, 2], activation: options.number(3)? })
}

/// A bias with one element for each channel that the weights make along `axis`.
fn fitted(b: &mut Builder, bias: Option<Value>, weights: Value, axis: i64) -> Lowered<Option<Value>> {
    let channels = b.dim(weights, axis).map_or(-1, |channels| channels as i64);
    bias.map(|bias| reshape_to(b, bias, &[channels])).transpose()
}

fn convolve(b: &mut Builder, op: &Op, Convolution { window, layout, activation }: Convolution) -> Lowered {
    let Some(integers) = QuantizedOperands::of(b, op, layout[0])? else {
        let (x, weights, bias) = (op.real(b, 0)?, op.weights(b, 1)?, op.optional_weights(b, 2)?);
        let (x, weights) = (channels_first(b, x)?, permute(b, weights, layout)?);
        let bias = fitted(b, bias, weights, 0)?;
        let y = conv::conv(b, x, weights, bias, &window)?;
        let y = channels_last(b, y)?;
        let y = op.activate(b, y, activation)?;
        return op.store(b, y);
    };
    let (x, weights) = (channels_first(b, op.input(0)?)?, permute(b, op.input(1)?, layout)?);
    let bias = fitted(b, integers.bias, weights, 0)?.unwrap_or(Value::ABSENT);
    let [x_scale, x_zero] = storage::operands(b, integers.input);
    let [y_scale, y_zero] = storage::operands(b, integers.output);
    let [scales, zeros] = integers.weight_operands(b)?;
    let kernel = b.fixed_shape(weights).map_or(Vec::new(), |shape| shape[2..].to_vec());
    let (x, window) = match window.needs_padding_first(b, x, &kernel)? {
        true => (window.pad(b, x, &kernel, integers.input.zero_point as f64)?, window.unpadded()),
        false => (x, window),
    };
    let attrs = window.conv_attrs(b, x, weights)?;
    let y = b.op_with(
        "QLinearConv",
        &[x, x_scale, x_zero, weights, scales, zeros, y_scale, y_zero, bias],
        attrs,
    )?;
    let y = channels_last(b, y)?;
    op.activate(b, y, activation)
}

/// ONNX has no transposed convolution on integers, so a quantized one runs on floats.
fn convolve_back(
    b: &mut Builder,
    op: &Op,
    Convolution { window, layout, activation }: Convolution,
) -> Lowered {
    let (weights, x, bias) = (op.weights(b, 1)?, op.real(b, 2)?, op.optional_weights(b, 3)?);
    let (x, weights, shape) =
        (channels_first(b, x)?, permute(b, weights, layout)?, as_vector(b, op.input(0)?)?);
    let (size, bias) = (along(b, shape, 0, 1, layout.len() as i64 - 1)?, fitted(b, bias, weights, 1)?);
    let y = conv::conv_transpose(b, x, weights, bias, &window, size)?;
    let y = channels_last(b, y)?;
    let y = op.activate(b, y, activation)?;
    op.store(b, y)
}

/// The pooled floats, and the activation that is still to be applied.
fn pool(b: &mut Builder, op: &Op, kind: Pool, x: Value) -> Lowered<(Value, u8)> {
    let options = op.options(5, 6)?;
    let (kernel, window) = ([options.index(4)?, options.index(3)?], window(options, &[2, 1], &[])?);
    if !b.is_float(x) {
        unsupported!("integers that have no scale");
    }
    let x = channels_first(b, x)?;
    let y = conv::pool(b, kind, x, &kernel, &window)?;
    Ok((channels_last(b, y)?, options.number(5)?))
}

fn max_pool(b: &mut Builder, op: &Op) -> Lowered {
    let (y, activation) = pool(b, op, Pool::Max, op.input(0)?)?;
    op.activate(b, y, activation)
}

fn l2_pool(b: &mut Builder, op: &Op) -> Lowered {
    let squares = b.op("Mul", &[op.input(0)?; 2])?;
    let (means, activation) = pool(b, op, Pool::Average, squares)?;
    let y = b.op("Sqrt", &[means])?;
    op.activate(b, y, activation)
}

fn average_pool(b: &mut Builder, op: &Op) -> Lowered {
    let x = op.input(0)?;
    if b.datatype(x) != DataType::U8 {
        let x = op.real(b, 0)?;
        let (y, activation) = pool(b, op, Pool::Average, x)?;
        let y = op.activate(b, y, activation)?;
        return op.store(b, y);
    }
    // LiteRT averages the stored integers and rounds halves, which are common here, away from zero. ONNX
    // rounds them to even, so the step is made slightly smaller, which pushes each half outwards.
    let zero_point = storage::shift(op.declared(0)?);
    let [exact, short] =
        [1.0, 1.0 - 1e-6].map(|scale| storage::operands(b, Quantization { scale, zero_point }));
    let stored = b.op("DequantizeLinear", &[x, exact[0], exact[1]])?;
    let (means, activation) = pool(b, op, Pool::Average, stored)?;
    let y = b.op("QuantizeLinear", &[means, short[0], short[1]])?;
    op.activate(b, y, activation)
}

fn local_response_norm(b: &mut Builder, op: &Op) -> Lowered {
    let ([x], options) = (op.inputs()?, op.options(13, 4)?);
    let (x, radius) = (channels_first(b, x)?, extent(options.int(0)?)?);
    let y = conv::local_response_norm(
        b,
        x,
        radius,
        [options.number(1)?, options.number(2)?, options.number(3)?],
    )?;
    channels_last(b, y)
}

/// The two options of the grid begin at `field`. Bilinear resizing has two retired ones before them.
fn resize(b: &mut Builder, op: &Op, method: Method, options: Table, field: usize) -> Lowered {
    let [x, size] = op.inputs()?;
    let grid = Grid { align_corners: options.flag(field)?, half_pixel_centers: options.flag(field + 1)? };
    if b.fixed_shape(size).is_some_and(|shape| shape != [2]) {
        invalid!("its size is not a height and a width");
    }
    match method {
        _ if b.is_float(x) => resize::resize(b, method, x, size, grid),
        Method::Bilinear => unsupported!("integers that have no scale"),
        Method::Nearest => {
            let floats = b.cast(x, DataType::F32)?;
            let y = resize::resize(b, method, floats, size, grid)?;
            b.cast(y, b.datatype(x))
        }
    }
}
