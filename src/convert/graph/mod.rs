//! The one graph that both readers build.
//!
//! Its nodes are ONNX operators. A value belongs to the whole model, so a nested graph can use any
//! value that was made before it. The [`Builder`] knows each value's type, and as much of its shape
//! and content as can be known before the model runs.

mod builder;
mod checks;
mod control;
pub mod elements;
mod fold;
mod infer;
mod infer_shape;
mod query;

use std::rc::Rc;

pub use builder::{Builder, Port};
pub use control::{LoopPart, StatePort, Variable};
pub use infer::{BROADCASTING, ELEMENTWISE, REDUCING};

use super::ConvertError;
use crate::tensor::{DataType, Tensor};

/// Why a node could not be lowered.
#[derive(Debug)]
pub enum LowerError {
    /// Valid, but the converter does not support it. The text completes "OPERATOR with ...".
    Unsupported(String),
    /// The model contradicts itself.
    Invalid(String),
    /// A refusal has been recorded, for this node or for one that it depends on.
    Blocked,
    Fatal(ConvertError),
}

impl From<ConvertError> for LowerError {
    fn from(error: ConvertError) -> Self {
        Self::Fatal(error)
    }
}

impl From<crate::tensor::TensorError> for LowerError {
    fn from(error: crate::tensor::TensorError) -> Self {
        Self::Invalid(error.to_string())
    }
}

pub type Lowered<T = Value> = Result<T, LowerError>;

macro_rules! unsupported {
    ($($text:tt)*) => { return Err($crate::convert::graph::LowerError::Unsupported(format!($($text)*))) };
}
macro_rules! invalid {
    ($($text:tt)*) => { return Err($crate::convert::graph::LowerError::Invalid(format!($($text)*))) };
}
pub(crate) use {invalid, unsupported};

/// A tensor in the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(usize);

impl Value {
    /// Stands for an optional input that is left out.
    pub const ABSENT: Self = Self(0);
}

/// An extent, or `None` where it is known only when the model runs.
pub type Dim = Option<usize>;

/// Both formats store extents in 32 bits. With the same limit here, 64-bit arithmetic on them has room to
/// spare.
pub const MAX_EXTENT: usize = i32::MAX as usize;
pub const MAX_RANK: usize = 32;

/// What is known of a value before the model runs.
#[derive(Clone, Debug)]
pub struct Fact {
    pub datatype: DataType,
    /// `None` where even the rank is unknown.
    pub shape: Option<Vec<Dim>>,
    constant: Option<Rc<Tensor>>,
    /// The elements of a short integer tensor that is only partly known, such as a shape.
    partial: Option<Vec<Option<i64>>>,
}

impl Fact {
    pub fn new(datatype: DataType, shape: Option<Vec<Dim>>) -> Self {
        Self { datatype, shape, constant: None, partial: None }
    }

    /// What is still known of a value that may be either this one or `other`.
    fn either(&self, other: &Self) -> Lowered<Self> {
        if self.datatype != other.datatype {
            invalid!("a value is {} on one path and {} on another", self.datatype, other.datatype);
        }
        let shapes = self.shape.as_ref().zip(other.shape.as_ref()).filter(|(a, b)| a.len() == b.len());
        let shape = shapes.map(|(a, b)| a.iter().zip(b).map(|(a, b)| a.filter(|_| a == b)).collect());
        Ok(Self::new(self.datatype, shape))
    }
}

#[derive(Clone, Debug)]
pub enum Attr {
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Text(String),
    Texts(Vec<Vec<u8>>),
    Graph(Graph),
}

macro_rules! attr_from {
    ($($source:ty => |$value:ident| $attr:expr,)*) => {
        $(impl From<$source> for Attr {
            fn from($value: $source) -> Self {
                $attr
            }
        })*
    };
}

attr_from! {
    i32 => |value| Self::Int(value.into()),
    i64 => |value| Self::Int(value),
    usize => |value| Self::Int(value as i64),
    bool => |value| Self::Int(value.into()),
    f32 => |value| Self::Float(value),
    &str => |value| Self::Text(value.to_owned()),
    Vec<i64> => |value| Self::Ints(value),
    &[usize] => |value| Self::Ints(signed(value)),
    Vec<Vec<u8>> => |value| Self::Texts(value),
    Graph => |value| Self::Graph(value),
}

pub type Attrs = Vec<(&'static str, Attr)>;

#[derive(Clone, Debug)]
pub struct Node {
    pub op: &'static str,
    /// The name of the source model's node that this came from.
    pub origin: Rc<str>,
    pub inputs: Vec<Value>,
    pub attrs: Attrs,
    pub outputs: Vec<Value>,
}

impl Node {
    pub fn input(&self, position: usize) -> Value {
        self.inputs.get(position).copied().unwrap_or(Value::ABSENT)
    }

    pub fn attr(&self, name: &str) -> Option<&Attr> {
        self.attrs.iter().find(|(key, _)| *key == name).map(|(_, attr)| attr)
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        if let Attr::Int(value) = self.attr(name)? { Some(*value) } else { None }
    }

    pub fn ints(&self, name: &str) -> Option<&[i64]> {
        if let Attr::Ints(values) = self.attr(name)? { Some(values) } else { None }
    }

    pub fn graphs(&self) -> impl Iterator<Item = &Graph> {
        self.attrs
            .iter()
            .filter_map(|(_, attr)| if let Attr::Graph(graph) = attr { Some(graph) } else { None })
    }
}

/// Nodes in an order in which they can run.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub inputs: Vec<Value>,
    pub nodes: Vec<Rc<Node>>,
    pub outputs: Vec<Value>,
}

pub fn signed(extents: &[usize]) -> Vec<i64> {
    extents.iter().map(|&extent| extent as i64).collect()
}

/// Resolves an axis that may count from the end.
pub fn resolve_axis(axis: i64, rank: usize) -> Lowered<usize> {
    match usize::try_from(if axis < 0 { axis + rank as i64 } else { axis }) {
        Ok(resolved) if resolved < rank => Ok(resolved),
        _ => invalid!("axis {axis} does not exist in a tensor of rank {rank}"),
    }
}

/// Checks a number from a model before it is used as an extent.
pub fn extent(number: i64) -> Lowered<usize> {
    match usize::try_from(number) {
        Ok(extent) if extent <= MAX_EXTENT => Ok(extent),
        _ => invalid!("{number} is not a possible extent"),
    }
}
