//! Fused LSTMs, with coupled gates, peepholes, layer normalisation, projection and clipping.
//!
//! ONNX's LSTM has few of these, and every Keras export clips its cell, so each step is lowered to plain
//! operators.

use super::Family;
use super::Lowering::{Held, HeldMany};
use super::integer_lstm;
use super::recurrent::{Direction, Time, activation, both_ways};
use crate::convert::graph::{Builder, Lowered, Value, invalid, unsupported};
use crate::convert::lower::elementwise::{add_n, clip};
use crate::convert::lower::matmul::matmul;
use crate::convert::lower::reduce::{Reduction, reduce_axes};
use crate::convert::lower::shape::concat;
use crate::convert::lower::slice::split;
use crate::convert::tflite::flatbuffer::Table;
use crate::convert::tflite::op::Op;
use crate::convert::tflite::storage;

pub const OPERATORS: Family = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", HeldMany(bidirectional)),
    ("LSTM", Held(single_step)),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", Held(sequence)),
];

/// Where each kind of input begins among a direction's. Gates are in the order input, forget, cell, output.
const WEIGHTS: usize = 0;
const RECURRENT: usize = 4;
const PEEPHOLES: usize = 8;
const BIASES: usize = 11;
const PROJECTION: usize = 15;
const NORMS: usize = 19;
const CELL_GATE: usize = 2;
/// The integer kernel sums each gate in 16 bits, of which 12 are the fraction.
const INTEGER_GATE_LIMIT: f64 = 8.0;

fn single_step(b: &mut Builder, op: &Op) -> Lowered {
    let options = op.options(14, 5)?;
    if options.flag(3)? {
        unsupported!("the basic kernel");
    }
    forward(b, op, options, Time::OneStep)
}

fn sequence(b: &mut Builder, op: &Op) -> Lowered {
    let options = op.options(71, 6)?;
    if options.flag(5)? {
        unsupported!("diagonal recurrent weights");
    }
    forward(b, op, options, Time::major(options.flag(3)?))
}

fn forward(b: &mut Builder, op: &Op, options: Table, time: Time) -> Lowered {
    if storage::pair(op.declared(0)?).is_some() && options.number::<u8>(0)? != 4 {
        unsupported!("integers and an activation other than tanh");
    }
    let walk = Direction { time, is_backward: false, states: &[18, 19] };
    let y = match integer_lstm::applies(b, op) {
        true => integer_lstm::layer(b, op, &walk, options.number::<f32>(1)?.into())?,
        false => layer(b, op, options, &walk, 1, op.has(1 + NORMS + 1))?,
    };
    op.store(b, y)
}

fn bidirectional(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let options = op.options(69, 6)?;
    if (39..48).any(|position| op.has(position)) {
        unsupported!("an auxiliary input");
    }
    let time = Time::major(options.number_or::<u8>(4, 1)? != 0);
    let there = layer(b, op, options, &Direction { time, is_backward: false, states: &[35, 36] }, 1, false)?;
    let back = layer(b, op, options, &Direction { time, is_backward: true, states: &[37, 38] }, 18, false)?;
    both_ways(b, op, [there, back], options.flag(3)?)
}

struct Gate {
    peephole: Option<Value>,
    /// The factors and the bias that follow normalisation.
    norm: Option<[Value; 2]>,
}

impl Gate {
    /// The input of the gate's activation function.
    fn finish(&self, b: &mut Builder, mut sum: Value, cell: Value) -> Lowered {
        if let Some(peephole) = self.peephole {
            let seen = b.op("Mul", &[cell, peephole])?;
            sum = b.op("Add", &[sum, seen])?;
        }
        let Some([factors, bias]) = self.norm else { return Ok(sum) };
        let mean = reduce_axes(b, Reduction::Mean, sum, &[1], true)?;
        let centred = b.op("Sub", &[sum, mean])?;
        let squares = b.op("Mul", &[centred, centred])?;
        let variance = reduce_axes(b, Reduction::Mean, squares, &[1], true)?;
        let variance = b.op_scalar("Add", variance, 1e-8)?;
        let deviation = b.op("Sqrt", &[variance])?;
        let normal = b.op("Div", &[centred, deviation])?;
        let scaled = b.op("Mul", &[normal, factors])?;
        b.op("Add", &[scaled, bias])
    }

