//! Runs a plan one operator at a time, so that it can be stopped and its memory metered.

use parking_lot::Mutex;
use tract_onnx::tract_core::ops::array::Range;
use tract_onnx::tract_core::plan::eval;
use tract_onnx::tract_hir::internal::*;

use crate::engine::Run;

pub(super) struct Runnable {
    plan: Arc<TypedSimplePlan>,
    /// Kept from the last quick run, so that the next one need not make its own.
    idle_state: Mutex<Option<Box<TypedSimpleState>>>,
}

impl Runnable {
    pub(super) fn new(plan: Arc<TypedSimplePlan>) -> Arc<Self> {
        Arc::new(Self { plan, idle_state: Mutex::default() })
    }

    fn run_quickly(&self, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        let idle = self.idle_state.lock().take();
        let mut state = idle.map_or_else(|| self.plan.spawn().map(Box::new), Ok)?;
        let outputs = state.run(inputs)?;
        // An operator with a state of its own, such as a recurrent layer, would carry it into the next request.
        if state.op_states.iter().all(Option::is_none) {
            *self.idle_state.lock() = Some(state);
        }
        Ok(outputs)
    }
}

pub(super) fn run(runnable: &Runnable, inputs: TVec<TValue>, run: &Run) -> TractResult<TVec<TValue>> {
    if run.signal().is_none() {
        return runnable.run_quickly(inputs);
    }
    runnable.plan.spawn()?.run_plan_with_eval(inputs, |context, state, node, inputs| {
        run.check_stop()?;
        let _outputs = run.reserve(|| output_bytes(node, &inputs, context.symbols))?;
        eval(context, state, node, inputs)
    })
}

pub(super) fn bytes_in(tensors: &[TValue]) -> usize {
    tensors.iter().map(|tensor| tensor.len() * tensor.datum_type().size_of()).sum()
}

/// How much memory a node is about to allocate.
fn output_bytes(node: &TypedNode, inputs: &[TValue], symbols: &SymbolValues) -> usize {
    if node.inputs.is_empty() {
        return 0;
    }
    if node.op_is::<Range>() {
        return range_bytes(inputs).unwrap_or_default();
    }
    let bytes = |fact: &TypedFact| match fact.shape.as_concrete().filter(|_| fact.exotic_fact.is_none()) {
        Some(shape) => {
            shape.iter().fold(fact.datum_type.size_of(), |bytes, &extent| bytes.saturating_mul(extent))
        }
        // Where the output's size depends on the inputs' values, as NonZero's does, the inputs' size is the
        // estimate.
        None => {
            fact.mem_size().eval_to_i64(symbols).map_or_else(|_| bytes_in(inputs), |bytes| bytes as usize)
        }
    };
    node.outputs.iter().map(|output| bytes(&output.fact)).fold(0, usize::saturating_add)
}

/// Range makes an output of any size from three numbers.
fn range_bytes(inputs: &[TValue]) -> Option<usize> {
    let number = |index: usize| inputs.get(index)?.cast_to_scalar::<f64>().ok();
    let count = (number(1)? - number(0)?) / number(2)?;
    Some((count as usize).saturating_mul(inputs[0].datum_type().size_of()))
}
