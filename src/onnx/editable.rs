//! A model that can be changed and written out again, losing nothing that bears on its answers.
//!
//! `pb` lacks parts of ONNX: sequence types, overloads, and functions' default attributes among them.
//! These messages have the field numbers of onnx.proto, and hold what no rewrite reads as opaque bytes.

use std::collections::HashMap;
use std::mem::take;

use prost::Message;

use super::is_standard_domain;
use super::pb::attribute_proto::AttributeType;
use super::pb::tensor_shape_proto::{Dimension, dimension::Value::DimValue};
use super::pb::{
    OperatorSetIdProto, SparseTensorProto, TensorProto, TensorShapeProto, TypeProto, type_proto,
};

#[derive(Clone, PartialEq, Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(message, required, tag = "7")]
    pub graph: Graph,
    #[prost(message, repeated, tag = "8")]
    pub opset_import: Vec<OperatorSetIdProto>,
    #[prost(bytes, repeated, tag = "14")]
    pub metadata_props: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "5")]
    pub output: Vec<String>,
    #[prost(string, repeated, tag = "6")]
    attribute: Vec<String>,
    #[prost(message, repeated, tag = "7")]
    pub node: Vec<Node>,
    #[prost(message, repeated, tag = "9")]
    pub opset_import: Vec<OperatorSetIdProto>,
    #[prost(string, tag = "10")]
    pub domain: String,
    #[prost(message, repeated, tag = "11")]
    pub default_attributes: Vec<Attribute>,
    #[prost(message, repeated, tag = "12")]
    value_info: Vec<ValueInfo>,
    #[prost(string, tag = "13")]
    pub overload: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<Node>,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    pub input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "12")]
    pub output: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "13")]
    pub value_info: Vec<ValueInfo>,
    #[prost(message, repeated, tag = "15")]
    pub sparse_initializer: Vec<SparseTensorProto>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ValueInfo {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes, optional, tag = "2")]
    pub r#type: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<Attribute>,
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(string, tag = "8")]
    pub overload: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub f: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub i: Option<i64>,
    #[prost(bytes, optional, tag = "4")]
    pub s: Option<Vec<u8>>,
    #[prost(message, optional, tag = "5")]
    pub t: Option<TensorProto>,
    #[prost(message, optional, tag = "6")]
    pub g: Option<Graph>,
    #[prost(float, repeated, tag = "7")]
    floats: Vec<f32>,
    #[prost(int64, repeated, tag = "8")]
    pub ints: Vec<i64>,
    #[prost(bytes, repeated, tag = "9")]
    pub strings: Vec<Vec<u8>>,
    #[prost(message, repeated, tag = "10")]
    tensors: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    graphs: Vec<Graph>,
    #[prost(bytes, optional, tag = "14")]
    tp: Option<Vec<u8>>,
    #[prost(bytes, repeated, tag = "15")]
    type_protos: Vec<Vec<u8>>,
    #[prost(int32, tag = "20")]
    r#type: i32,
    /// In a function, the attribute of the call whose value this one takes.
    #[prost(string, tag = "21")]
    pub ref_attr_name: String,
    #[prost(message, optional, tag = "22")]
    sparse_tensor: Option<SparseTensorProto>,
    #[prost(message, repeated, tag = "23")]
    sparse_tensors: Vec<SparseTensorProto>,
}

impl Model {
    /// The version of ONNX's own operators.
    pub fn opset(&self) -> i64 {
        let standard = self.opset_import.iter().find(|import| is_standard_domain(&import.domain));
        standard.map_or(0, |import| import.version)
    }

    /// Every stored tensor, wherever it lies.
    pub fn tensors(&mut self) -> Vec<&mut TensorProto> {
        let mut tensors = Vec::new();
        self.graph.collect_tensors(&mut tensors);
        for function in &mut self.functions {
            let in_nodes = function.node.iter_mut().flat_map(|node| &mut node.attribute);
            for attribute in in_nodes.chain(&mut function.default_attributes) {
                attribute.collect_tensors(&mut tensors);
            }
        }
        tensors
    }
}

impl Graph {
    /// Turns `Constant` nodes that hold a tensor into initializers. Subgraphs are left as they are.
    pub fn constants_to_initializers(&mut self) {
        self.node.retain_mut(|node| {
            let is_constant = node.op_type == "Constant" && is_standard_domain(&node.domain);
            let (true, [value], [name]) = (is_constant, &mut node.attribute[..], &mut node.output[..]) else {
                return true;
            };
            let Some(tensor) = value.t.take() else { return true };
            self.initializer.push(TensorProto { name: take(name), ..tensor });
            false
        });
    }

