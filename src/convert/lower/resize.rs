//! Resizing images that have channels last.

use super::conv::channels_last;
use super::shape::{as_vector, concat, count_to, extent, extents, permute};
use super::slice::along;
use crate::convert::graph::{Builder, Lowered, Value, invalid};
use crate::tensor::DataType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Bilinear,
    Nearest,
}

/// Where an output pixel lies in the input. With neither set, the top left corners coincide.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub align_corners: bool,
    pub half_pixel_centers: bool,
}

/// `size` holds the new height and width.
pub fn resize(b: &mut Builder, method: Method, x: Value, size: Value, grid: Grid) -> Lowered {
    let (x, size) = (permute(b, x, &[0, 3, 1, 2])?, as_vector(b, size)?);
    let resized = match method {
        Method::Bilinear => {
            let coordinates = match (grid.align_corners, grid.half_pixel_centers) {
                (true, true) => invalid!("it has both align_corners and half_pixel_centers"),
                (true, false) => "align_corners",
                (false, true) => "half_pixel",
                (false, false) => "asymmetric",
            };
            interpolate(b, x, size, "linear", coordinates)?
        }
        Method::Nearest => nearest(b, x, size, grid)?,
    };
    channels_last(b, resized)
}

fn interpolate(b: &mut Builder, x: Value, size: Value, mode: &str, coordinates: &str) -> Lowered {
    let leading = extents(b, x, 0..2)?;
    let shape = concat(b, &[leading, size], 0)?;
    let attrs = [("mode", mode), ("coordinate_transformation_mode", coordinates), ("nearest_mode", "floor")];
    b.op_with(
        "Resize",
        &[x, Value::ABSENT, Value::ABSENT, shape],
        attrs.map(|(name, text)| (name, text.into())),
    )
}

/// The engines round coordinates differently from TensorFlow, and would sometimes pick the neighbouring
/// pixel. So their Resize is used only to double each pixel, once or more.
fn nearest(b: &mut Builder, x: Value, size: Value, grid: Grid) -> Lowered {
    let sources = [nearest_sources(b, x, 2, size, grid)?, nearest_sources(b, x, 3, size, grid)?];
    let doubles = |(axis, &sources): (i64, &Value)| {
        let (Ok(sources), Some(from @ 1..)) = (b.known_ints(sources, ""), b.dim(x, axis)) else {
            return false;
        };
        let times = sources.len() / from;
        times.is_power_of_two() && (0..from * times).map(|i| (i / times) as i64).eq(sources)
    };
    if (2..).zip(&sources).all(doubles) {
        return interpolate(b, x, size, "nearest", "asymmetric");
    }
    (2..).zip(sources).try_fold(x, |x, (axis, sources): (i64, _)| {
        b.op_with("Gather", &[x, sources], [("axis", axis.into())])
    })
}

/// The input position of each output position, by TensorFlow's own single-precision steps.
fn nearest_sources(b: &mut Builder, x: Value, axis: usize, size: Value, grid: Grid) -> Lowered {
    let (from, to) = (extent(b, x, axis)?, along(b, size, 0, axis as i64 - 2, axis as i64 - 1)?);
    let places = count_to(b, to)?;
    let [from, to, places] = [from, to, places].map(|integers| b.cast(integers, DataType::F32));
    let (from, to, mut places) = (from?, to?, places?);
    let last = b.op_scalar("Sub", from, 1.0)?;
    let scale = if grid.align_corners {
        let gaps = b.op_scalar("Sub", to, 1.0)?;
        let gaps = b.op_scalar("Max", gaps, 1.0)?;
        b.op("Div", &[last, gaps])?
    } else {
        b.op("Div", &[from, to])?
    };
    if grid.half_pixel_centers {
        places = b.op_scalar("Add", places, 0.5)?;
    }
    places = b.op("Mul", &[places, scale])?;
    if grid.align_corners {
        places = b.op_scalar("Add", places, 0.5)?;
    }
    let places = b.op("Floor", &[places])?;
    let places = b.op("Min", &[places, last])?;
    b.cast(places, DataType::I32)
}
