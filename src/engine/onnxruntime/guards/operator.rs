//! What a guard does when it runs. The sizes here follow the containers in the library's source.

use std::{ptr, slice};

use ort::AsPointer;
use ort::operator::{BoxedKernel, ComputeContext, KernelContext, Operator, OperatorInput, OperatorOutput};
use ort::sys::OrtValue;
use ort::value::{TensorElementType, ValueType};

use super::Hazard;
use crate::engine::onnxruntime::allocator::reserve_scratch;
use crate::engine::onnxruntime::values::call;
use crate::panics::contain;

/// For each distinct value, `Unique` keeps a node of a map, a list of places and several indices.
const UNIQUE_VALUE_BYTES: usize = 144;
/// For each distinct slice it keeps a shape and a copy of the slice as well.
const UNIQUE_SLICE_BYTES: usize = 320;
/// Three indices, in a list that doubles as it grows.
const SELECTED_BOX_BYTES: usize = 48;
/// A score and an index, in a list and in a heap.
const CANDIDATE_BOX_BYTES: usize = 32;
/// The size of a C++ string, apart from its text.
const STRING_BYTES: usize = 32;

pub(super) struct Guard {
    pub name: String,
    pub hazard: Hazard,
    pub threads: usize,
}

impl Operator for Guard {
    type Kernel<'attr> = BoxedKernel<'attr>;

    fn name(&self) -> &str {
        &self.name
    }

    /// `Undefined` takes any type, and gives the output that type too.
    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        [
            OperatorInput::required(TensorElementType::Undefined),
            OperatorInput::optional(TensorElementType::Int64),
        ]
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(TensorElementType::Undefined)]
    }

    fn create_kernel<'attr>(&self, _: &KernelContext<'attr>) -> ort::Result<BoxedKernel<'attr>> {
        let (hazard, threads) = (self.hazard, self.threads);
        Ok(Box::new(move |call: &ComputeContext| contain(|| compute(hazard, threads, call), ort::Error::new)))
    }
}

fn compute(hazard: Hazard, threads: usize, call: &ComputeContext) -> ort::Result<()> {
    let unusable = || ort::Error::new(format!("{hazard:?} was given a value that it cannot take"));
    let input = call.input(0)?.ok_or_else(unusable)?;
    let ValueType::Tensor { ty: kind, shape, .. } = input.dtype() else { return Err(unusable()) };
    let other = if call.num_inputs()? > 1 { call.input(1)? } else { None };
    let other = other.as_ref().map(|other| other.try_extract_tensor::<i64>()).transpose()?;
    let (other_shape, integers) =
        other.map_or((&[][..], &[][..]), |(shape, integers)| (&shape[..], integers));

    let extents: Vec<_> = shape.iter().map(|&extent| extent as usize).collect();
    let output = call.output(0, shape.clone())?.ok_or_else(unusable)?;
    if extents.contains(&0) {
        return match hazard {
            Hazard::Recurrent => Err(ort::Error::new("a recurrent layer takes no empty input")),
            _ => Ok(()),
        };
    }
    let count: usize = extents.iter().product();
    let (source, target) = (input.ptr().cast_mut(), output.ptr().cast_mut());
    let (elements, size): (&[u8], _) = if *kind == TensorElementType::String {
        // SAFETY: both are live tensors of `count` strings.
        (&[], unsafe { copy_strings(source, target, count) }?)
    } else {
        let size = kind.byte_size(count).ok_or_else(unusable)?;
        // SAFETY: both are live tensors of `size` bytes, and only this call uses the output.
        (unsafe { copy_numbers(source, target, size) }?, size)
    };
    let width = (size / count).max(1);
    let is_signed = matches!(kind, TensorElementType::Int32 | TensorElementType::Int64);
    let is_minus_one = |element: &[u8]| is_signed && element.iter().all(|&byte| byte == u8::MAX);
    let longest = extents.iter().copied().max().unwrap_or(1);
    let asked = integers.first().map(|&number| number.max(0) as usize);
    match hazard {
        Hazard::Div => {
            let lowest = if width == size_of::<i32>() { i32::MIN.into() } else { i64::MIN };
            let divisors = || elements.chunks(width).map(is_minus_one);
            if divisors().any(|is| is) && integers.contains(&lowest) {
                let dividends = integers.iter().map(|&dividend| dividend == lowest);
                if marks_meet((other_shape, dividends), (&shape[..], divisors())) {
                    return Err(ort::Error::new(format!("dividing {lowest} by -1 overflows")));
                }
            }
            Ok(())
        }
        Hazard::Recurrent => Ok(()),
        Hazard::NonMaxSuppression => reserve_scratch(|| {
            let boxes = extents.last().copied().unwrap_or(1);
            let selected = count / boxes * boxes.min(asked.unwrap_or(0));
            selected * SELECTED_BOX_BYTES + boxes * CANDIDATE_BOX_BYTES
        }),
        Hazard::NonZero => reserve_scratch(|| {
            let found = elements.chunks(width).filter(|element| element.iter().any(|&byte| byte != 0));
            found.count() * extents.len().max(1) * size_of::<i64>()
        }),
        // Each thread sorts the indices of one row at a time.
        Hazard::TopK if asked.is_some_and(|k| k <= super::find::SMALL_K as usize) => Ok(()),
        Hazard::TopK => reserve_scratch(|| count.min(longest * threads) * size_of::<i64>()),
        Hazard::Unique => reserve_scratch(|| count * UNIQUE_VALUE_BYTES + size),
        Hazard::UniqueSlices => reserve_scratch(|| longest * UNIQUE_SLICE_BYTES + size),
    }
}

