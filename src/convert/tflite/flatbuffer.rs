//! Reads FlatBuffers tables by field number, checking every offset.

use std::cell::Cell;

use bytemuck::Pod;

use crate::convert::graph::{LowerError, Lowered, invalid};

/// Reading may make this many bytes, and `GROWTH` more for each one in the file.
const ALLOWANCE: usize = 1 << 26;
const GROWTH: usize = 32;
/// About what a table takes once it is read.
const TABLE_COST: usize = 128;

pub struct File<'a> {
    bytes: &'a [u8],
    /// Offsets may share one target, so a small file can describe a huge model.
    allowance: Cell<usize>,
}

fn outside() -> LowerError {
    LowerError::Invalid("it points beyond its own end; copy or download it again".to_owned())
}

impl<'a> File<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, allowance: Cell::new(ALLOWANCE + GROWTH * bytes.len()) }
    }

    pub fn spend(&self, bytes: usize) -> Lowered<()> {
        let Some(left) = self.allowance.get().checked_sub(bytes) else {
            invalid!("it describes far more data than it holds")
        };
        self.allowance.set(left);
        Ok(())
    }

    pub fn range(&self, start: usize, length: usize) -> Lowered<&'a [u8]> {
        self.bytes.get(start..).and_then(|rest| rest.get(..length)).ok_or_else(outside)
    }

    fn number<T: Pod>(&self, position: usize) -> Lowered<T> {
        self.range(position, size_of::<T>()).map(bytemuck::pod_read_unaligned)
    }

    fn follow(&self, position: usize) -> Lowered<usize> {
        Ok(position + self.number::<u32>(position)? as usize)
    }

    /// The table that the offset at `position` leads to. The root's offset is at 0.
    pub fn table(&'a self, position: usize) -> Lowered<Table<'a>> {
        let start = self.follow(position)?;
        let layout = start.checked_add_signed(-(self.number::<i32>(start)? as isize)).ok_or_else(outside)?;
        let length = usize::from(self.number::<u16>(layout)?);
        let slots = self.range(layout, length)?.get(4..).ok_or_else(outside)?;
        Ok(Table { file: self, start, slots: slots.as_chunks().0 })
    }
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub file: &'a File<'a>,
    start: usize,
    /// Where each field lies after `start`, or zero if it is left out.
    slots: &'a [[u8; 2]],
}

impl<'a> Table<'a> {
    fn position(&self, field: usize) -> Option<usize> {
        let offset = u16::from_le_bytes(*self.slots.get(field)?);
        (offset != 0).then(|| self.start + usize::from(offset))
    }

    pub fn has(&self, field: usize) -> bool {
        self.position(field).is_some()
    }

    /// The first field that is present, from `field` on.
    pub fn first_from(&self, field: usize) -> Option<usize> {
        (field..self.slots.len()).find(|&field| self.has(field))
    }

    pub fn number_or<T: Pod>(&self, field: usize, default: T) -> Lowered<T> {
        self.position(field).map_or(Ok(default), |position| self.file.number(position))
    }

    pub fn number<T: Pod>(&self, field: usize) -> Lowered<T> {
        self.number_or(field, T::zeroed())
    }

    /// A 32-bit field.
    pub fn int(&self, field: usize) -> Lowered<i64> {
        self.number::<i32>(field).map(i64::from)
    }

    /// A 32-bit field that counts or numbers something.
    pub fn index(&self, field: usize) -> Lowered<usize> {
        Ok(self.number::<u32>(field)? as usize)
    }

    pub fn flag(&self, field: usize) -> Lowered<bool> {
        Ok(self.number::<u8>(field)? != 0)
    }

    /// A table that is left out reads as one whose fields all are.
    pub fn table(&self, field: usize) -> Lowered<Self> {
        self.position(field).map_or(Ok(Self { slots: &[], ..*self }), |position| self.file.table(position))
    }

    /// Where a vector's elements begin, and their bytes.
    fn vector(&self, field: usize, width: usize) -> Lowered<(usize, &'a [u8])> {
        let Some(position) = self.position(field) else { return Ok((0, &[])) };
        let start = self.file.follow(position)?;
        let length = self.file.number::<u32>(start)? as usize;
        Ok((start + 4, self.file.range(start + 4, length * width)?))
    }

    pub fn bytes(&self, field: usize) -> Lowered<&'a [u8]> {
        Ok(self.vector(field, 1)?.1)
    }

    pub fn numbers<T: Pod>(&self, field: usize) -> Lowered<Vec<T>> {
        let (_, bytes) = self.vector(field, size_of::<T>())?;
        self.file.spend(bytes.len())?;
        Ok(bytemuck::pod_collect_to_vec(bytes))
    }

    /// A vector of 32-bit integers.
    pub fn ints(&self, field: usize) -> Lowered<Vec<i64>> {
        Ok(self.numbers::<i32>(field)?.into_iter().map(i64::from).collect())
    }

    pub fn text(&self, field: usize) -> Lowered<String> {
        let bytes = self.bytes(field)?;
        self.file.spend(bytes.len())?;
        Ok(String::from_utf8_lossy(bytes).into_owned())
    }

    /// Reads each table of a vector.
    pub fn each<T>(&self, field: usize, mut read: impl FnMut(Self) -> Lowered<T>) -> Lowered<Vec<T>> {
        let (start, offsets) = self.vector(field, 4)?;
        self.file.spend(offsets.len() / 4 * TABLE_COST)?;
        (start..start + offsets.len()).step_by(4).map(|position| read(self.file.table(position)?)).collect()
    }
}
