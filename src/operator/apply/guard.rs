//! Creates and removes guards.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, PostParams, Preconditions};

use super::sender::{Reply, Sender};
use super::writer::{Failure, Writer};
use crate::operator::observe::Key;
use crate::operator::plan::{NewGuard, PodRef};

impl Sender {
    pub(super) async fn create_guard(&self, guard: &NewGuard) -> Result<Reply, Failure> {
        let pod = serde_json::from_value(guard.settings.pod(&self.server, &guard.name, &guard.node))
            .map_err(|error| Failure::Unavailable(format!("cannot build a guard: {error}")))?;
        let api = self.writer.api::<Pod>(&self.key.namespace);
        self.writer.write("Pod", api.create(&PostParams::default(), &pod)).await.map(Reply::written)
    }
}

/// With no grace period the pod leaves the API at once, which is what a drain waits for.
pub(super) async fn remove_guard(writer: &Writer, namespace: &str, guard: &PodRef) -> Result<Reply, Failure> {
    let same_pod = Preconditions { uid: Some(guard.uid.clone()), resource_version: None };
    let params = DeleteParams::default().grace_period(0).preconditions(same_pod);
    writer.write("Pod", writer.api::<Pod>(namespace).delete_opt(&guard.name, &params)).await?;
    Ok(Reply::deleted::<Pod>(Key::new(namespace, &guard.name)))
}
