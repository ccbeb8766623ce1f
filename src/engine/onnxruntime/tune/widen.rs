//! Widens a network's first convolution so that it can use the library's fast kernel.
//!
//! That kernel needs a multiple of four channels, and a colour image has three. So the new convolution
//! reads four neighbouring pixels as one pixel of twelve channels, and writes two output pixels as one.
//! The library keeps channels last, so neither regrouping moves any data.

use super::{BIAS, WEIGHT_SCALES, WEIGHT_ZERO_POINTS, WEIGHTS, constant, is_integer_convolution};
use crate::engine::onnxruntime::edit::{ints, node};
use crate::onnx::pb::tensor_proto::DataType;
use crate::onnx::pb::tensor_shape_proto::dimension::Value as Extent;
use crate::onnx::pb::{GraphProto, NodeProto, TensorProto, type_proto};
use crate::onnx::{attribute, int_attribute};

const COLOURS: i64 = 3;
const STRIDE: i64 = 2;
const PIXELS_IN: i64 = 4;
const PIXELS_OUT: i64 = PIXELS_IN / STRIDE;

/// Returns how many convolutions it widened.
pub(super) fn colour_convolutions(graph: &mut GraphProto) -> usize {
    let mut count = 0;
    for index in (0..graph.node.len()).rev() {
        if let Some((nodes, constants)) = widened(graph, index) {
            graph.node.splice(index..=index, nodes);
            graph.initializer.extend(constants);
            count += 1;
        }
    }
    count
}

fn widened(graph: &GraphProto, index: usize) -> Option<(Vec<NodeProto>, Vec<TensorProto>)> {
    let conv = Some(&graph.node[index]).filter(|node| is_integer_convolution(node))?;
    let operand =
        |position: usize, datatype| constant(&graph.initializer, conv.input.get(position)?, datatype);
    let list = |name| attribute(conv, name).map(|found| found.ints.as_slice());
    let (weights, zeros) = (operand(WEIGHTS, DataType::Int8)?, operand(WEIGHT_ZERO_POINTS, DataType::Int8)?);
    let &[filters @ 1..=1024, COLOURS, rows @ 1..=16, columns @ 1..=16] = &weights.dims[..] else {
        return None;
    };
    let (&[down, STRIDE], &[top, left @ 0..=16, bottom, right @ 0..=16]) = (list("strides")?, list("pads")?)
    else {
        return None;
    };
    let width = input_width(&graph.node[..index], graph, &conv.input[0])
        .filter(|width| (16..1 << 20).contains(width))?;
    let width_out = (width + left + right - columns) / STRIDE + 1;

    // For an output pixel and a column of the kernel, which group of input pixels it reads. Group 0 is
    // the one at the output's own position.
    let group = |pixel: i64, column: i64| (pixel * STRIDE + column - left).div_euclid(PIXELS_IN);
    let (first, last) = (group(0, 0), group(PIXELS_OUT - 1, columns - 1));
    let (groups, pad_right) = (last - first + 1, width_out / PIXELS_OUT + last - width / PIXELS_IN);
    let fits = (width % PIXELS_IN, width_out % PIXELS_OUT, filters % 8) == (0, 0, 0)
        && pad_right >= 0
        && weights.raw_data.len() as i64 == filters * COLOURS * rows * columns
        && zeros.raw_data.iter().all(|&zero| zero == 0)
        && int_attribute(conv, "group").unwrap_or(1) == 1
        && list("dilations").is_none_or(|dilations| dilations == [1, 1])
        && attribute(conv, "auto_pad").is_none();
    if !fits {
        return None;
    }

    let dims = vec![PIXELS_OUT * filters, PIXELS_IN * COLOURS, rows, groups];
    let mut raw_data = vec![0; dims.iter().product::<i64>() as usize];
    for (at, &weight) in (0..).zip(&weights.raw_data) {
        let (column, row) = (at % columns, at / columns % rows);
        let (colour, filter) = (at / columns / rows % COLOURS, at / columns / rows / COLOURS);
        for pixel in 0..PIXELS_OUT {
            let channel = (pixel * STRIDE + column - left).rem_euclid(PIXELS_IN) * COLOURS + colour;
            let line = ((pixel * filters + filter) * dims[1] + channel) * rows + row;
            raw_data[(line * groups + group(pixel, column) - first) as usize] = weight;
        }
    }
    let mut operands = vec![
        (WEIGHTS, TensorProto { dims, raw_data, ..weights.clone() }),
        (WEIGHT_SCALES, for_each_pixel(operand(WEIGHT_SCALES, DataType::Float)?, filters)),
        (WEIGHT_ZERO_POINTS, for_each_pixel(zeros, filters)),
    ];
    if conv.input.get(BIAS).is_some_and(|name| !name.is_empty()) {
        operands.push((BIAS, for_each_pixel(operand(BIAS, DataType::Int32)?, filters)));
    }

    let name = |part: &str| Some(format!("{}/widened/{part}", conv.output.first()?));
    let mut wide = NodeProto {
        output: vec![name("output")?],
        attribute: vec![ints("strides", &[down, 1]), ints("pads", &[top, -first, bottom, pad_right])],
        ..conv.clone()
    };
    wide.input[0] = name("input")?;
    let mut constants = Vec::new();
    for (position, tensor) in operands {
        wide.input[position] = name(&position.to_string())?;
        constants.push(TensorProto { name: wide.input[position].clone(), ..tensor });
    }
    let before =
        regroup(&conv.input[0], &wide.input[0], [width / PIXELS_IN, PIXELS_IN * COLOURS], &mut constants);
    let after = regroup(&wide.output[0], &conv.output[0], [width_out, filters], &mut constants);
    Some((before.into_iter().chain([wide]).chain(after).collect(), constants))
}

