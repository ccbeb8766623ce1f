//! Feeds sequences of tokens to a graph, in calls that waste little on padding and take little memory.

use std::borrow::Cow;
use std::cmp::Reverse;

use half::f16;

use super::TextError;
use super::encoder::Sequence;
use crate::convert::transformers::Padding;
use crate::engine::Run;
use crate::model::{Network, RunError};
use crate::tensor::{Data, DataType, Tensor, TensorSpec, shape_text};

/// The most tokens in one call, with padding. A longer text has a call to itself.
const TOKENS_PER_CALL: usize = 512;
/// A text joins a call if it needs no more padding than this, which costs about as much as a call of its own.
const MOST_PADDING: usize = 12;
/// The same for a graph that pads only in attention, whose cost goes by pairs of tokens.
const MOST_PADDED_PAIRS: usize = 8192;

/// These choose their scale from all the rows of a call, padding included.
const DYNAMIC_QUANTIZERS: [&str; 3] =
    ["DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"];

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Ids,
    Mask,
    TypeIds,
}

pub(super) struct Feeder {
    inputs: Vec<(Input, DataType)>,
    fixed_rows: Option<usize>,
    pub fixed_length: Option<usize>,
    pad_id: u32,
    padding: Padding,
    /// Padding changes the last bits of attention's sums. In a graph that rounds to bytes, those can tip a
    /// whole step, so only texts of one length share a call.
    rounds_to_bytes: bool,
    /// Whether texts may share a call, because neither other rows nor padding change an answer.
    pub may_share_calls: bool,
}

/// The graph's output that a task reads.
#[derive(Clone, Copy)]
pub(super) struct Output {
    index: usize,
    is_per_token: bool,
    /// How many values it has for each text, or for each token.
    pub width: usize,
}

/// What a task looks for among a graph's outputs.
pub(super) struct Sought {
    names: &'static [&'static str],
    is_per_token: bool,
}

pub(super) const TOKEN_VECTORS: Sought =
    Sought { names: &["last_hidden_state", "token_embeddings"], is_per_token: true };
pub(super) const TEXT_VECTOR: Sought = Sought { names: &["sentence_embedding"], is_per_token: false };
pub(super) const TEXT_LOGITS: Sought = Sought { names: &["logits"], is_per_token: false };
pub(super) const TOKEN_LOGITS: Sought = Sought { names: &["logits"], is_per_token: true };

/// An output with one of these names is never taken for something else.
const MEANINGFUL_NAMES: [&str; 5] =
    ["last_hidden_state", "token_embeddings", "sentence_embedding", "pooler_output", "logits"];

impl Feeder {
    pub fn new(network: Network<'_>, pad_id: u32, padding: Padding) -> Result<Self, TextError> {
        let specs = &network.interface().inputs;
        let inputs: Vec<_> =
            specs.iter().map(|spec| Ok((role(spec)?, spec.datatype))).collect::<Result<_, TextError>>()?;
        let has = |wanted| inputs.iter().any(|&(input, _)| input == wanted);
        if !has(Input::Ids) {
            return Err(TextError::Unsuitable("it has no input named input_ids".to_owned()));
        }
        let fixed = |axis: usize| specs.iter().find_map(|spec| *spec.shape.as_ref()?.get(axis)?);
        let quantizes =
            network.operators().any(|name| DYNAMIC_QUANTIZERS.iter().any(|end| name.ends_with(end)));
        let may_share_calls = has(Input::Mask) && !quantizes;
        let rounds_to_bytes = network.operators().any(|name| name.ends_with("QuantizeLinear"));
        Ok(Self {
            fixed_rows: fixed(0),
            fixed_length: fixed(1),
            pad_id,
            padding,
            rounds_to_bytes,
            may_share_calls,
            inputs,
        })
    }

