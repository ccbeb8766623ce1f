//! Operators of our own, for what TensorFlow models do to prepare their inputs and ONNX lacks.
//!
//! The converter writes them, with each output's type declared in the graph. Every setting but a regular
//! expression is an input, because the library cuts a string attribute at its first NUL. The operators on
//! sparse and ragged tensors work on indices alone, and give positions from which the graph gathers the values.

mod arguments;
mod bins;
mod crosses;
mod csv;
mod examples;
mod fingerprint;
mod hashes;
mod jpeg;
mod numbers;
mod patterns;
mod pictures;
mod png;
mod ragged;
mod sparse;
mod strings;
mod tokens;
mod unicode;

use ort::AsPointer;
use ort::operator::{
    BoxedKernel, ComputeContext, KernelContext, Operator, OperatorDomain, OperatorInput, OperatorOutput,
};
use regex::bytes::Regex;

use self::arguments::{Inputs, Outputs, misused, reserve, reserve_strings, total_length};
use super::values::Value;
use crate::onnx::TENSORFLOW_DOMAIN;
use crate::onnx::pb::ModelProto;
use crate::panics::contain;
use crate::tensor::{Data, Tensor};

#[derive(Clone, Copy)]
enum Kernel {
    Plain(fn(&Inputs) -> Outputs),
    /// Also takes the node's `pattern`, which is compiled once.
    Matching(fn(&Regex, &Inputs) -> Outputs),
}

use Kernel::{Matching, Plain};

/// Converted files are kept, so what one of these does must not change. Give a changed one a new name.
const KERNELS: &[(&str, Kernel)] = &[
    ("BinPositions", Plain(bins::positions)),
    ("BinsInUse", Plain(bins::in_use)),
    ("CrossHashed", Plain(crosses::hashed)),
    ("CrossJoined", Plain(crosses::joined)),
    ("DecodeBase64", Plain(strings::decode_base64)),
    ("DecodeCsv", Plain(csv::decode)),
    ("DecodePicture", Plain(pictures::decode)),
    ("DecodeRaw", Plain(numbers::decode_raw)),
    ("FarmHash", Plain(hashes::farm)),
    ("FormatFloats", Plain(numbers::format_floats)),
    ("Join", Plain(strings::join)),
    ("JoinSegments", Plain(strings::join_segments)),
    ("JpegShape", Plain(pictures::jpeg_shape)),
    ("Length", Plain(strings::length)),
    ("Lower", Plain(strings::lower)),
    ("MurmurHash", Plain(hashes::murmur)),
    ("NGrams", Plain(tokens::n_grams)),
    ("PadNumbers", Plain(numbers::pad)),
    ("ParseExamples", Plain(examples::parse)),
    ("ParseNumbers", Plain(numbers::parse)),
    ("RaggedGather", Plain(ragged::gather)),
    ("RaggedRange", Plain(ragged::range)),
    ("RaggedToDense", Plain(ragged::to_dense)),
    ("RaggedToSparse", Plain(ragged::to_sparse)),
    ("RegexFind", Matching(patterns::find)),
    ("RegexReplace", Matching(patterns::replace)),
    ("RowSplits", Plain(ragged::row_splits)),
    ("SipHash", Plain(hashes::sip)),
    ("SparseConcat", Plain(sparse::concat)),
    ("SparseFillEmptyRows", Plain(sparse::fill_empty_rows)),
    ("SparseOrder", Plain(sparse::order)),
    ("SparseReshape", Plain(sparse::reshape)),
    ("SparseSlice", Plain(sparse::slice)),
    ("Split", Plain(tokens::split)),
    ("SplitAtAny", Plain(tokens::split_at_any)),
    ("Strip", Plain(strings::strip)),
    ("Substring", Plain(strings::substring)),
    ("Upper", Plain(strings::upper)),
    ("Utf8Decode", Plain(unicode::decode)),
    ("Utf8Encode", Plain(unicode::encode)),
];

/// What a session needs to run this model, if it uses any of these operators.
pub(super) fn operators_for(model: &ModelProto) -> ort::Result<Option<OperatorDomain>> {
    if !model.opset_import.iter().any(|import| import.domain == TENSORFLOW_DOMAIN) {
        return Ok(None);
    }
    let mut operators = KERNELS.iter().map(|&(name, kernel)| Named { name, kernel });
    operators.try_fold(OperatorDomain::new(TENSORFLOW_DOMAIN)?, OperatorDomain::add).map(Some)
}

struct Named {
    name: &'static str,
    kernel: Kernel,
}

impl Operator for Named {
    type Kernel<'attr> = BoxedKernel<'attr>;

    fn name(&self) -> &str {
        self.name
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        [OperatorInput::variadic(1)]
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::variadic(1)]
    }

    fn create_kernel<'attr>(&self, node: &KernelContext<'attr>) -> ort::Result<BoxedKernel<'attr>> {
        Ok(match self.kernel {
            Plain(compute) => Box::new(move |call: &ComputeContext| run(call, compute)),
            Matching(compute) => {
                let pattern: String = node.get("pattern").ok_or_else(misused)?;
                let pattern = Regex::new(&pattern).map_err(ort::Error::wrap)?;
                Box::new(move |call: &ComputeContext| run(call, |inputs| compute(&pattern, inputs)))
            }
        })
    }
}

fn run(call: &ComputeContext, compute: impl FnOnce(&Inputs) -> Outputs) -> ort::Result<()> {
    contain(|| write(call, compute(&read(call)?)?), ort::Error::new)
}

fn read(call: &ComputeContext) -> ort::Result<Inputs> {
    /// Room for a copy of the inputs, and for a result three times their size. A kernel whose result can be
    /// larger reserves that itself.
    const COPIES: usize = 4;
    let given = (0..call.num_inputs()?).map(|position| call.input(position)?.ok_or_else(misused));
    let given = given.collect::<ort::Result<Vec<_>>>()?;
    // SAFETY: the library keeps a node's inputs alive, and unchanged, until its kernel returns.
    let values: Vec<_> = given.iter().map(|value| unsafe { Value::lent(value.ptr().cast_mut()) }).collect();
    let bytes: usize = values.iter().map(|value| value.bytes()).sum::<ort::Result<_>>()?;
    reserve(COPIES, bytes)?;
    values.iter().map(|value| value.copy_as_it_is()).collect::<ort::Result<_>>().map(Inputs)
}

fn write(call: &ComputeContext, outputs: Vec<Tensor>) -> ort::Result<()> {
    if outputs.len() != call.num_outputs()? {
        return Err(misused());
    }
    for (position, tensor) in outputs.into_iter().enumerate() {
        let shape: Vec<_> = tensor.shape().iter().map(|&extent| extent as i64).collect();
        let output = call.output(position, shape)?.ok_or_else(misused)?;
        // SAFETY: the library keeps an output alive, and for this kernel alone, until it returns.
        let mut value = unsafe { Value::lent(output.ptr().cast_mut()) };
        if let Data::Bytes(texts) = tensor.data() {
            reserve_strings(texts.len(), total_length(texts))?;
        }
        value.fill(&tensor)?;
    }
    Ok(())
}
