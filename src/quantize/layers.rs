//! Finds the parts of a graph that can run on bytes.

use std::collections::HashMap;

use super::constants::{Constant, Constants};
use super::weights::Filters;
use crate::onnx::editable::{Graph, Model, Node};
use crate::onnx::is_standard_domain;

/// A smaller table saves too little to be worth its error.
const FEWEST_TABLE_ROWS: usize = 1024;
/// The first opset in which `MaxPool` takes bytes.
const POOLS_BYTES: i64 = 12;

#[derive(Default)]
pub(super) struct Layers {
    pub activations: Vec<Activation>,
    pub layers: Vec<Layer>,
    pub followers: Vec<Follower>,
}

/// A value that a layer reads or writes as bytes.
pub(super) struct Activation {
    pub name: String,
    pub channels: usize,
    /// How many axes follow that of the channels: two in a picture, and none before a dense layer.
    pub later_axes: usize,
    /// ONNX's number for its type in the float graph.
    pub datatype: i32,
    /// Values that are added to each other, or pooled from each other, have the same group.
    pub group: usize,
    /// The value is clipped from zero to this. Bytes do so by themselves, if their range ends there.
    pub limit: Option<f32>,
}

/// A node with weights, and the nodes after it that were folded into it.
pub(super) struct Layer {
    /// For people to read.
    pub name: String,
    pub nodes: Vec<usize>,
    /// The name of the last node's output.
    pub output: String,
    pub datatype: i32,
    pub kind: Kind,
    pub filters: Filters,
}

/// `input` and `output` are positions among the activations.
#[derive(Clone)]
pub(super) enum Kind {
    Convolution { input: usize, output: usize, shape: Vec<usize> },
    Dense { input: usize, bias_rank: usize },
    Table,
}

/// A sum or a max pool. It runs on bytes if the layer before it does.
pub(super) struct Follower {
    pub nodes: Vec<usize>,
    pub inputs: Vec<usize>,
    pub output: usize,
}

impl Layer {
    pub fn input(&self) -> Option<usize> {
        match self.kind {
            Kind::Convolution { input, .. } | Kind::Dense { input, .. } => Some(input),
            Kind::Table => None,
        }
    }
}

pub(super) fn find(model: &Model) -> Layers {
    let mut search = Search::new(&model.graph);
    for (index, node) in search.standard_nodes() {
        let layer = match node.op_type.as_str() {
            "Conv" => search.convolution(index),
            "Gemm" | "MatMul" => search.dense(index),
            "Gather" => search.table(index),
            _ => None,
        };
        search.found.layers.extend(layer);
    }
    for (index, node) in search.standard_nodes() {
        let is_pool = node.op_type == "MaxPool" && model.opset() >= POOLS_BYTES;
        let follower = (is_pool || node.op_type == "Add").then(|| search.follower(index)).flatten();
        search.found.followers.extend(follower);
    }
    search.found
}

struct Search<'a> {
    graph: &'a Graph,
    constants: Constants<'a>,
    /// For each value that is read only once, the node that reads it.
    only_readers: HashMap<&'a str, usize>,
    reads: HashMap<String, usize>,
    found: Layers,
}

impl<'a> Search<'a> {
    fn new(graph: &'a Graph) -> Self {
        let (constants, reads, found) = (Constants::of(graph), graph.reads(), Layers::default());
        let mut search = Self { graph, constants, only_readers: HashMap::new(), reads, found };
        for (index, node) in search.standard_nodes() {
            let read_once = node.input.iter().filter(|name| search.reads.get(*name) == Some(&1));
            search.only_readers.extend(read_once.map(|name| (name.as_str(), index)));
        }
        search
    }

