//! TensorFlow's tensor lists, which its converter leaves as Flex operators in recurrent layers and loops.

use super::Family;
use super::Lowering::Items;
use crate::convert::graph::{Builder, LowerError, Lowered, invalid, unsupported};
use crate::convert::lower::list::{List, described};
use crate::convert::tensorflow::ListSettings;
use crate::convert::tflite::flexbuffer::flex_node;
use crate::convert::tflite::op::{Item, Op};
use crate::convert::tflite::session::Session;

pub const CUSTOM: Family = &[
    ("FlexTensorListFromTensor", Items(from_tensor)),
    ("FlexTensorListGetItem", Items(get)),
    ("FlexTensorListReserve", Items(reserve)),
    ("FlexTensorListSetItem", Items(set)),
    ("FlexTensorListStack", Items(stack)),
];

fn settings(op: &Op) -> Lowered<ListSettings> {
    op.has_read_options.set(true);
    op.node.options.file.spend(op.node.custom_options.len())?;
    let Some(node) = flex_node(op.node.custom_options) else { invalid!("its options cannot be read") };
    ListSettings::decode(node)
}

/// The list that is the first input, and the node's settings.
fn list(op: &Op) -> Lowered<(List, ListSettings)> {
    match &op.operand(0)?.item {
        Item::List(list) => Ok((list.clone(), settings(op)?)),
        Item::Blocked => Err(LowerError::Blocked),
        _ => unsupported!("an input that is not a list"),
    }
}

fn reserve(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let ([shape, length], Some(datatype)) = (op.inputs()?, settings(op)?.datatype) else {
        invalid!("its elements have no type")
    };
    let site = (&mut *session.lists, op.result()?.id as u64);
    Ok(vec![Item::List(List::new(site, b, datatype, length, (described(b, shape), Some(shape)))?)])
}

fn from_tensor(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let ([rows, shape], _) = (op.inputs()?, settings(op)?);
    let site = (&mut *session.lists, op.result()?.id as u64);
    Ok(vec![Item::List(List::of_rows(site, b, rows, described(b, shape))?)])
}

fn set(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let (mut list, settings) = list(op)?;
    list.set(session.lists, b, op.input(1)?, op.input(2)?, settings.grows)?;
    Ok(vec![Item::List(list)])
}

fn get(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    Ok(vec![Item::Tensor(list(op)?.0.get(session.lists, b, op.input(1)?)?)])
}

fn stack(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    Ok(vec![Item::Tensor(list(op)?.0.gather(session.lists, b, None)?)])
}
