//! Finds the cuts that the decoders overlook.

use image::ImageFormat;

use super::PictureError;

pub(super) fn require_whole(bytes: &[u8], format: ImageFormat, size: (u32, u32)) -> Result<(), PictureError> {
    let is_whole = match format {
        ImageFormat::Png => png_reaches_its_end(bytes).is_some(),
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
pub(super) fn end_of_jpeg_scans(bytes: &[u8]) -> Option<usize> {
    const END_OF_IMAGE: u8 = 0xd9;
    const START_OF_SCAN: u8 = 0xda;
    const PROGRESSIVE_FRAME: u8 = 0xc2;
    // For each component's id, a bit for each of its 64 coefficients that is not yet exact.
    let (mut missing, mut is_progressive, mut rest) = ([0u64; 256], false, bytes);
    loop {
        // This also passes over a scan's data, and the markers that have no length.
        let at = rest
            .windows(2)
            .position(|pair| pair[0] == 0xff && matches!(pair[1], 0xc0..=0xcf | 0xd9..=0xfe))?;
        let marker = rest[at + 1];
        if marker == END_OF_IMAGE {
            return (missing == [0; 256]).then_some(bytes.len() - rest.len() + at);
        }
        let length = u16::from_be_bytes(*rest[at + 2..].first_chunk()?);
        let (segment, after) = rest[at + 2..].split_at_checked(length.into())?;
        match (marker, segment.get(2..)?) {
            (0xc0..=0xc3, frame) => {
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
        rest = after;
    }
}

fn png_reaches_its_end(bytes: &[u8]) -> Option<()> {
    const SIGNATURE: usize = 8;
    const CHECKSUM: usize = 4;
    let mut rest = bytes.get(SIGNATURE..)?;
    loop {
        let (&length, after_length) = rest.split_first_chunk()?;
        let (name, data) = after_length.split_first_chunk()?;
        rest = data.get(u32::from_be_bytes(length) as usize + CHECKSUM..)?;
        if name == b"IEND" {
            return Some(());
        }
    }
}

/// The name and the data of each chunk, or `None` if one is cut.
fn webp_chunks(bytes: &[u8]) -> Option<Vec<(&[u8; 4], &[u8])>> {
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
