//! Walks subgraphs in order, and lowers each node through the operator table.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use super::model::{Declared, Element, Model, Node, Subgraph};
use super::op::{Item, Op, Operand};
use super::{constant, operators, storage};
use crate::convert::graph::{Builder, Fact, LowerError, Lowered, Value, Variable, invalid, unsupported};
use crate::convert::lower::list::Lists;
use crate::convert::lower::lookup::Entries;
use crate::convert::lower::slice::pick;
use crate::tensor::{Data, DataType, Tensor, element_count};

/// Exporters join the names of all the nodes that they fused into one.
const MAX_LABEL_CHARS: usize = 120;

/// What each tensor of one call of a subgraph has become, by its number.
type Frame = HashMap<usize, Item>;

pub struct Session<'a> {
    pub model: &'a Model<'a>,
    constants: HashMap<usize, Item>,
    /// The tensors that fused recurrent operators keep their state in.
    variable_tensors: HashMap<usize, Variable>,
    pub resources: Resources,
    pub lists: &'a mut Lists,
    pub has_refused: bool,
}

/// What the model's handles stand for.
#[derive(Default)]
pub struct Resources {
    pub variables: HashMap<String, Variable>,
    /// What CALL_ONCE has left in each variable.
    pub first_values: HashMap<String, Value>,
    pub tables: HashMap<String, Entries>,
    pub called_once: HashSet<usize>,
    pub is_initializing: bool,
}

impl<'a> Session<'a> {
    pub fn new(model: &'a Model<'a>, lists: &'a mut Lists) -> Self {
        let (constants, variable_tensors, resources) = Default::default();
        Self { model, constants, variable_tensors, resources, lists, has_refused: false }
    }

    pub fn call(&mut self, b: &mut Builder, subgraph: usize, inputs: Vec<Item>) -> Lowered<Vec<Item>> {
        let graph = self.model.subgraph(subgraph)?;
        self.run(b, graph, inputs, &graph.outputs)
    }

    /// Lowers a whole subgraph, and gives the tensors that are `wanted`.
    pub fn run(
        &mut self,
        b: &mut Builder,
        graph: &'a Subgraph<'a>,
        inputs: Vec<Item>,
        wanted: &[usize],
    ) -> Lowered<Vec<Item>> {
        if inputs.len() != graph.inputs.len() {
            invalid!("a subgraph takes {} inputs and is given {}", graph.inputs.len(), inputs.len());
        }
        self.model.file.spend(inputs.len() + wanted.len())?;
        let mut frame: Frame = graph.inputs.iter().copied().zip(inputs).collect();
        for node in &graph.nodes {
            self.model.file.spend(node.inputs.len() + node.outputs.len())?;
            let results = node.outputs.iter().map(|&number| &graph.tensors[number]);
            let items = match self.node(b, graph, &frame, node) {
                Ok(items) => items,
                // Going on with placeholders finds the other refusals. Any other error may be only a result
                // of those.
                Err(error) if self.has_refused || matches!(error, LowerError::Blocked) => {
                    self.has_refused = true;
                    results.map(|declared| stand_in(b, declared)).collect()
                }
                Err(error) => return Err(error),
            };
            frame.extend(node.outputs.iter().copied().zip(items));
        }
        wanted.iter().map(|&number| Ok(self.operand(b, graph, &frame, number)?.item)).collect()
    }

    fn node(
        &mut self,
        b: &mut Builder,
        graph: &'a Subgraph,
        frame: &Frame,
        node: &'a Node,
    ) -> Lowered<Vec<Item>> {
        let (code, label) = (&self.model.codes[node.code], label(graph, node));
        let Some(lowering) = operators::find(code) else { return Err(b.refuse(&code.name, &label)) };
        b.attempt(&code.name, &label, |b| {
            let operands =
                node.inputs.iter().map(|input| input.map(|n| self.operand(b, graph, frame, n)).transpose());
            let operands = operands.collect::<Lowered<_>>()?;
            let results = node.outputs.iter().map(|&number| &graph.tensors[number]).collect();
            let mut op = Op { code, node, operands, results, has_read_options: Cell::new(false) };
            let items = lowering.apply(b, self, &mut op)?;
            if !op.has_read_options.get() {
                op.options(0, 0)?;
                op.attributes("")?;
            }
            if items.len() != op.results.len() {
                invalid!("it has {} outputs, not {}", op.results.len(), items.len());
            }
            for (item, declared) in items.iter().zip(&op.results) {
                self.check_declared(b, item, declared)?;
            }
            Ok(items)
        })
    }

