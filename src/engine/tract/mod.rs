//! tract, which is compiled in.

pub(super) mod values;
