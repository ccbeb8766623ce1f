//! Why a file could not be recognised or converted.

use std::fmt;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
    #[error("{} is {what}; {advice}", path.display())]
    NotAModel { path: PathBuf, what: &'static str, advice: &'static str },
    /// A model in a framework's own format, such as PyTorch's, which that framework must export first.
    #[error("{} is {what}; {advice}", path.display())]
    NeedsExport { path: PathBuf, what: &'static str, advice: &'static str },
    /// A transformers model that is not one of those whose graph can be built from its config.
    #[error(
        "modelet cannot build this model from its config and weights: {0}; export it with \
         `optimum-cli export onnx --model MODEL FOLDER` and serve that folder"
    )]
    NotBuilt(String),
    /// The file contradicts its own format.
    #[error("the model is damaged or incomplete: {0}")]
    Corrupt(String),
    #[error(transparent)]
    Onnx(#[from] crate::onnx::OnnxError),
    /// The signature or the outputs that were asked for do not fit the model.
    #[error("{0}")]
    Selection(String),
    #[error("the model uses what modelet cannot convert: {}{}", list(.0), remedy(.0))]
    Unsupported(Vec<Refusal>),
    /// Something unsupported that is not any one operator's.
    #[error("the model uses what modelet cannot convert: {0}")]
    UnsupportedFeature(String),
}

impl ConvertError {
    pub(super) fn io(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.to_owned(), source }
    }
}

/// One operator that cannot be converted, with a node that uses it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub operator: String,
    pub node: String,
    /// The option or type at error, where the operator itself is supported.
    pub detail: Option<String>,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.operator)?;
        if let Some(detail) = &self.detail {
            write!(f, " with {detail}")?;
        }
        write!(f, " (at {:?})", self.node)
    }
}

/// The names that a message offers to choose from.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("{:?}", name.as_ref())).collect::<Vec<_>>().join(", ")
}

fn list(refusals: &[Refusal]) -> String {
    refusals.iter().map(Refusal::to_string).collect::<Vec<_>>().join(", ")
}

/// A model seldom means to draw random numbers while it serves.
fn remedy(refusals: &[Refusal]) -> &'static str {
    let is_random = |refusal: &Refusal| {
        let operator = refusal.operator.to_ascii_lowercase();
        operator.contains("random") || operator.contains("rngreadandskip")
    };
    if refusals.iter().any(is_random) {
        ". Random numbers mostly come from augmentation or dropout layers that stay on after training; remove \
         those layers, and export the model again"
    } else {
        ""
    }
}
