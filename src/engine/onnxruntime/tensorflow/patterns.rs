//! Regular expressions, which the converter has rewritten from RE2's syntax into the `regex` crate's.

use regex::bytes::{CaptureLocations, Regex};

use super::arguments::{Inputs, Outputs, Text, reserve_strings, total_length};
use crate::engine::onnxruntime::allocator::check_stop;

pub(super) fn find(pattern: &Regex, inputs: &Inputs) -> Outputs {
    inputs.map_texts(|text| Ok(pattern.is_match(text)))
}

/// Takes strings, what to write for a match, and whether to replace every match or only the first.
pub(super) fn replace(pattern: &Regex, inputs: &Inputs) -> Outputs {
    let (texts, rewrite, every) = (inputs.elements::<Text>(0)?, inputs.text(1)?, inputs.flag(2)?);
    reserve_strings(texts.len(), (total_length(texts) + texts.len()).saturating_mul(rewrite.len() + 1))?;
    let mut groups = pattern.capture_locations();
    inputs.map_texts(|text| {
        let (mut replaced, mut done, mut last_end) = (Vec::with_capacity(text.len()), 0, None);
        while let Some(found) = pattern.captures_read_at(&mut groups, text, done) {
            // With some patterns, each search reads the whole rest of the text.
            check_stop()?;
            replaced.extend(&text[done..found.start()]);
            if found.is_empty() && last_end == Some(found.start()) {
                // RE2 allows no empty match straight after another, and moves on by a whole character.
                let Some(width) = first_width(&text[done..]) else { break };
                replaced.extend(&text[done..done + width]);
                done += width;
                continue;
            }
            expand(rewrite, text, &groups, &mut replaced);
            (done, last_end) = (found.end(), Some(found.end()));
            if !every {
                break;
            }
        }
        replaced.extend(&text[done..]);
        Ok(replaced)
    })
}

/// The bytes of the first character, or 1 if the text does not begin with one. To RE2 a surrogate is one.
fn first_width(text: &[u8]) -> Option<usize> {
    if let [0xed, 0xa0..=0xbf, 0x80..=0xbf, ..] = text {
        return Some(3);
    }
    let start = text[..text.len().min(4)].utf8_chunks().next()?;
    Some(start.valid().chars().next().map_or(1, char::len_utf8))
}

/// After a backslash, a digit stands for that group and a backslash for itself.
fn expand(rewrite: &[u8], text: &[u8], groups: &CaptureLocations, replaced: &mut Text) {
    let mut bytes = rewrite.iter();
    while let Some(&byte) = bytes.next() {
        match if byte == b'\\' { bytes.next() } else { None } {
            Some(digit @ b'0'..=b'9') => {
                let (start, end) = groups.get(usize::from(digit - b'0')).unwrap_or_default();
                replaced.extend(&text[start..end]);
            }
            _ => replaced.push(byte),
        }
    }
}