    /// Calls `read` with each sequence's index and its part of the output, without padding.
    pub fn run(
        &self,
        network: Network<'_>,
        sequences: &[Sequence],
        output: Output,
        run: &Run,
        mut read: impl FnMut(usize, &[f32]) -> Result<(), RunError>,
    ) -> Result<(), RunError> {
        let lengths: Vec<_> =
            sequences.iter().map(|one| self.fixed_length.unwrap_or(one.ids.len())).collect();
        let calls = match (self.may_share_calls, self.fixed_rows) {
            (false, _) => group(&lengths, self.padding, |_| 1),
            (true, Some(rows)) => group(&lengths, self.padding, |_| rows),
            (true, None) => group(&lengths, self.padding, |longest| TOKENS_PER_CALL / longest.max(1)),
        };
        let may_join = |&a: &usize, &b: &usize| !self.rounds_to_bytes || lengths[a] == lengths[b];
        for call in calls.iter().flat_map(|call| call.chunk_by(may_join)) {
            let rows: Vec<_> = call.iter().map(|&index| &sequences[index]).collect();
            let outputs = self.call(network, &rows, run)?;
            let (row_count, length) = self.shape(&rows);
            let row_size = output.width * if output.is_per_token { length } else { 1 };
            let values =
                outputs.get(output.index).and_then(floats).filter(|all| all.len() == row_count * row_size);
            let values = values.ok_or_else(|| {
                RunError::Engine(
                    "the graph's output does not have the shape that it had when it was loaded".to_owned(),
                )
            })?;
            for (&index, row) in call.iter().zip(values.chunks(row_size)) {
                let used = if output.is_per_token { sequences[index].ids.len() } else { 1 };
                read(index, &row[..used * output.width])?;
            }
        }
        Ok(())
    }

    fn shape(&self, rows: &[&Sequence]) -> (usize, usize) {
        let longest = rows.iter().map(|row| row.ids.len()).max().unwrap_or(0);
        (self.fixed_rows.unwrap_or(rows.len()), self.fixed_length.unwrap_or(longest))
    }

    /// A graph with a fixed number of rows gets the same rows again to fill it.
    fn call(&self, network: Network<'_>, rows: &[&Sequence], run: &Run) -> Result<Vec<Tensor>, RunError> {
        let (row_count, length) = self.shape(rows);
        let tensor = |&(input, datatype): &(Input, DataType)| {
            let mut values = Vec::with_capacity(row_count * length);
            for (index, row) in rows.iter().cycle().take(row_count).enumerate() {
                match input {
                    Input::Ids => values.extend(&row.ids),
                    Input::TypeIds => values.extend(&row.type_ids),
                    Input::Mask => values.extend(row.ids.iter().map(|_| 1)),
                }
                values.resize((index + 1) * length, if input == Input::Ids { self.pad_id } else { 0 });
            }
            Tensor::new(vec![row_count, length], convert(&values, datatype))
                .map_err(|error| RunError::Engine(error.to_string()))
        };
        network.run(&self.inputs.iter().map(tensor).collect::<Result<Vec<_>, _>>()?, run)
    }

    /// Runs one sequence, to learn the shapes of the graph's outputs.
    pub fn try_out<'a>(&self, network: Network<'a>, example: &Sequence) -> Result<Trial<'a>, TextError> {
        let outputs = self.call(network, &[example], &Run::for_load()).map_err(failed_on_example)?;
        Ok(Trial { specs: &network.interface().outputs, outputs, shape: self.shape(&[example]) })
    }

    /// Stops texts from sharing calls if the short example's answer changes beside the long one. This finds
    /// graphs that ignore their mask, and those whose rows affect each other in other ways.
    pub fn test_sharing(
        &mut self,
        network: Network<'_>,
        output: Output,
        short: &Sequence,
        long: &Sequence,
    ) -> Result<(), TextError> {
        if !self.may_share_calls || self.fixed_rows == Some(1) {
            return Ok(());
        }
        let first_row = |rows: &[&Sequence]| -> Result<Vec<f32>, RunError> {
            let outputs = self.call(network, rows, &Run::for_load())?;
            let used = output.width * if output.is_per_token { short.ids.len() } else { 1 };
            let values = outputs.get(output.index).and_then(floats).unwrap_or_default();
            Ok(values.iter().copied().take(used).collect())
        };
        let alone = first_row(&[short]).map_err(failed_on_example)?;
        let mut other = long.clone();
        if self.rounds_to_bytes {
            other.ids.truncate(short.ids.len());
            other.type_ids.truncate(short.ids.len());
        }
        // Some graphs declare that they take any number of rows, and fail on more than one.
        self.may_share_calls = first_row(&[short, &other]).is_ok_and(|shared| agree(&alone, &shared));
        Ok(())
    }
}

