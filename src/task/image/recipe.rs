//! Settles how a picture becomes the graph's input, from the graph itself and the model's description.

use super::ImageError;
use super::describe::Description;
use super::feed::{Mask, Port};
use super::placement::Geometry;
use crate::contract::{Channels, ImageSettings, Interpolation, Layout, MAX_INPUT_SIDE, Resize};
use crate::picture::Order;
use crate::task::settings::{DEFAULT, GRAPH, SPEC, Settings, Stated};
use crate::tensor::{DataType, TensorSpec, shape_text};

pub(super) struct Recipe {
    pub port: Port,
    pub mask: Option<Mask>,
    pub geometry: Geometry,
    pub interpolation: Interpolation,
    pub order: Order,
    pub channels: Channels,
    pub pad: u8,
    /// For each of the graph's channels, what a level from 0 to 255 is multiplied by, and what is then added.
    pub mapping: Vec<(f32, f32)>,
}

/// What is missing, and the fields that would state it.
type Missing = (&'static str, String);

impl Recipe {
    pub fn settle(
        description: &Description,
        inputs: &[TensorSpec],
        settings: &mut Settings,
    ) -> Result<Self, ImageError> {
        let (input, mask) = split_inputs(inputs)?;
        let port = port(input, description, settings)?;
        let (geometry, mapping) =
            (geometry(&port, description, settings)?, mapping(input, &port, description, settings)?);
        let (geometry, mapping, interpolation, pad) =
            match (geometry, mapping, interpolation(description), pad(description)) {
                (Ok(geometry), Ok(mapping), Ok(interpolation), Ok(pad)) => {
                    (geometry, mapping, interpolation, pad)
                }
                (geometry, mapping, interpolation, pad) => {
                    let others = [interpolation.err(), pad.err(), mapping.err()].into_iter().flatten();
                    let missing = geometry.err().into_iter().flatten().chain(others);
                    return Err(unstated(missing.collect(), description));
                }
            };
        let interpolation = settings.take("image.interpolation", interpolation);
        let pad = pad.map_or(0, |pad| settings.take("image.pad", pad));
        let channels = match (port.channels, description.spec().channels) {
            (1, Some(Channels::Rgb | Channels::Bgr)) => {
                return Err(ImageError::setting(
                    "image.channels",
                    "must be grey, since the graph takes one channel",
                ));
            }
            (1, _) => Stated::new(Channels::Grey, GRAPH),
            _ => description.first(|layer| layer.channels).unwrap_or(Stated::new(Channels::Rgb, DEFAULT)),
        };
        let channels = settings.take("image.channels", channels);
        Ok(Self { port, mask, geometry, interpolation, order: description.order, channels, pad, mapping })
    }
}

fn unstated(missing: Vec<Missing>, description: &Description) -> ImageError {
    let (what, fields): (Vec<_>, Vec<_>) = missing.into_iter().unzip();
    ImageError::unstated(what.join(", or ") + &description.unsupported_note(), fields.join("; and "))
}

/// A recipe in the spec means torchvision's filter unless it names another. A file that modelet cannot follow
/// may mean any.
fn interpolation(description: &Description) -> Result<Stated<Interpolation>, Missing> {
    let usual = (!description.has_unsupported()).then(|| Stated::new(Interpolation::PillowBilinear, DEFAULT));
    let stated = description.first(|layer| layer.interpolation).or(usual);
    stated.ok_or_else(|| ("which filter resizes it", "`image.interpolation`".into()))
}

/// Only a letterbox has one. Libraries use black, white and several greys.
fn pad(description: &Description) -> Result<Option<Stated<u8>>, Missing> {
    if description.first(|layer| layer.resize).is_none_or(|resize| resize.value != Resize::Letterbox) {
        return Ok(None);
    }
    let stated = description.first(|layer| layer.pad);
    stated.map(Some).ok_or_else(|| ("what fills a letterbox's border", "`image.pad` (0 to 255)".into()))
}

fn split_inputs(inputs: &[TensorSpec]) -> Result<(&TensorSpec, Option<Mask>), ImageError> {
    let mask = |spec: &TensorSpec, is_first| {
        let shape = spec.shape.as_deref().unwrap_or(&[None; 3]);
        let &[_, height, width] = shape else { return None };
        let is_mask = spec.name == "pixel_mask" && spec.datatype != DataType::Bytes;
        is_mask.then_some(Mask { is_first, datatype: spec.datatype, size: [width, height] })
    };
    let split = match inputs {
        [only] => Some((only, None)),
        [first, second] => {
            let (after, before) = (mask(second, false), mask(first, true));
            after.map(|mask| (first, Some(mask))).or(before.map(|mask| (second, Some(mask))))
        }
        _ => None,
    };
    split.ok_or_else(|| {
        let names: Vec<_> = inputs.iter().map(|spec| &spec.name).collect();
        ImageError::Unsuitable(format!(
            "it takes the inputs {names:?}, and a task has only a picture to give"
        ))
    })
}

fn port(input: &TensorSpec, description: &Description, settings: &mut Settings) -> Result<Port, ImageError> {
    let unsuitable = |why: &str| {
        let (name, datatype, shape) = (&input.name, input.datatype, shape_text(input));
        ImageError::Unsuitable(format!("its input {name:?} is {datatype} {shape}, {why}"))
    };
    match input.datatype {
        DataType::Bytes => return Err(unsuitable("so it decodes its own pictures; serve it without a task")),
        DataType::Bool => return Err(unsuitable("which holds no levels")),
        DataType::I8 if input.quantization.is_none() => return Err(unsuitable("with no stated scale")),
        _ => {}
    }
    let &[rows, a, b, c] = input.shape.as_deref().unwrap_or(&[None; 4]) else {
        return Err(unsuitable("and a picture needs four axes: the batch, the channels and two sides"));
    };
    let is_channels = |extent: Option<usize>| matches!(extent, Some(1 | 3));
    let layout = match (Stated::in_spec(description.spec().layout), is_channels(a), is_channels(c)) {
        (Some(layout), ..) => layout,
        (None, true, false) => Stated::new(Layout::Nchw, GRAPH),
        (None, false, true) => Stated::new(Layout::Nhwc, GRAPH),
        (None, false, false) if a.is_some() && c.is_some() => {
            return Err(unsuitable("and a picture has one channel or three"));
        }
        // This is transformers' name, and its exports leave every extent free.
        (None, ..) if input.name == "pixel_values" => Stated::new(Layout::Nchw, GRAPH),
        (None, ..) => return Err(ImageError::unstated("which axis has the channels", "`image.layout`")),
    };
    let layout = settings.take("image.layout", layout);
    let (channels, height, width) = if layout == Layout::Nchw { (a, b, c) } else { (c, a, b) };
    let stated_count = if description.spec().channels == Some(Channels::Grey) { 1 } else { 3 };
    let channels = channels.unwrap_or(stated_count);
    if !is_channels(Some(channels)) {
        return Err(ImageError::setting(
            "image.layout",
            format!("would give the picture {channels} channels"),
        ));
    }
    let rows = rows.unwrap_or(1);
    if !(1..=1024).contains(&rows) {
        return Err(unsuitable("whose batch cannot be filled; export it for one picture, or for any number"));
    }
    Ok(Port { datatype: input.datatype, layout, rows, channels, size: [width, height] })
}

fn geometry(
    port: &Port,
    description: &Description,
    settings: &mut Settings,
) -> Result<Result<Geometry, Vec<Missing>>, ImageError> {
    let side = |field, fixed: Option<usize>, read: fn(&ImageSettings) -> Option<u32>| {
        let stated = description.first(read).map(|stated| stated.map(|side| side as usize));
        let side = match (fixed, stated) {
            (Some(fixed), Some(stated)) if stated.origin == SPEC && stated.value != fixed => {
                return Err(ImageError::setting(
                    field,
                    format!("is {}, but the graph takes only {fixed}", stated.value),
                ));
            }
            (Some(fixed), _) => Some(Stated::new(fixed, GRAPH)),
            (None, stated) => stated,
        };
        match side {
            Some(side) if !(1..=MAX_INPUT_SIDE as usize).contains(&side.value) => Err(ImageError::setting(
                field,
                format!("must be from 1 to {MAX_INPUT_SIDE}, not {}", side.value),
            )),
            side => Ok(side),
        }
    };
    let width = side("image.width", port.size[0], |layer| layer.width)?;
    let height = side("image.height", port.size[1], |layer| layer.height)?;
    let (size, resize) = match (width.zip(height), description.first(|layer| layer.resize)) {
        (Some(size), Some(resize)) => (size, resize),
        (size, resize) => {
            let size =
                size.is_none().then(|| ("what size it takes", "`image.width` and `image.height`".into()));
            let fields = "`image.resize` (stretch, crop or letterbox)";
            let resize = resize.is_none().then(|| ("how a picture is resized", fields.into()));
            return Ok(Err(size.into_iter().chain(resize).collect()));
        }
    };
    let is_free = port.size == [None, None];
    if resize.value == Resize::Fit && !is_free {
        let why = format!(
            "is fit in {}, but the graph takes only one size; write stretch or letterbox",
            resize.origin
        );
        return Err(ImageError::setting("image.resize", why));
    }
    let size = [settings.take("image.width", size.0), settings.take("image.height", size.1)];
    let resize = settings.take("image.resize", resize);
    // A file's crop belongs to that file's way of resizing.
    let fraction = description
        .first(|layer| layer.crop_fraction.filter(|_| layer.resize.is_none_or(|own| own == resize)));
    let fraction = match fraction.filter(|stated| stated.value != 1.0 || resize == Resize::Crop) {
        Some(stated) if !matches!(resize, Resize::Crop | Resize::Stretch) && stated.origin == SPEC => {
            return Err(ImageError::setting("image.cropFraction", "applies only to crop and stretch"));
        }
        // Some of timm's models have a fraction above 1, and are padded with black.
        Some(stated) if !(0.1..=if stated.origin == SPEC { 1.0 } else { 2.0 }).contains(&stated.value) => {
            return Err(ImageError::setting(
                "image.cropFraction",
                format!("must be from 0.1 to 1, not {}", stated.value),
            ));
        }
        None if resize == Resize::Crop => Some(Stated::new(1.0, DEFAULT)),
        fraction => fraction,
    };
    Ok(Ok(Geometry {
        resize,
        size,
        crop_fraction: fraction.map_or(1.0, |stated| settings.take("image.cropFraction", stated)),
        rounds_crop_to_even: description.rounds_crop_to_even,
        stride: description.stride.filter(|_| is_free),
    }))
}

fn mapping(
    input: &TensorSpec,
    port: &Port,
    description: &Description,
    settings: &mut Settings,
) -> Result<Result<Vec<(f32, f32)>, Missing>, ImageError> {
    let spec = description.spec();
    let is_in_spec = !spec.mean.is_empty() || !spec.std.is_empty();
    if spec.max_value.is_some() && (spec.mean.is_empty() || spec.std.is_empty()) {
        return Err(ImageError::setting("image.maxValue", "needs `image.mean` and `image.std` beside it"));
    }
    let is_float = matches!(input.datatype, DataType::F16 | DataType::Bf16 | DataType::F32 | DataType::F64);
    let takes_levels = match input.quantization {
        None if !is_float && is_in_spec => {
            let why = format!(
                "and `image.std` cannot apply to a {} input, which takes levels; leave them out",
                input.datatype
            );
            return Err(ImageError::setting("image.mean", why));
        }
        None => (!is_float).then_some(GRAPH),
        Some(_) => {
            description.takes_levels.as_deref().filter(|_| input.datatype == DataType::U8 && !is_in_spec)
        }
    };
    if let Some(origin) = takes_levels {
        let (range, gain) = match input.datatype {
            DataType::U16 => ("from 0 to 65535", 257.0),
            _ => ("from 0 to 255, as they are", 1.0),
        };
        settings.note("levels", range, origin);
        return Ok(Ok(vec![(gain, 0.0); port.channels]));
    }

    let listed = |numbers: &Vec<f64>| (!numbers.is_empty()).then(|| numbers.clone());
    let (mean, std) =
        (description.first(|layer| listed(&layer.mean)), description.first(|layer| listed(&layer.std)));
    let Some((mean, std)) = mean.zip(std) else {
        let fields = format!("`image.mean` and `image.std`{}", quantization_hint(input));
        return Ok(Err(("how its levels are scaled", fields)));
    };
    let white = spec.max_value.unwrap_or(1.0);
    if !(white > 0.0 && white.is_finite()) {
        return Err(ImageError::setting("image.maxValue", "must be above 0"));
    }
    if spec.max_value.is_none() && spec.mean.iter().chain(&spec.std).any(|&number| number > 2.0) {
        let why =
            "and `image.std` are on a scale from 0 to 1; for one from 0 to 255, add `image.maxValue: 255`";
        return Err(ImageError::setting("image.mean", why));
    }
    let mut per_channel = |field, stated: Stated<Vec<f64>>, is_valid: fn(f64) -> bool| {
        let numbers = match stated.value[..] {
            ref numbers if !numbers.iter().all(|&number| is_valid(number)) => None,
            [first, ref rest @ ..] if rest.iter().all(|&other| other == first) => {
                Some(vec![first; port.channels])
            }
            ref numbers => (numbers.len() == port.channels).then(|| numbers.to_vec()),
        };
        let why =
            format!("cannot be {:?} (from {}) for {} channels", stated.value, stated.origin, port.channels);
        settings.take(field, stated);
        numbers.ok_or_else(|| ImageError::setting(field, why))
    };
    let mean = per_channel("image.mean", mean, f64::is_finite)?;
    let std = per_channel("image.std", std, f64::is_normal)?;
    if let Some(white) = Stated::in_spec(spec.max_value) {
        settings.take("image.maxValue", white);
    }
    let (scale, zero) =
        input.quantization.map_or((1.0, 0.0), |own| (f64::from(own.scale), own.zero_point as f64));
    let of_channel =
        |(mean, std): (f64, f64)| ((white / 255.0 / std / scale) as f32, (zero - mean / std / scale) as f32);
    Ok(Ok(mean.into_iter().zip(std).map(of_channel).collect()))
}

/// A converter usually fits an input's range to the pictures that it was shown, which hints at their scaling.
fn quantization_hint(input: &TensorSpec) -> String {
    let lowest = if input.datatype == DataType::I8 { -128 } else { 0 };
    let own = input.quantization.filter(|_| matches!(input.datatype, DataType::I8 | DataType::U8));
    own.map_or_else(String::new, |own| {
        let (mean, std) = ((own.zero_point - lowest) as f32 / 255.0, 1.0 / (255.0 * own.scale));
        format!(" (a mean of {mean:.4} and a std of {std:.6} would just fill its quantized input)")
    })
}
