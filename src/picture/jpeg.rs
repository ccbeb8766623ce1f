//! JPEG, through zune-jpeg itself. The `image` crate runs it leniently, and fills a cut file's rest with grey.

use image::{ColorType, DynamicImage, ImageBuffer};
use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::leftover::Watched;
use super::{MAX_SIDE, PictureError, container};

/// Bits that are all 1, which no Huffman code may be, and then the end marker.
const INVALID_ENDING: &[u8] = b"\xff\0\xff\0\xff\0\xff\0\xff\0\xff\0\xff\0\xff\0\xff\xd9";

pub(super) struct Jpeg<'a> {
    bytes: &'a [u8],
    decoder: JpegDecoder<Watched<'a>>,
    pub is_stopped: Box<dyn Fn() -> bool + Send + Sync>,
}

impl From<DecodeErrors> for PictureError {
    fn from(error: DecodeErrors) -> Self {
        let why = error.to_string().trim().trim_matches('"').to_owned();
        if matches!(error, DecodeErrors::Unsupported(_)) {
            Self::Unsupported(why)
        } else {
            Self::Damaged(why)
        }
    }
}

impl<'a> Jpeg<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, PictureError> {
        // Some cameras pad their headers, which harms no pixel, so only the scans are read strictly.
        let lenient = DecoderOptions::default()
            .set_strict_mode(false)
            .set_max_width(MAX_SIDE as usize)
            .set_max_height(MAX_SIDE as usize);
        let mut decoder = JpegDecoder::new_with_options(Watched::new(bytes), lenient);
        decoder.decode_headers()?;
        let output =
            decoder.input_colorspace().filter(|&own| own == ColorSpace::Luma).unwrap_or(ColorSpace::RGB);
        decoder.set_options(lenient.set_strict_mode(true).jpeg_set_out_colorspace(output));
        Ok(Self { bytes, decoder, is_stopped: Box::new(|| false) })
    }

    pub fn size(&self) -> (u32, u32) {
        self.decoder.dimensions().map_or((0, 0), |(width, height)| (width as u32, height as u32))
    }

    pub fn color(&self) -> ColorType {
        if self.decoder.input_colorspace() == Some(ColorSpace::Luma) {
            ColorType::L8
        } else {
            ColorType::Rgb8
        }
    }

    fn has_several_scans(&self) -> bool {
        self.decoder.buffers_all_coefficients() == Some(true)
    }

    /// With several scans, the file is copied, and all its coefficients are held at once, at two bytes each.
    pub fn bytes_to_decode(&self) -> usize {
        let (width, height) = self.decoder.dimensions().unwrap_or_default();
        let stored = self.decoder.input_colorspace().filter(|_| self.has_several_scans());
        let held = stored.map_or(0, |space| self.bytes.len() + width * height * 2 * space.num_components());
        held + width * height * usize::from(self.color().bytes_per_pixel())
    }

    pub fn decode(self) -> Result<DynamicImage, PictureError> {
        if !self.has_several_scans() {
            return self.decode_scans();
        }
        let missing = || PictureError::Damaged("its last scans are missing".to_owned());
        let end = container::end_of_jpeg_scans(self.bytes).ok_or_else(missing)?;
        // The decoder makes up zeros for a progressive scan that ends early. With this ending it fails instead.
        let bytes = [&self.bytes[..end], INVALID_ENDING].concat();
        Jpeg { is_stopped: self.is_stopped, ..Jpeg::open(&bytes)? }.decode_scans()
    }

    fn decode_scans(mut self) -> Result<DynamicImage, PictureError> {
        let ((width, height), color) = (self.size(), self.color());
        self.decoder.set_cancel(self.is_stopped);
        let samples = self.decoder.decode()?;
        if self.decoder.into_inner().has_leftover {
            return Err(PictureError::Damaged("it has more data than its pixels use".to_owned()));
        }
        let picture = match color {
            ColorType::L8 => ImageBuffer::from_raw(width, height, samples).map(DynamicImage::ImageLuma8),
            _ => ImageBuffer::from_raw(width, height, samples).map(DynamicImage::ImageRgb8),
        };
        picture.ok_or_else(|| PictureError::Damaged("it has fewer rows than its header says".to_owned()))
    }
}
