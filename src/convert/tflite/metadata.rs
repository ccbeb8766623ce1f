//! What a TFLite file says of itself: its metadata, the files appended to it, and a detector's last operator.
//!
//! The field numbers are those of MediaPipe's metadata_schema.fbs and object_detector_metadata_schema.fbs.

use std::io::{Cursor, Read};

use serde::{Deserialize, Serialize};

use super::flatbuffer::{File, Table};
use super::flexbuffer::Attributes;
use super::model::{Model, Node, inline_or_appended};
use super::operators::{POST_PROCESS, POST_PROCESS_ATTRIBUTES};
use super::{choose_outputs, choose_signature};
use crate::convert::graph::Lowered;

/// Far more than the labels of ImageNet's 21,000 classes take.
const MAX_APPENDED_BYTES: u64 = 16 << 20;

/// Quantized models store it as JSON, so a new field needs a default.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    /// Of the first input.
    pub input: Option<TensorMetadata>,
    pub outputs: Vec<TensorMetadata>,
    pub anchors: Option<Anchors>,
    pub post_process: Option<PostProcess>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TensorMetadata {
    /// The tensor's name in the converted model.
    pub tensor: String,
    /// The metadata's own name for it, such as `location`.
    pub role: String,
    /// The mean and the standard deviation, on a scale from 0 to 255.
    pub normalization: Option<(Vec<f32>, Vec<f32>)>,
    pub threshold: Option<f32>,
    pub calibration: Option<ScoreCalibration>,
    /// The name of its first file of labels, and the content unless that is lost.
    pub labels: Option<(String, Option<Vec<u8>>)>,
    /// Where a box has its left, top, right and bottom, if it holds those as shares of the picture's size.
    pub box_order: Option<Vec<u32>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScoreCalibration {
    /// 0 for none, 1 for the logarithm, and 2 for the inverse of the sigmoid.
    pub transformation: u8,
    pub default_score: f32,
    /// A line of CSV for each class.
    pub parameters: Vec<u8>,
}

/// How a MediaPipe detector's raw outputs become boxes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Anchors {
    /// The x and y of each anchor's centre, and its width and height.
    pub boxes: Vec<[f32; 4]>,
    /// What the graph multiplied its x, y, width and height by.
    pub scales: [f32; 4],
    pub sizes_are_logarithms: bool,
    pub scores_are_logits: bool,
}

/// The operator that ends an SSD detector.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PostProcess {
    /// The names of the boxes, the classes, the scores and the count, if the graph returns them as they are.
    pub outputs: Option<[String; 4]>,
    pub class_count: usize,
}

pub fn read(bytes: &[u8], signature: Option<&str>) -> Lowered<Metadata> {
    let file = File::new(bytes);
    let model = Model::read(&file)?;
    let signature = choose_signature(&model, signature)?;
    let number = signature.map_or(0, |signature| signature.subgraph);
    let graph = model.subgraph(number)?;
    let outputs = choose_outputs(graph, signature, &[])?;
    let name_of =
        |tensor: &usize| outputs.iter().find(|(_, own)| own == tensor).map(|(name, _)| (*name).to_owned());
    let read_post_process = |node: &Node| -> Lowered<PostProcess> {
        let names: Option<Vec<_>> = node.outputs.iter().map(name_of).collect();
        let class_count =
            Attributes::read(node.custom_options, POST_PROCESS_ATTRIBUTES)?.count("num_classes")?;
        Ok(PostProcess { outputs: names.and_then(|names| names.try_into().ok()), class_count })
    };
    let last = graph.nodes.iter().rfind(|node| model.codes[node.code].name == POST_PROCESS);
    let mut metadata =
        Metadata { post_process: last.map(read_post_process).transpose()?, ..Default::default() };

    let root = file.table(0)?;
    let entries = root.each(6, |entry| Ok((entry.text(0)?, entry.index(1)?)))?;
    let Some(&(_, buffer)) = entries.iter().find(|(name, _)| name == "TFLITE_METADATA") else {
        return Ok(metadata);
    };
    let buffers = root.each(4, |buffer| inline_or_appended(buffer, 0, 1))?;
    let own_file = File::new(buffers.get(buffer).copied().unwrap_or_default());
    let Some(&subgraph) = own_file.table(0)?.each(3, Ok)?.get(number) else { return Ok(metadata) };
    metadata.input = subgraph.each(2, Ok)?.first().map(|&table| tensor(table, bytes)).transpose()?;
    for (table, number) in subgraph.each(3, Ok)?.into_iter().zip(&graph.outputs) {
        let name = name_of(number).unwrap_or_default();
        metadata.outputs.push(TensorMetadata { tensor: name, ..tensor(table, bytes)? });
    }
    for custom in subgraph.each(9, Ok)? {
        if custom.text(0)? == "DETECTOR_METADATA" {
            metadata.anchors = Some(anchors(custom.bytes(1)?)?);
        }
    }
    Ok(metadata)
}