    /// ONNX's own operators that have one output.
    fn standard_nodes(&self) -> impl Iterator<Item = (usize, &'a Node)> + use<'a> {
        let nodes = self.graph.node.iter().enumerate();
        nodes.filter(|(_, node)| is_standard_domain(&node.domain) && node.output.len() == 1)
    }

    fn convolution(&mut self, index: usize) -> Option<Layer> {
        let node = &self.graph.node[index];
        let Constant { shape, values, datatype } = self.constants.operand(node, 1)?;
        let &[outputs, inputs, _, ..] = &shape[..] else { return None };
        let groups =
            usize::try_from(int(node, "group", 1)).ok().filter(|&n| outputs.checked_rem(n) == Some(0))?;
        let bias = self.bias(node, outputs)?;
        let (mut filters, mut nodes) = (Filters { values, bias, inputs, groups }, vec![index]);
        let later_axes = shape.len() - 2;
        self.fold(&mut nodes, &mut filters, later_axes, Some(shape.len()));
        let limit = self.fold_clip(&mut nodes);

        let input = self.activation(node.operand(0)?, inputs * groups, later_axes, datatype);
        let output = self.activation(self.output_of(&nodes), outputs, later_axes, datatype);
        self.found.activations[output].limit = limit;
        Some(self.layer(nodes, datatype, Kind::Convolution { input, output, shape }, filters))
    }

    fn dense(&mut self, index: usize) -> Option<Layer> {
        let node = &self.graph.node[index];
        let weights = self.constants.operand(node, 1).filter(|_| int(node, "transA", 0) == 0)?;
        let by_output = if int(node, "transB", 0) == 0 { weights.transposed()? } else { weights };
        let Constant { shape, values, datatype } = by_output;
        let &[outputs, inputs] = &shape[..] else { return None };
        let [alpha, beta] = ["alpha", "beta"].map(|name| float(node, name).unwrap_or(1.0));
        let bias: Vec<_> = self.bias(node, outputs)?.iter().map(|bias| bias * beta).collect();
        let (mut filters, mut nodes) =
            (Filters { values, bias: vec![0.0; outputs], inputs, groups: 1 }, vec![index]);
        filters.transform(&vec![alpha; outputs], &bias);
        let bias_rank = self.fold(&mut nodes, &mut filters, 0, (node.op_type == "Gemm").then_some(2));
        let input = self.activation(node.operand(0)?, inputs, 0, datatype);
        Some(self.layer(nodes, datatype, Kind::Dense { input, bias_rank }, filters))
    }

    /// A table that something else reads too would have to be stored twice.
    fn table(&self, index: usize) -> Option<Layer> {
        let node = &self.graph.node[index];
        let is_own = int(node, "axis", 0) == 0 && self.reads.get(node.operand(0)?) == Some(&1);
        let Constant { shape, values, datatype } = self.constants.operand(node, 0).filter(|_| is_own)?;
        let (&[rows, inputs], true) = (&shape[..], shape.first() >= Some(&FEWEST_TABLE_ROWS)) else {
            return None;
        };
        let filters = Filters { values, bias: vec![0.0; rows], inputs, groups: 1 };
        Some(self.layer(vec![index], datatype, Kind::Table, filters))
    }

    fn follower(&mut self, index: usize) -> Option<Follower> {
        let (node, activations) = (&self.graph.node[index], &self.found.activations);
        let position =
            |name: &String| activations.iter().position(|own| own.name == *name && own.later_axes > 0);
        let inputs = node.input.iter().map(position).collect::<Option<Vec<_>>>()?;
        let Activation { channels, later_axes, datatype, .. } = activations[*inputs.first()?];
        if inputs
            .iter()
            .any(|&at| (activations[at].channels, activations[at].later_axes) != (channels, later_axes))
        {
            return None;
        }
        let mut nodes = vec![index];
        let limit = if node.op_type == "Add" { self.fold_clip(&mut nodes) } else { None };
        let output = self.activation(self.output_of(&nodes), channels, later_axes, datatype);

        let activations = &mut self.found.activations;
        activations[output].limit = limit;
        let joined: Vec<_> = inputs.iter().chain([&output]).map(|&at| activations[at].group).collect();
        for activation in activations.iter_mut().filter(|each| joined.contains(&each.group)) {
            activation.group = joined[0];
        }
        Some(Follower { nodes, inputs, output })
    }

    fn layer(&self, nodes: Vec<usize>, datatype: i32, kind: Kind, filters: Filters) -> Layer {
        let (first, output) = (&self.graph.node[nodes[0]], self.output_of(&nodes).to_owned());
        let name = if first.name.is_empty() { &first.output[0] } else { &first.name }.clone();
        Layer { name, nodes, output, datatype, kind, filters }
    }

    fn activation(&mut self, name: &str, channels: usize, later_axes: usize, datatype: i32) -> usize {
        let all = &mut self.found.activations;
        let known = all
            .iter()
            .position(|own| (&*own.name, own.channels, own.later_axes) == (name, channels, later_axes));
        known.unwrap_or_else(|| {
            let (name, group) = (name.to_owned(), all.len());
            all.push(Activation { name, channels, later_axes, datatype, group, limit: None });
            group
        })
    }

    fn bias(&self, node: &Node, outputs: usize) -> Option<Vec<f32>> {
        match node.operand(2) {
            Some(_) => self.constants.operand(node, 2)?.per_channel(outputs, 0),
            None => Some(vec![0.0; outputs]),
        }
    }

    fn output_of(&self, nodes: &[usize]) -> &'a str {
        &self.graph.node[nodes[nodes.len() - 1]].output[0]
    }

