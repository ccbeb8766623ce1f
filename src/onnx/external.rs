//! Weights that lie in files beside the model, and must stay in its folder.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::tensor::{external_bytes, external_entry, is_external};
use super::{OnnxError, all_nodes, external_locations, pb, subgraphs};

/// The files that hold a model's external data, relative to its folder, sorted, and all inside it.
pub fn external_files(model: &Path) -> Result<Vec<PathBuf>, OnnxError> {
    files_at(model, &external_locations(model)?)
}

/// Fails unless each location is a plain file inside the model's folder.
pub(super) fn files_at(model: &Path, locations: &BTreeSet<String>) -> Result<Vec<PathBuf>, OnnxError> {
    let files = locations.iter().map(|location| contained(model, location));
    Ok(files.collect::<Result<BTreeSet<_>, _>>()?.into_iter().collect())
}

/// The digest covers the files that the scan listed, so decoding must find no others.
pub(super) fn require_listed(model: &pb::ModelProto, listed: &BTreeSet<String>) -> Result<(), OnnxError> {
    let nodes = all_nodes(model);
    let graphs = model.graph.iter().chain(nodes.iter().flat_map(|node| subgraphs(node)));
    let attributes = nodes.iter().flat_map(|node| &node.attribute);
    let tensors =
        graphs.flat_map(|graph| &graph.initializer).chain(attributes.flat_map(|attribute| &attribute.t));
    let unlisted = tensors
        .filter(|tensor| is_external(tensor))
        .flat_map(|tensor| &tensor.external_data)
        .find(|entry| entry.key == "location" && !listed.contains(&entry.value));
    unlisted.map_or(Ok(()), |entry| Err(OnnxError::Unlisted(entry.value.clone())))
}

/// Makes an external tensor hold its own data. Only the files that the scan listed are read.
pub(super) fn read_into(
    tensor: &mut pb::TensorProto,
    folder: Option<&Path>,
    listed: &BTreeSet<String>,
) -> Result<(), OnnxError> {
    if !is_external(tensor) {
        return Ok(());
    }
    let location = external_entry(tensor, "location").unwrap_or_default().to_owned();
    if !listed.contains(&location) {
        return Err(OnnxError::Unlisted(location));
    }
    tensor.raw_data =
        external_bytes(tensor, folder).map_err(|source| OnnxError::MissingData { location, source })?;
    tensor.data_location = None;
    tensor.external_data.clear();
    Ok(())
}

pub(super) fn folder_of(model: &Path) -> &Path {
    model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn contained(model: &Path, location: &str) -> Result<PathBuf, OnnxError> {
    let folder = folder_of(model);
    let escapes = || OnnxError::Escapes(location.to_owned());
    let missing = |source| OnnxError::MissingData { location: location.to_owned(), source };
    let mut relative = PathBuf::new();
    for component in Path::new(location).components() {
        match component {
            Component::Normal(name) => relative.push(name),
            Component::CurDir => {}
            _ => return Err(escapes()),
        }
    }
    let real = folder.join(&relative).canonicalize().map_err(missing)?;
    // Hugging Face's cache links a model and its data alike into one folder of blobs. ONNX Runtime allows that too.
    let real_model = model.canonicalize().map_err(missing)?;
    if !real.starts_with(folder.canonicalize().map_err(missing)?) && !real.starts_with(folder_of(&real_model))
    {
        return Err(escapes());
    }
    if !real.is_file() {
        return Err(missing(std::io::Error::other("it is not a plain file")));
    }
    Ok(relative)
}
