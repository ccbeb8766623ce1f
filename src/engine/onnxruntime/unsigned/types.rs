//! Infers which values are signed bytes. It follows only the operators that can give bytes.

use std::collections::HashMap;

use super::operators::{Operand, QUANTIZE, known};
use crate::engine::onnxruntime::guards;
use crate::onnx::editable::{Graph, Node};
use crate::onnx::pb::TensorProto;
use crate::onnx::pb::tensor_proto::DataType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    Unsigned,
    Signed,
    /// Signed, and from -64 to 64. Two products of these with unsigned bytes still fit in 16 bits.
    SmallSigned,
    NotBytes,
}

impl Type {
    fn of_code(code: i32) -> Self {
        match DataType::try_from(code) {
            Ok(DataType::Uint8) => Self::Unsigned,
            Ok(DataType::Int8) => Self::Signed,
            _ => Self::NotBytes,
        }
    }

    pub(super) fn of_constant(tensor: &TensorProto) -> Self {
        let raw = tensor.raw_data.iter().map(|&byte| i32::from(byte as i8));
        let mut elements = raw.chain(tensor.int32_data.iter().copied());
        match Self::of_code(tensor.data_type) {
            Self::Signed if elements.all(|element| (-64..=64).contains(&element)) => Self::SmallSigned,
            other => other,
        }
    }

    /// The same type, for a value whose elements may be any.
    fn full_range(self) -> Self {
        if self == Self::SmallSigned { Self::Signed } else { self }
    }
}

/// The types that are known in one graph, those of the graphs around it included.
#[derive(Clone, Default)]
pub(super) struct Types(HashMap<String, Type>);

impl Types {
    /// Adds what a graph declares and stores. `given` are the types that its node passes to its inputs.
    pub(super) fn enter(&self, graph: &Graph, given: &[Option<Type>]) -> Self {
        let mut types = self.0.clone();
        for (position, input) in graph.input.iter().enumerate() {
            types.remove(&input.name);
            types.extend(given.get(position).copied().flatten().map(|given| (input.name.clone(), given)));
        }
        for value in graph.value_info.iter().chain(&graph.output).chain(&graph.input) {
            if let Some(code) = value.element_type() {
                types.insert(value.name.clone(), Type::of_code(code));
            }
        }
        for tensor in graph.sparse_initializer.iter().flat_map(|sparse| &sparse.values) {
            types.insert(tensor.name.clone(), Type::of_code(tensor.data_type));
        }
        types.extend(graph.initializer.iter().map(|tensor| (tensor.name.clone(), Type::of_constant(tensor))));
        Self(types)
    }

    /// The type of a value, whatever its elements are.
    pub(super) fn of(&self, name: &str) -> Option<Type> {
        self.0.get(name).copied().map(Type::full_range)
    }

    /// A value and its zero point have one type, so either tells it.
    pub(super) fn of_operand(&self, node: &Node, operand: Operand) -> Option<Type> {
        let value = node.operand(operand.value).and_then(|name| self.0.get(name).copied());
        value.or_else(|| self.of(node.operand(operand.zero_point)?))
    }

    /// What a loop passes to its body. Each carried value has the same position in both.
    pub(super) fn passed_to_body(&self, node: &Node) -> Vec<Option<Type>> {
        let is_loop = matches!(known(&node.domain, &node.op_type), Some("Loop" | "Scan"));
        node.input.iter().map(|name| self.of(name).filter(|_| is_loop)).collect()
    }

    /// Records the types of a node's outputs. `returned` are those of its subgraph's outputs.
    pub(super) fn infer(&mut self, node: &Node, returned: &[Option<Type>]) {
        for (position, name) in node.output.iter().enumerate() {
            if let Some(found) = self.output(node, position, returned) {
                self.0.insert(name.clone(), found);
            }
        }
    }

    fn output(&self, node: &Node, position: usize, returned: &[Option<Type>]) -> Option<Type> {
        let like = |input: usize| self.of(node.operand(input)?);
        let named = |attribute| Some(Type::of_code(node.attribute(attribute)?.i.filter(|&i| i != 0)? as i32));
        if node.domain == guards::DOMAIN {
            return like(0);
        }
        match (known(&node.domain, &node.op_type)?, position) {
            ("If" | "Scan", _) => *returned.get(position)?,
            ("Loop", _) => *returned.get(position + 1)?,
            ("DynamicQuantizeLinear", 0 | 2) => Some(Type::Unsigned),
            ("Split", _) => like(0),
            (_, 1..) => None,
            ("Flatten" | "Identity" | "Reshape" | "Squeeze" | "Transpose" | "Unsqueeze", _) => {
                self.0.get(node.operand(0)?).copied()
            }
            (operator, _) if KEEP_THEIR_TYPE.contains(&operator) => like(0),
            ("CastLike" | "QLinearConcat" | "QLinearWhere" | "Where", _) => like(1),
            ("QLinearConv" | "QLinearMatMul", _) => like(7),
            ("QGemm", _) => like(8),
            (QUANTIZE, _) if node.operand(2).is_some() => like(2),
            (QUANTIZE, _) => named("output_dtype").or(Some(Type::Unsigned)),
            ("Cast", _) => named("to"),
            ("ConstantOfShape", _) => Some(Type::of_code(node.attribute("value")?.t.as_ref()?.data_type)),
            ("ConvInteger" | "MatMulInteger", _) => Some(Type::NotBytes),
            _ => None,
        }
    }
}

/// The first output of these has the type of the first input.
#[rustfmt::skip]
const KEEP_THEIR_TYPE: &[&str] = &[
    "Abs", "Add", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Clip", "Compress", "Concat",
    "DepthToSpace", "Div", "Expand", "Gather", "GatherElements", "GatherND", "Max", "MaxPool", "Min", "Mod", "Mul",
    "Neg", "NhwcMaxPool", "Pad", "QLinearAdd", "QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu",
    "QLinearMul", "QLinearSigmoid", "QLinearSoftmax", "ReduceMax", "ReduceMin", "Relu", "Resize", "ReverseSequence",
    "ScatterElements", "ScatterND", "Sign", "Slice", "SpaceToDepth", "Sub", "Tile", "TopK", "Trilu", "Upsample",
];
