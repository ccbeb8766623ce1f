//! The parameters of a request that are for its model's task. Every protocol gives them the same names.

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeOwned};

use super::request::Value;
use crate::contract::Activation;
use crate::model::TaskOptions;
use crate::server::error::{ApiError, Result, invalid};

/// Every part of a request has a copy of its options, so they must stay small.
const MAX_VALUE_BYTES: usize = 4096;

/// Takes one parameter, and ignores those that it does not know.
pub fn set(options: &mut TaskOptions, key: &str, value: &Value) -> Result<()> {
    match key {
        "prompt_name" => options.prompt_name = Some(text(key, value)?.to_owned()),
        "truncate" => options.refuse_long_text = !flag(key, value)?,
        "dimensions" => options.dimensions = Some(count(key, value)?),
        "normalize" => options.normalize = Some(flag(key, value)?),
        "raw_scores" => options.raw_scores = flag(key, value)?,
        "threshold" => options.threshold = Some(score(key, value)?),
        "top_k" => options.top_k = Some(count(key, value)?),
        "max_tokens_per_doc" => options.max_tokens_per_text = Some(count(key, value)?),
        "truncation_direction" => options.truncation_side = Some(choice(key, value)?),
        "aggregation_strategy" => options.aggregation = choice(key, value)?,
        "function_to_apply" => match choice(key, value)? {
            Activation::None => options.raw_scores = true,
            activation => options.activation = Some(activation),
        },
        "ignore_labels" => options.ignore_labels = Some(labels(key, value)?),
        // Ignoring it would give an answer that the caller did not ask for.
        "stride" => {
            return Err(invalid!("the parameter stride is not supported; split a long text yourself"));
        }
        _ => {}
    }
    Ok(())
}

// A query string and a form have only text, so each of these reads its type from text too.

pub fn text<'a>(key: &str, value: &'a Value) -> Result<&'a str> {
    match value {
        Value::Text(text) if text.len() <= MAX_VALUE_BYTES => Ok(text),
        _ => Err(must_be(key, "a short string")),
    }
}

pub fn flag(key: &str, value: &Value) -> Result<bool> {
    let flag = match value {
        Value::Bool(flag) => Some(*flag),
        Value::Integer(number @ (0 | 1)) => Some(*number == 1),
        Value::Text(text) => text.to_ascii_lowercase().parse().ok(),
        _ => None,
    };
    flag.ok_or_else(|| must_be(key, "true or false"))
}

pub fn count(key: &str, value: &Value) -> Result<usize> {
    let count = match value {
        Value::Integer(number) => usize::try_from(*number).ok(),
        Value::Text(text) => text.parse().ok(),
        _ => None,
    };
    count.filter(|&count| count > 0).ok_or_else(|| must_be(key, "a whole number, 1 or more"))
}

fn choice<T: DeserializeOwned>(key: &str, value: &Value) -> Result<T> {
    T::deserialize(StrDeserializer::<de::value::Error>::new(text(key, value)?))
        .map_err(|error| invalid!("the parameter {key}: {error}"))
}

fn labels(key: &str, value: &Value) -> Result<Vec<String>> {
    match value {
        Value::Json(list) if list.len() <= MAX_VALUE_BYTES => {
            serde_json::from_str(list).map_err(|_| must_be(key, "a list of strings"))
        }
        _ => Ok(text(key, value)?.split_terminator(',').map(str::to_owned).collect()),
    }
}

fn score(key: &str, value: &Value) -> Result<f32> {
    let score = match value {
        Value::Integer(number) => Some(*number as f32),
        Value::Float(number) => Some(*number as f32),
        Value::Text(text) => text.parse().ok(),
        _ => None,
    };
    score.filter(|score| (0.0..=1.0).contains(score)).ok_or_else(|| must_be(key, "a number from 0 to 1"))
}

fn must_be(key: &str, what: &str) -> ApiError {
    invalid!("the parameter {key} must be {what}")
}