/// Whether broadcasting pairs a marked element of one tensor with a marked element of the other. Each
/// tensor is given as its shape and a mark for each element.
fn marks_meet(
    left: (&[i64], impl Iterator<Item = bool>),
    right: (&[i64], impl Iterator<Item = bool>),
) -> bool {
    // Two elements are paired if they agree on every axis along which neither tensor is repeated.
    let place = |own: &[i64], other: &[i64], mut index: usize| {
        let mut place = 0;
        for (&own, &other) in own.iter().rev().zip(other.iter().rev()) {
            if own == other {
                place = place * own as usize + index % own as usize;
            }
            index /= own as usize;
        }
        place
    };
    let shared = left.0.iter().rev().zip(right.0.iter().rev()).filter(|(left, right)| left == right);
    let mut is_marked = vec![false; shared.map(|(&extent, _)| extent as usize).product()];
    for (index, _) in left.1.enumerate().filter(|&(_, mark)| mark) {
        is_marked[place(left.0, right.0, index)] = true;
    }
    right.1.enumerate().any(|(index, mark)| mark && is_marked[place(right.0, left.0, index)])
}

/// Returns the target's bytes.
///
/// # Safety
/// Both must be tensors of `size` bytes, which is not 0. Nothing else may change the target during `'a`.
unsafe fn copy_numbers<'a>(
    source: *mut OrtValue,
    target: *mut OrtValue,
    size: usize,
) -> ort::Result<&'a [u8]> {
    let (mut from, mut to) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the caller promises the sizes, and the source is only read.
    unsafe {
        call!(GetTensorMutableData(source, &mut from))?;
        call!(GetTensorMutableData(target, &mut to))?;
        ptr::copy(from.cast::<u8>(), to.cast::<u8>(), size);
        Ok(slice::from_raw_parts(to.cast(), size))
    }
}

/// Returns the memory that the strings take.
///
/// # Safety
/// Both must be tensors of `count` strings.
unsafe fn copy_strings(source: *mut OrtValue, target: *mut OrtValue, count: usize) -> ort::Result<usize> {
    let mut total = 0;
    // SAFETY: the library checks each index, and each buffer is made with the length that is copied into it.
    unsafe {
        call!(GetStringTensorDataLength(source, &mut total))?;
        reserve_scratch(|| total)?;
        for index in 0..count {
            let (mut length, mut buffer) = (0, ptr::null_mut());
            call!(GetStringTensorElementLength(source, index, &mut length))?;
            call!(GetResizedStringTensorElementBuffer(target, index, length, &mut buffer))?;
            call!(GetStringTensorElement(source, length, index, buffer.cast()))?;
        }
    }
    Ok(total + count * STRING_BYTES)
}
