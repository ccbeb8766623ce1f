//! The graph: embeddings, layers of attention, and a head.

use super::architecture::{Positions, SequenceHead};
use super::config::{CONFIG, Config, Head};
use super::layers::{Layers, activate};
use super::tokens::{Padding, Tokens, unsqueeze};
use super::{HIDDEN_STATE, LOGITS, Outputs};
use crate::convert::graph::{Lowered, Value, invalid};
use crate::tensor::DataType;

/// MPNet sorts the distances between tokens into this many buckets, whatever its config says.
const DISTANCE_BUCKETS: i64 = 32;
/// Greater distances share a bucket with this one.
const MAX_DISTANCE: i64 = 128;

pub(super) fn build(layers: &mut Layers, config: &Config, outputs: Outputs, padding: Padding) -> Lowered<()> {
    let mut input = |name: &str| layers.b.input(name, DataType::I64, Some(vec![None, None]));
    let (ids, mask) = (input("input_ids"), input("attention_mask"));
    let types = config.architecture.has_token_types.then(|| input("token_type_ids"));
    // Checked before any constant takes its size from the config.
    layers.checkpoint.require("embeddings.word_embeddings.weight", &[config.vocabulary, config.hidden])?;
    let tokens = Tokens::new(layers.b, mask, config.heads, config.hidden / config.heads, padding)?;
    let encoder = Encoder { config, tokens };

    let mut x = encoder.embeddings(layers, ids, types)?;
    let bias = encoder.attention_bias(layers)?;
    // After the last attention, a sequence's head needs no token but the first.
    let needs_only_firsts = outputs.head == Some(Head::Sequence) && !outputs.hidden_state;
    for number in 0..config.layers {
        let layer = format!("{}.{number}", config.architecture.layer.list);
        let mut attended = encoder.attention(layers, &layer, x, bias)?;
        if needs_only_firsts && number + 1 == config.layers {
            (x, attended) = (encoder.tokens.firsts(layers.b, x)?, encoder.tokens.firsts(layers.b, attended)?);
        }
        x = encoder.after_attention(layers, &layer, x, attended)?;
    }

    if outputs.hidden_state {
        let state = encoder.tokens.to_grid(layers.b, x)?;
        layers.b.output(HIDDEN_STATE, state);
    }
    let logits = match outputs.head {
        None => return Ok(()),
        Some(Head::Token) => {
            let logits = layers.dense("classifier", x, config.hidden, config.labels)?;
            encoder.tokens.to_grid(layers.b, logits)?
        }
        Some(Head::Sequence) => {
            let SequenceHead { hidden, activation, output } = config.architecture.sequence_head;
            let x = if needs_only_firsts { x } else { encoder.tokens.firsts(layers.b, x)? };
            let x = layers.dense(hidden, x, config.hidden, config.hidden)?;
            let x = layers.b.op(activation, &[x])?;
            layers.dense(output, x, config.hidden, config.labels)?
        }
    };
    layers.b.output(LOGITS, logits);
    Ok(())
}

struct Encoder<'a> {
    config: &'a Config,
    tokens: Tokens,
}

