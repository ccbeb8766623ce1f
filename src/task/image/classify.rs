//! From a classifier's output to scores. A softmax that is missing or doubled keeps the best class, so nobody
//! would notice it: the graph's answers to made-up pictures are held against what its files say.

use super::ImageError;
use super::calibration::Calibration;
use super::describe::{CONFIG_FILE, Description};
use super::head::Trial;
use super::outputs::{self, Outputs};
use crate::contract::Activation;
use crate::model::{Network, RunError, TaskOptions};
use crate::task::scores::activate;
use crate::task::settings::{GRAPH, SPEC, Settings, Stated};
use crate::tensor::{DataType, TensorSpec};

const TRIALS: u32 = 3;

pub(super) struct Classifier {
    output: usize,
    activation: Activation,
    calibration: Option<Calibration>,
    pub labels: Vec<String>,
}

impl Classifier {
    pub fn settle(
        description: &Description,
        network: Network<'_>,
        trial: Trial<'_>,
        settings: &mut Settings,
    ) -> Result<Self, ImageError> {
        let specs = &network.interface().outputs;
        let in_spec = description.spec().output.as_deref();
        let output = outputs::choose(specs, in_spec, &["logits", "probabilities", "scores"])?;
        settings.note("image.output", &specs[output].name, if in_spec.is_some() { SPEC } else { GRAPH });
        let mut examples = Vec::new();
        for number in 0..TRIALS {
            let outputs = trial(number)?;
            let scores = outputs.floats(output).into_owned();
            if scores.is_empty() || outputs.shape(output).iter().filter(|&&extent| extent > 1).count() > 1 {
                let listed = outputs.listed(specs);
                return Err(ImageError::Unsuitable(format!(
                    "it gives {listed}, and not a score for each class"
                )));
            }
            examples.push(scores);
        }
        let count = examples[0].len();
        let has_sigmoid = network.operators().any(|name| name == "Sigmoid");
        let stated = description.first(|layer| layer.activation);
        let activation =
            settings.take("image.activation", activation(stated, &specs[output], &examples, has_sigmoid)?);
        let labels = description.labels_for(Some(count), settings)?;
        let labels = (0..count).map(|class| labels.of(class).into_owned()).collect();
        Ok(Self { output, activation, calibration: description.calibration(settings), labels })
    }

    pub fn scores(&self, outputs: &Outputs, options: &TaskOptions) -> Result<Vec<f32>, RunError> {
        let raw = outputs.floats(self.output);
        if raw.len() != self.labels.len() {
            let why = format!("the model gave {} scores for its {} classes", raw.len(), self.labels.len());
            return Err(RunError::Engine(why));
        }
        if let Some(asked) = options.raw_scores.then_some(Activation::None).or(options.activation) {
            return Ok(activate(asked, &raw));
        }
        let scores = activate(self.activation, &raw).into_iter().enumerate();
        let calibrated =
            |(class, score)| self.calibration.as_ref().map_or(score, |own| own.apply(class, score));
        Ok(scores.map(calibrated).collect())
    }
}

fn activation(
    stated: Option<Stated<Activation>>,
    output: &TensorSpec,
    examples: &[Vec<f32>],
    has_sigmoid: bool,
) -> Result<Stated<Activation>, ImageError> {
    let are_bounded = examples.iter().flatten().all(|score| (-0.001..=1.001).contains(score));
    let adds_up = |scores: &Vec<f32>| scores.len() > 1 && (scores.iter().sum::<f32>() - 1.0).abs() < 0.01;
    let are_probabilities = are_bounded && (examples.iter().all(adds_up) || holds_only_probabilities(output));
    let unstated = |what: &str| {
        let fields =
            "`image.activation`: softmax or sigmoid for logits, or none to return the output as it is";
        Err(ImageError::unstated(what, fields))
    };
    match stated {
        Some(stated) if stated.origin == SPEC => Ok(stated),
        _ if are_probabilities => Ok(Stated::new(Activation::None, GRAPH)),
        // Only config.json can mean a regression by this.
        Some(stated) if stated.value == Activation::None && !are_bounded && stated.origin != CONFIG_FILE => {
            unstated("how its output, which is not from 0 to 1, becomes scores")
        }
        Some(stated) if stated.value != Activation::None && are_bounded && has_sigmoid => {
            unstated("whether it was exported with a sigmoid at its end, as its output suggests")
        }
        // As transformers' pipeline does, since the softmax of one logit is always 1.
        Some(stated) if stated.value == Activation::Softmax && examples[0].len() == 1 => {
            Ok(stated.map(|_| Activation::Sigmoid))
        }
        Some(stated) => Ok(stated),
        None => unstated("how its output becomes scores"),
    }
}

/// TFLite gives a quantized softmax or sigmoid this range. Its rounded scores need not add up to 1.
fn holds_only_probabilities(output: &TensorSpec) -> bool {
    let lowest = if output.datatype == DataType::I8 { -128 } else { 0 };
    let steps = if output.datatype == DataType::I16 { 32768.0 } else { 256.0 };
    output.quantization.is_some_and(|own| own.zero_point == lowest && own.scale * steps == 1.0)
}
