//! What lowerings and passes ask about a value.

use std::rc::Rc;

use super::{Builder, Dim, Fact, Lowered, Node, Value, elements, invalid, resolve_axis, unsupported};
use crate::tensor::{DataType, Tensor};

/// Longer integer tensors are data, not shapes, and are not followed element by element.
pub(super) const MAX_PARTIAL: usize = 64;

impl Builder {
    pub fn fact(&self, x: Value) -> &Fact {
        &self.facts[x.0]
    }

    pub fn datatype(&self, x: Value) -> DataType {
        self.fact(x).datatype
    }

    pub fn is_float(&self, x: Value) -> bool {
        elements::is_float(self.datatype(x))
    }

    pub fn shape(&self, x: Value) -> Option<&[Dim]> {
        self.fact(x).shape.as_deref()
    }

    /// The shape, if every extent is known.
    pub fn fixed_shape(&self, x: Value) -> Option<Vec<usize>> {
        self.shape(x)?.iter().copied().collect()
    }

    pub fn dims(&self, x: Value) -> Lowered<Vec<Dim>> {
        let Some(shape) = self.shape(x) else { unsupported!("an input of unknown rank") };
        Ok(shape.to_vec())
    }

    /// The extents of a value that must have `RANK` axes.
    pub fn dims_of_rank<const RANK: usize>(&self, x: Value) -> Lowered<[Dim; RANK]> {
        match self.shape(x).map(<[Dim; RANK]>::try_from) {
            None => Ok([None; RANK]),
            Some(Ok(dims)) => Ok(dims),
            Some(Err(_)) => invalid!("an input has rank {}, not {RANK}", self.rank(x)?),
        }
    }

    pub fn rank(&self, x: Value) -> Lowered<usize> {
        Ok(self.dims(x)?.len())
    }

    /// Resolves an axis of `x` that may count from the end.
    pub fn axis(&self, x: Value, axis: i64) -> Lowered<usize> {
        resolve_axis(axis, self.rank(x)?)
    }

    /// The extent of one axis, if it is known.
    pub fn dim(&self, x: Value, axis: i64) -> Dim {
        self.shape(x)?[self.axis(x, axis).ok()?]
    }

    pub fn tensor(&self, x: Value) -> Option<&Tensor> {
        self.fact(x).constant.as_deref()
    }

    /// Like [`Self::tensor`], but the result does not borrow the builder.
    pub fn shared_tensor(&self, x: Value) -> Option<Rc<Tensor>> {
        self.fact(x).constant.clone()
    }

    /// The elements of a short integer tensor of known size, each where it is known.
    pub fn partial_ints(&self, x: Value) -> Option<Vec<Option<i64>>> {
        let count = crate::tensor::element_count(&self.fixed_shape(x)?).filter(|&n| n <= MAX_PARTIAL)?;
        Some(match (self.tensor(x), &self.fact(x).partial) {
            (Some(tensor), _) => elements::ints(tensor.data())?.into_iter().map(Some).collect(),
            (None, Some(partial)) => partial.clone(),
            (None, None) => vec![None; count],
        })
    }

    /// The elements of an integer input that must be constant. `what` names it in a refusal.
    pub fn known_ints(&self, x: Value, what: &str) -> Lowered<Vec<i64>> {
        let Some(tensor) = self.tensor(x) else { unsupported!("{what} computed while the model runs") };
        let Some(ints) = elements::ints(tensor.data()) else { invalid!("{what} must be integers") };
        Ok(ints)
    }

    pub fn known_int(&self, x: Value, what: &str) -> Lowered<i64> {
        let [int] = self.known_ints(x, what)?[..] else { invalid!("{what} must be one number") };
        Ok(int)
    }

    /// The value of a constant with one element.
    pub fn number(&self, x: Value) -> Option<f64> {
        let data = self.tensor(x)?.data();
        elements::floats(Some(data).filter(|data| data.len() == 1)?)?.pop()
    }

    /// Follows `x` back through the first input of each operator that `passes`.
    pub fn source(&self, mut x: Value, passes: impl Fn(&str) -> bool) -> Value {
        while let Some(node) = self.producers[x.0].as_ref().filter(|node| passes(node.op)) {
            x = node.input(0);
        }
        x
    }

    /// Whether `x` is handed from one iteration of a loop, or one request, to the next.
    pub fn is_carried(&self, x: Value) -> bool {
        self.producers[x.0].is_none()
            && self.tensor(x).is_none()
            && self.inputs.iter().all(|port| port.value != x)
    }

    /// The node that makes `x`, if it is an `op`.
    pub fn made_by(&self, x: Value, op: &str) -> Option<Rc<Node>> {
        self.producers[x.0].clone().filter(|node| node.op == op)
    }
}
