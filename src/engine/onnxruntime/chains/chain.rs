//! Runs a few layers over an image band by band, so that what passes between them stays in the cache.

use std::cell::Cell;
use std::collections::TryReserveError;
use std::ops::Range;

use super::arithmetic::Arithmetic;
use super::layer::{Convolution, Layer, Rows};
use super::vector::{CacheLine, Vector};

/// Callers choose the image's width, so a thread keeps no more than this between requests.
const MOST_KEPT_BYTES: usize = 4 << 20;

thread_local! {
    static SCRATCH: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) };
}

pub(super) struct Chain<A, V> {
    layers: Vec<Layer<A, V>>,
    /// The input is added to the last layer's sums.
    adds_input: bool,
    /// The most that a band's buffers may take.
    band_bytes: usize,
}

impl<A: Arithmetic, V: Vector> Chain<A, V> {
    pub(super) fn pack(convolutions: Vec<Convolution<A>>, adds_input: bool) -> Self {
        let layers: Vec<_> = convolutions.into_iter().map(Layer::pack).collect();
        // Each band reads all the weights again, so a chain with large weights may use as much as they take.
        let band_bytes = V::BAND_BYTES.max(layers.iter().map(Layer::weight_bytes).sum());
        Self { layers, adds_input, band_bytes }
    }

    /// The channels of the input and of the output.
    pub(super) fn channels(&self) -> [usize; 2] {
        [self.layers[0].shape().inputs, self.layers[self.layers.len() - 1].shape().outputs]
    }

    /// The height and width before each layer and after the last. None if the image is too small.
    pub(super) fn extents(&self, input: [usize; 2]) -> Option<Vec<[usize; 2]>> {
        let mut extents = vec![Some(input).filter(|input| !input.contains(&0))?];
        for (index, shape) in self.layers.iter().map(Layer::shape).enumerate() {
            let [height, width] = extents[index];
            extents.push([shape.down.output(height)?, shape.across.output(width)?]);
        }
        Some(extents)
    }

    /// Fills `target` with those rows of the output.
    pub(super) fn run(
        &self,
        extents: &[[usize; 2]],
        image: &[A::Element],
        rows: Range<usize>,
        target: &mut [A::Element],
    ) -> Result<(), TryReserveError> {
        let band = rows.len().div_ceil(rows.len().div_ceil(self.tallest_band(extents)));

        let sizes = self.buffer_sizes(extents, band);
        let mut scratch = SCRATCH.take();
        let lacking = sizes.iter().sum::<usize>().saturating_sub(scratch.len());
        scratch.try_reserve_exact(lacking)?;
        scratch.resize(scratch.len() + lacking, CacheLine::default());

        let mut free = &mut scratch[..];
        let mut stages: Vec<_> = (self.layers.iter().zip(extents.windows(2)).zip(sizes))
            .map(|((layer, extents), size)| Stage {
                layer,
                input: extents[0],
                output_width: extents[1][1],
                buffer: bytemuck::cast_slice_mut(free.split_off_mut(..size).expect("the sizes were summed")),
                held: 0..0,
            })
            .collect();
        let pitch = target.len() / rows.len();
        let image = Rows { elements: image, pitch: image.len() / extents[0][0] };
        for (start, elements) in rows.step_by(band).zip(target.chunks_mut(band * pitch)) {
            let addend = self.adds_input.then(|| &image.elements[start * pitch..]);
            produce(
                &mut stages,
                &image,
                start..start + elements.len() / pitch,
                Rows { elements, pitch },
                addend,
            );
        }
        if size_of_val(&scratch[..]) <= MOST_KEPT_BYTES {
            SCRATCH.set(scratch);
        }
        Ok(())
    }

    /// The most memory that [`Self::run`] takes for this many rows of the output.
    pub(super) fn scratch_bytes(&self, extents: &[[usize; 2]], rows: usize) -> usize {
        let sizes = self.buffer_sizes(extents, rows.min(self.tallest_band(extents)));
        sizes.iter().sum::<usize>().saturating_mul(size_of::<CacheLine>())
    }

