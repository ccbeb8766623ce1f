//! config.json, as transformers and timm write it.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::Description;
use crate::contract::{Activation, Channels, Detector, ImagePooling, ImageSettings, Interpolation, Resize};
use crate::task::image::ImageError;
use crate::task::labels::Labels;
use crate::task::settings::Stated;
use crate::tensor::TensorSpec;

pub const FILE: &str = "config.json";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub model_type: Option<String>,
    architectures: Option<Vec<String>>,
    problem_type: Option<String>,
    id2label: Option<BTreeMap<usize, String>>,
    use_focal_loss: Option<bool>,
    pretrained_cfg: Option<Timm>,
    /// A list, or an object by index.
    label_names: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Timm {
    /// Channels, height and width.
    input_size: Option<[u32; 3]>,
    test_input_size: Option<[u32; 3]>,
    interpolation: Option<String>,
    crop_pct: Option<f64>,
    test_crop_pct: Option<f64>,
    crop_mode: Option<String>,
    mean: Vec<f64>,
    std: Vec<f64>,
    label_names: Option<Value>,
}

pub(super) fn read(config: Config, inputs: &[TensorSpec], into: &mut Description) -> Result<(), ImageError> {
    let names = config.label_names.as_ref();
    let names = names.or(config.pretrained_cfg.as_ref().and_then(|timm| timm.label_names.as_ref()));
    if into.labels.is_none() {
        let listed = names.map(|names| Labels::from_json(names, FILE)).transpose()?;
        let labels = listed.or(config.id2label.map(Labels::Numbered));
        into.labels = labels.map(|labels| Stated::new(labels, FILE));
    }

    let architectures = config.architectures.unwrap_or_default();
    let classifies = architectures.iter().any(|name| name.contains("ForImageClassification"));
    let activation = match config.problem_type.as_deref() {
        _ if !classifies && config.pretrained_cfg.is_none() => None,
        Some("regression") => Some(Activation::None),
        Some("multi_label_classification") => Some(Activation::Sigmoid),
        _ => Some(Activation::Softmax),
    };
    let model_type = config.model_type.as_deref().unwrap_or_default();
    let detector = match model_type {
        "detr" | "table-transformer" | "yolos" => Some(Detector::Detr),
        _ if config.use_focal_loss == Some(false) => None,
        "conditional_detr" | "deformable_detr" | "rt_detr" | "rt_detr_v2" | "d_fine" => {
            Some(Detector::RtDetr)
        }
        _ => None,
    };
    // These have no pooling layer: their `pooler_output` is their first token.
    let pooling = matches!(model_type, "dinov2" | "dinov2_with_registers" | "dinov3_vit");
    let pooling = pooling.then_some(ImagePooling::Cls);
    into.add(FILE, ImageSettings { activation, detector, pooling, ..Default::default() });
    if let Some(timm) = config.pretrained_cfg {
        read_timm(timm, inputs, into);
    }
    Ok(())
}

fn read_timm(timm: Timm, inputs: &[TensorSpec], into: &mut Description) {
    const DEFAULT_CROP: f64 = 0.875;
    let graph_has = |size: &[u32; 3]| {
        let extents = size.map(|extent| Some(extent as usize));
        inputs.iter().any(|input| input.shape.as_ref().is_some_and(|shape| shape.ends_with(&extents)))
    };
    let is_test_size =
        timm.test_input_size.is_some_and(|size| graph_has(&size) && Some(size) != timm.input_size);
    let crop_fraction = timm.test_crop_pct.filter(|_| is_test_size).or(timm.crop_pct);
    let interpolation = match timm.interpolation.as_deref().unwrap_or("bicubic") {
        "nearest" => Some(Interpolation::PillowNearest),
        "bilinear" => Some(Interpolation::PillowBilinear),
        "bicubic" => Some(Interpolation::PillowBicubic),
        "lanczos" => Some(Interpolation::PillowLanczos),
        _ => None,
    };
    let resize = match timm.crop_mode.as_deref().unwrap_or("center") {
        "center" => Some(Resize::Crop),
        "squash" => Some(Resize::Stretch),
        _ => None,
    };
    let resize = resize.filter(|_| interpolation.is_some());
    if resize.is_none() {
        into.unsupported = Some(format!("the crop_mode or the interpolation in {FILE}"));
    }
    into.rounds_crop_to_even = true;
    let settings = ImageSettings {
        width: timm.input_size.map(|[_, _, width]| width),
        height: timm.input_size.map(|[_, height, _]| height),
        resize,
        crop_fraction: crop_fraction.or(Some(DEFAULT_CROP)),
        interpolation,
        channels: Some(Channels::Rgb),
        mean: timm.mean,
        std: timm.std,
        ..Default::default()
    };
    into.add(&format!("pretrained_cfg in {FILE}"), settings);
}
