//! ModelServers and ModelReplicas, without the metadata that no plan reads.

use kube::api::ObjectMeta;

use super::guard::guards_in_the_way;
use super::{Affected, Key, Store, Table, Watched};
use crate::api::{ModelReplica, ModelServer, labels};

impl Watched for ModelServer {
    type Row = Self;

    /// A server that is being deleted counts as gone. The garbage collector removes its objects.
    fn into_row(self) -> Option<Self> {
        let ObjectMeta { name, namespace, uid, generation, mut annotations, deletion_timestamp, .. } =
            self.metadata;
        annotations
            .get_or_insert_default()
            .retain(|key, _| labels::SERVER_ANNOTATIONS.contains(&key.as_str()));
        let metadata = ObjectMeta { name, namespace, uid, generation, annotations, ..Default::default() };
        deletion_timestamp.is_none().then_some(Self { metadata, ..self })
    }

    fn table(store: &mut Store) -> &mut Table<Self> {
        &mut store.servers
    }

    fn note_change(key: &Key, server: &Self, affected: &mut Affected) {
        affected.servers.insert(key.clone());
        // Other servers' guards give way to it.
        affected.all_servers |= guards_in_the_way(server).is_some();
    }

    /// Any change but one to the status, which the operator itself writes.
    fn is_urgent(old: &Self, new: Option<&Self>) -> bool {
        new.is_none_or(|new| new.metadata != old.metadata)
    }
}

impl Watched for ModelReplica {
    type Row = Self;

    fn into_row(self) -> Option<Self> {
        let ObjectMeta { name, owner_references, .. } = self.metadata;
        Some(Self { metadata: ObjectMeta { name, owner_references, ..Default::default() }, ..self })
    }

    fn table(store: &mut Store) -> &mut Table<Self> {
        &mut store.replicas
    }

    fn note_change(key: &Key, replica: &Self, affected: &mut Affected) {
        affected.servers.insert(Key::new(&key.namespace, &replica.spec.server));
        affected.room = true;
    }
}