    /// The only node that reads what `nodes` give.
    fn next(&self, nodes: &[usize]) -> Option<(usize, &'a Node)> {
        self.only_readers.get(self.output_of(nodes)).map(|&index| (index, &self.graph.node[index]))
    }

    /// Takes in the following nodes that scale and shift each channel. `rank` is the layer's output's, if it is
    /// known. Returns the highest rank among their constants, since broadcasting may raise the output's to it.
    fn fold(
        &self,
        nodes: &mut Vec<usize>,
        filters: &mut Filters,
        later_axes: usize,
        rank: Option<usize>,
    ) -> usize {
        let (channels, mut highest_rank) = (filters.bias.len(), 1);
        while let Some((index, node)) = self.next(nodes) {
            let mut operand = || {
                let constant = self.constants.operand(node, 1).or_else(|| self.constants.operand(node, 0))?;
                let keeps_rank = rank.is_none_or(|rank| constant.shape.len() <= rank);
                let values = constant.per_channel(channels, later_axes).filter(|_| keeps_rank)?;
                highest_rank = highest_rank.max(constant.shape.len());
                Some(values)
            };
            let change = match node.op_type.as_str() {
                "Add" => operand().map(|shifts| (vec![1.0; channels], shifts)),
                "Mul" => operand().map(|scales| (scales, vec![0.0; channels])),
                "BatchNormalization" if rank.is_some() => self.normalization(node, channels),
                _ => None,
            };
            let Some((scales, shifts)) = change else { break };
            filters.transform(&scales, &shifts);
            nodes.push(index);
        }
        highest_rank
    }

    /// What a batch normalization multiplies each channel by, and then adds.
    fn normalization(&self, node: &Node, channels: usize) -> Option<(Vec<f32>, Vec<f32>)> {
        let read = |position| self.constants.operand(node, position)?.per_channel(channels, 0);
        let (gains, offsets, means, variances) = (read(1)?, read(2)?, read(3)?, read(4)?);
        let epsilon = float(node, "epsilon").unwrap_or(1e-5);
        let of_channel = |at: usize| {
            let scale = gains[at] / (variances[at] + epsilon).sqrt();
            scale.is_finite().then(|| (scale, offsets[at] - means[at] * scale))
        };
        (0..channels).map(of_channel).collect()
    }

    /// Takes in a following `Relu`, or a `Clip` from zero, and returns its upper limit.
    fn fold_clip(&self, nodes: &mut Vec<usize>) -> Option<f32> {
        let (index, node) = self.next(nodes)?;
        let bound = |name, position| match node.operand(position) {
            Some(_) => self.constants.operand(node, position)?.scalar(),
            None => Some(float(node, name).unwrap_or(f32::INFINITY)),
        };
        let limit = match node.op_type.as_str() {
            "Relu" => f32::INFINITY,
            "Clip" if bound("min", 1)? == 0.0 => bound("max", 2).filter(|&limit| limit > 0.0)?,
            _ => return None,
        };
        nodes.push(index);
        Some(limit)
    }
}

fn int(node: &Node, name: &str, default: i64) -> i64 {
    node.attribute(name).map_or(default, |attribute| attribute.i.unwrap_or(0))
}

fn float(node: &Node, name: &str) -> Option<f32> {
    node.attribute(name).map(|attribute| attribute.f.unwrap_or(0.0))
}
