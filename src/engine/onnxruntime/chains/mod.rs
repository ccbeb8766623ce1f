//! Our own operators for the convolutions of MobileNet and its kin, on processors with AVX-512.
//!
//! The library writes each layer's whole output to memory, and clips floats in a second pass. These
//! networks do little arithmetic on each value, so those passes take much of their time. A chain is a
//! few neighbouring layers that run as one operator, and keep the values between them in the cache.

mod arithmetic;
mod chain;
mod find;
mod layer;
mod read;
mod rewrite;

use std::sync::Arc;

use ort::operator::{BoxedKernel, ComputeContext, KernelContext, Operator, OperatorDomain};
use ort::operator::{OperatorInput, OperatorOutput};
use ort::value::IntoTensorElementType;
use parking_lot::Mutex;

use self::arithmetic::{Arithmetic, Float, Quantized};
use self::chain::Chain;
use self::read::Read;
use super::allocator;
use super::edit::is_rewritable;
use crate::engine::EngineError;
use crate::onnx::pb::{ModelProto, OperatorSetIdProto};
use crate::panics::contain;

const DOMAIN: &str = "dev.modelet";
/// The attribute that says which chain a node stands for.
const INDEX: &str = "index";
/// Threads share out an image's rows, and the last layers have too few for more.
const MOST_THREADS: usize = 4;

/// Puts chains into the model if they make it faster, and returns the operators that the session needs.
/// The library must be allowed to move transposes, or those around each chain would not cancel.
pub(super) fn install(model: &mut ModelProto, threads: usize) -> ort::Result<Option<OperatorDomain>> {
    if !arithmetic::is_available() || threads > MOST_THREADS || !is_rewritable(model) {
        return Ok(None);
    }
    let (float, quantized) =
        (Chains::<Float>::take(model, threads), Chains::<Quantized>::take(model, threads));
    let count = float.chains.len() + quantized.chains.len();
    if count == 0 {
        return Ok(None);
    }
    tracing::debug!(count, "running convolutions in chains");
    model.opset_import.push(OperatorSetIdProto { domain: DOMAIN.to_owned(), version: 1 });
    OperatorDomain::new(DOMAIN)?.add(float)?.add(quantized).map(Some)
}

struct Chains<A> {
    chains: Vec<Arc<Chain<A>>>,
    threads: usize,
}

impl<A: Read> Chains<A> {
    fn take(model: &mut ModelProto, threads: usize) -> Self {
        let found = find::chains(model);
        let chains = if found.is_empty() { Vec::new() } else { rewrite::replace(model, found) };
        Self { chains: chains.into_iter().map(Arc::new).collect(), threads }
    }
}

impl<A: Arithmetic> Operator for Chains<A> {
    type Kernel<'attr> = BoxedKernel<'attr>;

    fn name(&self) -> &str {
        A::OPERATOR
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        [OperatorInput::required(A::Element::into_tensor_element_type())]
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(A::Element::into_tensor_element_type())]
    }

    fn create_kernel<'attr>(&self, node: &KernelContext<'attr>) -> ort::Result<BoxedKernel<'attr>> {
        let chain = node.get::<i64>(INDEX).and_then(|index| self.chains.get(index as usize));
        let chain = chain.cloned().ok_or_else(|| ort::Error::new("the node names no chain"))?;
        let threads = self.threads;
        // Requests call this at the same time, so it may hold only what threads can share.
        Ok(Box::new(move |call: &ComputeContext| contain(|| compute(&chain, threads, call), ort::Error::new)))
    }
}

fn compute<A: Arithmetic>(chain: &Chain<A>, threads: usize, call: &ComputeContext) -> ort::Result<()> {
    let input = call.input(0)?.ok_or_else(|| ort::Error::new("a convolution has no input"))?;
    let (shape, images) = input.try_extract_tensor::<A::Element>()?;
    let [inputs, outputs] = chain.channels();
    let misfit = || {
        ort::Error::new(format!(
            "a convolution was given {shape} as batch, height, width and channels; \
             it needs {inputs} channels, and an image that its kernel fits in"
        ))
    };
    let &[batch, height, width, channels] = &shape[..] else { return Err(misfit()) };
    let extents = chain.extents([height as usize, width as usize]).filter(|_| channels as usize == inputs);
    let extents = extents.ok_or_else(misfit)?;

    let [height, width] = extents[chain.layers.len()];
    let output = call.output(0, [batch as usize, height, width, outputs])?;
    let mut output = output.ok_or_else(|| ort::Error::new("a convolution has no output"))?;
    if batch == 0 {
        return Ok(());
    }
    let targets = output.try_extract_tensor_mut::<A::Element>()?.1;
    let (pitch, share) = (width * outputs, height.div_ceil(threads.div_ceil(batch as usize)));
    let mut jobs = Vec::new();
    for (image, target) in
        images.chunks(images.len() / batch as usize).zip(targets.chunks_mut(height * pitch))
    {
        for (start, target) in (0..).step_by(share).zip(target.chunks_mut(share * pitch)) {
            jobs.push((image, start..start + target.len() / pitch, Mutex::new(target)));
        }
    }
    allocator::reserve_scratch(|| {
        chain.scratch_bytes(&extents, share).saturating_mul(jobs.len().min(threads))
    })?;
    let failure = Mutex::new(None);
    call.par_for(jobs.len(), 0, |index| {
        let (image, rows, target) = &jobs[index];
        let run = || {
            (chain.run(&extents, image, rows.clone(), &mut target.lock())).map_err(|error| {
                EngineError::Failed(format!("a convolution has no room for its rows: {error}"))
            })
        };
        if let Err(error) = contain(run, EngineError::Failed) {
            *failure.lock() = Some(error);
        }
    })?;
    failure.into_inner().map_or(Ok(()), |error| Err(allocator::fail_run(error)))
}
