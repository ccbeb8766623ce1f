//! What a TFLite file says: its subgraphs, their tensors and operators, and its signatures.

use super::codes::builtin_name;
use super::flatbuffer::{File, Table};
use super::scales::Scales;
use crate::convert::graph::{Dim, LowerError, Lowered, MAX_RANK, extent, invalid, unsupported};
use crate::tensor::DataType;

const SCHEMA_VERSION: u32 = 3;
const CUSTOM: i32 = 32;

pub struct Model<'a> {
    pub file: &'a File<'a>,
    pub codes: Vec<Code>,
    pub subgraphs: Vec<Subgraph<'a>>,
    pub signatures: Vec<Signature>,
}

/// Which operator a node is.
pub struct Code {
    pub name: String,
    pub is_custom: bool,
    pub version: i32,
}

/// Every tensor number in it has been checked to exist.
pub struct Subgraph<'a> {
    pub tensors: Vec<Declared<'a>>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub nodes: Vec<Node<'a>>,
}

pub struct Node<'a> {
    pub code: usize,
    /// `None` where an optional input is left out.
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    /// Which type of table `options` is. Those of the format's second list count from 256.
    pub options_type: u16,
    pub options: Table<'a>,
    pub custom_options: &'a [u8],
}

pub struct Signature {
    pub name: String,
    pub subgraph: usize,
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Plain(DataType),
    /// Signed integers of this many bits, several to a byte.
    Packed(usize),
    /// Pairs of FP32.
    Complex,
    /// The handle of a variable or a table.
    Resource,
    /// Completes "OPERATOR with ...".
    Unsupported(&'static str),
}

/// A tensor as the file declares it.
pub struct Declared<'a> {
    /// Distinct throughout the model.
    pub id: usize,
    pub name: String,
    pub element: Element,
    /// Open where the file marks an extent as dynamic. A computed tensor may turn out otherwise.
    pub shape: Vec<Dim>,
    /// Tells a scalar from a tensor of unknown rank. Older files never set it.
    pub has_rank: bool,
    pub is_variable: bool,
    /// Empty unless it is a constant.
    pub data: &'a [u8],
    pub sparsity: Option<Table<'a>>,
    pub scales: Option<Scales>,
}

impl Declared<'_> {
    /// The type that the model's caller would see.
    pub fn datatype(&self) -> Lowered<DataType> {
        match self.element {
            Element::Plain(datatype) => Ok(datatype),
            Element::Packed(_) => Ok(DataType::I8),
            Element::Complex => unsupported!("complex numbers"),
            Element::Resource => unsupported!("a handle in place of a tensor"),
            Element::Unsupported(what) => unsupported!("{what}"),
        }
    }

    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().copied().collect()
    }
}

impl<'a> Model<'a> {
    pub fn read(file: &'a File<'a>) -> Lowered<Self> {
        let root = file.table(0)?;
        let version = root.number::<u32>(0)?;
        if version != SCHEMA_VERSION {
            unsupported!("version {version} of the TFLite format");
        }
        let codes = root.each(1, code)?;
        let buffers = root.each(4, |buffer| inline_or_appended(buffer, 0, 1))?;
        let mut next_id = 0;
        let subgraphs = root.each(2, |table| subgraph(table, &buffers, codes.len(), &mut next_id))?;
        if subgraphs.is_empty() {
            invalid!("it has no graph");
        }
        let signatures = root.each(7, |table| signature(table, &subgraphs))?;
        Ok(Self { file, codes, subgraphs, signatures })
    }

    pub fn subgraph(&self, number: usize) -> Lowered<&Subgraph<'a>> {
        Ok(&self.subgraphs[existing("subgraph", number as i64, self.subgraphs.len())?])
    }
}

fn existing(what: &str, number: i64, count: usize) -> Lowered<usize> {
    match usize::try_from(number) {
        Ok(number) if number < count => Ok(number),
        _ => invalid!("it names {what} {number}, which it does not have"),
    }
}

/// Large models keep their data after the FlatBuffer, at an offset that a size follows.
pub fn inline_or_appended<'a>(table: Table<'a>, inline: usize, offset: usize) -> Lowered<&'a [u8]> {
    match table.number::<u64>(offset)? {
        0 | 1 => table.bytes(inline),
        start => table.file.range(start as usize, table.number::<u64>(offset + 1)? as usize),
    }
}

