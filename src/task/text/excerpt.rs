//! The part of a long text that decides the tokens that a model reads.
//!
//! A tokenizer takes about a hundred bytes of memory for each byte of text, so it is given only an excerpt.
//! Usually the text's beginning will do. But a long run of spaces gives no tokens, and an endless word gives
//! one, so the tokens that count may lie far beyond. The middle of such a run changes no token, and is left
//! out.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

use tokenizers::{ModelWrapper, OffsetReferential, OffsetType, PreTokenizer, Tokenizer};

use crate::model::Side;

pub(super) struct Excerpt<'a> {
    pub text: Cow<'a, str>,
    /// Whether it reaches both ends of the original.
    pub is_complete: bool,
    /// Where each unbroken piece starts: in the excerpt, and in the original.
    pieces: Vec<(usize, usize)>,
}

impl<'a> Excerpt<'a> {
    /// At most `size` bytes, with the rest cut off at `side`.
    pub fn unbroken(text: &'a str, size: usize, side: Side) -> Self {
        let range = match side {
            Side::Right => 0..text.floor_char_boundary(size),
            Side::Left if size >= text.len() => 0..text.len(),
            Side::Left => {
                let end = &text[text.ceil_char_boundary(text.len() - size)..];
                text.len() - end.trim_start_matches(is_bad_start).len()..text.len()
            }
        };
        Self { is_complete: size >= text.len(), pieces: vec![(0, range.start)], text: text[range].into() }
    }

    /// About `size` bytes, in which each long run keeps only `margin` characters at each end. `kind_of` is
    /// given each character with its position.
    pub fn with_short_runs(
        text: &str,
        size: usize,
        side: Side,
        margin: usize,
        kind_of: impl Fn(usize, char) -> Kind,
    ) -> Self {
        let (mut kept, is_complete) = match side {
            Side::Right => shorten_runs(text.char_indices(), size, margin, kind_of),
            Side::Left => shorten_runs(text.char_indices().rev(), size, margin, kind_of),
        };
        kept.sort_unstable();
        let is_cut_at_start = side == Side::Left && !is_complete;
        let kept = kept.into_iter().skip_while(|&(_, character)| is_cut_at_start && is_bad_start(character));
        let (mut text, mut pieces, mut expected) = (String::new(), Vec::new(), None);
        for (position, character) in kept {
            if expected != Some(position) {
                pieces.push((text.len(), position));
            }
            text.push(character);
            expected = Some(position + character.len_utf8());
        }
        Self { text: text.into(), is_complete, pieces }
    }

    /// Where these bytes of the excerpt lie in the original.
    pub fn locate(&self, start: usize, end: usize) -> Range<usize> {
        let in_original = |position: usize| {
            let piece = self.pieces[..self.pieces.partition_point(|piece| piece.0 <= position)].last();
            piece.map_or(position, |(here, there)| position - here + there)
        };
        let first = in_original(start);
        first..if end > start { in_original(end - 1) + 1 } else { first }
    }
}

/// SentencePiece's normaliser deletes these, and gives wrong offsets for a text that starts with one.
fn is_bad_start(character: char) -> bool {
    character.is_control()
}

/// The characters to keep, with their positions, and whether all were looked at.
fn shorten_runs(
    characters: impl Iterator<Item = (usize, char)>,
    size: usize,
    margin: usize,
    kind_of: impl Fn(usize, char) -> Kind,
) -> (Vec<(usize, char)>, bool) {
    let (mut kept, mut kept_bytes) = (Vec::new(), 0);
    let (mut run_kind, mut run_length, mut ignored) = (Kind::Other, 0, 0);
    let mut run_end = VecDeque::with_capacity(margin);
    for (position, character) in characters {
        let kind = kind_of(position, character);
        if kind == Kind::Other || (kind != run_kind && kind != Kind::Ignored) {
            kept_bytes += run_end.iter().map(|&(_, character)| char::len_utf8(character)).sum::<usize>();
            kept.extend(run_end.drain(..));
            if kept_bytes >= size {
                return (kept, false);
            }
            (run_kind, run_length, ignored) = (kind, 0, 0);
        }
        let count = if kind == Kind::Ignored { &mut ignored } else { &mut run_length };
        *count += 1;
        if *count <= margin {
            kept.push((position, character));
            kept_bytes += character.len_utf8();
        } else if kind != Kind::Ignored {
            if run_end.len() == margin {
                run_end.pop_front();
            }
            run_end.push_back((position, character));
        }
    }
    kept.extend(run_end);
    (kept, true)
}

/// What a tokenizer makes of a long run of a character.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Nothing at all, as with control characters. These do not end a run of another kind.
    Ignored = 1,
    /// The same as of one space.
    Space,
    /// One unknown token, however long the run is.
    Unknown,
    /// Something that depends on the run's length.
    Other,
}

/// Learns each character's kind by asking the tokenizer, the first time that it matters.
#[derive(Default)]
pub(super) struct Kinds {
    /// The kind of each code point, or 0 where it is not known yet.
    known: OnceLock<Box<[AtomicU8]>>,
}

impl Kinds {
    pub fn of(&self, tokenizer: &Tokenizer, character: char) -> Kind {
        let known = self.known.get_or_init(|| (0..=char::MAX as u32).map(|_| AtomicU8::new(0)).collect());
        let entry = &known[character as usize];
        match entry.load(Ordering::Relaxed) {
            0 => {
                let kind = probe(tokenizer, character).unwrap_or(Kind::Other);
                entry.store(kind as u8, Ordering::Relaxed);
                kind
            }
            number => [Kind::Ignored, Kind::Space, Kind::Unknown, Kind::Other][usize::from(number) - 1],
        }
    }
}

fn probe(tokenizer: &Tokenizer, character: char) -> tokenizers::Result<Kind> {
    let (once, twice) = (format!("x{character}x"), format!("x{character}{character}x"));
    let ids = |text: &str| tokenizer.encode_fast(text, false).map(|encoding| encoding.get_ids().to_vec());
    let words_of_once = words(tokenizer, &once)?;
    Ok(if words_of_once == words(tokenizer, &twice)? {
        match words_of_once {
            found if found == words(tokenizer, "xx")? => Kind::Ignored,
            found if found == words(tokenizer, "x x")? => Kind::Space,
            _ => Kind::Other,
        }
    } else if words_of_once.len() > 1 {
        Kind::Other
    } else if matches!(tokenizer.get_model(), ModelWrapper::WordPiece(_)) {
        // WordPiece gives up on any word above a certain length.
        Kind::Unknown
    } else if ids(&once)? == ids(&twice)? {
        Kind::Unknown
    } else {
        Kind::Other
    })
}

/// The words into which the tokenizer divides a text, before it looks in its vocabulary.
pub(super) fn words(tokenizer: &Tokenizer, text: &str) -> tokenizers::Result<Vec<String>> {
    let mut divided =
        tokenizer.get_added_vocabulary().extract_and_normalize(tokenizer.get_normalizer(), text);
    if let Some(pre_tokenizer) = tokenizer.get_pre_tokenizer() {
        pre_tokenizer.pre_tokenize(&mut divided)?;
    }
    let splits = divided.get_splits(OffsetReferential::Normalized, OffsetType::None);
    Ok(splits.into_iter().map(|(word, ..)| word.to_owned()).collect())
}
