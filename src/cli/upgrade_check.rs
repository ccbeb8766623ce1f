use std::time::{Duration, Instant};

use kube::api::ListParams;
use kube::{Api, Client};

use super::Outcome;
use crate::api::ModelServer;

const PATIENCE: Duration = Duration::from_secs(90);
const INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The servers' image after the upgrade.
    image: String,
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(args: Args) -> Outcome {
    let api = Api::<ModelServer>::all(Client::try_default().await?);
    let is_current = |server: &ModelServer| {
        server.status.as_ref().is_some_and(|status| status.wanted_image.as_ref() == Some(&args.image))
    };
    let deadline = Instant::now() + PATIENCE;
    loop {
        let servers = api.list(&ListParams::default()).await?;
        let is_late = Instant::now() > deadline;
        // A policy in one namespace may block that ModelServer's status, which must not fail the upgrade.
        if servers.iter().all(is_current) || (is_late && servers.iter().any(is_current)) {
            return Ok(());
        }
        if is_late {
            return Err("the upgraded operator has not taken over; look at its pods and their logs".into());
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
