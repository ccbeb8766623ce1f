//! Convolution and pooling.
//!
//! These take and give tensors with channels first, as ONNX does. Readers wrap each in
//! [`channels_first`] and [`channels_last`], and a pass cancels the transposes in between.

use super::shape::{as_vector, concat, extent, filled_like, move_axis};
use super::slice::{along, between};
use crate::convert::graph::{Attrs, Builder, Lowered, MAX_EXTENT, Value, invalid, signed, unsupported};

pub fn channels_first(b: &mut Builder, x: Value) -> Lowered {
    move_axis(b, x, b.axis(x, -1)?, 1)
}

pub fn channels_last(b: &mut Builder, x: Value) -> Lowered {
    move_axis(b, x, 1, b.axis(x, -1)?)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Padding {
    Same,
    Valid,
    /// Before each spatial axis, then after each.
    Explicit(Vec<usize>),
}

/// How a kernel moves over the spatial axes.
#[derive(Clone, Debug)]
pub struct Window {
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    pub padding: Padding,
}

impl Window {
    /// The span of the dilated kernel along each axis.
    fn spans(&self, kernel: &[usize]) -> Lowered<Vec<usize>> {
        let lists = [kernel, &self.strides, &self.dilations];
        let fits =
            |list: &&[usize]| list.len() == kernel.len() && list.iter().all(|n| (1..=MAX_EXTENT).contains(n));
        if !lists.iter().all(fits) {
            invalid!("its kernel, strides and dilations must be positive, one for each spatial axis");
        }
        Ok(kernel.iter().zip(&self.dilations).map(|(size, dilation)| (size - 1) * dilation + 1).collect())
    }

    fn movement(&self, kernel: &[usize]) -> Attrs {
        let mut attrs = vec![("kernel_shape", kernel.into()), ("strides", self.strides[..].into())];
        // AveragePool has no such attribute in this operator set.
        if self.dilations.iter().any(|&dilation| dilation != 1) {
            attrs.push(("dilations", self.dilations[..].into()));
        }
        attrs
    }

    /// The padding for an input of these spatial extents, unless it depends on one that is unknown.
    fn pads(&self, sizes: &[Option<usize>], spans: &[usize]) -> Option<Vec<usize>> {
        let totals = sizes.iter().zip(spans).zip(&self.strides).map(|((&size, &span), &stride)| {
            let size = size.or((stride == 1 || span == 1).then_some(1))?;
            Some((size.div_ceil(stride).saturating_sub(1) * stride + span).saturating_sub(size))
        });
        match &self.padding {
            Padding::Valid => Some(vec![0; 2 * spans.len()]),
            Padding::Explicit(pads) => Some(pads.clone()),
            Padding::Same => {
                let totals: Vec<_> = totals.collect::<Option<_>>()?;
                Some(
                    totals
                        .iter()
                        .map(|total| total / 2)
                        .chain(totals.iter().map(|n| n.div_ceil(2)))
                        .collect(),
                )
            }
        }
    }

    /// Whether the padding depends on unknown extents in a way that the engines' SAME gets wrong.
    pub fn needs_padding_first(&self, b: &Builder, x: Value, kernel: &[usize]) -> Lowered<bool> {
        let spans = self.spans(kernel)?;
        let has_gaps = spans != kernel || spans.iter().zip(&self.strides).any(|(span, stride)| span < stride);
        Ok(has_gaps && self.pads(&spatial_dims(b, x, kernel), &spans).is_none())
    }

    pub fn unpadded(&self) -> Self {
        Self { padding: Padding::Valid, ..self.clone() }
    }

    /// Does the window's padding as a step of its own.
    pub fn pad(&self, b: &mut Builder, x: Value, kernel: &[usize], filling: f64) -> Lowered {
        let (spans, untouched) = (self.spans(kernel)?, b.ints(&[0, 0]));
        let (mut before, mut after) = (vec![untouched], vec![untouched]);
        if let Some(pads) = self.pads(&spatial_dims(b, x, kernel), &spans) {
            let (first, second) = pads.split_at(pads.len() / 2);
            before.push(b.ints(&signed(first)));
            after.push(b.ints(&signed(second)));
        } else {
            for (axis, (&span, &stride)) in (2..).zip(spans.iter().zip(&self.strides)) {
                let size = extent(b, x, axis)?;
                let last = b.op_scalar("Add", size, stride as f64 - 1.0)?;
                let (last, reach) = (b.op_scalar("Mod", last, stride as f64)?, b.ints(&[span as i64 - 1]));
                let total = b.op("Sub", &[reach, last])?;
                let total = b.op_scalar("Max", total, 0.0)?;
                let half = b.op_scalar("Div", total, 2.0)?;
                before.push(half);
                after.push(b.op("Sub", &[total, half])?);
            }
        }
        let (pads, filling) = (concat(b, &[before, after].concat(), 0)?, b.scalar(b.datatype(x), filling));
        b.op("Pad", &[x, pads, filling])
    }

    fn attrs(&self, b: &Builder, x: Value, kernel: &[usize]) -> Lowered<Attrs> {
        let (spans, mut attrs) = (self.spans(kernel)?, self.movement(kernel));
        match self.pads(&spatial_dims(b, x, kernel), &spans) {
            Some(pads) => attrs.push(("pads", pads[..].into())),
            None if !self.needs_padding_first(b, x, kernel)? => attrs.push(("auto_pad", "SAME_UPPER".into())),
            None => unsupported!("SAME padding, gaps in its window and an input of no fixed size"),
        }
        Ok(attrs)
    }

    /// The attributes of a convolution. The number of groups follows from the shapes.
    pub fn conv_attrs(&self, b: &Builder, x: Value, weights: Value) -> Lowered<Attrs> {
        let shape = kernel_shape(b, weights)?;
        let groups = b.dim(x, 1).map_or(1, |channels| channels / shape[1]);
        if groups == 0 || shape[0] % groups != 0 {
            invalid!("its weights do not fit its input's channels");
        }
        Ok([self.attrs(b, x, &shape[2..])?, vec![("group", groups.into())]].concat())
    }
}

fn spatial_dims(b: &Builder, x: Value, kernel: &[usize]) -> Vec<Option<usize>> {
    (2..).take(kernel.len()).map(|axis| b.dim(x, axis)).collect()
}

fn kernel_shape(b: &Builder, weights: Value) -> Lowered<Vec<usize>> {
    match b.fixed_shape(weights) {
        Some(shape) if shape.len() > 2 && !shape.contains(&0) => Ok(shape),
        Some(shape) => invalid!("its weights have the shape {shape:?}"),
        None => unsupported!("weights of no fixed shape"),
    }
}

/// `weights` is [outputs, inputs of one group, spatial axes...].
pub fn conv(b: &mut Builder, x: Value, weights: Value, bias: Option<Value>, window: &Window) -> Lowered {
    let kernel = kernel_shape(b, weights)?.split_off(2);
    if window.needs_padding_first(b, x, &kernel)? {
        let padded = window.pad(b, x, &kernel, 0.0)?;
        return conv(b, padded, weights, bias, &window.unpadded());
    }
    let attrs = window.conv_attrs(b, x, weights)?;
    b.op_with("Conv", &[x, weights, bias.unwrap_or(Value::ABSENT)], attrs)
}

/// The gradient of a convolution whose input had the spatial extents `size`.
/// `weights` is [inputs, outputs, spatial axes...].
pub fn conv_transpose(
    b: &mut Builder,
    x: Value,
    weights: Value,
    bias: Option<Value>,
    window: &Window,
    size: Value,
) -> Lowered {
    let (kernel, size) = (kernel_shape(b, weights)?.split_off(2), as_vector(b, size)?);
    let (spans, mut attrs) = (window.spans(&kernel)?, window.movement(&kernel));
    let (spatial, inputs) = (kernel.len(), [x, weights, bias.unwrap_or(Value::ABSENT)]);
    let known = |axis: usize| {
        let wanted =
            usize::try_from((*b.partial_ints(size)?.get(axis)?)?).ok().filter(|&n| n <= MAX_EXTENT)?;
        Some((wanted, b.dim(x, axis as i64 + 2)?.checked_sub(1)? * window.strides[axis] + spans[axis]))
    };
    if let Some(known) = (0..spatial).map(known).collect::<Option<Vec<_>>>() {
        let wanted: Vec<_> = known.iter().map(|&(wanted, _)| Some(wanted)).collect();
        let mut pads = signed(&window.pads(&wanted, &spans).unwrap_or_default());
        let mut extra = Vec::new();
        for (axis, (wanted, full)) in known.into_iter().enumerate() {
            let spare = full as i64 - pads[axis] - wanted as i64;
            if -spare >= window.strides[axis] as i64 {
                unsupported!("an output larger than its kernel reaches");
            }
            pads[spatial + axis] = spare.max(0);
            extra.push((-spare).max(0));
        }
        attrs.extend([("pads", pads.into()), ("output_padding", extra.into())]);
        return b.op_with("ConvTranspose", &inputs, attrs);
    }

    // Make the largest output that the input could have come from, and cut it down.
    let extra: Vec<_> = window.strides.iter().map(|stride| stride - 1).collect();
    attrs.push(("output_padding", extra[..].into()));
    let mut y = b.op_with("ConvTranspose", &inputs, attrs)?;
    for axis in 0..spatial {
        let wanted = along(b, size, 0, axis as i64, axis as i64 + 1)?;
        let start = match &window.padding {
            Padding::Valid => b.ints(&[0]),
            Padding::Explicit(pads) => b.ints(&[pads[axis] as i64]),
            Padding::Same => {
                let made = extent(b, y, axis + 2)?;
                let spare = b.op("Sub", &[made, wanted])?;
                let spare = b.op_scalar("Sub", spare, extra[axis] as f64)?;
                let spare = b.op_scalar("Max", spare, 0.0)?;
                b.op_scalar("Div", spare, 2.0)?
            }
        };
        let end = b.op("Add", &[start, wanted])?;
        y = between(b, y, &[axis as i64 + 2], start, end, &[1])?;
    }
    Ok(y)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// Padding does not count towards the mean.
    Average,
    Max,
}

pub fn pool(b: &mut Builder, kind: Pool, x: Value, kernel: &[usize], window: &Window) -> Lowered {
    if window.needs_padding_first(b, x, kernel)? {
        let pooled = |b: &mut Builder, x, filling| {
            let padded = window.pad(b, x, kernel, filling)?;
            pool(b, kind, padded, kernel, &window.unpadded())
        };
        if kind == Pool::Max {
            return pooled(b, x, f64::NEG_INFINITY);
        }
        let ones = filled_like(b, x, 1.0)?;
        let means = [pooled(b, x, 0.0)?, pooled(b, ones, 0.0)?];
        return b.op("Div", &means);
    }
    let attrs = window.attrs(b, x, kernel)?;
    let covers = |(axis, &size)| b.dim(x, axis) == Some(size);
    match kind {
        Pool::Average if window.padding == Padding::Valid && (2..).zip(kernel).all(covers) => {
            b.op("GlobalAveragePool", &[x])
        }
        Pool::Average => b.op_with("AveragePool", &[x], attrs),
        Pool::Max => b.op_with("MaxPool", &[x], attrs),
    }
}

/// `x / (bias + alpha * sum of squares over the channels within radius) ^ beta`
pub fn local_response_norm(
    b: &mut Builder,
    x: Value,
    radius: usize,
    [bias, alpha, beta]: [f32; 3],
) -> Lowered {
    // ONNX takes the mean of the squares, not their sum.
    let size = 2 * radius + 1;
    let alpha = alpha * size as f32;
    b.op_with(
        "LRN",
        &[x],
        [("size", size.into()), ("bias", bias.into()), ("alpha", alpha.into()), ("beta", beta.into())],
    )
}
