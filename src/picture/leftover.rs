//! Finds data that is left after the last block of a JPEG's scan.
//!
//! A scan has no checksum, and a decoder soon falls back into step after damage. Often the only sign of a
//! repeated or zeroed piece is that the blocks end before the data does.

use zune_jpeg::zune_core::bytestream::{ZByteIoError, ZByteReaderTrait, ZCursor, ZSeekFrom};

/// Cameras pad a scan to a multiple of 64 bytes at most. The rest is room for the marker, and for the ending
/// that `jpeg` adds.
const MAX_PADDING: usize = 96;

/// Whether `rest` has only a little padding before its next marker.
pub fn is_jpeg_padding(rest: &[u8]) -> bool {
    // The standard lets a marker begin with any number of these.
    let fill = rest.iter().take_while(|&&byte| byte == 0xff).count();
    let rest = &rest[fill.saturating_sub(1)..];
    match rest.iter().take(MAX_PADDING).position(|byte| !matches!(byte, 0 | 0xff)) {
        Some(at) => rest[..at].ends_with(&[0xff]),
        None => rest.len() <= MAX_PADDING,
    }
}

/// A file as zune-jpeg reads it. That passes over leftover data in silence, but it asks whether the file has
/// ended only while it does so, which shows where the blocks ended at no cost to decoding.
pub(super) struct Watched<'a> {
    cursor: ZCursor<&'a [u8]>,
    pub has_leftover: bool,
}

impl<'a> Watched<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { cursor: ZCursor::new(bytes), has_leftover: false }
    }
}

macro_rules! from_cursor {
    ($($name:ident($($argument:ident: $kind:ty)?) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(&mut self $(, $argument: $kind)?) -> $result {
            self.cursor.$name($($argument)?)
        }
    )*};
}

impl ZByteReaderTrait for Watched<'_> {
    fn is_eof(&mut self) -> Result<bool, ZByteIoError> {
        self.has_leftover = self.has_leftover || !is_jpeg_padding(self.cursor.split().1);
        self.cursor.is_eof()
    }

    from_cursor! {
        read_byte_no_error() -> u8;
        read_exact_bytes(into: &mut [u8]) -> Result<(), ZByteIoError>;
        read_bytes(into: &mut [u8]) -> Result<usize, ZByteIoError>;
        peek_bytes(into: &mut [u8]) -> Result<usize, ZByteIoError>;
        peek_exact_bytes(into: &mut [u8]) -> Result<(), ZByteIoError>;
        z_seek(from: ZSeekFrom) -> Result<u64, ZByteIoError>;
        z_position() -> Result<u64, ZByteIoError>;
        read_remaining(into: &mut Vec<u8>) -> Result<usize, ZByteIoError>;
    }
}
