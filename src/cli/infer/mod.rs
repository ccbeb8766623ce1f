//! `modelet infer`

mod answer;
mod client;
mod draw;
mod request;
mod task;

use std::io::Write;
use std::path::{Path, PathBuf};

use self::client::Client;
use super::Outcome;
use crate::contract::TaskName;

type Result<T> = Outcome<T>;

/// Send inputs to a server, and print its answer.
#[derive(clap::Args)]
pub struct Args {
    /// The server, as HOST:PORT or a URL, or one of its models, as URL/models/NAME.
    url: String,
    /// A picture, a .npy, .npz or JSON file, NAME=FILE for one input, or - for JSON on standard input.
    ///
    /// JSON is a whole Open Inference request, an object of arrays by input name, or a lone input's array.
    #[arg(required_unless_present = "texts", value_name = "INPUT")]
    inputs: Vec<String>,
    /// A text for a model that has a text task. May be repeated.
    #[arg(long = "text", value_name = "TEXT", conflicts_with_all = ["inputs", "outputs"], allow_hyphen_values = true)]
    texts: Vec<String>,
    /// The query against which a ranking model ranks the texts.
    #[arg(long, value_name = "TEXT", requires = "texts", allow_hyphen_values = true)]
    query: Option<String>,
    /// A parameter of the request, such as top_k=3 or threshold=0.5. May be repeated.
    #[arg(long = "parameter", value_name = "NAME=VALUE", value_parser = parameter)]
    parameters: Vec<(String, serde_json::Value)>,
    /// Write a copy of the picture, with its boxes and labels drawn, to this .png or .jpg file.
    #[arg(long, value_name = "FILE", conflicts_with = "texts")]
    draw: Option<PathBuf>,
    /// Which model to call, if the server has several.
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

impl Args {
    fn parameters(&self) -> serde_json::Map<String, serde_json::Value> {
        self.parameters.iter().cloned().collect()
    }

    /// Whether to ask as the task's own callers do. Otherwise the inputs go as tensors.
    fn is_for(&self, task: Option<TaskName>) -> bool {
        let labels_pictures = task.is_some_and(|task| !task.takes_text() && task != TaskName::Image);
        let are_pictures = self.inputs.iter().all(|input| !request::names_tensors(input));
        !self.texts.is_empty() || (labels_pictures && are_pictures && self.outputs.is_empty())
    }
}

/// A value that is not JSON is a string.
fn parameter(argument: &str) -> std::result::Result<(String, serde_json::Value), &'static str> {
    let (name, value) = argument.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

pub fn run(args: Args) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let client = Client::new(&args)?;
    let model = runtime.block_on(client.model(args.model.as_deref()))?;
    let (task, name) = (model.parameters.task, model.name.as_str());
    let is_for_task = args.is_for(task);
    let finds_labels = matches!(task, Some(TaskName::ImageClassification | TaskName::ObjectDetection));
    if args.draw.is_some() && !(is_for_task && finds_labels && args.inputs.len() == 1) {
        return Err(
            "--draw needs one picture, and a model whose task is object-detection or image-classification"
                .into(),
        );
    }
    let reply = runtime.block_on(async {
        match is_for_task {
            true => client.infer(&["models", name], task::request(&args, task)?).await,
            false => client.infer(&["v2", "models", name, "infer"], request::build(&args, &model)?).await,
        }
    })?;
    // Standard output holds the answer alone, for pipes.
    if let Some(provenance) = reply.provenance {
        writeln!(std::io::stderr(), "{provenance}")?;
    }
    let body = reply.body?;
    if let Some(copy) = &args.draw {
        draw::write(Path::new(&args.inputs[0]), &task::findings(&body)?.pop().unwrap_or_default(), copy)?;
    }
    let text = match task.filter(|_| is_for_task) {
        _ if args.json => body,
        Some(task) => {
            task::readable(&body, task, if task.takes_text() { &args.texts } else { &args.inputs })?
        }
        None => answer::readable(&body)?,
    };
    Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    Ok(std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

fn read(path: &Path) -> Result<String> {
    let text =
        String::from_utf8(read_bytes(path)?).map_err(|_| format!("{} is not UTF-8 text", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
