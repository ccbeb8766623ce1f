//! Holds a new model to what the callers of its predecessor rely on.

use super::journal::LastGood;
use crate::contract::{Baseline, Config, TensorSummary, Unlisted};
use crate::server::error::quote;
use crate::tensor::{Interface, TensorSpec};

/// What is known of the model that a name stood for until now.
pub struct Predecessor<'a> {
    baseline: Baseline,
    /// The interface that the baseline sums up, where the journal has it. It allows exact messages.
    interface: Option<&'a Interface>,
}

impl<'a> Predecessor<'a> {
    /// The config's baseline wins over the journal, which a new pod lacks and a returning node has out of date.
    pub fn find(config: &Config, last_good: Option<&'a LastGood>, name: &str) -> Option<Self> {
        let recorded = last_good.and_then(|last| last.model(name));
        let remembered = recorded.map(|recorded| {
            // A journal of contract version 0 has no baselines.
            recorded.report.baseline.clone().unwrap_or_else(|| Baseline::new(&recorded.interface, false))
        });
        let baseline = config.baselines.get(name).cloned().or(remembered)?;
        let interface = recorded
            .map(|recorded| &recorded.interface)
            .filter(|interface| Baseline::new(interface, baseline.answered_warm_up) == baseline);
        Some(Self { baseline, interface })
    }

    /// Every difference that would break a caller. A new output does not.
    pub fn breaking_changes(&self, new: &Interface) -> Vec<String> {
        let (old_inputs, old_outputs) = self.sides();
        let (mut changes, further_inputs) = old_inputs.compare(&new.inputs);
        let (output_changes, further_outputs) = old_outputs.compare(&new.outputs);
        changes.extend(output_changes);

        match old_inputs.unlisted {
            None => changes
                .extend(further_inputs.iter().map(|input| format!("input {} is new", quote(&input.name)))),
            Some(unlisted) => changes.extend(old_inputs.compare_unlisted(unlisted, &further_inputs)),
        }
        if let Some(unlisted) = old_outputs.unlisted {
            // A digest cannot say which outputs are new, so they must come after the old ones.
            let old_count = further_outputs.len().min(unlisted.count as usize);
            changes.extend(old_outputs.compare_unlisted(unlisted, &further_outputs[..old_count]));
        }
        changes
    }

    /// Whether it answered the warm-up that `new` gets. Made-up inputs depend only on types and shapes.
    pub fn answered_warm_up_of(&self, new: &Interface) -> bool {
        let (old, new) = (&self.baseline, Baseline::new(new, false));
        let is_alike = |old: &TensorSummary| {
            new.inputs
                .iter()
                .any(|new| (&new.name, &new.datatype, &new.shape) == (&old.name, &old.datatype, &old.shape))
        };
        old.answered_warm_up
            && old.inputs.len() == new.inputs.len()
            && old.inputs.iter().all(is_alike)
            && old.unlisted_inputs == new.unlisted_inputs
    }

    fn sides(&self) -> (Side<'_>, Side<'_>) {
        let Baseline { inputs, outputs, unlisted_inputs, unlisted_outputs, .. } = &self.baseline;
        match self.interface {
            Some(Interface { inputs, outputs }) => {
                (Side::whole("input", inputs), Side::whole("output", outputs))
            }
            None => (
                Side {
                    word: "input",
                    listed: inputs.clone(),
                    unlisted: unlisted_inputs.as_ref(),
                    specs: &[],
                },
                Side {
                    word: "output",
                    listed: outputs.clone(),
                    unlisted: unlisted_outputs.as_ref(),
                    specs: &[],
                },
            ),
        }
    }
}

/// The predecessor's inputs, or its outputs.
struct Side<'a> {
    word: &'static str,
    listed: Vec<TensorSummary>,
    unlisted: Option<&'a Unlisted>,
    /// The listed tensors in full, or empty where only their summaries are known.
    specs: &'a [TensorSpec],
}

impl<'a> Side<'a> {
    fn whole(word: &'static str, specs: &'a [TensorSpec]) -> Self {
        Self { word, listed: specs.iter().map(TensorSummary::from).collect(), unlisted: None, specs }
    }

