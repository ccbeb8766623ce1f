//! What a model's `uri` names.

use std::path::PathBuf;

use url::Url;

use super::error::{Result, SourceError};

#[derive(Clone, Debug, PartialEq)]
pub enum Address {
    Local(PathBuf),
    Web(Url),
}

impl Address {
    pub fn parse(uri: &str) -> Result<Self> {
        let Some((scheme, _)) = split_scheme(uri.trim()) else {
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
            _ => Err(SourceError::config(format!(
                "{scheme}:// is not a known source; use https, http, oci, s3, gs, az or hf"
            ))),
        }
    }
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
