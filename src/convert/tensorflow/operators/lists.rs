//! Tensor lists, and TensorFlow 1's tensor arrays.
//!
//! An array has a handle, and a "flow" that orders the operators which use it. Here the flow carries the
//! list, and the handle nothing.

use super::Lowering::Items;
use super::Table;
use crate::convert::graph::{Builder, Lowered, Value, invalid, unsupported};
use crate::convert::lower::list::{List, described};
use crate::convert::lower::shape::as_scalar;
use crate::convert::tensorflow::item::Item;
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::Session;
use crate::tensor::DataType;

pub const OPERATORS: Table = &[
    (
        "EmptyTensorList",
        Items(|s, b, op| {
            let ([shape, _], length) = (s.tensors(b, op.items()?.each_ref())?, b.int(0));
            Ok(vec![Item::List(reserve(s, b, op, shape, length)?)])
        }),
    ),
    (
        "TensorListReserve",
        Items(|s, b, op| {
            let [shape, length] = s.tensors(b, op.items()?.each_ref())?;
            Ok(vec![Item::List(reserve(s, b, op, shape, length)?)])
        }),
    ),
    (
        "TensorListFromTensor",
        Items(|s, b, op| {
            op.ignore(RESTATED);
            let [rows, shape] = s.tensors(b, op.items()?.each_ref())?;
            Ok(vec![Item::List(List::of_rows(
                (&mut s.findings.lists, s.site),
                b,
                rows,
                described(b, shape),
            )?)])
        }),
    ),
    (
        "TensorListScatterV2",
        Items(|s, b, op| {
            let [rows, indices, shape, length] = s.tensors(b, op.items()?.each_ref())?;
            let length = b.op_scalar("Max", length, 0.0)?;
            let mut list = reserve(s, b, op, shape, length)?;
            list.scatter(&mut s.findings.lists, b, indices, rows, true)?;
            Ok(vec![Item::List(list)])
        }),
    ),
    ("TensorArrayV3", Items(new_array)),
    (
        "TensorArrayWriteV3 TensorListSetItem",
        Items(|s, b, op| {
            let (mut list, [index, item]) = operands(s, b, op)?;
            list.set(
                &mut s.findings.lists,
                b,
                index,
                item,
                op.flag("resize_if_index_out_of_bounds", false)?,
            )?;
            Ok(vec![Item::List(list)])
        }),
    ),
    (
        "TensorArrayScatterV3",
        Items(|s, b, op| {
            let (mut list, [indices, rows]) = operands(s, b, op)?;
            list.scatter(&mut s.findings.lists, b, indices, rows, false)?;
            Ok(vec![Item::List(list)])
        }),
    ),
    (
        "TensorListScatterIntoExistingList",
        Items(|s, b, op| {
            let (mut list, [rows, indices]) = operands(s, b, op)?;
            list.scatter(&mut s.findings.lists, b, indices, rows, true)?;
            Ok(vec![Item::List(list)])
        }),
    ),
    (
        "TensorListPushBack",
        Items(|s, b, op| {
            let (mut list, [item]) = operands(s, b, op)?;
            let end = list.length(b)?;
            list.set(&mut s.findings.lists, b, end, item, true)?;
            Ok(vec![Item::List(list)])
        }),
    ),
    (
        "TensorListPopBack",
        Items(|s, b, op| {
            let (mut list, []) = operands(s, b, op)?;
            let length = list.length(b)?;
            let shorter = b.op_scalar("Sub", length, 1.0)?;
            let last = list.get(&mut s.findings.lists, b, shorter)?;
            list.resize(b, shorter)?;
            Ok(vec![Item::List(list), Item::Tensor(last)])
        }),
    ),
    (
        "TensorListResize",
        Items(|s, b, op| {
            let (mut list, [length]) = operands(s, b, op)?;
            list.resize(b, length)?;
            Ok(vec![Item::List(list)])
        }),
    ),
    (
        "TensorArrayReadV3 TensorListGetItem",
        Items(|s, b, op| {
            let (list, [index]) = operands(s, b, op)?;
            Ok(vec![Item::Tensor(list.get(&mut s.findings.lists, b, index)?)])
        }),
    ),
    ("TensorArrayGatherV3 TensorListGather", Items(gather)),
    (
        "TensorListStack",
        Items(|s, b, op| {
            op.ignore(&["num_elements"]);
            let (list, []) = operands(s, b, op)?;
            Ok(vec![Item::Tensor(list.gather(&mut s.findings.lists, b, None)?)])
        }),
    ),
    (
        "TensorArrayConcatV3 TensorListConcatV2",
        Items(|s, b, op| {
            let (list, []) = operands(s, b, op)?;
            Ok(list.concat(&mut s.findings.lists, b)?.map(Item::Tensor).into())
        }),
    ),
    (
        "TensorArraySizeV3 TensorListLength",
        Items(|s, b, op| {
            let (list, []) = operands(s, b, op)?;
            let length = list.length(b)?;
            let length = as_scalar(b, length)?;
            Ok(vec![Item::Tensor(b.cast(length, DataType::I32)?)])
        }),
    ),
];

/// These attributes repeat what the list and the inputs already say.
const RESTATED: &[&str] = &["dtype", "element_dtype", "element_shape", "element_shape_except0", "shape_type"];

fn reserve(s: &mut Session, b: &mut Builder, op: &Op, shape: Value, length: Value) -> Lowered<List> {
    op.ignore(RESTATED);
    List::new(
        (&mut s.findings.lists, s.site),
        b,
        op.datatype("element_dtype", None)?,
        length,
        (described(b, shape), Some(shape)),
    )
}

fn new_array(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    // These only make a second read an error, and name the array.
    op.ignore(&["clear_after_read", "tensor_array_name"]);
    let [length] = s.tensors(b, op.items()?.each_ref())?;
    let mut list = List::new(
        (&mut s.findings.lists, s.site),
        b,
        op.datatype("dtype", None)?,
        length,
        (op.shape("element_shape")?, None),
    )?;
    list.grows = op.flag("dynamic_size", false)?;
    list.uniform = op.flag("identical_element_shapes", false)?;
    Ok(vec![Item::Token, Item::List(list)])
}

/// The list that a node works on, and the tensors that follow it or its handle.
fn operands<const COUNT: usize>(
    s: &mut Session,
    b: &mut Builder,
    op: &Op,
) -> Lowered<(List, [Value; COUNT])> {
    op.ignore(RESTATED);
    s.require(&op.items)?;
    let is_array = matches!(
        op.operator(),
        "TensorArrayConcatV3"
            | "TensorArrayGatherV3"
            | "TensorArrayReadV3"
            | "TensorArrayScatterV3"
            | "TensorArraySizeV3"
            | "TensorArrayWriteV3"
    );
    let holder = if is_array { op.items.last() } else { op.items.first() };
    let Some(Item::List(list)) = holder else { unsupported!("an input that is not a list") };
    let Some(tensors) = op.items[1..].first_chunk() else { invalid!("an input is missing") };
    Ok((list.clone(), s.tensors(b, tensors.each_ref())?))
}

fn gather(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    let (list, [indices]) = operands(s, b, op)?;
    // An array is stacked by gathering each index in turn.
    let length = list.length(b)?;
    let is_all =
        |length: f64| b.known_ints(indices, "").is_ok_and(|all| all.into_iter().eq(0..length as i64));
    let chosen = Some(indices).filter(|_| !b.number(length).is_some_and(is_all));
    Ok(vec![Item::Tensor(list.gather(&mut s.findings.lists, b, chosen)?)])
}