fn tensor(table: Table, model: &[u8]) -> Lowered<TensorMetadata> {
    const AXIS_LABELS: u8 = 2;
    const VALUE_LABELS: u8 = 3;
    const CALIBRATION_PARAMETERS: u8 = 4;
    let files = table.each(6, |file| Ok((file.text(0)?, file.number::<u8>(2)?)))?;
    let first_file = |kinds: &[u8]| {
        let (name, _) = files.iter().find(|(_, kind)| kinds.contains(kind))?;
        Some((name.clone(), appended(model, name)))
    };
    let mut tensor = TensorMetadata {
        role: table.text(0)?,
        labels: first_file(&[AXIS_LABELS, VALUE_LABELS]),
        box_order: box_order(table.table(3)?)?,
        ..Default::default()
    };
    for (kind, unit) in table.each(4, |unit| Ok((unit.number::<u8>(0)?, unit.table(1)?)))? {
        match kind {
            1 => tensor.normalization = Some((unit.numbers(0)?, unit.numbers(1)?)),
            2 if tensor.calibration.is_none() => {
                let parameters = first_file(&[CALIBRATION_PARAMETERS])
                    .and_then(|(_, content)| content)
                    .unwrap_or_default();
                let (transformation, default_score) = (unit.number(0)?, unit.number(1)?);
                tensor.calibration = Some(ScoreCalibration { transformation, default_score, parameters });
            }
            3 => tensor.threshold = Some(unit.number(0)?),
            _ => {}
        }
    }
    Ok(tensor)
}

fn box_order(content: Table) -> Lowered<Option<Vec<u32>>> {
    const BOUNDING_BOX: u8 = 3;
    const BOUNDARIES: u8 = 1;
    const RATIO: u8 = 0;
    let properties = content.table(1)?;
    let holds_edges = content.number::<u8>(0)? == BOUNDING_BOX
        && properties.number::<u8>(1)? == BOUNDARIES
        && properties.number::<u8>(2)? == RATIO;
    let order = holds_edges.then(|| properties.numbers::<u32>(0)).transpose()?;
    Ok(order.map(|order| if order.is_empty() { vec![0, 1, 2, 3] } else { order }))
}

fn anchors(bytes: &[u8]) -> Lowered<Anchors> {
    let four = |table: Table, first: usize| -> Lowered<[f32; 4]> {
        Ok([
            table.number(first)?,
            table.number(first + 1)?,
            table.number(first + 2)?,
            table.number(first + 3)?,
        ])
    };
    let file = File::new(bytes);
    let options = file.table(0)?;
    let decoding = options.table(2)?;
    Ok(Anchors {
        boxes: options.table(1)?.table(0)?.each(0, |anchor| four(anchor, 0))?,
        scales: four(decoding, 6)?,
        sizes_are_logarithms: decoding.flag(10)?,
        scores_are_logits: decoding.flag(11)?,
    })
}

/// A member of the zip archive at the model's end. Tools that rewrite a model often drop that archive.
fn appended(model: &[u8], name: &str) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    let mut archive = zip::ZipArchive::new(Cursor::new(model)).ok()?;
    archive.by_name(name).ok()?.take(MAX_APPENDED_BYTES).read_to_end(&mut content).ok()?;
    Some(content)
}
