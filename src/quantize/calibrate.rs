//! Runs the float graph on samples, and chooses how each activation is held in bytes.
//!
//! Integer kernels take one scale for a whole tensor, so its narrow channels would get only a few levels. Each
//! channel is therefore divided by a *factor* first. The weights that read it are multiplied by the same, which
//! changes no result, and a convolution that writes it divides at no cost.

use super::calls::Calls;
use super::layers::{Activation, Kind, Layers};
use super::statistics::{Channel, Histogram, Range, RowRanges};
use super::{Result, float_graph, progress};
use crate::engine::Run;
use crate::model::Model;
use crate::model::agreement::is_finite;
use crate::onnx::editable::{self, Node, ValueInfo};
use crate::onnx::pb::tensor_proto::DataType;
use crate::tensor::Data;

/// How far factors follow the channels' magnitudes, from 0 to 1. The rest follows the weights.
const POWER: f32 = 0.5;
/// Each depthwise filter reads one channel and has a step of its own, so factors cost it no precision.
const DEPTHWISE_POWER: f32 = 0.75;
/// No channel counts as narrower, or as having smaller weights, than these shares of the median one's.
const LEAST_MAGNITUDE: f32 = 0.5;
const LEAST_SHARE: f32 = 0.1;
/// A channel is narrow if it stays below this share of its limit, which gives it 32 levels.
const NARROW_SHARE: f32 = 0.125;
/// Rows get scales of their own where that makes their steps this many times finer.
const LEAST_ROW_GAIN: f32 = 2.5;

pub(super) struct Encoding {
    /// For each channel, and at most 1. The other fields are of the values after division by these.
    pub factors: Vec<f32>,
    pub means: Vec<f32>,
    pub variances: Vec<f32>,
    pub range: Range,
    /// Set where a scale for each row is more exact than `range`.
    pub rows: Option<RowEncoding>,
}

/// Gives each row a scale of its own as the model runs.
#[derive(Clone, Copy)]
pub(super) struct RowEncoding {
    pub zero_point: u8,
    /// Where this is set, no row is searched for its lowest value.
    pub low: Option<f32>,
}

/// An encoding for each activation, unless the samples never gave it finite values.
pub(super) fn calibrate(
    float: &editable::Model,
    found: &Layers,
    calls: &Calls,
    threads: usize,
) -> Result<Vec<Option<Encoding>>> {
    let activations = &found.activations;
    let probe = Probe::new(float, activations, threads)?;

    let mut channels: Vec<_> =
        activations.iter().map(|each| vec![Channel::default(); each.channels]).collect();
    probe.run("measuring each channel", calls, |index, values, plane| {
        let count = channels[index].len();
        values.chunks(plane).enumerate().for_each(|(at, values)| channels[index][at % count].add(values));
    })?;

    let factors: Vec<_> = activations.iter().map(|each| factors(found, each, &channels)).collect();
    let mut histograms: Vec<_> = channels.iter().zip(&factors).map(|(own, by)| histogram(own, by)).collect();
    let mut rows: Vec<_> = activations.iter().map(|_| RowRanges::default()).collect();
    probe.run("choosing ranges", calls, |index, values, plane| {
        let factors = &factors[index];
        for (values, &factor) in values.chunks(plane).zip(factors.iter().cycle()) {
            histograms[index].add(values, factor);
        }
        if activations[index].later_axes == 0 {
            values.chunks(factors.len()).for_each(|row| rows[index].add(row, factors));
        }
    })?;

    let encoding = |(index, factors): (usize, Vec<f32>)| {
        let (channels, rows) = (&channels[index], &rows[index]);
        let range = histograms[index].best_range(activations[index].limit.unwrap_or(f32::INFINITY));
        // Finding a row's scale takes up to three more passes over it. That pays where a few rows hold outliers, as a
        // transformer's separators do, and costs next to nothing where a sample is one row.
        let is_one_row = rows.count <= calls.len();
        let gains = is_one_row || range.scale > LEAST_ROW_GAIN * rows.typical_scale();
        let low = rows.steady_low().filter(|_| !is_one_row);
        let scaled = || channels.iter().zip(&factors);
        (channels[0].count > 0 && range.scale.is_normal()).then(|| Encoding {
            means: scaled().map(|(channel, factor)| channel.mean() / factor).collect(),
            variances: scaled().map(|(channel, factor)| channel.variance() / factor.powi(2)).collect(),
            rows: (rows.count > 0 && gains).then(|| RowEncoding { zero_point: rows.zero_point(), low }),
            factors: factors.clone(),
            range,
        })
    };
    Ok(factors.into_iter().enumerate().map(encoding).collect())
}

fn histogram(channels: &[Channel], factors: &[f32]) -> Histogram {
    let ends =
        channels.iter().zip(factors).map(|(channel, factor)| (channel.low / factor, channel.high / factor));
    let (low, high) = ends.fold((0f32, 0f32), |all, own| (all.0.min(own.0), all.1.max(own.1)));
    Histogram::new(low, high)
}

