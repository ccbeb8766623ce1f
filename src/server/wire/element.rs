//! One tensor element, in JSON and in raw bytes.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use half::{bf16, f16};

use super::json::{Reader, write_string};
use crate::server::error::{Result, invalid};

/// How to write what JSON has no form for.
#[derive(Clone, Copy)]
pub enum Dialect {
    /// Non-finite floats are the strings `"NaN"`, `"Infinity"` and `"-Infinity"`. Unlike bare words
    /// they pass every JSON parser, and unlike `null` they lose nothing. NumPy reads them as floats.
    OpenInference,
    /// Non-finite floats are bare words, and strings that are not text are `{"b64": ...}`.
    TensorFlow { always_base64: bool },
}

pub trait Element: Sized + Clone {
    fn read_json(reader: &mut Reader) -> Result<Self>;
    fn write_json(&self, out: &mut Vec<u8>, dialect: Dialect) -> Result<()>;
    /// `None` unless `bytes` holds exactly `count` elements.
    fn read_raw(bytes: &[u8], count: usize) -> Option<Vec<Self>>;
    fn write_raw(elements: &[Self], out: &mut Vec<u8>);
    /// Its value for ranking, unless it is a string.
    fn score(&self) -> Option<f64>;

    fn held_bytes(&self) -> usize {
        size_of::<Self>()
    }
}

const _: () = assert!(cfg!(target_endian = "little"), "raw tensors are copied as they lie in memory");

macro_rules! raw_as_in_memory {
    () => {
        fn read_raw(bytes: &[u8], count: usize) -> Option<Vec<Self>> {
            (count.checked_mul(size_of::<Self>()) == Some(bytes.len()))
                .then(|| bytemuck::pod_collect_to_vec(bytes))
        }

        fn write_raw(elements: &[Self], out: &mut Vec<u8>) {
            out.extend_from_slice(bytemuck::cast_slice(elements));
        }
    };
}

/// Reads `3`, and also `3.0` or `3e2` as far as a float holds them exactly.
pub fn parse_integer<T: std::str::FromStr + TryFrom<i64>>(word: &str) -> Option<T> {
    word.parse().ok().or_else(|| {
        let float: f64 = word.parse().ok()?;
        let is_exact = float.fract() == 0.0 && float.abs() < (1u64 << 53) as f64;
        is_exact.then(|| T::try_from(float as i64).ok())?
    })
}

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl Element for $integer {
            #[inline]
            fn read_json(reader: &mut Reader) -> Result<Self> {
                let mut start = reader.clone();
                // JavaScript and protobuf's JSON quote 64-bit integers, which a double cannot hold.
                let value = match reader.peek() {
                    Some(b'"') if Self::BITS == 64 => reader.string()?.parse().ok(),
                    _ => reader.word(parse_integer),
                };
                value.ok_or_else(|| start.expected(&format!("an integer from {} to {}", Self::MIN, Self::MAX)))
            }

            fn write_json(&self, out: &mut Vec<u8>, _: Dialect) -> Result<()> {
                out.extend_from_slice(itoa::Buffer::new().format(*self).as_bytes());
                Ok(())
            }

            fn score(&self) -> Option<f64> {
                Some(*self as f64)
            }

            raw_as_in_memory!();
        }
    )*};
}
integers!(u8 u16 u32 u64 i8 i16 i32 i64);

macro_rules! floats {
    ($($float:ty: $name:literal, $wide:ty, $narrow:expr;)*) => {$(
        impl Element for $float {
            #[inline]
            fn read_json(reader: &mut Reader) -> Result<Self> {
                let finite = |number: $wide| Some($narrow(number)).filter(|value: &Self| value.is_finite());
                if let Some(value) = reader.float(finite) {
                    return Ok(value);
                }
                let parse = |word: &str| match word.parse::<$wide>().map($narrow) {
                    // Accept `Infinity`, but refuse a number that is too large for the type.
                    Ok(value) if value.is_infinite() && word.bytes().any(|byte| byte.is_ascii_digit()) => None,
                    Ok(value) => Some(value),
                    Err(_) => (word == "null").then_some(Self::NAN),
                };
                let mut start = reader.clone();
                let value = match reader.peek() {
                    Some(b'"') => parse(&reader.string()?).filter(|value| !value.is_finite()),
                    _ => reader.word(parse),
                };
                value.ok_or_else(|| start.expected(concat!("a number that fits ", $name)))
            }

            fn write_json(&self, out: &mut Vec<u8>, dialect: Dialect) -> Result<()> {
                if self.is_finite() {
                    out.extend_from_slice(ryu::Buffer::new().format_finite(<$wide>::from(*self)).as_bytes());
                } else {
                    write_non_finite(f64::from(*self), out, dialect);
                }
                Ok(())
            }

            fn score(&self) -> Option<f64> {
                Some(f64::from(*self))
            }

            raw_as_in_memory!();
        }
    )*};
}
floats! {
    f16: "FP16", f32, f16::from_f32;
    bf16: "BF16", f32, bf16::from_f32;
    f32: "FP32", f32, std::convert::identity;
    f64: "FP64", f64, std::convert::identity;
}