    /// Checks a result against its declaration, and takes what that adds about its shape.
    fn check_declared(&mut self, b: &mut Builder, item: &Item, declared: &Declared) -> Lowered<()> {
        let &Item::Tensor(value) = item else { return Ok(()) };
        if b.datatype(value) != storage::held_type(declared)? {
            invalid!("it makes {}, but its output is {}", b.datatype(value), declared.datatype()?);
        }
        // Older files give a dynamic tensor an arbitrary fixed shape, of which only the rank can be trusted.
        if declared.shape.contains(&None) {
            b.refine(value, &declared.shape);
        } else if declared.has_rank || !declared.shape.is_empty() {
            b.refine(value, &vec![None; declared.shape.len()]);
        }
        if declared.is_variable {
            let variable = self.variable_tensor(b, declared)?;
            b.assign(variable, value)?;
        }
        Ok(())
    }

    fn operand(
        &mut self,
        b: &mut Builder,
        graph: &'a Subgraph,
        frame: &Frame,
        number: usize,
    ) -> Lowered<Operand<'a>> {
        let declared = &graph.tensors[number];
        if declared.is_variable {
            if graph.inputs.contains(&number) {
                unsupported!("a variable that is also an input");
            }
            let variable = self.variable_tensor(b, declared)?;
            return Ok(Operand { item: Item::Tensor(b.read(variable)), declared, variable: Some(variable) });
        }
        let item = match frame.get(&number).or(self.constants.get(&declared.id)) {
            Some(item) => item.clone(),
            None => self.constant(b, declared)?,
        };
        Ok(Operand { item, declared, variable: None })
    }

    fn constant(&mut self, b: &mut Builder, declared: &Declared) -> Lowered<Item> {
        if declared.data.is_empty() && !declared.shape.contains(&Some(0)) && declared.sparsity.is_none() {
            declared.datatype()?;
            invalid!("nothing makes the tensor {:?}", declared.name);
        }
        let value = storage::hold_constant(b, constant::decode(self.model.file, declared)?)?;
        let item = match declared.element {
            Element::Complex => Item::Complex([pick(b, value, -1, 0)?, pick(b, value, -1, 1)?]),
            _ => Item::Tensor(value),
        };
        self.constants.insert(declared.id, item.clone());
        Ok(item)
    }

    fn variable_tensor(&mut self, b: &mut Builder, declared: &Declared) -> Lowered<Variable> {
        if let Some(&variable) = self.variable_tensors.get(&declared.id) {
            return Ok(variable);
        }
        // LiteRT sizes a variable once, by the extent of 1 that the file has in place of a dynamic one.
        let shape = declared.shape.iter().map(|dim| dim.unwrap_or(1)).collect();
        let zero = match (declared.datatype()?, storage::pair(declared)) {
            (DataType::I8, pair) => pair.map_or(128, |pair| pair.zero_point as u8),
            _ => 0,
        };
        let first = self.filled(b, storage::held_type(declared)?, shape, zero)?;
        let variable = b.variable(&declared.name, first)?;
        self.variable_tensors.insert(declared.id, variable);
        Ok(variable)
    }

    /// A constant of zeros, or of `byte` if it is UINT8.
    pub fn filled(&self, b: &mut Builder, datatype: DataType, shape: Vec<usize>, byte: u8) -> Lowered {
        let count = element_count(&shape).unwrap_or(usize::MAX);
        self.model.file.spend(count.saturating_mul(datatype.width().unwrap_or(size_of::<Vec<u8>>())))?;
        let data =
            if datatype == DataType::U8 { vec![byte; count].into() } else { Data::zeros(datatype, count) };
        Ok(b.constant(Tensor::new(shape, data)?))
    }
}

/// Nodes have no names, so each is named after its first output.
pub fn label(graph: &Subgraph, node: &Node) -> String {
    let tensor = node.outputs.first().or(node.inputs.iter().flatten().next());
    tensor.map_or("", |&number| &graph.tensors[number].name).chars().take(MAX_LABEL_CHARS).collect()
}

fn stand_in(b: &mut Builder, declared: &Declared) -> Item {
    let Ok(datatype) = storage::held_type(declared) else { return Item::Blocked };
    Item::Tensor(b.placeholder(Fact::new(datatype, Some(declared.shape.clone()))))
}
