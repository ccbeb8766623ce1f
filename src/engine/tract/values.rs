//! Tensors on their way into and out of tract.

use tract_onnx::prelude::{self as tract, Datum, TractResult};

use crate::engine::elements::with_elements;
use crate::tensor::{Data, DataType, Tensor};

/// tract computes shapes in a type of its own, so the result is cast to the declared one.
pub(in crate::engine) fn from_tract(tensor: &tract::Tensor, datatype: DataType) -> TractResult<Tensor> {
    fn copied<T: Datum>(tensor: &tract::Tensor) -> TractResult<Vec<T>> {
        Ok(tensor.cast_to::<T>()?.try_as_plain_ram()?.as_slice::<T>()?.to_vec())
    }
    let mut data = Data::zeros(datatype, 0);
    with_elements!(&mut data, elements => *elements = copied(tensor)?, texts => {
        *texts = copied::<String>(tensor)?.into_iter().map(String::into_bytes).collect();
    });
    Ok(Tensor::new(tensor.shape().to_vec(), data)?)
}
