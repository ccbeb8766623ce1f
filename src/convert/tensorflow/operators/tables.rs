//! Lookup tables that are filled when the model is loaded, from constants, a checkpoint or a text file.

use super::Lowering::Items;
use super::Table;
use super::variables::{Resource, resource_name};
use crate::convert::ConvertError;
use crate::convert::graph::{Builder, Lowered, Value, elements, invalid, unsupported};
use crate::convert::lower::lookup::Entries;
use crate::convert::tensorflow::item::Item;
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::Session;
use crate::tensor::{Data, DataType, Tensor};

pub const OPERATORS: Table = &[
    ("HashTable HashTableV2 MutableHashTableV2", Items(declare)),
    ("InitializeTableFromTextFileV2", Items(fill_from_file)),
    (
        "InitializeTable InitializeTableV2 LookupTableImportV2",
        Items(|s, b, op| {
            op.ignore(&["Tkey", "Tout", "Tval"]);
            let [_, keys, values] = op.items()?;
            let [keys, values] = s.tensors(b, [keys, values])?;
            fill(s, b, op, keys, values)
        }),
    ),
    ("LookupTableFind LookupTableFindV2", Items(find)),
    ("LookupTableSizeV2", Items(|s, b, op| Ok(vec![Item::Tensor(b.int(entries(s, op)?.count as i64))]))),
];

#[derive(Clone, Copy)]
pub struct Lookup {
    types: [DataType; 2],
    /// `None` until the table is filled.
    entries: Option<Entries>,
}

fn declare(s: &mut Session, _: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["use_node_name_sharing"]);
    let (name, types) =
        (resource_name(op)?, [op.datatype("key_dtype", None)?, op.datatype("value_dtype", None)?]);
    s.resources.entry(name.clone()).or_insert_with(|| Resource::Lookup(Lookup { types, entries: None }));
    Ok(vec![Item::Resource(name)])
}

fn table(s: &mut Session, op: &Op) -> Lowered<Lookup> {
    let name = s.handle(op)?;
    match s.resources.get(&name).cloned() {
        Some(Resource::Lookup(table)) => return Ok(table),
        Some(Resource::Fixed(failed)) => s.require([&failed])?,
        _ => {}
    }
    invalid!("{name:?} is not a table")
}

fn entries(s: &mut Session, op: &Op) -> Lowered<Entries> {
    let Some(entries) = table(s, op)?.entries else {
        unsupported!("a table that loading the model does not fill")
    };
    Ok(entries)
}

fn fill(s: &mut Session, b: &mut Builder, op: &Op, keys: Value, values: Value) -> Lowered<Vec<Item>> {
    if s.serving {
        unsupported!("a table that is filled while the model serves");
    }
    let (types, entries) = (table(s, op)?.types, Some(Entries::new(b, keys, values)?));
    let name = s.handle(op)?;
    s.resources.insert(name, Resource::Lookup(Lookup { types, entries }));
    Ok(Vec::new())
}

fn fill_from_file(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    s.require(&op.items)?;
    let [_, Item::Asset(path)] = op.items()? else { unsupported!("a file outside the model's assets") };
    let text = std::fs::read(path).map_err(ConvertError::io(path))?;
    let text: Vec<_> = text.into_iter().filter(|&byte| byte != b'\r').collect();
    let mut lines: Vec<_> = text.strip_suffix(b"\n").unwrap_or(&text).split(|&byte| byte == b'\n').collect();
    let wanted = usize::try_from(op.int("vocab_size", -1)?).unwrap_or(lines.len());
    if wanted > lines.len() || lines[..wanted].iter().any(|line| line.is_empty()) {
        invalid!("{} has an empty line, or too few", path.display());
    }
    lines.truncate(wanted);
    let [key_type, value_type] = table(s, op)?.types;
    let keys = b.constant(column(op, &lines, op.int("key_index", None)?, key_type)?);
    let values = b.constant(column(op, &lines, op.int("value_index", None)?, value_type)?);
    fill(s, b, op, keys, values)
}

fn column(op: &Op, lines: &[&[u8]], index: i64, datatype: DataType) -> Lowered<Tensor> {
    const LINE_NUMBER: i64 = -1;
    const WHOLE_LINE: i64 = -2;
    fn parsed<T: std::str::FromStr>(fields: &[&[u8]]) -> Option<Vec<T>> {
        fields.iter().map(|field| str::from_utf8(field).ok()?.trim().parse().ok()).collect()
    }
    let (&[delimiter], offset) = (op.text("delimiter", "\t")?.as_bytes(), op.int("offset", 0)?) else {
        invalid!("its delimiter is not one character")
    };
    if index == LINE_NUMBER {
        return Ok(elements::vector((0..lines.len() as i64).map(|line| line.wrapping_add(offset)).collect()));
    }
    let fields = lines.iter().map(|&line| match index {
        WHOLE_LINE => Some(line),
        _ => line.split(|&byte| byte == delimiter).nth(index.try_into().ok()?),
    });
    let data = fields.collect::<Option<Vec<_>>>().and_then(|fields| match datatype {
        DataType::Bytes => Some(Data::Bytes(fields.iter().map(|field| field.to_vec()).collect())),
        DataType::F32 | DataType::F64 => Some(elements::from_floats(datatype, &parsed(&fields)?)),
        _ => Some(elements::from_ints(datatype, &parsed(&fields)?)),
    });
    let Some(data) = data else { invalid!("a line of its file has no {datatype} in column {index}") };
    Ok(Tensor::new(vec![lines.len()], data)?)
}

fn find(s: &mut Session, b: &mut Builder, op: &Op) -> Lowered<Vec<Item>> {
    op.ignore(&["Tout"]);
    let (entries, [_, x, default]) = (entries(s, op)?, op.items()?);
    let [x, default] = s.tensors(b, [x, default])?;
    if b.shape(default) != Some(&[]) {
        unsupported!("a default for each key");
    }
    Ok(vec![Item::Tensor(entries.find(b, x, default)?)])
}