pub(super) fn failed_on_example(error: RunError) -> TextError {
    TextError::Unsuitable(format!("it fails on a short text: {error}"))
}

/// Whether two answers differ by no more than rounding.
fn agree(left: &[f32], right: &[f32]) -> bool {
    let largest = left.iter().fold(0.1f32, |largest, value| largest.max(value.abs()));
    left.len() == right.len() && left.iter().zip(right).all(|(a, b)| (a - b).abs() <= 1e-4 * largest)
}

/// What a graph answered to one example.
pub(super) struct Trial<'a> {
    specs: &'a [TensorSpec],
    outputs: Vec<Tensor>,
    shape: (usize, usize),
}

impl Trial<'_> {
    /// The output with one of the sought names and the right shape.
    pub fn named(&self, sought: &Sought) -> Option<Output> {
        let position = |name| self.specs.iter().position(|spec| spec.name == name);
        sought.names.iter().find_map(|&name| self.describe(position(name)?, sought))
    }

    /// As [`Self::named`], but a graph's only output of the right shape will do, if its name says nothing.
    pub fn find(&self, sought: &Sought) -> Result<Output, TextError> {
        let unnamed =
            (0..self.specs.len()).filter(|&index| !MEANINGFUL_NAMES.contains(&&*self.specs[index].name));
        let fitting: Vec<_> = unnamed.filter_map(|index| self.describe(index, sought)).collect();
        self.named(sought).or(if let [only] = fitting[..] { Some(only) } else { None }).ok_or_else(|| {
            let found = self.specs.iter().map(|spec| format!("{} {}", spec.name, shape_text(spec)));
            TextError::Unsuitable(format!(
                "the task reads an output named {} with a row for each {}, but the outputs are {}",
                sought.names[0],
                if sought.is_per_token { "token" } else { "text" },
                found.collect::<Vec<_>>().join(", "),
            ))
        })
    }

    pub fn name(&self, output: Output) -> &str {
        &self.specs[output.index].name
    }

    fn describe(&self, index: usize, sought: &Sought) -> Option<Output> {
        let tensor = self.outputs.get(index).filter(|tensor| floats(tensor).is_some())?;
        let width = match (tensor.shape(), sought.is_per_token) {
            (&[rows, length, width], true) if (rows, length) == self.shape => width,
            (&[rows, width], false) if rows == self.shape.0 => width,
            (&[rows], false) if rows == self.shape.0 => 1,
            _ => return None,
        };
        (width > 0).then_some(Output { index, is_per_token: sought.is_per_token, width })
    }
}

/// Divides rows of these lengths into calls. `most_rows` is how many fit in a call, given its longest row.
fn group(lengths: &[usize], padding: Padding, most_rows: impl Fn(usize) -> usize) -> Vec<Vec<usize>> {
    let mut longest_first: Vec<_> = (0..lengths.len()).collect();
    longest_first.sort_by_key(|&index| Reverse(lengths[index]));
    let mut calls: Vec<Vec<usize>> = Vec::new();
    for index in longest_first {
        let has_room = |call: &[usize]| {
            let (longest, length) = (lengths[call[0]], lengths[index]);
            let wastes_little = match padding {
                Padding::Compute => longest - length <= MOST_PADDING,
                Padding::Skip => longest.pow(2) - length.pow(2) <= MOST_PADDED_PAIRS,
            };
            call.len() < most_rows(longest) && wastes_little
        };
        match calls.last_mut() {
            Some(call) if has_room(call) => call.push(index),
            _ => calls.push(vec![index]),
        }
    }
    calls
}

