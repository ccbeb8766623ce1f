//! Turns a text, or a pair of texts, into the tokens that a model reads, cut as transformers cuts them.

use std::ops::Range;
use std::sync::OnceLock;

use tokenizers::{
    Encoding, ModelWrapper, PostProcessor, PostProcessorWrapper, Tokenizer, TruncationDirection,
    TruncationParams, truncate_encodings,
};

use super::excerpt::{Excerpt, Kind, Kinds, words};
use super::hidden::HiddenTokens;
use super::long_word;
use super::tokenizer::Loaded;
use crate::engine::Run;
use crate::model::{RunError, Side};
use crate::panics;

/// Nearly all prose has fewer bytes than this for each token, so that the first excerpt is enough.
const BYTES_PER_TOKEN: usize = 7;
/// How a word is divided at its start can depend on its end. So a word is read whole, up to this many bytes.
const LONGEST_WORD: usize = 16 << 10;
/// A longer word is read further only if its division does depend on its end. Beyond this, it is refused.
const LONGEST_UNSETTLED_WORD: usize = 256 << 10;
/// How many tokens are read beyond those that are kept, since the excerpt's edge can change the last ones.
const LEAST_MARGIN: usize = 128;
/// A pair is refused if it matters which text is longer, and both have this many tokens.
const MOST_COUNTED: usize = 16 << 10;
/// How many bytes of memory the tokenizer takes for each byte of text, at worst.
const MEMORY_TO_TOKENIZE: usize = 400;

pub(super) struct Encoder {
    tokenizer: Tokenizer,
    /// Adds the special tokens. It is kept out of the tokenizer, since each use also trims the offsets.
    template: Option<PostProcessorWrapper>,
    gives_type_ids: bool,
    max_tokens: usize,
    /// Which end of a long text is cut off, unless the request says.
    side: Side,
    margin: usize,
    kinds: Kinds,
    hidden: OnceLock<HiddenTokens>,
    longest_token: OnceLock<usize>,
}

/// A text's tokens, without special ones. Those of a long text stop one past the model's limit.
pub(super) struct Tokens<'a> {
    text: &'a str,
    excerpt: Excerpt<'a>,
    encoding: Encoding,
    side: Side,
    /// The request's own limit on this text's tokens.
    limit: usize,
    is_truncated: bool,
}

/// One row of a model's input.
#[derive(Clone)]
pub(super) struct Sequence {
    pub ids: Vec<u32>,
    pub type_ids: Vec<u32>,
    /// The bytes of the first text that each token stands for. Special tokens and a second text have none.
    pub spans: Vec<Option<Range<usize>>>,
    pub is_truncated: bool,
}

