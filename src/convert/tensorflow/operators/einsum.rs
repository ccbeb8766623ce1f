//! Einsum as transposes around one matrix product, which both engines run at full speed.

use super::matrices::diagonal;
use crate::convert::graph::{Builder, Lowered, MAX_RANK, Value, invalid, signed};
use crate::convert::lower::reduce::{Reduction, reduce_axes};
use crate::convert::lower::shape::{concat, extent, extents, permute, reshape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Label {
    Letter(char),
    /// One of the axes that an ellipsis stands for, counted from the last.
    Spread(usize),
}

struct Operand {
    value: Value,
    labels: Vec<Label>,
}

pub fn lower(b: &mut Builder, equation: &str, inputs: &[Value]) -> Lowered {
    let equation = equation.replace(' ', "");
    let sides = equation.split_once("->").filter(|_| equation.len() <= 4 * MAX_RANK);
    let Some((terms, result)) = sides.filter(|(terms, _)| terms.split(',').count() == inputs.len()) else {
        invalid!("its equation does not fit its inputs")
    };
    let (mut operands, mut widest) = (Vec::new(), 0);
    for (term, &value) in terms.split(',').zip(inputs) {
        let spread = b.rank(value)?.saturating_sub(labels(term, 0).len());
        let labels = labels(term, spread);
        if labels.len() != b.rank(value)? {
            invalid!("{term:?} does not fit its input's rank");
        }
        widest = widest.max(spread);
        operands.push(Operand { value, labels }.without_repeats(b)?);
    }
    let wanted = labels(result, widest);
    let result = match <[Operand; 2]>::try_from(operands) {
        Ok([x, y]) => product(b, x, y, &wanted)?,
        Err(mut operands) if operands.len() == 1 => operands.remove(0).summed_to(b, &wanted)?,
        Err(_) => invalid!("it has more than two inputs"),
    };
    result.arranged(b, &wanted)
}

fn labels(term: &str, spread: usize) -> Vec<Label> {
    let (before, after, spread) = term.split_once("...").map_or((term, "", 0), |(x, y)| (x, y, spread));
    let letters = |text: &str| text.chars().map(Label::Letter).collect::<Vec<_>>();
    [letters(before), (0..spread).rev().map(Label::Spread).collect(), letters(after)].concat()
}

fn product(b: &mut Builder, x: Operand, y: Operand, wanted: &[Label]) -> Lowered<Operand> {
    let x = x.summed_to(b, &[wanted, &y.labels].concat())?;
    let y = y.summed_to(b, &[wanted, &x.labels].concat())?;
    let (shared, left): (Vec<_>, Vec<_>) = x.labels.iter().partition(|label| y.labels.contains(label));
    let (batch, inner): (Vec<_>, Vec<_>) = shared.into_iter().partition(|label| wanted.contains(label));
    let right: Vec<_> = y.labels.iter().copied().filter(|label| !x.labels.contains(label)).collect();

    // With nothing to pair, the left axes need no joining: the product broadcasts over all but the last.
    let split = if batch.is_empty() { left.len().saturating_sub(1) } else { 0 };
    let outer = [&batch, &left[..split]].concat();
    let factors =
        [x.as_matrices(b, &outer, [&left[split..], &inner])?, y.as_matrices(b, &batch, [&inner, &right])?];
    let mut value = b.op("MatMul", &factors)?;
    if left.len() - split != 1 || right.len() != 1 {
        let mut shape = vec![extents(b, value, 0..outer.len())?];
        shape.extend(x.extents(b, &left[split..])?.into_iter().chain(y.extents(b, &right)?));
        let shape = concat(b, &shape, 0)?;
        value = reshape(b, value, shape)?;
    }
    Ok(Operand { value, labels: [batch, left, right].concat() })
}

impl Operand {
    fn axes(&self, labels: &[Label]) -> Lowered<Vec<usize>> {
        let axes = labels.iter().map(|label| self.labels.iter().position(|own| own == label));
        let Some(axes) = axes.collect() else { invalid!("its result has an axis that no input has") };
        Ok(axes)
    }

    fn extents(&self, b: &mut Builder, labels: &[Label]) -> Lowered<Vec<Value>> {
        self.axes(labels)?.into_iter().map(|axis| extent(b, self.value, axis)).collect()
    }

    fn arranged(&self, b: &mut Builder, labels: &[Label]) -> Lowered {
        if labels.len() != self.labels.len() {
            invalid!("its result repeats an axis");
        }
        permute(b, self.value, &self.axes(labels)?)
    }

    /// A repeated label stands for a diagonal.
    fn without_repeats(self, b: &mut Builder) -> Lowered<Self> {
        let all = 0..self.labels.len();
        let mut pairs = all.clone().flat_map(|second| (0..second).map(move |first| [first, second]));
        let Some(pair) = pairs.find(|&[first, second]| self.labels[first] == self.labels[second]) else {
            return Ok(self);
        };
        let order: Vec<_> = all.filter(|axis| !pair.contains(axis)).chain(pair).collect();
        let value = permute(b, self.value, &order)?;
        let labels = order[..order.len() - 1].iter().map(|&axis| self.labels[axis]).collect();
        Self { value: diagonal(b, value)?, labels }.without_repeats(b)
    }

    fn summed_to(self, b: &mut Builder, kept: &[Label]) -> Lowered<Self> {
        let (labels, summed): (Vec<_>, Vec<_>) = self.labels.iter().partition(|label| kept.contains(label));
        let axes = signed(&self.axes(&summed)?);
        Ok(Self { value: reduce_axes(b, Reduction::Sum, self.value, &axes, false)?, labels })
    }

    /// The `outer` axes, followed by each of `sides` joined into one axis.
    fn as_matrices(&self, b: &mut Builder, outer: &[Label], sides: [&[Label]; 2]) -> Lowered {
        let arranged = self.arranged(b, &[outer, sides[0], sides[1]].concat())?;
        if sides.iter().all(|side| side.len() == 1) {
            return Ok(arranged);
        }
        let mut shape = self.extents(b, outer)?;
        for side in sides {
            let (one, extents) = (b.ints(&[1]), self.extents(b, side)?);
            shape.push(extents.into_iter().try_fold(one, |all, extent| b.op("Mul", &[all, extent]))?);
        }
        let shape = concat(b, &shape, 0)?;
        reshape(b, arranged, shape)
    }
}
