//! Parsing `tf.Example`. One operator reads every feature as ragged rows, and each is then given its own form.

use std::collections::HashSet;

use super::Lowering::Many;
use super::Table;
use super::own::{known_texts, own, splits_of, texts, type_marker, vector_of};
use super::ragged::{to_dense, to_sparse};
use crate::convert::graph::{Builder, Lowered, MAX_EXTENT, Value, extent, invalid, signed, unsupported};
use crate::convert::lower::shape::{self, as_scalar, concat, reshape, reshape_to, squeeze};
use crate::convert::lower::slice::along;
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::proto;
use crate::convert::tensorflow::session::know_rank;
use crate::tensor::element_count;

pub const OPERATORS: Table = &[("ParseExample ParseExampleV2 ParseSingleExample", Many(parse))];

/// A feature that every example fills, or that is padded to fit.
struct Dense {
    /// Its shape in one example, or in one step of an example if it is padded.
    shape: Vec<usize>,
    size: usize,
    is_padded: bool,
    default: Value,
}

impl Dense {
    fn new(declared: &proto::Shape, default: Value) -> Lowered<Self> {
        let is_padded = declared.dims.first().is_some_and(|dim| dim.size < 0);
        let shape = declared.dims[usize::from(is_padded)..].iter().map(|dim| extent(dim.size));
        let shape = shape.collect::<Lowered<Vec<_>>>()?;
        let Some(size @ 1..=MAX_EXTENT) = element_count(&shape) else {
            unsupported!("a feature of shape {shape:?}")
        };
        Ok(Self { shape, size, is_padded, default })
    }

    /// `batch` is the number of examples, as a vector.
    fn shaped(&self, b: &mut Builder, [values, splits]: [Value; 2], batch: Value) -> Lowered {
        let (row, any) = (b.ints(&signed(&self.shape)), b.ints(&[-1]));
        let shape = concat(b, &[if self.is_padded { any } else { batch }, row], 0)?;
        let rows = reshape(b, values, shape)?;
        if !self.is_padded {
            return Ok(rows);
        }
        let (splits, default) = (b.op_scalar("Div", splits, self.size as f64)?, as_scalar(b, self.default)?);
        to_dense(b, rows, &[splits], default, any)
    }
}

/// The names of the sparse, the dense and the ragged features, which each version gives in another way.
fn names(b: &Builder, op: &Op, between: &[Value]) -> Lowered<Vec<Vec<u8>>> {
    op.ignore(&["Ndense", "Nsparse", "Tdense", "num_sparse"]);
    let mut names = Vec::new();
    for attribute in ["sparse_keys", "dense_keys"] {
        names.extend(op.list(attribute, |list| &list.texts)?.iter().map(|name| name.to_vec()));
    }
    // The first input after the examples only names them in TensorFlow's messages.
    for &keys in between.iter().skip(1) {
        names.extend(known_texts(b, keys, "names of features")?);
    }
    if names.iter().collect::<HashSet<_>>().len() != names.len() {
        unsupported!("a feature that it reads twice");
    }
    Ok(names)
}

fn parse(b: &mut Builder, op: &Op) -> Lowered<Vec<Value>> {
    let (inputs, shapes) = (op.all_inputs()?, op.list("dense_shapes", |list| &list.shapes)?);
    let split = inputs.len().checked_sub(shapes.len()).map(|at| inputs.split_at(at));
    let Some((&[examples, ref between @ ..], defaults)) = split else { invalid!("an input is missing") };
    let dense = shapes.iter().zip(defaults).map(|(shape, &default)| Dense::new(shape, default));
    let (dense, names) = (dense.collect::<Lowered<Vec<_>>>()?, names(b, op, between)?);
    let (sparse, ragged) = (op.datatypes("sparse_types")?, op.datatypes("ragged_value_types")?);
    if names.is_empty() || names.len() != sparse.len() + dense.len() + ragged.len() {
        invalid!("its features' names do not fit their types");
    }
    know_rank(b, examples, usize::from(!op.is("ParseSingleExample")));
    let is_single = b.rank(examples)? == 0;
    let examples = if is_single { reshape_to(b, examples, &[1])? } else { examples };

    // For each feature: its exact size, the size of its steps, and its default.
    let mut features = Vec::new();
    for &datatype in sparse.iter().chain(&ragged) {
        // In a single example, a feature with no kind hides no earlier one of its name, as if it were dense.
        features.push((-1, if is_single { 1 } else { -1 }, type_marker(b, datatype)?));
    }
    let of_dense = |&Dense { size, is_padded, default, .. }: &Dense| {
        if is_padded { (-1, size as i64, default) } else { (size as i64, -1, default) }
    };
    features.splice(sparse.len()..sparse.len(), dense.iter().map(of_dense));
    let (sizes, steps, defaults): (Vec<_>, Vec<_>, Vec<_>) = features.into_iter().collect();
    let facts = |&default: &Value| [vector_of(b.datatype(default), None), splits_of(b.dim(examples, 0))];
    let facts = defaults.iter().flat_map(facts).collect();
    let inputs = [vec![examples, texts(b, names), b.ints(&sizes), b.ints(&steps)], defaults].concat();
    let parsed = b.op_typed(own!("ParseExamples"), &inputs, [], facts)?;
    let mut parsed = parsed.as_chunks::<2>().0.iter().copied();

    // TensorFlow gives all the indices, then all the values, and so on.
    let mut outputs: [Vec<Value>; 6] = Default::default();
    for [values, splits] in parsed.by_ref().take(sparse.len()) {
        let [mut indices, values, mut shape] = to_sparse(b, values, &[splits])?;
        if is_single {
            (indices, shape) = (along(b, indices, 1, 1, 2)?, along(b, shape, 0, 1, 2)?);
        }
        outputs.iter_mut().zip([indices, values, shape]).for_each(|(all, part)| all.push(part));
    }
    let batch = shape::extent(b, examples, 0)?;
    for (feature, rows) in dense.iter().zip(parsed.by_ref()) {
        let whole = feature.shaped(b, rows, batch)?;
        outputs[3].push(if is_single { squeeze(b, whole, &[0])? } else { whole });
    }
    for ([values, splits], datatype) in parsed.zip(op.datatypes("ragged_split_types")?) {
        outputs[4].push(values);
        outputs[5].push(b.cast(splits, datatype)?);
    }
    Ok(outputs.concat())
}
