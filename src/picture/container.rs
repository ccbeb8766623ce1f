//! The parts of a picture's file, and the cuts in them that the decoders overlook.

use image::ImageFormat;

use super::PictureError;

const END_OF_IMAGE: u8 = 0xd9;
const START_OF_SCAN: u8 = 0xda;

pub(super) fn require_whole(bytes: &[u8], format: ImageFormat, size: (u32, u32)) -> Result<(), PictureError> {
    let is_whole = match format {
        ImageFormat::Png => png_chunks(bytes).any(|(name, _)| name == b"IEND"),
        ImageFormat::WebP => {
            let chunks = webp_chunks(bytes).unwrap_or_default();
            if chunks.iter().any(|(name, _)| *name == b"ANMF") {
                return Err(PictureError::Unsupported("it is an animation".to_owned()));
            }
            // The decoder allocates for a lossy frame's own size before it compares that with the header's.
            let frames_fit =
                chunks.iter().all(|(name, data)| *name != b"VP8 " || vp8_size(data) == Some(size));
            !chunks.is_empty() && frames_fit
        }
        _ => true,
    };
    if is_whole { Ok(()) } else { Err(PictureError::Damaged("its parts do not add up to a file".to_owned())) }
}

/// Where a JPEG's end marker is, unless scans are missing. The first few alone decode to a blurred picture.
pub fn end_of_jpeg_scans(bytes: &[u8]) -> Option<usize> {
    const PROGRESSIVE_FRAME: u8 = 0xc2;
    // For each component's id, a bit for each of its 64 coefficients that is not yet exact.
    let (mut missing, mut is_progressive, mut rest) = ([0u64; 256], false, bytes);
    loop {
        match jpeg_segment(&mut rest)? {
            (END_OF_IMAGE, _) => return (missing == [0; 256]).then_some(bytes.len() - rest.len() - 2),
            (marker @ 0xc0..=0xc3, frame) => {
                is_progressive = marker == PROGRESSIVE_FRAME;
                frame.get(6..)?.iter().step_by(3).for_each(|&id| missing[usize::from(id)] = u64::MAX);
            }
            (START_OF_SCAN, &[_count, ref components @ .., first, last, precision]) => {
                let band = (first..=last.min(63)).fold(0, |band, coefficient| band | 1 << coefficient);
                let is_exact = precision & 0xf == 0;
                let finished = if !is_progressive {
                    u64::MAX
                } else if is_exact {
                    band
                } else {
                    0
                };
                components.iter().step_by(2).for_each(|&id| missing[usize::from(id)] &= !finished);
            }
            _ => {}
        }
    }
}

/// The APP1 segments before a JPEG's first scan, which hold its EXIF and XMP data.
pub(super) fn jpeg_notes(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    const APP1: u8 = 0xe1;
    std::iter::from_fn(move || jpeg_segment(&mut rest))
        .take_while(|&(marker, _)| marker != START_OF_SCAN)
        .filter_map(|(marker, content)| (marker == APP1).then_some(content))
}

/// Takes the next marker and its content. It passes over a scan's data, and the markers inside that.
fn jpeg_segment<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let at =
        rest.windows(2).position(|pair| pair[0] == 0xff && matches!(pair[1], 0xc0..=0xcf | 0xd9..=0xfe))?;
    let marker = *rest.split_off(..at + 2)?.last()?;
    if marker == END_OF_IMAGE {
        return Some((marker, &[]));
    }
    let length = u16::from_be_bytes(*rest.first_chunk()?);
    Some((marker, rest.split_off(..usize::from(length))?.get(2..)?))
}

/// The name and the data of each chunk, up to the last one or to a cut.
pub(super) fn png_chunks(bytes: &[u8]) -> impl Iterator<Item = (&[u8; 4], &[u8])> {
    const SIGNATURE: usize = 8;
    const CHECKSUM: usize = 4;
    let mut rest = bytes.get(SIGNATURE..);
    std::iter::from_fn(move || {
        let (&length, after_length) = rest?.split_first_chunk()?;
        let (name, after_name) = after_length.split_first_chunk::<4>()?;
        let (data, after_data) = after_name.split_at_checked(u32::from_be_bytes(length) as usize)?;
        rest = Some(after_data.get(CHECKSUM..)?).filter(|_| name != b"IEND");
        Some((name, data))
    })
}

/// The name and the data of each chunk, or `None` if one is cut.
pub(super) fn webp_chunks(bytes: &[u8]) -> Option<Vec<(&[u8; 4], &[u8])>> {
    let (_, file, _) = riff_chunk(bytes)?;
    let mut rest = file.strip_prefix(b"WEBP")?;
    let mut chunks = Vec::new();
    while !rest.is_empty() {
        let (name, data, after) = riff_chunk(rest)?;
        chunks.push((name, data));
        rest = after;
    }
    Some(chunks)
}

/// A chunk's name, its data, and what follows its padding.
fn riff_chunk(bytes: &[u8]) -> Option<(&[u8; 4], &[u8], &[u8])> {
    let (name, rest) = bytes.split_first_chunk()?;
    let (&length, rest) = rest.split_first_chunk()?;
    let (data, rest) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
    Some((name, data, rest.get(data.len() % 2..).unwrap_or_default()))
}

fn vp8_size(frame: &[u8]) -> Option<(u32, u32)> {
    let side = |at: usize| Some(u32::from(u16::from_le_bytes(*frame.get(at..)?.first_chunk()?) & 0x3fff));
    side(6).zip(side(8))
}
