//! Keeps a loop from copying a whole tensor on every iteration in order to write one row of it.
//!
//! A tensor list is lowered to such a tensor, and the copies make a recurrent layer's time grow with the
//! square of its length. After this pass the loop outputs each iteration's row, and all the rows are written
//! once it has ended.

use std::collections::HashSet;
use std::rc::Rc;

use super::Site;
use crate::convert::graph::{Attr, Builder, Fact, Graph, Lowered, Node, Value};
use crate::convert::lower::index::scatter_into;
use crate::convert::lower::shape::{concat, extent, extents, reshape, reshape_to, shape_of};
use crate::convert::lower::slice::along;
use crate::tensor::DataType;

/// How many inputs of a loop, and of its body, come before the carried values. One output of the body does.
const OWN: usize = 2;

/// A carried tensor to which the body writes one new row, perhaps after padding it at the end.
struct RowWrite {
    tensor: Value,
    pad: Option<Rc<Node>>,
    scatter: Rc<Node>,
}

pub(super) fn collect_rows(b: &mut Builder, Site { node, .. }: &Site) -> Lowered<Option<Value>> {
    let Some(body) = node.graphs().next().filter(|_| node.op == "Loop") else { return Ok(None) };
    let carried = 0..node.outputs.len();
    let found: Vec<_> =
        carried.filter_map(|position| Some((position, written(b, body, position)?))).collect();
    if found.is_empty() {
        return Ok(None);
    }
    // The loop carries such a tensor's shape instead of the tensor.
    let (mut body, mut inputs) = (body.clone(), node.inputs.clone());
    let mut facts: Vec<_> = node.outputs.iter().map(|&output| b.fact(output).clone()).collect();
    for &(position, ref written) in &found {
        let fact = Fact::new(DataType::I64, Some(vec![Some(b.rank(written.tensor)?)]));
        let shape = b.placeholder(fact.clone());
        let next = b.nested(Vec::new(), |b| {
            body.nodes.iter().for_each(|node| b.keep(with_shape(node, written.tensor, shape)));
            Ok(vec![next_shape(b, written, shape)?])
        })?;
        (body.nodes, body.outputs[1 + position]) = (next.nodes, next.outputs[0]);
        (body.inputs[OWN + position], facts[position]) = (shape, fact);
        inputs[OWN + position] = shape_of(b, inputs[OWN + position], DataType::I64)?;
        for &each in &written.scatter.inputs[1..] {
            body.outputs.push(each);
            facts.push(Fact::new(b.datatype(each), Some([vec![None], b.dims(each)?].concat())));
        }
    }
    let mut results = b.op_typed("Loop", &inputs, [("body", body.into())], facts)?;
    let collected = results.split_off(node.outputs.len());
    for (&(position, _), &[indices, rows]) in found.iter().zip(collected.as_chunks::<2>().0) {
        results[position] = write_all(b, node.inputs[OWN + position], results[position], indices, rows)?;
    }
    for (&result, &output) in results.iter().zip(&node.outputs) {
        let (inputs, outputs) = (vec![result], vec![output]);
        b.keep(Node { op: "Identity", origin: node.origin.clone(), inputs, attrs: Vec::new(), outputs });
    }
    Ok(Some(node.outputs[0]))
}

