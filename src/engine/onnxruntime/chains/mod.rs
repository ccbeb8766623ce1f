//! Our own operator for the float convolutions of MobileNet and its kin, on processors with AVX-512.
//!
//! The library writes each layer's whole output to memory, and clips it in a second pass. These networks
//! do so little with each value that the two take a quarter of their time.

mod chain;
mod find;
mod layer;
mod rewrite;

use std::sync::Arc;

use ort::operator::{BoxedKernel, ComputeContext, KernelContext, Operator, OperatorDomain};
use ort::operator::{OperatorInput, OperatorOutput};
use ort::value::TensorElementType::Float32;
use parking_lot::Mutex;

use self::chain::Chain;
use super::edit::is_rewritable;
use crate::engine::onnx::pb::ModelProto;
use crate::engine::panics::contain;

const DOMAIN: &str = "dev.modelet";
const OPERATOR: &str = "Chain";
/// The attribute that says which chain a node stands for.
const INDEX: &str = "index";
/// Threads share out an image's rows, and the last layers have too few for more.
const MOST_THREADS: usize = 4;

/// Puts the operator into the model, if it gains by that, and returns what the session must be given.
pub(super) fn install(model: &mut ModelProto, threads: usize) -> ort::Result<Option<OperatorDomain>> {
    let found =
        if threads <= MOST_THREADS && is_rewritable(model) { find::chains(model) } else { Vec::new() };
    if found.is_empty() {
        return Ok(None);
    }
    tracing::debug!(count = found.len(), "running convolutions in chains");
    let chains = rewrite::replace(model, found).into_iter().map(Arc::new).collect();
    OperatorDomain::new(DOMAIN)?.add(Chains { chains, threads }).map(Some)
}

struct Chains {
    chains: Vec<Arc<Chain>>,
    threads: usize,
}

impl Operator for Chains {
    type Kernel<'attr> = BoxedKernel<'attr>;

    fn name(&self) -> &str {
        OPERATOR
    }

    fn inputs(&self) -> impl IntoIterator<Item = OperatorInput> {
        [OperatorInput::required(Float32)]
    }

    fn outputs(&self) -> impl IntoIterator<Item = OperatorOutput> {
        [OperatorOutput::required(Float32)]
    }

    fn create_kernel<'attr>(&self, node: &KernelContext<'attr>) -> ort::Result<BoxedKernel<'attr>> {
        let chain = node.get::<i64>(INDEX).and_then(|index| self.chains.get(index as usize));
        let chain = chain.cloned().ok_or_else(|| ort::Error::new("the node names no chain"))?;
        let threads = self.threads;
        // Requests call this at the same time, so it must change nothing that it holds.
        Ok(Box::new(move |call: &ComputeContext| contain(|| compute(&chain, threads, call), ort::Error::new)))
    }
}

fn compute(chain: &Chain, threads: usize, call: &ComputeContext) -> ort::Result<()> {
    let input = call.input(0)?.ok_or_else(|| ort::Error::new("a convolution has no input"))?;
    let (shape, images) = input.try_extract_tensor::<f32>()?;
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
    let targets = output.try_extract_tensor_mut::<f32>()?.1;
    let (pitch, share) = (width * outputs, height.div_ceil(threads.div_ceil(batch as usize)));
    let mut jobs = Vec::new();
    for (image, target) in
        images.chunks(images.len() / batch as usize).zip(targets.chunks_mut(height * pitch))
    {
        for (start, target) in (0..).step_by(share).zip(target.chunks_mut(share * pitch)) {
            jobs.push((image, start..start + target.len() / pitch, Mutex::new(target)));
        }
    }
    let failure = Mutex::new(None);
    call.par_for(jobs.len(), 0, |index| {
        let (image, rows, target) = &jobs[index];
        let run = || {
            (chain.run(&extents, image, rows.clone(), &mut target.lock()))
                .map_err(|error| format!("Failed to allocate memory: {error}"))
        };
        if let Err(error) = contain(run, String::from) {
            *failure.lock() = Some(error);
        }
    })?;
    failure.into_inner().map_or(Ok(()), |error| Err(ort::Error::new(error)))
}
