//! `modelet status`

mod report;

use std::io::{Write, stdout};
use std::time::Duration;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use kube::api::ListParams;
use kube::runtime::watcher::{self, watcher};
use kube::runtime::{WatchStreamExt, reflector};
use kube::{Api, ResourceExt};

use super::Outcome;
use super::cluster::{ReadError, Scope};
use crate::api::{ModelReplica, ModelServer, labels};
use report::Report;

/// Changes come in bursts, and one report covers a burst.
const GATHERING_TIME: Duration = Duration::from_millis(300);

/// Show what each node of a ModelServer serves, and any problem that it has
#[derive(clap::Args)]
pub struct Args {
    /// A ModelServer. If you leave it out, every ModelServer in the namespace is shown.
    name: Option<String>,
    #[command(flatten)]
    scope: Scope,
    /// Show the ModelServers of every namespace.
    #[arg(short = 'A', long, conflicts_with_all = ["name", "namespace"])]
    all_namespaces: bool,
    /// Print the lines that change, until interrupted.
    #[arg(short, long)]
    watch: bool,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Outcome {
    let client = args.scope.connect().await?;
    let namespace = client.default_namespace().to_owned();
    let (servers, replicas): (Api<ModelServer>, Api<ModelReplica>) = if args.all_namespaces {
        (Api::all(client.clone()), Api::all(client))
    } else {
        (Api::namespaced(client.clone(), &namespace), Api::namespaced(client, &namespace))
    };

    let is_asked_for =
        |server: &ModelServer| args.name.as_ref().is_none_or(|name| server.name_any() == *name);
    let listed = servers.list(&ListParams::default()).await.map_err(ReadError::of_list)?;
    let found: Vec<_> = listed.iter().filter(|server| is_asked_for(server)).collect();
    let selector = match (&args.name, found.first()) {
        (Some(name), None) => return Err(ReadError::NoSuchServer { name: name.clone(), namespace }.into()),
        (Some(name), _) => format!("{}={name}", labels::SERVER),
        (None, _) => labels::SERVER.to_owned(),
    };
    let listed = replicas.list(&ListParams::default().labels(&selector)).await.map_err(ReadError::of_list)?;
    let mut shown = Report::new(found.iter().copied(), &listed);
    if found.is_empty() {
        eprintln!(
            "No ModelServers{}.",
            if args.all_namespaces { String::new() } else { format!(" in the namespace {namespace}") }
        );
    }
    write!(stdout(), "{}", shown.since(&Report::default()))?;
    if !args.watch {
        return Ok(());
    }

    let ((known_servers, server_writer), (known_replicas, replica_writer)) =
        (reflector::store(), reflector::store());
    let changes = stream::select(
        watcher(servers, watcher::Config::default()).default_backoff().reflect(server_writer).map_ok(drop),
        watcher(replicas, watcher::Config::default().labels(&selector))
            .default_backoff()
            .reflect(replica_writer)
            .map_ok(drop),
    );
    let mut changes = changes.boxed();
    while let Some(change) = changes.next().await {
        if let Err(error) = change {
            eprintln!("{error}; trying again");
        }
        changes.by_ref().take_until(tokio::time::sleep(GATHERING_TIME)).count().await;
        // Until both lists are complete, whatever is missing from them would be reported as deleted.
        if [known_servers.wait_until_ready().now_or_never(), known_replicas.wait_until_ready().now_or_never()]
            .iter()
            .any(Option::is_none)
        {
            continue;
        }
        let (servers, replicas) = (known_servers.state(), known_replicas.state());
        let servers = servers.iter().map(|server| &**server).filter(|server| is_asked_for(server));
        let report = Report::new(servers, replicas.iter().map(|replica| &**replica));
        write!(stdout(), "{}", report.since(&shown))?;
        shown = report;
    }
    Ok(())
}
