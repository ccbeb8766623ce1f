//! Keeps integer sums exact on x86 processors without VNNI.
//!
//! There the library multiplies unsigned by signed bytes with an instruction that adds each pair of
//! products in 16 bits, and saturates. Its kernels for two unsigned or two signed operands are exact.
//! Adding 128 to a signed operand and to its zero point makes both unsigned and changes no result.
//!
//! The library has such a rewrite too. It misses operators, newer opsets and weights that are not
//! constants, and it fails on a constant that two nodes share and on two signed operands.

mod operators;
mod types;

use std::collections::{HashMap, HashSet};
use std::mem::take;

use self::operators::{DEQUANTIZE, Operand, Product, QUANTIZE, known, product};
use self::types::{Type, Types};
use crate::onnx::editable::{Graph, Model, Node};
use crate::onnx::pb::tensor_proto::DataType;
use crate::onnx::pb::{ModelProto, TensorProto};
use crate::onnx::{OnnxError, all_nodes, inline_functions};

const OFFSET: u8 = 128;
/// The first opset in which `Add` takes bytes.
const ADDS_BYTES: i64 = 14;
const DEQUANTIZED: Operand = Operand { value: 0, zero_point: 2 };

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error(
        "the sums of {operator} (at {node:?}) may overflow on this processor, which lacks VNNI, and the graph \
         does not say whether its operands are signed; declare their types, as onnx.shape_inference does"
    )]
    UnknownType { operator: String, node: String },
    #[error(transparent)]
    Onnx(#[from] OnnxError),
}

/// Whether the library may fuse `DequantizeLinear` and the node that reads it into an integer operator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fusion {
    Exact,
    /// The type of some dequantized value is unknown, so it may still be signed.
    MaySaturate,
}

pub(super) fn applies_to(model: &ModelProto) -> bool {
    all_nodes(model).into_iter().any(|node| {
        product(&node.domain, &node.op_type).is_some()
            || known(&node.domain, &node.op_type) == Some(DEQUANTIZE)
    })
}

/// Whether these weights are signed and too small to saturate, so that they keep the library's faster kernel.
#[cfg(target_arch = "x86_64")]
pub(super) fn are_small(weights: &TensorProto) -> bool {
    Type::of_constant(weights) == Type::SmallSigned
}

/// The model's external data must have been read into it.
pub(super) fn apply(model: &mut Model) -> Result<Fusion, Refusal> {
    // A function's types, and which of its inputs are constants, depend on each call.
    inline_functions(model)?;
    let mut rewrite =
        Rewrite { opset: model.opset(), scopes: Vec::new(), names: 0, count: 0, fusion: Fusion::Exact };
    rewrite.graph(&mut model.graph, &Types::default(), &[])?;
    tracing::debug!(count = rewrite.count, "made signed operands unsigned");
    Ok(rewrite.fusion)
}

struct Rewrite {
    opset: i64,
    /// The graph that is being rewritten, after those around it.
    scopes: Vec<Scope>,
    /// How many new values have been named.
    names: usize,
    /// How many operands have been made unsigned.
    count: usize,
    fusion: Fusion,
}

#[derive(Default)]
struct Scope {
    /// For each name that the graph defines, whether it is a signed constant.
    defined: HashMap<String, bool>,
    /// For a signed value, the name of its unsigned form.
    unsigned: HashMap<String, String>,
    nodes: Vec<Node>,
    new_constants: Vec<TensorProto>,
}

