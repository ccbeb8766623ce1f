//! Compresses and decompresses bodies.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use flate2::write::{GzEncoder, ZlibEncoder};
use http::{HeaderMap, HeaderValue, header};

use crate::server::budget::Share;
use crate::server::error::{Result, invalid, quote};

/// How much is decompressed between two checks of the size limit.
const STEP_BYTES: usize = 1 << 20;
/// Clients that name gzip alone only when they are told to. Triton's are among them.
const DELIBERATE_AGENTS: [&str; 3] = ["python", "curl", "libcurl"];

#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Deflate,
}

impl Coding {
    fn named(name: &[u8]) -> Option<Self> {
        [Self::Gzip, Self::Deflate]
            .into_iter()
            .find(|coding| name.eq_ignore_ascii_case(coding.name().as_bytes()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        }
    }

    /// Reads the value of `Content-Encoding`, or of gRPC's header for the same.
    pub fn of_request(header: Option<&HeaderValue>) -> Result<Option<Self>> {
        let name = header.map_or(&b""[..], |value| value.as_bytes());
        if name.is_empty() || name.eq_ignore_ascii_case(b"identity") {
            return Ok(None);
        }
        let unknown = || {
            invalid!("the encoding must be gzip or deflate, not {}", quote(&String::from_utf8_lossy(name)))
        };
        Self::named(name).map(Some).ok_or_else(unknown)
    }

    /// The coding that the caller chose. HTTP libraries accept codings unasked, and compressing their tensors
    /// would cost more time than it saves. Most list several. Go's and OkHttp name gzip alone, under whatever
    /// name their program gives them.
    pub fn for_response(headers: &HeaderMap) -> Option<Self> {
        let coding = Self::named(headers.get(header::ACCEPT_ENCODING)?.as_bytes())?;
        let is_deliberate = |agent: &HeaderValue| {
            let agent = agent.as_bytes().to_ascii_lowercase();
            DELIBERATE_AGENTS.iter().any(|name| agent.starts_with(name.as_bytes()))
        };
        let is_chosen = matches!(coding, Self::Deflate)
            || headers.contains_key(header::CONTENT_ENCODING)
            || headers.get(header::USER_AGENT).is_none_or(is_deliberate);
        is_chosen.then_some(coding)
    }

    pub fn decompress(self, compressed: &[u8], share: &mut Share) -> Result<Bytes> {
        let mut decoder: Box<dyn Read> = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(compressed)),
            Self::Deflate => Box::new(ZlibDecoder::new(compressed)),
        };
        let mut whole = Vec::new();
        loop {
            match decoder.by_ref().take(STEP_BYTES as u64).read_to_end(&mut whole) {
                Ok(0) => return Ok(whole.into()),
                Ok(_) => share.hold(whole.len())?,
                Err(error) => return Err(invalid!("the body is not valid {}: {error}", self.name())),
            }
        }
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        let compressed = match self {
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(plain).and_then(|()| encoder.finish())
            }
            Self::Deflate => {
                let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
                encoder.write_all(plain).and_then(|()| encoder.finish())
            }
        };
        compressed.expect("writing to a vector cannot fail")
    }
}
