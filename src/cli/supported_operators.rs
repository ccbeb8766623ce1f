//! `modelet supported-operators`, which also writes docs/operators.md.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use super::Outcome;
use crate::convert::{tensorflow_operators, tflite_operators};
use crate::engine::tract_operators;

pub(super) fn run() -> Outcome {
    let (tflite, tensorflow) = (table(tflite_operators()), table(tensorflow_operators()));
    let tract = table(tract_operators());
    Ok(write!(
        std::io::stdout(),
        "# Supported operators\n\n\
         `modelet supported-operators` prints this page from modelet's own tables.\n\n\
         ## tract\n\n\
         ONNX Runtime runs every ONNX operator. tract, the [other engine](engines.md#tract), runs these.\n\n\
         {tract}\n\
         ## TFLite\n\n\
         modelet converts these to ONNX, [with some limits](converting.md#tflite) on their options.\n\n\
         {tflite}\n\
         ## TensorFlow\n\n\
         modelet converts these to ONNX, [with some limits](converting.md#tensorflow) on their options.\n\n\
         {tensorflow}"
    )?)
}

/// A table with one row for each first letter.
fn table(names: impl IntoIterator<Item = &'static str>) -> String {
    let mut rows = BTreeMap::<_, BTreeSet<_>>::new();
    for name in names {
        rows.entry(&name[..1]).or_default().insert(format!("`{name}`"));
    }
    let count: usize = rows.values().map(BTreeSet::len).sum();
    let row = |(initial, names): (&str, BTreeSet<_>)| {
        format!("| {initial} | {} |\n", Vec::from_iter(names).join(", "))
    };
    format!("| | {count} operators |\n|---|---|\n{}", rows.into_iter().map(row).collect::<String>())
}
