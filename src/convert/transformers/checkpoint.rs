//! The weights in one safetensors file or in several, each read only when it is wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::config::{CONFIG, read_json};
use crate::convert::ConvertError;
use crate::convert::graph::signed;
use crate::onnx::pb::{TensorProto, tensor_proto};

pub const WEIGHTS: &str = "model.safetensors";
/// Says which file holds each weight, where there are several.
pub const INDEX: &str = "model.safetensors.index.json";

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// What the names of an encoder's weights start with.
const ENCODER_PARTS: [&str; 3] = ["embeddings.", "encoder.", "transformer."];
/// Older releases of the library saved these constants with the weights.
const CONSTANTS: [&str; 2] = ["embeddings.position_ids", "embeddings.token_type_ids"];

/// The names of the files that an index lists. They lie beside it.
pub fn shards(index: &Path) -> Result<BTreeSet<String>, ConvertError> {
    #[derive(serde::Deserialize)]
    struct Index {
        weight_map: BTreeMap<String, String>,
    }
    let names: BTreeSet<_> = read_json::<Index>(index)?.weight_map.into_values().collect();
    match names.iter().find(|name| Path::new(name).file_name() != Some(name.as_ref())) {
        Some(name) => Err(ConvertError::Corrupt(format!("{INDEX} lists {name:?}, which is not beside it"))),
        None => Ok(names),
    }
}

/// The files of weights, with their index if they have one. The library prefers the single file too.
pub(super) fn files(folder: &Path) -> Result<Vec<PathBuf>, ConvertError> {
    if folder.join(WEIGHTS).is_file() {
        return Ok(vec![folder.join(WEIGHTS)]);
    }
    let mut files = vec![folder.join(INDEX)];
    for name in shards(&files[0])? {
        if !folder.join(&name).is_file() {
            return Err(ConvertError::Corrupt(format!("{INDEX} lists {name:?}, which is missing")));
        }
        files.push(folder.join(name));
    }
    Ok(files)
}

pub(super) struct Checkpoint {
    shards: Vec<Shard>,
    /// By today's names, without the architecture's prefix.
    weights: BTreeMap<String, Weight>,
}

struct Weight {
    shard: usize,
    info: TensorInfo,
    is_used: bool,
}

impl Checkpoint {
    pub fn open(folder: &Path, prefix: &str) -> Result<Self, ConvertError> {
        let mut checkpoint = Self { shards: Vec::new(), weights: BTreeMap::new() };
        for path in files(folder)?.into_iter().filter(|path| !path.ends_with(INDEX)) {
            let (shard, header) = Shard::open(path)?;
            for (stored, info) in header.tensors() {
                let name = stored.strip_prefix(prefix).unwrap_or(&stored);
                let name = name.replace("LayerNorm.gamma", "LayerNorm.weight");
                let name = name.replace("LayerNorm.beta", "LayerNorm.bias");
                let weight = Weight { shard: checkpoint.shards.len(), info: info.clone(), is_used: false };
                if checkpoint.weights.insert(name.clone(), weight).is_some() {
                    return Err(ConvertError::Corrupt(format!("the weights hold {name:?} twice")));
                }
            }
            checkpoint.shards.push(shard);
        }
        Ok(checkpoint)
    }

    /// Notes that the graph uses a weight, which must exist in this shape.
    pub fn require(&mut self, name: &str, shape: &[usize]) -> Result<(), ConvertError> {
        let Some(Weight { info, is_used, .. }) = self.weights.get_mut(name) else {
            return Err(ConvertError::Corrupt(format!(
                "{CONFIG} calls for {name:?}, which the weights lack"
            )));
        };
        if !matches!(info.dtype, Dtype::F32 | Dtype::F16 | Dtype::BF16) {
            return Err(ConvertError::NotBuilt(format!(
                "{name:?} is stored as {:?}, and only F32, F16 and BF16 are read",
                info.dtype
            )));
        }
        if info.shape != shape {
            return Err(ConvertError::Corrupt(format!(
                "{CONFIG} calls for {name:?} of shape {shape:?}, but the weights have {:?}",
                info.shape
            )));
        }
        *is_used = true;
        Ok(())
    }

