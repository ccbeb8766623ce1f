//! Makes a graph's inputs from a picture, by its recipe.

use half::{bf16, f16};

use super::placement::Axis;
use super::recipe::Recipe;
use crate::contract::{Channels, Layout};
use crate::engine::Run;
use crate::model::RunError;
use crate::picture::{DynamicImage, Pixels};
use crate::tensor::{Data, DataType, Tensor};

/// The graph's input for the picture.
pub(super) struct Port {
    pub datatype: DataType,
    pub layout: Layout,
    /// A graph with a fixed batch is given this many copies of the picture.
    pub rows: usize,
    pub channels: usize,
    /// The width and the height, where the graph fixes them.
    pub size: [Option<usize>; 2],
}

/// DETR's input that tells pixels from padding. A picture runs alone, so it has no padding.
pub(super) struct Mask {
    /// Whether it comes before the picture among the graph's inputs.
    pub is_first: bool,
    pub datatype: DataType,
    pub size: [Option<usize>; 2],
}

impl Recipe {
    /// The graph's inputs, and where the picture lies in them.
    pub fn prepare(&self, picture: DynamicImage, run: &Run) -> Result<(Vec<Tensor>, [Axis; 2]), RunError> {
        let pixels = Pixels::new(picture, self.channels == Channels::Grey);
        let placement = self.geometry.place([pixels.width, pixels.height]);
        let [x, y] = &placement;
        let Port { datatype, layout, rows, channels, .. } = self.port;
        // Floats, their copy in the graph's own type, and a mask.
        let input_bytes = rows * x.input * y.input * (channels * 12 + 12);
        let _reserved = run.reserve(|| pixels.bytes_to_resize(&x.span, &y.span) + input_bytes)?;
        let levels = pixels.resize(self.interpolation, self.order, &x.span, &y.span);
        let values = self.lay_out(&levels, pixels.channels, &placement);
        let shape = match layout {
            Layout::Nchw => vec![rows, channels, y.input, x.input],
            Layout::Nhwc => vec![rows, y.input, x.input, channels],
        };
        let mut inputs = vec![tensor(shape, if rows > 1 { values.repeat(rows) } else { values }, datatype)?];
        if let Some(Mask { is_first, datatype, size: [width, height] }) = self.mask {
            let shape = vec![rows, height.unwrap_or(y.input), width.unwrap_or(x.input)];
            let ones = vec![1.0; shape.iter().product()];
            inputs.insert(usize::from(!is_first), tensor(shape, ones, datatype)?);
        }
        Ok((inputs, placement))
    }

    /// Scales, orders and pads `levels`, whose pixels have `stored` channels.
    fn lay_out(&self, levels: &[f32], stored: usize, [x, y]: &[Axis; 2]) -> Vec<f32> {
        let (channels, area) = (self.port.channels, x.input * y.input);
        let (pixel_step, channel_step) =
            if self.port.layout == Layout::Nchw { (1, area) } else { (channels, 1) };
        let mut values = vec![0.0; area * channels];
        for (channel, &(gain, bias)) in self.mapping.iter().enumerate() {
            let source = if self.channels == Channels::Bgr { 2 - channel } else { channel }.min(stored - 1);
            let values = &mut values[channel * channel_step..];
            if x.span.kept.len() * y.span.kept.len() < area {
                let padding = f32::from(self.pad) * gain + bias;
                values.iter_mut().step_by(pixel_step).take(area).for_each(|value| *value = padding);
            }
            for (row, levels) in levels.chunks_exact(x.span.kept.len() * stored).enumerate() {
                let start = ((y.offset + row) * x.input + x.offset) * pixel_step;
                for (value, pixel) in
                    values[start..].iter_mut().step_by(pixel_step).zip(levels.chunks_exact(stored))
                {
                    *value = pixel[source] * gain + bias;
                }
            }
        }
        values
    }
}

/// Integers are rounded, and saturate.
fn tensor(shape: Vec<usize>, values: Vec<f32>, datatype: DataType) -> Result<Tensor, RunError> {
    macro_rules! rounded {
        ($integer:ty) => {
            values.iter().map(|value| value.round() as $integer).collect::<Vec<_>>().into()
        };
    }
    let data: Data = match datatype {
        DataType::F32 | DataType::Bytes => values.into(),
        DataType::F16 => Data::F16(values.into_iter().map(f16::from_f32).collect()),
        DataType::Bf16 => Data::Bf16(values.into_iter().map(bf16::from_f32).collect()),
        DataType::F64 => Data::F64(values.into_iter().map(f64::from).collect()),
        DataType::Bool => Data::Bool(values.into_iter().map(|value| value != 0.0).collect()),
        DataType::U8 => rounded!(u8),
        DataType::U16 => rounded!(u16),
        DataType::U32 => rounded!(u32),
        DataType::U64 => rounded!(u64),
        DataType::I8 => rounded!(i8),
        DataType::I16 => rounded!(i16),
        DataType::I32 => rounded!(i32),
        DataType::I64 => rounded!(i64),
    };
    Tensor::new(shape, data).map_err(|error| RunError::Engine(error.to_string()))
}
