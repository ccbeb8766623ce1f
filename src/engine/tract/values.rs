//! Tensors on their way into and out of tract.

use tract_onnx::prelude::{self as tract, Datum, DatumType, TractResult, tract_ndarray};

use crate::engine::elements::with_elements;
use crate::tensor::{Data, DataType, Tensor};

pub(super) fn to_tract(tensor: &Tensor) -> TractResult<tract::Tensor> {
    let shape = tensor.shape();
    with_elements!(tensor.data(), elements => tract::Tensor::from_shape(shape, elements), texts => {
        let texts = texts.iter().cloned().map(String::from_utf8).collect::<Result<_, _>>()?;
        Ok(tract_ndarray::ArrayD::<String>::from_shape_vec(shape, texts)?.into())
    })
}

pub(super) fn from_tract(tensor: &tract::Tensor, datatype: DataType) -> TractResult<Tensor> {
    fn copied<T: Datum>(tensor: &tract::Tensor) -> TractResult<Vec<T>> {
        Ok(tensor.try_as_plain_ram()?.as_slice::<T>()?.to_vec())
    }
    if tensor.datum_type() == DatumType::TDim {
        // tract uses a symbolic type of its own for any tensor that might be a shape.
        return from_tract(tensor.cast_to::<i64>()?.as_ref(), datatype);
    }
    let mut data = Data::zeros(datatype, 0);
    with_elements!(&mut data, elements => *elements = copied(tensor)?, texts => {
        *texts = copied::<String>(tensor)?.into_iter().map(String::into_bytes).collect();
    });
    Ok(Tensor::new(tensor.shape().to_vec(), data)?)
}
