//! Requests as they travel: bodies, compressed or not, and tensors as JSON text or raw bytes.

pub mod body;
pub mod coding;
pub mod element;
pub mod http;
pub mod json;
pub mod nested;
pub mod provenance;
pub mod raw;

use self::element::Element;
use crate::engine::elements::with_elements;
use crate::tensor::Data;

/// The memory that a tensor's elements hold.
pub fn held_bytes(data: &Data) -> usize {
    with_elements!(data, numbers => size_of_val(numbers.as_slice()), strings => strings.iter().map(Element::held_bytes).sum())
}
