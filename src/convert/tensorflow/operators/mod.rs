//! The table of TensorFlow's operators, with a module for each family.

mod arithmetic;
mod arrays;
mod bins;
mod boxes;
mod cells;
mod control;
mod crosses;
mod einsum;
mod examples;
mod images;
mod indexing;
mod lists;
mod matrices;
mod normalisation;
mod own;
mod patterns;
mod pictures;
mod quantization;
mod ragged;
mod reductions;
mod segments;
mod sparse;
mod spectra;
mod strings;
mod tables;
mod variables;
mod windows;

use std::collections::BTreeMap;
use std::sync::LazyLock;

pub use variables::{Resource, assigns};

use super::graph::Node;
use super::item::Item;
use super::op::Op;
use super::proto::Setting;
use super::session::Session;
use crate::convert::graph::{Builder, Lowered, Value};
use crate::convert::lower::elementwise;

#[derive(Clone, Copy)]
pub enum Lowering {
    Unary(elementwise::Unary),
    Binary(elementwise::Binary),
    /// Takes tensors and gives one.
    One(fn(&mut Builder, &Op) -> Lowered),
    Many(fn(&mut Builder, &Op) -> Lowered<Vec<Value>>),
    /// Takes or gives what is not a tensor, or calls functions.
    Items(fn(&mut Session, &mut Builder, &Op) -> Lowered<Vec<Item>>),
}

impl Lowering {
    pub fn apply(self, s: &mut Session, b: &mut Builder, mut op: Op) -> Lowered<Vec<Item>> {
        let outputs = match (self, op.items.first()) {
            (Self::Items(lower), _) => lower(s, b, &op)?,
            (_, Some(&Item::Complex(parts))) if spectra::PART_BY_PART.contains(&op.operator()) => {
                let [real, imaginary] = parts.map(|part| {
                    op.items[0] = Item::Tensor(part);
                    self.on_tensors(s, b, &mut op)
                });
                vec![Item::Complex([real?[0], imaginary?[0]])]
            }
            _ => self.on_tensors(s, b, &mut op)?.into_iter().map(Item::Tensor).collect(),
        };
        op.check_all_read().map(|()| outputs)
    }

    fn on_tensors(self, s: &mut Session, b: &mut Builder, op: &mut Op) -> Lowered<Vec<Value>> {
        for item in &mut op.items {
            *item = Item::Tensor(s.tensor(b, item)?);
        }
        Ok(match self {
            Self::Unary(function) => vec![elementwise::unary(b, function, op.input()?)?],
            Self::Binary(function) => {
                let [x, y] = op.inputs()?;
                vec![elementwise::binary(b, function, x, y)?]
            }
            Self::One(lower) => vec![lower(b, op)?],
            Self::Many(lower) => lower(b, op)?,
            Self::Items(_) => unreachable!("`apply` runs these itself"),
        })
    }
}

/// Each row names, with spaces between them, the operators that share a lowering.
type Table = &'static [(&'static str, Lowering)];

const FAMILIES: &[Table] = &[
    arithmetic::OPERATORS,
    arrays::OPERATORS,
    bins::OPERATORS,
    boxes::OPERATORS,
    cells::OPERATORS,
    control::OPERATORS,
    crosses::OPERATORS,
    examples::OPERATORS,
    images::OPERATORS,
    indexing::OPERATORS,
    lists::OPERATORS,
    matrices::OPERATORS,
    normalisation::OPERATORS,
    patterns::OPERATORS,
    pictures::OPERATORS,
    quantization::OPERATORS,
    ragged::OPERATORS,
    reductions::OPERATORS,
    segments::OPERATORS,
    sparse::OPERATORS,
    spectra::OPERATORS,
    strings::OPERATORS,
    tables::OPERATORS,
    variables::OPERATORS,
    windows::OPERATORS,
];

static LOWERINGS: LazyLock<BTreeMap<&str, Lowering>> = LazyLock::new(|| rows().collect());

fn rows() -> impl Iterator<Item = (&'static str, Lowering)> {
    let rows = FAMILIES.iter().copied().flatten();
    rows.flat_map(|&(names, lowering)| names.split_whitespace().map(move |name| (name, lowering)))
}

