//! Plain recurrent layers and SVDF, and the walk through time that they share with LSTMs.
//!
//! These calculate on floats whatever their tensors' types. A quantized state is rounded at each step.

use super::Family;
use super::Lowering::{Held, HeldMany};
use crate::convert::graph::{Builder, Lowered, Value, invalid, unsupported};
use crate::convert::lower::elementwise::{Unary, clip, unary};
use crate::convert::lower::matmul::matmul;
use crate::convert::lower::reduce::{Reduction, reduce_axes};
use crate::convert::lower::shape::{concat, expand_axes, extent, permute, reshape, reshape_to};
use crate::convert::lower::slice::{along, flip};
use crate::convert::tflite::op::Op;
use crate::convert::tflite::storage;

pub const OPERATORS: Family = &[
    ("BIDIRECTIONAL_SEQUENCE_RNN", HeldMany(bidirectional)),
    ("RNN", Held(|b, op| forward(b, op, Time::OneStep, op.options(7, 2)?.number(0)?))),
    ("SVDF", Held(svdf)),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", Held(sequence)),
];

/// Where the time axis of an input and its output is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Time {
    OneStep,
    First,
    Second,
}

impl Time {
    pub fn major(is_major: bool) -> Self {
        if is_major { Self::First } else { Self::Second }
    }
}

/// One direction of a recurrent layer.
pub struct Direction<'a> {
    pub time: Time,
    pub is_backward: bool,
    /// The inputs that are its variables. The first is also its output.
    pub states: &'a [usize],
}

impl Direction<'_> {
    /// The first input as [time, batch, features], with the batch of the variables.
    pub fn input(&self, b: &mut Builder, op: &Op) -> Lowered {
        let x = op.real(b, 0)?;
        let x = match self.time {
            Time::OneStep => expand_axes(b, x, &[0])?,
            Time::First => x,
            Time::Second => permute(b, x, &[1, 0, 2])?,
        };
        let ([_, batch, _], [held, _]) = (b.dims_of_rank(x)?, b.dims_of_rank(op.input(self.states[0])?)?);
        if batch.is_some() && batch != held {
            invalid!("its input and its state differ in their batch");
        }
        // Another batch must fail here, since the state would quietly be broadcast to it.
        let shape = [extent(b, x, 0)?, extent(b, op.input(self.states[0])?, 0)?, extent(b, x, 2)?];
        let shape = concat(b, &shape, 0)?;
        let x = reshape(b, x, shape)?;
        if self.is_backward { flip(b, x, 0) } else { Ok(x) }
    }

    /// Runs `step(states, item)` along `items`, and leaves the last states in the variables.
    pub fn run(
        &self,
        b: &mut Builder,
        op: &Op,
        items: Value,
        step: impl FnOnce(&mut Builder, &[Value], Value) -> Lowered<Vec<Value>>,
    ) -> Lowered {
        let first = self.states.iter().map(|&state| op.real(b, state)).collect::<Lowered<Vec<_>>>()?;
        let results = b.scan(&first, items, step)?;
        for (&state, &last) in self.states.iter().zip(&results) {
            remember(b, op, state, last)?;
        }
        let y = results[self.states.len()];
        let y = if self.is_backward { flip(b, y, 0)? } else { y };
        match self.time {
            Time::OneStep => Ok(results[0]),
            Time::First => Ok(y),
            Time::Second => permute(b, y, &[1, 0, 2]),
        }
    }
}

fn remember(b: &mut Builder, op: &Op, position: usize, numbers: Value) -> Lowered<()> {
    let Some(variable) = op.operand(position)?.variable else { invalid!("its state is not a variable") };
    let held = storage::store(b, numbers, op.declared(position)?)?;
    b.assign(variable, held)
}

/// The outputs of a layer's two directions, apart or side by side.
pub fn both_ways(b: &mut Builder, op: &Op, outputs: [Value; 2], is_merged: bool) -> Lowered<Vec<Value>> {
    let outputs = if is_merged { vec![concat(b, &outputs, 2)?] } else { outputs.to_vec() };
    outputs.into_iter().map(|y| op.store(b, y)).collect()
}

