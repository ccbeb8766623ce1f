//! Which way up a picture is shown. As in Pillow, EXIF data decides, or else XMP.

use std::sync::LazyLock;

use image::ImageFormat;
use image::metadata::Orientation;
use regex::bytes::Regex;

use super::container;

const EXIF_PREFIX: &[u8] = b"Exif\0\0";
const ORIENTATION_TAG: usize = 274;
const XMP_TAG: usize = 700;

pub(super) fn of(file: &[u8], format: ImageFormat) -> Orientation {
    let (exif, xmp) = match format {
        ImageFormat::Jpeg => {
            let note = |prefix| container::jpeg_notes(file).find_map(|note| note.strip_prefix(prefix));
            (note(EXIF_PREFIX), note(b"http://ns.adobe.com/xap/1.0/\0".as_slice()))
        }
        ImageFormat::Png => (
            named(container::png_chunks(file), b"eXIf").next(),
            named(container::png_chunks(file), b"iTXt").find(|text| text.starts_with(b"XML:com.adobe.xmp\0")),
        ),
        ImageFormat::WebP => {
            let chunks = container::webp_chunks(file).unwrap_or_default();
            let first = |name| named(chunks.iter().copied(), name).next();
            (first(b"EXIF"), first(b"XMP "))
        }
        ImageFormat::Tiff => (Some(file), Fields(file).value(XMP_TAG)),
        _ => (None, None),
    };
    let stated = exif.and_then(in_exif).or_else(|| in_xmp(xmp?));
    stated.and_then(Orientation::from_exif).unwrap_or(Orientation::NoTransforms)
}

fn named<'a>(
    chunks: impl Iterator<Item = (&'a [u8; 4], &'a [u8])>,
    name: &'static [u8; 4],
) -> impl Iterator<Item = &'a [u8]> {
    chunks.filter(move |(own, _)| *own == name).map(|(_, data)| data)
}

fn in_exif(exif: &[u8]) -> Option<u8> {
    // The prefix belongs only in a JPEG, but converters copy it.
    let fields = Fields(exif.strip_prefix(EXIF_PREFIX).unwrap_or(exif));
    fields.number(fields.value(ORIENTATION_TAG)?).try_into().ok()
}

fn in_xmp(xmp: &[u8]) -> Option<u8> {
    static STATED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"tiff:Orientation(="|>)[0-9]"#).expect("the pattern is valid"));
    STATED.find(xmp)?.as_bytes().last().map(|digit| digit - b'0')
}

/// A TIFF, or EXIF data, which has the same form.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn number(&self, bytes: &[u8]) -> usize {
        let append = |number: usize, &byte: &u8| number << 8 | usize::from(byte);
        if self.0.starts_with(b"MM") { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }

    /// The bytes of a field of the first directory, if it holds bytes, shorts or longs.
    fn value(&self, tag: usize) -> Option<&'a [u8]> {
        const BIG_TIFF: usize = 43;
        let part = |at: usize, length: usize| self.0.get(at..)?.get(..length);
        let number = |at, length| part(at, length).map(|bytes| self.number(bytes));
        // The bytes of an offset, and of the count of fields.
        let (wide, counted) = if number(2, 2)? == BIG_TIFF { (8, 8) } else { (4, 2) };
        let directory = number(wide, wide)?;
        let count = number(directory, counted)?;
        let mut fields = self.0[directory + counted..].chunks_exact(4 + 2 * wide).take(count);
        let field = fields.find(|field| self.number(&field[..2]) == tag)?;
        let size: usize = match self.number(&field[2..4]) {
            1 | 7 => 1,
            3 | 8 => 2,
            4 | 9 => 4,
            _ => return None,
        };
        let (count, value) = field[4..].split_at(wide);
        let length = size.checked_mul(self.number(count))?;
        // A value that does not fit in its field is given by its offset.
        value.get(..length).or_else(|| part(self.number(value), length))
    }
}
