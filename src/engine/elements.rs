//! Writing one piece of code for every element type.

/// Evaluates `$body` with `$elements` bound to the vector inside a [`crate::tensor::Data`] of
/// numbers or booleans, or `$strings` for the one kind whose elements have no fixed width.
macro_rules! with_elements {
    ($data:expr, $elements:ident => $body:expr, $texts:pat => $strings:expr) => {{
        use $crate::tensor::Data;
        match $data {
            Data::Bool($elements) => $body,
            Data::U8($elements) => $body,
            Data::U16($elements) => $body,
            Data::U32($elements) => $body,
            Data::U64($elements) => $body,
            Data::I8($elements) => $body,
            Data::I16($elements) => $body,
            Data::I32($elements) => $body,
            Data::I64($elements) => $body,
            Data::F16($elements) => $body,
            Data::Bf16($elements) => $body,
            Data::F32($elements) => $body,
            Data::F64($elements) => $body,
            Data::Bytes($texts) => $strings,
        }
    }};
    ($data:expr, $elements:ident => $body:expr) => {
        with_elements!($data, $elements => $body, $elements => $body)
    };
}

pub(crate) use with_elements;
