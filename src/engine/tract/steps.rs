//! Runs a plan one operator at a time, so that it can be stopped and its memory metered.

use tract_onnx::tract_core::ops::array::Range;
use tract_onnx::tract_core::plan::eval;
use tract_onnx::tract_hir::internal::*;

use crate::engine::Run;

pub(super) fn run(plan: &Arc<TypedSimplePlan>, inputs: TVec<TValue>, run: &Run) -> TractResult<TVec<TValue>> {
    if run.signal().is_none() {
        return plan.run(inputs);
    }
    plan.spawn()?.run_plan_with_eval(inputs, |context, state, node, inputs| {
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
