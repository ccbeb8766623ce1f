//! Convolutions, pools and other operators that move a window over an image.

use super::Lowering::One;
use super::Table;
use crate::convert::graph::{Builder, Lowered, Value, extent, invalid, unsupported};
use crate::convert::lower::conv::{self, Padding, Pool, Window};
use crate::convert::lower::shape::{concat, permute, reshape_to};
use crate::convert::lower::slice::{along, stepping};
use crate::convert::tensorflow::op::Op;
use crate::convert::tensorflow::session::know_rank;

pub const OPERATORS: Table = &[
    ("AvgPool AvgPool3D", One(|b, op| pool(b, op, Pool::Average))),
    ("Conv2D Conv3D DepthwiseConv2dNative", One(convolution)),
    ("Conv2DBackpropInput Conv3DBackpropInputV2", One(transposed_convolution)),
    ("ExtractImagePatches", One(patches)),
    ("MaxPool MaxPool3D MaxPoolV2", One(|b, op| pool(b, op, Pool::Max))),
];

/// Where an image has its channels. The shared lowerings want them first.
#[derive(Clone, Copy)]
pub struct Layout {
    pub channels_last: bool,
    spatial: usize,
}

impl Layout {
    pub fn of(op: &Op) -> Lowered<Self> {
        let format = op.one_of("data_format", &["NHWC", "NCHW", "NDHWC", "NCDHW"])?;
        let is_3d = matches!(op.operator(), "AvgPool3D" | "Conv3D" | "Conv3DBackpropInputV2" | "MaxPool3D");
        Ok(Self { channels_last: matches!(format, "NHWC" | "NDHWC"), spatial: if is_3d { 3 } else { 2 } })
    }

    fn first_spatial(self) -> usize {
        if self.channels_last { 1 } else { 2 }
    }

    pub fn enter(self, b: &mut Builder, x: Value) -> Lowered {
        know_rank(b, x, self.spatial + 2);
        if self.channels_last { conv::channels_first(b, x) } else { Ok(x) }
    }

    pub fn leave(self, b: &mut Builder, x: Value) -> Lowered {
        if self.channels_last { conv::channels_last(b, x) } else { Ok(x) }
    }

    /// The spatial part of a list with an entry for every axis. The others must be `neutral`.
    fn spatial_part(self, list: &[i64], neutral: i64) -> Lowered<Vec<usize>> {
        if list.len() != self.spatial + 2 {
            invalid!("{list:?} does not have an entry for each axis");
        }
        let part = self.first_spatial()..self.first_spatial() + self.spatial;
        if list.iter().enumerate().any(|(axis, &entry)| entry != neutral && !part.contains(&axis)) {
            unsupported!("a window that moves over the batch or the channels");
        }
        list[part].iter().map(|&entry| extent(entry)).collect()
    }

    fn window(self, op: &Op, strides: &[i64], dilations: &[i64]) -> Lowered<Window> {
        let pairs = op.ints("explicit_paddings")?;
        let side =
            |side| self.spatial_part(&pairs.iter().copied().skip(side).step_by(2).collect::<Vec<_>>(), 0);
        let padding = match op.text("padding", None)? {
            "SAME" => Padding::Same,
            "VALID" => Padding::Valid,
            "EXPLICIT" => Padding::Explicit([side(0)?, side(1)?].concat()),
            other => unsupported!("padding {other:?}"),
        };
        let dilations =
            if dilations.is_empty() { vec![1; self.spatial] } else { self.spatial_part(dilations, 1)? };
        Ok(Window { strides: self.spatial_part(strides, 1)?, dilations, padding })
    }

    /// A filter has its spatial axes first, then inputs and outputs. ONNX has outputs, inputs, spatial axes.
    fn weights(self, b: &mut Builder, filter: Value) -> Lowered {
        let order: Vec<_> = [self.spatial + 1, self.spatial].into_iter().chain(0..self.spatial).collect();
        permute(b, filter, &order)
    }
}