    /// The most rows of the output that can be made at once within `band_bytes`, and at least one.
    fn tallest_band(&self, extents: &[[usize; 2]]) -> usize {
        // What the buffers take for a band's first row, and for each further row.
        let (mut first, mut further) = (0, 0);
        let (mut rows, mut stride) = (1, 1);
        for (shape, [_, width]) in self.layers.iter().map(Layer::shape).zip(extents).rev() {
            let row_bytes = shape.across.padded(*width) * shape.inputs * size_of::<A::Operand<V>>();
            (rows, stride) = (shape.down.reach(rows), stride * shape.down.stride);
            (first, further) = (first + rows * row_bytes, further + stride * row_bytes);
        }
        1 + self.band_bytes.saturating_sub(first) / further
    }

    /// How many cache lines each layer's input takes while the last layer makes `band` rows, with one to spare.
    fn buffer_sizes(&self, extents: &[[usize; 2]], band: usize) -> Vec<usize> {
        let (mut sizes, mut rows) = (vec![0; self.layers.len()], band);
        for (index, shape) in self.layers.iter().map(Layer::shape).enumerate().rev() {
            let [height, width] = extents[index];
            rows = shape.down.reach(rows);
            sizes[index] = (rows * shape.across.padded(width) * shape.inputs)
                .div_ceil(size_of::<CacheLine>() / size_of::<A::Operand<V>>())
                + 1;
            rows = rows.min(height);
        }
        sizes
    }
}

struct Stage<'a, A: Arithmetic, V: Vector> {
    layer: &'a Layer<A, V>,
    input: [usize; 2],
    output_width: usize,
    buffer: &'a mut [A::Operand<V>],
    /// The rows of the padded input that are in the buffer.
    held: Range<usize>,
}

/// Writes those rows of the last stage's output. Each call must ask for later rows than the one before.
fn produce<A: Arithmetic, V: Vector, T: From<A::Element>>(
    stages: &mut [Stage<A, V>],
    image: &Rows<&[A::Element]>,
    rows: Range<usize>,
    target: Rows<&mut [T]>,
    addend: Option<&[A::Element]>,
) {
    let Some((stage, earlier)) = stages.split_last_mut() else {
        for (row, line) in rows.zip(target.elements.chunks_mut(target.pitch)) {
            for (operand, &element) in
                line.iter_mut().zip(&image.elements[row * image.pitch..][..image.pitch])
            {
                *operand = element.into();
            }
        }
        return;
    };
    let (shape, [height, width]) = (stage.layer.shape(), stage.input);
    let (top, pitch) = (shape.down.before, shape.across.padded(width) * shape.inputs);
    let (left, right) = (shape.across.before * shape.inputs, (shape.across.before + width) * shape.inputs);
    let first = rows.start * shape.down.stride;
    let needed = first..first + shape.down.reach(rows.len());

    let kept = stage.held.end.saturating_sub(first);
    let end = stage.held.len() * pitch;
    stage.buffer.copy_within(end - kept * pitch..end, 0);
    let inside = (first + kept).max(top)..needed.end.min(top + height);
    for (row, line) in needed.clone().zip(stage.buffer.chunks_mut(pitch)).skip(kept) {
        if inside.contains(&row) {
            line[..left].fill(stage.layer.padding());
            line[right..].fill(stage.layer.padding());
        } else {
            line.fill(stage.layer.padding());
        }
    }
    if !inside.is_empty() {
        let elements = &mut stage.buffer[(inside.start - first) * pitch + left..];
        produce(earlier, image, inside.start - top..inside.end - top, Rows { elements, pitch }, None);
    }
    stage.held = needed;
    stage.layer.apply(
        Rows { elements: stage.buffer, pitch },
        target,
        addend,
        [rows.len(), stage.output_width],
    );
}
