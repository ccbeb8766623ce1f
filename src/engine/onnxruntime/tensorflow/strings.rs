//! Operators that change, cut or join strings.

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::arguments::{
    Inputs, Outputs, Text, misused, reject, reserve_strings, shaped, total_length, vector,
};

/// C's `isspace`, which unlike Rust's test includes the vertical tab.
pub(super) fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

pub(super) fn trim_start(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_space(byte)).count()..]
}

pub(super) fn trim(text: &[u8]) -> &[u8] {
    let text = trim_start(text);
    &text[..text.len() - text.iter().rev().take_while(|byte| is_space(byte)).count()]
}

pub(super) fn strip(inputs: &Inputs) -> Outputs {
    inputs.map_texts(|text| Ok(trim(text).to_vec()))
}

/// Takes strings, and whether they are UTF-8.
pub(super) fn lower(inputs: &Inputs) -> Outputs {
    change_case(inputs, <[u8]>::to_ascii_lowercase, str::to_lowercase)
}

pub(super) fn upper(inputs: &Inputs) -> Outputs {
    change_case(inputs, <[u8]>::to_ascii_uppercase, str::to_uppercase)
}

fn change_case(inputs: &Inputs, ascii: fn(&[u8]) -> Text, unicode: fn(&str) -> String) -> Outputs {
    if !inputs.flag(1)? {
        return inputs.map_texts(|text| Ok(ascii(text)));
    }
    inputs.map_texts(|text| {
        // TensorFlow passes it to ICU as a C string.
        let before_nul = text.split(|&byte| byte == 0).next().unwrap_or_default();
        Ok(unicode(&String::from_utf8_lossy(before_nul)).into_bytes())
    })
}

fn begins_character(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

/// Takes strings, and whether to count characters of UTF-8 in place of bytes.
pub(super) fn length(inputs: &Inputs) -> Outputs {
    let in_characters = inputs.flag(1)?;
    let counts = |byte: &&u8| !in_characters || begins_character(**byte);
    inputs.map_texts(|text| Ok(text.iter().filter(counts).count() as i32))
}

/// Takes strings, a start and a length for each, and whether those count characters of UTF-8.
pub(super) fn substring(inputs: &Inputs) -> Outputs {
    let cut = if inputs.flag(3)? { cut_characters } else { cut_bytes };
    let mut spans = inputs.elements::<i64>(1)?.iter().zip(inputs.elements::<i64>(2)?);
    inputs.map_texts(|text| {
        let (&start, &length) = spans.next().ok_or_else(misused)?;
        let Some(part) = cut(text, start, length) else {
            reject!("position {start} is outside a string of {} bytes", text.len())
        };
        Ok(part.to_vec())
    })
}

fn cut_bytes(text: &[u8], start: i64, length: i64) -> Option<&[u8]> {
    let start = if start < 0 { start + text.len() as i64 } else { start };
    let rest = text.get(usize::try_from(start).ok()?..)?;
    Some(usize::try_from(length).ok().and_then(|length| rest.get(..length)).unwrap_or(rest))
}

fn cut_characters(text: &[u8], start: i64, length: i64) -> Option<&[u8]> {
    let boundaries = |text| (0..=<[u8]>::len(text)).filter(move |&at| is_boundary(text, at));
    let start = match usize::try_from(start) {
        Ok(start) => boundaries(text).nth(start)?,
        Err(_) if length < 0 => return None,
        Err(_) => boundaries(text).nth_back(start.unsigned_abs() as usize)?,
    };
    let rest = &text[start..];
    Some(&rest[..boundaries(rest).nth(length.max(0) as usize).unwrap_or(rest.len())])
}

fn is_boundary(text: &[u8], at: usize) -> bool {
    at == 0 || text.get(at).is_none_or(|&byte| begins_character(byte))
}

/// Takes strings and a separator, and joins them along their last axis.
pub(super) fn join(inputs: &Inputs) -> Outputs {
    let (texts, separator) = (inputs.elements::<Text>(0)?, inputs.text(1)?);
    let (&width, shape) = inputs.shape(0)?.split_last().ok_or_else(misused)?;
    let count = shape.iter().fold(1, |count: usize, &extent| count.saturating_mul(extent));
    reserve_strings(count, total_length(texts) + texts.len() * separator.len())?;
    let joined = (0..count).map(|row| texts[row * width..][..width].join(separator));
    Ok(vec![shaped(shape, joined.collect())?])
}

/// Takes a vector of strings, the segment of each, the number of segments, and a separator.
pub(super) fn join_segments(inputs: &Inputs) -> Outputs {
    let (texts, segments) = (inputs.vector::<Text>(0)?, inputs.vector::<i64>(1)?);
    let (count, separator) = (inputs.size(2)?, inputs.text(3)?);
    if texts.len() != segments.len() {
        reject!("{} strings have {} segment ids", texts.len(), segments.len());
    }
    reserve_strings(count, 2 * (total_length(texts) + texts.len() * separator.len()))?;
    let mut joined: Vec<Option<Text>> = vec![None; count];
    for (text, &segment) in texts.iter().zip(segments) {
        match usize::try_from(segment).ok().and_then(|segment| joined.get_mut(segment)) {
            Some(Some(so_far)) => so_far.extend(separator.iter().chain(text)),
            Some(empty) => *empty = Some(text.clone()),
            None => reject!("the segment id {segment} is not among {count}"),
        }
    }
    Ok(vec![vector(joined.into_iter().map(Option::unwrap_or_default).collect())?])
}

pub(super) fn decode_base64(inputs: &Inputs) -> Outputs {
    const CONFIG: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    const WEB_SAFE: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::URL_SAFE, CONFIG);
    inputs.map_texts(|text| match WEB_SAFE.decode(text) {
        Ok(bytes) if !text.ends_with(b"=") || text.len().is_multiple_of(4) => Ok(bytes),
        _ => reject!("a string is not web-safe base64, which has - and _ in place of + and /, and no spaces"),
    })
}