/// The width of an image that comes from a graph input through nothing but transposes and type changes.
fn input_width<'a>(earlier: &'a [NodeProto], graph: &GraphProto, mut name: &'a str) -> Option<i64> {
    let mut axis = 3;
    for node in earlier.iter().rev() {
        if node.output.iter().any(|output| output == name) {
            match node.op_type.as_str() {
                "Transpose" => axis = usize::try_from(*attribute(node, "perm")?.ints.get(axis)?).ok()?,
                "BitwiseXor" | "Cast" | "DequantizeLinear" | "QuantizeLinear" => {}
                _ => return None,
            }
            name = node.input.first()?;
        }
    }
    let declared = graph.input.iter().find(|input| input.name == name)?.r#type.as_ref()?;
    let type_proto::Value::TensorType(tensor) = declared.value.as_ref()?;
    let dimensions =
        tensor.shape.as_ref().map(|shape| &shape.dim).filter(|dimensions| dimensions.len() == 4)?;
    if let Some(Extent::DimValue(width)) = dimensions.get(axis)?.value { Some(width) } else { None }
}

fn for_each_pixel(parameter: &TensorProto, filters: i64) -> TensorProto {
    if parameter.dims != [filters] {
        return parameter.clone();
    }
    let raw_data = parameter.raw_data.repeat(PIXELS_OUT as usize);
    TensorProto { dims: vec![PIXELS_OUT * filters], raw_data, ..parameter.clone() }
}

/// Reshapes each row of an image to `[pixels, channels]`.
fn regroup(from: &str, to: &str, line: [i64; 2], constants: &mut Vec<TensorProto>) -> [NodeProto; 3] {
    let [shape, last, regrouped] = ["shape", "channels-last", "regrouped"].map(|part| format!("{to}/{part}"));
    constants.push(TensorProto {
        name: shape.clone(),
        dims: vec![4],
        data_type: DataType::Int64 as i32,
        int64_data: [[0, 0], line].concat(),
        ..Default::default()
    });
    [
        node("Transpose", &[from], &last, vec![ints("perm", &[0, 2, 3, 1])]),
        node("Reshape", &[&last, &shape], &regrouped, Vec::new()),
        node("Transpose", &[&regrouped], to, vec![ints("perm", &[0, 3, 1, 2])]),
    ]
}
