//! Groups labelled tokens into entities, as transformers' token-classification pipeline does.

use serde::Serialize;
use tokenizers::{Decoder, ModelWrapper, Tokenizer};

use super::encoder::{Sequence, guarded};
use crate::contract::Activation;
use crate::model::{Aggregation, RunError, TaskOptions};
use crate::task::scores::{activate, best};

/// The label of a token that is outside every entity.
const OUTSIDE: &str = "O";

pub(super) struct Tagger {
    pub labels: Vec<String>,
    pub unknown_id: Option<u32>,
}

/// A token, or a word, with a score for each label. Its place is counted in characters.
struct Piece {
    text: String,
    scores: Vec<f32>,
    start: usize,
    end: usize,
    index: usize,
    continues_word: bool,
}

#[derive(Serialize)]
struct Entity<'a> {
    #[serde(flatten)]
    label: Label<'a>,
    score: f32,
    word: String,
    start: usize,
    end: usize,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Label<'a> {
    Token { entity: &'a str, index: usize },
    Group { entity_group: &'a str },
}

impl Tagger {
    /// The entities in `text`, as a JSON list.
    pub fn tag(
        &self,
        tokenizer: &Tokenizer,
        text: &str,
        sequence: &Sequence,
        logits: &[f32],
        options: &TaskOptions,
    ) -> Result<Vec<u8>, RunError> {
        let tokens = self.tokens(tokenizer, text, sequence, logits);
        let mut entities: Vec<_> = match options.aggregation {
            Aggregation::None => tokens.into_iter().map(|token| self.ungrouped(token)).collect(),
            Aggregation::Simple => self.group(tokenizer, &tokens)?,
            strategy => {
                let words = tokens.chunk_by(|_, next| next.continues_word);
                let words = words.map(|tokens| word(tokenizer, tokens, strategy));
                self.group(tokenizer, &words.collect::<Result<Vec<_>, _>>()?)?
            }
        };
        entities.retain(|entity| {
            let (Label::Token { entity: label, .. } | Label::Group { entity_group: label }) = entity.label;
            match &options.ignore_labels {
                Some(ignored) => ignored.iter().all(|ignored| ignored != label),
                None => label != OUTSIDE,
            }
        });
        serde_json::to_vec(&entities).map_err(|error| RunError::Engine(error.to_string()))
    }

    fn tokens(&self, tokenizer: &Tokenizer, text: &str, sequence: &Sequence, logits: &[f32]) -> Vec<Piece> {
        let marks_subwords = match tokenizer.get_model() {
            ModelWrapper::WordPiece(model) => !model.continuing_subword_prefix.is_empty(),
            ModelWrapper::BPE(model) => {
                model.continuing_subword_prefix.as_ref().is_some_and(|mark| !mark.is_empty())
            }
            _ => false,
        };
        let mut characters = CharacterCounter { text, byte: 0, count: 0 };
        let mut pieces = Vec::new();
        for (index, logits) in logits.chunks_exact(self.labels.len()).enumerate() {
            let (id, Some(span)) = (sequence.ids[index], &sequence.spans[index]) else { continue };
            let (first, last) = (span.start, span.end);
            let (start, end) = (characters.before(first), characters.before(last));
            let known = tokenizer.id_to_token(id).filter(|_| Some(id) != self.unknown_id);
            let continues_word = match &known {
                None => false,
                Some(token) if marks_subwords => token.chars().count() != end - start,
                Some(_) => start > 0 && !text[..first].ends_with(' ') && !text[first..].starts_with(' '),
            };
            let text = known.unwrap_or_else(|| text[first..last].to_owned());
            let scores = activate(Activation::Softmax, logits);
            pieces.push(Piece { text, scores, start, end, index, continues_word });
        }
        pieces
    }

    fn label(&self, piece: &Piece) -> &str {
        &self.labels[best(&piece.scores)]
    }

    fn ungrouped(&self, token: Piece) -> Entity<'_> {
        let label = Label::Token { entity: self.label(&token), index: token.index };
        Entity { label, score: top_score(&token), word: token.text, start: token.start, end: token.end }
    }

    /// Joins neighbours of the same type, except that a label beginning with `B-` starts a new entity.
    fn group(&self, tokenizer: &Tokenizer, pieces: &[Piece]) -> Result<Vec<Entity<'_>>, RunError> {
        let groups = pieces.chunk_by(|last, next| {
            let (last, next) = (self.label(last), self.label(next));
            !next.starts_with("B-") && entity_type(last) == entity_type(next)
        });
        let entity = |group: &[Piece]| {
            let label = self.label(&group[0]);
            Ok(Entity {
                label: Label::Group { entity_group: label.split_once('-').map_or(label, |(_, rest)| rest) },
                score: group.iter().map(top_score).sum::<f32>() / group.len() as f32,
                word: join(tokenizer, group)?,
                start: group[0].start,
                end: group[group.len() - 1].end,
            })
        };
        groups.map(entity).collect()
    }
}

fn entity_type(label: &str) -> &str {
    label.strip_prefix("B-").or(label.strip_prefix("I-")).unwrap_or(label)
}

fn top_score(piece: &Piece) -> f32 {
    piece.scores[best(&piece.scores)]
}

/// Makes one piece of a word's tokens, of which there is at least one.
fn word(tokenizer: &Tokenizer, tokens: &[Piece], strategy: Aggregation) -> Result<Piece, RunError> {
    let first = &tokens[0];
    let mean =
        |label: usize| tokens.iter().map(|token| token.scores[label]).sum::<f32>() / tokens.len() as f32;
    let scores = match strategy {
        Aggregation::Average => (0..first.scores.len()).map(mean).collect(),
        Aggregation::Max => tokens[best(&tokens.iter().map(top_score).collect::<Vec<_>>())].scores.clone(),
        _ => first.scores.clone(),
    };
    Ok(Piece { text: join(tokenizer, tokens)?, scores, end: tokens[tokens.len() - 1].end, ..*first })
}

fn join(tokenizer: &Tokenizer, pieces: &[Piece]) -> Result<String, RunError> {
    let texts: Vec<_> = pieces.iter().map(|piece| piece.text.clone()).collect();
    match tokenizer.get_decoder() {
        Some(decoder) => guarded(|| decoder.decode(texts)),
        None => Ok(texts.join(" ")),
    }
}

/// Turns positions in bytes into positions in characters. Each is counted from the last, which is near it.
struct CharacterCounter<'a> {
    text: &'a str,
    byte: usize,
    count: usize,
}

impl CharacterCounter<'_> {
    fn before(&mut self, byte: usize) -> usize {
        if byte >= self.byte {
            self.count += self.text[self.byte..byte].chars().count();
        } else {
            self.count -= self.text[byte..self.byte].chars().count();
        }
        self.byte = byte;
        self.count
    }
}
