//! `modelet rollout`. This file reads and writes; the others decide.

mod history;
mod promote;
#[cfg(test)]
mod tests;
mod undo;

use std::io::{Write, stdout};

use http::StatusCode;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use super::Outcome;
use super::cluster::{ReadError, Scope, has_code, printable};
use crate::api::{HISTORY_FILE, KeptRevisions, ModelServer, RevisionSpec};

/// An undo is retried on a conflict, because the operator's frequent status writes also change the
/// resourceVersion.
const UNDO_ATTEMPTS: usize = 10;

/// List a ModelServer's rollouts, continue one that is holding, or go back
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the last ten rollouts, newest first
    History {
        /// A ModelServer.
        name: String,
    },
    /// Let a rollout that is holding go on to its next stage
    Promote {
        /// A ModelServer.
        name: String,
    },
    /// Return to an earlier revision and its bytes, without waiting for a stage or a window
    ///
    /// This edits the ModelServer's spec, so a GitOps tool will revert it. Revert the commit too.
    Undo {
        /// A ModelServer.
        name: String,
        /// A revision that was once settled, or the start of its name [default: the last good revision that
        /// the spec does not ask for].
        #[arg(long, value_name = "REVISION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
        to: Option<String>,
    },
}

/// An edit of a ModelServer.
#[derive(Debug, PartialEq)]
struct Change {
    /// A JSON merge patch.
    patch: Value,
    /// What to tell the user once it is made.
    summary: String,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot change the ModelServer: {0}")]
    Write(kube::Error),
    #[error("the ModelServer changed meanwhile, so nothing was undone; look at its history, and try again")]
    ChangedMeanwhile,
    #[error("cannot read the ConfigMap that holds the revisions' addresses: {0}")]
    ConfigMap(kube::Error),
    #[error("the ConfigMap's {HISTORY_FILE} is damaged: {0}")]
    Damaged(serde_json::Error),
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Outcome {
    let client = args.scope.connect().await?;
    let text = match args.action {
        Action::History { name } => {
            let server = read_server(&client, &name).await?;
            let specs = read_specs(&client, &name).await.unwrap_or_else(|error| {
                eprintln!("warning: {error}");
                Vec::new()
            });
            history::describe(&server, &specs)
        }
        Action::Promote { name } => {
            let change = promote::decide(&read_server(&client, &name).await?)?;
            write(&client, &name, &change).await.map_err(Error::Write)?;
            change.summary
        }
        Action::Undo { name, to } => undo(&client, &name, to.as_deref()).await?,
    };
    Ok(writeln!(stdout(), "{}", text.trim_end())?)
}

async fn undo(client: &Client, name: &str, to: Option<&str>) -> Outcome<String> {
    let first = read_server(client, name).await?;
    let mut server = first.clone();
    for _ in 0..UNDO_ATTEMPTS {
        let change = undo::decide(&server, &read_specs(client, name).await?, to)?;
        match write(client, name, &change).await {
            Ok(()) => return Ok(change.summary),
            Err(error) if has_code(&error, StatusCode::CONFLICT) => {}
            Err(error) => return Err(Error::Write(error).into()),
        }
        server = read_server(client, name).await?;
        // Trying again after somebody else's edit would undo that edit, which may itself be an undo.
        if server.spec != first.spec || server.annotations() != first.annotations() {
            break;
        }
    }
    Err(Error::ChangedMeanwhile.into())
}

async fn read_server(client: &Client, name: &str) -> Result<ModelServer, ReadError> {
    // Unlike a get, a list tells a missing ModelServer from a cluster without modelet.
    let named = ListParams::default().fields(&format!("metadata.name={name}"));
    let listed = Api::<ModelServer>::default_namespaced(client.clone()).list(&named).await;
    let missing =
        || ReadError::NoSuchServer { name: name.into(), namespace: client.default_namespace().into() };
    listed.map_err(ReadError::of_list)?.items.pop().ok_or_else(missing)
}

async fn read_specs(client: &Client, name: &str) -> Result<Vec<RevisionSpec>, Error> {
    let config_map = Api::<ConfigMap>::default_namespaced(client.clone()).get_opt(name).await;
    let json = config_map.map_err(Error::ConfigMap)?.and_then(|found| found.data?.remove(HISTORY_FILE));
    let Some(json) = json else { return Ok(Vec::new()) };
    Ok(serde_json::from_str::<KeptRevisions>(&json).map_err(Error::Damaged)?.specs)
}

async fn write(client: &Client, name: &str, change: &Change) -> kube::Result<()> {
    let params = PatchParams { field_manager: Some("modelet-rollout".into()), ..PatchParams::default() };
    let servers = Api::<ModelServer>::default_namespaced(client.clone());
    servers.patch(name, &params, &Patch::Merge(&change.patch)).await.map(drop)
}

/// The ModelServer's status message, to end a sentence with.
fn status_message(server: &ModelServer) -> String {
    let message =
        server.status.as_ref().map(|status| status.message.as_str()).filter(|text| !text.is_empty());
    printable(message.unwrap_or("the operator has not reported on it"))
}
