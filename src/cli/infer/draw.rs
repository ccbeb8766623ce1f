//! Writes a copy of a picture with what was found in it drawn on top.

use std::path::Path;

use font8x8::{BASIC_FONTS, GREEK_FONTS, LATIN_FONTS, UnicodeFonts};
use image::{Rgb, RgbImage};

use super::task::{Bounds, Finding};
use super::{Result, read_bytes};
use crate::picture::Encoded;

/// Bright enough for black letters.
const COLOURS: [[u8; 3]; 6] =
    [[0, 230, 118], [255, 214, 0], [64, 196, 255], [255, 128, 171], [255, 145, 0], [179, 136, 255]];
const BLACK: Rgb<u8> = Rgb([0, 0, 0]);
/// The side of a letter, in dots.
const LETTER: u32 = 8;
/// A picture's longer side is about this many dots, so that lines and letters can be seen at any size.
const DOTS: u32 = 480;

pub fn write(source: &Path, findings: &[Finding], copy: &Path) -> Result<()> {
    let picture = Encoded::open(&read_bytes(source)?)?.decode()?.into_rgb8();
    let mut canvas = Canvas { dot: picture.width().max(picture.height()).div_ceil(DOTS), picture };
    // The best comes first in the list, and must lie on top.
    for (rank, Finding { label, score, bounds, .. }) in findings.iter().enumerate().rev() {
        let colour = Rgb(COLOURS[label.bytes().map(usize::from).sum::<usize>() % COLOURS.len()]);
        let (left, top) = match bounds {
            Some(bounds) => {
                canvas.outline(*bounds, colour);
                (bounds.xmin as u32, (bounds.ymin as u32).saturating_sub(canvas.line_height()))
            }
            None => (0, canvas.line_height().saturating_mul(rank as u32)),
        };
        canvas.caption(&format!("{label} {score:.2}"), left, top, colour);
    }
    Ok(canvas.picture.save(copy).map_err(|error| format!("cannot write {}: {error}", copy.display()))?)
}

struct Canvas {
    picture: RgbImage,
    /// How many pixels wide a line is, and each dot of a letter.
    dot: u32,
}

impl Canvas {
    fn line_height(&self) -> u32 {
        (LETTER + 2) * self.dot
    }

    /// Whatever lies outside the picture is left out.
    fn fill(&mut self, left: u32, top: u32, width: u32, height: u32, colour: Rgb<u8>) {
        for y in top..top.saturating_add(height).min(self.picture.height()) {
            for x in left..left.saturating_add(width).min(self.picture.width()) {
                self.picture.put_pixel(x, y, colour);
            }
        }
    }

    fn outline(&mut self, Bounds { xmin, ymin, xmax, ymax }: Bounds, colour: Rgb<u8>) {
        let (left, top, width, height) =
            (xmin as u32, ymin as u32, (xmax - xmin) as u32, (ymax - ymin) as u32);
        self.fill(left, top, width, self.dot, colour);
        self.fill(left, top, self.dot, height, colour);
        self.fill(left, (ymax as u32).saturating_sub(self.dot), width, self.dot, colour);
        self.fill((xmax as u32).saturating_sub(self.dot), top, self.dot, height, colour);
    }

    fn caption(&mut self, text: &str, left: u32, top: u32, colour: Rgb<u8>) {
        let (dot, width) = (self.dot, (text.chars().count() as u32 * LETTER + 2) * self.dot);
        let (left, top) =
            (left.min(self.picture.width().saturating_sub(width)), top.min(self.picture.height()));
        self.fill(left, top, width, self.line_height(), colour);
        for (place, letter) in (0..).zip(text.chars()) {
            let known = BASIC_FONTS.get(letter).or(LATIN_FONTS.get(letter)).or(GREEK_FONTS.get(letter));
            for (row, bits) in (1..).zip(known.or(BASIC_FONTS.get('?')).unwrap_or_default()) {
                for column in (0..LETTER).filter(|column| bits >> column & 1 == 1) {
                    self.fill(left + (1 + place * LETTER + column) * dot, top + row * dot, dot, dot, BLACK);
                }
            }
        }
    }
}
