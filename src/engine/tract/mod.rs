//! tract, which is compiled in. A call runs on the caller's thread.

mod activation;
mod mend;
mod ml;
mod plans;
mod review;
mod sizes;
mod steps;
mod support;
mod values;

use tract_onnx::data_resolver::FopenDataResolver;
use tract_onnx::prelude::*;
use tract_onnx::tract_core::tract_data::TooEarly;

use super::{Engine, EngineError, Run, contain};
use crate::onnx::{Graph, is_converted};
use crate::tensor::{DataType, Tensor};
use plans::Plans;
pub use support::tract_operators;

pub(super) struct Tract {
    plans: Plans,
    output_types: Vec<DataType>,
}

impl Tract {
    pub(super) fn load(mut graph: Graph) -> Result<Self, EngineError> {
        support::check(&graph.proto).map_err(EngineError::Failed)?;
        let is_converted = is_converted(&graph.proto);
        graph.proto.graph.iter_mut().for_each(|graph| mend::graph(graph, is_converted));
        let output_types = graph.signature.output_types().collect();
        let plans = parse(&graph).and_then(|model| Plans::new(model, graph));
        Ok(Self { plans: plans.map_err(|error| EngineError::Failed(describe(&error)))?, output_types })
    }
}

impl Engine for Tract {
    fn run(&self, inputs: &[Tensor], state: &[Tensor], run: &Run) -> Result<Vec<Tensor>, EngineError> {
        let work = || {
            let copy = |input: &Tensor| {
                let _copy = run.reserve(|| {
                    input.data().len() * input.datatype().width().unwrap_or(size_of::<String>())
                })?;
                values::to_tract(input).map(TValue::from)
            };
            let inputs = inputs.iter().chain(state).map(copy).collect::<TractResult<_>>();
            let outputs = inputs.and_then(|inputs| self.plans.run(inputs, run)).map_err(classify)?;
            let _copies = run.reserve(|| steps::bytes_in(&outputs))?;
            let typed = outputs.iter().zip(&self.output_types);
            let outputs = typed.map(|(output, &datatype)| values::from_tract(output, datatype));
            outputs.collect::<TractResult<_>>().map_err(|error| EngineError::Failed(describe(&error)))
        };
        // tract's way to reject an index that is out of range is to panic.
        contain(work, EngineError::Rejected)
    }
}

fn classify(error: TractError) -> EngineError {
    error.downcast().unwrap_or_else(|error: TractError| {
        let why = describe(&error);
        // If a graph's shapes depend on its inputs' values, tract plans it and fails only at run time. That
        // failure takes two forms. One has an error type, and the other is recognized by its text.
        let lacks_a_symbol = matches!(error.downcast_ref(), Some(TooEarly::UndeterminedSymbol(_)));
        if lacks_a_symbol || why.contains("SymbolScope") {
            EngineError::Failed(format!("a shape depends on the values of the inputs: {why}"))
        } else {
            EngineError::Rejected(why)
        }
    })
}

fn parse(graph: &Graph) -> TractResult<InferenceModel> {
    // Exporters often record the shapes of one example, which other inputs would contradict.
    let mut onnx = tract_onnx::onnx().with_ignore_value_info(true).with_ignore_output_shapes(true);
    // A mapped file that is cut short while it is read would end the process.
    onnx.provider = Arc::new(FopenDataResolver);
    mend::register(&mut onnx.op_register);
    ml::register(&mut onnx.op_register);
    activation::register(&mut onnx.op_register);
    review::register(&mut onnx.op_register);
    let parsed = onnx.parse(&graph.proto, graph.folder.as_deref().and_then(|folder| folder.to_str()))?;
    if let Some(name) = parsed.unresolved_inputs.first() {
        return Err(TractError::msg(format!("nothing in the graph produces {name:?}")));
    }
    let outlets = |names: &mut dyn Iterator<Item = &str>| -> Vec<OutletId> {
        names.map(|name| parsed.outlets_by_name[name]).collect()
    };
    let inputs = outlets(&mut graph.signature.input_names());
    let outputs = outlets(&mut graph.signature.output_names());
    let mut model = parsed.model;
    model.set_input_outlets(&inputs)?;
    model.select_output_outlets(&outputs)?;
    Ok(model)
}

/// tract's errors quote whole nodes and tensors, so each cause is cut short.
fn describe(error: &TractError) -> String {
    let causes = error.chain().map(|cause| {
        let text = cause.to_string();
        text.lines().next().unwrap_or_default().chars().take(160).collect::<String>()
    });
    causes.collect::<Vec<_>>().join(": ")
}
