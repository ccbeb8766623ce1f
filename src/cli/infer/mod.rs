//! `modelet infer`

mod answer;
mod client;
mod request;

use std::io::Write;
use std::path::PathBuf;

use self::client::Client;
use super::Outcome;

type Result<T> = Outcome<T>;

/// Send inputs to a server, and print its answer.
#[derive(clap::Args)]
pub struct Args {
    /// The server, as HOST:PORT or a URL, or one of its models, as URL/v2/models/NAME.
    url: String,
    /// A .npy, .npz or JSON file, NAME=FILE for one input, or - for JSON on standard input.
    ///
    /// JSON is a whole Open Inference request, an object of arrays by input name, or a lone input's array.
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// Which model, where the server has several.
    #[arg(long, value_name = "NAME")]
    model: Option<String>,
    /// Ask for this output only. May be repeated.
    #[arg(long = "output", value_name = "NAME")]
    outputs: Vec<String>,
    /// Print the whole answer as the server wrote it.
    #[arg(long)]
    json: bool,
    /// Send the first line of this file as the bearer token [default: the variable MODELET_TOKEN].
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Trust the PEM certificates in this file, in place of the system's.
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub fn run(args: Args) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let reply = runtime.block_on(async {
        let client = Client::new(&args)?;
        let model = client.model(args.model.as_deref()).await?;
        client.infer(&model.name, request::build(&args.inputs, &args.outputs, &model)?).await
    })?;
    // Standard output holds the answer alone, for pipes.
    if let Some(provenance) = reply.provenance {
        writeln!(std::io::stderr(), "{provenance}")?;
    }
    let text = if args.json { reply.body? } else { answer::readable(&reply.body?)? };
    Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
}

fn read(path: &std::path::Path) -> Result<String> {
    let text =
        std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
