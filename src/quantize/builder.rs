//! Collects the nodes and constants of a rewritten graph.

use bytemuck::NoUninit;

use crate::onnx::editable::{Model, Node};
use crate::onnx::pb::TensorProto;
use crate::onnx::pb::tensor_proto::DataType;

/// What may be left with no reader: the way from a float weight to its layer, and from bytes back to floats.
const REMOVABLE: [&str; 5] = ["Cast", "DequantizeLinear", "Identity", "Mul", "Transpose"];

pub(super) trait Element: NoUninit {
    const TYPE: DataType;
}

macro_rules! elements {
    ($($element:ty = $name:ident),*) => {
        $(impl Element for $element {
            const TYPE: DataType = DataType::$name;
        })*
    };
}
elements!(u8 = Uint8, i8 = Int8, i32 = Int32, i64 = Int64, f32 = Float);

pub(super) struct Builder {
    nodes: Vec<Node>,
    constants: Vec<TensorProto>,
    /// No name in the float graph begins with it.
    prefix: String,
}

impl Builder {
    pub fn new(float: &Model) -> Self {
        let (reads, mut prefix) = (float.graph.reads(), "int8/".to_owned());
        while reads.keys().any(|name| name.starts_with(&prefix)) {
            prefix.insert(0, '_');
        }
        Self { nodes: Vec::new(), constants: Vec::new(), prefix }
    }

    fn new_name(&self) -> String {
        format!("{}{}", self.prefix, self.nodes.len() + self.constants.len())
    }

    pub fn keep(&mut self, node: Node) {
        self.nodes.push(node);
    }

    /// Gives the node an output, and returns its name.
    pub fn add(&mut self, mut node: Node) -> String {
        let name = self.new_name();
        if node.name.is_empty() {
            // A name that an engine makes up might be another node's.
            node.name.clone_from(&name);
        }
        self.nodes.push(Node { output: vec![name.clone()], ..node });
        name
    }

    pub fn op(&mut self, operator: &str, inputs: &[&str]) -> String {
        self.add(Node::new(operator, inputs, ""))
    }

    pub fn cast(&mut self, value: &str, datatype: i32) -> String {
        self.add(Node::new("Cast", &[value], "").with_int("to", datatype.into()))
    }

    pub fn constant<T: Element>(&mut self, shape: &[usize], values: &[T]) -> String {
        let name = self.new_name();
        self.constants.push(TensorProto {
            name: name.clone(),
            dims: shape.iter().map(|&extent| extent as i64).collect(),
            data_type: T::TYPE as i32,
            raw_data: bytemuck::cast_slice(values).to_vec(),
            ..Default::default()
        });
        name
    }

    /// Gives `floats`, which the last node wrote, the name and the type that the float graph has for them.
    pub fn name_result(&mut self, floats: &str, name: &str, datatype: i32) {
        if datatype != DataType::Float as i32 {
            self.cast(floats, datatype);
        }
        if let Some(last) = self.nodes.last_mut() {
            last.output = vec![name.to_owned()];
        }
    }

    /// The float model with the new nodes instead of its own, and without what is no longer read.
    pub fn finish(self, float: &Model) -> Model {
        let mut model = float.clone();
        let graph = &mut model.graph;
        graph.node = self.nodes;
        graph.initializer.extend(self.constants);

        let mut reads = graph.reads();
        graph.node.reverse();
        graph.node.retain(|node| {
            let is_read = node.output.iter().any(|name| reads.get(name).is_some_and(|&count| count > 0));
            let stays = is_read || !REMOVABLE.contains(&node.op_type.as_str());
            for name in node.input.iter().filter(|_| !stays) {
                reads.entry(name.clone()).and_modify(|count| *count -= 1);
            }
            stays
        });
        graph.node.reverse();
        reads.retain(|_, count| *count > 0);
        reads.extend(graph.input.iter().map(|input| (input.name.clone(), 1)));
        graph.initializer.retain(|tensor| reads.contains_key(&tensor.name));
        graph.value_info.retain(|value| reads.contains_key(&value.name));
        model
    }
}
