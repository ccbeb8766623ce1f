//! Cohere's `/v1/rerank` and `/v2/rerank`. The second has fewer options, so one reader serves both.

use serde_json::{Value, json};

use super::named::ForOneTask;
use super::tasks::{self, Answer, best_first, counted, read_parameter, read_text, required, write_float};
use super::v2::read_value;
use super::{Format, Head};
use crate::contract::TaskName;
use crate::server::error::{ApiError, Result, invalid, quote};
use crate::server::inference::inputs::Inputs;
use crate::server::inference::request::{Output, Request};
use crate::server::inference::{Runner, options};
use crate::server::metrics::Protocol;
use crate::server::wire::http::{Response, refusal_as};
use crate::server::wire::json::{Reader, set_once, write_array};
use crate::task::names;

/// Each field is looked for in every document, so their number multiplies the work.
const MAX_RANK_FIELDS: usize = 64;

pub struct Envelope {
    top_n: Option<usize>,
    /// Each document as a JSON object, if the caller wants them back.
    documents: Vec<String>,
}

impl ForOneTask for Envelope {
    const TASK: TaskName = TaskName::TextRanking;
}

impl Format for Envelope {
    const PROTOCOL: Protocol = Protocol::Cohere;

    fn read(body: &[u8], _: &Head, _: &Runner, inputs: Inputs) -> Result<(Self, Request)> {
        read(body, inputs)
    }

    fn write(self, runner: &Runner, outputs: &[Output]) -> Result<(Vec<u8>, Option<usize>)> {
        let answer = Answer::new(runner, outputs);
        let (scores, tokens) = (answer.scores()?, answer.tokens()?);
        let mut out = format!(r#"{{"id":"{:032x}","results":"#, fastrand::u128(..)).into_bytes();
        write_array(&mut out, best_first(&scores, self.top_n), |out, index| {
            out.extend_from_slice(format!(r#"{{"index":{index},"relevance_score":"#).as_bytes());
            write_float(out, scores[index])?;
            if let Some(document) = self.documents.get(index) {
                out.extend_from_slice(br#","document":"#);
                out.extend_from_slice(document.as_bytes());
            }
            out.push(b'}');
            Ok(())
        })?;
        // Clients that were written for Jina's or vLLM's form of this route read `model` and `usage`.
        let (model, meta) = (Value::from(runner.name.as_str()), json!({"tokens": {"input_tokens": tokens}}));
        let rest = format!(r#","meta":{meta},"model":{model},"usage":{{"total_tokens":{tokens}}}}}"#);
        out.extend_from_slice(rest.as_bytes());
        Ok((out, None))
    }

    fn echoed_bytes(&self) -> usize {
        self.documents.iter().map(String::len).sum()
    }

    fn refusal(error: &ApiError) -> Response {
        refusal_as(error, &json!({"message": error.to_string()}))
    }
}

pub fn read(body: &[u8], mut inputs: Inputs) -> Result<(Envelope, Request)> {
    let (mut reader, mut parameters) = (Reader::new(body)?, inputs.default_parameters());
    let (mut model, mut query, mut documents, mut fields) = (None, None, None, Vec::new());
    let (mut envelope, mut echoes) = (Envelope { top_n: None, documents: Vec::new() }, false);
    reader.object(|reader, key| match key {
        "model" => set_once(&mut model, key, reader.skip()?),
        "query" => set_once(&mut query, key, read_text(reader, &mut inputs.room)?),
        // They are read last, since the keys that say how may come after them.
        "documents" => set_once(&mut documents, key, reader.clone()).and_then(|()| reader.skip()),
        "top_n" => set_once(&mut envelope.top_n, key, options::count(key, &read_value(reader)?)?),
        "return_documents" => options::flag(key, &read_value(reader)?).map(|flag| echoes = flag),
        "rank_fields" => reader.array(|reader| read_field_name(reader, &mut fields)).map(drop),
        _ => read_parameter(reader, key, &mut parameters),
    })?;
    reader.finish()?;
    if fields.is_empty() {
        fields.push("text".to_owned());
    }
    let mut texts = Vec::new();
    required(documents, "documents")?.array(|reader| {
        if echoes {
            envelope.documents.push(as_object(reader.clone().raw_value()?));
        }
        texts.push(counted(read_document(reader, &fields, texts.len())?.into_bytes(), &mut inputs.room)?);
        Ok(())
    })?;
    inputs.fill_strings(names::QUERY, vec![required(query, "query")?])?;
    inputs.fill_strings(names::TEXT, texts)?;
    Ok((envelope, tasks::request(inputs, parameters)?))
}

fn read_field_name(reader: &mut Reader, fields: &mut Vec<String>) -> Result<()> {
    let name = reader.string()?.into_owned();
    if fields.len() == MAX_RANK_FIELDS || fields.contains(&name) {
        return Err(invalid!("rank_fields must be at most {MAX_RANK_FIELDS} different names"));
    }
    fields.push(name);
    Ok(())
}

/// A document's text. That of an object is the values of its `fields`, a line each.
fn read_document(reader: &mut Reader, fields: &[String], index: usize) -> Result<String> {
    if reader.peek() != Some(b'{') {
        return Ok(reader.string()?.into_owned());
    }
    let mut values = vec![None; fields.len()];
    reader.object(|reader, key| match fields.iter().position(|field| field == key) {
        Some(place) => set_once(&mut values[place], key, reader.string()?),
        None => reader.skip(),
    })?;
    let lines = values.into_iter().zip(fields).map(|(value, field)| {
        value.ok_or_else(|| {
            invalid!("document {index} has no key {}; rank_fields names the keys to read", quote(field))
        })
    });
    Ok(lines.collect::<Result<Vec<_>>>()?.join("\n"))
}

fn as_object(document: &str) -> String {
    if document.starts_with('{') { document.to_owned() } else { format!(r#"{{"text":{document}}}"#) }
}
