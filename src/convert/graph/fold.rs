//! Computes the output of a node whose inputs are known, wholly or in part.

use super::infer::{BROADCASTING, REDUCING};
use super::query::MAX_PARTIAL;
use super::{Builder, Fact, Node, Value, elements, infer_shape, resolve_axis};
use crate::tensor::{Data, DataType, Tensor, element_count};

/// Folding may make a constant larger than its inputs, up to this many elements. A larger one is left for the
/// engine to compute.
const MAX_GROWTH: usize = 1 << 16;
/// Marks an unknown element while a partly known tensor is rearranged.
const UNKNOWN: i64 = i64::MIN;

fn fixed(fact: &Fact) -> Option<(Vec<usize>, usize)> {
    let shape: Vec<_> = fact.shape.as_ref()?.iter().copied().collect::<Option<_>>()?;
    let count = element_count(&shape)?;
    Some((shape, count))
}

pub(super) fn constant(b: &Builder, node: &Node, fact: &Fact, budget: usize) -> Option<Tensor> {
    let inputs: Vec<_> = node.inputs.iter().map(|&input| b.tensor(input)).collect::<Option<_>>()?;
    let (shape, count) = fixed(fact)?;
    let given: usize = inputs.iter().map(|tensor| tensor.data().len()).sum();
    let longest = |tensor: &&Tensor| match tensor.data() {
        Data::Bytes(strings) => strings.iter().map(Vec::len).max(),
        _ => None,
    };
    let weight = inputs.iter().filter_map(longest).fold(1, usize::max);
    if count > given.max(MAX_GROWTH) || count.saturating_mul(weight) > budget {
        return None;
    }
    let data = match count {
        0 => Data::zeros(fact.datatype, 0),
        // These are left to the engine, so that the code below never meets an extent of 0 or one larger than
        // a tensor in memory.
        _ if inputs[0].data().is_empty() && node.op != "Concat" => return None,
        _ => moved(b, node, &inputs, &shape).or_else(|| computed(b, node, &inputs, &shape, fact.datatype))?,
    };
    Tensor::new(shape, data).ok()
}

/// Follows the known elements of shape vectors, so that one dynamic extent does not hide the rest.
pub(super) fn partial(b: &Builder, node: &Node, fact: &Fact) -> Option<Vec<Option<i64>>> {
    let (shape, count) = fixed(fact)?;
    let is_index = |datatype| matches!(datatype, DataType::I32 | DataType::I64);
    if count == 0 || count > MAX_PARTIAL || !is_index(fact.datatype) {
        return None;
    }
    match node.op {
        "Shape" => return Some(b.shape(node.input(0))?.iter().map(|dim| dim.map(|n| n as i64)).collect()),
        "Size" => return Some(vec![element_count(&b.fixed_shape(node.input(0))?)?.try_into().ok()]),
        _ => {}
    }
    let marked = |&input: &Value| {
        let known = b.partial_ints(input).filter(|_| is_index(b.datatype(input)))?;
        let marked: Vec<_> = known.into_iter().map(|element| element.unwrap_or(UNKNOWN)).collect();
        Tensor::new(b.fixed_shape(input)?, marked).ok()
    };
    let inputs: Vec<_> = node.inputs.iter().map(marked).collect::<Option<_>>()?;
    let inputs: Vec<_> = inputs.iter().collect();
    let marked = match node.op {
        "Cast" => elements::ints(inputs[0].data())?,
        "Add" | "Sub" | "Mul" | "Div" => {
            let [x, y] = [0, 1].map(|i| elements::ints(&spread(inputs[i], &shape)));
            let each = |(x, y)| (x != UNKNOWN && y != UNKNOWN).then(|| integer(node, x, y)).flatten();
            x?.into_iter().zip(y?).map(|pair| each(pair).unwrap_or(UNKNOWN)).collect()
        }
        _ if inputs[0].data().is_empty() && node.op != "Concat" => return None,
        _ => elements::ints(&moved(b, node, &inputs, &shape)?)?,
    };
    let fits = |n: i64| n != UNKNOWN && (fact.datatype == DataType::I64 || i32::try_from(n).is_ok());
    Some(marked.into_iter().map(|element| fits(element).then_some(element)).collect())
}

/// Turns a partly known value into a constant, if all of its elements are now known.
pub(super) fn completed(fact: &Fact) -> Option<Tensor> {
    let known: Vec<_> = fact.partial.as_ref()?.iter().copied().collect::<Option<_>>()?;
    Tensor::new(fixed(fact)?.0, elements::from_ints(fact.datatype, &known)).ok()
}

