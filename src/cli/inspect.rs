//! `modelet inspect`: what a model takes and gives, and what can run it.

use std::io::{self, Write};

use super::Outcome;
use super::model_arguments::ModelArguments;
use crate::contract::EngineChoice;
use crate::engine::candidates;
use crate::model::{Model, read_graph, shape_text};
use crate::tensor::TensorSpec;

const LABELS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
}

pub(super) fn run(arguments: Arguments) -> Outcome {
    let (fetched, options) = arguments.model.fetch()?;
    let out = &mut io::stdout().lock();
    writeln!(out, "sha256:   {}", fetched.digest)?;
    if let Some(version) = &fetched.source_version {
        writeln!(out, "Version:  {version}")?;
    }

    let graph = read_graph(&fetched.path, &options)?;
    let (signature, profile) = (graph.signature.clone(), graph.profile());
    let batching =
        if profile.rows_are_independent { "allowed" } else { "off; rows are not proven independent" };
    writeln!(out, "Batching: {batching}")?;
    if !signature.state.is_empty() {
        writeln!(out, "State:    {} variables, kept along a sequence of requests", signature.state.len())?;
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
        let verdict = match Model::on(kind, graph, options.threads) {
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
