//! Decodes a constant's bytes: plain, packed, sparse or strings.

use super::flatbuffer::{File, Table};
use super::model::{Declared, Element};
use crate::convert::graph::{LowerError, Lowered, elements, invalid, unsupported};
use crate::tensor::{Data, DataType, Tensor, element_count};

/// The tensor in its declared type. A complex one gets a last axis for its two parts.
pub fn decode(file: &File, declared: &Declared) -> Lowered<Tensor> {
    let misfit = || LowerError::Invalid(format!("the data of {:?} does not fit its shape", declared.name));
    let mut shape = declared.fixed_shape().ok_or_else(misfit)?;
    shape.extend((declared.element == Element::Complex).then_some(2));
    let count = element_count(&shape).ok_or_else(misfit)?;
    file.spend(count.max(declared.data.len()))?;
    let bytes = declared.data;
    let data = match declared.element {
        Element::Plain(DataType::Bytes) => strings(bytes),
        Element::Packed(bits) if declared.sparsity.is_none() => Some(unpacked(bytes, bits, count)),
        Element::Packed(_) => unsupported!("weights that are both sparse and packed"),
        Element::Complex => elements::from_bytes(DataType::F32, bytes),
        _ => elements::from_bytes(declared.datatype()?, bytes),
    };
    let mut data = data.ok_or_else(misfit)?;
    if let Some(sparsity) = declared.sparsity {
        file.spend(count.saturating_mul(4))?;
        data = dense(sparsity, &shape, &data)?.ok_or_else(misfit)?;
    }
    Tensor::new(shape, data).map_err(|_| misfit())
}

/// A count, the offset of each string and of their end, and then the text.
fn strings(bytes: &[u8]) -> Option<Data> {
    let word = |&word: &[u8; 4]| u32::from_le_bytes(word) as usize;
    let Some((count, words)) = bytes.as_chunks().0.split_first() else {
        return Some(Data::Bytes(Vec::new()));
    };
    let offsets = words.get(..=word(count))?;
    let texts = offsets.windows(2).map(|ends| Some(bytes.get(word(&ends[0])..word(&ends[1]))?.to_vec()));
    texts.collect::<Option<_>>().map(Data::Bytes)
}

/// The lowest bits of a byte come first.
fn unpacked(bytes: &[u8], bits: usize, count: usize) -> Data {
    let fields = |&byte: &u8| (1..=8 / bits).map(move |n| ((byte << (8 - n * bits)) as i8) >> (8 - bits));
    Data::I8(bytes.iter().flat_map(fields).take(count).collect())
}

/// A sparse tensor is a tree with a level for each axis, and then for each axis of its blocks. A
/// level has either every position or a list of them. The values belong to the leaves, in order.
fn dense(sparsity: Table, shape: &[usize], values: &Data) -> Lowered<Option<Data>> {
    let (order, blocked, levels) = (sparsity.ints(0)?, sparsity.ints(1)?, sparsity.each(2, Ok)?);
    let depth = shape.len() + blocked.len();
    let is_order = order.len() == depth && (0..depth.min(64) as i64).all(|axis| order.contains(&axis));
    if !is_order || depth > 2 * shape.len() || levels.len() != depth || shape.contains(&0) {
        return Ok(None);
    }
    // The extent of each axis of the tree, and how far a step along it moves in the dense tensor.
    let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
    let mut axes: Vec<_> = (0..shape.len()).map(|axis| (shape[axis], stride(axis))).collect();
    for (inner, &axis) in (shape.len() as i64..).zip(&blocked) {
        let level = order.iter().position(|&own| own == inner).unwrap_or_default();
        let side = levels[level].index(1)?;
        let outer = axes[..shape.len()].get_mut(axis as usize);
        let Some(outer) = outer.filter(|outer| side != 0 && outer.0.is_multiple_of(side)) else {
            return Ok(None);
        };
        let within = (side, outer.1);
        *outer = (outer.0 / side, outer.1 * side);
        axes.push(within);
    }

    let mut places = vec![0];
    for (level, axis) in levels.into_iter().zip(order) {
        let Some(children) = descend(level, &places, axes[axis as usize])? else { return Ok(None) };
        places = children;
    }
    if places.len() != values.len() {
        return Ok(None);
    }
    let mut sources = vec![values.len(); shape.iter().product()];
    places.into_iter().enumerate().for_each(|(source, place)| sources[place] = source);
    let with_zero = elements::chain(&[values, &Data::zeros(values.datatype(), 1)]);
    Ok(with_zero.map(|all| elements::take(&all, &sources)))
}

fn descend(level: Table, parents: &[usize], (extent, step): (usize, usize)) -> Lowered<Option<Vec<usize>>> {
    let mut children = Vec::new();
    if level.number::<u8>(0)? == 0 {
        parents.iter().for_each(|parent| children.extend((0..extent).map(|i| parent + i * step)));
        return Ok(Some(children));
    }
    let (ends, indices) = (positions(level, 2)?, positions(level, 4)?);
    if ends.len() != parents.len() + 1 || ends[0] != 0 {
        return Ok(None);
    }
    for (parent, ends) in parents.iter().zip(ends.windows(2)) {
        let fits = |own: &&[usize]| own.len() <= extent && own.iter().all(|&i| i < extent);
        let Some(own) = indices.get(ends[0]..ends[1]).filter(fits) else { return Ok(None) };
        children.extend(own.iter().map(|i| parent + i * step));
    }
    Ok(Some(children))
}

/// A list whose width is in `field`, and whose table is in the next.
fn positions(level: Table, field: usize) -> Lowered<Vec<usize>> {
    let list = level.table(field + 1)?;
    Ok(match level.number::<u8>(field)? {
        1 => list.numbers::<u32>(0)?.into_iter().map(|n| n as usize).collect(),
        2 => list.numbers::<u16>(0)?.into_iter().map(usize::from).collect(),
        3 => list.numbers::<u8>(0)?.into_iter().map(usize::from).collect(),
        _ => invalid!("a sparse tensor lacks its positions"),
    })
}
