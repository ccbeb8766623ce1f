//! Reads one convolution node as a layer, if it is of a kind that chains compute.

use std::collections::HashMap;

use ort::value::PrimitiveTensorElementType;

use super::arithmetic::{Arithmetic, Float, Quantized};
use super::layer::{Convolution, UNLIMITED};
use super::shape::{Axis, Shape};
use crate::engine::onnxruntime::edit::is_raw;
use crate::engine::onnxruntime::unsigned;
use crate::onnx::pb::tensor_proto::DataType;
use crate::onnx::pb::{GraphProto, NodeProto, TensorProto};
use crate::onnx::{attribute, is_standard_domain};

const LARGEST_KERNEL: i64 = 16;

pub(super) trait Read: Arithmetic<Element: PrimitiveTensorElementType> + Sized {
    /// The name of our operator, and the type of its tensors.
    const OPERATOR: &str;
    const DATATYPE: DataType;
    /// The operator that it stands for.
    const CONVOLUTION: &str;
    /// The position of the weights among that operator's inputs.
    const WEIGHTS: usize;
    /// An input that does not come from another chain must be transposed. It takes this many layers
    /// to win that time back.
    const LAYERS_PER_ENTRY: usize;

    /// Copies the weights. `shape` tells sooner whether a layer is wanted.
    fn layer(node: &NodeProto, constants: &Constants) -> Option<Convolution<Self>>;

    fn shape(node: &NodeProto, constants: &Constants) -> Option<Shape> {
        shape(node, constants.0.get(node.input.get(Self::WEIGHTS)?.as_str())?)
    }
}

impl Read for Float {
    const OPERATOR: &str = "FloatChain";
    const DATATYPE: DataType = DataType::Float;
    const CONVOLUTION: &str = "Conv";
    const WEIGHTS: usize = 1;
    const LAYERS_PER_ENTRY: usize = 8;

    fn layer(node: &NodeProto, constants: &Constants) -> Option<Convolution<Self>> {
        let [_, weights, bias @ ..] = &node.input[..] else { return None };
        let shape = shape(node, constants.0.get(weights.as_str())?)?;
        let weights: Vec<_> =
            constants.words(weights, DataType::Float)?.into_iter().map(f32::from_bits).collect();
        // Padding is multiplied here, and would turn an infinite weight into NaN.
        let is_finite = weights.iter().all(|weight| weight.is_finite());
        let bias = constants.bias(bias, DataType::Float, shape).filter(|_| is_finite)?;
        if_whole(Convolution { shape, arithmetic: Self, weights, bias, limits: UNLIMITED })
    }
}

impl Read for Quantized {
    const OPERATOR: &str = "QuantizedChain";
    const DATATYPE: DataType = DataType::Uint8;
    const CONVOLUTION: &str = "QLinearConv";
    const WEIGHTS: usize = 3;
    /// The library keeps quantized images with their channels last too, so nothing is transposed.
    const LAYERS_PER_ENTRY: usize = 0;

    fn layer(node: &NodeProto, constants: &Constants) -> Option<Convolution<Self>> {
        let [_, scale_in, zero_in, weights, scales, zeros, scale_out, zero_out, bias @ ..] = &node.input[..]
        else {
            return None;
        };
        let tensor = constants.0.get(weights.as_str())?;
        let shape = shape(node, tensor)?;
        let (datatype, middle) = [(DataType::Int8, 0), (DataType::Uint8, 128)]
            .into_iter()
            .find(|&(datatype, _)| tensor.data_type == datatype as i32)?;
        constants.bytes(zeros, datatype).filter(|zeros| zeros.iter().all(|&zero| zero == middle))?;
        let weights: Vec<_> =
            constants.bytes(weights, datatype)?.iter().map(|byte| (byte ^ middle) as i8).collect();

        let zero = |name| Some(<[u8; 1]>::try_from(constants.bytes(name, DataType::Uint8)?).ok()?[0]);
        let (input_zero, output_zero) = (zero(zero_in)?, zero(zero_out)?);
        let (scale_in, scale_out) = (constants.number(scale_in)?, constants.number(scale_out)?);
        let scales = constants.words(scales, DataType::Float)?;
        let scales: Vec<_> =
            scales.into_iter().map(|scale| scale_in * f32::from_bits(scale) / scale_out).collect();
        if ![1, shape.outputs].contains(&scales.len()) || !scales.iter().all(|scale| scale.is_finite()) {
            return None;
        }
        let scales = scales.into_iter().cycle().take(shape.outputs).collect();

        // The kernel multiplies values as they are, so the bias takes their zero point out.
        let mut bias = constants.bias(bias, DataType::Int32, shape)?;
        for (bias, filter) in bias.iter_mut().zip(weights.chunks(shape.terms())) {
            let sum = filter.iter().fold(0u32, |sum, &weight| sum.wrapping_add_signed(weight.into()));
            *bias = bias.wrapping_sub(sum.wrapping_mul(input_zero.into()));
        }
        let arithmetic = Self::new(input_zero, output_zero, scales);
        if_whole(Convolution { shape, limits: arithmetic.limits(), arithmetic, weights, bias })
    }
}