/// Factors in proportion to the channels' magnitudes would suit the activation best, and factors against the
/// weights' sizes would suit those. These lie between, and are the same for the activation's whole group.
fn factors(found: &Layers, activation: &Activation, channels: &[Vec<Channel>]) -> Vec<f32> {
    let is_member = |index: usize| found.activations[index].group == activation.group;
    // A channel that was quiet on the samples may reach a `Clip`'s limit on other inputs, as one that looks for fur
    // does on the first cat. A factor would cut it off before that, so there are none unless they are needed.
    let needs_none = |index: usize| {
        found.activations[index].limit.is_some_and(|at| fill_their_range(&channels[index], at))
    };
    if (0..channels.len()).any(|index| is_member(index) && needs_none(index)) {
        return vec![1.0; activation.channels];
    }
    let mut magnitudes = vec![0f32; activation.channels];
    for member in (0..channels.len()).filter(|&index| is_member(index)) {
        let widest = channels[member].iter().map(Channel::magnitude).fold(f32::MIN_POSITIVE, f32::max);
        for (magnitude, channel) in magnitudes.iter_mut().zip(&channels[member]) {
            *magnitude = magnitude.max(channel.magnitude() / widest);
        }
    }
    let mut shares = vec![0f32; activation.channels];
    let mut is_depthwise = true;
    for layer in found.layers.iter().filter(|layer| layer.input().is_some_and(is_member)) {
        layer.filters.add_shares(&mut shares);
        is_depthwise &= matches!(layer.kind, Kind::Convolution { .. }) && layer.filters.inputs == 1;
    }
    // A channel that was quiet on the samples may not be so on other inputs.
    raise_to(&mut magnitudes, LEAST_MAGNITUDE);
    raise_to(&mut shares, LEAST_SHARE);
    let power = if is_depthwise { DEPTHWISE_POWER } else { POWER };
    let factor = |(magnitude, share): (&f32, &f32)| magnitude.powf(power) / share.sqrt().powf(1.0 - power);
    let factors: Vec<_> = magnitudes.iter().zip(&shares).map(factor).collect();
    let largest = factors.iter().copied().fold(0.0, f32::max);

    // A clipped value's range ends at its limit, so a channel that comes near that limit needs a factor near 1.
    let mut gain = largest.recip();
    for member in (0..channels.len()).filter(|&index| is_member(index)) {
        let limit = found.activations[member].limit.unwrap_or(f32::INFINITY);
        let needed =
            channels[member].iter().zip(&factors).map(|(channel, factor)| channel.high / factor / limit);
        gain = needed.fold(gain, f32::max);
    }
    factors.iter().map(|factor| (factor * gain).min(1.0)).collect()
}

/// Whether most of the channels that were ever active get enough levels from a range that ends at `limit`.
fn fill_their_range(channels: &[Channel], limit: f32) -> bool {
    let active = || channels.iter().filter(|channel| channel.high > 0.0);
    let narrow = active().filter(|channel| channel.high < limit * NARROW_SHARE).count();
    4 * narrow < active().count()
}

/// Raises each value to at least this share of the median of those that are not zero.
fn raise_to(values: &mut [f32], share: f32) {
    let mut sorted: Vec<_> = values.iter().copied().filter(|&value| value > 1e-6).collect();
    sorted.sort_by(f32::total_cmp);
    let least = sorted.get(sorted.len() / 2).map_or(1.0, |median| median * share);
    values.iter_mut().for_each(|value| *value = value.max(least));
}

/// The float graph, with each activation as a further output.
struct Probe<'a> {
    model: Model,
    activations: &'a [Activation],
}

impl<'a> Probe<'a> {
    fn new(float: &editable::Model, activations: &'a [Activation], threads: usize) -> Result<Self> {
        let mut probe = float.clone();
        for (index, activation) in activations.iter().enumerate() {
            let name = format!("modelet/probe/{index}");
            probe
                .graph
                .node
                .push(Node::new("Cast", &[&activation.name], &name).with_int("to", DataType::Float as i64));
            probe.graph.output.push(ValueInfo::new(&name, DataType::Float as i32, None));
        }
        Ok(Self { model: float_graph::load(probe, threads)?, activations })
    }

    /// Shows `observe` each activation's position, its values, and how many of them in a row belong to one channel.
    fn run(&self, what: &str, calls: &Calls, mut observe: impl FnMut(usize, &[f32], usize)) -> Result<()> {
        for inputs in progress::stage(what, Some(calls.len())).wrap_iter(calls.iter()) {
            let outputs = self.model.network().run(&inputs?, &Run::for_load())?;
            let probed = &outputs[outputs.len() - self.activations.len()..];
            for (index, (tensor, activation)) in probed.iter().zip(self.activations).enumerate() {
                let plane = tensor.shape().iter().rev().take(activation.later_axes).product();
                if let Data::F32(values) = tensor.data()
                    && !values.is_empty()
                    && is_finite(tensor)
                {
                    observe(index, values, plane);
                }
            }
        }
        Ok(())
    }
}
