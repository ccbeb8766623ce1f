//! Calls to modelet's own operators, which engine/onnxruntime/tensorflow describes and runs.

use crate::convert::graph::{Builder, Dim, Fact, Lowered, Value, elements, invalid, unsupported};
use crate::convert::lower::shape::{as_scalar, broadcast_to, concat, extent, extents};
use crate::tensor::{Data, DataType, Tensor};

/// An operator's full name, which begins with [`crate::onnx::TENSORFLOW_DOMAIN`].
macro_rules! own {
    ($name:literal) => {
        concat!("dev.modelet.tensorflow.", $name)
    };
}
pub(super) use own;

pub fn call<const COUNT: usize>(
    b: &mut Builder,
    operator: &'static str,
    inputs: &[Value],
    outputs: [Fact; COUNT],
) -> Lowered<[Value; COUNT]> {
    let outputs = b.op_typed(operator, inputs, [], outputs.into())?;
    Ok(std::array::from_fn(|position| outputs[position]))
}

/// Calls an operator that gives one element for each of its first input's.
pub fn map(b: &mut Builder, operator: &'static str, inputs: &[Value], datatype: DataType) -> Lowered {
    let like = Fact::new(datatype, b.dims(inputs[0]).ok());
    call(b, operator, inputs, [like]).map(|[mapped]| mapped)
}

pub fn vector_of(datatype: DataType, length: Dim) -> Fact {
    Fact::new(datatype, Some(vec![length]))
}

/// The INT64 splits of this many rows.
pub fn splits_of(rows: Dim) -> Fact {
    vector_of(DataType::I64, rows.map(|rows| rows + 1))
}

pub fn text(b: &mut Builder, bytes: &[u8]) -> Lowered {
    Ok(b.constant(Tensor::new(Vec::new(), vec![bytes.to_vec()])?))
}

pub fn flag(b: &mut Builder, is_set: bool) -> Value {
    b.int(is_set.into())
}

/// An empty vector, which tells an operator what type to give.
pub fn type_marker(b: &mut Builder, datatype: DataType) -> Lowered {
    Ok(b.constant(Tensor::new(vec![0], Data::zeros(datatype, 0))?))
}

pub fn texts(b: &mut Builder, all: Vec<Vec<u8>>) -> Value {
    b.constant(elements::vector(all))
}

/// The elements of strings that must be constant. `what` names them in a refusal.
pub fn known_texts(b: &Builder, x: Value, what: &str) -> Lowered<Vec<Vec<u8>>> {
    match b.tensor(x).map(Tensor::data) {
        Some(Data::Bytes(all)) => Ok(all.clone()),
        Some(_) => invalid!("{what} must be strings"),
        None => unsupported!("{what} computed while the model runs"),
    }
}

pub fn wide(b: &mut Builder, x: Value) -> Lowered {
    b.cast(x, DataType::I64)
}

/// The extent of the first axis, as an INT64 scalar.
pub fn row_count(b: &mut Builder, x: Value) -> Lowered {
    let count = extent(b, x, 0)?;
    as_scalar(b, count)
}

/// The rows of `values` at `positions`, which an operator has made and checked.
pub fn take(b: &mut Builder, values: Value, positions: Value) -> Lowered {
    b.op("Gather", &[values, positions])
}

/// Like [`take`], but the position after the last row gives `default`.
pub fn take_or(b: &mut Builder, values: Value, default: Value, positions: Value) -> Lowered {
    let shape = [b.ints(&[1]), extents(b, values, 1..b.rank(values)?)?];
    let shape = concat(b, &shape, 0)?;
    let default = broadcast_to(b, default, shape)?;
    let all = concat(b, &[values, default], 0)?;
    take(b, all, positions)
}