    /// A weight that is left over shows that the model was trained with more than its config describes.
    pub fn require_encoder_used(&self) -> Result<(), ConvertError> {
        let is_in_encoder = |name: &str| {
            ENCODER_PARTS.iter().any(|part| name.starts_with(part)) && !CONSTANTS.contains(&name)
        };
        match self.weights.iter().find(|(name, weight)| !weight.is_used && is_in_encoder(name)) {
            Some((name, _)) => Err(ConvertError::Corrupt(format!(
                "the weights hold {name:?}, for which {CONFIG} has no place"
            ))),
            None => Ok(()),
        }
    }

    /// A weight that the graph uses, as 32-bit floats.
    pub fn read(&self, name: &str) -> Result<Option<TensorProto>, ConvertError> {
        let Some(weight) = self.weights.get(name).filter(|weight| weight.is_used) else { return Ok(None) };
        let shard = &self.shards[weight.shard];
        Ok(Some(TensorProto {
            name: name.to_owned(),
            dims: signed(&weight.info.shape),
            data_type: tensor_proto::DataType::Float as i32,
            raw_data: shard.floats(&weight.info).map_err(ConvertError::io(&shard.path))?,
            ..Default::default()
        }))
    }
}

/// A safetensors file: the length of a JSON header, that header, and the tensors' bytes.
struct Shard {
    path: PathBuf,
    file: File,
    data_start: u64,
}

impl Shard {
    fn open(path: PathBuf) -> Result<(Self, Metadata), ConvertError> {
        let damaged = |why: &str| {
            let name = path.file_name().unwrap_or_default().display();
            ConvertError::Corrupt(format!("{name} {why}"))
        };
        let mut file = File::open(&path).map_err(ConvertError::io(&path))?;
        let size = file.metadata().map_err(ConvertError::io(&path))?.len();
        let mut start = [0; 8];
        if size >= 8 {
            file.read_exact(&mut start).map_err(ConvertError::io(&path))?;
        }
        let header_bytes = u64::from_le_bytes(start);
        if &start == b"version " {
            return Err(damaged("is a Git LFS pointer; run `git lfs pull`"));
        }
        if !(1..=MAX_HEADER_BYTES).contains(&header_bytes) {
            return Err(damaged("is not a safetensors file; copy or download it again"));
        }
        // This also checks that the tensors lie end to end, and that each fits its shape.
        let header: Metadata =
            serde_json::from_reader(BufReader::new((&file).take(header_bytes))).map_err(|error| {
                damaged(&format!("has a damaged header ({error}); copy or download it again"))
            })?;
        let data_start = 8 + header_bytes;
        let expected = data_start.saturating_add(header.data_len() as u64);
        if size != expected {
            return Err(damaged(&format!("has {size} bytes and not {expected}; copy or download it again")));
        }
        Ok((Self { path, file, data_start }, header))
    }

    /// A tensor's elements as little-endian 32-bit floats.
    fn floats(&self, info: &TensorInfo) -> io::Result<Vec<u8>> {
        let (start, end) = info.data_offsets;
        let widen: Option<fn([u8; 2]) -> f32> = match info.dtype {
            Dtype::F16 => Some(|half| f16::from_le_bytes(half).to_f32()),
            Dtype::BF16 => Some(|half| bf16::from_le_bytes(half).to_f32()),
            _ => None,
        };
        let stored = end - start;
        let length = if widen.is_some() { 2 * stored } else { stored };
        let mut bytes = bytemuck::try_zeroed_vec::<u8>(length).map_err(|()| io::ErrorKind::OutOfMemory)?;
        self.file.read_exact_at(&mut bytes[..stored], self.data_start + start as u64)?;
        if let Some(widen) = widen {
            // In place, and so from the end: a float covers only halves that have been read.
            for at in (0..stored).step_by(2).rev() {
                let float = widen([bytes[at], bytes[at + 1]]);
                bytes[2 * at..][..4].copy_from_slice(&float.to_le_bytes());
            }
        }
        Ok(bytes)
    }
}