/// Whether the library can multiply every quantized convolution's weights as bytes, even without VNNI.
pub(super) fn has_only_small_weights(graph: &GraphProto) -> bool {
    let constants = Constants::of(graph);
    graph.node.iter().filter(|node| is(node, Quantized::CONVOLUTION)).all(|node| {
        let weights = node.input.get(Quantized::WEIGHTS).and_then(|name| constants.0.get(name.as_str()));
        weights.is_some_and(|weights| unsigned::are_small(weights))
    })
}

/// None if a tensor holds more or fewer numbers than the shape asks for.
fn if_whole<A: Arithmetic>(layer: Convolution<A>) -> Option<Convolution<A>> {
    let Convolution { shape, weights, bias, .. } = &layer;
    (weights.len() == shape.terms() * shape.outputs && bias.len() == shape.outputs).then_some(layer)
}

pub(super) struct Constants<'a>(HashMap<&'a str, &'a TensorProto>);

impl<'a> Constants<'a> {
    pub(super) fn of(graph: &'a GraphProto) -> Self {
        let mut constants: HashMap<_, _> =
            graph.initializer.iter().map(|tensor| (tensor.name.as_str(), tensor)).collect();
        // A caller may give another value for these, as it does for state.
        for input in &graph.input {
            constants.remove(input.name.as_str());
        }
        for node in graph.node.iter().filter(|node| is(node, "Constant")) {
            let value = attribute(node, "value").and_then(|value| value.t.as_ref());
            constants.extend(node.output.first().map(String::as_str).zip(value));
        }
        Self(constants)
    }

    pub(super) fn number(&self, name: &str) -> Option<f32> {
        Some(f32::from_bits(<[u32; 1]>::try_from(self.words(name, DataType::Float)?).ok()?[0]))
    }

    fn bytes(&self, name: &str, datatype: DataType) -> Option<&'a [u8]> {
        self.0.get(name).filter(|tensor| is_raw(tensor, datatype)).map(|tensor| &tensor.raw_data[..])
    }

    fn words(&self, name: &str, datatype: DataType) -> Option<Vec<u32>> {
        Some(self.bytes(name, datatype)?.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect())
    }

    fn bias(&self, operands: &[String], datatype: DataType, shape: Shape) -> Option<Vec<u32>> {
        match operands {
            [name] if !name.is_empty() => self.words(name, datatype),
            [] | [_] => Some(vec![0; shape.outputs]),
            _ => None,
        }
    }
}

pub(super) fn is(node: &NodeProto, operator: &str) -> bool {
    node.op_type == operator && is_standard_domain(&node.domain) && node.output.len() == 1
}

fn shape(node: &NodeProto, weights: &TensorProto) -> Option<Shape> {
    let &[outputs @ 1..=0xffff, per_group @ 1..=0xffff, rows, columns] = &weights.dims[..] else {
        return None;
    };
    let (mut strides, mut pads, mut depthwise) = ([1; 2], [0; 4], false);
    for attribute in &node.attribute {
        match (attribute.name.as_str(), &attribute.ints[..]) {
            ("strides", &[down, across]) => strides = [down, across],
            ("pads", &[top, left, bottom, right]) => pads = [top, left, bottom, right],
            ("group", _) if attribute.i == 1 => {}
            ("group", _) if (attribute.i, per_group) == (outputs, 1) => depthwise = true,
            ("kernel_shape", kernel) if kernel == [rows, columns] => {}
            ("dilations", [1, 1]) => {}
            ("auto_pad", _) if attribute.s == b"NOTSET" => {}
            _ => return None,
        }
    }
    Some(Shape {
        down: axis(rows, strides[0], pads[0], pads[2])?,
        across: axis(columns, strides[1], pads[1], pads[3])?,
        inputs: if depthwise { outputs } else { per_group } as usize,
        outputs: outputs as usize,
        depthwise,
    })
}

fn axis(kernel: i64, stride: i64, before: i64, after: i64) -> Option<Axis> {
    let is_usual = [kernel, stride].iter().all(|size| (1..=LARGEST_KERNEL).contains(size))
        && [before, after].iter().all(|pad| (0..kernel).contains(pad));
    let [kernel, stride, before, after] = [kernel, stride, before, after].map(|size| size as usize);
    is_usual.then_some(Axis { kernel, stride, before, after })
}
