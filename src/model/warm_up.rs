//! Made-up inputs, for a first run that pays an engine's one-time costs and finds what it lacks.

use half::{bf16, f16};

use super::Model;
use crate::engine::{EngineError, Run};
use crate::onnx::Signature;
use crate::tensor::{Data, DataType, Tensor, TensorSpec, element_count};

const MAX_ELEMENTS: usize = 1 << 24;

/// What came of running a model on made-up inputs.
#[derive(Clone, Debug, PartialEq)]
pub enum WarmUp {
    Answered,
    /// Nothing was learned: the run might never end, or the inputs would be too large or fail the model's checks.
    Skipped,
    Rejected {
        why: String,
        /// Whether only the batch size had to be guessed, so that a sound model should have answered.
        inputs_were_valid: bool,
    },
}

impl Model {
    /// Repeats the trial run of loading, because engines lay out their memory on the second call.
    pub fn warm_up(&self) -> Result<WarmUp, EngineError> {
        if let Some(task) = self.task() {
            // Nothing in a task's example is guessed, so no sound model fails on it.
            let answer = self.answer(&task.example(), &self.initial_state(), &Run::for_load());
            return answer.map(|_| WarmUp::Answered).map_err(|error| EngineError::Failed(error.to_string()));
        }
        // A loop's length depends on its inputs, so made-up ones might never end it.
        if self.profile.operators.contains_key("Loop") {
            return Ok(WarmUp::Skipped);
        }
        run_guesses(&self.signature, |inputs| self.call(inputs, self.initial_state()).map(drop))
    }

    /// Fails if a trial run shows that the engine cannot run the model.
    pub(super) fn try_out(&self) -> Result<(), EngineError> {
        self.warm_up().map(drop)
    }
}

/// Runs inputs of one guessed shape after another, until some are answered. It returns an error only where
/// the guessing cannot be the cause.
fn run_guesses(
    signature: &Signature,
    run: impl Fn(Vec<Tensor>) -> Result<(), EngineError>,
) -> Result<WarmUp, EngineError> {
    let specs = &signature.interface.inputs;
    let mut first_rejection = None;
    for shapes in signature.guessed_shapes() {
        let inputs = specs.iter().zip(&shapes).map(|(spec, shape)| filled(spec.datatype, shape));
        let Some(inputs) = inputs.collect() else { continue };
        match run(inputs) {
            // A model's own checks may rightly reject made-up inputs.
            Err(EngineError::BadInput(why)) => tracing::debug!(?shapes, why, "made-up inputs failed a check"),
            Err(EngineError::Rejected(why)) if !specs.iter().all(leaves_nothing_to_guess) => {
                tracing::debug!(?shapes, why, "made-up inputs did not suit the model");
                first_rejection.get_or_insert(why);
            }
            outcome => return outcome.map(|()| WarmUp::Answered),
        }
    }
    let inputs_were_valid = specs.iter().all(leaves_only_the_batch_to_guess);
    Ok(first_rejection.map_or(WarmUp::Skipped, |why| WarmUp::Rejected { why, inputs_were_valid }))
}

fn leaves_nothing_to_guess(spec: &TensorSpec) -> bool {
    holds_real_numbers(spec) && spec.shape.as_deref().is_some_and(is_fixed)
}

/// A tensor's only axis is not taken for a batch, since it is as often the length of a signal.
fn leaves_only_the_batch_to_guess(spec: &TensorSpec) -> bool {
    match spec.shape.as_deref() {
        Some([_batch, row @ ..]) if !row.is_empty() => holds_real_numbers(spec) && is_fixed(row),
        _ => leaves_nothing_to_guess(spec),
    }
}

/// Plain integers and strings may be indices, shapes or keys, of which only some are valid.
fn holds_real_numbers(spec: &TensorSpec) -> bool {
    matches!(spec.datatype, DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64)
        || spec.quantization.is_some()
}

fn is_fixed(extents: &[Option<usize>]) -> bool {
    extents.iter().all(Option::is_some)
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
