//! Tensors on their way into and out of the library, through its C API.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;

use ort::sys::{ONNXTensorElementDataType, OrtValue};
use ort::value::TensorElementType;

use super::classify;
use crate::engine::elements::with_elements;
use crate::engine::{EngineError, Run};
use crate::tensor::{Data, DataType, Tensor, element_count};

/// Calls a function of the C API that returns a status.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        ort::Error::result_from_status((ort::api().$function)($($argument),*))
    };
}

pub(super) use call;

/// An owned `OrtValue`, or null. It may point into a tensor that lives for `'a`.
#[repr(transparent)]
pub(super) struct Value<'a>(*mut OrtValue, PhantomData<&'a Tensor>);

impl<'a> Value<'a> {
    pub(super) fn empty() -> Self {
        Self(ptr::null_mut(), PhantomData)
    }

    /// Points into a tensor of numbers, and copies a tensor of strings.
    pub(super) fn borrowing(tensor: &'a Tensor) -> ort::Result<Self> {
        let shape: Vec<i64> = tensor.shape().iter().map(|&extent| extent as i64).collect();
        let kind = element_type(tensor.datatype());
        let mut value = Self::empty();
        let mut allocator = ptr::null_mut();
        // SAFETY: the out-pointer is valid, and the allocator lives as long as the library.
        unsafe { call!(GetAllocatorWithDefaultOptions(&mut allocator))? };
        let bytes: &[u8] = with_elements!(tensor.data(), elements => bytemuck::cast_slice(elements), texts => {
            // SAFETY: `shape` has the length given.
            unsafe { call!(CreateTensorAsOrtValue(allocator, shape.as_ptr(), shape.len(), kind, &mut value.0))? };
            return value.set_texts(texts).map(|()| value);
        });
        let mut memory = ptr::null();
        // SAFETY: `bytes` is aligned for its element type, fits `shape` and outlives the value. The
        // library never writes to a graph's inputs.
        unsafe {
            call!(AllocatorGetInfo(allocator, &mut memory))?;
            call!(CreateTensorWithDataAsOrtValue(
                memory,
                bytes.as_ptr().cast_mut().cast(),
                bytes.len(),
                shape.as_ptr(),
                shape.len(),
                kind,
                &mut value.0
            ))?;
        }
        Ok(value)
    }

