//! JPEG, decoded to the very levels that TensorFlow gets from libjpeg-turbo on x86.
//!
//! The standard leaves the rounding open, and TensorFlow chooses libjpeg's fast inverse transform. A model is
//! trained on its results, from which an accurate decoder such as [`crate::picture`]'s is often a level or two
//! away. This file reads the segments, `scan` the coefficients, and `transform` and `pixels` make the picture.

mod huffman;
mod pixels;
mod scan;
mod transform;

use self::huffman::Table;
pub(super) use self::pixels::Window;
pub(super) use self::transform::Method;
use crate::picture::{MAX_PIXELS, PictureError, end_of_jpeg_scans};

/// Encoders write about ten. Each takes time for every block, however few bytes it has.
const MAX_SCANS: usize = 100;

/// The place in a block of each coefficient, in the order that a file gives them.
#[rustfmt::skip]
const ZIGZAG: [usize; 64] = [
    0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5, 12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13, 6, 7, 14,
    21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53,
    60, 61, 54, 47, 55, 62, 63,
];

const BASELINE: u8 = 0xc0;
const EXTENDED: u8 = 0xc1;
const PROGRESSIVE: u8 = 0xc2;
const HUFFMAN_TABLES: u8 = 0xc4;
const FIRST_RESTART: u8 = 0xd0;
const START: u8 = 0xd8;
const END: u8 = 0xd9;
const SCAN: u8 = 0xda;
const QUANTIZATION_TABLES: u8 = 0xdb;
const RESTART_INTERVAL: u8 = 0xdd;
const JFIF: u8 = 0xe0;
const ADOBE: u8 = 0xee;

type Block = [i16; 64];

#[derive(Default)]
struct Component {
    id: u8,
    /// Its blocks across and down in each unit, which is the smallest area that all components divide.
    blocks_per_unit: [usize; 2],
    /// How many pixels across and down share one of its samples.
    subsampling: [usize; 2],
    /// Its samples across and down.
    size: [usize; 2],
    blocks_per_row: usize,
    table_number: usize,
    /// The table as it was at the component's first scan.
    quantization: Option<[u16; 64]>,
    blocks: Vec<Block>,
}

/// A file that has been read as far as its size.
pub(super) struct Jpeg<'a> {
    file: &'a [u8],
    rest: &'a [u8],
    pub width: usize,
    pub height: usize,
    /// Units across and down.
    units: [usize; 2],
    components: Vec<Component>,
    is_progressive: bool,
    scan_count: usize,
    is_jfif: bool,
    adobe_transform: Option<u8>,
    restart_interval: usize,
    quantization: [Option<[u16; 64]>; 4],
    /// For the first coefficient of a block, and for the others.
    huffman: [[Option<Table>; 4]; 2],
}

fn damaged(why: &str) -> PictureError {
    PictureError::Damaged(why.to_owned())
}

impl<'a> Jpeg<'a> {
    pub fn open(bytes: &'a [u8]) -> Result<Self, PictureError> {
        let mut jpeg = Self {
            file: bytes,
            rest: bytes.strip_prefix(&[0xff, START]).ok_or_else(|| damaged("it does not begin as a JPEG"))?,
            width: 0,
            height: 0,
            units: [0, 0],
            components: Vec::new(),
            is_progressive: false,
            scan_count: 0,
            is_jfif: false,
            adobe_transform: None,
            restart_interval: 0,
            quantization: [None; 4],
            huffman: Table::standard(),
        };
        let (marker @ (BASELINE | EXTENDED | PROGRESSIVE), frame) = jpeg.next_segment()? else {
            return Err(damaged("it does not give its size"));
        };
        jpeg.is_progressive = marker == PROGRESSIVE;
        jpeg.read_frame(frame)?;
        Ok(jpeg)
    }

    pub fn component_count(&self) -> usize {
        self.components.len()
    }

    fn block_count(&self, component: &Component) -> usize {
        component.blocks_per_row * self.units[1] * component.blocks_per_unit[1]
    }

    /// The coefficients, the samples that they become, and the picture.
    pub fn bytes_to_decode(&self) -> usize {
        let blocks: usize = self.components.iter().map(|component| self.block_count(component)).sum();
        blocks * (size_of::<Block>() + 64) + 3 * self.width * self.height
    }

    /// Reads one more scan, or gives false at the end of the file.
    pub fn read_next_scan(&mut self) -> Result<bool, PictureError> {
        if self.scan_count == 0 {
            for position in 0..self.components.len() {
                self.components[position].blocks =
                    vec![[0; 64]; self.block_count(&self.components[position])];
            }
        }
        self.scan_count += 1;
        match self.next_segment()? {
            (END, _) if end_of_jpeg_scans(self.file).is_none() => Err(damaged("its last scans are missing")),
            (END, _) => Ok(false),
            _ if self.scan_count > MAX_SCANS => {
                Err(PictureError::Unsupported(format!("it has more than {MAX_SCANS} scans")))
            }
            (SCAN, header) => {
                self.read_scan(header).map(|()| true).ok_or_else(|| damaged("its pixels do not decode"))
            }
            _ => Err(damaged("it gives its size twice")),
        }
    }

