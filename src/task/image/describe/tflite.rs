//! TFLite's metadata. It has no field for the resize, so that is what MediaPipe's tasks do.

use super::Description;
use crate::contract::{Activation, Channels, Detector, ImageSettings, Interpolation, Resize};
use crate::convert::TfliteMetadata;
use crate::task::image::ImageError;
use crate::task::image::calibration::Calibration;
use crate::task::image::detect::SsdOutputs;
use crate::task::labels::Labels;
use crate::task::settings::{GRAPH, Stated};

const ORIGIN: &str = "TFLite metadata";

pub(super) fn read(metadata: TfliteMetadata, into: &mut Description) -> Result<(), ImageError> {
    let TfliteMetadata { input, outputs, anchors, post_process } = metadata;
    let with_role = |role: &str| outputs.iter().find(|output| output.role == role);
    let by_role = || {
        let [boxes, classes, scores, count] =
            ["location", "category", "score", "number of detections"].map(with_role);
        let order: [u32; 4] = boxes?.box_order.clone()?.try_into().ok()?;
        let names = [boxes?, classes?, scores?, count?].map(|output| output.tensor.clone());
        order
            .iter()
            .all(|&position| position < 4)
            .then(|| SsdOutputs { names, order: order.map(|at| at as usize) })
    };
    let by_operator =
        post_process.as_ref().and_then(|operator| operator.outputs.clone()).map(SsdOutputs::new);
    if by_operator.is_some() {
        into.add(GRAPH, ImageSettings { detector: Some(Detector::Ssd), ..Default::default() });
    }
    into.ssd_outputs = by_operator.or_else(by_role);

    // A model's own labels may be for a whole data set. A user's must fit, or they would be off by one.
    into.class_count = post_process.map(|operator| operator.class_count).filter(|_| into.labels.is_some());
    let chosen = into.spec().output.clone();
    let relevant =
        || outputs.iter().filter(|output| chosen.as_ref().is_none_or(|name| *name == output.tensor));
    if let (None, Some((name, content))) =
        (&into.labels, relevant().find_map(|output| output.labels.as_ref()))
    {
        let lost =
            || ImageError::unstated(format!("what its labels are, since {name:?} is lost"), "`labels`");
        let content = content.as_ref().ok_or_else(lost)?;
        let origin = format!("{name} in the model's file");
        into.labels = Some(Stated::new(Labels::from_lines(content, &origin)?, origin));
    }
    if let Some(calibration) = relevant().find_map(|output| output.calibration.as_ref()) {
        let calibration = Calibration::new(calibration).map_err(|why| ImageError::unreadable(ORIGIN, why))?;
        into.calibration = Some(Stated::new(calibration, ORIGIN));
    }

    let Some(input) = input else { return Ok(()) };
    let (mean, std) = input.normalization.unwrap_or_default();
    let scaled = |levels: Vec<f32>| levels.into_iter().map(|level| f64::from(level) / 255.0).collect();
    let detector = anchors.as_ref().map(|_| Detector::Mediapipe);
    let settings = ImageSettings {
        resize: Some(Resize::Stretch),
        interpolation: Some(Interpolation::OpencvBilinear),
        channels: Some(Channels::Rgb),
        mean: scaled(mean),
        std: scaled(std),
        activation: Some(Activation::None),
        detector: detector.or(into.ssd_outputs.as_ref().map(|_| Detector::Ssd)),
        threshold: relevant()
            .find_map(|output| output.threshold)
            .map(|score| f64::from(score.clamp(0.0, 1.0))),
        ..Default::default()
    };
    into.add(ORIGIN, settings);
    into.anchors = anchors;
    into.anchor_outputs =
        with_role("location").zip(with_role("score")).map(|(a, b)| [a, b].map(|own| own.tensor.clone()));
    into.takes_levels = Some(ORIGIN.to_owned());
    Ok(())
}
