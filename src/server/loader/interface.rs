//! Whether a new model would break the callers of the one it replaces.

use crate::model::shape_text;
use crate::server::error::quote;
use crate::tensor::{Interface, TensorSpec};

/// Every difference that would. A new output does not.
pub fn breaking_changes(old: &Interface, new: &Interface) -> Vec<String> {
    let mut changes = Vec::new();
    for (side, old_specs, new_specs) in
        [("input", &old.inputs, &new.inputs), ("output", &old.outputs, &new.outputs)]
    {
        for before in old_specs {
            let differences = match named(new_specs, &before.name) {
                Some(after) => differences(before, after),
                None => vec!["is gone".to_owned()],
            };
            changes.extend(
                differences.iter().map(|difference| format!("{side} {} {difference}", quote(&before.name))),
            );
        }
    }
    let added = new.inputs.iter().filter(|input| named(&old.inputs, &input.name).is_none());
    changes.extend(added.map(|input| format!("input {} is new", quote(&input.name))));
    changes
}

fn named<'a>(specs: &'a [TensorSpec], name: &str) -> Option<&'a TensorSpec> {
    specs.iter().find(|spec| spec.name == name)
}

fn differences(before: &TensorSpec, after: &TensorSpec) -> Vec<String> {
    let quantization = |spec: &TensorSpec| match spec.quantization {
        Some(step) => format!("scale {} and zero point {}", step.scale, step.zero_point),
        None => "none".to_owned(),
    };
    let aspects = [
        ("type", before.datatype.to_string(), after.datatype.to_string()),
        ("shape", shape_text(before), shape_text(after)),
        ("quantization", quantization(before), quantization(after)),
    ];
    let changed = aspects.into_iter().filter(|(_, was, is)| was != is);
    let mut differences: Vec<_> =
        changed.map(|(aspect, was, is)| format!("changes {aspect} from {was} to {is}")).collect();

    let columns = before.column_labels.len().max(after.column_labels.len());
    if let Some(column) = (0..columns).find(|&at| before.column_labels.get(at) != after.column_labels.get(at))
    {
        let [was, is] = [before, after]
            .map(|spec| spec.column_labels.get(column).map_or("none".to_owned(), |label| quote(label)));
        differences.push(format!("changes the label of column {column} from {was} to {is}"));
    }
    differences
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::{DataType, Quantization};

    fn spec(name: &str) -> TensorSpec {
        TensorSpec {
            name: name.to_owned(),
            datatype: DataType::I8,
            shape: Some(vec![None, Some(2)]),
            quantization: Some(Quantization { scale: 0.5, zero_point: 3 }),
            column_labels: vec!["cat".to_owned(), "dog".to_owned()],
        }
    }

    fn after(edit: fn(&mut Interface)) -> String {
        let old = Interface { inputs: vec![spec("x"), spec("z")], outputs: vec![spec("y")] };
        let mut new = old.clone();
        edit(&mut new);
        breaking_changes(&old, &new).join("; ")
    }

    #[test]
    fn a_new_output_or_another_order_breaks_nobody() {
        assert_eq!(after(|new| new.outputs.push(spec("extra"))), "");
        assert_eq!(after(|new| new.inputs.reverse()), "");
    }

    #[test]
    fn each_breaking_change_is_named() {
        assert_eq!(after(|new| new.inputs[0].name = "w".to_owned()), "input 'x' is gone; input 'w' is new");
        assert_eq!(after(|new| new.outputs.clear()), "output 'y' is gone");
        assert_eq!(
            after(|new| new.inputs[0].datatype = DataType::U8),
            "input 'x' changes type from INT8 to UINT8"
        );
        assert_eq!(
            after(|new| new.inputs[0].shape = Some(vec![Some(1), Some(2)])),
            "input 'x' changes shape from [-1, 2] to [1, 2]"
        );
        assert_eq!(
            after(|new| new.outputs[0].quantization = None),
            "output 'y' changes quantization from scale 0.5 and zero point 3 to none"
        );
        assert_eq!(
            after(|new| new.outputs[0].column_labels.reverse()),
            "output 'y' changes the label of column 0 from 'cat' to 'dog'"
        );
    }
}