    /// Returns what changed in the listed tensors, and those of `new` that are not among them.
    fn compare(&self, new: &[TensorSpec]) -> (Vec<String>, Vec<TensorSummary>) {
        let mut unmatched: Vec<_> = new.iter().map(|spec| (TensorSummary::from(spec), spec)).collect();
        let mut changes = Vec::new();
        for (index, before) in self.listed.iter().enumerate() {
            let differences = match unmatched.iter().position(|(after, _)| after.name == before.name) {
                None => vec!["is gone".to_owned()],
                Some(found) => {
                    let (after, spec) = unmatched.remove(found);
                    let mut differences = differences(before, &after);
                    // Labels for columns that had none break no caller.
                    if before.labels.is_some() && before.labels != after.labels {
                        let column = self.specs.get(index).and_then(|old| first_changed_label(old, spec));
                        differences.push(column.unwrap_or_else(|| "changes its column labels".to_owned()));
                    }
                    differences
                }
            };
            let name = quote(&before.name);
            changes.extend(differences.iter().map(|difference| format!("{} {name} {difference}", self.word)));
        }
        (changes, unmatched.into_iter().map(|(summary, _)| summary).collect())
    }

    fn compare_unlisted(&self, unlisted: &Unlisted, new: &[TensorSummary]) -> Option<String> {
        (Unlisted::of(new).as_ref() != Some(unlisted))
            .then(|| format!("the {}s after the first {} change", self.word, self.listed.len()))
    }
}

fn differences(before: &TensorSummary, after: &TensorSummary) -> Vec<String> {
    let [old_quantization, new_quantization] =
        [before, after].map(|tensor| tensor.quantization.as_deref().unwrap_or("none"));
    let aspects = [
        ("type", before.datatype.as_str(), after.datatype.as_str()),
        ("shape", &before.shape, &after.shape),
        ("quantization", old_quantization, new_quantization),
    ];
    let changed = aspects.into_iter().filter(|(_, was, is)| was != is);
    changed.map(|(aspect, was, is)| format!("changes {aspect} from {was} to {is}")).collect()
}

fn first_changed_label(before: &TensorSpec, after: &TensorSpec) -> Option<String> {
    let columns = before.column_labels.len().max(after.column_labels.len());
    let column = (0..columns).find(|&at| before.column_labels.get(at) != after.column_labels.get(at))?;
    let [was, is] = [before, after]
        .map(|spec| spec.column_labels.get(column).map_or("none".to_owned(), |label| quote(label)));
    Some(format!("changes the label of column {column} from {was} to {is}"))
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
        let predecessor = Predecessor { baseline: Baseline::new(&old, true), interface: Some(&old) };
        predecessor.breaking_changes(&new).join("; ")
    }

    /// A model of 200 inputs and 200 outputs, of which only the baseline is known.
    fn after_large(edit: fn(&mut Interface)) -> String {
        let specs: Vec<_> = (0..200).map(|number| spec(&format!("t{number}"))).collect();
        let mut interface = Interface { inputs: specs.clone(), outputs: specs };
        let predecessor = Predecessor { baseline: Baseline::new(&interface, true), interface: None };
        edit(&mut interface);
        predecessor.breaking_changes(&interface).join("; ")
    }

    #[test]
    fn a_baseline_alone_guards_every_tensor_even_those_it_does_not_list() {
        assert_eq!(after_large(|new| new.inputs.reverse()), "");
        assert_eq!(after_large(|new| new.outputs.push(spec("extra"))), "");
        assert_eq!(
            after_large(|new| new.outputs[0].column_labels.reverse()),
            "output 't0' changes its column labels"
        );
        assert!(after_large(|new| new.inputs.push(spec("extra"))).starts_with("the inputs after the first"));
        assert!(after_large(|new| new.inputs[199].shape = None).starts_with("the inputs after the first"));
        assert!(after_large(|new| new.outputs.truncate(199)).starts_with("the outputs after the first"));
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