impl Rewrite {
    /// Returns the types of the graph's outputs.
    fn graph(
        &mut self,
        graph: &mut Graph,
        outer: &Types,
        given: &[Option<Type>],
    ) -> Result<Vec<Option<Type>>, Refusal> {
        graph.constants_to_initializers();
        let mut types = outer.enter(graph, given);
        let only_dequantized = only_dequantized(graph);
        self.scopes.push(Scope::of(graph));
        for mut node in take(&mut graph.node) {
            let (passed, mut returned) = (types.passed_to_body(&node), Vec::new());
            for subgraph in node.subgraphs() {
                returned = self.graph(subgraph, &types, &passed)?;
            }
            types.infer(&node, &returned);
            if let Some(product) = product(&node.domain, &node.op_type) {
                self.product(&mut node, &product, &types)?;
            }
            match (known(&node.domain, &node.op_type), &node.output[..]) {
                (Some(DEQUANTIZE), _) => self.dequantize(&mut node, &types),
                (Some(QUANTIZE), [output])
                    if types.of(output) == Some(Type::Signed)
                        && only_dequantized.contains(output)
                        && !self.scope().unsigned.contains_key(output) =>
                {
                    self.quantize(&mut node);
                }
                _ => {}
            }
            self.scope().nodes.push(node);
        }
        self.scopes.pop().expect("it was pushed above").write_to(graph);
        Ok(graph.output.iter().map(|output| types.of(&output.name)).collect())
    }

    fn product(&mut self, node: &mut Node, product: &Product, types: &Types) -> Result<(), Refusal> {
        let left = product.left.map_or(Some(Type::Unsigned), |left| types.of_operand(node, left));
        let right: Vec<_> = product.right.iter().map(|&right| types.of_operand(node, right)).collect();
        let may_be = |found: Option<Type>, wanted| found.is_none_or(|found| found == wanted);
        if !may_be(left, Type::Unsigned) || !right.iter().any(|&right| may_be(right, Type::Signed)) {
            return Ok(());
        }
        if left.is_none() || right.contains(&None) {
            let name = std::iter::once(&node.name).chain(&node.output).find(|name| !name.is_empty());
            let (operator, node) = (node.op_type.clone(), name.cloned().unwrap_or_default());
            return Err(Refusal::UnknownType { operator, node });
        }
        for &operand in &product.right {
            self.make_unsigned(node, operand.value);
            if !self.make_unsigned(node, operand.zero_point) {
                let offset = self.constant(DataType::Uint8);
                set_input(node, operand.zero_point, offset);
            }
            self.count += 1;
        }
        Ok(())
    }

    /// The library looks far for nodes to fuse with this one, so each is rewritten, whatever reads it.
    fn dequantize(&mut self, node: &mut Node, types: &Types) {
        match types.of_operand(node, DEQUANTIZED) {
            Some(Type::Signed) => {
                self.make_unsigned(node, DEQUANTIZED.value);
                self.make_zero_point_unsigned(node);
                self.count += 1;
            }
            None => self.fusion = Fusion::MaySaturate,
            Some(_) => {}
        }
    }

    /// Quantizes straight to unsigned bytes, since a conversion between the two nodes would stop fusion.
    fn quantize(&mut self, node: &mut Node) {
        self.make_zero_point_unsigned(node);
        node.attribute.retain(|attribute| attribute.name != "output_dtype");
        let unsigned = self.new_name();
        let signed = std::mem::replace(&mut node.output[0], unsigned.clone());
        self.scope().unsigned.insert(signed, unsigned);
    }

    /// For `QuantizeLinear` and `DequantizeLinear`, whose zero point must have the shape of their scale.
    fn make_zero_point_unsigned(&mut self, node: &mut Node) {
        if !self.make_unsigned(node, DEQUANTIZED.zero_point) {
            let shape = self.add(Node::new("Shape", &[node.operand(1).unwrap_or_default()], ""));
            let offset = self.constant(DataType::Uint8);
            let offsets = self.add(Node::new("Expand", &[&offset, &shape], ""));
            set_input(node, DEQUANTIZED.zero_point, offsets);
        }
    }

    /// Replaces a signed input with its unsigned form. False if the node leaves that input out.
    fn make_unsigned(&mut self, node: &mut Node, position: usize) -> bool {
        let Some(signed) = node.operand(position) else { return false };
        node.input[position] = self.unsigned_form(signed);
        true
    }

