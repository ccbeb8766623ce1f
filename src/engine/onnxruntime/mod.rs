//! ONNX Runtime, loaded at run time.

mod allocator;
#[cfg(target_arch = "x86_64")]
mod chains;
mod edit;
mod guards;
mod library;
mod open;
mod optimizers;
mod tensorflow;
mod text_case;
mod tune;
mod unsigned;
mod values;
mod weights;

use std::ffi::CString;
use std::ptr;
use std::sync::Arc;

use ort::session::RunOptions;
use ort::{AsPointer, ErrorCode};

pub use library::disable_usage_reports;

use super::{Engine, EngineError, Run, StopSignal};
use crate::contract::Convolutions;
use crate::onnx::{Graph, check_message};
use crate::tensor::{DataType, Tensor};
use values::{Value, call};

pub(super) struct Session {
    session: ort::session::Session,
    input_names: Vec<CString>,
    output_names: Vec<CString>,
    output_types: Vec<DataType>,
}

impl Session {
    pub(super) fn load(
        graph: Graph,
        threads: usize,
        convolutions: Convolutions,
    ) -> Result<Self, EngineError> {
        let environment = library::environment().map_err(EngineError::Failed)?;
        let c_string = |name: &str| {
            CString::new(name).map_err(|_| EngineError::Failed(format!("the name {name:?} holds a NUL")))
        };
        Ok(Self {
            input_names: graph.signature.input_names().map(c_string).collect::<Result<_, _>>()?,
            output_names: graph.signature.output_names().map(c_string).collect::<Result<_, _>>()?,
            output_types: graph.signature.output_types().collect(),
            session: ort::session::Session::builder(environment)
                .and_then(|builder| Ok(builder.with_env_allocators()?))
                .and_then(|builder| open::open(builder, graph, threads, convolutions))
                .map_err(|error| EngineError::Failed(error.to_string()))?,
        })
    }

    /// The `ort` crate's own `run` wants the session to itself, though the library does not.
    fn call<'a>(&self, inputs: &'a [Tensor], state: &'a [Tensor], run: &Run) -> ort::Result<Vec<Value<'a>>> {
        let values = inputs.iter().chain(state).map(Value::borrowing).collect::<ort::Result<Vec<_>>>()?;
        assert_eq!(values.len(), self.input_names.len(), "the model passes one tensor for each input");
        let options = run.signal().map(|signal| stopped_by(signal)).transpose()?;
        let names: Vec<_> =
            self.input_names.iter().chain(&self.output_names).map(|name| name.as_ptr()).collect();
        let (input_names, output_names) = names.split_at(values.len());
        let mut outputs: Vec<_> = output_names.iter().map(|_| Value::empty()).collect();
        // SAFETY: `Run` may be called from several threads at once. Each array has the length given
        // with it, and a `Value` is laid out as the pointer it wraps.
        unsafe {
            call!(Run(
                self.session.ptr().cast_mut(),
                options.as_ref().map_or(ptr::null(), |options| options.ptr()),
                input_names.as_ptr(),
                values.as_ptr().cast(),
                values.len(),
                output_names.as_ptr(),
                output_names.len(),
                outputs.as_mut_ptr().cast()
            ))?;
        }
        Ok(outputs)
    }
}

/// Options that end a call when `signal` stops its run.
fn stopped_by(signal: &StopSignal) -> ort::Result<Arc<RunOptions>> {
    let options = Arc::new(RunOptions::new()?);
    let shared = options.clone();
    signal.on_stop(move || drop(shared.terminate()));
    Ok(options)
}

impl Engine for Session {
    fn run(&self, inputs: &[Tensor], state: &[Tensor], run: &Run) -> Result<Vec<Tensor>, EngineError> {
        let (outputs, refusal) = allocator::metered(run, || self.call(inputs, state, run));
        let outputs = outputs.map_err(|error| refusal.unwrap_or_else(|| classify(error)))?;
        let typed = outputs.into_iter().zip(&self.output_types);
        typed.map(|(value, &datatype)| value.to_tensor(datatype, run)).collect()
    }
}

fn classify(error: ort::Error) -> EngineError {
    if let Some(message) = check_message(&error.to_string()) {
        return EngineError::BadInput(message.to_owned());
    }
    match error.code() {
        ErrorCode::NotImplemented => EngineError::Failed(error.to_string()),
        _ => EngineError::Rejected(error.to_string()),
    }
}
