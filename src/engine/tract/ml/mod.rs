//! scikit-learn's operators for tract. Its own are missing, slow, or answer differently from ONNX
//! Runtime, which is what the exporters are tested against.

mod extract;
mod forest;
mod linear;
mod op;
mod transform;
mod trees;

use tract_onnx::model::OnnxOpRegister;
use tract_onnx::tract_hir::internal::*;

use crate::onnx::{attribute, pb::NodeProto};
use op::RowOp;

pub(super) fn register(operators: &mut OnnxOpRegister) {
    operators.insert("TreeEnsembleClassifier", |_, node| trees::classifier(node).map(RowOp::built));
    operators.insert("TreeEnsembleRegressor", |_, node| trees::regressor(node).map(RowOp::built));
    operators.insert("LinearClassifier", |_, node| linear::classifier(node).map(RowOp::built));
    operators.insert("LinearRegressor", |_, node| linear::regressor(node).map(RowOp::built));
    operators.insert("ArrayFeatureExtractor", |_, _| Ok((expand(extract::ExtractFeatures), Vec::new())));
    operators.insert("Normalizer", |_, node| linear::normalizer(node).map(RowOp::built));
    operators.insert("Scaler", |_, node| linear::scaler(node).map(RowOp::built));
}

fn ints<'a>(node: &'a NodeProto, name: &str) -> &'a [i64] {
    attribute(node, name).map_or(&[], |found| &found.ints)
}

fn floats<'a>(node: &'a NodeProto, name: &str) -> &'a [f32] {
    attribute(node, name).map_or(&[], |found| &found.floats)
}

fn strings<'a>(node: &'a NodeProto, name: &str) -> &'a [Vec<u8>] {
    attribute(node, name).map_or(&[], |found| &found.strings)
}

fn text<'a>(node: &'a NodeProto, name: &str, default: &'a str) -> TractResult<&'a str> {
    Ok(attribute(node, name).map_or(Ok(default), |found| str::from_utf8(&found.s))?)
}

/// A classifier's labels, which are strings or are listed under `ints_name`.
fn labels(node: &NodeProto, ints_name: &str) -> TractResult<Tensor> {
    let texts = strings(node, "classlabels_strings").iter().cloned().map(String::from_utf8);
    let texts = texts.collect::<Result<Vec<_>, _>>()?;
    let labels = if texts.is_empty() { tensor1(ints(node, ints_name)) } else { tensor1(&texts) };
    ensure!(labels.len() >= 2, "it has fewer than two classes");
    Ok(labels)
}

/// The position of the first of the highest scores.
fn highest(scores: impl Iterator<Item = (usize, f32)>) -> Option<usize> {
    scores.reduce(|best, next| if next.1 > best.1 { next } else { best }).map(|(position, _)| position)
}
