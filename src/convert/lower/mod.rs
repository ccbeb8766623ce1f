//! Lowerings that TFLite and TensorFlow share, one module for each family of operators.
//!
//! They follow TensorFlow's meaning. Shapes, axes and indices may be INT32 or INT64.

pub mod audio;
pub mod blocks;
pub mod boxes;
pub mod checks;
pub mod conv;
pub mod elementwise;
pub mod index;
pub mod list;
pub mod lookup;
pub mod matmul;
pub mod pad;
pub mod reduce;
pub mod resize;
pub mod shape;
pub mod slice;
pub mod spectral;