/// The row-major stride of each axis.
fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// Every sum of one offset from each list, in row-major order.
fn positions(offsets: impl IntoIterator<Item = Vec<usize>>) -> Vec<usize> {
    offsets.into_iter().fold(vec![0], |outer, inner| {
        let mut all = Vec::with_capacity(outer.len() * inner.len());
        for base in outer {
            all.extend(inner.iter().map(|offset| base + offset));
        }
        all
    })
}

/// Where each element of `to` comes from when `from` is broadcast or tiled to it.
fn repeated(from: &[usize], to: &[usize]) -> Vec<usize> {
    let from = [&vec![1; to.len() - from.len()], from].concat();
    let strides = strides(&from);
    positions((0..to.len()).map(|axis| (0..to[axis]).map(|i| i % from[axis] * strides[axis]).collect()))
}

fn spread(tensor: &Tensor, shape: &[usize]) -> Data {
    if tensor.shape() == shape {
        return tensor.data().clone();
    }
    elements::take(tensor.data(), &repeated(tensor.shape(), shape))
}

fn moved(b: &Builder, node: &Node, inputs: &[&Tensor], shape: &[usize]) -> Option<Data> {
    let (x, from) = (inputs[0].data(), inputs[0].shape());
    let axis = || resolve_axis(node.int("axis").unwrap_or(0), from.len()).ok();
    let whole = || -> Vec<Vec<usize>> {
        from.iter().zip(strides(from)).map(|(&n, stride)| (0..n).map(|i| i * stride).collect()).collect()
    };
    let offsets = match node.op {
        "Identity" | "Reshape" | "Squeeze" | "Unsqueeze" => return Some(x.clone()),
        "Expand" | "Tile" => return Some(spread(inputs[0], shape)),
        "Concat" => return joined(inputs, axis()?, shape),
        "Pad" if node.attr("mode").is_none() => return padded(inputs, shape),
        "Transpose" => {
            let whole = whole();
            node.ints("perm")?.iter().map(|&axis| whole[axis as usize].clone()).collect()
        }
        "Slice" => {
            let mut offsets = whole();
            for cut in infer_shape::cuts(b, node, b.shape(node.input(0))?).ok()? {
                let (start, count) = cut.span?;
                let each = |i| offsets[cut.axis].get((start + i * cut.step) as usize).copied();
                offsets[cut.axis] = (0..count as i64).map(each).collect::<Option<_>>()?;
            }
            offsets
        }
        "Gather" => {
            let (mut offsets, axis) = (whole(), axis()?);
            let each = |index| Some(offsets[axis][resolve_axis(index, from[axis]).ok()?]);
            offsets[axis] = elements::ints(inputs[1].data())?.into_iter().map(each).collect::<Option<_>>()?;
            offsets
        }
        _ => return None,
    };
    Some(elements::take(x, &positions(offsets)))
}

fn padded(inputs: &[&Tensor], shape: &[usize]) -> Option<Data> {
    let (x, before) = (inputs[0], elements::ints(inputs[1].data())?);
    let zero = Data::zeros(x.datatype(), 1);
    let all = elements::chain(&[x.data(), inputs.get(2).map_or(&zero, |value| value.data())])?;
    let inside = x.shape().iter().zip(before).zip(strides(shape));
    let inside =
        inside.map(|((&n, before), stride)| (0..n).map(|i| (i + before as usize) * stride).collect());
    let mut order = vec![x.data().len(); shape.iter().product()];
    positions(inside).into_iter().enumerate().for_each(|(source, target)| order[target] = source);
    Some(elements::take(&all, &order))
}

fn joined(parts: &[&Tensor], axis: usize, shape: &[usize]) -> Option<Data> {
    let all = elements::chain(&parts.iter().map(|part| part.data()).collect::<Vec<_>>())?;
    let rows: usize = shape[..axis].iter().product();
    let mut order = Vec::with_capacity(all.len());
    for row in 0..rows {
        let mut base = 0;
        for part in parts {
            let width = part.data().len() / rows;
            order.extend(base + row * width..base + (row + 1) * width);
            base += part.data().len();
        }
    }
    Some(elements::take(&all, &order))
}

fn computed(b: &Builder, node: &Node, inputs: &[&Tensor], shape: &[usize], to: DataType) -> Option<Data> {
    let x = inputs[0].data();
    if to == DataType::Bytes {
        return None;
    }
    if node.op == "Where" {
        let choices = elements::chain(&[&spread(inputs[1], shape), &spread(inputs[2], shape)])?;
        let condition = elements::ints(&spread(inputs[0], shape))?;
        let pick = |(i, &holds): (usize, &i64)| if holds != 0 { i } else { i + condition.len() };
        return Some(elements::take(&choices, &condition.iter().enumerate().map(pick).collect::<Vec<_>>()));
    }
    if elements::is_float(x.datatype()) {
        let numbers = arithmetic(b, node, inputs, shape, elements::floats, real_function, real)?;
        Some(elements::from_floats(to, &numbers))
    } else {
        let numbers = arithmetic(b, node, inputs, shape, elements::ints, integer_function, integer)?;
        Some(elements::from_ints(to, &numbers))
    }
}

