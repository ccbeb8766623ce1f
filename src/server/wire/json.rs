//! A pull parser for request bodies.
//!
//! serde_json cannot serve here: clients write bare `NaN` and `Infinity`, and a tensor's numbers
//! should go straight into a buffer of the type that its neighbouring keys name.

use std::borrow::Cow;

use fast_float2::FastFloat;

use crate::server::error::{ApiError, Result, invalid, quote};

/// How deep arrays and objects may nest.
const MAX_DEPTH: usize = 64;
/// Whether a byte can be part of a number or a literal.
const IN_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0u8);
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
        byte += 1;
    }
    table
};

/// A clone remembers the position, so that a value can be read later.
#[derive(Clone)]
pub struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self> {
        let text = str::from_utf8(bytes).map_err(|error| {
            if crate::picture::format_of(bytes).is_some() {
                return invalid!(
                    "the body is a picture, not JSON; send it to POST /models/NAME, and serve the model with \
                     a `task` that takes pictures, such as image-classification"
                );
            }
            invalid!(
                "the body is not UTF-8 JSON ({error}); binary tensors need the header \
                 Inference-Header-Content-Length, and a compressed body needs Content-Encoding"
            )
        })?;
        Ok(Self { text: text.strip_prefix('\u{feff}').unwrap_or(text), at: 0, depth: 0 })
    }

    pub fn remaining(&self) -> usize {
        self.text.len() - self.at
    }

    /// The first byte of whatever comes next.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\n' | b'\r' | b'\t') => self.at += 1,
                next => return next.copied(),
            }
        }
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[cold]
    pub fn expected(&mut self, what: &str) -> ApiError {
        self.peek();
        let found: String = self.text[self.at..].chars().take(24).collect();
        match found.as_str() {
            "" => invalid!("expected {what}, but the JSON ends at byte {}", self.at),
            found => invalid!("expected {what} at byte {} of the JSON, but found {}", self.at, quote(found)),
        }
    }

    /// Reads a number or a literal, if `parse` takes it.
    #[inline]
    pub fn word<T>(&mut self, parse: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        self.peek();
        let rest = &self.text[self.at..];
        let length = rest.bytes().position(|byte| !IN_WORD[usize::from(byte)]).unwrap_or(rest.len());
        let value = parse(&rest[..length])?;
        self.at += length;
        Some(value)
    }

    /// Reads a number, if `accept` takes it. This spares [`Self::word`]'s search for the number's end.
    #[inline]
    pub fn float<F: FastFloat, T>(&mut self, accept: impl FnOnce(F) -> Option<T>) -> Option<T> {
        self.peek();
        let rest = &self.text.as_bytes()[self.at..];
        let (number, length) = fast_float2::parse_partial(rest).ok()?;
        let is_whole_word = rest.get(length).is_none_or(|&next| !IN_WORD[usize::from(next)]);
        let value = accept(number).filter(|_| is_whole_word)?;
        self.at += length;
        Some(value)
    }

    pub fn string(&mut self) -> Result<Cow<'a, str>> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a string in double quotes"));
        }
        let (start, bytes) = (self.at, self.text.as_bytes());
        let (mut end, mut has_escapes) = (start + 1, false);
        loop {
            match bytes.get(end) {
                Some(b'"') => break,
                Some(b'\\') => (end, has_escapes) = (end + 2, true),
                Some(_) => end += 1,
                None => return Err(invalid!("the string at byte {start} of the JSON never ends")),
            }
        }
        self.at = end + 1;
        if !has_escapes {
            return Ok(Cow::Borrowed(&self.text[start + 1..end]));
        }
        serde_json::from_str(&self.text[start..=end])
            .map(Cow::Owned)
            .map_err(|error| invalid!("the string at byte {start} of the JSON is malformed: {error}"))
    }

    /// Calls `item` at each element, and returns how many there were.
    #[inline]
    pub fn array(&mut self, item: impl FnMut(&mut Self) -> Result<()>) -> Result<usize> {
        self.sequence(b'[', b']', item)
    }

    /// Calls `member` at the value of each key. A key whose value is `null` counts as absent.
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.entries(|reader, key| {
            let is_null =
                reader.peek() == Some(b'n') && reader.word(|word| (word == "null").then_some(())).is_some();
            if is_null { Ok(()) } else { member(reader, key) }
        })
    }

    /// Calls `member` at the value of each key, `null` or not.
    pub fn entries(&mut self, mut member: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        let entry = |reader: &mut Self| {
            let key = reader.string()?;
            if reader.eat(b':') { member(reader, &key) } else { Err(reader.expected("':'")) }
        };
        self.sequence(b'{', b'}', entry).map(drop)
    }

    #[inline]
    fn sequence(
        &mut self,
        open: u8,
        close: u8,
        mut item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<usize> {
        if !self.eat(open) {
            return Err(self.expected(if open == b'[' { "an array" } else { "an object" }));
        }
        if self.eat(close) {
            return Ok(0);
        }
        if self.depth == MAX_DEPTH {
            return Err(invalid!("the JSON nests deeper than the limit of {MAX_DEPTH} levels"));
        }
        self.depth += 1;
        let mut count = 0;
        loop {
            item(self)?;
            count += 1;
            if !self.eat(b',') {
                break;
            }
        }
        self.depth -= 1;
        if self.eat(close) {
            Ok(count)
        } else {
            Err(self.expected(&format!("',' or '{}'", char::from(close))))
        }
    }

    /// Passes over one value of any kind.
    pub fn skip(&mut self) -> Result<()> {
        match self.peek() {
            Some(b'[') => self.array(Self::skip).map(drop),
            Some(b'{') => self.entries(|reader, _| reader.skip()),
            Some(b'"') => self.string().map(drop),
            _ => {
                let is_value =
                    |word: &str| matches!(word, "true" | "false" | "null") || word.parse::<f32>().is_ok();
                self.word(|word| is_value(word).then_some(())).ok_or_else(|| self.expected("a value"))
            }
        }
    }

    /// Passes over one value, and returns its JSON.
    pub fn raw_value(&mut self) -> Result<&'a str> {
        self.peek();
        let start = self.at;
        self.skip().map(|()| &self.text[start..self.at])
    }

    pub fn finish(mut self) -> Result<()> {
        match self.peek() {
            None => Ok(()),
            Some(_) => Err(self.expected("nothing more")),
        }
    }
}

/// The string that an object gives for `key`. Nothing after it is read.
pub fn find_string(body: &[u8], key: &str) -> Result<Option<String>> {
    let mut reader = Reader::new(body)?;
    if !reader.eat(b'{') {
        return Err(reader.expected("an object"));
    }
    while reader.peek() == Some(b'"') {
        let is_wanted = reader.string()? == key;
        if reader.eat(b':') && is_wanted && reader.peek() != Some(b'n') {
            return Ok(Some(reader.string()?.into_owned()));
        }
        reader.skip()?;
        reader.eat(b',');
    }
    Ok(None)
}

/// Fails if a key that was already read comes again, since either reading could be the one meant.
pub fn set_once<T>(place: &mut Option<T>, key: &str, value: T) -> Result<()> {
    match place.replace(value) {
        None => Ok(()),
        Some(_) => Err(invalid!("the key {} is given twice", quote(key))),
    }
}

pub fn write_string(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("writing to a vector cannot fail");
}

/// Writes `items` between brackets, with commas.
pub fn write_array<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T) -> Result<()>,
) -> Result<()> {
    out.push(b'[');
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item)?;
    }
    out.push(b']');
    Ok(())
}