fn code(table: Table) -> Lowered<Code> {
    // The format added a wider field when the first became too narrow. Files hold either or both.
    let number = i32::from(table.number::<i8>(0)?).max(table.number(3)?);
    let name = if number == CUSTOM { table.text(1)? } else { builtin_name(number) };
    Ok(Code { name, is_custom: number == CUSTOM, version: table.number_or(2, 1)? })
}

fn subgraph<'a>(
    table: Table<'a>,
    buffers: &[&'a [u8]],
    codes: usize,
    next_id: &mut usize,
) -> Lowered<Subgraph<'a>> {
    let tables = table.each(0, Ok)?;
    let mut tensors = Vec::new();
    for &entry in &tables {
        *next_id += 1;
        tensors.push(tensor(entry, buffers, *next_id)?);
    }
    for (number, entry) in tables.into_iter().enumerate() {
        match Scales::read(entry.table(4)?, &tensors[number], &tensors) {
            Err(LowerError::Unsupported(_)) => {
                tensors[number].element = Element::Unsupported("a kind of quantization that is not known");
            }
            scales => tensors[number].scales = scales?,
        }
    }
    let known = |number| existing("tensor", number, tensors.len());
    let listed = |table: Table, field| table.ints(field)?.into_iter().map(known).collect::<Lowered<Vec<_>>>();
    let nodes = table.each(3, |node| {
        let optional = |number| (number != -1).then(|| known(number)).transpose();
        let (options_type, options) = match node.number::<u8>(11)? {
            0 => (node.number::<u8>(3)?.into(), node.table(4)?),
            second => (256 + u16::from(second), node.table(12)?),
        };
        Ok(Node {
            code: existing("operator code", node.int(0)?, codes)?,
            inputs: node.ints(1)?.into_iter().map(optional).collect::<Lowered<_>>()?,
            outputs: listed(node, 2)?,
            options_type,
            options,
            custom_options: inline_or_appended(node, 5, 9)?,
        })
    })?;
    Ok(Subgraph { inputs: listed(table, 1)?, outputs: listed(table, 2)?, tensors, nodes })
}

fn tensor<'a>(table: Table<'a>, buffers: &[&'a [u8]], id: usize) -> Lowered<Declared<'a>> {
    let (placeholder, signature) = (table.ints(0)?, table.ints(7)?);
    let data = match table.int(2)? {
        0 => &[],
        number => buffers[existing("buffer", number, buffers.len())?],
    };
    let shape = if signature.is_empty() || !data.is_empty() { placeholder } else { signature };
    if shape.len() > MAX_RANK {
        invalid!("a tensor has {} axes", shape.len());
    }
    Ok(Declared {
        id,
        name: table.text(3)?,
        element: match table.index(10)? {
            0 => element(table.number(1)?),
            _ => Element::Unsupported("weights in another file"),
        },
        shape: shape.into_iter().map(|n| (n != -1).then(|| extent(n)).transpose()).collect::<Lowered<_>>()?,
        has_rank: table.flag(8)?,
        is_variable: table.flag(5)?,
        data,
        sparsity: table.has(6).then(|| table.table(6)).transpose()?,
        scales: None,
    })
}

fn element(code: u8) -> Element {
    Element::Plain(match code {
        0 => DataType::F32,
        1 => DataType::F16,
        2 => DataType::I32,
        3 => DataType::U8,
        4 => DataType::I64,
        5 => DataType::Bytes,
        6 => DataType::Bool,
        7 => DataType::I16,
        8 => return Element::Complex,
        9 => DataType::I8,
        10 => DataType::F64,
        11 => return Element::Unsupported("a COMPLEX128 tensor"),
        12 => DataType::U64,
        13 => return Element::Resource,
        14 => return Element::Unsupported("a VARIANT tensor"),
        15 => DataType::U32,
        16 => DataType::U16,
        17 => return Element::Packed(4),
        18 => DataType::Bf16,
        19 => return Element::Packed(2),
        20 => return Element::Unsupported("a UINT4 tensor"),
        21 | 22 => return Element::Unsupported("a FLOAT8 tensor"),
        _ => return Element::Unsupported("a type of tensor that is not known"),
    })
}

fn signature(table: Table, subgraphs: &[Subgraph]) -> Lowered<Signature> {
    let subgraph = existing("subgraph", table.int(4)?, subgraphs.len())?;
    let tensors = subgraphs[subgraph].tensors.len();
    let ports =
        |field| table.each(field, |port| Ok((port.text(0)?, existing("tensor", port.int(1)?, tensors)?)));
    Ok(Signature { name: table.text(2)?, subgraph, inputs: ports(0)?, outputs: ports(1)? })
}