    /// Takes in tables and notes up to the next frame, scan or end, and gives that.
    fn next_segment(&mut self) -> Result<(u8, &'a [u8]), PictureError> {
        loop {
            let (marker, content) = self.cut_segment().ok_or_else(|| damaged("it ends too soon"))?;
            match marker {
                BASELINE | EXTENDED | PROGRESSIVE | SCAN | END => return Ok((marker, content)),
                0xc3 | 0xc5..=0xcf => {
                    return Err(PictureError::Unsupported("it has lossless or arithmetic coding".to_owned()));
                }
                _ => self.note(marker, content).ok_or_else(|| damaged("one of its tables is impossible"))?,
            }
        }
    }

    fn cut_segment(&mut self) -> Option<(u8, &'a [u8])> {
        let marker = next_marker(&mut self.rest)?;
        if matches!(marker, 1 | FIRST_RESTART..=END) {
            return Some((marker, &[]));
        }
        let length = u16::from_be_bytes(*self.rest.first_chunk()?);
        Some((marker, self.rest.split_off(..usize::from(length))?.get(2..)?))
    }

    fn note(&mut self, marker: u8, mut content: &[u8]) -> Option<()> {
        match marker {
            JFIF => self.is_jfif |= content.starts_with(b"JFIF\0"),
            ADOBE if content.starts_with(b"Adobe") => self.adobe_transform = content.get(11).copied(),
            RESTART_INTERVAL => self.restart_interval = u16::from_be_bytes(content.try_into().ok()?).into(),
            HUFFMAN_TABLES => {
                while let Some(&name) = content.split_off_first() {
                    let (class, number) = nibbles(name);
                    *self.huffman.get_mut(class)?.get_mut(number)? = Some(Table::read(&mut content)?);
                }
            }
            QUANTIZATION_TABLES => {
                while let Some(&name) = content.split_off_first() {
                    let ((is_wide, number), mut table) = (nibbles(name), [0; 64]);
                    for place in ZIGZAG {
                        let bytes = content.split_off(..if is_wide == 0 { 1 } else { 2 })?;
                        table[place] = bytes.iter().fold(0, |step, &byte| step << 8 | u16::from(byte));
                    }
                    *self.quantization.get_mut(number)? = Some(table);
                }
            }
            _ => {}
        }
        Some(())
    }

    fn read_frame(&mut self, frame: &[u8]) -> Result<(), PictureError> {
        let [bits, h0, h1, w0, w1, count, ref listed @ ..] = *frame else {
            return Err(damaged("it does not give its size"));
        };
        let [width, height] = [[w0, w1], [h0, h1]].map(|bytes| u32::from(u16::from_be_bytes(bytes)));
        if u64::from(width) * u64::from(height) > MAX_PIXELS {
            return Err(PictureError::TooLarge { width, height });
        }
        if bits != 8 || !matches!(count, 1 | 3 | 4) {
            return Err(PictureError::Unsupported(format!("it has {count} channels of {bits} bits")));
        }
        if width == 0 || height == 0 || listed.len() != 3 * usize::from(count) {
            return Err(damaged("its header gives it no pixels"));
        }
        for &[id, sampling, table] in listed.as_chunks().0 {
            let (blocks_per_unit, table_number) = (nibbles(sampling).into(), table.into());
            self.components.push(Component { id, blocks_per_unit, table_number, ..Component::default() });
        }
        (self.width, self.height) = (width as usize, height as usize);
        for (axis, pixels) in [self.width, self.height].into_iter().enumerate() {
            let all = || self.components.iter().map(|component| component.blocks_per_unit[axis]);
            let most = all().max().unwrap_or(0);
            if all().any(|own| !(1..=4).contains(&own) || most % own != 0) {
                return Err(damaged("its channels' sizes do not divide one another"));
            }
            self.units[axis] = pixels.div_ceil(8 * most);
            for component in &mut self.components {
                component.subsampling[axis] = most / component.blocks_per_unit[axis];
                component.size[axis] = pixels.div_ceil(component.subsampling[axis]);
                component.blocks_per_row = self.units[0] * component.blocks_per_unit[0];
            }
        }
        Ok(())
    }
}

/// Passes over whatever comes before it, as some cameras pad their files.
fn next_marker(rest: &mut &[u8]) -> Option<u8> {
    let at = rest.windows(2).position(|pair| pair[0] == 0xff && !matches!(pair[1], 0 | 0xff))?;
    rest.split_off(..at + 2)?.last().copied()
}

fn nibbles(byte: u8) -> (usize, usize) {
    (usize::from(byte >> 4), usize::from(byte & 15))
}
