//! From a file in any format to an ONNX graph.

use std::io::{self, Write};
use std::path::Path;

use prost::Message;
use sha2::{Digest, Sha256};

use super::{LoadError, Options};
use crate::convert::transformers::{self, Padding};
use crate::convert::{self, Format};
use crate::onnx::{Graph, pb};

/// Converts the model if it is not ONNX, unless an earlier conversion was kept.
pub fn read_graph(path: &Path, options: &Options) -> Result<Graph, LoadError> {
    let format = convert::recognise(path)?;
    if format == Format::Onnx {
        let selects = options.signature.as_deref().is_some_and(|name| name != convert::DEFAULT_SIGNATURE);
        if selects || !options.outputs.is_empty() {
            return Err(LoadError::NothingToSelect);
        }
        return Ok(Graph::read(path)?);
    }
    let outputs = match &options.layout {
        Some(layout) if format == Format::FrozenGraph && options.outputs.is_empty() => {
            layout.output_names()?
        }
        _ => options.outputs.clone(),
    };
    let selection = convert::Options { signature: options.signature.clone(), outputs };
    if format == Format::Transformers {
        // Building takes no longer than reading a kept copy would.
        let padding = if options.skip_padding { Padding::Skip } else { Padding::Compute };
        return Ok(Graph::of_encoder(transformers::to_onnx(path, &selection, padding)?)?);
    }
    let kept_at = options.conversion_cache.as_ref().map(|folder| folder.join(file_name(&selection)));
    if let Some(proto) = kept_at.as_deref().and_then(load_stored) {
        return Ok(Graph::from_proto(proto)?);
    }
    let proto = convert::to_onnx(path, &selection)?;
    if let Some(Err(error)) = kept_at.map(|file| store(&file, &proto)) {
        tracing::debug!(%error, "the conversion was not kept, and will be made again at the next load");
    }
    Ok(Graph::from_proto(proto)?)
}

/// The size of a model's file, or of all the files in its folder.
pub fn size_on_disk(path: &Path) -> usize {
    let Ok(entries) = std::fs::read_dir(path) else {
        return std::fs::metadata(path).map_or(0, |file| file.len() as usize);
    };
    // Links to folders are not followed, since they may form a loop.
    let entries = entries.flatten().map(|entry| entry.path());
    entries.filter(|path| !(path.is_symlink() && path.is_dir())).map(|path| size_on_disk(&path)).sum()
}

/// Each source digest has its own folder, so the name need only cover the rest of what decides the result.
fn file_name(selection: &convert::Options) -> String {
    let key = serde_json::json!([env!("CARGO_PKG_VERSION"), selection.signature, selection.outputs]);
    format!("converted-v{}-{}", convert::VERSION, hex::encode(&Sha256::digest(key.to_string())[..8]))
}

/// Appends a checksum, since a power cut can leave a damaged file that still decodes.
fn store(file: &Path, proto: &pb::ModelProto) -> io::Result<()> {
    let bytes = proto.encode_to_vec();
    let mut staged = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
    staged.write_all(&bytes)?;
    staged.write_all(&crc32c::crc32c(&bytes).to_le_bytes())?;
    staged.persist(file).map(drop).map_err(io::Error::from)
}

fn load_stored(file: &Path) -> Option<pb::ModelProto> {
    let stored = std::fs::read(file).ok()?;
    let (bytes, &checksum) = stored.split_last_chunk()?;
    let is_intact = !bytes.is_empty() && crc32c::crc32c(bytes) == u32::from_le_bytes(checksum);
    is_intact.then(|| pb::ModelProto::decode(bytes).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_conversion_comes_back_unless_it_was_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("converted");
        let proto = pb::ModelProto { producer_name: "modelet".to_owned(), ..Default::default() };
        store(&file, &proto).unwrap();
        assert_eq!(load_stored(&file), Some(proto));

        let mut bytes = std::fs::read(&file).unwrap();
        bytes[3] ^= 1;
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(load_stored(&file), None);
    }

    #[test]
    fn each_signature_and_list_of_outputs_is_kept_apart() {
        let name = |signature: Option<&str>, outputs: &[&str]| {
            let outputs = outputs.iter().map(|&name| name.to_owned()).collect();
            file_name(&convert::Options { signature: signature.map(str::to_owned), outputs })
        };
        let names = [name(None, &[]), name(Some("a"), &[]), name(None, &["a", "b"]), name(None, &["ab"])];
        assert_eq!(std::collections::HashSet::from(names).len(), 4);
    }
}
