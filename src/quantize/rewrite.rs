//! Writes the graph with some of its layers in int8, in ONNX's own operators.
//!
//! Each new layer also gives its output as floats under the old name, so no other node has to change. Where only
//! other int8 layers read that output, those nodes are removed again.

use std::collections::{HashMap, HashSet};

use super::builder::Builder;
use super::calibrate::{Encoding, RowEncoding};
use super::constants::transposed;
use super::layers::{Follower, Kind, Layer, Layers};
use super::statistics::Range;
use super::weights::Rounded;
use crate::onnx::editable::{Model, Node};
use crate::onnx::pb::tensor_proto::DataType;

const FLOAT: i32 = DataType::Float as i32;
/// The first opset in which reductions take their axes as an input.
const AXES_AS_INPUT: i64 = 18;
/// The scale of a row of zeros.
const SMALLEST_SCALE: f32 = 1e-20;

/// All that is needed to write the graph with any choice of layers in int8.
pub(super) struct Calibrated {
    float: Model,
    found: Layers,
    encodings: Vec<Option<Encoding>>,
    /// For each layer.
    weights: Vec<Rounded>,
}

impl Calibrated {
    /// Leaves out the layers whose activations have no encoding.
    pub fn new(float: Model, mut found: Layers, encodings: Vec<Option<Encoding>>) -> Self {
        let mut weights = Vec::new();
        found.layers.retain_mut(|layer| {
            let rounded = match layer.kind {
                Kind::Convolution { output, .. } if encodings[output].is_none() => None,
                Kind::Convolution { input, .. } | Kind::Dense { input, .. } => {
                    encodings[input].as_ref().map(|input| layer.filters.round(input))
                }
                Kind::Table => Some(layer.filters.round_table()),
            };
            layer.filters.values = Vec::new();
            rounded.map(|rounded| weights.push(rounded)).is_some()
        });
        found
            .followers
            .retain(|each| each.inputs.iter().chain([&each.output]).all(|&at| encodings[at].is_some()));
        Self { float, found, encodings, weights }
    }

    pub fn layers(&self) -> &[Layer] {
        &self.found.layers
    }

    /// `chosen` are positions among [`Self::layers`].
    pub fn with_int8(&self, chosen: &[usize]) -> Model {
        let layers: HashMap<_, _> = chosen.iter().map(|&at| (self.found.layers[at].nodes[0], at)).collect();
        let followers: HashMap<_, _> =
            self.found.followers.iter().map(|each| (each.nodes[0], each)).collect();
        let mut rewrite =
            Rewrite { calibrated: self, b: Builder::new(&self.float), bytes: HashMap::new(), one: None };
        let mut replaced: HashSet<usize> = HashSet::new();
        for (index, node) in self.float.graph.node.iter().enumerate() {
            if let Some(&at) = layers.get(&index) {
                rewrite.layer(node, &self.found.layers[at], &self.weights[at]);
                replaced.extend(&self.found.layers[at].nodes);
            } else if let Some(follower) = followers.get(&index).filter(|each| rewrite.can_follow(each)) {
                rewrite.follower(node, follower);
                replaced.extend(&follower.nodes);
            } else if !replaced.contains(&index) {
                rewrite.b.keep(node.clone());
            }
        }
        rewrite.b.finish(&self.float)
    }
}

/// An activation, as bytes.
#[derive(Clone)]
struct Bytes {
    name: String,
    range: Range,
    origin: Origin,
    /// The name of a scale for each row, which then comes on top of the range's.
    row_scales: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Floats,
    Convolution,
    Follower,
}

struct Rewrite<'a> {
    calibrated: &'a Calibrated,
    b: Builder,
    /// By position among the activations.
    bytes: HashMap<usize, Bytes>,
    one: Option<String>,
}

