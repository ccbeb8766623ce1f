//! From the vectors of a text's tokens to one vector, as sentence-transformers' modules make it.

use serde::Deserialize;

use super::TextError;
use super::files::Document;
use super::graph::{Output, TEXT_VECTOR, TOKEN_VECTORS, Trial};
use super::layers::Layer;
use super::layout::{Layout, MODULES, Module, ModuleKind};
use crate::contract::{Pooling, TextSettings};
use crate::model::{RunError, TaskOptions};
use crate::task::scores::normalize;
use crate::task::settings::{Settings, Stated};

/// The flags by which older releases chose the modes, in the order in which their vectors are joined.
const POOLING_FLAGS: [(&str, Pooling); 6] = [
    ("pooling_mode_cls_token", Pooling::Cls),
    ("pooling_mode_max_tokens", Pooling::Max),
    ("pooling_mode_mean_tokens", Pooling::Mean),
    ("pooling_mode_mean_sqrt_len_tokens", Pooling::MeanSqrtLenTokens),
    ("pooling_mode_weightedmean_tokens", Pooling::Weightedmean),
    ("pooling_mode_lasttoken", Pooling::Lasttoken),
];

/// Pooling, and the layers after it.
pub(super) struct Pooler {
    pub output: Output,
    /// Empty where the graph does the pooling itself.
    modes: Vec<Pooling>,
    pub includes_prompt: bool,
    layers: Vec<Layer>,
    /// The length of the vectors that it makes.
    pub width: usize,
}

impl Pooler {
    /// `modules` are those of the layout that the pooler is to apply.
    pub fn read(
        modules: &[Module],
        in_spec: Option<Pooling>,
        trial: &Trial<'_>,
        settings: &mut Settings,
    ) -> Result<Option<Self>, TextError> {
        let (config, rest) = match modules {
            [first, rest @ ..] if first.kind == ModuleKind::Pooling => {
                (Some(first.folder.document("config.json")?), rest)
            }
            _ => (None, modules),
        };
        let includes_prompt =
            config.as_ref().map(|config| config.get::<bool>("include_prompt")).transpose()?.flatten();
        let excludes_prompt = includes_prompt.filter(|stated| !stated.value);
        // An export of the whole model holds its pooling and layers, but cannot tell where a prompt ends.
        if let (Some(output), None, None) = (trial.named(&TEXT_VECTOR), in_spec, &excludes_prompt) {
            settings.note("text.pooling", format!("the output {}", trial.name(output)), "the graph");
            let (modes, layers) = (Vec::new(), Vec::new());
            return Ok(Some(Self { output, modes, includes_prompt: true, layers, width: output.width }));
        }
        let output = trial.find(&TOKEN_VECTORS)?;
        let modes = match (Stated::in_spec(in_spec), config.filter(Document::exists)) {
            (Some(spec), _) => spec.map(|mode| vec![mode]),
            (None, Some(config)) => read_modes(&config)?,
            (None, None) => return Ok(None),
        };
        let modes = match modes.value[..] {
            [only] => vec![settings.take("text.pooling", modes.map(|_| only))],
            _ => settings.take("text.pooling", modes),
        };
        let includes_prompt =
            excludes_prompt.is_none_or(|stated| settings.take("pooling includes the prompt", stated));

        let (mut layers, mut width) = (Vec::new(), output.width * modes.len());
        for module in rest.iter().filter(|module| module.kind != ModuleKind::Dropout) {
            let config = module.folder.document("config.json")?;
            let layer = read_layer(module, &config, width)?;
            settings.note("layer", layer.describe(), if config.exists() { &config.name } else { MODULES });
            width = layer.output_width(width);
            layers.push(layer);
        }
        Ok(Some(Self { output, modes, includes_prompt, layers, width }))
    }

    /// `values` are the graph's output for one text. Its first `skipped` tokens are not pooled.
    pub fn apply(&self, values: &[f32], skipped: usize) -> Vec<f32> {
        if self.modes.is_empty() {
            return values.to_vec();
        }
        let pooled = self.modes.iter().flat_map(|&mode| pool(mode, values, self.output.width, skipped));
        self.layers.iter().fold(pooled.collect(), |vector, layer| layer.apply(vector))
    }
}

fn read_modes(config: &Document) -> Result<Stated<Vec<Pooling>>, TextError> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Modes {
        One(Pooling),
        Several(Vec<Pooling>),
    }

    let unknown =
        |_| TextError::unsupported(&config.name, format!("the pooling {}", config.json["pooling_mode"]));
    let mut modes = match config.value("pooling_mode").map_err(unknown)? {
        Some(Modes::One(mode)) => vec![mode],
        Some(Modes::Several(modes)) => modes,
        None => Vec::new(),
    };
    if modes.is_empty() {
        for (flag, mode) in POOLING_FLAGS {
            modes.extend(config.value::<bool>(flag)?.unwrap_or(false).then_some(mode));
        }
    }
    Ok(Stated::new(if modes.is_empty() { vec![Pooling::Mean] } else { modes }, &config.name))
}

