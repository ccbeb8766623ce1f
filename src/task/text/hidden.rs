//! Finds the added tokens that a long run could hide, such as `covid` in an endless word.
//!
//! The tokenizer would have to normalise the whole text to find them. Here each character is normalised alone,
//! once. That may find a token where the tokenizer finds none, which only makes an excerpt longer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokenizers::normalizers::NFKD;
use tokenizers::{NormalizedString, Normalizer, Tokenizer};

use super::excerpt::{Kind, Kinds};

/// The added tokens that have no character which ends a run.
pub(super) struct HiddenTokens {
    /// Normalised and sorted.
    tokens: Vec<Vec<char>>,
    /// Whether any has a character that is otherwise ignored. Runs of those are then kept whole.
    pub has_ignored: bool,
}

impl HiddenTokens {
    pub fn of(tokenizer: &Tokenizer, kinds: &Kinds) -> Self {
        let (mut tokens, mut has_ignored) = (Vec::new(), false);
        for token in tokenizer.get_added_vocabulary().get_vocab().keys() {
            let has = |kind| token.chars().any(|character| kinds.of(tokenizer, character) == kind);
            if !has(Kind::Other) {
                has_ignored |= has(Kind::Ignored);
                tokens.push(token.chars().flat_map(|c| normalized(tokenizer, c)).collect::<Vec<_>>());
            }
        }
        tokens.retain(|token| !token.is_empty());
        tokens.sort_unstable();
        Self { tokens, has_ignored }
    }

    /// The number of characters in the longest.
    pub fn longest(&self) -> usize {
        self.tokens.iter().map(Vec::len).max().unwrap_or(0)
    }

    pub fn search<'a>(&'a self, tokenizer: &'a Tokenizer) -> Search<'a> {
        Search { tokens: &self.tokens, tokenizer, known: RefCell::default() }
    }
}

pub(super) struct Search<'a> {
    tokens: &'a [Vec<char>],
    tokenizer: &'a Tokenizer,
    /// The normal form of each character that has been met.
    known: RefCell<HashMap<char, Rc<[char]>>>,
}

impl Search<'_> {
    /// Whether a token starts in the first character of `text`, whose normal form may be several characters.
    pub fn starts(&self, text: &str) -> bool {
        let mut characters = text.chars();
        let Some(first) = characters.next().filter(|_| !self.tokens.is_empty()) else { return false };
        let first = self.normalized(first);
        (0..first.len()).any(|start| {
            let rest = characters.clone().flat_map(|character| self.normalized(character).to_vec());
            self.begins(first[start..].iter().copied().chain(rest))
        })
    }

    fn begins(&self, characters: impl Iterator<Item = char>) -> bool {
        let mut fitting = self.tokens;
        for (index, character) in characters.enumerate() {
            fitting = &fitting[fitting.partition_point(|token| token[index] < character)..];
            fitting = &fitting[..fitting.partition_point(|token| token[index] == character)];
            // The shortest comes first, so all that stay have a further character.
            match fitting.first() {
                None => return false,
                Some(token) if token.len() == index + 1 => return true,
                Some(_) => {}
            }
        }
        false
    }

    fn normalized(&self, character: char) -> Rc<[char]> {
        let mut known = self.known.borrow_mut();
        known.entry(character).or_insert_with(|| normalized(self.tokenizer, character).into()).clone()
    }
}

/// It is also decomposed, since the tokenizer may join a letter and its accent, which are seen apart here.
fn normalized(tokenizer: &Tokenizer, character: char) -> Vec<char> {
    let mut text = NormalizedString::from(character.to_string());
    let outcome = tokenizer.get_normalizer().map_or(Ok(()), |normalizer| normalizer.normalize(&mut text));
    match outcome.and_then(|()| NFKD.normalize(&mut text)) {
        Ok(()) => text.get().chars().collect(),
        Err(_) => vec![character],
    }
}
