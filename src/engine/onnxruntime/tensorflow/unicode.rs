//! UTF-8 to code points and back.

use super::arguments::{Inputs, Outputs, Text, reject, reserve, splits_of, total_length, vector};

/// What to do with bytes that are not UTF-8, or with a number that is not a character.
#[derive(Clone, Copy)]
enum OnError {
    Reject,
    Ignore,
    Replace(i32),
}

impl OnError {
    /// From TensorFlow's name for it, which is followed by the replacement.
    fn at(inputs: &Inputs, position: usize) -> ort::Result<Self> {
        Ok(match inputs.text(position)? {
            b"strict" => Self::Reject,
            b"ignore" => Self::Ignore,
            _ => Self::Replace(inputs.int(position + 1)? as i32),
        })
    }
}

/// Takes strings, what to do on an error, and whether a control character counts as one. Gives code points,
/// their splits, and the byte of its string at which each begins.
pub(super) fn decode(inputs: &Inputs) -> Outputs {
    let (texts, on_error, replace_controls) =
        (inputs.elements::<Text>(0)?, OnError::at(inputs, 1)?, inputs.flag(3)?);
    let most = total_length(texts);
    reserve(most, size_of::<i32>() + size_of::<i64>())?;
    let (mut points, mut offsets) = (Vec::with_capacity(most), Vec::with_capacity(most));
    let mut counts = Vec::new();
    for (position, text) in texts.iter().enumerate() {
        let (before, mut offset) = (points.len(), 0);
        for (character, width) in characters(text) {
            let point = match (character, on_error) {
                (None, OnError::Reject) => reject!("string {position} is not UTF-8"),
                (Some(character), _) if character >= ' ' || !replace_controls => Some(character as i32),
                (_, OnError::Ignore) => None,
                (_, OnError::Replace(replacement)) => Some(replacement),
                (_, OnError::Reject) => Some(inputs.int(2)? as i32),
            };
            if let Some(point) = point {
                points.push(point);
                offsets.push(offset as i64);
            }
            offset += width;
        }
        counts.push(points.len() - before);
    }
    Ok(vec![vector(points)?, splits_of(counts)?, vector(offsets)?])
}

/// Each character, or `None` for a sequence that is not one, with its width in bytes.
fn characters(text: &[u8]) -> impl Iterator<Item = (Option<char>, usize)> {
    text.utf8_chunks().flat_map(|chunk| {
        let valid = chunk.valid().chars().map(|character| (Some(character), character.len_utf8()));
        valid.chain(Some((None, chunk.invalid().len())).filter(|&(_, width)| width > 0))
    })
}

/// Takes code points, their splits, and what to do on an error.
pub(super) fn encode(inputs: &Inputs) -> Outputs {
    let ((points, splits), on_error) = (inputs.ragged::<i32>(0)?, OnError::at(inputs, 2)?);
    let encode_row = |row: &[i32]| {
        let mut text = String::new();
        for &point in row {
            text.extend(match (char::from_u32(point as u32), on_error) {
                (None, OnError::Reject) => reject!("a number is not a character of Unicode"),
                (None, OnError::Replace(replacement)) => char::from_u32(replacement as u32),
                (character, _) => character,
            });
        }
        Ok(text.into_bytes())
    };
    Ok(vec![vector(splits.rows().map(|row| encode_row(&points[row])).collect::<ort::Result<_>>()?)?])
}
