//! Rounds a layer's weights to bytes, with a step for each output channel.

use super::calibrate::Encoding;

/// Without VNNI, x86 adds two products of bytes in 16 bits. With weights up to this, that cannot overflow, so
/// every engine is exact on every processor, and may use its fastest kernel.
const LARGEST_LEVEL: f32 = 64.0;
/// A table's rows are looked up and never summed.
const LARGEST_TABLE_LEVEL: f32 = 127.0;
/// A convolution's bias is a 32-bit count of steps, with room for the sum beside it.
const LARGEST_BIAS: f32 = (1 << 28) as f32;
/// A filter of at most this many weights may lie much closer to one grid than to the next.
const FEW_WEIGHTS: usize = 32;

pub(super) struct Filters {
    /// By output channel, then input channel, then position in the kernel.
    pub values: Vec<f32>,
    /// One for each output channel.
    pub bias: Vec<f32>,
    /// How many channels each filter reads.
    pub inputs: usize,
    pub groups: usize,
}

/// Filters for an input whose channels have been divided by their factors.
pub(super) struct Rounded {
    pub levels: Vec<i8>,
    pub steps: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Filters {
    fn length(&self) -> usize {
        self.values.len() / self.bias.len()
    }

    fn kernel_size(&self) -> usize {
        self.length() / self.inputs
    }

    /// Each filter, after the first channel that it reads.
    fn each(&self) -> impl Iterator<Item = (usize, &[f32])> {
        let per_group = self.bias.len() / self.groups;
        let filters = self.values.chunks(self.length()).enumerate();
        filters.map(move |(output, filter)| (output / per_group * self.inputs, filter))
    }

    /// Makes the layer scale and then shift each of its output channels.
    pub fn transform(&mut self, scales: &[f32], shifts: &[f32]) {
        let length = self.length();
        for (output, filter) in self.values.chunks_mut(length).enumerate() {
            self.bias[output] = self.bias[output] * scales[output] + shifts[output];
            if scales[output] != 1.0 {
                filter.iter_mut().for_each(|weight| *weight *= scales[output]);
            }
        }
    }

    /// Adds to each input channel the squares of its weights, as shares of their filters' squares.
    pub fn add_shares(&self, shares: &mut [f32]) {
        let squares = |weights: &[f32]| weights.iter().map(|weight| weight * weight).sum::<f32>();
        for (first, filter) in self.each() {
            let whole = squares(filter).max(f32::MIN_POSITIVE);
            for (share, kernel) in shares[first..].iter_mut().zip(filter.chunks(self.kernel_size())) {
                *share += squares(kernel) / whole;
            }
        }
    }

    pub fn round(&self, input: &Encoding) -> Rounded {
        let (size, mut rounded) = (self.kernel_size(), Rounded::empty());
        for ((first, filter), &bias) in self.each().zip(&self.bias) {
            let kernels = filter.chunks(size).zip(&input.factors[first..]);
            let scaled: Vec<_> =
                kernels.flat_map(|(kernel, factor)| kernel.iter().map(move |w| w * factor)).collect();
            let finest = bias.abs() / input.range.scale / LARGEST_BIAS;
            let step = best_step(&scaled, size, &input.variances[first..]).max(finest);

            // Rounding errors times the inputs' means would shift the output. The bias takes that back.
            let mut shift = 0.0;
            for (kernel, mean) in scaled.chunks(size).zip(&input.means[first..]) {
                shift += round_kernel(kernel, step, &mut rounded.levels) * step * mean;
            }
            rounded.steps.push(step);
            rounded.bias.push(bias - shift);
        }
        rounded
    }

    pub fn round_table(&self) -> Rounded {
        let mut rounded = Rounded::empty();
        for (_, row) in self.each() {
            let step = largest(row) / LARGEST_TABLE_LEVEL;
            rounded.levels.extend(row.iter().map(|value| (value / step).round() as i8));
            rounded.steps.push(step);
        }
        rounded
    }
}

impl Rounded {
    fn empty() -> Self {
        Self { levels: Vec::new(), steps: Vec::new(), bias: Vec::new() }
    }
}

/// Never zero, since steps are divided by.
fn largest(values: &[f32]) -> f32 {
    values.iter().fold(1e-12, |largest, value| largest.max(value.abs()))
}

fn level(weight: f32, step: f32) -> f32 {
    (weight / step).round().clamp(-LARGEST_LEVEL, LARGEST_LEVEL)
}

/// The step that leaves the least error in the filter's output. It may cut off the largest weights.
fn best_step(filter: &[f32], kernel_size: usize, variances: &[f32]) -> f32 {
    let error = |step: f32| -> f32 {
        let squares =
            |kernel: &[f32]| kernel.iter().map(|&w| (level(w, step) * step - w).powi(2)).sum::<f32>();
        filter.chunks(kernel_size).zip(variances).map(|(kernel, variance)| squares(kernel) * variance).sum()
    };
    let (count, spacing) = if filter.len() <= FEW_WEIGHTS { (32_u8, 0.01) } else { (4, -0.08) };
    let fitting = largest(filter) / LARGEST_LEVEL;
    let steps = (0..count).map(|index| fitting * (1.0 + spacing * f32::from(index)));
    steps.map(|step| (error(step), step)).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(fitting, |best| best.1)
}

/// Neighbouring pixels are alike, so a kernel's errors matter less if they cancel. The weights that are nearest
/// to halfway are rounded the other way until they do. Returns the sum of the errors, in steps.
fn round_kernel(kernel: &[f32], step: f32, all_levels: &mut Vec<i8>) -> f32 {
    let start = all_levels.len();
    all_levels.extend(kernel.iter().map(|&weight| level(weight, step) as i8));
    let levels = &mut all_levels[start..];
    let error = |levels: &[i8], at: usize| f32::from(levels[at]) - kernel[at] / step;
    let mut sum: f32 = (0..kernel.len()).map(|at| error(levels, at)).sum();
    while sum.abs() > 0.5 {
        let sign = sum.signum();
        let may_move = |&at: &usize| {
            error(levels, at) * sign > 0.0 && (f32::from(levels[at]) - sign).abs() <= LARGEST_LEVEL
        };
        let by_error = |&a: &usize, &b: &usize| error(levels, a).abs().total_cmp(&error(levels, b).abs());
        let Some(at) = (0..kernel.len()).filter(may_move).max_by(by_error) else { break };
        levels[at] -= sign as i8;
        sum -= sign;
    }
    sum
}
