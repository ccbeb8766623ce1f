//! ModelInfer and ModelStreamInfer.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, future, stream};
use http::HeaderValue;
use prost::Message as _;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, key_len};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::framing::{self, Message, Messages};
use super::pb::model_infer_response::InferOutputTensor;
use super::pb::{InferTensorContents, ModelInferResponse, ModelStreamInferResponse};
use super::request;
use crate::server::budget::Share;
use crate::server::caller::Caller;
use crate::server::error::Result;
use crate::server::inference::Runner;
use crate::server::inference::request::Output;
use crate::server::metrics::Protocol;
use crate::server::offload::{HEAVY_COPIED_BYTES, HEAVY_PARSED_BYTES, compute};
use crate::server::state::Server;
use crate::server::wire::http::Response;
use crate::server::wire::provenance::Provenance;
use crate::server::wire::raw;
use crate::tensor::Data;

/// How many of a stream's requests are under way at once, which lets them share a batch.
const STREAM_WINDOW: usize = 8;

pub async fn unary(server: &Server, caller: &Arc<Caller>, message: Result<Message>) -> Result<Response> {
    let message =
        message.inspect_err(|error| server.metrics.count_without_model(Protocol::Grpc, error.status()))?;
    let _in_service = caller.in_service();
    let Answer { id, provenance, outcome } = answer(server, Ok(()), message).await;
    let mut response = match outcome {
        Ok((response, share)) => framing::reply(
            share.hold_until_read(framing::encode(&ModelInferResponse { id, ..response }), caller),
        ),
        Err(error) => framing::refusal(&error),
    };
    if let Some(provenance) = provenance {
        provenance.add_to(response.headers_mut());
    }
    Ok(response)
}

/// A stream's requests run in a task of their own. Inside the response's body they would stop whenever
/// the caller stopped reading, and hold memory that no budget could take back.
pub fn stream(
    server: Arc<Server>,
    caller: Arc<Caller>,
    token: Option<HeaderValue>,
    messages: Messages,
) -> Response {
    let (sender, receiver) = mpsc::channel(STREAM_WINDOW);
    // A message is read only once there is room for its answer. The first error ends the stream.
    let requests = stream::unfold(Some((messages, sender)), |state| async {
        let (mut messages, sender) = state?;
        let room = sender.clone().reserve_owned().await.ok()?;
        let message = messages.next().await.transpose()?;
        let rest = message.is_ok().then_some((messages, sender));
        Some(((room, message), rest))
    });
    let answers = requests.map(move |(room, message)| {
        // Checked for each message, so that a revoked token also stops working in an open stream.
        let access = server.access.check(token.as_ref());
        let (server, caller) = (server.clone(), caller.clone());
        async move { (room, answer_in_stream(&server, &caller, access, message).await) }
    });
    let forward = answers.buffered(STREAM_WINDOW).for_each(|(room, answer)| {
        room.send(answer);
        future::ready(())
    });
    let task = AbortOnDropHandle::new(tokio::spawn(forward));
    framing::reply_many(stream::unfold((receiver, task), |(mut receiver, task)| async {
        Some((receiver.recv().await?, (receiver, task)))
    }))
}

/// A refused request is answered with its error. Only a message that cannot be read ends the stream.
async fn answer_in_stream(
    server: &Server,
    caller: &Arc<Caller>,
    access: Result<()>,
    message: Result<Message>,
) -> Result<Bytes> {
    let message =
        message.inspect_err(|error| server.metrics.count_without_model(Protocol::Grpc, error.status()))?;
    let _in_service = caller.in_service();
    let Answer { id, provenance, outcome } = answer(server, access, message).await;
    // A stream's metadata is sent once, but a swap may come between two of its answers.
    let parameters = provenance.as_deref().map(Provenance::encoded_parameters).unwrap_or_default();
    let encode = |error_message, response: ModelInferResponse| {
        encode_in_stream(error_message, &ModelInferResponse { id, ..response }, parameters)
    };
    Ok(match outcome {
        Ok((response, share)) => share.hold_until_read(encode(String::new(), response), caller),
        Err(error) => encode(error.to_string(), ModelInferResponse::default()),
    })
}

