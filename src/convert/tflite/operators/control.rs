//! Branches, loops, calls and variables.

use super::Family;
use super::Lowering::Items;
use crate::convert::graph::{Builder, LoopPart, LowerError, Lowered, Value, Variable, invalid, unsupported};
use crate::convert::tflite::op::{Item, Op};
use crate::convert::tflite::session::Session;

pub const OPERATORS: Family = &[
    ("ASSIGN_VARIABLE", Items(assign_variable)),
    ("CALL_ONCE", Items(call_once)),
    ("IF", Items(branch)),
    ("READ_VARIABLE", Items(read_variable)),
    ("STABLEHLO_COMPOSITE", Items(composite)),
    ("VAR_HANDLE", Items(variable_handle)),
    ("WHILE", Items(repeat)),
];

fn items(op: &Op, first: usize) -> Lowered<Vec<Item>> {
    (first..op.operands.len()).map(|position| Ok(op.operand(position)?.item.clone())).collect()
}

fn values(items: &[Item]) -> Lowered<Vec<Value>> {
    items.iter().map(Item::value).collect()
}

/// A composite names what it computes, for accelerators, and holds a subgraph that computes it.
fn composite(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let subgraph = op.options(256 + 21, 5)?.index(1)?;
    b.with_depth_limit(|b| session.call(b, subgraph, items(op, 0)?))
}

fn branch(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let options = op.options(92, 2)?;
    let results = b.branch(op.input(0)?, &mut |b, holds| {
        values(&session.call(b, options.index(usize::from(!holds))?, items(op, 1)?)?)
    })?;
    Ok(results.into_iter().map(Item::Tensor).collect())
}

/// The tensors that a loop carries for an item. A handle has none, and must pass through the body unchanged.
fn carried(item: &mut Item) -> Lowered<Vec<&mut Value>> {
    match item {
        Item::Tensor(value) => Ok(vec![value]),
        Item::List(list) => Ok(list.carried()),
        Item::Resource(_) => Ok(Vec::new()),
        other => other.value().map(|_| Vec::new()),
    }
}

fn all_carried(items: &mut [Item]) -> Lowered<Vec<&mut Value>> {
    Ok(items.iter_mut().map(carried).collect::<Lowered<Vec<_>>>()?.into_iter().flatten().collect())
}

fn repeat(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let (options, first) = (op.options(93, 2)?, items(op, 0)?);
    let flatten = |mut items: Vec<Item>| -> Lowered<Vec<_>> {
        Ok(all_carried(&mut items)?.into_iter().map(|value| *value).collect())
    };
    let rebuild = |values: &[Value]| -> Lowered<_> {
        let mut all = first.clone();
        all_carried(&mut all)?.into_iter().zip(values).for_each(|(slot, &value)| *slot = value);
        Ok(all)
    };
    let last = b.repeat(&flatten(first.clone())?, &mut |b, part, current| {
        let results =
            session.call(b, options.index(usize::from(part == LoopPart::Body))?, rebuild(current)?)?;
        let next = flatten(results.clone())?;
        if part == LoopPart::Body && results.len() == first.len() && rebuild(&next)? != results {
            unsupported!("a handle or a list that becomes another from one iteration to the next");
        }
        Ok(next)
    })?;
    rebuild(&last)
}

/// What the subgraph assigns becomes the variables' initial values, from which every sequence starts.
fn call_once(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let subgraph = op.options(103, 1)?.index(0)?;
    if session.resources.called_once.insert(subgraph) {
        let outer = std::mem::replace(&mut session.resources.is_initializing, true);
        let results = b.with_depth_limit(|b| session.call(b, subgraph, Vec::new()));
        session.resources.is_initializing = outer;
        results?;
    }
    Ok(Vec::new())
}

fn variable_handle(_: &mut Builder, _: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let options = op.options(111, 2)?;
    let (container, name) = (options.text(0)?, options.text(1)?);
    Ok(vec![Item::Resource(if container.is_empty() { name } else { format!("{container}/{name}") })])
}

pub fn handle<'a>(op: &'a Op) -> Lowered<&'a String> {
    match &op.operand(0)?.item {
        Item::Resource(name) => Ok(name),
        Item::Blocked => Err(LowerError::Blocked),
        _ => unsupported!("a handle that is a plain number"),
    }
}

/// The variable of this name, if it has been given a value.
fn variable(b: &mut Builder, session: &mut Session, name: &str) -> Lowered<Option<Variable>> {
    let resources = &mut session.resources;
    if let Some(first) = resources.first_values.remove(name) {
        resources.variables.insert(name.to_owned(), b.variable(name, first)?);
    }
    Ok(resources.variables.get(name).copied())
}

fn read_variable(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let name = handle(op)?;
    let value = match session.resources.is_initializing {
        true => session.resources.first_values.get(name).copied(),
        false => variable(b, session, name)?.map(|variable| b.read(variable)),
    };
    let Some(value) = value else { invalid!("the variable {name:?} is read before it has a value") };
    Ok(vec![Item::Tensor(value)])
}

fn assign_variable(b: &mut Builder, session: &mut Session, op: &Op) -> Lowered<Vec<Item>> {
    let (name, value) = (handle(op)?, op.input(1)?);
    if session.resources.is_initializing {
        if session.resources.variables.contains_key(name) {
            unsupported!("a variable that is used before its first value is set");
        }
        session.resources.first_values.insert(name.clone(), value);
        return Ok(Vec::new());
    }
    let variable = match variable(b, session, name)? {
        Some(variable) => variable,
        None => {
            let Some(shape) = b.fixed_shape(value) else { unsupported!("a variable of no fixed shape") };
            let never_read = session.filled(b, b.datatype(value), shape, 0)?;
            b.variable(name, never_read)?
        }
    };
    session.resources.variables.insert(name.clone(), variable);
    b.assign(variable, value).map(|()| Vec::new())
}
