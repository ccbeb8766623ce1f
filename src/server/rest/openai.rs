//! OpenAI's `/v1/embeddings`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::named::ForOneTask;
use super::tasks::{self, Answer, Strings, read_parameter, read_text, required, write_floats};
use super::{Format, Head};
use crate::contract::TaskName;
use crate::server::error::{ApiError, Result, invalid, quote};
use crate::server::inference::Runner;
use crate::server::inference::inputs::Inputs;
use crate::server::inference::request::{Output, Request};
use crate::server::metrics::Protocol;
use crate::server::wire::http::{Response, refusal_as};
use crate::server::wire::json::{Reader, set_once, write_array, write_string};
use crate::server::wire::nested::Room;
use crate::task::names;

#[derive(Clone, Copy)]
pub enum Envelope {
    Float,
    Base64,
}

impl ForOneTask for Envelope {
    const TASK: TaskName = TaskName::TextEmbedding;
}

impl Format for Envelope {
    const PROTOCOL: Protocol = Protocol::OpenAi;

    fn read(body: &[u8], _: &Head, _: &Runner, inputs: Inputs) -> Result<(Self, Request)> {
        read(body, inputs)
    }

    fn write(self, runner: &Runner, outputs: &[Output]) -> Result<(Vec<u8>, Option<usize>)> {
        let (answer, mut out) = (Answer::new(runner, outputs), br#"{"object":"list","data":"#.to_vec());
        write_array(&mut out, answer.rows(names::EMBEDDING)?.enumerate(), |out, (index, row)| {
            out.extend_from_slice(
                format!(r#"{{"object":"embedding","index":{index},"embedding":"#).as_bytes(),
            );
            match self {
                Self::Float => write_floats(out, row)?,
                Self::Base64 => {
                    write_string(out, &BASE64_STANDARD.encode(bytemuck::cast_slice::<f32, u8>(row)))
                }
            }
            out.push(b'}');
            Ok(())
        })?;
        out.extend_from_slice(br#","model":"#);
        write_string(&mut out, &runner.name);
        let tokens = answer.tokens()?;
        out.extend_from_slice(
            format!(r#","usage":{{"prompt_tokens":{tokens},"total_tokens":{tokens}}}}}"#).as_bytes(),
        );
        Ok((out, None))
    }

    fn refusal(error: &ApiError) -> Response {
        let kind = if error.status().is_client_error() { "invalid_request_error" } else { "server_error" };
        let code = match error {
            ApiError::Unauthenticated => Some("invalid_api_key"),
            ApiError::NotFound(_) => Some("model_not_found"),
            _ => None,
        };
        refusal_as(
            error,
            &json!({"error": {"message": error.to_string(), "type": kind, "param": null, "code": code}}),
        )
    }
}

pub fn read(body: &[u8], mut inputs: Inputs) -> Result<(Envelope, Request)> {
    let (mut reader, mut parameters) = (Reader::new(body)?, inputs.default_parameters());
    let (mut texts, mut envelope, mut model) = (None, Envelope::Float, None);
    reader.object(|reader, key| match key {
        "model" => set_once(&mut model, key, reader.skip()?),
        "input" => {
            set_once(&mut texts, key, Strings::read(reader, |reader| read_input(reader, &mut inputs.room))?)
        }
        "encoding_format" => {
            envelope = match &*reader.string()? {
                "float" => Envelope::Float,
                "base64" => Envelope::Base64,
                other => {
                    return Err(invalid!("encoding_format must be float or base64, not {}", quote(other)));
                }
            };
            Ok(())
        }
        _ => read_parameter(reader, key, &mut parameters),
    })?;
    reader.finish()?;
    inputs.fill_strings(names::TEXT, required(texts, "input")?.all)?;
    Ok((envelope, tasks::request(inputs, parameters)?))
}

fn read_input(reader: &mut Reader, room: &mut Room) -> Result<Vec<u8>> {
    let mut first = reader.clone();
    first.eat(b'[');
    if first.peek().is_some_and(|byte| byte.is_ascii_digit()) {
        return Err(invalid!(
            "`input` must be text, not token ids, since they may come from another model's tokenizer; with \
             LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False"
        ));
    }
    read_text(reader, room)
}