    fn unsigned_form(&mut self, signed: &str) -> String {
        let home = self.scopes.iter().rposition(|scope| scope.defined.contains_key(signed)).unwrap_or(0);
        if let Some(known) = self.scopes[home..].iter().find_map(|scope| scope.unsigned.get(signed)) {
            return known.clone();
        }
        let (unsigned, scope) = if self.scopes[home].defined.get(signed) == Some(&true) {
            (self.new_name(), &mut self.scopes[home])
        } else {
            (self.convert_when_run(signed), self.scope())
        };
        scope.unsigned.insert(signed.to_owned(), unsigned.clone());
        unsigned
    }

    fn convert_when_run(&mut self, signed: &str) -> String {
        let cast = |input: &str, to: DataType| Node::new("Cast", &[input], "").with_int("to", to as i64);
        // A cast to unsigned bytes and a sum of them both wrap around.
        let sum_type = if self.opset >= ADDS_BYTES { DataType::Uint8 } else { DataType::Int32 };
        let (value, offset) = (self.add(cast(signed, sum_type)), self.constant(sum_type));
        let sum = self.add(Node::new("Add", &[&value, &offset], ""));
        if sum_type == DataType::Uint8 { sum } else { self.add(cast(&sum, DataType::Uint8)) }
    }

    /// Adds a node before the one that is being rewritten, and returns the name that it gives its output.
    fn add(&mut self, node: Node) -> String {
        let name = self.new_name();
        self.scope().nodes.push(Node { output: vec![name.clone()], ..node });
        name
    }

    /// Adds the offset as a scalar, and returns its name.
    fn constant(&mut self, datatype: DataType) -> String {
        let name = self.new_name();
        self.scope().new_constants.push(TensorProto {
            name: name.clone(),
            data_type: datatype as i32,
            int32_data: vec![OFFSET.into()],
            ..Default::default()
        });
        name
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("modelet/unsigned/{}", self.names)
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("nodes are rewritten only inside a graph")
    }
}

impl Scope {
    fn of(graph: &Graph) -> Self {
        let inputs = graph.input.iter().map(|input| &input.name);
        let variables = inputs.chain(graph.node.iter().flat_map(|node| &node.output));
        // An initializer is a constant even if it is listed as an input, since callers cannot give those.
        let constants = graph.initializer.iter();
        let defined = (variables.map(|name| (name.clone(), false)))
            .chain(constants.map(|tensor| (tensor.name.clone(), tensor.data_type == DataType::Int8 as i32)));
        Self { defined: defined.collect(), ..Self::default() }
    }

    /// A constant that is no longer read as signed is converted in place, so that memory does not double.
    fn write_to(mut self, graph: &mut Graph) {
        graph.node = self.nodes;
        let reads = graph.reads();
        for tensor in &mut graph.initializer {
            let Some(name) = self.unsigned.remove(&tensor.name) else { continue };
            if reads.contains_key(&tensor.name) {
                self.new_constants.push(tensor.clone());
            } else {
                graph.input.retain(|input| input.name != tensor.name);
            }
            tensor.name = name;
            tensor.data_type = DataType::Uint8 as i32;
            tensor.raw_data.iter_mut().for_each(|byte| *byte = byte.wrapping_add(OFFSET));
            tensor
                .int32_data
                .iter_mut()
                .for_each(|number| *number = (*number as u8).wrapping_add(OFFSET).into());
        }
        graph.initializer.append(&mut self.new_constants);
    }
}

/// The values that nothing reads but this graph's own `DequantizeLinear` nodes.
fn only_dequantized(graph: &Graph) -> HashSet<String> {
    let mut other_reads = graph.reads();
    for node in graph.node.iter().filter(|node| known(&node.domain, &node.op_type) == Some(DEQUANTIZE)) {
        if let Some(count) = node.operand(DEQUANTIZED.value).and_then(|name| other_reads.get_mut(name)) {
            *count -= 1;
        }
    }
    other_reads.into_iter().filter_map(|(name, count)| (count == 0).then_some(name)).collect()
}

fn set_input(node: &mut Node, position: usize, name: String) {
    node.input.resize(node.input.len().max(position + 1), String::new());
    node.input[position] = name;
}