fn convolution(b: &mut Builder, op: &Op) -> Lowered {
    let ([x, mut filter], layout) = (op.inputs()?, Layout::of(op)?);
    let window = layout.window(op, op.ints("strides")?, op.ints("dilations")?)?;
    let x = layout.enter(b, x)?;
    if op.is("DepthwiseConv2dNative") {
        let [Some(height), Some(width), channels @ Some(_), _] = b.dims_of_rank(filter)? else {
            unsupported!("weights of no fixed shape")
        };
        b.refine(x, &[None, channels, None, None]);
        filter = reshape_to(b, filter, &[height as i64, width as i64, 1, -1])?;
    }
    let weights = layout.weights(b, filter)?;
    let y = conv::conv(b, x, weights, None, &window)?;
    layout.leave(b, y)
}

fn transposed_convolution(b: &mut Builder, op: &Op) -> Lowered {
    let ([mut size, filter, x], layout) = (op.inputs()?, Layout::of(op)?);
    let window = layout.window(op, op.ints("strides")?, op.ints("dilations")?)?;
    let (x, weights) = (layout.enter(b, x)?, layout.weights(b, filter)?);
    if b.dim(size, 0) != Some(layout.spatial) {
        let channel_axis = if layout.channels_last { layout.spatial + 1 } else { 1 };
        let channels = b.partial_ints(size).and_then(|size| *size.get(channel_axis)?);
        if channels.zip(b.dim(weights, 1)).is_some_and(|(all, in_group)| all != in_group as i64) {
            unsupported!("groups");
        }
        let first = layout.first_spatial() as i64;
        size = along(b, size, 0, first, first + layout.spatial as i64)?;
    }
    let y = conv::conv_transpose(b, x, weights, None, &window, size)?;
    layout.leave(b, y)
}

fn pool(b: &mut Builder, op: &Op, kind: Pool) -> Lowered {
    let (x, kernel, strides) = if op.is("MaxPoolV2") {
        let [x, kernel, strides] = op.inputs()?;
        (x, b.known_ints(kernel, "a window")?, b.known_ints(strides, "strides")?)
    } else {
        (op.input()?, op.ints("ksize")?.to_vec(), op.ints("strides")?.to_vec())
    };
    let layout = Layout::of(op)?;
    let (kernel, window) = (layout.spatial_part(&kernel, 1)?, layout.window(op, &strides, &[])?);
    let x = layout.enter(b, x)?;
    let y = conv::pool(b, kind, x, &kernel, &window)?;
    layout.leave(b, y)
}

/// Each place in the window sees a strided slice of the image, and the slices become channels.
fn patches(b: &mut Builder, op: &Op) -> Lowered {
    const MAX_PLACES: usize = 4096;
    let layout = Layout::of(op)?;
    let kernel = layout.spatial_part(op.ints("ksizes")?, 1)?;
    let window = layout.window(op, op.ints("strides")?, op.ints("rates")?)?;
    if kernel.iter().product::<usize>() > MAX_PLACES {
        unsupported!("patches of more than {MAX_PLACES} pixels");
    }
    let x = layout.enter(b, op.input()?)?;
    let x = window.pad(b, x, &kernel, 0.0)?;
    let mut slices = vec![layout.leave(b, x)?];
    for (axis, &size) in kernel.iter().enumerate() {
        let [size, gap, stride] = [size, window.dilations[axis], window.strides[axis]].map(|n| n as i64);
        let places = slices.into_iter().flat_map(|x| (0..size).map(move |place| (x, place)));
        let cut = |(x, place)| {
            let end = if place == size - 1 { i64::MAX } else { (place + 1 - size) * gap };
            stepping(b, x, axis as i64 + 1, [place * gap, end, stride])
        };
        slices = places.map(cut).collect::<Lowered<_>>()?;
    }
    concat(b, &slices, 3)
}