    /// An input or output of one of our own operators, which the library goes on owning.
    ///
    /// # Safety
    /// It must stay alive while the result is used, and nothing else may write to it. Only an output may be filled.
    pub(super) unsafe fn lent(value: *mut OrtValue) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(value, PhantomData))
    }

    /// About how much memory a copy takes.
    pub(super) fn bytes(&self) -> ort::Result<usize> {
        let (shape, kind) = self.shape_and_type()?;
        let count = element_count(&shape).unwrap_or_default();
        let Some(width) = datatype_of(kind)?.width() else {
            let mut length = 0;
            // SAFETY: the value is a live tensor of strings.
            unsafe { call!(GetStringTensorDataLength(self.0, &mut length))? };
            return Ok(length + count * size_of::<Vec<u8>>());
        };
        Ok(count * width)
    }

    pub(super) fn copy_as_it_is(&self) -> ort::Result<Tensor> {
        let (shape, kind) = self.shape_and_type()?;
        self.copy(shape, kind, datatype_of(kind)?)
    }

    /// Copies in a tensor, which must have this value's type and shape.
    pub(super) fn fill(&mut self, tensor: &Tensor) -> ort::Result<()> {
        let (shape, kind) = self.shape_and_type()?;
        if shape != tensor.shape() || kind != element_type(tensor.datatype()) {
            return Err(ort::Error::new(format!("an output declared as {kind:?} is {}", tensor.datatype())));
        }
        if tensor.data().is_empty() {
            return Ok(());
        }
        with_elements!(tensor.data(), elements => {
            let mut start = ptr::null_mut();
            // SAFETY: the value has room for as many aligned elements of this very type, as checked above.
            unsafe {
                call!(GetTensorMutableData(self.0, &mut start))?;
                ptr::copy_nonoverlapping(elements.as_ptr(), start.cast(), elements.len());
            }
            Ok(())
        }, texts => self.set_texts(texts))
    }

    /// Goes by lengths, since a string may hold NUL.
    fn set_texts(&mut self, texts: &[Vec<u8>]) -> ort::Result<()> {
        for (index, text) in texts.iter().enumerate() {
            let mut buffer = ptr::null_mut();
            // SAFETY: the library checks the index, and makes the buffer with the length that is copied into it.
            unsafe {
                call!(GetResizedStringTensorElementBuffer(self.0, index, text.len(), &mut buffer))?;
                ptr::copy_nonoverlapping(text.as_ptr(), buffer.cast(), text.len());
            }
        }
        Ok(())
    }

    pub(super) fn to_tensor(&self, datatype: DataType, run: &Run) -> Result<Tensor, EngineError> {
        let (shape, kind) = self.shape_and_type().map_err(classify)?;
        let width = datatype.width().unwrap_or(size_of::<Vec<u8>>());
        let _copy = run.reserve(|| element_count(&shape).unwrap_or_default().saturating_mul(width))?;
        self.copy(shape, kind, datatype).map_err(classify)
    }

    fn copy(
        &self,
        shape: Vec<usize>,
        kind: ONNXTensorElementDataType,
        datatype: DataType,
    ) -> ort::Result<Tensor> {
        if kind != element_type(datatype) {
            return Err(ort::Error::new(format!("an output declared as {datatype} came out as {kind:?}")));
        }
        let count = element_count(&shape).ok_or_else(|| ort::Error::new("an output is too large"))?;
        let mut data = Data::zeros(datatype, 0);
        if count > 0 {
            with_elements!(&mut data, elements => {
                let mut start = ptr::null_mut();
                // SAFETY: the value holds `count` aligned elements of this very type, as checked above.
                unsafe {
                    call!(GetTensorMutableData(self.0, &mut start))?;
                    elements.extend_from_slice(std::slice::from_raw_parts(start.cast(), count));
                }
            }, texts => *texts = (0..count).map(|index| self.text(index)).collect::<ort::Result<_>>()?);
        }
        Tensor::new(shape, data).map_err(ort::Error::wrap)
    }

    fn shape_and_type(&self) -> ort::Result<(Vec<usize>, ONNXTensorElementDataType)> {
        if self.0.is_null() {
            return Err(ort::Error::new("an output was not produced"));
        }
        let mut info = ptr::null_mut();
        let mut kind = TensorElementType::Undefined.into();
        let mut extents = Vec::new();
        let mut rank = 0;
        // SAFETY: the value is live, `extents` has room for `rank` numbers, and `info` is released once.
        unsafe {
            call!(GetTensorTypeAndShape(self.0, &mut info))?;
            let read = call!(GetTensorElementType(info, &mut kind))
                .and_then(|()| call!(GetDimensionsCount(info, &mut rank)))
                .and_then(|()| {
                    extents.resize(rank, 0);
                    call!(GetDimensions(info, extents.as_mut_ptr(), rank))
                });
            (ort::api().ReleaseTensorTypeAndShapeInfo)(info);
            read?;
        }
        Ok((extents.into_iter().map(|extent| extent as usize).collect(), kind))
    }

    fn text(&self, index: usize) -> ort::Result<Vec<u8>> {
        let mut length = 0;
        // SAFETY: the library checks the index, and writes no more than the length that it is given.
        unsafe {
            call!(GetStringTensorElementLength(self.0, index, &mut length))?;
            let mut text = vec![0u8; length];
            call!(GetStringTensorElement(self.0, length, index, text.as_mut_ptr().cast()))?;
            Ok(text)
        }
    }
}

impl Drop for Value<'_> {
    fn drop(&mut self) {
        // SAFETY: the pointer is ours alone, and the library accepts null.
        unsafe { (ort::api().ReleaseValue)(self.0) }
    }
}

fn datatype_of(kind: ONNXTensorElementDataType) -> ort::Result<DataType> {
    let found = DataType::ALL.iter().copied().find(|&datatype| element_type(datatype) == kind);
    found.ok_or_else(|| ort::Error::new(format!("modelet has no tensors of {kind:?}")))
}

fn element_type(datatype: DataType) -> ONNXTensorElementDataType {
    match datatype {
        DataType::Bool => TensorElementType::Bool,
        DataType::U8 => TensorElementType::Uint8,
        DataType::U16 => TensorElementType::Uint16,
        DataType::U32 => TensorElementType::Uint32,
        DataType::U64 => TensorElementType::Uint64,
        DataType::I8 => TensorElementType::Int8,
        DataType::I16 => TensorElementType::Int16,
        DataType::I32 => TensorElementType::Int32,
        DataType::I64 => TensorElementType::Int64,
        DataType::F16 => TensorElementType::Float16,
        DataType::Bf16 => TensorElementType::Bfloat16,
        DataType::F32 => TensorElementType::Float32,
        DataType::F64 => TensorElementType::Float64,
        DataType::Bytes => TensorElementType::String,
    }
    .into()
}
