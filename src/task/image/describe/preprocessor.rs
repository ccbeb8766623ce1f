//! preprocessor_config.json. What it leaves out, and what `size: 224` means, depend on the class that reads it.

use std::path::Path;

use serde::Deserialize;

use super::{Description, read_json};
use crate::contract::Interpolation::{self, PillowBicubic, PillowBilinear, PillowLanczos, PillowNearest};
use crate::contract::{Channels, ImageSettings, Resize};
use crate::picture::Order;
use crate::task::image::ImageError;

const FILE: &str = "preprocessor_config.json";
/// Newer releases of transformers save a processor's parts together in this file.
const JOINT_FILE: &str = "processor_config.json";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Preprocessor {
    image_processor_type: Option<String>,
    feature_extractor_type: Option<String>,
    do_resize: Option<bool>,
    size: Option<Size>,
    max_size: Option<u32>,
    resample: Option<u8>,
    do_center_crop: Option<bool>,
    crop_size: Option<Size>,
    crop_pct: Option<f64>,
    pad_size: Option<Size>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<Numbers>,
    image_std: Option<Numbers>,
    do_flip_channel_order: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged)]
enum Size {
    Number(u32),
    Exact { height: u32, width: u32 },
    Edges { shortest_edge: u32, longest_edge: Option<u32> },
    Other(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Numbers {
    One(f64),
    Several(Vec<f64>),
}

/// The mean and the standard deviation.
type Statistics = ([f64; 3], [f64; 3]);
const HALVES: Statistics = ([0.5; 3], [0.5; 3]);
const IMAGENET: Statistics = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
const CLIP: Statistics = ([0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]);

/// A class of image processor, and its defaults.
struct Class {
    /// Before `ImageProcessor` or `FeatureExtractor`.
    names: &'static str,
    /// The models that use it when the file names no class.
    model_types: &'static str,
    size: Size,
    /// `None` where it does not crop unless it is told to.
    crop: Option<u32>,
    interpolation: Interpolation,
    statistics: Statistics,
    normalizes: bool,
}

const fn square(side: u32) -> Size {
    Size::Exact { height: side, width: side }
}

const fn shortest(shortest_edge: u32) -> Size {
    Size::Edges { shortest_edge, longest_edge: None }
}

const VIT: Class = Class {
    names: "ViT",
    model_types: "vit vit_mae vit_msn swin swinv2 ijepa",
    size: square(224),
    crop: None,
    interpolation: PillowBilinear,
    statistics: HALVES,
    normalizes: true,
};
const BICUBIC: Class = Class { interpolation: PillowBicubic, ..VIT };
const DETR_SIZE: Size = Size::Edges { shortest_edge: 800, longest_edge: Some(1333) };

#[rustfmt::skip]
const CLASSES: &[Class] = &[
    VIT,
    Class { names: "DINOv3ViT", model_types: "dinov3_vit", statistics: IMAGENET, ..VIT },
    Class { names: "Segformer", model_types: "segformer upernet", size: square(512), statistics: IMAGENET, ..VIT },
    Class { names: "Beit Siglip", model_types: "beit data2vec-vision siglip", ..BICUBIC },
    Class { names: "DeiT", model_types: "deit", size: square(256), crop: Some(224), ..BICUBIC },
    Class { names: "Bit CLIP", model_types: "bit dinov2 clip", size: shortest(224), crop: Some(224), statistics: CLIP, ..BICUBIC },
    Class { names: "ConvNext", model_types: "convnext convnextv2 resnet regnet cvt", size: shortest(384), ..BICUBIC },
    Class { names: "MobileNetV1 MobileNetV2", model_types: "mobilenet_v1 mobilenet_v2", size: shortest(256), crop: Some(224), ..VIT },
    Class { names: "MobileViT", model_types: "mobilevit mobilevitv2", size: shortest(224), crop: Some(256), normalizes: false, ..BICUBIC },
    Class { names: "Detr ConditionalDetr DeformableDetr", model_types: "detr table-transformer conditional_detr deformable_detr", size: DETR_SIZE, statistics: IMAGENET, ..VIT },
    Class { names: "RTDetr", model_types: "rt_detr rt_detr_v2 d_fine", size: square(640), statistics: IMAGENET, normalizes: false, ..VIT },
];

pub(super) fn read(
    folder: &Path,
    model_type: Option<&str>,
    into: &mut Description,
) -> Result<(), ImageError> {
    #[derive(Deserialize)]
    struct Joint {
        image_processor: Option<Preprocessor>,
    }

    let (origin, file) = match read_json::<Joint>(folder, JOINT_FILE)?.and_then(|joint| joint.image_processor)
    {
        Some(file) => (JOINT_FILE, Some(file)),
        None => (FILE, read_json::<Preprocessor>(folder, FILE)?),
    };
    let Some(file) = file else { return Ok(()) };
    let name = file.image_processor_type.as_deref().or(file.feature_extractor_type.as_deref());
    let has = |words: &str, word: &str| words.split(' ').any(|own| own == word);
    let class = CLASSES.iter().find(|class| match name {
        Some(name) => has(class.names, short_name(name)),
        None => has(class.model_types, model_type.unwrap_or_default()),
    });
    // Any other class may give the same keys another meaning.
    let Some(class) = class else {
        into.unsupported = Some(format!("the class {} that reads {origin}", name.unwrap_or("(unnamed)")));
        return Ok(());
    };
    let geometry = file.geometry(class);
    if geometry.is_none() {
        into.unsupported = Some(format!("the way of resizing in {origin}"));
    }
    into.order = Order::WidthFirst;
    let (mean, std) = file.statistics(class);
    let is_bgr = class.names == "MobileViT" && file.do_flip_channel_order != Some(false);
    let channels = Some(if is_bgr { Channels::Bgr } else { Channels::Rgb });
    into.add(origin, ImageSettings { mean, std, channels, ..geometry.unwrap_or_default() });
    Ok(())
}

fn short_name(class: &str) -> &str {
    ["ImageProcessor", "FeatureExtractor"]
        .iter()
        .find_map(|end| class.split_once(end))
        .map_or(class, |(name, _)| name)
}

impl Preprocessor {
    /// `None` where the spec's fields cannot say the same.
    fn geometry(&self, class: &Class) -> Option<ImageSettings> {
        if self.do_resize == Some(false) || self.pad_size.is_some() {
            return None;
        }
        let interpolation = match self.resample {
            None => class.interpolation,
            Some(number) => {
                *[PillowNearest, PillowLanczos, PillowBilinear, PillowBicubic].get(usize::from(number))?
            }
        };
        let size = match (self.size.unwrap_or(class.size), class.size) {
            (Size::Number(shortest_edge), Size::Edges { longest_edge, .. }) => {
                Size::Edges { shortest_edge, longest_edge: longest_edge.and(self.max_size.or(longest_edge)) }
            }
            (Size::Number(side), _) => square(side),
            (size, _) => size,
        };
        let crop = match self.crop_size {
            _ if !self.do_center_crop.unwrap_or(class.crop.is_some()) => None,
            Some(Size::Number(side)) => Some((side, side)),
            Some(Size::Exact { height, width }) => Some((width, height)),
            None => Some(class.crop.map(|side| (side, side))?),
            Some(_) => return None,
        };
        let (resize, (width, height), crop_fraction) = match (size, crop) {
            (Size::Edges { shortest_edge: side, longest_edge: None }, None) if class.names == "ConvNext" => {
                let crop_fraction = self.crop_pct.unwrap_or(224.0 / 256.0);
                let (resize, fraction) =
                    if side < 384 { (Resize::Crop, crop_fraction) } else { (Resize::Stretch, 1.0) };
                (resize, (side, side), fraction)
            }
            _ if class.names == "ConvNext" => return None,
            (Size::Exact { height, width }, None) => (Resize::Stretch, (width, height), 1.0),
            (Size::Exact { height, width }, Some(crop)) => {
                (Resize::Stretch, crop, fraction(crop, (width, height))?)
            }
            (Size::Edges { shortest_edge: side, longest_edge: None }, Some(crop)) => {
                (Resize::Crop, crop, fraction(crop, (side, side))?)
            }
            (Size::Edges { shortest_edge, longest_edge: Some(longest) }, None) => {
                (Resize::Fit, (longest, shortest_edge.min(longest)), 1.0)
            }
            _ => return None,
        };
        Some(ImageSettings {
            width: Some(width),
            height: Some(height),
            resize: Some(resize),
            crop_fraction: Some(crop_fraction),
            interpolation: Some(interpolation),
            ..Default::default()
        })
    }

    /// On a scale from 0 to 1, whatever the file rescales by.
    fn statistics(&self, class: &Class) -> (Vec<f64>, Vec<f64>) {
        let factor = self.rescale_factor.unwrap_or(1.0 / 255.0);
        let white = if self.do_rescale == Some(false) { 255.0 } else { 255.0 * factor };
        let normalizes = self.do_normalize.unwrap_or(class.normalizes);
        let scaled = |stated: &Option<Numbers>, default: &[f64], neutral: f64| -> Vec<f64> {
            let numbers = match stated {
                _ if !normalizes => &[neutral][..],
                Some(Numbers::One(number)) => std::slice::from_ref(number),
                Some(Numbers::Several(numbers)) => numbers,
                None => default,
            };
            numbers.iter().map(|number| number / white).collect()
        };
        (
            scaled(&self.image_mean, &class.statistics.0, 0.0),
            scaled(&self.image_std, &class.statistics.1, 1.0),
        )
    }
}

/// The fraction by which `kept`, divided and rounded down, gives `whole` on both axes.
fn fraction(kept: (u32, u32), whole: (u32, u32)) -> Option<f64> {
    let exact = f64::from(kept.0) / f64::from(whole.0);
    let gives_whole = |fraction: &f64| {
        [kept.0, kept.1].map(|side| (f64::from(side) / fraction) as u32) == [whole.0, whole.1]
    };
    [exact, exact.next_down()].into_iter().find(gives_whole).filter(|&fraction| fraction <= 1.0)
}
