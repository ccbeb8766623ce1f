//! Opens a session on a model with large weights, holding each of them in memory only once.
//!
//! Given a path, the library maps external data, so its answers would change if the file did. Given a
//! buffer, it either copies all of it or keeps all of it beside the packed copies that its kernels
//! make. But it takes ownership of a tensor that is added through its model editor, and frees that
//! tensor as soon as it is packed. So each large constant is declared as an input of the model, and is
//! then added that way.

use std::ffi::{CString, c_void};
use std::mem::take;
use std::ptr;

use ort::AsPointer;
use ort::editor::{self, editor_api};
use ort::session::Session;
use ort::session::builder::SessionBuilder;
use ort::sys::{ONNXTensorElementDataType, ORT_API_VERSION, OrtAllocator, OrtMemoryInfo};
use ort::value::{Outlet, TensorElementType};
use prost::Message;

use super::values::call;
use crate::onnx::editable::{Graph, Model, Node, ValueInfo};
use crate::onnx::pb::TensorProto;
use crate::onnx::pb::tensor_proto::DataType;
use crate::onnx::stored_length;

/// Smaller constants stay in the model, where shape inference can read them.
const LARGE_BYTES: usize = 64 << 10;

/// The model's external data must have been read into it.
pub(super) fn commit(mut builder: SessionBuilder, mut model: Model) -> ort::Result<Session> {
    let mut weights = Vec::new();
    take_from_subgraphs(&mut model.graph, &mut weights);
    weights.extend(take_large_constants(&mut model.graph));
    let is_weight = |name: &str| weights.iter().any(|weight| weight.name == name);
    model.graph.input.retain(|input| !is_weight(&input.name));
    model.graph.input.extend(weights.iter().map(ValueInfo::of));
    let bytes = model.encode_to_vec();
    drop(model);
    let mut session = builder.edit_from_memory(&bytes)?;
    drop(bytes);

    let mut graph = editor::Graph::new()?;
    let inputs = session.inputs().iter().filter(|input| !is_weight(input.name()));
    graph.set_inputs(inputs.map(|input| Outlet::new(input.name(), input.dtype().clone())))?;
    for weight in weights {
        add(&mut graph, weight)?;
    }
    let mut addition = editor::Model::new([])?;
    addition.set_graph(graph)?;
    session.apply_model(&addition)?;
    // It must not keep the weights alive while the library packs them.
    drop(addition);
    session.into_session()
}

/// The editor adds only to the main graph, where a subgraph's names may already be in use.
fn take_from_subgraphs(graph: &mut Graph, weights: &mut Vec<TensorProto>) {
    for subgraph in graph.node.iter_mut().flat_map(Node::subgraphs) {
        take_from_subgraphs(subgraph, weights);
        for mut weight in take_large_constants(subgraph) {
            let local = std::mem::replace(&mut weight.name, format!("modelet/weights/{}", weights.len()));
            subgraph.input.retain(|input| input.name != local);
            subgraph.node.insert(0, Node::new("Identity", &[&weight.name], &local));
            weights.push(weight);
        }
    }
}

fn take_large_constants(graph: &mut Graph) -> Vec<TensorProto> {
    graph.constants_to_initializers();
    let is_large = |tensor: &TensorProto| {
        // malloc aligns for every element type, but a vector of bytes does not promise that.
        let is_aligned = tensor.raw_data.as_ptr().cast::<u64>().is_aligned();
        tensor.raw_data.len() >= LARGE_BYTES && is_aligned && element_type(tensor).is_some()
    };
    let large;
    (large, graph.initializer) = take(&mut graph.initializer).into_iter().partition(is_large);
    large
}

