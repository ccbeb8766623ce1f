//! What the spec and a model's own files say about its pictures and its answers.
//!
//! Each file's reader translates it into the spec's own fields, so that one rule settles every setting: the
//! first layer that states it wins.

mod config;
mod preprocessor;
mod tflite;
mod ultralytics;

use std::io::ErrorKind;
use std::path::Path;

use serde::de::DeserializeOwned;

pub(super) use self::config::FILE as CONFIG_FILE;
use super::ImageError;
use super::calibration::Calibration;
use super::detect::SsdOutputs;
use crate::contract::ImageSettings;
use crate::convert::{self, Anchors, Format, TFLITE_METADATA_KEY};
use crate::model::Network;
use crate::picture::Order;
use crate::task::Wanted;
use crate::task::labels::Labels;
use crate::task::settings::{DEFAULT, GRAPH, SPEC, Settings, Stated};

#[derive(Default)]
pub(super) struct Description {
    /// The spec's first.
    layers: Vec<Stated<ImageSettings>>,
    labels: Option<Stated<Labels>>,
    /// What a file asks for that no setting can express. It explains why the spec must state more.
    unsupported: Option<String>,
    /// Where an odd pixel is cropped, torchvision rounds the crop's corner to even, and transformers down.
    pub rounds_crop_to_even: bool,
    pub order: Order,
    /// A letterbox for a graph of free size is padded only to a multiple of this.
    pub stride: Option<usize>,
    /// The file that says that a UINT8 input takes the pixels' own levels, whatever its quantization.
    pub takes_levels: Option<String>,
    calibration: Option<Stated<Calibration>>,
    pub ssd_outputs: Option<SsdOutputs>,
    pub anchors: Option<Anchors>,
    /// The names of the boxes and the scores that go with those anchors.
    pub anchor_outputs: Option<[String; 2]>,
    /// How many classes a detector has, where its outputs' shapes do not show it.
    pub class_count: Option<usize>,
}

impl Description {
    pub fn read(
        wanted: Wanted<'_>,
        signature: Option<&str>,
        network: Network<'_>,
    ) -> Result<Self, ImageError> {
        let labels = wanted.labels.map(Labels::read).transpose()?;
        let mut description = Self { labels: Stated::in_spec(labels), ..Self::default() };
        description.add(SPEC, wanted.image.clone());
        if convert::recognise(wanted.model)? == Format::Tflite {
            tflite::read(convert::tflite_metadata(wanted.model, signature)?, &mut description)?;
        } else if let Some(kept) = network.metadata().get(TFLITE_METADATA_KEY) {
            let unreadable = |why: serde_json::Error| ImageError::unreadable(TFLITE_METADATA_KEY, why);
            tflite::read(serde_json::from_str(kept).map_err(unreadable)?, &mut description)?;
        }
        ultralytics::read(network.metadata(), &mut description)?;
        if let Some(folder) = wanted.folder {
            let config: config::Config = read_json(folder, config::FILE)?.unwrap_or_default();
            preprocessor::read(folder, config.model_type.as_deref(), &mut description)?;
            config::read(config, &network.interface().inputs, &mut description)?;
        }
        ultralytics::imply_from_detector(&mut description);
        // Such as those of a Triton model's `label_filename`.
        let of_graph = network.interface().outputs.iter().map(|output| &output.column_labels);
        let of_graph =
            of_graph.filter(|labels| !labels.is_empty()).map(|labels| Labels::Listed(labels.clone())).next();
        description.labels = description.labels.or(of_graph.map(|labels| Stated::new(labels, GRAPH)));
        Ok(description)
    }

    fn add(&mut self, origin: &str, settings: ImageSettings) {
        self.layers.push(Stated::new(settings, origin));
    }

    pub fn spec(&self) -> &ImageSettings {
        &self.layers[0].value
    }

    /// The value from the first layer that has one.
    pub fn first<T>(&self, field: impl Fn(&ImageSettings) -> Option<T>) -> Option<Stated<T>> {
        self.layers.iter().find_map(|layer| Some(Stated::new(field(&layer.value)?, &layer.origin)))
    }

    /// Whether a file asks for something that no setting can express, so that no default can be trusted.
    pub fn has_unsupported(&self) -> bool {
        self.unsupported.is_some()
    }

    /// Words to put after what a refusal says is missing.
    pub fn unsupported_note(&self) -> String {
        self.unsupported.as_ref().map_or_else(String::new, |what| format!(" (modelet does not know {what})"))
    }

    pub fn calibration(&self, settings: &mut Settings) -> Option<Calibration> {
        let stated = self.calibration.as_ref()?;
        settings.note("scores", "calibrated for each class", &stated.origin);
        Some(stated.value.clone())
    }

    pub fn has_labels(&self) -> bool {
        self.labels.is_some()
    }

    /// The labels of a model with this many classes, noted for people to read.
    pub fn labels_for(&self, count: Option<usize>, settings: &mut Settings) -> Result<Labels, ImageError> {
        let Some(stated) = &self.labels else {
            settings.note("labels", "each class's index", DEFAULT);
            return Ok(Labels::default());
        };
        let labels = stated.value.fitted(count, &stated.origin)?;
        settings.note("labels", &labels, &stated.origin);
        Ok(labels)
    }
}

fn read_json<T: DeserializeOwned>(folder: &Path, file: &str) -> Result<Option<T>, ImageError> {
    match std::fs::read_to_string(folder.join(file)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(ImageError::unreadable(file, error)),
        Ok(text) => serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| ImageError::unreadable(file, error)),
    }
}
