//! Which model answered, as each protocol says it.

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use prost::encoding::{WireType, encode_key, encode_varint};

pub const DIGEST_HEADER: HeaderName = HeaderName::from_static("modelet-model-digest");
pub const REVISION_HEADER: HeaderName = HeaderName::from_static("modelet-revision");

/// gRPC clients refuse metadata above 8 KiB, and some proxies refuse headers above 4 KiB.
const MAX_VALUE_BYTES: usize = 256;
/// All that is not ASCII is escaped too. A space would be trimmed from the end of a header.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%');

/// A model's digest and its revision. They are encoded once for each swap, so an answer only copies them.
pub struct Provenance {
    headers: Vec<(HeaderName, HeaderValue)>,
    parameters: Vec<u8>,
}

impl Provenance {
    /// An empty value is left out, as for a revision that has no name.
    pub fn new(digest: &str, revision: &str) -> Self {
        let headers: Vec<_> = [(DIGEST_HEADER, digest), (REVISION_HEADER, revision)]
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| (name, header_value(text)))
            .collect();
        let parameters = headers.iter().flat_map(|(name, value)| string_parameter(name, value)).collect();
        Self { headers, parameters }
    }

    /// For REST headers, and for gRPC metadata.
    pub fn add_to(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
    }

    /// The same pairs as the field `parameters` of a ModelInferResponse, to append to its other fields.
    pub fn encoded_parameters(&self) -> &[u8] {
        &self.parameters
    }
}

/// A revision's name may be any text from a config file.
fn header_value(text: &str) -> HeaderValue {
    let text = &text[..text.floor_char_boundary(MAX_VALUE_BYTES)];
    HeaderValue::try_from(utf8_percent_encode(text, ESCAPED).to_string()).expect("it is visible ASCII")
}

/// One entry of the map, with the field numbers of proto/inference.proto.
fn string_parameter(name: &HeaderName, value: &HeaderValue) -> Vec<u8> {
    const PARAMETERS: u32 = 4;
    const ENTRY_KEY: u32 = 1;
    const ENTRY_VALUE: u32 = 2;
    const STRING_PARAM: u32 = 3;
    let key = field(ENTRY_KEY, name.as_str().as_bytes());
    let value = field(ENTRY_VALUE, &field(STRING_PARAM, value.as_bytes()));
    field(PARAMETERS, &[key, value].concat())
}

fn field(number: u32, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut bytes);
    encode_varint(payload.len() as u64, &mut bytes);
    bytes.extend_from_slice(payload);
    bytes
}
