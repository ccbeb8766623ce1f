//! Tells whether part of a very long word is divided into the same tokens as the whole word.
//!
//! BPE and Unigram divide the text before any boundary between tokens as they would divide it alone, and the
//! text after it too. The whole word has a boundary in every stretch as long as the longest token. So if a cut
//! at each place in such a stretch gives the same tokens, those are the whole word's.

use tokenizers::{Model, Tokenizer};

use crate::model::Side;

/// How many bytes lie between the tokens that are kept and the nearest cut that is tried.
const DISTANCE: usize = 1024;

/// The bytes of the vocabulary's longest token.
pub(super) fn longest_token(tokenizer: &Tokenizer) -> usize {
    tokenizer.get_model().get_vocab().keys().map(String::len).max().unwrap_or(0)
}

/// `word` is normalised, and was cut off at `side`. Its `spare` tokens nearest to that cut are not kept.
pub(super) fn is_settled(
    tokenizer: &Tokenizer,
    word: &str,
    spare: usize,
    side: Side,
    longest_token: usize,
) -> tokenizers::Result<bool> {
    let model = tokenizer.get_model();
    // Tokens are listed from the end that is kept.
    let divide = |part: &str| {
        let mut tokens = model.tokenize(part)?;
        if side == Side::Left {
            tokens.reverse();
        }
        tokenizers::Result::Ok(tokens)
    };
    let mut kept = divide(word)?;
    kept.truncate(kept.len().saturating_sub(spare));
    let Some(last) = kept.last() else { return Ok(true) };
    let nearest = DISTANCE + if side == Side::Left { word.len() - last.offsets.0 } else { last.offsets.1 };
    if nearest + longest_token + DISTANCE > word.len() {
        return Ok(false);
    }
    for length in nearest..=nearest + longest_token {
        let part = if side == Side::Left { word.get(word.len() - length..) } else { word.get(..length) };
        let Some(tokens) = part.map(divide).transpose()? else { continue };
        if !tokens.iter().take(kept.len()).map(|token| token.id).eq(kept.iter().map(|token| token.id)) {
            return Ok(false);
        }
    }
    Ok(true)
}