    fn open(&self, b: &mut Builder, sum: Value, cell: Value) -> Lowered {
        let sum = self.finish(b, sum, cell)?;
        b.op("Sigmoid", &[sum])
    }
}

fn limited(b: &mut Builder, x: Value, limit: f64) -> Lowered {
    if limit > 0.0 { clip(b, x, -limit, limit) } else { Ok(x) }
}

/// One direction, whose inputs begin at `first`. All three operators share their first three options.
fn layer(
    b: &mut Builder,
    op: &Op,
    options: Table,
    walk: &Direction,
    first: usize,
    is_normalised: bool,
) -> Lowered {
    let (curve, cell_limit) = (options.number::<u8>(0)?, options.number::<f32>(1)?.into());
    let projection_limit = options.number::<f32>(2)?.into();
    let is_integer = storage::pair(op.declared(0)?).is_some();
    let gate_limit = if is_integer && !is_normalised { INTEGER_GATE_LIMIT } else { 0.0 };
    // Without an input gate of its own, the cell takes in as much as it forgets.
    let present = usize::from(!op.has(first + WEIGHTS))..4;
    let mut gates = Vec::new();
    for gate in present.clone() {
        let peephole = (gate != CELL_GATE).then(|| op.optional_weights(b, first + PEEPHOLES + gate.min(2)));
        let norm = is_normalised.then(|| [NORMS, BIASES].map(|kind| op.weights(b, first + kind + gate)));
        let norm = if let Some([factors, bias]) = norm { Some([factors?, bias?]) } else { None };
        gates.push(Gate { peephole: peephole.transpose()?.flatten(), norm });
    }
    let [weights, recurrent, biases] = [WEIGHTS, RECURRENT, BIASES].map(|kind| {
        let parts =
            present.clone().map(|gate| op.weights(b, first + kind + gate)).collect::<Lowered<Vec<_>>>()?;
        concat(b, &parts, 0)
    });
    let (recurrent, projection) = (recurrent?, op.optional_weights(b, first + PROJECTION)?);
    let projection_bias = op.optional_weights(b, first + PROJECTION + 1)?;

    let x = walk.input(b, op)?;
    let driven = matmul(b, x, weights?, false, true)?;
    let driven = if is_normalised { driven } else { b.op("Add", &[driven, biases?])? };
    let driven = limited(b, driven, gate_limit)?;
    walk.run(b, op, driven, |b, states, driven| {
        let (output, cell) = (states[0], states[1]);
        let fed_back = matmul(b, output, recurrent, false, true)?;
        let sums = b.op("Add", &[driven, fed_back])?;
        let (sums, columns) = (limited(b, sums, gate_limit)?, b.int(1));
        let parts: Vec<_> = gates.iter().zip(split(b, sums, columns, gates.len())?).collect();
        let [input @ .., forget, candidate, release] = &parts[..] else { invalid!("it lacks a gate") };

        let kept = forget.0.open(b, forget.1, cell)?;
        let whole = b.scalar(b.datatype(kept), 1.0);
        let taken =
            if let [(gate, sum)] = input { gate.open(b, *sum, cell)? } else { b.op("Sub", &[whole, kept])? };
        let candidate = candidate.0.finish(b, candidate.1, cell)?;
        let candidate = activation(b, candidate, curve)?;
        let terms = [b.op("Mul", &[kept, cell])?, b.op("Mul", &[taken, candidate])?];
        let cell = add_n(b, &terms)?;
        let cell = limited(b, cell, cell_limit)?;
        let cell = storage::rounded(b, cell, op.declared(walk.states[1])?)?;

        let shown = [release.0.open(b, release.1, cell)?, activation(b, cell, curve)?];
        let mut output = b.op("Mul", &shown)?;
        if let Some(projection) = projection {
            output = matmul(b, output, projection, false, true)?;
            output = projection_bias.map_or(Ok(output), |bias| b.op("Add", &[output, bias]))?;
            output = limited(b, output, projection_limit)?;
        }
        Ok(vec![storage::rounded(b, output, op.declared(walk.states[0])?)?, cell])
    })
}