fn read_layer(module: &Module, config: &Document, width: usize) -> Result<Layer, TextError> {
    // A ranker's last layer writes `scores`.
    let known = [
        ("module_input_name", &["sentence_embedding"][..]),
        ("module_output_name", &["sentence_embedding", "scores"]),
    ];
    for (key, names) in known {
        if let Some(name) = config.value::<String>(key)?.filter(|name| !names.contains(&name.as_str())) {
            return Err(TextError::unsupported(&config.name, format!("the {key} {name}")));
        }
    }
    match module.kind {
        ModuleKind::Dense => Layer::dense(&module.folder, config, width),
        ModuleKind::LayerNorm => Layer::layer_norm(&module.folder, width),
        ModuleKind::Normalize => Ok(Layer::Normalize),
        kind => Err(TextError::unsupported(MODULES, format!("a {kind:?} module in this place"))),
    }
}

fn pool(mode: Pooling, values: &[f32], width: usize, skipped: usize) -> Vec<f32> {
    let tokens = || values.chunks_exact(width).enumerate().skip(skipped);
    let weighted_sum = |weight: fn(usize) -> f32, divisor: fn(f32) -> f32| {
        let (mut sums, mut total) = (vec![0.0; width], 0.0);
        for (position, token) in tokens() {
            let weight = weight(position);
            sums.iter_mut().zip(token).for_each(|(sum, value)| *sum += weight * value);
            total += weight;
        }
        sums.into_iter().map(|sum: f32| sum / divisor(f32::max(total, 1e-9))).collect()
    };
    let only =
        |token: Option<(usize, &[f32])>| token.map_or_else(|| vec![0.0; width], |(_, token)| token.to_vec());
    match mode {
        Pooling::Cls => only(tokens().next().or(values.get(..width).map(|first| (0, first)))),
        Pooling::Lasttoken => only(tokens().next_back()),
        Pooling::Max => tokens().fold(only(tokens().next()), |mut largest, (_, token)| {
            largest.iter_mut().zip(token).for_each(|(largest, &value)| *largest = largest.max(value));
            largest
        }),
        Pooling::Mean => weighted_sum(|_| 1.0, |total| total),
        Pooling::MeanSqrtLenTokens => weighted_sum(|_| 1.0, f32::sqrt),
        Pooling::Weightedmean => weighted_sum(|position| position as f32 + 1.0, |total| total),
    }
}

/// The text-embedding task's part after the graph.
pub(super) struct Embedder {
    pub pooler: Pooler,
    /// Whether the model's last module normalises.
    has_normalize_module: bool,
    normalize_in_spec: Option<bool>,
    /// The length of an embedding, unless the request asks for less.
    pub dimensions: usize,
}

impl Embedder {
    pub fn read(
        layout: &Layout,
        spec: &TextSettings,
        trial: &Trial<'_>,
        settings: &mut Settings,
    ) -> Result<Self, TextError> {
        let (modules, has_normalize_module) = match layout.modules.as_deref().unwrap_or_default() {
            [rest @ .., last] if last.kind == ModuleKind::Normalize => (rest, true),
            all => (all, false),
        };
        let pooler = Pooler::read(modules, spec.pooling, trial, settings)?;
        let normalize = Stated::in_spec(spec.normalize).or_else(|| match (&layout.modules, &pooler) {
            (Some(_), _) => Some(Stated::new(has_normalize_module, MODULES)),
            (None, Some(pooler)) if pooler.modes.is_empty() => Some(Stated::new(false, "the graph")),
            (None, _) => None,
        });
        let (pooler, normalize) = match (pooler, normalize) {
            (Some(pooler), Some(normalize)) => (pooler, normalize),
            (pooler, normalize) => return Err(unstated(pooler.is_none(), normalize.is_none())),
        };
        settings.take("text.normalize", normalize);
        let cut = layout.sentence_model.get::<usize>("truncate_dim")?;
        let cut = cut.filter(|stated| (1..pooler.width).contains(&stated.value));
        let dimensions = cut.map_or(pooler.width, |stated| settings.take("dimensions", stated));
        Ok(Self { pooler, has_normalize_module, normalize_in_spec: spec.normalize, dimensions })
    }

    pub fn dimensions_for(&self, options: &TaskOptions) -> Result<usize, RunError> {
        match options.dimensions.unwrap_or(self.dimensions) {
            count if (1..=self.dimensions).contains(&count) => Ok(count),
            count => Err(RunError::Input(format!(
                "`dimensions` must be from 1 to {}, not {count}",
                self.dimensions
            ))),
        }
    }

    pub fn embed(&self, values: &[f32], skipped: usize, options: &TaskOptions) -> Vec<f32> {
        let mut vector = self.pooler.apply(values, skipped);
        let dimensions = options.dimensions.unwrap_or(self.dimensions);
        let asked = options.normalize.or(self.normalize_in_spec);
        if asked.unwrap_or(self.has_normalize_module) {
            // The library's module sees the whole vector, so its own `truncate_dim` leaves a shorter one.
            let is_only_the_module = asked.is_none() && options.dimensions.is_none();
            normalize(if is_only_the_module { &mut vector } else { &mut vector[..dimensions] });
        }
        vector.truncate(dimensions);
        vector
    }
}

fn unstated(lacks_pooling: bool, lacks_normalize: bool) -> TextError {
    let (what, fields) = match (lacks_pooling, lacks_normalize) {
        (true, true) => (
            "how to pool its tokens or whether to normalise",
            "`text.pooling` and `text.normalize`, and `text.maxTokens` if it was trained on shorter texts \
             than its tokenizer allows. Look in the model's card, or where it was exported from",
        ),
        (true, false) => ("how to pool its tokens", "`text.pooling`"),
        (false, _) => ("whether to normalise its embeddings", "`text.normalize`"),
    };
    TextError::Unstated { what, fields }
}
