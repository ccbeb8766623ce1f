//! Turns TFLite and TensorFlow models into standard ONNX.

mod error;
mod format;

pub use error::{ConvertError, Refusal};
pub use format::{Format, model_files, recognise, saved_model_folder};
