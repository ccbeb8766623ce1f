//! Variables of both generations, and the checkpoint that fills them.

use std::rc::Rc;

use super::Lowering::Items;
use super::Table;
use super::indexing::{scatter, strict_indices};
use super::tables::Lookup;
use crate::convert::graph::{Builder, LowerError, Lowered, Value, Variable, invalid, unsupported};
use crate::convert::lower::index::{checked_gather, checked_gather_nd};
use crate::convert::lower::shape::{broadcast_to, concat, expand_axes, extents, shape_of};
use crate::convert::tensorflow::item::Item;
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::Session;
use crate::tensor::{Data, DataType, Tensor};

/// The shared name with which TensorFlow marks a resource that is not shared.
const ANONYMOUS: &str = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

const ASSIGNMENTS: &str =
    "Assign AssignAdd AssignAddVariableOp AssignSub AssignSubVariableOp AssignVariableOp";
const SCATTERS: &str =
    "ResourceScatterAdd ResourceScatterNdAdd ResourceScatterNdUpdate ResourceScatterUpdate";

pub const OPERATORS: Table = &[
    (ASSIGNMENTS, Items(assign)),
    (SCATTERS, Items(assign_part)),
    (
        "ReadVariableOp",
        Items(|s, b, op| {
            op.ignore(&["dtype"]);
            let name = s.handle(op)?;
            Ok(vec![s.read(b, &name)?])
        }),
    ),
    ("ResourceGather ResourceGatherNd", Items(read_part)),
    ("RestoreV2", Items(restore)),
    (
        "VarHandleOp Variable VariableV2",
        Items(|_, _, op| {
            op.ignore(&["allowed_devices", "debug_name", "dtype", "shape"]);
            let name = resource_name(op)?;
            Ok(vec![if op.is("VarHandleOp") { Item::Resource(name) } else { Item::Reference(name) }])
        }),
    ),
    (
        "VarIsInitializedOp",
        Items(|s, b, op| {
            let name = s.handle(op)?;
            Ok(vec![Item::Tensor(b.scalar(DataType::Bool, s.resources.contains_key(&name).into()))])
        }),
    ),
    (
        "VariableShape",
        Items(|s, b, op| {
            let name = s.handle(op)?;
            let value = s.read_tensor(b, &name)?;
            Ok(vec![Item::Tensor(shape_of(b, value, op.datatype("out_type", DataType::I32)?)?)])
        }),
    ),
];

/// What a handle refers to.
#[derive(Clone)]
pub enum Resource {
    /// A variable that has not been seen to change while the model serves.
    Fixed(Item),
    State(Variable),
    Lookup(Lookup),
}

pub fn assigns(operator: &str) -> bool {
    [ASSIGNMENTS, SCATTERS].iter().flat_map(|names| names.split(' ')).any(|name| name == operator)
}

pub fn resource_name(op: &Op) -> Lowered<Rc<str>> {
    let name = match op.text("shared_name", "")? {
        "" | ANONYMOUS => &op.node.name,
        shared => shared,
    };
    Ok(match op.text("container", "")? {
        "" => name.into(),
        container => format!("{container}/{name}").into(),
    })
}

