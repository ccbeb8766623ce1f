//! Decodes a model, and works out what goes into it and what comes out.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::checkpoint::Checkpoint;
use super::graph::{Graph, Library, Node, NodeId, Port};
use super::{constant, operators, proto};
use crate::convert::error::listed;
use crate::convert::format::{SAVED_MODEL, saved_model_folder};
use crate::convert::graph::{Dim, MAX_EXTENT, MAX_RANK};
use crate::convert::{ConvertError, DEFAULT_SIGNATURE, Options};
use crate::tensor::DataType;

const INIT_SIGNATURE: &str = "__saved_model_init_op";
/// Up to this version of the format, an empty shape stood for any shape as well as for a scalar.
const LAST_AMBIGUOUS_VERSION: i32 = 21;

pub struct Input {
    pub name: String,
    pub port: Port,
    pub datatype: DataType,
    pub shape: Option<Vec<Dim>>,
    /// It is declared as a scalar in a file too old to tell that from an unknown rank.
    pub maybe_open: bool,
}

pub struct Output {
    pub name: String,
    /// `None` is each of the node's outputs.
    pub index: Option<usize>,
    pub node: NodeId,
    pub rank: Option<usize>,
}

#[derive(Default)]
pub struct Model {
    pub graph: Graph,
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    /// The checkpoint, with the tensor that is fed its path.
    pub checkpoint: Option<(Port, Checkpoint)>,
    /// Files in assets/, each with the tensor that is fed its path.
    pub assets: Vec<(Port, PathBuf)>,
    /// The nodes that run once, in this order, when the model is loaded.
    pub set_up: Vec<NodeId>,
}

impl Model {
    pub fn saved(path: &Path, options: &Options) -> Result<(Self, Library), ConvertError> {
        let folder = saved_model_folder(path)?;
        let file = folder.join(SAVED_MODEL);
        let bytes = fs::read(&file).map_err(ConvertError::io(&file))?;
        let meta = for_serving(proto::decode(bytes.into(), SAVED_MODEL)?)?;
        let library = Library::new(meta.graph.library);
        let mut model = Self { graph: Graph::new(meta.graph.nodes, &library)?, ..Self::default() };

        let signature = choose_signature(&meta.signatures, options)?;
        for (name, endpoint) in &signature.inputs {
            let port = model.endpoint(name, endpoint)?;
            // The oldest signatures give only a name.
            let node = &model.graph.nodes[port.node];
            let dtype = if endpoint.dtype == 0 { node.dtype().unwrap_or(0) } else { endpoint.dtype };
            model.inputs.push(input(name, port, dtype, endpoint.shape.as_ref().or(node.shape()))?);
        }
        let mut wanted: Vec<_> = options.outputs.iter().collect();
        if wanted.is_empty() {
            wanted.extend(signature.outputs.keys());
        }
        for name in wanted {
            let endpoint = signature.outputs.get(name).ok_or_else(|| {
                let known = listed(signature.outputs.keys());
                ConvertError::Selection(format!("the signature has no output {name:?}; it has {known}"))
            })?;
            let Port { node, index } = model.endpoint(name, endpoint)?;
            let rank = endpoint.shape.as_ref().and_then(proto::Shape::extents).map(|shape| shape.len());
            model.outputs.push(Output { name: name.clone(), node, index: Some(index), rank });
        }

        if let (Some(saver), Some(checkpoint)) = (&meta.saver, Checkpoint::open(&folder.join("variables"))?) {
            model.checkpoint = Some((model.port(&saver.filename_tensor)?, checkpoint));
            model.set_up.push(model.port(&saver.restore_node)?.node);
        }
        let collection = |name: &str| meta.collections.get(name);
        let modern = meta.signatures.get(INIT_SIGNATURE).and_then(|init| init.outputs.get(INIT_SIGNATURE));
        let older = collection("saved_model_main_op").or(collection("legacy_init_op"));
        if let Some(init) =
            modern.map(|init| &init.tensor).or(older.and_then(|init| init.nodes.names.first()))
        {
            model.set_up.push(model.port(init)?.node);
        }
        let mut assets = meta.assets;
        for asset in collection("saved_model_assets").iter().flat_map(|assets| &assets.messages.items) {
            assets.push(proto::decode(asset.encoded.clone(), "an asset")?);
        }
        for asset in assets {
            // Only the last component counts, so that a model cannot read files outside its folder.
            let name = Path::new(&asset.filename).file_name().unwrap_or_default();
            model.assets.push((model.port(&asset.tensor.tensor)?, folder.join("assets").join(name)));
        }
        Ok((model.structured()?, library))
    }

    pub fn frozen(path: &Path, options: &Options) -> Result<(Self, Library), ConvertError> {
        if options.signature.is_some() {
            let advice = "a frozen graph has no signatures; choose its outputs by name";
            return Err(ConvertError::Selection(advice.into()));
        }
        let bytes = fs::read(path).map_err(ConvertError::io(path))?;
        let file: proto::Graph = proto::decode(bytes.into(), "the graph")?;
        let library = Library::new(file.library);
        let mut model = Self { graph: Graph::new(file.nodes, &library)?, ..Self::default() };
        model.graph.expose_defaults();
        let graph = &model.graph;
        let named = |node: NodeId| graph.nodes[node].name.clone();
        for name in &options.outputs {
            let Port { node, index } = graph.port(name).ok_or_else(|| {
                let ends = listed(results(graph).into_iter().map(named));
                ConvertError::Selection(format!("the graph has no node {name:?}; it ends in {ends}"))
            })?;
            model.outputs.push(Output { name: name.clone(), node, index: Some(index), rank: None });
        }
        if options.outputs.is_empty() {
            let whole = |node| Output { name: named(node), node, index: None, rank: None };
            model.outputs.extend(results(graph).into_iter().map(whole));
        }
        if model.outputs.is_empty() {
            return Err(ConvertError::Selection("the graph has no clear end; name its outputs".into()));
        }
        for id in graph.ancestry(model.outputs.iter().map(|output| output.node), &[]) {
            let node = &graph.nodes[id];
            if let Some(dtype) = node.dtype().filter(|_| node.is_placeholder()) {
                let mut input = input(&node.name, id.into(), dtype, node.shape())?;
                input.maybe_open = file.versions.producer <= LAST_AMBIGUOUS_VERSION
                    && input.shape.as_ref().is_some_and(Vec::is_empty);
                model.inputs.push(input);
            }
        }
        model.set_up.extend(graph.port("init_all_tables").map(|port| port.node));
        Ok((model.structured()?, library))
    }

