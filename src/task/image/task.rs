//! Takes each picture of a request through its recipe, the graph and the task's head.

use std::io::Cursor;
use std::sync::Arc;

use image::{Rgb, RgbImage};

use super::ImageError;
use super::head::{Head, column};
use super::outputs::Outputs;
use super::placement::Axis;
use super::recipe::Recipe;
use crate::contract::TaskName;
use crate::engine::Run;
use crate::model::{self, Network, RunError, Setting, Task, TaskOptions};
use crate::picture::{DynamicImage, Encoded, ImageFormat, PictureError};
use crate::task::names;
use crate::tensor::{Data, DataType, Interface, Tensor};

pub(super) struct ImageTask {
    name: TaskName,
    interface: Interface,
    settings: Vec<Setting>,
    recipe: Recipe,
    head: Head,
}

impl ImageTask {
    pub fn new(name: TaskName, recipe: Recipe, head: Head, settings: Vec<Setting>) -> Self {
        let inputs = vec![column(names::IMAGE, DataType::Bytes, None)];
        Self { name, interface: Interface { inputs, outputs: head.outputs() }, settings, recipe, head }
    }
}

impl Task for ImageTask {
    fn name(&self) -> TaskName {
        self.name
    }

    fn interface(&self) -> &Interface {
        &self.interface
    }

    fn settings(&self) -> &[Setting] {
        &self.settings
    }

    fn example(&self) -> Vec<Tensor> {
        let mut file = Cursor::new(Vec::new());
        made_up(0).write_to(&mut file, ImageFormat::Bmp).expect("writing to memory does not fail");
        Tensor::new(vec![1], vec![file.into_inner()]).into_iter().collect()
    }

    fn answer(
        &self,
        inputs: &[Tensor],
        options: &TaskOptions,
        network: Network<'_>,
        run: &Run,
    ) -> Result<Vec<Tensor>, RunError> {
        let files = match inputs.first().map(Tensor::data) {
            Some(Data::Bytes(files)) if !files.is_empty() => files,
            _ => return Err(RunError::Input("the request holds no picture".to_owned())),
        };
        let mut rows = Vec::new();
        for (row, file) in (options.first_row..).zip(files) {
            let position =
                if row > 0 || files.len() > 1 { format!("picture {row}: ") } else { String::new() };
            let picture = decode(file, run)?.map_err(|why| RunError::Input(format!("{position}{why}")))?;
            let (outputs, placement) = run_graph(&self.recipe, network, picture, run)?;
            rows.push(self.head.answer(outputs, &placement, options)?);
        }
        if rows.len() == 1 {
            return Ok(rows.remove(0));
        }
        model::join(rows.iter().map(Vec::as_slice)).ok_or_else(|| {
            RunError::Input("these pictures give outputs of different shapes; send one at a time".to_owned())
        })
    }
}

/// The inner error is the picture's own fault.
fn decode(file: &[u8], run: &Run) -> Result<Result<DynamicImage, PictureError>, RunError> {
    let mut encoded = match Encoded::open(file) {
        Ok(encoded) => encoded,
        Err(why) => return Ok(Err(why)),
    };
    let _reserved = run.reserve(|| encoded.bytes_to_decode())?;
    if let Some(signal) = run.signal().map(Arc::clone) {
        encoded.stop_when(move || signal.is_stopped());
    }
    let picture = encoded.decode();
    run.check_stop()?;
    Ok(picture)
}

fn run_graph(
    recipe: &Recipe,
    network: Network<'_>,
    picture: DynamicImage,
    run: &Run,
) -> Result<(Outputs, [Axis; 2]), RunError> {
    let (inputs, placement) = recipe.prepare(picture, run)?;
    let outputs = network.run(&inputs, run)?;
    Ok((Outputs::new(outputs, &network.interface().outputs, recipe.port.rows)?, placement))
}

/// The graph's outputs for a made-up picture, from which a head learns their shapes and ranges.
pub(super) fn trial(recipe: &Recipe, network: Network<'_>, number: u32) -> Result<Outputs, ImageError> {
    match run_graph(recipe, network, made_up(number), &Run::for_load()) {
        Ok((outputs, _)) => Ok(outputs),
        Err(why) => Err(ImageError::Unsuitable(format!("it fails on a picture of the recipe's size: {why}"))),
    }
}

/// Each number gives other colours and stripes.
fn made_up(number: u32) -> DynamicImage {
    let pixel = |x: u32, y: u32| {
        let mut levels = [x * 4, 128 + y * 2, (x + y) * number * 7 % 96].map(|level| level as u8);
        levels.rotate_left(number as usize % 3);
        Rgb(levels)
    };
    RgbImage::from_fn(64, 48, pixel).into()
}
