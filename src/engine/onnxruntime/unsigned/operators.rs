//! The library's operators that sum products of bytes, and where their operands are.

use crate::onnx::is_standard_domain;

pub(super) const QUANTIZE: &str = "QuantizeLinear";
pub(super) const DEQUANTIZE: &str = "DequantizeLinear";
const MICROSOFT: &str = "com.microsoft";

/// The positions of a quantized value and of its zero point among a node's inputs.
#[derive(Clone, Copy)]
pub(super) struct Operand {
    pub value: usize,
    pub zero_point: usize,
}

/// The two sides of a matrix product. Its sums saturate if the left is unsigned and the right is signed.
pub(super) struct Product {
    /// None if the operator takes floats, which it quantizes to unsigned bytes.
    pub left: Option<Operand>,
    /// These share one type.
    pub right: Vec<Operand>,
}

pub(super) fn product(domain: &str, operator: &str) -> Option<Product> {
    let (left, right): (_, &[_]) = match known(domain, operator)? {
        "MatMulInteger" => (Some((0, 2)), &[(1, 3)]),
        // Here the library puts the weights on the left, and the image on the right.
        "ConvInteger" => (Some((1, 3)), &[(0, 2)]),
        "QLinearConv" | "QLinearMatMul" | "QGemm" => (Some((0, 2)), &[(3, 5)]),
        "MatMulIntegerToFloat" => (Some((0, 4)), &[(1, 5)]),
        "QAttention" => (Some((0, 6)), &[(1, 7)]),
        "DynamicQuantizeMatMul" => (None, &[(1, 3)]),
        "DynamicQuantizeLSTM" => (None, &[(1, 9), (2, 11)]),
        _ => return None,
    };
    let operand = |(value, zero_point)| Operand { value, zero_point };
    Some(Product { left: left.map(operand), right: right.iter().copied().map(operand).collect() })
}

/// The operator's name, if it is ONNX's or Microsoft's. Where both have it, the operands are the same.
pub(super) fn known<'a>(domain: &str, operator: &'a str) -> Option<&'a str> {
    (is_standard_domain(domain) || domain == MICROSOFT).then_some(operator)
}
