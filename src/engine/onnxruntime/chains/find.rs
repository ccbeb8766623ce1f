//! Finds the runs of nodes that a chain can stand for: a depthwise convolution with an ordinary one on
//! either side, their clips, and the sum with the run's input.

use std::collections::{HashMap, HashSet};

use super::chain::Chain;
use super::layer::{Axis, Layer, Shape};
use crate::engine::onnx::pb::tensor_proto::DataType;
use crate::engine::onnx::pb::{GraphProto, ModelProto, NodeProto, TensorProto};
use crate::engine::onnx::{all_nodes, attribute, int_attribute, is_standard_domain};

/// With fewer depthwise layers than one in this many, the library's kernels are as good.
const LAYERS_PER_DEPTHWISE: usize = 4;
/// An input that no chain made has to change its layout, which takes this many layers to repay.
const LAYERS_PER_ENTRY: usize = 8;
const LARGEST_KERNEL: i64 = 16;

pub(super) struct Found {
    pub chain: Chain,
    /// In the graph's order.
    pub nodes: Vec<usize>,
    pub input: String,
    pub output: String,
}

/// None, unless the model as a whole gains by them.
pub(super) fn chains(model: &ModelProto) -> Vec<Found> {
    let Some(graph) = model.graph.as_ref().filter(|graph| has_depthwise(graph)) else { return Vec::new() };
    let search = Search::new(model, graph);
    let (mut found, mut taken) = (Vec::new(), HashSet::new());
    for index in 0..graph.node.len() {
        if let Some(chain) = (!taken.contains(&index)).then(|| search.chain_from(index)).flatten() {
            taken.extend(chain.nodes.iter().copied());
            found.push(chain);
        }
    }

    let layers = || found.iter().flat_map(|found| &found.chain.layers);
    let depthwise = layers().filter(|layer| layer.shape().depthwise).count();
    let outputs: HashSet<_> = found.iter().map(|found| &found.output).collect();
    let entries = found.iter().filter(|found| !outputs.contains(&found.input)).count();
    let gains = (entries * LAYERS_PER_ENTRY..=depthwise * LAYERS_PER_DEPTHWISE).contains(&layers().count());
    if gains { found } else { Vec::new() }
}

/// Spares other models the copy of their weights that a search makes.
fn has_depthwise(graph: &GraphProto) -> bool {
    graph.node.iter().any(|node| node.op_type == "Conv" && int_attribute(node, "group") > Some(1))
}

struct Search<'a> {
    nodes: &'a [NodeProto],
    constants: HashMap<&'a str, &'a TensorProto>,
    /// For each value that only one operand reads, the node of that operand.
    only_readers: HashMap<&'a str, usize>,
}

impl<'a> Search<'a> {
    fn new(model: &'a ModelProto, graph: &'a GraphProto) -> Self {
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

        let mut readers = HashMap::new();
        for (index, node) in all_nodes(model).into_iter().enumerate() {
            for name in &node.input {
                let only = Some(index).filter(|&index| index < graph.node.len());
                readers.entry(name.as_str()).and_modify(|only| *only = None).or_insert(only);
            }
        }
        for output in &graph.output {
            readers.remove(output.name.as_str());
        }
        let only_readers = readers.into_iter().filter_map(|(name, only)| Some((name, only?))).collect();
        Self { nodes: &graph.node, constants, only_readers }
    }

    fn chain_from(&self, first: usize) -> Option<Found> {
        let node = &self.nodes[first];
        let mut found = Found {
            chain: Chain { layers: vec![self.layer(node)?], adds_input: false },
            nodes: vec![first],
            input: node.input[0].clone(),
            output: node.output[0].clone(),
        };
        while let Some(&next) = self.only_readers.get(found.output.as_str())
            && found.nodes.last() < Some(&next)
            && self.extend(&mut found, &self.nodes[next]).is_some()
        {
            found.nodes.push(next);
            found.output.clone_from(&self.nodes[next].output[0]);
        }
        Some(found)
    }

    /// Takes in the node that reads the chain's output, if it can.
    fn extend(&self, Found { chain, input, output, .. }: &mut Found, node: &NodeProto) -> Option<()> {
        let last = chain.layers.len() - 1;
        let is_clipped = chain.layers[last].limits != Layer::UNLIMITED;
        if is(node, "Add") {
            let adds_input = node.input == [input.as_str(), output] || node.input == [output.as_str(), input];
            let fits = node.attribute.is_empty() && !is_clipped && !chain.adds_input && chain.keeps_shape();
            return (adds_input && fits).then(|| chain.adds_input = true);
        }
        if let Some(limits) = self.limits(node) {
            return (!is_clipped).then(|| chain.layers[last].limits = limits);
        }
        let (layer, before) = (self.layer(node)?, chain.layers[last].shape());
        let joins = if layer.shape().depthwise { last == 0 && !before.depthwise } else { before.depthwise };
        (joins && !chain.adds_input && layer.shape().inputs == before.outputs)
            .then(|| chain.layers.push(layer))
    }

    fn limits(&self, node: &NodeProto) -> Option<[f32; 2]> {
        if is(node, "Relu") {
            return Some([0.0, f32::INFINITY]);
        }
        let ([_, low, high], true) = (&node.input[..], is(node, "Clip") && node.attribute.is_empty()) else {
            return None;
        };
        match (&self.floats(low)?[..], &self.floats(high)?[..]) {
            (&[low], &[high]) if low <= high => Some([low, high]),
            _ => None,
        }
    }

    fn layer(&self, node: &NodeProto) -> Option<Layer> {
        let weights = node.input.get(1).filter(|_| is(node, "Conv") && node.input.len() <= 3)?;
        let &[outputs @ 1..=0xffff, per_group @ 1..=0xffff, rows, columns] =
            &self.constants.get(weights.as_str())?.dims[..]
        else {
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
        let shape = Shape {
            down: axis(rows, strides[0], pads[0], pads[2])?,
            across: axis(columns, strides[1], pads[1], pads[3])?,
            inputs: if depthwise { outputs } else { per_group } as usize,
            outputs: outputs as usize,
            depthwise,
        };
        let bias = match node.input.get(2).filter(|name| !name.is_empty()) {
            Some(name) => self.floats(name)?,
            None => vec![0.0; shape.outputs],
        };
        // Padding is multiplied here, and would turn an infinite weight into NaN.
        let weights =
            self.floats(weights).filter(|weights| weights.iter().all(|weight| weight.is_finite()))?;
        Layer::new(shape, &weights, &bias)
    }

    fn floats(&self, name: &str) -> Option<Vec<f32>> {
        let tensor = self.constants.get(name)?;
        let raw = tensor.raw_data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes));
        (tensor.data_type == DataType::Float as i32 && tensor.external_data.is_empty())
            .then(|| if tensor.raw_data.is_empty() { tensor.float_data.clone() } else { raw.collect() })
    }
}

fn is(node: &NodeProto, operator: &str) -> bool {
    node.op_type == operator && is_standard_domain(&node.domain) && node.output.len() == 1
}

fn axis(kernel: i64, stride: i64, before: i64, after: i64) -> Option<Axis> {
    let is_usual = [kernel, stride].iter().all(|size| (1..=LARGEST_KERNEL).contains(size))
        && [before, after].iter().all(|pad| (0..kernel).contains(pad));
    let [kernel, stride, before, after] = [kernel, stride, before, after].map(|size| size as usize);
    is_usual.then_some(Axis { kernel, stride, before, after })
}
