//! Serialized `tf.Example` messages.
//!
//! They are read by hand, as TensorFlow reads them: a feature that the model does not ask for is passed over
//! unread, whatever it holds, and a name need not be UTF-8.

use std::collections::HashMap;

use prost::encoding::decode_varint;

use super::arguments::{
    Inputs, Outputs, STRING_BYTES, Text, misused, reject, reserve, saturating_sum, splits_of, total_length,
};
use crate::tensor::{Data, DataType, Tensor};

const FIRST_DEFAULT: usize = 4;

/// How many values an example must have for a feature.
#[derive(Clone, Copy, PartialEq)]
enum Count {
    Exactly(usize),
    MultipleOf(usize),
    Any,
}

struct Column<'a> {
    name: String,
    count: Count,
    default: &'a Data,
    values: Data,
    lengths: Vec<usize>,
}

/// Takes a vector of examples and, for the features, their names, their exact sizes or -1, and the sizes of
/// their steps or -1. Then comes each one's default, which also gives its type, and is empty if it has none.
/// Gives each feature's values and row splits.
pub(super) fn parse(inputs: &Inputs) -> Outputs {
    let (examples, names) = (inputs.vector::<Text>(0)?, inputs.vector::<Text>(1)?);
    let sizes = inputs.vector::<i64>(2)?.iter().zip(inputs.vector::<i64>(3)?);
    let mut columns = Vec::new();
    for (position, (name, (&exact, &step))) in (FIRST_DEFAULT..).zip(names.iter().zip(sizes)) {
        let default = inputs.tensor(position)?.data();
        let count = match (usize::try_from(exact), usize::try_from(step)) {
            (Ok(size), _) => Count::Exactly(size),
            (_, Ok(size)) => Count::MultipleOf(size),
            _ => Count::Any,
        };
        let (name, values) = (String::from_utf8_lossy(name).into_owned(), Data::zeros(default.datatype(), 0));
        columns.push(Column { name, count, default, values, lengths: Vec::new() });
    }
    let features = find_features(examples, names, &columns)?;
    let width = columns.len().max(1);
    let rows = || features.chunks(width);
    let sizes =
        rows().flat_map(|row| columns.iter().zip(row).map(|(column, feature)| column.bytes_for(feature)));
    reserve(1, saturating_sum(sizes))?;
    for (number, row) in rows().enumerate() {
        columns.iter_mut().zip(row).try_for_each(|(column, feature)| column.add(feature, number))?;
    }
    let mut outputs = Vec::new();
    for Column { values, lengths, .. } in columns {
        outputs
            .extend([Tensor::new(vec![values.len()], values).map_err(|_| misused())?, splits_of(lengths)?]);
    }
    Ok(outputs)
}

/// For each example, the encoded `Feature` of each column. It is empty if the example lacks it.
fn find_features<'a>(examples: &'a [Text], names: &[Text], columns: &[Column]) -> ort::Result<Vec<&'a [u8]>> {
    reserve(examples.len(), columns.len() * size_of::<&[u8]>())?;
    let places: HashMap<&[u8], usize> = names.iter().map(Vec::as_slice).zip(0..columns.len()).collect();
    let mut features = vec![&[][..]; examples.len() * columns.len()];
    for (number, example) in examples.iter().enumerate() {
        let read = for_each_feature(example, |name, feature| {
            // The last of a name counts, but one with no kind does not hide an earlier dense feature.
            if let Some(&place) = places.get(name)
                && (!feature.is_empty() || columns[place].count == Count::Any)
            {
                features[number * columns.len() + place] = feature;
            }
        });
        if read.is_none() {
            reject!("string {number} is not a serialized tf.Example");
        }
    }
    Ok(features)
}