    fn structured(mut self) -> Result<Self, ConvertError> {
        let fed: Vec<_> = self.inputs.iter().map(|input| input.port.node).collect();
        let targets = self.outputs.iter().map(|output| output.node).chain(self.set_up.iter().copied());
        self.graph.structure(&targets.collect::<Vec<_>>(), &fed)?;
        Ok(self)
    }

    fn port(&self, tensor: &str) -> Result<Port, ConvertError> {
        let missing = || ConvertError::Corrupt(format!("it refers to {tensor:?}, which its graph lacks"));
        self.graph.port(tensor).ok_or_else(missing)
    }

    fn endpoint(&self, name: &str, endpoint: &proto::Endpoint) -> Result<Port, ConvertError> {
        if endpoint.tensor.is_empty() {
            return Err(ConvertError::UnsupportedFeature(format!(
                "the sparse or ragged tensor {name:?} in its signature"
            )));
        }
        self.port(&endpoint.tensor)
    }
}

fn input(name: &str, port: Port, dtype: i32, shape: Option<&proto::Shape>) -> Result<Input, ConvertError> {
    let datatype = constant::datatype(dtype)
        .map_err(|what| ConvertError::UnsupportedFeature(format!("the input {name:?}, which has {what}")))?;
    let shape = shape.and_then(proto::Shape::extents);
    if shape.iter().any(|shape| shape.len() > MAX_RANK || shape.iter().any(|&dim| dim > Some(MAX_EXTENT))) {
        return Err(ConvertError::Corrupt(format!("the input {name:?} has an impossible shape")));
    }
    Ok(Input { name: name.to_owned(), port, datatype, shape, maybe_open: false })
}

/// The graph tagged `serve`, without further tags such as `tpu` where there is a choice.
fn for_serving(model: proto::SavedModel) -> Result<proto::MetaGraph, ConvertError> {
    let mut graphs = model.meta_graphs;
    if graphs.len() > 1 {
        graphs.retain(|graph| graph.info.tags.iter().any(|tag| tag == "serve"));
    }
    let plainest = graphs.into_iter().min_by_key(|graph| graph.info.tags.len());
    plainest.ok_or_else(|| ConvertError::Selection("the SavedModel has no graph tagged \"serve\"".into()))
}

pub fn signature_names(path: &Path) -> Result<Vec<String>, ConvertError> {
    let file = saved_model_folder(path)?.join(SAVED_MODEL);
    let bytes = fs::read(&file).map_err(ConvertError::io(&file))?;
    let meta = for_serving(proto::decode(bytes.into(), SAVED_MODEL)?)?;
    Ok(meta.signatures.into_keys().filter(|name| !name.starts_with("__saved_model")).collect())
}

fn choose_signature<'a>(
    signatures: &'a BTreeMap<String, proto::Signature>,
    options: &Options,
) -> Result<&'a proto::Signature, ConvertError> {
    let names: Vec<_> = signatures.keys().filter(|name| !name.starts_with("__saved_model")).collect();
    let wanted = match (&options.signature, &names[..]) {
        (_, []) => {
            let advice = "the SavedModel has no signature; save it again with tf.saved_model.save's `signatures`, or with \
                 model.export() if it is a Keras 3 model";
            return Err(ConvertError::Selection(advice.into()));
        }
        (Some(name), _) | (None, &[name]) => name,
        (None, _) => DEFAULT_SIGNATURE,
    };
    let found = signatures.get(wanted).filter(|_| names.iter().any(|name| *name == wanted));
    found.ok_or_else(|| {
        let known = listed(names);
        ConvertError::Selection(format!("the SavedModel has no signature {wanted:?}; choose one of {known}"))
    })
}

/// The nodes that nothing uses and that compute something from an input.
fn results(graph: &Graph) -> Vec<NodeId> {
    let mut users = vec![Vec::new(); graph.nodes.len()];
    for (id, node) in graph.nodes.iter().enumerate() {
        node.dependencies().for_each(|dependency| users[dependency].push(id));
    }
    let mut fed = vec![false; users.len()];
    let mut pending: Vec<_> = (0..users.len()).filter(|&id| graph.nodes[id].is_placeholder()).collect();
    while let Some(id) = pending.pop() {
        pending.extend(users[id].iter().filter(|&&user| !std::mem::replace(&mut fed[user], true)));
    }
    let is_scaffolding = |node: &Node| {
        let is_pivot = node.op == "Identity" && node.dependencies().any(|id| graph.nodes[id].op == "Switch");
        let known = ["NoOp", "Assert", "Switch", "Exit", "Save", "SaveV2"].contains(&node.op.as_str());
        is_pivot || known || node.op.ends_with("Summary") || operators::assigns(&node.op)
    };
    graph.ends().into_iter().filter(|&id| fed[id] && !is_scaffolding(&graph.nodes[id])).collect()
}
