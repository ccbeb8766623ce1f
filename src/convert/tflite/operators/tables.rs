//! Lookup tables, which CALL_ONCE fills from constants.

use super::Family;
use super::Lowering::Items;
use super::control::handle;
use crate::convert::graph::{Builder, Lowered, invalid, unsupported};
use crate::convert::lower::lookup::Entries;
use crate::convert::tflite::op::{Item, Op};
use crate::convert::tflite::session::Session;

pub const OPERATORS: Family = &[
    // The other two options repeat the types of the keys and values.
    ("HASHTABLE", Items(|_, _, op| Ok(vec![Item::Resource(op.options(107, 3)?.int(0)?.to_string())]))),
    ("HASHTABLE_FIND", Items(find)),
    ("HASHTABLE_IMPORT", Items(import)),
    (
        "HASHTABLE_SIZE",
        Items(|b, session, op| Ok(vec![Item::Tensor(b.ints(&[entries(session, op)?.count as i64]))])),
    ),
];

fn import(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let name = handle(op)?;
    // LiteRT fills a table once, and passes over later attempts.
    if !session.resources.tables.contains_key(name) {
        if !session.resources.is_initializing {
            unsupported!("a table that is filled outside CALL_ONCE");
        }
        let (keys, values) = (op.input(1)?, op.input(2)?);
        let entries = Entries::new(b, keys, values)?;
        if b.dim(keys, 0) != Some(entries.count) {
            unsupported!("keys that repeat");
        }
        session.resources.tables.insert(name.clone(), entries);
    }
    Ok(Vec::new())
}

fn entries(session: &Session, op: &Op) -> Lowered<Entries> {
    let Some(&entries) = session.resources.tables.get(handle(op)?) else {
        invalid!("its table is never filled")
    };
    Ok(entries)
}

fn find(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    Ok(vec![Item::Tensor(entries(session, op)?.find(b, op.input(1)?, op.input(2)?)?)])
}
