//! How much memory it takes to encode an answer, which can be several times that of its tensors.

use super::request::WantedOutput;
use crate::server::wire::held_bytes;
use crate::tensor::Tensor;

/// One of the highest classes, as a string and then in the answer.
const BYTES_PER_CLASS: usize = 96;

/// How a request wants its outputs.
#[derive(Clone)]
pub enum Encodings {
    All(Encoding),
    /// By the output's place among the model's.
    Chosen(Vec<(usize, Encoding)>),
}

#[derive(Clone, Copy)]
pub enum Encoding {
    Binary,
    Text,
    Classes(usize),
}

impl Encodings {
    pub fn new(wanted: &[WantedOutput], binary: bool) -> Self {
        let plain = |binary| if binary { Encoding::Binary } else { Encoding::Text };
        let chosen = |WantedOutput { index, parameters }: &WantedOutput| {
            let plain = plain(parameters.binary_output.unwrap_or(binary));
            (*index, parameters.classes.map_or(plain, Encoding::Classes))
        };
        if wanted.is_empty() {
            Self::All(plain(binary))
        } else {
            Self::Chosen(wanted.iter().map(chosen).collect())
        }
    }

    pub fn bytes_for(&self, outputs: &[Tensor]) -> usize {
        match self {
            Self::All(encoding) => outputs.iter().map(|output| encoding.bytes_for(output)).sum(),
            Self::Chosen(chosen) => {
                chosen.iter().map(|(index, encoding)| encoding.bytes_for(&outputs[*index])).sum()
            }
        }
    }
}

impl Encoding {
    fn bytes_for(self, tensor: &Tensor) -> usize {
        let (bytes, count) = (held_bytes(tensor.data()), tensor.data().len());
        match self {
            // gRPC copies the bytes into a message and then into a frame, and REST may compress them.
            Self::Binary => 2 * bytes,
            // A float of 4 bytes is written in up to 16 characters, and one of 8 in up to 25.
            Self::Text => 3 * bytes + 4 * count,
            Self::Classes(classes) => {
                let rows = if tensor.shape().len() > 1 { tensor.shape()[0] } else { 1 };
                count * size_of::<f64>() + rows.saturating_mul(classes).min(count) * BYTES_PER_CLASS
            }
        }
    }
}
