//! Picture files into pixels, and pixels to another size.
//!
//! Decoding has two steps, so that the caller can ask for memory between them: [`Encoded::open`] reads only
//! the header, and [`Encoded::decode`] the rest.

mod container;
pub mod folder;
#[cfg(test)]
mod fuzz;
mod jpeg;
mod leftover;
mod orientation;
mod pixels;
mod resize;
mod tiff;

use std::io::Cursor;

pub use container::end_of_jpeg_scans;
use image::metadata::Orientation;
pub use image::{DynamicImage, ImageFormat};
use image::{ImageDecoder, ImageError, ImageReader, Limits};
pub use leftover::is_jpeg_padding;
pub use pixels::Pixels;
pub use resize::{Order, Span};

use self::jpeg::Jpeg;
use crate::panics;

/// The largest industrial cameras have 151 megapixels.
pub const MAX_PIXELS: u64 = 160_000_000;
/// The longest side that a JPEG can have. It also bounds what resizing a very narrow picture takes.
pub const MAX_SIDE: u32 = 65_535;
/// What a decoder may allocate for colour profiles, text and its own tables.
const MAX_METADATA_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum PictureError {
    #[error("this is not a JPEG, PNG, BMP, TIFF or WebP file; send the bytes of the picture's file")]
    Unrecognised,
    #[error("the picture is cut short or damaged: {0}")]
    Damaged(String),
    #[error("this kind of picture cannot be read: {0}; save it as a PNG or a JPEG")]
    Unsupported(String),
    #[error(
        "the picture has {width} x {height} pixels, and the limit is {} million in all and {MAX_SIDE} on a \
         side; send a smaller one",
        MAX_PIXELS / 1_000_000
    )]
    TooLarge { width: u32, height: u32 },
}

impl From<ImageError> for PictureError {
    fn from(error: ImageError) -> Self {
        match error {
            ImageError::Unsupported(why) => Self::Unsupported(why.to_string()),
            ImageError::Limits(_) => {
                Self::Damaged("it describes far more data than its pixels need".to_owned())
            }
            other => Self::Damaged(other.to_string()),
        }
    }
}

/// The format that a file's first bytes announce, if it is one that can be decoded.
pub fn format_of(bytes: &[u8]) -> Option<ImageFormat> {
    use ImageFormat::{Bmp, Jpeg, Png, Tiff, WebP};
    let format = image::guess_format(bytes).ok().or(tiff::is_big_tiff(bytes).then_some(Tiff));
    format.filter(|format| matches!(format, Jpeg | Png | Bmp | Tiff | WebP))
}

/// A picture whose header has been read, and whose size is within the limits.
pub struct Encoded<'a> {
    decoder: Decoder<'a>,
    orientation: Orientation,
    pixel_count: usize,
    decoding_bytes: usize,
}

enum Decoder<'a> {
    Jpeg(Box<Jpeg<'a>>),
    Other(Box<dyn ImageDecoder + 'a>),
}

impl<'a> Encoded<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, PictureError> {
        let format = format_of(bytes).ok_or(PictureError::Unrecognised)?;
        contain(|| if format == ImageFormat::Jpeg { Self::jpeg(bytes) } else { Self::other(bytes, format) })
    }

    fn jpeg(bytes: &'a [u8]) -> Result<Self, PictureError> {
        let jpeg = Jpeg::open(bytes)?;
        let pixel_count = count_within_limits(jpeg.size())?;
        Ok(Self {
            orientation: orientation::of(bytes, ImageFormat::Jpeg),
            pixel_count,
            decoding_bytes: jpeg.bytes_to_decode(),
            decoder: Decoder::Jpeg(Box::new(jpeg)),
        })
    }

    fn other(bytes: &'a [u8], format: ImageFormat) -> Result<Self, PictureError> {
        let limits = |bytes: usize| {
            let mut limits = Limits::no_limits();
            limits.max_alloc = Some(bytes as u64);
            limits
        };
        let own = if format == ImageFormat::Tiff { tiff::screen(bytes)? } else { None };
        let mut decoder: Box<dyn ImageDecoder + 'a> = if let Some(own) = own {
            Box::new(own)
        } else {
            let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
            reader.limits(limits(MAX_METADATA_BYTES));
            Box::new(reader.into_decoder()?)
        };
        let pixel_count = count_within_limits(decoder.dimensions())?;
        container::require_whole(bytes, format, decoder.dimensions())?;
        let decoded_bytes = decoder.total_bytes() as usize;
        let decoding_bytes = match format {
            // These decode into a buffer of their own first, which may have a fourth channel.
            ImageFormat::Tiff | ImageFormat::WebP => decoded_bytes * 7 / 3,
            _ => decoded_bytes,
        };
        decoder.set_limits(limits(decoding_bytes + bytes.len() + MAX_METADATA_BYTES))?;
        let orientation = orientation::of(bytes, format);
        Ok(Self { decoder: Decoder::Other(decoder), orientation, pixel_count, decoding_bytes })
    }

    /// The most memory that decoding takes at one time.
    pub fn bytes_to_decode(&self) -> usize {
        let color = match &self.decoder {
            Decoder::Jpeg(jpeg) => jpeg.color(),
            Decoder::Other(decoder) => decoder.color_type(),
        };
        let copies = if self.orientation == Orientation::NoTransforms { 1 } else { 2 };
        self.decoding_bytes.max(copies * self.pixel_count * usize::from(color.bytes_per_pixel()))
    }

    /// Makes decoding fail early once `is_stopped` says so. A JPEG of many scans can otherwise take a minute.
    pub fn stop_when(&mut self, is_stopped: impl Fn() -> bool + Send + Sync + 'static) {
        if let Decoder::Jpeg(jpeg) = &mut self.decoder {
            jpeg.is_stopped = Box::new(is_stopped);
        }
    }

    /// The picture as a viewer shows it, which is turned as its EXIF or XMP data says.
    pub fn decode(self) -> Result<DynamicImage, PictureError> {
        let orientation = self.orientation;
        let mut picture = self.decode_as_stored()?;
        picture.apply_orientation(orientation);
        Ok(picture)
    }

    /// The picture in grey or RGB, of 8 or 16 bits, with its alpha if it has any. It is not turned.
    pub fn decode_as_stored(self) -> Result<DynamicImage, PictureError> {
        contain(|| match self.decoder {
            Decoder::Jpeg(jpeg) => jpeg.decode(),
            Decoder::Other(decoder) => Ok(DynamicImage::from_decoder(decoder)?),
        })
    }
}

fn count_within_limits((width, height): (u32, u32)) -> Result<usize, PictureError> {
    match u64::from(width) * u64::from(height) {
        0 => Err(PictureError::Damaged("its header gives it no pixels".to_owned())),
        count if count > MAX_PIXELS || width.max(height) > MAX_SIDE => {
            Err(PictureError::TooLarge { width, height })
        }
        count => Ok(count as usize),
    }
}

fn contain<T>(work: impl FnOnce() -> Result<T, PictureError>) -> Result<T, PictureError> {
    panics::catch(work).unwrap_or_else(|why| Err(PictureError::Damaged(format!("the decoder failed: {why}"))))
}
