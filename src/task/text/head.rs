//! What each text task makes of the graph's output.

use super::TextError;
use super::embedding::{Embedder, Pooler};
use super::entities::Tagger;
use super::graph::{Output, TEXT_LOGITS, TOKEN_LOGITS, Trial};
use super::layout::Layout;
use super::scores;
use crate::contract::{Activation, TaskName};
use crate::task::settings::{Settings, Stated};
use crate::task::{Wanted, names};
use crate::tensor::{DataType, Interface, TensorSpec};

pub(super) enum Head {
    Embedding(Embedder),
    Ranking {
        /// Some rankers end in sentence-transformers' modules, and their graph gives no logits.
        pooler: Option<Pooler>,
        activation: Activation,
    },
    Classification {
        labels: Vec<String>,
        activation: Activation,
    },
    Entities(Tagger),
}

impl Head {
    /// Whether the task reads the vectors of the tokens, and not logits.
    pub fn pools(task: TaskName, layout: &Layout) -> bool {
        task == TaskName::TextEmbedding
            || (task == TaskName::TextRanking && layout.is_cross_encoder() && layout.has_pooling())
    }

    /// The head, and the graph's output that it reads.
    pub fn read(
        wanted: Wanted<'_>,
        layout: &Layout,
        trial: &Trial<'_>,
        unknown_id: Option<u32>,
        settings: &mut Settings,
    ) -> Result<(Self, Output), TextError> {
        let activation_in_spec = Stated::in_spec(wanted.text.activation);
        Ok(match wanted.name {
            TaskName::TextEmbedding => {
                let embedder = Embedder::read(layout, wanted.text, trial, settings)?;
                let output = embedder.pooler.output;
                (Self::Embedding(embedder), output)
            }
            TaskName::TextRanking => {
                let modules = layout.modules.as_deref().filter(|_| Self::pools(wanted.name, layout));
                let pooler =
                    modules.map(|all| Pooler::read(all, None, trial, settings)).transpose()?.flatten();
                let (output, width) = match &pooler {
                    Some(pooler) => (pooler.output, pooler.width),
                    None => trial.find(&TEXT_LOGITS).map(|output| (output, output.width))?,
                };
                if width != 1 {
                    let why = format!("it gives {width} scores for each text, and a ranker gives one");
                    return Err(TextError::Unsuitable(why));
                }
                let activation = activation_in_spec.map_or_else(|| scores::ranker_activation(layout), Ok)?;
                (Self::Ranking { pooler, activation: settings.take("text.activation", activation) }, output)
            }
            TaskName::TextClassification => {
                let output = trial.find(&TEXT_LOGITS)?;
                let labels = scores::labels(wanted.labels, layout, output.width, settings)?;
                let activation = activation_in_spec
                    .map_or_else(|| scores::classifier_activation(layout, output.width), Ok)?;
                (
                    Self::Classification { labels, activation: settings.take("text.activation", activation) },
                    output,
                )
            }
            _ => {
                let output = trial.find(&TOKEN_LOGITS)?;
                let labels = scores::labels(wanted.labels, layout, output.width, settings)?;
                (Self::Entities(Tagger { labels, unknown_id }), output)
            }
        })
    }

    pub fn pooler(&self) -> Option<&Pooler> {
        match self {
            Self::Embedding(embedder) => Some(&embedder.pooler),
            Self::Ranking { pooler, .. } => pooler.as_ref(),
            Self::Classification { .. } | Self::Entities(_) => None,
        }
    }

    pub fn interface(&self) -> Interface {
        let column = |name: &str, datatype| TensorSpec {
            name: name.to_owned(),
            datatype,
            shape: Some(vec![None]),
            quantization: None,
            column_labels: Vec::new(),
        };
        let matrix =
            |name, width| TensorSpec { shape: Some(vec![None, Some(width)]), ..column(name, DataType::F32) };
        let mut inputs = vec![column(names::TEXT, DataType::Bytes)];
        let mut outputs = match self {
            Self::Embedding(embedder) => vec![matrix(names::EMBEDDING, embedder.dimensions)],
            Self::Ranking { .. } => {
                inputs.insert(0, column(names::QUERY, DataType::Bytes));
                vec![column(names::SCORE, DataType::F32)]
            }
            Self::Classification { labels, .. } => vec![
                TensorSpec { column_labels: labels.clone(), ..matrix(names::SCORES, labels.len()) },
                column(names::LABEL, DataType::Bytes),
            ],
            Self::Entities(_) => vec![column(names::ENTITIES, DataType::Bytes)],
        };
        outputs.extend([column(names::TOKEN_COUNT, DataType::I32), column(names::TRUNCATED, DataType::Bool)]);
        Interface { inputs, outputs }
    }
}
