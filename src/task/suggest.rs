//! Which task a graph looks made for. It is only ever shown to a person, who then names the task.

use crate::contract::TaskName;
use crate::tensor::{Interface, TensorSpec};

const NAMES_OF_VECTORS: [&str; 4] = ["embed", "feature", "hidden", "pool"];
/// A head with more columns for each token predicts words, and not tags.
const MOST_TAGS: usize = 1000;

pub fn suggest(Interface { inputs, outputs }: &Interface) -> Option<TaskName> {
    let gives_vectors = outputs.iter().any(|spec| is_named_like(spec, &NAMES_OF_VECTORS));
    if inputs.iter().any(|spec| is_named_like(spec, &["input_ids"])) {
        let logits = outputs.iter().find(|spec| spec.name == "logits");
        return match logits.map(shape) {
            Some([_, Some(1)]) => Some(TaskName::TextRanking),
            Some([_, _]) => Some(TaskName::TextClassification),
            Some([_, _, Some(tags)]) if *tags <= MOST_TAGS => Some(TaskName::TokenClassification),
            _ => gives_vectors.then_some(TaskName::TextEmbedding),
        };
    }
    if !inputs.iter().any(is_picture) {
        return None;
    }
    let holds_boxes =
        |spec: &TensorSpec| is_named_like(spec, &["box"]) || matches!(shape(spec), [_, _, Some(4)]);
    Some(match &outputs[..] {
        [_, _, ..] if outputs.iter().any(holds_boxes) => TaskName::ObjectDetection,
        [only] if is_named_like(only, &["logit"]) && shape(only).len() == 2 => TaskName::ImageClassification,
        _ if gives_vectors => TaskName::ImageEmbedding,
        [only] => match shape(only) {
            [_, _] | [_, _, Some(1), Some(1)] | [_, Some(1), Some(1), _] => TaskName::ImageClassification,
            [_, _, _] => TaskName::ObjectDetection,
            _ => TaskName::Image,
        },
        _ => TaskName::Image,
    })
}

fn shape(spec: &TensorSpec) -> &[Option<usize>] {
    spec.shape.as_deref().unwrap_or_default()
}

fn is_named_like(spec: &TensorSpec, words: &[&str]) -> bool {
    let name = spec.name.to_lowercase();
    words.iter().any(|word| name.contains(word))
}

fn is_picture(spec: &TensorSpec) -> bool {
    spec.name == "pixel_values" || matches!(shape(spec), [_, Some(1 | 3), _, _] | [_, _, _, Some(1 | 3)])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DataType;

    /// Tensors are written as `name:1x3x?`.
    fn specs(text: &str) -> Vec<TensorSpec> {
        let spec = |(name, shape): (&str, &str)| TensorSpec {
            name: name.to_owned(),
            datatype: DataType::F32,
            shape: Some(shape.split('x').map(|extent| extent.parse().ok()).collect()),
            quantization: None,
            column_labels: Vec::new(),
        };
        text.split(' ').filter_map(|tensor| tensor.split_once(':')).map(spec).collect()
    }

    #[test]
    fn the_usual_exports_are_recognised() {
        use TaskName::*;
        for (inputs, outputs, task) in [
            ("input_ids:?x?", "last_hidden_state:?x?x384", Some(TextEmbedding)),
            ("input_ids:?x?", "logits:?x1", Some(TextRanking)),
            ("input_ids:?x?", "logits:?x2", Some(TextClassification)),
            ("input_ids:?x?", "logits:?x?x9", Some(TokenClassification)),
            ("input_ids:?x?", "logits:?x?x30522", None),
            ("input:1x224x224x3", "output:1x1001", Some(ImageClassification)),
            ("pixel_values:?x?x?x?", "last_hidden_state:?x257x384 pooler_output:?x384", Some(ImageEmbedding)),
            (
                "pixel_values:?x3x?x? pixel_mask:?x?x?",
                "logits:?x100x92 pred_boxes:?x100x4",
                Some(ObjectDetection),
            ),
            ("input:1x300x300x3", "a:1x10x4 b:1x10 c:1x10 d:1", Some(ObjectDetection)),
            ("images:1x3x640x640", "output0:1x84x8400", Some(ObjectDetection)),
            ("input:1x3x256x256", "mask:1x1x256x256", Some(Image)),
            ("input:?x32", "probabilities:?x4", None),
        ] {
            assert_eq!(
                suggest(&Interface { inputs: specs(inputs), outputs: specs(outputs) }),
                task,
                "{outputs}"
            );
        }
    }
}
