//! Answers a request: tokenizes its texts, runs the graph, and gathers a row for each text.

use std::borrow::Cow;

use super::encoder::{Encoder, Sequence};
use super::graph::{Feeder, Output};
use super::head::Head;
use super::prompts::Prompts;
use crate::contract::{Activation, TaskName};
use crate::engine::Run;
use crate::model::{Network, RunError, Setting, Task, TaskOptions};
use crate::task::names;
use crate::task::scores::{activate, best};
use crate::tensor::{Data, Interface, Tensor};

/// How many texts are tokenized and sorted at a time, which bounds the memory for their tokens.
const TEXTS_AT_ONCE: usize = 256;

pub(super) const EXAMPLE: &str = "A short text.";

pub(super) struct TextTask {
    pub name: TaskName,
    pub interface: Interface,
    pub settings: Vec<Setting>,
    pub prompts: Prompts,
    pub encoder: Encoder,
    pub feeder: Feeder,
    pub output: Output,
    pub head: Head,
}

/// One text's answer. Each task fills the fields that its interface has.
#[derive(Clone, Default)]
struct Row {
    numbers: Vec<f32>,
    bytes: Vec<u8>,
    token_count: i32,
    is_truncated: bool,
}

/// A request's inputs, checked.
struct Request<'a> {
    texts: Vec<&'a str>,
    /// For a ranker: one for each text, or one for all.
    queries: Vec<&'a str>,
    prompt: &'a str,
    options: &'a TaskOptions,
}

impl Task for TextTask {
    fn name(&self) -> TaskName {
        self.name
    }

    fn interface(&self) -> &Interface {
        &self.interface
    }

    fn settings(&self) -> &[Setting] {
        &self.settings
    }

    fn example(&self) -> Vec<Tensor> {
        let text = |_| Tensor::new(vec![1], Data::Bytes(vec![EXAMPLE.into()])).ok();
        self.interface.inputs.iter().filter_map(text).collect()
    }

    fn answer(
        &self,
        inputs: &[Tensor],
        options: &TaskOptions,
        network: Network<'_>,
        run: &Run,
    ) -> Result<Vec<Tensor>, RunError> {
        let request = self.read(inputs, options)?;
        let width = match &self.head {
            Head::Embedding(embedder) => embedder.dimensions_for(options)?,
            _ => self.output.width,
        };
        let skipped = self.tokens_not_pooled(request.prompt, run)?;
        let mut rows = vec![Row::default(); request.texts.len()];
        for (part, rows) in rows.chunks_mut(TEXTS_AT_ONCE).enumerate() {
            let first = part * TEXTS_AT_ONCE;
            let sequences = self.encode(&request, first..first + rows.len(), run)?;
            self.feeder.run(network, &sequences, self.output, run, |index, values| {
                let text = request.texts[first + index];
                rows[index] = self.row(text, &sequences[index], values, skipped, options)?;
                Ok(())
            })?;
        }
        self.tensors(&rows, width)
    }
}

