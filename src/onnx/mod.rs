//! ONNX's schema, and what modelet reads from a graph whichever engine runs it.

mod checks;
mod defaults;
pub mod editable;
mod external;
mod inline;
mod probabilities;
mod profile;
mod rows;
mod scan;
mod signature;
mod tensor;
mod zipmap;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;
pub use tract_onnx::pb;

pub use checks::{check_message, check_name};
pub use defaults::Defaults;
pub use external::external_files;
pub use inline::inline_functions;
pub use profile::Profile;
pub use rows::are_independent_with_declared_shapes;
pub use scan::external_locations;
pub use signature::{NO_NAN_KEY, QUANTIZATION_KEY, ROW_BY_ROW_KEY, STATE_KEY, Signature};
pub use tensor::{read as read_tensor, stored_length};

/// The domain of scikit-learn's operators: trees, linear models, scalers and encoders.
pub(crate) const ML_DOMAIN: &str = "ai.onnx.ml";
/// The domain of modelet's own operators, which converted TensorFlow models use to prepare their inputs.
pub const TENSORFLOW_DOMAIN: &str = "dev.modelet.tensorflow";

#[derive(Debug, thiserror::Error)]
pub enum OnnxError {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: std::io::Error },
    #[error("the ONNX file is truncated or corrupt: {0}")]
    Decode(#[from] prost::DecodeError),
    #[error("the ONNX file holds no graph")]
    NoGraph,
    #[error("external data {0:?} lies outside the model's folder; keep real files beside the model")]
    Escapes(String),
    #[error(
        "cannot read external data {location:?}: {source}; a model of several files needs all of them, \
         in a folder or an archive"
    )]
    MissingData { location: String, source: std::io::Error },
    #[error(
        "external data {0:?} is declared in an irregular way; save the model again with the onnx package"
    )]
    Unlisted(String),
    #[error("the model's functions call each other without end, or expand to over a million nodes")]
    EndlessFunctions,
    #[error("tensor {name:?} cannot be served: {why}")]
    Tensor { name: String, why: String },
    #[error("the model's {key} metadata is wrong: {why}")]
    Metadata { key: &'static str, why: String },
}

/// A model that is ready for an engine: state is passed in and out, and every output is a tensor.
pub struct Graph {
    pub proto: pb::ModelProto,
    /// The model's file, unless `proto` has been changed since it was read. `pb` drops fields that it does
    /// not know, so an engine that can read the file should.
    pub file: Option<PathBuf>,
    /// Where external data lies.
    pub folder: Option<PathBuf>,
    /// The names that the graph gives those files.
    external_locations: BTreeSet<String>,
    /// See [`Self::of_encoder`].
    is_encoder: bool,
    pub signature: Signature,
}

impl Graph {
    pub fn read(path: &Path) -> Result<Self, OnnxError> {
        let external_locations = external_locations(path)?;
        external::files_at(path, &external_locations)?;
        let proto = decode_file(path)?;
        external::require_listed(&proto, &external_locations)?;
        Ok(Self { external_locations, ..Self::prepare(proto, Some(path))? })
    }

    pub fn from_proto(proto: pb::ModelProto) -> Result<Self, OnnxError> {
        Self::prepare(proto, None)
    }

    /// A text encoder that the converter built. Its rows are independent by design, in a way that is beyond
    /// the proof for other graphs, and its weights may be too large to copy.
    pub fn of_encoder(proto: pb::ModelProto) -> Result<Self, OnnxError> {
        Ok(Self { is_encoder: true, ..Self::from_proto(proto)? })
    }

    fn prepare(mut proto: pb::ModelProto, path: Option<&Path>) -> Result<Self, OnnxError> {
        let folder = path.map(|path| external::folder_of(path).to_owned());
        let column_labels = zipmap::flatten(proto.graph.as_mut().ok_or(OnnxError::NoGraph)?);
        let has_stacked = probabilities::stack(&mut proto);
        let unchanged = column_labels.is_empty() && !has_stacked;
        let signature = Signature::extract(&mut proto, column_labels, folder.as_deref())?;
        let file = path.filter(|_| unchanged && signature.state.is_empty()).map(Path::to_owned);
        Ok(Self { proto, file, folder, external_locations: BTreeSet::new(), is_encoder: false, signature })
    }

