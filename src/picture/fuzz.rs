//! Cut and mutated picture files. `MODELET_FUZZ_ROUNDS` makes the fuzzing run longer.

use fastrand::Rng;

use super::*;

/// Stands in for the server's memory budget, and keeps the test quick.
const MAX_BYTES: usize = 1 << 18;

#[rustfmt::skip]
const FRAGMENTS: &[&[u8]] = &[
    b"\0", b"\0\0\0\0", b"\x01", b"\xff", b"\xff\xff\xff\xff", b"\xff\xff\xff\x7f", b"\x7f\xff", b"\x80\0", b"\x11", b"\x44",
    b"\xff\xd9", b"\xff\xda", b"\xff\xd0", b"\xff\xc2", b"\xff\xc3", b"\xff\xdc\0\x04\0\x09", b"\xff\xdd\0\x04\0\x01",
];

/// Files of each kind, which tools/record_pictures.py wrote.
fn samples() -> Vec<(String, Vec<u8>)> {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pictures/samples")).unwrap();
    let read = |entry: std::fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap())
    };
    let mut samples: Vec<_> = folder.flatten().map(read).collect();
    samples.sort();
    assert!(!samples.is_empty());
    samples
}

fn decode(bytes: &[u8]) -> Result<DynamicImage, PictureError> {
    Encoded::open(bytes)?.decode()
}

fn mutate(seed: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..rng.usize(1..4) {
        // Headers decide the most, and are at the start.
        let reach = if rng.bool() { bytes.len() } else { bytes.len().min(200) };
        let start = rng.usize(..=reach);
        let up_to = |length: usize| start..bytes.len().min(start + length);
        let fragment = FRAGMENTS[rng.usize(..FRAGMENTS.len())].to_vec();
        let (replaced, with) = match rng.u8(..8) {
            0 => (up_to(rng.usize(1..12)), Vec::new()),
            1 => (up_to(0), bytes[up_to(rng.usize(1..40))].repeat(rng.usize(1..4))),
            2 => (up_to(0), fragment),
            3 | 4 => (up_to(fragment.len()), fragment),
            _ => (up_to(1), vec![rng.u8(..)]),
        };
        bytes.splice(replaced, with);
    }
    if format_of(&bytes) == Some(ImageFormat::Png) {
        mend_checksums(&mut bytes[8..]);
    }
    bytes
}

/// Otherwise no mutation would get past a PNG's checksums.
fn mend_checksums(mut chunks: &mut [u8]) -> Option<()> {
    loop {
        let (length, rest) = chunks.split_first_chunk_mut()?;
        let (covered, rest) = rest.split_at_mut_checked(4 + u32::from_be_bytes(*length) as usize)?;
        let (checksum, rest) = rest.split_first_chunk_mut()?;
        let mut crc = flate2::Crc::new();
        crc.update(covered);
        *checksum = crc.sum().to_be_bytes();
        chunks = rest;
    }
}

fn any_span(rng: &mut Rng) -> Span {
    let length = rng.usize(1..40);
    let start = rng.usize(..length);
    Span { length, kept: start..rng.usize(start + 1..=length) }
}

#[test]
fn any_bytes_are_refused_or_give_pixels_that_can_be_resized() {
    use crate::contract::Interpolation::*;
    let filters = [
        PillowNearest,
        PillowBilinear,
        PillowBicubic,
        PillowLanczos,
        OpencvNearest,
        OpencvBilinear,
        OpencvBicubic,
        OpencvArea,
    ];
    let rounds = std::env::var("MODELET_FUZZ_ROUNDS").map_or(200, |rounds| rounds.parse().unwrap());
    let mut rng = Rng::with_seed(1);
    for (name, seed) in samples() {
        let mut accepted = 0;
        for _ in 0..rounds {
            let bytes = mutate(&seed, &mut rng);
            let Ok(encoded) = Encoded::open(&bytes) else { continue };
            let stated = encoded.bytes_to_decode();
            let Some(Ok(picture)) = (stated <= MAX_BYTES).then(|| encoded.decode()) else { continue };
            accepted += 1;
            assert!(picture.as_bytes().len() <= stated, "{}", bytes.escape_ascii());
            let (pixels, x, y) = (Pixels::new(picture, rng.bool()), any_span(&mut rng), any_span(&mut rng));
            let order = if rng.bool() { Order::Pillow } else { Order::WidthFirst };
            let levels = pixels.resize(filters[rng.usize(..filters.len())], order, &x, &y);
            assert_eq!(levels.len(), x.kept.len() * y.kept.len() * pixels.channels);
            assert!(levels.iter().all(|level| (0.0..=255.0).contains(level)));
        }
        assert!(
            accepted > 0,
            "every mutation of {name} was refused, so its decoder's depths were not reached"
        );
    }
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused_unless_every_pixel_came() {
    for (name, bytes) in samples() {
        let whole = decode(&bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
        for length in 0..bytes.len() {
            assert!(decode(&bytes[..length]).ok().is_none_or(|cut| cut == whole), "{name}, cut at {length}");
        }
    }
}

/// A camera that drops the end of a frame may still write the marker that ends a JPEG.
#[test]
fn a_jpeg_that_ends_properly_in_the_middle_of_a_scan_is_refused() {
    for (name, bytes) in samples().into_iter().filter(|(name, _)| name.ends_with(".jpg")) {
        let whole = decode(&bytes).unwrap();
        let misleads =
            |&length: &usize| decode(&[&bytes[..length], b"\xff\xd9"].concat()).is_ok_and(|cut| cut != whole);
        let misleading: Vec<_> = (0..bytes.len()).filter(misleads).collect();
        assert!(misleading.is_empty(), "{name}, of {} bytes, cut at {misleading:?}", bytes.len());
    }
}