fn write_non_finite(value: f64, out: &mut Vec<u8>, dialect: Dialect) {
    let word = match value {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        _ => "NaN",
    };
    match dialect {
        Dialect::OpenInference => write_string(out, word),
        Dialect::TensorFlow { .. } => out.extend_from_slice(word.as_bytes()),
    }
}

impl Element for bool {
    fn read_json(reader: &mut Reader) -> Result<Self> {
        let value = reader.word(|word| match word {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        });
        value.ok_or_else(|| reader.expected("true or false"))
    }

    fn write_json(&self, out: &mut Vec<u8>, _: Dialect) -> Result<()> {
        out.extend_from_slice(if *self { b"true" } else { b"false" });
        Ok(())
    }

    fn read_raw(bytes: &[u8], count: usize) -> Option<Vec<Self>> {
        (bytes.len() == count).then(|| bytes.iter().map(|&byte| byte != 0).collect())
    }

    fn write_raw(elements: &[Self], out: &mut Vec<u8>) {
        out.extend_from_slice(bytemuck::cast_slice(elements));
    }

    fn score(&self) -> Option<f64> {
        Some(f64::from(*self))
    }
}

/// What a string costs in memory beside its bytes: the vector, and the allocator's least block.
pub const STRING_OVERHEAD: usize = size_of::<Vec<u8>>() + 32;

pub fn decode_base64(text: &str) -> Result<Vec<u8>, base64::DecodeError> {
    // Python's encodebytes and the base64 command both wrap their lines.
    BASE64_STANDARD_NO_PAD.decode(text.replace(['\n', '\r'], "").trim_end_matches('='))
}

impl Element for Vec<u8> {
    fn read_json(reader: &mut Reader) -> Result<Self> {
        if reader.peek() != Some(b'{') {
            return Ok(reader.string()?.into_owned().into_bytes());
        }
        let (mut start, mut bytes) = (reader.clone(), None);
        let mut wrong_object = || start.expected(r#"a string or {"b64": "..."}"#);
        reader.entries(|reader, key| {
            if key != "b64" {
                return Err(wrong_object());
            }
            let decoded = decode_base64(&reader.string()?);
            bytes = Some(decoded.map_err(|error| invalid!("b64 does not hold base64: {error}"))?);
            Ok(())
        })?;
        bytes.ok_or_else(wrong_object)
    }

    fn write_json(&self, out: &mut Vec<u8>, dialect: Dialect) -> Result<()> {
        match (str::from_utf8(self), dialect) {
            (Ok(text), Dialect::OpenInference | Dialect::TensorFlow { always_base64: false }) => {
                write_string(out, text);
            }
            (_, Dialect::TensorFlow { .. }) => {
                out.extend_from_slice(format!(r#"{{"b64":"{}"}}"#, BASE64_STANDARD.encode(self)).as_bytes());
            }
            (Err(_), Dialect::OpenInference) => {
                return Err(invalid!(
                    "an output holds bytes that are not UTF-8; ask for it with the parameter binary_data_output"
                ));
            }
        }
        Ok(())
    }

    fn read_raw(mut bytes: &[u8], count: usize) -> Option<Vec<Self>> {
        let mut strings = Vec::new();
        while strings.len() < count {
            let (length, rest) = bytes.split_first_chunk()?;
            let (string, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            strings.push(string.to_vec());
            bytes = rest;
        }
        bytes.is_empty().then_some(strings)
    }

    fn write_raw(elements: &[Self], out: &mut Vec<u8>) {
        for string in elements {
            out.extend_from_slice(&(string.len() as u32).to_le_bytes());
            out.extend_from_slice(string);
        }
    }

    fn score(&self) -> Option<f64> {
        None
    }

    fn held_bytes(&self) -> usize {
        STRING_OVERHEAD + self.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T: Element>(text: &str) -> Option<T> {
        T::read_json(&mut Reader::new(text.as_bytes()).unwrap()).ok()
    }

    #[test]
    fn floats_are_read_as_the_standard_library_reads_them() {
        let rng = &mut fastrand::Rng::with_seed(0);
        for _ in 0..20_000 {
            let digits =
                |rng: &mut fastrand::Rng| (0..rng.u8(1..30)).map(|_| rng.digit(10)).collect::<String>();
            // Halfway between two neighbours is where rounding twice goes wrong.
            let bits = rng.u32(..f32::MAX.to_bits());
            let halfway = f64::from(f32::from_bits(bits)).midpoint(f32::from_bits(bits + 1).into());
            let any = format!("-{}.{}e{}", digits(rng), digits(rng), rng.i32(-70..20));
            for word in [any, format!("{halfway:.40e}"), format!("{halfway:e}")] {
                let (text, narrow) = (format!(" {word}]"), word.parse::<f32>().unwrap());
                assert_eq!(read::<f32>(&text), narrow.is_finite().then_some(narrow), "{word}");
                assert_eq!(read::<f64>(&text), word.parse().ok(), "{word}");
            }
        }
    }

    #[test]
    fn a_word_that_only_starts_as_a_number_is_refused() {
        for word in ["1e", "1.5.2", "1-2", "0x10", "1f", "-", "1e39", "infinite"] {
            assert_eq!(read::<f32>(word), None, "{word}");
        }
    }
}
