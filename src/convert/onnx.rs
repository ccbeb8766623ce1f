//! Writes the graph as an ONNX model.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::graph::{Attr, Builder, Graph, Lowered, Node, StatePort, Value, elements, invalid, signed};
use crate::onnx::pb::{self, attribute_proto::AttributeType, tensor_shape_proto, type_proto};
use crate::onnx::{NO_NAN_KEY, QUANTIZATION_KEY, STATE_KEY, TENSORFLOW_DOMAIN};
use crate::tensor::{Data, DataType, Tensor};

const OPSET: i64 = 18;
/// Used only for a model that compares strings, which is all that the converter needs of it.
const STRING_OPSET: i64 = 19;
const IR_VERSION: i64 = 9;

/// Which values the written graph gives a type and a shape.
#[derive(Clone, Copy, PartialEq)]
pub enum Declaring {
    InputsAndOutputs,
    AllValues,
}

pub fn write(b: &Builder, graph: &Graph, states: &[StatePort]) -> Lowered<pb::ModelProto> {
    write_declaring(b, graph, states, Declaring::InputsAndOutputs)
}

pub fn write_declaring(
    b: &Builder,
    graph: &Graph,
    states: &[StatePort],
    declaring: Declaring,
) -> Lowered<pb::ModelProto> {
    let opsets = BTreeMap::from([("", OPSET)]);
    let mut writer = Writer { b, names: HashMap::new(), taken: HashSet::new(), count: 0, opsets };
    let mut quantization = BTreeMap::new();
    let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
    for (ports, names, clash) in [(&b.inputs, &mut inputs, "_input"), (&b.outputs, &mut outputs, "_output")] {
        for port in ports {
            let name = writer.claim(&port.name, clash);
            quantization.extend(port.quantization.map(|parameters| (name.clone(), parameters)));
            names.push(name);
        }
    }
    let ranked = super::nan::reaching_a_ranking(b, graph);
    let without_nan = b.inputs.iter().zip(&inputs).filter(|(port, _)| ranked.contains(&port.value));
    let without_nan: Vec<_> = without_nan.map(|(_, name)| name.clone()).collect();
    let (mut pairs, mut initial) = (Vec::new(), Vec::new());
    for state in states {
        let input = writer.claim(&format!("state/{}", state.name), "_");
        let output = writer.claim(&format!("{input}/next"), "_");
        pairs.push(serde_json::json!({"input": input, "output": output}));
        initial.extend(b.tensor(state.initial).map(|value| tensor(&input, value)));
        inputs.push(input);
        outputs.push(output);
    }
    let mut proto = writer.graph(graph, inputs, outputs)?;
    proto.initializer.extend(initial);
    if declaring == Declaring::AllValues {
        proto.value_info = writer.names.iter().map(|(&value, name)| writer.describe(value, name)).collect();
    }

    let mut metadata_props = Vec::new();
    let mut note = |key: &str, value: serde_json::Value| {
        metadata_props.push(pb::StringStringEntryProto { key: key.to_owned(), value: value.to_string() });
    };
    if !quantization.is_empty() {
        note(QUANTIZATION_KEY, serde_json::json!(quantization));
    }
    if !without_nan.is_empty() {
        note(NO_NAN_KEY, without_nan.into());
    }
    if !pairs.is_empty() {
        note(STATE_KEY, pairs.into());
    }
    let import = |(domain, version): (&str, _)| pb::OperatorSetIdProto { domain: domain.to_owned(), version };
    Ok(pb::ModelProto {
        ir_version: IR_VERSION,
        opset_import: writer.opsets.into_iter().map(import).collect(),
        producer_name: env!("CARGO_PKG_NAME").to_owned(),
        producer_version: env!("CARGO_PKG_VERSION").to_owned(),
        graph: Some(proto),
        metadata_props,
        ..Default::default()
    })
}

struct Writer<'a> {
    b: &'a Builder,
    names: HashMap<Value, String>,
    taken: HashSet<String>,
    count: usize,
    opsets: BTreeMap<&'static str, i64>,
}

