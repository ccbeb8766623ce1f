//! Finds the names of a model's external data without reading its weights into memory.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::OnnxError;

const MAX_DEPTH: usize = 200;
const MAX_TEXT: u64 = 4096;

/// The locations that a model's tensors give, as written: they may not exist, or lead anywhere.
pub fn external_locations(model: &Path) -> Result<BTreeSet<String>, OnnxError> {
    let scan = || {
        let file = File::open(model)?;
        let end = file.metadata()?.len();
        let mut scanner = Scanner { file: BufReader::new(file), position: 0 };
        scanner.message(Message::Model, end, 0)
    };
    scan().map(BTreeSet::from_iter).map_err(|source| OnnxError::Read { path: model.to_owned(), source })
}

/// The messages of onnx.proto that can hold a tensor.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    SparseTensor,
    Tensor,
    DataEntry,
}

impl Message {
    fn field(self, number: u64) -> Option<Self> {
        Some(match (self, number) {
            (Self::Model, 25) => Self::Function,
            (Self::Model, 7) | (Self::Attribute, 6 | 11) => Self::Graph,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Node, 5) | (Self::Function, 11) => Self::Attribute,
            (Self::Graph, 15) | (Self::Attribute, 22 | 23) => Self::SparseTensor,
            (Self::Graph, 5) | (Self::Attribute, 5 | 10) | (Self::SparseTensor, 1 | 2) => Self::Tensor,
            (Self::Tensor, 13) => Self::DataEntry,
            _ => return None,
        })
    }
}

struct Scanner {
    file: BufReader<File>,
    position: u64,
}

impl Scanner {
    fn message(&mut self, kind: Message, end: u64, depth: usize) -> io::Result<Vec<String>> {
        const DATA_LOCATION: u64 = 14;
        let mut found = Vec::new();
        let mut counts = !matches!(kind, Message::Tensor | Message::DataEntry);
        while self.position < end {
            let tag = self.varint()?;
            let number = tag >> 3;
            let length = match tag & 7 {
                0 => {
                    counts |= self.varint()? == 1 && kind == Message::Tensor && number == DATA_LOCATION;
                    continue;
                }
                1 => 8,
                2 => self.varint()?,
                5 => 4,
                _ => return Err(corrupt()),
            };
            let after = self.position.checked_add(length).filter(|&after| after <= end && depth < MAX_DEPTH);
            let after = after.ok_or_else(corrupt)?;
            match (kind.field(number), kind, number) {
                (Some(inner), ..) => found.extend(self.message(inner, after, depth + 1)?),
                (_, Message::DataEntry, 1) => counts |= self.text(length)? == "location",
                (_, Message::DataEntry, 2) => found.push(self.text(length)?),
                _ => {}
            }
            self.file.seek_relative(after as i64 - self.position as i64)?;
            self.position = after;
        }
        Ok(if counts { found } else { Vec::new() })
    }

    fn text(&mut self, length: u64) -> io::Result<String> {
        let text = io::read_to_string(self.file.by_ref().take(length.min(MAX_TEXT)))?;
        self.position += text.len() as u64;
        Ok(text)
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let mut byte = [0];
            self.file.read_exact(&mut byte)?;
            self.position += 1;
            value |= u64::from(byte[0] & 0x7f) << shift;
            if byte[0] < 0x80 {
                return Ok(value);
            }
        }
        Err(corrupt())
    }
}

fn corrupt() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the ONNX file is truncated or corrupt")
}