/// Writes a ModelStreamInferResponse, with `parameters` already encoded. Filling in the generated type's map
/// would allocate for every answer.
fn encode_in_stream(error_message: String, response: &ModelInferResponse, parameters: &[u8]) -> Bytes {
    const INFER_RESPONSE: u32 = 2;
    let error = ModelStreamInferResponse { error_message, infer_response: None };
    let length = response.encoded_len() + parameters.len();
    let field_length = key_len(INFER_RESPONSE) + encoded_len_varint(length as u64) + length;
    framing::frame(error.encoded_len() + field_length, |bytes| {
        framing::append(&error, bytes);
        encode_key(INFER_RESPONSE, WireType::LengthDelimited, bytes);
        encode_varint(length as u64, bytes);
        framing::append(response, bytes);
        bytes.extend_from_slice(parameters);
    })
}

struct Answer {
    /// The request's id.
    id: String,
    provenance: Option<Arc<Provenance>>,
    /// The response, with the share of memory that it holds.
    outcome: Result<(ModelInferResponse, Share)>,
}

async fn answer(server: &Server, access: Result<()>, message: Message) -> Answer {
    let Message { bytes, share } = message;
    let (id, is_raw, (runner, provenance)) = match request::read_header(&bytes) {
        Ok(header) => {
            let found = server.runner_and_provenance(header.model, header.version, &access);
            (header.id.to_owned(), header.raw_count > 0, found)
        }
        Err(error) => (String::new(), false, (Err(error), None)),
    };
    let outcome = server.call(Protocol::Grpc, access, runner, move |mut ticket| async move {
        // Given back first, or the request would seem to compete with itself for memory.
        drop(share);
        ticket.share.hold(bytes.len())?;
        // The steps of a sequence must reach the model in the order that their stream gave them.
        let is_heavy = bytes.len() > if is_raw { HEAVY_COPIED_BYTES } else { HEAVY_PARSED_BYTES }
            && !ticket.runner.model().is_stateful();
        let (mut ticket, mut request) = compute(is_heavy, move || {
            let request = request::read(&bytes, &ticket.runner.interface().outputs, ticket.inputs())?;
            Ok((ticket, request))
        })
        .await?;
        // Triton's clients read only raw outputs.
        request.parameters.binary_output.get_or_insert(true);
        let outputs = ticket.infer(request).await?;
        Ok((write(&ticket.runner, &outputs), ticket.answered()))
    });
    Answer { id, provenance, outcome: outcome.await }
}

fn write(runner: &Runner, outputs: &[Output]) -> ModelInferResponse {
    let describe = |Output { index, tensor, .. }: &Output| InferOutputTensor {
        name: runner.interface().outputs[*index].name.clone(),
        datatype: tensor.datatype().name().to_owned(),
        shape: tensor.shape().iter().map(|&extent| extent as i64).collect(),
        contents: None,
    };
    let mut response = ModelInferResponse {
        model_name: runner.name.clone(),
        model_version: runner.version().to_owned(),
        outputs: outputs.iter().map(describe).collect(),
        ..ModelInferResponse::default()
    };
    // The protocol does not let one answer mix raw and typed outputs.
    let typed = outputs.iter().map(|output| if output.binary { None } else { typed(output.tensor.data()) });
    match typed.collect::<Option<Vec<_>>>() {
        Some(all) => {
            response.outputs.iter_mut().zip(all).for_each(|(output, typed)| output.contents = Some(typed))
        }
        None => {
            response.raw_output_contents =
                outputs.iter().map(|output| raw_bytes(output.tensor.data())).collect()
        }
    }
    response
}

fn raw_bytes(data: &Data) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(raw::size(data));
    raw::write(data, &mut bytes);
    bytes
}

pub fn typed(data: &Data) -> Option<InferTensorContents> {
    fn widen<Narrow: Copy, Wide: From<Narrow>>(elements: &[Narrow]) -> Vec<Wide> {
        elements.iter().copied().map(Wide::from).collect()
    }
    let mut contents = InferTensorContents::default();
    match data {
        Data::Bool(elements) => contents.bool_contents = widen(elements),
        Data::I8(elements) => contents.int_contents = widen(elements),
        Data::I16(elements) => contents.int_contents = widen(elements),
        Data::I32(elements) => contents.int_contents = widen(elements),
        Data::I64(elements) => contents.int64_contents = widen(elements),
        Data::U8(elements) => contents.uint_contents = widen(elements),
        Data::U16(elements) => contents.uint_contents = widen(elements),
        Data::U32(elements) => contents.uint_contents = widen(elements),
        Data::U64(elements) => contents.uint64_contents = widen(elements),
        Data::F32(elements) => contents.fp32_contents = widen(elements),
        Data::F64(elements) => contents.fp64_contents = widen(elements),
        Data::Bytes(elements) => contents.bytes_contents.clone_from(elements),
        Data::F16(_) | Data::Bf16(_) => return None,
    }
    Some(contents)
}