fn add(graph: &mut editor::Graph, weight: TensorProto) -> ort::Result<()> {
    let fits_its_shape = stored_length(&weight) == Some(weight.raw_data.len());
    let Some(kind) = element_type(&weight).filter(|_| fits_its_shape) else {
        return Err(ort::Error::new(format!("the data of {:?} does not fit its shape", weight.name)));
    };
    let TensorProto { name, dims: shape, raw_data: mut bytes, .. } = weight;
    let (name, editor) = (CString::new(name)?, editor_api()?);
    let (data, length) = (bytes.as_mut_ptr().cast(), bytes.len());
    let buffer = Box::into_raw(Box::new(Buffer::new(bytes)?));
    let mut value = ptr::null_mut();
    // SAFETY: `shape` and `data` have the lengths given. The buffer belongs to the value once that is
    // made, and the value to the graph once it is added. If a step fails, what it was given is still ours.
    unsafe {
        call!(CreateTensorWithDataAndDeleterAsOrtValue(
            buffer.cast(),
            data,
            length,
            shape.as_ptr(),
            shape.len(),
            kind,
            &mut value
        ))
        .inspect_err(|_| drop(Box::from_raw(buffer)))?;
        let status = (editor.AddInitializerToGraph)(graph.ptr_mut(), name.as_ptr(), value, true);
        ort::Error::result_from_status(status).inspect_err(|_| (ort::api().ReleaseValue)(value))
    }
}

/// A tensor's bytes, behind the allocator through which the library frees them.
#[repr(C)]
struct Buffer {
    /// First, so that a pointer to it is a pointer to the buffer.
    deleter: OrtAllocator,
    memory_info: *const OrtMemoryInfo,
    bytes: Vec<u8>,
}

impl Buffer {
    fn new(bytes: Vec<u8>) -> ort::Result<Self> {
        unsafe extern "system" fn info(deleter: *const OrtAllocator) -> *const OrtMemoryInfo {
            // SAFETY: the library passes the pointer that `add` took from a box, and has not freed it.
            unsafe { (*deleter.cast::<Buffer>()).memory_info }
        }
        unsafe extern "system" fn free(deleter: *mut OrtAllocator, _data: *mut c_void) {
            // SAFETY: the library calls this once, with the pointer that `add` took from a box.
            drop(unsafe { Box::from_raw(deleter.cast::<Buffer>()) });
        }
        let deleter = OrtAllocator {
            version: ORT_API_VERSION,
            Alloc: None,
            Free: Some(free),
            Info: Some(info),
            Reserve: None,
        };
        let (mut default, mut memory_info) = (ptr::null_mut(), ptr::null());
        // SAFETY: the out-pointers are valid, and the default allocator lives as long as the library.
        unsafe {
            call!(GetAllocatorWithDefaultOptions(&mut default))?;
            call!(AllocatorGetInfo(default, &mut memory_info))?;
        }
        Ok(Self { deleter, memory_info, bytes })
    }
}

/// malloc would keep the pages, and the packed copy of the next tensor is too large to reuse them.
impl Drop for Buffer {
    fn drop(&mut self) {
        /// A multiple of every page size.
        #[repr(align(65536))]
        struct Page(#[expect(dead_code)] [u8; 65536]);
        // SAFETY: any bytes are a valid `Page`. The pages lie wholly inside `bytes`, which is not read again.
        unsafe {
            let (_, pages, _) = self.bytes.align_to_mut::<Page>();
            libc::madvise(pages.as_mut_ptr().cast(), size_of_val(pages), libc::MADV_DONTNEED);
        }
    }
}

/// None for the types that weights do not come in. Such a tensor stays in the model.
fn element_type(tensor: &TensorProto) -> Option<ONNXTensorElementDataType> {
    let kind = match DataType::try_from(tensor.data_type).ok()? {
        DataType::Float => TensorElementType::Float32,
        DataType::Double => TensorElementType::Float64,
        DataType::Float16 => TensorElementType::Float16,
        DataType::Bfloat16 => TensorElementType::Bfloat16,
        DataType::Int4 => TensorElementType::Int4,
        DataType::Uint4 => TensorElementType::Uint4,
        DataType::Int8 => TensorElementType::Int8,
        DataType::Uint8 => TensorElementType::Uint8,
        DataType::Int16 => TensorElementType::Int16,
        DataType::Uint16 => TensorElementType::Uint16,
        DataType::Int32 => TensorElementType::Int32,
        DataType::Int64 => TensorElementType::Int64,
        DataType::Bool => TensorElementType::Bool,
        DataType::Float8e4m3fn => TensorElementType::Float8E4M3FN,
        DataType::Float8e5m2 => TensorElementType::Float8E5M2,
        _ => return None,
    };
    Some(kind.into())
}
