//! The command line, with one file for each subcommand.

mod agent;
mod check;
mod cluster;
mod completions;
mod convert;
mod crds;
mod guard;
mod infer;
mod inspect;
mod labelled_pictures;
mod log;
mod model_arguments;
mod operator;
mod proxy;
mod quantize;
mod rollout;
mod serve;
mod status;
mod supported_operators;
mod task_arguments;
mod uninstall_check;
mod upgrade_check;

use std::process::ExitCode;

use clap::Parser;

/// Whatever stopped a command. It is only ever printed.
type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Serves machine-learning models on your machine, or on the Kubernetes nodes that you choose.
#[derive(Parser)]
#[command(name = "modelet", version)]
enum Command {
    Serve(Box<serve::Args>),
    Infer(infer::Args),
    /// Convert a TFLite, TensorFlow or transformers model to an ONNX file
    Convert(convert::Args),
    /// Turn a float model into an int8 ONNX model, and check that it still agrees
    Quantize(Box<quantize::Arguments>),
    /// List the operators that tract runs, and those of TFLite and TensorFlow that can be converted
    SupportedOperators,
    Crds(crds::Args),
    /// Show a model's digest, tensors and operators, and its task's settings
    Inspect(Box<inspect::Arguments>),
    /// Compare a model's answers with recorded ones
    Check(Box<check::Arguments>),
    Agent(agent::Args),
    /// Wait for SIGTERM. Guard pods run this.
    #[command(hide = true)]
    Guard,
    /// Fail if uninstalling would leave anything behind. The Helm chart runs this.
    #[command(hide = true)]
    UninstallCheck,
    /// Wait until an upgraded operator has taken over. The Helm chart runs this.
    #[command(hide = true)]
    UpgradeCheck(upgrade_check::Args),
    Completions(completions::Args),
    Operator(operator::Args),
    Status(status::Args),
    Rollout(rollout::Args),
}

impl Command {
    fn run(self) -> Outcome {
        match self {
            Self::Serve(args) => serve::run(*args),
            Self::Infer(args) => infer::run(args),
            Self::Convert(args) => convert::run(args),
            Self::Quantize(arguments) => quantize::run(*arguments),
            Self::SupportedOperators => supported_operators::run(),
            Self::Crds(args) => crds::run(args),
            Self::Inspect(arguments) => inspect::run(*arguments),
            Self::Check(arguments) => check::run(*arguments),
            Self::Agent(args) => agent::run(args),
            Self::Guard => guard::run(),
            Self::UninstallCheck => uninstall_check::run(),
            Self::UpgradeCheck(args) => upgrade_check::run(args),
            Self::Completions(args) => completions::run(args),
            Self::Operator(args) => operator::run(args),
            Self::Status(args) => status::run(args),
            Self::Rollout(args) => rollout::run(args),
        }
    }
}

pub fn main() -> ExitCode {
    // SAFETY: this is the first thing that the process does, so it has one thread.
    unsafe {
        crate::engine::disable_usage_reports();
        proxy::tidy_no_proxy();
    }
    match Command::try_parse().map(Command::run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        Err(usage) => usage.exit(),
    }
}
