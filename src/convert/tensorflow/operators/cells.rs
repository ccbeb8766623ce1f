//! TensorFlow 1's fused recurrent cells.

use super::Lowering::Many;
use super::Table;
use crate::convert::graph::{Builder, Lowered, Value};
use crate::convert::lower::checks;
use crate::convert::lower::elementwise::{clip, select};
use crate::convert::lower::shape::{as_vector, concat, count_to, expand_axes, extent, pack};
use crate::convert::lower::slice::{pick, split};
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::know_rank;

pub const OPERATORS: Table = &[
    ("BlockLSTM BlockLSTMV2", Many(lstm_sequence)),
    ("GRUBlockCell", Many(gru_cell)),
    (
        "LSTMBlockCell",
        Many(|b, op| {
            let [x, cell, hidden, weights @ ..] = op.inputs::<8>()?;
            Ok(lstm_step(b, op, x, [cell, hidden], weights)?.into())
        }),
    ),
];

/// `[x, hidden] * weights + bias`, cut into equal parts.
fn gates<const COUNT: usize>(
    b: &mut Builder,
    [x, hidden, weights, bias]: [Value; 4],
) -> Lowered<[Value; COUNT]> {
    know_rank(b, x, 2);
    let (both, last) = (concat(b, &[x, hidden], 1)?, b.int(1));
    let product = b.op("MatMul", &[both, weights])?;
    let sum = b.op("Add", &[product, bias])?;
    let parts = split(b, sum, last, COUNT)?;
    Ok(std::array::from_fn(|part| parts[part]))
}

fn gru_cell(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [x, hidden, gate_weights, weights, gate_bias, bias] = op.inputs()?;
    let [reset, update] = gates(b, [x, hidden, gate_weights, gate_bias])?;
    let (reset, update) = (b.op("Sigmoid", &[reset])?, b.op("Sigmoid", &[update])?);
    let remembered = b.op("Mul", &[hidden, reset])?;
    let [candidate] = gates(b, [x, remembered, weights, bias])?;
    let candidate = b.op("Tanh", &[candidate])?;
    let gap = b.op("Sub", &[hidden, candidate])?;
    let kept = b.op("Mul", &[update, gap])?;
    Ok(vec![reset, update, candidate, b.op("Add", &[kept, candidate])?])
}

/// Gives the input gate, cell, forget gate, output gate, candidate, squashed cell and hidden state.
fn lstm_step(
    b: &mut Builder,
    op: &Op,
    x: Value,
    [cell, hidden]: [Value; 2],
    weights: [Value; 5],
) -> Lowered<[Value; 7]> {
    let [weights, input_peephole, forget_peephole, output_peephole, bias] = weights;
    let [input, mut candidate, mut forget, output] = gates(b, [x, hidden, weights, bias])?;
    let (forget_bias, limit) = if op.is("BlockLSTMV2") {
        (candidate, forget) = (forget, candidate);
        (0.0, op.float("cell_clip", 0.0)?)
    } else {
        (op.float("forget_bias", 1.0)?, op.float("cell_clip", 3.0)?)
    };
    let peeps = op.flag("use_peephole", false)?;
    let gate = |b: &mut Builder, mut sum, cell, peephole| {
        if peeps {
            let seen = b.op("Mul", &[cell, peephole])?;
            sum = b.op("Add", &[sum, seen])?;
        }
        b.op("Sigmoid", &[sum])
    };
    let (forget, candidate) = (b.op_scalar("Add", forget, forget_bias.into())?, b.op("Tanh", &[candidate])?);
    let (input, forget) = (gate(b, input, cell, input_peephole)?, gate(b, forget, cell, forget_peephole)?);
    let terms = [b.op("Mul", &[input, candidate])?, b.op("Mul", &[forget, cell])?];
    let mut cell = b.op("Add", &terms)?;
    if limit > 0.0 {
        cell = clip(b, cell, (-limit).into(), limit.into())?;
    }
    let (output, squashed) = (gate(b, output, cell, output_peephole)?, b.op("Tanh", &[cell])?);
    Ok([input, cell, forget, output, candidate, squashed, b.op("Mul", &[output, squashed])?])
}

/// Every step's results are collected side by side. Past the given length, they are zero.
fn lstm_sequence(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let [length, x, cell, hidden, weights @ ..] = op.inputs::<9>()?;
    know_rank(b, x, 3);

    let first = pack(b, &[cell, cell, cell, cell, cell, cell, hidden], 0)?;
    let all = b.scan(&[first], x, |b, last, x| {
        let state = [pick(b, last[0], 0, 1)?, pick(b, last[0], 0, 6)?];
        let results = lstm_step(b, op, x, state, weights)?;
        Ok(vec![pack(b, &results, 0)?])
    })?[1];
    let (steps, length) = (extent(b, x, 0)?, as_vector(b, length)?);
    checks::not_negative(b, length, "the length of a sequence")?;
    let is_too_long = b.op("Greater", &[length, steps])?;
    b.reject_if(is_too_long, "a sequence is longer than its input")?;
    let steps = count_to(b, steps)?;
    let counts = b.op("Less", &[steps, length])?;
    let (counts, zero) = (expand_axes(b, counts, &[1, 2])?, b.scalar(b.datatype(x), 0.0));
    (0..7).map(|result| pick(b, all, 1, result).and_then(|result| select(b, counts, result, zero))).collect()
}