pub fn activation(b: &mut Builder, x: Value, code: u8) -> Lowered {
    match code {
        0 => Ok(x),
        1 => unary(b, Unary::Relu, x),
        2 => clip(b, x, -1.0, 1.0),
        3 => unary(b, Unary::Relu6, x),
        4 => b.op("Tanh", &[x]),
        other => unsupported!("the activation {other}"),
    }
}

/// One direction, whose weights, recurrent weights, bias and state are the inputs from `first` on.
fn layer(b: &mut Builder, op: &Op, first: usize, time: Time, code: u8) -> Lowered {
    let walk = Direction { time, is_backward: first > 1, states: &[first + 3] };
    let [weights, recurrent, bias] = [0, 1, 2].map(|offset| op.weights(b, first + offset));
    let (x, recurrent) = (walk.input(b, op)?, recurrent?);
    let driven = matmul(b, x, weights?, false, true)?;
    let driven = b.op("Add", &[driven, bias?])?;
    walk.run(b, op, driven, |b, states, driven| {
        let fed_back = matmul(b, states[0], recurrent, false, true)?;
        let sum = b.op("Add", &[driven, fed_back])?;
        Ok(vec![activation(b, sum, code)?])
    })
}

fn forward(b: &mut Builder, op: &Op, time: Time, code: u8) -> Lowered {
    let y = layer(b, op, 1, time, code)?;
    op.store(b, y)
}

fn sequence(b: &mut Builder, op: &Op) -> Lowered {
    let options = op.options(31, 3)?;
    forward(b, op, Time::major(options.flag(0)?), options.number(1)?)
}

fn bidirectional(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let options = op.options(70, 4)?;
    if (9..12).any(|position| op.has(position)) {
        unsupported!("an auxiliary input");
    }
    let (time, code) = (Time::major(options.flag(0)?), options.number(1)?);
    let outputs = [layer(b, op, 1, time, code)?, layer(b, op, 5, time, code)?];
    both_ways(b, op, outputs, options.flag(2)?)
}

/// Each filter remembers its last few responses and weighs them, and `rank` filters add up to a unit.
fn svdf(b: &mut Builder, op: &Op) -> Lowered {
    let options = op.options(6, 3)?;
    let (x, features, times, state) = (op.real(b, 0)?, op.weights(b, 1)?, op.weights(b, 2)?, op.real(b, 4)?);
    let ([Some(filters), Some(memory)], [Some(batch), _]) = (b.dims_of_rank(times)?, b.dims_of_rank(state)?)
    else {
        unsupported!("weights of no fixed shape")
    };
    let (batch, filters, memory, rank) = (batch as i64, filters as i64, memory as i64, options.int(0)?);
    if rank < 1 || filters % rank != 0 {
        invalid!("its rank does not divide its filters");
    }
    let response = matmul(b, x, features, false, true)?;
    let response = storage::rounded(b, response, op.declared(4)?)?;
    let (past, response) =
        (reshape_to(b, state, &[batch, filters, memory])?, reshape_to(b, response, &[batch, filters, 1])?);
    let kept = along(b, past, 2, 1, memory)?;
    let recent = concat(b, &[kept, response], 2)?;
    let state = reshape_to(b, recent, &[batch, filters * memory])?;
    remember(b, op, 4, state)?;

    let weighed = b.op("Mul", &[recent, times])?;
    let by_unit = reshape_to(b, weighed, &[batch, filters / rank, rank * memory])?;
    let sums = reduce_axes(b, Reduction::Sum, by_unit, &[2], false)?;
    let sums = op.optional_weights(b, 3)?.map_or(Ok(sums), |bias| b.op("Add", &[sums, bias]))?;
    // LiteRT's integer kernel leaves the activation to the output's range.
    let code = if storage::pair(op.result()?).is_some() { 0 } else { options.number(1)? };
    let y = activation(b, sums, code)?;
    op.store(b, y)
}
