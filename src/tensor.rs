//! Tensors and their descriptions, as every protocol and engine sees them.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

macro_rules! datatypes {
    ($($variant:ident($element:ty) = $name:literal,)*) => {
        /// An element type, written as the Open Inference Protocol writes it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum DataType {
            $(#[serde(rename = $name)] $variant,)*
        }

        /// A tensor's elements in row-major order.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Data {
            $($variant(Vec<$element>),)*
        }

        impl DataType {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl Data {
            /// `count` zeros, or empty strings.
            pub fn zeros(datatype: DataType, count: usize) -> Self {
                match datatype {
                    $(DataType::$variant => Self::$variant(vec![Default::default(); count]),)*
                }
            }

            pub fn datatype(&self) -> DataType {
                match self {
                    $(Self::$variant(_) => DataType::$variant,)*
                }
            }

            pub fn len(&self) -> usize {
                match self {
                    $(Self::$variant(elements) => elements.len(),)*
                }
            }

            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }
        }

        $(impl From<Vec<$element>> for Data {
            fn from(elements: Vec<$element>) -> Self {
                Self::$variant(elements)
            }
        })*
    };
}

datatypes! {
    Bool(bool) = "BOOL",
    U8(u8) = "UINT8",
    U16(u16) = "UINT16",
    U32(u32) = "UINT32",
    U64(u64) = "UINT64",
    I8(i8) = "INT8",
    I16(i16) = "INT16",
    I32(i32) = "INT32",
    I64(i64) = "INT64",
    F16(f16) = "FP16",
    Bf16(bf16) = "BF16",
    F32(f32) = "FP32",
    F64(f64) = "FP64",
    Bytes(Vec<u8>) = "BYTES",
}

impl DataType {
    /// Bytes for each element, or `None` for strings.
    pub fn width(self) -> Option<usize> {
        match self {
            Self::Bool | Self::U8 | Self::I8 => Some(1),
            Self::U16 | Self::I16 | Self::F16 | Self::Bf16 => Some(2),
            Self::U32 | Self::I32 | Self::F32 => Some(4),
            Self::U64 | Self::I64 | Self::F64 => Some(8),
            Self::Bytes => None,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("shape {shape:?} does not fit the {count} elements given")]
pub struct TensorError {
    shape: Vec<usize>,
    count: usize,
}

/// How many elements a shape holds, or `None` if that overflows.
pub fn element_count(shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent))
}

/// Elements with a shape that is known to fit them.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    shape: Vec<usize>,
    data: Data,
}

impl Tensor {
    pub fn new(shape: Vec<usize>, data: impl Into<Data>) -> Result<Self, TensorError> {
        let data = data.into();
        if element_count(&shape) == Some(data.len()) {
            Ok(Self { shape, data })
        } else {
            Err(TensorError { shape, count: data.len() })
        }
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn data(&self) -> &Data {
        &self.data
    }

    pub fn datatype(&self) -> DataType {
        self.data.datatype()
    }

    pub fn into_parts(self) -> (Vec<usize>, Data) {
        (self.shape, self.data)
    }
}

/// A real value is `scale * (stored - zero_point)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Quantization {
    pub scale: f32,
    pub zero_point: i64,
}

/// One input or output, as its model declares it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorSpec {
    pub name: String,
    pub datatype: DataType,
    /// `None` where even the rank is unknown. An extent of `None` is dynamic.
    pub shape: Option<Vec<Option<usize>>>,
    pub quantization: Option<Quantization>,
    /// The map keys that the columns stand for, where the model's output was a ZipMap.
    pub column_labels: Vec<String>,
}

/// A declared shape as the protocols write it, with -1 for a dynamic extent.
pub fn shape_text(spec: &TensorSpec) -> String {
    let Some(shape) = &spec.shape else { return "of any shape".to_owned() };
    format!("{:?}", shape.iter().map(|fixed| fixed.map_or(-1, |extent| extent as i64)).collect::<Vec<_>>())
}

/// What callers see of a model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    pub inputs: Vec<TensorSpec>,
    pub outputs: Vec<TensorSpec>,
}
