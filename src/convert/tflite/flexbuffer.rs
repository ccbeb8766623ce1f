//! The options of a custom operator, which are a FlexBuffers map of numbers and lists of numbers.

use crate::convert::graph::{Lowered, extent, invalid, unsupported};

const MAX_ENTRIES: usize = 256;
const MAX_KEY_BYTES: usize = 256;

const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const MAP: u8 = 9;
const VECTOR: u8 = 10;
const INT_VECTOR: u8 = 11;
const FLOAT_VECTOR: u8 = 13;
const BOOL: u8 = 26;

/// A value in a cell of `width` bytes. Its `tag` holds its type, and the width of what it points to.
#[derive(Clone, Copy)]
struct Cell<'a> {
    bytes: &'a [u8],
    position: usize,
    width: usize,
    tag: u8,
}

impl Cell<'_> {
    fn unsigned(self) -> Option<u64> {
        let bytes = self.bytes.get(self.position..)?.get(..self.width)?;
        let is_possible = matches!(self.width, 1 | 2 | 4 | 8);
        is_possible.then(|| bytes.iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte)))
    }

    fn number(self) -> Option<f64> {
        let (bits, unused) = (self.unsigned()?, 64 - 8 * self.width);
        match (self.tag >> 2, self.width) {
            (INT, _) => Some(((bits << unused) as i64 >> unused) as f64),
            (UINT | BOOL, _) => Some(bits as f64),
            (FLOAT, 4) => Some(f32::from_bits(bits as u32).into()),
            (FLOAT, 8) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    /// The first cell of what this one points back to.
    fn target(self) -> Option<Self> {
        let position = self.position.checked_sub(self.unsigned()? as usize)?;
        Some(Self { position, width: 1 << (self.tag & 3), ..self })
    }

    fn before(self, cells: usize) -> Option<Self> {
        Some(Self { position: self.position.checked_sub(cells * self.width)?, ..self })
    }

    /// The cells of the vector that begins here. If no common `tag` is given, a tag for each cell follows the
    /// cells.
    fn elements(self, tag: Option<u8>) -> Option<Vec<Self>> {
        let count = usize::try_from(self.before(1)?.unsigned()?).ok().filter(|&n| n <= self.bytes.len())?;
        let element = |index: usize| {
            let tag = tag.or_else(|| self.bytes.get(self.position + count * self.width + index).copied())?;
            Some(Self { position: self.position + index * self.width, tag, ..self })
        };
        (0..count).map(element).collect()
    }

    fn numbers(self) -> Option<Vec<f64>> {
        let cells = match self.tag >> 2 {
            VECTOR => self.target()?.elements(None)?,
            kind @ INT_VECTOR..=FLOAT_VECTOR => self.target()?.elements(Some((kind - VECTOR) << 2))?,
            _ => vec![self],
        };
        cells.into_iter().map(Self::number).collect()
    }
}

fn root(bytes: &[u8]) -> Option<Cell<'_>> {
    let [rest @ .., tag, width] = bytes else { return None };
    Cell { bytes, position: rest.len(), width: (*width).into(), tag: *tag }.before(1)
}

/// The options of a Flex operator are two strings: its name, and TensorFlow's encoding of the node.
pub fn flex_node(bytes: &[u8]) -> Option<&[u8]> {
    let [_, node] = root(bytes).filter(|root| root.tag >> 2 == VECTOR)?.target()?.elements(None)?[..] else {
        return None;
    };
    let text = node.target()?;
    bytes.get(text.position..)?.get(..usize::try_from(text.before(1)?.unsigned()?).ok()?)
}

fn entries(bytes: &[u8]) -> Option<Vec<(String, Cell<'_>)>> {
    if bytes.len() < 2 {
        return Some(Vec::new());
    }
    let values = root(bytes).filter(|root| root.tag >> 2 == MAP)?.target()?;
    let key_width = values.before(2)?.unsigned().filter(|&width| width <= 8)? as usize;
    let keys = Cell { width: key_width, ..values.before(3)?.target()? }.elements(Some(0))?;
    let entry = |(key, value): (Cell, _)| {
        let text = bytes.get(key.target()?.position..)?;
        let length = text.iter().take(MAX_KEY_BYTES).position(|&byte| byte == 0)?;
        Some((String::from_utf8_lossy(&text[..length]).into_owned(), value))
    };
    (keys.len() <= MAX_ENTRIES).then_some(keys)?.into_iter().zip(values.elements(None)?).map(entry).collect()
}

pub struct Attributes<'a>(Vec<(String, Cell<'a>)>);

impl<'a> Attributes<'a> {
    /// Refuses any name that is not in `known`. Those that begin with `_` are an exporter's own notes.
    pub fn read(bytes: &'a [u8], known: &str) -> Lowered<Self> {
        let Some(entries) = entries(bytes) else { invalid!("its options cannot be read") };
        for (name, _) in &entries {
            if !name.starts_with('_') && !known.split_whitespace().any(|known| known == name) {
                unsupported!("the option {name:?}");
            }
        }
        Ok(Self(entries))
    }

    fn find(&self, name: &str) -> Option<Cell<'a>> {
        self.0.iter().find(|(key, _)| key == name).map(|&(_, cell)| cell)
    }

    pub fn numbers(&self, name: &str) -> Lowered<Vec<f64>> {
        let Some(numbers) = self.find(name).and_then(Cell::numbers) else {
            invalid!("its option {name} is missing or is not a number")
        };
        Ok(numbers)
    }

    pub fn number(&self, name: &str) -> Lowered<f64> {
        let [number] = self.numbers(name)?[..] else { invalid!("its option {name} is not one number") };
        Ok(number)
    }

    pub fn number_or(&self, name: &str, default: f64) -> Lowered<f64> {
        self.find(name).map_or(Ok(default), |_| self.number(name))
    }

    /// A number that is at least one.
    pub fn count(&self, name: &str) -> Lowered<usize> {
        match extent(self.number(name)? as i64)? {
            0 => invalid!("its option {name} is 0"),
            count => Ok(count),
        }
    }
}