    pub fn profile(&self) -> Profile {
        let profile = Profile::of(&self.proto, &self.signature);
        Profile { rows_are_independent: self.is_encoder || profile.rows_are_independent, ..profile }
    }

    /// Whether an engine should take the weights one by one, and never copy the whole model.
    pub fn has_large_weights(&self) -> bool {
        self.is_encoder || !self.external_locations.is_empty()
    }

    /// The whole model with its external data read into it, so that it depends on no file.
    pub fn into_editable(self) -> Result<editable::Model, OnnxError> {
        let Self { mut proto, file, folder, external_locations, .. } = self;
        let mut model: editable::Model = if let Some(file) = file {
            drop(proto);
            decode_file(&file)?
        } else {
            // The weights are moved, and only the rest is copied.
            let weights = proto.graph.as_mut().map(|graph| std::mem::take(&mut graph.initializer));
            let bytes = proto.encode_to_vec();
            drop(proto);
            let mut model = editable::Model::decode(Bytes::from(bytes))?;
            model.graph.initializer = weights.unwrap_or_default();
            model
        };
        for tensor in model.tensors() {
            external::read_into(tensor, folder.as_deref(), &external_locations)?;
        }
        Ok(model)
    }
}

fn decode_file<M: Message + Default>(path: &Path) -> Result<M, OnnxError> {
    let bytes = std::fs::read(path).map_err(|source| OnnxError::Read { path: path.to_owned(), source })?;
    // From `Bytes`, prost copies each tensor once. From a slice, it copies it twice.
    Ok(M::decode(Bytes::from(bytes))?)
}

pub(crate) fn is_converted(model: &pb::ModelProto) -> bool {
    model.producer_name == env!("CARGO_PKG_NAME")
}

pub(crate) fn is_standard_domain(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

pub(crate) fn qualified_name(node: &pb::NodeProto) -> String {
    if is_standard_domain(&node.domain) {
        node.op_type.clone()
    } else {
        format!("{}.{}", node.domain, node.op_type)
    }
}

pub(crate) fn attribute<'a>(node: &'a pb::NodeProto, name: &str) -> Option<&'a pb::AttributeProto> {
    node.attribute.iter().find(|attribute| attribute.name == name)
}

pub(crate) fn int_attribute(node: &pb::NodeProto, name: &str) -> Option<i64> {
    attribute(node, name).map(|attribute| attribute.i)
}

/// The elements of an INT64 tensor that is stored in the model's own file.
pub(crate) fn integers(tensor: &pb::TensorProto) -> Option<Vec<i64>> {
    let inline =
        tensor.data_type == pb::tensor_proto::DataType::Int64 as i32 && tensor.external_data.is_empty();
    let raw = tensor.raw_data.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes));
    inline.then(|| if tensor.raw_data.is_empty() { tensor.int64_data.clone() } else { raw.collect() })
}

fn subgraphs(node: &pb::NodeProto) -> impl Iterator<Item = &pb::GraphProto> {
    node.attribute.iter().flat_map(|attribute| attribute.g.iter().chain(&attribute.graphs))
}

/// Every node, at any depth.
pub(crate) fn all_nodes(model: &pb::ModelProto) -> Vec<&pb::NodeProto> {
    let top = model.graph.iter().flat_map(|graph| &graph.node);
    let mut nodes: Vec<_> = top.chain(model.functions.iter().flat_map(|function| &function.node)).collect();
    let mut next = 0;
    while let Some(&node) = nodes.get(next) {
        nodes.extend(subgraphs(node).flat_map(|graph| &graph.node));
        next += 1;
    }
    nodes
}
