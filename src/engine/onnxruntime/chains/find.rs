//! Finds the runs of nodes that a chain can stand for: a depthwise convolution with an ordinary one on
//! either side, their clips, and the sum with the run's input.

use std::collections::{HashMap, HashSet};

use super::layer::{Convolution, UNLIMITED};
use super::read::{Constants, Read, is};
use crate::onnx::pb::{GraphProto, ModelProto, NodeProto};
use crate::onnx::{all_nodes, int_attribute};

/// With fewer depthwise layers than one in this many, the library's kernels are as good.
const LAYERS_PER_DEPTHWISE: usize = 4;

pub(super) struct Found<A: Read> {
    pub layers: Vec<Convolution<A>>,
    /// The input is added to the last layer's sums.
    pub adds_input: bool,
    /// In the graph's order.
    pub nodes: Vec<usize>,
    pub input: String,
    pub output: String,
}

/// Finds none unless they would make the model as a whole faster.
pub(super) fn chains<A: Read>(model: &ModelProto) -> Vec<Found<A>> {
    let Some(graph) = model.graph.as_ref().filter(|graph| has_depthwise::<A>(graph)) else {
        return Vec::new();
    };
    let search = Search::new(model, graph);
    let (mut found, mut taken) = (Vec::new(), HashSet::new());
    for index in 0..graph.node.len() {
        if let Some(chain) = (!taken.contains(&index)).then(|| search.chain_from::<A>(index)).flatten() {
            taken.extend(chain.nodes.iter().copied());
            found.push(chain);
        }
    }

    let layers = || found.iter().flat_map(|found| &found.layers);
    let depthwise = layers().filter(|layer| layer.shape.depthwise).count();
    let outputs: HashSet<_> = found.iter().map(|found| &found.output).collect();
    let entries = found.iter().filter(|found| !outputs.contains(&found.input)).count();
    let gains =
        (entries * A::LAYERS_PER_ENTRY..=depthwise * LAYERS_PER_DEPTHWISE).contains(&layers().count());
    if gains { found } else { Vec::new() }
}

/// A search copies the weights, so it is made only where it can find something.
fn has_depthwise<A: Read>(graph: &GraphProto) -> bool {
    graph.node.iter().any(|node| is(node, A::CONVOLUTION) && int_attribute(node, "group") > Some(1))
}

struct Search<'a> {
    nodes: &'a [NodeProto],
    constants: Constants<'a>,
    /// For each value that is read only once, the node that reads it.
    only_readers: HashMap<&'a str, usize>,
}

impl<'a> Search<'a> {
    fn new(model: &'a ModelProto, graph: &'a GraphProto) -> Self {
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
        Self { nodes: &graph.node, constants: Constants::of(graph), only_readers }
    }

    fn chain_from<A: Read>(&self, first: usize) -> Option<Found<A>> {
        let node = &self.nodes[first];
        let mut found = Found {
            layers: vec![self.layer(node)?],
            adds_input: false,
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

    /// Adds the node that reads the chain's output to the chain, if it can.
    fn extend<A: Read>(
        &self,
        Found { layers, adds_input, input, output, .. }: &mut Found<A>,
        node: &NodeProto,
    ) -> Option<()> {
        let last = layers.len() - 1;
        // A quantized layer is always clipped, so neither a sum nor another clip can join it.
        let is_clipped = layers[last].limits != UNLIMITED;
        if is(node, "Add") {
            let is_residual =
                node.input == [input.as_str(), output] || node.input == [output.as_str(), input];
            let keeps_shape = layers[0].shape.inputs == layers[last].shape.outputs
                && layers.iter().all(|layer| layer.shape.keeps_extents());
            let fits = node.attribute.is_empty() && !is_clipped && !*adds_input && keeps_shape;
            return (is_residual && fits).then(|| *adds_input = true);
        }
        if let Some(limits) = self.limits(node) {
            return (!is_clipped).then(|| layers[last].limits = limits);
        }
        let (shape, before) = (A::shape(node, &self.constants)?, layers[last].shape);
        let may_follow = if shape.depthwise { last == 0 && !before.depthwise } else { before.depthwise };
        if !may_follow || *adds_input || shape.inputs != before.outputs {
            return None;
        }
        layers.push(self.layer(node)?);
        Some(())
    }

    fn limits(&self, node: &NodeProto) -> Option<[f32; 2]> {
        if is(node, "Relu") {
            return Some([0.0, f32::INFINITY]);
        }
        let ([_, low, high], true) = (&node.input[..], is(node, "Clip") && node.attribute.is_empty()) else {
            return None;
        };
        Some([self.constants.number(low)?, self.constants.number(high)?]).filter(|[low, high]| low <= high)
    }

    fn layer<A: Read>(&self, node: &NodeProto) -> Option<Convolution<A>> {
        is(node, A::CONVOLUTION).then(|| A::layer(node, &self.constants))?
    }
}
