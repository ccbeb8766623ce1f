//! Resources that the last release stored, as tools/record_released.py saved them from a cluster.

use serde::Deserialize;
use serde_json::Value;

use super::{ModelReplica, ModelServer, fingerprint};

const SAMPLES: [&str; 6] =
    ["settled-daemon", "settled-static", "mid-rollout", "stalled-model", "stalled-pod", "quarantined"];

/// A ModelServer, and then its ModelReplicas.
fn documents(sample: &str) -> Vec<Value> {
    let path = format!("{}/tests/released/resources/{sample}.yaml", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    serde_yaml::Deserializer::from_str(&text).map(|document| Value::deserialize(document).unwrap()).collect()
}

fn parse(documents: &[Value]) -> (ModelServer, Vec<ModelReplica>) {
    let replicas = documents[1..].iter().map(|replica| ModelReplica::deserialize(replica).unwrap());
    (ModelServer::deserialize(&documents[0]).unwrap(), replicas.collect())
}

/// The paths of the values in `stored` that `written` lacks or changes. It may have more.
fn losses(path: &str, stored: &Value, written: &Value) -> Vec<String> {
    let inner =
        |key: &dyn std::fmt::Display, stored, written| losses(&format!("{path}.{key}"), stored, written);
    match stored {
        Value::Object(fields) => {
            fields.iter().flat_map(|(key, value)| inner(key, value, &written[key])).collect()
        }
        Value::Array(items) => (0..items.len()).flat_map(|i| inner(&i, &items[i], &written[i])).collect(),
        _ if stored == written => Vec::new(),
        _ => vec![format!("{path}: {stored} became {written}")],
    }
}

#[test]
fn every_stored_field_is_read_and_written_back() {
    for sample in SAMPLES {
        let stored = documents(sample);
        let (server, replicas) = parse(&stored);
        let mut written = vec![serde_json::json!(server)];
        written.extend(replicas.iter().map(|replica| serde_json::json!(replica)));
        assert_eq!(losses(sample, &stored.into(), &written.into()), Vec::<String>::new());
    }
}

/// If one of these changed, an upgrade would reload every model or replace every pod.
#[test]
fn revisions_and_pod_hashes_come_out_as_they_were_stored() {
    for sample in SAMPLES {
        let stored = documents(sample);
        let (server, replicas) = parse(&stored);
        assert_eq!(stored[0]["status"]["wantedRevision"], server.wanted_config().revision, "{sample}");

        let record = &stored[0]["status"]["rollout"];
        let pod = server.status.as_ref().and_then(|status| status.rollout.settled_pod.as_ref()).unwrap();
        assert_eq!(record["podTarget"]["hash"], pod.hash(), "{sample}");

        let mut configs = replicas.iter().map(|replica| &replica.spec.config);
        let settled = configs.find(|config| record["settled"]["revision"] == config.revision).unwrap();
        assert_eq!(record["settled"]["fingerprint"], fingerprint(&settled.models), "{sample}");
    }
}
