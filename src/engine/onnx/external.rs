//! Weights that lie in files beside the model, and must stay in its folder.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use super::{OnnxError, decode, pb};

/// The files that hold a model's external data, relative to its folder, sorted, and all inside it.
pub fn external_files(model: &Path) -> Result<Vec<PathBuf>, OnnxError> {
    read_contained(model).map(|(_, files)| files)
}

pub(super) fn folder_of(model: &Path) -> &Path {
    model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub(super) fn read_contained(path: &Path) -> Result<(pb::ModelProto, Vec<PathBuf>), OnnxError> {
    let bytes = std::fs::read(path).map_err(|source| OnnxError::Read { path: path.to_owned(), source })?;
    let model: pb::ModelProto = decode(&bytes)?;
    let functions: Functions = decode(&bytes)?;

    let mut locations = Locations::default();
    model.graph.iter().for_each(|graph| locations.graph(graph));
    let in_bodies =
        model.functions.iter().flat_map(|function| &function.node).flat_map(|node| &node.attribute);
    let defaults = functions.functions.iter().flat_map(|function| &function.defaults);
    in_bodies.chain(defaults).for_each(|attribute| locations.attribute(attribute));

    let files = locations.0.iter().map(|location| contained(folder_of(path), location));
    let files = files.collect::<Result<BTreeSet<_>, _>>()?;
    Ok((model, files.into_iter().collect()))
}

fn contained(folder: &Path, location: &str) -> Result<PathBuf, OnnxError> {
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
    if !real.starts_with(folder.canonicalize().map_err(missing)?) {
        return Err(escapes());
    }
    if !real.is_file() {
        return Err(missing(std::io::Error::other("it is not a plain file")));
    }
    Ok(relative)
}

/// The default attributes of a model's functions, which can hold tensors and which `pb` lacks.
#[derive(prost::Message)]
struct Functions {
    #[prost(message, repeated, tag = "25")]
    functions: Vec<Function>,
}

#[derive(prost::Message)]
struct Function {
    #[prost(message, repeated, tag = "11")]
    defaults: Vec<pb::AttributeProto>,
}

#[derive(Default)]
struct Locations<'a>(BTreeSet<&'a str>);

impl<'a> Locations<'a> {
    fn graph(&mut self, graph: &'a pb::GraphProto) {
        graph.initializer.iter().for_each(|tensor| self.tensor(tensor));
        graph.sparse_initializer.iter().for_each(|sparse| self.sparse(sparse));
        graph.node.iter().flat_map(|node| &node.attribute).for_each(|attribute| self.attribute(attribute));
    }

    fn attribute(&mut self, attribute: &'a pb::AttributeProto) {
        attribute.t.iter().chain(&attribute.tensors).for_each(|tensor| self.tensor(tensor));
        attribute
            .sparse_tensor
            .iter()
            .chain(&attribute.sparse_tensors)
            .for_each(|sparse| self.sparse(sparse));
        attribute.g.iter().chain(&attribute.graphs).for_each(|graph| self.graph(graph));
    }

    fn sparse(&mut self, sparse: &'a pb::SparseTensorProto) {
        sparse.values.iter().chain(&sparse.indices).for_each(|tensor| self.tensor(tensor));
    }

    fn tensor(&mut self, tensor: &'a pb::TensorProto) {
        if tensor.data_location == Some(pb::tensor_proto::DataLocation::External as i32) {
            // Engines differ on which of several locations counts, so all of them are checked.
            let entries = tensor.external_data.iter().filter(|entry| entry.key == "location");
            self.0.extend(entries.map(|entry| entry.value.as_str()));
        }
    }
}
