//! Rejects NaN in the inputs for which a model's metadata forbids it.

use super::{Engine, EngineError, Run};
use crate::onnx::Signature;
use crate::tensor::{Data, Tensor};

pub(super) struct NoNan {
    engine: Box<dyn Engine>,
    /// The position and the name of each such input.
    inputs: Vec<(usize, String)>,
}

impl NoNan {
    pub(super) fn around(engine: Box<dyn Engine>, signature: &Signature) -> Box<dyn Engine> {
        let names = signature.interface.inputs.iter().map(|spec| spec.name.clone()).enumerate();
        let inputs: Vec<_> = names.filter(|(_, name)| signature.inputs_without_nan.contains(name)).collect();
        if inputs.is_empty() { engine } else { Box::new(Self { engine, inputs }) }
    }
}

impl Engine for NoNan {
    fn run(&self, inputs: &[Tensor], state: &[Tensor], run: &Run) -> Result<Vec<Tensor>, EngineError> {
        match self.inputs.iter().find(|(position, _)| inputs.get(*position).is_some_and(has_nan)) {
            Some((_, name)) => Err(EngineError::BadInput(format!(
                "input {name:?} holds NaN, which the model cannot pool or rank; fill in the missing values"
            ))),
            None => self.engine.run(inputs, state, run),
        }
    }
}

fn has_nan(tensor: &Tensor) -> bool {
    // A fold has no early exit, so the compiler can use vector instructions.
    match tensor.data() {
        Data::F16(numbers) => numbers.iter().any(|number| number.is_nan()),
        Data::Bf16(numbers) => numbers.iter().any(|number| number.is_nan()),
        Data::F32(numbers) => numbers.iter().fold(false, |found, number| found | number.is_nan()),
        Data::F64(numbers) => numbers.iter().fold(false, |found, number| found | number.is_nan()),
        _ => false,
    }
}