impl TextTask {
    fn read<'a>(&'a self, inputs: &'a [Tensor], options: &'a TaskOptions) -> Result<Request<'a>, RunError> {
        let (queries, texts) = match inputs {
            [queries, texts] => {
                (strings(queries, names::QUERY, options)?, strings(texts, names::TEXT, options)?)
            }
            [texts] => (Vec::new(), strings(texts, names::TEXT, options)?),
            _ => {
                return Err(RunError::Input(format!(
                    "the task takes {} inputs",
                    self.interface.inputs.len()
                )));
            }
        };
        if texts.is_empty() {
            return Err(RunError::Input("there is no text; send at least one".to_owned()));
        }
        if self.name == TaskName::TextRanking && ![1, texts.len()].contains(&queries.len()) {
            return Err(RunError::Input(format!(
                "there are {} queries for {} texts; send one query, or one for each text",
                queries.len(),
                texts.len()
            )));
        }
        if options.max_tokens_per_text == Some(0) {
            return Err(RunError::Input("the limit on each text's tokens must be at least 1".to_owned()));
        }
        Ok(Request { texts, queries, prompt: self.prompts.choose(options.prompt_name.as_deref())?, options })
    }

    /// How many tokens at the start belong to a prompt that pooling leaves out.
    fn tokens_not_pooled(&self, prompt: &str, run: &Run) -> Result<usize, RunError> {
        if prompt.is_empty() || self.head.pooler().is_none_or(|pooler| pooler.includes_prompt) {
            return Ok(0);
        }
        let alone = self.encoder.encode(prompt, None, run)?;
        let ends_with_special_token = alone.spans.last().is_some_and(Option::is_none);
        Ok(alone.ids.len() - usize::from(ends_with_special_token))
    }

    fn encode(
        &self,
        request: &Request<'_>,
        indices: std::ops::Range<usize>,
        run: &Run,
    ) -> Result<Vec<Sequence>, RunError> {
        let Request { texts, queries, prompt, options } = request;
        let side = options.truncation_side;
        let mut sequences = Vec::with_capacity(indices.len());
        if queries.is_empty() {
            for text in &texts[indices.clone()] {
                sequences.push(self.encoder.encode(&prompted(prompt, text), side, run)?);
            }
        } else {
            let pairs: Vec<_> =
                indices.clone().map(|index| (queries[index % queries.len()], texts[index])).collect();
            for with_one_query in pairs.chunk_by(|left, right| left.0 == right.0) {
                let query = prompted(prompt, with_one_query[0].0);
                let query = self.encoder.tokenize(&query, side, run)?;
                for (_, text) in with_one_query {
                    let mut text = self.encoder.tokenize(text, side, run)?;
                    text.limit_to(options.max_tokens_per_text.unwrap_or(usize::MAX));
                    sequences.push(self.encoder.sequence(&query, Some(&text), run)?);
                }
            }
        }
        for (index, sequence) in indices.zip(&sequences) {
            let number = options.first_row + index;
            if sequence.is_truncated && options.refuse_long_text {
                return Err(RunError::Input(format!(
                    "text {number} is longer than the {} tokens that the model reads; shorten it, or allow \
                     truncation",
                    self.encoder.max_tokens()
                )));
            }
            if sequence.ids.is_empty() {
                return Err(RunError::Input(format!(
                    "text {number} has no tokens, and this model needs at least one"
                )));
            }
        }
        Ok(sequences)
    }

    fn row(
        &self,
        text: &str,
        sequence: &Sequence,
        values: &[f32],
        skipped: usize,
        options: &TaskOptions,
    ) -> Result<Row, RunError> {
        let scores = |logits: &[f32], usual: Activation| {
            activate(
                if options.raw_scores { Activation::None } else { options.activation.unwrap_or(usual) },
                logits,
            )
        };
        let (numbers, bytes) = match &self.head {
            Head::Embedding(embedder) => (embedder.embed(values, skipped, options), Vec::new()),
            Head::Ranking { pooler: Some(pooler), activation } => {
                (scores(&pooler.apply(values, skipped), *activation), Vec::new())
            }
            Head::Ranking { pooler: None, activation } => (scores(values, *activation), Vec::new()),
            Head::Classification { labels, activation } => {
                (scores(values, *activation), labels[best(values)].clone().into_bytes())
            }
            Head::Entities(tagger) => {
                (Vec::new(), tagger.tag(self.encoder.tokenizer(), text, sequence, values, options)?)
            }
        };
        Ok(Row {
            numbers,
            bytes,
            token_count: sequence.ids.len() as i32,
            is_truncated: sequence.is_truncated,
        })
    }

    /// `width` is the number of columns in the output that has columns.
    fn tensors(&self, rows: &[Row], width: usize) -> Result<Vec<Tensor>, RunError> {
        let tensor = |name: &str| {
            let numbers = || Data::F32(rows.iter().flat_map(|row| &row.numbers).copied().collect());
            let column = |data: Data| Tensor::new(vec![rows.len()], data);
            match name {
                names::EMBEDDING | names::SCORES => Tensor::new(vec![rows.len(), width], numbers()),
                names::SCORE => column(numbers()),
                names::TOKEN_COUNT => column(Data::I32(rows.iter().map(|row| row.token_count).collect())),
                names::TRUNCATED => column(Data::Bool(rows.iter().map(|row| row.is_truncated).collect())),
                _ => column(Data::Bytes(rows.iter().map(|row| row.bytes.clone()).collect())),
            }
        };
        let tensors = self.interface.outputs.iter().map(|spec| tensor(&spec.name));
        tensors.collect::<Result<_, _>>().map_err(|error| RunError::Engine(error.to_string()))
    }
}

fn prompted<'a>(prompt: &str, text: &'a str) -> Cow<'a, str> {
    if prompt.is_empty() { text.into() } else { [prompt, text].concat().into() }
}

fn strings<'a>(tensor: &'a Tensor, name: &str, options: &TaskOptions) -> Result<Vec<&'a str>, RunError> {
    let Data::Bytes(elements) = tensor.data() else {
        return Err(RunError::Input(format!("input {name:?} must be BYTES")));
    };
    let string = |(index, bytes): (usize, &'a Vec<u8>)| {
        str::from_utf8(bytes).map_err(|error| {
            let (number, position) = (options.first_row + index, error.valid_up_to());
            RunError::Input(format!(
                "{name} {number} is not valid UTF-8, from byte {position}; send it as UTF-8"
            ))
        })
    };
    elements.iter().enumerate().map(string).collect()
}
