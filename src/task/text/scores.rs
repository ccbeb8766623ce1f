//! From a classifier's or ranker's logits to scores, and the labels that they belong to.

use std::path::Path;

use serde_json::Value;

use super::TextError;
use super::files::class_name;
use super::layout::Layout;
use crate::contract::Activation;
use crate::task::labels::Labels;
use crate::task::settings::{SPEC, Settings, Stated};

/// As transformers' pipeline chooses it.
pub(super) fn classifier_activation(
    layout: &Layout,
    label_count: usize,
) -> Result<Stated<Activation>, TextError> {
    let config = &layout.config;
    if !config.exists() {
        return Err(TextError::Unstated {
            what: "how its logits become scores",
            fields: "`text.activation`",
        });
    }
    let activation = match config.value::<String>("problem_type")?.as_deref() {
        Some("regression") => Activation::None,
        Some("multi_label_classification") => Activation::Sigmoid,
        None | Some("single_label_classification") if label_count == 1 => Activation::Sigmoid,
        None | Some("single_label_classification") => Activation::Softmax,
        Some(other) => return Err(TextError::unsupported(&config.name, format!("the problem_type {other}"))),
    };
    Ok(Stated::new(activation, &config.name))
}

/// A ranker's scores are from 0 to 1, as its clients expect, even where its files ask for the logits.
pub(super) fn ranker_activation(layout: &Layout) -> Result<Stated<Activation>, TextError> {
    let keys = ["sentence_transformers/activation_fn", "sbert_ce_default_activation_function"];
    let stated = layout.sentence_model.get::<String>("activation_fn")?.or(layout.config.first_of(&keys)?);
    let origin = match stated.as_ref().map(|stated| (class_name(&stated.value), &stated.origin)) {
        Some(("Sigmoid", file)) => file.as_str(),
        Some(("Identity", _)) | None => "the task",
        Some((other, file)) => return Err(TextError::unsupported(file, format!("the activation {other}"))),
    };
    Ok(Stated::new(Activation::Sigmoid, origin))
}

/// `count` is how many scores the graph gives.
pub(super) fn labels(
    in_spec: Option<&Path>,
    layout: &Layout,
    count: usize,
    settings: &mut Settings,
) -> Result<Vec<String>, TextError> {
    let stated = match in_spec {
        Some(file) => Stated::new(Labels::read(file)?, SPEC),
        None => labels_in_config(layout, count)?,
    };
    let labels = stated.value.fitted(Some(count), &stated.origin)?;
    settings.note("labels", &labels, &stated.origin);
    Ok((0..count).map(|class| labels.of(class).into_owned()).collect())
}

fn labels_in_config(layout: &Layout, count: usize) -> Result<Stated<Labels>, TextError> {
    match layout.config.get::<Value>("id2label")? {
        Some(Stated { value, origin }) => Ok(Stated::new(Labels::from_json(&value, &origin)?, origin)),
        // transformers leaves `id2label` out of the file when the labels have its default names.
        None if layout.architecture().ends_with("Classification") => {
            let names = (0..count).map(|index| format!("LABEL_{index}"));
            Ok(Stated::new(Labels::Listed(names.collect()), &layout.config.name))
        }
        None => Err(TextError::Unstated {
            what: "what its labels are",
            fields: "`labels`, which names a file with one label on each line",
        }),
    }
}
