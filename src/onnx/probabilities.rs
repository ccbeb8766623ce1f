//! scikit-learn's MultiOutputClassifier gives a list with a matrix of probabilities for each target, which no
//! protocol carries. It becomes one tensor of [targets, rows, classes].
//!
//! A target with fewer classes than another has zeros in the spare columns. The exporter does the same for a
//! tree that has several targets.

use std::collections::HashSet;

use super::pb::attribute_proto::AttributeType;
use super::pb::tensor_proto::DataType;
use super::pb::tensor_shape_proto::{Dimension, dimension};
use super::pb::type_proto::{self, Value::TensorType};
use super::{is_standard_domain, pb};

/// From this opset on, `Unsqueeze` takes its axes as an input.
const AXES_AS_INPUT: i64 = 13;

/// Rewrites each such list that is an output, and says whether there was one.
pub(super) fn stack(model: &mut pb::ModelProto) -> bool {
    let opset = model.opset_import.iter().find(|import| is_standard_domain(&import.domain));
    let opset = opset.map_or(0, |import| import.version);
    // In another exporter's list, zeros could be taken for results.
    let Some(graph) = model.graph.as_mut().filter(|_| model.producer_name == "skl2onnx") else {
        return false;
    };
    let is_double = graph.input.iter().any(|input| element_type(input) == Some(DataType::Double as i32));
    let datatype = if is_double { DataType::Double } else { DataType::Float };
    let mut has_stacked = false;
    for position in 0..graph.output.len() {
        let Some(list) = computed_list_behind(graph, &graph.output[position].name) else { continue };
        let pb::NodeProto { input: matrices, output, .. } = graph.node.remove(list);
        let mut stacker = Stacker { name: output.concat(), nodes: Vec::new(), constants: Vec::new() };
        stacker.stack(&matrices, datatype, opset);
        graph.node.splice(list..list, stacker.nodes);
        graph.initializer.extend(stacker.constants);
        graph.value_info.retain(|info| element_type(info).is_some());
        graph.output[position].r#type = Some(stacked_type(datatype, matrices.len()));
        has_stacked = true;
    }
    has_stacked
}

fn element_type(info: &pb::ValueInfoProto) -> Option<i32> {
    info.r#type.as_ref()?.value.as_ref().map(|TensorType(tensor)| tensor.elem_type)
}

/// The position of the node that makes the list, unless it is a constant such as a list of class labels.
fn computed_list_behind<'a>(graph: &'a pb::GraphProto, mut name: &'a str) -> Option<usize> {
    let mut computed: HashSet<_> = graph.input.iter().map(|input| &input.name).collect();
    for node in &graph.node {
        if node.input.iter().any(|input| computed.contains(input)) {
            computed.extend(&node.output);
        }
    }
    for (position, node) in graph.node.iter().enumerate().rev() {
        match (node.op_type.as_str(), &node.output[..]) {
            ("SequenceConstruct", [list]) if list == name => {
                return computed.contains(list).then_some(position);
            }
            ("Identity", [copy]) if copy == name => name = node.input.first()?,
            _ => {}
        }
    }
    None
}

struct Stacker {
    name: String,
    nodes: Vec<pb::NodeProto>,
    constants: Vec<pb::TensorProto>,
}

impl Stacker {
    fn stack(&mut self, matrices: &[String], datatype: DataType, opset: i64) {
        let shapes: Vec<_> = matrices.iter().map(|matrix| self.add("Shape", &[matrix], None)).collect();
        // `Max` takes no integers in the first opset that has lists.
        let largest = shapes.iter().cloned().reduce(|largest, shape| {
            let is_larger = self.add("Greater", &[&shape, &largest], None);
            self.add("Where", &[&is_larger, &shape, &largest], None)
        });
        let (largest, nothing_before) = (largest.unwrap_or_default(), self.constant(vec![0, 0]));
        let mut layers = Vec::new();
        for (matrix, shape) in matrices.iter().zip(&shapes) {
            let missing = self.add("Sub", &[&largest, shape], None);
            let pads = self.add("Concat", &[&nothing_before, &missing], Some(int("axis", 0)));
            let matrix = self.add("Cast", &[matrix], Some(int("to", datatype as i64)));
            let padded = self.add("Pad", &[&matrix, &pads], None);
            layers.push(if opset >= AXES_AS_INPUT {
                let axes = self.constant(vec![0]);
                self.add("Unsqueeze", &[&padded, &axes], None)
            } else {
                let (name, r#type) = ("axes".to_owned(), AttributeType::Ints as i32);
                let axes = pb::AttributeProto { name, r#type, ints: vec![0], ..Default::default() };
                self.add("Unsqueeze", &[&padded], Some(axes))
            });
        }
        let stacked = self.add("Concat", &Vec::from_iter(&layers), Some(int("axis", 0)));
        let (op_type, input, output) = ("Identity".to_owned(), vec![stacked], vec![self.name.clone()]);
        self.nodes.push(pb::NodeProto { op_type, input, output, ..Default::default() });
    }

    fn add(&mut self, operator: &str, inputs: &[&String], attribute: Option<pb::AttributeProto>) -> String {
        let output = format!("{}/stacking/{}", self.name, self.nodes.len());
        self.nodes.push(pb::NodeProto {
            op_type: operator.to_owned(),
            input: inputs.iter().map(|&name| name.clone()).collect(),
            output: vec![output.clone()],
            attribute: Vec::from_iter(attribute),
            ..Default::default()
        });
        output
    }

    fn constant(&mut self, int64_data: Vec<i64>) -> String {
        let name = format!("{}/stacking/constant/{}", self.name, self.constants.len());
        let (data_type, dims) = (DataType::Int64 as i32, vec![int64_data.len() as i64]);
        self.constants.push(pb::TensorProto {
            name: name.clone(),
            data_type,
            dims,
            int64_data,
            ..Default::default()
        });
        name
    }
}

fn int(name: &str, i: i64) -> pb::AttributeProto {
    pb::AttributeProto { name: name.to_owned(), r#type: AttributeType::Int as i32, i, ..Default::default() }
}

fn stacked_type(datatype: DataType, targets: usize) -> pb::TypeProto {
    let targets = Dimension { value: Some(dimension::Value::DimValue(targets as i64)), ..Default::default() };
    let shape = Some(pb::TensorShapeProto { dim: vec![targets, Dimension::default(), Dimension::default()] });
    let tensor = type_proto::Tensor { elem_type: datatype as i32, shape };
    pb::TypeProto { value: Some(TensorType(tensor)), ..Default::default() }
}
