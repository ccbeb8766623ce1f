//! Tensors as JSON arrays, flat or nested.

use std::ops::Range;

use super::element::{Dialect, Element};
use super::json::{Reader, write_array};
use crate::engine::elements::with_elements;
use crate::server::error::{ApiError, Result};
use crate::tensor::Data;

/// The memory that one request's tensors may still take. Two bytes of JSON can become eight, or a
/// whole empty string, so the size of the body does not bound it.
pub struct Room {
    left: usize,
    pub limit: usize,
}

impl Room {
    pub fn new(limit: usize) -> Self {
        Self { left: limit, limit }
    }

    #[inline]
    pub fn take(&mut self, bytes: usize) -> Result<()> {
        match self.left.checked_sub(bytes) {
            Some(left) => self.left = left,
            None => return Err(ApiError::TooLarge(self.limit)),
        }
        Ok(())
    }
}

/// Appends one value's elements to `data`, and returns the shape of its nesting.
pub fn read(reader: &mut Reader, data: &mut Data, room: &mut Room) -> Result<Vec<usize>> {
    with_elements!(data, elements => {
        let mut walk = Walk { elements, room, shape: Vec::new(), rank: None };
        walk.value(reader, 0)?;
        Ok(walk.shape)
    })
}

/// The extent of a level whose first array is still open.
const UNKNOWN: usize = usize::MAX;

struct Walk<'a, T> {
    elements: &'a mut Vec<T>,
    room: &'a mut Room,
    shape: Vec<usize>,
    /// The level of the first element, which all others must share.
    rank: Option<usize>,
}

impl<T: Element> Walk<'_, T> {
    #[inline]
    fn value(&mut self, reader: &mut Reader, level: usize) -> Result<()> {
        if reader.peek() == Some(b'[') && self.rank != Some(level) {
            return self.array(reader, level);
        }
        if self.shape.len() != level {
            return Err(reader.expected("an array like its neighbours"));
        }
        self.rank = Some(level);
        let element = T::read_json(reader)?;
        self.room.take(element.held_bytes())?;
        self.elements.push(element);
        Ok(())
    }

    fn array(&mut self, reader: &mut Reader, level: usize) -> Result<()> {
        if self.shape.len() == level {
            self.shape.push(UNKNOWN);
        }
        let mut start = reader.clone();
        let count = reader.array(|reader| self.value(reader, level + 1))?;
        match self.shape[level] {
            UNKNOWN => self.shape[level] = count,
            extent if extent == count => {}
            extent => return Err(start.expected(&format!("an array of {extent} like its neighbours"))),
        }
        Ok(())
    }
}

/// Whether arrays nested as `nesting` have `shape`, if neighbouring axes may be flattened into one.
/// The right number of elements is not enough: three arrays of two are not a [2, 3] tensor.
pub fn matches_shape(nesting: &[usize], shape: &[usize]) -> bool {
    let mut extents = shape.iter();
    nesting.iter().all(|&length| {
        let mut covered = 1usize;
        while covered < length {
            let Some(&extent) = extents.next() else { return false };
            covered = covered.saturating_mul(extent);
        }
        covered == length
    })
}

/// Writes a range of `data` nested as `shape`, which must hold as many elements.
pub fn write(
    out: &mut Vec<u8>,
    data: &Data,
    range: Range<usize>,
    shape: &[usize],
    dialect: Dialect,
) -> Result<()> {
    with_elements!(data, elements => write_elements(out, &elements[range], shape, dialect))
}

fn write_elements<T: Element>(
    out: &mut Vec<u8>,
    elements: &[T],
    shape: &[usize],
    dialect: Dialect,
) -> Result<()> {
    match *shape {
        [] => elements[0].write_json(out, dialect),
        [_] => write_array(out, elements, |out, element| element.write_json(out, dialect)),
        [rows, ref inner @ ..] => {
            let stride = elements.len().checked_div(rows).unwrap_or_default();
            write_array(out, 0..rows, |out, row| {
                write_elements(out, &elements[row * stride..][..stride], inner, dialect)
            })
        }
    }
}
