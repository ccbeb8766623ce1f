//! `modelet serve`

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::task_arguments::TaskArguments;
use super::{Outcome, log};
use crate::contract::{Convolutions, EngineChoice, ModelConfig};
use crate::server::{self, Limits, ListenAddress, Models, Settings};
use crate::{memory, source};

/// Serve a model, or the models that a config file names.
#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("models").required(true))]
pub struct Args {
    /// A model's file or folder, or a URI.
    #[arg(group = "models")]
    model: Option<String>,
    /// A YAML or JSON file that names the models. Changes to it are swapped in while serving.
    #[arg(long, value_name = "FILE", group = "models")]
    config: Option<PathBuf>,
    /// The address to listen on: HOST:PORT, or :PORT for every address.
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
    listen: ListenAddress,
    /// Require a bearer token. The file lists the valid ones, one on each line.
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Speak TLS on --listen, with this folder's tls.crt and tls.key.
    #[arg(long, value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    #[command(flatten)]
    one_model: ModelArgs,
    #[command(flatten)]
    task: TaskArguments,
    #[command(flatten)]
    fetching: FetchArgs,
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    pod: PodArgs,
}

#[derive(clap::Args)]
#[group(conflicts_with = "config")]
#[command(next_help_heading = "With MODEL")]
struct ModelArgs {
    /// The name to serve it under [default: its file's name, without the extension].
    #[arg(long)]
    name: Option<String>,
    /// The file or folder to use, if MODEL holds several models.
    #[arg(long)]
    path: Option<String>,
    /// The digest that it must have, as `modelet inspect` prints it.
    #[arg(long, value_name = "DIGEST")]
    sha256: Option<String>,
    /// The engine that runs the model.
    #[arg(long, value_enum, default_value_t)]
    engine: EngineChoice,
    /// The instructions that modelet's own convolutions use.
    #[arg(long, value_enum, default_value_t)]
    convolutions: Convolutions,
    /// Which of its signatures to serve.
    #[arg(long)]
    signature: Option<String>,
    /// A node of a frozen graph to answer with. May be repeated.
    #[arg(long = "output", value_name = "NAME")]
    outputs: Vec<String>,
    /// Allow plain HTTP to an OCI registry on another machine.
    #[arg(long)]
    plain_http: bool,
    /// Ask the cloud's identity service for credentials.
    #[arg(long)]
    workload_identity: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Fetching")]
struct FetchArgs {
    /// Where downloads and the last good revision are kept [default: modelet/models in your cache folder].
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// Remove unused models from the cache when it grows beyond this size.
    #[arg(long, value_name = "BYTES")]
    cache_limit: Option<u64>,
    /// A folder of credentials. A model with `credentials: NAME` uses the files in its subfolder NAME.
    #[arg(long, value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    /// Refuse models that are local files.
    #[arg(long)]
    remote_only: bool,
    /// Refuse URLs that lead to a loopback or link-local address.
    #[arg(long)]
    forbid_local_addresses: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// How many cores to use [default: the CPU quota, or all that are allowed].
    #[arg(long, value_name = "COUNT")]
    threads: Option<NonZeroUsize>,
    /// The largest request, as sent, unpacked, or held as tensors [default: 64 MiB, or a sixteenth of
    /// the container's memory limit if that is less].
    #[arg(long, value_name = "BYTES")]
    max_request_bytes: Option<NonZeroUsize>,
    /// How many requests may wait for one model.
    #[arg(long, value_name = "COUNT", default_value = "1024")]
    max_queue: NonZeroUsize,
    /// Refuse a request that would wait longer than this, unless fewer than 8 are waiting.
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = humantime::parse_duration)]
    max_queue_wait: Duration,
    /// Stop a request that has waited and run for this long, unless it sets a `timeout` of its own.
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = humantime::parse_duration)]
    request_timeout: Duration,
    /// How many sequences a stateful model keeps open.
    #[arg(long, value_name = "COUNT", default_value = "1024")]
    max_sequences: NonZeroUsize,
    /// How long an idle sequence is kept.
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    sequence_idle: Duration,
    /// How long a model must go without a call before a config with `keepInterface` may drop it.
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    model_idle: Duration,
}