impl<'a> Rewrite<'a> {
    fn encoding(&self, activation: usize) -> &'a Encoding {
        self.calibrated.encodings[activation].as_ref().expect("layers without an encoding were left out")
    }

    fn layer(&mut self, node: &Node, layer: &Layer, weights: &Rounded) {
        let floats = match &layer.kind {
            Kind::Convolution { input, output, shape } => {
                return self.convolution(node, [*input, *output], shape, weights);
            }
            Kind::Dense { input, bias_rank } => self.dense(*input, *bias_rank, weights),
            Kind::Table => self.table(&node.input[1], weights),
        };
        self.b.name_result(&floats, &layer.output, layer.datatype);
    }

    fn convolution(&mut self, node: &Node, [input, output]: [usize; 2], shape: &[usize], weights: &Rounded) {
        let (x, Encoding { factors, range, .. }) = (self.as_bytes(input), self.encoding(output));
        let scales: Vec<_> = weights.steps.iter().zip(factors).map(|(step, factor)| step / factor).collect();
        let in_steps = |(bias, step): (&f32, &f32)| (bias / step / x.range.scale).round() as i32;
        let bias: Vec<_> = weights.bias.iter().zip(&weights.steps).map(in_steps).collect();

        let ([x_scale, x_zero], [y_scale, y_zero]) = (self.range(x.range), self.range(*range));
        let b = &mut self.b;
        let (w, w_scale) = (b.constant(shape, &weights.levels), b.constant(&[scales.len()], &scales));
        let (w_zero, bias) =
            (b.constant(&[scales.len()], &vec![0i8; scales.len()]), b.constant(&[bias.len()], &bias));
        let operands = [&*x.name, &x_scale, &x_zero, &w, &w_scale, &w_zero, &y_scale, &y_zero, &bias];
        let (name, attribute) = (node.name.clone(), node.attribute.clone());
        let y = b.add(Node { name, attribute, ..Node::new("QLinearConv", &operands, "") });
        self.produce(output, y, *range, Origin::Convolution);
    }

    fn dense(&mut self, input: usize, bias_rank: usize, weights: &Rounded) -> String {
        let x = self.as_bytes(input);
        let one = self.one();
        let (b, outputs) = (&mut self.b, weights.steps.len());
        let inputs = weights.levels.len() / outputs;
        let w = b.constant(&[inputs, outputs], &transposed(&weights.levels, inputs));
        let zero = b.constant(&[], &[x.range.zero_point]);
        let sums = b.op("MatMulInteger", &[&x.name, &w, &zero]);
        let sums = b.cast(&sums, FLOAT);

        // ONNX Runtime runs the product, the cast and the scaling as one operator if it finds two scales being
        // multiplied. A bias that is added next joins them.
        let steps: Vec<_> = weights.steps.iter().map(|step| step * x.range.scale).collect();
        let steps = b.constant(&[outputs], &steps);
        let scales = b.op("Mul", &[&one, &steps]);
        let y = b.op("Mul", &[&sums, &scales]);
        let bias_shape = [vec![1; bias_rank - 1], vec![outputs]].concat();
        let Some(row_scales) = &x.row_scales else {
            let bias = b.constant(&bias_shape, &weights.bias);
            return b.op("Add", &[&y, &bias]);
        };
        // ONNX Runtime would merge an `Add` with a following `Gelu` into an operator that is slower than both.
        let negated: Vec<_> = weights.bias.iter().map(|bias| -bias).collect();
        let (y, negated) = (b.op("Mul", &[&y, row_scales]), b.constant(&bias_shape, &negated));
        b.op("Sub", &[&y, &negated])
    }

    /// The number 1, in a form that ONNX Runtime cannot fold away, so that `dense` keeps its two scales. The
    /// library never folds a `DequantizeLinear`, but it makes a copy of that node for each reader. An `Abs`
    /// after it is the only reader, so all the layers share one copy.
    fn one(&mut self) -> String {
        let b = &mut self.b;
        let compute = || {
            let (level, scale) = (b.constant(&[], &[1u8]), b.constant(&[], &[1f32]));
            let one = b.op("DequantizeLinear", &[&level, &scale]);
            b.op("Abs", &[&one])
        };
        self.one.get_or_insert_with(compute).clone()
    }

    fn table(&mut self, indices: &str, weights: &Rounded) -> String {
        let (b, rows) = (&mut self.b, weights.steps.len());
        let levels = b.constant(&[rows, weights.levels.len() / rows], &weights.levels);
        let steps = b.constant(&[rows, 1], &weights.steps);
        let (levels, steps) = (b.op("Gather", &[&levels, indices]), b.op("Gather", &[&steps, indices]));
        let levels = b.cast(&levels, FLOAT);
        b.op("Mul", &[&levels, &steps])
    }

    /// A sum goes with the convolution that feeds it, so leaving that in floats takes the sum's error away too.
    fn can_follow(&self, follower: &Follower) -> bool {
        let origins: Vec<_> = follower.inputs.iter().map(|at| self.bytes.get(at).map(|x| x.origin)).collect();
        origins.contains(&Some(Origin::Convolution))
            || origins.iter().all(|&own| own == Some(Origin::Follower))
    }

    fn follower(&mut self, node: &Node, follower: &Follower) {
        let inputs: Vec<_> = follower.inputs.iter().map(|&at| self.as_bytes(at)).collect();
        if let [x] = &inputs[..] {
            let pooled = self.b.add(Node { input: vec![x.name.clone()], ..node.clone() });
            return self.produce(follower.output, pooled, x.range, Origin::Follower);
        }
        // ONNX has no sum of quantized bytes, but engines run this pattern as one.
        let input = inputs.iter().map(|x| self.convert("DequantizeLinear", &x.name, x.range)).collect();
        let (sum, range) = (self.b.add(Node { input, ..node.clone() }), self.encoding(follower.output).range);
        let sum = self.convert("QuantizeLinear", &sum, range);
        self.produce(follower.output, sum, range, Origin::Follower);
    }

    /// The `Mul` also keeps ONNX Runtime from quantizing a float layer by itself, as it does with one that lies
    /// directly between `DequantizeLinear` and `QuantizeLinear`.
    fn produce(&mut self, activation: usize, name: String, range: Range, origin: Origin) {
        let levels = self.convert("DequantizeLinear", &name, Range { scale: 1.0, ..range });
        let steps = self.per_channel(activation, |factor| factor * range.scale);
        let (floats, old) =
            (self.b.op("Mul", &[&levels, &steps]), &self.calibrated.found.activations[activation]);
        self.b.name_result(&floats, &old.name, old.datatype);
        self.bytes.insert(activation, Bytes { name, range, origin, row_scales: None });
    }

    fn as_bytes(&mut self, activation: usize) -> Bytes {
        if let Some(bytes) = self.bytes.get(&activation) {
            return bytes.clone();
        }
        let (old, encoding) = (&self.calibrated.found.activations[activation], self.encoding(activation));
        let range =
            encoding.rows.map_or(encoding.range, |rows| Range { scale: 1.0, zero_point: rows.zero_point });
        let floats = if old.datatype == FLOAT { old.name.clone() } else { self.b.cast(&old.name, FLOAT) };
        let gains = self.per_channel(activation, |factor| (factor * range.scale).recip());
        let mut levels = self.b.op("Mul", &[&floats, &gains]);
        let row_scales = encoding.rows.map(|rows| self.row_scales(&levels, rows));
        if let Some(scales) = &row_scales {
            let gains = self.b.op("Reciprocal", &[scales]);
            levels = self.b.op("Mul", &[&levels, &gains]);
        }
        let name = self.convert("QuantizeLinear", &levels, Range { scale: 1.0, ..range });
        let bytes = Bytes { name, range, origin: Origin::Floats, row_scales };
        self.bytes.insert(activation, bytes.clone());
        bytes
    }

    /// The least scale at which each row fits. `DynamicQuantizeLinear` would choose one for the whole batch, and
    /// so make each answer depend on the others.
    fn row_scales(&mut self, rows: &str, RowEncoding { zero_point, low }: RowEncoding) -> String {
        let zero = f32::from(zero_point);
        let mut scales = vec![self.scale_to_fit(rows, "ReduceMax", 255.0 - zero)];
        if low.is_none() {
            scales.push(self.scale_to_fit(rows, "ReduceMin", -zero));
        }
        scales.push(self.b.constant(&[], &[SMALLEST_SCALE.max(low.unwrap_or(0.0) / -zero)]));
        self.b.op("Max", &scales.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// The scale that puts what `reduction` finds in each row at `level`, counted from the zero point.
    fn scale_to_fit(&mut self, rows: &str, reduction: &str, level: f32) -> String {
        let b = &mut self.b;
        let end = if self.calibrated.float.opset() >= AXES_AS_INPUT {
            let axes = b.constant(&[1], &[-1i64]);
            b.op(reduction, &[rows, &axes])
        } else {
            b.add(Node::new(reduction, &[rows], "").with_ints("axes", &[-1]))
        };
        let per_level = b.constant(&[], &[level.recip()]);
        b.op("Mul", &[&end, &per_level])
    }

    fn per_channel(&mut self, activation: usize, of_factor: impl Fn(f32) -> f32) -> String {
        let values: Vec<_> = self.encoding(activation).factors.iter().copied().map(of_factor).collect();
        let later_axes = self.calibrated.found.activations[activation].later_axes;
        self.b.constant(&[vec![values.len()], vec![1; later_axes]].concat(), &values)
    }

    fn convert(&mut self, operator: &str, value: &str, range: Range) -> String {
        let [scale, zero_point] = self.range(range);
        self.b.op(operator, &[value, &scale, &zero_point])
    }

    fn range(&mut self, range: Range) -> [String; 2] {
        [self.b.constant(&[], &[range.scale]), self.b.constant(&[], &[range.zero_point])]
    }
}
