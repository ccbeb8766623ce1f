//! Which files a manifest holds, in each of the ways that models are laid out in registries.

use std::collections::HashMap;

use serde::Deserialize;

use crate::source::error::{Result, SourceError};
use crate::source::origin::{Item, Layer, Listing};
use crate::source::{digest, names};

pub const ACCEPTED: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";

const IMAGE_CONFIGS: [&str; 2] =
    ["application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json"];
/// CNCF ModelPack, its early drafts, and KitOps. Their layers' types go on `ROLE.v1.PACKING`.
const PACK_PREFIXES: [&str; 3] =
    ["application/vnd.cncf.model.", "application/vnd.cnai.model.", "application/vnd.kitops.modelkit."];
const NAME_ANNOTATIONS: [&str; 3] =
    ["org.cncf.model.filepath", "org.cnai.model.filepath", "org.opencontainers.image.title"];
const ORAS_FOLDER: &str = "io.deis.oras.content.unpack";

/// A manifest or an index.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    artifact_type: Option<String>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: String,
    size: u64,
    annotations: Option<HashMap<String, String>>,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
}

impl Descriptor {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }
}

impl Manifest {
    /// If this is an index, the digest of the entry for a machine that Rust calls `architecture`.
    pub fn entry_for(&self, architecture: &str) -> Result<Option<String>> {
        let Some(entries) = &self.manifests else { return Ok(None) };
        let architecture = match architecture {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            same => same,
        };
        let real: Vec<_> =
            entries.iter().filter(|entry| entry.annotation("vnd.docker.reference.type").is_none()).collect();
        let is_ours = |platform: &Platform| platform.os == "linux" && platform.architecture == architecture;
        let ours = real.iter().find(|entry| entry.platform.as_ref().is_some_and(is_ours));
        match (ours, real.as_slice()) {
            (Some(entry), _) | (None, [entry]) => {
                Ok(Some(format!("sha256:{}", digest::parse(&entry.digest)?)))
            }
            _ => Err(SourceError::config(format!(
                "its index has no entry for linux/{architecture}; add @DIGEST to the address to choose among {}",
                names::list(&real.iter().map(|entry| entry.digest.as_str()).collect::<Vec<_>>())
            ))),
        }
    }

    pub fn listing(&self, digest: String) -> Result<Listing> {
        let config = self.config.as_ref().map_or("", |config| &config.media_type);
        if config.starts_with("application/vnd.docker.ai.model") {
            return Err(SourceError::invalid(
                "it is a Docker model artifact, an unsupported format that holds GGUF or safetensors \
                 weights; export the model to ONNX",
            ));
        }
        let is_image = self.artifact_type.is_none() && IMAGE_CONFIGS.contains(&config);
        let (mut files, mut layers) = (Vec::new(), Vec::new());
        for layer in self.layers.iter().flatten() {
            let sha256 = digest::parse(&layer.digest).map_err(SourceError::invalid)?;
            let name = NAME_ANNOTATIONS.iter().find_map(|key| layer.annotation(key));
            let name = name.map(names::contained).transpose()?.filter(|name| !name.is_empty());
            let pack = PACK_PREFIXES.iter().find_map(|prefix| layer.media_type.strip_prefix(prefix));
            let is_packed = match pack {
                Some(kind) => kind.contains(".tar"),
                // `oras push` calls a bare file a tar archive.
                None if name.is_some() && !is_image => layer.annotation(ORAS_FOLDER) == Some("true"),
                None => is_image || layer.media_type.contains("tar"),
            };
            let item = Item {
                name: name.clone().unwrap_or_else(|| format!("layer-{}", &sha256[..12])),
                size: Some(layer.size),
                sha256: Some(sha256),
                version: None,
            };
            if is_packed {
                let is_optional =
                    pack.is_some_and(|kind| !kind.starts_with("weight") && !kind.starts_with("model"));
                layers.push(Layer { item, holds: name, is_optional });
            } else {
                files.push(item);
            }
        }
        let version = Some(digest);
        Ok(Listing {
            from_top: Vec::new(),
            named_file: None,
            folder: String::new(),
            files: Some(files),
            layers,
            is_image,
            stamp: version.clone(),
            source_version: version,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entry(id: &str, architecture: &str) -> Value {
        let digest = format!("sha256:{}", id.repeat(64));
        json!({"digest": digest, "size": 1, "platform": {"os": "linux", "architecture": architecture}})
    }

    fn chosen(entries: &[Value], architecture: &str) -> Option<char> {
        let index: Manifest = serde_json::from_value(json!({"manifests": entries})).unwrap();
        index.entry_for(architecture).ok()??.pop()
    }

    #[test]
    fn an_index_gives_the_node_s_platform_or_its_only_real_entry() {
        let mut attestation = entry("c", "unknown");
        attestation["annotations"] = json!({"vnd.docker.reference.type": "attestation-manifest"});
        let both = [entry("a", "amd64"), entry("b", "arm64")];
        assert_eq!(chosen(&both, "aarch64"), Some('b'));
        assert_eq!(chosen(&both, "riscv64"), None);
        assert_eq!(chosen(&[attestation, entry("a", "amd64")], "aarch64"), Some('a'));
    }
}
