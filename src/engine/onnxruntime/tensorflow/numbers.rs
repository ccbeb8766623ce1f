//! Strings to numbers and back.

use std::str::FromStr;

use super::arguments::{Inputs, Outputs, Text, misused, reject, reserve_strings, shaped, total_length};
use super::strings::trim;
use crate::engine::elements::with_elements;
use crate::tensor::{Data, Tensor};

/// Adds the number that `text` spells to `numbers`, or gives `None` if it spells none of their type.
pub(super) fn push_parsed(numbers: &mut Data, text: &[u8]) -> Option<()> {
    fn push<T: FromStr>(numbers: &mut Vec<T>, text: &[u8]) -> Option<()> {
        numbers.push(str::from_utf8(trim(text)).ok()?.parse().ok()?);
        Some(())
    }
    with_elements!(numbers, numbers => push(numbers, text), _ => None)
}

/// Takes strings, and a tensor of the type to give.
pub(super) fn parse(inputs: &Inputs) -> Outputs {
    let datatype = inputs.tensor(1)?.datatype();
    let mut numbers = Data::zeros(datatype, 0);
    for (position, text) in inputs.elements::<Text>(0)?.iter().enumerate() {
        if push_parsed(&mut numbers, text).is_none() {
            reject!("string {position} is not a number of type {datatype}");
        }
    }
    Ok(vec![Tensor::new(inputs.shape(0)?.to_vec(), numbers).map_err(|_| misused())?])
}

/// Takes FP64 numbers, and how many digits to write after the point.
pub(super) fn format_floats(inputs: &Inputs) -> Outputs {
    let (numbers, digits) = (inputs.elements::<f64>(0)?, inputs.size(1)?);
    let longest = |number: &f64| digits + 4 + number.abs().min(f64::MAX).log10() as usize;
    reserve_strings(numbers.len(), numbers.iter().map(longest).sum())?;
    let written =
        |number: &f64| if number.is_nan() { "nan".to_owned() } else { format!("{number:.digits$}") };
    Ok(vec![shaped(inputs.shape(0)?, numbers.iter().map(|number| written(number).into_bytes()).collect())?])
}

/// Takes numbers as strings, the least width, and whether to fill it with zeros in place of spaces.
pub(super) fn pad(inputs: &Inputs) -> Outputs {
    let (texts, width, with_zeros) = (inputs.elements::<Text>(0)?, inputs.size(1)?, inputs.flag(2)?);
    reserve_strings(texts.len(), texts.len().saturating_mul(width).saturating_add(total_length(texts)))?;
    inputs.map_texts(|text| {
        let missing = width.saturating_sub(text.len());
        // Zeros go after the sign, and never before "inf" or "nan".
        Ok(match text.iter().position(u8::is_ascii_digit).filter(|_| with_zeros) {
            Some(digits) => [&text[..digits], &vec![b'0'; missing], &text[digits..]].concat(),
            None => [&vec![b' '; missing], text].concat(),
        })
    })
}

/// Takes strings of one length, a tensor of the type to read them as, and whether they are little-endian.
pub(super) fn decode_raw(inputs: &Inputs) -> Outputs {
    fn read<T: bytemuck::CheckedBitPattern>(numbers: &mut Vec<T>, bytes: &[u8]) -> Option<()> {
        for each in bytes.chunks_exact(size_of::<T>()) {
            numbers.push(bytemuck::checked::try_pod_read_unaligned(each).ok()?);
        }
        Some(())
    }
    let (texts, datatype) = (inputs.elements::<Text>(0)?, inputs.tensor(1)?.datatype());
    let (length, width) = (texts.first().map_or(0, Vec::len), datatype.width().ok_or_else(misused)?);
    if !length.is_multiple_of(width) || texts.iter().any(|text| text.len() != length) {
        reject!("strings that hold {datatype} numbers must have one length, and a multiple of {width}");
    }
    let mut bytes = texts.concat();
    if !inputs.flag(2)? {
        bytes.chunks_mut(width).for_each(<[u8]>::reverse);
    }
    let mut numbers = Data::zeros(datatype, 0);
    with_elements!(&mut numbers, numbers => read(numbers, &bytes), _ => None).ok_or_else(misused)?;
    Ok(vec![Tensor::new([inputs.shape(0)?, &[length / width]].concat(), numbers).map_err(|_| misused())?])
}
