//! A node of the model, as its lowering sees it.

use std::cell::Cell;

use super::flatbuffer::Table;
use super::flexbuffer::Attributes;
use super::model::{Code, Declared, Node};
use super::scales::limits;
use super::storage;
use crate::convert::graph::{Builder, LowerError, Lowered, Value, Variable, invalid, unsupported};
use crate::convert::lower::elementwise::{Unary, clip, unary};
use crate::convert::lower::list::List;
use crate::tensor::DataType;

/// What a tensor of the model has become.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Tensor(Value),
    /// The real and the imaginary part.
    Complex([Value; 2]),
    List(List),
    /// A variable or a table, by name.
    Resource(String),
    /// The result of a node that was refused.
    Blocked,
}

impl Item {
    pub fn value(&self) -> Lowered {
        match self {
            Self::Tensor(value) => Ok(*value),
            Self::Complex(_) => unsupported!("complex numbers"),
            Self::List(_) => unsupported!("a list in place of a tensor"),
            Self::Resource(_) => unsupported!("a handle in place of a tensor"),
            Self::Blocked => Err(LowerError::Blocked),
        }
    }
}

#[derive(Clone)]
pub struct Operand<'a> {
    pub item: Item,
    pub declared: &'a Declared<'a>,
    pub variable: Option<Variable>,
}

pub struct Op<'a> {
    pub code: &'a Code,
    pub node: &'a Node<'a>,
    pub operands: Vec<Option<Operand<'a>>>,
    pub results: Vec<&'a Declared<'a>>,
    /// Whether the lowering has taken the options into account.
    pub has_read_options: Cell<bool>,
}

impl<'a> Op<'a> {
    pub fn has(&self, position: usize) -> bool {
        self.operands.get(position).is_some_and(Option::is_some)
    }

    pub fn operand(&self, position: usize) -> Lowered<&Operand<'a>> {
        let Some(Some(operand)) = self.operands.get(position) else {
            invalid!("input {position} is missing")
        };
        Ok(operand)
    }

    pub fn declared(&self, position: usize) -> Lowered<&'a Declared<'a>> {
        Ok(self.operand(position)?.declared)
    }

    /// The first output.
    pub fn result(&self) -> Lowered<&'a Declared<'a>> {
        let Some(result) = self.results.first() else { invalid!("it has no output") };
        Ok(result)
    }

    pub fn input(&self, position: usize) -> Lowered {
        self.operand(position)?.item.value()
    }

    pub fn all_inputs(&self) -> Lowered<Vec<Value>> {
        (0..self.operands.len()).map(|position| self.input(position)).collect()
    }

    /// The inputs of an operator that takes exactly `N`.
    pub fn inputs<const N: usize>(&self) -> Lowered<[Value; N]> {
        let Ok(inputs) = self.all_inputs()?.try_into() else {
            invalid!("it has {} inputs, not {N}", self.operands.len())
        };
        Ok(inputs)
    }

    /// The numbers that a held input stands for.
    pub fn real(&self, b: &mut Builder, position: usize) -> Lowered {
        storage::real(b, self.input(position)?, self.declared(position)?)
    }

    /// Like [`Self::real`], for the weights and biases that go with the first input.
    pub fn weights(&self, b: &mut Builder, position: usize) -> Lowered {
        let (x, declared) = (self.input(position)?, self.declared(position)?);
        let Some(scales) = &declared.scales else { return self.real(b, position) };
        match (self.result()?.datatype()?, declared.datatype()?, scales.only()) {
            // The first hybrid models declared their signed weights as UINT8.
            (DataType::F32, DataType::U8, Some(pair)) => b.cached(x, "signed", &[declared.id as i64], |b| {
                storage::map_constant(b, x, |_, stored| f32::from(stored as i8) * pair.scale)
            }),
            _ => storage::dequantize(b, x, declared, scales),
        }
    }

    pub fn optional_weights(&self, b: &mut Builder, position: usize) -> Lowered<Option<Value>> {
        self.has(position).then(|| self.weights(b, position)).transpose()
    }

    /// Turns numbers into the first output as it is held.
    pub fn store(&self, b: &mut Builder, y: Value) -> Lowered {
        storage::store(b, y, self.result()?)
    }

    /// The options, which must be a table of type `kind` with no more than `known` fields.
    pub fn options(&self, kind: u16, known: usize) -> Lowered<Table<'a>> {
        let Node { options_type, options, .. } = self.node;
        self.has_read_options.set(true);
        match options.first_from(if *options_type == kind { known } else { 0 }) {
            Some(field) => {
                unsupported!("an option that is not known (field {field} of table {options_type})")
            }
            None => Ok(*options),
        }
    }

    /// The options of a custom operator, whose names must be among the words of `known`.
    pub fn attributes(&self, known: &str) -> Lowered<Attributes<'a>> {
        self.has_read_options.set(true);
        self.node.options.file.spend(self.node.custom_options.len())?;
        Attributes::read(self.node.custom_options, known)
    }

    /// Applies a fused activation to `y`, which is the first output as numbers or as UINT8.
    pub fn activate(&self, b: &mut Builder, y: Value, activation: u8) -> Lowered {
        let (low, high) = match activation {
            0 => return Ok(y),
            1 => (0.0, f64::INFINITY),
            2 => (-1.0, 1.0),
            3 => (0.0, 6.0),
            other => unsupported!("the fused activation {other}"),
        };
        if let Some(pair) = storage::pair(self.result()?) {
            let (least, greatest) = limits(storage::held_type(self.result()?)?);
            let [first, last] =
                [low, high].map(|x| f64::from((x as f32 / pair.scale).round()) + pair.zero_point as f64);
            // Exporters usually choose a range that does the clamping by itself.
            if first <= least as f64 && last >= greatest as f64 {
                return Ok(y);
            }
            if b.datatype(y) == DataType::U8 {
                return clip(b, y, first, last);
            }
        } else if b.datatype(y) == DataType::U8 {
            unsupported!("an activation on integers that have no scale");
        }
        if activation == 1 { unary(b, Unary::Relu, y) } else { clip(b, y, low, high) }
    }
}