#[derive(clap::Args)]
#[command(next_help_heading = "In a pod")]
struct PodArgs {
    /// Serve status, probes and metrics on this address instead of on --listen.
    #[arg(long, value_name = "ADDRESS")]
    status_listen: Option<ListenAddress>,
    /// A config file to use instead of --config, whenever it exists and is not blank.
    #[arg(long, value_name = "FILE", conflicts_with = "model")]
    config_override: Option<PathBuf>,
    /// While this file holds `off`, readiness fails and connections are closed after their answer.
    #[arg(long, value_name = "FILE")]
    traffic_file: Option<PathBuf>,
    /// A file that lists the other replicas with which this one may share models.
    #[arg(long, value_name = "FILE")]
    peers_file: Option<PathBuf>,
    /// A name for this replica, to be shown in /status.
    #[arg(long, value_name = "TEXT")]
    identity: Option<String>,
    /// How long to keep answering after SIGTERM.
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    drain: Duration,
    /// How to write the log.
    #[arg(long, value_enum, value_name = "FORMAT", default_value_t)]
    log_format: log::Format,
}

pub fn run(args: Args) -> Outcome {
    let Args { model, config, listen, token_file, tls_dir, one_model, task, fetching, limits, pod } = args;
    log::start(pod.log_format);
    let models = match config {
        Some(_) if task != TaskArguments::default() => {
            return Err("with --config, write each model's `task` and its settings in the file".into());
        }
        Some(config) => Models::Watched { config, overriding: pod.config_override },
        None => Models::One(Box::new(task.add_to(one_model.into_config(model.unwrap_or_default())?)?)),
    };
    server::run(Settings {
        models,
        source: source::Settings {
            cache_dir: fetching.cache_dir,
            cache_limit_bytes: fetching.cache_limit,
            secrets_dir: fetching.secrets_dir,
            remote_only: fetching.remote_only,
            forbid_local_addresses: fetching.forbid_local_addresses,
        },
        listen,
        status_listen: pod.status_listen,
        identity: pod.identity.unwrap_or_default(),
        traffic_file: pod.traffic_file,
        peers_file: pod.peers_file,
        token_file,
        tls_dir,
        drain: pod.drain,
        model_idle: limits.model_idle,
        limits: Limits {
            // The standard library reads the affinity mask, and the CPU quotas of the process's cgroup
            // and those above it.
            threads: limits
                .threads
                .or_else(|| std::thread::available_parallelism().ok())
                .map_or(1, usize::from),
            max_request_bytes: limits
                .max_request_bytes
                .map_or_else(|| largest_request(memory::limit()), usize::from),
            max_queue: limits.max_queue.get(),
            max_queue_wait: limits.max_queue_wait,
            request_timeout: limits.request_timeout,
            max_sequences: limits.max_sequences.get(),
            sequence_idle: limits.sequence_idle,
        },
    })?;
    // A load or a run may still be under way on another thread, and an ordinary exit would destroy
    // ONNX Runtime's globals beneath it.
    // SAFETY: it ends the process at once, and nothing is left in a buffer.
    unsafe { libc::_exit(0) }
}

/// Two such requests may be held at once, each as a body, as tensors and as an answer.
fn largest_request(memory_limit: Option<usize>) -> usize {
    memory_limit.map_or(usize::MAX, |limit| limit / 16).min(64 << 20)
}

impl ModelArgs {
    fn into_config(self, uri: String) -> Result<ModelConfig, String> {
        let name = self.name.unwrap_or_else(|| default_name(self.path.as_deref().unwrap_or(&uri)));
        server::check_name(&name)?;
        let Self { path, sha256, engine, signature, outputs, plain_http, workload_identity, .. } = self;
        Ok(ModelConfig {
            name,
            uri,
            path,
            sha256,
            engine,
            convolutions: self.convolutions,
            signature,
            outputs,
            plain_http,
            workload_identity,
            ..ModelConfig::default()
        })
    }
}

fn default_name(uri: &str) -> String {
    let uri = source::redact(uri);
    let last = Path::new(&uri).file_name().unwrap_or_default().to_string_lossy();
    let untagged = last.split([':', '@']).next().unwrap_or_default();
    let stem = Path::new(untagged).file_stem().unwrap_or_default().to_string_lossy();
    let name = stem.trim_end_matches(".tar");
    if server::check_name(name).is_ok() { name } else { "model" }.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_container_takes_smaller_requests() {
        assert_eq!(
            [None, Some(8 << 30), Some(128 << 20)].map(largest_request),
            [64 << 20, 64 << 20, 8 << 20]
        );
    }

    #[test]
    fn a_model_is_named_after_its_file() {
        for (uri, name) in [
            ("models/defects.v2.onnx", "defects.v2"),
            ("exports/defects/", "defects"),
            ("https://host/defects.tar.gz?sig=a/b", "defects"),
            ("oci://registry:5000/team/defects:v3.1", "defects"),
            (".", "model"),
        ] {
            assert_eq!(default_name(uri), name);
        }
    }
}