fn role(spec: &TensorSpec) -> Result<Input, TextError> {
    let input = match spec.name.as_str() {
        "input_ids" | "input_word_ids" => Input::Ids,
        "attention_mask" | "input_mask" => Input::Mask,
        "token_type_ids" | "input_type_ids" | "segment_ids" => Input::TypeIds,
        name => {
            return Err(TextError::Unsuitable(format!(
                "it takes the input {name:?}, but text gives only input_ids, attention_mask and \
                 token_type_ids"
            )));
        }
    };
    let is_whole = matches!(spec.datatype, DataType::I32 | DataType::I64);
    let is_flag = matches!(spec.datatype, DataType::Bool | DataType::F32 | DataType::F16);
    let is_matrix = spec.shape.as_ref().is_none_or(|shape| shape.len() == 2 && !shape.contains(&Some(0)));
    if is_matrix && (is_whole || (is_flag && input == Input::Mask)) {
        return Ok(input);
    }
    let (name, datatype, shape) = (&spec.name, spec.datatype, shape_text(spec));
    Err(TextError::Unsuitable(format!(
        "its input {name} is {datatype} {shape}, and not INT64 or INT32 [texts, tokens]"
    )))
}

/// `datatype` is one that [`role`] accepts.
fn convert(values: &[u32], datatype: DataType) -> Data {
    let values = values.iter().copied();
    match datatype {
        DataType::Bool => Data::Bool(values.map(|value| value != 0).collect()),
        DataType::F16 => Data::F16(values.map(|value| f16::from_f32(value as f32)).collect()),
        DataType::F32 => Data::F32(values.map(|value| value as f32).collect()),
        DataType::I32 => Data::I32(values.map(|value| value as i32).collect()),
        _ => Data::I64(values.map(i64::from).collect()),
    }
}

fn floats(tensor: &Tensor) -> Option<Cow<'_, [f32]>> {
    Some(match tensor.data() {
        Data::F32(values) => values.into(),
        Data::F16(values) => values.iter().map(|value| value.to_f32()).collect(),
        Data::Bf16(values) => values.iter().map(|value| value.to_f32()).collect(),
        Data::F64(values) => values.iter().map(|&value| value as f32).collect(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn calls(lengths: &[usize]) -> Vec<Vec<usize>> {
        group(lengths, Padding::Compute, |longest| TOKENS_PER_CALL / longest)
    }

    #[test]
    fn short_texts_share_a_call_and_are_not_padded_to_a_long_one() {
        assert_eq!(calls(&[8, 200, 12, 9]), [vec![1], vec![2, 3, 0]]);
    }

    #[test]
    fn a_graph_that_skips_padding_takes_all_short_texts_together() {
        assert_eq!(group(&[8, 200, 60, 25], Padding::Skip, |_| 8), [vec![1], vec![2, 3, 0]]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_text_is_in_one_small_call(lengths in prop::collection::vec(1..700usize, 0..200)) {
            let calls = calls(&lengths);
            for call in &calls {
                let longest = call.iter().map(|&index| lengths[index]).max().unwrap();
                prop_assert!(call.len() == 1 || call.len() * longest <= TOKENS_PER_CALL);
                prop_assert!(call.iter().all(|&index| longest - lengths[index] <= MOST_PADDING));
            }
            let mut all = calls.concat();
            all.sort_unstable();
            prop_assert_eq!(all, (0..lengths.len()).collect::<Vec<_>>());
        }
    }
}
