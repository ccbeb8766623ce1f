//! Lines of comma-separated values, as TensorFlow reads them.

use super::arguments::{Inputs, Outputs, Text, misused, reject, reserve_strings, total_length};
use super::examples::append;
use super::numbers::push_parsed;
use crate::tensor::{Data, Tensor};

const FIRST_DEFAULT: usize = 5;

/// Takes lines, a delimiter, whether quotes enclose fields, what stands for a missing value, the columns to keep
/// or none for all, and a default for each kept column. An empty default makes its column required.
pub(super) fn decode(inputs: &Inputs) -> Outputs {
    let (lines, &[delimiter]) = (inputs.elements::<Text>(0)?, inputs.text(1)?) else { return Err(misused()) };
    let (has_quotes, missing, kept) = (inputs.flag(2)?, inputs.text(3)?, inputs.vector::<i64>(4)?);
    let defaults = inputs.0.get(FIRST_DEFAULT..).ok_or_else(misused)?;
    reserve_strings(lines.len().saturating_mul(defaults.len()), total_length(lines))?;
    let mut columns: Vec<_> = defaults.iter().map(|default| Data::zeros(default.datatype(), 0)).collect();
    for (number, line) in lines.iter().enumerate() {
        let all =
            Fields { rest: line, delimiter, has_quotes, ends_in_delimiter: line.ends_with(&[delimiter]) };
        let wanted = kept.last().map_or(defaults.len(), |&last| last as usize) + 1;
        let Some(all) = all.take(wanted).collect::<Option<Vec<_>>>() else {
            reject!("line {number} has a quote or a line break out of place")
        };
        let is_kept = |column: &i64| kept.is_empty() || kept.binary_search(column).is_ok();
        let fields: Vec<_> = (0..).zip(all).filter(|(column, _)| is_kept(column)).collect();
        if fields.len() != defaults.len() {
            reject!("line {number} does not have the {} fields that the model reads", defaults.len());
        }
        for (((place, field), default), column) in fields.into_iter().zip(defaults).zip(&mut columns) {
            if field.is_empty() || field == missing {
                if default.data().is_empty() {
                    reject!("line {number} lacks field {place}, which has no default");
                }
                append(column, default.data())?;
            } else if let Data::Bytes(texts) = column {
                texts.push(field);
            } else if push_parsed(column, &field).is_none() {
                reject!("field {place} of line {number} is not a number of type {}", column.datatype());
            }
        }
    }
    let shape = inputs.shape(0)?;
    columns.into_iter().map(|column| Tensor::new(shape.to_vec(), column).map_err(|_| misused())).collect()
}

/// Gives `None` in place of a field that is malformed.
struct Fields<'a> {
    rest: &'a [u8],
    delimiter: u8,
    has_quotes: bool,
    /// An empty field follows the rest.
    ends_in_delimiter: bool,
}

impl Iterator for Fields<'_> {
    type Item = Option<Text>;

    fn next(&mut self) -> Option<Self::Item> {
        while let [b'\n' | b'\r', rest @ ..] = self.rest {
            self.rest = rest;
        }
        match self.rest {
            [] => std::mem::take(&mut self.ends_in_delimiter).then_some(Some(Vec::new())),
            [b'"', rest @ ..] if self.has_quotes => Some(self.quoted(rest)),
            text => {
                let end = text.iter().position(|&byte| byte == self.delimiter).unwrap_or(text.len());
                self.rest = text.get(end + 1..).unwrap_or_default();
                let is_stray =
                    |&byte: &u8| matches!(byte, b'\n' | b'\r') || (self.has_quotes && byte == b'"');
                Some((!text[..end].iter().any(is_stray)).then(|| text[..end].to_vec()))
            }
        }
    }
}

impl<'a> Fields<'a> {
    fn quoted(&mut self, mut text: &'a [u8]) -> Option<Text> {
        let mut field = Vec::new();
        self.rest = loop {
            match text {
                [b'"'] => break &[],
                [b'"', next, rest @ ..] if *next == self.delimiter => break rest,
                [b'"', byte @ b'"', rest @ ..] | [byte @ (..b'"' | b'#'..), rest @ ..] => {
                    field.push(*byte);
                    text = rest;
                }
                _ => return None,
            }
        };
        Some(field)
    }
}
