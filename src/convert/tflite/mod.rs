//! Reads TFLite files.
//!
//! `model` decodes the file. A `Session` then walks the subgraph of the chosen signature and lowers
//! each node through `operators`. `storage` says how the graph holds quantized tensors.

mod codes;
mod constant;
mod fixed_point;
mod flatbuffer;
mod flexbuffer;
pub mod metadata;
mod model;
mod op;
mod operators;
mod scales;
mod session;
mod storage;

use std::collections::HashMap;

use super::error::listed;
use super::graph::{Builder, Fact, LowerError, Lowered, Port, Value, unsupported};
use super::lower::list::{Lists, MAX_PASSES};
use super::{ConvertError, DEFAULT_SIGNATURE, Options};
use flatbuffer::File;
use model::{Declared, Model, Signature, Subgraph};
use op::Item;
use session::{Session, label};

pub use operators::names as operators;

/// How to take the first extent of the inputs.
#[derive(Clone, Copy, PartialEq)]
pub enum Batch {
    AsDeclared,
    /// It must be declared as 1 in every input, and is left open.
    Open,
}

pub fn read(b: &mut Builder, bytes: &[u8], options: &Options, batch: Batch) -> Lowered<()> {
    // If a pass finds out more about a tensor list, its graph is discarded and the model is lowered again.
    let mut lists = Lists::default();
    for _ in 0..MAX_PASSES {
        *b = Builder::default();
        let outcome = read_once(b, bytes, options, batch, &mut lists);
        if !lists.end_pass() {
            return outcome;
        }
    }
    unsupported!("more than {MAX_PASSES} tensor lists in a row whose elements have no declared shape")
}

fn read_once(
    b: &mut Builder,
    bytes: &[u8],
    options: &Options,
    batch: Batch,
    lists: &mut Lists,
) -> Lowered<()> {
    let file = File::new(bytes);
    let model = Model::read(&file)?;
    let signature = choose_signature(&model, options.signature.as_deref())?;
    let number = signature.map_or(0, |signature| signature.subgraph);
    let graph = model.subgraph(number)?;
    let outputs = choose_outputs(graph, signature, &options.outputs)?;

    let knows_ranks = graph.tensors.iter().any(|tensor| tensor.has_rank);
    let names: HashMap<_, _> =
        signature.iter().flat_map(|own| &own.inputs).map(|(name, tensor)| (*tensor, name)).collect();
    let mut inputs = Vec::new();
    for &tensor in &graph.inputs {
        let declared = &graph.tensors[tensor];
        let name = names.get(&tensor).copied().unwrap_or(&declared.name);
        file.spend(name.len())?;
        let is_ranked = declared.has_rank || !knows_ranks || !declared.shape.is_empty();
        let shape = match (batch, &declared.shape[..]) {
            (Batch::AsDeclared, shape) => shape.to_vec(),
            (Batch::Open, [Some(1), row @ ..]) => [&[None], row].concat(),
            (Batch::Open, _) => unsupported!("an input whose batch is not 1"),
        };
        let input = b.attempt("an input", name, |b| {
            let fact = Fact::new(declared.datatype()?, is_ranked.then_some(shape));
            let value = b.placeholder(fact);
            b.inputs.push(port(name, value, declared));
            storage::hold(b, value)
        });
        inputs.push(input.map_or(Item::Blocked, Item::Tensor));
    }

    let mut session = Session::new(&model, lists);
    let wanted: Vec<_> = outputs.iter().map(|&(_, tensor)| tensor).collect();
    let items = session.run(b, graph, inputs, &wanted);
    if session.has_refused {
        refuse_unreached(b, &model, number);
    }
    for ((name, tensor), item) in outputs.into_iter().zip(items?) {
        let declared = &graph.tensors[tensor];
        file.spend(name.len())?;
        let value = b.attempt("an output", name, |b| storage::release(b, item.value()?, declared))?;
        b.outputs.push(port(name, value, declared));
    }
    Ok(())
}

fn port(name: &str, value: Value, declared: &Declared) -> Port {
    let quantization = storage::scales(declared).and_then(|scales| scales.only());
    Port { name: name.to_owned(), value, quantization }
}

pub fn signature_names(bytes: &[u8]) -> Lowered<Vec<String>> {
    Ok(Model::read(&File::new(bytes))?.signatures.iter().map(|signature| signature.name.clone()).collect())
}

fn choose_signature<'a>(model: &'a Model, wanted: Option<&str>) -> Lowered<Option<&'a Signature>> {
    let name = wanted.unwrap_or(DEFAULT_SIGNATURE);
    let found = model.signatures.iter().find(|signature| signature.name == name);
    let names = listed(model.signatures.iter().map(|signature| signature.name.as_str()));
    Err(selection(match &model.signatures[..] {
        _ if found.is_some() => return Ok(found),
        [] | [_] if name == DEFAULT_SIGNATURE => return Ok(model.signatures.first()),
        [] => format!("the model has no signatures; leave out the signature {name:?}"),
        _ => format!("the model has no signature {name:?}; choose one of {names}"),
    }))
}

/// The name and the tensor of each output.
fn choose_outputs<'a>(
    graph: &'a Subgraph,
    signature: Option<&'a Signature>,
    wanted: &[String],
) -> Lowered<Vec<(&'a str, usize)>> {
    let all: Vec<_> = match signature.filter(|signature| !signature.outputs.is_empty()) {
        Some(signature) => signature.outputs.iter().map(|(name, tensor)| (name.as_str(), *tensor)).collect(),
        None => graph.outputs.iter().map(|&tensor| (graph.tensors[tensor].name.as_str(), tensor)).collect(),
    };
    let find = |name: &String| {
        all.iter().copied().find(|(own, _)| own == name).ok_or_else(|| {
            let names = listed(all.iter().map(|&(name, _)| name));
            selection(format!("the model has no output {name:?}; choose among {names}"))
        })
    };
    if wanted.is_empty() { Ok(all) } else { wanted.iter().map(find).collect() }
}

fn selection(message: String) -> LowerError {
    ConvertError::Selection(message).into()
}

/// A refusal can keep a branch or a loop from being lowered, and its operators belong in the list too.
fn refuse_unreached(b: &mut Builder, model: &Model, chosen: usize) {
    for (number, graph) in model.subgraphs.iter().enumerate() {
        if number != chosen && model.signatures.iter().all(|signature| signature.subgraph != number) {
            for node in graph.nodes.iter().filter(|node| operators::find(&model.codes[node.code]).is_none()) {
                b.refuse(&model.codes[node.code].name, &label(graph, node));
            }
        }
    }
}