impl Encoder<'_> {
    fn embeddings(&self, layers: &mut Layers, ids: Value, types: Option<Value>) -> Lowered {
        let Config { vocabulary, token_types, positions, hidden, .. } = *self.config;
        let look_up = |layers: &mut Layers, name: &str, grid: Value, count: usize| -> Lowered {
            let list = self.tokens.to_list(layers.b, grid)?;
            layers.embedding(name, list, [count, hidden])
        };
        let mut x = look_up(layers, "embeddings.word_embeddings", ids, vocabulary)?;
        if let Some(types) = types {
            let of_types = look_up(layers, "embeddings.token_type_embeddings", types, token_types)?;
            x = layers.b.op("Add", &[x, of_types])?;
        }
        let numbers = self.positions(layers, ids)?;
        let of_positions = look_up(layers, "embeddings.position_embeddings", numbers, positions)?;
        layers.add_and_normalize("embeddings.LayerNorm", [x, of_positions], hidden)
    }

    fn positions(&self, layers: &mut Layers, ids: Value) -> Lowered {
        let b = &mut *layers.b;
        let Some(padding_id) = self.config.padding_id else {
            let shape = b.op("Shape", &[ids])?;
            return b.op("Expand", &[self.tokens.columns, shape]);
        };
        let (padding_id, along_text) = (b.int(padding_id), b.int(1));
        let is_padding = b.op("Equal", &[ids, padding_id])?;
        let is_token = b.op("Not", &[is_padding])?;
        let ones = b.cast(is_token, DataType::I64)?;
        let counts = b.op("CumSum", &[ones, along_text])?;
        let positions = b.op("Add", &[counts, padding_id])?;
        b.op("Where", &[is_padding, padding_id, positions])
    }

    /// What every layer adds to its attention scores.
    fn attention_bias(&self, layers: &mut Layers) -> Lowered {
        let Config { architecture, distance_buckets, heads, .. } = *self.config;
        if architecture.positions != Positions::WithDistances {
            return Ok(self.tokens.mask_bias);
        }
        if distance_buckets < DISTANCE_BUCKETS as usize {
            invalid!("`relative_attention_num_buckets` in {CONFIG} is less than {DISTANCE_BUCKETS}");
        }
        let b = &mut *layers.b;
        let queries = unsqueeze(b, self.tokens.columns, &[1])?;
        let distances = b.op("Sub", &[self.tokens.columns, queries])?;
        let distances = b.op_scalar("Max", distances, -MAX_DISTANCE as f64)?;
        let distances = b.op_scalar("Min", distances, MAX_DISTANCE as f64)?;
        let places = b.op_scalar("Add", distances, MAX_DISTANCE as f64)?;
        let table = b.ints(&(-MAX_DISTANCE..=MAX_DISTANCE).map(bucket).collect::<Vec<_>>());
        let buckets = b.op("Gather", &[table, places])?;
        let bias = layers.embedding("encoder.relative_attention_bias", buckets, [distance_buckets, heads])?;
        let bias = layers.b.op_with("Transpose", &[bias], [("perm", vec![2_i64, 0, 1].into())])?;
        layers.b.op("Add", &[bias, self.tokens.mask_bias])
    }

    fn attention(&self, layers: &mut Layers, layer: &str, x: Value, bias: Value) -> Lowered {
        let Config { architecture, hidden, heads, .. } = *self.config;
        let mut project = |part: &str| -> Lowered {
            let projected = layers.dense(&format!("{layer}.{part}"), x, hidden, hidden)?;
            self.tokens.split_heads(layers.b, projected)
        };
        let [query, key, value] = architecture.layer.query_key_value;
        let (queries, keys, values) = (project(query)?, project(key)?, project(value)?);
        layers.b.attempt("Attention", layer, |b| {
            // ONNX Runtime folds the transposing and the scaling into the product.
            let keys = b.op_with("Transpose", &[keys], [("perm", vec![0_i64, 1, 3, 2].into())])?;
            let scores = b.op("MatMul", &[queries, keys])?;
            let scores = b.op_scalar("Mul", scores, ((hidden / heads) as f64).sqrt().recip())?;
            let scores = b.op("Add", &[scores, bias])?;
            let shares = b.op_with("Softmax", &[scores], [("axis", 3.into())])?;
            let attended = b.op("MatMul", &[shares, values])?;
            self.tokens.join_heads(b, attended)
        })
    }

    /// The rest of a layer whose input was `x`. It treats each token on its own.
    fn after_attention(&self, layers: &mut Layers, layer: &str, x: Value, attended: Value) -> Lowered {
        let Config { architecture, hidden, intermediate, activation, .. } = *self.config;
        let (names, name) = (&architecture.layer, |part: &str| format!("{layer}.{part}"));
        let attended = layers.dense(&name(names.attention_output), attended, hidden, hidden)?;
        let x = layers.add_and_normalize(&name(names.attention_norm), [attended, x], hidden)?;
        let wide = layers.dense(&name(names.intermediate), x, hidden, intermediate)?;
        let wide = activate(layers.b, activation, wide)?;
        let output = layers.dense(&name(names.output), wide, intermediate, hidden)?;
        layers.add_and_normalize(&name(names.output_norm), [output, x], hidden)
    }
}

/// MPNet's bucket for a key that comes `distance` tokens after the query. Each direction has half of the
/// buckets: one for each distance under 8, and then two for each doubling.
fn bucket(distance: i64) -> i64 {
    let half = DISTANCE_BUCKETS / 2;
    let within_half = match distance.abs() {
        near @ ..8 => near,
        far => (8 + i64::from((far * far / 64).ilog2())).min(half - 1),
    };
    if distance > 0 { half + within_half } else { within_half }
}
