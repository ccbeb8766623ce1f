use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::Outcome;
use crate::api::{Mode, ModelServer, labels};

/// Long enough for the operator and the agents to clean up after a ModelServer that has just gone.
const PATIENCE: Duration = Duration::from_secs(90);
const INTERVAL: Duration = Duration::from_secs(1);

#[tokio::main(flavor = "current_thread")]
pub async fn run() -> Outcome {
    let client = Client::try_default().await?;
    let servers = Api::<ModelServer>::all(client.clone()).list_metadata(&ListParams::default()).await?;
    let names: Vec<_> = servers
        .iter()
        .map(|server| format!("{}/{}", server.namespace().unwrap_or_default(), server.name_any()))
        .collect();
    if !names.is_empty() {
        return Err(format!("delete these ModelServers before uninstalling: {}", names.join(", ")).into());
    }
    let deadline = Instant::now() + PATIENCE;
    loop {
        let nodes = nodes_not_cleaned(&client).await?;
        if nodes.is_empty() {
            return Ok(());
        }
        if Instant::now() > deadline {
            return Err(format!(
                "these nodes still have a static pod or a label of modelet's: {}. Bring them back, or clean them by hand and uninstall with --no-hooks",
                Vec::from_iter(nodes).join(", ")
            )
            .into());
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn nodes_not_cleaned(client: &Client) -> kube::Result<BTreeSet<String>> {
    let mirrors = ListParams::default().labels(&format!("{}={}", labels::MODE, Mode::StaticPod.name()));
    let mirrors = Api::<Pod>::all(client.clone()).list(&mirrors).await?;
    let nodes = Api::<Node>::all(client.clone()).list_metadata(&ListParams::default()).await?;
    let labelled =
        nodes.iter().filter(|node| node.labels().keys().any(|key| labels::placement_owner(key).is_some()));
    Ok(mirrors
        .into_iter()
        .filter_map(|pod| pod.spec?.node_name)
        .chain(labelled.map(ResourceExt::name_any))
        .collect())
}
