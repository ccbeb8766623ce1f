//! Made-up inputs, for a first run that pays an engine's one-time costs and finds what it lacks.

use std::sync::atomic::Ordering;

use half::{bf16, f16};

use super::{Model, RunError};
use crate::engine::EngineError;
use crate::onnx::Signature;
use crate::tensor::{Data, DataType, Tensor, TensorSpec, element_count};

const MAX_ELEMENTS: usize = 1 << 24;

impl Model {
    /// Repeats the trial run of loading, because engines lay out their memory on the second call.
    pub fn warm_up(&self) -> Result<(), RunError> {
        if !self.has_answered.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.try_out().map_err(|error| RunError::Engine(error.to_string()))
    }

    pub(super) fn try_out(&self) -> Result<(), EngineError> {
        // A loop's length depends on its inputs, so made-up ones might never end it.
        if self.profile.operators.contains_key("Loop") {
            return Ok(());
        }
        run_guesses(&self.signature, |inputs| self.call(inputs, self.initial_state()).map(drop))
    }
}

/// Runs made-up inputs until some are answered. It fails only where they cannot be the cause.
fn run_guesses(
    signature: &Signature,
    run: impl Fn(Vec<Tensor>) -> Result<(), EngineError>,
) -> Result<(), EngineError> {
    let specs = &signature.interface.inputs;
    for shapes in signature.guessed_shapes() {
        let inputs = specs.iter().zip(&shapes).map(|(spec, shape)| filled(spec.datatype, shape));
        let Some(inputs) = inputs.collect() else { continue };
        match run(inputs) {
            Err(EngineError::Rejected(why)) if !specs.iter().all(leaves_nothing_to_guess) => {
                tracing::debug!(?shapes, why, "made-up inputs did not suit the model");
            }
            outcome => return outcome,
        }
    }
    Ok(())
}

/// Integers and strings may be indices, shapes or keys, of which only some are valid.
fn leaves_nothing_to_guess(spec: &TensorSpec) -> bool {
    let measured = matches!(spec.datatype, DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64);
    let fixed = spec.shape.as_ref().is_some_and(|shape| shape.iter().all(Option::is_some));
    fixed && (measured || spec.quantization.is_some())
}

/// Ones, since a zero divides, masks or empties everything.
fn filled(datatype: DataType, shape: &[usize]) -> Option<Tensor> {
    let count = element_count(shape).filter(|&count| count <= MAX_ELEMENTS)?;
    let data = match datatype {
        DataType::Bool => Data::Bool(vec![true; count]),
        DataType::U8 => Data::U8(vec![1; count]),
        DataType::U16 => Data::U16(vec![1; count]),
        DataType::U32 => Data::U32(vec![1; count]),
        DataType::U64 => Data::U64(vec![1; count]),
        DataType::I8 => Data::I8(vec![1; count]),
        DataType::I16 => Data::I16(vec![1; count]),
        DataType::I32 => Data::I32(vec![1; count]),
        DataType::I64 => Data::I64(vec![1; count]),
        DataType::F16 => Data::F16(vec![f16::ONE; count]),
        DataType::Bf16 => Data::Bf16(vec![bf16::ONE; count]),
        DataType::F32 => Data::F32(vec![1.0; count]),
        DataType::F64 => Data::F64(vec![1.0; count]),
        DataType::Bytes => Data::Bytes(vec![b"1".to_vec(); count]),
    };
    Tensor::new(shape.to_vec(), data).ok()
}
