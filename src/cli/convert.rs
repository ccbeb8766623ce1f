//! `modelet convert`: writes a TFLite or TensorFlow model as an ONNX file.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use prost::Message;

use super::Outcome;
use super::model_arguments::ModelArguments;
use crate::convert::{self, Options};
use crate::model;
use crate::onnx::TENSORFLOW_DOMAIN;

/// Protobuf parsers refuse a larger message.
const MAX_ONNX_BYTES: usize = i32::MAX as usize;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelArguments,
    /// The ONNX file to write
    #[arg(short = 'o', long = "to", value_name = "OUT.onnx")]
    destination: PathBuf,
}

pub fn run(Args { model, destination }: Args) -> Outcome {
    let (fetched, model::Options { signature, outputs, .. }) = model.fetch()?;
    let target = destination.canonicalize().ok();
    let is_target = |file: &PathBuf| target.is_some() && file.canonicalize().ok() == target;
    if convert::model_files(&fetched.path)?.iter().any(is_target) {
        return Err(format!("{} is the model itself; write to another file", destination.display()).into());
    }
    let onnx = convert::to_onnx(&fetched.path, &Options { signature, outputs })?;
    if onnx.encoded_len() > MAX_ONNX_BYTES {
        return Err("the converted model is over 2 GiB, which one ONNX file cannot hold".into());
    }
    write_whole(&destination, &onnx.encode_to_vec())
        .map_err(|error| format!("cannot write {}: {error}", destination.display()))?;
    if onnx.opset_import.iter().any(|import| import.domain == TENSORFLOW_DOMAIN) {
        eprintln!(
            "note: {} is not standard ONNX. The model prepares its own inputs, with operators in the domain \
             {TENSORFLOW_DOMAIN}, so only modelet can serve it",
            destination.display()
        );
    }
    Ok(())
}

/// A failed write leaves an earlier file as it was. A pipe or a device is simply written to.
fn write_whole(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    if path.metadata().is_ok_and(|existing| !existing.is_file()) {
        return std::fs::write(path, bytes);
    }
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let as_any_new_file = std::fs::Permissions::from_mode(0o666);
    let mut file =
        tempfile::Builder::new().permissions(as_any_new_file).tempfile_in(path.with_file_name("."))?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
