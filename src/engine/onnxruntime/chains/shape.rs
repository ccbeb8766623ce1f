//! The geometry of a convolution.

/// How the kernel moves along the height or the width.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub kernel: usize,
    pub stride: usize,
    pub before: usize,
    pub after: usize,
}

impl Axis {
    pub(super) fn padded(self, extent: usize) -> usize {
        self.before + extent + self.after
    }

    pub(super) fn output(self, extent: usize) -> Option<usize> {
        Some(self.padded(extent).checked_sub(self.kernel)? / self.stride + 1)
    }

    /// How much of the padded input this many outputs read. There must be one at least.
    pub(super) fn reach(self, outputs: usize) -> usize {
        (outputs - 1) * self.stride + self.kernel
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub down: Axis,
    pub across: Axis,
    pub inputs: usize,
    pub outputs: usize,
    /// Each output channel reads only the input channel of the same number.
    pub depthwise: bool,
}

impl Shape {
    pub(super) fn inputs_of_a_filter(self) -> usize {
        if self.depthwise { 1 } else { self.inputs }
    }

    /// How many products make one output.
    pub(super) fn terms(self) -> usize {
        self.down.kernel * self.across.kernel * self.inputs_of_a_filter()
    }

    /// Whether its output is as high and as wide as its input.
    pub(super) fn keeps_extents(self) -> bool {
        [self.down, self.across].iter().all(|axis| axis.stride == 1 && axis.padded(1) == axis.kernel)
    }
}