impl Column<'_> {
    /// The most memory that one example adds. An integer may take a single byte there.
    fn bytes_for(&self, feature: &[u8]) -> usize {
        let for_values = match (self.default, next_field(&mut &*feature)) {
            (Data::Bytes(_), Some((_, Field::Bytes(list)))) => {
                fields(list).map_while(|field| field).count() * STRING_BYTES + list.len()
            }
            (Data::Bytes(default), _) => default.len() * STRING_BYTES + total_length(default),
            (default, _) => feature.len().max(default.len()) * size_of::<i64>(),
        };
        for_values + 2 * size_of::<i64>()
    }

    fn add(&mut self, feature: &[u8], example: usize) -> ort::Result<()> {
        let (name, before, datatype) = (&self.name, self.values.len(), self.values.datatype());
        if feature.is_empty() {
            if let Count::Exactly(_) = self.count {
                if self.default.is_empty() {
                    reject!("example {example} lacks the feature {name:?}, which has no default");
                }
                append(&mut self.values, self.default)?;
            }
        } else {
            let Some((kind @ 1..=3, Field::Bytes(list))) = next_field(&mut &*feature) else {
                reject!("the feature {name:?} of example {example} is damaged")
            };
            let expected =
                [DataType::Bytes, DataType::F32, DataType::I64].iter().position(|&t| t == datatype);
            let [given, expected] = [kind as usize - 1, expected.ok_or_else(misused)?]
                .map(|kind| ["a bytes_list", "a float_list", "an int64_list"][kind]);
            if given != expected {
                reject!(
                    "the feature {name:?} of example {example} is {given}, and the model takes {expected}"
                );
            }
            if read_list(list, &mut self.values).is_none() {
                reject!("the feature {name:?} of example {example} is damaged");
            }
        }
        let length = self.values.len() - before;
        let wanted = match self.count {
            Count::Exactly(size) if length != size => size.to_string(),
            Count::MultipleOf(size) if !length.is_multiple_of(size) => format!("a multiple of {size}"),
            _ => {
                self.lengths.push(length);
                return Ok(());
            }
        };
        reject!("the feature {name:?} of example {example} has {length} values, and the model takes {wanted}")
    }
}

/// Adds a column's default to its values.
pub(super) fn append(values: &mut Data, default: &Data) -> ort::Result<()> {
    match (values, default) {
        (Data::Bytes(values), Data::Bytes(default)) => values.extend_from_slice(default),
        (Data::F32(values), Data::F32(default)) => values.extend(default),
        (Data::F64(values), Data::F64(default)) => values.extend(default),
        (Data::I32(values), Data::I32(default)) => values.extend(default),
        (Data::I64(values), Data::I64(default)) => values.extend(default),
        _ => return Err(misused()),
    }
    Ok(())
}

/// Gives `None` if the example is damaged. Examples that are joined end to end count as one.
fn for_each_feature<'a>(example: &'a [u8], mut visit: impl FnMut(&[u8], &'a [u8])) -> Option<()> {
    for field in fields(example) {
        let (1, Field::Bytes(features)) = field? else { continue };
        for entry in fields(features) {
            let (1, Field::Bytes(mut entry)) = entry? else { return None };
            match (next_field(&mut entry)?, next_field(&mut entry)?, entry) {
                ((1, Field::Bytes(name)), (2, Field::Bytes(feature)), [])
                | ((2, Field::Bytes(feature)), (1, Field::Bytes(name)), []) => visit(name, feature),
                _ => return None,
            }
        }
    }
    Some(())
}

/// Numbers are packed in one field, or each has its own. TensorFlow reads nothing after packed ones.
fn read_list(list: &[u8], values: &mut Data) -> Option<()> {
    for (position, field) in fields(list).enumerate() {
        match (&mut *values, field?) {
            (Data::Bytes(texts), (1, Field::Bytes(text))) => texts.push(text.to_vec()),
            (Data::F32(floats), (1, Field::Fixed32(bytes))) => floats.push(f32::from_le_bytes(bytes)),
            (Data::I64(ints), (1, Field::Varint(int))) => ints.push(int as i64),
            (Data::F32(floats), (1, Field::Bytes(packed))) if position == 0 => {
                let (whole, []) = packed.as_chunks() else { return None };
                floats.extend(whole.iter().copied().map(f32::from_le_bytes));
                break;
            }
            (Data::I64(ints), (1, Field::Bytes(mut packed))) if position == 0 => {
                while !packed.is_empty() {
                    ints.push(decode_varint(&mut packed).ok()? as i64);
                }
                break;
            }
            _ => return None,
        }
    }
    Some(())
}

enum Field<'a> {
    Varint(u64),
    Fixed64,
    Bytes(&'a [u8]),
    Fixed32([u8; 4]),
}

/// Each field of a message with its number, or `None` in place of one that is damaged.
fn fields(mut message: &[u8]) -> impl Iterator<Item = Option<(u64, Field<'_>)>> {
    std::iter::from_fn(move || (!message.is_empty()).then(|| next_field(&mut message)))
}

fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u64, Field<'a>)> {
    let key = decode_varint(message).ok()?;
    let field = match key & 7 {
        0 => Field::Varint(decode_varint(message).ok()?),
        1 => message.split_off(..8).map(|_| Field::Fixed64)?,
        2 => {
            let length = decode_varint(message).ok()?.try_into().ok()?;
            Field::Bytes(message.split_off(..length)?)
        }
        5 => Field::Fixed32(message.split_off(..4)?.try_into().ok()?),
        _ => return None,
    };
    Some((key >> 3, field))
}
