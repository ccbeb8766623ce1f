//! Runs a few layers over an image band by band, so that what passes between them stays in the cache.

use std::cell::Cell;
use std::collections::TryReserveError;
use std::ops::Range;

use super::arithmetic::{Arithmetic, Vector};
use super::layer::{Layer, Rows};

/// What a band's buffers may take, unless the weights, which each band reads again, take more.
const BAND_BYTES: usize = 512 << 10;
/// Callers choose the image's width, so a thread keeps no more than this between requests.
const MOST_KEPT_BYTES: usize = 4 << 20;

thread_local! {
    static SCRATCH: Cell<Vec<Vector>> = const { Cell::new(Vec::new()) };
}

pub(super) struct Chain<A> {
    pub layers: Vec<Layer<A>>,
    /// The input is added to the last layer's sums.
    pub adds_input: bool,
}

impl<A: Arithmetic> Chain<A> {
    /// How many go in and how many come out.
    pub(super) fn channels(&self) -> [usize; 2] {
        [self.layers[0].shape().inputs, self.layers[self.layers.len() - 1].shape().outputs]
    }

    pub(super) fn keeps_shape(&self) -> bool {
        let mut axes = self.layers.iter().flat_map(|layer| [layer.shape().down, layer.shape().across]);
        self.channels()[0] == self.channels()[1]
            && axes.all(|axis| axis.stride == 1 && axis.padded(1) == axis.kernel)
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
        let room = BAND_BYTES.max(self.layers.iter().map(Layer::weight_bytes).sum()) / size_of::<Vector>();
        let fits = |&band: &usize| self.buffer_sizes(extents, band).iter().sum::<usize>() <= room;
        let tallest = (2..=rows.len()).take_while(fits).last().unwrap_or(1);
        let band = rows.len().div_ceil(rows.len().div_ceil(tallest));

        let sizes = self.buffer_sizes(extents, band);
        let mut scratch = SCRATCH.take();
        let lacking = sizes.iter().sum::<usize>().saturating_sub(scratch.len());
        scratch.try_reserve_exact(lacking)?;
        scratch.resize(scratch.len() + lacking, Vector::default());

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

    /// The vectors that hold each layer's input while the last makes `band` rows.
    fn buffer_sizes(&self, extents: &[[usize; 2]], band: usize) -> Vec<usize> {
        let (mut sizes, mut rows) = (vec![0; self.layers.len()], band);
        for (index, shape) in self.layers.iter().map(Layer::shape).enumerate().rev() {
            let [height, width] = extents[index];
            rows = shape.down.reach(rows);
            sizes[index] = (rows * shape.across.padded(width) * shape.inputs)
                .div_ceil(size_of::<Vector>() / size_of::<A::Element>())
                + 1;
            rows = rows.min(height);
        }
        sizes
    }
}

struct Stage<'a, A: Arithmetic> {
    layer: &'a Layer<A>,
    input: [usize; 2],
    output_width: usize,
    buffer: &'a mut [A::Element],
    /// The rows of the padded input that are in the buffer.
    held: Range<usize>,
}

/// Writes those rows of the last stage's output. Each call must ask for later rows than the one before.
fn produce<A: Arithmetic>(
    stages: &mut [Stage<A>],
    image: &Rows<&[A::Element]>,
    rows: Range<usize>,
    target: Rows<&mut [A::Element]>,
    addend: Option<&[A::Element]>,
) {
    let Some((stage, earlier)) = stages.split_last_mut() else {
        for (row, line) in rows.zip(target.elements.chunks_mut(target.pitch)) {
            line[..image.pitch].copy_from_slice(&image.elements[row * image.pitch..][..image.pitch]);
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