impl Writer<'_> {
    /// ONNX has one name space for inputs and outputs, where the other formats have two.
    fn claim(&mut self, wanted: &str, suffix: &str) -> String {
        let mut name = wanted.to_owned();
        if name.is_empty() || self.taken.contains(&name) {
            name.push_str(suffix);
        }
        while !self.taken.insert(name.clone()) {
            self.count += 1;
            name = format!("{wanted}{suffix}{}", self.count);
        }
        name
    }

    fn fresh(&mut self, stem: &str) -> String {
        self.count += 1;
        self.claim(&format!("{stem}_{}", self.count), "_")
    }

    fn graph(&mut self, graph: &Graph, inputs: Vec<String>, outputs: Vec<String>) -> Lowered<pb::GraphProto> {
        let mut proto = pb::GraphProto { name: self.fresh("graph"), ..Default::default() };
        for (&value, name) in graph.inputs.iter().zip(inputs) {
            proto.input.push(self.describe(value, &name));
            self.names.insert(value, name);
        }
        // A node's result that is an output of the model takes that output's name. If it is several outputs,
        // the others are copies.
        let made: HashSet<_> = graph.nodes.iter().flat_map(|node| &node.outputs).collect();
        let mut copies = Vec::new();
        for (&value, name) in graph.outputs.iter().zip(outputs) {
            proto.output.push(self.describe(value, &name));
            if made.contains(&value) && !self.names.contains_key(&value) {
                self.names.insert(value, name);
            } else {
                copies.push((value, name));
            }
        }
        // Each graph holds the constants that it uses, where engines can prepare them ahead of time.
        let mut constants = HashMap::new();
        for node in &graph.nodes {
            let inputs = node.inputs.iter().map(|&input| self.name(input, &mut constants, &mut proto));
            let input = inputs.collect::<Lowered<_>>()?;
            proto.node.push(pb::NodeProto { input, ..self.node(node)? });
            // Nothing can infer the types that our own operators give.
            if node.op.starts_with(TENSORFLOW_DOMAIN) {
                let inner = node.outputs.iter().filter(|output| !graph.outputs.contains(output));
                proto.value_info.extend(inner.map(|output| self.describe(*output, &self.names[output])));
            }
        }
        for (value, name) in copies {
            let (input, output) = (vec![self.name(value, &mut constants, &mut proto)?], vec![name]);
            let (name, op_type) = (self.fresh("output"), "Identity".to_owned());
            proto.node.push(pb::NodeProto { input, output, name, op_type, ..Default::default() });
        }
        Ok(proto)
    }

    fn name(
        &mut self,
        value: Value,
        constants: &mut HashMap<Value, String>,
        graph: &mut pb::GraphProto,
    ) -> Lowered<String> {
        if value == Value::ABSENT {
            return Ok(String::new());
        }
        if let Some(name) = self.names.get(&value).or(constants.get(&value)) {
            return Ok(name.clone());
        }
        let Some(constant) = self.b.tensor(value) else { invalid!("a tensor is used before it is made") };
        let name = self.fresh("constant");
        graph.initializer.push(tensor(&name, constant));
        constants.insert(value, name.clone());
        Ok(name)
    }

    fn node(&mut self, node: &Node) -> Lowered<pb::NodeProto> {
        let attribute = node.attrs.iter().map(|(name, attr)| self.attribute(name, attr));
        let attribute = attribute.collect::<Lowered<_>>()?;
        let mut output = Vec::new();
        for &value in &node.outputs {
            let name = self.names.get(&value).cloned().unwrap_or_else(|| self.fresh("tensor"));
            self.names.insert(value, name.clone());
            output.push(name);
        }
        let name = self.fresh(&format!("{}/{}", node.origin, node.op));
        let (domain, op) = node.op.rsplit_once('.').unwrap_or(("", node.op));
        let version = self.opsets.entry(domain).or_insert(1);
        if op == "Equal" && self.b.datatype(node.input(0)) == DataType::Bytes {
            *version = STRING_OPSET;
        }
        let (domain, op_type) = (domain.to_owned(), op.to_owned());
        Ok(pb::NodeProto { name, domain, op_type, output, attribute, ..Default::default() })
    }

    fn attribute(&mut self, name: &str, attr: &Attr) -> Lowered<pb::AttributeProto> {
        let of = |kind: AttributeType| pb::AttributeProto {
            name: name.to_owned(),
            r#type: kind as i32,
            ..Default::default()
        };
        Ok(match attr.clone() {
            Attr::Int(i) => pb::AttributeProto { i, ..of(AttributeType::Int) },
            Attr::Ints(ints) => pb::AttributeProto { ints, ..of(AttributeType::Ints) },
            Attr::Float(f) => pb::AttributeProto { f, ..of(AttributeType::Float) },
            Attr::Text(text) => pb::AttributeProto { s: text.into_bytes(), ..of(AttributeType::String) },
            Attr::Texts(strings) => pb::AttributeProto { strings, ..of(AttributeType::Strings) },
            Attr::Graph(graph) => {
                let [inputs, outputs] = [&graph.inputs, &graph.outputs]
                    .map(|values| values.iter().map(|_| self.fresh("tensor")).collect());
                pb::AttributeProto {
                    g: Some(self.graph(&graph, inputs, outputs)?),
                    ..of(AttributeType::Graph)
                }
            }
        })
    }

    fn describe(&self, value: Value, name: &str) -> pb::ValueInfoProto {
        let dimension = |dim: &Option<usize>| tensor_shape_proto::Dimension {
            value: dim.map(|extent| tensor_shape_proto::dimension::Value::DimValue(extent as i64)),
            ..Default::default()
        };
        let shape = self.b.shape(value).map(|dims| dims.iter().map(dimension).collect());
        let shape = shape.map(|dim| pb::TensorShapeProto { dim });
        let tensor = type_proto::Tensor { elem_type: elements::type_code(self.b.datatype(value)), shape };
        let r#type =
            pb::TypeProto { value: Some(type_proto::Value::TensorType(tensor)), ..Default::default() };
        pb::ValueInfoProto { name: name.to_owned(), r#type: Some(r#type), ..Default::default() }
    }
}

fn tensor(name: &str, tensor: &Tensor) -> pb::TensorProto {
    pb::TensorProto {
        name: name.to_owned(),
        dims: signed(tensor.shape()),
        data_type: elements::type_code(tensor.datatype()),
        raw_data: elements::to_bytes(tensor.data()).unwrap_or_default(),
        string_data: if let Data::Bytes(strings) = tensor.data() { strings.clone() } else { Vec::new() },
        ..Default::default()
    }
}