pub fn find(operator: &str) -> Option<Lowering> {
    LOWERINGS.get(operator).copied()
}

/// Every supported operator, in alphabetical order.
pub fn names() -> Vec<&'static str> {
    let mut names: Vec<_> = LOWERINGS.keys().chain(control::STRUCTURAL).copied().collect();
    names.sort_unstable();
    names
}

/// Where a named output begins among a node's outputs. Functions refer to them by name.
pub fn output_position(node: &Node, output: &str) -> Option<usize> {
    let names = output_names(&node.op);
    let earlier = if names.is_empty() { 0 } else { names.iter().position(|&name| name == output)? };
    let length = |attribute| match node.setting(attribute) {
        Some(Setting::List(list)) => Some(list.types.len()),
        Some(&Setting::Int(count)) => count.try_into().ok(),
        _ => Some(0),
    };
    // A few outputs are lists, of a length that an attribute gives.
    names[..earlier].iter().try_fold(0usize, |position, &name| {
        position.checked_add(match name {
            _ if node.op == "RaggedGather" => length("OUTPUT_RAGGED_RANK")?,
            _ if !node.op.starts_with("Parse") => 1,
            "dense_values" => length("Tdense")?,
            "ragged_values" => length("ragged_value_types")?,
            _ => length("sparse_types")?,
        })
    })
}

/// Each operator with several named outputs is listed here.
fn output_names(operator: &str) -> &'static [&'static str] {
    match operator {
        "CombinedNonMaxSuppression" => &["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"],
        "DenseCountSparseOutput" | "RaggedCountSparseOutput" | "SparseCountSparseOutput" => {
            &["output_indices", "output_values", "output_dense_shape"]
        }
        "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" => {
            &["y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"]
        }
        "GRUBlockCell" => &["r", "u", "c", "h"],
        "BlockLSTM" | "BlockLSTMV2" | "LSTMBlockCell" => &["i", "cs", "f", "o", "ci", "co", "h"],
        "ListDiff" => &["out", "idx"],
        "Merge" | "RefMerge" => &["output", "value_index"],
        "NonMaxSuppressionV4" => &["selected_indices", "valid_outputs"],
        "NonMaxSuppressionV5" => &["selected_indices", "selected_scores", "valid_outputs"],
        "ParseExample" | "ParseExampleV2" | "ParseSingleExample" => &[
            "sparse_indices",
            "sparse_values",
            "sparse_shapes",
            "dense_values",
            "ragged_values",
            "ragged_row_splits",
        ],
        "RaggedCross" => &["output_values", "output_row_splits"],
        "RaggedFillEmptyRows" => {
            &["output_value_rowids", "output_values", "empty_row_indicator", "reverse_index_map"]
        }
        "RaggedGather" => &["output_nested_splits", "output_dense_values"],
        "RaggedRange" => &["rt_nested_splits", "rt_dense_values"],
        "RaggedTensorToSparse" => &["sparse_indices", "sparse_values", "sparse_dense_shape"],
        "SparseConcat" | "SparseCross" | "SparseCrossV2" | "SparseReorder" | "SparseSlice" => {
            &["output_indices", "output_values", "output_shape"]
        }
        "SparseFillEmptyRows" => {
            &["output_indices", "output_values", "empty_row_indicator", "reverse_index_map"]
        }
        "SparseReshape" => &["output_indices", "output_shape"],
        "StringNGrams" => &["ngrams", "ngrams_splits"],
        "StringSplit" | "StringSplitV2" => &["indices", "values", "shape"],
        "Switch" | "RefSwitch" => &["output_false", "output_true"],
        "TensorArrayConcatV3" => &["value", "lengths"],
        "TensorArrayV3" => &["handle", "flow"],
        "TensorListConcatV2" => &["tensor", "lengths"],
        "TensorListPopBack" => &["output_handle", "tensor"],
        "TopKV2" => &["values", "indices"],
        "UnicodeDecode" | "UnicodeDecodeWithOffsets" => &["row_splits", "char_values", "char_to_byte_starts"],
        "Unique" | "UniqueWithCounts" => &["y", "idx", "count"],
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_operator_has_two_lowerings() {
        assert_eq!(rows().count(), LOWERINGS.len());
    }
}
