//! The operator table, with a module for each family.
//!
//! The numbers in calls of `Op::options` are the format's own: the type of the options table, and how
//! many of its fields are understood. Fields are then read by their numbers.

mod arithmetic;
mod arrays;
mod control;
mod dense;
mod detection;
mod indexing;
mod integer_lstm;
mod lists;
mod lstm;
mod mediapipe;
mod recurrent;
mod spectral;
mod stablehlo;
mod tables;
mod windows;

pub use detection::{POST_PROCESS, POST_PROCESS_ATTRIBUTES};

use super::model::{Code, Element};
use super::op::{Item, Op};
use super::session::Session;
use super::storage;
use crate::convert::graph::{Builder, Lowered, Value};

#[derive(Clone, Copy)]
pub enum Lowering {
    /// Takes and gives the numbers that tensors stand for, so it serves every type and quantization.
    Real(fn(&mut Builder, &Op) -> Lowered),
    /// Like `Real`, with several outputs.
    RealMany(fn(&mut Builder, &Op) -> Lowered<Vec<Value>>),
    /// Takes and gives tensors as they are held.
    Held(fn(&mut Builder, &Op) -> Lowered),
    /// Like `Held`, with several outputs.
    HeldMany(fn(&mut Builder, &Op) -> Lowered<Vec<Value>>),
    /// Only moves held elements about, so it also serves each part of complex numbers.
    Moves(fn(&mut Builder, &Op) -> Lowered),
    /// Works on subgraphs, handles or complex numbers.
    Items(fn(&mut Builder, &mut Session, &Op) -> Lowered<Vec<Item>>),
}

type Family = &'static [(&'static str, Lowering)];

const BUILTIN: &[Family] = &[
    arithmetic::OPERATORS,
    arrays::OPERATORS,
    control::OPERATORS,
    dense::OPERATORS,
    detection::OPERATORS,
    indexing::OPERATORS,
    lstm::OPERATORS,
    recurrent::OPERATORS,
    spectral::OPERATORS,
    stablehlo::OPERATORS,
    tables::OPERATORS,
    windows::OPERATORS,
];
const CUSTOM: &[Family] = &[detection::CUSTOM, lists::CUSTOM, mediapipe::CUSTOM, spectral::CUSTOM];

pub fn find(code: &Code) -> Option<Lowering> {
    let families = if code.is_custom { CUSTOM } else { BUILTIN };
    families.iter().copied().flatten().find(|(name, _)| *name == code.name).map(|&(_, lowering)| lowering)
}

/// Every supported operator.
pub fn names() -> impl Iterator<Item = &'static str> {
    BUILTIN.iter().chain(CUSTOM).copied().flatten().map(|&(name, _)| name)
}

impl Lowering {
    pub fn apply(self, b: &mut Builder, session: &mut Session, op: &mut Op) -> Lowered<Vec<Item>> {
        let is_real = matches!(self, Self::Real(_) | Self::RealMany(_));
        for operand in op.operands.iter_mut().flatten().filter(|_| is_real) {
            operand.item = Item::Tensor(storage::real(b, operand.item.value()?, operand.declared)?);
        }
        let mut values = match self {
            Self::Items(lower) => return lower(b, session, op),
            Self::Moves(lower) if op.result()?.element == Element::Complex => return each_part(b, op, lower),
            Self::Real(lower) | Self::Held(lower) | Self::Moves(lower) => vec![lower(b, op)?],
            Self::RealMany(lower) | Self::HeldMany(lower) => lower(b, op)?,
        };
        for (value, declared) in values.iter_mut().zip(&op.results).filter(|_| is_real) {
            *value = storage::store(b, *value, declared)?;
        }
        Ok(values.into_iter().map(Item::Tensor).collect())
    }
}

fn each_part(b: &mut Builder, op: &mut Op, lower: fn(&mut Builder, &Op) -> Lowered) -> Lowered<Vec<Item>> {
    let whole = op.operands.clone();
    let [real, imaginary] = [0, 1].map(|part| {
        op.operands = whole.clone();
        for operand in op.operands.iter_mut().flatten() {
            if let Item::Complex(parts) = operand.item {
                operand.item = Item::Tensor(parts[part]);
            }
        }
        lower(b, op)
    });
    Ok(vec![Item::Complex([real?, imaginary?])])
}
