//! The metadata that Ultralytics puts into an ONNX export. Its values are Python literals, and the rest of
//! the recipe is implied by the model's task.

use std::collections::BTreeMap;

use super::Description;
use crate::contract::{Activation, Channels, Detector, ImageSettings, Interpolation, Resize};
use crate::task::image::ImageError;
use crate::task::labels::Labels;
use crate::task::settings::Stated;

const ORIGIN: &str = "Ultralytics' metadata";
const PAD: u8 = 114;

pub(super) fn read(metadata: &BTreeMap<String, String>, into: &mut Description) -> Result<(), ImageError> {
    let get = |key: &str| metadata.get(key).map(String::as_str);
    let (Some(names), Some(stride)) = (get("names"), get("stride")) else { return Ok(()) };
    let names = strings(names);
    into.class_count = names.as_ref().map(Vec::len);
    if into.labels.is_none() {
        let names = names.ok_or_else(|| ImageError::unreadable(ORIGIN, "`names` is malformed"))?;
        into.labels = Some(Stated::new(Labels::Numbered(names.into_iter().enumerate().collect()), ORIGIN));
    }
    into.stride = stride.parse().ok().filter(|stride| (1..=1024).contains(stride));
    let size: Option<[u32; 2]> = get("imgsz").and_then(|size| serde_json::from_str(size).ok());
    let common = ImageSettings {
        width: size.map(|[_, width]| width),
        height: size.map(|[height, _]| height),
        channels: Some(Channels::Rgb),
        mean: vec![0.0],
        std: vec![1.0],
        ..Default::default()
    };
    if get("task") == Some("classify") {
        into.rounds_crop_to_even = true;
        let settings = ImageSettings {
            resize: Some(Resize::Crop),
            crop_fraction: Some(1.0),
            interpolation: Some(Interpolation::PillowBilinear),
            activation: Some(Activation::None),
            ..common
        };
        into.add(ORIGIN, settings);
        return Ok(());
    }
    let is_transformer =
        get("head") == Some("RTDETRDecoder") || get("description").is_some_and(names_rt_detr);
    let suppresses =
        get("end2end") == Some("True") || get("args").is_some_and(|args| args.contains("'nms': True"));
    let detector = match get("task") {
        // The YOLOv5 repository writes only the names and the stride.
        None => Some(Detector::Yolov5),
        Some("detect") if is_transformer => None,
        Some("detect") if suppresses => Some(Detector::YoloEnd2end),
        Some("detect") => Some(Detector::Yolo),
        Some(_) => None,
    };
    if detector.is_none() {
        let kind = if is_transformer { "RT-DETR" } else { get("task").unwrap_or_default() };
        into.unsupported = Some(format!("the outputs of Ultralytics' {kind} models"));
    }
    let settings = ImageSettings {
        resize: Some(if is_transformer { Resize::Stretch } else { Resize::Letterbox }),
        interpolation: Some(Interpolation::OpencvBilinear),
        pad: Some(PAD),
        detector,
        threshold: Some(0.25),
        ..common
    };
    into.add(ORIGIN, settings);
    Ok(())
}

/// A YOLO detector that has lost its metadata was still trained by these libraries.
pub(super) fn imply_from_detector(into: &mut Description) {
    let detector = into.first(|layer| layer.detector).map(|stated| stated.value);
    if matches!(detector, Some(Detector::Yolo | Detector::YoloEnd2end | Detector::Yolov5)) {
        let settings = ImageSettings {
            interpolation: Some(Interpolation::OpencvBilinear),
            channels: Some(Channels::Rgb),
            pad: Some(PAD),
            ..Default::default()
        };
        into.add("YOLO's own recipe", settings);
    }
}

fn names_rt_detr(description: &str) -> bool {
    description.to_lowercase().replace('-', "").contains("rtdetr")
}

/// The strings in a Python literal, such as `{0: 'cat', 1: "men's shoe"}`. Its keys always count from 0.
fn strings(literal: &str) -> Option<Vec<String>> {
    let (mut rest, mut found) = (literal.chars(), Vec::new());
    while let Some(quote) = rest.find(|letter| matches!(letter, '\'' | '"')) {
        let mut text = String::new();
        loop {
            match rest.next()? {
                letter if letter == quote => break,
                '\\' => text.push(escaped(&mut rest)?),
                letter => text.push(letter),
            }
        }
        found.push(text);
    }
    Some(found)
}

fn escaped(rest: &mut std::str::Chars<'_>) -> Option<char> {
    let digits = match rest.next()? {
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        itself => return Some(itself),
    };
    char::from_u32(u32::from_str_radix(&rest.take(digits).collect::<String>(), 16).ok()?)
}