    /// How often each value is read by a node or given as an output, in subgraphs too.
    pub fn reads(&self) -> HashMap<String, usize> {
        let (mut reads, mut graphs) = (HashMap::new(), vec![self]);
        while let Some(graph) = graphs.pop() {
            let outputs = graph.output.iter().map(|output| &output.name);
            for name in graph.node.iter().flat_map(|node| &node.input).chain(outputs) {
                *reads.entry(name.clone()).or_default() += 1;
            }
            let attributes = graph.node.iter().flat_map(|node| &node.attribute);
            graphs.extend(attributes.flat_map(|attribute| attribute.g.iter().chain(&attribute.graphs)));
        }
        reads
    }

    fn collect_tensors<'a>(&'a mut self, tensors: &mut Vec<&'a mut TensorProto>) {
        tensors.extend(&mut self.initializer);
        tensors.extend(self.sparse_initializer.iter_mut().flat_map(parts));
        for attribute in self.node.iter_mut().flat_map(|node| &mut node.attribute) {
            attribute.collect_tensors(tensors);
        }
    }
}

impl ValueInfo {
    /// Declares a value of the tensor's type and shape.
    pub fn of(tensor: &TensorProto) -> Self {
        let dimension = |&extent| Dimension { value: Some(DimValue(extent)), ..Default::default() };
        let shape = Some(TensorShapeProto { dim: tensor.dims.iter().map(dimension).collect() });
        Self::new(&tensor.name, tensor.data_type, shape)
    }

    pub fn new(name: &str, elem_type: i32, shape: Option<TensorShapeProto>) -> Self {
        let value = type_proto::Value::TensorType(type_proto::Tensor { elem_type, shape });
        let declared = TypeProto { value: Some(value), ..Default::default() };
        Self { name: name.to_owned(), r#type: Some(declared.encode_to_vec()) }
    }

    /// ONNX's number for the type of the elements, if the value is declared as a tensor.
    pub fn element_type(&self) -> Option<i32> {
        let type_proto::Value::TensorType(tensor) = TypeProto::decode(self.r#type.as_deref()?).ok()?.value?;
        Some(tensor.elem_type).filter(|&code| code != 0)
    }
}

impl Node {
    /// One of ONNX's own operators, with one output and no attributes.
    pub fn new(operator: &str, inputs: &[&str], output: &str) -> Self {
        Self {
            op_type: operator.to_owned(),
            input: inputs.iter().map(|&name| name.to_owned()).collect(),
            output: vec![output.to_owned()],
            ..Default::default()
        }
    }

    pub fn with_int(mut self, name: &str, value: i64) -> Self {
        let r#type = AttributeType::Int as i32;
        self.attribute.push(Attribute {
            name: name.to_owned(),
            i: Some(value),
            r#type,
            ..Default::default()
        });
        self
    }

    pub fn with_ints(mut self, name: &str, values: &[i64]) -> Self {
        let (ints, r#type) = (values.to_vec(), AttributeType::Ints as i32);
        self.attribute.push(Attribute { name: name.to_owned(), ints, r#type, ..Default::default() });
        self
    }

    pub fn with_text(mut self, name: &str, text: String) -> Self {
        let (s, r#type) = (Some(text.into_bytes()), AttributeType::String as i32);
        self.attribute.push(Attribute { name: name.to_owned(), s, r#type, ..Default::default() });
        self
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attribute.iter().find(|attribute| attribute.name == name)
    }

    /// The input at this position, unless it is left out.
    pub fn operand(&self, position: usize) -> Option<&str> {
        self.input.get(position).map(String::as_str).filter(|name| !name.is_empty())
    }

    pub fn subgraphs(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.attribute.iter_mut().flat_map(Attribute::subgraphs)
    }
}

impl Attribute {
    pub fn subgraphs(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.g.iter_mut().chain(&mut self.graphs)
    }

    fn collect_tensors<'a>(&'a mut self, tensors: &mut Vec<&'a mut TensorProto>) {
        tensors.extend(self.t.iter_mut().chain(&mut self.tensors));
        tensors.extend(self.sparse_tensor.iter_mut().chain(&mut self.sparse_tensors).flat_map(parts));
        for graph in self.g.iter_mut().chain(&mut self.graphs) {
            graph.collect_tensors(tensors);
        }
    }
}

fn parts(sparse: &mut SparseTensorProto) -> impl Iterator<Item = &mut TensorProto> {
    sparse.values.iter_mut().chain(&mut sparse.indices)
}
