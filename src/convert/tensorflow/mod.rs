//! Reads SavedModels and frozen graphs.
//!
//! `model` decodes the files and chooses the inputs and outputs. A `Session` then does what
//! TensorFlow Serving does: it runs the nodes that restore the checkpoint and fill the tables, and
//! then those that the outputs need. Running a node means lowering it through `operators`.

mod checkpoint;
mod constant;
mod frames;
mod graph;
mod item;
mod model;
mod op;
mod operators;
mod proto;
mod scope;
mod session;
mod table;

use std::path::Path;

use super::graph::{Builder, Lowered, unsupported};
use super::{Format, Options};
use model::Model;
use session::{Findings, Session};

pub use model::signature_names;
pub use operators::names as operators;

const MAX_PASSES: usize = 32;

pub fn read(b: &mut Builder, path: &Path, format: Format, options: &Options) -> Lowered<()> {
    let (model, mut library) = match format {
        Format::SavedModel => Model::saved(path, options)?,
        _ => Model::frozen(path, options)?,
    };
    // If a pass finds something that an earlier node needed to know, its graph is discarded and the model is
    // lowered again.
    let mut findings = Findings::default();
    for _ in 0..MAX_PASSES {
        *b = Builder::default();
        let mut session = Session::new(&model, &mut library, &mut findings);
        let causes = session.serve(b)?;
        if session.must_repeat {
            continue;
        }
        if causes.is_empty() {
            return Ok(());
        }
        if session.findings.open_ranks || !model.inputs.iter().any(|input| input.maybe_open) {
            return Err(session.report(b, &causes));
        }
        findings.open_ranks = true;
    }
    unsupported!("more than {MAX_PASSES} tensor lists in a row whose elements have no declared shape")
}
