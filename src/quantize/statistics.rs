//! What is kept of an activation's values, in memory that does not grow with the samples.

const BINS: usize = 2048;
const STEPS: f32 = 255.0;
/// How many places are tried for each end of a range.
const ENDS_TRIED: u8 = 64;
/// Rows have a steady low end if none reaches more than this many times as far below zero as they do on average.
const STEADY_SPREAD: f32 = 1.5;
/// Rounding errors cancel in the sums that follow, and errors from cutting off large values add up.
const CLIPPING_WEIGHT: f32 = 4.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Channel {
    /// Both ends take in zero, which bytes must hold exactly for the sake of padding.
    pub low: f32,
    pub high: f32,
    sum: f64,
    squares: f64,
    pub count: usize,
}

impl Channel {
    pub fn add(&mut self, values: &[f32]) {
        for &value in values {
            self.low = self.low.min(value);
            self.high = self.high.max(value);
            self.sum += f64::from(value);
            self.squares += f64::from(value) * f64::from(value);
        }
        self.count += values.len();
    }

    pub fn magnitude(&self) -> f32 {
        self.high.max(-self.low)
    }

    pub fn mean(&self) -> f32 {
        (self.sum / self.count.max(1) as f64) as f32
    }

    pub fn variance(&self) -> f32 {
        ((self.squares / self.count.max(1) as f64) as f32 - self.mean().powi(2)).max(0.0)
    }
}

/// A byte stands for `scale * (byte - zero_point)`.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub scale: f32,
    pub zero_point: u8,
}

pub(super) struct Histogram {
    low: f32,
    high: f32,
    counts: Vec<u64>,
}

impl Histogram {
    pub fn new(low: f32, high: f32) -> Self {
        // An activation that was always zero still needs a scale.
        Self { low, high: if high - low < 1e-20 { 1.0 } else { high }, counts: vec![0; BINS] }
    }

    /// Counts each value divided by `factor`. Zeros are left out, since every range holds them exactly.
    pub fn add(&mut self, values: &[f32], factor: f32) {
        let per_unit = BINS as f32 / (self.high - self.low);
        let (gain, offset) = (per_unit / factor, self.low * per_unit);
        for &value in values {
            self.counts[((value * gain - offset) as usize).min(BINS - 1)] += u64::from(value != 0.0);
        }
    }

    /// The range that ends at `limit` or below and leaves the least error. A narrower one rounds more finely,
    /// but cuts off more values.
    pub fn best_range(&self, limit: f32) -> Range {
        let best = |end: f32, error: &dyn Fn(f32) -> f32| {
            let ends = (1..=ENDS_TRIED).rev().map(|index| end * f32::from(index) / f32::from(ENDS_TRIED));
            ends.map(|end| (error(end), end)).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(end, |best| best.1)
        };
        let high = best(self.high.min(limit), &|high| self.error(self.low, high));
        let low = if self.low < 0.0 { best(self.low, &|low| self.error(low, high)) } else { 0.0 };
        let scale = (high - low).min(limit) / STEPS;
        Range { scale, zero_point: (-low / (high - low) * STEPS).round() as u8 }
    }

    /// The sum of the squared errors.
    fn error(&self, low: f32, high: f32) -> f32 {
        let (width, rounding) = ((self.high - self.low) / BINS as f32, ((high - low) / STEPS).powi(2) / 12.0);
        let of_bin = |(bin, &count): (usize, &u64)| {
            let value = self.low + (bin as f32 + 0.5) * width;
            count as f32 * (rounding + CLIPPING_WEIGHT * (value - value.max(low).min(high)).powi(2))
        };
        self.counts.iter().enumerate().filter(|(_, count)| **count > 0).map(of_bin).sum()
    }
}

/// The ranges of the single rows before a dense layer, such as a transformer's tokens.
#[derive(Default)]
pub(super) struct RowRanges {
    lowest: f32,
    below_zero: f64,
    widths: f64,
    squared_widths: f64,
    pub count: usize,
}

impl RowRanges {
    pub fn add(&mut self, row: &[f32], factors: &[f32]) {
        let scaled = row.iter().zip(factors).map(|(value, factor)| value / factor);
        let (low, high) = scaled.fold((0f32, 0f32), |(low, high), value| (low.min(value), high.max(value)));
        self.lowest = self.lowest.min(low);
        self.below_zero -= f64::from(low);
        self.widths += f64::from(high - low);
        self.squared_widths += f64::from(high - low).powi(2);
        self.count += 1;
    }

    pub fn typical_scale(&self) -> f32 {
        (self.squared_widths / self.count.max(1) as f64).sqrt() as f32 / STEPS
    }

    /// The lowest value, if rows all end near it, as they do after a `Relu` or a `Gelu`.
    pub fn steady_low(&self) -> Option<f32> {
        (-self.lowest <= STEADY_SPREAD * (self.below_zero / self.count as f64) as f32).then_some(self.lowest)
    }

    /// One for all rows. It leaves levels on both sides, since any row may have values of either sign.
    pub fn zero_point(&self) -> u8 {
        ((self.below_zero / self.widths * f64::from(STEPS)).round() as u8).clamp(16, 239)
    }
}
