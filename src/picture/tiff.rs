//! The kinds of TIFF that the `image` crate must not be given, or cannot read.

use std::io::Cursor;

use image::error::DecodingError;
use image::{ColorType, ImageDecoder, ImageError, ImageFormat, ImageResult};
use tiff::TiffError;
use tiff::decoder::Decoder;
use tiff::tags::Tag;

use super::PictureError;

pub(super) fn is_big_tiff(bytes: &[u8]) -> bool {
    bytes.starts_with(b"II+\0\x08\0\0\0") || bytes.starts_with(b"MM\0+\0\x08\0\0")
}

impl From<TiffError> for PictureError {
    fn from(error: TiffError) -> Self {
        match error {
            TiffError::UnsupportedError(why) => Self::Unsupported(why.to_string()),
            other => Self::Damaged(other.to_string()),
        }
    }
}

/// Refuses the kinds that cannot be read, and gives a decoder only for the kind that `image` lacks.
pub(super) fn screen(bytes: &[u8]) -> Result<Option<GreyWithAlpha<'_>>, PictureError> {
    const OLD_JPEG: u32 = 6;
    const JPEG: u32 = 7;
    const SIGNED: u32 = 2;
    const FLOAT: u32 = 3;
    const IN_PLANES: u32 = 2;
    const BLACK_IS_ZERO: u32 = 1;
    let mut decoder = Decoder::new(Cursor::new(bytes))?;
    let mut first = |tag| -> Result<Option<u32>, TiffError> {
        Ok(decoder.find_tag_unsigned_vec::<u32>(tag)?.and_then(|values| values.first().copied()))
    };
    let refuse = |why: &str| Err(PictureError::Unsupported(why.to_owned()));
    // The JPEG inside has a size of its own, which the library decodes with no limit.
    if matches!(first(Tag::Compression)?, Some(OLD_JPEG | JPEG)) {
        return refuse("it is a TIFF with JPEG compression");
    }
    match first(Tag::SampleFormat)? {
        Some(SIGNED) => return refuse("its samples are signed, so no level is known to be black"),
        Some(FLOAT) => return refuse("its samples are floats, of no stated range"),
        _ => {}
    }
    let channels = first(Tag::SamplesPerPixel)?.unwrap_or(1);
    let has_planes = channels > 1 && first(Tag::PlanarConfiguration)? == Some(IN_PLANES);
    if has_planes && first(Tag::TileWidth)?.is_some() {
        return refuse("it is a TIFF with separate tiles for each channel");
    }
    if channels != 2 || has_planes || first(Tag::PhotometricInterpretation)? != Some(BLACK_IS_ZERO) {
        return Ok(None);
    }
    let color = match first(Tag::BitsPerSample)? {
        Some(8) => ColorType::La8,
        Some(16) => ColorType::La16,
        _ => return Ok(None),
    };
    Ok(Some(GreyWithAlpha { size: decoder.dimensions()?, color, decoder }))
}

pub(super) struct GreyWithAlpha<'a> {
    decoder: Decoder<Cursor<&'a [u8]>>,
    size: (u32, u32),
    color: ColorType,
}

impl ImageDecoder for GreyWithAlpha<'_> {
    fn dimensions(&self) -> (u32, u32) {
        self.size
    }

    fn color_type(&self) -> ColorType {
        self.color
    }

    fn read_image(mut self, samples: &mut [u8]) -> ImageResult<()> {
        let damaged =
            |why: TiffError| ImageError::Decoding(DecodingError::new(ImageFormat::Tiff.into(), why));
        self.decoder.read_image_bytes(samples).map_err(damaged)
    }

    fn read_image_boxed(self: Box<Self>, samples: &mut [u8]) -> ImageResult<()> {
        (*self).read_image(samples)
    }
}
