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
use super::lower::list::MAX_PASSES;
use super::{Format, Options};
use crate::tensor::DataType;
use model::Model;
use session::{Findings, Session};

pub use model::signature_names;
pub use operators::names as operators;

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
        if session.findings.lists.end_pass() || session.must_repeat {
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

/// What a node on tensor lists says of itself. A TFLite file holds such nodes in TensorFlow's encoding.
pub struct ListSettings {
    pub datatype: Option<DataType>,
    /// Whether writing past the end lengthens the list.
    pub grows: bool,
}

impl ListSettings {
    pub fn decode(node: &[u8]) -> Lowered<Self> {
        let proto::Node { attributes, .. } = proto::decode(node.to_vec().into(), "a TensorFlow operator")?;
        let node = graph::Node { attributes, ..graph::Node::default() };
        let op = op::Op::new(&node, Vec::new());
        let datatype =
            node.setting("element_dtype").map(|_| op.datatype("element_dtype", None)).transpose()?;
        let grows = op.flag("resize_if_index_out_of_bounds", false)?;
        op.ignore(&["num_elements", "shape_type"]);
        op.check_all_read().map(|()| Self { datatype, grows })
    }
}
