//! Picture files into tensors of rows, columns and channels. As in TensorFlow, EXIF data turns nothing.

use super::arguments::{Inputs, Outputs, misused, reject, rejection, reserve, shaped, vector};
use super::jpeg::{Jpeg, Method, Window};
use super::png;
use crate::engine::onnxruntime::allocator::check_stop;
use crate::picture::{self, Encoded, ImageFormat, PictureError};
use crate::tensor::{DataType, Tensor};

/// The position of the input that gives a part to keep.
const WINDOW: usize = 5;

pub(super) fn refused(error: PictureError) -> ort::Error {
    rejection(error.to_string())
}

/// Takes a file; how many channels to give, or 0 for its own; a tensor of the type to give; whether to use the
/// accurate transform and to smooth colours, if it is a JPEG; and perhaps the part of a JPEG to keep.
pub(super) fn decode(inputs: &Inputs) -> Outputs {
    let (file, channels @ (0 | 1 | 3 | 4), datatype) =
        (inputs.text(0)?, inputs.size(1)?, inputs.tensor(2)?.datatype())
    else {
        return Err(misused());
    };
    let (shape, levels) = match picture::format_of(file) {
        Some(ImageFormat::Jpeg) => jpeg(inputs, file, channels)?,
        _ if inputs.count() > WINDOW => reject!("this is not a JPEG file; send the bytes of one"),
        Some(ImageFormat::Png) => return Ok(vec![png::decode(file, channels, datatype)?]),
        Some(ImageFormat::Bmp) => bmp(file, channels)?,
        _ => reject!("this is not a JPEG, PNG or BMP file; send the bytes of the picture's file"),
    };
    Ok(vec![widened(&shape, levels, datatype)?])
}

fn widened(shape: &[usize], levels: Vec<u8>, datatype: DataType) -> ort::Result<Tensor> {
    if datatype == DataType::U8 {
        return shaped(shape, levels);
    }
    reserve(levels.len(), size_of::<f32>())?;
    match datatype {
        DataType::U16 => shaped(shape, levels.into_iter().map(|level| u16::from(level) << 8).collect()),
        _ => shaped(shape, levels.into_iter().map(|level| f32::from(level) * (1.0 / 255.0)).collect()),
    }
}

fn jpeg(inputs: &Inputs, file: &[u8], channels: usize) -> ort::Result<([usize; 3], Vec<u8>)> {
    let mut jpeg = Jpeg::open(file).map_err(refused)?;
    let channels = match (channels, jpeg.component_count()) {
        (4, _) | (1, 4) => reject!("the model takes {channels} channels, which this JPEG cannot give"),
        (0, own) => own.min(3),
        _ => channels,
    };
    let mut window = Window { rows: 0..jpeg.height, columns: 0..jpeg.width };
    if inputs.count() > WINDOW {
        let wanted = inputs.vector::<i32>(WINDOW)?;
        let &[top @ (0..), left @ (0..), height @ (1..), width @ (1..)] = wanted else {
            reject!("{wanted:?} is not the top, left, height and width of a part of a picture")
        };
        let span = |start: i32, length: i32| start as usize..start as usize + length as usize;
        window = Window { rows: span(top, height), columns: span(left, width) };
        if window.rows.end > jpeg.height || window.columns.end > jpeg.width {
            reject!("a picture of {} x {} pixels does not have the part {wanted:?}", jpeg.width, jpeg.height);
        }
    }
    reserve(1, jpeg.bytes_to_decode())?;
    while jpeg.read_next_scan().map_err(refused)? {
        check_stop()?;
    }
    let method = if inputs.flag(3)? { Method::Accurate } else { Method::Fast };
    let levels = jpeg.into_pixels(&window, channels, method, inputs.flag(4)?).map_err(refused)?;
    Ok(([window.rows.len(), window.columns.len(), channels], levels))
}

/// TensorFlow takes a BMP's bytes as they are, ignoring palettes and masks, so only plain colour is accepted.
fn bmp(file: &[u8], channels: usize) -> ort::Result<([usize; 3], Vec<u8>)> {
    const BITS_PER_PIXEL: usize = 28;
    let encoded = Encoded::open(file).map_err(refused)?;
    if file.get(BITS_PER_PIXEL) != Some(&24) || !matches!(channels, 0 | 3) {
        reject!("this BMP is not in 24-bit colour, or the model does not take colour; send a PNG or a JPEG");
    }
    reserve(1, encoded.bytes_to_decode())?;
    let picture = encoded.decode_as_stored().map_err(refused)?.into_rgb8();
    Ok(([picture.height() as usize, picture.width() as usize, 3], picture.into_raw()))
}

/// Takes a JPEG, and gives its height, width and channels.
pub(super) fn jpeg_shape(inputs: &Inputs) -> Outputs {
    let jpeg = Jpeg::open(inputs.text(0)?).map_err(refused)?;
    Ok(vec![vector([jpeg.height, jpeg.width, jpeg.component_count()].map(|extent| extent as i64).to_vec())?])
}