/// The folding that integers and floats share. The caller supplies the operations on single numbers.
fn arithmetic<T: Copy>(
    b: &Builder,
    node: &Node,
    inputs: &[&Tensor],
    shape: &[usize],
    read: fn(&Data) -> Option<Vec<T>>,
    unary: fn(&str, T) -> Option<T>,
    binary: fn(&Node, T, T) -> Option<T>,
) -> Option<Vec<T>> {
    let like = |op| Node { op, attrs: Vec::new(), ..node.clone() };
    match (node.op, inputs) {
        ("Cast", [x]) => read(x.data()),
        ("Range", [start, _, step]) => {
            let (step, add) = (read(step.data())?[0], like("Add"));
            let all = std::iter::successors(read(start.data())?.pop(), |&last| binary(&add, last, step));
            Some(all.take(shape[0]).collect())
        }
        (op, [x, y]) if BROADCASTING.contains(&op) => {
            let (x, y) = (read(&spread(x, shape))?, read(&spread(y, shape))?);
            x.into_iter().zip(y).map(|(x, y)| binary(node, x, y)).collect()
        }
        (op, [x, ..]) if REDUCING.contains(&op) && op != "ReduceMean" => {
            let combine = like(match op {
                "ReduceMax" => "Max",
                "ReduceMin" => "Min",
                "ReduceProd" => "Mul",
                _ => "Add",
            });
            let mut kept = vec![1; x.shape().len()];
            if let Ok(axes) = b.known_ints(node.input(1), "axes") {
                kept = x.shape().to_vec();
                for axis in axes {
                    kept[resolve_axis(axis, x.shape().len()).ok()?] = 1;
                }
            }
            let mut totals = vec![None; kept.iter().product()];
            for (element, target) in read(x.data())?.into_iter().zip(repeated(&kept, x.shape())) {
                totals[target] = totals[target].map_or(Some(element), |sum| binary(&combine, sum, element));
            }
            totals.into_iter().collect()
        }
        (op, [x]) => read(x.data())?.into_iter().map(|x| unary(op, x)).collect(),
        _ => None,
    }
}

fn compare<T: PartialOrd>(op: &str, x: T, y: T) -> Option<bool> {
    Some(match op {
        "Equal" => x == y,
        "Greater" => x > y,
        "GreaterOrEqual" => x >= y,
        "Less" => x < y,
        "LessOrEqual" => x <= y,
        _ => return None,
    })
}

fn integer(node: &Node, x: i64, y: i64) -> Option<i64> {
    Some(match node.op {
        "Add" => x.wrapping_add(y),
        "Sub" => x.wrapping_sub(y),
        "Mul" => x.wrapping_mul(y),
        "Div" => x.checked_div(y)?,
        "Mod" => match x.checked_rem(y)? {
            rest if rest != 0 && (rest < 0) != (y < 0) && node.int("fmod") != Some(1) => rest + y,
            rest => rest,
        },
        "Max" => x.max(y),
        "Min" => x.min(y),
        "And" | "BitwiseAnd" => x & y,
        "Or" | "BitwiseOr" => x | y,
        "Xor" | "BitwiseXor" => x ^ y,
        op => compare(op, x, y)?.into(),
    })
}

fn integer_function(op: &str, x: i64) -> Option<i64> {
    match op {
        "Abs" => x.checked_abs(),
        "Neg" => x.checked_neg(),
        "Not" => Some((x == 0).into()),
        _ => None,
    }
}

fn real(node: &Node, x: f64, y: f64) -> Option<f64> {
    Some(match node.op {
        "Add" => x + y,
        "Sub" => x - y,
        "Mul" => x * y,
        "Div" => x / y,
        "Pow" => x.powf(y),
        "Max" | "Min" if x.is_nan() || y.is_nan() => f64::NAN,
        "Max" => x.max(y),
        "Min" => x.min(y),
        op => compare(op, x, y)?.into(),
    })
}

fn real_function(op: &str, x: f64) -> Option<f64> {
    Some(match op {
        "Abs" => x.abs(),
        "Ceil" => x.ceil(),
        "Exp" => x.exp(),
        "Floor" => x.floor(),
        "Neg" => -x,
        "Reciprocal" => x.recip(),
        "Round" => x.round_ties_even(),
        "Sqrt" => x.sqrt(),
        _ => return None,
    })
}
