//! Predicts the memory that planning takes for given input shapes.
//!
//! While it plans, tract computes every tensor that follows from the shapes alone, such as an attention
//! mask. That cannot be metered as it happens, so the largest tensor's size is worked out beforehand.

use tract_onnx::tract_hir::infer::Factoid;
use tract_onnx::tract_hir::internal::*;

/// The sizes of a graph's tensors, as formulas in the extents of its inputs.
pub(super) struct Sizes {
    /// Each dynamic extent: its input, its axis and its symbol.
    extents: Vec<(usize, usize, Symbol)>,
    /// Bytes of each tensor that follows from shapes and constants alone.
    formulas: Vec<TDim>,
    /// Kept alive here, because symbols hold only a weak reference to their scope.
    _scope: SymbolScope,
}

impl Sizes {
    pub(super) fn of(mut model: InferenceModel) -> TractResult<Self> {
        let (mut extents, scope) = (Vec::new(), model.symbols.clone());
        for input in 0..model.inputs.len() {
            let fact = model.input_fact(input)?.clone();
            let mut shape = TVec::<TDim>::new();
            for (axis, extent) in fact.shape.dims().enumerate() {
                let extent = extent.concretize();
                let extent = extent.unwrap_or_else(|| scope.sym(&format!("modelet_{input}_{axis}")).into());
                if let TDim::Sym(symbol) = &extent {
                    extents.push((input, axis, symbol.clone()));
                }
                shape.push(extent);
            }
            model.set_input_fact(input, fact.with_shape(shape))?;
        }
        let model = model.into_typed()?;
        let (mut needs_inputs, mut formulas) = (vec![false; model.nodes.len()], Vec::new());
        for id in model.eval_order()? {
            let node = model.node(id);
            needs_inputs[id] = model.inputs.iter().any(|input| input.node == id)
                || node.inputs.iter().any(|input| needs_inputs[input.node]);
            let facts = node.outputs.iter().map(|output| &output.fact);
            formulas.extend(
                facts.filter(|fact| !needs_inputs[id] && !fact.shape.is_concrete()).map(TypedFact::mem_size),
            );
        }
        Ok(Self { extents, formulas, _scope: scope })
    }

    /// Planning may hold an operator's input, its output and a copy of that at once.
    pub(super) fn bytes_to_plan(&self, shapes: &[Vec<usize>]) -> usize {
        let mut values = SymbolValues::default();
        for (input, axis, symbol) in &self.extents {
            values.set(symbol, shapes[*input].get(*axis).map_or(1, |&extent| extent as i64));
        }
        let sizes = self.formulas.iter().filter_map(|formula| formula.eval_to_i64(&values).ok());
        sizes
            .map(|bytes| usize::try_from(bytes).unwrap_or_default())
            .max()
            .unwrap_or_default()
            .saturating_mul(3)
    }
}
