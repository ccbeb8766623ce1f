//! Reads a request: JSON for any task, and for pictures also a form or the file itself.

use super::{Envelope, Extras, Form, pictures};
use crate::contract::TaskName;
use crate::server::error::{ApiError, Result, invalid};
use crate::server::inference::inputs::Inputs;
use crate::server::inference::options;
use crate::server::inference::request::{Parameters, Request, Value};
use crate::server::rest::tasks::{self, Strings, counted, read_text};
use crate::server::rest::v2::read_value;
use crate::server::wire::json::{Reader, set_once};
use crate::server::wire::nested::Room;
use crate::task::names;

/// A request, as far as it has been read.
struct Draft {
    task: TaskName,
    rows: Option<Strings>,
    query: Option<Vec<u8>>,
    asks_similarity: bool,
    parameters: Parameters,
}

pub fn read(body: &[u8], extras: &Extras, task: TaskName, mut inputs: Inputs) -> Result<(Envelope, Request)> {
    let parameters = inputs.default_parameters();
    let mut draft = Draft { task, rows: None, query: None, asks_similarity: false, parameters };
    for (key, value) in url::form_urlencoded::parse(extras.query.as_bytes()) {
        draft.set(&key, Value::Text(value))?;
    }
    draft.read_body(body, extras.boundary.as_deref(), &mut inputs.room)?;
    draft.finish(inputs)
}

impl Draft {
    fn read_body(&mut self, body: &[u8], boundary: Option<&str>, room: &mut Room) -> Result<()> {
        let (task, is_picture) = (self.task, crate::picture::format_of(body).is_some());
        if body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start().starts_with(b"{") {
            let mut reader = Reader::new(body)?;
            reader.object(|reader, key| self.read_member(reader, key, room))?;
            return reader.finish();
        }
        if task.takes_text() {
            return Err(misfit(task));
        }
        let all = match boundary {
            Some(boundary) if !is_picture => {
                pictures::read_form(body, boundary, room, |key, value| self.set(key, value))?
            }
            _ => vec![counted(pictures::read_file(body)?, room)?],
        };
        self.rows = Some(Strings { is_list: all.len() > 1, all });
        Ok(())
    }

    /// Clients put a parameter beside `inputs` as often as under `parameters`.
    fn read_member(&mut self, reader: &mut Reader, key: &str, room: &mut Room) -> Result<()> {
        match key {
            "inputs" if self.task.takes_text() && reader.peek() == Some(b'{') => {
                reader.object(|reader, key| self.read_member(reader, key, room))
            }
            "inputs" if !self.task.takes_text() => {
                let pictures = Strings::read(reader, |reader| counted(pictures::read_base64(reader)?, room))?;
                set_once(&mut self.rows, key, pictures)
            }
            "inputs" | "texts" | "sentences" if self.task.takes_text() => {
                set_once(&mut self.rows, key, Strings::read(reader, |reader| read_text(reader, room))?)
            }
            "query" | "source_sentence" => {
                self.asks_similarity = key == "source_sentence";
                set_once(&mut self.query, key, read_text(reader, room)?)
            }
            "parameters" => reader.object(|reader, key| self.set(key, read_value(reader)?)),
            _ => self.set(key, read_value(reader)?),
        }
    }

    fn set(&mut self, key: &str, value: Value) -> Result<()> {
        match key {
            "encoding_format" if options::text(key, &value)? != "float" => {
                Err(invalid!("this route answers only with floats; /v1/embeddings has base64"))
            }
            _ => tasks::set_parameter(&mut self.parameters, key, &value),
        }
    }

    fn finish(self, mut inputs: Inputs) -> Result<(Envelope, Request)> {
        let Self { task, rows, query, asks_similarity, parameters } = self;
        let Strings { mut all, is_list } = rows.ok_or_else(|| misfit(task))?;
        match (task, query) {
            (TaskName::TextRanking, Some(query)) => inputs.fill_strings(names::QUERY, vec![query])?,
            (TaskName::TextEmbedding, Some(source)) if asks_similarity && !all.is_empty() => all.push(source),
            (TaskName::TextRanking, None) | (_, Some(_)) => return Err(misfit(task)),
            (_, None) => {}
        }
        inputs.fill_strings(if task.takes_text() { names::TEXT } else { names::IMAGE }, all)?;
        let form = match (asks_similarity, is_list) {
            (true, _) => Form::Similarity,
            (_, true) => Form::List,
            _ => Form::One,
        };
        let top_k = parameters.task.as_ref().and_then(|options| options.top_k);
        Ok((Envelope { task, form, top_k }, tasks::request(inputs, parameters)?))
    }
}

fn misfit(task: TaskName) -> ApiError {
    let example = match task {
        TaskName::TextRanking => r#"{"inputs": {"query": "a question", "texts": ["one text", "another"]}}"#,
        _ if task.takes_text() => r#"{"inputs": "a text"}"#,
        _ => r#"{"inputs": "BASE64"}, or a picture's file as the whole body"#,
    };
    invalid!("the model's task is {task}, which takes JSON such as {example}")
}
