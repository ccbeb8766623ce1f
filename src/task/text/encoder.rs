//! Turns a text, or a pair of texts, into the tokens that a model reads, cut as transformers cuts them.

use std::ops::Range;

use tokenizers::{
    Encoding, ModelWrapper, PostProcessor, Tokenizer, TruncationDirection, TruncationParams,
    truncate_encodings,
};

use super::excerpt::{Excerpt, Kinds};
use super::tokenizer::Loaded;
use crate::engine::Run;
use crate::model::{RunError, Side};
use crate::panics;

/// Nearly all prose has fewer bytes than this for each token, so that the first excerpt is enough.
const BYTES_PER_TOKEN: usize = 7;
/// How a word begins to be divided can depend on how it ends. A word is read to its end, up to this many bytes.
const LONGEST_WORD: usize = 16 << 10;
/// How many tokens are read beyond those that are kept, since the excerpt's edge can change the last ones.
const LEAST_MARGIN: usize = 128;
/// How many bytes of memory the tokenizer takes for each byte of text, at worst.
const MEMORY_TO_TOKENIZE: usize = 400;

pub(super) struct Encoder {
    tokenizer: Tokenizer,
    gives_type_ids: bool,
    max_tokens: usize,
    /// Which end of a long text is cut off, unless the request says.
    side: Side,
    margin: usize,
    kinds: Kinds,
}

/// A text's tokens, without special ones. Those of a long text stop soon after the model's limit.
pub(super) struct Tokens<'a> {
    encoding: Encoding,
    excerpt: Excerpt<'a>,
    side: Side,
    is_truncated: bool,
}

/// One row of a model's input.
pub(super) struct Sequence {
    pub ids: Vec<u32>,
    pub type_ids: Vec<u32>,
    /// The bytes of the first text that each token stands for. Special tokens and a second text have none.
    pub spans: Vec<Option<Range<usize>>>,
    pub is_truncated: bool,
}

impl Encoder {
    pub fn new(loaded: Loaded, max_tokens: usize, side: Side) -> Self {
        let Loaded { tokenizer, gives_type_ids, .. } = loaded;
        let margin = match tokenizer.get_model() {
            ModelWrapper::WordPiece(model) => {
                LEAST_MARGIN.max(model.max_input_chars_per_word.saturating_add(1))
            }
            _ => LEAST_MARGIN,
        };
        Self {
            tokenizer,
            gives_type_ids,
            max_tokens,
            side,
            margin: margin.min(LONGEST_WORD),
            kinds: Kinds::default(),
        }
    }

    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    pub fn max_tokens(&self) -> usize {
        self.max_tokens
    }

    /// The model's input for one text.
    pub fn encode(&self, text: &str, side: Option<Side>, run: &Run) -> Result<Sequence, RunError> {
        self.sequence(&self.tokenize(text, side, run)?, None)
    }

    pub fn tokenize<'a>(&self, text: &'a str, side: Option<Side>, run: &Run) -> Result<Tokens<'a>, RunError> {
        let side = side.unwrap_or(self.side);
        let mut size = (self.max_tokens + self.margin) * BYTES_PER_TOKEN;
        let mut excerpt = Excerpt::unbroken(text, size, side);
        loop {
            run.check_stop()?;
            let bytes = excerpt.text.len();
            let _memory =
                (bytes > LONGEST_WORD).then(|| run.reserve(|| bytes * MEMORY_TO_TOKENIZE)).transpose()?;
            let encoding = guarded(|| self.tokenizer.encode(&*excerpt.text, false))?;
            let wanted = self.through_last_word(&encoding, side);
            let is_settled = encoding.len() >= self.max_tokens + self.margin
                && (wanted < encoding.len() || size >= LONGEST_WORD);
            if excerpt.is_complete || is_settled {
                let mut tokens = Tokens { encoding, excerpt, side, is_truncated: false };
                tokens.truncate(wanted);
                return Ok(tokens);
            }
            size = if size < LONGEST_WORD { LONGEST_WORD } else { size.saturating_mul(4) };
            let kind_of = |character| self.kinds.of(&self.tokenizer, character);
            excerpt = guarded(|| Ok(Excerpt::with_short_runs(text, size, side, self.margin, kind_of)))?;
        }
    }

    /// How many tokens there are up to the end of the word that reaches the limit. The library stops there,
    /// and that count decides which of two long texts keeps the odd token.
    fn through_last_word(&self, encoding: &Encoding, side: Side) -> usize {
        let words = encoding.get_word_ids();
        let Some(spare) = words.len().checked_sub(self.max_tokens) else { return words.len() };
        self.max_tokens
            + match side {
                Side::Right => words[self.max_tokens..]
                    .iter()
                    .take_while(|&&word| word == words[self.max_tokens - 1])
                    .count(),
                Side::Left => words[..spare].iter().rev().take_while(|&&word| word == words[spare]).count(),
            }
    }

    /// Cuts the tokens to fit, taking from the longer text first, and adds the special ones.
    pub fn sequence(&self, first: &Tokens<'_>, second: Option<&Tokens<'_>>) -> Result<Sequence, RunError> {
        let room = self.max_tokens.saturating_sub(special_token_count(&self.tokenizer, second.is_some()));
        let parts = || std::iter::once(first).chain(second);
        let is_truncated = parts().any(|part| part.is_truncated)
            || parts().map(|part| part.encoding.len()).sum::<usize>() > room;
        let encoding = guarded(|| {
            let limit =
                TruncationParams { max_length: room, direction: direction(first.side), ..Default::default() };
            let (mut first, mut second) =
                truncate_encodings(first.encoding.clone(), second.map(|part| part.encoding.clone()), &limit)?;
            for part in std::iter::once(&mut first).chain(&mut second) {
                part.take_overflowing();
            }
            self.tokenizer.post_process(first, second, true)
        })?;
        let in_first = encoding.get_sequence_ids().into_iter().zip(encoding.get_special_tokens_mask());
        let spans = in_first.zip(encoding.get_offsets()).map(|((text, &is_special), &offsets)| {
            (text == Some(0) && is_special == 0).then(|| first.excerpt.locate(offsets))
        });
        Ok(Sequence {
            ids: encoding.get_ids().to_vec(),
            type_ids: if self.gives_type_ids {
                encoding.get_type_ids().to_vec()
            } else {
                vec![0; encoding.len()]
            },
            spans: spans.collect(),
            is_truncated,
        })
    }
}

impl Tokens<'_> {
    pub fn truncate(&mut self, length: usize) {
        self.is_truncated |= self.encoding.len() > length;
        self.encoding.truncate(length, 0, direction(self.side));
        self.encoding.take_overflowing();
    }
}

pub(super) fn special_token_count(tokenizer: &Tokenizer, is_pair: bool) -> usize {
    tokenizer.get_post_processor().map_or(0, |template| template.added_tokens(is_pair))
}

fn direction(side: Side) -> TruncationDirection {
    match side {
        Side::Left => TruncationDirection::Left,
        Side::Right => TruncationDirection::Right,
    }
}

/// Calls the tokenizer, which can panic on a faulty tokenizer.json.
pub(super) fn guarded<T>(work: impl FnOnce() -> tokenizers::Result<T>) -> Result<T, RunError> {
    let outcome = panics::catch(work).and_then(|outcome| outcome.map_err(|why| why.to_string()));
    outcome.map_err(|why| RunError::Engine(format!("the tokenizer failed: {why}")))
}
