//! Walks a protobuf message without allocating.

use prost::encoding::{WireType, decode_key, decode_varint};

use crate::server::error::{ApiError, Result, invalid};

/// Calls `field` with each field's number and payload. A number's payload is its own encoding, so a
/// repeated field reads the same whether it is packed or not.
pub fn each<'a>(mut message: &'a [u8], mut field: impl FnMut(u32, &'a [u8]) -> Result<()>) -> Result<()> {
    while !message.is_empty() {
        let (number, wire_type) = decode_key(&mut message).map_err(|_| malformed())?;
        let length = match wire_type {
            WireType::Varint => message.iter().position(|byte| byte & 0x80 == 0).ok_or_else(malformed)? + 1,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::LengthDelimited => usize::try_from(varint(&mut message)?).map_err(|_| malformed())?,
            WireType::StartGroup | WireType::EndGroup => return Err(malformed()),
        };
        field(number, message.split_off(..length).ok_or_else(malformed)?)?;
    }
    Ok(())
}

pub fn varint(payload: &mut &[u8]) -> Result<u64> {
    decode_varint(payload).map_err(|_| malformed())
}

pub fn text(payload: &[u8]) -> Result<&str> {
    str::from_utf8(payload).map_err(|_| malformed())
}

pub fn malformed() -> ApiError {
    invalid!("the message is not a well-formed ModelInferRequest")
}
