//! `modelet inspect`: what a model takes and gives, and what can run it.

use std::io::{self, Write};

use super::Outcome;
use super::model_arguments::{self, ModelArguments};
use super::task_arguments::TaskArguments;
use crate::contract::{EngineChoice, ModelConfig};
use crate::engine::candidates;
use crate::model::{Model, Setting, read_graph, shape_text};
use crate::source::Fetched;
use crate::task::suggest::suggest;
use crate::tensor::TensorSpec;

const LABELS_SHOWN: usize = 10;
/// A longer value does not push the other settings' origins to the right.
const VALUE_WIDTH: usize = 40;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    #[command(flatten)]
    task: TaskArguments,
}

pub(super) fn run(arguments: Arguments) -> Outcome {
    let config = arguments.task.add_to(arguments.model.config())?;
    let fetched = model_arguments::fetch(&config)?;
    let out = &mut io::stdout().lock();
    writeln!(out, "sha256:   {}", fetched.digest)?;
    if let Some(version) = &fetched.source_version {
        writeln!(out, "Version:  {version}")?;
    }
    if let Some(layout) = &fetched.layout {
        let files = layout.files.keys().map(|name| format!(", {}", name.escape_debug()));
        writeln!(out, "Layout:   version {}{}", layout.version, files.collect::<String>())?;
    }
    if config.task.is_some() {
        with_task(out, &config, &fetched)
    } else {
        without_task(out, &config, &fetched)
    }
}

fn with_task(out: &mut impl Write, config: &ModelConfig, fetched: &Fetched) -> Outcome {
    writeln!(out, "Files:    {}", fetched.files.join(", "))?;
    let model = fetched.open(config, 1)?;
    writeln!(out, "Engine:   {}", model.engine())?;
    if let Some(task) = model.task() {
        writeln!(out, "Task:     {}", task.name())?;
        settings(out, task.settings())?;
    }
    tensors(out, "Inputs", &model.interface().inputs)?;
    tensors(out, "Outputs", &model.interface().outputs)?;
    tensors(out, "The graph's inputs", &model.network().interface().inputs)?;
    tensors(out, "The graph's outputs", &model.network().interface().outputs)?;
    model.warm_up().map_err(|error| format!("the model fails its warm-up: {error}"))?;
    Ok(())
}

fn settings(out: &mut impl Write, settings: &[Setting]) -> io::Result<()> {
    writeln!(out, "\nSettings:")?;
    // A model's files may hold anything, and control characters would act on the terminal.
    let shown = |text: &str| text.replace(char::is_control, " ");
    let widest = |part: fn(&Setting) -> &String| {
        settings.iter().map(|setting| part(setting).chars().count()).max().unwrap_or_default()
    };
    let (names, values) =
        (widest(|setting| &setting.name), widest(|setting| &setting.value).min(VALUE_WIDTH));
    for Setting { name, value, origin } in settings {
        writeln!(out, "  {:names$}  {:values$}  from {}", shown(name), shown(value), shown(origin))?;
    }
    Ok(())
}

fn without_task(out: &mut impl Write, config: &ModelConfig, fetched: &Fetched) -> Outcome {
    let options = fetched.options(config, 1);
    let mut graph = read_graph(&fetched.path, &options)?;
    let profile = graph.profile();
    graph.take_defaults();
    let mut signature = graph.signature.clone();
    if let Some(layout) = &options.layout {
        layout.describe(&mut signature.interface, options.outputs.is_empty())?;
    }
    let batching = if !signature.defaults.specs.is_empty() {
        "off; an input has a default"
    } else if profile.rows_are_independent {
        "allowed"
    } else {
        "off; rows are not proven independent"
    };
    writeln!(out, "Batching: {batching}")?;
    if !signature.state.is_empty() {
        writeln!(out, "State:    {} variables, kept along a sequence of requests", signature.state.len())?;
    }
    if let Some(task) = suggest(&signature.interface) {
        let what = if task.takes_text() { "text" } else { "pictures" };
        writeln!(out, "Task:     none; to send it {what}, try --task {task}")?;
    }
    tensors(out, "Inputs", &signature.interface.inputs)?;
    tensors(out, "Outputs", &signature.interface.outputs)?;
    writeln!(out, "\nOperators:")?;
    for (name, count) in &profile.operators {
        writeln!(out, "  {count:>5}  {}", name.escape_debug())?;
    }

    writeln!(out, "\nEngines:")?;
    let mut unused = Some(graph);
    let mut is_chosen = false;
    for &kind in candidates(EngineChoice::Auto, &profile) {
        let graph = unused.take().map_or_else(|| read_graph(&fetched.path, &options), Ok)?;
        let verdict = match Model::on(kind, graph, &fetched.path, &options) {
            Ok(_) if std::mem::replace(&mut is_chosen, true) => "can run it".to_owned(),
            Ok(_) => "can run it, and `auto` chooses it".to_owned(),
            Err(why) => format!("cannot run it: {why}"),
        };
        writeln!(out, "  {:11}  {verdict}", kind.name())?;
    }
    if is_chosen { Ok(()) } else { Err("no engine can run this model".into()) }
}

fn tensors(out: &mut impl Write, title: &str, specs: &[TensorSpec]) -> io::Result<()> {
    writeln!(out, "\n{title}:")?;
    let width = specs.iter().map(|spec| spec.name.chars().count()).max().unwrap_or_default();
    for spec in specs {
        let name = spec.name.escape_debug().to_string();
        write!(out, "  {name:width$}  {:6}  {}", spec.datatype, shape_text(spec))?;
        if let Some(quantization) = spec.quantization {
            write!(out, "  scale {}, zero point {}", quantization.scale, quantization.zero_point)?;
        }
        if !spec.column_labels.is_empty() {
            let (shown, rest) = spec.column_labels.split_at(spec.column_labels.len().min(LABELS_SHOWN));
            let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            write!(out, "  columns {shown:?}{more}")?;
        }
        writeln!(out)?;
    }
    Ok(())
}
