//! The parts of TensorFlow's protobuf messages that inference needs.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

use crate::convert::ConvertError;
use crate::convert::graph::{MAX_EXTENT, MAX_RANK};

pub fn decode<M: Message + Default>(bytes: Bytes, what: &str) -> Result<M, ConvertError> {
    M::decode(bytes).map_err(|error| ConvertError::Corrupt(format!("{what}: {error}")))
}

#[derive(Clone, PartialEq, Message)]
pub struct SavedModel {
    #[prost(message, repeated, tag = "2")]
    pub meta_graphs: Vec<MetaGraph>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MetaGraph {
    #[prost(message, required, tag = "1")]
    pub info: MetaInfo,
    #[prost(message, required, tag = "2")]
    pub graph: Graph,
    #[prost(message, optional, tag = "3")]
    pub saver: Option<Saver>,
    #[prost(btree_map = "string, message", tag = "4")]
    pub collections: BTreeMap<String, Collection>,
    #[prost(btree_map = "string, message", tag = "5")]
    pub signatures: BTreeMap<String, Signature>,
    #[prost(message, repeated, tag = "6")]
    pub assets: Vec<Asset>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MetaInfo {
    #[prost(string, repeated, tag = "4")]
    pub tags: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Saver {
    #[prost(string, tag = "1")]
    pub filename_tensor: String,
    #[prost(string, tag = "3")]
    pub restore_node: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Collection {
    #[prost(message, required, tag = "1")]
    pub nodes: Names,
    #[prost(message, required, tag = "5")]
    pub messages: AnyList,
}

#[derive(Clone, PartialEq, Message)]
pub struct Names {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct AnyList {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<Any>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Any {
    #[prost(bytes = "bytes", tag = "2")]
    pub encoded: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub struct Asset {
    #[prost(message, required, tag = "1")]
    pub tensor: Endpoint,
    #[prost(string, tag = "2")]
    pub filename: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Signature {
    #[prost(btree_map = "string, message", tag = "1")]
    pub inputs: BTreeMap<String, Endpoint>,
    #[prost(btree_map = "string, message", tag = "2")]
    pub outputs: BTreeMap<String, Endpoint>,
}

/// A signature's input or output.
#[derive(Clone, PartialEq, Message)]
pub struct Endpoint {
    /// Empty for sparse and ragged tensors.
    #[prost(string, tag = "1")]
    pub tensor: String,
    #[prost(int32, tag = "2")]
    pub dtype: i32,
    #[prost(message, optional, tag = "3")]
    pub shape: Option<Shape>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(message, required, tag = "2")]
    pub library: Library,
    #[prost(message, required, tag = "4")]
    pub versions: Versions,
}

#[derive(Clone, PartialEq, Message)]
pub struct Versions {
    #[prost(int32, tag = "1")]
    pub producer: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Library {
    #[prost(message, repeated, tag = "1")]
    pub functions: Vec<Function>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    /// Left encoded, since most of a model's functions are for training and are never called.
    #[prost(bytes = "bytes", repeated, tag = "3")]
    pub nodes: Vec<Bytes>,
    #[prost(btree_map = "string, string", tag = "4")]
    pub returns: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub parameters: Vec<Argument>,
    #[prost(message, repeated, tag = "3")]
    pub results: Vec<Argument>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Argument {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub op: String,
    #[prost(string, repeated, tag = "3")]
    pub inputs: Vec<String>,
    #[prost(btree_map = "string, message", tag = "5")]
    pub attributes: BTreeMap<String, Attribute>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    #[prost(oneof = "Setting", tags = "1, 2, 3, 4, 5, 6, 7, 8, 10")]
    pub setting: Option<Setting>,
}

#[derive(Clone, PartialEq, Oneof)]
pub enum Setting {
    #[prost(message, boxed, tag = "1")]
    List(Box<List>),
    #[prost(bytes = "bytes", tag = "2")]
    Text(Bytes),
    #[prost(int64, tag = "3")]
    Int(i64),
    #[prost(float, tag = "4")]
    Float(f32),
    #[prost(bool, tag = "5")]
    Flag(bool),
    #[prost(int32, tag = "6")]
    Type(i32),
    #[prost(message, tag = "7")]
    Shape(Shape),
    #[prost(message, boxed, tag = "8")]
    Tensor(Box<Tensor>),
    #[prost(message, tag = "10")]
    Function(FunctionName),
}

#[derive(Clone, PartialEq, Message)]
pub struct List {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub texts: Vec<Bytes>,
    #[prost(int64, repeated, tag = "3")]
    pub ints: Vec<i64>,
    #[prost(float, repeated, tag = "4")]
    pub floats: Vec<f32>,
    #[prost(int32, repeated, tag = "6")]
    pub types: Vec<i32>,
    #[prost(message, repeated, tag = "7")]
    pub shapes: Vec<Shape>,
    #[prost(message, repeated, tag = "9")]
    pub functions: Vec<FunctionName>,
}

#[derive(Clone, PartialEq, Message)]
pub struct FunctionName {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    #[prost(message, repeated, tag = "2")]
    pub dims: Vec<Dim>,
    #[prost(bool, tag = "3")]
    pub unknown_rank: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Dim {
    /// Negative where it is not known.
    #[prost(int64, tag = "1")]
    pub size: i64,
}

impl Shape {
    /// `None` where even the rank is unknown.
    pub fn extents(&self) -> Option<Vec<Option<usize>>> {
        (!self.unknown_rank).then(|| self.dims.iter().map(|dim| dim.size.try_into().ok()).collect())
    }

    /// The shape of a stored tensor, if it is a possible one.
    pub fn fixed(&self) -> Option<Vec<usize>> {
        let extents = self.extents().filter(|extents| extents.len() <= MAX_RANK)?;
        extents.into_iter().map(|extent| extent.filter(|&extent| extent <= MAX_EXTENT)).collect()
    }
}

/// The elements are either packed in `content`, or listed in the field for their type.
#[derive(Clone, PartialEq, Message)]
pub struct Tensor {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, required, tag = "2")]
    pub shape: Shape,
    #[prost(bytes = "bytes", tag = "4")]
    pub content: Bytes,
    #[prost(float, repeated, tag = "5")]
    pub floats: Vec<f32>,
    #[prost(double, repeated, tag = "6")]
    pub doubles: Vec<f64>,
    #[prost(int32, repeated, tag = "7")]
    pub ints: Vec<i32>,
    #[prost(bytes = "vec", repeated, tag = "8")]
    pub strings: Vec<Vec<u8>>,
    #[prost(int64, repeated, tag = "10")]
    pub int64s: Vec<i64>,
    #[prost(bool, repeated, tag = "11")]
    pub bools: Vec<bool>,
    /// The bits of 16-bit floats.
    #[prost(int32, repeated, tag = "13")]
    pub halves: Vec<i32>,
    #[prost(uint32, repeated, tag = "16")]
    pub uint32s: Vec<u32>,
    #[prost(uint64, repeated, tag = "17")]
    pub uint64s: Vec<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct BundleHeader {
    #[prost(uint32, tag = "1")]
    pub shards: u32,
    #[prost(bool, tag = "2")]
    pub big_endian: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct BundleEntry {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(message, required, tag = "2")]
    pub shape: Shape,
    #[prost(uint32, tag = "3")]
    pub shard: u32,
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    #[prost(uint64, tag = "5")]
    pub size: u64,
    #[prost(fixed32, tag = "6")]
    pub checksum: u32,
    /// Where the tensor was saved in parts, each of which has an entry of its own.
    #[prost(message, repeated, tag = "7")]
    pub parts: Vec<Part>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Part {
    #[prost(message, repeated, tag = "1")]
    pub spans: Vec<Span>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Span {
    #[prost(int64, tag = "1")]
    pub start: i64,
    /// `None` is the whole axis.
    #[prost(int64, optional, tag = "2")]
    pub length: Option<i64>,
}
