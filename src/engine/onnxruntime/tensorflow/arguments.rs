//! What kernels take and give, and how they refuse an input or ask for memory.

use std::any::Any;
use std::ops::Range;

use crate::engine::EngineError;
use crate::engine::elements::with_elements;
use crate::engine::onnxruntime::allocator::{fail_run, reserve_scratch};
use crate::tensor::{Data, Tensor};

pub(super) type Text = Vec<u8>;
pub(super) type Outputs = ort::Result<Vec<Tensor>>;

/// What a string takes apart from its text: its header, and the smallest block of the heap.
pub(super) const STRING_BYTES: usize = 64;

/// Ends the run because of what the request holds. The message may say where, but must not quote it.
macro_rules! reject {
    ($($text:tt)*) => {
        return Err($crate::engine::onnxruntime::tensorflow::arguments::rejection(format!($($text)*)))
    };
}
pub(super) use reject;

pub(super) fn rejection(why: String) -> ort::Error {
    fail_run(EngineError::BadInput(why))
}

/// For a graph that the converter cannot have written.
pub(super) fn misused() -> ort::Error {
    let why = "the graph gives one of modelet's own operators the wrong operands; convert the model again";
    fail_run(EngineError::Failed(why.to_owned()))
}

/// Asks for the memory of `count` things of `each` bytes, before they are made.
pub(super) fn reserve(count: usize, each: usize) -> ort::Result<()> {
    let bytes = count.saturating_mul(each);
    reserve_scratch(|| bytes)?;
    // A run that loads a model is never refused, and an allocation that fails would end the process.
    if Vec::<u8>::new().try_reserve_exact(bytes).is_err() {
        reject!("the inputs call for a tensor of {bytes} bytes");
    }
    Ok(())
}

pub(super) fn reserve_strings(count: usize, total_length: usize) -> ort::Result<()> {
    reserve(1, count.saturating_mul(STRING_BYTES).saturating_add(total_length))
}

pub(super) fn total_length(texts: &[Text]) -> usize {
    texts.iter().map(Vec::len).sum()
}

pub(super) fn shaped<T>(shape: &[usize], elements: Vec<T>) -> ort::Result<Tensor>
where
    Data: From<Vec<T>>,
{
    Tensor::new(shape.to_vec(), elements).map_err(|_| misused())
}

pub(super) fn vector<T>(elements: Vec<T>) -> ort::Result<Tensor>
where
    Data: From<Vec<T>>,
{
    shaped(&[elements.len()], elements)
}

pub(super) struct Inputs(pub Vec<Tensor>);

impl Inputs {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn tensor(&self, position: usize) -> ort::Result<&Tensor> {
        self.0.get(position).ok_or_else(misused)
    }

    pub fn shape(&self, position: usize) -> ort::Result<&[usize]> {
        Ok(self.tensor(position)?.shape())
    }

    pub fn elements<T: 'static>(&self, position: usize) -> ort::Result<&[T]> {
        let any = with_elements!(self.tensor(position)?.data(), elements => elements as &dyn Any);
        any.downcast_ref::<Vec<T>>().map(Vec::as_slice).ok_or_else(misused)
    }

    pub fn vector<T: 'static>(&self, position: usize) -> ort::Result<&[T]> {
        match self.shape(position)? {
            [_] => self.elements(position),
            shape => reject!("an operator that takes a vector was given a tensor of shape {shape:?}"),
        }
    }

    pub fn scalar<T: 'static>(&self, position: usize) -> ort::Result<&T> {
        match self.shape(position)? {
            [] => Ok(&self.elements(position)?[0]),
            shape => reject!("an operator that takes one value was given a tensor of shape {shape:?}"),
        }
    }

    pub fn text(&self, position: usize) -> ort::Result<&[u8]> {
        self.scalar::<Text>(position).map(Vec::as_slice)
    }

    pub fn int(&self, position: usize) -> ort::Result<i64> {
        self.scalar(position).copied()
    }

    pub fn flag(&self, position: usize) -> ort::Result<bool> {
        Ok(self.int(position)? != 0)
    }

    pub fn size(&self, position: usize) -> ort::Result<usize> {
        let number = self.int(position)?;
        let Ok(size) = usize::try_from(number) else { reject!("a size is {number}") };
        Ok(size)
    }

    /// One output, of the first input's shape, made from each of its strings.
    pub fn map_texts<T>(&self, mut each: impl FnMut(&[u8]) -> ort::Result<T>) -> Outputs
    where
        Data: From<Vec<T>>,
    {
        let mapped = self.elements::<Text>(0)?.iter().map(|text| each(text));
        Ok(vec![shaped(self.shape(0)?, mapped.collect::<ort::Result<Vec<T>>>()?)?])
    }

    /// Where each row of a ragged tensor begins, and where the last one ends.
    pub fn splits(&self, position: usize) -> ort::Result<Splits<'_>> {
        let splits = self.vector::<i64>(position)?;
        if splits.first() != Some(&0) || !splits.is_sorted() {
            reject!("the row splits of a ragged tensor do not rise from 0");
        }
        Ok(Splits(splits))
    }

    /// The values at `position`, which the splits after them must divide into rows.
    pub fn ragged<T: 'static>(&self, position: usize) -> ort::Result<(&[T], Splits<'_>)> {
        let (values, splits) = (self.vector(position)?, self.splits(position + 1)?);
        splits.require_end(values.len())?;
        Ok((values, splits))
    }
}

/// Row splits that begin at 0 and never fall.
#[derive(Clone, Copy)]
pub(super) struct Splits<'a>(&'a [i64]);

impl Splits<'_> {
    pub fn row_count(self) -> usize {
        self.0.len() - 1
    }

    pub fn end(self) -> usize {
        self.0[self.row_count()] as usize
    }

    pub fn row(self, row: usize) -> Range<usize> {
        self.0[row] as usize..self.0[row + 1] as usize
    }

    pub fn rows(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.row_count()).map(move |row| self.row(row))
    }

    pub fn longest_row(self) -> usize {
        self.rows().map(|row| row.len()).max().unwrap_or(0)
    }

    pub fn require_end(self, count: usize) -> ort::Result<()> {
        if self.end() != count {
            reject!("the row splits of a ragged tensor end at {}, but it has {count} values", self.end());
        }
        Ok(())
    }
}

/// The splits of rows of these lengths.
pub(super) fn splits_of(lengths: impl IntoIterator<Item = usize>) -> ort::Result<Tensor> {
    let mut end = 0;
    let ends = lengths.into_iter().map(|length| {
        end += length as i64;
        end
    });
    vector(std::iter::once(0).chain(ends).collect())
}

/// A sum that stops at the largest number, for sizes that are yet to be reserved.
pub(super) fn saturating_sum(sizes: impl IntoIterator<Item = usize>) -> usize {
    sizes.into_iter().fold(0, usize::saturating_add)
}
