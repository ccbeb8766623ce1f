//! The annotation modelet.dev/promote, which the operator and `modelet rollout promote` must read alike.

use kube::ResourceExt;

use super::{ModelServer, labels};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promotion {
    /// `REVISION`: past every stage up to the first Manual one.
    PastFirstManualStage,
    /// `REVISION/N`: past stages 1 to N.
    PastStage(u32),
}

impl Promotion {
    /// Nothing unless the annotation names this revision.
    pub fn of(server: &ModelServer, revision: &str) -> Option<Self> {
        match server.annotations().get(labels::PROMOTE)?.trim().strip_prefix(revision)? {
            "" => Some(Self::PastFirstManualStage),
            rest => rest.strip_prefix('/')?.parse().ok().map(Self::PastStage),
        }
    }
}