fn written(b: &Builder, body: &Graph, position: usize) -> Option<RowWrite> {
    let (tensor, next) = (body.inputs[OWN + position], body.outputs[1 + position]);
    let scatter = b.made_by(next, "ScatterND").filter(|node| overwrites(node))?;
    let pad = b.made_by(scatter.input(0), "Pad");
    if let Some(pad) = &pad {
        let pads = b.partial_ints(pad.input(1))?;
        let only_after = pads[..pads.len() / 2].iter().all(|&before| before == Some(0));
        (only_after && pad.attrs.is_empty() && b.number(pad.input(2)) == Some(0.0)).then_some(())?;
    }
    let writers: Vec<_> = pad.iter().chain([&scatter]).collect();
    let versions: Vec<_> = writers.iter().map(|node| node.outputs[0]).chain([tensor]).collect();
    let is_sole_use = |node: &Rc<Node>| {
        let may_use =
            writers.iter().any(|writer| writer.outputs == node.outputs) || is_shape_of(node, tensor);
        may_use || !uses(node, &|value| versions.contains(&value))
    };
    // A row that is made to fit the tensor can differ in shape from one iteration to the next.
    let mut derived = HashSet::from([tensor]);
    for node in &body.nodes {
        if uses(node, &|value| derived.contains(&value)) {
            derived.extend(&node.outputs);
        }
    }
    // The rows are written after a Pad, and ONNX Runtime pads only numbers.
    let fits = writers[0].input(0) == tensor
        && b.datatype(tensor) != DataType::Bytes
        && body.nodes.iter().all(is_sole_use)
        && body.outputs.iter().filter(|output| versions.contains(output)).count() == 1
        && [tensor, scatter.input(2)].iter().all(|&value| b.shape(value).is_some())
        && !derived.contains(&scatter.input(2))
        && b.fixed_shape(scatter.input(1)) == Some(vec![1, 1])
        && counts_turns(b, body, scatter.input(1));
    fits.then_some(RowWrite { tensor, pad, scatter })
}

fn overwrites(scatter: &Node) -> bool {
    matches!(scatter.attr("reduction"), Some(Attr::Text(way)) if way == "none")
}

fn is_shape_of(node: &Node, tensor: Value) -> bool {
    node.op == "Shape" && node.input(0) == tensor
}

fn uses(node: &Node, is_meant: &dyn Fn(Value) -> bool) -> bool {
    let inside = |graph: &Graph| {
        graph.outputs.iter().any(|&output| is_meant(output))
            || graph.nodes.iter().any(|node| uses(node, is_meant))
    };
    node.inputs.iter().any(|&input| is_meant(input)) || node.graphs().any(inside)
}

/// Whether `index` moves by a fixed step on every iteration, so that no row is written twice.
fn counts_turns(b: &Builder, body: &Graph, index: Value) -> bool {
    let source = |&value: &Value| ["Cast", "Reshape", "Unsqueeze"].iter().find_map(|op| b.made_by(value, op));
    let counter = std::iter::successors(Some(index), |value| Some(source(value)?.input(0))).last();
    let mut carried = body.inputs[OWN..].iter().zip(&body.outputs[1..]);
    carried.any(|(&now, &next)| {
        let step =
            b.made_by(next, "Add").or_else(|| b.made_by(next, "Sub")).filter(|step| step.input(0) == now);
        Some(now) == counter && step.and_then(|step| b.number(step.input(1))).is_some_and(|by| by != 0.0)
    })
}

fn with_shape(node: &Node, tensor: Value, shape: Value) -> Node {
    if is_shape_of(node, tensor) {
        Node { op: "Identity", inputs: vec![shape], ..node.clone() }
    } else {
        node.clone()
    }
}

fn next_shape(b: &mut Builder, written: &RowWrite, shape: Value) -> Lowered {
    let Some(pad) = &written.pad else { return Ok(shape) };
    let after = along(b, pad.input(1), 0, b.rank(written.tensor)? as i64, i64::MAX)?;
    b.op("Add", &[shape, after])
}

/// Pads `first` to its `last` shape, and writes the rows. If the loop never ran, the extents of the rows are
/// meaningless.
fn write_all(b: &mut Builder, first: Value, last: Value, indices: Value, rows: Value) -> Lowered {
    let (rank, own) = (b.rank(first)?, shape_of(b, first, DataType::I64)?);
    let pads = [b.ints(&vec![0; rank]), b.op("Sub", &[last, own])?];
    let pads = concat(b, &pads, 0)?;
    let padded = b.op("Pad", &[first, pads])?;
    let shape = [extent(b, indices, 0)?, extents(b, padded, 1..rank)?];
    let shape = concat(b, &shape, 0)?;
    let (indices, rows) = (reshape_to(b, indices, &[-1, 1])?, reshape(b, rows, shape)?);
    scatter_into(b, padded, indices, rows, "none")
}