impl Session<'_> {
    /// The name of the variable or table that is a node's first input.
    pub fn handle(&mut self, op: &Op) -> Lowered<Rc<str>> {
        self.require(op.items.first())?;
        match op.items.first() {
            Some(Item::Resource(name) | Item::Reference(name)) => Ok(name.clone()),
            _ => unsupported!("a variable or table that is chosen while the model runs"),
        }
    }

    /// What a variable holds, as a tensor where it is one. Those that serving assigns become state here.
    fn held(&mut self, b: &mut Builder, name: &Rc<str>) -> Lowered<Resource> {
        let Some(mut held) = self.resources.get(name).cloned() else {
            // `tf.saved_model.save` writes a Keras 3 model's weights, but not as the variables that its graph reads.
            if self.model.checkpoint.is_some() {
                invalid!(
                    "its checkpoint has no value for {name:?}; save a Keras 3 model with model.export(), in place \
                     of tf.saved_model.save"
                );
            }
            invalid!(
                "{name:?} has no value; a SavedModel needs its variables folder, and a graph must be frozen"
            )
        };
        if let Resource::Fixed(item) = &held {
            self.require([item])?;
            if self.serving && self.findings.assigned.contains(name) {
                let initial = self.tensor(b, item)?;
                held = Resource::State(b.variable(name, initial)?);
            } else if matches!(item, Item::Saved { .. }) {
                held = Resource::Fixed(Item::Tensor(self.tensor(b, item)?));
            }
            self.resources.insert(name.clone(), held.clone());
        }
        Ok(held)
    }

    fn read(&mut self, b: &mut Builder, name: &Rc<str>) -> Lowered<Item> {
        match self.held(b, name)? {
            Resource::Fixed(item) => Ok(item),
            Resource::State(variable) => Ok(Item::Tensor(b.read(variable))),
            Resource::Lookup(_) => invalid!("{name:?} is a table, not a variable"),
        }
    }

    pub fn read_tensor(&mut self, b: &mut Builder, name: &Rc<str>) -> Lowered {
        let item = self.read(b, name)?;
        self.tensor(b, &item)
    }

    fn write(&mut self, b: &mut Builder, name: &Rc<str>, item: &Item) -> Lowered<()> {
        if !self.serving {
            let item = if let Item::Reference(other) = item { self.read(b, other)? } else { item.clone() };
            self.resources.insert(name.clone(), Resource::Fixed(item));
            return Ok(());
        }
        // Nodes before this one may have taken the variable for a constant.
        self.must_repeat |= self.findings.assigned.insert(name.clone());
        self.assignments += 1;
        let value = self.tensor(b, item)?;
        let Resource::State(variable) = self.held(b, name)? else { invalid!("{name:?} is not a variable") };
        b.assign(variable, value)
    }
}

fn assign(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["dtype"]);
    let (name, [variable, given]) = (s.handle(op)?, op.items()?);
    match ["Add", "Sub"].into_iter().find(|operation| op.operator().contains(operation)) {
        Some(operation) => {
            let operands = [s.read_tensor(b, &name)?, s.tensor(b, given)?];
            let changed = b.op(operation, &operands)?;
            s.write(b, &name, &Item::Tensor(changed))?;
        }
        None => s.write(b, &name, given)?,
    }
    Ok(if let Item::Reference(_) = variable { vec![variable.clone()] } else { Vec::new() })
}

fn assign_part(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["dtype"]);
    strict_indices(op)?;
    let (name, [_, indices, updates]) = (s.handle(op)?, op.items()?);
    let (x, [mut indices, mut updates]) = (s.read_tensor(b, &name)?, s.tensors(b, [indices, updates])?);
    if matches!(op.operator(), "ResourceScatterAdd" | "ResourceScatterUpdate") {
        // One number may stand for every row.
        let shape = [shape_of(b, indices, DataType::I64)?, extents(b, x, 1..b.rank(x)?)?];
        let shape = concat(b, &shape, 0)?;
        (indices, updates) = (expand_axes(b, indices, &[-1])?, broadcast_to(b, updates, shape)?);
    }
    let changed = scatter(b, op, x, indices, updates)?;
    s.write(b, &name, &Item::Tensor(changed))?;
    Ok(Vec::new())
}

fn read_part(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["dtype"]);
    strict_indices(op)?;
    let (name, [_, indices]) = (s.handle(op)?, op.items()?);
    let (x, indices) = (s.read_tensor(b, &name)?, s.tensor(b, indices)?);
    let part = match op.int("batch_dims", 0)? {
        _ if op.is("ResourceGatherNd") => checked_gather_nd(b, x, indices)?,
        batch @ 0.. => checked_gather(b, x, indices, batch, batch)?,
        _ => unsupported!("negative batch_dims"),
    };
    Ok(vec![Item::Tensor(part)])
}

fn texts(b: &Builder, x: Value) -> Lowered<Vec<Rc<str>>> {
    let Some(Data::Bytes(texts)) = b.tensor(x).map(Tensor::data) else { unsupported!("computed names") };
    let text = |bytes: &Vec<u8>| str::from_utf8(bytes).map(Rc::from);
    texts
        .iter()
        .map(text)
        .collect::<Result<_, _>>()
        .map_err(|_| LowerError::Invalid("a name is not UTF-8".into()))
}

fn restore(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["dtypes"]);
    let [Item::Checkpoint, names, parts] = op.items()? else {
        unsupported!("a checkpoint outside the model")
    };
    let [names, parts] = s.tensors(b, [names, parts])?;
    Ok(texts(b, names)?
        .into_iter()
        .zip(texts(b, parts)?)
        .map(|(name, part)| Item::Saved { name, part })
        .collect())
}
