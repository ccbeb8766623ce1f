//! Our own operators for the convolutions of MobileNet and its kin, on x86.
//!
//! The library writes each layer's whole output to memory, and clips floats in a second pass. These
//! networks do little arithmetic on each value, so those passes take much of their time. A chain is a
//! few neighbouring layers that run as one operator, and keep the values between them in the cache.

mod arithmetic;
mod chain;
mod choice;
mod find;
mod kernel;
mod layer;
mod read;
mod rewrite;
mod shape;
#[cfg(test)]
mod tests;
mod vector;

use std::sync::Arc;

use ort::operator::{BoxedKernel, ComputeContext, KernelContext, Operator, OperatorDomain};
use ort::operator::{OperatorInput, OperatorOutput};
use ort::value::IntoTensorElementType;
use parking_lot::Mutex;

use self::arithmetic::{Float, Quantized};
use self::chain::Chain;
use self::choice::{Gain, Instructions, Processor, choose};
use self::find::Found;
use self::read::Read;
use self::vector::{Avx2, Avx512, Vector};
use super::allocator;
use super::edit::is_rewritable;
use crate::contract::Convolutions;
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
pub(super) fn install(
    model: &mut ModelProto,
    threads: usize,
    wanted: Convolutions,
) -> ort::Result<Option<OperatorDomain>> {
    if threads > MOST_THREADS || !is_rewritable(model) {
        return Ok(None);
    }
    let mut installer = Installer { model, threads, wanted, operators: None };
    installer.add::<Float>()?;
    installer.add::<Quantized>()?;
    Ok(installer.operators)
}

struct Installer<'a> {
    model: &'a mut ModelProto,
    threads: usize,
    wanted: Convolutions,
    operators: Option<OperatorDomain>,
}

impl Installer<'_> {
    fn add<A: Gain>(&mut self) -> ort::Result<()> {
        let (found, processor) = (find::chains::<A>(self.model), Processor::detect());
        let Some(graph) = self.model.graph.as_ref().filter(|_| !found.is_empty()) else { return Ok(()) };
        match choose(self.wanted, processor, A::gains_with_avx2(&found, graph, processor)) {
            Some(Instructions::Avx512) => self.replace::<A, Avx512>(found),
            Some(Instructions::Avx2) => self.replace::<A, Avx2>(found),
            None => Ok(()),
        }
    }

    fn replace<A: Read, V: Vector>(&mut self, found: Vec<Found<A>>) -> ort::Result<()> {
        tracing::debug!(count = found.len(), "running convolutions in chains, with {}", V::NAME);
        let chains = rewrite::replace::<A, V>(self.model, found).into_iter().map(Arc::new).collect();
        let operators = match self.operators.take() {
            Some(operators) => operators,
            None => {
                self.model.opset_import.push(OperatorSetIdProto { domain: DOMAIN.to_owned(), version: 1 });
                OperatorDomain::new(DOMAIN)?
            }
        };
        self.operators = Some(operators.add(Chains { chains, threads: self.threads })?);
        Ok(())
    }
}

/// Our operator. Each of its nodes names one of these chains.
struct Chains<A, V> {
    chains: Vec<Arc<Chain<A, V>>>,
    threads: usize,
}

impl<A: Read, V: Vector> Operator for Chains<A, V> {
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

fn compute<A: Read, V: Vector>(
    chain: &Chain<A, V>,
    threads: usize,
    call: &ComputeContext,
) -> ort::Result<()> {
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

    let [height, width] = extents[extents.len() - 1];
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
