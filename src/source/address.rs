//! What a model's `uri` names.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use url::Url;

use super::error::{Result, SourceError};
use super::{digest, names};

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Local(PathBuf),
    Web(Url),
    Registry(Reference),
    Hub(HubPath),
    Bucket(BucketPath),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// A host, and perhaps a port.
    pub registry: String,
    pub repository: String,
    /// A tag, or a manifest's digest.
    pub version: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HubPath {
    pub repository: String,
    pub revision: String,
    pub path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BucketPath {
    pub cloud: Cloud,
    pub bucket: String,
    pub key: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cloud {
    Amazon,
    Google,
    Azure,
}

impl Address {
    pub fn parse(uri: &str) -> Result<Self> {
        let Some((scheme, rest)) = split_scheme(uri.trim()) else {
            return match uri.trim() {
                "" => Err(SourceError::config("the address is empty")),
                _ => Ok(Self::Local(uri.into())),
            };
        };
        let url =
            || Url::parse(uri).map_err(|error| SourceError::config(format!("not a valid URL: {error}")));
        match scheme.to_ascii_lowercase().as_str() {
            "file" => url()?
                .to_file_path()
                .map(Self::Local)
                .map_err(|()| SourceError::config("write a file's URL as file:///absolute/path")),
            "http" | "https" => url().map(Self::Web),
            "oci" | "hf" | "s3" | "gs" | "az" if redact(uri.trim()) != uri.trim() => {
                Err(SourceError::config(
                    "only an https or http address may have a login or a query string; put keys in the credentials",
                ))
            }
            "oci" => Reference::parse(rest).map(Self::Registry),
            "hf" => HubPath::parse(rest).map(Self::Hub),
            "s3" => BucketPath::parse(Cloud::Amazon, rest).map(Self::Bucket),
            "gs" => BucketPath::parse(Cloud::Google, rest).map(Self::Bucket),
            "az" => BucketPath::parse(Cloud::Azure, rest).map(Self::Bucket),
            _ => Err(SourceError::config(format!(
                "{scheme}:// is not a known source; use https, http, oci, s3, gs, az or hf"
            ))),
        }
    }

    pub fn shares_host_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Web(one), Self::Web(other)) => one.origin() == other.origin(),
            (Self::Registry(one), Self::Registry(other)) => one.registry == other.registry,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl Reference {
    const DOCKER_HUB: &str = "docker.io";

    /// The registry is never implied: a name alone would be sent to a host that nobody chose.
    pub fn parse(text: &str) -> Result<Self> {
        let wrong =
            || SourceError::config("write oci://REGISTRY/REPOSITORY:TAG, with the repository in lower case");
        let (registry, rest) = text.split_once('/').ok_or_else(wrong)?;
        let (named, pinned) =
            rest.split_once('@').map_or((rest, None), |(named, pinned)| (named, Some(pinned)));
        let (repository, tag) = named.split_once(':').unwrap_or((named, "latest"));
        let is_valid = repository.split('/').all(is_label) && !repository.contains(char::is_uppercase);
        if registry.is_empty() || registry.contains('\\') || !is_valid || !is_label(tag) {
            return Err(wrong());
        }
        let version = match pinned {
            Some(pinned) => format!("sha256:{}", digest::parse(pinned)?),
            None => tag.to_owned(),
        };
        let registry = Self::canonical_registry(registry);
        let is_official = registry == Self::DOCKER_HUB && !repository.contains('/');
        let repository = names::child(if is_official { "library" } else { "" }, repository);
        Ok(Self { registry, repository, version })
    }

    pub fn canonical_registry(host: &str) -> String {
        match host.to_ascii_lowercase().as_str() {
            "index.docker.io" | "registry-1.docker.io" => Self::DOCKER_HUB.to_owned(),
            other => other.to_owned(),
        }
    }

    pub fn is_on_docker_hub(&self) -> bool {
        self.registry == Self::DOCKER_HUB
    }
}

impl HubPath {
    fn parse(text: &str) -> Result<Self> {
        let mut parts = text.splitn(3, '/');
        let [owner, name, path] = [(); 3].map(|()| parts.next().unwrap_or_default());
        // KServe writes the revision after a colon.
        let (name, revision) = name.split_once(['@', ':']).unwrap_or((name, "main"));
        let revision = percent_decode_str(revision).decode_utf8_lossy().into_owned();
        if !is_label(owner) || !is_label(name) || matches!(revision.as_str(), "" | "." | "..") {
            return Err(SourceError::config("write hf://OWNER/REPOSITORY[@REVISION][/PATH]"));
        }
        let path = names::contained(path).map_err(SourceError::config)?;
        Ok(Self { repository: format!("{owner}/{name}"), revision, path })
    }
}

impl BucketPath {
    fn parse(cloud: Cloud, text: &str) -> Result<Self> {
        let (bucket, key) = text.split_once('/').unwrap_or((text, ""));
        if !is_label(bucket) {
            return Err(SourceError::config(
                "the address must start with the name of a bucket or container; an endpoint goes in the credentials",
            ));
        }
        Ok(Self {
            cloud,
            bucket: bucket.to_owned(),
            key: names::contained(key).map_err(SourceError::config)?,
        })
    }
}

/// Whether `uri` names a file or folder on this machine, by a path or a `file://` URL.
pub fn is_local(uri: &str) -> bool {
    matches!(Address::parse(uri), Ok(Address::Local(_)))
}

/// Whether `text` stays one part of a URL's host or path.
pub fn is_label(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    !text.is_empty() && !text.starts_with('.') && text.chars().all(is_plain)
}

fn split_scheme(uri: &str) -> Option<(&str, &str)> {
    let is_scheme = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    uri.split_once("://").filter(|(scheme, _)| is_scheme(scheme))
}

/// `uri` without its user name, password, query string and fragment. It need not be valid.
pub fn redact(uri: &str) -> String {
    let Some((scheme, rest)) = uri.split_once("://") else { return uri.to_owned() };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    // What follows a colon and is no port is a password, cut short by an unescaped `/`, `?` or `#`.
    let host_and_port = authority.rsplit(['@', ']']).next().unwrap_or_default();
    let password_runs_on =
        host_and_port.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let searched = if password_runs_on { rest } else { authority };
    let public = searched.rfind('@').map_or(rest, |at| &rest[at + 1..]);
    format!("{scheme}://{}", public.split(['?', '#']).next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_has_docker_s_defaults_but_for_the_registry() {
        let parts =
            |text| Reference::parse(text).map(|r| format!("{} {} {}", r.registry, r.repository, r.version));
        assert_eq!(parts("Host:5000/a/b").unwrap(), "host:5000 a/b latest");
        assert_eq!(parts("index.docker.io/m:v1").unwrap(), "docker.io library/m v1");
        let digest = format!("sha256:{}", "a".repeat(64));
        assert_eq!(parts(&format!("host/m:v1@{digest}")).unwrap(), format!("host m {digest}"));
    }

    #[test]
    fn no_part_of_an_address_can_pose_as_another() {
        let hostile = "oci://m:v1 oci://host/../m oci://host/m:v1/../x oci://a:b@host/m hf://owner hf://o/r@../m \
                       hf://o/r/../../m s3:// s3://host:9000/b/m s3://b/../m az://c/m?sig=1 ftp://host/m";
        let taken: Vec<_> = hostile.split_whitespace().filter(|uri| Address::parse(uri).is_ok()).collect();
        assert_eq!(taken, [""; 0]);
    }

    #[test]
    fn paths_and_file_urls_are_local() {
        for uri in ["m.onnx", "/models/m.onnx", "file:///models/m.onnx", "FILE:///models/m.onnx"] {
            assert!(is_local(uri), "{uri}");
        }
        for uri in ["http://localhost/m.onnx", "s3://bucket/m", "file://host/m.onnx", "ftp://host/m", ""] {
            assert!(!is_local(uri), "{uri}");
        }
    }

    #[test]
    fn redaction_leaves_only_what_is_public() {
        for (uri, public) in [
            ("https://ann:pw@host:8/m.onnx?sig=1#x", "https://host:8/m.onnx"),
            ("https://host/m.onnx?user=a@b", "https://host/m.onnx"),
            ("https://ann:p@w@[::1]:8/m", "https://[::1]:8/m"),
            ("s3://KEY:se/cr?et@bucket/m", "s3://bucket/m"),
            ("oci://host:5000/m@sha256:ab", "oci://host:5000/m@sha256:ab"),
            ("hf://owner/repo@v1/m.onnx", "hf://owner/repo@v1/m.onnx"),
            ("models/what?.onnx", "models/what?.onnx"),
        ] {
            assert_eq!(redact(uri), public);
        }
    }
}