impl Encoder {
    pub fn new(loaded: Loaded, max_tokens: usize, side: Side) -> Self {
        let Loaded { mut tokenizer, gives_type_ids, .. } = loaded;
        let template = tokenizer.get_post_processor().cloned();
        tokenizer.with_post_processor(None::<PostProcessorWrapper>);
        let margin = match tokenizer.get_model() {
            ModelWrapper::WordPiece(model) => model.max_input_chars_per_word.saturating_add(1),
            _ => 0,
        };
        let margin = margin.clamp(LEAST_MARGIN, LONGEST_WORD);
        Self {
            tokenizer,
            template,
            gives_type_ids,
            max_tokens,
            side,
            margin,
            kinds: Kinds::default(),
            hidden: OnceLock::new(),
            longest_token: OnceLock::new(),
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
        self.sequence(&self.tokenize(text, side, run)?, None, run)
    }

    pub fn tokenize<'a>(&self, text: &'a str, side: Option<Side>, run: &Run) -> Result<Tokens<'a>, RunError> {
        self.read(text, self.max_tokens + 1, side.unwrap_or(self.side), run)
    }

    /// The first `count` tokens of the whole text, or the last if it is cut at the left.
    fn read<'a>(&self, text: &'a str, count: usize, side: Side, run: &Run) -> Result<Tokens<'a>, RunError> {
        let mut size = (count + self.margin) * BYTES_PER_TOKEN;
        let mut excerpt = Excerpt::unbroken(text, size, side);
        loop {
            run.check_stop()?;
            let bytes = excerpt.text.len();
            let _memory =
                (bytes > LONGEST_WORD).then(|| run.reserve(|| bytes * MEMORY_TO_TOKENIZE)).transpose()?;
            let mut encoding = guarded(|| self.tokenizer.encode(&*excerpt.text, false))?;
            let has_enough = encoding.len() >= count + self.margin;
            let is_word_settled = || guarded(|| self.is_word_settled(&excerpt, encoding.len() - count, side));
            if excerpt.is_complete
                || (has_enough && !ends_in_the_edge_word(&encoding, count, side))
                || (has_enough && size >= LONGEST_WORD && is_word_settled()?)
            {
                truncate(&mut encoding, count, side);
                return Ok(Tokens { text, excerpt, encoding, side, limit: usize::MAX, is_truncated: false });
            }
            if has_enough && size >= LONGEST_UNSETTLED_WORD {
                return Err(RunError::Input(format!(
                    "a text has a word of more than {} KiB whose tokens depend on its whole length, as when \
                     one letter is repeated; shorten the word",
                    LONGEST_UNSETTLED_WORD >> 10
                )));
            }
            size = if size < LONGEST_WORD { LONGEST_WORD } else { size.saturating_mul(4) };
            excerpt = guarded(|| Ok(self.excerpt(text, size, side)))?;
        }
    }

    /// Shortens long runs, but keeps each added token in them, with a margin around it.
    fn excerpt<'a>(&self, text: &'a str, size: usize, side: Side) -> Excerpt<'a> {
        let hidden = self.hidden.get_or_init(|| HiddenTokens::of(&self.tokenizer, &self.kinds));
        let search = hidden.search(&self.tokenizer);
        let kind_of = |position: usize, character| match self.kinds.of(&self.tokenizer, character) {
            Kind::Ignored if hidden.has_ignored => Kind::Other,
            Kind::Space | Kind::Unknown if search.starts(&text[position..]) => Kind::Other,
            kind => kind,
        };
        let excerpt = Excerpt::with_short_runs(text, size, side, self.margin + hidden.longest(), kind_of);
        // The two ends of a run may spell a token once they are joined.
        let has_new_token = excerpt.text.char_indices().any(|(position, _)| {
            search.starts(&excerpt.text[position..])
                && !search.starts(&text[excerpt.locate(position, position).start..])
        });
        if has_new_token { Excerpt::unbroken(text, size, side) } else { excerpt }
    }

    /// Whether the word at which the excerpt was cut gives the right tokens, apart from the `spare` ones.
    fn is_word_settled(&self, excerpt: &Excerpt<'_>, spare: usize, side: Side) -> tokenizers::Result<bool> {
        let words = words(&self.tokenizer, &excerpt.text)?;
        let word = if side == Side::Left { words.first() } else { words.last() };
        let longest = *self.longest_token.get_or_init(|| long_word::longest_token(&self.tokenizer));
        long_word::is_settled(&self.tokenizer, word.map_or("", String::as_str), spare, side, longest)
    }

    /// Cuts the tokens to fit, taking from the longer text first, and adds the special ones.
    pub fn sequence(
        &self,
        first: &Tokens<'_>,
        second: Option<&Tokens<'_>>,
        run: &Run,
    ) -> Result<Sequence, RunError> {
        let special = self.template.as_ref().map_or(0, |template| template.added_tokens(second.is_some()));
        let room = self.max_tokens.saturating_sub(special);
        let parts = || std::iter::once(first).chain(second);
        let is_truncated = parts().any(|part| part.is_truncated)
            || parts().map(|part| part.encoding.len()).sum::<usize>() > room;

        // Two long texts get half the room each, and the longer gets the odd token. Both were read only up to
        // the limit, so they look equally long, and the library would give that token to the second.
        let is_tied = room % 2 == 1 && parts().all(|part| part.encoding.len() > self.max_tokens);
        let mut pair = second.map(|second| second.encoding.clone());
        if let (true, Some(second), Some(pair)) = (is_tied, second, &mut pair)
            && self.is_longer(first, second, run)?
        {
            truncate(pair, self.max_tokens, second.side);
        }

        // The template trims spaces from the offsets by counting characters, so it must not see bytes.
        let text = &first.excerpt.text;
        let boundaries: Vec<_> = text.char_indices().map(|(byte, _)| byte).chain([text.len()]).collect();
        let to_character = |byte| boundaries.partition_point(|&boundary| boundary < byte);
        let to_byte = |character: usize| boundaries.get(character).copied().unwrap_or(text.len());
        let mut encoding = first.encoding.clone();
        for (start, end) in encoding.get_offsets_mut() {
            (*start, *end) = (to_character(*start), to_character(*end));
        }
        let encoding = guarded(|| self.join(encoding, pair, room, first.side))?;

        let in_first = encoding.get_sequence_ids().into_iter().zip(encoding.get_special_tokens_mask());
        let spans = in_first.zip(encoding.get_offsets()).map(|((text, &is_special), &(start, end))| {
            (text == Some(0) && is_special == 0).then(|| first.excerpt.locate(to_byte(start), to_byte(end)))
        });
        let type_ids =
            if self.gives_type_ids { encoding.get_type_ids().to_vec() } else { vec![0; encoding.len()] };
        Ok(Sequence { ids: encoding.get_ids().to_vec(), type_ids, spans: spans.collect(), is_truncated })
    }

    fn join(
        &self,
        first: Encoding,
        second: Option<Encoding>,
        room: usize,
        side: Side,
    ) -> tokenizers::Result<Encoding> {
        let limit = TruncationParams { max_length: room, direction: direction(side), ..Default::default() };
        let (mut first, mut second) = truncate_encodings(first, second, &limit)?;
        for part in std::iter::once(&mut first).chain(&mut second) {
            part.take_overflowing();
        }
        match &self.template {
            Some(template) => template.process(first, second, true),
            None => self.tokenizer.post_process(first, second, true),
        }
    }

    /// Reads both texts until one of them ends.
    fn is_longer(&self, first: &Tokens<'_>, second: &Tokens<'_>, run: &Run) -> Result<bool, RunError> {
        let mut most = self.max_tokens;
        while most < MOST_COUNTED {
            most = (most * 4).min(MOST_COUNTED);
            let count = |part: &Tokens<'_>| {
                self.read(part.text, most.min(part.limit), part.side, run).map(|read| read.encoding.len())
            };
            let (in_first, in_second) = (count(first)?, count(second)?);
            if in_first.min(in_second) < most {
                return Ok(in_first > in_second);
            }
        }
        Err(RunError::Input(format!(
            "a query and its text both have {MOST_COUNTED} tokens or more, of which the model reads {}; \
             shorten the query",
            self.max_tokens
        )))
    }
}

impl Tokens<'_> {
    pub fn limit_to(&mut self, limit: usize) {
        self.limit = limit;
        self.is_truncated = self.encoding.len() > limit;
        truncate(&mut self.encoding, limit, self.side);
    }
}

/// Whether the last of the `count` tokens to keep belongs to the word at which the excerpt was cut.
fn ends_in_the_edge_word(encoding: &Encoding, count: usize, side: Side) -> bool {
    let words = encoding.get_word_ids();
    match side {
        Side::Right => words.get(count - 1) == words.last(),
        Side::Left => words.get(words.len() - count) == words.first(),
    }
}

fn truncate(encoding: &mut Encoding, length: usize, side: Side) {
    encoding.truncate(length, 0, direction(side));
    encoding.take_overflowing();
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
